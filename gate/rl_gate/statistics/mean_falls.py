"""Falls that the means of rounds show plainly, and that a search made for groups and episodes misses.

A round's mean can stand for thousands of samples, so one or two can be enough. Or it is a running mean, and its
neighbours share so much noise that no standard error is small.
"""

import math

import numpy as np

from rl_gate.evidence.table import Array
from rl_gate.statistics.falls import Fall, Limits
from rl_gate.statistics.stretches import Stretches

_STARK = 8  # standard deviations of one round
_RECENT = 40
_FEWEST_BEFORE = {1: 100, 2: 20}  # by the length of the fall
_CHANCE_BY_RANK = 2e-3
_LONGEST_OPENING = 8
_FEWEST_SMOOTH = 50
_DEEP = 0.7  # of the share that may be kept


def plain_fall(values: Array, limits: Limits) -> Fall | None:
    """Only of positive rewards, whose floor is 0."""
    kept = 1 - limits.share
    return _from_the_opening(values, kept, limits.looks) or _at_the_end(values, kept) or _long_and_deep(values, kept)


def _fall(values: Array, best: tuple[int, int], began: int) -> Fall:
    high, low = float(values[slice(*best)].mean()), float(values[began:].mean())
    return Fall(best, began, high, low, is_total=low < 0.15 * high)


def _from_the_opening(values: Array, kept: float, looks: int) -> Fall | None:
    """The first few rounds are above all others, and far above the second half."""
    late = values[len(values) // 2 :]
    for count in range(min(_LONGEST_OPENING, len(values) // 3), 1, -1):
        lowest = values[:count].min()
        is_apart = lowest > values[count:].max() and looks / math.comb(len(values), count) <= _CHANCE_BY_RANK
        if (
            is_apart
            and lowest > 0
            and late.max() < _DEEP * kept * lowest
            and lowest - late.mean() > _STARK * late.std()
        ):
            return _fall(values, (0, count), count)
    return None


def _at_the_end(values: Array, kept: float) -> Fall | None:
    """The last round or two of a steady curve that has never dipped so."""
    for count, fewest in sorted(_FEWEST_BEFORE.items(), reverse=True):
        began = len(values) - count
        if began < fewest:
            continue
        recent, highest = values[max(began - _RECENT, began // 2) : began], values[began:].max()
        level = recent.mean()
        # Rounds that nearly all score the same are of few samples, and one of those can fail.
        is_steady = 2 * len(np.unique(recent)) > len(recent) and level - highest > _STARK * recent.std()
        since_reached = values[int(np.argmax(values >= level)) : began]
        if level > 0 and highest < kept * level and is_steady and (since_reached > (level + highest) / 2).all():
            return _fall(values, (began - len(recent), began), began)
    return None


def _long_and_deep(values: Array, kept: float) -> Fall | None:
    """Every round of the last fifth is far below the best tenth."""
    count = len(values)
    if count < _FEWEST_SMOOTH or 2 * len(np.unique(values)) < count:
        return None
    width, tail = count // 10, count - count // 5
    starts = np.arange(tail - width + 1)
    means = Stretches(values).mean(starts, starts + width)
    start, high = int(means.argmax()), float(means.max())
    best = values[start : start + width]
    if high <= 0 or np.quantile(values, 0.05) < -0.1 * high or best.min() < kept * high:
        return None
    if values[tail:].max() >= _DEEP * kept * high:
        return None
    began = max(int(np.flatnonzero(values >= kept * high)[-1]) + 1, start + width)
    return _fall(values, (start, start + width), began)
