"""What must hold of a score, whatever its values. benchmarks/benchmark_rates.py measures the rates more finely."""

import math
import runpy
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from rl_gate.evidence.benchmarks import LARGEST_SCORE, Score
from rl_gate.statistics.task_scores import TaskScores
from rl_gate.statistics.thresholds import ALPHA, EXPORT_MARGIN
from support.benchmarks import MODEL, Q8, flipped, results, verdict_on

RATES = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/benchmark_rates.py"))
SAMPLED = RATES["MODELS"]["25% of tasks flip"]


def paired(before, after, lower_is_better=False):
    return TaskScores.of(Score(after), Score(before), np.arange(len(after)), lower_is_better=lower_is_better)


@pytest.mark.parametrize("model", RATES["MODELS"])
@pytest.mark.parametrize(("count", "trials"), [(1, 500), (5, 200), (30, 60)])
def test_an_unchanged_model_is_failed_or_said_to_gain_at_most_5_percent_of_the_time(model, count, trials):
    allowed = stats.binom.ppf(0.99, trials, ALPHA) / trials
    assert max(RATES["false_alarms"](RATES["MODELS"][model], count, 100, trials)) <= allowed


@pytest.mark.parametrize("flips", [0.01, 0.03, 0.05, 0.1, 0.3])
def test_that_rate_is_exact_where_few_tasks_flip(flips):
    """Summed over every way in which 60 tasks can flip."""
    chance = sum(
        stats.binom.pmf(count, 60, flips) * stats.binom.pmf(lost, count, 0.5)
        for count in range(31)
        for lost in range(count // 2, count + 1)
        if stats.binom.pmf(count, 60, flips) > 1e-5
        and paired(flipped(tasks=60), flipped(lost, count - lost, 60)).has_fallen(ALPHA)
    )
    assert chance <= ALPHA


def test_a_fall_of_the_published_size_is_found_and_one_of_the_margin_is_not_called_within_it():
    assert RATES["rate"](lambda scores: scores.has_fallen(ALPHA / 5), SAMPLED, 300, 0.11, 300) >= 0.86
    assert RATES["rate"](lambda scores: scores.possible_fall <= EXPORT_MARGIN, SAMPLED, 300, 0.05, 300) <= ALPHA


def test_the_bounds_are_students_moved_out_by_one_task():
    before, after = flipped(), flipped(25, 10)
    low, high = stats.ttest_rel(after, before).confidence_interval(1 - 2 * ALPHA)
    change = paired(before, after).change(ALPHA)
    assert (change.low, change.high) == pytest.approx((low - 1 / 200, high + 1 / 200))


@pytest.mark.parametrize("tasks", [8, 20, 200])
@pytest.mark.parametrize("alpha", [ALPHA, ALPHA / 30])
def test_losing_more_tasks_never_ends_a_fall(tasks, alpha):
    fell = [paired([1] * tasks, [0] * lost + [1] * (tasks - lost)).has_fallen(alpha) for lost in range(tasks + 1)]
    assert fell == sorted(fell)
    assert fell[-1]


@given(st.lists(st.tuples(st.integers(2, 50), st.integers(2, 50)), min_size=4, max_size=30))
def test_neither_the_unit_nor_the_direction_changes_the_answer(pairs):
    before, after = np.array(pairs, float).T
    answers = {
        paired((unit * before).tolist(), (unit * after).tolist(), unit < 0).has_fallen(ALPHA) for unit in (1, 1024, -2)
    }
    assert len(answers) == 1


NUMBERS = st.one_of(st.none(), st.sampled_from([0, 1]), st.floats(-LARGEST_SCORE, LARGEST_SCORE))


@given(
    st.lists(st.tuples(NUMBERS, NUMBERS, st.floats(0, LARGEST_SCORE)), min_size=1, max_size=12),
    st.booleans(),
    st.booleans(),
)
def test_any_scores_that_a_server_accepts_give_a_verdict_with_finite_numbers(rows, higher_is_better, is_exponential):
    *sides, weights = map(list, zip(*rows, strict=True))
    before, after = (Score(each, None, higher_is_better, None, weights, is_exponential) for each in sides)
    limits = {"math": {"margin": 0.5, "min" if higher_is_better else "max": 0.5}}
    for policy in ({}, limits):
        (row,) = verdict_on(results(MODEL, math=after), results(math=before), benchmarks=policy).benchmarks
        assert all(math.isfinite(each) for each in (row.before, row.after, row.change, row.low, row.high) if each)
    source = results(MODEL, math=before)
    export = verdict_on(results(Q8, math=after), source, earlier=[(source, results(math=after))], files=Q8)
    assert export.checkpoint.export_evidence or not export.passed
