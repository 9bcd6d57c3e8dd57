"""Put untrusted values into messages: short, on one line, and with nothing that a terminal would obey."""

import re
import sys
from collections.abc import Callable, Iterable, Sequence
from itertools import count

ELLIPSIS = "…"

_NUMERAL = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?")
# CI runners obey `::name` at the start of a line, and `##[name]`, `##vso[name]` and the like anywhere in it.
_CI_COMMAND = re.compile(r"^[^\S\n]*::|##(?=\w*\[)", re.MULTILINE)
# Wide and narrow spaces show as spaces. A joiner or a mark of direction shapes the letters or emoji of other scripts,
# but among Latin ones it would only hide a difference.
_PART_OF_A_SCRIPT = re.compile(
    "[\\xa0\\u1680\\u2000-\\u200a\\u202f\\u205f\\u3000]|(?<=[^\\x00-\\xff\\u200b-\\u200f])[\\u200b-\\u200f]"
)


def encodable(text: str) -> str:
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def printable(text: str) -> str:
    """Spell out control characters, line separators, direction overrides and lone surrogates."""
    if text.isprintable():
        return text
    ordinary = {found.start() for found in _PART_OF_A_SCRIPT.finditer(text)}
    return "".join(
        char if char.isprintable() or at in ordinary else char.encode("unicode_escape").decode()
        for at, char in enumerate(text)
    )


def without_ci_commands(text: str) -> str:
    return _CI_COMMAND.sub(lambda found: f"{found[0][:-1]}\\x{ord(found[0][-1]):x}", text)


def tell(message: str) -> None:
    """One line for the user, on standard error."""
    print(f"rl-gate: {without_ci_commands(printable(message))}", file=sys.stderr, flush=True)


def cut_in_the_middle(text: str, limit: int) -> str:
    """The end says the most: a traceback's cause, a path's file, the number that tells two ids apart."""
    return text if len(text) <= limit else text[: limit // 2] + ELLIPSIS + text[-(limit // 2) :]


def shorten(text: str, limit: int = 60) -> str:
    return printable(cut_in_the_middle(text, limit))


def quote(text: str, limit: int = 60) -> str:
    return f'"{shorten(text, limit)}"'


def is_numeral(text: str) -> bool:
    return _NUMERAL.fullmatch(text) is not None


def describe(value: object) -> str:
    """A JSON value in words. What a string or a container holds is left out, as it can be model output."""
    if isinstance(value, str):
        return "a number in quotes" if is_numeral(value) else "a string"
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    if isinstance(value, float):
        return {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}.get(repr(value), repr(value))
    if isinstance(value, int):
        return str(value) if value.bit_length() < 128 else "a huge number"
    return "an object" if isinstance(value, dict) else "a list"


def plural(count: int, noun: str, nouns: str = "") -> str:
    return f"{count:,} {noun if count == 1 else nouns or noun + 's'}"


def first_few(names: Sequence[str], most: int, show: Callable[[str], str] = quote) -> str:
    """For a message, such as: "a", "b" and 3 more."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(show, names[:most])) + more


def distinct_labels(labels: Iterable[str]) -> list[str]:
    """Names that came out alike once they were cut or redacted are numbered, so that none hides another."""
    taken: dict[str, None] = {}
    for label in labels:
        taken[next(each for n in count(1) if (each := f"{label} ({n})" if n > 1 else label) not in taken)] = None
    return list(taken)
