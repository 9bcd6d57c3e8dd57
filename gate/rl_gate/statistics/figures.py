"""The run's figures for the verdict: totals, the series over time, and the worst tasks."""

import math
from collections.abc import Sequence

import numpy as np

from rl_gate.evidence.candidate import Candidate
from rl_gate.evidence.cohort import Cohort, is_scored
from rl_gate.evidence.fields import NONE
from rl_gate.evidence.rounds import RoundRecord
from rl_gate.evidence.table import PART, Array
from rl_gate.statistics.intervals import pass_at_k
from rl_gate.verdict import Series, Stats, TaskScore
from rl_gate_tape.text import shorten

MAX_POINTS = 200
MAX_CHARTED_PARTS = 12
WORST_TASKS = 10


def stats_of(judged: Candidate) -> Stats:
    scored = judged.scored
    rewards, successes = scored.samples["reward"], int(scored.group_successes.sum())
    advantages = scored.per_sample(scored.group_means)
    np.subtract(rewards, advantages, out=advantages)
    advantage_abs_sum = float(np.abs(advantages, out=advantages).sum())
    del advantages
    return Stats(
        samples=scored.size,
        groups=len(scored.group_starts) if scored.grouped else 0,
        rounds=len(scored.round_numbers),
        reward_sum=float(rewards.sum()),
        reward_mean=float(rewards.mean()) if scored.size else None,
        reward_std=float(rewards.std()) if scored.size else None,
        success_count=successes,
        advantage_abs_sum=advantage_abs_sum,
        success_rate=successes / scored.size if scored.has_success else None,
        varying_groups=int(scored.group_varies.sum()),
        unscored=judged.training.size - scored.size,
        eval_samples=sum(each.samples for rounds in judged.evals for each in rounds),
        islands=len(judged.run.islands),
        pass_at_k=_pass_at_k(scored) if scored.grouped and scored.has_success else {},
    )


def _pass_at_k(scored: Cohort) -> dict[str, float]:
    """For each power of two that the usual group reaches, over the groups that are large enough."""
    sizes = scored.group_sizes
    base = int(sizes.max()) + 1
    kinds, counts = np.unique(sizes * base + scored.group_successes, return_counts=True)
    tallies = [(*divmod(kind, base), count) for kind, count in zip(kinds.tolist(), counts.tolist(), strict=True)]
    usual = max(tallies, key=lambda tally: tally[2])[0]
    result = {}
    for k in (2**power for power in range(min(usual, 1024).bit_length())):
        rates, weights = zip(*((pass_at_k(n, c, k), count) for n, c, count in tallies if n >= k), strict=True)
        result[str(k)] = float(np.average(rates, weights=weights))
    return result


def series_of(judged: Candidate) -> Series:
    training = judged.training
    if not training.size:
        return Series()
    point, first_rounds, last_rounds = _points(training)
    samples, scored = training.samples, is_scored(training.samples)

    def total(of_groups: Array) -> Array:
        return np.bincount(point, of_groups, len(last_rounds))

    def total_of(values: Array, counted: Array) -> Array:
        # Parts are single precision. A sum that overflows becomes a gap in the series.
        with np.errstate(over="ignore", invalid="ignore"):
            return total(training.per_group(np.add, values if counted.all() else np.where(counted, values, 0.0)))

    def mean_of(values: Array, counted: Array) -> list[float | None]:
        return _ratios(total_of(values, counted), total(training.count_per_group(counted)))

    sizes, counts = total(training.group_sizes), total(training.count_per_group(scored))
    means = total_of(samples["reward"], scored) / np.maximum(counts, 1)
    squares = training.per_sample(means[point])
    np.subtract(samples["reward"], squares, out=squares)
    variances = total_of(np.square(squares, out=squares), scored)
    del squares
    rewards = judged.scored.samples["reward"]
    parts = {name: samples[PART + name] for name in samples.parts[:MAX_CHARTED_PARTS]}
    return Series(
        first_round=first_rounds.tolist(),
        round=last_rounds.tolist(),
        episodes=[] if training.grouped else sizes.cumsum().astype(int).tolist(),
        samples=counts.astype(int).tolist(),
        unscored=(sizes - counts).astype(int).tolist(),
        reward_mean=_ratios(means * counts, counts),
        reward_std=_ratios(np.sqrt(variances * counts), counts),
        success_rate=(
            _ratios(total(training.count_per_group(scored & (samples["success"] == 1))), counts)
            if training.has_success
            else []
        ),
        success_error=_success_error(training, scored, point) if training.has_success else [],
        varying_share=_varying_share(judged.scored, last_rounds) if training.grouped else [],
        grad_norm=_metric_by_point(judged.rounds, "grad_norm", first_rounds, last_rounds),
        parts={shorten(name): mean_of(scores, np.isfinite(scores)) for name, scores in parts.items()},
        reward_range=(float(rewards.min()), float(rewards.max())) if len(rewards) else None,
        last_window=_last_window(judged, scored),
    )


def _points(training: Cohort) -> tuple[Array, Array, Array]:
    """The point that each group falls in, and each point's first and last round."""
    rounds = training.of_groups("round")
    if training.grouped:
        steps, step = training.round_numbers, np.searchsorted(training.round_numbers, rounds)
    else:
        steps, step = rounds[training.in_time_order], np.argsort(training.in_time_order)
    # A point of one episode would have no spread.
    width = math.ceil(len(steps) / MAX_POINTS) if training.grouped else math.ceil(len(steps) / (MAX_POINTS // 4))
    firsts = np.arange(0, len(steps), width)
    return step // width, steps[firsts], steps[np.minimum(firsts + width, len(steps)) - 1]


def _success_error(training: Cohort, scored: Array, point: Array) -> list[float | None]:
    """A group counts as one draw, as its samples share a task."""
    sizes = training.count_per_group(scored)
    rates = training.count_per_group(scored & (training.samples["success"] == 1)) / np.maximum(sizes, 1)
    groups, sums, squares = (np.bincount(point, values) for values in (sizes > 0, rates, rates**2))
    deviations = np.maximum(squares - sums**2 / np.maximum(groups, 1), 0)
    pairs = groups * (groups - 1)
    return _ratios(np.sqrt(deviations * pairs), pairs)


def _last_window(judged: Candidate, scored: Array) -> tuple[int, int] | None:
    if not judged.scored.windows:
        return None
    window = judged.scored.last_window
    if judged.training.grouped:
        return window.rounds
    # The axis counts unscored episodes too, and a window does not.
    episodes = np.flatnonzero(scored[judged.training.in_time_order])
    return int(episodes[-len(window.groups)]) + 1, int(episodes[-1]) + 1


def _varying_share(scored: Cohort, last_rounds: Array) -> list[float | None]:
    point = np.searchsorted(last_rounds, scored.of_groups("round"))
    return _ratios(
        np.bincount(point, scored.group_varies, len(last_rounds)), np.bincount(point, None, len(last_rounds))
    )


def _metric_by_point(rounds: Sequence[RoundRecord], name: str, firsts: Array, lasts: Array) -> list[float | None]:
    readings = sorted((each.number, each.readings[name][0]) for each in rounds if name in each.readings)
    if not readings:
        return []
    numbers, values = (np.array(column) for column in zip(*readings, strict=True))
    numbers, values = numbers[np.isfinite(values)], values[np.isfinite(values)]
    spans = zip(np.searchsorted(numbers, firsts), np.searchsorted(numbers, lasts, side="right"), strict=True)
    inside = [values[start:end] for start, end in spans]
    return _ratios(np.array([each.sum() for each in inside]), np.array([len(each) for each in inside]))


def _ratios(totals: Array, counts: Array) -> list[float | None]:
    """To six figures, which keeps a verdict small."""
    pairs = zip(totals.tolist(), counts.tolist(), strict=True)
    return [float(f"{total / count:.6g}") if count and math.isfinite(total) else None for total, count in pairs]


def worst_tasks_of(scored: Cohort) -> list[TaskScore]:
    tasks = scored.of_groups("task")
    named = tasks != NONE
    if not named.any():
        return []
    tasks, sizes = tasks[named], scored.group_sizes[named]
    counts, successes = np.bincount(tasks, sizes), np.bincount(tasks, scored.group_successes[named])
    seen = np.flatnonzero(counts)
    means = np.bincount(tasks, scored.group_means[named] * sizes)[seen] / counts[seen]
    return [
        TaskScore(
            task_id=shorten(scored.samples.texts["task"][seen[rank]], 80),
            samples=int(counts[seen[rank]]),
            reward_mean=float(means[rank]),
            success_rate=float(successes[seen[rank]] / counts[seen[rank]]) if scored.has_success else None,
        )
        for rank in np.lexsort((-counts[seen], means))[:WORST_TASKS]
    ]
