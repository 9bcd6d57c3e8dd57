"""Name samples by their keys, and pick a few to stand for a finding."""

from collections.abc import Iterable

import numpy as np

from rl_gate.evidence.cohort import SAMPLE_KEY
from rl_gate.evidence.columns import NONE
from rl_gate.evidence.run import Evidence
from rl_gate.evidence.slices import Slice
from rl_gate.evidence.table import Array, Table
from rl_gate.verdict import MAX_EXAMPLES, SampleKey
from rl_gate_tape.events import Split

# A verdict keeps only the first few. `rl-gate samples --check` goes on to these.
_MOST_KEYS, _OF_A_GROUP = 100, 8


def key_of(samples: Table, row: int) -> SampleKey:
    island, is_eval, number, group, index = (int(samples[name][row]) for name in SAMPLE_KEY)
    split: Split = "eval" if is_eval else "train"
    return SampleKey(
        island_id=island, split=split, round=number, group_index=None if group == NONE else group, index=index
    )


def keys_of(samples: Table, rows: Array | list[int]) -> list[SampleKey]:
    return [key_of(samples, row) for row in text_first(samples, np.asarray(rows, np.int64))[:_MOST_KEYS]]


def text_first(samples: Table, rows: Array) -> Array:
    """Where only a share of the groups kept their text, those are the ones to see. The order is otherwise kept."""
    if "offset" not in samples:
        return rows
    has_text = samples["has_prompt"][rows] | samples["has_completion"][rows]
    return np.concatenate((rows[has_text], rows[~has_text]))


def rows_of(run: Evidence, keys: Iterable[SampleKey]) -> list[int]:
    """In the table of every current sample. A key that is no longer there is left out."""
    samples, rows = run.everything.samples, []
    records = {(each.island, each.eval, each.number): each for each in run.rounds}
    for key in keys:
        if record := records.get((key.island_id, key.split == "eval", key.round)):
            group = NONE if key.group_index is None else key.group_index
            matches = (samples["group"][record.rows] == np.int64(group)) & (
                samples["index"][record.rows] == np.int64(key.index)
            )
            rows += (record.first_row + np.flatnonzero(matches)).tolist()
    return rows


def examples_of(part: Slice, position: int | None, rounds: tuple[int, int] | None) -> list[SampleKey]:
    """For a finding on a slice that names none: its samples in the eval on that line, or its last in those rounds."""
    for samples in (each.cohort.samples for each in part.evals if each.position == position):
        return keys_of(samples, np.arange(samples.size))
    numbers, (first, last) = part.training.samples["round"], rounds or (-np.inf, np.inf)
    return keys_of(part.training.samples, np.flatnonzero((numbers >= first) & (numbers <= last))[::-1])


def examples_near(run: Evidence, position: int | None, rounds: tuple[int, int] | None) -> list[SampleKey]:
    """For a finding that names none: the group on its line, or else the last groups of its rounds that have text."""
    everything, samples = run.everything, run.everything.samples
    on_the_line = np.flatnonzero(samples["position"] == np.int64(position))[:1] if position else np.zeros(0, int)
    groups = (np.searchsorted(everything.group_starts, on_the_line, side="right") - 1).tolist()
    if rounds and not (groups and (samples["eval"][on_the_line[0]] or (rounds[0] == rounds[1] and everything.grouped))):
        islands = samples["island"][on_the_line].tolist() or run.islands
        within = [
            each for island in islands for each in run.trained_rounds[island] if rounds[0] <= each.number <= rounds[1]
        ]
        spans = [np.arange(each.first_group, each.first_group + each.groups) for each in within]
        latest = everything.group_starts[np.concatenate([np.zeros(0, int), *spans])[::-1]]
        groups = everything.group_starts.searchsorted(text_first(samples, latest)[:MAX_EXAMPLES]).tolist()
    starts, sizes = everything.group_starts[groups].tolist(), everything.group_sizes[groups].tolist()
    return keys_of(
        samples,
        [row for start, size in zip(starts, sizes, strict=True) for row in range(start, start + size)[:_OF_A_GROUP]],
    )
