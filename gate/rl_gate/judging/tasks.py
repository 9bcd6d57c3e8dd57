"""Which tasks got worse: each task's score when it was first seen, and when it was last."""

from difflib import get_close_matches
from typing import NamedTuple

import numpy as np

from rl_gate.checks.objective import in_words, listed
from rl_gate.evidence.candidate import Candidate
from rl_gate.evidence.cohort import is_scored
from rl_gate.evidence.columns import NONE
from rl_gate.evidence.slices import NO_DOMAIN
from rl_gate.evidence.table import PART, Array, Table
from rl_gate.verdict import TaskChange, TaskList
from rl_gate_tape.privacy import task_label
from rl_gate_tape.text import printable, quote

DEFAULT_TASKS = 20
# A task that is trained on again and again is scored on this share of its time, at either end.
_END_SHARE = 0.25


class _Changes(NamedTuple):
    rows: Array  # a sample of each task
    before: Array
    after: Array
    samples: Array


def task_changes(
    judged: Candidate, objective: str | None = None, *, domain: str | None = None, limit: int = DEFAULT_TASKS
) -> TaskList:
    """From the evals, if two versions were evaluated on one task. Or else from training."""
    sources = (("eval", judged.all_evals, "version", 0.0), ("training", judged.scored, "round", _END_SHARE))
    for split, cohort, clock, end_share in sources:
        samples = cohort.samples
        if not cohort.size or "task" not in samples:
            continue
        starts, wanted = _stretches(samples, clock, domain)
        if not wanted.any():
            continue
        score, totals, counts = _scores(samples, objective, starts, wanted)
        known = counts > 0
        changes = _changes(samples, starts[wanted][known], totals[known], counts[known], clock, end_share)
        if len(changes.rows):
            return _listed(samples, changes, f"{split} {in_words(score)}", limit)
    return TaskList()


def domain_codes(samples: Table, name: str) -> list[int]:
    """A domain can be named as it was recorded, or as a report spells it."""
    names = samples.texts.get("domain", ())
    if name in names:
        return [names.index(name)]
    return [NONE] if name == NO_DOMAIN else [at for at, each in enumerate(names) if printable(each) == name]


def why_unknown(samples: Table, domain: str) -> str | None:
    """A misspelt domain must not read as one in which nothing fell."""
    if domain_codes(samples, domain):
        return None
    if not (names := samples.texts.get("domain")):
        return "this run records no domains. Give its data set a column `domain`, or pass domain= when recording."
    nearest = get_close_matches(domain[:200], [name for name in names if len(name) <= 200], 1)
    return f"this run has no domain {quote(domain)}. It has {listed(list(dict.fromkeys([*nearest, *sorted(names)])))}."


def _stretches(samples: Table, clock: str, domain: str | None) -> tuple[Array, Array]:
    """The first row of each run of one task at one time, and whether it is wanted: its task must have several."""
    starts = np.flatnonzero(samples.changes("domain", "task", clock))
    tasks = samples["task"][starts].astype(np.int64)
    wanted = (tasks != NONE) & (np.bincount(tasks + 1)[tasks + 1] > 1)
    if domain is not None:
        wanted &= np.isin(samples["domain"][starts], domain_codes(samples, domain))
    return starts, wanted


def _scores(samples: Table, objective: str | None, starts: Array, wanted: Array) -> tuple[str, Array, Array]:
    """The score's name, and each wanted stretch's sum and count of it. Success means the same in every domain."""
    named = {None: "success", "success": "success", "reward": "reward"}.get(objective, f"{PART}{objective}")
    scored = is_scored(samples)

    def summed(values: Array) -> Array:
        return np.add.reduceat(values, starts, dtype=np.int32 if values.itemsize == 1 else float)[wanted]

    column = samples[named]
    known = scored & (np.isfinite(column) if column.dtype.kind == "f" else column != NONE)
    counts = summed(known)
    # A domain that records no such score must not drop out of the list.
    if not counts.any() or (objective is None and ((counts == 0) & (summed(scored) > 0)).any()):
        named, column, known, counts = "reward", samples["reward"], scored, summed(scored)
    return named, summed(column if known.all() else np.where(known, column, 0)), counts


def _changes(samples: Table, starts: Array, totals: Array, counts: Array, clock: str, end_share: float) -> _Changes:
    keys = samples["task"][starts].astype(np.int64) << 32 | samples["domain"][starts].astype(np.int64) + 1
    _, firsts, tasks = np.unique(keys, return_index=True, return_inverse=True)
    times = samples[clock][starts].astype(np.int64)
    first, last = times[firsts], times[firsts]
    np.minimum.at(first, tasks, times)
    np.maximum.at(last, tasks, times)
    reach = ((last - first) * end_share)[tasks]
    before, after = (
        np.bincount(tasks, totals * end) / np.bincount(tasks, counts * end)
        for end in (times - first[tasks] <= reach, last[tasks] - times <= reach)
    )
    came_again = first < last
    return _Changes(*(each[came_again] for each in (starts[firsts], before, after, np.bincount(tasks, counts))))


def _listed(samples: Table, changes: _Changes, scored_on: str, limit: int) -> TaskList:
    before, after = changes.before, changes.after
    change = np.where(np.isclose(after, before, rtol=1e-9, atol=0), 0, after - before)
    # Of two equal falls, the likelier to be real is in the domain that did worse, or else has more samples.
    domains = samples["domain"][changes.rows].astype(np.int64) + 1
    of_its_domain = np.bincount(domains, change)[domains] / np.bincount(domains)[domains]
    worst = np.lexsort((-changes.samples, of_its_domain, change))[:limit]
    tasks = [
        TaskChange(
            task_id=task_label(samples.text("task", row) or ""),
            domain=(domain := samples.text("domain", row)) and printable(domain),
            before=before[at],
            after=after[at],
        )
        for at, row in zip(worst.tolist(), changes.rows[worst].tolist(), strict=True)
    ]
    counts = {"total": len(change), "fell": int((change < 0).sum()), "rose": int((change > 0).sum())}
    return TaskList(tasks=tasks, scored_on=scored_on, **counts)
