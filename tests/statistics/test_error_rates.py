"""The two promises: at most 1% of healthy runs are blocked, and at most 5% of level ones show a gain.

The runs are seeded, so a change that breaks a promise fails every time. benchmarks/error_rates.py measures the same
through the readers and all the checks.
"""

import numpy as np
import pytest

from rl_gate.evidence.evaluations import Evaluation, Scores
from rl_gate.statistics.evals import Evals
from rl_gate.statistics.falls import Limits, final_fall
from rl_gate.statistics.gains import gain_of
from rl_gate.statistics.thresholds import ALPHA
from support.curves import FALLEN, LEVEL, correlated, curve_of, groups, series_of

RUNS = 300
LEARNING = {
    "groups": lambda it: groups(it, (-1, 1)),
    "saturating": lambda it: groups(it, (0, 9)),
    "episodes that correlate at 0.9": lambda it: np.minimum(np.linspace(0, 16, 300), 8) + correlated(it, 0.9),
}


def rates(make):
    """Of falls, and of gains."""
    random = np.random.default_rng(0)
    runs = [series_of(values, 0.0 if values.ndim == 2 else None) for values in (make(random) for _ in range(RUNS))]
    return np.mean([(bool(final_fall(each, Limits())), gain_of(each, ALPHA).low > 0) for each in runs], axis=0)


@pytest.mark.parametrize("family", LEVEL)
def test_level_runs_are_seldom_blocked_and_seldom_show_a_gain(family):
    falls, gains = rates(LEVEL[family])
    assert falls <= 0.01
    assert gains <= 0.05


@pytest.mark.parametrize("family", LEARNING)
def test_learning_runs_are_seldom_blocked_and_mostly_show_their_gain(family):
    falls, gains = rates(LEARNING[family])
    assert falls <= 0.01
    assert gains >= 0.8


@pytest.mark.parametrize("family", FALLEN)
def test_fallen_runs_are_mostly_blocked_as_tapes_and_as_logs(family):
    as_a_tape, as_a_log = (rates(make)[0] for make in (FALLEN[family], lambda it: FALLEN[family](it).mean(axis=1)))
    assert as_a_tape >= 0.94
    assert as_a_log >= 0.85


@pytest.mark.parametrize(("count", "tasks", "rate"), [(2, 30, 0.5), (8, 200, 0.5), (10, 30, 0.1), (40, 30, 0.5)])
def test_a_logs_level_evals_are_seldom_blocked(count, tasks, rate):
    means = np.random.default_rng(0).binomial(tasks, rate, (RUNS, count)) / tasks
    sets = [Evals.of_means(curve_of(each, "eval")) for each in means]
    assert np.mean([bool(each.fall(Limits()) or each.below_the_first(Limits())) for each in sets]) <= 0.01


@pytest.mark.parametrize(("count", "tasks"), [(2, 2), (5, 3), (10, 30), (20, 30)])
def test_a_tapes_level_evals_are_seldom_blocked(count, tasks):
    def evals(solved):
        scores = [Scores(np.arange(tasks), each, np.ones(tasks), 0, 1) for each in solved]
        return Evals.of_scores([(Evaluation(at, at, None), each) for at, each in enumerate(scores)], 0.0)

    sets = map(evals, np.random.default_rng(0).integers(0, 2, (RUNS, count, tasks)).astype(float))
    assert np.mean([bool(each.fall(Limits()) or each.below_the_first(Limits())) for each in sets]) <= 0.01
