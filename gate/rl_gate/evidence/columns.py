"""Turn decoded samples into columns. This is the hot path, so each field costs one pass and no more."""

import math
import struct
import zlib
from collections.abc import Container, Sequence
from typing import Any, get_args

import numpy as np

from rl_gate.evidence.summary import MAX_PARTS
from rl_gate.evidence.table import NONE, NULL_PART, PART, Array, Codebook, Table
from rl_gate_tape.events import Status
from rl_gate_tape.text import ELLIPSIS

STATUSES: tuple[Status, ...] = get_args(Status)

_ERROR_CHARS = 160
_LARGEST_PART = float(np.finfo(np.float32).max)


def fill(table: Table, samples: Sequence[Any], fields: Container[str], tasks: Codebook) -> bool:
    """`fields` are those that the samples have. Returns False if they name too many reward parts to keep.

    Each field is spelt out, because a comprehension reads an attribute twice as fast as `attrgetter` does.
    """
    columns = table.columns
    columns["version"] = columns["round"] = _packed([it.policy_version for it in samples], "q")
    columns["index"] = _packed([it.index for it in samples], "q")
    columns["reward"] = _numbers([it.reward for it in samples], "d", math.nan)
    if "island_id" in fields and (values := _unless_all([it.island_id for it in samples], 0)):
        columns["island"] = _packed(values, "q")
    if "round" in fields and (values := _unless_all([it.round for it in samples], None)):
        columns["round"] = _numbers(values, "q", columns["version"])
    if "group_index" in fields and (values := _unless_all([it.group_index for it in samples], None)):
        columns["group"] = _numbers(values, "q", NONE)
    if "task_id" in fields:
        table.set_text("task", [it.task_id for it in samples], tasks)
    if "success" in fields and (values := _unless_all([it.success for it in samples], None)):
        columns["success"] = _numbers(values, "b", NONE)
    if "split" in fields and (values := _unless_all([it.split for it in samples], "train")):
        columns["eval"] = _packed([split == "eval" for split in values], "?")
    if "status" in fields and (values := _unless_all([it.status for it in samples], "ok")):
        columns["status"] = _packed(list(map(STATUSES.index, values)), "b")
    if "trained" in fields and (values := _unless_all([it.trained for it in samples], True)):
        columns["untrained"] = ~_packed(values, "?")
    if "length" in fields and (values := _unless_all([it.length for it in samples], None)):
        columns["length"] = _numbers(values, "q", NONE)
    if "truncated" in fields and (values := _unless_all([it.truncated for it in samples], None)):
        columns["truncated"] = _numbers(values, "b", NONE)
    if "advantage" in fields and (values := _unless_all([it.advantage for it in samples], None)):
        # NaN stands for "not recorded", so every recorded value that is not finite becomes infinity.
        advantages = [math.inf if type(value) is str or value != value else value for value in values]
        columns["advantage"] = _numbers(advantages, "d", math.nan)
    if "completion_hash" in fields and (values := _unless_all([it.completion_hash for it in samples], None)):
        # Only siblings are compared, so 31 bits are plenty.
        hashes = [NONE if text is None else zlib.crc32(text.encode(errors="replace")) >> 1 for text in values]
        columns["completion"] = _packed(hashes, "i")
    if "error" in fields and (values := _unless_all([it.error for it in samples], None)):
        errors = [text[:_ERROR_CHARS] + ELLIPSIS if text and len(text) > _ERROR_CHARS else text for text in values]
        table.set_text("error", errors)
    if "parts" in fields and (values := _unless_all([it.parts for it in samples], None)):
        return _add_parts(table, [parts or {} for parts in values])
    return True


def _add_parts(table: Table, parts: list[dict[str, float | None]]) -> bool:
    names = set().union(*parts)
    if len(names) > MAX_PARTS:
        return False
    for name in names:
        scores = np.array([each.get(name, 0.0) for each in parts], float)
        column = np.where(np.isfinite(scores), scores.clip(-_LARGEST_PART, _LARGEST_PART), NULL_PART)
        column[_packed([name not in each for each in parts], "?")] = math.nan
        table.columns[PART + name] = column.astype(np.float32)
    return True


def _unless_all(values: list[Any], default: object) -> list[Any] | None:
    return None if values[0] == default == values[-1] and values.count(default) == len(values) else values


def _packed(values: list[Any], code: str) -> Array:
    # About twice as fast as np.array or np.fromiter.
    return np.frombuffer(struct.Struct(f"{len(values)}{code}").pack(*values), code)


def _numbers(values: list[Any], code: str, for_none: float | Array) -> Array:
    try:
        return _packed(values, code)
    except struct.error:
        present = _packed([value is not None for value in values], "?")
        return np.where(present, _packed([value or 0 for value in values], code), for_none).astype(code)
