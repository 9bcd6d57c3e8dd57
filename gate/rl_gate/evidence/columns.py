"""Turn decoded samples into columns. This is the hot path, so each field costs one pass and no more."""

import math
import struct
import zlib
from collections.abc import Sequence
from typing import Any, get_args

import numpy as np

from rl_gate.evidence.summary import MAX_PARTS
from rl_gate.evidence.table import NONE, NULL_PART, PART, Array, Table
from rl_gate_tape.events import Status
from rl_gate_tape.text import ELLIPSIS

STATUSES: tuple[Status, ...] = get_args(Status)
# What `add_common` reads. `add_rare` reads the rest of a sample's fields.
COMMON_FIELDS = ("island_id", "policy_version", "round", "group_index", "index", "task_id", "reward", "success")

_ERROR_CHARS = 160
_LARGEST_PART = float(np.finfo(np.float32).max)


class MissingField(Exception):
    """A sample lacks `policy_version` or `index`."""


def add_common(table: Table, samples: Sequence[Any]) -> None:
    columns = table.columns
    try:
        columns["version"] = _packed([sample.policy_version for sample in samples], "q")
        columns["index"] = _packed([sample.index for sample in samples], "q")
    except struct.error:
        raise MissingField from None
    columns["round"] = _numbers([sample.round for sample in samples], "q", columns["version"])
    columns["group"] = _numbers([sample.group_index for sample in samples], "q", NONE)
    columns["reward"] = _numbers([sample.reward for sample in samples], "d", math.nan)
    columns["success"] = _numbers([sample.success for sample in samples], "b", NONE)
    if any(islands := [sample.island_id for sample in samples]):
        columns["island"] = _packed(islands, "q")
    table.set_text("task", [sample.task_id for sample in samples])


def add_rare(table: Table, samples: Sequence[Any]) -> bool:
    """Returns False if the samples name too many reward parts to keep."""
    columns = table.columns
    if (values := _unless_all([sample.split for sample in samples], "train")) is not None:
        columns["eval"] = _packed([split == "eval" for split in values], "?")
    if (values := _unless_all([sample.status for sample in samples], "ok")) is not None:
        columns["status"] = _packed(list(map(STATUSES.index, values)), "b")
    if (values := _unless_all([sample.trained for sample in samples], True)) is not None:
        columns["untrained"] = ~_packed(values, "?")
    if (values := _unless_all([sample.length for sample in samples], None)) is not None:
        columns["length"] = _numbers(values, "q", NONE)
    if (values := _unless_all([sample.truncated for sample in samples], None)) is not None:
        columns["truncated"] = _numbers(values, "b", NONE)
    if (values := _unless_all([sample.advantage for sample in samples], None)) is not None:
        # NaN stands for "not recorded", so every recorded value that is not finite becomes infinity.
        advantages = [math.inf if type(value) is str or value != value else value for value in values]
        columns["advantage"] = _numbers(advantages, "d", math.nan)
    if (values := _unless_all([sample.completion_hash for sample in samples], None)) is not None:
        # Only siblings are compared, so 31 bits are plenty.
        hashes = [NONE if text is None else zlib.crc32(text.encode(errors="replace")) >> 1 for text in values]
        columns["completion"] = _packed(hashes, "i")
    if (values := _unless_all([sample.error for sample in samples], None)) is not None:
        errors = [text[:_ERROR_CHARS] + ELLIPSIS if text and len(text) > _ERROR_CHARS else text for text in values]
        table.set_text("error", errors)
    if (values := _unless_all([sample.parts for sample in samples], None)) is not None:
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
    return None if values[0] == default and values.count(default) == len(values) else values


def _packed(values: list[Any], code: str) -> Array:
    # About twice as fast as np.array or np.fromiter.
    return np.frombuffer(struct.Struct(f"{len(values)}{code}").pack(*values), code)


def _numbers(values: list[Any], code: str, for_none: float | Array) -> Array:
    if _unless_all(values, None) is None:
        return np.full(len(values), for_none, code)
    try:
        return _packed(values, code)
    except struct.error:
        present = _packed([value is not None for value in values], "?")
        return np.where(present, _packed([value or 0 for value in values], code), for_none).astype(code)
