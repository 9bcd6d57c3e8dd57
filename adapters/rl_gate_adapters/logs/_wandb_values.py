"""Take the numbers out of one record of a W&B history, where each value is JSON text."""

import json
import math
from collections.abc import Iterator
from typing import Any

from rl_gate_adapters.formats.outcomes import whole
from rl_gate_adapters.logs._tracking import COPY_AGAIN, MAX_KEY_BYTES, Keys
from rl_gate_adapters.logs._wandb_steps import Entry
from rl_gate_tape.errors import DamagedFile

_NOT_FINITE = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}


def entry_of(history: Any, keys: Keys, counters: Keys) -> Entry:
    step = history.step.num if history.HasField("step") else None
    counted, values = {}, {}
    for name, number in _numbers(history.item[:]):
        if name == b"_step":
            step = whole(number)
            continue
        if (counter := counters[name]) and (count := whole(number)) is not None:
            counted[counter] = count
        if key := keys[name]:
            values[key] = number
    return Entry(step, counted, values)


def _numbers(items: list[Any]) -> Iterator[tuple[bytes, float]]:
    # The fields of a table, an image or a histogram are no metrics.
    media = {tuple(item.nested_key[:-1]) for item in items if item.nested_key[-1:] == [b"_type"]} - {()}
    for item in items:
        if media and any(tuple(item.nested_key[: len(path)]) == path for path in media):
            continue
        name = item.key or b".".join(item.nested_key)
        try:
            yield name, float(item.value_json)
        except ValueError:
            yield from _other_numbers(name, item.value_json)


def _other_numbers(name: bytes, text: bytes) -> Iterator[tuple[bytes, float]]:
    """Older versions store a nested dict as one value. It gets the dotted keys that newer ones give it."""
    try:
        pending = [(name, json.loads(text.decode(errors="replace"), parse_int=float))]
    except (ValueError, RecursionError):
        raise DamagedFile("a value in the history is not JSON; nothing after it was read", COPY_AGAIN) from None
    while pending:
        name, value = pending.pop()
        if isinstance(value, float | bool):
            yield name, float(value)
        elif isinstance(value, str) and value in _NOT_FINITE:
            yield name, _NOT_FINITE[value]
        elif isinstance(value, dict) and "_type" not in value and len(name) <= MAX_KEY_BYTES:
            pending += [(name + b"." + inner.encode(errors="replace"), each) for inner, each in value.items()]
