"""Plan the reading of a log of step averages, a table of samples, or both.

A table may be a selection, and a log covers the whole run. So where there are both, the run is the log's, and the table
can only fail it. A tape is judged without loading this module.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from rl_gate.ingest.logs import TABLE, LogChoices, holds_events
from rl_gate.ingest.tables import as_file
from rl_gate.ingest.tasks import ImportTask
from rl_gate_adapters.logs import catalog as logs
from rl_gate_adapters.tables import catalog as tables
from rl_gate_tape.errors import InputError
from rl_gate_tape.files.streams import Stream, size_of
from rl_gate_tape.progress import showing_reads
from rl_gate_tape.text import printable


class Found(NamedTuple):
    format: str
    imports: list[ImportTask]
    tables: tables.Tables | None
    notes: list[str]
    read: Collection[str]  # the names of the files that count


def is_a_table(stream: Stream, columns: Mapping[str, str], *, named: bool) -> bool:
    """A tape can open with any number of events that mean nothing here, and those can look like a table's rows."""
    may_hold_events = b'"event"' in stream.head
    stream.rewind()
    return tables.holds_samples(stream, columns, named=named) and not (may_hold_events and holds_events(stream))


def is_a_log(stream: Stream) -> bool:
    """Its rows can have an "event" of their own, such as "start" or "train_step"."""
    return logs.has_rewarded_steps(stream) and not holds_events(stream)


def tables_among(
    named: Sequence[Stream], in_folders: Sequence[Stream], format_name: str | None, columns: Mapping[str, str]
) -> list[Stream]:
    own = [stream for stream in in_folders if is_a_table(stream, {}, named=False)]
    if columns and not own:  # In a folder, they make a table of a file only where no file is one without them.
        own = [stream for stream in in_folders if is_a_table(stream, columns, named=False)]
    if format_name:
        return [*named, *own] if format_name == TABLE else own
    return [*(stream for stream in named if is_a_table(stream, columns, named=True)), *own]


def plan_log(
    named: Sequence[Stream],
    in_folders: Sequence[Stream],
    format_name: str | None,
    choices: LogChoices,
    *,
    has_samples: bool = False,
) -> Found | None:
    files = {stream: format_name or logs.detect(stream, named=True) for stream in named}
    files |= {stream: logs.detect(stream, named=False) for stream in in_folders}
    claimed = {stream: name for stream, name in files.items() if name}
    with showing_reads("reading the logs", size_of(claimed)):
        log = logs.read_log(
            claimed, logs.Wishes(*choices, [each.path for each in files]), format_name, has_samples=has_samples
        )
    if log is None:
        for stream in claimed:
            stream.rewind()
        return None
    return Found(log.format, [ImportTask(log.part, log.streams)], None, log.notes, log.read)


def plan_tables(
    own: Sequence[Stream],
    named: Sequence[Stream],
    in_folders: Sequence[Stream],
    format_name: str | None,
    choices: LogChoices,
    columns: Mapping[str, str],
) -> Found | None:
    """`named` and `in_folders` are the other files. A `format_name` picks the log or the tables as the run."""
    own, others = list(map(as_file, own)), [*named, *in_folders]
    if format_name == TABLE:
        return _alone(tables.plan(own, others, columns, "judge"), others, choices)
    both, no_reward = list(map(_opened_anew, tables.logs_among(own, columns))), ""
    if format_name:
        log = plan_log(named, [*in_folders, *both], format_name, choices)
        return log or plan_log(named, own, format_name, choices)  # The log may be what was taken for a table.
    try:
        if log := plan_log(named, [*in_folders, *both], None, choices, has_samples=True):
            return _beside(log, own, [each for each in others if each.name not in log.read], choices, columns)
    except logs.NoReward as problem:
        if _are_for_a_log(choices) or (choices.run and not choices.run_may_be_new):
            raise
        no_reward = f"{problem}\n"
    try:
        tables.refuse_unread_logs(own, columns)
        planned = tables.plan(own, others, columns, "judge")
    except InputError as problem:
        raise InputError(f"{no_reward}{problem}") from None
    if planned is None and no_reward:
        raise InputError(no_reward.strip())
    return _alone(planned, [*others, *both], choices)


def _alone(planned: tables.Tables | None, others: Sequence[Stream], choices: LogChoices) -> Found | None:
    if planned is None:
        return None
    # A trainer may log its losses in one file, and its rewards only with the answers.
    beside = logs_beside(others, choices, planned.files[0].stream.path)
    notes = ["--metric and [metrics] are for logs. For a table, give --column."] if _are_for_a_log(choices) else []
    read = {*(file.name for file in planned.files), *beside.files}
    return Found(TABLE, [], planned._replace(beside=beside), notes, read)


def _are_for_a_log(choices: LogChoices) -> bool:
    return bool(choices.metrics.keys() - {"scores"})


def _beside(
    log: Found, own: list[Stream], others: Sequence[Stream], choices: LogChoices, columns: Mapping[str, str]
) -> Found:
    if choices.run is not None:
        of_the_run = [
            each for each in own if logs.is_of_the_run(each.path, choices.run, log.imports[0].streams[0].path)
        ]
        own = of_the_run or (own if choices.run_may_be_new else [])
    if (planned := tables.plan(own, others, columns, "beside a log")) is None:
        return log
    use = "was searched for faults" if planned.has_steps else "has no steps, so it was not judged"
    notes = [*log.notes, f"The figures are the log's. The table of samples beside it {use}."]
    notes += [printable(f"In that table: {note}") for note in planned.notes]
    return log._replace(tables=planned, notes=notes, read={*log.read, *(file.name for file in planned.files)})


def logs_beside(
    streams: Sequence[Stream], choices: LogChoices, path: str | None, folders: Sequence[str] = ()
) -> logs.Beside:
    """What the logs among them show against a run that is judged by its samples."""
    files = [_opened_anew(each) for each in streams if each.size is not None]
    formats = {each: logs.detect(each, named=False) for each in files}
    claimed = {stream: name for stream, name in formats.items() if name}
    given = [*(f"{each}/*" for each in folders), *(each.path for each in files)]
    return logs.beside_samples(claimed, logs.Wishes(choices.metrics, given=given), path)


def _opened_anew(stream: Stream) -> Stream:
    again = Stream(stream.path)
    again.name = stream.name
    return again
