"""The words that the reports share."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import groupby, takewhile
from typing import TYPE_CHECKING, NamedTuple

from rl_gate.checks.catalog import BY_ROLE, CHECKS
from rl_gate.checks.declaration import Role
from rl_gate.evidence.exports import IN_WORDS
from rl_gate.judging.advice import other_blockers
from rl_gate.verdict import (
    CheckpointList,
    CheckResult,
    DomainSummary,
    Finding,
    ListedCheckpoint,
    Progress,
    Status,
    StoredVerdict,
    TaskList,
    Verdict,
)
from rl_gate.version import VERSION
from rl_gate_tape.text import cut_in_the_middle, plural, printable

if TYPE_CHECKING:
    from rl_gate.promotion.statement import SignedCheck

_COMPLETENESS = {
    "sealed": "every byte is under a checksum chain",
    "declared": "the engine's own counts match",
    "inferred": "from structure alone; if the end was lost, nothing may show it",
    "metrics": "the averages of each step; no sample was seen",
}
_BESIDE_A_LOG = "the averages of each step, and a table of samples that may be a selection"
_OF_A_TABLE = "a table of samples, which declares no counts and may be a selection"
_GRAVEST_FIRST: tuple[Status, ...] = ("fail", "inconclusive", "warn", "pass", "not_checked")
METHODS = {
    "paired-tasks": "paired t over tasks; this compares two checkpoints, not two recipes",
    "eval-episodes": "Welch over eval episodes; this compares two checkpoints, not two recipes",
    "seeds": "Welch over one score per seed",
}
LONGEST_PATH = 300  # A path that is cut cannot be copied.
DOMAIN_COLUMNS = ("domain", "status", "before", "after", "change", "samples", "scored on")


def clip(text: str, limit: int = 500) -> str:
    return cut_in_the_middle(printable(text), limit)


def run_name(verdict: Verdict) -> str:
    paths = [source.path for source in verdict.evidence.sources]
    if isinstance(verdict, StoredVerdict):
        return verdict.run  # It was asked for by its name on the server.
    if verdict.run_id or not paths:
        return clip(verdict.run_id or "the run", 200)
    if len(paths) == 1:
        return clip(paths[0], 200)
    levels = zip(*(path.split("/") for path in paths), strict=False)
    folder = "/".join(names[0] for names in takewhile(lambda names: len(set(names)) == 1, levels))
    return clip(folder, 200) if folder.strip("/") else f"{clip(paths[0], 200)} and {len(paths) - 1:,} more"


def by_remedy(check: CheckResult, findings: Iterable[Finding]) -> list[tuple[list[Finding], str]]:
    """Neighbours that share a remedy, with that remedy. A message that repeats the summary is left out."""
    unsaid = (each.model_copy(update={"message": ""}) if each.message == check.summary else each for each in findings)
    return [
        ([each for each in alike if each.place or each.message], remedy)
        for remedy, alike in groupby(unsaid, lambda finding: finding.remedy)
    ]


def stretch_of(check: CheckResult) -> str | None:
    """From the first to the last episode, round or eval that the check's findings name."""
    named = {
        "episode": [each.episodes for each in check.findings if each.episodes],
        "round": [each.rounds for each in check.findings if each.rounds and not each.versions],
        "the eval of version": [each.versions for each in check.findings if each.versions],
    }
    if (unit := next((unit for unit, spans in named.items() if spans), None)) is None:
        return None
    first, last = min(named[unit])[0], max(last for _, last in named[unit])
    return f"in {unit} {first:,}" if first == last else f"from {unit} {first:,} to {last:,}"


def question_of(check_id: str) -> str:
    """A stored verdict may have a check that this release lacks."""
    return CHECKS[check_id].question if check_id in CHECKS else ""


def needing_attention(verdict: Verdict) -> list[CheckResult]:
    """The gravest first."""
    checks = sorted(verdict.checks, key=lambda check: check.waiver is None)
    return [check for status in ("fail", "inconclusive", "warn") for check in checks if check.status == status]


def headline(verdict: Verdict) -> str:
    counts = {
        status: sum(check.status == status for check in verdict.checks) for status in ("fail", "inconclusive", "warn")
    }
    waived = sum(check.waiver is not None for check in verdict.checks)
    warnings = [
        plural(count, noun) for count, noun in ((waived, "waiver"), (counts["warn"] - waived, "warning")) if count
    ]
    said = [
        f"{plural(counts['fail'], 'check')} failed" if counts["fail"] else "",
        f"{plural(counts['inconclusive'], 'check')} could not decide" if counts["inconclusive"] else "",
        _what_passed(verdict) if verdict.passed else "",
        " and ".join(warnings),
    ]
    return (", with " if verdict.passed else ", ").join(filter(None, said))


def _what_passed(verdict: Verdict) -> str:
    claims = [check.claim for check in verdict.checks if check.claim]
    if verdict.evidence.eval_only:
        return "this evaluation passes its checks, and shows nothing of training"
    # A run that broke later must not read as if it had passed.
    is_earlier = verdict.judged_version is not None and verdict.judged_version < (verdict.last_version or 0)
    until = f" up to version {verdict.judged_version}" if is_earlier else ""
    if any(check.waiver or is_a_signal_let_go(check) for check in verdict.checks):
        return f"this run passes{until}"  # What was waived or turned down may be the very proof that it trained.
    deeds = ", ".join(["trained", *claims[:-1]]) + "".join(f" and {claim}" for claim in claims[-1:]) + until
    if verdict.evidence.completeness == "metrics" and verdict.stats.samples:
        return f"its table of samples shows that this run {deeds}"
    if verdict.evidence.completeness == "metrics":
        return f"its step averages show that this run {deeds}"
    return f"the evidence shows that this run {deeds}"


def is_a_signal_let_go(check: "CheckResult | SignedCheck") -> bool:
    is_of_the_signal = check.id in CHECKS and CHECKS[check.id].family == "signal"
    return is_of_the_signal and check.level in ("off", "warn") and check.status != "pass"


def checkpoint_rows(saved: CheckpointList) -> list[tuple[ListedCheckpoint, str, str]]:
    """Each checkpoint with its score, and what to say of it."""
    best, paths = saved.recommended, {each.digest: each.path for each in saved.checkpoints}
    rows = []
    for each in saved.checkpoints:
        said = [", ".join(each.blocked_by)]
        if each is best:
            said = [f"best, once {saved.needed_waiver.check} is waived" if saved.needed_waiver else "best"]
            said += [f"also blocked by {', '.join(others)}"] if (others := other_blockers(saved)) else []
        if source := each.export_of:
            said.append(f"export of {clip(paths.get(source) or source[:19], 80)}, whose score this is")
        rows.append((each, "none" if each.score is None else f"{each.score:.4g}", "; ".join(filter(None, said))))
    return rows


def passing_in_words(saved: CheckpointList) -> str:
    """Nothing is said of those that were not judged."""
    passing = sum(each.verdict == "pass" for each in saved.checkpoints)
    if unlisted := saved.total - len(saved.checkpoints):
        return f"{passing:,} of the {len(saved.checkpoints):,} listed pass, and {unlisted:,} earlier ones may too"
    return f"{passing:,} of {saved.total:,} pass"


def _checkpoints_in_brief(saved: CheckpointList) -> str:
    if (best := saved.recommended) is None:
        return (
            passing_in_words(saved)
            if saved.total == len(saved.checkpoints)
            else f"none of {saved.total:,} both passes and has its files"
        )
    waived = f"with a waiver of {saved.needed_waiver.check}, " if saved.needed_waiver else ""
    place = f", at {clip(best.path, LONGEST_PATH)}" if best.path else ""
    also = f", but it is also blocked by {', '.join(others)}" if (others := other_blockers(saved)) else ""
    return f"{passing_in_words(saved)}; {waived}the best is version {best.policy_version}{place}{also}"


def progress_in_a_sentence(progress: Progress) -> str:
    """What follows "It"."""
    return f"{'is' if progress.state in ('open', 'unmarked') else 'has'} {progress_in_words(progress)}"


def progress_in_words(progress: Progress) -> str:
    at = f"round {progress.rounds:,}" + (f" of {progress.planned:,}" if progress.planned else "")
    said = {"open": f"at {at}", "unmarked": f"recorded up to {at}", "completed": f"ended at {at}"}
    return said.get(progress.state, f"ended at {at}: {progress.state}")


class DomainRow(NamedTuple):
    """Its words are in the order of `DOMAIN_COLUMNS`."""

    name: str
    status: str
    before: str
    after: str
    change: str
    samples: str
    scored_on: str
    domain: DomainSummary


def domain_rows(domains: Sequence[DomainSummary], most: int) -> list[DomainRow]:
    """The gravest first, and then those that fell furthest, so that a cut leaves out the ones that matter least."""

    def rank(each: DomainSummary) -> tuple[int, float]:
        change = 0 if each.before is None or each.after is None else each.after - each.before
        return _GRAVEST_FIRST.index(each.status), change

    return [
        DomainRow(
            clip(each.name, 60),
            each.status.replace("_", " "),
            *change_in_words(each.before, each.after, each.scored_on),
            f"{each.samples:,}",
            clip(each.scored_on or "", 40),
            each,
        )
        for each in sorted(domains, key=rank)[:most]
    ]


def change_in_words(before: float | None, after: float | None, scored_on: str | None) -> tuple[str, str, str]:
    """Two scores and their difference. A rate of success is in per cent."""
    is_a_rate = (scored_on or "").split()[1:2] == ["success"]

    first, last = ("none" if each is None else format(each, ".1%" if is_a_rate else ".4g") for each in (before, after))
    if before is None or after is None:
        return first, last, ""
    return first, last, f"{100 * (after - before):+.1f} pts" if is_a_rate else f"{after - before:+.4g}"


def checks_on_domain(name: str, checks: Sequence[CheckResult]) -> str:
    """Its status need not come from its score."""
    return ", ".join(each.id for each in checks if each.by_domain.get(printable(name), "pass") != "pass")


def domains_in_brief(domains: Sequence[DomainSummary]) -> str:
    counts = Counter(each.status for each in domains)
    words = {"fail": "failed", "warn": "warned", "pass": "passed", "not_checked": "not checked"}
    return ", ".join(f"{counts[each]:,} {words.get(each, each)}" for each in _GRAVEST_FIRST if counts[each])


def unlisted_domains(domains: Sequence[DomainSummary], rows: Sequence[DomainRow]) -> str:
    return (
        f"{len(rows):,} of {len(domains):,} domains are listed; {domains_in_brief(domains)}. The JSON verdict has all."
    )


def tasks_in_brief(listed: TaskList) -> str:
    return f"of {plural(listed.total, 'task')}, {listed.fell:,} fell and {listed.rose:,} rose in {listed.scored_on}"


def export_evidence_in_words(stored: str) -> str:
    """A later release may have other kinds."""
    return next((words for evidence, words in IN_WORDS.items() if evidence == stored), stored)


def notes(verdict: Verdict) -> list[str]:
    """The verdict's own, and what a reader of a stored one should know."""
    said = []
    if verdict.judge_version != VERSION:
        said.append(
            f"rl-gate {verdict.judge_version} reached this verdict. This is {VERSION}, whose checks may differ."
        )
    if isinstance(verdict, StoredVerdict) and verdict.run_id not in (None, verdict.run):
        said.append(f"The tape's own run_id is {verdict.run_id}.")
    return [*said, *verdict.evidence.notes]


def summary_rows(verdict: Verdict, hint: str = "", most_notes: int | None = None) -> list[tuple[str, str]]:
    """The figures, then the count of checks, with `hint` after it, and the notes."""
    statuses = [check.status for check in verdict.checks]
    rows = figures(verdict)
    rows.append(("checks", f"{statuses.count('pass')} passed, {statuses.count('not_checked')} not checked{hint}"))
    rows += [("turned off", ", ".join(verdict.policy.turned_off))] if verdict.policy.turned_off else []
    return rows + [("note", note) for note in notes(verdict)[:most_notes]]


def figures(verdict: Verdict) -> list[tuple[str, str]]:
    """The run's figures, each with its label."""
    stats, rows = verdict.stats, []
    sizes = [plural(stats.samples, "sample" if stats.groups else "episode")] if stats.samples else ["none"]
    sizes += [plural(stats.groups, "group")] if stats.groups else []
    sizes += [plural(stats.rounds, "round")] if stats.groups or stats.rounds > 1 else []
    sizes += [plural(stats.islands, "island")] if stats.islands > 1 else []
    sizes += [f"{stats.unscored:,} unscored"] if stats.unscored else []
    sizes += [f"{stats.eval_samples:,} in evals"] if stats.eval_samples else []
    rows.append(("samples", ", ".join(sizes)))
    if verdict.progress and verdict.progress.state not in ("completed", "unmarked"):
        so_far = ", with no end yet" * (verdict.progress.state == "open")
        rows.append(("progress", progress_in_words(verdict.progress) + so_far))
    if stats.reward_mean is not None:
        means = [mean for mean in verdict.series.reward_mean if mean is not None]
        edge = max(len(means) // 10, 1)
        trend = f"; {sum(means[:edge]) / edge:.4g} early, {sum(means[-edge:]) / edge:.4g} late" if means[1:] else ""
        # Equal rewards leave a rounding error, such as 1e-17.
        spread = "" if stats.reward_std is None else f", std {round(stats.reward_std, 12):.4g}"
        rows.append(("reward", f"mean {stats.reward_mean:.4g}{spread}{trend}"))
    if stats.success_rate is not None:
        at_k = [f"pass@{k} {rate:.1%}" for k, rate in stats.pass_at_k.items() if k != "1"]
        rows.append(("success", ", ".join([f"{stats.success_rate:.1%}", *at_k[-1:]])))
    if verdict.judged_version is not None and (verdict.judged_version or verdict.last_version):
        earlier = f" (the last is {verdict.last_version})" if verdict.judged_version != verdict.last_version else ""
        restarts = f", after {plural(len(verdict.restarts), 'restart')}" if verdict.restarts else ""
        rows.append(("version", f"{verdict.judged_version}{earlier}{restarts}"))
    if verdict.checkpoint is not None:
        rows.append(("checkpoint", verdict.checkpoint.digest))
    if len({each.policy_version for each in verdict.saved.checkpoints}) > 1:
        audited = f"; only version {verdict.audit.policy_version} has an audit" if verdict.audit else ""
        own_results = "; each needs benchmark results of its own" if verdict.benchmarks else ""
        is_unrecorded = verdict.checkpoint is not None and verdict.checkpoint.policy_version is None
        brief = "as the run saved them, " * is_unrecorded + _checkpoints_in_brief(verdict.saved)
        rows.append(("checkpoints", brief + audited + own_results))
    if verdict.policy.profile != "default":
        rows.append(("profile", verdict.policy.profile))
    gains = (check for check in verdict.checks if check.claim)
    rows += [(check.id, check.summary) for check in gains]
    if verdict.benchmarks and (benchmarked := verdict.check(BY_ROLE[Role.BENCHMARKS].id)).status == "pass":
        rows.append((benchmarked.id, benchmarked.summary))
    if verdict.checkpoint and (evidence := verdict.checkpoint.export_evidence):
        rows.append(("export", "; ".join(map(export_evidence_in_words, evidence))))
    if audit := verdict.audit:
        is_said = any(check.summary == audit.summary for check in needing_attention(verdict))
        rows.append(("audit", f"by {audit.grader}" + ("" if is_said else f": {audit.summary}")))
    is_a_table = (level := verdict.evidence.completeness) == "metrics" and verdict.stats.samples
    seen = _OF_A_TABLE if is_a_table else _BESIDE_A_LOG if verdict.evidence.has_examples else _COMPLETENESS[level]
    rows.append(("evidence", f"{level}: {seen}"))
    if keys := verdict.evidence.metrics:
        rows.append(("keys", ", ".join(name if name == key else f"{name}={key}" for name, key in keys.items())))
    rows += [("not shown", each) for each in verdict.not_established]
    return rows
