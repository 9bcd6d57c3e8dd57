"""Bounds and the edges of rules, against values from SciPy or by hand. Most cases lie just either side of a limit."""

import math
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

from rl_gate.evidence.candidate import Candidate
from rl_gate.evidence.evaluations import Evaluation, Scores
from rl_gate.statistics.estimates import Estimate, Sides, allowing_for_missed_tasks, difference
from rl_gate.statistics.evals import Evals, at_worst, shared, shows_its_noise
from rl_gate.statistics.falls import Limits, fall_at_the_end, final_fall, passing_fall, wipeout
from rl_gate.statistics.gains import gain_of
from rl_gate.statistics.noise import Noise, changes_of, noise_of
from rl_gate.statistics.series import Series, bottom_of
from rl_gate.statistics.streaks import flat_streak, is_a_dry_spell
from rl_gate.statistics.thresholds import (
    ALPHA,
    ANY_EVAL,
    DEGREES_OF_A_GUESS,
    MISSED_TASKS,
    RARE,
    SLOW_NOISE_MARGIN,
    SMALL_EVAL,
    SMALLEST_LOSS,
)
from support.curves import correlated, curve_of, noisy, running_mean, series_of
from support.runs import Run, evidence_of

EITHER_SIDE = pytest.mark.parametrize(("factor", "is_over"), [(0.99, False), (1.01, True)])


def bounds(estimate):
    return estimate.low, estimate.high


def around(value, reach):
    return pytest.approx((value - reach, value + reach))


def steps(levels, lengths, noise, bottom=None, unit="round"):
    """With its noise given, so that only the rule is tested."""
    return Series(curve_of(np.repeat(levels, lengths), unit), noise, bottom)


def spread(mean, error, count=20, seed=0):
    """Values with exactly this mean and standard error."""
    return mean + error * math.sqrt(count) * stats.zscore(np.random.default_rng(seed).normal(size=count), ddof=1)


def scores(means, tasks=None, known=None, extremes=(0.0, 1.0)):
    means = np.array(means, float)
    known = np.isfinite(means) * 1.0 if known is None else np.array(known)
    return Scores(np.arange(len(means)) if tasks is None else np.array(tasks), means, known, *extremes)


def on_a_tape(*evals):
    return Evals.of_scores([(Evaluation(at, at, None), scores(each)) for at, each in enumerate(evals)], 0.0)


def in_a_log(means):
    return Evals.of_means(curve_of(means, "eval"))


# Differences


def test_missed_tasks_lose_the_whole_range_of_the_scores():
    changes = np.array([3.0, -1, 4, 0, 2, 5])
    # Every value twice makes a half task a whole one.
    doubled, count = np.append(np.repeat(changes, 2), [-10] * round(2 * MISSED_TASKS)), 6 + MISSED_TASKS
    low = stats.t.ppf(0.01, count - 1, doubled.mean(), doubled.std() / math.sqrt(count - 1))
    assert allowing_for_missed_tasks(Sides(np.zeros(6), changes, paired=True), 10, 0.01).low == pytest.approx(low)


def test_the_smaller_side_counts_as_the_units():
    assert difference(Sides(spread(0, 1, 3), spread(0, 1, 50))).units == 3


@pytest.mark.parametrize("value", [0.3, 0.7])
def test_the_units_that_would_settle_it_give_a_power_of_four_in_five(value):
    reach = stats.norm.isf(ALPHA) * 0.5
    needed = 100 * ((stats.norm.isf(ALPHA) + stats.norm.ppf(0.8)) * 0.5 / 0.2) ** 2
    estimate = Estimate(value, value - reach, value + reach, units=100)
    assert (estimate.units_to_settle(0.5), estimate.units_to_settle(value)) == (math.ceil(needed), None)


# Noise


def test_jitter_is_from_the_changes_and_counts_the_largest_as_the_second_largest():
    usual = [1, -1] * 10 + [0, 0]
    expected = stats.tvar([*usual, 2, -2]) / 2, 23 * 2 / 3, 1, 2
    assert tuple(noise_of(np.cumsum([0, *usual, 2, -50.0]))) == pytest.approx(expected)


def test_a_short_runs_jitter_is_from_its_second_differences():
    expected = np.mean(np.square([-2, 1, 2, -4])) / 6, 4 / 2, 1, 2
    assert tuple(noise_of(np.cumsum([0, 1, -1, 0, 2, -50.0]))) == pytest.approx(expected)


def test_the_turn_of_a_short_run_is_no_fluke():
    assert noise_of(np.array([0, 3, 6, 9, 6, 3, 0, -3, -6.0])).fluke == 0


def test_the_drops_of_a_tail_do_not_raise_the_limit_on_changes():
    values = np.cumsum([0, 1, -1, 0, 0, 2, -20, 0, -30, 0, -40.0])
    assert [changes_of(values, tail).min() for tail in (None, 7, 6)] == [-30, -2, -1]


def test_the_end_of_a_short_run_does_not_widen_the_bounds_of_its_fall():
    start = noisy([100], 14, 3)
    even, ragged = (final_fall(series_of([*start, *end]), Limits()).change for end in ([20] * 6, [20, 35, 5] * 2))
    assert ragged.working == even.working


@pytest.mark.parametrize(("point", "used"), [(5, 200), (250, 250)])
def test_noise_is_of_the_points_before_a_tail_or_of_two_thirds_of_the_run(point, used):
    values = correlated(np.random.default_rng(0), 0.8)
    assert series_of(values).noise_before(point) == noise_of(values[:used], 30, point)


def test_real_turns_raise_the_correlation_only_as_far_as_the_changes_allow():
    values = correlated(np.random.default_rng(0), 0.3, 10_000) + np.tile(np.repeat([0, 9], 1000), 5)
    assert noise_of(values, 1000).memory == pytest.approx(1.38 / 0.62, rel=0.1)


def test_the_scatter_of_points_that_are_far_apart_bounds_a_rough_correlation():
    values = correlated(np.random.default_rng(0), 0.8, 400)
    near, far = (np.abs(each - np.median(each)).mean() for each in (np.diff(values), values[40:] - values[:-40]))
    assert noise_of(values, 40).memory == pytest.approx(2 * SLOW_NOISE_MARGIN * (far / near) ** 2 - 1)


@pytest.mark.parametrize(("span", "for_a_fall", "for_a_gain"), [(None, 20, 40), (0.2, 1, 1), (1, 1, 1), (3, 5, 5)])
def test_noise_lasts_for_a_window_or_two_at_most_or_as_long_as_the_source_says(span, for_a_fall, for_a_gain):
    series = Series.of(curve_of(np.cumsum(np.random.default_rng(0).normal(size=200))), span=span)
    assert (series.noise_before(200).memory, series.noise.memory) == (for_a_fall, for_a_gain)


def test_swings_that_are_smoother_than_noise_excuse_no_fall_but_count_against_a_gain():
    series = series_of(np.sin(np.arange(200) / 12))
    assert (series.noise_before(200).memory, series.noise.memory) == (1, 40)


@pytest.mark.parametrize(("count", "is_noise"), [(30, True), (40, False)])
def test_it_takes_four_standard_errors_to_be_smoother_than_noise(count, is_noise):
    values = np.cumsum(np.resize(np.repeat([1.0, -1], 4), count))  # Its r is 3.8 and 4.6 of them over 1.
    assert (noise_of(values, 10, count).memory > 1) == is_noise


@pytest.mark.parametrize(("count", "is_shared"), [(24, False), (25, True)])
def test_a_short_run_cannot_tell_slow_noise_from_its_own_course(count, is_shared):
    assert (noise_of(np.sin(np.arange(count) / 3), 4).memory > 1) == is_shared


def test_a_noisy_earlier_stretch_sets_the_noise_of_a_change():
    series = series_of(np.tile([1.0, -1], 200) * np.repeat([10, 1], [40, 360]))
    from_noisy, from_calm = (series.change((at, at + 40), (360, 400), ALPHA).high for at in (0, 100))
    assert from_noisy / from_calm == pytest.approx(3, rel=0.1)


def test_a_short_run_has_the_larger_of_the_noise_within_and_between_rounds():
    within, rounds = np.array([-3.0, -1, 1, 3]), np.array([0, 1.0] * 3 + [0])
    lucky, even = (series_of(within + luck * rounds[:, None]) for luck in (10, 0.1))
    assert lucky.noise.jitter == pytest.approx(noise_of(10 * rounds).jitter)
    assert (even.noise.jitter, even.noise.fluke) == pytest.approx((stats.tvar(within) / 4, 3 / 4))


@pytest.mark.parametrize("points", [1, 19, 190])
def test_a_mean_of_neighbours_is_worth_one_point_at_least(points):
    variance, correlation = 4, 0.9
    expected = variance / max(points * (1 - correlation) / (1 + correlation), 1)
    assert Noise(variance * (1 - correlation), 9, 19).of_mean(points) == pytest.approx(expected)


def test_a_trend_does_not_change_slow_noise():
    values = running_mean(np.random.default_rng(0), 100)
    noise = noise_of(values, 40)
    assert noise.memory > 10
    assert noise_of(values + 3 * np.arange(200), 40) == pytest.approx(noise)


@pytest.mark.parametrize("rounds", [30, 60])
def test_a_fluke_group_moves_its_round_by_its_part(rounds):
    values = np.ones((rounds, 4))
    values[5, 1] = -7
    assert series_of(values).noise.fluke == pytest.approx(8 / 4)


def test_a_lone_outlier_is_at_most_one_range_outside_the_others():
    values = [3, 3, -900, 3, 3, 5, 5, 900, 5, 5]
    assert series_of(values).curve.values.tolist() == [3, 3, 1, 3, 3, 5, 5, 7, 5, 5]


@pytest.mark.parametrize("ends", [(-900, 5), (900, 5), (3, -900), (3, 900)])
def test_the_first_and_last_points_are_never_outliers(ends):
    values = [ends[0], 3, 3, 3, 3, 5, 5, 5, 5, ends[1]]
    assert series_of(values).curve.values.tolist() == values


def test_scores_far_from_zero_need_not_have_a_bottom():
    assert bottom_of(np.random.default_rng(0).normal(1000, 1, 1000)) is None


# Gains in training


@pytest.mark.parametrize("change", [5, -5])
def test_a_gain_is_between_thirds_and_its_two_tests_share_the_error_rate(change):
    gain = gain_of(steps([10, 10 + change / 2, 10 + change], 20, Noise(9 * 9, 50)), 0.1)
    assert bounds(gain) == around(change, stats.t.isf(0.05, 50) * 9 * math.sqrt(2 / 20))


def test_an_early_gain_is_from_the_first_tenth():
    gain = gain_of(steps([0, 10], [6, 54], Noise(100, 50)), 0.1)
    assert bounds(gain) == around(10, stats.t.isf(0.05, 50) * 10 * math.sqrt(1 / 6 + 1 / 20))


@pytest.mark.parametrize(("usual", "side"), [(1, None), (1.5, "above")])
def test_a_gain_must_stand_without_the_best_point_of_the_end(usual, side):
    gain = gain_of(steps([0, usual, 20, usual], [20, 30, 1, 9], Noise(4, 50)), 0.1)
    assert gain.value > stats.t.isf(0.05, 50) * 2 * math.sqrt(2 / 20)
    assert gain.side_of(0) == side


def test_a_high_start_shows_no_loss():
    gain = gain_of(steps([14, 10], [2, 58], Noise(2, 50)), 0.1)
    assert bounds(gain) == around(-0.4, stats.t.isf(0.05, 50) * math.sqrt(2 * 2 / 20))


def test_a_small_early_gain_shows_although_the_thirds_do_not():
    gain = gain_of(steps([0, 0.1], [6, 54], Noise(0.01, 50)), 0.1)
    assert (gain.value, gain.side_of(0)) == (pytest.approx(0.1), "above")


# Falls in training


def test_a_single_series_is_a_family_of_one_and_families_multiply():
    assert [Limits().among(0).family, Limits().among(1).family, Limits().among(2).among(3).family] == [1, 1, 6]


@pytest.mark.parametrize(("across", "expected"), [(101, False), (100, True), (70, True), (40, False), (39, False)])
def test_a_fall_across_a_level_starts_at_or_above_it_and_ends_under_it(across, expected):
    assert bool(fall_at_the_end(steps([100, 40], [30, 3], Noise(1, 1e6)), 0.3, lambda _: 4, across)) == expected


@pytest.mark.parametrize(("end", "expected"), [(75, True), (75.5, False)])
def test_a_loss_of_exactly_the_limit_is_a_fall(end, expected):
    assert bool(final_fall(steps([100, end], 16, Noise(1, 1e6)), Limits(0.25))) == expected


@pytest.mark.parametrize(("memory", "expected"), [(1, True), (2, True), (3, False)])
def test_the_first_values_of_a_running_mean_are_no_best(memory, expected):
    assert bool(final_fall(steps([100, 65], [2, 198], Noise(1, 1e6, memory)), Limits())) == expected


def test_a_running_mean_that_held_its_best_for_a_window_can_fall_at_its_last_points():
    assert final_fall(steps([100, 60], [197, 3], Noise(1, 1e6, 19)), Limits()).began == 197


def test_a_crash_in_mid_run_is_from_the_best_so_far():
    series = series_of(noisy([20, 100, 22, 100], [200, 200, 60, 200], 1), 0.0)
    fall = passing_fall(series, Limits(0.75))
    assert (fall.began, fall.end, fall.share) == pytest.approx((400, 460, 0.78), abs=0.01)


@pytest.mark.parametrize("bottom", [0, -300, 900])
@pytest.mark.parametrize(("left", "expected"), [(4.9, True), (5.1, False)])
def test_next_to_nothing_is_a_tenth_of_the_way_up_from_the_bottom(bottom, left, expected):
    fall = wipeout(steps([bottom + 50, bottom + left], [40, 5], Noise(1, 9), bottom), Limits())
    assert bool(fall) == expected
    assert not fall or (fall.change.value, fall.size, fall.is_total) == (pytest.approx(left - 50), 50, True)


@pytest.mark.parametrize(("limit", "expected"), [(0.93, True), (0.95, False)])
def test_a_wipeout_must_lose_the_share_too(limit, expected):
    assert bool(wipeout(steps([150, 103], [40, 5], Noise(1, 9), 100), Limits(limit))) == expected


def test_a_family_of_wipeouts_shares_one_error_rate():
    most = int(RARE / stats.fisher_exact([[3, 0], [0, 40]], alternative="greater").pvalue)
    series = steps([1, 0], [40, 3], Noise(1, 9))
    assert [bool(wipeout(series, Limits().among(count))) for count in (most, most + 1)] == [True, False]


@pytest.mark.parametrize(("streak", "expected"), [(5, False), (6, True)])
def test_a_wipeout_is_half_as_long_again_as_the_streaks_before_it(streak, expected):
    series = steps([1, 0, 1, 0, 1, 0], [170, 1, 15, 4, 10, streak], Noise(1, 9))
    assert bool(wipeout(series, Limits())) == expected


@pytest.mark.parametrize(("scored", "expected"), [(2, False), (3, True)])
def test_two_lucky_points_are_nothing_to_wipe_out(scored, expected):
    assert bool(wipeout(steps([0, 1, 0], [100, scored, 80], Noise(1, 9)), Limits())) == expected


def test_a_slow_start_does_not_excuse_a_wipeout():
    assert wipeout(steps([1, 0, 1, 0], [1, 30, 169, 4], Noise(1, 9)), Limits()).began == 200


# Evals on a tape


def test_evals_are_paired_on_the_tasks_that_both_scored():
    before, after = scores([1, 2, np.nan, 4, 5], [0, 1, 2, 3, 4]), scores([20, 30, np.nan, 50, 60], [1, 2, 3, 4, 5])
    sides = shared(before, after)
    assert (sides.before.tolist(), sides.after.tolist(), sides.paired) == ([2, 5], [20, 50], True)
    assert shared(before, scores([1], [9])) is None
    assert shared(before, after._replace(tasks=None)) is None
    assert not shared(before._replace(tasks=None), after._replace(tasks=None)).paired


@pytest.mark.parametrize("has_ids", [True, False])
def test_missing_scores_count_as_the_highest_before_and_the_lowest_after(has_ids):
    before = scores([2, 4, np.nan], known=[1, 0.75, 0], extremes=(-4, 6))
    after = scores([np.nan, 4, 3], known=[0, 0.75, 1], extremes=(-2, 8))
    sides = at_worst(*(each if has_ids else each._replace(tasks=None) for each in (before, after)))
    assert (sides.before.tolist(), sides.after.tolist(), sides.paired) == ([2, 5, 8], [-4, 2, 3], has_ids)


@pytest.mark.parametrize(
    ("before", "after", "counted"), [(18, 20, 20), (17, 20, 17), (4, 5, 5), (4, 6, 4), (20, 10, 20)]
)
def test_tasks_in_one_eval_only_count_against_the_run_unless_the_eval_grew(before, after, counted):
    sides = at_worst(scores([0.5] * before), scores([0.5] * after))
    assert (sides.units, sides.change) == pytest.approx((counted, -0.5 * (1 - min(before, after) / counted)))


@pytest.mark.parametrize(("count", "family"), [(3, 1), (3, 4), (15, 1)])
def test_an_evals_fall_is_a_paired_test_that_shares_its_error_rate_with_the_other_pairs(count, family):
    *others, best, last = (spread(mean, 0.01, seed=at) for at, mean in enumerate([*[0.2] * (count - 2), 0.9, 0.4]))
    evals = on_a_tape(*others, best, last)
    expected = stats.ttest_rel(last, best).confidence_interval(1 - 2 * RARE / (count - 1) / family)
    assert bounds(evals.fall(Limits(family=family)).change) == pytest.approx(tuple(expected))
    assert evals.version == count - 1


@EITHER_SIDE
def test_an_evals_fall_is_both_beyond_noise_and_over_the_limit(factor, is_over):
    sure, large = spread(0.8 * (1 - factor * 0.25), 1e-4), spread(0.4, 0.4 / factor / stats.t.isf(RARE, 19))
    assert [bool(on_a_tape(np.full(20, 0.8), last).fall(Limits(0.25))) for last in (sure, large)] == [is_over] * 2


def test_a_small_lucky_eval_does_not_hide_a_fall_between_large_ones():
    first, best, last = (np.arange(200) * 37 % 200 < solved for solved in (60, 160, 90))
    assert on_a_tape(first, best, [1, 1, 1, 1], last).fall(Limits()).change.value == pytest.approx(-0.35)


@pytest.mark.parametrize("tasks", [2, 6, 7, 10])
def test_an_eval_that_lost_every_task_falls_by_the_rank_test(tasks):
    chance = stats.mannwhitneyu(
        tasks + np.arange(tasks), np.arange(tasks), alternative="greater", method="exact"
    ).pvalue
    assert bool(on_a_tape(np.ones(tasks), np.zeros(tasks)).fall(Limits())) == (chance < RARE)


def test_many_evals_with_no_variance_do_not_make_two_tasks_sure():
    assert on_a_tape(*[np.ones(2)] * 14, np.zeros(2)).fall(Limits()) is None


def test_many_evals_show_a_fall_together_that_no_pair_shows():
    evals = on_a_tape(*(spread(mean, 0.07, seed=at) for at, mean in enumerate([0.8] * 8 + [0.5] * 8)))
    assert evals.fall(Limits()).began == 8


def test_a_gain_in_evals_is_a_paired_test_of_the_newest_against_the_first():
    first, between, last = (spread(mean, 0.02, seed=at) for at, mean in enumerate([0.3, 0.9, 0.5]))
    expected = stats.ttest_rel(last, first).confidence_interval(0.98)
    assert bounds(on_a_tape(first, between, last).since_the_first(0.01)) == pytest.approx(tuple(expected))


def test_it_takes_two_shared_tasks_to_compare_evals():
    assert [on_a_tape(np.ones(count), np.zeros(count)) is not None for count in (1, 2)] == [False, True]


@EITHER_SIDE
@pytest.mark.parametrize("family", [1, 5])
def test_an_eval_is_below_the_first_only_beyond_noise(factor, is_over, family):
    loss = factor * stats.t.isf(RARE / family, 19) * 0.01
    evals = on_a_tape(np.full(20, 0.5), spread(0.5 - loss, 0.01))
    assert bool(evals.below_the_first(Limits(family=family))) == is_over


@EITHER_SIDE
def test_a_sure_loss_from_the_first_eval_must_be_large_enough_to_notice(factor, is_over):
    evals = on_a_tape(np.full(20, 0.5), np.full(20, 0.9), spread(0.5 * (1 - factor * SMALLEST_LOSS), 1e-5))
    assert bool(evals.below_the_first(Limits())) == is_over


def test_a_loss_from_the_first_eval_began_after_the_last_that_was_as_high():
    evals = on_a_tape(*(spread(mean, 1e-3, seed=at) for at, mean in enumerate([0.5, 0.4, 0.6, 0.48, 0.45, 0.4])))
    fall = evals.below_the_first(Limits())
    assert (fall.began, fall.share) == pytest.approx((4, 0.2))


@EITHER_SIDE
def test_an_eval_has_held_only_if_its_lower_bound_is_within_the_limit_of_the_best(factor, is_over):
    loss = factor * 0.25 * 0.8 - stats.t.isf(ALPHA, 19) * 0.03
    evals = on_a_tape(np.full(20, 0.2), np.full(20, 0.8), spread(0.8 - loss, 0.03))
    assert evals.has_held(Limits(0.25)) != is_over


def test_an_eval_that_never_scored_has_not_held():
    assert not on_a_tape(np.zeros(20), np.zeros(20)).has_held(Limits())


# Evals in a log


@pytest.mark.parametrize(
    ("means", "of_one_task"),
    [
        pytest.param([0.8, 0.4], 0.6 * 0.4, id="a pass rate"),
        pytest.param([1, 0], 0.5 * 0.5, id="all, then none"),
        pytest.param([100, 40], 70 * 30, id="a percentage"),
        pytest.param([1.5, 0.5], 1.5**2 / 3, id="a grade"),
        pytest.param([238, 32], 238**2 / 3, id="a return"),
        pytest.param([0.5, -0.9], 0.9**2 / 3, id="a negative score"),
    ],
)
def test_a_few_means_have_the_noise_of_a_small_eval(means, of_one_task):
    degrees = 1e9 if min(means) >= 0 and max(means) in (0.8, 1, 100) else DEGREES_OF_A_GUESS
    reach = stats.t.isf(0.01, degrees) * math.sqrt(2 * of_one_task / SMALL_EVAL)
    assert bounds(in_a_log(means).since_the_first(0.01)) == around(means[1] - means[0], reach)


@pytest.mark.parametrize(("count", "family", "tests"), [(2, 1, 16), (2, 4, 64), (6, 1, 100), (15, 1, 225)])
def test_a_logs_fall_shares_its_error_rate_with_all_pairs(count, family, tests):
    fall = Evals(steps([0.2, 0.9, 0.4], [count - 2, 1, 1], Noise(1e-4, 9), unit="eval")).fall(Limits(family=family))
    assert bounds(fall.change) == around(-0.5, stats.t.isf(ANY_EVAL / tests, 9) * math.sqrt(2e-4))


@pytest.mark.parametrize(
    ("count", "errors"), [(9, stats.t.isf(ALPHA / 8, SMALL_EVAL)), (10, stats.norm.isf(ANY_EVAL / 100))]
)
def test_a_fall_that_only_swings_excuse_is_likely_and_under_ten_evals_need_less(count, errors):
    evals = in_a_log(([0.9, 0.1] * 5)[-count:])
    assert evals.fall(Limits()) is None
    assert bounds(evals.likely_fall(Limits()).change) == around(-0.8, errors * math.sqrt(2 * 0.25 / SMALL_EVAL))


@pytest.mark.parametrize("end", [0.45, 0.3, 0.15, 0])
def test_evals_that_rose_and_then_fell_further_are_no_swing(end):
    assert in_a_log([0.48, 0.44, 0.42, 0.45, 0.51, 0.46, 0.54, 0.4, 0.44, 0.9, end, end]).fall(Limits())


@pytest.mark.parametrize("unit", [1e-6, 1e-3, 1e-2, 0.1, 1, 10, 1e3])
def test_a_few_evals_that_lost_most_are_at_least_a_likely_fall_in_any_unit(unit):
    assert in_a_log(unit * np.array([3, 8, 1])).likely_fall(Limits())


def test_a_task_or_two_of_a_hard_eval_are_no_likely_fall():
    assert not in_a_log(np.array([1, 3, 1]) / 30).likely_fall(Limits())


def test_it_takes_two_means_to_compare_and_six_to_show_their_noise():
    assert in_a_log([0.5]) is None
    assert [shows_its_noise(curve_of(np.arange(count))) for count in (5, 6)] == [False, True]


@pytest.mark.parametrize(
    ("swing", "variance"),
    [
        pytest.param(0.001, stats.tvar([0.001, -0.001] * 3) / 2, id="steadier than a small eval"),
        pytest.param(0.08, 0.25 / SMALL_EVAL, id="like a small eval"),
        pytest.param(0.12, 0.25 / SMALL_EVAL, id="not yet far noisier"),
        pytest.param(0.15, stats.tvar([0.15, -0.15] * 3) / 2, id="just far noisier"),
        pytest.param(0.3, stats.tvar([0.3, -0.3] * 3) / 2, id="far noisier"),
    ],
)
def test_more_means_show_their_own_noise(swing, variance):
    evals = in_a_log(0.5 + swing * np.array([0, -0.5, *[0.5, -0.5] * 3]))
    assert evals.series.noise.jitter == pytest.approx(variance)


@pytest.mark.parametrize("unit", [1, 7, 1e3])
@pytest.mark.parametrize(
    ("means", "expected"), [([810, 2264, 835], True), ([134, 500, 171], True), ([66, 909, 806, 333, 721], False)]
)
def test_a_few_evals_of_public_runs_show_which_collapsed(means, expected, unit):
    assert bool(in_a_log(unit * np.array(means)).fall(Limits())) == expected


@pytest.mark.parametrize("unit", [1, 0.01, 7])
def test_evenly_spaced_means_are_judged_alike_in_any_unit(unit):
    means = unit * np.arange(50, 74, 4)
    assert in_a_log(means).since_the_first(ALPHA).low > 0
    assert in_a_log(means[::-1]).below_the_first(Limits())


@pytest.mark.parametrize("wobble", [0, 0.001])
@pytest.mark.parametrize(("last", "expected"), [(0.25, True), (0.4, False)])
def test_equal_evals_hide_no_fall(wobble, last, expected):
    assert bool(in_a_log([*[0.5, 0.5 + wobble] * 5, last]).fall(Limits())) == expected


def test_a_logs_gain_pools_the_last_third_of_its_evals():
    means = np.array([20, 50, 52, 49, 53, 50, 54, 51, 54])
    reach = stats.t.isf(0.01, 6 * 2 / 3) * math.sqrt(stats.tvar(np.diff(means[1:])) / 2 * (1 + 1 / 3))
    assert bounds(in_a_log(means).since_the_first(0.01)) == around(33, reach)


def test_a_newest_eval_that_is_off_the_level_of_the_last_third_stands_alone():
    change = in_a_log(50 + np.array([0, *[20, 21] * 14, 1])).since_the_first(ALPHA)
    assert (change.value, change.side_of(0)) == (pytest.approx(1), None)


def test_many_evals_of_a_simulator_are_as_noisy_as_they_swing():
    def has_fallen(means):
        evals = [scores(spread(mean, 5, seed=at))._replace(tasks=None) for at, mean in enumerate(means)]
        scored = [(Evaluation(at, at, SimpleNamespace(grouped=False)), each) for at, each in enumerate(evals)]
        return bool(Evals.of_scores(scored, None).fall(Limits()))

    assert [has_fallen(each) for each in ([2200, 3600] * 10 + [2200], [3600, 3550] * 10 + [2200])] == [False, True]


def test_a_logs_eval_with_no_noise_has_held_by_its_value():
    series = replace(in_a_log([0.8, 0.7]).series, known_noise=Noise(0, 9))
    assert [Evals(series).has_held(Limits(limit)) for limit in (0.12, 0.13)] == [False, True]


# Streaks of flat groups


@pytest.mark.parametrize(
    ("pattern", "is_closed", "expected"),
    [
        ("---", True, (3, 1)),
        ("--v-vv---", True, (3, 3)),
        ("v--v", True, (0, 1)),
        ("-vv---", False, (2, 2)),
        ("v--v", False, (0, 1)),
    ],
)
def test_the_last_streak_is_counted_and_numbered_without_a_group_that_may_lack_samples(pattern, is_closed, expected):
    run = Run(1, len(pattern))
    run.change({"reward": lambda it: float(pattern[it["group_index"]] == "v" and it["index"] == 0)})
    if not is_closed:
        run.drop("rl_round_end").drop("rl_run_end").drop("rl_publication", policy_version=1)
    assert flat_streak(Candidate(evidence_of(run.to_bytes()))) == expected


@pytest.mark.parametrize("varying", [10, 25, 60])
def test_a_dry_spell_is_a_tail_that_varying_groups_miss_one_time_in_500_or_more(varying):
    tails = np.arange(1, 100)
    expected = stats.hypergeom.pmf(0, 200, tails, varying) > 0.002
    assert [is_a_dry_spell(200, varying, tail) for tail in tails.tolist()] == expected.tolist()


@pytest.mark.parametrize(("varying", "tail", "expected"), [(3, 100, True), (2, 100, False), (3, 101, False)])
def test_a_dry_spell_needs_three_varying_groups_and_is_at_most_half_the_run(varying, tail, expected):
    assert is_a_dry_spell(200, varying, tail) == expected
