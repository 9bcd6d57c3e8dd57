import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from rl_gate.statistics.estimates import (
    Estimate,
    Sides,
    allowing_for_missed_tasks,
    difference,
    share,
    t_quantile,
    weighted_share,
)

SEEDS = st.integers(0, 2**32 - 1)
ALPHAS = st.sampled_from([0.05, 0.001])


def bounds(estimate):
    return estimate.low, estimate.high


@given(SEEDS, st.integers(2, 60), ALPHAS)
def test_paired_bounds_match_scipy(seed, count, alpha):
    before, after = np.random.default_rng(seed).normal(size=(2, count))
    expected = stats.ttest_rel(after, before).confidence_interval(1 - 2 * alpha)
    assert bounds(difference(Sides(before, after, paired=True), alpha)) == pytest.approx(tuple(expected))


@given(SEEDS, st.integers(2, 60), st.integers(2, 60))
def test_welch_bounds_match_scipy(seed, few, many):
    random = np.random.default_rng(seed)
    before, after = random.normal(0, 3, few), random.normal(1, 1, many)
    expected = stats.ttest_ind(after, before, equal_var=False).confidence_interval(0.9)
    assert bounds(difference(Sides(before, after))) == pytest.approx(tuple(expected))


@pytest.mark.parametrize("degrees", [1, 4, 99.9, 999, 1e3, 1e7])
def test_the_t_quantile_matches_scipy(degrees):
    assert t_quantile(degrees) == pytest.approx(stats.t.ppf(0.95, degrees), rel=1e-3)


@given(st.integers(1, 500), st.floats(0, 1), ALPHAS)
def test_a_shares_bounds_match_scipy(total, part, alpha):
    count = round(part * total)
    expected = stats.binomtest(count, total).proportion_ci(1 - 2 * alpha)
    assert bounds(share(count, total, alpha)) == pytest.approx(tuple(expected), abs=1e-7)


def test_a_share_of_all_that_there_are_is_exact():
    assert share(3, 40, of=40).as_a_share == "7.5% (3 of 40)"
    assert share(3, 40, of=41).as_a_share == "7.5% (3 of 40, bounds 2.08% to 18.3%)"


def test_a_weighted_share_is_surer_the_more_of_the_groups_were_drawn():
    flags, weights = np.arange(100) < 10, np.where(np.arange(100) < 10, 3.0, 1.0)
    error = math.sqrt(0.75 * (10 * (3 * 0.75) ** 2 + 90 * 0.25**2)) / 120
    assert bounds(weighted_share(flags, weights, 400)) == pytest.approx(stats.norm.interval(0.9, 0.25, error))
    assert bounds(weighted_share(flags, weights, 100)) == pytest.approx((0.25, 0.25))


@pytest.mark.parametrize("count", range(2, 8))
def test_with_no_variance_the_exact_tests_decide(count):
    before, after = np.full(count, 0.1), np.full(count, 0.3)
    by_sign = stats.binomtest(count, count, alternative="greater").pvalue
    by_rank = stats.fisher_exact([[count, 0], [0, count]], alternative="greater").pvalue
    tasks = np.arange(count)
    for sides, chance in (
        (Sides(before, after), by_rank),
        (Sides(before, after, paired=True), by_rank),
        (Sides(before + tasks, after + tasks, paired=True), by_sign),
    ):
        assert (difference(sides, 0.04).side_of(0) == "above") == (chance < 0.04)


def test_rounding_is_no_difference():
    assert difference(Sides(np.full(50, 0.3), np.full(50, 0.1) + 0.2, paired=True)).side_of(0) is None


def test_even_a_tie_allows_for_missed_tasks():
    # Ten equal pairs and 1.5 tasks that lost the whole range: mean -0.1304, deviation 0.3525, t(10.5) 1.804.
    tie = allowing_for_missed_tasks(Sides(np.ones(10), np.ones(10), paired=True), 1.0)
    assert tie.low == pytest.approx(-0.1304 - 1.804 * 0.3525 / 11.5**0.5, abs=1e-3)


def test_a_bound_on_the_limit_decides_nothing():
    assert [Estimate(2, 1, 3).side_of(limit) for limit in (0.9, 1, 3, 3.1)] == ["above", None, None, "below"]


def test_large_differences_are_written_without_an_exponent():
    assert str(Estimate(1052.4, -0.07921, 999.7, "on 5 tasks")) == "+1,052 (bounds -0.0792 to +1,000) on 5 tasks"


@given(st.floats(1, 999), st.floats(-15, -0.35))
def test_students_quantile_matches_scipy(degrees, exponent):
    assert t_quantile(degrees, 10**exponent) == pytest.approx(stats.t.isf(10**exponent, degrees), rel=1e-5)
