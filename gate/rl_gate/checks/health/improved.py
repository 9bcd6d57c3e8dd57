"""Whether the run got better."""

import numpy as np

from rl_gate.checks.declaration import Need, check
from rl_gate.checks.gains import decide_gain, undecided
from rl_gate.checks.outcome import NO_SAMPLES, Kind, Outcome, Outcomes, no_data, one
from rl_gate.checks.settings import Settings
from rl_gate.evidence.candidate import Candidate
from rl_gate.evidence.cohort import MIN_EPISODES, Cohort, is_scored, name_rounds
from rl_gate.statistics import intervals
from rl_gate.statistics.tasks import MIN_TASKS, in_pairs, means_by, named_task_means, task_keys

_WORSE = "The policy got worse. Check the reward's sign and the learning rate."


_EVALUATE = "Evaluate the first and last version on the same tasks, with task ids."


@check(
    "improved",
    family="health",
    order=240,
    level="warn",
    needs=Need.ROUNDS | Need.EVALS,
    highlight=True,
    question="Did the run get better?",
    rule="Puts one-sided 95% bounds on the gain from the first eval to the last, or else from early training to "
    "late. Where they cannot decide, it says how much data would.",
)
def improved(judged: Candidate, _: Settings) -> Outcomes:
    scored = judged.scored
    if not scored.size:
        yield NO_SAMPLES
    elif by_evals := _improved_in_evals(judged):
        yield by_evals
    elif judged.run.header.sampling in ("adaptive", "filtered"):
        message = f"sampling is {judged.run.header.sampling}, so training rewards cannot show a gain"
        yield one(Kind.UNDECIDED, "training rewards are biased", judged.finding(message, _EVALUATE))
    elif scored.grouped:
        yield _improved_in_training(scored)
    elif scored.size < MIN_EPISODES:
        yield no_data(f"the run is too short: it needs {MIN_EPISODES} episodes", "Train for longer.")
    else:
        gain = intervals.episode_gain(scored.group_means[scored.in_time_order])
        message = f"return changed by {gain} from the first tenth to the last half"
        if gain.side_of(0):
            yield decide_gain(gain, message, "episodes", _WORSE)
        else:
            remedy = "The returns vary too much to tell. Record an evaluation at the start and the end."
            yield one(Kind.UNDECIDED, "the difference is within the noise", judged.finding(message, remedy))


def _improved_in_evals(judged: Candidate) -> Outcome | None:
    if len(judged.evals) < 2 or judged.evals[0][0].version == judged.evals[-1][0].version:
        return None
    first, last = (judged.run.samples_of(judged.evals[at]) for at in (0, -1))
    before, after = (named_task_means(each.where(is_scored(each.samples))) for each in (first, last))
    if before is None or after is None or before.keys() != after.keys():
        return None
    if len(before) < MIN_TASKS:
        return no_data(f"the evals are too small: they need {MIN_TASKS} tasks", "Evaluate on more tasks.")
    gain = intervals.paired(*in_pairs(before, after))
    versions = f"from version {judged.evals[0][0].version} to {judged.evals[-1][0].version}"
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
            return undecided(by_round, 0, message, "rounds a side")
    return decide_gain(gain, f"reward changed by {gain} {spans}", "tasks a side", _WORSE)
