"""Events other than samples, and where each line is."""

from bisect import bisect_right
from collections.abc import Sequence
from typing import Generic, NamedTuple, TypeVar

from msgspec import Struct

from rl_gate.evidence.columns import NONE
from rl_gate.evidence.table import Table
from rl_gate_tape.events import Event

Said = TypeVar("Said", bound=Event, covariant=True)


class Mark(NamedTuple, Generic[Said]):
    """An event other than a sample."""

    position: int  # the line's number; once sources are joined, counted through all of them
    event: Said
    ordinal: int = 0  # the same, counting only lines that are not blank
    covers: tuple[int, str] | None = None  # for a frame line: the length and SHA-256 of what it closes


class Locator(Struct, frozen=True):
    """Maps a position back to a file and line. Position 0 of each source stands for the whole file."""

    offsets: Sequence[int]
    names: Sequence[str]
    origins: Sequence[Table]

    def source_of(self, position: int) -> int:
        return bisect_right(self.offsets, position) - 1

    def locate(self, position: int) -> tuple[str, int | None]:
        number = self.source_of(position)
        line, origins = position - self.offsets[number], self.origins[number]
        if not 0 < line <= origins.size:
            return self.names[number], None if origins.size else line or None
        own_line = int(origins["line"][line - 1])
        return origins.text("file", line - 1) or "", None if own_line == NONE else own_line
