"""The kinds of file that hold a table. Each is read a block at a time, and chosen rows again by their places."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from itertools import chain, groupby, islice, repeat
from operator import attrgetter, itemgetter
from typing import Any, ClassVar

import msgspec
import numpy as np

from rl_gate_adapters.formats.rows import MAX_BAD_LINES, RESTORE, first_keys, is_keyed_by_number, too_many_bad_lines
from rl_gate_adapters.formats.spreadsheets import (
    Layout,
    first_lines,
    has_a_number,
    names_in,
    possible_headers,
    sheet_in,
)
from rl_gate_adapters.logs.mapping import reward_among
from rl_gate_adapters.logs.reading import step_key
from rl_gate_adapters.tables.columns import LISTS, is_usual
from rl_gate_adapters.tables.delimiters import brackets_in, cells_in
from rl_gate_adapters.tables.rows import Array, Rows, no_rows, of_cells, of_lists, of_objects
from rl_gate_tape import framing
from rl_gate_tape.decoding import BadLine, parse_object
from rl_gate_tape.errors import DamagedFile
from rl_gate_tape.events import Flaw
from rl_gate_tape.files import storage
from rl_gate_tape.files.streams import MAX_LINE_BYTES
from rl_gate_tape.metric_names import update_quantity

# Small enough that a block's cells stay in the processor's cache until they are columns.
_BLOCK_BYTES = 1 << 19
_PARQUET_ROWS, _PARQUET_BYTES = 1 << 13, 1 << 22
_MOST_GUESSES = 100

_DECODER = msgspec.json.Decoder()
_DECODE_ERRORS = (msgspec.DecodeError, UnicodeError, RecursionError)
_ARRAY = re.compile(rb"\s*\[\s*\{")
_NAMED_ROWS = re.compile(rb'"columns"\s*:\s*(\[(?:[^]"]|"(?:[^"\\]|\\.)*")*\]).*?"data"\s*:\s*(?=\[\s*[][])', re.DOTALL)
_WRAPPED_ARRAY = re.compile(rf'"(?:{LISTS})"\s*:\s*(?=\[\s*\{{)'.encode())
_LATE_JSON = re.compile(rb'(?!\s*[][{]).+?^[ \t]*(\[\s*)?\{\s*"', re.DOTALL | re.MULTILINE)
CUT_SHORT = Flaw(
    "readable", "inconclusive", "the table is cut short", "Wait until the run has written it, or copy the file again."
)


class TextFile:
    """A kind of text file. It says where the rows in a block lie, and what is in them."""

    _may_end_a_row: ClassVar = re.compile(rb"\n")

    def rows(self, chunks: Iterable[bytes], offset: int = 0, *, to_the_end: bool = True) -> Iterator[Rows]:
        """`offset` is where the chunks start in the file, which is between two rows. Lines are counted from there."""
        held, lines, bad, has_begun = b"", 0, 0, offset > 0
        try:
            for piece in chain(_pieces(chunks), [b""]):
                held += piece
                rows, used = self._block(held, is_last=to_the_end and not piece, has_begun=has_begun)
                rows.places = rows.places + np.array([lines, offset, offset])
                rows.flaws = [(line + lines, flaw) for line, flaw in rows.flaws[: MAX_BAD_LINES - bad]]
                lines = rows.last_line = lines + rows.last_line
                held, offset, bad, has_begun = held[used:], offset + used, bad + len(rows.flaws), has_begun or used > 0
                yield rows
                if bad >= MAX_BAD_LINES:
                    raise too_many_bad_lines()
                if len(held) > MAX_LINE_BYTES:
                    cause = f"a row is over the limit of {MAX_LINE_BYTES >> 20} MiB; nothing after it was read"
                    raise DamagedFile(cause, "Check that its quotes are closed, and keep large data out of it.")
            if held and not to_the_end:
                yield no_rows((lines + 1, CUT_SHORT))
        except DamagedFile as damage:
            yield no_rows((0, _flaw_of(damage)))

    def guess_a_start(self, middle: bytes) -> int | None:
        """A place in some bytes from the middle of a file after which whole rows follow."""
        with suppress(DamagedFile):
            for found in islice(self._may_end_a_row.finditer(middle), _MOST_GUESSES):
                rows = self._block(middle[found.end() :], is_last=False, has_begun=True)[0]
                if rows.size and not rows.flaws and rows.is_regular:
                    return found.end()
        return None

    def first(self, start: bytes) -> Rows:
        """The whole rows in the start of a file."""
        try:
            return self._block(start, is_last=True, has_begun=False)[0]
        except DamagedFile:
            return no_rows()

    def again(self, spans: Sequence[bytes]) -> Rows:
        """The rows that had these bytes."""
        raise NotImplementedError

    def _block(self, block: bytes, *, is_last: bool, has_begun: bool) -> tuple[Rows, int]:
        """Its whole rows, and how many bytes they take up."""
        raise NotImplementedError


@dataclass(frozen=True)
class JsonLines(TextFile):
    def again(self, spans: Sequence[bytes]) -> Rows:
        return self._block(b"\n".join(spans), is_last=True, has_begun=True)[0]

    def _block(self, block: bytes, *, is_last: bool, has_begun: bool) -> tuple[Rows, int]:
        used = len(block) if is_last else block.rfind(b"\n") + 1
        if not used:
            return no_rows(), 0
        octets, is_open = np.frombuffer(block, np.uint8, used), block[used - 1] != ord("\n")
        ends = np.append(np.flatnonzero(octets == ord("\n")), [used] * is_open).astype(np.int64)
        starts = np.append(0, ends[:-1] + 1)
        places = np.column_stack((np.arange(1, len(ends) + 1), starts, ends))
        objects = []
        if (octets[starts] == ord("{")).all():
            with suppress(*_DECODE_ERRORS):
                objects = _DECODER.decode_lines(memoryview(block)[:used])
        flaws: list[tuple[int, Flaw]] = []
        if len(objects) != len(places):
            filled = dict(framing.filled_lines(block[:used]))
            objects, places, flaws = _one_by_one(filled.values(), places[np.array(list(filled), int) - 1])
            if is_open and flaws and flaws[-1][0] == len(ends) and not block.rstrip().endswith(b"}"):
                flaws[-1] = (len(ends), CUT_SHORT)
        return replace(of_objects(objects, places), flaws=flaws, last_line=len(ends)), used


@dataclass(frozen=True)
class JsonObject(TextFile):
    """One step's row, with its loss or mean reward and its samples, as a file of its own."""

    def again(self, spans: Sequence[bytes]) -> Rows:
        return self.first(spans[0])

    def _block(self, block: bytes, *, is_last: bool, has_begun: bool) -> tuple[Rows, int]:
        if not is_last:
            return no_rows(), 0
        objects, places, flaws = _one_by_one([block], np.array([[1, 0, len(block)]]))
        return replace(of_objects(objects, places), flaws=flaws, last_line=1), len(block)


@dataclass(frozen=True)
class JsonArray(TextFile):
    """Of objects, or of lists under the names in `header`, as W&B's table has. In an object, it begins at `start`."""

    header: tuple[str, ...] | None = None
    start: int = 0
    _may_end_a_row: ClassVar = re.compile(rb"[]}](?=\s*,\s*[\[{])")

    def again(self, spans: Sequence[bytes]) -> Rows:
        return self._decoded(b",".join(spans), spans, np.arange(3 * len(spans)).reshape(-1, 3))

    def _block(self, block: bytes, *, is_last: bool, has_begun: bool) -> tuple[Rows, int]:
        """A block that has begun starts right after a row."""
        skipped = 0 if has_begun else self.start
        brackets, opens, newlines = brackets_in(block, skipped)
        depth = np.cumsum(np.where(opens, 1, -1)) + has_begun
        is_closed = bool(len(depth)) and depth[-1] == 0
        if self.start and (depth == 0).any():
            is_closed, depth[np.argmax(depth == 0) :] = True, 0  # Other keys follow.
        ends = brackets[~opens & (depth == 1)] + 1
        starts = brackets[opens & (depth == 2)][: len(ends)]
        ends = ends[: len(starts)]
        used = int(ends[-1]) if len(ends) else 0
        places = np.column_stack((np.searchsorted(newlines, starts) + 1, starts, ends))
        spans = (block[start:end] for _, start, end in places.tolist())
        rows = self._decoded(block[starts[0] : used], spans, places) if used else no_rows()
        rows.last_line = int(np.searchsorted(newlines, used))
        # A row that was ruined where it begins or ends leaves its remains between the others.
        gaps = zip(np.append(skipped, ends).tolist(), starts.tolist(), strict=False)
        is_tidy = len(set((starts[1:] - ends[:-1]).tolist())) <= 1
        for start, end in islice(gaps, 2 if is_tidy else None):
            if framing.trim(block[start:end]).strip(b"[], \t\r\n"):
                rows.flaws.append(
                    _bad(int(np.searchsorted(newlines, end)) + 1, "there is no whole row before this one")
                )
        if is_last and not is_closed:
            rows.flaws.append((len(newlines) + 1, CUT_SHORT))
        rows.is_regular = not len(depth) or depth.min() > 0
        return rows, used

    def _decoded(self, joined: bytes, spans: Iterable[bytes], places: Array) -> Rows:
        values, flaws = [], list[tuple[int, Flaw]]()
        with suppress(*_DECODE_ERRORS):
            values = _DECODER.decode(b"[%b]" % joined)
        if len(values) != len(places):
            wrapped, places, flaws = _one_by_one((b'{"row":%b}' % span for span in spans), places)
            values = [each["row"] for each in wrapped]
        kind, width = (dict, None) if self.header is None else (list, len(self.header))
        if set(map(type, values)) != {kind} or (width and set(map(len, values)) != {width}):
            fits = np.array([type(each) is kind and width in (None, len(each)) for each in values], bool)
            flaws += [_bad(line, "the row does not have the table's columns") for line in places[~fits, 0].tolist()]
            values, places = [each for each, is_fit in zip(values, fits, strict=True) if is_fit], places[fits]
        rows = of_objects(values, places) if self.header is None else of_lists(self.header, values, places)
        return replace(rows, flaws=flaws)


@dataclass(frozen=True)
class Csv(TextFile):
    layout: Layout

    def again(self, spans: Sequence[bytes]) -> Rows:
        return self._block(b"".join(spans), is_last=True, has_begun=True)[0]

    def _block(self, block: bytes, *, is_last: bool, has_begun: bool) -> tuple[Rows, int]:
        delimiter, header, _, is_padded = self.layout
        found = cells_in(block, delimiter, len(header)) if has_begun and not is_padded else None
        if found is not None and (not is_last or found[1][-1] == len(block)):
            cells, ends, lines = found
            if self._are_data(set(cells[:: len(header)])):
                places = np.column_stack((np.append(0, lines[:-1]) + 1, np.append(0, ends[:-1]), ends))
                rows = of_cells(header, lambda number: cells[number :: len(header)], places)
                return replace(rows, layout=self.layout, last_line=int(lines[-1])), int(ends[-1])
        rows, used = self._untidy_block(block, is_last=is_last, has_begun=has_begun)
        return replace(rows, is_regular=False), used

    def _untidy_block(self, block: bytes, *, is_last: bool, has_begun: bool) -> tuple[Rows, int]:
        lines, header = block.splitlines(keepends=True), self.layout.header
        if lines and not is_last and not lines[-1].endswith(b"\n"):
            lines.pop()
        records, last_lines = self._records(lines)
        # The last is the blank line that was added, or a row whose quotes are still open.
        is_open = bool(records.pop())
        bounds = np.array([0, *last_lines[:-1]])
        offsets = np.append(0, np.cumsum(np.fromiter(map(len, lines), np.int64, len(lines))))[bounds]
        places = np.column_stack((bounds[:-1] + 1, offsets[:-1], offsets[1:]))
        flaws = [(int(bounds[-1]) + 1, CUT_SHORT)] if is_open and is_last else []
        if is_last and records and 0 < len(records[-1]) < len(header) and not block.endswith((b"\n", b"\r")):
            flaws.append((int(places[-1, 0]), CUT_SHORT))
            records, places = records[:-1], places[:-1]
        if not has_begun:
            below = next((at + 1 for at, cells in enumerate(records) if self._is_header(cells)), None)
            if below is None:
                return no_rows(), 0
            records, places = records[below:], places[below:]
        if set(map(len, records)) != {len(header)} or not self._are_data(set(map(itemgetter(0), records))):
            records, places = self._tidied(records, places, flaws)
        rows = replace(of_lists(header, records, places), flaws=flaws, layout=self.layout, last_line=int(bounds[-1]))
        return rows, int(offsets[-1])

    def _records(self, lines: Sequence[bytes]) -> tuple[list[list[str]], list[int]]:
        """Each with the number of its last line."""
        texts = chain(map(bytes.decode, lines, repeat("utf-8"), repeat("replace")), ["\n"])
        reader = csv.reader(texts, delimiter=self.layout.delimiter, skipinitialspace=self.layout.is_padded)
        limit = csv.field_size_limit(2 * MAX_LINE_BYTES)
        try:
            flat: list[Any] = list(
                chain.from_iterable(zip(reader, map(attrgetter("line_num"), repeat(reader)), strict=False))
            )
        except csv.Error as error:
            raise DamagedFile(f"the file is not CSV: {error}", "Export the table again.") from None
        finally:
            csv.field_size_limit(limit)
        return flat[::2], flat[1::2]

    def _is_header(self, cells: list[str]) -> bool:
        return names_in(cells) == self.layout.header

    def _are_data(self, first_cells: set[str]) -> bool:
        return first_cells.isdisjoint(("", self.layout.header[0], f"\ufeff{self.layout.header[0]}"))

    def _tidied(self, records: list[list[str]], places: Array, flaws: list[tuple[int, Flaw]]) -> tuple[Any, Array]:
        """Without blank rows, comments, and the header that a restart writes again."""
        width, kept = len(self.layout.header), []
        for number, cells in enumerate(records):
            is_comment = len(cells) < width and "".join(cells).startswith("#")
            if not "".join(cells).strip() or is_comment or self._is_header(cells):
                continue
            if "".join(cells[width:]).strip():
                message = f"the row has {len(cells)} cells, and the header has {width}"
                flaws.append(_bad(int(places[number, 0]), message, "Write the table with a CSV library, which quotes."))
            else:
                kept.append(number)
        return [records[at] + [""] * (width - len(records[at])) for at in kept], places[np.array(kept, int)]


@dataclass(frozen=True)
class Parquet:
    def rows(self, path: str, numbers: Array | None = None) -> Iterator[Rows]:
        """All rows, or those with these numbers, which count from 0 and are sorted."""
        parquet = import_module("pyarrow.parquet")
        first = 0
        try:
            with _open_to_seek(path) as opened:
                file = parquet.ParquetFile(opened, buffer_size=1 << 20, pre_buffer=False)
                for group in range(file.num_row_groups):
                    about = file.metadata.row_group(group)
                    if numbers is None or len(_between(numbers, first, about.num_rows)):
                        size = min(_PARQUET_ROWS, 1 + _PARQUET_BYTES * about.num_rows // (about.total_byte_size + 1))
                        yield from self._group(file.iter_batches(size, [group], use_threads=False), first, numbers)
                    first += about.num_rows
        except (OSError, ValueError, NotImplementedError):  # pyarrow's errors are of these kinds.
            yield no_rows((0, Flaw("readable", "fail", "it is not a whole Parquet file", RESTORE)))

    def _group(self, batches: Iterable[Any], first: int, numbers: Array | None) -> Iterator[Rows]:
        for batch in batches:
            count = batch.num_rows
            own = np.arange(first, first + count) if numbers is None else _between(numbers, first, count)
            if len(own):
                picked = batch if numbers is None else batch.take(own - first)
                places = np.column_stack((own + 1, own, own + 1))
                yield Rows(batch.schema.names, partial(_cells_of, picked), places, last_line=first + count)
            first += count


Container = TextFile | Parquet


def container_of(name: str, head: bytes) -> Container | None:
    """By a file's name and start. Whether its rows are samples is another question."""
    if head.startswith(b"PAR1"):
        return Parquet()
    is_a_sheet = name.endswith((".csv", ".tsv"))
    if (b"\0" in head[:1000] and not is_a_sheet) or is_keyed_by_number(head):
        return None
    if _ARRAY.match(head):
        return JsonArray()
    if not head.lstrip().startswith(b"{"):
        # What a job prints has commas and bars too.
        fewest_usual = 0 if is_a_sheet else 2
        return JsonLines() if name.endswith((".jsonl", ".ndjson")) and b"\n{" in head else _csv_in(head, fewest_usual)
    if found := _NAMED_ROWS.search(head):
        with suppress(ValueError, RecursionError):
            return JsonArray(tuple(map(str, json.loads(found[1]))), found.end())
    if name.endswith(".json") and b"}\n{" not in head and (found := _WRAPPED_ARRAY.search(head)):
        keys = first_keys(head)[0]
        is_a_steps_row = step_key(keys) and (any(map(update_quantity, keys)) or reward_among(sorted(keys)))
        return JsonObject() if is_a_steps_row else JsonArray(start=found.end())
    return JsonLines()


def why_no_table(name: str, head: bytes) -> str | None:
    """For a file that was meant to be one: the cause and the remedy."""
    if is_keyed_by_number(head):
        return 'has its rows under their numbers. Save it with to_json(orient="records").'
    if (late := _LATE_JSON.match(head)) and (late[1] or name.endswith(".json")):  # A job can print objects too.
        return "has other text before its JSON, such as a comment or a Markdown fence. Keep only the JSON."
    for _, own in groupby(possible_headers(first_lines(head)), itemgetter(0)):
        _, cells, below = next(own)
        if below and len(below[0]) == len(cells) and has_a_number(cells):
            return (
                'has no header: its first row holds values. Add a first row that names each column, with "step" and '
                '"reward" among the names.'
            )
    if isinstance(container := container_of(name, head), Csv) and not container.first(head).size:
        return "has a header and no rows. Check that the trainer wrote some, and flushed or closed the file."
    return None


def _csv_in(head: bytes, fewest_usual: int) -> Csv | None:
    sheet = sheet_in(head, is_usual)
    return Csv(sheet.layout) if sheet and sum(map(is_usual, sheet.layout.header)) >= fewest_usual else None


def _pieces(chunks: Iterable[bytes]) -> Iterator[bytes]:
    return (chunk[at : at + _BLOCK_BYTES] for chunk in chunks for at in range(0, len(chunk), _BLOCK_BYTES))


def _one_by_one(spans: Iterable[bytes], places: Array) -> tuple[list[Any], Array, list[tuple[int, Flaw]]]:
    """For a block with a bad row, or with the bare NaN that only Python's own parser reads."""
    objects, kept, flaws = [], [], []
    for number, span in enumerate(spans):
        try:
            objects.append(parse_object(span))
            kept.append(number)
        except BadLine as bad:
            flaws.append(_bad(int(places[number, 0]), *bad.args))
    return objects, places[np.array(kept, int)], flaws


def _bad(line: int, message: str, remedy: str = RESTORE) -> tuple[int, Flaw]:
    return line, Flaw("readable", "fail", message, remedy)


def _flaw_of(damage: DamagedFile) -> Flaw:
    return Flaw("readable", "inconclusive" if damage.cut_short else "fail", damage.cause, damage.remedy)


def _between(numbers: Array, first: int, count: int) -> Array:
    return numbers[np.searchsorted(numbers, first) : np.searchsorted(numbers, first + count)]


def _cells_of(batch: Any, name: str) -> list[Any]:
    cells: list[Any] = batch.column(batch.schema.names.index(name)).to_pylist()
    return cells


class _RemoteFile(io.RawIOBase):
    def __init__(self, path: str) -> None:
        self._path, self._size, self._at = path, storage.stat(path)[0] or 0, 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = offset + (0, self._at, self._size)[whence]
        return self._at

    def read(self, size: int = -1) -> bytes:
        start, self._at = self._at, self._size if size < 0 else min(self._at + size, self._size)
        return storage.read_range(self._path, start, self._at) if start < self._at else b""


def _open_to_seek(path: str) -> io.RawIOBase:
    return _RemoteFile(path) if storage.is_remote(path) else io.FileIO(path)
