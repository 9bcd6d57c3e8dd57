"""Units of reading. Each can be pickled and run in any process, and gives a Piece."""

import json
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, Protocol

import numpy as np
from msgspec import Struct, field

from rl_gate.evidence.columns import NONE
from rl_gate.evidence.table import Table, concat
from rl_gate.ingest.rereading import Spool
from rl_gate.ingest.scanning.scanner import Scanner
from rl_gate.ingest.summary import Summary
from rl_gate_adapters.formats.importing import Located, Part, flaw
from rl_gate_tape.errors import DamagedFile
from rl_gate_tape.files import storage
from rl_gate_tape.files.streams import BLOCK_BYTES, HEAD_BYTES, BlockHasher, Stream
from rl_gate_tape.privacy import without_text

_EVENTS_AT_ONCE = 4096


class Piece(Struct):
    summary: Summary
    # By path: how many of its stored bytes this piece read, and the hashes of their blocks.
    hashed: dict[str, tuple[int, list[bytes]]]
    # For imported events: each line's own file and line.
    origins: Table = field(default_factory=Table)
    # For what came through a pipe, which is always read in this process.
    spool: Spool | None = None


class Task(Protocol):
    @property
    def paths(self) -> Sequence[str]: ...

    @property
    def size(self) -> int | None:
        """In bytes. None for a pipe."""

    def run(self) -> Piece: ...


class RangeTask(Struct, frozen=True):
    """Hashes the bytes of a range, and scans the lines that start in it."""

    path: str
    start: int
    end: int
    file_size: int

    @property
    def paths(self) -> Sequence[str]:
        return [self.path]

    @property
    def size(self) -> int:
        return self.end - self.start

    def run(self) -> Piece:
        hasher = BlockHasher()
        starts_a_line = self.start == 0 or self._read(self.start - 1, self.start) == b"\n"
        scanner = self._scanner_at(self.start) if starts_a_line else None
        for start in range(self.start, self.end, BLOCK_BYTES):
            data = self._read(start, min(start + BLOCK_BYTES, self.end))
            hasher.update(data)
            if scanner is not None:
                scanner.feed(data)
            elif skipped := data.find(b"\n") + 1:
                scanner = self._scanner_at(start + skipped)
                scanner.feed(data[skipped:])
            ends_a_line = data.endswith(b"\n")
            del data  # Or two blocks are held while the next is read.
        if scanner is None:
            return Piece(Summary(), {self.path: (hasher.size, hasher.blocks())})
        if not ends_a_line:
            self._finish_line(scanner)
        return Piece(scanner.summary(), {self.path: (hasher.size, hasher.blocks())})

    def _finish_line(self, scanner: Scanner) -> None:
        start, reach = self.end, HEAD_BYTES
        while start < self.file_size and not scanner.stopped:
            rest, newline, _ = self._read(start, min(start + reach, self.file_size)).partition(b"\n")
            scanner.feed(rest + newline)
            if newline:
                return
            start, reach = start + reach, BLOCK_BYTES

    def _scanner_at(self, offset: int) -> Scanner:
        return Scanner(lambda count, ahead: self._read(max(0, offset + ahead - count), offset + ahead))

    def _read(self, start: int, end: int) -> bytes:
        return storage.read_range(self.path, start, end)


class StreamTask(Struct, frozen=True):
    """Scans a whole file that cannot be split: it is compressed, in a wide encoding, or a pipe."""

    source: Stream

    @property
    def paths(self) -> Sequence[str]:
        return [self.source.path]

    @property
    def size(self) -> int | None:
        return self.source.size

    def run(self) -> Piece:
        stream, spool = self.source, _spool_for([self.source])
        scanner = Scanner(keep=spool.keep if spool else None)
        try:
            for chunk in stream.text():
                scanner.feed(chunk)
                if scanner.stopped:
                    break
        except DamagedFile as damage:
            scanner.stop(damage)
        return Piece(scanner.summary(), {} if scanner.stopped else _hashed([stream]), spool=spool)

    def again(self) -> Iterator[bytes]:
        self.source.rewind()
        return self.source.text()


class ImportTask(Struct, frozen=True):
    """Turns foreign files into tape lines, and scans those."""

    part: Part
    streams: tuple[Stream, ...]

    @property
    def paths(self) -> Sequence[str]:
        return self.part.paths

    @property
    def size(self) -> int | None:
        sizes = [stream.size for stream in self.streams]
        return None if None in sizes else sum(size or 0 for size in sizes)

    def run(self) -> Piece:
        spool, origins = _spool_for(self.streams), []
        scanner = Scanner(keep=spool.keep if spool else None)
        for events, lines in self.batches():
            scanner.feed(lines)
            table = Table(len(events), {"line": np.array([event.line or NONE for event in events], np.int64)})
            origins.append(concat([table.with_text("file", [event.file for event in events])]))
        return Piece(scanner.summary(), _hashed(self.streams), concat(origins), spool)

    def again(self, *, text: bool = True) -> Iterator[bytes]:
        for stream in self.streams:
            stream.rewind()
        return (lines for _, lines in self.batches(text=text))

    def batches(self, *, text: bool = True) -> Iterator[tuple[list[Located], bytes]]:
        events = self._events()
        # Python's json, because the faster encoders would write a NaN reward as null.
        encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
        while batch := list(islice(events, _EVENTS_AT_ONCE)):
            fields = (_with_text(event.fields) if text else without_text(event.fields) for event in batch)
            yield batch, "".join([encode(each) + "\n" for each in fields]).encode()

    def _events(self) -> Iterator[Located]:
        try:
            yield from self.part.read(self.streams)
        except DamagedFile as damage:
            name = self.streams[0].name
            yield flaw(name, None, damage.cause, damage.remedy, status="inconclusive" if damage.cut_short else "fail")


def _with_text(fields: dict[str, Any]) -> dict[str, Any]:
    return fields | {"text_share": 1.0} if fields["event"] == "rl_run_start" else fields


def _spool_for(streams: Sequence[Stream]) -> Spool | None:
    return Spool() if any(stream.size is None for stream in streams) else None


def _hashed(streams: Sequence[Stream]) -> dict[str, tuple[int, list[bytes]]]:
    for stream in streams:
        stream.read_to_end()
    return {stream.path: (stream.hasher.size, stream.hasher.blocks()) for stream in streams}
