"""Find a table's header, delimiter and numbers, however a spreadsheet saved it.

`csv.Sniffer` wants every line to be alike, which a title or a comment above the header is not.
"""

import csv
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby, islice
from operator import itemgetter
from typing import NamedTuple

DELIMITERS = ",;\t|"
# Stands for "0.000", which may be any small number. It is the smallest float, so it adds nothing to a sum.
ROUNDED_TO_ZERO = math.ulp(0.0)

_LINES_FOR_HEADER, _MOST_TITLE_ROWS = 200, 10
_ROUNDED = re.compile(r"[-+]?0?\.00+")
_NO_VALUE = {"", "none", "null", "n/a", "na", "-", "--"}
_GROUPED = {mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(?:[{mark}' \xa0\u202f]\d{{3}})+(?:[.,]\d+)?") for mark in ".,"}
_FRACTION = {mark: re.compile(rf"[-+]?\d*[{mark}]\d+(?:[eE][-+]?\d+)?%?") for mark in ".,"}


class Header(NamedTuple):
    delimiter: str
    cells: list[str]
    below: list[list[str]]


def possible_headers(lines: Sequence[str]) -> Iterator[Header]:
    """Each row with two cells or more, under each delimiter in turn. The caller knows its header by the names in it."""
    for delimiter in DELIMITERS:
        try:
            rows = list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))
        except csv.Error:
            continue
        for number, cells in enumerate(rows):
            if len(cells) > 1:
                yield Header(delimiter, cells, rows[number + 1 :])


class Layout(NamedTuple):
    delimiter: str
    header: list[str]
    decimal: str
    is_padded: bool = False  # Elsewhere a space at the start of a cell is a part of its text.

    def number(self, cell: str) -> float | None:
        cell = cell.strip().removeprefix("'").replace("\u2212", "-")
        if cell.startswith("(") and cell.endswith(")"):
            cell = f"-{cell[1:-1]}"
        grouping = "," if self.decimal == "." else "."
        if _GROUPED[grouping].fullmatch(cell):
            cell = re.sub(rf"[{grouping}' \xa0\u202f]", "", cell)
        value = from_text(cell.removesuffix("%").replace(self.decimal, "."))
        return value / 100 if value and cell.endswith("%") else value


PLAIN = Layout(",", [], ".")


class Sheet(NamedTuple):
    layout: Layout
    rows: list[list[str]]  # the first ones under the header


def sheet_in(head: bytes, is_usual: Callable[[str], object]) -> Sheet | None:
    """The header is the row with the most usual names, and else the first that is as wide as the rows below it."""

    def rank(header: Header) -> tuple[int, bool]:
        alike = [len(row) == len(header.cells) for row in header.below if any(row)]
        return sum(bool(is_usual(name)) for name in names_in(header.cells)), 2 * sum(alike) >= len(alike)

    if head.lstrip().startswith((b"{", b'"{')):
        return None
    lines = first_lines(head)
    named = (each for each in possible_headers(lines) if _has_names(each.cells))
    headers = (each for _, own in groupby(named, itemgetter(0)) for each in islice(own, _MOST_TITLE_ROWS))
    if (best := max(headers, key=rank, default=None)) is None or not any(rank(best)):
        return None
    delimiter, cells, below = best
    is_padded = any(f"{delimiter} {cells[-1] or cells[1]}" in line for line in lines[:_MOST_TITLE_ROWS])
    return Sheet(Layout(delimiter, names_in(cells), _decimal_mark(below, delimiter), is_padded), below)


def first_lines(head: bytes) -> list[str]:
    return [line.decode(errors="replace") for line in head.splitlines(keepends=True)[:_LINES_FOR_HEADER]]


def _has_names(cells: list[str]) -> bool:
    return sum(map(bool, names_in(cells))) > 1 and not has_a_number(cells)


def has_a_number(cells: Iterable[str], layout: Layout = PLAIN) -> bool:
    return any(number is not None and not math.isnan(number) for number in map(layout.number, cells))


def names_in(cells: list[str]) -> list[str]:
    return [cell.strip().lstrip("\ufeff#").strip() for cell in cells]


def _decimal_mark(rows: list[list[str]], delimiter: str) -> str:
    """A cell such as 1,234 could have either, so those that cannot be groups of thousands decide."""
    cells = [cell for row in rows for cell in row]
    dots, commas = (
        sum(bool(_FRACTION[mark].fullmatch(cell)) and not _GROUPED[mark].fullmatch(cell) for cell in cells)
        for mark in ".,"
    )
    return "," if commas > dots or (commas == dots and delimiter == ";") else "."


def from_text(text: str) -> float | None:
    """None where nothing was logged, and NaN for what is no number."""
    try:
        value = float(text)
    except ValueError:
        return None if text.strip().lower() in _NO_VALUE else math.nan
    return ROUNDED_TO_ZERO if not value and _ROUNDED.fullmatch(text.strip()) else value
