"""One set's evals as a series, from a tape's scores by task or from a log's means, and two evals side by side."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from rl_gate.evidence.evaluations import Evaluation, Scores
from rl_gate.evidence.series import Curve
from rl_gate.evidence.table import Array
from rl_gate.statistics.estimates import Estimate, Sides, difference, t_quantile
from rl_gate.statistics.falls import Fall, Limits, fall_at_the_end, size_of
from rl_gate.statistics.noise import Noise, changes_of, noise_of_changes
from rl_gate.statistics.series import Series
from rl_gate.statistics.thresholds import (
    ALPHA,
    ANY_EVAL,
    DEGREES_OF_A_GUESS,
    ENOUGH_EVALS,
    FAR_NOISIER,
    FEW_LOST,
    MIN_UNITS,
    NEXT_TO_NOTHING,
    RARE,
    SMALL_EVAL,
    SMALLEST_LOSS,
    WINDOWS,
)


@dataclass(frozen=True)
class Evals:
    """At least two, oldest first."""

    series: Series
    scored: Sequence[tuple[Evaluation, Scores]] = ()  # none in a log
    pairs: Sequence[Sides] = ()  # of each earlier one with the newest

    @classmethod
    def of_scores(cls, scored: Sequence[tuple[Evaluation, Scores]], bottom: float | None) -> "Evals | None":
        """Each is measured against the newest, on the tasks that they share."""
        last, newest = scored[-1]
        others = [(each, scores, shared(scores, newest)) for each, scores in scored if each.version < last.version]
        earlier = [(each, scores, sides) for each, scores, sides in others if sides and sides.units > 1]
        if not earlier:
            return None
        scored = [*((each, scores) for each, scores, _ in earlier), scored[-1]]
        means = newest.mean - np.array([*(sides.change for *_, sides in earlier), 0])
        versions, positions = np.array([(each.version, each.position) for each, _ in scored]).T
        error, degrees = np.median([sides.error for *_, sides in earlier], axis=0).tolist()
        # A simulator's policy swings from one eval to the next, which many evals show and the episodes of one do not.
        by_its_swings = newest.tasks is None and len(means) >= WINDOWS and not last.cohort.grouped
        pairs = [] if by_its_swings else [sides for *_, sides in earlier]
        noise = Noise(error**2 / 2, degrees) if pairs else _noise_of_means(means)
        return cls(Series(Curve.of(means, "eval", versions, positions), noise, bottom), scored, pairs)

    @classmethod
    def of_means(cls, curve: Curve) -> "Evals | None":
        return cls(Series(curve, _noise_of_means(curve.values))) if len(curve) > 1 else None

    @property
    def version(self) -> int:
        return int(self.series.curve.versions[-1])

    def fall(self, limits: Limits) -> Fall | None:
        """Task by task against each earlier eval. Many evals, and a log's, are a series as training is."""
        count = len(self.series)
        if self.pairs:
            falls = (self._below(at, RARE / limits.family / len(self.pairs), limits.share) for at in range(count - 1))
            if (fall := max(filter(None, falls), key=lambda it: it.share, default=None)) or count < WINDOWS:
                return fall
        # Any pair of them could be the lucky one. Noise that a few evals show is known only roughly.
        count = max(count, WINDOWS if shows_its_noise(self.series.curve) else MIN_UNITS)
        return self._as_a_series(limits, ANY_EVAL / count**2, self.series.noise.degrees)

    def likely_fall(self, limits: Limits) -> Fall | None:
        """One that only their swings excuse, which may be real. Or only the noise of a few, which may well be less."""
        if self.pairs:
            return None
        count, noise = len(self.series), _noise_of_means(self.series.curve.values, at_least=True)
        steady = Evals(replace(self.series, known_noise=noise))
        return steady._as_a_series(limits, ALPHA / (count - 1), SMALL_EVAL) if count < WINDOWS else steady.fall(limits)

    def below_the_first(self, limits: Limits) -> Fall | None:
        return self._below(0, RARE / limits.family, SMALLEST_LOSS)

    def _as_a_series(self, limits: Limits, alpha: float, degrees: float) -> Fall | None:
        errors = t_quantile(degrees, alpha / limits.family)
        return fall_at_the_end(self.series, limits.share, lambda _: errors) if self.series.noise.jitter else None

    def _below(self, at: int, alpha: float, share: float) -> Fall | None:
        series, count = self.series, len(self.series)
        level = series.mean(at, at + 1)
        size = size_of(series, level, count - 1)
        if size <= 0 or level - series.mean(count - 1, count) < share * size:
            return None
        change = self._since(at, alpha)
        return Fall.of(change, size, series.curve, level, at + 1, count) if change.high < 0 else None

    def since_the_first(self, alpha: float) -> Estimate:
        return self._since(0, alpha)

    def _since(self, at: int, alpha: float) -> Estimate:
        series, count = self.series, len(self.series)
        if self.pairs:
            evidence = f"from {series.in_words(at, at + 1)} to {series.in_words(count - 1, count)}"
            return difference(self.pairs[at], alpha).resting_on(evidence)
        if shows_its_noise(series.curve) and (changes := np.diff(series.curve.values[1:])).any():
            series = replace(series, known_noise=noise_of_changes(changes))  # No change is set aside as a fall here.
        # A mean alone says little, so the last third are pooled, unless the newest is off their level.
        late, newest = (count - series.third, count), (count - 1, count)
        return series.change((at, at + 1), newest if series.change(late, newest, ALPHA).side_of(0) else late, alpha)

    def has_held(self, limits: Limits) -> bool:
        """Whether the newest is shown to be within the limit of the best window before it."""
        series, last = self.series, len(self.series) - 1
        best = series.best(series.window, last)
        size = size_of(series, series.mean(*best), last)
        return size > 0 and series.change(best, (last, last + 1), ALPHA).low > -limits.share * size


def _noise_of_means(means: Array, *, at_least: bool = False) -> Noise:
    """That of a small eval, unless enough means show that theirs is less, or far more.

    It is `at_least` that of an eval whose swings are real, and in which the lowest mean is one solved task.
    """
    top, middle = 1 if means.max() <= 1 else 100, (means.max() + means.min()) / 2
    if means.min() >= 0 and top * NEXT_TO_NOTHING * (top > 1) < means.max() <= top:
        tasks = max(SMALL_EVAL, top / means[means > 0].min(initial=top)) if at_least else SMALL_EVAL
        small = Noise(middle * (top - middle) / tasks, math.inf)
    else:  # It is no pass rate, out of 1 or 100, so this is a rough guess: one of three quarters at its largest.
        small = Noise((means**2).max() / 3 / SMALL_EVAL, DEGREES_OF_A_GUESS)
    if len(means) < ENOUGH_EVALS:
        return small
    # Most of a gain often comes before the second eval, and that is no noise. Equal ones show that there is little.
    changes = changes_of(means[1:])
    shown = Noise(float(changes.var(ddof=1)) / 2 or small.jitter / len(changes), len(changes) - 1)
    # Roll's estimate of the variance, from the drops alone: noise comes back, so a fall cannot pass for a swing.
    steps = changes + np.median(np.diff(means[1:]))
    if not at_least and -2 * (steps[:-1].clip(max=0) * steps[1:]).mean() > FAR_NOISIER * small.jitter:
        return shown
    return min(shown, small, key=lambda it: t_quantile(it.degrees, RARE) ** 2 * it.jitter)


def shows_its_noise(means: Curve) -> bool:
    return len(means) >= ENOUGH_EVALS


def shared(before: Scores, after: Scores) -> Sides | None:
    """The tasks that both scored, or all episodes where neither names a task. None if there is no such task."""
    if before.tasks is None or after.tasks is None:
        return Sides(before.values, after.values) if before.tasks is after.tasks else None
    _, old, new = np.intersect1d(before.tasks, after.tasks, assume_unique=True, return_indices=True)
    both = (before.known[old] > 0) & (after.known[new] > 0)
    return Sides(before.means[old[both]], after.means[new[both]], paired=True) if both.any() else None


def at_worst(before: Scores, after: Scores) -> Sides:
    """As if every score that is missing had been the highest before, and the lowest after."""
    # A part may apply to some tasks only, and a task that neither side scores is not lost.
    lowest, highest = min(before.lowest, after.lowest), max(before.highest, after.highest)
    filled = [
        np.nan_to_num(side.means) * side.known + worst * (1 - side.known)
        for side, worst in ((before, highest), (after, lowest))
    ]
    if before.tasks is None or after.tasks is None:
        return Sides(filled[0], filled[1])
    tasks = np.union1d(before.tasks[before.known > 0], after.tasks[after.known > 0])
    if len(np.setdiff1d(tasks, before.tasks)) > max(FEW_LOST * len(tasks), 1):
        tasks = before.tasks[before.known > 0]  # The later eval is larger by design.
    old, new = np.full(len(tasks), highest), np.full(len(tasks), lowest)
    for side, values, target in ((before, filled[0], old), (after, filled[1], new)):
        assert side.tasks is not None
        used = (side.known > 0) & np.isin(side.tasks, tasks)
        target[np.searchsorted(tasks, side.tasks[used])] = values[used]
    return Sides(old, new, paired=True)
