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


def changes_of(values: Array, tail: int | None = None) -> Array:
    """Between neighbours, less the trend. The largest may be a real step, so it counts as the second largest.

    The drops into and within a `tail` are what is in question. They set no such limit, or a fall would hide itself.
    """
    changes = np.diff(values) - np.median(np.diff(values))
    sizes = np.where(np.arange(1, len(values)) < (tail or len(values)), np.abs(changes), changes)
    second = np.partition(sizes, -2)[-2]
    clipped: Array = changes.clip(-second, second)
    return clipped


def noise_of_changes(changes: Array) -> Noise:
    """Neighbouring changes overlap, so each is worth two thirds."""
    return Noise(float(changes.var(ddof=1)) / 2, (len(changes) - 1) * 2 / 3)


def noise_of(values: Array, longest_memory: float = 1, tail: int | None = None) -> Noise:
    """From the changes between neighbours, which a long run's own course hardly affects. A fall gives its `tail`."""
    changes = changes_of(values, tail)
    if len(values) < SHORT_RUN:
        # A short one climbs and falls steeply. Second differences leave that out, and have 6 times the variance.
        undone = np.minimum(np.abs(changes[:-1]), -np.sign(changes[:-1]) * changes[1:]).max(initial=0)
        return Noise(float((np.diff(changes) ** 2).mean()) / 6, (len(changes) - 1) / 2, fluke=float(undone))
    noise = noise_of_changes(changes)._replace(fluke=float(np.abs(changes).max()))
    if longest_memory <= 1 or not changes.any():
        return noise
    # Its standard error is this for slow noise, and less by a factor of the root of 2 for independent points.
    shared, error = _shared_by_changes(changes), 2 / math.sqrt(len(changes))
    is_independent = shared <= STANDS_OUT * error / math.sqrt(2)
    is_smoother_than_noise = shared > 1 + STANDARD_ERRORS * error
    if is_independent or (is_smoother_than_noise and tail):
        return noise
    # The first estimate is rough, and the second takes real turns for noise, so the lower one counts.
    far_apart = min(math.ceil(longest_memory), len(values) // ENDS)
    shared = min(shared + STANDS_OUT * error, _shared_by_scatter(values, far_apart))
    return noise._replace(memory=min((1 + shared) / (1 - shared), longest_memory) if shared < 1 else longest_memory)


def _shared_by_changes(changes: Array) -> float:
    """The correlation r of neighbours: each change undoes (1 - r)/2 of the one before it."""
    usual = np.quantile(np.abs(changes[changes != 0]), USUAL_CHANGES)  # A log may repeat each value for many rows.
    changes = changes.clip(-usual, usual) / usual
    return 1 + 2 * float(changes[1:] @ changes[:-1] / (changes @ changes))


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
