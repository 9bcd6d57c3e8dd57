"""What the harnesses' readers share: from tries to one score for each task, and settings that can be compared."""

import math
import re
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from rl_gate.evidence.benchmarks import LARGEST_SCORE, Benchmark, Score, setting
from rl_gate_tape.errors import InputError

MAX_SCORES = 1000  # of one benchmark
# Harnesses round their totals, or sum them in float32.
_TOLERANCE = 1e-4
_MEMORY_ADDRESS = re.compile(rb" at 0x[0-9a-fA-F]+")

Numbers = NDArray[np.float64]


class Evaluation(NamedTuple):
    """One benchmark, run once on one model."""

    name: str
    model: str | None
    benchmark: Benchmark


class Tries:
    """Which task each try belongs to."""

    def __init__(self, task_of_each: list[str]) -> None:
        self.tasks = task_of_each
        self._positions: NDArray[np.intp] | None = None
        if len(set(task_of_each)) < len(task_of_each):
            seen: dict[str, int] = {}
            self._positions = np.array([seen.setdefault(task, len(seen)) for task in task_of_each])
            self.tasks = list(seen)

    def as_settings(self) -> dict[str, Any]:
        """A harness that writes no row for a try that failed would be scored on the tries that survived."""
        if self._positions is None:
            return {"tries": 1}
        counts = np.bincount(self._positions)
        usual = int(np.median(counts))
        short = sorted((self.tasks[at], int(counts[at])) for at in np.flatnonzero(counts < usual).tolist())
        return {"tries": usual, "which tasks lack rows (a try that failed needs one, with null)": short}

    def score(self, values: Sequence[float | None]) -> Score:
        """None stands for a try with no valid score."""
        tries = numbers(values)
        if self._positions is None:
            return Score(listed(tries))
        failed = np.isnan(tries)
        counts, errors = np.bincount(self._positions), np.bincount(self._positions, failed)
        with np.errstate(invalid="ignore"):
            means = np.bincount(self._positions, np.where(failed, 0, tries)) / (counts - errors)
        return Score(listed(means), errors=(errors / counts).tolist() if failed.any() else None)


def numbers(values: Sequence[Any] | Numbers) -> Numbers:
    """With NaN for whatever is no usable score."""
    array = np.array(values, dtype=np.float64)
    array[np.abs(array) > LARGEST_SCORE] = np.nan
    return array


def listed(values: Numbers) -> list[float | None]:
    result: list[float | None] = values.tolist()
    for position in np.flatnonzero(~(np.abs(values) <= LARGEST_SCORE)).tolist():
        result[position] = None
    return result


def usable(total: object) -> float | None:
    return float(total) if isinstance(total, int | float) and abs(total) <= LARGEST_SCORE else None


def total_of(values: Numbers, weights: Numbers | None = None) -> float:
    """As a harness has it, which leaves out the tasks that have no score."""
    valid = ~np.isnan(values)
    shares = valid if weights is None else valid * weights
    return float((np.where(valid, values, 0) * shares).sum() / (shares.sum() or 1))


def share_guessed(answers: Sequence[Hashable], choices: Sequence[int]) -> float | None:
    """What always giving the commonest answer solves, or picking among each task's choices if that solves more.

    None if the tasks have no answers of their own, as where code grades them.
    """
    counts = Counter(answers)
    at_random = sum(1 / each for each in choices if each) / (len(answers) or 1)
    return max(max(counts.values()) / len(answers), at_random) if len(counts) > 1 else at_random or None


def with_chance(score: Score, share: float | None) -> Score:
    """For a score that is a share of the tasks, or a percentage."""
    seen = {*filter(None, score.values or ()), 1}
    if share is None or score.higher_is_better is False or min(seen) < 0 or max(seen) not in (1, 100):
        return score
    return msgspec.structs.replace(score, chance=share * max(seen))


def is_close(total: float, reported: float) -> bool:
    return math.isclose(total, reported, rel_tol=_TOLERANCE, abs_tol=_TOLERANCE)


def refuse_too_many(scores: Collection[object], place: str) -> None:
    if len(scores) > MAX_SCORES:
        raise InputError(f"{place} is over the limit of {MAX_SCORES:,} scores for one benchmark. Report fewer.")


def without(given: Mapping[str, Any], keys: Iterable[str]) -> dict[str, Any]:
    left_out = set(keys)
    return {key: value for key, value in given.items() if key not in left_out}


def settings_of(given: Mapping[str, Any]) -> dict[str, str]:
    """A table gives a setting for each of its keys, so that a finding can name the one that differs."""
    flat: dict[str, Any] = {}
    for name, value in given.items():
        flat |= {f"{name}.{key}": each for key, each in value.items()} if isinstance(value, dict) else {name: value}
    # A function is written with its address in memory, which differs from run to run.
    steady = msgspec.json.decode(_MEMORY_ADDRESS.sub(b"", msgspec.json.encode(flat)))
    return {name: setting(value) for name, value in steady.items() if value not in (None, [], {})}
