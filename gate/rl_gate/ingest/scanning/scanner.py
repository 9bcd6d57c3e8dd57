"""The one scan: whole lines in, a Summary out. Files, ranges, Ray tasks, `watch` and the service all use it."""

from collections.abc import Callable
from itertools import compress, repeat

import numpy as np

from rl_gate.evidence.table import Array
from rl_gate.ingest.scanning.columns import ColumnMaker
from rl_gate.ingest.scanning.decoders import KNOWN_EVENTS, BlockDecoder, may_be_deep
from rl_gate.ingest.scanning.lines import LineReader, is_utf8
from rl_gate.ingest.summary import Summary, merge
from rl_gate_adapters.formats.catalog import TRAINED_SAMPLES
from rl_gate_tape import framing
from rl_gate_tape.decoding import MAX_DEPTH, too_deep
from rl_gate_tape.errors import DamagedFile
from rl_gate_tape.events import Commit, Flaw, Void
from rl_gate_tape.files.streams import LineSplitter

# Small enough that a block's decoded objects stay in the processor's cache until they are columns.
_BLOCK_BYTES = 1 << 19
# Each block has a cost of its own, so long lines go in larger ones. A search for their ends beats looking at each byte.
_LONG_LINE_BYTES, _LONG_BLOCK_BYTES = 1 << 10, 1 << 21
_BLOCKS_TO_MERGE = 32
_SHORTEST_EVENT = len(b'{"event":""}\n')
# A batch may have gained carriage returns and spaces since it was written.
_LOOK_BACK_BYTES = 2 * framing.MAX_FRAMED_BYTES

# Given a count and an offset from the scan's start: up to that many bytes of the tape that end there.
ReadBack = Callable[[int, int], bytes]


class Scanner:
    """Scans bytes that arrive in order, in pieces of any size, starting at the start of a line.

    A scan that does not start at the start of the tape needs `read_back`, for the beginning of its first batch.
    `keep` is given each block that holds text, with its offset, for a source that cannot be read again.
    """

    def __init__(self, read_back: ReadBack | None = None, keep: Callable[[int, bytes], None] | None = None) -> None:
        self._splitter, self._keep, self._scanned_bytes = LineSplitter(), keep, 0
        self._merged: list[Summary] = []
        self._recent: list[Summary] = []
        self._unframed = _Unframed(read_back)
        self._decoder, self._columns = BlockDecoder(), ColumnMaker()
        self.stopped = self._has_long_lines = False

    def feed(self, data: bytes) -> None:
        end = 0
        while end < len(data) and not self.stopped:
            start, end = end, end + (_LONG_BLOCK_BYTES if self._has_long_lines else _BLOCK_BYTES)
            try:
                block = self._splitter.whole_lines(data, start, end)
            except DamagedFile as damage:
                self.stop(damage)
                return
            if block:
                self._recent.append(self._scan(block, self._unframed))
                self._scanned_bytes += len(block)
            if len(self._recent) >= _BLOCKS_TO_MERGE:
                self._merged.append(merge(self._recent))
                self._recent = []

    def stop(self, damage: DamagedFile) -> None:
        if not self.stopped:
            flaw = Flaw("readable", "inconclusive" if damage.cut_short else "fail", damage.cause, damage.remedy)
            self._recent.append(Summary(damage=flaw))
            self.stopped = True

    def summary(self, *, growing: bool = False) -> Summary:
        """All that was fed so far; more can be fed later. A `growing` tape's half-written line is left out."""
        self._merged, self._recent = [merge([*self._merged, *self._recent])], []
        if growing or self.stopped or not self._splitter.unfinished:
            return self._merged[0]
        last = self._scan(bytes(self._splitter.unfinished) + b"\n", self._unframed.copy())
        last.ends_mid_line = True
        return merge([self._merged[0], last])

    def _scan(self, block: bytes, unframed: "_Unframed") -> Summary:
        octets = np.frombuffer(block, np.uint8)
        ends = _ends_of_long_lines(block) if self._has_long_lines else None
        if ends is None:
            is_end = octets == ord("\n")
            lines = int(np.count_nonzero(is_end))
            ends = np.flatnonzero(is_end) if lines * _SHORTEST_EVENT <= len(block) else None
        if ends is None:
            # Mostly blank lines, whose places are worth finding only for the sake of a frame or a text.
            summary = self._scan_by_line(block, lines)
            ends = np.flatnonzero(
                is_end if summary.marks or summary.samples.size or summary.examples.size else is_end[:0]
            )
            starts = _starts_before(ends)
        else:
            starts = _starts_before(ends)
            is_regular = _one_object_a_line(block, octets, starts, ends)
            summary = (is_regular and self._scan_at_once(block, starts, ends)) or self._scan_by_line(block, len(ends))
        self._has_long_lines = len(block) > _LONG_LINE_BYTES * summary.lines
        summary.size = len(block)
        if "has_prompt" in summary.samples or "has_completion" in summary.samples:
            summary.samples = summary.samples.with_column("offset", starts[summary.samples["position"] - 1])
            if self._keep:
                self._keep(self._scanned_bytes, block)
        if summary.examples.size:
            summary.examples = summary.examples.with_column("offset", starts[summary.examples["position"] - 1])
            if self._keep:
                self._keep(self._scanned_bytes, block)
        taken = 0
        for number, mark in enumerate(summary.marks):
            if isinstance(mark.event, Commit | Void):
                start, end = int(starts[mark.position - 1]), int(ends[mark.position - 1])
                if framing.parse_frame(framing.trim(block[start:end])):
                    unframed.add(block[taken:start])
                    summary.marks[number] = mark._replace(covers=unframed.close(mark.event))
                    taken = end + 1
        unframed.add(block[taken:])
        return summary

    def _scan_by_line(self, block: bytes, lines: int) -> Summary:
        reader, filled = LineReader(), 0
        for filled, (position, line) in enumerate(framing.filled_lines(block), 1):
            reader.read(line, position, filled)
        return reader.summary(lines, filled, self._columns)

    def _scan_at_once(self, block: bytes, starts: Array, ends: Array) -> Summary | None:
        """None if any line is out of the ordinary."""
        lines = self._decoder.decode(block)
        if len(lines) != len(ends):
            return None
        sample_type, reader = self._decoder.sample_type, LineReader()
        is_sample = bytes(map(isinstance, lines, repeat(sample_type)))
        flags = np.frombuffer(is_sample, bool)
        samples, rows = list(compress(lines, is_sample)), np.flatnonzero(flags)
        if (is_long := ends - starts > 2 * MAX_DEPTH).any():
            suspects = [*np.flatnonzero(is_long & ~flags), *rows[list(may_be_deep(samples) if samples else ())]]
            if any(too_deep(block[starts[number] : ends[number]]) for number in suspects):
                return None
        for number in np.flatnonzero(~flags).tolist():
            if (name := lines[number].name) in TRAINED_SAMPLES:
                return None
            if name in KNOWN_EVENTS:
                reader.read(framing.trim(block[starts[number] : ends[number]]), number + 1, number + 1)
        summary = reader.summary(len(lines), len(lines), self._columns)
        if samples:
            summary.samples, summary.overfull = self._columns.table_of(samples, rows + 1)
        return summary


class _Unframed:
    """The bytes since the last frame line, which the next one covers.

    Most tapes have no frame line, so bytes that can be read again are not kept until one turns up.
    """

    def __init__(self, read_back: ReadBack | None) -> None:
        self._read_back = read_back
        self._pieces: list[bytes] = []
        self._size = 0

    def copy(self) -> "_Unframed":
        twin = _Unframed(self._read_back)
        twin._pieces, twin._size = list(self._pieces), self._size
        return twin

    def add(self, data: bytes) -> None:
        self._size += len(data)
        if self._read_back is None and self._size <= _LOOK_BACK_BYTES:
            self._pieces.append(data)
        else:
            self._pieces.clear()

    def close(self, frame: Commit | Void) -> tuple[int, str]:
        data = b"".join(self._pieces) if self._read_back is None else self._read_again(self._read_back)
        too_long = max(len(data), self._size) > _LOOK_BACK_BYTES
        self._read_back, self._pieces, self._size = None, [], 0
        if too_long:
            return -1, ""
        if len(data) != frame.bytes:
            data = framing.canonical(data)
        return len(data), framing.sha256(data)

    def _read_again(self, read_back: ReadBack) -> bytes:
        for reach in (2 << 20, _LOOK_BACK_BYTES + (1 << 12)):
            data = read_back(reach, self._size)
            tail = framing.after_last_frame(data, from_start=len(data) < reach)
            if tail is not None:
                return tail
        return data


def _ends_of_long_lines(block: bytes) -> Array | None:
    """None if they turn out to be short."""
    ends: list[int] = []
    end, find = -1, block.find
    for _ in range(4 * len(block) // _LONG_LINE_BYTES + 2):
        if (end := find(b"\n", end + 1)) < 0:
            return np.array(ends)
        ends.append(end)
    return None


def _starts_before(ends: Array) -> Array:
    return np.concatenate(([0], ends[:-1] + 1))


def _one_object_a_line(block: bytes, octets: Array, starts: Array, ends: Array) -> bool:
    """Checks what the decoder does not: it takes any space between objects, in any encoding.

    No JSON value can hold "}", a newline and "{" in a row, so every newline here lies between two objects.
    """
    last = ends - 1 - (octets[ends - 1] == ord("\r"))
    if not ((octets[starts] == ord("{")).all() and (octets[last] == ord("}")).all()):
        return False
    return bool(octets.max() < 128) or is_utf8(block)  # Three times as fast as `isascii`.
