"""What to do with files that are no tape and hold no samples: they may be a log of step averages."""

import re
from collections.abc import Callable, Mapping, Sequence
from itertools import chain, pairwise
from typing import NamedTuple

from rl_gate.ingest.tasks import ImportTask
from rl_gate_adapters.formats.catalog import is_job_log
from rl_gate_adapters.formats.importing import Located
from rl_gate_tape.errors import DamagedFile
from rl_gate_tape.files.streams import Stream, size_of
from rl_gate_tape.progress import showing_reads

TABLE = "table"

_TAPE_EVENT = re.compile(rb'(?<!\\)"event"\s*:\s*"rl_')
_OVERLAP = 256


class LogChoices(NamedTuple):
    """The user's, for a log. They mean nothing for any other source."""

    metrics: Mapping[str, str]
    guarded: Sequence[str] = ()
    run: str | None = None
    run_may_be_new: bool = False


class FoundLog(NamedTuple):
    format: str
    task: ImportTask
    read: list[Stream]
    notes: list[str]


def log_formats() -> list[str]:
    from rl_gate_adapters.logs import catalog

    return list(catalog.LOG_FORMATS)


def find_log(
    named: Sequence[Stream], in_folders: Sequence[Stream], format_name: str | None, choices: LogChoices
) -> FoundLog | None:
    from rl_gate_adapters.logs import catalog  # A tape is judged without loading these readers.

    files = {stream: format_name or catalog.detect(stream, named=True) for stream in named}
    files |= {stream: catalog.detect(stream, named=False) for stream in in_folders}
    claimed = {stream: name for stream, name in files.items() if name and format_name in (None, name)}
    with showing_reads("reading the logs", size_of(claimed)):
        log = catalog.read_log(claimed, catalog.Wishes(*choices))
    if log is None:
        for stream in claimed:
            stream.rewind()
        return None
    return FoundLog(log.format, ImportTask(log.part, log.streams), log.read, log.notes)


def faults_in(streams: Sequence[Stream], format_name: str | None = None) -> tuple[Located, ...]:
    """What the logs among them show against a run that is judged by its samples."""
    from rl_gate_adapters.logs import catalog

    formats = {Stream(each.path): catalog.detect(Stream(each.path), named=False) for each in streams if each.size}
    return tuple(catalog.faults_in({it: name for it, name in formats.items() if name and format_name in (None, name)}))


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
