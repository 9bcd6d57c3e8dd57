"""Advantages that were computed over the wrong groups, are not finite, or are 0 where rewards differ."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from pydantic import Field

from rl_gate.checks.declaration import Need, check
from rl_gate.checks.findings import positions_in
from rl_gate.checks.outcome import Kind, Outcomes, each, holds, no_data, not_applicable
from rl_gate.checks.settings import Settings, Share
from rl_gate.evidence.candidate import Candidate
from rl_gate.evidence.cohort import Cohort, is_scored, varies
from rl_gate.evidence.table import Array
from rl_gate.statistics.estimates import percent
from rl_gate.verdict import Finding
from rl_gate_tape.text import plural

_SHAPED_REWARD = "metric:shaped_reward"
_ABSOLUTE_ERROR, _RELATIVE_ERROR = 1e-3, 0.01
# Engines compute in float32, and divide by a deviation plus an epsilon. That magnifies rounding in a flat group.
_ROUNDING = 4 * float(np.finfo(np.float32).eps)
_SMALL_EPSILON, _LARGE_EPSILON = 1e-6, 1e-4
_NEARLY_CENTRED = 0.1
_FIND_THE_NAN = "Look for a division by 0 in the estimator, or a NaN among its inputs."
_ADD_AN_EPSILON = "Add an epsilon where the group's deviation divides."
_REGROUP = (
    "Check how samples are grouped. If the reward is changed first, as by a KL penalty, record the result as the "
    'metric shaped_reward. For another kind of baseline, declare estimator: "other".'
)
_REACH = (
    "Check that the rewards reach the advantage estimator, that no clipping makes them equal, "
    "and that it has more than one sample to compare."
)
_LATE = " If it is meant to give 0 here, promote a checkpoint from before, or waive the check."


class AdvantagesMatchSettings(Settings):
    max_share: Share = Field(default=0.01, description="The share of groups whose advantages may be wrong.")


@check(
    "advantages-match",
    family="health",
    order=170,
    level="block",
    needs=Need.SAMPLES | Need.ATTEMPTS,
    settings=AdvantagesMatchSettings,
    question="Do the advantages follow the rewards?",
    risk="Advantages were computed over the wrong groups, so the gradient points elsewhere.",
    rule="Fails if a trained sample's advantage is not finite, or if all advantages in the run or its last window are "
    "0 although rewards vary. Late zeros only warn where the tasks are solved.\n"
    'With `estimator: "group"`, each advantage must also be a positive multiple of the reward minus the group\'s '
    "mean, or be normalised by the group's other samples. It fails if over `max_share` of the groups are off by more "
    "than 1% plus 0.001. A `shaped_reward` takes the place of the reward.",
    remedy='Check how samples are reshaped into groups. For another kind of baseline, declare `estimator: "other"`.',
)
def advantages_match(judged: Candidate, settings: AdvantagesMatchSettings) -> Outcomes:
    training = judged.training
    usable = is_scored(training.samples) & ~np.isnan(training.samples["advantage"])
    if judged.run.header.estimator != "group":
        if usable.any():
            yield from not_finite(judged, usable & training.samples["trained"], _FIND_THE_NAN)
            yield from _only_zeros(judged)
        yield not_applicable('the run does not declare estimator: "group"', "Declare it, and record advantages.")
        return
    in_whole_group = training.per_sample(training.count_per_group(usable) == training.group_sizes)
    yield from not_finite(judged, in_whole_group | (usable & training.samples["trained"]), _ADD_AN_EPSILON)
    cohort = training.where(in_whole_group)
    if not cohort.grouped:
        yield from _only_zeros(judged)
        yield no_data("no whole group has its advantages recorded", "Record advantage on each sample.")
        return
    with np.errstate(all="ignore"):
        wrong = _wrong_groups(cohort)
    if wrong.mean() > settings.max_share:
        summary = (
            f"in {percent(wrong.mean())} of groups the advantages do not follow the rewards "
            f"(the limit is {percent(settings.max_share)})"
        )
        yield from _each_group(judged, cohort, np.flatnonzero(wrong), Kind.VIOLATION, summary, _REGROUP)
    else:
        yield from _only_zeros(judged)
    yield holds(f"the advantages of {plural(len(wrong), 'group')} follow the rewards")


class _Groups:
    """Only the columns that the estimators need, so that narrowing to the unexplained groups copies little."""

    def __init__(self, sizes: Array, rewards: Array, advantages: Array, round_magnitudes: Array) -> None:
        self.sizes, self.rewards, self.advantages, self.round_magnitudes = sizes, rewards, advantages, round_magnitudes
        self._starts = np.cumsum(sizes) - sizes
        lowest, highest = self.reduce(np.minimum, rewards), self.reduce(np.maximum, rewards)
        self.spreads, self.magnitudes = highest - lowest, np.maximum(-lowest, highest)
        self.means = self.reduce(np.add, rewards) / sizes

    def where(self, keep: Array) -> "_Groups":
        rows = self.per_sample(keep)
        return _Groups(self.sizes[keep], self.rewards[rows], self.advantages[rows], self.round_magnitudes[keep])

    def reduce(self, operation: np.ufunc, values: Array) -> Array:
        reduced: Array = operation.reduceat(values, self._starts)
        return reduced

    def per_sample(self, of_groups: Array) -> Array:
        return np.repeat(of_groups, self.sizes)


def _wrong_groups(cohort: Cohort) -> Array:
    wrong = np.ones(len(cohort.group_starts), bool)
    estimators: list[Callable[[_Groups], Array]] = [
        _is_centred_on_the_group,
        _is_flat,
        partial(_is_scaled_by_siblings, ddof=1),
        partial(_is_scaled_by_siblings, ddof=0),
    ]
    # A shaped reward is a difference of terms near 1, so it has their rounding error however small it is.
    readings = [(_SHAPED_REWARD, 1.0, [*estimators, _is_already_centred]), ("reward", 0.0, estimators)]
    first_groups = np.searchsorted(cohort.group_starts, cohort.round_starts)
    for column, least_magnitude, candidates in readings:
        if column not in cohort.samples:
            continue
        rewards = np.asarray(cohort.samples[column], float)
        of_rounds = np.maximum.reduceat(np.abs(rewards), cohort.round_starts).clip(min=least_magnitude)
        of_groups = np.repeat(of_rounds, np.diff(first_groups, append=len(wrong)))
        groups = _Groups(cohort.group_sizes, rewards, cohort.samples["advantage"], of_groups)
        groups = groups if wrong.all() else groups.where(wrong)
        for explains in candidates:
            unexplained = ~explains(groups)
            wrong[np.flatnonzero(wrong)] = unexplained
            if not unexplained.any():
                return wrong
            groups = groups.where(unexplained)
    return wrong


def _is_centred_on_the_group(groups: _Groups) -> Array:
    """GRPO and RLOO, scaled by the group, by the batch or not at all."""
    follows: Array = _is_multiple(groups, groups.rewards - groups.per_sample(groups.means))
    return follows & (groups.spreads > _ROUNDING * groups.magnitudes)


def _is_already_centred(groups: _Groups) -> Array:
    """Parts that were normalised one by one leave a small mean, which the engine does not take out again."""
    follows: Array = _is_multiple(groups, groups.rewards) & (np.abs(groups.means) <= _NEARLY_CENTRED)
    return follows


def _is_multiple(groups: _Groups, centred: Array) -> Array:
    scale = groups.reduce(np.add, groups.advantages * centred) / groups.reduce(np.add, centred**2)
    expected = centred * groups.per_sample(scale)
    excess = np.abs(groups.advantages - expected) - _RELATIVE_ERROR * np.abs(expected)
    close = groups.reduce(np.maximum, excess) <= _ABSOLUTE_ERROR + scale * _ROUNDING * groups.magnitudes
    follows: Array = close & (scale > 0)
    return follows


def _is_flat(groups: _Groups) -> Array:
    """Equal rewards have no advantage, but for the rounding of their own mean and of the batch's."""
    lowest, highest = (groups.reduce(extreme, groups.advantages) for extreme in (np.minimum, np.maximum))
    error = np.minimum(_ABSOLUTE_ERROR + _ROUNDING * groups.round_magnitudes / _LARGE_EPSILON, 1)
    offset = np.minimum(error + _ROUNDING * groups.magnitudes / _SMALL_EPSILON, 1)
    flat: Array = groups.spreads <= 1e-6 * groups.round_magnitudes
    flat &= highest - lowest <= error + np.minimum(groups.spreads / _SMALL_EPSILON, 1)
    flat &= np.maximum(-lowest, highest) <= offset
    return flat


def _is_scaled_by_siblings(groups: _Groups, ddof: int) -> Array:
    """As in NeMo-RL. Where the siblings are equal, an engine may divide by 1, by its epsilon or by rounding error."""
    sizes = groups.per_sample(groups.sizes)
    centred = groups.rewards - groups.per_sample(groups.means)
    lead = centred * sizes / (sizes - 1)
    variance = (groups.per_sample(groups.reduce(np.add, centred**2)) - centred * lead) / (sizes - 1 - ddof)
    rounding = groups.per_sample(2 * _ROUNDING * groups.magnitudes**2)
    smallest, largest = np.sqrt((variance - rounding).clip(min=0)), np.sqrt(variance + rounding) + _LARGE_EPSILON
    largest = np.where(smallest > 0, largest, largest.clip(min=1))
    error = _ABSOLUTE_ERROR + groups.per_sample(_ROUNDING * groups.magnitudes) / largest
    along = np.where(lead < 0, -groups.advantages, groups.advantages)
    close = along >= (1 - _RELATIVE_ERROR) * np.abs(lead) / largest - error
    close &= along <= (1 + _RELATIVE_ERROR) * np.abs(lead) / smallest + error
    agrees = groups.reduce(np.add, groups.advantages * centred) > 0
    varies = groups.spreads > _ROUNDING * groups.magnitudes
    follows: Array = groups.reduce(np.logical_and, close) & agrees & varies & (groups.sizes > 2)
    return follows


def not_finite(judged: Candidate, counts: Array, remedy: str) -> Outcomes:
    """`counts` marks the training samples to look at."""
    if not (counts & np.isinf(judged.training.samples["advantage"])).any():
        return
    cohort = judged.training.where(counts)
    groups = np.flatnonzero(cohort.count_per_group(np.isinf(cohort.samples["advantage"])))
    summary = f"{plural(len(groups), 'group has', 'groups have')} an advantage that is not finite"
    yield from _each_group(judged, cohort, groups, Kind.VIOLATION, summary, remedy)


def _only_zeros(judged: Candidate) -> Outcomes:
    """On any one island, throughout the run or its last window."""
    scored = judged.scored
    counts = scored.samples["trained"] & ~np.isnan(scored.samples["advantage"])
    if not counts.any():
        return
    is_counted = scored.count_per_group(counts) > 0
    moves = scored.count_per_group(counts & (scored.samples["advantage"] != 0)) > 0
    everything, window = np.arange(len(moves)), scored.last_window
    if len(groups := _ignored(scored, everything, is_counted, moves)):
        kind, where, remedy = Kind.VIOLATION, "", _REACH
    elif len(groups := _ignored(scored, np.sort(window.groups), is_counted, moves)):
        kind = Kind.WARNING if _mostly_won(scored)[groups].all() else Kind.VIOLATION
        where, remedy = f" in {window.words}", _REACH + _LATE
    else:
        return
    where += " on an island" if len(judged.run.islands) > 1 else ""
    summary = f"every advantage{where} is 0, although rewards vary"
    yield from _each_group(judged, scored, groups, kind, summary, remedy)


def _ignored(scored: Cohort, groups: Array, is_counted: Array, moves: Array) -> Array:
    """Those of `groups` that had something to teach, on islands where none of them has an advantage."""
    islands = scored.of_groups("island")[groups]
    starts = np.flatnonzero(np.diff(islands, prepend=-1))

    def of_island(operation: np.ufunc, of_groups: Array) -> Array:
        return np.repeat(operation.reduceat(of_groups[groups], starts), np.diff(starts, append=len(groups)))

    is_silent = is_counted[groups] & ~of_island(np.logical_or, moves)
    if not is_silent.any():
        return groups[:0]
    # A sample that has no siblings is compared with the rest of its island.
    are_alone = of_island(np.maximum, scored.group_sizes) == 1
    differ = varies(*(of_island(extreme, scored.group_means) for extreme in (np.minimum, np.maximum)))
    ignored: Array = groups[is_silent & (scored.group_varies[groups] | are_alone & differ)]
    return ignored


def _mostly_won(scored: Cohort) -> Array:
    """Little is left to learn from such a group, and an estimator for pass@k or a clipped bonus rightly gives 0."""
    rewards = scored.samples["reward"]
    winners = scored.count_per_group(rewards == scored.per_sample(scored.per_group(np.maximum, rewards)))
    mostly: Array = scored.group_varies & (2 * winners > scored.group_sizes)
    mostly |= scored.group_successes == scored.group_sizes
    return mostly


def _each_group(judged: Candidate, cohort: Cohort, groups: Array, kind: Kind, summary: str, remedy: str) -> Outcomes:
    return each(kind, summary, groups, partial(_group_finding, judged, cohort, remedy), positions_in(cohort, groups))


def _group_finding(judged: Candidate, cohort: Cohort, remedy: str, group: int) -> Finding:
    samples, row = cohort.samples, int(cohort.group_starts[group])
    rows, number = slice(row, row + min(int(cohort.group_sizes[group]), 8)), int(samples["round"][row])
    values = f"rewards {_listed(samples['reward'][rows])} have advantages {_listed(samples['advantage'][rows])}"
    message = f"{judged.run.name_group(samples, row)}: {values}"
    return judged.finding(message, remedy, int(samples["position"][row]), (number, number))


def _listed(values: Array) -> str:
    return ", ".join(
        "none" if math.isnan(value) else "not finite" if math.isinf(value) else f"{value:.3g}"
        for value in values.tolist()
    )
