"""Reduce scored samples to one mean reward per task or per round."""

from dataclasses import dataclass

import numpy as np

from rl_gate.evidence.cohort import Cohort
from rl_gate.evidence.fields import NONE
from rl_gate.evidence.table import Array

MIN_TASKS = 4


@dataclass(frozen=True)
class Means:
    keys: Array  # sorted
    values: Array


def means_by(keys: Array, cohort: Cohort, groups: Array | slice = slice(None)) -> Means:
    """`keys` has one entry for each of the cohort's groups."""
    distinct, which = np.unique(keys[groups], return_inverse=True)
    sizes = cohort.group_sizes[groups]
    return Means(distinct, np.bincount(which, cohort.group_means[groups] * sizes) / np.bincount(which, sizes))


def task_keys(cohort: Cohort) -> Array:
    """A group with no task is a task of its own."""
    tasks = cohort.of_groups("task").astype(np.int64)
    return np.where(tasks == NONE, -2 - np.arange(len(tasks)), tasks)


def named_task_means(cohort: Cohort) -> dict[str, float] | None:
    """By task id, to pair the evals of two runs. None unless every sample has one."""
    tasks = cohort.samples["task"]
    if not cohort.size or (tasks == NONE).any():
        return None
    codes, which = np.unique(tasks, return_inverse=True)
    means = np.bincount(which, cohort.samples["reward"]) / np.bincount(which)
    return {cohort.samples.texts["task"][code]: mean for code, mean in zip(codes.tolist(), means.tolist(), strict=True)}


def in_pairs(before: dict[str, float], after: dict[str, float]) -> tuple[Array, Array]:
    """Both must have the same tasks."""
    tasks = sorted(before)
    return np.array([before[task] for task in tasks]), np.array([after[task] for task in tasks])
