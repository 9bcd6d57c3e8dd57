"""All that the gate knows of tables: whether a file is one, and not a log of step averages, and how to read a run's."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from rl_gate_adapters.formats.averages import LOG, STEP
from rl_gate_adapters.formats.naming import is_base, read_name
from rl_gate_adapters.formats.paths import name_of, require_one_run
from rl_gate_adapters.logs.beside import Beside
from rl_gate_adapters.logs.blanks import lost_from
from rl_gate_adapters.logs.catalog import detect
from rl_gate_adapters.logs.mapping import reward_among
from rl_gate_adapters.logs.reading import step_key
from rl_gate_adapters.tables import advice
from rl_gate_adapters.tables.columns import PART, SPLITS, Columns, choose, find, numbers_in, plain
from rl_gate_adapters.tables.containers import (
    CUT_SHORT,
    Container,
    JsonLines,
    Parquet,
    TextFile,
    container_of,
    why_no_table,
)
from rl_gate_adapters.tables.rows import Rows, no_rows
from rl_gate_adapters.tables.samples import Samples, TableFile, rewards_of_turns, samples_in, texts_in
from rl_gate_tape.errors import DamagedFile, InputError
from rl_gate_tape.files import storage
from rl_gate_tape.files.streams import Stream
from rl_gate_tape.metric_names import is_of_an_eval
from rl_gate_tape.text import printable, quote

__all__ = [
    "CUT_SHORT",
    "LOG",
    "STEP",
    "Parquet",
    "Purpose",
    "Samples",
    "TableFile",
    "Tables",
    "holds_samples",
    "logs_among",
    "lost_from",
    "plan",
    "refuse_if_misshapen",
    "refuse_unread_logs",
    "samples_in",
    "texts_in",
]

_ENDINGS = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet")
# The first rows tell what a table is. A table of long rows has fewer of them in as many bytes.
_FEW_BYTES, _FIRST_BYTES, _ENOUGH_ROWS = 1 << 18, 1 << 22, 256
_ROUNDING = 0.01
_OF_A_MEAN = re.compile(r"(?:^|_)(?:mean|avg|average|std|rate|value)(?:_|$)")

_WRITTEN_AS_TEXT = re.compile(r"\s*(?:\[|[\w.]+\()")

# A table that is judged alone is refused where it could be misread. Beside a log, the likeliest reading is used.
Purpose = Literal["judge", "beside a log", "show"]


class Tables(NamedTuple):
    files: list[TableFile]
    keys: dict[str, str]  # by NAME: the column that was read
    notes: list[str]
    has_steps: bool
    purpose: Purpose
    beside: Beside = Beside()


def holds_samples(stream: Stream, given: Mapping[str, str], *, named: bool) -> bool:
    """The one test of a table against a log. A Parquet file is never a log, and `plan` looks into it."""
    if not (named or name_of(stream.path).endswith(_ENDINGS)):
        return False
    if not isinstance(container := _container_of(stream), TextFile):
        return container is not None
    rows = _first_rows(stream, container)
    columns = choose(rows, given)
    return rows.size > 0 and _are_samples(columns.arranged(rows), columns, named=named)


def _are_samples(rows: Rows, columns: Columns, *, named: bool) -> bool:
    keys = {name: key for name, key in columns.keys.items() if key in rows.every_name}
    if {"completion", "chat", "turns"} & keys.keys() or {"prompt", "reward"} <= keys.keys():
        return named or _has_scores(rows, columns)  # A folder can hold the data set too.
    if "task" not in keys and columns.has_a_loss and not (columns.nested_in or columns.spread_by):
        return False
    if keys.keys() & columns.given.keys():
        return True
    if "reward" not in keys and (not named or any(_OF_A_MEAN.search(plain(name)) for name in rows.names)):
        return False
    if step := keys.get("step") or step_key(rows.every_name) or advice.likely_step(rows, columns):
        # A log can have several rows for a step too, but each with other keys, or of another split or domain.
        place = [map(str, rows[key]) for key in (step, keys.get("split"), keys.get("domain")) if key]
        gaps = [[each in (None, "") for each in rows[name]] for name in rows.names]
        return 2 * len(set(zip(*place, *gaps, strict=True))) <= rows.size
    # Rows that are merely counted would make a step of each answer. A single one is a summary.
    return "task" in keys or (rows.size > 1 and _has_scores(rows, columns))


def logs_among(tables: Sequence[Stream], given: Mapping[str, str]) -> list[Stream]:
    """Those that are logs too: they have a row for each step, which keeps some of the step's answers."""
    logs = {
        read_name(stream.path).series
        for stream, rows, columns, is_readable in _with_a_row_for_each_step(tables, given)
        if is_readable and (columns.has_a_loss or _says_more_than_its_samples(rows, columns))
    }
    return [stream for stream in tables if read_name(stream.path).series in logs]


def refuse_unread_logs(tables: Sequence[Stream], given: Mapping[str, str]) -> None:
    """Such as a file for each step. Their samples alone could hide a fault, from the start or only by the end."""
    ends = (each for files in (tables, tables[::-1]) for each in _with_a_row_for_each_step(files, given))
    for stream, rows, columns, is_readable in ends:
        if not is_readable and _says_more_than_its_samples(rows, columns):
            raise InputError(
                f"{stream.name} has figures for each step that its samples do not show. To judge both, save the run "
                "as one file of JSON Lines. To judge the samples alone, give --format table."
            )


def _with_a_row_for_each_step(
    tables: Sequence[Stream], given: Mapping[str, str]
) -> Iterator[tuple[Stream, Rows, Columns, bool]]:
    """The first file of each such series, its first rows and their columns, and whether a reader of logs takes it."""
    for stream in {read_name(each.path).series: each for each in reversed(tables)}.values():
        columns = choose(rows := _first_rows(stream, _container_of(stream) or JsonLines()), given)
        step = step_key(_numeric(rows)) if columns.nested_in or columns.spread_by else None
        if step and 2 * len(set(map(str, rows[step]))) > rows.size:
            yield stream, rows, columns, rows.size > 1 and detect(stream, named=False) is not None


def _says_more_than_its_samples(steps: Rows, columns: Columns) -> bool:
    """With an eval, a step that kept no samples, or a mean reward that is not theirs."""
    samples, mean = columns.arranged(steps), reward_among(_numeric(steps))
    step = np.searchsorted(steps.places[:, 1], samples.places[:, 1])
    counts = np.bincount(step, minlength=steps.size)
    if any(map(is_of_an_eval, _numeric(steps))) or not counts.all():
        return True
    if not mean or "reward" not in columns.keys:
        return bool(mean)
    means = np.bincount(step, samples.numbers(samples[columns.keys["reward"]])[0]) / counts
    return not np.allclose(means, steps.numbers(steps[mean])[0], rtol=_ROUNDING, atol=_ROUNDING)


def _numeric(rows: Rows) -> list[str]:
    return [name for name in rows.every_name if type(rows.example(name)) in (int, float)]


def _container_of(stream: Stream) -> Container | None:
    container = container_of(name_of(stream.path), stream.head)
    stream.rewind()
    return container


def _has_scores(rows: Rows, columns: Columns) -> bool:
    return _has_a_reward(rows, columns) or "success" in columns.keys or bool(advice.other_scores(rows, columns))


def _has_a_reward(rows: Rows, columns: Columns) -> bool:
    turns = rows[columns.keys["turns"]] if "turns" in columns.keys else ()
    return "reward" in columns.keys or bool(columns.parts) or any(map(rewards_of_turns, turns))


def refuse_if_misshapen(stream: Stream, *, named: bool) -> None:
    name = name_of(stream.path)
    if (named or name.endswith(_ENDINGS)) and (cause := why_no_table(name, stream.head)):
        raise InputError(f"{stream.name} {cause}")


def plan(
    tables: Sequence[Stream], beside: Sequence[Stream], given: Mapping[str, str], purpose: Purpose
) -> Tables | None:
    """None if they hold no samples after all. A file `beside` them with a name like theirs is a ruined one."""
    names = {stream: read_name(stream.path) for stream in (*tables, *beside)}
    in_order = sorted(names, key=lambda it: storage.natural_order(it.path))
    kinds = dict.fromkeys(names[stream].series for stream in tables)
    series = [[stream for stream in in_order if names[stream].series == kind] for kind in kinds]
    if purpose == "judge" and len(series) > 1:
        series = _without_data_sets(series, given)
    notes: dict[str, None] = {}
    files = [file for own in series for file in _series(own, given, notes, purpose)]
    if not files:
        return None
    if purpose == "judge":
        files = _one_run(files, given)
    elif purpose == "beside a log":
        # One with no steps may be the data set. Each of the others goes through the steps on its own.
        writers = {stream: (name.series, name.worker) for stream, name in names.items()}
        numbers = {writer: number for number, writer in enumerate(dict.fromkeys(writers.values()))}
        files = [file for file in files if file.has_steps] or files
        files = [replace(file, worker=numbers[writers[file.stream]]) for file in files]
    keys = {name: key for file in reversed(files) for name, key in file.columns.keys.items()}
    return Tables(files, keys, list(notes), all(file.has_steps for file in files), purpose)


def _without_data_sets(series: list[list[Stream]], given: Mapping[str, str]) -> list[list[Stream]]:
    """Beside a table of training steps, one that has no steps and is no eval is not of the run."""
    seen = [
        (own, file, file.is_eval or _is_named_test(file)) for own in series for file in _series(own, given, {}, "show")
    ]
    if not any(file.has_steps and not is_eval for _, file, is_eval in seen):
        return series
    # One with no columns is too damaged to tell.
    kept = {own[0] for own, file, is_eval in seen if file.has_steps or is_eval or not file.columns.keys}
    return [own for own in series if own[0] in kept]


def _is_named_test(file: TableFile) -> bool:
    return "test" in plain(name_of(file.name)).split("_")


def _series(
    streams: Sequence[Stream], given: Mapping[str, str], notes: dict[str, None], purpose: Purpose
) -> list[TableFile]:
    """The first file that has rows speaks for all, so that one NAME is one column throughout."""
    containers = {stream: _container_of(stream) or JsonLines() for stream in streams}
    firsts = ((stream, _first_rows(stream, container)) for stream, container in containers.items())
    first, rows = next(((stream, rows) for stream, rows in firsts if rows.size), (streams[0], no_rows()))
    columns, names = choose(rows, given), [read_name(stream.path) for stream in streams]
    rows, named_steps = columns.arranged(rows), {name.step for name in names}
    if rows.size and isinstance(containers[first], Parquet) and not _are_samples(rows, columns, named=False):
        return []
    if rows.size:
        has_steps = "step" in columns.keys or None not in named_steps
        _refuse_unknown_keys(first.name, rows, columns)
        if purpose == "judge":
            _refuse_if_unclear(first.name, rows, columns, has_steps=has_steps)
        else:
            columns = _guessed(rows, columns, purpose)
        notes |= dict.fromkeys(_notes(rows, columns, has_steps=has_steps))
    if "step" not in columns.keys and None in named_steps and len(named_steps) > 1 and purpose == "judge":
        unnamed = next(stream for stream, name in zip(streams, names, strict=True) if name.step is None)
        raise advice.refusal(unnamed.name, rows, "with no step in a column or in its name. Rename it, or leave it out.")
    # Nothing trains on the answers of the model before training, or of a saved checkpoint.
    labels = [columns.keys["step"], *set(map(str, rows[columns.keys["step"]]))] if "step" in columns.keys else []
    is_probed = ("step" not in columns.keys and any(name.is_of_a_model for name in names)) or any(map(is_base, labels))
    is_probed |= any(plain(label).startswith(("checkpoint", "ckpt")) for label in labels)
    if "split" not in columns.keys and (is_probed or any(name.is_eval for name in names)):
        notes["Rows are taken for evals by their names. If they were trained on, give --column split=train"] = None
    return [
        TableFile(stream, stream.name, containers[stream], columns, name.step, name.worker, name.is_eval or is_probed)
        for stream, name in zip(streams, names, strict=True)
    ]


def _one_run(files: list[TableFile], given: Mapping[str, str]) -> list[TableFile]:
    firsts = {read_name(file.stream.path).series: file for file in reversed(files)}
    if len(firsts) > 1:  # Alone, test.jsonl may be any file.
        files = [replace(file, is_eval=True) if _is_named_test(file) else file for file in files]
        firsts = {read_name(file.stream.path).series: file for file in reversed(files)}
    for is_eval in (False, True):
        own = [
            file.name for file in reversed(firsts.values()) if file.is_eval == is_eval or given.get("split") in SPLITS
        ]
        require_one_run(own, "tables", ' A table of evals needs "eval" in its name.' * (not is_eval))
    return sorted(files, key=lambda file: file.is_eval)


def _refuse_unknown_keys(file: str, rows: Rows, columns: Columns) -> None:
    for name, key in columns.given.items():
        if key and not find(rows.every_name, key) and not (name == "split" and key in SPLITS):
            raise advice.refusal(file, rows, f"and has no column {quote(key)}, which was given for {printable(name)}.")


def _refuse_if_unclear(file: str, rows: Rows, columns: Columns, *, has_steps: bool) -> None:
    key = columns.keys.get("reward")
    if (
        key
        and numbers_in(rows, key) is None
        and isinstance(cell := rows.example(key), str)
        and _WRITTEN_AS_TEXT.match(cell)
    ):
        remedy = "Save a row for each answer, with its reward as a plain number."
        raise advice.refusal(file, rows, f"and its {quote(key)} holds text such as {quote(cell)}. {remedy}")
    if _has_a_row_for_each_turn(rows):
        remedy = "Save a row for each episode, with its total reward or a list of its steps."
        raise advice.refusal(file, rows, f"or of their turns: an episode has several rows. {remedy}")
    is_given = any(name.startswith(PART) for name in columns.given)
    if "reward" not in columns.keys and not is_given:
        parts = list(columns.parts.values())
        is_clear = not (parts and (advice.other_scores(rows, columns) or advice.total_among(rows, parts)))
        if not (is_clear and _has_a_reward(rows, columns)):
            raise advice.no_reward(file, rows, columns, has_steps=has_steps)
    if advice.likely_task(rows, columns):
        raise advice.no_groups(file, rows, columns, has_steps=has_steps)


def _has_a_row_for_each_turn(rows: Rows) -> bool:
    episode = next(filter(None, (find(rows.names, key) for key in ("episode", "episode_id", "trajectory_id"))), None)
    if not (episode and (done := find(rows.names, "done"))):
        return False
    return bool(np.any(rows.numbers(rows[done])[0] == 0)) and len(set(map(str, rows[episode]))) < rows.size


def _guessed(rows: Rows, columns: Columns, purpose: Purpose) -> Columns:
    """With no total, every score is a part under its own name. Rows that are only shown get no reward from them."""
    keys = advice.likely_task(rows, columns) | dict(columns.keys)
    if "reward" in keys or "turns" in keys or any(name.startswith(PART) for name in columns.given):
        return replace(columns, keys=keys)
    scores = advice.possible_rewards(rows, columns)
    total = advice.total_among(rows, scores) if scores else None
    keys = {name: key for name, key in keys.items() if not name.startswith(PART)}
    keys |= {"reward" if key == total else PART + key: key for key in scores}
    return replace(columns, keys=keys, adds_parts=purpose != "show")


def _notes(rows: Rows, columns: Columns, *, has_steps: bool) -> Iterator[str]:
    if "reward" not in columns.keys and columns.parts and columns.adds_parts:
        yield f"The reward is the sum of {', '.join(map(quote, columns.parts.values()))}, with no weights."
    if others := [key for key in advice.other_scores(rows, columns) if key not in columns.keys.values()]:
        yield f"Columns that look like a score, and were not read: {', '.join(map(quote, others[:10]))}."
    if not has_steps and (step := advice.likely_step(rows, columns)):
        yield f"If {quote(step)} counts the steps of training, give {advice.flags({'step': step})}"


def _first_rows(stream: Stream, container: Container) -> Rows:
    if isinstance(container, Parquet):
        return next(container.rows(stream.path), no_rows())
    if stream.size is None:  # A pipe keeps only its head for a later read.
        return container.first(stream.head)
    start = b""
    with suppress(DamagedFile):
        for chunk in stream.text():
            start += chunk
            if len(start) >= _FIRST_BYTES:
                break
    stream.rewind()
    rows = container.first(start[:_FEW_BYTES])
    return rows if rows.size >= _ENOUGH_ROWS or len(start) <= _FEW_BYTES else container.first(start)
