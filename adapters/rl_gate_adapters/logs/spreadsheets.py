"""The rows and numbers of a delimited table, however a spreadsheet saved it."""

import csv
import math
import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from rl_gate_adapters.logs.values import from_text, step_key

_ROWS_TO_LOOK_AT = 40
_GROUPED = {mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(?:[{mark}' \xa0\u202f]\d{{3}})+(?:[.,]\d+)?") for mark in ".,"}
_FRACTION = {mark: re.compile(rf"[-+]?\d*[{mark}]\d+(?:[eE][-+]?\d+)?%?") for mark in ".,"}


class Layout(NamedTuple):
    delimiter: str
    header: list[str]
    decimal: str

    def number(self, cell: str) -> float | None:
        cell = cell.strip().removeprefix("'").replace("\u2212", "-")
        if cell.startswith("(") and cell.endswith(")"):
            cell = f"-{cell[1:-1]}"
        grouping = "," if self.decimal == "." else "."
        if _GROUPED[grouping].fullmatch(cell):
            cell = re.sub(rf"[{grouping}' \xa0\u202f]", "", cell)
        value = from_text(cell.removesuffix("%").replace(self.decimal, "."))
        return value / 100 if value and cell.endswith("%") else value


def names_in(cells: list[str]) -> list[str]:
    return [cell.strip().lstrip("\ufeff#").strip() for cell in cells]


def layout_of(head: bytes) -> Layout | None:
    """The header is the first row that names a column of steps, or else the first with names above numbers."""
    if b"\0" in head or head.lstrip().startswith((b"{", b'"{')):
        return None
    lines = [line for line in head.decode(errors="replace").splitlines() if line.strip()][:_ROWS_TO_LOOK_AT]
    found = [each for delimiter in ",;\t|" for each in islice(_layouts(lines, delimiter), 5)]
    with_steps = [each for each in found if step_key(each.header)]
    return max(with_steps or found, key=lambda each: sum(map(bool, each.header)), default=None)


def _layouts(lines: list[str], delimiter: str) -> Iterator[Layout]:
    try:
        rows = [names_in(cells) for cells in csv.reader(lines, delimiter=delimiter, skipinitialspace=True)]
    except csv.Error:
        return
    for number, header in enumerate(rows):
        if sum(map(bool, header)) < 2:
            continue
        layout = Layout(delimiter, header, _decimal_mark(rows[number + 1 :], delimiter))
        below = (cell for row in rows[number + 1 : number + 4] if len(row) > 1 for cell in row)
        if not any(_is_number(layout, cell) for cell in header) and any(_is_number(layout, cell) for cell in below):
            yield layout


def _is_number(layout: Layout, cell: str) -> bool:
    return (value := layout.number(cell)) is not None and not math.isnan(value)


def _decimal_mark(rows: list[list[str]], delimiter: str) -> str:
    """A cell such as 1,234 could have either, so those that cannot be groups of thousands decide."""
    cells = [cell for row in rows for cell in row]
    dots, commas = (
        sum(bool(_FRACTION[mark].fullmatch(cell)) and not _GROUPED[mark].fullmatch(cell) for cell in cells)
        for mark in ".,"
    )
    return "," if commas > dots or (commas == dots and delimiter == ";") else "."
