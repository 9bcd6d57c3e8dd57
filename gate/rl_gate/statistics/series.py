"""A curve with its noise. Tapes, logs and evals differ only in how they come to be a Series."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rl_gate.evidence.cohort import varies
from rl_gate.evidence.series import Curve
from rl_gate.evidence.table import Array, read_only
from rl_gate.statistics.estimates import Estimate, t_quantile, width_in_words
from rl_gate.statistics.noise import Noise, noise_of, noise_within_rounds, without_outliers
from rl_gate.statistics.thresholds import (
    ENDS,
    FLUKES,
    MIN_UNITS,
    NEXT_TO_NOTHING,
    SHORT_RUN,
    STANDS_OUT,
    WINDOWS,
)

Stretch = tuple[int, int]  # from one point up to another


def bottom_of(scores: Array) -> float | None:
    """The score that a grader gives to wrong answers: one that a tenth of the below-average samples get."""
    if not len(low := scores[scores < scores.mean()]):
        return None
    bottom = float(np.quantile(low, NEXT_TO_NOTHING, method="lower"))
    is_near = np.abs(low - bottom) <= NEXT_TO_NOTHING / 2 * (scores.mean() - bottom)
    return bottom if is_near.mean() >= NEXT_TO_NOTHING else None


@dataclass(frozen=True, eq=False)
class Series:
    curve: Curve
    known_noise: Noise | None = None  # of evals and short runs; other points show their own
    bottom: float | None = None  # of the grader's scale, where samples show it
    groups: Curve | None = None  # if each point is a round of them
    span: float | None = None  # the points that each one averages over, where the source tells

    @classmethod
    def of(cls, curve: Curve, bottom: float | None = None, span: float | None = None) -> "Series | None":
        """Of any slice of training. None if it is too short."""
        curve = replace(curve, values=without_outliers(curve.values))
        if curve.unit != "group":
            return cls(curve, None, bottom, None, span) if len(curve) >= WINDOWS else None
        # Groups share their round's luck, so a round is one point. Each round draws its own tasks.
        rounds = curve.by_round
        if known := noise_within_rounds(curve) if len(rounds) < SHORT_RUN else None:
            luck = noise_of(rounds.values).jitter if len(rounds) > MIN_UNITS else 0
            known = known._replace(jitter=max(known.jitter, luck))
        return cls(rounds, known, bottom, curve, span=1) if known or len(rounds) >= WINDOWS else None

    def __len__(self) -> int:
        return len(self.curve)

    @property
    def window(self) -> int:
        return max(len(self) // WINDOWS, 1)

    @property
    def third(self) -> int:
        return max(len(self) // ENDS, 1)

    @property
    def fewest(self) -> int:
        """How many points are too many to be flukes. An eval is a mean of many tasks, and so is a large round."""
        is_of_evals = self.known_noise and not self.groups
        return 1 if is_of_evals else FLUKES * len(self) // len(self.groups or self.curve) + 1

    @property
    def has_a_floor(self) -> bool:
        """A known bottom, or else 0. An end that goes below 0 is only worse, so the last third does not count."""
        return self.bottom is not None or bool(self.curve.values[: -self.third].min() >= 0)

    @cached_property
    def noise(self) -> Noise:
        """For a gain. It may last longer than for a fall, so that the doubt counts against the run in both."""
        return self._noise(self.curve.values, 2 * self.window, None)

    def noise_before(self, tail: int) -> Noise:
        """For a fall. A swing that outlasts a window is real."""
        return self._noise(self._values_before(tail), self.window, tail)

    def _values_before(self, point: int) -> Array:
        """What came after cannot widen the noise, so a fall cannot hide itself. But a few points show too little."""
        return self.curve.values[: max(point, len(self) - self.third, WINDOWS)]

    def _noise(self, values: Array, longest_memory: int, tail: int | None) -> Noise:
        if self.known_noise:
            return self.known_noise
        # Neighbours in a running mean of m points correlate at 1 - 1/m.
        noise = noise_of(values, 2 * self.span - 1 if self.span else longest_memory, tail)
        if not self.groups:
            return noise
        groups = self.groups.values[: np.append(self.groups.round_starts, len(self.groups))[len(values)]]
        return noise._replace(fluke=noise_of(groups).fluke * len(values) / len(groups))

    @cached_property
    def _sums(self) -> Array:
        # Rewards far from 0 would otherwise lose their differences to rounding.
        return np.concatenate(([0], np.cumsum(self.curve.values - self.curve.values[0])))

    @cached_property
    def _means(self) -> dict[int, Array]:
        """By width. The search for a fall asks for the same few before every tail."""
        return {}

    def mean(self, start: int, end: int) -> float:
        return float(self.curve.values[0] + (self._sums[end] - self._sums[start]) / (end - start))

    def means(self, width: int, end: int) -> Array:
        """Of each stretch of this width, up to a point."""
        if width not in self._means:
            self._means[width] = read_only(self.curve.values[0] + (self._sums[width:] - self._sums[:-width]) / width)
        return self._means[width][: end + 1 - width]

    def best(self, width: int, end: int) -> Stretch:
        """The highest stretch of this width before a point, or all before it if that is less."""
        if end <= width:
            return 0, end
        start = int(self.means(width, end).argmax())
        return start, start + width

    def at_least(self, stretch: Stretch, noise: Noise) -> float:
        """A level that it is clearly above."""
        return self.mean(*stretch) - STANDS_OUT * math.sqrt(noise.of_mean(stretch[1] - stretch[0]))

    def change(self, before: Stretch, after: Stretch, alpha: float) -> Estimate:
        """With Student's bounds."""
        return self.change_within(before, after, t_quantile(self.noise.degrees, alpha), self.noise._replace(fluke=0))

    def change_within(self, before: Stretch, after: Stretch, errors: float, noise: Noise) -> Estimate:
        """The bounds are so many standard errors, and what a fluke could add: one point, or two of the groups."""
        if not self.known_noise:
            # Noise is not even: it grows as a run learns, and the first rows of a running mean are of few episodes.
            end = max(before[1], SHORT_RUN)
            start = min(before[0], end - SHORT_RUN)
            around = noise_of(self._values_before(after[0])[start:end], tail=after[0] - start)
            noise = noise._replace(jitter=max(noise.jitter, around.jitter))
        old, new, lengths = self.mean(*before), self.mean(*after), (before[1] - before[0], after[1] - after[0])
        value, error = new - old if varies(*sorted((old, new))) else 0.0, math.sqrt(sum(map(noise.of_mean, lengths)))
        fluke = (FLUKES if self.groups else 1) * noise.fluke / min(lengths)
        reach, evidence = errors * error + fluke, f"from {self.in_words(*before)} to {self.in_words(*after)}"
        working = width_in_words(errors, error) + (f", plus {fluke:.3g} for flukes" if fluke else "")
        return Estimate(value, value - reach, value + reach, evidence, min(lengths), working)

    def in_words(self, start: int, end: int) -> str:
        return f"{self.curve.values[start:end].mean():.4g} in {self.curve.in_words(start, end)}"


def lengths_up_to(longest: int) -> list[int]:
    """1, 2, 3, 4, 6, 8, 11, 16 and so on, and the longest itself."""
    return sorted({round(2 ** (step / 2)) for step in range(math.ceil(2 * math.log2(longest)))} | {longest})
