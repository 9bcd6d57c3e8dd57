import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from rl_gate.statistics.falls import Limits, final_fall, passing_fall
from rl_gate.statistics.stretches import Drift, chance_of_split
from rl_gate.statistics.trends import trend_of_points

curves = st.lists(st.tuples(st.floats(-1e100, 1e100), st.integers(1, 40)), min_size=1, max_size=8).map(
    lambda steps: np.repeat(*map(np.array, zip(*steps, strict=True)))
)


@given(st.integers(1, 30), st.integers(1, 300), st.data())
def test_the_chance_of_a_split_is_never_understated(tail, other, data):
    tail_lows, other_lows = data.draw(st.integers(0, tail)), data.draw(st.integers(0, other))
    exact = stats.hypergeom.sf(tail_lows - 1, tail + other, tail_lows + other_lows, tail)
    chance = chance_of_split(tail_lows, tail, other_lows, other)
    assert chance >= exact * (1 - 1e-9)
    assert exact > 1e-3 or chance <= 1.2 * exact


@given(curves, st.sampled_from([None, 0.0]))
def test_a_fall_lies_inside_its_curve_and_goes_down(values, lowest):
    passing = passing_fall(values, Limits(lowest=lowest))
    for fall in filter(None, [final_fall(values, Limits(lowest=lowest)), passing and passing[0]]):
        assert 0 <= fall.best[0] < fall.best[1] <= fall.began < len(values)
        assert fall.low < fall.high


@given(curves)
def test_a_curve_that_never_goes_down_has_no_fall_and_no_loss(values):
    rising = np.sort(values)
    assert final_fall(rising, Limits()) is None
    assert len(rising) < 10 or trend_of_points(rising, 0.05).gain.high >= 0


@given(st.integers(0, 1000), st.sampled_from([1e-6, 1.0, 1e6]))
def test_the_unit_of_the_reward_does_not_matter(seed, unit):
    values = np.repeat([1.0, 5.0, 1.5], [30, 150, 20]) + np.random.default_rng(seed).normal(0, 0.3, 200)
    assert final_fall(values * unit, Limits()).began == final_fall(values, Limits()).began == 180


@pytest.mark.parametrize("memory", [0.0, 0.9])
def test_drift_is_what_correlation_adds_to_the_variance_of_a_mean(memory):
    values = np.random.default_rng(0).normal(size=4000)
    for at in range(1, len(values)):
        values[at] += memory * values[at - 1]
    added = values.reshape(-1, 40).mean(axis=1).var() - values.var() / 40
    assert 0.7 * added - 0.02 <= Drift(values).variance(40) <= 2.5 * max(added, 0) + 0.02
