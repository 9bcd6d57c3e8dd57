"""Did more domains fall than chance explains? Each may be too small to show it alone.

Each domain's change becomes a standard score. Their sum finds a fall in most domains, and the sum of the squares of
the falls (a chi-squared test, given how many fell) finds one in some, however much the others rose.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rl_gate.evidence.table import Array
from rl_gate.statistics.estimates import Sides, t_quantile
from rl_gate.statistics.thresholds import HALF, MIN_UNITS

_LARGEST_SCORE = 3  # so that a large domain has one vote, as a small one has


class Change(NamedTuple):
    """Of one domain, against itself."""

    sides: Sides
    size: float  # what a loss is a share of
    limit: float  # the smallest share that matters


class JointFall(NamedTuple):
    errors: float  # how many standard errors it is beyond chance
    fallen: list[int]  # the changes that show it most, the clearest first


def in_blocks(values: Array) -> Array:
    """A few means in their place, which are nearly independent even where neighbours are not."""
    if len(values) <= MIN_UNITS:
        return values
    edges = np.arange(MIN_UNITS + 1) * len(values) // MIN_UNITS
    means: Array = np.add.reduceat(values, edges[:-1]) / np.diff(edges)
    return means


def joint_fall(changes: Sequence[Change], alpha: float) -> JointFall | None:
    """As for one series, the loss must be beyond noise, and be estimated at the limit or more."""
    scores = np.array([_standard_score(each.sides, 0) for each in changes])
    errors = _beyond_chance(scores)
    if not (is_clear := errors > t_quantile(math.inf, alpha / len(errors))).any():
        return None
    past_the_limit = np.array([_standard_score(each.sides, each.limit * each.size) for each in changes])
    is_clear &= _beyond_chance(past_the_limit) > 0
    fallen = np.flatnonzero((past_the_limit > 0) & (scores >= HALF * np.nanmax(scores)))
    if not is_clear.any() or not len(fallen):
        return None
    return JointFall(float(errors[is_clear].max()), fallen[np.argsort(-scores[fallen], kind="stable")].tolist())


def _standard_score(sides: Sides, allowed: float) -> float:
    """The loss beyond what is allowed, over its deviation if early and late were swapped at random. NaN with none."""
    before, after = sides.before - allowed, sides.after
    if sides.paired:
        deviation = float(np.linalg.norm(before - after)) / len(after)
    else:
        deviation = float(np.concatenate((before, after)).std(ddof=1)) * math.sqrt(2 / len(after))
    if deviation <= 1e-9 * abs(float(after[0])):
        return math.nan
    return min(max(float(before.mean() - after.mean()) / deviation, -_LARGEST_SCORE), _LARGEST_SCORE)


def _beyond_chance(scores: Array) -> Array:
    """Both sums in standard errors. By chance a score is as often below 0 as above, and its square is 1 on average."""
    scores = scores[~np.isnan(scores)].round(9)
    fell = max(np.count_nonzero(scores > 0) + np.count_nonzero(scores == 0) / 2, 1)
    # Wilson and Hilferty: the cube root of a mean of squares is nearly normal.
    root, variance = (float((scores.clip(min=0) ** 2).sum()) / fell) ** (1 / 3), 2 / (9 * fell)
    return np.array([scores.sum() / math.sqrt(max(len(scores), 1)), (root - 1 + variance) / math.sqrt(variance)])
