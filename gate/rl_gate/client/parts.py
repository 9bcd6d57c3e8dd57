"""A run's files as `push` sends them: their lines, their announced sizes, and the keys of their batches.

The keys make a repeated push store nothing twice. Servers keep them, so no release may change them.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import msgspec
import numpy as np

from rl_gate.evidence.islands import has_default_id
from rl_gate.ingest import sources
from rl_gate.ingest.scanning.decoders import EXAMPLE
from rl_gate.ingest.seals import Chains
from rl_gate.ingest.summary import Summary
from rl_gate_adapters.formats.catalog import logged_json
from rl_gate_tape import framing
from rl_gate_tape.client import Beginning, key_of, sealed_sizes
from rl_gate_tape.errors import DamagedFile
from rl_gate_tape.events import Commit, Flaw, LogDescription, RunStart, Tally
from rl_gate_tape.files.streams import LineSplitter, Stream

# Stands for a line that the judge forgives, and that a server would refuse.
_TORN = Flaw("readable", "warn", "a crash cut this line short, and the run then restarted", "Nothing to do.")


@dataclass(frozen=True)
class Part:
    """One file of a run, or one import, as it is announced and sent."""

    name: str
    lines: Callable[[], Iterator[bytes]]
    sizes: dict[str, int]
    beginnings: list[Beginning]
    # What the keys of its batches start with. None for a sealed tape, whose commits give the keys.
    prefix: str | None = None
    # For an import, whose earlier lines change as its files grow: the prefix under which it can be sent anew.
    anew: str | None = None


def parts_of(plan: sources.Plan, scanned: list[sources.Scanned], *, text: bool) -> list[Part]:
    """`text` adds prompts and completions to an import. A tape is sent as it was recorded."""
    # A copy of a file is not another part of the run.
    tapes = list(
        {
            each.sources[0].digest or each.name: (stream, each)
            for stream, each in zip(plan.tapes, scanned, strict=False)
        }.values()
    )
    if tapes and is_sealed(tapes[0][1].summary):
        return [_sealed(stream, each.summary) for stream, each in _oldest_first(tapes)]
    first_lines: Counter[str] = Counter()
    parts = [_plain(stream, each.summary, first_lines) for stream, each in tapes]
    return [*parts, _import(scanned[len(plan.tapes)], text=text)] if plan.format else parts


def is_sealed(summary: Summary) -> bool:
    return Chains().verify(summary) is not None


def _oldest_first(tapes: list[tuple[Stream, sources.Scanned]]) -> list[tuple[Stream, sources.Scanned]]:
    """Tapes of release 0.1 have no id, so they are sent in the order of their start times."""
    openings = [each.summary.marks[0].event if each.summary.marks else None for _, each in tapes]
    times = [each.time_unix for each in openings if isinstance(each, RunStart) and each.time_unix is not None]
    if len(times) < len(tapes):
        return tapes  # A piece that was cut from a tape must stay behind it.
    return [tapes[number] for number in sorted(range(len(tapes)), key=times.__getitem__)]


def _sealed(stream: Stream, summary: Summary) -> Part:
    commits = [mark.event for mark in summary.marks if isinstance(mark.event, Commit)]
    first_keys = {commit.island_id: key_of(commit) for commit in reversed(commits)}
    return Part(stream.name, partial(_lines, stream), sealed_sizes(commits), _beginnings(stream, summary, first_keys))


def _plain(stream: Stream, summary: Summary, first_lines: Counter[str]) -> Part:
    """A batch's key is its file's first line and its offset, which stay as the file grows or moves."""

    def lines() -> Iterator[bytes]:
        return _admitted(_lines(stream), summary)

    if (identity := _identity(lines())) is None:
        return Part(stream.name, lambda: iter(()), {}, [], "")
    first_lines[identity] += 1
    prefix = f"{identity}-{first_lines[identity]}"
    first_keys = {mark.event.island_id: f"{prefix}-0" for mark in summary.marks}
    # The parts of a run can share their first line, so a file is also announced by the version that it begins at.
    names = [identity, *(f"{identity}-from{version}" for version in summary.samples["version"][:1].tolist())]
    sizes = dict.fromkeys(names, summary.samples.size + len(summary.marks))
    return Part(stream.name, lines, sizes, _beginnings(stream, summary, first_keys), prefix)


def _import(scanned: sources.Scanned, *, text: bool) -> Part:
    # The same log gives other lines with other keys, and one store holds many runs.
    read_as = [
        repr(mark.event) for mark in scanned.summary.marks if isinstance(mark.event, LogDescription | Tally | Flaw)
    ]
    text = text and ("offset" in scanned.summary.samples or scanned.examples is not None)
    read_as += ["with text"] if text else []
    read_as += [source.digest or "" for source in scanned.examples.sources] if scanned.examples else []
    content = framing.sha256(" ".join([*(source.digest or "" for source in scanned.sources), *read_as]).encode())[:32]
    steps = sum(isinstance(mark.event, Tally) for mark in scanned.summary.marks)  # A log has no samples.
    lines, sizes = partial(_imported, scanned, text=text), {"import": scanned.summary.samples.size or steps}
    return Part(scanned.name, lines, sizes, [], f"{_identity(lines()) or content}-1", f"{content}-1")


def _identity(lines: Iterator[bytes]) -> str | None:
    first = next(filter(None, map(framing.canonical, lines)), None)
    return None if first is None else framing.sha256(first)[:32]


def _beginnings(stream: Stream, summary: Summary, first_keys: dict[int, str]) -> list[Beginning]:
    starts = {mark.event.island_id: mark.event for mark in reversed(summary.marks) if isinstance(mark.event, RunStart)}
    beginnings = []
    for island, start in starts.items():
        if has_default_id(start, stream.name) and (version := summary.first_version(island)) is not None:
            resumed_from = version if start.resumed_from is None else start.resumed_from
            beginnings += [Beginning(first_keys[island], island, resumed_from)] if island in first_keys else []
    return beginnings


def _lines(stream: Stream) -> Iterator[bytes]:
    """With their newlines, up to the size at which the file was scanned."""
    stream.rewind()
    splitter = LineSplitter()
    # The scan met the same cut in compressed data, and `prepare` has weighed it.
    with suppress(DamagedFile):
        for chunk in stream.text():
            yield from (line + b"\n" for line in splitter.whole_lines(chunk).split(b"\n")[:-1])
        yield from [bytes(splitter.unfinished)] if splitter.unfinished else []


def _admitted(lines: Iterator[bytes], summary: Summary) -> Iterator[bytes]:
    """A plain tape's lines as they are, or the events that a job log echoes, each once."""
    logged = summary.logged_lines
    echoes = set(logged["position"][np.unique(logged["hash"], return_index=True)[1]].tolist()) if logged.size else None
    torn = set(summary.bad_lines["position"].tolist())
    for number, line in enumerate(lines, 1):
        if echoes is not None and number not in echoes:
            continue
        if number not in torn:
            yield line if echoes is None else (logged_json(framing.trim(line.rstrip(b"\n"))) or b"") + b"\n"
        elif line.endswith(b"\n"):
            yield msgspec.json.encode(_TORN) + b"\n"


def _imported(scanned: sources.Scanned, *, text: bool) -> Iterator[bytes]:
    for task in scanned.imports:
        for lines in task.again(text=text):
            yield from lines.splitlines(keepends=True)
    if scanned.table:
        yield from scanned.table.lines(text=text)
    if scanned.examples and scanned.examples.table:
        yield from scanned.examples.table.lines(text=text, event=EXAMPLE)
