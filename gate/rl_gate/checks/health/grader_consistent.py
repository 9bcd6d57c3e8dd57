"""One answer to one task that is graded in two ways."""

import zlib
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from pydantic import Field

from rl_gate.checks.declaration import Need, check
from rl_gate.checks.outcome import NO_SAMPLES, Kind, Measured, Outcome, holds, no_data
from rl_gate.checks.reading import Measuring, Reads, Steps, read
from rl_gate.checks.settings import Settings, Share
from rl_gate.evidence.answers import Answer
from rl_gate.evidence.candidate import Candidate
from rl_gate.evidence.cohort import Cohort, is_scored, varies
from rl_gate.evidence.columns import NONE
from rl_gate.evidence.examples import keys_of
from rl_gate.evidence.slices import domain_name
from rl_gate.evidence.table import Array, Table
from rl_gate.statistics.estimates import Estimate, percent, share
from rl_gate.statistics.thresholds import ALPHA, ANOTHER_GRADE, FEWEST_REPEATED, MAX_REGRADED
from rl_gate.verdict import MAX_FINDINGS, Finding
from rl_gate_tape.text import plural, quote

_TEXTS_TO_READ, _MOST_EXAMPLES = 4000, 50
_LATE_PARTS = 3, 10, 30  # the last third of the versions, and so on
_CURVES = "regraded_answers", "regraded_eval_answers"
_REMEDY = (
    "Grade one of these answers several times, and look for a timeout, a sampled judge, or two tasks with one id. If "
    'grades are random by design, as in a game, set level = "off" in [checks.grader-consistent].'
)


class GraderConsistentSettings(Settings):
    max_share: Share = Field(default=MAX_REGRADED, description="The share of repeats that may get another grade.")


class _Repeats(NamedTuple):
    """Each time that an answer came again: its row, and that of the time before."""

    samples: Table
    earlier: Array
    later: Array
    answers: Array  # a number for each
    regraded: Array  # 1 if it got another grade, and less where a schedule can explain that
    since: int | None = None  # the first version, if these are only the late ones

    @property
    def weights(self) -> Array:
        """An answer's repeats add up to 1, so that no single task decides."""
        weights: Array = 1 / np.bincount(self.answers)[self.answers]
        return weights

    @property
    def curve(self) -> Measured:
        return Measured(self.samples, self.later, self.regraded)

    def late(self) -> Iterator["_Repeats"]:
        """Ever later stretches, as a long sound start must not hide a grader that broke."""
        versions = self.samples["version"][self.later].astype(np.int64)
        first, last = (int(versions.min()), int(versions.max())) if self.regraded.any() else (0, 0)
        for since in sorted({last - (last - first) // part for part in _LATE_PARTS} - {first}):
            kept = versions >= since
            yield _Repeats(
                self.samples, self.earlier[kept], self.later[kept], self.answers[kept], self.regraded[kept], since
            )

    @property
    def domains(self) -> Array:
        """Counted from 1, as 0 is for the samples that have none."""
        codes: Array = self.samples["domain"][self.later].astype(np.int64) + 1
        return codes


class _Tally(NamedTuple):
    split: _Repeats
    domain: int | None  # None for all of them together
    regraded: float
    answers: int


def _repeats_to_draw(judged: Candidate, _: Settings, *, in_evals: bool) -> Measuring:
    yield (yield from _repeats_in(judged.all_evals if in_evals else judged.scored)).curve


@check(
    "grader-consistent",
    order=215,
    level="warn",
    release="block",
    needs=Need.SAMPLES | Need.ROUNDS,
    settings=GraderConsistentSettings,
    curves={name: partial(_repeats_to_draw, in_evals=bool(at)) for at, name in enumerate(_CURVES)},
    question="Does the same answer get the same grade?",
    risk="The grader is flaky, so the model trains on noise.",
    rule="Flags a run or a domain in which clearly more than `max_share` of the answers that came again for a task "
    "got another grade. That is another success flag, or a reward that differs by over a quarter of its standard "
    "deviation. A reward that only moves one way over time is taken for a schedule. It needs 20 repeated answers, "
    "with their text or `completion_hash`.",
    remedy="Look for a timeout, a sampled judge, or two tasks with one id. If grades are random by design, turn the "
    "check off.",
)
def grader_consistent(judged: Candidate, settings: GraderConsistentSettings) -> Steps:
    if not judged.scored.size:
        yield NO_SAMPLES
        return
    # An eval may have a grader of its own, so its answers are compared and counted apart.
    splits = [(yield from _repeats_in(judged.scored)), (yield from _repeats_in(judged.all_evals))]
    answers = round(sum(split.weights.sum() for split in splits))
    if answers < FEWEST_REPEATED:
        summary = f"fewer than {FEWEST_REPEATED} answers are known to have come twice for one task"
        yield no_data(summary, "Record task_id, and completion_hash or the text, on each sample.")
        return
    stretches = [each for split in splits for each in (split, *split.late())]
    limit, tallies = settings.max_share, [tally for each in stretches for tally in _tallies(each)]
    rates = (
        (tally, share(min(tally.regraded, tally.answers), tally.answers, ALPHA / len(tallies)))
        for tally in tallies
        if tally.regraded > limit * tally.answers
    )
    over = sorted(((tally, rate) for tally, rate in rates if rate.low > limit), key=lambda pair: -pair[1].low)
    # The whole run is named only if no domain stands out, and a domain only for the stretch that shows it best.
    worst: dict[int | None, tuple[_Tally, Estimate]] = {}
    for tally, rate in [pair for pair in over if pair[0].domain is not None] or over:
        worst.setdefault(tally.domain, (tally, rate))
    if findings := [_finding(tally, rate, limit) for tally, rate in worst.values()]:
        # Each marks its domain in the verdict's table, but only the first are shown.
        for at, (tally, _) in enumerate(list(worst.values())[:MAX_FINDINGS]):
            findings[at] = _with_examples(judged, findings[at], tally)
        curves = {name: split.curve for name, split in zip(_CURVES, splits, strict=True)}
        yield Outcome(Kind.VIOLATION, "the same answer gets different grades", findings, len(findings), curves=curves)
    overall = percent(sum(split.weights @ split.regraded for split in splits) / answers)
    yield holds(f"{plural(answers, 'answer')} came again, and got another grade in {overall} of the cases")


def _tallies(split: _Repeats) -> list[_Tally]:
    domains, weights = split.domains, split.weights
    answers = np.bincount(domains, weights).round().astype(int).tolist()
    regraded = np.bincount(domains, weights * split.regraded).tolist()
    own = [_Tally(split, code, regraded[code], count) for code, count in enumerate(answers) if count]
    return [*own, _Tally(split, None, sum(regraded), sum(answers))] if len(own) > 1 else own


def _repeats_in(cohort: Cohort) -> Reads[_Repeats]:
    samples = cohort.samples
    rows, keys = yield from _answers_in(cohort)
    order = np.argsort(keys, kind="stable")
    rows, keys = rows[order], keys[order]
    again = np.flatnonzero(keys[1:] == keys[:-1])
    earlier, later = rows[again], rows[again + 1]
    answers = np.cumsum(np.diff(again, prepend=-2) > 1)
    repeats = _Repeats(samples, earlier, later, answers, np.zeros(len(again)))
    return repeats._replace(regraded=_regraded(repeats, cohort)) if len(again) else repeats


def _answers_in(cohort: Cohort) -> Reads[tuple[Array, Array]]:
    """Scored rows, each with a number that is the same for one answer to one task."""
    samples = cohort.samples
    has_hashes = "completion" in samples
    if not (cohort.size and (has_hashes or "has_completion" in samples)):
        return np.zeros(0, np.int64), np.zeros(0, np.int64)
    tasks = samples["task"].astype(np.int64)
    if (unnamed := tasks == NONE).any():  # The samples of a group share a task, whatever it is.
        tasks[unnamed] = -1 - cohort.per_sample(np.arange(len(cohort.group_starts)))[unnamed]
    rows = np.flatnonzero(
        is_scored(samples) & (samples["completion"] != NONE if has_hashes else samples["has_completion"])
    )
    if has_hashes:
        return rows, tasks[rows] << 32 | samples["completion"][rows]
    # Whole tasks are read. They are scrambled first, as domains often take turns.
    if len(rows) > _TEXTS_TO_READ:
        places = (tasks[rows] * 0x9E3779B1 & 0xFFFFFFFF) << 31 | rows
        rows = rows[places < np.partition(places, _TEXTS_TO_READ)[_TEXTS_TO_READ]]
    hashes = yield from read(samples, rows, _hash_of)
    return rows, tasks[rows] << 32 | np.array([hashes[row] for row in rows.tolist()], np.int64)


def _hash_of(answer: Answer) -> int:
    return zlib.crc32(answer.digest.encode())


def _regraded(repeats: _Repeats, cohort: Cohort) -> Array:
    samples, earlier, later, domains = repeats.samples, repeats.earlier, repeats.later, repeats.domains
    successes, rewards = samples["success"], samples["reward"]
    flipped = successes[earlier] + successes[later] == 1
    change = rewards[later] - rewards[earlier]
    moved = varies(np.minimum(rewards[earlier], rewards[later]), np.maximum(rewards[earlier], rewards[later]))
    if (moved := moved & ~flipped).any():
        moved &= np.abs(change) > ANOTHER_GRADE * _spreads(cohort)[domains]
    # A schedule moves a reward one way between rounds. Noise moves it back as often.
    drifted = moved & (samples["round"][earlier] != samples["round"][later])
    ups, downs = (np.bincount(domains, repeats.weights * (drifted & way)) for way in (change > 0, change < 0))
    noise = np.divide(2 * np.minimum(ups, downs), ups + downs, out=np.zeros(len(ups)), where=ups + downs > 0)
    regraded: Array = np.where(drifted, noise[domains], flipped | moved)
    return regraded


def _spreads(cohort: Cohort) -> Array:
    """The standard deviation of each domain's rewards."""
    spreads = np.zeros(len(cohort.samples.texts.get("domain", ())) + 1)
    for code, own in cohort.where(is_scored(cohort.samples)).split_by("domain"):
        spreads[code + 1] = own.samples["reward"].std()
    return spreads


def _finding(tally: _Tally, rate: Estimate, limit: float) -> Finding:
    samples = tally.split.samples
    domain = domain_name(samples, tally.domain - 1) if tally.domain is not None and "domain" in samples else None
    place = f"domain {quote(domain)}: " if domain else ""
    place += "in the evals" if samples["eval"][0] else "in training"
    place += "" if tally.split.since is None else f" from version {tally.split.since} on"
    message = (
        f"{place}, an answer that came again for the same task got another grade in {percent(rate.value)} of the "
        f"cases ({plural(rate.units, 'answer')}, bounds {percent(rate.low)} to {percent(rate.high)}); the limit is "
        f"{percent(limit)}"
    )
    return Finding(message=message, remedy=_REMEDY, domain=domain)


def _with_examples(judged: Candidate, finding: Finding, tally: _Tally) -> Finding:
    """The latest answers that got two grades, each with the time before, and from when to when any did."""
    split = tally.split
    cases = np.flatnonzero((split.regraded > 0) & (tally.domain is None or split.domains == tally.domain))
    latest = cases[np.argsort(-split.later[cases])[:_MOST_EXAMPLES]]
    rows = list(dict.fromkeys(np.column_stack((split.earlier[latest], split.later[latest])).ravel().tolist()))
    file, line = judged.run.locator.locate(int(split.samples["position"][rows[1]]))
    in_evals = bool(split.samples["eval"][0])
    times = split.samples["version" if in_evals else "round"][split.later[cases]]
    when = {"versions" if in_evals else "rounds": (int(times.min()), int(times.max())), "curve": _CURVES[in_evals]}
    return finding.model_copy(update={"file": file, "line": line, "samples": keys_of(split.samples, rows), **when})
