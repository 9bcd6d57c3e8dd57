"""Some rows of a table, read a column at a time, whatever kind of file they came from."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, repeat
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rl_gate_adapters.formats.spreadsheets import PLAIN, ROUNDED_TO_ZERO, Layout
from rl_gate_tape.events import Flaw

Array = NDArray[Any]
Cells = Sequence[Any]

# An object with more keys is data, such as a count of votes, and no set of columns.
_MOST_INNER_NAMES = 64
_FLAGS = {"true": True, "yes": True, "false": False, "no": False}


@dataclass
class Rows:
    names: Sequence[str]
    read: Callable[[str], Cells]
    # For each row: its line, and where it starts and ends in the file's text. A Parquet file counts rows instead.
    places: Array
    flaws: list[tuple[int, Flaw]] = field(default_factory=list)  # each with its line, or 0 for the whole file
    layout: Layout = PLAIN
    last_line: int = 0
    is_regular: bool = True  # as a library writes rows, with nothing between them
    shared: frozenset[str] = frozenset()  # where a row held several samples: the columns that were the whole row's
    _read: dict[str, Cells] = field(default_factory=dict, init=False)

    @property
    def size(self) -> int:
        return len(self.places)

    def __getitem__(self, name: str) -> Cells:
        """None where a row lacks it. `outer/inner` is a key of the objects in the column `outer`."""
        if name not in self._read:
            outer, slash, inner = name.rpartition("/")
            if name in self.names:
                self._read[name] = self.read(name)
            elif slash:
                self._read[name] = [each.get(inner) if type(each) is dict else None for each in self[outer]]
            else:
                self._read[name] = [None] * self.size
        return self._read[name]

    def example(self, name: str) -> Any:
        return next((each for each in self[name] if each is not None and each != ""), None)

    @cached_property
    def every_name(self) -> list[str]:
        """With the keys of objects, two levels down."""
        inner = self._inside(self.names)
        return [*self.names, *inner, *self._inside(inner)]

    def _inside(self, names: Sequence[str]) -> list[str]:
        found = []
        for name in names:
            if type(self.example(name)) is dict:
                keys = dict.fromkeys(chain.from_iterable(each for each in self[name] if type(each) is dict))
                found += [f"{name}/{key}" for key in keys if len(keys) <= _MOST_INNER_NAMES]
        return found

    def number(self, value: object) -> float | None:
        """None for an empty cell, and NaN for what is no number."""
        if isinstance(value, str):
            number = _FLAGS.get(value.strip().lower(), self.layout.number(value))
            return None if number is None else 0.0 if number == ROUNDED_TO_ZERO else float(number)
        try:
            return None if value is None else float(value)  # type: ignore[arg-type]
        except (TypeError, OverflowError):
            return math.nan

    def numbers(self, cells: Cells) -> tuple[Array, Array]:
        """Their values, and which are empty. Those are NaN too."""
        try:
            if self.layout.decimal == "." or "." not in "".join(cells):
                return np.fromiter(map(float, cells), float, len(cells)), np.zeros(len(cells), bool)
        except (TypeError, ValueError, OverflowError):
            pass
        values = np.array(converted(cells, self.number), object)
        return values.astype(float), np.equal(values, np.array(None))

    def take(self, rows: Array) -> "Rows":
        picked = rows.tolist()
        return replace(self, read=lambda name: list(map(self[name].__getitem__, picked)), places=self.places[rows])

    def unnested(self, by: str) -> "Rows":
        """A row for each object in the lists of that column, with the outer row's other cells."""
        inner: list[list[dict[str, Any]]] = [each if is_objects(each) else [{}] for each in self[by]]
        own = of_objects(list(chain.from_iterable(inner)), np.repeat(self.places, list(map(len, inner)), axis=0))
        outer = self.take(np.repeat(np.arange(self.size), list(map(len, inner))))
        shared = [name for name in self.names if name != by and name not in own.names]
        return replace(
            outer,
            names=[*shared, *own.names],
            read=lambda name: (own if name in own.names else outer)[name],
            shared=frozenset(shared),
        )

    def spread(self, by: str) -> "Rows":
        """A row for each item in the lists of that column. Other lists that are as long go with them."""
        widths = [len(each) if type(each) is list else 1 for each in self[by]]

        def items(cell: Any, width: int) -> Any:
            is_as_long = type(cell) is list and len(cell) == width
            return cell if is_as_long and not is_chat(cell) else repeat(cell, width)

        def read(name: str) -> Cells:
            if type(self.example(name)) is dict:  # Such as a list of scores for each reward function.
                own = (each if type(each) is dict else {} for each in self[name])
                inner = (
                    zip(*(items(cell, width) for cell in each.values()), strict=True) if each else repeat((), width)
                    for each, width in zip(own, widths, strict=True)
                )
                keyed = zip(self[name], inner, strict=True)
                return [dict(zip(keys, each, strict=True)) if each else None for keys, all_ in keyed for each in all_]
            return list(chain.from_iterable(map(items, self[name], widths)))

        shared = frozenset(name for name in self.every_name if type(self.example(name)) in (int, float, bool))
        return replace(self, read=read, places=np.repeat(self.places, widths, axis=0), shared=shared)


def of_objects(objects: Sequence[dict[str, Any]], places: Array) -> Rows:
    names = dict.fromkeys(objects[0] if objects else ())
    if not names.keys() >= set().union(*objects):
        names = dict.fromkeys(chain.from_iterable(objects))
    return Rows(list(names), lambda name: list(map(dict.get, objects, repeat(name))), places)


def of_lists(header: Sequence[str], lists: Sequence[Sequence[Any]], places: Array) -> Rows:
    """Each list is as long as the header."""
    return of_cells(header, lambda number: list(map(itemgetter(number), lists)), places)


def of_cells(header: Sequence[str], column: Callable[[int], Cells], places: Array) -> Rows:
    return Rows([name for name in dict.fromkeys(header) if name], lambda name: column(header.index(name)), places)


def no_rows(*flaws: tuple[int, Flaw]) -> Rows:
    return Rows([], lambda name: [], np.zeros((0, 3), np.int64), list(flaws))


def is_objects(value: object) -> bool:
    return type(value) is list and set(map(type, value)) == {dict}


def is_chat(value: object) -> bool:
    return type(value) is list and bool(value) and type(value[0]) is dict and "role" in value[0]


def converted(cells: Cells, convert: Callable[[Any], Any]) -> list[Any]:
    """Most cells of a column repeat, and each distinct one is converted once."""
    try:
        distinct = dict.fromkeys(cells)
    except TypeError:
        return list(map(convert, cells))
    return list(map(dict(zip(distinct, map(convert, distinct), strict=True)).__getitem__, cells))
