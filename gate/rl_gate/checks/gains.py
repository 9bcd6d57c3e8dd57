"""Turn the bounds on a gain into an outcome."""

import math

import numpy as np

from rl_gate.checks.objective import in_words, not_comparable, not_recorded
from rl_gate.checks.outcome import (
    Kind,
    Outcome,
    holds,
    no_data,
    one,
    unplaced,
)
from rl_gate.evidence.candidate import Candidate
from rl_gate.evidence.cohort import is_scored
from rl_gate.statistics import intervals
from rl_gate.statistics.evals import MIN_TASKS
from rl_gate.statistics.intervals import Interval
from rl_gate_tape.text import plural, quote

# Asking for more than this many times the data is no advice.
_WITHIN_REACH = 20


def compare_evals(
    old: Candidate,
    new: Candidate,
    objective: str,
    margin: float | None,
    names: tuple[str, str] = ("the baseline", "this run"),
) -> tuple[Outcome, Interval | None]:
    """Pair the tasks of each run's last eval."""
    means, extremes, what = [], [], f"eval {in_words(objective)}"
    for name, side in zip(names, (old, new), strict=True):
        if side.run.averages:
            return no_data(f"{name} is a log, with no eval by task", "Record both runs with an adapter."), None
        if not side.evals:
            return no_data(f"{name} has no eval", 'Record an eval with split: "eval".'), None
        last = side.evals[-1]
        if unscored := int((~is_scored(last.cohort.samples)).sum()):
            message = f"the eval of {name} has {plural(unscored, 'sample')} that could not be scored"
            return one(Kind.UNDECIDED, message, unplaced(message, "Fix the reward function, and evaluate again.")), None
        if (scores := last.scores(objective)) is None:
            return not_recorded(objective, side, name) or no_data(
                f"{name} has no {what}", "Record it in evals too."
            ), None
        if (by_task := last.by_task_id(objective)) is None:
            return no_data(f"the eval of {name} has no task ids", "Record task_id on each eval sample."), None
        means.append(by_task)
        declared = {"reward": side.run.header.reward_range, "success": (0, 1)}.get(objective)
        extremes += [scores.lowest, scores.highest, *(declared or ())]
    if different := not_comparable(objective, (old, new)):
        return different, None
    if odd := means[0].keys() ^ means[1].keys():
        message = f"{plural(len(odd), 'task is', 'tasks are')} in one eval only, such as {quote(min(odd))}"
        return one(
            Kind.UNDECIDED, "the evals have different tasks", unplaced(message, "Evaluate both on the same tasks.")
        ), None
    if len(means[0]) < MIN_TASKS:
        return no_data(f"the evals are too small: they need {MIN_TASKS} tasks", "Evaluate on more tasks."), None
    before, after = (np.array([side[task] for task in sorted(means[0])]) for side in means)
    worse = f"Keep {names[0]}."
    if margin is None:
        gain = intervals.paired(before, after)
        return decide_gain(
            gain, f"{what} differs from {names[0]} by {gain}, on {len(after):,} tasks", "tasks", worse
        ), gain
    spread = max(extremes) - min(extremes)
    gain = intervals.padded(before, after, spread)
    message = f"{what} differs from {names[0]} by {gain}, on {len(after):,} tasks; the margin is {margin:g}"
    return decide_gain(gain, message, "tasks", worse, -margin, at_least=math.ceil(3.5 * spread / margin)), gain


def decide_gain(
    gain: Interval, message: str, units: str, remedy: str, threshold: float = 0, at_least: int = 0
) -> Outcome:
    side = gain.side_of(threshold)
    if side is None:
        return undecided(gain, threshold, message, units, at_least)
    return holds(message) if side == "above" else one(Kind.VIOLATION, message, unplaced(message, remedy))


def undecided(gain: Interval, threshold: float, message: str, units: str, at_least: int = 0) -> Outcome:
    return one(
        Kind.UNDECIDED,
        "the difference is within the noise",
        unplaced(message, _how_to_tell(gain, threshold, units, at_least)),
    )


def _how_to_tell(gain: Interval, threshold: float, units: str, at_least: int = 0) -> str:
    needed = max(gain.units_to_settle(threshold) or 0, at_least if at_least > gain.units else 0)
    if not needed:
        return "The difference is too small to tell from none. Treat the two as equal."
    if needed > _WITHIN_REACH * gain.units:
        return (
            "The scores vary too much to tell a difference this small. Train for longer, or evaluate on far more tasks."
        )
    return f"There are {gain.units:,} {units}. It would take about {needed:,} to tell."
