"""Advantages that are wrong whatever the estimator: not finite, or 0 where there is something to learn."""

import math
from functools import partial

import numpy as np

from rl_gate.checks.outcome import Kind, Outcomes, each
from rl_gate.evidence.candidate import Candidate
from rl_gate.evidence.cohort import Cohort, varies
from rl_gate.evidence.table import Array
from rl_gate.verdict import Finding
from rl_gate_tape.text import plural

_REACH = (
    "Check that the rewards reach the advantage estimator, that no clipping makes them equal, "
    "and that it has more than one sample to compare."
)
_LATE = " If it is meant to give 0 here, promote a checkpoint from before, or waive the check."


def not_finite(judged: Candidate, counts: Array, remedy: str) -> Outcomes:
    """`counts` marks the training samples to look at."""
    if not (counts & np.isinf(judged.training.samples["advantage"])).any():
        return
    cohort = judged.training.where(counts)
    groups = np.flatnonzero(cohort.count_per_group(np.isinf(cohort.samples["advantage"])))
    summary = f"{plural(len(groups), 'group has', 'groups have')} an advantage that is not finite"
    yield from each(Kind.VIOLATION, summary, groups, partial(group_finding, judged, cohort, remedy))


def only_zeros(judged: Candidate) -> Outcomes:
    """On any one island, throughout the run or its last window."""
    scored = judged.scored
    counts = scored.samples["trained"] & ~np.isnan(scored.samples["advantage"])
    if not counts.any():
        return
    is_counted = scored.count_per_group(counts) > 0
    moves = scored.count_per_group(counts & (scored.samples["advantage"] != 0)) > 0
    everything, window = np.arange(len(moves)), scored.last_window
    if len(groups := _ignored(scored, everything, is_counted, moves)):
        kind, where, remedy = Kind.VIOLATION, "", _REACH
    elif len(groups := _ignored(scored, np.sort(window.groups), is_counted, moves)):
        kind = Kind.WARNING if _mostly_won(scored)[groups].all() else Kind.VIOLATION
        where, remedy = f" in {window.words}", _REACH + _LATE
    else:
        return
    where += " on an island" if len(judged.run.islands) > 1 else ""
    summary = f"every advantage{where} is 0, although rewards vary"
    yield from each(kind, summary, groups, partial(group_finding, judged, scored, remedy))


def _ignored(scored: Cohort, groups: Array, is_counted: Array, moves: Array) -> Array:
    """Those of `groups` that had something to teach, on islands where none of them has an advantage."""
    islands = scored.of_groups("island")[groups]
    starts = np.flatnonzero(np.diff(islands, prepend=-1))

    def of_island(operation: np.ufunc, of_groups: Array) -> Array:
        return np.repeat(operation.reduceat(of_groups[groups], starts), np.diff(starts, append=len(groups)))

    is_silent = is_counted[groups] & ~of_island(np.logical_or, moves)
    if not is_silent.any():
        return groups[:0]
    # A sample that has no siblings is compared with the rest of its island.
    are_alone = of_island(np.maximum, scored.group_sizes) == 1
    differ = varies(*(of_island(extreme, scored.group_means) for extreme in (np.minimum, np.maximum)))
    ignored: Array = groups[is_silent & (scored.group_varies[groups] | are_alone & differ)]
    return ignored


def _mostly_won(scored: Cohort) -> Array:
    """Little is left to learn from such a group, and an estimator for pass@k or a clipped bonus rightly gives 0."""
    rewards = scored.samples["reward"]
    winners = scored.count_per_group(rewards == scored.per_sample(scored.per_group(np.maximum, rewards)))
    mostly: Array = scored.group_varies & (2 * winners > scored.group_sizes)
    mostly |= scored.group_successes == scored.group_sizes
    return mostly


def group_finding(judged: Candidate, cohort: Cohort, remedy: str, group: int) -> Finding:
    samples, row = cohort.samples, int(cohort.group_starts[group])
    rows, number = slice(row, row + min(int(cohort.group_sizes[group]), 8)), int(samples["round"][row])
    values = f"rewards {_listed(samples['reward'][rows])} have advantages {_listed(samples['advantage'][rows])}"
    message = f"{judged.run.name_group(samples, row)}: {values}"
    return judged.finding(message, remedy, int(samples["position"][row]), (number, number))


def _listed(values: Array) -> str:
    return ", ".join(
        "none" if math.isnan(value) else "not finite" if math.isinf(value) else f"{value:.3g}"
        for value in values.tolist()
    )
