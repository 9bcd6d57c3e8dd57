import numpy as np
import pytest
from scipy import stats

from rl_gate.evidence.series import Curve
from rl_gate.statistics.noise import Noise, noise_of, noise_within_rounds
from rl_gate.statistics.series import bottom_of, lengths_up_to
from support.curves import correlated, curve_of, noisy, repeats, series_of


@pytest.mark.parametrize("correlation", [0, 0.5, 0.9])
def test_noise_gives_the_variance_of_a_mean_of_neighbours_with_room_to_spare(correlation):
    values = correlated(np.random.default_rng(0), correlation, 40_000)
    actual = values.reshape(-1, 200).mean(axis=1).var()
    assert 0.8 * actual < noise_of(values, 100).of_mean(200) < 2.5 * actual


@pytest.mark.parametrize("shape", [np.linspace(0, 500, 300), np.repeat([0, 50], 150), np.repeat([50, 0, 50], 100)])
def test_a_trend_a_fall_and_a_crash_are_no_slow_noise(shape):
    assert noise_of(shape + noisy([0], 300, 1), 30).memory == 1


def test_repeated_rows_are_worth_one_point_at_most():
    assert all(noise_of(repeats(np.random.default_rng(seed)), 10).memory >= 5 for seed in range(10))


def test_a_curve_that_returns_to_the_same_values_has_a_finite_memory():
    assert noise_of(np.tile([0.0, 1, 2, 3, 4, 5, 4, 3, 2, 1], 10), 10).memory == pytest.approx(2)


@pytest.mark.parametrize(("longest", "lag"), [(7.5, 8), (200, 20)])
def test_far_apart_is_the_longest_memory_or_a_third_of_the_run(longest, lag):
    values = np.sin(np.arange(60) * 2 * np.pi / lag)
    assert noise_of(values, longest).memory == pytest.approx(2)


def test_a_trend_and_one_fall_do_not_add_to_the_noise():
    assert noise_of(np.linspace(0, 500, 300) + noisy([50, 0], 150, 1)).jitter == pytest.approx(1, rel=0.15)


def test_a_change_between_stretches_matches_students_test():
    values = noisy([0, 1], 20, 1)
    pooled = Noise((values[:20].var(ddof=1) + values[20:].var(ddof=1)) / 2, 38)
    change = series_of(values, noise=pooled).change((0, 20), (20, 40), 0.05)
    expected = stats.ttest_ind(values[20:], values[:20]).confidence_interval(0.9)
    assert (change.low, change.high) == pytest.approx(tuple(expected))


def test_the_noise_within_rounds_matches_an_analysis_of_variance():
    rounds = np.random.default_rng(0).normal(size=(5, 6))
    ratio = rounds.mean(axis=1).var(ddof=1) / noise_within_rounds(curve_of(rounds)).jitter
    assert ratio == pytest.approx(stats.f_oneway(*rounds).statistic)


def test_small_rounds_among_large_ones_count_as_the_noisier_that_they_are():
    values, rounds = np.tile([1.0, -1], 10), np.repeat([0, 1], [2, 18])
    noise = noise_within_rounds(Curve.of(values, "group", rounds, np.arange(20)))
    assert noise.jitter == pytest.approx(20 / 18 * (1 / 2 + 1 / 18) / 2)


@pytest.mark.parametrize(
    ("shape", "is_enough"), [(9, False), (10, True), ((1, 50), False), ((2, 3), False), ((2, 4), True)]
)
def test_a_series_needs_ten_points_or_two_rounds_of_four_groups(shape, is_enough):
    assert (series_of(np.random.default_rng(0).random(shape)) is not None) == is_enough


@pytest.mark.parametrize(
    ("scores", "bottom"),
    [
        pytest.param(np.repeat([-300, 1], [5, 995]), -300, id="few wrong answers"),
        pytest.param(np.repeat([900, 910], 500), 900, id="an offset"),
        pytest.param(np.repeat([-10, 0, 1], [20, 380, 600]), 0, id="a rare penalty"),
        pytest.param(np.random.default_rng(0).normal(5, 1, 1000), None, id="a reward model"),
        pytest.param(np.ones(10), None, id="all alike"),
    ],
)
def test_the_bottom_of_a_scale_is_where_low_scores_pile_up(scores, bottom):
    assert bottom_of(scores) == bottom


def test_lengths_grow_geometrically():
    assert lengths_up_to(20) == [1, 2, 3, 4, 6, 8, 11, 16, 20]
