"""A curve with its noise. Tapes, logs and evals differ only in how they come to be a Series."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rl_gate.evidence.cohort import varies
from rl_gate.evidence.series import Curve
from rl_gate.evidence.table import Array, read_only
from rl_gate.statistics.estimates import Estimate, t_quantile, width_in_words
from rl_gate.statistics.thresholds import (
    ENDS,
    MIN_UNITS,
    NEXT_TO_NOTHING,
    SHORT_RUN,
    SLOW_NOISE_MARGIN,
    STANDS_OUT,
    USUAL_CHANGES,
    WINDOWS,
)

Stretch = tuple[int, int]  # from one point up to another


class Noise(NamedTuple):
    """First-order autoregression."""

    jitter: float  # half the variance of a change between neighbours: that of a point, if they are independent
    degrees: float
    memory: float = 1.0  # how many neighbours are worth one independent point: (1 + r)/(1 - r)
    fluke: float = 0.0  # how far one episode, group or row has moved a point

    def of_mean(self, points: int) -> float:
        """The variance of a mean of so many neighbours."""
        return self.jitter * (self.memory + 1) / 2 / max(points / self.memory, 1)


def changes_of(values: Array) -> Array:
    """Between neighbours, less the trend. The largest may be a real step, so it counts as the second largest."""
    changes = np.diff(values) - np.median(np.diff(values))
    second = np.partition(np.abs(changes), -2)[-2]
    clipped: Array = changes.clip(-second, second)
    return clipped


def noise_of(values: Array, longest_memory: float = 1) -> Noise:
    """From the changes between neighbours, which the run's own course hardly affects."""
    changes, memory = changes_of(values), 1.0
    if longest_memory > 1 and len(values) >= SHORT_RUN and (shared := _shared_by_changes(changes)):
        # The first estimate is rough, and the second takes real turns for noise, so the lower one counts.
        shared = min(shared, _shared_by_scatter(values, min(math.ceil(longest_memory), len(values) // ENDS)))
        memory = min((1 + shared) / (1 - shared), longest_memory) if shared < 1 else longest_memory
    # Neighbouring changes overlap, so each is worth two thirds.
    return Noise(float(changes.var(ddof=1)) / 2, (len(changes) - 1) * 2 / 3, memory, float(np.abs(changes).max()))


def _shared_by_changes(changes: Array) -> float:
    """Each change undoes (1 - r)/2 of the one before it. This is r at its upper bound, or 0 unless it stands out."""
    if not (usual := np.quantile(np.abs(changes), USUAL_CHANGES)):
        return 0
    changes, margin = changes.clip(-usual, usual), STANDS_OUT * math.sqrt(2 / len(changes))
    shared = 1 + 2 * float(changes[1:] @ changes[:-1] / (changes @ changes))
    return shared + margin if shared > margin else 0


def _shared_by_scatter(values: Array, far_apart: int) -> float:
    """The variance ratio: neighbours scatter 1 - r times as much as points that are far apart."""
    apart = (values[lag:] - values[:-lag] for lag in (1, far_apart))
    near, far = (float(np.abs(each - np.median(each)).mean()) for each in apart)
    return 1 - (near / max(far, near)) ** 2 / SLOW_NOISE_MARGIN


def noise_within_rounds(groups: Curve) -> Noise | None:
    """Of a round's mean, from how its groups differ. This needs no long run, and leaves out the luck of a round."""
    sizes = np.diff(groups.round_starts, append=len(groups))
    if len(sizes) < 2 or (degrees := len(groups) - len(sizes)) < 2 * (MIN_UNITS - 1):
        return None
    deviations, part = groups.values - np.repeat(groups.round_means, sizes), float((1 / sizes).mean())
    return Noise(float(deviations @ deviations) / degrees * part, degrees, fluke=float(np.abs(deviations).max()) * part)


def without_outliers(values: Array) -> Array:
    """A lone point counts as no further outside the range of the others than that range is wide."""
    if len(values) < WINDOWS:
        return values
    before, own, after = values[:-2], values[1:-1], values[2:]
    medians = np.clip(own, np.minimum(before, after), np.maximum(before, after))
    lowest, highest = min(medians.min(), values[0], values[-1]), max(medians.max(), values[0], values[-1])
    return values.clip(2 * lowest - highest, 2 * highest - lowest) if highest > lowest else values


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
    def has_a_floor(self) -> bool:
        """A known bottom, or else 0. An end that goes below 0 is only worse, so the last third does not count."""
        return self.bottom is not None or bool(self.curve.values[: -self.third].min() >= 0)

    @cached_property
    def noise(self) -> Noise:
        """For a gain. It may last longer than for a fall, so that the doubt counts against the run in both."""
        return self.noise_before(len(self), windows=2)

    def noise_before(self, point: int, windows: int = 1) -> Noise:
        """What came after cannot widen it, so a fall cannot hide itself. A swing that outlasts `windows` is real."""
        if self.known_noise:
            return self.known_noise
        values = self.curve.values[: max(point, len(self) - self.third, WINDOWS)]
        # Neighbours in a running mean of m points correlate at 1 - 1/m.
        noise = noise_of(values, 2 * self.span - 1 if self.span else windows * self.window)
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
        """The bounds are so many standard errors, and what one fluke in the shorter stretch could add."""
        if not self.known_noise:
            # Noise is not even: it grows as a run learns, and the first rows of a running mean are of few episodes.
            around = self.curve.values[min(before[0], max(before[1] - SHORT_RUN, 0)) : max(before[1], SHORT_RUN)]
            noise = noise._replace(jitter=max(noise.jitter, noise_of(around).jitter))
        old, new, lengths = self.mean(*before), self.mean(*after), (before[1] - before[0], after[1] - after[0])
        value, error = new - old if varies(*sorted((old, new))) else 0.0, math.sqrt(sum(map(noise.of_mean, lengths)))
        fluke = noise.fluke / min(lengths)
        reach, evidence = errors * error + fluke, f"from {self.in_words(*before)} to {self.in_words(*after)}"
        working = width_in_words(errors, error) + (f", plus {fluke:.3g} for flukes" if fluke else "")
        return Estimate(value, value - reach, value + reach, evidence, min(lengths), working)

    def in_words(self, start: int, end: int) -> str:
        return f"{self.curve.values[start:end].mean():.4g} in {self.curve.in_words(start, end)}"


def lengths_up_to(longest: int) -> list[int]:
    """1, 2, 3, 4, 6, 8, 11, 16 and so on, and the longest itself."""
    return sorted({round(2 ** (step / 2)) for step in range(math.ceil(2 * math.log2(longest)))} | {longest})
