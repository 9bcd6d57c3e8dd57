"""Turn a trainer's Python, numpy and torch scalars into tape values, without ever inventing a reward."""

import math
import numbers
import operator
import reprlib
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Literal

from rl_gate_tape.decoding import is_reward
from rl_gate_tape.errors import InputError
from rl_gate_tape.events import Metric
from rl_gate_tape.text import shorten

MAX_ERROR_CHARS = 300
_PLAIN: set[type] = {bool, int, float, str, type(None)}


@dataclass(frozen=True)
class Unscored:
    """Stands where a reward would, for a sample that could not be scored."""

    error: str
    status: Literal["error", "timeout", "aborted"] = "error"


def plain(value: Any) -> Any:
    """The Python value in a numpy or torch scalar. Anything else comes back as it is."""
    if type(value) in _PLAIN:
        return value
    if hasattr(value, "item"):
        try:
            value = value.item()
        except (ValueError, RuntimeError, TypeError):
            return value
    if type(value) in _PLAIN:
        return value
    if isinstance(value, numbers.Integral):
        return int(value)
    return float(value) if isinstance(value, numbers.Real | Decimal) else value


def to_reward(value: Any) -> float | Unscored:
    value = plain(value)
    if is_reward(value):
        return float(value)
    return value if isinstance(value, Unscored) else Unscored(f"the reward was {_shown(value)}")


def to_success(value: Any) -> Any:
    """True, false or null. Anything else is kept as text, which the judge rejects, rather than guessed at."""
    value = plain(value)
    if value is None:
        return None
    return bool(value) if isinstance(value, int | float) and value in (0, 1) else _shown(value)


def to_part(value: Any) -> float | None:
    value = plain(value)
    return float(value) if is_reward(value) or isinstance(value, bool) else None


def to_metric(value: Any) -> Metric | None:
    if value is None:
        return None
    try:
        number = float(plain(value))
    except OverflowError:  # A whole number that no float holds.
        number = math.inf if value > 0 else -math.inf
    if math.isfinite(number):
        return number
    # JSON encoders write these as null, which would hide them.
    return "NaN" if math.isnan(number) else "Infinity" if number > 0 else "-Infinity"


def to_metrics(given: Any) -> dict[str, Metric | bool | None]:
    if not isinstance(given, Mapping):
        raise InputError(f"metrics takes a mapping from names to numbers, not {reprlib.repr(given)}")
    metrics: dict[str, Metric | bool | None] = {}
    for name, value in given.items():
        # A value that is no number must not stop training, nor let a guard on it pass.
        number = plain(value) if isinstance(plain(value), int | float | None) else math.nan
        if number is not None:
            metrics[encodable(str(name))] = to_metric(number)
    return metrics


def to_task(value: Any) -> str | int | None:
    if type(value) is str and value.isascii():
        return value
    value = plain(value)
    if value is None or (type(value) is int and abs(value) < 2**63):
        return value
    return encodable(str(value))


def to_whole(value: Any, name: str) -> int:
    if type(value) is int:
        return value
    value = plain(value)
    try:
        return int(value) if isinstance(value, float) and value.is_integer() else operator.index(value)
    except TypeError:
        raise InputError(f"{name} must be a whole number, not {reprlib.repr(value)}") from None


def to_error(text: object) -> str:
    return shorten(str(text), MAX_ERROR_CHARS)


def _shown(value: object) -> str:
    # reprlib marks its cuts in another way than the one by which the judge finds the ends of a secret.
    return shorten(repr(value) if isinstance(value, str) else reprlib.repr(value))


def encodable(text: str) -> str:
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()
