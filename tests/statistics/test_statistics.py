import itertools
import math
import statistics

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from rl_gate.statistics import intervals
from rl_gate.statistics.streaks import streak_limit
from support.runs import Run, episodes, judge_bytes, outcome, to_bytes

SEEDS = st.integers(0, 2**32 - 1)


@given(SEEDS, st.integers(2, 60))
def test_paired_bounds_match_scipy(seed, count):
    before, after = np.random.default_rng(seed).normal(size=(2, count))
    interval = intervals.paired(before, after)
    assert (interval.low, interval.high) == pytest.approx(
        tuple(stats.ttest_rel(after, before).confidence_interval(0.9))
    )


@given(SEEDS, st.integers(2, 60), st.integers(2, 60))
def test_welch_bounds_match_scipy(seed, few, many):
    random = np.random.default_rng(seed)
    before, after = random.normal(0, 3, few), random.normal(1, 1, many)
    interval, expected = intervals.welch(before, after), stats.ttest_ind(after, before, equal_var=False)
    assert (interval.low, interval.high) == pytest.approx(tuple(expected.confidence_interval(0.9)))


@pytest.mark.parametrize("degrees", [1, 4, 99.9, 999, 1e3, 1e7])
def test_the_t_quantile_matches_scipy(degrees):
    assert intervals.t_quantile(degrees) == pytest.approx(stats.t.ppf(0.95, degrees), rel=1e-3)


@pytest.mark.parametrize("test", [intervals.paired, intervals.welch])
def test_no_variance_decides_nothing(test):
    assert test(np.full(7, 0.1), np.full(7, 0.3)).side_of(0) is None


def test_the_padded_bound_on_a_tie():
    # Ten equal pairs and 1.5 tasks that lost the whole range: mean -0.1304, deviation 0.3525, t(10.5) 1.804.
    assert intervals.padded(np.ones(10), np.ones(10), 1.0).low == pytest.approx(
        -0.1304 - 1.804 * 0.3525 / 11.5**0.5, abs=1e-3
    )


def test_pass_at_k_is_the_share_of_draws_with_a_success():
    draws = list(itertools.combinations([True] * 2 + [False] * 6, 3))
    assert intervals.pass_at_k(8, 2, 3) == pytest.approx(sum(map(any, draws)) / len(draws))


def test_a_run_that_is_dead_from_the_start_stops_at_368_groups():
    assert [streak_limit(number, 0.01) for number in (1, 2)] == [368, 477]


REWARDS = st.floats(-1e6, 1e6) | st.sampled_from([0.0, 1.0, None])


@given(st.lists(st.lists(st.lists(REWARDS, min_size=1, max_size=5), min_size=1, max_size=4), min_size=1, max_size=4))
def test_the_statistics_match_a_naive_computation(rounds):
    events = [
        outcome(version, number, index, reward)
        for version, groups in enumerate(rounds)
        for number, group in enumerate(groups)
        for index, reward in enumerate(group)
    ]
    groups = [[reward for reward in group if reward is not None] for each in rounds for group in each]
    groups = [group for group in groups if group]
    rewards = [reward for group in groups for reward in group]
    found = judge_bytes(to_bytes(reversed(events))).stats
    assert (found.samples, found.groups, found.success_count) == (len(rewards), len(groups), rewards.count(1))
    if rewards:
        advantages = math.fsum(abs(reward - statistics.fmean(group)) for group in groups for reward in group)
        expected = (math.fsum(rewards), statistics.fmean(rewards), statistics.pstdev(rewards), advantages)
        assert (found.reward_sum, found.reward_mean, found.reward_std, found.advantage_abs_sum) == pytest.approx(
            expected, abs=1e-6
        )


def test_the_series_gives_each_rounds_figures():
    run = Run().change({"reward": None, "status": "error"}, policy_version=1, group_index=0, index=0)
    series = run.judge().series
    rewards = [[it["reward"] for it in run.find(policy_version=n) if it["reward"] is not None] for n in range(4)]
    assert (series.round, series.unscored, series.grad_norm) == ([0, 1, 2, 3], [0, 1, 0, 0], [0.5] * 4)
    assert series.reward_mean == pytest.approx(list(map(statistics.fmean, rewards)), rel=1e-5)
    assert series.reward_std == pytest.approx(list(map(statistics.pstdev, rewards)), rel=1e-5)


@pytest.mark.parametrize("run", [Run(450, 1, 2), episodes(range(1001))], ids=["grouped", "episodes"])
def test_a_long_runs_series_is_bounded_and_loses_nothing(run):
    verdict = run.judge()
    assert (len(verdict.series.round) <= 200, sum(verdict.series.samples)) == (True, verdict.stats.samples)


def test_the_worst_task_comes_first():
    worst = Run().change({"reward": -1.0}, policy_version=2, group_index=1).judge().worst_tasks[0]
    assert (worst.task_id, worst.samples, worst.reward_mean) == ("t2-1", 4, -1.0)


def test_large_differences_are_written_without_an_exponent():
    assert str(intervals.Interval(1052.4, -0.07921, 999.7, 5, 1.0)) == "+1,052 (bounds -0.0792 to +1,000)"
