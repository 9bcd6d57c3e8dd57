"""From a table's cells to the values of samples. A bad reward stays bad, and a row that cannot be placed is a flaw."""

import json
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice, pairwise
from typing import Any, NamedTuple

import numpy as np

from rl_gate_adapters.domains import first_name
from rl_gate_adapters.formats.events import fingerprint, sample
from rl_gate_adapters.formats.naming import step_in
from rl_gate_adapters.formats.rows import RESTORE
from rl_gate_adapters.tables.columns import EVAL_WORDS, SPLITS, TRAIN_WORDS, Columns, plain
from rl_gate_adapters.tables.containers import Container
from rl_gate_adapters.tables.rows import Array, Cells, Rows, converted, is_chat
from rl_gate_tape.events import MAX_REWARD, TEXT_KEYS, Flaw
from rl_gate_tape.files.streams import Stream
from rl_gate_tape.metric_names import update_quantity
from rl_gate_tape.privacy import task_label
from rl_gate_tape.text import quote

_LARGEST_COUNT = 2**53
_MOST_LOSSES = 8
_STATUSES = {
    **dict.fromkeys(("error", "errored", "exception", "crashed"), "error"),
    **dict.fromkeys(("timeout", "timed_out"), "timeout"),
    **dict.fromkeys(("aborted", "cancelled", "canceled"), "aborted"),
}
_WANTED = {"step": "a whole number", "split": "train or eval", "success": "true or false", "length": "a whole number"}
_SPLITS = {"": 0.0, "none": 0.0, **dict.fromkeys(TRAIN_WORDS, 0.0), **dict.fromkeys(EVAL_WORDS, 1.0)}


@dataclass(frozen=True)
class TableFile:
    """How to read one file. It is pickled, and may be read in another process."""

    stream: Stream
    name: str
    container: Container
    columns: Columns
    step: int | None  # by its name
    worker: int
    is_eval: bool

    @property
    def has_steps(self) -> bool:
        return "step" in self.columns.keys or self.step is not None


class Samples(NamedTuple):
    places: Array  # as in `Rows`, and which sample of its row each is
    # By a sample's field: floats, with NaN where there is none. `split` is 1 for an eval.
    numbers: Mapping[str, Array]
    # By a sample's field, and "group", "run" and "fault": strings and None.
    labels: Mapping[str, Cells]
    parts: Mapping[str, Array]  # NaN where a row's score is null
    losses: Mapping[str, Array]  # with gradient norms. NaN for a blank, and infinity for what is no finite number.
    completions: Cells | None
    has_prompt: bool
    flaws: list[tuple[int, Flaw]]


def samples_in(rows: Rows, file: TableFile) -> Samples:
    rows = file.columns.arranged(rows)
    rows = replace(rows, places=np.column_stack((rows.places, _nth_in_row(rows))))
    columns, flaws = file.columns.with_later(rows), list(rows.flaws)
    rows = _only_samples(rows, columns, flaws)
    numbers = dict(_counts_and_flags(rows, columns, file))
    is_sound = np.ones(rows.size, bool)
    for name, is_bad in ((name, is_bad) for name, (_, is_bad) in numbers.items() if is_bad.any()):
        message = f"the row's {quote(columns.keys.get(name, name))} is not {_WANTED[name]}"
        remedy = (
            f"Mend the row. If the column means something else, give --column {name}=KEY, or an empty KEY for none."
        )
        flaws += [(line, Flaw("readable", "fail", message, remedy)) for line in rows.places[is_bad, 0].tolist()]
        is_sound &= ~is_bad
    rows = rows if is_sound.all() else rows.take(np.flatnonzero(is_sound))
    parts = {name: _scores(rows, key) for name, key in columns.parts.items()}
    reward, is_empty = _rewards(rows, columns, parts)
    labels = dict(_labels(rows, columns))
    if (is_bad := ~(np.abs(reward) <= MAX_REWARD) & ~is_empty).any():
        labels["fault"], reward = np.where(is_bad, "not a finite number", np.array(None)).tolist(), reward.copy()
        reward[is_bad] = math.nan
    own = {name: values[is_sound] for name, (values, _) in numbers.items()} | {"reward": reward}
    has_prompt = bool({"prompt", "chat"} & columns.keys.keys())
    return Samples(
        rows.places,
        own,
        labels,
        {name: own for name, (own, _) in parts.items()},
        {key: _loss(rows, key) for key in islice(filter(update_quantity, rows.every_name), _MOST_LOSSES)},
        _hashable(_completions(rows, columns)),
        has_prompt,
        flaws,
    )


def texts_in(rows: Rows, columns: Columns) -> list[list[dict[str, Any]]]:
    """For each row, its samples' prompt, completion and reference, as a tape would have them."""
    rows = columns.arranged(rows)
    columns, nothing = columns.with_later(rows), [None] * rows.size
    references = rows[columns.keys["reference"]] if "reference" in columns.keys else nothing
    texts = zip(_prompts(rows, columns) or nothing, _completions(rows, columns) or nothing, references, strict=True)
    events = (sample("", None, None, prompt=p, completion=c, reference=None if r == "" else r) for p, c, r in texts)
    kept = [{key: each.fields[key] for key in (*TEXT_KEYS, "text_cut") if key in each.fields} for each in events]
    return [kept[start:end] for start, end in pairwise([*np.flatnonzero(_nth_in_row(rows) == 0).tolist(), rows.size])]


def _nth_in_row(rows: Rows) -> Array:
    counted = np.arange(rows.size)
    nth: Array = counted - np.maximum.accumulate(np.where(np.diff(rows.places[:, 1], prepend=-1), counted, 0))
    return nth


def _only_samples(rows: Rows, columns: Columns, flaws: list[tuple[int, Flaw]]) -> Rows:
    """A file of JSON Lines can also hold the run's settings, or a summary of each step."""
    telling = [key for name in ("completion", "prompt", "task", "chat", "turns") if (key := columns.keys.get(name))]
    if not telling or None not in rows[telling[0]]:
        return rows
    scores = [*filter(None, [columns.keys.get("reward")]), *columns.parts.values()]
    is_sample = np.array([any(each is not None for each in own) for own in _across(rows, [*telling, *scores])], bool)
    others = [key for key in rows.names if key != columns.keys.get("step")]
    is_other = np.array([any(each is not None for each in own) for own in _across(rows, [*others, *telling])], bool)
    left_out = Flaw(
        "readable", "warn", "the row holds no sample, and is left out", "Nothing to do, if it is no answer."
    )
    flaws += [(line, left_out) for line in rows.places[is_other & ~is_sample, 0][:1].tolist()]
    flaws += [
        (line, Flaw("readable", "fail", "the row is empty", RESTORE)) for line in rows.places[~is_other, 0].tolist()
    ]
    return rows.take(np.flatnonzero(is_sample))


def _across(rows: Rows, keys: list[str]) -> Iterator[tuple[Any, ...]]:
    return zip(*map(rows.__getitem__, keys), strict=True)


def _counts_and_flags(rows: Rows, columns: Columns, file: TableFile) -> Iterator[tuple[str, tuple[Array, Array]]]:
    """Each with the rows in which it is bad."""
    keys, never = columns.keys, np.zeros(rows.size, bool)
    steps = _steps(rows, keys["step"]) if "step" in keys else np.full(rows.size, float(file.step or 0))
    yield "step", (steps, ~_is_whole(np.abs(steps)))
    if (key := keys.get("split")) and (key in rows.every_name or key not in SPLITS):
        splits = np.array(converted(rows[key], _split), float)
        yield "split", (np.maximum(splits, file.is_eval and "split" not in columns.given), np.isnan(splits))
    else:
        yield "split", (np.full(rows.size, float(key == "eval" if key else file.is_eval)), never)
    if key := keys.get("success"):
        flags, is_empty = rows.numbers(rows[key])
        yield "success", (flags, ~(is_empty | (flags == 0) | (flags == 1)))
    if key := keys.get("truncated"):
        yield "truncated", (np.array(converted(rows[key], lambda cell: _is_cut_off(rows, cell)), float), never)
    if key := keys.get("length"):
        lengths = rows.numbers(rows[key])[0]
        yield "length", (lengths, ~(_is_whole(lengths) | np.isnan(lengths)))
    elif key := keys.get("turns"):
        yield "length", (np.array([len(each) if type(each) is list else None for each in rows[key]], float), never)


def _steps(rows: Rows, key: str) -> Array:
    steps = rows.numbers(rows[key])[0]
    if np.isnan(steps).any():
        labelled = np.array(converted(rows[key], lambda cell: step_in(cell) if type(cell) is str else None), float)
        steps = np.where(np.isnan(steps), labelled, steps)
    return steps


def _is_whole(values: Array) -> Array:
    is_whole: Array = (values >= 0) & (values < _LARGEST_COUNT) & (values == np.floor(values))
    return is_whole


def _split(cell: object) -> float | None:
    """By its first word that says, as in "val_gsm8k"."""
    return next((_SPLITS[word] for word in plain(str(cell)).split("_") if word in _SPLITS), None)


def _rewards(rows: Rows, columns: Columns, parts: Mapping[str, tuple[Array, Array]]) -> tuple[Array, Array]:
    if key := columns.keys.get("reward"):
        is_of_turns = not columns.spread_by and type(rows.example(key)) is list
        return rows.numbers([_total(rows, each) for each in rows[key]] if is_of_turns else rows[key])
    if not columns.adds_parts:
        return np.full(rows.size, math.nan), np.ones(rows.size, bool)
    if parts:
        scores = np.array([values for values, _ in parts.values()])
        is_empty = np.array([is_empty for _, is_empty in parts.values()])
        none = np.asarray(is_empty.all(axis=0))
        return np.where(none, math.nan, np.where(is_empty, 0, scores).sum(axis=0)), none
    return rows.numbers([_total(rows, rewards_of_turns(each)) for each in rows[columns.keys.get("turns", "")]])


def _scores(rows: Rows, key: str) -> tuple[Array, Array]:
    """A reward function that does not apply to a task gives null, which pandas saves as NaN."""
    scores, is_empty = rows.numbers(rows[key])
    if (np.isnan(scores) & ~is_empty).any():
        is_empty = is_empty | np.array([str(each).lower() == "nan" for each in rows[key]], bool)
    return scores, is_empty


def _loss(rows: Rows, key: str) -> Array:
    values, is_empty = rows.numbers(rows[key])
    return np.where(np.isfinite(values) | is_empty, values, math.inf)


def rewards_of_turns(turns: object) -> list[Any] | None:
    given = [each["reward"] for each in turns if type(each) is dict and "reward" in each] if type(turns) is list else []
    return given or None


def _total(rows: Rows, rewards: object) -> Any:
    return (float(rows.numbers(rewards)[0].sum()) if rewards else None) if type(rewards) is list else rewards


def _labels(rows: Rows, columns: Columns) -> Iterator[tuple[str, Cells]]:
    keys = columns.keys
    if "task" in keys:
        is_text = keys["task"] in (keys.get("prompt"), keys.get("completion"), keys.get("reference"))
        yield "task", converted(rows[keys["task"]], _hash if is_text else _task)
    elif "task" not in columns.given and (prompts := _prompts(rows, columns)):
        yield "task", converted(prompts, _hash)
    readers: dict[str, Callable[[Any], Any]] = {"domain": first_name, "group": _hash, "run": str, "status": _status}
    yield from ((name, converted(rows[keys[name]], read)) for name, read in readers.items() if name in keys)


def _task(cell: object) -> str | None:
    """An id that reads like a sentence is hashed, as it would leave the machine with the scores."""
    if isinstance(cell, float) and cell.is_integer():
        cell = int(cell)
    return task_label(str(cell).strip()) if isinstance(cell, str | int) and cell != "" else _hash(cell)


def _hash(cell: object) -> str | None:
    return None if cell is None or cell == "" else fingerprint(cell)


def _status(cell: object) -> str:
    """Any other word, such as "wrong_answer" or "failed", says how the task went and not how scoring did."""
    return _STATUSES.get(plain(str(cell)), "ok")


def _is_cut_off(rows: Rows, cell: object) -> bool | None:
    return None if (number := rows.number(cell)) is None else number == 1 or cell in ("length", "max_tokens")


def _prompts(rows: Rows, columns: Columns) -> Cells | None:
    if key := columns.keys.get("prompt"):
        return rows[key]
    return [_halves(each)[0] for each in rows[key]] if (key := columns.keys.get("chat")) else None


def _completions(rows: Rows, columns: Columns) -> Cells | None:
    if key := columns.keys.get("completion") or columns.keys.get("turns"):
        cells = rows[key]
        return cells if set(map(type, cells)) == {str} else list(map(_as_text, cells))
    return [_halves(each)[1] for each in rows[key]] if (key := columns.keys.get("chat")) else None


def _as_text(cell: object) -> object:
    if cell is None or isinstance(cell, str) or is_chat(cell):
        return cell
    if type(cell) is list and all(isinstance(each, str) for each in cell):
        return [{"role": "assistant", "content": each} for each in cell]
    return json.dumps(cell, ensure_ascii=False, default=str)


def _halves(chat: Any) -> tuple[Any, Any]:
    """Up to the model's first turn, and the rest."""
    if not is_chat(chat):
        return None, None
    roles = [each.get("role") if type(each) is dict else None for each in chat]
    first = roles.index("assistant") if "assistant" in roles else len(chat)
    return chat[:first], chat[first:]


def _hashable(completions: Cells | None) -> Cells | None:
    if completions is None or list not in set(map(type, completions)):
        return completions
    return [fingerprint(each) if type(each) is list else each for each in completions]
