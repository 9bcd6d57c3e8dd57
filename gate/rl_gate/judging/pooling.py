"""Pool a curve into the points of a chart. A point keeps its lowest and highest round, so no dip is averaged away."""

import math

import numpy as np
from msgspec import Struct

from rl_gate.evidence.series import Curve
from rl_gate.evidence.table import Array
from rl_gate.verdict import Extremes

Values = list[float | None]


class Points(Struct, frozen=True):
    firsts: Array  # each point's first round
    lasts: Array
    reach: Array  # the first round whose values each takes
    # Several points of an ungrouped run can share a round, so there each episode is found by its line.
    positions: Array | None = None  # sorted
    point_at: Array | None = None

    def means(self, curve: Curve | None) -> Values:
        """Of the finite values."""
        if curve is None:
            return []
        curve = curve[slice(curve.rounds.searchsorted(self.firsts[0]), curve.rounds.searchsorted(self.lasts[-1] + 1))]
        finite = np.isfinite(curve.values)
        weighted = np.where(finite, curve.values, 0) * curve.sizes, finite * curve.sizes
        if curve.unit == "episode" and self.positions is not None and self.point_at is not None:
            at = self.positions.searchsorted(curve.positions).clip(max=len(self.positions) - 1)
            is_shown = self.positions[at] == curve.positions
            return ratios(*(np.bincount(self.point_at[at], each * is_shown, len(self.lasts)) for each in weighted))
        return ratios(*(self._reduced(np.add, each, curve.rounds) for each in weighted))

    def extremes(self, curve: Curve | None) -> Extremes | None:
        """None if no point has several rounds."""
        is_pooled = self.firsts < self.lasts
        if not is_pooled.any() or not (finite := curve and curve.where(np.isfinite(curve.values))):
            return None
        means, rounds = finite.round_means, finite.rounds[finite.round_starts]
        low, high = (ratios(self._reduced(each, means, rounds), is_pooled) for each in (np.minimum, np.maximum))
        return Extremes(low=low, high=high)

    def _reduced(self, operation: np.ufunc, values: Array, rounds: Array) -> Array:
        """NaN for a point with no value."""
        starts, ends = rounds.searchsorted(self.reach), rounds.searchsorted(self.lasts, side="right")
        reduced = operation.reduceat(np.append(values, 0.0), np.column_stack((starts, ends)).ravel())[::2]
        return np.where(starts < ends, reduced, np.nan)


def bounds_of(steps: Array, most: int) -> tuple[int, Array, Array]:
    """How many steps make a point, and each point's first and last."""
    width = math.ceil(len(steps) / most)
    firsts = np.arange(0, len(steps), width)
    return width, steps[firsts].astype(np.int64), steps[np.minimum(firsts + width, len(steps)) - 1].astype(np.int64)


def thinned(lines: list[dict[int, float | None]], most: int) -> list[int]:
    """The versions of the evals to draw. Of too many: both ends, and the lowest and highest of each stretch."""
    scores = {version: score or 0 for line in reversed(lines) for version, score in line.items()}
    if len(versions := sorted(scores)) <= most:
        return versions
    stretches = (each.tolist() for each in np.array_split(np.array(versions), most // 2 - 1))
    kept = {extreme(each, key=scores.__getitem__) for each in stretches for extreme in (min, max)}
    return sorted({versions[0], *kept, versions[-1]})


def ratios(totals: Array, counts: Array) -> Values:
    """To six figures, which keeps a verdict small."""
    pairs = zip(totals.tolist(), counts.tolist(), strict=True)
    return [float(f"{total / count:.6g}") if count and math.isfinite(total) else None for total, count in pairs]
