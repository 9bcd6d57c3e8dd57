"""Evals that are known only as means. With no tasks to count, their noise has to come from the series itself."""

import math
from typing import NamedTuple

import numpy as np

from rl_gate.evidence.table import Array
from rl_gate.statistics import intervals
from rl_gate.statistics.falls import Limits, Scale
from rl_gate.statistics.intervals import Interval

_ALPHA = 1e-3
_FEWEST_BENDS = 3
# A score between 0 and 1 is taken to be no noisier than a pass rate on this many tasks, unless its series is.
_SMALL_EVAL = 30
_SMALLEST_LOSS, _WELL_BELOW = 0.02, 0.2
_CHANCE_BY_RANK = 0.004
_NOTHING = 0.02  # of the best score


class Noise(NamedTuple):
    deviation: float  # of one eval
    degrees: float


class Change(NamedTuple):
    gain: Interval
    early: int  # how many evals are pooled at each end
    late: int


class MeanFall(NamedTuple):
    best: tuple[int, int]  # from an eval, up to another
    began: int
    high: float
    low: float
    is_far: bool  # else it is only below the first
    is_sure: bool


def noise_of(*stretches: Array) -> Noise | None:
    """From second differences, which leave out a steady trend. Neighbouring ones overlap, so each counts as half."""
    bends = np.concatenate([np.diff(each, 2) for each in stretches])
    return Noise(math.sqrt(float((bends**2).mean()) / 6), len(bends) / 2 + 0.5) if len(bends) >= _FEWEST_BENDS else None


def change_of(values: Array, alpha: float) -> Change | None:
    """Late evals pooled against early ones. None if there are too few to show their noise."""
    # Most of a gain often comes before the second eval, and that is no noise.
    if (noise := noise_of(values[1:])) is None:
        return None
    early, late = max(len(values) // 10, 1), max(len(values) // 4, 2)
    if values[0] > values[:early].mean():  # Recovery from a crash is no gain.
        early = 1
    deviation = max(noise.deviation, _coarseness(values))
    if values[-1] < values[-late:-1].mean() - 2 * deviation:
        late = 1
    estimate, error = float(values[-late:].mean() - values[:early].mean()), deviation * math.sqrt(1 / early + 1 / late)
    return Change(intervals.bounded(estimate, error, noise.degrees, late, (values,), alpha), early, late)


def fall_of(values: Array, limits: Limits) -> MeanFall | None:
    """One that lasts to the last eval. A far one that may be noise is given too, as not sure."""
    if len(values) < 2:
        return None
    falls = [fall for began in _beginnings(values) if (fall := _far_fall(values, began, limits))]
    sure = next((each for each in falls if each.is_sure), None)
    return sure or _below_first(values, limits) or _stays_below_first(values, limits) or (falls[0] if falls else None)


def _beginnings(values: Array) -> list[int]:
    """After the last eval that was halfway to the best, and after the last that was clearly above the end."""
    heights = (values[-1] + share * (values.max() - values[-1]) for share in (0.5, 0.2))
    return sorted({int(above[-1]) + 1 for height in heights if len(above := np.flatnonzero(values[:-1] > height))})


def _far_fall(values: Array, began: int, limits: Limits) -> MeanFall | None:
    before, after = values[:began], values[began:]
    # Among many evals one is lucky, so the level that was reached is that of several in a row.
    width = 1 if began < 6 else max(began // 10, 3)
    means = np.convolve(before, np.ones(width) / width, "valid")
    start = int(means.argmax())
    high, low, no_spread = np.array(means[start]), max(float(after.mean()), float(after[-1])), np.array(0.0)
    scale = Scale(limits, min(float(np.quantile(before, 0.05)), low))
    gave_back = limits.share <= Limits.share and low < scale.line_back_at(float(values[0]), 0, high, no_spread)
    if not (low < scale.line(high, no_spread) or gave_back):
        return None
    noise, height = noise_of(before[1:], after), float(high) - low
    weight = math.sqrt(1 / width + 1 / len(after))
    is_sure = _is_clear(height / weight, noise, values, (float(high) + low) / 2, _ALPHA / (limits.looks * len(means)))
    if noise is None and not _is_a_share(values):
        is_sure = bool(high > 0 and abs(low) <= _NOTHING * high)
    # A policy that always swings has not collapsed in a low swing.
    reached = int(np.argmax(before >= high - height / 3))
    swings = len(after) < 3 and (before[reached:] < high - height / 2).any()
    return MeanFall((start, start + width), began, float(high), low, True, is_sure and not swings)


def _below_first(values: Array, limits: Limits) -> MeanFall | None:
    first, not_lower = float(values[0]), np.flatnonzero(values >= values[0] - _SMALLEST_LOSS * abs(values[0]))
    began = max(int(not_lower[-1]) + 1, len(values) - max(len(values) // 2, 1))
    if began == len(values):
        return None
    # Evals that were still as high tell where the run began more exactly than the first alone.
    width = max(min(int(not_lower[-1]) + 1, len(values) // 4), 1)
    high, low = min(first, float(values[:width].mean())), float(values[began:].mean())
    weight = math.sqrt(1 / width + 1 / (len(values) - began))
    noise = noise_of(values[1:began], values[began:])
    if not _is_clear((high - low) / weight, noise, values, (high + low) / 2, _ALPHA / limits.looks):
        return None
    return MeanFall((0, width), began, high, low, False, True)


def _stays_below_first(values: Array, limits: Limits) -> MeanFall | None:
    """Evals that swing as they sink look noisy. A count does not mind that: all late ones are below all early ones."""
    began = int(np.flatnonzero(values >= values[0] - _WELL_BELOW * abs(values[0]))[-1]) + 1
    early, late = values[:began], values[began:]
    if not len(late) or late.max() >= early.min() or limits.looks / math.comb(len(values), began) > _CHANCE_BY_RANK:
        return None
    return MeanFall((0, 1), began, float(values[0]), float(late.mean()), False, True) if len(late) >= 3 else None


def _is_clear(height: float, noise: Noise | None, values: Array, level: float, alpha: float) -> bool:
    if _is_a_share(values):
        deviation = max(math.sqrt(level * (1 - level) / _SMALL_EVAL), 1.5 * noise.deviation if noise else 0)
        if height > intervals.t_quantile(math.inf, alpha) * deviation:
            return True
    if noise is None:
        return False
    return height > intervals.t_quantile(noise.degrees, alpha) * max(noise.deviation, _coarseness(values))


def _is_a_share(values: Array) -> bool:
    return bool(values.min() >= 0 and values.max() <= 1)


def _coarseness(values: Array) -> float:
    """A small eval can give the same score many times over, and is still not exact."""
    steps = np.diff(np.unique(values))
    if not len(steps):
        return 0.0
    scale = 1.0 if _is_a_share(values) else float(np.abs(values).max())
    return min(float(steps.min()), scale / math.sqrt(_SMALL_EVAL)) / 2
