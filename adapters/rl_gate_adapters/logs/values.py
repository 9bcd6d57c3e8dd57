"""Numbers as logs write them."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from rl_gate_adapters.formats.outcomes import whole
from rl_gate_adapters.logs.keys import STEPS

# Stands for "0.000", which may be any small number. It is the smallest float, so it adds nothing to a sum.
ROUNDED_TO_ZERO = math.ulp(0.0)

_ROUNDED = re.compile(r"[-+]?0?\.00+")
_NO_VALUE = {"", "none", "null", "n/a", "na", "-", "--"}
_OF_PLANNED = re.compile(r"(\d{1,18})/(\d{1,18})")
_WRAPPERS = ("data", "metrics", "logs")


def from_text(text: str) -> float | None:
    """None where nothing was logged, and NaN for what is no number."""
    try:
        value = float(text)
    except ValueError:
        return None if text.strip().lower() in _NO_VALUE else math.nan
    return ROUNDED_TO_ZERO if not value and _ROUNDED.fullmatch(text.strip()) else value


def from_json(value: object) -> float | None:
    if isinstance(value, str):
        return from_text(value)
    if not isinstance(value, int | float):
        return None
    return float(value) if isinstance(value, float) or value.bit_length() < 1000 else math.inf


def step_key(names: Iterable[str]) -> str | None:
    by_lower_case = {name.lower().replace(" ", "_"): name for name in names}
    return next((by_lower_case[each] for each in STEPS if each in by_lower_case), None)


def step_and_plan(value: object) -> tuple[int | None, int | None]:
    """ms-swift writes a step as "3/40"."""
    if isinstance(value, str) and (found := _OF_PLANNED.fullmatch(value)):
        return whole(int(found[1])), int(found[2])
    number = from_json(value)
    return whole(0 if number == ROUNDED_TO_ZERO else number), None


def flattened(fields: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Nested keys are joined with slashes, as trackers join them."""
    for key, value in fields.items():
        if isinstance(value, dict):
            yield from flattened(value, "" if not prefix and key in _WRAPPERS else f"{prefix}{key}/")
        else:
            yield prefix + key, value


def wanted_numbers(fields: Mapping[str, Any], wanted: Callable[[str], bool]) -> dict[str, float]:
    return {key: number for key, value in fields.items() if wanted(key) and (number := from_json(value)) is not None}
