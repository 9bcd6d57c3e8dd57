"""Curves of several domains, whose mix must not pass for a change, and of one, whose rounds are thin and uneven."""

import math
from collections.abc import Sequence
from dataclasses import replace
from enum import Enum, auto

import numpy as np

from rl_gate.evidence.cohort import varies
from rl_gate.evidence.columns import NONE
from rl_gate.evidence.series import Curve
from rl_gate.evidence.table import Array
from rl_gate.statistics.estimates import Estimate, t_quantile
from rl_gate.statistics.falls import Fall
from rl_gate.statistics.series import lengths_up_to
from rl_gate.statistics.thresholds import FLUKES, HALF, MIN_UNITS, NEXT_TO_NOTHING, WINDOWS


def strata(domains: Array) -> Array:
    """Codes from 0. The domains with too few points to show a level of their own share one."""
    codes = domains.astype(np.int32) + 2
    shared: Array = np.where(np.bincount(codes)[codes] >= WINDOWS, codes, 0).astype(np.int16)
    return shared


def place_within(codes: Array) -> Array:
    """For each point, how many with its code came before it."""
    order, counts, places = np.argsort(codes, kind="stable"), np.bincount(codes), np.empty(len(codes), np.int64)
    places[order] = np.arange(len(codes)) - np.repeat(np.cumsum(counts) - counts, counts)
    return places


def means_by(codes: Array, values: Array, chosen: Array | slice, otherwise: float = np.nan) -> Array:
    """For each point, the mean of the chosen values that have its code."""
    counts, totals = (np.bincount(codes[chosen], each, int(codes.max()) + 1) for each in (None, values[chosen]))
    means: Array = np.where(counts, totals / np.maximum(counts, 1), otherwise)[codes]
    return means


def _in_last_third(codes: Array) -> Array:
    flags: Array = place_within(codes) >= 2 * np.bincount(codes)[codes] // 3
    return flags


def at_one_mix(curve: Curve) -> Curve:
    """Each domain is shifted so that all their last thirds have one mean. What is left changed within domains."""
    if curve.domains is None:
        return curve
    codes = strata(curve.domains)
    ends = means_by(codes, curve.values, _in_last_third(codes))
    # A loss is a share of this level, so it is that of the easiest mix.
    level = max(third.mean() for third in np.array_split(ends, min(len(ends), 3)))
    return replace(curve, values=curve.values - ends + level)


def allowing_for_the_shifts(gain: Estimate, curve: Curve) -> Estimate:
    """The shifts of `at_one_mix` are estimates too. The more the mix moved, the more of their noise is in a gain."""
    if curve.domains is None:
        return gain
    codes, third = strata(curve.domains), max(len(curve) // 3, 1)
    # The gain is a weighted sum of the points, and so its noise goes with the length of the weights.
    plain, is_late = np.zeros(len(curve)), _in_last_third(codes)
    plain[:third], plain[-third:] = -1, 1
    shifted = plain - is_late * np.bincount(codes, plain)[codes] / np.bincount(codes, is_late)[codes]
    wider = max(float(np.linalg.norm(shifted) / np.linalg.norm(plain)), 1)
    low, high = (gain.value + wider * (bound - gain.value) for bound in (gain.low, gain.high))
    return replace(gain, low=low, high=high)


def joined(total: Curve, domains: Sequence[Curve]) -> Curve | None:
    """A log's domains as one curve, with a point for each in each step. None if the total is no mean of them."""
    at = np.concatenate([total.rounds.searchsorted(each.rounds) for each in domains])
    is_logged = np.isin(np.concatenate([each.rounds for each in domains]), total.rounds)
    codes = np.repeat(np.arange(len(domains)), [len(each) for each in domains])
    order = np.flatnonzero(is_logged)[np.argsort(at[is_logged], kind="stable")]
    points = replace(
        total[at[order]], values=np.concatenate([each.values for each in domains])[order], domains=codes[order]
    )
    if not len(points) or len(points.round_starts) < len(total):
        return None
    lowest, highest = (each.reduceat(points.values, points.round_starts) for each in (np.minimum, np.maximum))
    is_outside = varies(total.values, lowest) | varies(highest, total.values)
    return None if is_outside.mean() > NEXT_TO_NOTHING else points


class Cause(Enum):
    """Of a fall in the plain total."""

    THE_MIX = auto()  # the domains that it fell to were already that low
    THE_SCORES = auto()  # they were higher
    NEW_DOMAINS = auto()  # most of them had not been seen
    NO_DOMAINS = auto()  # it fell where samples stopped naming theirs


def cause_of(points: Curve, fall: Fall) -> Cause:
    assert points.domains is not None
    began, loss = _first_point(points, fall), -fall.change.value
    earlier = means_by(strata(points.domains), points.values, slice(began))[began:]
    is_known = ~np.isnan(earlier)
    if is_known.mean() < HALF:
        return Cause.NO_DOMAINS if (points.domains[began:] == NONE).mean() > HALF else Cause.NEW_DOMAINS
    return Cause.THE_MIX if (earlier - points.values[began:])[is_known].mean() < HALF * loss else Cause.THE_SCORES


def rests_on_enough_groups(curve: Curve, fall: Fall, alpha: float) -> bool:
    """A domain's round can be a single group. So its fall must also stand group by group, without any flukes.

    This is the permutation test's normal form, against the stretches of every length before the fall.
    """
    began = _first_point(curve, fall)
    late = np.sort(curve.values[began:])[FLUKES:]
    for width in lengths_up_to(began) if len(late) else ():
        if len(early := np.sort(curve.values[began - width : began])[:-FLUKES]) >= MIN_UNITS:
            error = np.concatenate((early, late)).std() * math.sqrt(1 / len(early) + 1 / len(late))
            if early.mean() - late.mean() > t_quantile(math.inf, alpha) * error > 0:
                return True
    return False


def _first_point(curve: Curve, fall: Fall) -> int:
    """A fall may be placed by rounds."""
    if (fall.curve.unit, len(fall.curve)) == (curve.unit, len(curve)):
        return fall.began
    return int(curve.rounds.searchsorted(fall.curve.rounds[fall.began]))
