"""How far a curve's points scatter by chance, measured so that the run's own course does not count."""

import math
from typing import NamedTuple

import numpy as np

from rl_gate.evidence.series import Curve
from rl_gate.evidence.table import Array
from rl_gate.statistics.thresholds import (
    ENDS,
    MIN_UNITS,
    SHORT_RUN,
    SLOW_NOISE_MARGIN,
    STANDARD_ERRORS,
    STANDS_OUT,
    USUAL_CHANGES,
    WINDOWS,
)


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


def noise_of_changes(changes: Array) -> Noise:
    """Neighbouring changes overlap, so each is worth two thirds."""
    return Noise(float(changes.var(ddof=1)) / 2, (len(changes) - 1) * 2 / 3)


def noise_of(values: Array, longest_memory: float = 1) -> Noise:
    """From the changes between neighbours, which a long run's own course hardly affects."""
    changes, memory = changes_of(values), 1.0
    fluke = float(np.abs(changes).max())
    if len(values) < SHORT_RUN:
        # A short one climbs and falls steeply. Second differences leave that out, and have 6 times the variance.
        return Noise(float((np.diff(changes) ** 2).mean()) / 6, len(changes) / 2, memory, fluke)
    if longest_memory > 1 and (shared := _shared_by_changes(changes)):
        # The first estimate is rough, and the second takes real turns for noise, so the lower one counts.
        shared = min(shared, _shared_by_scatter(values, min(math.ceil(longest_memory), len(values) // ENDS)))
        memory = min((1 + shared) / (1 - shared), longest_memory) if shared < 1 else longest_memory
    return noise_of_changes(changes)._replace(memory=memory, fluke=fluke)


def _shared_by_changes(changes: Array) -> float:
    """Each change undoes (1 - r)/2 of the one before it. This is r at its upper bound, or 0 unless it stands out."""
    if not changes.any():
        return 0
    usual = np.quantile(np.abs(changes[changes != 0]), USUAL_CHANGES)  # A log may repeat each value for many rows.
    changes, error = changes.clip(-usual, usual) / usual, math.sqrt(2 / len(changes))
    shared = 1 + 2 * float(changes[1:] @ changes[:-1] / (changes @ changes))
    return shared + STANDARD_ERRORS * error if shared > STANDS_OUT * error else 0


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
