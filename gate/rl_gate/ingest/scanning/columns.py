"""Turn decoded samples into columns. This is the hot path, so each field costs one pass and no more."""

import math
import operator
import struct
import zlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import reduce
from itertools import chain, repeat
from typing import Any

import numpy as np
from msgspec.structs import astuple

from rl_gate.evidence.columns import FIELDS, NONE, SampleField
from rl_gate.evidence.table import NULL_PART, Array, Codebook, Table
from rl_gate.ingest.summary import MAX_NAMES
from rl_gate_tape.events import Column
from rl_gate_tape.text import cut_in_the_middle

_MESSAGE_CHARS = 160
_LARGEST_SCORE = float(np.finfo(np.float32).max)


class TooManyNames(Exception):
    pass


class ColumnMaker:
    """One for each scan, so that its blocks number their labels alike."""

    def __init__(self) -> None:
        self._codebooks: dict[str, Codebook] = defaultdict(Codebook)

    def table_of(self, samples: Sequence[Any], positions: Array) -> tuple[Table, frozenset[str]]:
        """`samples` are structs of one type. Also gives the maps, by prefix, that have too many names to keep."""
        keys = samples[0].__struct_fields__
        # Slicing one flat list is as fast as a comprehension spelt out for each field, and `attrgetter` is not.
        flat: list[Any] = reduce(operator.iadd, map(astuple, samples), [])
        table, overfull = Table(len(samples), {"position": positions}), set()
        for field in FIELDS.values():
            if (column := field.column) is None:
                continue
            values = flat[keys.index(field.key) :: len(keys)] if field.key in keys else None
            if values is not None and not _all_equal(values, field.default):
                try:
                    table = self._with_field(table, field, column, values)
                except TooManyNames:
                    overfull.add(column.name)
            elif column.falls_back_to:
                table = table.with_column(column.name, table[column.falls_back_to])
        return table, frozenset(overfull)

    def with_field(self, table: Table, key: str, values: Sequence[Any]) -> Table:
        """For a table of samples, whose values come by the column."""
        field = FIELDS[key]
        assert field.column is not None
        return self._with_field(table, field, field.column, list(values))

    def with_labels(self, table: Table, labels: Mapping[str, Sequence[Any]]) -> Table:
        for name, values in labels.items():
            table = table.with_text(name, values, self._codebooks[name])
        return table

    def _with_field(self, table: Table, field: SampleField, column: Column, values: list[Any]) -> Table:
        match column.storage:
            case "label":
                return table.with_text(column.name, values, self._codebooks[column.name])
            case "message":
                return table.with_text(
                    column.name, [text and cut_in_the_middle(text, _MESSAGE_CHARS) for text in values]
                )
            case "scores":
                return Table(table.size, {**table.columns, **_scores(column.name, values)}, table.texts)
            case "metrics":
                known = [each and {name: it for name, it in each.items() if it is not None} for each in values]
                return Table(table.size, {**table.columns, **_scores(column.name, known)}, table.texts)
            case "whole":
                stored = _numbers(values, "q", table[column.falls_back_to] if column.falls_back_to else NONE)
            case "number":
                stored = _numbers(values, "d", math.nan)
            case "metric":
                # NaN stands for "not recorded", so every recorded value that is not finite becomes infinity.
                stored = _numbers([math.inf if type(it) is str or it != it else it for it in values], "d", math.nan)
            case "flag":
                stored = _numbers(values, field.column_default.dtype.char, NONE)
            case "presence":
                stored = np.frombuffer(bytes(map(operator.is_not, values, repeat(None))), bool)
            case "choice":
                stored = _packed(list(map(field.choices.index, values)), field.column_default.dtype.char)
            case "hash":
                # Only equality matters, and a rare collision does no harm, so 31 bits are plenty.
                hashes = [NONE if it is None else zlib.crc32(it.encode(errors="replace")) >> 1 for it in values]
                stored = _packed(hashes, "i")
        return table.with_column(column.name, stored)


def _scores(prefix: str, values: list[dict[str, float | None] | None]) -> dict[str, Array]:
    maps = [each or {} for each in values]
    names = Codebook()
    codes = names.codes(list(chain.from_iterable(maps)))
    if len(names.texts) > MAX_NAMES:
        raise TooManyNames
    rows = np.repeat(np.arange(len(maps)), list(map(len, maps)))
    scores = np.fromiter(chain.from_iterable(map(dict.values, maps)), float, len(codes))
    columns = np.full((len(names.texts), len(maps)), math.nan, np.float32)
    columns[codes, rows] = as_stored_scores(scores)
    return {prefix + name: column for name, column in zip(names.texts, columns, strict=True)}


def as_stored_scores(scores: Array) -> Array:
    return np.where(np.isfinite(scores), scores.clip(-_LARGEST_SCORE, _LARGEST_SCORE), NULL_PART).astype(np.float32)


def _all_equal(values: list[Any], default: object) -> bool:
    return bool(values[0] == default == values[-1]) and values.count(default) == len(values)


def _packed(values: list[Any], code: str) -> Array:
    # About twice as fast as np.array or np.fromiter.
    return np.frombuffer(struct.Struct(f"{len(values)}{code}").pack(*values), code)


def _numbers(values: list[Any], code: str, for_none: float | Array) -> Array:
    try:
        return _packed(values, code)
    except struct.error:
        present = _packed([value is not None for value in values], "?")
        return np.where(present, _packed([value or 0 for value in values], code), for_none).astype(code)
