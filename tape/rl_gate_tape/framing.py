"""The commit and void lines that seal a tape. They are permanent format: docs/tape-format.md fixes every byte.

A frame line covers everything since the frame line before it, in canonical form, so that a tape which only
gained CRLFs or blank lines on its way still verifies.
"""

import hashlib
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import msgspec

from rl_gate_tape.events import Commit, Void

# Readers look back this far for the start of a batch, so no frame may cover more.
MAX_FRAMED_BYTES = 16 << 20
SEALED_PREFIX = b'{"event":"rl_run_start","sealed":true,'
# ASCII "cancel". JSON allows no control character, even in a string, so a torn line that ends in it never parses.
CANCEL = b"\x18"
SPACE = b" \t\r"
BOM = b"\xef\xbb\xbf"

_FRAME_PREFIXES = (b'{"event":"rl_commit",', b'{"event":"rl_void",')
_BLANKS = re.compile(rb"(?:[ \t\r\n]++|(?<![^\n])" + BOM + rb")*+")
_frame_decoder = msgspec.json.Decoder(Commit | Void)


class Batch(NamedTuple):
    commit: Commit
    data: bytes  # the batch's lines and then its commit line


def trim(line: bytes) -> bytes:
    """A BOM can start any line, once files have been joined."""
    return line.removeprefix(BOM).strip(SPACE)


def filled_lines(data: bytes) -> Iterator[tuple[int, bytes]]:
    """Each line that is not blank, trimmed, with its number. Blank lines compress to nothing, so cost nothing each."""
    number, end = 1, 0
    while (blanks := _BLANKS.match(data, end)) and (start := blanks.end()) < len(data):
        number += data.count(b"\n", end, start)
        if (end := data.find(b"\n", start)) < 0:
            end = len(data)
        yield number, data[start:end].rstrip(SPACE)


def canonical(data: bytes) -> bytes:
    return b"".join(line + b"\n" for _, line in filled_lines(data))


def sha256(*pieces: bytes | memoryview) -> str:
    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(piece)
    return digest.hexdigest()


def chain(previous: str, writer: str, island: int, seq: int, length: int, batch_sha256: str) -> str:
    """A commit's checksum. Hashing the batch apart lets a scan do that without knowing the commit before."""
    return sha256(f"{previous}\n{writer}\n{island}\n{seq}\n{length}\n{batch_sha256}\n".encode(errors="replace"))


def frame_line(frame: Commit | Void) -> bytes:
    return msgspec.json.encode(frame) + b"\n"


def parse_frame(line: bytes) -> Commit | Void | None:
    if not line.startswith(_FRAME_PREFIXES):
        return None
    try:
        frame: Commit | Void = _frame_decoder.decode(line)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return None
    return frame


def after_last_frame(data: bytes, *, from_start: bool) -> bytes | None:
    """What follows the last frame line in the end of a tape. None if that line may lie further back."""
    lines = data.split(b"\n")
    for number in reversed(range(0 if from_start else 1, len(lines))):
        if parse_frame(trim(lines[number])):
            return b"\n".join(lines[number + 1 :])
    return data if from_start else None


def committed_batches(lines: Iterable[bytes]) -> Iterator[Batch]:
    """The batches among a sealed tape's lines (given without newlines), leaving out voided and uncommitted ones."""
    pending: list[bytes] = []
    for line in filter(None, map(trim, lines)):
        pending.append(line)
        if frame := parse_frame(line):
            if isinstance(frame, Commit):
                yield Batch(frame, b"\n".join(pending) + b"\n")
            pending = []
