"""Turn one line into an event, forgiving what people and Python's `json` write and naming what is wrong."""

import json
import re
from collections.abc import Callable
from functools import cache, lru_cache
from itertools import accumulate
from typing import Any, TypeGuard, TypeVar

import msgspec

from rl_gate_tape.events import ADDED, MAX_REWARD, Event
from rl_gate_tape.text import describe

MAX_DEPTH = 200

AnyEvent = TypeVar("AnyEvent", bound=Event)

_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_ALL_BUT_BRACKETS = bytes(byte for byte in range(256) if byte not in b"[]{}")
# Before 0.22, msgspec raises SystemError on an integer that no float can hold.
_REFUSALS = (msgspec.ValidationError, UnicodeError, SystemError)
_FIELD_IN_ERROR = re.compile(r"(.*) - at `\$\.(\w+)(.*)`", re.DOTALL)
_TYPE_WORDS = {"int": "a whole number", "float": "a number", "str": "a string", "bool": "true or false"}
_RESTORE = "Restore the line from the original, or fix the program that wrote it."
_FIX_THE_WRITER = "Fix the program that writes this event; `rl-gate schema` lists the fields and their types."
# The standard parser is the one that reads the bare NaN which Python's own `json` writes.
_parse: Callable[[str], tuple[dict[str, Any], int]] = json.JSONDecoder().raw_decode


class BadLine(Exception):
    """Holds the cause and the remedy."""


class Unparsable(BadLine):
    """The kind of bad line that a crash in mid-write can leave."""


def too_deep(line: bytes) -> bool:
    if len(line) <= MAX_DEPTH or line.count(b"[") + line.count(b"{") <= MAX_DEPTH:
        return False
    brackets = _STRING.sub(b"", line).translate(None, _ALL_BUT_BRACKETS)
    return any(depth > MAX_DEPTH for depth in accumulate(1 if byte in b"[{" else -1 for byte in brackets))


def parse_object(line: bytes) -> dict[str, Any]:
    """The JSON object on a line that has no space around it."""
    if not line.startswith(b"{"):
        raise Unparsable("the line is not a JSON object", _RESTORE)
    if too_deep(line):
        raise BadLine(f"the line is nested over the limit of {MAX_DEPTH} levels", "Write flatter values.")
    try:
        text = line.decode()
        fields, end = _parse(text)
    except UnicodeDecodeError:
        raise Unparsable("the line is not UTF-8 text", "Save the file as UTF-8.") from None
    except ValueError:
        raise Unparsable("the line is not valid JSON", _RESTORE) from None
    if text[end : end + 1] == "\r":
        raise BadLine("lines end in a carriage return alone", "Save the file with LF or CRLF line ends.")
    if end < len(text):
        raise BadLine("the line goes on after its JSON object", "Put each object on a line of its own.")
    return fields


def is_reward(value: object) -> TypeGuard[float]:
    return (type(value) is float or type(value) is int) and -MAX_REWARD <= value <= MAX_REWARD


@cache
def _field_names(kind: type[Event]) -> frozenset[str]:
    return frozenset(kind.__struct_fields__)


@cache
def _added_keys(kind: type[Event]) -> dict[str, Any]:
    fields = msgspec.structs.fields(kind)
    return {field.name: field.type for field in fields if ADDED in getattr(field.type, "__metadata__", ())}


def drop_misfits(fields: dict[str, Any], kind: type[Event]) -> list[str]:
    """Take out what a later release's keys hold that is of the wrong type, and name those keys."""
    misfits = []
    for key, wanted in _added_keys(kind).items():
        if key in fields and not _fits(value := fields[key], wanted):
            misfits.append(key)
            entries = value.items() if isinstance(value, dict) else ()
            fields[key] = {name: each for name, each in entries if _fits({name: each}, wanted)} or None
    return misfits


def _fits(value: Any, wanted: Any) -> bool:
    try:
        msgspec.convert(value, wanted)
    except _REFUSALS:
        return False
    return True


def to_event(fields: dict[str, Any], kind: type[AnyEvent]) -> AnyEvent:
    """Check the fields' types. Null stands for an optional field's default, and 3.0 for 3."""
    try:
        return msgspec.convert(fields, kind)
    except _REFUSALS as error:
        name, complaint = _complaint(str(error))
    if not name or (name in fields and (fields[name] is None or type(fields[name]) is float)):
        names = _field_names(kind)
        fields = {
            key: int(value) if type(value) is float and value.is_integer() and abs(value) < 2**63 else value
            for key, value in fields.items()
            if key in names and (value is not None or key == "reward")
        }
        try:
            return msgspec.convert(fields, kind)
        except _REFUSALS as error:
            name, complaint = _complaint(str(error))
    raise BadLine(complaint.format(describe(fields.get(name))), _FIX_THE_WRITER)


@lru_cache(256)
def _complaint(error: str) -> tuple[str, str]:
    """The field that msgspec refused, and what to say of it, with a place for its value."""
    if missing := re.fullmatch(r"Object missing required field `(\w+)`", error):
        return missing[1], f"{missing[1]} is missing"
    if not (found := _FIELD_IN_ERROR.fullmatch(error)):
        return "", "a field holds " + (
            "a huge number" if "exception set" in error else "text that is not valid Unicode"
        )
    rule, name, inner = found.groups()
    if inner:
        return name, f"{name} holds a value of the wrong type"
    if expected := re.match(r"Expected `([\w |]+)`, got", rule):
        kinds = [_TYPE_WORDS.get(kind, f"an {kind}") for kind in expected[1].split(" | ") if kind != "null"]
        return name, f"{name} is {{}}, not {' or '.join(kinds)}"
    return name, f"{name} is {{}}, which is not an allowed value"
