"""Read the text of chosen samples after the scan, from wherever their source can be read again."""

import math
import os
import tempfile
import weakref
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import orjson
from msgspec import Struct

from rl_gate.evidence.answers import Answer
from rl_gate.evidence.marks import Locator
from rl_gate.evidence.table import Array, Table
from rl_gate_adapters.formats.catalog import logged_json
from rl_gate_tape import framing
from rl_gate_tape.decoding import BadLine, drop_misfits, parse_object
from rl_gate_tape.errors import DamagedFile, InputError
from rl_gate_tape.events import Sample
from rl_gate_tape.files import storage
from rl_gate_tape.progress import count_read
from rl_gate_tape.text import encodable

# Given a start and an end in what was scanned: those bytes, or as many as there are.
ReadBytes = Callable[[int, int], bytes]
# Gives the bytes of a source anew, from its start.
Again = Callable[[], Iterable[bytes]]

_LINE_BYTES = 1 << 14
# Lines that lie closer than this come in one read, as each read of a remote file is a request.
_GAP_BYTES, _READ_BYTES = 1 << 17, 1 << 22


class PlainFile(Struct, frozen=True):
    path: str
    size: int

    def __call__(self, start: int, end: int) -> bytes:
        data = storage.read_range(self.path, start, min(end, self.size))
        count_read(len(data))
        return data


class Spool:
    """Keeps the text of a source that cannot be read by ranges, in a temporary file that has no name."""

    @cached_property
    def _descriptor(self) -> int:
        file = tempfile.TemporaryFile(prefix="rl-gate-text-")  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file.fileno()

    def keep(self, offset: int, block: bytes) -> None:
        try:
            while block:
                written = os.pwrite(self._descriptor, block, offset)
                offset, block = offset + written, block[written:]
        except OSError as error:
            raise InputError(
                f"the run's text could not be kept in a temporary file: {error.strerror}. "
                "Set TMPDIR to a folder with room for it, or give the tape as a local, uncompressed file."
            ) from None

    def __call__(self, start: int, end: int) -> bytes:
        return os.pread(self._descriptor, end - start, start)


class Replay:
    """For what can only be read from its start: a compressed file, or each part of an import.

    Each check goes back for text, for each checkpoint. So what has been read is kept, and is not unpacked again.
    """

    def __init__(self, parts: Sequence[tuple[int, Again | Spool]]) -> None:
        """Each part's offset, and what gives its bytes anew. Those of a pipe were kept by the scan."""
        self._parts, self._starts = parts, [start for start, _ in parts]
        self._spool, self._kept_to = Spool(), list(self._starts)
        self._finished: set[int] = set()
        self._part, self._at = -1, 0
        self._chunks: Iterator[bytes] = iter(())

    def __call__(self, start: int, end: int) -> bytes:
        part = bisect_right(self._starts, start) - 1
        offset, source = self._parts[part]
        if isinstance(source, Spool):
            return source(start - offset, end - offset)
        while self._kept_to[part] < end and part not in self._finished:
            if part != self._part:
                self._part, self._at, self._chunks = part, offset, iter(source())
            self._keep_a_chunk(part)
        return self._spool(start, max(start, min(end, self._kept_to[part])))

    def _keep_a_chunk(self, part: int) -> None:
        try:
            chunk = next(self._chunks)
        except (StopIteration, DamagedFile):  # The scan has reported damage, and kept no sample from beyond it.
            self._finished.add(part)
        else:
            self._spool.keep(self._at, chunk)
            self._at += len(chunk)
            self._kept_to[part] = max(self._kept_to[part], self._at)


class RowTexts(Struct, frozen=True):
    """For a table, where a sample's offset is the number of its row. Given some in order, it gives their texts."""

    read: Callable[[Array], Iterator[dict[str, Any]]]


class AnswerReader(Struct, frozen=True):
    locator: Locator
    sources: Sequence[ReadBytes | RowTexts | None]

    def __call__(self, samples: Table, rows: Array) -> Iterator[tuple[int, Answer]]:
        has_text = samples["has_prompt"][rows] | samples["has_completion"][rows]
        yield from ((row, Answer()) for row in rows[~has_text].tolist())
        rows = rows[has_text][np.argsort(samples["position"][rows[has_text]], kind="stable")]
        sources = np.searchsorted(self.locator.offsets, samples["position"][rows], side="right") - 1
        for source in np.unique(sources).tolist():
            own, read = rows[sources == source], self.sources[source]
            assert read is not None
            if isinstance(read, RowTexts):
                yield from zip(own.tolist(), map(_answer_in, read.read(samples["offset"][own])), strict=True)
                continue
            lines = _lines_at(read, samples["offset"][own].tolist())
            for row, index, line in zip(own.tolist(), samples["index"][own].tolist(), lines, strict=True):
                fields = _fields_of(line)
                if fields.get("index") != index:
                    name = self.locator.names[source]
                    raise InputError(f"{name} changed while it was being read. Try again when it is complete.")
                yield row, _answer_in(fields)


def _lines_at(read: ReadBytes, offsets: Sequence[int]) -> Iterator[bytes]:
    start, held = 0, b""
    for number, offset in enumerate(offsets):
        if (end := held.find(b"\n", offset - start)) < 0:
            last = number
            while last + 1 < len(offsets) and offsets[last + 1] < min(offsets[last] + _GAP_BYTES, offset + _READ_BYTES):
                last += 1
            start, wanted = offset, offsets[last] + _LINE_BYTES - offset
            while b"\n" not in (held := read(start, start + wanted)) and len(held) == wanted:
                wanted *= 8
            end = held.find(b"\n") if b"\n" in held else len(held)
        yield held[offset - start : end]


def _fields_of(line: bytes) -> dict[str, Any]:
    line = framing.trim(line)
    line = line if line.startswith(b"{") else logged_json(line) or line
    try:
        fields = orjson.loads(line)
        # orjson rounds a long whole number, which a reference may well be.
        if isinstance(fields, dict) and isinstance(fields.get("reference"), str | int | None):
            return fields
    except orjson.JSONDecodeError:
        pass
    try:
        return dict(_well_formed(parse_object(line)))
    except BadLine:
        return {}


def _answer_in(fields: dict[str, Any]) -> Answer:
    own = {key: fields[key] for key in Answer._fields if key in fields}
    if not all(isinstance(own.get(key), str | None) for key in ("prompt", "completion")) or "text_cut" in own:
        drop_misfits(own, Sample)
    return Answer(**own)


def _well_formed(value: Any) -> Any:
    """What only Python's `json` writes, a bare NaN or half a surrogate pair, is spelt out, as the Recorder does."""
    if isinstance(value, dict):
        return {encodable(key): _well_formed(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_well_formed(each) for each in value]
    if isinstance(value, float) and not math.isfinite(value):
        return repr(value)
    return encodable(value) if isinstance(value, str) else value
