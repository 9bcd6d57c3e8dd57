"""Compare two evaluations of one run."""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from rl_gate.evidence.evaluations import Scores
from rl_gate.evidence.table import Array
from rl_gate.statistics import intervals
from rl_gate.statistics.intervals import Interval
from rl_gate.statistics.stretches import chance_of_split

MIN_TASKS = 4
# Up to this share of the tasks may be in one eval only.
FEW_LOST = 0.1


class Sides(NamedTuple):
    before: Array
    after: Array
    paired: bool

    @property
    def is_large_enough(self) -> bool:
        return min(len(self.before), len(self.after)) >= MIN_TASKS

    @property
    def change(self) -> float:
        return float(self.after.mean() - self.before.mean())

    def gain(self, alpha: float) -> Interval:
        return (intervals.paired if self.paired else intervals.welch)(self.before, self.after, alpha)

    def is_clearly_lower(self, alpha: float, extra_variance: float = 0) -> bool:
        """Whether chance would put `after` this far below `before` less often than `alpha`."""
        if min(len(self.before), len(self.after)) < 2 or self.change >= 0:
            return False
        samples = [self.after - self.before] if self.paired else [self.before, self.after]
        variance = sum(float(each.var(ddof=1)) / len(each) for each in samples)
        if self.change > NormalDist().inv_cdf(alpha) * math.sqrt(variance + extra_variance):
            return False
        gain = self.gain(alpha)
        return gain.high < 0 if math.isfinite(gain.high) else self.chance_if_apart() <= alpha

    def chance_if_apart(self) -> float:
        """For scores with no variance: how often chance would put all of one side above all of the other."""
        lower, higher = sorted((self.before, self.after), key=np.max)
        return chance_of_split(len(lower), len(lower), 0, len(higher)) if lower.max() < higher.min() else 1.0


def shared(before: Scores, after: Scores) -> Sides | None:
    """The tasks that both scored, or all episodes where neither names a task. None if there is no such task."""
    if before.tasks is None or after.tasks is None:
        return Sides(before.values, after.values, False) if before.tasks is after.tasks else None
    _, old, new = np.intersect1d(before.tasks, after.tasks, assume_unique=True, return_indices=True)
    both = (before.known[old] > 0) & (after.known[new] > 0)
    return Sides(before.means[old[both]], after.means[new[both]], True) if both.any() else None


def at_worst(before: Scores, after: Scores) -> Sides:
    """As if every score that is missing had been the highest before, and the lowest after."""
    # A part may apply to some tasks only, and a task that neither side scores is not lost.
    lowest, highest = min(before.lowest, after.lowest), max(before.highest, after.highest)
    filled = [
        np.nan_to_num(side.means) * side.known + worst * (1 - side.known)
        for side, worst in ((before, highest), (after, lowest))
    ]
    if before.tasks is None or after.tasks is None:
        return Sides(filled[0], filled[1], False)
    tasks = np.union1d(before.tasks[before.known > 0], after.tasks[after.known > 0])
    if len(np.setdiff1d(tasks, before.tasks)) > max(FEW_LOST * len(tasks), 1):
        tasks = before.tasks[before.known > 0]  # The later eval is larger by design.
    old, new = np.full(len(tasks), highest), np.full(len(tasks), lowest)
    for side, values, target in ((before, filled[0], old), (after, filled[1], new)):
        assert side.tasks is not None
        used = (side.known > 0) & np.isin(side.tasks, tasks)
        target[np.searchsorted(tasks, side.tasks[used])] = values[used]
    return Sides(old, new, True)


def pooled(evals: Sequence[Scores], last: Scores) -> Sides | None:
    """Several evals together against a later one."""
    pairs = [sides for each in evals if (sides := shared(each, last))]
    if not pairs:
        return None
    if not pairs[0].paired:
        return Sides(np.concatenate([each.before for each in pairs]), pairs[0].after, False)
    alike = [each.before for each in pairs if np.array_equal(each.after, pairs[0].after)]
    return Sides(np.mean(alike, axis=0), pairs[0].after, True)
