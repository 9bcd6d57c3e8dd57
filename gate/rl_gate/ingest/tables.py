"""Scan a table of samples. Its columns become the judge's columns without being written as tape lines in between."""

import json
import math
import shutil
import tempfile
import weakref
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from rl_gate.evidence.columns import NONE, STATUSES
from rl_gate.evidence.marks import Mark
from rl_gate.evidence.run import WITHOUT_THE_TABLE
from rl_gate.evidence.table import METRIC, NULL_PART, PART, Array, Table, concat, narrow
from rl_gate.ingest import table_order
from rl_gate.ingest.logs import TABLE
from rl_gate.ingest.rereading import PlainFile, ReadBytes, Replay, RowTexts
from rl_gate.ingest.scanning.columns import ColumnMaker, as_stored_scores
from rl_gate.ingest.summary import Summary, merge
from rl_gate.ingest.tasks import Piece, StreamTask
from rl_gate.ingest.workers import Workers
from rl_gate_adapters.formats.catalog import TRANSLATIONS
from rl_gate_adapters.formats.importing import Located
from rl_gate_adapters.logs.catalog import Beside
from rl_gate_adapters.tables import catalog
from rl_gate_tape.errors import DamagedFile, InputError
from rl_gate_tape.events import FORMAT, SAMPLE, Event, Flaw, LogDescription, RunStart, Tally
from rl_gate_tape.files import storage
from rl_gate_tape.files.streams import BLOCK_BYTES, BlockHasher, Stream, is_plain
from rl_gate_tape.text import encodable, plural, printable, quote

_BLOCKS_TO_MERGE = 32
_ROWS_AT_ONCE, _BYTES_AT_ONCE, _GAP_BYTES = 4096, 1 << 22, 1 << 14
_MOST_PLACES = 200
_BYTES_TO_GUESS_FROM = 1 << 17
_LABELS = ("task", "domain", "group", "fault")
_IF_ONE_RUN = "If all are of one run, count its steps on through its epochs, and sort the rows by step."
_IF_ONE_NAME = "If all are of one run, give them one name."
_FIRST_POSITION = 3  # after the start, and the description


def as_file(pipe: Stream) -> Stream:
    """A table's rows are read again by their places, and a pipe has none."""
    if pipe.size is not None:
        return pipe
    folder = tempfile.mkdtemp(prefix="rl-gate-")
    path = Path(folder, "pipe", "table")
    try:
        path.parent.mkdir()
        with path.open("wb") as file:
            file.writelines(pipe.content())
    except (OSError, DamagedFile) as error:
        shutil.rmtree(folder)
        raise InputError(
            f"{pipe.name} could not be copied: {error}. Give the table as a file, or set TMPDIR."
        ) from None
    copy = Stream(str(path))
    copy.name = pipe.name
    weakref.finalize(copy, shutil.rmtree, folder, ignore_errors=True)
    return copy


class _Range(NamedTuple):
    """Its bytes are hashed in whole blocks, and its rows lie a little later, from one row's end to another's."""

    hashed: range
    rows: range


@dataclass(frozen=True)
class TableTask:
    """Reads one file, or a range of it. A sample's position is its line, counted from where the task starts."""

    file: catalog.TableFile
    part: _Range | None = None

    @property
    def paths(self) -> Sequence[str]:
        return [self.file.stream.path]

    @property
    def size(self) -> int | None:
        return self.file.stream.size if self.part is None else len(self.part.hashed)

    def run(self) -> Piece:
        stream, container, hasher = self.file.stream, self.file.container, BlockHasher()
        if isinstance(container, catalog.Parquet):
            blocks = container.rows(stream.path)
        elif self.part is None:
            blocks = container.rows(stream.text())
        else:
            own, chunks = self.part.rows, _chunks(stream.path, self.part, hasher)
            blocks = container.rows(chunks, own.start, to_the_end=own.stop == stream.size)
        maker, summary, tables = ColumnMaker(), Summary(), list[Table]()
        for count, rows in enumerate(blocks, 1):
            summary.lines = max(summary.lines, rows.last_line)
            samples = catalog.samples_in(rows, self.file)
            summary.marks += [Mark(line, flaw) for line, flaw in samples.flaws[: 5 * _MOST_PLACES - len(summary.marks)]]
            tables += [_table_of(samples, maker)] if len(samples.places) else []
            if count % _BLOCKS_TO_MERGE == 0:
                tables[count // _BLOCKS_TO_MERGE - 1 :] = [concat(tables[count // _BLOCKS_TO_MERGE - 1 :])]
        summary.samples = concat(tables)
        # Reading may have stopped at a limit, and the hash is of all.
        if self.part is None:
            stream.read_to_end()
            hasher = stream.hasher
        else:
            deque(chunks, 0)
        return Piece(summary, {stream.path: (hasher.size, hasher.blocks())})


def scan(tables: catalog.Tables, workers: Workers, range_bytes: int) -> list[list[Piece]]:
    """For each file. A range's start is a guess, which is proved right if the range before it ends with a row."""
    tasks = [
        [TableTask(file, part) for part in _ranges(file, range_bytes)] or [TableTask(file)] for file in tables.files
    ]
    pieces = iter(list(workers.run(list(chain.from_iterable(tasks)))))
    scanned = [list(islice(pieces, len(own))) for own in tasks]
    for number, file in enumerate(tables.files):
        if any(mark.event == catalog.CUT_SHORT for piece in scanned[number][:-1] for mark in piece.summary.marks):
            scanned[number] = [TableTask(file).run()]
        file.stream.check_unchanged()
    return scanned


def _ranges(file: catalog.TableFile, range_bytes: int) -> list[_Range]:
    path, size, container = file.stream.path, file.stream.size or 0, file.container
    if isinstance(container, catalog.Parquet) or size <= range_bytes or not is_plain(storage.read_range(path, 0, 4)):
        return []
    cuts = [(0, 0)]
    for at in range(range_bytes, size, range_bytes):
        later = container.guess_a_start(storage.read_range(path, at, min(at + _BYTES_TO_GUESS_FROM, size)))
        cuts += [(at, at + later)] if later is not None and at > cuts[-1][1] else []
    return [_Range(*map(range, start, end)) for start, end in pairwise([*cuts, (size, size)])]


def _chunks(path: str, part: _Range, hasher: BlockHasher) -> Iterator[bytes]:
    for at in range(part.hashed.start, part.rows.stop, BLOCK_BYTES):
        data = storage.read_range(path, at, min(at + BLOCK_BYTES, part.rows.stop))
        hasher.update(data[: max(part.hashed.stop - at, 0)])
        yield data[max(part.rows.start - at, 0) :]


def _table_of(samples: catalog.Samples, maker: ColumnMaker) -> Table:
    numbers, labels, size = samples.numbers, samples.labels, len(samples.places)
    columns = dict(zip(("position", "offset", "end", "nth"), samples.places.T.copy(), strict=True))
    columns |= {"round": numbers["step"].astype(np.int64), "eval": numbers["split"] == 1, "reward": numbers["reward"]}
    for name in numbers.keys() & {"success", "length", "truncated"}:
        columns[name] = np.nan_to_num(numbers[name], nan=NONE).astype(np.int64)
    columns |= {PART + encodable(name): as_stored_scores(scores) for name, scores in samples.parts.items()}
    columns |= {METRIC + encodable(key): values for key, values in samples.losses.items()}
    columns |= {"has_prompt": np.ones(size, bool)} if samples.has_prompt else {}
    table = Table(size, {name: narrow(column) for name, column in columns.items()})
    table = maker.with_labels(table, {name: labels[name] for name in _LABELS if name in labels})
    table = maker.with_labels(table, {"run": labels.get("run") or [""] * size})
    table = maker.with_field(table, "status", labels["status"]) if "status" in labels else table
    if samples.completions is not None:
        table = maker.with_field(table, "completion_hash", samples.completions)
        table = table.with_column("has_completion", table["completion"] != NONE)
    return table


@dataclass
class Joined:
    """A run's tables, as the scan of a tape with a line for each row would have left them."""

    summary: Summary
    origins: Table
    texts: RowTexts

    def lines(self, *, text: bool, event: str = SAMPLE) -> Iterator[bytes]:
        """That tape, for a server. Without `text`, no answer is even read. Another `event` is for beside a log."""
        marks = [mark for mark in self.summary.marks if event == SAMPLE or isinstance(mark.event, Flaw | Tally)]
        fields = [_fields_of(mark.event, text=text) for mark in marks]
        encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
        samples = self.summary.samples
        blocks = (samples.take(slice(at, at + _ROWS_AT_ONCE)) for at in range(0, samples.size, _ROWS_AT_ONCE))
        events: Iterator[dict[str, Any]] = chain.from_iterable(_events(block, event) for block in blocks)
        if text:
            events = (each | own for each, own in zip(events, self.texts.read(np.arange(samples.size)), strict=True))
        return (encode(each).encode() + b"\n" for each in chain(fields, events))


def join(tables: catalog.Tables, scanned: Sequence[Sequence[Piece]]) -> Joined:
    summaries = [merge([piece.summary for piece in own]) for own in scanned]
    flaws: list[tuple[int, int, Event]] = [
        (number, mark.position, mark.event) for number, each in enumerate(summaries) for mark in each.marks
    ]
    empty = Flaw("complete", "inconclusive", "the file holds no sample", "Copy it again, or move it away.")
    flaws += [(number, 0, empty) for number, each in enumerate(summaries) if not (each.samples.size or each.marks)]
    numbered = [each.samples.with_column("file", np.full(each.samples.size, n)) for n, each in enumerate(summaries)]
    whole = merge([Summary(), *(Summary(samples=each) for each in numbered)])
    samples, marks, notes = whole.samples, list[Event](), list(tables.notes)
    marks.append(RunStart(format=FORMAT, imported_from=TABLE, has_success="success" in tables.keys))
    beside: dict[str, int] = {}  # by name: the number of each other file
    if samples.size:
        restarts: list[table_order.Restart] = []
        if tables.purpose != "show":  # There, every row can be looked at.
            samples = samples.where(~table_order.copies(samples))
            workers = np.array([file.worker for file in tables.files])[samples["file"]]
            restarts = list(table_order.restarts(samples, workers)) if tables.has_steps else []
            flaws += _other_runs(samples, restarts, tables.keys) if tables.purpose == "judge" else ()
            # A log is that of the last run in its folder.
            resumes = [each for each in restarts if each.is_a_resume or tables.purpose == "beside a log"]
            samples = _current(samples, resumes, notes)
        flaws += _lost_losses(samples.where(~samples["eval"]))
        for name, line, fields in shown_beside(samples if tables.has_steps else Table(), tables.beside):
            event: Event = msgspec.convert(fields, Flaw) if "check" in fields else TRANSLATIONS[catalog.STEP](fields)[0]
            flaws.append((beside.setdefault(name, len(tables.files) + len(beside)), line or 0, event))
        samples = table_order.in_groups(samples.without({METRIC}))
        if "task" in samples and (samples["group"] == NONE).any():
            notes.append("The rows do not show which answers were a group, so each counts on its own.")
        marks.append(_description(samples, tables, restarts, notes))
    if tables.purpose == "beside a log":
        is_searched = tables.has_steps or not samples.size  # Rows with no step may be the data set.
        flaws = [(file, line, _beside_a_log(it)) for file, line, it in flaws if is_searched and not _only_warns(it)]
    places = Table(samples.size, {name: samples[name] for name in ("file", "offset", "end", "nth") if samples.size})
    files = [0] * (_FIRST_POSITION - 1), samples["file"], [file for file, _, _ in flaws]
    lines = [NONE] * (_FIRST_POSITION - 1), samples["position"], [line or NONE for _, line, _ in flaws]
    origins = {name: narrow(np.concatenate(own).astype(np.int64)) for name, own in (("file", files), ("line", lines))}
    count, rows = len(origins["line"]), np.arange(samples.size)
    columns = {
        name: own for name, own in samples.columns.items() if name not in ("file", "offset", "end", "nth", "run")
    }
    columns |= {"position": narrow(rows + _FIRST_POSITION), "version": samples["round"]}
    columns |= {"offset": narrow(rows)} if {"has_prompt", "has_completion"} & columns.keys() else {}
    summary = replace(whole, lines=count, filled_lines=count, samples=Table(samples.size, columns, samples.texts))
    summary.marks = [Mark(at, each, at) for at, each in enumerate(marks, 1)]
    summary.marks += [Mark(at, each[2], at) for at, each in enumerate(flaws, _FIRST_POSITION + samples.size)]
    names = {"file": [*(file.name for file in tables.files), *beside]}
    return Joined(summary, Table(count, origins, names), RowTexts(_TextReader(tables.files, places)))


def _other_runs(
    samples: Table, restarts: Sequence[table_order.Restart], keys: Mapping[str, str]
) -> Iterator[tuple[int, int, Event]]:
    """Runs that were pooled could hide one another's faults."""
    found = [
        (each.row, f"the steps start again from {each.step:,}, as those of another run would", _IF_ONE_RUN)
        for each in restarts
        if not each.is_a_resume
    ]
    if len(set(samples.texts["run"]) - {"", "None"}) > 1:
        row = int(np.argmax(samples["run"] != samples["run"][0]))
        found.append((row, f"the column {quote(keys.get('run', 'run'))} names another run", _IF_ONE_NAME))
    for row, message, remedy in found[:1]:
        remedy = f"Keep the rows of one run in the table. {remedy}"
        yield (
            int(samples["file"][row]),
            int(samples["position"][row]),
            Flaw("complete", "inconclusive", message, remedy),
        )


def _only_warns(event: Event) -> bool:
    return isinstance(event, Flaw) and event.status == "warn"


def _beside_a_log(event: Event) -> Event:
    """A part that cannot be read may hold the very fault that the log's averages hide."""
    if not isinstance(event, Flaw):
        return event
    return Flaw(event.check, event.status, event.message, f"{event.remedy} {WITHOUT_THE_TABLE}")


def shown_beside(samples: Table, beside: Beside) -> list[Located]:
    """What the files beside a table or an engine's dumps show against the run."""
    evals = samples.where(samples["eval"])
    rounds = np.unique(evals["round"], return_inverse=True)[1]
    steps = np.unique(samples["round"][samples.changes("eval", "round") & ~samples["eval"]])
    return list(beside.events(steps.tolist(), (np.bincount(rounds, evals["reward"]) / np.bincount(rounds)).tolist()))


def _lost_losses(trained: Table) -> Iterator[tuple[int, int, Event]]:
    """Each becomes a NaN in the step at which it was lost, which `metrics-finite` then finds."""
    if not trained.size or not trained.names_after(METRIC):
        return
    trained = trained.sorted_by("round")
    starts = np.flatnonzero(trained.changes("round"))
    steps = trained["round"][starts].tolist()
    for key in trained.names_after(METRIC):
        values = np.fmax.reduceat(trained[METRIC + key], starts).tolist()
        step = catalog.lost_from({step: None if math.isnan(it) else it for step, it in zip(steps, values, strict=True)})
        if step is not None:
            row = starts[steps.index(step)]
            yield (
                int(trained["file"][row]),
                int(trained["position"][row]),
                Tally(round=step, means={METRIC + key: math.nan}),
            )


def _current(samples: Table, resumes: Sequence[table_order.Restart], notes: list[str]) -> Table:
    is_current = np.ones(samples.size, bool)
    for each in resumes:
        is_current[each.superseded] = False
    if resumes:
        count, rows = plural(len(resumes), "time"), plural(int((~is_current).sum()), "row")
        notes.append(f"The step goes back {count}, last to {resumes[-1].step:,}. That supersedes {rows}.")
    return samples.where(is_current)


def _description(
    samples: Table, tables: catalog.Tables, restarts: Sequence[table_order.Restart], notes: Sequence[str]
) -> LogDescription:
    trained = np.unique(samples["round"][samples.changes("eval", "round") & ~samples["eval"]]).tolist()
    keys = {"step": "the number in each file's name"} if tables.has_steps else {}
    return LogDescription(
        keys={encodable(name): encodable(key) for name, key in (keys | tables.keys).items()},
        notes=tuple(map(printable, notes)),
        restarts=tuple(sorted({each.step for each in restarts if not samples["eval"].all()})[-_MOST_PLACES:]),
        gaps=tuple(table_order.gaps(trained)[:_MOST_PLACES]),
    )


def _fields_of(event: Event, *, text: bool) -> dict[str, Any]:
    if isinstance(event, LogDescription):
        described = {name: getattr(event, name) for name in ("keys", "notes", "restarts", "gaps")}
        return {"event": catalog.LOG, **described}
    if isinstance(event, Tally):
        return {"event": catalog.STEP, "round": event.round, "means": event.means}
    fields: dict[str, Any] = msgspec.to_builtins(event)
    return fields | {"text_share": 1.0} if text and isinstance(event, RunStart) else fields


def _events(samples: Table, event: str) -> Iterator[dict[str, Any]]:
    def given(name: str, convert: Any = int) -> list[Any]:
        return [None if each == NONE else convert(each) for each in samples[name].tolist()]

    faults = zip(samples["reward"].tolist(), given("fault"), strict=True)
    parts = {name: samples[PART + name].tolist() for name in samples.parts}
    columns = {
        "policy_version": samples["round"].tolist(),
        "split": ["eval" if each else None for each in samples["eval"].tolist()],
        "group_index": given("group"),
        "index": given("index"),
        "task_id": given("task", samples.texts.get("task", []).__getitem__),
        "domain": given("domain", samples.texts.get("domain", []).__getitem__),
        "reward": [None if math.isnan(reward) and fault is None else reward for reward, fault in faults],
        "success": given("success", bool),
        "length": given("length"),
        "truncated": given("truncated", bool),
        "status": [STATUSES[each] if each else None for each in samples["status"].tolist()],
        "completion_hash": given("completion", hex),
    }
    for row, values in enumerate(zip(*columns.values(), strict=True)):
        fields = {name: value for name, value in zip(columns, values, strict=True) if value is not None}
        scores = {
            name: None if own[row] == NULL_PART else own[row] for name, own in parts.items() if own[row] == own[row]
        }
        yield {"event": event, **fields, **({"parts": scores} if scores else {})}


@dataclass
class _TextReader:
    files: Sequence[catalog.TableFile]
    places: Table

    def __call__(self, rows: Array) -> Iterator[dict[str, Any]]:
        """The texts of these rows, which are in order."""
        numbers = self.places["file"][rows]
        for own in np.split(rows, np.flatnonzero(np.diff(numbers)) + 1) if len(rows) else ():
            file = self.files[self.places["file"][own[0]]]
            starts, firsts = np.unique(self.places["offset"][own], return_index=True)
            records = _records(file, starts.astype(np.int64), self.places["end"][own[firsts]].astype(np.int64))
            for items in np.split(self.places["nth"][own], firsts[1:]):
                if len(texts := next(records, [])) <= items[-1]:
                    raise InputError(f"{file.name} changed while it was being read. Try again when it is complete.")
                yield from map(texts.__getitem__, items.tolist())


def _records(file: catalog.TableFile, starts: Array, ends: Array) -> Iterator[list[dict[str, Any]]]:
    """For each of these rows of the file, the texts of the samples that it holds."""
    stream, container = file.stream, file.container
    if isinstance(container, catalog.Parquet):
        blocks = container.rows(stream.path, starts)
    else:
        is_ranged = is_plain(storage.read_range(stream.path, 0, 4))
        read: ReadBytes = (
            PlainFile(stream.path, stream.size or 0) if is_ranged else Replay([(0, StreamTask(stream).again)])
        )
        blocks = map(container.again, _spans(read, starts, ends))
    return chain.from_iterable(catalog.texts_in(rows, file.columns) for rows in blocks)


def _spans(read: ReadBytes, starts: Array, ends: Array) -> Iterator[list[bytes]]:
    """Rows that lie close together come in one read."""
    breaks = np.flatnonzero((starts[1:] - ends[:-1] > _GAP_BYTES) | (np.diff(starts // _BYTES_AT_ONCE) > 0)) + 1
    spans: list[bytes] = []
    size = 0
    for own_starts, own_ends in zip(np.split(starts, breaks), np.split(ends, breaks), strict=True):
        first = int(own_starts[0])
        data = read(first, int(own_ends[-1]))
        spans += map(data.__getitem__, map(slice, (own_starts - first).tolist(), (own_ends - first).tolist()))
        if (size := size + len(data)) > _BYTES_AT_ONCE:
            yield spans
            spans, size = [], 0
    yield from [spans] if spans else []
