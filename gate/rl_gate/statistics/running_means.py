"""A curve whose points are running means, as Stable-Baselines3 and RLlib log them, is smooth without being exact."""

import math
from dataclasses import replace

import numpy as np

from rl_gate.evidence.table import Array
from rl_gate.statistics.falls import Fall
from rl_gate.statistics.intervals import t_quantile
from rl_gate.statistics.trends import Trend

_WINDOW = 100  # episodes, and so at most as many rounds
_FEWEST_POINTS = 20
_OPENING = 10
_LUCKY = 2  # deviations of one episode
_MEDIAN_DEVIATION = 0.6745
_ERRORS_FOR_A_FALL = 2.5
# Neighbouring changes correlate at -0.5 where each point has noise of its own, and at 0 in a running mean.
_SMOOTH = -0.25


def allowing_for_smoothing(trend: Trend, values: Array, alpha: float) -> Trend:
    """Each change of a running mean is one draw of its noise, and the draws of a whole window add up."""
    if (changes := _changes_if_smooth(values)) is None:
        return trend
    start = trend.start[1] // 4
    variance = float((changes[start : start + _WINDOW] ** 2).sum() + (changes[-_WINDOW:] ** 2).sum() / 2)
    gain, reach = trend.gain, t_quantile(math.inf, alpha) * math.sqrt(variance)
    low, high = min(gain.low, gain.estimate - reach), max(gain.high, gain.estimate + reach)
    return trend._replace(gain=replace(gain, low=low, high=high))


def may_be_smoothed_noise(fall: Fall, values: Array) -> bool:
    """For a curve that wanders as a running mean does, both before the fall and after it."""
    before, after, is_positive = values[: fall.began], values[fall.began :], values.min() >= 0
    # A crash is one long move itself, and would make any curve look smooth as a whole.
    sides = [side for side in (before, after) if len(side) >= _FEWEST_POINTS]
    if not sides or any(_changes_if_smooth(side) is None for side in sides):
        return False
    if fall.began <= _OPENING:  # The first means are of a few episodes, which may have been lucky.
        return not (is_positive and fall.is_total) and fall.high - fall.low < _LUCKY * _one_draw(after)
    if is_positive:
        return False  # Noise does not halve such a mean. Around 0, a level has no size to measure a fall against.
    # Bends leave out a steady climb, and have twice the variance of a change.
    bends = np.diff(values[: fall.began], 2) / math.sqrt(2)
    usual = (float(np.median(np.abs(bends))) / _MEDIAN_DEVIATION) ** 2 * min(len(values), _WINDOW)
    at_its_best = float((bends[fall.best[0] : max(fall.best[1] - 2, 0)][:_WINDOW] ** 2).sum())
    return fall.high - fall.low < _ERRORS_FOR_A_FALL * math.sqrt(max(usual, at_its_best))


def _one_draw(values: Array) -> float:
    """At most the deviation of one episode, each of which moves a full window's mean by a hundredth of itself."""
    return float(np.diff(values[len(values) // 2 :]).std()) * _WINDOW / math.sqrt(2)


def _changes_if_smooth(values: Array) -> Array | None:
    if len(values) < _FEWEST_POINTS:
        return None
    changes: Array = np.diff(values) - np.median(np.diff(values))
    late = changes[len(changes) // 4 :]  # The first few are of a few episodes, and would drown the rest.
    spread = (late**2).sum()
    # A few changes can look smooth by chance, so their correlation must be 4 standard errors above -0.5.
    least = max(_SMOOTH, -0.5 + 4 * 0.7 / math.sqrt(len(late)))
    return changes if spread and (late[1:] * late[:-1]).sum() >= least * spread else None
