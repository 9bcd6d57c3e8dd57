"""Find the samples that someone asks to see, and read their text."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from rl_gate.checks.catalog import CHECKS
from rl_gate.evidence.answers import Answer, in_words
from rl_gate.evidence.candidate import Candidate
from rl_gate.evidence.cohort import SAMPLE_KEY
from rl_gate.evidence.columns import NONE, STATUSES
from rl_gate.evidence.examples import examples_near, key_of, rows_of
from rl_gate.evidence.run import Evidence
from rl_gate.evidence.table import METRIC, PART, Array, Table
from rl_gate.judging.redaction import Secrets
from rl_gate.judging.run_checks import outcomes_of, result_of
from rl_gate.judging.tasks import domain_codes
from rl_gate.policy.policy import Policy
from rl_gate.samples.excerpts import Examples, Excerpt, ShownGroup, ShownSample
from rl_gate.samples.turns import texts_in
from rl_gate.verdict import MAX_EXAMPLES, CheckResult, SampleKey, Verdict
from rl_gate_tape.events import Split
from rl_gate_tape.privacy import HASHED_TASK, task_label
from rl_gate_tape.progress import Progress

DEFAULT_GROUPS = 5
_FIRST_SEARCH = 256  # groups. Each later stretch is larger, as a compressed file is read from its start for each.
MOST_OF_A_GROUP = 256
# As `excerpts.address_of` writes it.
ADDRESS_PATTERN = r"^-?[0-9]{1,18}\.(train|eval)\.-?[0-9]{1,18}\.[0-9]{0,18}(\.[0-9]{1,18})?$"


@dataclass(frozen=True)
class Query:
    check: str | None = None
    round: int | None = None
    task: str | None = None
    split: Split | None = None
    grep: str | None = None
    limit: int = DEFAULT_GROUPS
    skip: int = 0
    domain: str | None = None
    last_round: int | None = None  # with `round`, which is then the first
    version: int | None = None  # of an eval
    at: str | None = None  # one group or sample. `skip` then counts samples.
    of_a_group: int | None = MOST_OF_A_GROUP
    judged: CheckResult | None = None  # the result of `check` in a stored verdict


def browse(judged: Candidate, policy: Policy, query: Query) -> Excerpt:
    """The latest rounds come first, and a task's groups from both ends. A log has examples in their place."""
    examples = judged.run.examples
    run = examples or judged.run
    result, keys = (None, None) if query.check is None else _behind(query.check, query.judged, judged, policy)
    wanted = _wanted_rows(run, query, keys)
    if query.at is not None:
        rows = np.flatnonzero(wanted)
        groups = _shown(run, [rows[query.skip :]] if len(rows) > query.skip else [], None, query.of_a_group)
        after = str(query.skip + len(groups[0].samples)) if groups and groups[0].unlisted else None
        return Excerpt(groups=groups, total=len(rows), next=after, has_text=has_text(run), check=result)
    order = _ordered_groups(run, wanted, query)
    end = query.skip + query.limit
    if query.grep:
        with Progress("searching", int(np.count_nonzero(wanted)), in_bytes=False) as progress:
            found = list(islice(_searched(run, order, wanted, query.grep.casefold(), progress), end + 1))
        total, page = None if len(found) > end else len(found), found[query.skip : end]
    else:
        total, page = len(order), [_rows_of(run, group[None], wanted) for group in order[query.skip : end]]
    middle = None
    if query.task is not None and len(order) > 1:
        rounds = run.everything.of_groups("round")[order]
        middle = (int(rounds.min()) + int(rounds.max())) / 2 if rounds.min() < rounds.max() else None
        page.sort(key=lambda rows: int(run.everything.samples["round"][rows[0]]))
    following = str(end) if total is None or total > end else None
    groups = _shown(run, page, middle, query.of_a_group)
    return Excerpt(groups=groups, total=total, next=following, has_text=has_text(run), check=result)


def examples_for(verdict: Verdict, run: Evidence, secrets: Secrets) -> Examples:
    """The first examples of each check, and the prompts of the tasks that a report lists."""
    by_check = {}
    for check in verdict.checks:
        keys = [key for finding in check.findings for key in finding.samples][:MAX_EXAMPLES]
        rows = np.array(rows_of(run, keys), np.int64)
        groups = _groups_of_rows(run, rows)
        shown = _shown(run, [np.unique(rows[groups == group]) for group in dict.fromkeys(groups.tolist())], None)
        by_check[check.id] = [ShownGroup.model_validate(secrets.redact_fields(each.model_dump())) for each in shown]
    samples = run.everything.samples
    listed = [(each.domain, each.task_id) for each in verdict.task_changes.tasks[: verdict.task_changes.fell]]
    firsts = {
        int(row): (domain, task)
        for domain, task in listed or [(None, each.task_id) for each in verdict.worst_tasks]
        for row in np.flatnonzero(_is_named(samples, task, domain) & samples["has_prompt"])[:1]
    }
    prompts = {
        firsts[row]: " ".join(secrets.redact(in_words(answer.prompt)).split())
        for row, answer in run.read_answers(samples, np.array(list(firsts), np.int64))
    }
    return Examples(by_check, prompts)


def has_text(run: Evidence) -> bool:
    return any(
        run.everything.samples[name].any()
        for name in ("has_prompt", "has_completion")
        if name in run.everything.samples
    )


def _behind(
    check_id: str, result: CheckResult | None, judged: Candidate, policy: Policy
) -> tuple[CheckResult, list[SampleKey]]:
    """With no stored result, the check is run on the tape as it is now."""
    if result is None:
        check = CHECKS[check_id]
        outcomes, level = outcomes_of(check, judged, policy.settings_of(check)), policy.level_of(check)
        findings = [finding for outcome in outcomes for finding in outcome.findings]
        result = result_of(check, "warn" if level == "off" else level, outcomes)
    else:
        findings = result.findings
    examples = judged.run.examples
    return result, [
        key
        for each in findings
        for key in each.samples or (examples_near(examples, None, each.rounds) if examples else ())
    ]


def _wanted_rows(run: Evidence, query: Query, keys: list[SampleKey] | None) -> Array:
    samples = run.everything.samples
    wanted = np.full(samples.size, keys is None)
    wanted[rows_of(run, keys or ())] = True
    if query.at is not None:
        island, split, number, group, *index = query.at.split(".")
        for name, value in zip(SAMPLE_KEY, (island, split == "eval", number, group or NONE, *index), strict=False):
            wanted &= samples[name] == np.int64(value)
        return wanted
    if query.round is not None:
        last = query.round if query.last_round is None else query.last_round
        wanted &= (samples["round"] >= np.int64(query.round)) & (samples["round"] <= np.int64(last))
    if query.version is not None:
        evaluated = np.zeros(samples.size, bool)
        for record in (each for each in run.rounds if each.eval and each.version == query.version):
            evaluated[record.rows] = True
        wanted &= evaluated
    wanted &= _is_named(samples, query.task, query.domain)
    if query.split is not None:
        wanted &= samples["eval"] == (query.split == "eval")
    elif keys is None and not query.grep and "eval" in samples and (wanted & ~samples["eval"]).any():
        wanted &= ~samples["eval"]
    return wanted


def _is_named(samples: Table, task: str | None, domain: str | None) -> Array:
    named = np.ones(samples.size, bool) if task is None else np.isin(samples["task"], _task_codes(samples, task))
    return named if domain is None else named & np.isin(samples["domain"], domain_codes(samples, domain))


def _task_codes(samples: Table, name: str) -> list[int]:
    """A task can be named by the start of its id, if that fits no other, or as a verdict spells it.

    Several domains may each have a task of that id.
    """
    names = samples.texts.get("task", [])
    if name in names:
        return [code for code, each in enumerate(names) if each == name]
    if name.startswith(HASHED_TASK):
        return [code for code, each in enumerate(names) if task_label(each) == name]
    alike = [code for code, each in enumerate(names) if each.startswith(name)]
    return alike if len({names[code] for code in alike}) == 1 and not name.isdecimal() else []


def _ordered_groups(run: Evidence, wanted: Array, query: Query) -> Array:
    everything = run.everything
    groups = np.flatnonzero(everything.per_group(np.logical_or, wanted))
    if not everything.grouped:
        groups = groups[::-1]
    groups = groups[np.argsort(-everything.of_groups("round")[groups].astype(np.int64), kind="stable")]
    if "offset" in everything.samples:
        # Where only a share of the groups kept their text, those are the ones to see.
        with_text = everything.of_groups("has_prompt")[groups] | everything.of_groups("has_completion")[groups]
        return np.concatenate(
            [_from_both_ends(part) if query.task else part for part in (groups[with_text], groups[~with_text])]
        )
    return _from_both_ends(groups) if query.task else groups


def _from_both_ends(groups: Array) -> Array:
    return np.column_stack((groups, groups[::-1])).ravel()[: len(groups)]


def _rows_of(run: Evidence, groups: Array, wanted: Array) -> Array:
    starts, sizes = run.everything.group_starts[groups], run.everything.group_sizes[groups]
    rows = np.arange(sizes.sum()) + np.repeat(starts - (np.cumsum(sizes) - sizes), sizes)
    kept: Array = rows[wanted[rows]]
    return kept


def _groups_of_rows(run: Evidence, rows: Array) -> Array:
    return np.searchsorted(run.everything.group_starts, rows, side="right") - 1


def _searched(run: Evidence, order: Array, wanted: Array, sought: str, progress: Progress) -> Iterator[Array]:
    """The matching rows of each group that has any."""
    start, size = 0, _FIRST_SEARCH
    while start < len(order) and has_text(run):
        groups = order[start : start + size]
        answers = run.read_answers(run.everything.samples, _rows_of(run, groups, wanted))
        matches = np.zeros(len(wanted), bool)
        for row, each in answers:
            matches[row] = _holds(each, sought)
            progress.advance(1)
        for group in groups[np.isin(groups, _groups_of_rows(run, np.flatnonzero(matches)))]:
            yield _rows_of(run, group[None], matches)
        start, size = start + size, size * 8


def _holds(answer: Answer, sought: str) -> bool:
    return any(sought in text.casefold() for value in answer[:2] for text in texts_in(value))


def _shown(
    run: Evidence, page: Sequence[Array], middle: float | None, most: int | None = MOST_OF_A_GROUP
) -> list[ShownGroup]:
    samples = run.everything.samples
    answers = dict(run.read_answers(samples, np.concatenate([rows[:most] for rows in page]))) if page else {}
    shown = []
    for rows in page:
        key, listed = key_of(samples, rows[0]), rows[:most].tolist()
        givens = [
            {
                "task_id": samples.text("task", row),
                "domain": samples.text("domain", row),
                "prompt": answers[row].prompt,
                "reference": answers[row].reference,
            }
            for row in listed
        ]
        # What all its samples share is said once, and the rest with each.
        shared: dict[str, Any] = {
            name: it if all(own[name] == it for own in givens) else None for name, it in givens[0].items()
        }
        apart = [{name: it if shared[name] is None else None for name, it in own.items()} for own in givens]
        shown.append(
            ShownGroup(
                **key.model_dump(exclude={"index"}),
                **shared,
                size=int(run.everything.group_sizes[_groups_of_rows(run, rows[:1])[0]]),
                unlisted=len(rows) - len(listed),
                when=None if middle is None else "early" if key.round <= middle else "late",
                samples=[_shown_sample(run, row, answers[row], own) for row, own in zip(listed, apart, strict=True)],
            )
        )
    return shown


def _shown_sample(run: Evidence, row: int, answer: Answer, own: dict[str, Any]) -> ShownSample:
    samples = run.everything.samples
    file, line = run.locator.locate(int(samples["position"][row]))

    def whole(name: str) -> Any:
        return None if (value := int(samples[name][row])) == NONE else value

    def number(name: str) -> float | None:
        # By way of its text, so that a part stored in 32 bits reads 0.1, and not 0.10000000149.
        return value if math.isfinite(value := float(str(samples[name][row]))) else None

    def named(prefix: str) -> dict[str, float | None]:
        names = (name for name in samples.names_after(prefix) if not np.isnan(samples[prefix + name][row]))
        return {name: number(prefix + name) for name in names}

    return ShownSample(
        index=whole("index"),
        policy_version=int(samples["version"][row]),
        reward=number("reward"),
        success=whole("success"),
        parts=named(PART),
        metrics=named(METRIC),
        advantage=number("advantage"),
        length=whole("length"),
        truncated=whole("truncated"),
        status=STATUSES[samples["status"][row]],
        error=samples.text("error", row) or samples.text("error_kind", row),
        completion=answer.completion,
        text_cut=answer.text_cut or [],
        file=file,
        line=line,
        **own,
    )
