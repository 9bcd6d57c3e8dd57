"""Refuse a flag that is given twice with two values, as the parser would keep only the last."""

from typing import Any

from rl_gate_tape.errors import InputError
from rl_gate_tape.text import quote

# A wrapper may override these, and no evidence is lost by it. Any other flag is guarded, also one added later.
_NUMBERS = ("N", "X", "SECONDS")
_NOT_INPUTS = {
    *("--out", "--junit", "--markdown", "--html", "--plot", "--label-a", "--label-b"),
    *("--server", "--token", "--host", "--ray", "--format"),
}


def refuse_repeats(command: Any, arguments: list[str]) -> None:
    """`command` is the parser's own, whose class differs between releases of typer."""
    seen: dict[str, str] = {}
    words = iter(arguments)
    for word in words:
        if word in ("--", "--help"):
            return
        if word in getattr(command, "commands", ()):
            command = command.commands[word]
            continue
        flag, equals, value = word.partition("=")
        option = next((each for each in command.params if flag.startswith("-") and flag in each.opts), None)
        if option is None or option.is_flag:
            continue
        value = value if equals else next(words, "")
        if option.multiple or option.metavar in _NUMBERS or flag in _NOT_INPUTS:
            continue
        if (first := seen.setdefault(option.name, value)) != value:
            # A URL can hold a password.
            values = "" if "://" in first + value else f", as {quote(first)} and as {quote(value)}"
            raise InputError(f"{flag} is given twice{values}, and only one could be used. Give it once.")
