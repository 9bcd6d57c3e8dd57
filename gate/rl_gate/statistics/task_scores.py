"""One score of a benchmark, as the sides that `difference` takes.

Inside, higher is always better, and a perplexity is its logarithm. Every estimate is given in the score's own terms.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from rl_gate.evidence.benchmarks import LARGEST_SCORE, Score
from rl_gate.evidence.table import Array
from rl_gate.statistics.estimates import Estimate, Sides, allowing_for_missed_tasks, difference, share
from rl_gate.statistics.thresholds import GUESSING, LUCKY_GUESSING, MIN_UNITS, POINT, RESEMBLANCE_ALPHA


class _Tasks(NamedTuple):
    values: Array  # NaN where no try has a valid score
    errors: Array  # the share of the tries that have none
    weights: Array

    @classmethod
    def of(cls, score: Score, sign: int) -> Self:
        values = sign * np.array(score.values, dtype=float)
        weights = np.ones(len(values)) if score.weights is None else np.array(score.weights, dtype=float)
        return cls(values, np.where(np.isnan(values), 1.0, np.array(score.errors or 0.0)), weights)

    def take(self, rows: Array) -> "_Tasks":
        return _Tasks(*(each[rows] for each in self))

    def filled(self, error_counts_as: float) -> Array:
        return np.asarray(np.nan_to_num(self.values) * (1 - self.errors) + error_counts_as * self.errors)

    def units(self, error_counts_as: float | None = None) -> Array:
        """One number for each task. Their mean is the total, and their spread its noise, also where it is weighted."""
        values = self.values if error_counts_as is None else self.filled(error_counts_as)
        if not np.ptp(self.weights):
            return values
        mean = np.average(values, weights=self.weights)
        return np.asarray(mean + (values - mean) * (self.weights / self.weights.mean()))


@dataclass(frozen=True)
class TaskScores:
    """A try that has no valid score is the worst for the candidate. On the other side, it shows no fall and no gain."""

    after: _Tasks
    before: _Tasks | None
    sign: int  # -1 where lower is better
    is_exponential: bool
    order: Array | None  # for each task of `after`, its place in the earlier results

    @classmethod
    def of(cls, after: Score, before: Score | None, order: Array | None, *, lower_is_better: bool) -> Self:
        sign = -1 if lower_is_better else 1
        earlier = None if before is None or order is None else _Tasks.of(before, sign).take(order)
        return cls(_Tasks.of(after, sign), earlier, sign, after.is_exponential, order)

    @property
    def tasks(self) -> int:
        return len(self.after.values)

    @property
    def errors(self) -> int:
        return int(np.count_nonzero(self.after.errors))

    @property
    def scored_tasks(self) -> int:
        return int(np.count_nonzero(self.after.errors < 1))

    @property
    def paired_tasks(self) -> int:
        return 0 if self.before is None else int(np.count_nonzero(self.before.errors < 1))

    @cached_property
    def total(self) -> float:
        return self._as_a_score(float(self.after.units(self._worst).mean()))

    @cached_property
    def total_before(self) -> float:
        return self._as_a_score(float(self._pairs.before.mean()))

    @property
    def point(self) -> float:
        return POINT * (1 if self.is_from_0_to_1 else abs(self.total_before))

    @property
    def changes(self) -> Array:
        """For each task, above 0 if it got better. NaN if the other side has no valid score."""
        assert self.before is not None
        at_worst = self.after.filled(self._worst)
        return np.asarray(np.where(np.isclose(at_worst, self.before.values, atol=0), 0, at_worst - self.before.values))

    def change(self, alpha: float) -> Estimate:
        """On the tasks that the other side scored."""
        return self._as_a_change(_in_whole_tasks(self._pairs, alpha))

    def has_fallen(self, alpha: float) -> bool:
        change = self.change(alpha)
        return change.side_of(0) is not None and self._is_a_point(-self.sign * change.value)

    def has_gained(self, alpha: float) -> bool:
        change = self._as_a_change(_in_whole_tasks(self._cautious_pairs, alpha))
        return change.side_of(0) is not None and self._is_a_point(self.sign * change.value)

    @cached_property
    def possible_fall(self) -> float:
        """The largest that cannot be ruled out. It is below 0 where a gain is sure."""
        bounds = self._as_a_change(allowing_for_missed_tasks(self._cautious_pairs, self._best - self._worst))
        return -bounds.low if self.sign > 0 else bounds.high

    def tasks_to_rule_out(self, fall: float, *, possible_now: float) -> int | None:
        """About how many it would take, if the scores held. None if as much of a fall was measured."""
        measured = self.sign * (self.total_before - self.total)
        if fall <= measured:
            return None
        return math.ceil(self.tasks * ((possible_now - measured) / (fall - measured)) ** 2)

    @property
    def follows_the_other_side(self) -> bool:
        """Whether both do well on the same tasks, clearly more than their totals explain."""
        before, after = (each - each.mean() for each in (self._pairs.before, self._pairs.after))
        covariance = difference(Sides(np.zeros(len(after)), before * after, paired=True), RESEMBLANCE_ALPHA)
        return bool(np.ptp(before) and np.ptp(after)) and covariance.side_of(0) == "above"

    @property
    def most_that_guessing_scores(self) -> float:
        """On a benchmark that nothing is known of. Where lower is better, a model that says nothing may do best."""
        return self._as_a_score(self._best if self.sign < 0 else self._worst + GUESSING * (self._best - self._worst))

    def beats(self, chance: float, alpha: float) -> bool:
        """Clearly, and by more than the luck of a model that is noise."""
        luck = LUCKY_GUESSING * min(abs(chance), abs(self._as_a_score(self._best) - chance))
        is_clear = self.score_against(chance, alpha).side_of(chance) is not None
        return is_clear and self.sign * (self.total - chance) > luck

    def score_against(self, limit: float, alpha: float) -> Estimate:
        """The candidate's own score, with bounds that say on which side of the limit it is."""
        units = self.after.units(self._worst)
        if self.is_from_0_to_1 and np.isin(units, (0, self.sign)).all():
            return share(int(np.count_nonzero(units)), len(units), alpha)
        at = self.sign * (math.log(max(limit, 1 / LARGEST_SCORE)) if self.is_exponential else limit)
        gap = difference(Sides(np.full(len(units), at), units, paired=True), alpha)
        low, high = sorted(self._as_a_score(at + bound) for bound in (gap.low, gap.high))
        return replace(gap, value=self.total, low=low, high=high)

    @cached_property
    def _pairs(self) -> Sides:
        assert self.before is not None
        scored = self.before.errors < 1
        return Sides(self.before.take(scored).units(), self.after.take(scored).units(self._worst), paired=True)

    @cached_property
    def _cautious_pairs(self) -> Sides:
        assert self.before is not None
        return Sides(self.before.units(self._best), self.after.units(self._worst), paired=True)

    @cached_property
    def extremes(self) -> tuple[float, float]:
        """The lowest and the highest score on either side, or 0 if that lies beyond them."""
        values = self.sign * np.concatenate([each.values for each in (self.after, self.before) if each] + [[0.0]])
        return float(np.nanmin(values)), float(np.nanmax(values))

    @property
    def is_from_0_to_1(self) -> bool:
        return not self.is_exponential and self.extremes[0] >= 0 and self.extremes[1] <= 1

    @property
    def _worst(self) -> float:
        return min(self.sign * each for each in ((0, 1) if self.is_from_0_to_1 else self.extremes))

    @property
    def _best(self) -> float:
        return max(self.sign * each for each in ((0, 1) if self.is_from_0_to_1 else self.extremes))

    def _is_a_point(self, size: float) -> bool:
        return size > 0 and (size >= self.point or math.isclose(size, self.point))

    def _as_a_score(self, mean: float) -> float:
        own = self.sign * mean + 0.0  # Adding 0 turns -0 into 0.
        return math.exp(min(own, math.log(LARGEST_SCORE))) if self.is_exponential else own

    def _as_a_change(self, gain: Estimate) -> Estimate:
        def own(change: float) -> float:
            if not (self.is_exponential and math.isfinite(change)):
                return self.sign * change + 0.0
            return self._as_a_score(float(self._pairs.before.mean()) + change) - self.total_before

        low, high = sorted((own(gain.low), own(gain.high)))
        return replace(gain, value=own(gain.value), low=low, high=high)


def is_nearer_to_the_other(export: TaskScores, source: TaskScores) -> bool:
    """Clearly, task by task. `export` is compared with its source, and `source` with another model."""
    from_the_source = export.changes
    from_the_other = from_the_source + source.changes[export.order]
    known = ~np.isnan(from_the_other)
    distances = Sides(np.abs(from_the_other[known]), np.abs(from_the_source[known]), paired=True)
    return int(known.sum()) >= MIN_UNITS and _in_whole_tasks(distances, RESEMBLANCE_ALPHA).side_of(0) == "above"


def _in_whole_tasks(sides: Sides, alpha: float) -> Estimate:
    """`difference`, with Yates's correction: each bound moves out by the smallest step that one task made.

    Without it, 3 tasks lost and none won is a clear fall, and chance gives that once in 8.
    """
    change, steps = difference(sides, alpha), np.abs(sides.after - sides.before)
    if change.low == change.high or not steps.any():
        return change
    step = float(steps[steps > 0].min()) / sides.units
    return replace(change, low=change.low - step, high=change.high + step)
