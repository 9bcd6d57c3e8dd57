"""From the paths that a user gives to scanned sources: find the files, detect their formats, read them."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from pathlib import PurePath
from types import MappingProxyType
from typing import TYPE_CHECKING, NoReturn

from rl_gate.evidence.table import Table, concat
from rl_gate.ingest.logs import TABLE, LogChoices, has_events, holds_events, may_be_a_tape, search
from rl_gate.ingest.lost_parts import empty_tapes, lost_parts, ruined_tables
from rl_gate.ingest.rereading import Again, PlainFile, ReadBytes, Replay, RowTexts, Spool
from rl_gate.ingest.scanning.scanner import Scanner
from rl_gate.ingest.summary import Summary, merge
from rl_gate.ingest.tasks import ImportTask, Piece, RangeTask, StreamTask, Task
from rl_gate.ingest.workers import Workers
from rl_gate.verdict import Source
from rl_gate_adapters.formats.catalog import engine_formats, is_job_log
from rl_gate_adapters.formats.importing import Part
from rl_gate_tape.errors import DamagedFile, InputError
from rl_gate_tape.events import Flaw
from rl_gate_tape.files import storage
from rl_gate_tape.files.streams import BLOCK_BYTES, BlockHasher, Stream, digest_of, is_plain, size_of
from rl_gate_tape.progress import showing_reads
from rl_gate_tape.text import first_few, plural, printable, quote

if TYPE_CHECKING:  # A tape is judged without loading the readers of tables.
    from rl_gate.ingest.tables import Joined
    from rl_gate_adapters.logs.catalog import Beside
    from rl_gate_adapters.tables.catalog import Tables

TAPE = "tape"
RANGE_BYTES = 4 * BLOCK_BYTES

_UNDETECTED = "undetected"  # a file that was named, and is a tape unless it turns out to be a log

_JSON_ARRAY = re.compile(rb'\s*\[\s*\{\s*"')
_JSON_LINES = re.compile(r".*\.(jsonl|ndjson)(\.gz|\.zst|\.zstd)?")


@dataclass
class Scanned:
    """One tape, or all the files of one foreign format."""

    name: str
    summary: Summary
    sources: list[Source]
    origins: Table = field(default_factory=Table)
    reread: ReadBytes | RowTexts | None = None
    table: "Joined | None" = None
    examples: "Scanned | None" = None  # the tables beside a log
    imports: Sequence[ImportTask] = ()  # those of the plan, and one for what lies beside them


class GrowingTape:
    """A tape that arrives in pieces, for `watch` and the service. Each byte is scanned once.

    `reread` gives back bytes that were fed. Without it, those that hold text are kept in a temporary file.
    """

    def __init__(self, name: str, reread: ReadBytes | None = None) -> None:
        spool = Spool()
        self._name, self._hasher, self._reread = name, BlockHasher(), reread or spool
        self._scanner = Scanner(keep=None if reread else spool.keep)

    @property
    def size(self) -> int:
        return self._hasher.size

    def feed(self, data: bytes) -> None:
        self._hasher.update(data)
        self._scanner.feed(data)

    def scanned(self, *, growing: bool = False) -> Scanned:
        source = Source(path=self._name, format=TAPE, bytes=self.size, digest=digest_of(self._hasher.blocks()))
        return Scanned(self._name, self._scanner.summary(growing=growing), [source], reread=self._reread)


@dataclass
class Plan:
    """What to read. The files of a foreign format are one run, so at most one format is imported."""

    tapes: list[Stream] = field(default_factory=list)
    format: str | None = None
    imports: list[ImportTask] = field(default_factory=list)
    tables: "Tables | None" = None
    beside: "Beside | None" = None  # an engine's dumps
    notes: list[str] = field(default_factory=list)
    lost: dict[str, Flaw] = field(default_factory=dict)  # by name: parts of the run with nothing left to read

    @property
    def size(self) -> int:
        tables = [file.stream for file in self.tables.files] if self.tables else []
        return size_of([*self.tapes, *tables, *(stream for task in self.imports for stream in task.streams)])


def plan(
    paths: Sequence[str],
    format_name: str | None = None,
    *,
    tapes: Sequence[str] = (),
    log: LogChoices | None = None,
    columns: Mapping[str, str] = MappingProxyType({}),
) -> Plan:
    """`format_name` overrides detection for `paths`. Files named in `tapes` are tapes, whatever they look like."""
    if format_name not in (None, TAPE) and format_name not in _formats():
        raise InputError(f"there is no format {quote(str(format_name))}. The formats are: {', '.join(_formats())}.")
    result, ignored, seen = Plan(), [], set()
    foreign: dict[str, dict[str, Stream]] = {}
    undetected, unknown_paths = [], []
    given = [*((path, format_name) for path in paths), *((path, TAPE) for path in tapes)]
    if paths and tapes:  # A shell expands `--tape-events part-*` so, and the first part must not come last.
        given.sort(key=lambda each: storage.natural_order(each[0]))
    for path, wanted in given:
        files, named = storage.find(path)
        formats = {}
        for file in [file for file in files if file not in seen]:
            seen.add(file)
            stream = Stream(file)
            formats[stream] = _format_of(stream, wanted, columns, named=named)
        formats |= dict.fromkeys(_logs_that_start_late(formats), TAPE)
        undetected += [stream for stream, name in formats.items() if name == _UNDETECTED]
        if formats and not any(formats.values()):
            unknown_paths.append(path)
        has_a_tape = TAPE in formats.values()
        for stream, name in formats.items():
            # An engine writes its own logs beside the tape that records it, and the tape knows more.
            if name is None or (has_a_tape and name != TAPE):
                ignored.append(stream)
            elif name in (TAPE, _UNDETECTED):
                result.tapes.append(stream)
            else:
                foreign.setdefault(name, {})[stream.path] = stream
    if (undetected or (ignored and not (foreign or result.tapes))) and format_name != TAPE:
        ignored = _plan_logs_and_tables(
            result, foreign, undetected, ignored, format_name, log or LogChoices({}), columns
        )
    if result.format is None and unknown_paths:
        _refuse_if_misshapen(ignored, named=False)
        raise InputError(f"{storage.shown(unknown_paths[0])} holds no file of a known format: {', '.join(_formats())}.")
    if result.format in (None, TABLE) and log and log.run is not None and not log.run_may_be_new:
        raise InputError("--run picks one run among logs of step averages, and these paths hold a tape or samples.")
    # The readers of logs judge their own ruined files, and a run's other checkpoints and ranks are no parts of it.
    unrecognised = [] if result.format else list(ignored)
    _plan_imports(result, foreign, ignored)
    if foreign:
        from rl_gate.ingest.logs_and_tables import logs_beside

        planned_steps = engine_formats()[next(iter(foreign))].planned_steps
        first = result.imports[0].paths[0] if planned_steps else None
        beside = logs_beside(unrecognised, log or LogChoices({}), first, paths)
        result.beside = beside._replace(planned_steps=planned_steps)
        ignored = [stream for stream in ignored if stream.name not in beside.files]
    _find_lost_parts(result, unrecognised)
    if result.format and not (foreign or format_name):
        unpicked = [] if log and log.run else [stream for task in result.imports for stream in task.streams]
        result.lost |= {stream.name: flaw for stream, flaw in ruined_tables(ignored, unpicked)}
    if columns and result.imports and not result.tables:
        result.notes.append(
            f"--column and [columns] are for tables, and these files are in the {result.format} format."
        )
    if names := [stream.name for stream in ignored if stream.name not in result.lost]:
        result.notes.append(f"Not read: {first_few(names, 5, printable)}")
    return result


def plan_to_show(paths: Sequence[str]) -> Plan | None:
    """Whatever tables the paths hold, even with no reward or of several runs. They can be shown, and prove nothing."""
    from rl_gate.ingest.logs_and_tables import is_a_table
    from rl_gate_adapters.tables import catalog

    found = [(Stream(file), named) for files, named in map(storage.find, paths) for file in files]
    streams = [stream for stream, named in found if stream.size is not None and is_a_table(stream, {}, named=named)]
    planned = catalog.plan(streams, [], {}, "show")
    return planned and Plan(format=TABLE, tables=planned)


def read(planned: Plan, workers: Workers) -> list[Scanned]:
    with showing_reads("reading", planned.size):
        return _read(planned, workers)


def _read(planned: Plan, workers: Workers) -> list[Scanned]:
    tape_tasks = [_tape_tasks(stream, workers) for stream in planned.tapes]
    pieces = workers.run([*(task for tasks in tape_tasks for task in tasks), *planned.imports])
    scanned = []
    for stream, tasks in zip(planned.tapes, tape_tasks, strict=True):
        scanned.append(_join(stream.name, TAPE, list(islice(pieces, len(tasks))), tasks))
        stream.check_unchanged()
    if planned.imports and planned.format is not None:
        scanned.append(_imported(planned, planned.format, list(pieces)))
    pieces.close()
    if planned.tables is not None:
        tables = _read_tables(planned.tables, workers)
        scanned = [replace(scanned[0], examples=tables)] if scanned else [tables]
    return scanned + [_join(name, TAPE, [Piece(Summary(damage=flaw), {})]) for name, flaw in planned.lost.items()]


def _imported(planned: Plan, format_name: str, pieces: list[Piece]) -> Scanned:
    tasks = list(planned.imports)
    if planned.beside:
        from rl_gate.ingest.tables import shown_beside

        tables = (piece.summary.samples for piece in pieces)
        samples = concat([Table(it.size, {name: it[name] for name in ("eval", "round", "reward")}) for it in tables])
        events = shown_beside(samples, planned.beside)
        tasks.append(ImportTask(Part((), lambda _: iter(events)), ()))
        pieces.append(tasks[-1].run())
    return replace(_join(tasks[0].streams[0].name, format_name, pieces, tasks), imports=tasks)


def _read_tables(planned: "Tables", workers: Workers) -> Scanned:
    from rl_gate.ingest import tables

    scanned, names = (
        tables.scan(planned, workers, RANGE_BYTES),
        {each.stream.path: each.name for each in planned.files},
    )
    joined, sources = tables.join(planned, scanned), _sources_of(list(chain(*scanned)), TABLE, names.__getitem__)
    return Scanned(planned.files[0].name, joined.summary, sources, joined.origins, joined.texts, joined)


def _format_of(stream: Stream, wanted: str | None, columns: Mapping[str, str], *, named: bool) -> str | None:
    if wanted not in (None, TAPE) and wanted not in engine_formats():
        return _UNDETECTED if named else None
    head = stream.head
    detected = TAPE if has_events(head) else None
    if detected is None and wanted != TAPE:
        candidates = [wanted] if wanted else engine_formats()
        detected = next((name for name in candidates if engine_formats()[name].claims(stream.path, head)), None)
    stream.rewind()
    if (wanted or detected) is None and b'"event"' in head:
        from rl_gate.ingest.logs_and_tables import is_a_log, is_a_table

        if is_a_table(stream, columns, named=named) or is_a_log(stream):
            return _UNDETECTED if named else None
    if not named:
        if detected is None and b'"event"' in head and _JSON_LINES.fullmatch(stream.path):
            detected = TAPE  # It can open with any number of events that mean nothing here.
        return detected if wanted in (None, detected) else None
    if (wanted or detected or (TAPE if b'"event"' in head else None)) == TAPE and _JSON_ARRAY.match(head):
        raise InputError(
            f"{stream.name} is a JSON array, and the tape format has one event to a line. "
            "Convert it: jq -c '.[]' FILE > run.jsonl"
        )
    return wanted or detected or _UNDETECTED


def _plan_logs_and_tables(
    result: Plan,
    foreign: dict[str, dict[str, Stream]],
    named: list[Stream],
    in_folders: list[Stream],
    format_name: str | None,
    choices: LogChoices,
    columns: Mapping[str, str],
) -> list[Stream]:
    """Gives the files that stay unread. A tape and an engine's dumps know more, so beside those none is looked for."""
    from rl_gate.ingest.logs_and_tables import plan_log, plan_tables, tables_among

    if format_name in engine_formats():
        return in_folders
    is_unclaimed, files = not foreign and result.tapes == named, [*named, *in_folders]
    tables = tables_among(named, in_folders if is_unclaimed else [], format_name, columns)
    result.tapes, named, others = ([it for it in own if it not in tables] for own in (result.tapes, named, in_folders))
    if not is_unclaimed or any(map(holds_events, named)):
        if tables:
            raise _several_formats({TABLE: tables[0], **_one_of_each(result, foreign)})
        return in_folders
    if tables:
        found = plan_tables(tables, named, others, format_name, choices, columns)
    else:
        found = None if format_name == TABLE else plan_log(named, others, format_name, choices)
    if found is None:
        for stream in (*tables, *(each for each in named if format_name or not may_be_a_tape(each))):
            _refuse_unknown(stream, None if format_name == TABLE else format_name)
        return in_folders
    result.tapes, (result.format, result.imports, result.tables, result.notes, read) = [], found
    return [stream for stream in files if stream.name not in read]


def _logs_that_start_late(formats: Mapping[Stream, str | None]) -> list[Stream]:
    """Beside one island's job log, another's may print more than a file's head before its first event."""
    if all(formats.values()):
        return []
    tapes = [stream for stream, name in formats.items() if name == TAPE]
    endings = {PurePath(stream.name).suffix for stream in tapes if is_job_log(stream.head)}
    for stream in tapes:
        stream.rewind()
    unread = [stream for stream, name in formats.items() if name is None and PurePath(stream.name).suffix in endings]
    return list(filter(_is_a_job_log, unread))


def _is_a_job_log(stream: Stream) -> bool:
    try:
        return search(stream, is_job_log)
    except DamagedFile:
        return True  # Reading it reports the damage.


def _refuse_if_misshapen(streams: Sequence[Stream], *, named: bool) -> None:
    from rl_gate_adapters.tables.catalog import refuse_if_misshapen

    for stream in streams:
        refuse_if_misshapen(stream, named=named)


def _refuse_unknown(stream: Stream, format_name: str | None) -> NoReturn:
    _refuse_if_misshapen([stream], named=True)
    cause = (
        f"has no step in the {format_name} format" if format_name else "is in no known format, or logs no training step"
    )
    raise InputError(f"{stream.name} {cause}. Check the path. The formats are: {', '.join(_formats())}.")


def _find_lost_parts(result: Plan, unrecognised: list[Stream]) -> None:
    # An empty part would otherwise be read as a tape with nothing wrong in it.
    empty = dict(empty_tapes(result.tapes) if len(result.tapes) > 1 else ())
    tapes = [stream for stream in result.tapes if stream not in empty]
    imported = [stream for task in result.imports for stream in task.streams]
    lost = [*lost_parts(unrecognised, tapes, imported), *(empty.items() if tapes else ())]
    result.lost = {stream.name: flaw for stream, flaw in lost}
    result.tapes = [stream for stream in result.tapes if stream.name not in result.lost]


def _one_of_each(result: Plan, foreign: dict[str, dict[str, Stream]]) -> dict[str, Stream]:
    examples = {name: next(iter(streams.values())) for name, streams in foreign.items()}
    return examples | ({TAPE: result.tapes[0]} if result.tapes else {})


def _several_formats(examples: Mapping[str, Stream]) -> InputError:
    found = ", ".join(f"{name} ({stream.name})" for name, stream in examples.items())
    return InputError(
        f"these paths hold {plural(len(examples), 'format')}: {found}. "
        "Name the files of one, or choose one with --format."
    )


def _plan_imports(result: Plan, foreign: dict[str, dict[str, Stream]], ignored: list[Stream]) -> None:
    if len(examples := _one_of_each(result, foreign)) > 1:
        raise _several_formats(examples)
    for name, streams in foreign.items():
        result.format = name
        parts = engine_formats()[name].plan(sorted(streams, key=storage.natural_order))
        used = {path for part in parts for path in part.paths}
        ignored[:] = [stream for stream in (*ignored, *streams.values()) if stream.path not in used]
        for part in parts:
            result.imports.append(
                ImportTask(part, tuple(streams.pop(path) if path in streams else Stream(path) for path in part.paths))
            )
        if not parts:
            raise InputError(f"these paths hold no samples in the {name} format. Check the paths.")


def _is_plain_file(stream: Stream) -> bool:
    return stream.size is not None and is_plain(storage.read_range(stream.path, 0, min(4, stream.size)))


def _tape_tasks(stream: Stream, workers: Workers) -> Sequence[Task]:
    size = stream.size
    if size is None or size <= RANGE_BYTES or not _is_plain_file(stream):
        return [StreamTask(stream)]
    return [RangeTask(stream.path, start, end, size) for start, end in workers.ranges(size, RANGE_BYTES)]


def _join(name: str, format_name: str, pieces: list[Piece], tasks: Sequence[Task] = ()) -> Scanned:
    summary, reread = merge([piece.summary for piece in pieces]), _rereader(tasks, pieces)
    if summary.damage:
        return Scanned(name, summary, [Source(path=name, format=format_name, bytes=None, digest=None)], reread=reread)
    origins = concat([piece.origins for piece in pieces])
    return Scanned(name, summary, _sources_of(pieces, format_name, storage.shown), origins, reread)


def _sources_of(pieces: Sequence[Piece], format_name: str, shown: Callable[[str], str]) -> list[Source]:
    hashed: dict[str, list[tuple[int, list[bytes]]]] = {}
    for piece in pieces:
        for path, counted in piece.hashed.items():
            # Ranges add up; a side file that several imports read counts once.
            hashed[path] = [*hashed.get(path, []), counted] if format_name in (TAPE, TABLE) else [counted]
    return [
        Source(
            path=shown(path),
            format=format_name,
            bytes=sum(size for size, _ in ranges),
            digest=digest_of(block for _, blocks in ranges for block in blocks),
        )
        for path, ranges in hashed.items()
    ]


def _rereader(tasks: Sequence[Task], pieces: Sequence[Piece]) -> ReadBytes | None:
    parts: list[tuple[int, Again | Spool]] = []
    offset = 0
    for task, piece in zip(tasks, pieces, strict=False):
        if isinstance(task, RangeTask):
            return PlainFile(task.path, task.file_size)
        # A small remote tape is fetched once more, which takes fewer requests than reading it by ranges.
        if isinstance(task, StreamTask) and not storage.is_remote(task.source.path) and _is_plain_file(task.source):
            return PlainFile(task.source.path, task.size or 0)
        assert isinstance(task, StreamTask | ImportTask)
        parts.append((offset, piece.spool or task.again))
        offset += piece.summary.size
    return Replay(parts)


def _formats() -> list[str]:
    from rl_gate_adapters.logs.catalog import LOG_FORMATS

    return [TAPE, *engine_formats(), TABLE, *LOG_FORMATS]
