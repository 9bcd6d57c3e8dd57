"""Read an MLflow store in SQLite. SQLite only opens a copy, so the store is never locked or written to."""

import math
import sqlite3
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from rl_gate_adapters.formats.importing import Located, flaw
from rl_gate_adapters.formats.outcomes import damaged
from rl_gate_adapters.logs._mlflow_runs import RunRecord, rows_in_time_order
from rl_gate_adapters.logs._tracking import Keys, Point
from rl_gate_adapters.logs.reading import Row, Status
from rl_gate_tape.errors import DamagedFile, InputError
from rl_gate_tape.streams import Stream

MAX_EXPANSION = 1000  # A new store is mostly empty pages, which compress very well.

_COPY_AGAIN = "Copy the database again while nothing writes to it, with its -wal file if it has one."
_RECORDS = """
    SELECT CAST(run_uuid AS TEXT), CAST(coalesce(runs.name, '') AS TEXT), CAST(coalesce(status, '') AS TEXT),
           'deleted' IS runs.lifecycle_stage OR 'deleted' IS experiments.lifecycle_stage
    FROM runs LEFT JOIN experiments USING (experiment_id)
    WHERE run_uuid IN (SELECT run_uuid FROM metrics) ORDER BY start_time, run_uuid
"""
_METRICS = "SELECT CAST(key AS BLOB), value, timestamp, step, is_nan FROM metrics WHERE run_uuid = ? ORDER BY rowid"


def records_in(streams: Sequence[Stream]) -> list[RunRecord]:
    """The runs that logged a metric."""
    with _opened(streams) as database:
        return [RunRecord(*row) for row in database.execute(_RECORDS)]


def read(run_id: str, streams: Sequence[Stream], wanted: Callable[[str], bool]) -> Iterator[Row | Status | Located]:
    file, keys = streams[0].name, Keys(wanted)
    points: list[Point] = []
    try:
        with _opened(streams) as database:
            # Unlike quick_check, this compares each row with its copy in the index, so it sees a changed number.
            for table in ("metrics", "runs"):
                if database.execute(f"PRAGMA integrity_check({table})").fetchone() != ("ok",):
                    raise DamagedFile(f"the database's table of {table} is damaged", _COPY_AGAIN)
            records = [RunRecord(*row) for row in database.execute(_RECORDS) if row[0] == run_id]
            for stored, value, time, step, is_nan in database.execute(_METRICS, [run_id]):
                if not (stored and type(value) is float and type(time) is int and type(step) is int):
                    raise DamagedFile("a row of metrics lacks a key, a value, a time or a step", _COPY_AGAIN)
                if key := keys[stored]:
                    points.append((time, file, step, key, _restored(value, is_nan)))
    except DamagedFile as damage:
        yield damaged(file, damage)
        return
    if not records:
        message = "the database changed while it was being read"
        yield flaw(file, None, message, "Try again.", status="inconclusive")
        return
    yield from rows_in_time_order(points)
    yield from records[0].ending(file)


def _restored(value: float, is_nan: object) -> float:
    """MLflow stores NaN as 0 with a flag, and infinity as the largest float."""
    if is_nan:
        return math.nan
    return math.copysign(math.inf, value) if abs(value) == sys.float_info.max else value


@contextmanager
def _opened(streams: Sequence[Stream]) -> Iterator[sqlite3.Connection]:
    """Given the database, then its write-ahead log or its journal. SQLite applies those to the copy."""
    with tempfile.TemporaryDirectory(prefix="rl-gate-") as folder:
        copy = Path(folder, "store")
        _copy(streams[0], copy)
        for stream in streams[1:]:
            _copy(stream, Path(folder, "store-journal" if "-journal" in stream.name[-13:] else "store-wal"))
        if not any(stream.size for stream in streams[1:]):
            _check_length(copy)
        try:
            with closing(sqlite3.connect(copy)) as database:
                database.text_factory = lambda text: text.decode(errors="replace")
                database.executescript("PRAGMA query_only = ON; PRAGMA trusted_schema = OFF")
                # A view under one of these names could run any query.
                tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}
                if missing := {"experiments", "metrics", "runs"} - tables:
                    raise DamagedFile(f"the database lacks MLflow's table of {min(missing)}", _COPY_AGAIN)
                yield database
        except (sqlite3.Error, UnicodeDecodeError) as error:  # SQLite's message can quote damaged text.
            raise DamagedFile(f"SQLite cannot read the database: {str(error)[:200]}", _COPY_AGAIN) from None


def _copy(stream: Stream, target: Path) -> None:
    try:
        with target.open("wb") as file:
            for chunk in stream.content():
                if stream.size is not None and file.tell() + len(chunk) > MAX_EXPANSION * stream.size:
                    cause = f"the file expands past the limit of {MAX_EXPANSION:,} times its size"
                    raise DamagedFile(cause, "If you trust it, decompress it first.")
                file.write(chunk)
    except OSError as error:
        cause = f"{stream.name} could not be copied to a temporary file: {error.strerror}"
        raise InputError(f"{cause}. Set TMPDIR to a folder with room for it.") from None


def _check_length(database: Path) -> None:
    with database.open("rb") as file:
        header = file.read(100)
    page_bytes, pages = int.from_bytes(header[16:18]), int.from_bytes(header[28:32])
    if database.stat().st_size < max(100, pages * (65536 if page_bytes == 1 else page_bytes)):
        raise DamagedFile("the database is cut short", _COPY_AGAIN, cut_short=True)
