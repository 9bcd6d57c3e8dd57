"""Columns of equal length. A column that is absent has its default value in every row, and costs nothing."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from msgspec import Struct, field
from numpy.typing import NDArray

from rl_gate.evidence.columns import COLUMN_DEFAULTS, NONE

Array = NDArray[Any]

PART = "part:"  # starts the name of a reward part's column
METRIC = "metric:"  # the same for a metric of the user's own, in which infinity stands for any value that is not finite
NULL_PART = np.inf  # tells a part that is null from one that is not named, which is NaN

# Beside a sample's own fields: where a line is, and what was wrong with it.
_DEFAULTS: dict[str, np.generic] = {
    **COLUMN_DEFAULTS,
    **dict.fromkeys(["position", "offset", "ordinal", "attempt", "hash"], np.int8(0)),
    **dict.fromkeys(["line", "fault", "cause", "remedy", "file"], np.int8(NONE)),
    **dict.fromkeys(["trained_only", "unparsable"], np.False_),
}


class Codebook(dict[str | int | None, int]):
    """Numbers texts in the order in which they first appear. `texts` only ever grows."""

    def __init__(self) -> None:
        super().__init__({None: NONE})
        self.texts: list[str] = []

    def __missing__(self, value: str | int) -> int:
        if isinstance(value, int):
            return self[str(value)]  # Task 7 and task "7" are one task.
        code = self[value] = len(self.texts)
        self.texts.append(value)
        return code

    def codes(self, values: Sequence[str | int | None]) -> Array:
        return np.fromiter(map(self.__getitem__, values), np.int32, len(values))


def read_only(values: Array) -> Array:
    values.flags.writeable = False
    return values


class _Picked(Mapping[str, Array]):
    """Some rows of other columns, copied only for as long as one is in use."""

    def __init__(self, columns: Mapping[str, Array], rows: Array) -> None:
        self.columns, self.rows = columns, rows

    def __getitem__(self, name: str) -> Array:
        return read_only(self.columns[name].take(self.rows))

    def __contains__(self, name: object) -> bool:
        return name in self.columns

    def __iter__(self) -> Iterator[str]:
        return iter(self.columns)

    def __len__(self) -> int:
        return len(self.columns)


class Table(Struct, frozen=True):
    """Whole numbers are stored in the narrowest type that holds them, so widen them before arithmetic."""

    size: int = 0
    columns: Mapping[str, Array] = field(default_factory=dict)
    # For a text column, what its codes stand for.
    texts: Mapping[str, Sequence[str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for column in () if isinstance(self.columns, _Picked) else self.columns.values():
            read_only(column)

    def __getitem__(self, name: str) -> Array:
        if name in self.columns:
            return self.columns[name]
        prefix, colon, _ = name.partition(":")
        return np.broadcast_to(_DEFAULTS[prefix + colon], self.size)

    def __contains__(self, name: str) -> bool:
        return name in self.columns

    @property
    def parts(self) -> list[str]:
        return self.names_after(PART)

    def names_after(self, prefix: str) -> list[str]:
        return sorted(name.removeprefix(prefix) for name in self.columns if name.startswith(prefix))

    def without(self, prefixes: Iterable[str]) -> "Table":
        unwanted = tuple(prefixes)
        columns = {name: column for name, column in self.columns.items() if not name.startswith(unwanted)}
        return Table(self.size, columns, self.texts)

    def text(self, name: str, row: int) -> str | None:
        code = int(self[name][row])
        return None if code == NONE else self.texts[name][code]

    def with_column(self, name: str, values: Array) -> "Table":
        return Table(self.size, {**self.columns, name: values}, self.texts)

    def with_text(self, name: str, values: Sequence[str | int | None], codebook: Codebook | None = None) -> "Table":
        """Tables that share a codebook are joined without looking at their texts again."""
        codebook = Codebook() if codebook is None else codebook
        # Neighbours mostly repeat, and comparing them is several times cheaper than looking each one up.
        objects = np.fromiter(values, object, len(values))
        opens_run = np.ones(len(values), bool)
        np.not_equal(objects[1:], objects[:-1], out=opens_run[1:])
        codes = codebook.codes(objects[opens_run].tolist())
        if codes.max() == NONE:
            return self
        columns = {**self.columns, name: codes[opens_run.cumsum() - 1]}
        return Table(self.size, columns, {**self.texts, name: codebook.texts})

    def take(self, rows: Array | slice) -> "Table":
        if isinstance(self.columns, _Picked):
            return Table(len(picked := self.columns.rows[rows]), _Picked(self.columns.columns, picked), self.texts)
        columns = {name: column[rows] for name, column in self.columns.items()}
        return Table(len(self["position"][rows]), columns, self.texts)

    def view_of(self, rows: Array) -> "Table":
        """As `take`, but it holds no copy of the columns, so many of them cost little memory."""
        return Table(len(rows), _Picked(self.columns, narrow(rows)), self.texts)

    def where(self, keep: Array) -> "Table":
        return self if keep.all() else self.take(keep)

    def changes(self, *names: str) -> Array:
        """For each row, whether one of these columns differs from the row before. True for the first row."""
        changed = np.zeros(self.size, bool)
        changed[:1] = True
        for column in (self.columns[name] for name in names if name in self):
            changed[1:] |= column[1:] != column[:-1]
        return changed

    def sorted_by(self, *names: str) -> "Table":
        """A stable sort. Most tapes are written in order, and then nothing is copied."""
        keys = [self.columns[name] for name in names if name in self]
        descends = np.zeros(max(self.size - 1, 0), bool)
        for key in reversed(keys):
            descends = (key[1:] < key[:-1]) | (descends & (key[1:] == key[:-1]))
        return self.take(np.lexsort(keys[::-1])) if descends.any() else self


def concat(tables: Sequence[Table], **offsets: Iterable[int]) -> Table:
    """Join tables in order. Each keyword names a column, and gives what to add to it in each table."""
    shifts = {name: list(added) for name, added in offsets.items()}
    filled = [(number, table) for number, table in enumerate(tables) if table.size]
    if len(filled) == 1 and not any(added[filled[0][0]] for added in shifts.values()):
        only = filled[0][1]
        return Table(only.size, {name: narrow(column) for name, column in only.columns.items()}, only.texts)
    columns, texts = {}, {}
    for name in dict.fromkeys(name for _, table in filled for name in table.columns):
        if any(name in table.texts for _, table in filled):
            pieces, texts[name] = _recoded([table for _, table in filled], name)
        elif name in shifts:
            pieces = [narrow(table[name].astype(np.int64) + shifts[name][number]) for number, table in filled]
        else:
            pieces = [table[name] for _, table in filled]
        columns[name] = narrow(np.concatenate(pieces))
    return Table(sum(table.size for table in tables), columns, texts)


def narrow(column: Array) -> Array:
    if column.dtype.kind != "i" or column.itemsize == 1 or not len(column):
        return column
    largest = max(int(column.max()), -int(column.min()))
    kind = np.int8 if largest < 2**7 else np.int16 if largest < 2**15 else np.int32 if largest < 2**31 else np.int64
    return column.astype(kind, copy=False)


def _recoded(tables: Sequence[Table], name: str) -> tuple[list[Array], Sequence[str]]:
    books = {id(table.texts[name]): table.texts[name] for table in tables if name in table.texts}
    if len(books) == 1:
        return [table[name] for table in tables], next(iter(books.values()))
    codebook = Codebook()
    # The None at the end is where a code of -1 lands.
    new_codes = {key: narrow(codebook.codes([*texts, None])) for key, texts in books.items()}
    pieces = [new_codes[id(each.texts[name])][each[name]] if name in each.texts else each[name] for each in tables]
    return pieces, codebook.texts
