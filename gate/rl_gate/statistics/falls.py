"""Did a series fall from its best, and where?

A stretch has fallen when its loss from an earlier one is beyond noise, and is a large enough share of that one's size.
"""

import math
from collections.abc import Callable, Iterator
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from rl_gate.evidence.cohort import varies
from rl_gate.evidence.series import Curve
from rl_gate.evidence.table import Array
from rl_gate.statistics.estimates import Estimate, percent, t_quantile
from rl_gate.statistics.noise import Noise
from rl_gate.statistics.series import Series, lengths_up_to
from rl_gate.statistics.thresholds import (
    BEST_WINDOWS,
    CRASH_SHARE,
    FEWER_LOOKS,
    FLUKES,
    LONGER_STREAK,
    MAX_LOSS_SHARE,
    MIN_UNITS,
    NEXT_TO_NOTHING,
    RARE,
    SHORTEST_CRASH,
    STANDARD_ERRORS,
    WINDOWS,
)

Errors = Callable[[Noise], float]  # how many standard errors a loss must exceed


class Limits(NamedTuple):
    share: float = MAX_LOSS_SHARE
    standard_errors: float = STANDARD_ERRORS
    family: int = 1  # how many series are searched, which share one error rate

    def errors(self, noise: Noise) -> float:
        """How many a loss must exceed: more in a family, and where the noise is known only roughly."""
        alpha = max(NormalDist().cdf(-self.standard_errors), 1e-15) / self.family
        return max(t_quantile(math.inf, alpha), t_quantile(noise.degrees, min(FEWER_LOOKS * alpha, 0.5)))

    def among(self, count: int) -> "Limits":
        return self._replace(family=self.family * max(count, 1))


class Fall(NamedTuple):
    change: Estimate
    best: float
    size: float  # what the loss is a share of
    curve: Curve
    began: int  # where it was a third of the way down for good
    end: int
    slope: int = 0  # how many points it took to get there

    @classmethod
    def of(cls, change: Estimate, size: float, curve: Curve, best: float, since: int, end: int) -> "Fall":
        heights = (curve.values[since:end] - best) / -change.value + 1 / 3
        down = onset(-heights)
        return cls(change, best, max(size, -change.value), curve, since + down, end, _slope_length(heights[:down]))

    @property
    def top(self) -> int:
        """Where a finding starts."""
        return self.began - self.slope

    @property
    def share(self) -> float:
        return -self.change.value / self.size

    @property
    def is_total(self) -> bool:
        return self.share >= 1 - NEXT_TO_NOTHING

    def __str__(self) -> str:
        bottom = self.best - self.size if varies(*sorted((self.best, self.size))) else 0
        return f"{self.change.evidence}, {percent(self.share)} of the way down to {bottom:.4g}"


def size_of(series: Series, best: float, end: int) -> float:
    """The distance to the bottom of the scale. With none known, to 0 or to the lowest window so far, if further."""
    if series.bottom is not None:
        return best - series.bottom
    windows = series.means(min(series.window, end), end)
    # The first point has no neighbour before it to show that it is an outlier.
    return max(abs(best), best - float(windows[int(series.window > 1 and len(windows) > 1) :].min()))


def final_fall(series: Series, limits: Limits) -> Fall | None:
    """One that lasts to the end of training."""
    fall = fall_at_the_end(series, limits.share, limits.errors)
    return fall if fall and fall.is_total else wipeout(series, limits) or fall


def fall_at_the_end(
    series: Series, share: float, errors: Errors, across: float | None = None, *, alone: float = CRASH_SHARE
) -> Fall | None:
    """The clearest among tails of every length. With `across`, only one from that level or above to under it."""
    count = len(series)
    shares = {start: share for length in lengths_up_to(count - 1) for start in (length, count - length)}
    if series.fewest > 1:
        # A last point `alone` may be a fluke, and a ceiling such as CartPole's shows no noise to measure it by.
        shares[count - 1] = max(share, alone) if np.ptp(series.curve.values[:-1][-WINDOWS:]) else math.inf
    falls = (fall for at in sorted(shares) for fall in _falls_of_a_tail(series, at, shares[at], errors, across))
    return min(falls, key=lambda it: it.change.high, default=None)


def _falls_of_a_tail(series: Series, start: int, share: float, errors: Errors, across: float | None) -> Iterator[Fall]:
    """From the best stretch of each width before it."""
    count, noise = len(series), None
    for before in dict.fromkeys(series.best(series.window * each, start) for each in BEST_WINDOWS):
        best = series.mean(*before)
        loss = best - series.mean(start, count)
        if loss <= 0 or (size := size_of(series, best, start)) <= 0 or loss < share * size:
            continue
        noise = noise or series.noise_before(start)
        now = _level_at_the_end(series, start, noise)
        was_held = start >= min(noise.memory, series.window)  # The first rows of a running mean are no level.
        if not was_held or best - now < share * size or (across is not None and not now < across <= best):
            continue
        # Slow noise takes no score to its floor. Public GRPO logs of 40 rows that crash look slow by their own turns.
        is_a_crash = best - now >= CRASH_SHARE * size and series.has_a_floor
        against = noise._replace(memory=1) if is_a_crash else noise
        if (change := series.change_within(before, (start, count), errors(against), against)).high < 0:
            yield Fall.of(change, size, series.curve, best, before[0] + 1, count)


def _level_at_the_end(series: Series, start: int, noise: Noise) -> float:
    """A tail is no lower than it is without its flukes, or than its own end clearly is: the run may have come back."""
    count = len(series)
    ends = [(count - length, count) for length in lengths_up_to(count - start) if length >= series.fewest]
    without_flukes = float(np.sort(series.curve.values[start:])[: series.fewest][-1])
    return max(series.mean(start, count), without_flukes, *(series.at_least(each, noise) for each in ends))


def passing_fall(series: Series, limits: Limits) -> Fall | None:
    """One in mid-run: of each length, the stretch that is furthest below the best one before it."""
    count, falls, errors = len(series), [], limits.among(WINDOWS).errors(series.noise)
    for length in lengths_up_to(count // 2):
        if length <= max(FLUKES, SHORTEST_CRASH * count):
            continue
        means = series.means(length, count)
        start = length + int((np.maximum.accumulate(means[:-length]) - means[length:]).argmax())
        before, after = series.best(length, start), (start, start + length)
        best, level = series.mean(*before), series.mean(*after)
        # A dip early in the climb is small beside what the run reached soon after.
        top = float(means[: start + series.window].max())
        if best - level >= limits.share * (size := max(size_of(series, top, count), top - level)) > 0:
            noise = series.noise_before(start)
            # Anywhere in a run, flukes have many more chances to come together than at its end.
            change = series.change_within(before, after, errors, noise._replace(fluke=FLUKES * noise.fluke))
            fall = Fall.of(change, size, series.curve, best, before[0] + 1, after[1])
            end = count - onset((best + level) / 2 - series.curve.values[fall.began :][::-1])
            falls += [fall._replace(end=end)] if change.high < 0 and end < count else []
    return min(falls, key=lambda it: it.change.high, default=None)


def wipeout(series: Series, limits: Limits) -> Fall | None:
    """The last groups or points all score next to nothing, and earlier ones seldom did, by Fisher's exact test.

    It finds what is too short or too sudden for a standard error: a stuck grader, or TRL's run that hacks length.
    """
    curve, bottom = series.groups or series.curve, series.bottom or 0.0
    values = curve.values
    highs = np.flatnonzero(values - bottom > NEXT_TO_NOTHING * (values.max() - bottom))
    began = int(highs.max(initial=-1)) + 1
    if not began or (streak := len(values) - began) <= FLUKES or not (series.has_a_floor or values[:began].min() >= 0):
        return None
    streaks = np.diff(highs, prepend=-1) - 1
    for width in reversed(lengths_up_to(began)):
        first = int(highs.searchsorted(began - width))
        lows = width - (len(highs) - first)
        chance = chance_of_a_streak(streak, lows, width)
        best, level = float(values[began - width : began].mean()), float(values[began:].mean())
        is_far = best - level >= limits.share * (best - bottom) and best > level
        # Where hard tasks come together, as at the end of each round, a streak must be longer than theirs.
        longest = streaks[min(first, int(highs.searchsorted(began - 2 * began // WINDOWS))) + 1 :].max(initial=0)
        had_scored = width - lows > max(lows, FLUKES)
        if is_far and had_scored and chance * limits.family <= RARE and streak >= LONGER_STREAK * longest:
            evidence = (
                f"from {best:.4g} in {curve.in_words(began - width, began)} to {level:.4g} in {curve.in_words(began)}"
                f" (the last {streak:,} {curve.unit}s score next to nothing, as {lows:,} of the {width:,} before did)"
            )
            size = best - min(bottom, level)
            change = Estimate(level - best, -size, 0, evidence, streak, f"Fisher's exact test, p = {chance:.2g}")
            return Fall(change, best, size, curve, began, len(curve))
    return None


def chance_of_a_streak(streak: int, lows: int, before: int) -> float:
    """That the last `streak` points are all low, if they and the `lows` among those `before` fell at random."""
    steps = np.arange(1, streak + 1)
    return math.exp(np.log((lows + steps) / (before + steps)).sum())


def onset(excess: Array) -> int:
    """Where a fault that lasts to the end began: the start of the tail whose excess adds up to the most (CUSUM)."""
    return len(excess) - 1 - int(np.cumsum(excess[::-1]).argmax())


def _slope_length(heights: Array) -> int:
    """How many of the last ones slope from their level down to 0, by least squares. None unless that is clear."""
    if (count := len(heights)) < MIN_UNITS:
        return 0
    # For each length, the shape is 1 and then a straight line to 0. Its fit explains (heights . shape)^2 / |shape|^2.
    lengths = np.arange(count)
    products = heights.sum() - np.append(0, np.cumsum(np.cumsum(heights[:0:-1]))) / (lengths + 1)
    explained = products**2 / (count - lengths + lengths * (2 * lengths + 1) / (6 * lengths + 6))
    best = int(explained.argmax())
    variance = (heights @ heights - explained[best]) / (count - 2)
    return best if explained[best] - explained[0] > STANDARD_ERRORS**2 * variance else 0


def onset_in(curve: Curve, excess: Array) -> int:
    """The same for the points of a curve, where groups count by whole rounds."""
    starts = curve.round_starts if curve.unit == "group" else np.arange(len(curve))
    return int(starts[onset(np.add.reduceat(excess, starts))])
