"""What a reader of a foreign format provides."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from rl_gate_tape.streams import Stream


class Located(NamedTuple):
    """A format 1 event as JSON fields, and where it came from. A bad reward stays as the file has it."""

    file: str
    line: int | None
    fields: dict[str, Any]


@dataclass(frozen=True)
class Part:
    """Files that are read together. Parts are pickled and read in parallel, and their events joined in order."""

    paths: tuple[str, ...]
    read: Callable[[Sequence[Stream]], Iterator[Located]]


@dataclass(frozen=True)
class Format:
    name: str
    # Given a path and the start of its content. It decides detection, so it must not claim another format's files.
    claims: Callable[[str, bytes], bool]
    # Given the claimed files in natural order.
    plan: Callable[[Sequence[str]], list[Part]]


def flaw(
    file: str,
    line: int | None,
    message: str,
    remedy: str,
    *,
    check: Literal["readable", "complete"] = "readable",
    status: Literal["warn", "inconclusive", "fail"] = "fail",
) -> Located:
    fields = {"event": "rl_flaw", "check": check, "status": status, "message": message, "remedy": remedy}
    return Located(file, line, fields)
