"""Find where a curve ends far below what it had reached. docs/statistics.md gives the reasons and the error rates."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from rl_gate.evidence.cohort import varies
from rl_gate.evidence.table import Array
from rl_gate.statistics.stretches import Drift, Stretches, chance_of_split, geometric

_FEWEST_POINTS = 3
_NARROWEST_BEST = 8
# A best stretch is at least this share of the run up to it, so that a lucky moment is not what was "reached".
_BEST_SHARES = (0.1, 0.25, 0.5, 1.0)
# Within this share of the way up from the lowest reward, everything is lost; and from the start, all that was gained.
_ALL_LOST, _GAIN_LEFT = 0.15, 0.2
# Healthy runs dip by up to about this share of their level.
_ORDINARY_DIP = 0.27
# A dip of this many deviations of one episode, and this share of the level, is none of those.
_CLEAR_OF_NOISE, _SMALLEST_DIP = 4, 0.02
_CRASH = 0.65  # of the way to the floor, in mid-run
_CHANCE_BY_RANK = 1e-4
_CHANCE_OF_WIPEOUT = 5e-4
_WIPEOUT_HISTORY = (40, 160, 640)
_LOOKS_IN_MID_RUN = 3000
_WIDTH_AGAINST_NOISE = 50
_SHORT_RUN = 200  # too few points to measure drift on one side of a fall
_TRIES = 5
_CAUTION_AROUND_ZERO = 3.0


@dataclass(frozen=True)
class Limits:
    share: float = 0.5  # of the way from the best level to the floor
    standard_errors: float = 4.0
    lowest: float | None = None  # the bottom of the reward's scale, where samples show it
    has_no_zero: bool = False  # a return can have any offset, so its size says little of a fall
    looks: int = 1  # how many curves are searched, each of which is a chance for a false alarm

    @property
    def errors_needed(self) -> float:
        return math.sqrt(self.standard_errors**2 + 2 * math.log(self.looks))


class Fall(NamedTuple):
    best: tuple[int, int]  # from a point, up to another
    began: int
    high: float
    low: float
    is_total: bool  # it ends at the floor, or next to it
    is_habit: bool = False  # the run has often dipped like this and come back, as with each lesson of a curriculum


@dataclass(frozen=True)
class Scale:
    """What the height of a fall is measured against."""

    limits: Limits
    low_point: float  # what only one point in twenty is below

    def floor(self, best: Array, deviation: Array) -> Array:
        """0 for rewards that are positive. Otherwise it is how low the run goes, but never close to the best."""
        if_positive = np.minimum(np.maximum(self.low_point, -best - deviation), 0)
        floor: Array = np.where(best > 0, if_positive, np.minimum(self.low_point, 2 * best))
        return floor

    def line(self, best: Array, deviation: Array) -> Array:
        """A level below this is a collapse, however the run began."""
        line: Array = best - self.limits.share * (best - self.floor(best, deviation))
        lowest = self.limits.lowest
        if lowest is not None:
            line = np.maximum(line, lowest + self._left * (best - lowest))
        return line

    def line_back_at(self, start: float, start_error: float, best: Array, deviation: Array) -> Array:
        """A level below this has given back what the run gained since `start`, and by more than an ordinary dip."""
        floor, lowest = self.floor(best, deviation), self.limits.lowest
        dip = _ORDINARY_DIP * (best - (floor if lowest is None else np.maximum(floor, lowest)))
        if self.limits.has_no_zero:
            dip = np.minimum(dip, np.maximum(_CLEAR_OF_NOISE * deviation, _SMALLEST_DIP * np.abs(best)))
        left = _GAIN_LEFT * (best - start)
        line: Array = np.minimum(start + left + np.minimum(start_error, left), best - dip)
        return np.where(best - start + start_error > dip, line, -np.inf)

    def is_total(self, best: Array, low: Array, deviation: Array) -> bool:
        floor = self.floor(best, deviation)
        floor = floor if self.limits.lowest is None else np.maximum(floor, self.limits.lowest)
        return bool(low - floor < _ALL_LOST * (best - floor))

    @property
    def _left(self) -> float:
        return min(_ALL_LOST, (1 - self.limits.share) / 2)


def final_fall(values: Array, limits: Limits) -> Fall | None:
    """A fall that lasts to the end."""
    if len(values) < 2 * _FEWEST_POINTS or not varies(values.min(), values.max()):
        return None
    fall = _long_fall(values, limits)
    return fall if fall and fall.is_total else wipeout(values, limits) or fall


def passing_fall(values: Array, limits: Limits) -> tuple[Fall, int] | None:
    """A fall that the curve came back from, and the point at which it had."""
    count = len(values)
    if count < 4 * _FEWEST_POINTS or not varies(values.min(), values.max()):
        return None
    stretches = Stretches(values)
    limits = replace(limits, share=max(limits.share, _CRASH), looks=limits.looks * _LOOKS_IN_MID_RUN)
    for end in _troughs(stretches):
        if fall := _long_fall(values[:end], limits):
            back = np.cumsum((fall.high + fall.low) / 2 - values[fall.began :])
            end = fall.began + int(back.argmax()) + 1
            if end <= count - _FEWEST_POINTS and not _is_habit(stretches, fall, end):
                return fall, end
    return None


def wipeout(values: Array, limits: Limits) -> Fall | None:
    """The last points score next to nothing, and those before them seldom did. This is exact however few they are."""
    nothing = min(float(values.min()), 0) if limits.lowest is None else limits.lowest
    if nothing < 0 and limits.lowest is None:
        return None
    recent = values[-4 * _WIPEOUT_HISTORY[-1] :]
    is_low = recent <= nothing + 0.05 * (recent.max() - nothing)
    began = int(np.flatnonzero(~is_low)[-1]) + 1 if not is_low.all() else 0
    tail, offset = len(recent) - began, len(values) - len(recent)
    if tail < _FEWEST_POINTS or began < _NARROWEST_BEST:
        return None
    for width in sorted({min(each, began) for each in _WIPEOUT_HISTORY}):
        before = is_low[began - width : began]
        lows = int(before.sum())
        is_unlikely = chance_of_split(tail, tail, lows, width) * limits.looks <= _CHANCE_OF_WIPEOUT
        if 2 * lows < width and is_unlikely and not _comes_in_clumps(before):
            high, low = float(recent[began - width : began].mean()), float(recent[began:].mean())
            return Fall((offset + began - width, offset + began), offset + began, high, low, is_total=True)
    return None


def _comes_in_clumps(is_low: Array) -> bool:
    """As where a whole round is hard, or where hard tasks come last in each. Low points then say less."""
    follows_low, follows_high = is_low[1:][is_low[:-1]], is_low[1:][~is_low[:-1]]
    counts = int(follows_low.sum()), len(follows_low), int(follows_high.sum()), len(follows_high)
    return chance_of_split(*counts) < 0.002


def _long_fall(values: Array, limits: Limits) -> Fall | None:
    count, stretches = len(values), Stretches(values)
    lengths = geometric(_FEWEST_POINTS, count - _FEWEST_POINTS)
    tails = np.unique(np.concatenate((lengths, count - lengths, np.linspace(0, count, 21)[1:-1].astype(np.int64))))
    tails = tails[(tails >= _FEWEST_POINTS) & (tails <= count - _FEWEST_POINTS)]
    # Rows are best stretches, and columns are tails.
    ends = np.repeat(tails, len(_BEST_SHARES))[:, None]
    widths = np.maximum(ends * np.tile(_BEST_SHARES, len(tails))[:, None], _NARROWEST_BEST).astype(np.int64)
    starts = np.maximum(ends - widths, 0)
    high, low = stretches.mean(starts, ends), stretches.mean(tails, count)
    scale = Scale(limits, float(np.quantile(values[:: count // 5000 + 1], 0.05)))
    deviation = np.sqrt(stretches.variance(starts, ends))
    line = far_below = scale.line(high, deviation)
    opening = min(max(count // 20, 2 * _NARROWEST_BEST), count // 4 + 1)
    if limits.share <= Limits.share:
        start, start_error = float(stretches.mean(0, opening)), math.sqrt(stretches.variance(0, opening) / opening)
        line = np.maximum(line, scale.line_back_at(start, start_error, high, deviation))
    error = _error(deviation**2, ends - starts, stretches.variance(tails, count), count - tails)
    with np.errstate(all="ignore"):
        scores = np.where((ends <= tails) & (low < line) & varies(low, high), (high - low) / error, 0)
    for _ in range(_TRIES):
        row, column = np.unravel_index(scores.argmax(), scores.shape)
        if not scores[row, column] > limits.errors_needed:
            break
        best, tail = (int(starts[row, 0]), int(ends[row, 0])), int(tails[column])
        is_total = scale.is_total(high[row, 0], low[column], deviation[row, 0])
        fall = Fall(best, tail, float(high[row, 0]), float(low[column]), is_total)
        whole = _from_its_start(values, fall)
        # Around 0 a level has no size to measure a fall against, so noise alone has to rule out false alarms.
        is_around_zero = abs(fall.high) < min(-2 * scale.low_point, 4 * (fall.high - min(scale.low_point, fall.low)))
        caution = _CAUTION_AROUND_ZERO if is_around_zero else 0
        drift = Drift(_without_the_fall(values, whole, is_cautious=bool(caution)), caution)
        # To have given back a gain, the run must have made one.
        errors = _standard_errors(stretches, drift, best, (tail, count))
        if fall.low >= far_below[row, 0]:
            # The smaller fall needs more proof, and so does the gain that it gave back.
            gain = max(_standard_errors(stretches, drift, best, (0, each)) for each in (opening, 3 * opening))
            errors = min(errors - 1, gain + 0.5)
        if (
            errors > limits.errors_needed
            and min(_chance_by_rank(values, each) for each in (fall, whole)) * limits.looks <= _CHANCE_BY_RANK
            and not _has_recovered(stretches, fall, float(line[row, 0]))
        ):
            return whole._replace(is_habit=_is_habit(stretches, whole, count))
        scores[:, column] = 0
    return None


def _without_the_fall(values: Array, fall: Fall, *, is_cautious: bool) -> Array:
    """The points to measure noise on. A collapsed policy is often much steadier than it was, so those before count."""
    before, after = values[: fall.began], values[fall.began :]
    if is_cautious and len(values) < _SHORT_RUN:
        return np.concatenate((before, after + before[-1] - after[0]))
    return before if 4 * len(before) >= len(values) else after


def _standard_errors(stretches: Stretches, drift: Drift, high: tuple[int, int], low: tuple[int, int]) -> float:
    lengths = np.array([high[1] - high[0], low[1] - low[0]])
    error = _error(stretches.variance(*high), lengths[0], stretches.variance(*low), lengths[1])
    variance = float(error**2) + sum(map(drift.variance, lengths.tolist()))
    return float(stretches.mean(*high) - stretches.mean(*low)) / math.sqrt(variance) if variance else math.inf


def _error(best_variance: Array, best: Array, tail_variance: Array, tail: Array) -> Array:
    """A few points can be alike by chance, so neither side's variance counts as less than that of both together."""
    pooled = (best_variance * (best - 1) + tail_variance * (tail - 1)) / (best + tail - 2)
    errors: Array = np.sqrt(np.maximum(best_variance, pooled) / best + np.maximum(tail_variance, pooled) / tail)
    return errors


def _chance_by_rank(values: Array, fall: Fall) -> float:
    """Rare failures and rare successes fool a standard error, but not a count of the points on each side of a cut."""
    best, tail = values[slice(*fall.best)], values[fall.began :]
    cuts = [(fall.high + fall.low) / 2, *np.quantile(tail, [0.5, 0.8, 1]), np.nextafter(best.min(), -np.inf)]
    chance = min(chance_of_split(int((tail <= at).sum()), len(tail), int((best <= at).sum()), len(best)) for at in cuts)
    # The best of many stretches looks better than it is, and so does the worst of many tails.
    return chance * (1 if fall.best == (0, fall.began) and fall.began < len(tail) else 8)


def _is_habit(stretches: Stretches, fall: Fall, end: int) -> bool:
    """Whether the run dips like this at least twice more, and not only for a moment."""
    if fall.is_total or fall.low >= fall.high:
        return False
    values, height = stretches.values, fall.high - fall.low
    # Wide enough that noise alone does not swing from one side to the other.
    steady = math.ceil(_WIDTH_AGAINST_NOISE * float((np.diff(values) ** 2).mean()) / height**2)
    width = max(min(end - fall.began, len(values) // 40), steady, _FEWEST_POINTS)
    if width > len(values) // 6:
        return False
    ends = np.arange(width, len(values) + 1, max(width // 8, 1))
    means = stretches.mean(ends - width, ends)
    is_other = (ends <= fall.began) | (ends - width >= end)
    is_down, is_up = (means < fall.low + height / 3) & is_other, means > fall.high - height / 3
    is_down &= np.maximum.accumulate(is_up)  # The climb at the start is no dip.
    states = is_up[is_up | is_down]
    dips = (states[:-1] & ~states[1:]).sum()
    return bool(dips >= 2 and is_down.mean() * len(values) >= (end - fall.began) / 2)


def _has_recovered(stretches: Stretches, fall: Fall, line: float) -> bool:
    count = len(stretches.values)
    lengths = geometric(_FEWEST_POINTS, count - fall.began - 1)
    variances = np.maximum(stretches.variance(count - lengths, count), stretches.variance(*fall.best))
    return bool((stretches.mean(count - lengths, count) - line > 2 * np.sqrt(variances / lengths)).any())


def _from_its_start(values: Array, fall: Fall) -> Fall:
    """The fall began where the points that follow are, in sum, furthest below a level a third of the way down."""
    first = fall.best[0] + 1
    below = np.cumsum((fall.high - (fall.high - fall.low) / 3 - values[first:])[::-1])
    began = len(values) - 1 - int(below.argmax())
    best = fall.best[0], min(fall.best[1], began)
    return Fall(best, began, float(values[slice(*best)].mean()), float(values[began:].mean()), fall.is_total)


def _troughs(stretches: Stretches) -> list[int]:
    """Where the deepest dips end: one for each length of dip, the clearest first."""
    count, found = len(stretches.values), {}
    for width in geometric(_NARROWEST_BEST, max(count // 3, _NARROWEST_BEST), 2).tolist():
        ends = np.arange(width, count - _FEWEST_POINTS + 1, max(width // 4, 1, count // 4000))
        if len(ends):
            means = stretches.mean(ends - width, ends)
            before = np.maximum.accumulate(stretches.mean(np.maximum(ends - max(width, count // 20), 0), ends))
            depths = np.maximum(before, stretches.mean(0, _FEWEST_POINTS + 1)) - means
            found[int(ends[depths.argmax()])] = float(depths.max()) * math.sqrt(width)
    return sorted(found, key=lambda end: -found[end])[:_TRIES]
