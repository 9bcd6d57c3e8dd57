"""Means and noise of stretches of a curve. A curve's points are in time order, and need not be independent."""

import math
from functools import cached_property, lru_cache

import numpy as np

from rl_gate.evidence.table import Array, read_only

# The median of |x| for a standard normal x.
_MEDIAN_DEVIATION = 0.6745
# A stretch that is just one lucky round varies this much more than the sliding ones that drift is measured on.
_ALIGNED = 1.5
_FEWEST_FOR_DRIFT = 20
_SHORT_LAG = 50
# Noise is estimated from no more points than this, by pooling neighbours.
_MOST_POINTS = 4000


class Stretches:
    """The mean and variance of `values[start:end]`, for whole arrays of starts and ends at once."""

    def __init__(self, values: Array) -> None:
        self.values = values
        self._centre = float(values[-1])  # Rewards far from 0 would otherwise lose their variance to rounding.
        centred = values - self._centre
        self._sums, self._squares = (np.concatenate(([0], np.cumsum(each))) for each in (centred, centred**2))

    def mean(self, start: Array | int, end: Array | int) -> Array:
        means: Array = self._centre + (self._sums[end] - self._sums[start]) / (end - start)
        return means

    def variance(self, start: Array | int, end: Array | int) -> Array:
        count, total = np.subtract(end, start), self._sums[end] - self._sums[start]
        spread = self._squares[end] - self._squares[start] - total**2 / count
        variances: Array = np.maximum(spread, 0) / np.maximum(count - 1, 1)
        return variances


class Drift:
    """The part of a curve's noise that neighbours share, and that averaging them does not remove.

    Second differences ignore a steady trend, and their median ignores a few real steps.
    """

    def __init__(self, values: Array, caution: float = 0) -> None:
        """`caution` is how many of its standard errors to add to the estimated correlation."""
        self._caution = caution
        self._pooled = math.ceil(len(values) / _MOST_POINTS) or 1
        count = len(values) // self._pooled
        self._values = values[len(values) % self._pooled :].reshape(count, self._pooled).mean(axis=1)
        self._lag = max(count // 10, 2)

    def variance(self, length: int) -> float:
        """What it adds to the variance of the mean of this many neighbours."""
        if len(self._values) < _FEWEST_FOR_DRIFT:
            return 0.0
        length = max(length // self._pooled, 1)
        width = min(length, self._lag)
        measured = (self._variance_of_means(width, self._lag) - self._jitter / width) * width / length
        return max(_ALIGNED * measured, self._if_autoregressive(length), 0.0)

    @cached_property
    def _jitter(self) -> float:
        return float((np.diff(self._values) ** 2).mean()) / 2

    def _variance_of_means(self, width: int, lag: int) -> float:
        sums = np.concatenate(([0], np.cumsum(self._values - self._values[0])))
        means = (sums[width:] - sums[:-width]) / width
        bends = means[2 * lag :] - 2 * means[lag:-lag] + means[: -2 * lag]
        return min(float((bends**2).mean()), (float(np.median(np.abs(bends))) / _MEDIAN_DEVIATION) ** 2) / 6

    @cached_property
    def _memory(self) -> float:
        """The correlation of neighbours. Where there clearly is some, it is as high as the data allows."""
        count = len(self._values)
        lags = (self._lag, min(2 * self._lag, _SHORT_LAG)) if self._caution else (self._lag,)
        total = max(self._variance_of_means(1, lag) for lag in lags)
        if total <= self._jitter or (memory := 1 - self._jitter / total) < 2 / math.sqrt(count):
            return 0.0
        return min(memory + self._caution * (math.sqrt((1 - memory**2) / count) + 2 * memory / count), 1 - 1 / count)

    def _if_autoregressive(self, length: int) -> float:
        """A run holds few long stretches, so their variance is often measured too low. Neighbours are plentiful."""
        memory = self._memory
        total = self._jitter / (1 - memory)
        return min(total, total * (1 + memory) / (1 - memory) / length) - total / length


@lru_cache(256)
def geometric(first: int, last: int, ratio: float = 1.4) -> Array:
    """Whole numbers from `first` to `last`, each about `ratio` times the one before."""
    if last < first:
        return np.zeros(0, np.int64)
    count = math.ceil(math.log(last / first) / math.log(ratio)) + 1
    steps = (round(first * (last / first) ** (step / max(count - 1, 1))) for step in range(count))
    return read_only(np.array(sorted(set(steps))))


def chance_of_split(tail_lows: int, tail: int, other_lows: int, other: int) -> float:
    """How often a random `tail` of all the points would hold this many of the low ones, or more."""
    lows, total = tail_lows + other_lows, tail + other
    if tail_lows * total <= lows * tail:
        return 1.0
    first = _log_choose(lows, tail_lows) + _log_choose(total - lows, tail - tail_lows) - _log_choose(total, tail)
    # Each further term is the last times a ratio that only shrinks, so a geometric series bounds their sum.
    ratio = other_lows * (tail - tail_lows) / ((tail_lows + 1) * (other - other_lows + 1))
    return min(math.exp(first) / (1 - ratio), 1.0)


def _log_choose(count: int, chosen: int) -> float:
    return math.lgamma(count + 1) - math.lgamma(chosen + 1) - math.lgamma(count - chosen + 1)
