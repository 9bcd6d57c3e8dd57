"""Tell a tape from a log or a table, without loading their readers."""

import re
from collections.abc import Callable, Mapping, Sequence
from itertools import chain, pairwise
from typing import NamedTuple

from rl_gate_adapters.formats.catalog import is_job_log
from rl_gate_tape.errors import DamagedFile
from rl_gate_tape.files.streams import Stream

TABLE = "table"

_TAPE_EVENT = re.compile(rb'(?<!\\)"event"\s*:\s*"rl_')
_OVERLAP = 256


class LogChoices(NamedTuple):
    """The user's, for a log. They mean nothing for any other source."""

    metrics: Mapping[str, str]
    guarded: Sequence[str] = ()
    run: str | None = None
    run_may_be_new: bool = False


def holds_events(stream: Stream) -> bool:
    """Anywhere in it, as a job can print much before its first event. A pipe cannot be searched and then read."""
    try:
        return stream.size is not None and search(stream, has_events)
    except DamagedFile:
        return False


def has_events(text: bytes) -> bool:
    return bool(_TAPE_EVENT.search(text)) or is_job_log(text)


def search(stream: Stream, matches: Callable[[bytes], bool]) -> bool:
    """Through the whole of a file, which is then as good as unread."""
    try:
        return any(matches(before[-_OVERLAP:] + chunk) for before, chunk in pairwise(chain([b""], stream.text())))
    finally:
        stream.rewind()


def may_be_a_tape(stream: Stream) -> bool:
    """One that is empty or cut before its first event, or has only events that mean nothing here."""
    head = stream.head.strip()
    stream.rewind()
    return stream.size is None or b'"event"' in head or not head.strip(b"\0") or (head[:1] == b"{" and b"}" not in head)
