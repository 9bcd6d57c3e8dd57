"""A CSV with a row for each step, and W&B's export of a chart, which has a column for each run."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, partial

from rl_gate_adapters.formats.importing import Located, flaw
from rl_gate_adapters.formats.rows import MAX_BAD_LINES, too_many_bad_lines, torn
from rl_gate_adapters.formats.spreadsheets import Layout, has_a_number, names_in, sheet_in
from rl_gate_adapters.logs.reading import LogFormat, LoggedRun, Row, Status, set_in, step_and_plan, step_key
from rl_gate_tape.errors import DamagedFile
from rl_gate_tape.files import storage
from rl_gate_tape.files.streams import LineSplitter, Stream
from rl_gate_tape.text import plural, quote

_FEWEST_FOR_A_HABIT = 3

_EXPORTED = re.compile(r"(.+) - (.+)__MIN")
_ONE_ROW_A_STEP = "Keep one row for each step under the header, and nothing else."


def layout_of(head: bytes) -> Layout | None:
    """None unless there are numbers under the header."""
    if b"\0" in head or (sheet := sheet_in(head, lambda name: step_key([name]))) is None:
        return None
    values = (cell for row in [row for row in sheet.rows if any(row)][:3] if len(row) > 1 for cell in names_in(row))
    return sheet.layout if has_a_number(values, sheet.layout) else None


def _claims(path: str, head: bytes) -> bool:
    layout = layout_of(head)
    return layout is not None and step_key(layout.header) is not None


def _runs(paths: Sequence[str]) -> list[LoggedRun]:
    """W&B exports each chart to a file of its own, so a run's columns are gathered from all of them."""
    runs: list[LoggedRun] = []
    exported: dict[str, list[str]] = {}
    for path in paths:
        stream = Stream(path)
        layout = None if stream.size is None else layout_of(stream.head)
        names = {found[1]: None for name in (layout.header if layout else ()) if (found := _EXPORTED.fullmatch(name))}
        for name in names:
            exported.setdefault(name, []).append(path)
        if not names:
            runs.append(LoggedRun(storage.shown(path), (path,), partial(_read, None)))
    return runs + [LoggedRun(name, tuple(own), partial(_read, name)) for name, own in exported.items()]


def _read(
    run: str | None, streams: Sequence[Stream], wanted: Callable[[str], bool]
) -> Iterator[Row | Status | Located]:
    for stream in streams:
        if layout := layout_of(stream.head):
            yield from _rows(stream, layout, run, cache(wanted))


def _rows(stream: Stream, layout: Layout, run: str | None, wanted: Callable[[str], bool]) -> Iterator[Row | Located]:
    lines = _Lines(stream)
    reader = csv.reader(lines, delimiter=layout.delimiter, skipinitialspace=True)
    steps, header, bad_rows = step_key(layout.header), None, 0
    short = _ShortRows()
    try:
        for cells in reader:
            names = names_in(cells)
            # A restart can write the header again, and with other columns.
            if names == layout.header or (header and steps in names):
                header, columns = names, _columns(names, run, wanted)
            if header is None or header is names or not any(names) or cells[0].startswith("#"):
                continue
            row = dict(zip(header, cells, strict=False))
            step = step_and_plan(_step_in(row.get(steps, ""), layout))[0] if steps else None
            values = {key: value for name, key in columns if (value := layout.number(row.get(name, ""))) is not None}
            if len(cells) < len(header) and not lines.ended:
                yield torn(stream.name, reader.line_num)
            elif any(names[len(header) :]):
                message = f"the row has {len(cells)} cells, and the header has {len(header)}"
                yield flaw(stream.name, reader.line_num, message, _ONE_ROW_A_STEP)
                bad_rows += 1
            elif steps and step is None:
                message = f"the row's {quote(steps)} is not a whole number"
                yield flaw(stream.name, reader.line_num, message, _ONE_ROW_A_STEP)
                bad_rows += 1
            elif values or run is None:
                short.note(reader.line_num, len(cells), len(header))
                yield Row(stream.name, reader.line_num, step, values, set_in(row))
            if bad_rows == MAX_BAD_LINES:
                raise too_many_bad_lines()
    except csv.Error as error:
        raise DamagedFile(f"line {reader.line_num:,} is not CSV: {error}", "Export the table again.") from None
    yield from short.flaws(stream.name)


@dataclass
class _ShortRows:
    """Some writers leave out a row's last cells if they are empty. In any other file, a short row was cut."""

    rows: int = 0
    has_a_whole_one: bool = False
    found: list[tuple[int, int, int]] = field(default_factory=list)

    def note(self, line: int, cells: int, columns: int) -> None:
        self.rows += 1
        self.has_a_whole_one |= cells >= columns
        if cells < columns and self.has_a_whole_one:  # Earlier rows can be from before a column's first value.
            self.found.append((line, cells, columns))

    def flaws(self, file: str) -> Iterator[Located]:
        widths = Counter(cells for _, cells, _ in self.found)
        cut = [each for each in self.found if widths[each[1]] < max(_FEWEST_FOR_A_HABIT, self.rows / 20)]
        for line, cells, columns in cut[:MAX_BAD_LINES]:
            message = f"the row has {plural(cells, 'cell')}, and the header has {columns}"
            yield flaw(file, line, message, "Restore the row. If its last cells are empty, add their separators.")


def _step_in(cell: str, layout: Layout) -> object:
    return cell.strip() if "/" in cell else layout.number(cell)


def _columns(header: list[str], run: str | None, wanted: Callable[[str], bool]) -> list[tuple[str, str]]:
    """Each wanted column's name, and its key."""
    if run is None:
        return [(name, name) for name in header if name and wanted(name)]
    own = (name for name in header if name.startswith(f"{run} - ") and f"{name}__MIN" in header)
    return [(name, key) for name in own if wanted(key := name.removeprefix(f"{run} - "))]


class _Lines:
    """A file's lines with any kind of ending, and whether the latest had one."""

    def __init__(self, stream: Stream) -> None:
        self._stream, self.ended = stream, True

    def __iter__(self) -> Iterator[str]:
        splitter = LineSplitter()
        for chunk in self._stream.text():
            yield from self._decoded(splitter.whole_lines(chunk))
        yield from self._decoded(bytes(splitter.unfinished))

    def _decoded(self, content: bytes) -> Iterator[str]:
        for line in content.splitlines(keepends=True):
            self.ended = line.endswith((b"\n", b"\r"))
            yield line.decode("utf-8-sig", "replace")


LOG_FORMAT = LogFormat("csv", _claims, _runs)
