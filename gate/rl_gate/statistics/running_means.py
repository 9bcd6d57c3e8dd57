"""A curve whose points are running means, as Stable-Baselines3 and RLlib log them, is smooth without being exact."""

import math
from dataclasses import replace

import numpy as np

from rl_gate.evidence.table import Array
from rl_gate.statistics.intervals import t_quantile
from rl_gate.statistics.trends import Trend

_WINDOW = 100  # episodes, and so at most as many rounds
_FEWEST_POINTS = 20
# Neighbouring changes correlate at -0.5 where each point has noise of its own, and at 0 in a running mean.
_SMOOTH = -0.25


def allowing_for_smoothing(trend: Trend, values: Array, alpha: float) -> Trend:
    """Each change of a running mean is one draw of its noise, and the draws of a whole window add up."""
    changes = np.diff(values)
    changes = changes - np.median(changes) if len(values) >= _FEWEST_POINTS else changes[:0]
    late = changes[len(changes) // 4 :]  # The first few are of a few episodes, and would drown the rest.
    if not (late**2).sum() or (late[1:] * late[:-1]).sum() < _SMOOTH * (late**2).sum():
        return trend
    start = trend.start[1] // 4
    variance = float((changes[start : start + _WINDOW] ** 2).sum() + (changes[-_WINDOW:] ** 2).sum() / 2)
    gain, reach = trend.gain, t_quantile(math.inf, alpha) * math.sqrt(variance)
    low, high = min(gain.low, gain.estimate - reach), max(gain.high, gain.estimate + reach)
    return trend._replace(gain=replace(gain, low=low, high=high))
