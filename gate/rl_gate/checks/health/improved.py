"""Whether the judged version is better than the one that the run began with."""

import math
from typing import NamedTuple

from pydantic import Field

from rl_gate.checks.averages.evals import gain_in_mean_evals
from rl_gate.checks.declaration import Need, check
from rl_gate.checks.eval_falls import lone_eval_scores_nothing
from rl_gate.checks.gains import decide_gain, undecided
from rl_gate.checks.objective import in_words, not_recorded, objective_of
from rl_gate.checks.outcome import NO_SAMPLES, Kind, Outcome, Outcomes, holds, no_data, one, unplaced
from rl_gate.checks.settings import Settings, Threshold
from rl_gate.checks.training_falls import had_collapsed_at
from rl_gate.evidence.candidate import Candidate
from rl_gate.evidence.cohort import MIN_EPISODES, MIN_WINDOW_ROUNDS
from rl_gate.evidence.evaluations import Evaluation
from rl_gate.statistics.evals import FEW_LOST, MIN_TASKS, Sides, at_worst, shared
from rl_gate.statistics.intervals import Interval
from rl_gate.statistics.trends import trend_of_groups, trend_of_points
from rl_gate_tape.text import plural

# Under the 5% that is promised, as none of these tests is exact.
_ALPHA = 0.04
_RELEASE_MIN_GAIN = 0.01
_WORSE = "The policy got worse. Check the reward's sign and the learning rate."
_EVALUATE = "Evaluate the first version and this one on the same tasks."


class ImprovedSettings(Settings):
    min_gain: Threshold | None = Field(
        default=None, description="The least gain that counts; under release, 0.01 of success.", examples=[0.01]
    )


class _Answer(NamedTuple):
    outcome: Outcome
    gain: Interval | None = None
    is_final: bool = True  # False where training may still show what the evals could not


@check(
    "improved",
    order=240,
    release="required",
    needs=Need.ROUNDS | Need.EVALS,
    settings=ImprovedSettings,
    claim="improved",
    question="Is the judged version better than the first?",
    rule="The lower bound on the gain in the objective must be above 0, and the gain must reach `min_gain`. It uses "
    "the judged version's own eval against the first one, with lost tasks counted against the run, or else training "
    "from its start to that version. Recovery from a crash is no gain.",
)
def improved(judged: Candidate, settings: ImprovedSettings) -> Outcomes:
    if judged.curve("reward") is None:
        yield NO_SAMPLES
        return
    objective = objective_of(settings.terms, judged)
    if missing := not_recorded(objective, judged):
        yield missing
        return
    alpha = _ALPHA / judged.rivals
    answer = _from_evals(judged, objective, alpha)
    if answer is None:
        answer = _from_training(judged, objective, alpha)
    elif not answer.is_final and (trained := _from_training(judged, objective, alpha / 4)).outcome.kind is Kind.HOLDS:
        answer = trained
    least = settings.min_gain
    if least is None and (settings.terms.profile, objective) == ("release", "success"):
        least = _RELEASE_MIN_GAIN
    if answer.outcome.kind is Kind.HOLDS and answer.gain and least and answer.gain.estimate < least:
        remedy = "Train for longer, or lower min_gain in [checks.improved]."
        kind = Kind.VIOLATION if answer.gain.high < least else Kind.UNDECIDED
        yield one(kind, f"the gain is under {least:g}", unplaced(answer.outcome.summary, remedy))
    else:
        yield answer.outcome


def _from_evals(judged: Candidate, objective: str, alpha: float) -> _Answer | None:
    """None if no eval of the judged version can be held against an earlier one."""
    if of_means := gain_in_mean_evals(judged, objective, alpha):
        return _Answer(*of_means)
    for last in reversed([each for each in judged.evals if each.version == judged.version]):
        if (after := last.scores(objective)) is None:
            if last.scores("reward") is None:
                return _cannot_tell("no sample of this version's eval could be scored", last, judged)
            continue
        for first in (each for each in judged.evals if each.version < last.version):
            if (before := first.scores(objective)) and (both := shared(before, after)):
                if had_collapsed_at(judged, objective, first.version):
                    break
                return _between(judged, objective, (first, last), both, at_worst(before, after), alpha)
        if lone_eval_scores_nothing(judged, objective, last):
            return _cannot_tell(f"this version's eval {in_words(objective)} is nothing at all", last, judged)
    return None


def _between(
    judged: Candidate, objective: str, evals: tuple[Evaluation, Evaluation], both: Sides, worst: Sides, alpha: float
) -> _Answer | None:
    first, last = evals
    training = judged.curve("reward")
    is_from_the_start = training is None or first.version <= training.versions[0]
    units = "task" if both.paired else "episode"
    lost = max(len(worst.after) - len(both.after), 0)
    if both.paired and lost > max(FEW_LOST * len(worst.after), 1):
        if _is_mostly_inside(first, last, objective, len(both.after)):
            return _cannot_tell(f"{lost:,} of {len(worst.after):,} tasks are scored in one eval only", last, judged)
        return None  # Each eval drew its own tasks.
    # Episodes are of the environment that was trained on, so training can speak where a few of them cannot.
    is_final = both.paired and is_from_the_start
    if not both.is_large_enough:
        too_few = no_data(f"the evals are too small: they need {MIN_TASKS} {units}s", f"Evaluate on more {units}s.")
        return _Answer(too_few, is_final=is_final)
    alpha = alpha if is_final else 0.75 * alpha
    gain, plain = worst.gain(alpha), both.gain(alpha)
    counted = f", counting {lost:,} lost against it" if lost else ""

    def said(interval: Interval, more: str = "") -> str:
        where = f"from version {first.version} to {last.version}, on {plural(len(both.after), units)}{more}"
        return f"eval {in_words(objective)} changed by {interval} {where}"

    is_apart = not math.isfinite(gain.low) and worst.change > 0 and worst.chance_if_apart() <= alpha
    if gain.low > 0 or is_apart:
        return _Answer(holds(said(gain, counted)), gain)
    if plain.high < 0:
        # An eval from late in the run may have little left to gain, but training must not outvote a held-out loss.
        return _Answer(
            decide_gain(plain, said(plain), f"eval {units}s", _WORSE), is_final=both.paired or is_from_the_start
        )
    return _Answer(undecided(gain, 0, said(gain, counted), f"eval {units}s"), is_final=is_final)


def _is_mostly_inside(first: Evaluation, last: Evaluation, objective: str, common: int) -> bool:
    """Whether one eval's tasks are a part of the other's, as when some were lost."""
    sizes = [len(scores.values) for each in (first, last) if (scores := each.scores(objective))]
    return common >= (1 - FEW_LOST) * min(sizes)


def _cannot_tell(message: str, last: Evaluation, judged: Candidate) -> _Answer:
    return _Answer(one(Kind.UNDECIDED, message, judged.finding(message, _EVALUATE, last.position)))


def _from_training(judged: Candidate, objective: str, alpha: float) -> _Answer:
    sampling, curve = judged.run.header.sampling, judged.performance(objective)
    if sampling in ("adaptive", "filtered") or curve is None:
        cause = f"sampling is {sampling}" if curve else f"training has no {in_words(objective)}"
        message = f"{cause}, so only evals can show a gain, and this version has none to compare"
        return _Answer(one(Kind.UNDECIDED, "training cannot show a gain", unplaced(message, _EVALUATE)))
    if curve.unit == "group":
        trend, needs = trend_of_groups(curve, alpha), f"{MIN_TASKS} tasks in its first and last third"
    else:
        trend = trend_of_points(curve.values, alpha) if curve.is_long_enough else None
        needs = f"{MIN_EPISODES} episodes" if curve.unit == "episode" else f"{2 * MIN_WINDOW_ROUNDS} rounds"
    if trend is None:
        return _Answer(no_data(f"the run is too short: it needs {needs}", f"Train for longer. Or: {_EVALUATE}"))
    changed = f"training {in_words(objective)} changed by {trend.gain}"
    spans = f"from {curve.in_words(*trend.start)} to {curve.in_words(*trend.end)}"
    if trend.by_round:
        message = f"{changed} by task, but by {trend.by_round} by round, {spans}"
        return _Answer(undecided(trend.by_round, 0, message, "rounds a side"))
    if curve.unit != "group" and not trend.gain.side_of(0):
        remedy = "The returns vary too much to tell. Record an evaluation at the start and the end."
        return _Answer(
            one(Kind.UNDECIDED, "the difference is within the noise", unplaced(f"{changed} {spans}", remedy))
        )
    return _Answer(decide_gain(trend.gain, f"{changed} {spans}", "tasks a side", _WORSE), trend.gain)
