"""Health checks on the shape of the learning curve: a signal that died, and a policy that collapsed."""

import math

import numpy as np

from rl_gate.checks.outcome import NO_SAMPLES, Kind, Note, Outcomes, holds, no_data, one, percent
from rl_gate.checks.signal import without_groups
from rl_gate.evidence.cohort import MIN_EPISODES, MIN_WINDOW_ROUNDS, Cohort, varies
from rl_gate.evidence.run import Evidence
from rl_gate.evidence.table import Array
from rl_gate.policy import NoCollapse, SignalAlive

_LONGER = "Train for longer, or do not require this check."
DEAD_SIGNAL = (
    "The grader is stuck, or the policy gives one answer only: promote a checkpoint from before this. "
    "If the tasks are all solved, record success or give --success-threshold."
)
# A sparse run is called dead only if its last varying group came this improbably early.
_CHANCE_OF_A_DRY_SPELL = 0.002


def signal_alive(evidence: Evidence, settings: SignalAlive) -> Outcomes:
    if reason := without_groups(evidence):
        yield reason
        return
    scored = evidence.scored
    count = len(scored.group_starts)
    if len(scored.windows) < 2 or count < 2 * settings.min_groups:
        needs = f"{2 * MIN_WINDOW_ROUNDS} rounds and {2 * settings.min_groups} groups"
        yield no_data(f"the run is too short: it needs {needs}", _LONGER)
        return
    window = scored.window(count - max(len(scored.last_window.groups), settings.min_groups), count)
    if alive := int(scored.group_varies[window.groups].sum()):
        yield holds(f"rewards vary in {alive:,} of the last {len(window.groups):,} groups")
        return
    varying = np.flatnonzero(scored.group_varies[scored.in_time_order])
    flat = scored.window(int(varying[-1]) + 1 if len(varying) else 0, count)
    message = f"rewards are equal within each of the {len(flat.groups):,} groups of {flat.words}"
    means, early = scored.group_means[window.groups], scored.group_means[scored.windows[0].groups]
    if _is_saturated(scored, window.groups):
        kind, summary, remedy = (
            Kind.WARNING,
            "every late sample succeeds",
            "There is nothing left to learn from these tasks.",
        )
    elif varies(means.min(), means.max()) and means.mean() > early.mean():
        kind, summary, remedy = (
            Kind.WARNING,
            "the policy has settled",
            "Each task is always or never solved; add new ones.",
        )
    elif _is_a_dry_spell(count, len(varying), len(flat.groups)):
        kind, summary = Kind.UNDECIDED, f"only {percent(len(varying) / count)} of groups vary, too few to tell"
        remedy = "The signal is so sparse that this can be chance. Use easier tasks or larger groups."
    else:
        kind, summary, remedy = Kind.VIOLATION, "the learning signal died", DEAD_SIGNAL
    yield one(kind, summary, Note(message, remedy, flat.position, flat.rounds))


def _is_saturated(scored: Cohort, groups: Array) -> bool:
    """Whether all samples of these flat groups are successes at the run's top reward."""
    return scored.all_succeed(groups) and not varies(scored.group_means[groups].min(), scored.samples["reward"].max())


def _is_a_dry_spell(groups: int, varying: int, flat_tail: int) -> bool:
    """Whether varying groups, scattered at random over the run, could well have missed its tail."""
    if varying < 3 or 2 * flat_tail > groups:
        return False
    chance = float(np.log1p(-flat_tail / (groups - np.arange(varying))).sum())
    return chance > math.log(_CHANCE_OF_A_DRY_SPELL)


def no_collapse(evidence: Evidence, settings: NoCollapse) -> Outcomes:
    scored = evidence.scored
    if not scored.size:
        yield NO_SAMPLES
        return
    if len(scored.windows) < 2:
        needs = f"{2 * MIN_WINDOW_ROUNDS} rounds" if scored.grouped else f"{MIN_EPISODES} episodes"
        yield no_data(f"the run is too short: it needs {needs}", _LONGER)
        return
    yield from _collapse(scored, "reward", scored.group_means, settings)
    if scored.has_success:
        yield from _collapse(scored, "success", scored.group_successes / scored.group_sizes, settings)
    yield holds("the run ends near its best")


def _collapse(scored: Cohort, name: str, values: Array, settings: NoCollapse) -> Outcomes:
    *earlier, last = scored.windows
    best = max(earlier, key=lambda window: float(values[window.groups].mean()))
    high, low = values[best.groups], values[last.groups]
    loss = float(high.mean() - low.mean())
    error = math.sqrt(sum(float(side.var(ddof=1)) / len(side) for side in (high, low)))
    if not (loss > settings.standard_errors * error and varies(low.mean(), high.mean())):
        return
    floor = float(np.percentile(values, 1))
    if loss > settings.max_loss_share * (high.mean() - floor):
        message = (
            f"{name} fell from {high.mean():.4g} in {best.words} to {low.mean():.4g} in {last.words}: "
            f"over {percent(settings.max_loss_share)} of the way to the floor of {floor:.4g}"
        )
        remedy = (
            f"The policy collapsed, or the grader broke. Promote a checkpoint from {best.words}, with --checkpoint."
        )
        yield one(Kind.VIOLATION, f"{name} collapsed", Note(message, remedy, last.position, last.rounds))
