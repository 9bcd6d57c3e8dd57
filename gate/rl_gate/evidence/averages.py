"""The series of a run that is known only by the averages of its steps, and what its reward parts seem to be."""

import re
from collections.abc import Mapping
from types import MappingProxyType

import numpy as np

from rl_gate.evidence.parts import PartRole, part_roles
from rl_gate.evidence.series import EVAL, SCORE, RoundSeries
from rl_gate.evidence.table import PART, Array, Table

__all__ = ["EVAL", "OF_ANOTHER_JOB", "OF_A_BATCH", "OTHER_SCORES", "SCORE", "eval_of", "other_scores", "roles_of_means"]

OF_A_BATCH = ("flat_groups", "reward_std", "batch_spread")  # the series that say how a step's own rewards varied
OF_ANOTHER_JOB = "If that file is of another job, move it away."
OTHER_SCORES = "If it is no score of this run, list those that are, or none, with --metric scores=KEY,KEY."

# The means of a pass-or-fail part lie on a grid of at most this many steps, each within this share of a step.
_MOST_LEVELS, _OFF_THE_GRID = 900, 0.1
# A log's rounding splits one level into several, which are closer than this share of the highest.
_SAME_LEVEL = 5e-4
_ACCURACY = re.compile(r"(?i)accuracy|(?<![a-z])(?:acc|correct|correctness|success)(?![a-z])")
_FEWEST_ROUNDS_TO_FIT = 10


def eval_of(name: str) -> str:
    """The series of a quantity's evals. A log's main eval stands for the reward, whatever it measures."""
    return EVAL if name == "reward" else f"{EVAL}:{name}"


def other_scores(series: RoundSeries) -> list[str]:
    """Those of a log that are not known to be the run's. They can speak against it, and never for it."""
    names = (name.removeprefix(f"{EVAL}:") for name in series.given_names)
    return list(dict.fromkeys(name for name in names if name.startswith(SCORE)))


def roles_of_means(series: RoundSeries) -> Mapping[str, PartRole]:
    """A mean of a weighted sum is the weighted sum of the means, so weights are fitted as they are to samples."""
    reward, columns = series.curve("reward"), {}
    if reward is None:
        return MappingProxyType({})
    for name in series.names:
        if name.startswith(PART) and (curve := series.curve(name)):
            _, ours, theirs = np.intersect1d(reward.rounds, curve.rounds, assume_unique=True, return_indices=True)
            columns[name] = np.full(len(reward), np.nan)
            columns[name][ours] = curve.values[theirs]
    fitted = part_roles(Table(len(reward), {"reward": reward.values, "round": np.zeros(len(reward), int), **columns}))
    is_known = len(reward) >= _FEWEST_ROUNDS_TO_FIT + len(columns)
    return MappingProxyType(
        {
            name: role._replace(
                is_pass_fail=_counts_passes(columns[PART + name]) or _is_an_accuracy(name, columns[PART + name]),
                direction=role.direction if is_known else None,
                weight=role.weight if is_known else None,
                lowest=0.0,
            )
            for name, role in fitted.items()
        }
    )


def _is_an_accuracy(name: str, means: Array) -> bool:
    """The means of a large batch are too fine for their step to show, so the part's name has to tell."""
    return bool(_ACCURACY.search(name)) and not ((means < 0) | (means > 1)).any()


def _counts_passes(means: Array) -> bool:
    """The means of a part that is 0 or one positive value are multiples of one step. A shaped one's are not."""
    levels = np.unique(np.append(means[np.isfinite(means)], 0))
    if levels[0] < 0 or len(levels) < 2:
        return False
    smallest = float(np.diff(levels)[np.diff(levels) > _SAME_LEVEL * levels[-1]].min(initial=levels[-1]))
    # The smallest gap that was seen may be several steps.
    for count in (round(levels[-1] / smallest * parts) for parts in (1, 2, 3, 4)):
        multiples = levels / levels[-1] * count
        if count <= _MOST_LEVELS and np.abs(multiples - multiples.round()).max() < _OFF_THE_GRID:
            return True
    return False
