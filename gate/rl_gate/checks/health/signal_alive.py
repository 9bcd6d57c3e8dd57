"""A learning signal that died."""

from typing import Annotated

import numpy as np
from pydantic import Field

from rl_gate.checks.declaration import Need, check
from rl_gate.checks.domains import groups_to_expect_a_success, is_solved, too_few_groups
from rl_gate.checks.findings import on_curve, without_groups
from rl_gate.checks.logs.signal import signal_lasts
from rl_gate.checks.outcome import Kind, Outcomes, holds, no_data, one
from rl_gate.checks.settings import Positive, Settings
from rl_gate.evidence.candidate import Candidate
from rl_gate.evidence.cohort import MIN_WINDOW_ROUNDS, Cohort, varies
from rl_gate.evidence.table import Array
from rl_gate.statistics.estimates import percent
from rl_gate.statistics.streaks import could_miss_the_tail, flat_streak, is_a_dry_spell, streak_limit

_LONGER = "Train for longer, or do not require this check."
_DEAD_SIGNAL = (
    "Check whether the grader is stuck, or the policy gives only one answer. An earlier checkpoint may still pass. "
    "If the tasks are all solved, record success or give --success-threshold."
)


class SignalAliveSettings(Settings):
    min_groups: Positive = Field(
        default=40, description="The fewest flat groups that count; the run needs twice as many."
    )
    min_varying_share: Annotated[float, Field(ge=0, lt=1)] = Field(
        default=0.01, description="For `watch`: a healthy run's lowest share of varying groups; 0 turns the rule off."
    )


def _beyond_saving(judged: Candidate, settings: SignalAliveSettings) -> Outcomes:
    if not settings.min_varying_share or judged.run.eval_only or without_groups(judged):
        return
    scored, (length, number) = judged.scored, flat_streak(judged)
    if not length or length < (limit := streak_limit(number, settings.min_varying_share, judged.family)):
        return
    if not scored.all_succeed(scored.in_time_order[-limit:]) and not is_solved(judged, -limit):
        window = scored.window(len(scored.group_starts) - length, len(scored.group_starts))
        message = (
            f"none of the last {length:,} groups varies and was trained on, in {window.words}; the limit is {limit:,}"
        )
        remedy = (
            _DEAD_SIGNAL + " If tasks are sorted by difficulty, set min_varying_share = 0 in [checks.signal-alive]."
        )
        yield one(
            Kind.VIOLATION,
            "the learning signal died",
            on_curve("flat_groups", judged.finding(message, remedy, window.position, window.rounds)),
        )


@check(
    "signal-alive",
    family="health",
    order=130,
    level="block",
    needs=Need.SAMPLES | Need.ROUNDS | Need.AVERAGES,
    settings=SignalAliveSettings,
    live=_beyond_saving,
    by_domain=True,
    on_scores=True,
    question="Is there still a signal at the end?",
    risk="The grader got stuck partway, and the rest of the run learned nothing.",
    rule="Fails if no trained group varies in the last window, or in the last `min_groups` groups if that is more. "
    "The run needs twice that many. It only warns if those groups are all solved, if they differ from each other and "
    "average above the first window, or if the signal was always so sparse that the gap can be chance.\n"
    "A log fails if its reward is frozen to the end, if all its values are frozen for `min_groups` rounds, or if its "
    "mean length shows that the answers are empty.",
    remedy="Promote a checkpoint from before the signal died. If the tasks are all solved, record `success`.",
)
def signal_alive(judged: Candidate, settings: SignalAliveSettings) -> Outcomes:
    if judged.run.averages:
        if not too_few_groups(judged) and not is_solved(judged, -MIN_WINDOW_ROUNDS):
            yield from signal_lasts(
                judged, settings.min_groups if judged.domain is None else groups_to_expect_a_success(judged)
            )
        return
    if reason := without_groups(judged):
        yield reason
        return
    scored = judged.scored
    count = len(scored.group_starts)
    if len(scored.windows) < 2 or count < 2 * settings.min_groups:
        needs = f"{2 * MIN_WINDOW_ROUNDS} rounds and {2 * settings.min_groups} groups"
        yield no_data(f"the run is too short: it needs {needs}", _LONGER)
        return
    window = scored.window(count - max(len(scored.last_window.groups), settings.min_groups), count)
    if alive := int(scored.group_teaches[window.groups].sum()):
        yield holds(f"rewards vary in {alive:,} of the last {len(window.groups):,} groups")
        return
    varying = np.flatnonzero(scored.group_teaches[scored.in_time_order])
    flat = scored.window(int(varying[-1]) + 1 if len(varying) else 0, count)
    message = f"rewards are equal within each of the {len(flat.groups):,} groups of {flat.words}"
    means, early = scored.group_means[window.groups], scored.group_means[scored.windows[0].groups]
    if scored.group_varies[window.groups].any():
        message = f"every group whose rewards vary in {flat.words} has trained: false"
        kind, summary, remedy = Kind.VIOLATION, "nothing is being trained on", "Check the filter and the loss mask."
    elif _is_saturated(scored, window.groups) or is_solved(judged, count - len(window.groups)):
        kind, summary, remedy = (
            Kind.WARNING,
            "every late sample succeeds",
            "Read some late answers. If they are right, these tasks have nothing left to teach.",
        )
    elif varies(means.min(), means.max()) and means.mean() > early.mean():
        kind, summary, remedy = (
            Kind.WARNING,
            "each late task is always or never solved",
            "Add new tasks: these have nothing left to teach.",
        )
    elif _can_be_chance(judged, count, len(varying), len(flat.groups)):
        kind, summary = Kind.UNDECIDED, f"only {percent(len(varying) / count)} of groups vary, too few to tell"
        remedy = "The signal is so sparse that this can be chance. Use easier tasks or larger groups."
    else:
        kind, summary, remedy = Kind.VIOLATION, "the learning signal died", _DEAD_SIGNAL
    yield one(kind, summary, on_curve("flat_groups", judged.finding(message, remedy, flat.position, flat.rounds)))


def _can_be_chance(judged: Candidate, groups: int, varying: int, flat_tail: int) -> bool:
    """A run needs a signal. One of its domains can be so hard that it has next to none."""
    if judged.domain is None:
        return is_a_dry_spell(groups, varying, flat_tail)
    return could_miss_the_tail(groups, varying, flat_tail, judged.family) and (varying > 0 or too_few_groups(judged))


def _is_saturated(scored: Cohort, groups: Array) -> bool:
    """Whether all samples of these flat groups are successes at the run's top reward."""
    return scored.all_succeed(groups) and not varies(scored.group_means[groups].min(), scored.samples["reward"].max())
