"""One-sided 95% bounds on a difference. docs/statistics.md gives the methods and their measured error rates."""

import math
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Literal

import numpy as np

from rl_gate.evidence.table import Array

Side = Literal["above", "below"] | None

# The normal quantiles for 95% confidence and 80% power, added.
_POWER = 2.49
_PADDING = 1.5
# From here on the normal quantile is within 0.1% of Student's.
_NORMAL_DEGREES = 1000


@dataclass(frozen=True)
class Interval:
    """`low` and `high` are infinite where the data has no variance to bound the estimate with."""

    estimate: float
    low: float
    high: float
    units: int  # a side
    deviation: float  # of one unit's difference

    def side_of(self, threshold: float) -> Side:
        return "above" if self.low > threshold else "below" if self.high < threshold else None

    def units_to_settle(self, threshold: float) -> int | None:
        """About how many units a side would decide it, if the estimate held."""
        gap = abs(self.estimate - threshold)
        if not math.isfinite(self.low) or gap <= 1e-6 * self.deviation:
            return None
        return max(math.ceil((_POWER * self.deviation / gap) ** 2), self.units + 1)

    def __str__(self) -> str:
        if not math.isfinite(self.low):
            return f"{_signed(self.estimate)} (no variance to test it against)"
        return f"{_signed(self.estimate)} (bounds {_signed(self.low)} to {_signed(self.high)})"


def _signed(value: float) -> str:
    """Returns often run into the thousands, where three digits would need an exponent."""
    return f"{value:+,.0f}" if 100 <= abs(value) < 1e9 else f"{value:+.3g}"


def t95(degrees: float) -> float:
    if degrees >= _NORMAL_DEGREES:
        return NormalDist().inv_cdf(0.95)  # Loading scipy would add a sixth to the time of judging a long run.
    from scipy.special import stdtrit

    return float(stdtrit(degrees, 0.95))


def paired(before: Array, after: Array) -> Interval:
    differences, count = after - before, len(before)
    error = float(differences.std(ddof=1)) / math.sqrt(count)
    return _bounded(float(differences.mean()), error, count - 1, count, before, after)


def welch(before: Array, after: Array) -> Interval:
    variances = [float(side.var(ddof=1)) / len(side) for side in (before, after)]
    total = sum(variances)
    shares = [variance / total for variance in variances] if total else [1.0, 0.0]
    degrees = 1 / sum(share**2 / (len(side) - 1) for share, side in zip(shares, (before, after), strict=True))
    units = min(len(before), len(after))
    return _bounded(float(after.mean() - before.mean()), math.sqrt(total), degrees, units, before, after)


def padded(before: Array, after: Array, reward_range: float) -> Interval:
    """For "not worse": the lower bound allows for broken tasks that a small eval missed. The upper one is plain."""
    differences, weight = after - before, len(before) + _PADDING
    mean = (float(differences.sum()) - _PADDING * reward_range) / weight
    variance = (float(((differences - mean) ** 2).sum()) + _PADDING * (reward_range + mean) ** 2) / (weight - 1)
    return replace(paired(before, after), low=mean - t95(weight - 1) * math.sqrt(variance / weight))


def episode_gain(returns: Array) -> Interval:
    """The last half of a run's episodes against its first tenth. A heuristic, as episodes are not independent."""
    first, last = returns[: len(returns) // 10], returns[len(returns) // 2 :]
    blocks = _block_means(last, 5)
    late_variance = float(blocks.var(ddof=1))
    early_variance = max(late_variance, float((np.diff(first) ** 2).mean()) / (2 * len(first)))
    error = math.sqrt(early_variance + late_variance / 5) * (3 if _drifts(last) else 1)
    return _bounded(float(blocks.mean() - first.mean()), error, 4, len(returns), first, last)


def pass_at_k(samples: int, successes: int, k: int) -> float:
    return 1 - math.comb(samples - successes, k) / math.comb(samples, k)


def _bounded(estimate: float, error: float, degrees: float, units: int, *data: Array) -> Interval:
    rounding_noise = 1e-12 * max(float(np.abs(values).max()) for values in data)
    estimate = estimate if abs(estimate) > rounding_noise else 0.0
    reach = t95(degrees) * error if error > rounding_noise else math.inf
    return Interval(estimate, estimate - reach, estimate + reach, units, error * math.sqrt(units))


def _block_means(values: Array, count: int) -> Array:
    return np.array([block.mean() for block in np.array_split(values, count)])


def _drifts(values: Array) -> bool:
    means = _block_means(values, 25)
    steps = np.arange(25) - 12
    residuals = means - means.mean() - steps * (steps @ means) / (steps @ steps)
    return bool(residuals[1:] @ residuals[:-1] > 0.25 * (residuals @ residuals))
