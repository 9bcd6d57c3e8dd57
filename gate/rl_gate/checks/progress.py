"""Statistical checks: did the run improve, and does it beat a baseline?"""

import math

import numpy as np

from rl_gate.checks.outcome import NO_SAMPLES, Kind, Note, Outcome, Outcomes, holds, no_data, not_applicable, one
from rl_gate.evidence.cohort import MIN_EPISODES, Cohort, name_rounds
from rl_gate.evidence.run import Evidence, is_scored
from rl_gate.policy import Baseline, Settings
from rl_gate.statistics import intervals
from rl_gate.statistics.intervals import Interval
from rl_gate.statistics.tasks import MIN_TASKS, in_pairs, means_by, named_task_means, task_keys
from rl_gate_tape.text import plural, quote

_WORSE = "The policy got worse. Check the reward's sign and the learning rate."
_EVALUATE = "Evaluate the first and last version on the same tasks, with task ids."


def improved(evidence: Evidence, _: Settings) -> Outcomes:
    scored = evidence.scored
    if not scored.size:
        yield NO_SAMPLES
    elif by_evals := _improved_in_evals(evidence):
        yield by_evals
    elif evidence.header.sampling in ("adaptive", "filtered"):
        message = f"sampling is {evidence.header.sampling}, so training rewards cannot show a gain"
        yield one(Kind.UNDECIDED, "training rewards are biased", Note(message, _EVALUATE))
    elif scored.grouped:
        yield _improved_in_training(scored)
    elif scored.size < MIN_EPISODES:
        yield no_data(f"the run is too short: it needs {MIN_EPISODES} episodes", "Train for longer.")
    else:
        gain = intervals.episode_gain(scored.group_means[scored.in_time_order])
        yield decide_gain(gain, f"return changed by {gain} from the first tenth to the last half", "episodes", _WORSE)


def _improved_in_evals(evidence: Evidence) -> Outcome | None:
    if len(evidence.evals) < 2 or evidence.evals[0][0].version == evidence.evals[-1][0].version:
        return None
    first, last = (evidence.samples_of(evidence.evals[at]) for at in (0, -1))
    before, after = (named_task_means(each.where(is_scored(each.samples))) for each in (first, last))
    if before is None or after is None or before.keys() != after.keys():
        return None
    if len(before) < MIN_TASKS:
        return no_data(f"the evals are too small: they need {MIN_TASKS} tasks", "Evaluate on more tasks.")
    gain = intervals.paired(*in_pairs(before, after))
    versions = f"from version {evidence.evals[0][0].version} to {evidence.evals[-1][0].version}"
    return decide_gain(
        gain, f"eval reward changed by {gain} {versions}, on {len(before):,} tasks", "eval tasks", _WORSE
    )


def _improved_in_training(scored: Cohort) -> Outcome:
    numbers, rounds = scored.round_numbers, scored.of_groups("round").astype(np.int64)
    third = max(len(numbers) // 3, 1)
    sides = rounds <= numbers[third - 1], rounds >= numbers[-third]
    tasks = task_keys(scored)
    before, after = (means_by(tasks, scored, side) for side in sides)
    if len(numbers) < 2 or min(len(before.keys), len(after.keys)) < MIN_TASKS:
        return no_data(
            f"the run is too short: it needs {MIN_TASKS} tasks in its first and last third", "Train for longer."
        )
    shared, in_before, in_after = np.intersect1d(before.keys, after.keys, assume_unique=True, return_indices=True)
    if len(shared) >= MIN_TASKS and 2 * len(shared) > len(before.keys) + len(after.keys) - len(shared):
        gain = intervals.paired(before.values[in_before], after.values[in_after])
    else:
        gain = intervals.welch(before.values, after.values)
    spans = f"from {name_rounds(numbers[0], numbers[third - 1])} to {name_rounds(numbers[-third], numbers[-1])}"
    if third >= 3 and gain.side_of(0):
        # Groups of one round share its luck, so the rounds have to agree.
        by_round = intervals.welch(*(means_by(rounds, scored, side).values for side in sides))
        if by_round.side_of(0) != gain.side_of(0):
            message = f"reward changed by {gain} by task, but by {by_round} by round, {spans}"
            return _undecided(by_round, 0, message, "rounds a side")
    return decide_gain(gain, f"reward changed by {gain} {spans}", "tasks a side", _WORSE)


def baseline(evidence: Evidence, settings: Baseline) -> Outcomes:
    if evidence.baseline is None:
        yield not_applicable("no --baseline was given", "Give --baseline, with the run to beat.")
        return
    if failed := evidence.baseline.failed_checks:
        message = f"the baseline's own {', '.join(failed)} did not hold"
        yield one(Kind.UNDECIDED, message, Note(message, "Judge the baseline on its own to see why."))
        return
    if evidence.evals and evidence.evals[-1][0].version != evidence.judged_version:
        message = f"the last eval ran on version {evidence.evals[-1][0].version}, not on {evidence.judged_version}"
        note = Note(message, "Evaluate the version that is being judged.", evidence.evals[-1][0].position)
        yield one(Kind.UNDECIDED, message, note)
        return
    yield compare_evals(evidence.baseline.evidence, evidence, settings.margin)[0]


def compare_evals(
    old: Evidence, new: Evidence, margin: float | None, names: tuple[str, str] = ("the baseline", "this run")
) -> tuple[Outcome, Interval | None]:
    """Pair the tasks of each run's last eval."""
    means, rewards = [], []
    for name, run in zip(names, (old, new), strict=True):
        if not run.evals:
            return no_data(f"{name} has no eval", 'Record an eval with split: "eval".'), None
        cohort = run.samples_of(run.evals[-1])
        if unscored := int((~is_scored(cohort.samples)).sum()):
            message = f"the eval of {name} has {plural(unscored, 'sample')} that could not be scored"
            return one(Kind.UNDECIDED, message, Note(message, "Mend the grader, and evaluate again.")), None
        if (by_task := named_task_means(cohort)) is None:
            return no_data(f"the eval of {name} has no task ids", "Record task_id on each eval sample."), None
        means.append(by_task)
        rewards += [float(cohort.samples["reward"].min()), float(cohort.samples["reward"].max())]
    if odd := means[0].keys() ^ means[1].keys():
        message = f"{plural(len(odd), 'task is', 'tasks are')} in one eval only, such as {quote(min(odd))}"
        return one(
            Kind.UNDECIDED, "the evals have different tasks", Note(message, "Evaluate both on the same tasks.")
        ), None
    if len(means[0]) < MIN_TASKS:
        return no_data(f"the evals are too small: they need {MIN_TASKS} tasks", "Evaluate on more tasks."), None
    before, after = in_pairs(*means)
    worse = f"Keep {names[0]}."
    if margin is None:
        gain = intervals.paired(before, after)
        return decide_gain(
            gain, f"eval reward differs from {names[0]} by {gain}, on {len(after):,} tasks", "tasks", worse
        ), gain
    rewards += [*(old.header.reward_range or ()), *(new.header.reward_range or ())]
    spread = max(rewards) - min(rewards)
    gain = intervals.padded(before, after, spread)
    message = f"eval reward differs from {names[0]} by {gain}, on {len(after):,} tasks; the margin is {margin:g}"
    return decide_gain(gain, message, "tasks", worse, -margin, at_least=math.ceil(3.5 * spread / margin)), gain


def decide_gain(
    gain: Interval, message: str, units: str, remedy: str, threshold: float = 0, at_least: int = 0
) -> Outcome:
    side = gain.side_of(threshold)
    if side is None:
        return _undecided(gain, threshold, message, units, at_least)
    return holds(message) if side == "above" else one(Kind.VIOLATION, message, Note(message, remedy))


def _undecided(gain: Interval, threshold: float, message: str, units: str, at_least: int = 0) -> Outcome:
    return one(
        Kind.UNDECIDED, "the data cannot decide", Note(message, _how_to_settle(gain, threshold, units, at_least))
    )


def _how_to_settle(gain: Interval, threshold: float, units: str, at_least: int = 0) -> str:
    needed = max(gain.units_to_settle(threshold) or 0, at_least if at_least > gain.units else 0)
    if not needed:
        return f"No number of {units} would settle a difference like this one."
    return f"About {needed:,} {units} would settle it; there are {gain.units:,}."
