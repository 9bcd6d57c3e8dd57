"""What a reader of a log provides, and how it reads numbers. A reader knows its file's format, and no engine's keys."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from types import MappingProxyType
from typing import Any, NamedTuple

from rl_gate_adapters.formats.events import whole
from rl_gate_adapters.formats.importing import Located
from rl_gate_adapters.formats.spreadsheets import ROUNDED_TO_ZERO as ROUNDED_TO_ZERO
from rl_gate_adapters.formats.spreadsheets import from_text
from rl_gate_adapters.logs.keys import STEPS
from rl_gate_tape.files.streams import Stream

_OF_PLANNED = re.compile(r"(\d{1,18})/(\d{1,18})")
_WRAPPERS = ("data", "metrics", "logs")
_OF_A_SET = frozenset(("dataset", "data_source", "benchmark", "suite", "set", "eval_set", "split", "domain", "env"))


class Row(NamedTuple):
    """What was logged together, in the order of writing. A restart shows as a step that comes again."""

    file: str
    line: int | None
    step: int | None
    values: dict[str, float]  # NaN and infinity stay as they are
    eval_set: str | None = None  # if a column names it


class Point(NamedTuple):
    """One value of a series."""

    step: int
    value: float
    row: Row


class Status(NamedTuple):
    """What the log itself says of the run. A later one adds to an earlier one."""

    ending: str | None = None  # "completed", "failed" or "interrupted"; "running" if it marks ends and has none
    planned_steps: int | None = None
    # A tracker's ending is that of a process, which can be closed in good order after a crash.
    is_a_trackers: bool = False
    settings: Mapping[str, object] = MappingProxyType({})  # the trainer's, as `settings.py` flattens them
    crash: Located | None = None  # a flaw, at the line of a console that shows it
    progress: Mapping[int, int] = MappingProxyType({})  # by the length of each of a console's counts: where it stopped

    def then(self, later: "Status") -> "Status":
        return later._replace(
            planned_steps=later.planned_steps or self.planned_steps, settings={**self.settings, **later.settings}
        )


@dataclass(frozen=True)
class LoggedRun:
    """The files of one run. It is pickled, and may be read in another process."""

    name: str
    paths: tuple[str, ...]
    # Given those files, and a test for the keys that are wanted. Every key goes through the test once, so a caller
    # learns them all, and a reader may skip the others' values. A `Located` is a flaw.
    read: Callable[[Sequence[Stream], Callable[[str], bool]], Iterator[Row | Status | Located]]


@dataclass(frozen=True)
class LogFormat:
    name: str
    # Given a path and the start of its content.
    claims: Callable[[str, bytes], bool]
    # Given the claimed files in natural order. A store can hold many runs.
    runs: Callable[[Sequence[str]], list[LoggedRun]]


def _from_json(value: object) -> float | None:
    if isinstance(value, str):
        return from_text(value)
    if not isinstance(value, int | float):
        return None
    return float(value) if isinstance(value, float) or value.bit_length() < 1000 else math.inf


def step_key(names: Iterable[str]) -> str | None:
    by_lower_case = {name.lower().replace(" ", "_"): name for name in names}
    return next((by_lower_case[each] for each in STEPS if each in by_lower_case), None)


def set_in(fields: Mapping[str, Any]) -> str | None:
    return "/".join(sorted(str(fields[key]) for key in _set_keys(tuple(fields)))) or None


@lru_cache(maxsize=64)
def _set_keys(keys: tuple[str, ...]) -> list[str]:
    return [key for key in keys if key.lower().removesuffix("_name") in _OF_A_SET]


def step_and_plan(value: object) -> tuple[int | None, int | None]:
    """ms-swift writes a step as "3/40"."""
    if isinstance(value, str) and (found := _OF_PLANNED.fullmatch(value)):
        return whole(int(found[1])), int(found[2])
    number = _from_json(value)
    return whole(0 if number == ROUNDED_TO_ZERO else number), None


def flattened(fields: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Nested keys are joined with slashes, as trackers join them."""
    for key, value in fields.items():
        if isinstance(value, dict):
            yield from flattened(value, "" if not prefix and key in _WRAPPERS else f"{prefix}{key}/")
        else:
            yield prefix + key, value


def wanted_numbers(fields: Mapping[str, Any], wanted: Callable[[str], bool]) -> dict[str, float]:
    return {key: number for key, value in fields.items() if wanted(key) and (number := _from_json(value)) is not None}
