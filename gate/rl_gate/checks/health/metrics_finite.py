"""Gradients and losses that are NaN or infinite."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import groupby

import msgspec
import numpy as np

from rl_gate.checks.declaration import Need, check
from rl_gate.checks.findings import on_curve, round_finding
from rl_gate.checks.outcome import Kind, Outcomes, each, holds, no_data
from rl_gate.checks.settings import Settings
from rl_gate.evidence.averages import OF_ANOTHER_JOB
from rl_gate.evidence.candidate import Candidate
from rl_gate.evidence.cohort import MIN_WINDOW_ROUNDS
from rl_gate.evidence.rounds import Reading, RoundRecord
from rl_gate.evidence.table import METRIC
from rl_gate.verdict import Finding
from rl_gate_tape.events import METRICS
from rl_gate_tape.metric_names import OF_THE_POLICY, policy_quantity, update_quantity
from rl_gate_tape.text import describe, plural, shorten

# A loss scaler skips a step that overflows, and seldom two in a row. More is a model that overflows at any scale.
_MOST_OVERFLOWS = 2
_RECORD_THEM = "Record grad_norm and loss on rl_round_end."

_Reading = tuple[RoundRecord, str]


def _beyond_saving(judged: Candidate, _: Settings) -> Outcomes:
    """A run that is still training can come back from steps that it skipped."""
    yield from _outcomes(judged, has_ended=False)


@check(
    "metrics-finite",
    family="health",
    order=150,
    level="block",
    needs=Need.ROUNDS,
    live=_beyond_saving,
    gates_comparisons=True,
    question="Were the losses and gradients finite?",
    risk="NaN gradients ruined the model, while the rewards still look normal.",
    rule="Fails if:\n"
    "- `grad_norm` or `loss` is not finite in a step that was not skipped. In a log, a `grad_norm` that recovers only "
    "warns;\n"
    "- any loss or gradient norm is not finite at the end, or stops being recorded. One skipped last step is excused, "
    "or two if the run came back from two before;\n"
    "- another loss, such as `value_loss`, stops being finite for 3 rounds in a row;\n"
    "- `entropy` or `kl` stops being finite for the last 5 rounds.",
    remedy="Look for a NaN reward or an overflow, and resume from a checkpoint before it.",
)
def metrics_finite(judged: Candidate, _: Settings) -> Outcomes:
    yield from _outcomes(judged, has_ended=True)


def _outcomes(judged: Candidate, *, has_ended: bool) -> Outcomes:
    series: dict[tuple[int, str], list[RoundRecord]] = defaultdict(list)
    for record in _with_lost_values(judged) if has_ended and not judged.run.header.imported_from else judged.rounds:
        for name in record.readings:
            series[record.island, name].append(record)
    watched = {key: rounds for key, rounds in series.items() if _is_watched(key[1], judged)}
    found: dict[Kind, list[_Reading]] = {Kind.VIOLATION: [], Kind.WARNING: []}
    for (_, name), rounds in watched.items():
        for streak, is_fatal in _streaks(name, rounds, is_a_log=bool(judged.run.averages), has_ended=has_ended):
            for record in streak:
                if is_fatal or not (record.step_skipped and _quantity(name)):
                    was_applied = name == "loss" or (name == "grad_norm" and not judged.run.averages)
                    found[Kind.VIOLATION if is_fatal or was_applied else Kind.WARNING].append((record, name))
    for kind, readings in found.items():
        readings.sort(key=lambda reading: (reading[0].island, reading[0].number))
        names = " and ".join(sorted({_in_words(name) for _, name in readings})[:3])
        summary = f"{names} was not finite {plural(len(readings), 'time')}"
        yield from each(kind, summary, readings, lambda reading: _finding(judged, *reading))
    if watched and (judged.run.averages or not judged.run.header.imported_from):
        yield holds("every metric is finite")
    elif not any(found.values()):  # A log beside the samples may be another job's, so it vouches for nothing.
        yield no_data("no round has metrics of its own" if watched else "no round has metrics", _RECORD_THEM)


def _with_lost_values(judged: Candidate) -> list[RoundRecord]:
    """Many encoders write NaN as null. So a loss or gradient norm that every update had is NaN once it stops."""
    blanks: dict[int, dict[str, Reading]] = defaultdict(dict)  # by the record's id
    for rounds in _rounds_due_an_update(judged):
        for name in filter(_quantity, {name for it in rounds for name in it.readings}):
            given = [at for at, it in enumerate(rounds) if name in it.readings]
            lost, is_a_habit = rounds[given[-1] + 1 :], len(given) == given[-1] - given[0] + 1 >= MIN_WINDOW_ROUNDS
            # A run's last samples may have had no update, and then nothing at all is reported of one.
            if is_a_habit and (len(lost) > _MOST_OVERFLOWS or any("lr" in it.readings for it in lost)):
                for it in lost:
                    blanks[id(it)][name] = Reading(math.nan, it.ends[-1].position)
    return [
        msgspec.structs.replace(it, readings={**it.readings, **blanks[id(it)]}) if id(it) in blanks else it
        for it in judged.rounds
    ]


def _rounds_due_an_update(judged: Candidate) -> Iterable[list[RoundRecord]]:
    """Those of each island. A trainer may skip the update when no group varies."""
    flat, due = judged.curve("flat_groups"), defaultdict(list)
    live = flat and flat.where(flat.values == 0)
    live = live and live.where((np.diff(live.islands, prepend=-1) != 0) | (np.diff(live.rounds, prepend=-1) != 0))
    varied = set(zip(live.islands.tolist(), live.rounds.tolist(), strict=True)) if live else set()
    for it in judged.rounds:
        if it.ends and not (it.eval or it.step_skipped) and (flat is None or (it.island, it.number) in varied):
            due[it.island].append(it)
    return due.values()


def _streaks(
    name: str, rounds: Sequence[RoundRecord], *, is_a_log: bool, has_ended: bool
) -> list[tuple[list[RoundRecord], bool]]:
    """Each run of rounds in which a series is not finite, and whether that is fatal even if they were skipped."""
    runs = groupby(rounds, lambda record: math.isfinite(record.readings[name].value))
    streaks = [list(together) for is_finite, together in runs if not is_finite]
    longest_earlier = max(map(len, streaks[:-1]), default=0)

    def is_fatal(streak: list[RoundRecord]) -> bool:
        is_first, is_a_gradient = streak[0] is rounds[0], _quantity(name) == "grad_norm"
        if has_ended and policy_quantity(name):
            return streak[-1] is rounds[-1] and _was_lost_for_good(name, rounds)
        if not has_ended or not _quantity(name):
            return False
        if streak[-1] is not rounds[-1]:
            # An engine can log NaN for a network that it has not begun to train.
            was_skipped = all(record.step_skipped for record in streak)
            return len(streak) > _MOST_OVERFLOWS and not (is_first or is_a_gradient or was_skipped)
        # A log does not mark skipped steps, but an earlier overflow that did no harm shows a loss scaler.
        is_marked = all(record.step_skipped for record in streak)
        excused = max(longest_earlier, is_marked) if is_marked or (is_a_log and is_a_gradient) else 0
        return is_first or len(streak) > min(excused, _MOST_OVERFLOWS)

    return [(streak, is_fatal(streak)) for streak in streaks]


def _was_lost_for_good(name: str, rounds: Sequence[RoundRecord]) -> bool:
    """By its values, as a log beside the samples can have many in one of their rounds."""
    finite = [math.isfinite(it.value) for each in rounds for it in each.several.get(name, [each.readings[name]])]
    return any(finite) and not any(finite[-MIN_WINDOW_ROUNDS:])


def _is_watched(name: str, judged: Candidate) -> bool:
    """A series from a file beside the run has its file's name before its own."""
    return name in METRICS or bool(_quantity(name) or (judged.run.header.imported_from and policy_quantity(name)))


def _quantity(name: str) -> str | None:
    return update_quantity(name.removeprefix(METRIC)) if name in METRICS or name.startswith(METRIC) else None


def _in_words(name: str) -> str:
    return shorten(name.removeprefix(METRIC), 80)


def _finding(judged: Candidate, record: RoundRecord, name: str) -> Finding:
    value, position = record.readings[name]
    message = f"has {_in_words(name)} {describe(value)}"
    remedy = "Look for a NaN reward or advantage, or an overflow; resume from a checkpoint before this round."
    message += ", or a blank for it" if math.isnan(value) else ""
    if judged.run.averages and (quantity := name if name in OF_THE_POLICY else _quantity(name)):
        remedy += f" If that key may lack a value, name another with --metric {quantity}=KEY, or leave KEY empty."
    elif judged.run.header.imported_from and "/" in name:
        remedy += f" {OF_ANOTHER_JOB}"
    return on_curve(name, round_finding(judged, record, message, remedy, position))
