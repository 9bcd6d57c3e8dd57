"""What must hold of any curve, then the edges of each rule."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from rl_gate.statistics.falls import (
    Limits,
    chance_of_a_streak,
    fall_at_the_end,
    final_fall,
    onset,
    passing_fall,
    wipeout,
)
from rl_gate.statistics.gains import gain_of
from rl_gate.statistics.noise import Noise
from rl_gate.statistics.series import Series
from support.curves import correlated, curve_of, noisy, running_mean, series_of

STEPS = st.lists(st.tuples(st.floats(-1e100, 1e100), st.integers(5, 40)), min_size=2, max_size=8).map(
    lambda steps: np.repeat(*map(np.array, zip(*steps, strict=True)))
)
LEVELS = st.lists(st.integers(-500, 500), min_size=2, max_size=4)


def through(levels, deviation, seed, points=200):
    shape = np.interp(np.linspace(-0.125, 1.125, points), np.linspace(0, 1, len(levels)), levels)
    return shape + noisy([0], points, deviation, seed)


CURVES = st.builds(through, LEVELS, st.sampled_from([1, 10, 50]), st.integers(0, 1000))


def decisions(series):
    falls = final_fall(series, Limits()), passing_fall(series, Limits())
    return [fall and fall.began for fall in falls], gain_of(series, 0.05).side_of(0)


def has_fallen(values, *limits, bottom=None):
    return final_fall(series_of(values, bottom), Limits(*limits)) is not None


@given(CURVES)
def test_a_curve_is_judged_alike_as_episodes_and_as_rounds(values):
    assert decisions(Series.of(curve_of(values, "episode"))) == decisions(series_of(values))


@given(CURVES, st.sampled_from([2.0**-20, 2.0**20]))
def test_the_unit_of_the_reward_does_not_matter(values, unit):
    assert decisions(series_of(values * unit)) == decisions(series_of(values))


@pytest.mark.parametrize("correlation", [0, 0.5, 0.9])
@pytest.mark.parametrize(("seed", "length"), [(27, 3), (11, 10), (2, 17), (3, 40), (4, 60)])
def test_a_worse_end_never_gets_a_better_verdict(seed, length, correlation):
    """In small steps, through the very edge of the noise and of the limit."""
    values, end = 100 + 20 * correlated(np.random.default_rng(seed), correlation, 200), np.arange(200) >= 200 - length
    verdicts = [has_fallen(values - loss * end) for loss in range(0, 160, 8)]
    assert verdicts == sorted(verdicts)


@pytest.mark.parametrize("climb", [0, 80])
@pytest.mark.parametrize(("end", "expected"), [([250], False), ([20], False), ([250] * 2, True)])
def test_one_bad_episode_after_a_long_time_at_the_ceiling_is_no_fall(climb, end, expected):
    assert has_fallen([*np.linspace(20, 480, climb) + noisy([0], climb, 5), *[500] * 120, *end]) == expected


@pytest.mark.parametrize(("last", "expected"), [(130, False), (120, True)])
def test_one_last_point_must_be_a_crash(last, expected):
    assert has_fallen(np.append(noisy([500], 120, 2), last)) == expected


@pytest.mark.parametrize("points", [14, 20, 40, 60, 300])
def test_a_clean_rise_and_fall_is_not_taken_for_slow_noise(points):
    assert all(has_fallen(through([300, 500, 280], 3, seed, points)) for seed in range(10))


@pytest.mark.parametrize(("later", "expected"), [(100, True), (400, False)])
def test_a_dip_is_measured_against_what_the_run_reached_soon_after(later, expected):
    assert bool(passing_fall(series_of(noisy([100, 5, later], [100, 20, 880], 2)), Limits(0.75))) == expected


@given(CURVES, st.floats(0, 1), st.floats(0, 1))
def test_a_looser_limit_never_finds_more(values, one, other):
    assert has_fallen(values, min(one, other)) >= has_fallen(values, max(one, other))


@given(st.floats(0.05, 0.95))
def test_the_limit_is_the_share_that_may_be_lost(limit):
    ends = [1000 * (1 - limit) + each for each in (-5, 5)]
    assert [has_fallen(noisy([300, 1000, end], 60, 0.5), limit) for end in ends] == [True, False]


@given(STEPS, st.sampled_from([None, 0.0]))
def test_a_fall_lies_inside_its_curve_and_goes_down(values, bottom):
    series = series_of(values, bottom)
    for fall in filter(None, [final_fall(series, Limits()), passing_fall(series, Limits())]):
        assert 0 < fall.top <= fall.began < fall.end <= len(values)
        assert fall.change.low <= fall.change.value < 0


@given(STEPS)
def test_a_curve_that_never_goes_down_has_no_fall_and_no_loss(values):
    series = series_of(np.sort(values))
    assert final_fall(series, Limits()) is None
    assert gain_of(series, 0.05).side_of(0) != "below"


@given(st.integers(1, 30), st.integers(1, 300), st.data())
def test_the_chance_of_a_streak_matches_fishers_test(streak, before, data):
    lows = data.draw(st.integers(0, before))
    expected = stats.fisher_exact([[streak, 0], [lows, before - lows]], alternative="greater").pvalue
    assert chance_of_a_streak(streak, lows, before) == pytest.approx(expected)


def test_a_fall_can_be_worked_out_from_its_words():
    series = series_of(np.repeat([100.0, 40], [8, 8]), noise=Noise(25, 10_000, fluke=10))
    fall = final_fall(series, Limits())
    assert str(fall) == "from 100 in rounds 0 to 3 to 40 in rounds 8 to 15, 60% of the way down to 0"
    # 4 x 5 x sqrt(1/4 + 1/8) + 10 / 4 = 14.7
    assert fall.change.bounded() == "-60 (bounds -74.7 to -45.3; standard error 3.06, times 4, plus 2.5 for flukes)"


@pytest.mark.parametrize(
    ("levels", "bottom", "size"),
    [
        ([50, 100, 20], None, 100),
        ([-300, 100, -100], None, 400),
        ([-120, -100, -150], None, 100),
        ([95, 100, 92], 90, 10),
    ],
)
def test_what_the_loss_is_a_share_of(levels, bottom, size):
    assert final_fall(series_of(noisy(levels, 50, 0.01), bottom), Limits()).size == pytest.approx(size, rel=0.01)


def test_a_family_and_a_roughly_known_noise_both_ask_for_more():
    sure, rough = Noise(1, 1e6), Noise(1, 5)
    assert Limits().errors(sure) == pytest.approx(4)
    assert Limits().among(40).errors(sure) == pytest.approx(stats.norm.isf(stats.norm.sf(4) / 40))
    assert Limits().errors(rough) == pytest.approx(stats.t.isf(30 * stats.norm.sf(4), 5))


@pytest.mark.parametrize(("failures", "expected"), [(1, False), (2, False), (3, True)])
def test_two_failed_groups_at_the_end_can_be_flukes_as_an_earlier_one_was(failures, expected):
    assert has_fallen(np.repeat([1.0, 0, 1, 0], [50, 1, 50, failures])[:, None]) == expected


@pytest.mark.parametrize("points", [10, 24, 100])
@pytest.mark.parametrize("end", [[0.3, 0.3], [0.73, 0.43, 0.22]])
def test_two_last_points_need_not_be_a_crash(points, end):
    climb = np.minimum(np.linspace(0.1, 1.5, points - len(end)), 0.8)
    assert has_fallen(np.append(climb, end) + noisy([0], points, 0.02))


@pytest.mark.parametrize(("back", "expected"), [(2, True), (3, False)])
def test_it_takes_three_points_to_have_come_back(back, expected):
    assert has_fallen(noisy([100, 10, 100], [100, 50, back], 2)) == expected


@pytest.mark.parametrize(("lows", "streak", "expected"), [(0, 3, True), (10, 3, False), (10, 8, True), (24, 20, False)])
def test_a_wipeout_is_a_streak_that_chance_does_not_explain(lows, streak, expected):
    before = np.where(np.arange(1, 41) * lows % 40 < lows, 0, 0.8)[::-1]
    before[-1] = 0.8
    assert (wipeout(series_of(np.append(before, [0] * streak)), Limits()) is not None) == expected


@pytest.mark.parametrize("correlation", [0.5, 0.7, 0.9])
def test_slow_noise_does_not_hide_a_fall_that_is_far_larger(correlation):
    random = np.random.default_rng(0)
    assert all(has_fallen(np.repeat([12, 4], [200, 100]) + correlated(random, correlation)) for _ in range(20))


@pytest.mark.parametrize(
    "start", [[0.9, 1, 0.9, 0.7, 1, 0.9, 0.9, 0.2, 0, 0, 0, 0, 0, 0.1, 0.15], [0, 0.1, 0.6, 1, 0.9, 0.1, 0, 0, 0, 0.1]]
)
def test_the_turns_of_a_short_log_do_not_hide_a_crash(start):
    rest = 0.08 + 0.08 * np.sin(np.arange(40 - len(start)) / 2)
    assert has_fallen([*start, *rest])


@pytest.mark.parametrize("points", [10, 11, 12, 15])
def test_a_rise_and_fall_in_a_few_rows_is_no_noise(points):
    steps = [0.2, 0.8, 0.3], [3, points - 6, 3]
    assert all(has_fallen(through([0.2, 0.8, 0.3], 0.005, seed, points)) for seed in range(10))
    assert all(has_fallen(noisy(*steps, 0.02, seed)) for seed in range(10))


@given(
    st.sampled_from([10, 12, 20]),
    st.sampled_from([20, 90]),
    st.lists(st.floats(0, 500), min_size=4, max_size=4),
    st.integers(0, 1000),
)
def test_a_short_run_that_fell_cannot_pass_by_falling_further(points, start, drops, seed):
    values = noisy([start, 90, 40], [2, points - 6, 4], 1, seed)
    values[-4:] -= np.cumsum(drops)
    assert has_fallen(values)


@pytest.mark.parametrize(("end", "expected"), [(60, True), (180, False)])
def test_a_running_mean_of_unknown_length_falls_as_its_episodes_do(end, expected):
    """A real policy swings for hundreds of episodes at a time, which makes its running mean smooth."""
    at = np.linspace(0, 1, 6000)
    episodes = np.interp(at, [0, 0.3, 0.5, 0.6, 1], [-100, 200, 200, end, end]) + 60 * np.sin(150 * at)
    assert has_fallen(running_mean(np.random.default_rng(0), episodes, rows=300, episodes=20)) == expected


def test_the_turns_of_a_short_verl_run_are_not_the_luck_of_its_rounds():
    """From a real run: how many of each group's 8 answers were whole."""
    rounds = "02212202 11131401 12020111 03110210 20331313 45642633 76566758 67455577 "
    rounds += "33523843 56525331 32414214 03335210 02275632 21513622 18115104 84174255"
    whole = series_of([[int(group) / 8 for group in each] for each in rounds.split()], 0.0)
    assert fall_at_the_end(whole, 0.1, Limits().errors, across=0.5).began == 8


def test_a_log_that_repeats_its_values_can_still_fall():
    assert all(has_fallen(np.repeat(noisy([0.8, 0.3], [15, 5], 0.05, seed), 5)) for seed in range(10))


def test_a_start_above_zero_is_no_floor_for_a_curve_that_swings_around_it():
    values = correlated(np.random.default_rng(0), 0.9)
    assert not has_fallen(np.append(values[:10] - values[:10].min() + 1.5, values[10:]))


def test_a_crash_after_the_first_round_shows_in_its_groups():
    rounds = np.random.default_rng(0).normal(0, 0.02, (12, 4)) + np.array([0.3, *[0.03, 0.07] * 5, 0.03])[:, None]
    assert has_fallen(rounds)


@pytest.mark.parametrize(
    ("low", "length", "expected"), [(10, 40, (300, 340)), (30, 40, None), (10, 8, (300, 308)), (10, 4, None)]
)
def test_a_crash_in_mid_run_is_deep_and_lasts(low, length, expected):
    fall = passing_fall(series_of(noisy([100, low, 100], [300, length, 500], 2)), Limits(0.75))
    assert (fall and (fall.began, fall.end)) == expected


@pytest.mark.parametrize(
    ("rounds", "levels", "deviation", "slack"),
    [
        pytest.param([100, 200], [80, 30], 0, 0, id="a straight line"),
        pytest.param([100, 200], [80, 30], 2, 6, id="a slow sink"),
        pytest.param([100, 120], [80, 30], 2, 2, id="a quick one"),
        pytest.param([100, 101, 160, 161], [80, 55, 55, 30], 2, 0, id="two steps"),
        pytest.param([0, 100, 101], [80, 76, 30], 6, 0, id="a step after a slight drift"),
    ],
)
def test_a_fall_began_at_the_top_of_its_slope(rounds, levels, deviation, slack):
    for seed in range(10):
        values = np.interp(np.arange(200), rounds, levels) + noisy([0], 200, deviation, seed)
        assert final_fall(series_of(values), Limits()).top == pytest.approx(101, abs=slack)


def test_a_fault_began_where_it_came_to_stay():
    assert onset(np.array([0, 1, 0, 0, 1, 1, 0, 1, 1]) - 0.5) == 4


@pytest.mark.parametrize(
    ("levels", "lengths", "side"),
    [
        pytest.param([1, 5], [10, 190], "above", id="an early gain"),
        pytest.param([5, 1], [100, 100], "below", id="a loss"),
        pytest.param([5, 1, 5], [3, 60, 137], None, id="recovery from a crash"),
        pytest.param([1, 9, 1], [70, 122, 8], None, id="a gain that was lost at the very end"),
    ],
)
def test_the_gain_is_from_where_the_run_began_to_where_it_ended(levels, lengths, side):
    assert gain_of(series_of(noisy(levels, lengths, 0.3)), 0.01).side_of(0) == side
