"""Encoded lines that wait for their commit, and how they are divided into batches."""

from bisect import bisect_right
from itertools import accumulate

from rl_gate_tape.framing import MAX_FRAMED_BYTES

# Leaves room, within what one void can cover, for several writers that die in a row.
MAX_BATCH_BYTES = MAX_FRAMED_BYTES // 8
# One write takes at most 1,024 on Linux and macOS.
_MAX_PIECES = 1000


class PendingLines:
    """Keeps lines in the pieces that they came in: with text, copying them costs more than encoding them."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []

    @property
    def size(self) -> int:
        return sum(map(len, self._pieces))

    def add(self, lines: bytes) -> bool:
        """False if a line is longer than a batch can be. The others are kept."""
        pieces = lines.splitlines(keepends=True) if len(lines) > MAX_BATCH_BYTES else [lines]
        self._pieces += [piece for piece in pieces if 0 < len(piece) <= MAX_BATCH_BYTES]
        return max(map(len, pieces)) <= MAX_BATCH_BYTES

    def next_batch(self) -> list[bytes]:
        """Its pieces stay until they are dropped."""
        sizes = list(accumulate(map(len, self._pieces[:_MAX_PIECES])))
        return self._pieces[: bisect_right(sizes, MAX_BATCH_BYTES)]

    def drop(self, batch: list[bytes]) -> None:
        del self._pieces[: len(batch)]
