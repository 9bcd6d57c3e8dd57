"""The one kind of result, and two of the three methods: a difference, and a share. `falls` has the third."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache
from statistics import NormalDist
from typing import Literal

import numpy as np

from rl_gate.evidence.table import Array
from rl_gate.statistics.thresholds import ALPHA, MISSED_TASKS

# From here on the normal quantile is within 0.1% of Student's.
_NORMAL_DEGREES = 1000


@dataclass(frozen=True)
class Estimate:
    """Each bound is one-sided, and is infinite where the data has no variance to set it by."""

    value: float
    low: float
    high: float
    evidence: str = ""  # what it rests on, such as "from rounds 0 to 4 to rounds 40 to 49"
    units: int = 0  # the tasks, points or answers of its smaller side
    working: str = ""  # how the bounds come about, such as "standard error 0.02, times 1.66"

    def side_of(self, limit: float) -> Literal["above", "below"] | None:
        return "above" if self.low > limit else "below" if self.high < limit else None

    def resting_on(self, evidence: str) -> "Estimate":
        return replace(self, evidence=evidence)

    def units_to_settle(self, limit: float) -> int | None:
        """About how many units a side would decide it four times in five, if the value held."""
        gap, reach = abs(self.value - limit), self.high - self.value
        if gap <= 1e-6 * reach:
            return None
        power = 1 + t_quantile(math.inf, 0.2) / t_quantile(math.inf)
        return max(math.ceil(self.units * (power * reach / gap) ** 2), self.units + 1)

    def bounded(self) -> str:
        """The value with its bounds, and how those come about."""
        if not math.isfinite(self.high):
            return f"{_signed(self.value)} (no variance to test it against)"
        working = self.working and f"; {self.working}"
        return f"{_signed(self.value)} (bounds {_signed(self.low)} to {_signed(self.high)}{working})"

    def __str__(self) -> str:
        return f"{self.bounded()} {self.evidence}".strip()

    @property
    def as_a_share(self) -> str:
        bounds = f", bounds {percent(self.low)} to {percent(self.high)}" if self.low < self.high else ""
        return f"{percent(self.value)} ({self.evidence}{bounds})"


def percent(share: float) -> str:
    return f"{100 * share:.3g}%"


def width_in_words(errors: float, error: float) -> str:
    return f"standard error {error:.3g}, times {errors:.3g}"


def _signed(value: float) -> str:
    """Returns often run into the thousands, where three digits would need an exponent."""
    return f"{value:+,.0f}" if 100 <= abs(value) < 1e9 else f"{value:+.3g}"


def t_quantile(degrees: float, alpha: float = ALPHA) -> float:
    """What Student's t exceeds with the chance `alpha`."""
    if degrees >= _NORMAL_DEGREES:
        return -NormalDist().inv_cdf(alpha)
    return math.sqrt(degrees / _beta_odds(degrees / 2, 0.5, 2 * alpha)) if alpha < 0.5 else 0.0


@lru_cache(maxsize=4096)
def _beta_odds(a: float, b: float, chance: float) -> float:
    """x/(1 - x), for the x that Beta(a, b) is under with this chance.

    It sums the density of the log odds on a grid, because importing SciPy takes longer than judging a small tape.
    """
    edges = math.log(a / b) + math.sqrt(1 / a + 1 / b) * np.sinh(np.linspace(-5, 5, 2**15))
    middles = (edges[1:] + edges[:-1]) / 2
    log_density = a * middles - (a + b) * np.logaddexp(0, middles)
    below = np.cumsum(np.exp(log_density - log_density.max()) * np.diff(edges))
    return math.exp(np.interp(chance * below[-1], below, edges[1:]))


def t_bounds(value: float, error: float, degrees: float, alpha: float, units: int) -> Estimate:
    errors = t_quantile(degrees, alpha)
    reach, working = errors * error if error else math.inf, width_in_words(errors, error)
    return Estimate(value, value - reach, value + reach, units=units, working=working)


@dataclass(frozen=True)
class Sides:
    """The scores of A and B: one for each task, episode or seed."""

    before: Array
    after: Array
    paired: bool = False

    @property
    def units(self) -> int:
        return min(len(self.before), len(self.after))

    @property
    def change(self) -> float:
        return self._without_rounding(float(self.after.mean() - self.before.mean()))

    @property
    def error(self) -> tuple[float, float]:
        """The change's standard error and degrees of freedom: paired, or else Welch's."""
        samples = [self.after - self.before] if self.paired else [self.before, self.after]
        variances = np.array([each.var(ddof=1) / len(each) for each in samples])
        if not (error := self._without_rounding(math.sqrt(variances.sum()))):
            return 0.0, self.units - 1
        return error, 1 / float(((variances / error**2) ** 2 / [len(each) - 1 for each in samples]).sum())

    def _without_rounding(self, value: float) -> float:
        return value if abs(value) > 1e-12 * max(np.abs(self.before).max(), np.abs(self.after).max()) else 0.0


def difference(sides: Sides, alpha: float = ALPHA) -> Estimate:
    """B minus A, with Student's bounds. Where every unit changed alike, the exact sign or rank test decides."""
    change, (error, degrees) = sides.change, sides.error
    is_apart = sides.before.max() < sides.after.min() or sides.after.max() < sides.before.min()
    # The ranks are tested if all of one side lies above all of the other, and otherwise only the signs.
    orders = math.comb(len(sides.before) + len(sides.after), sides.units) if is_apart and not error else 2**sides.units
    if change and not error and orders > 1 / alpha:
        return Estimate(change, change, change, units=sides.units, working="every one changed alike")
    return t_bounds(change, error, degrees, alpha, sides.units)


def allowing_for_missed_tasks(sides: Sides, score_range: float, alpha: float = ALPHA) -> Estimate:
    """For "not worse": the lower bound is of these pairs and MISSED_TASKS more, which lost the whole range."""
    changes, count = sides.after - sides.before, sides.units + MISSED_TASKS
    mean = (float(changes.sum()) - MISSED_TASKS * score_range) / count
    variance = (float(((changes - mean) ** 2).sum()) + MISSED_TASKS * (score_range + mean) ** 2) / (count - 1)
    padded = t_bounds(mean, math.sqrt(variance / count), count - 1, alpha, sides.units)
    working = f"the lower is from {mean:.3g}, the mean if {MISSED_TASKS:g} more tasks were lost; {padded.working}"
    return replace(difference(sides, alpha), low=padded.low if variance else mean, working=working)


def share(count: float, total: int, alpha: float = ALPHA, *, of: float = math.inf) -> Estimate:
    """Clopper and Pearson's exact bounds, for `total` that were drawn from `of`. Counting them all leaves no doubt."""
    low = high = value = count / total
    if total < of:
        low = 1 / (1 + 1 / _beta_odds(count, total - count + 1, alpha)) if count else 0.0
        high = 1 / (1 + _beta_odds(total - count, count + 1, alpha)) if count < total else 1.0
    return Estimate(value, low, high, f"{count:,.0f} of {total:,}", total)


def weighted_share(flags: Array, weights: Array, of: int) -> Estimate:
    """Where each one drawn stands for several: the normal bounds of a draw without replacement."""
    weights = weights / weights.sum()
    value = float(weights @ flags)
    reach = t_quantile(math.inf) * math.sqrt((1 - len(flags) / of) * float(weights**2 @ (flags - value) ** 2))
    return Estimate(value, max(value - reach, 0), min(value + reach, 1), f"from {len(flags):,} groups", len(flags))
