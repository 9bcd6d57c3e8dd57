"""JSON Lines with a row for each step: verl's file log, ms-swift's, tinker-cookbook's, RLlib's, or anyone's own."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache

from rl_gate_adapters.formats.importing import Located, flaw
from rl_gate_adapters.formats.paths import name_of
from rl_gate_adapters.formats.rows import RESTORE, first_keys, json_rows
from rl_gate_adapters.logs.reading import (
    LogFormat,
    LoggedRun,
    Row,
    Status,
    flattened,
    set_in,
    step_and_plan,
    step_key,
    wanted_numbers,
)
from rl_gate_tape.files import storage
from rl_gate_tape.files.streams import Stream
from rl_gate_tape.metric_names import is_of_an_eval

_ROWS_TO_LOOK_AT = 5


def _claims(path: str, head: bytes) -> bool:
    # A log can open with its settings.
    rows = [line for line in head.splitlines()[:50] if line.strip()][:_ROWS_TO_LOOK_AT]
    if not rows or not rows[0].lstrip().startswith((b"{", b'"{')):
        return False
    is_a_summary = len(rows) == 1 and name_of(path).endswith(".json")
    return not is_a_summary and any(step_key(first_keys(row)[0]) for row in rows)


def _runs(paths: Sequence[str]) -> list[LoggedRun]:
    return [LoggedRun(storage.shown(path), (path,), _read) for path in paths]


def _read(streams: Sequence[Stream], wanted: Callable[[str], bool]) -> Iterator[Row | Status | Located]:
    (stream,), wanted, planned = streams, cache(wanted), None
    for row in json_rows(stream, lambda fields: None):
        if isinstance(row, Located):
            yield row
            continue
        fields = dict(flattened(row.fields))
        # verl's encoder writes NaN as null. So has any that writes a row for an eval, and no score in it.
        if row.fields.keys() == {"step", "data"} or _is_a_blank_eval(fields):
            fields = {key: math.nan if value is None else value for key, value in fields.items()}
        step, column = None, step_key(key for key, value in fields.items() if value is not None)
        if column is not None:
            step, plan = step_and_plan(fields[column])
            planned = plan or planned
        values = wanted_numbers(fields, wanted)
        if column is not None and step is None and values:
            yield flaw(stream.name, row.line, "the row's step is not a whole number", RESTORE)
            return
        yield Row(stream.name, row.line, step, values, set_in(fields))
    if planned:
        yield Status(planned_steps=planned)


def _is_a_blank_eval(fields: dict[str, object]) -> bool:
    return all(is_of_an_eval(key) if value is None else step_key([key]) for key, value in fields.items())


LOG_FORMAT = LogFormat("jsonl", _claims, _runs)
