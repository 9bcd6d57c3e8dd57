"""Findings that several checks word the same way."""

from collections.abc import Sequence

import numpy as np

from rl_gate.checks.outcome import NO_SAMPLES, UNGROUPED, Kind, Outcome, Outcomes, each, no_data, not_applicable
from rl_gate.evidence.candidate import Candidate
from rl_gate.evidence.cohort import Cohort
from rl_gate.evidence.columns import NONE, STATUSES
from rl_gate.evidence.examples import key_of, keys_of, text_first
from rl_gate.evidence.marks import Mark
from rl_gate.evidence.rounds import RoundRecord
from rl_gate.evidence.series import Curve
from rl_gate.evidence.table import Array, Table
from rl_gate.verdict import MAX_EXAMPLES, Finding
from rl_gate_tape.events import Flaw
from rl_gate_tape.privacy import kind_of
from rl_gate_tape.text import shorten

RECORD_ALL = "Record every sample, with a status if it could not be scored. If lines were lost, restore the file."


_KINDS = {"fail": Kind.VIOLATION, "inconclusive": Kind.UNDECIDED, "warn": Kind.WARNING}


def flaws_found(judged: Candidate, flaws: Sequence[Mark[Flaw]]) -> Outcomes:
    for status, kind in _KINDS.items():
        if found := [mark for mark in flaws if mark.event.status == status]:
            summary = found[0].event.message + (f", and {len(found) - 1:,} more" if len(found) > 1 else "")
            yield from each(
                kind, summary, found, lambda it: judged.finding(it.event.message, it.event.remedy, it.position)
            )


def round_finding(
    judged: Candidate, record: RoundRecord, message: str, remedy: str, position: int | None = None
) -> Finding:
    name = judged.run.name_round(record.island, record.eval, record.number)
    rounds = None if record.eval else (record.number, record.number)
    return judged.finding(f"{name} {message}", remedy, position or record.position, rounds)


def sample_finding(judged: Candidate, samples: Table, row: int, message: str, remedy: str) -> Finding:
    number = int(samples["round"][row])
    rounds = None if samples["eval"][row] else (number, number)
    message = f"{judged.run.name_sample(samples, row)}: {message}"
    return judged.finding(message, remedy, int(samples["position"][row]), rounds, [key_of(samples, row)])


def positions_in(cohort: Cohort, groups: Array) -> Array:
    """Of every sample of these groups."""
    is_chosen = np.zeros(len(cohort.group_starts), bool)
    is_chosen[groups] = True
    positions: Array = cohort.samples["position"][cohort.per_sample(is_chosen)]
    return positions


def worth_naming(samples: Table, rows: Array) -> Array:
    """Only a few become findings: the first, which is where it began, and then those whose text can be read."""
    return np.concatenate((rows[:1], text_first(samples, rows[1:])))


def status_in_words(samples: Table, row: int) -> list[str]:
    if not samples["status"][row]:
        return []
    kind = samples.text("error_kind", row) or kind_of(samples.text("error", row))
    return [f"status {STATUSES[samples['status'][row]]}" + (f": {shorten(kind, 160)}" if kind else "")]


def curve_finding(
    judged: Candidate, curve: Curve, start: int, end: int, message: str, remedy: str, part: str | None = None
) -> Finding:
    """About the points from `start` up to `end`."""
    # A source with no rounds of its own has all its episodes in one.
    has_rounds = curve.unit != "episode" or len(curve.round_starts) > 1
    rounds = int(curve.rounds[start]), int(curve.rounds[end - 1])
    finding = judged.finding(message, remedy, int(curve.positions[start]), rounds)
    episodes = (start + 1, end) if curve.unit == "episode" and len(judged.run.islands) == 1 else None
    where = {"rounds": rounds if has_rounds else None, "episodes": episodes}
    return finding.model_copy(update={**where, "part": part, "curve": curve.name})


def on_curve(name: str, finding: Finding) -> Finding:
    """A report draws that curve, and marks the finding on it."""
    return finding.model_copy(update={"curve": name})


def in_evals(finding: Finding, judged: Candidate, name: str, versions: tuple[int, int]) -> Finding:
    """For a fall in a score between two evals. Its examples become the last eval's worst."""
    finding = on_curve(name, finding).model_copy(update={"versions": versions})
    for last in judged.evals:
        if last.version == versions[1] and judged.run.locator.locate(last.position) == (finding.file, finding.line):
            scores = last.cohort.samples[name]
            rows = np.flatnonzero(_has_value(scores))
            return _with_lowest(finding, last.cohort.samples, rows, scores[rows])
    return finding


def saying_when(finding: Finding) -> Finding:
    """For one whose figures are of the end of the run, and whose rounds start where the fault began."""
    if finding.rounds is None:
        return finding
    return finding.model_copy(update={"message": f"{finding.message}; it began in round {finding.rounds[0]}"})


def with_extremes(finding: Finding, judged: Candidate, column: str, *, highest: bool) -> Finding:
    """Its examples become the samples of its rounds that have the highest or lowest value, the latest first."""
    samples, finding = judged.slice.scored.samples, on_curve(finding.curve or column, finding)
    if column not in samples:
        return finding
    values, rounds = samples[column], samples["round"]
    known = _has_value(values)
    if finding.rounds:
        known &= (rounds >= np.int64(finding.rounds[0])) & (rounds <= np.int64(finding.rounds[1]))
    rows = np.flatnonzero(known)[::-1]
    return _with_lowest(finding, samples, rows, values[rows] * (-1.0 if highest else 1.0))


def _has_value(column: Array) -> Array:
    known: Array = column != NONE if column.dtype.kind == "i" else ~np.isnan(column)
    return known


def _with_lowest(finding: Finding, samples: Table, rows: Array, scores: Array) -> Finding:
    """A sample that kept its text comes first, unless it is better than the mean and so shows nothing."""
    if not len(rows):
        return finding
    rows, bad = rows[np.argsort(scores, kind="stable")], max(np.count_nonzero(scores <= scores.mean()), 1)
    return finding.model_copy(update={"samples": keys_of(samples, text_first(samples, rows[:bad])[: 4 * MAX_EXAMPLES])})


def without_success(judged: Candidate) -> Outcome | None:
    if not judged.run.header.has_success and judged.run.success_threshold is None:
        return not_applicable("the run has no notion of success", "Give --success-threshold.")
    if not judged.scored.size:
        return NO_SAMPLES
    if not judged.scored.has_success:
        remedy = "Give --success-threshold X to count a reward of X or more as a success, or record success."
        return no_data("success is null on every sample", remedy)
    return None


def without_groups(judged: Candidate) -> Outcome | None:
    """Why rewards within a group say nothing about this run, if so."""
    if not judged.scored.size:
        return NO_SAMPLES
    if not judged.scored.grouped:
        return UNGROUPED
    if judged.run.header.estimator == "other" and judged.training.group_sizes.max() == 1:
        return not_applicable("groups of one, with another estimator", "Do not require this check.")
    return None
