"""What a reader of a foreign format provides."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from rl_gate_tape.events import Event
from rl_gate_tape.files.streams import Stream

Fields = dict[str, Any]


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
    # Formats are tried from the lowest number up, so a new one cannot take a released one's files.
    order: int = 100
    # For files that count the steps of training as the engine's log does: the `plan` of its `LOG_KEYS`.
    planned_steps: Callable[[Any], float | None] | None = None


@dataclass(frozen=True)
class Dialect:
    """An engine's own events on a tape. Each line is translated on its own."""

    # By event name: what it means in format 1.
    events: Mapping[str, Callable[[Fields], list[Event]]]
    # By event name: a sample's fields. Such events list only what was trained on, numbered through the whole run.
    trained_samples: Mapping[str, Callable[[Fields], Fields]] = field(default_factory=dict)
    # By format 1's event name and key: the engine's key for it.
    synonyms: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    # The word that marks an event in a job log, and what takes the event's JSON out of such a line.
    log_marker: bytes | None = None
    logged_json: Callable[[bytes], bytes | None] | None = None


def flaw(
    file: str,
    line: int | None,
    message: str,
    remedy: str,
    *,
    check: Literal["readable", "complete", "finished"] = "readable",
    status: Literal["warn", "inconclusive", "fail"] = "fail",
) -> Located:
    fields = {"event": "rl_flaw", "check": check, "status": status, "message": message, "remedy": remedy}
    return Located(file, line, fields)
