"""What may be said of a run where its answers may not be: on a tape without text, and in any verdict.

An error's message, and a value of the wrong type, can quote an answer. So they count as text, like a completion.
What stands in their place is their kind: "ValueError", or "a string".
"""

import builtins
import hashlib
import re
from typing import Any

from rl_gate_tape.events import TEXT_KEYS
from rl_gate_tape.text import is_numeral, shorten

HASHED_TASK = "task#"

# How a traceback, `repr`, and the `grader` of release 0.2 begin. Any other message may begin with the answer itself.
_NAMED_EXCEPTION = re.compile(
    r"(?:\S{1,60} raised )?(?:[a-z_]+\.)*(\w{0,40}(?:Error|Exception|Exit|Interrupt|Timeout))(?=[:(])", re.ASCII
)
_BUILT_IN_NAMES = [name for name in dir(builtins) if name.endswith(("Error", "Exception", "Exit", "Interrupt"))]
_BUILT_IN = re.compile(rf"\b({'|'.join(name for name in _BUILT_IN_NAMES if name.endswith('Error'))})\b")
_ID = re.compile(r"[\w.:/#@,|()\[\]+-]{1,80}")
_NOT_FINITE = ("NaN", "Infinity", "-Infinity")
_TEXT = frozenset({*TEXT_KEYS, "text_cut", "error"})
_SCORES, _MAPS_OF_SCORES = ("reward", "success", "advantage"), ("parts", "metrics")


class Explained(RuntimeError):
    """An end of a run that rl-gate puts in its own words. They quote nothing, so the message is its kind."""


def kind_of(error: object) -> str | None:
    """Of an exception, its type. Of a message, the type that it begins with, or the last of Python's that it names."""
    if isinstance(error, BaseException):
        return shorten(str(error), 300) if isinstance(error, Explained) else shorten(type(error).__name__)
    if not isinstance(error, str):
        return None
    if error in _BUILT_IN_NAMES:
        return error
    found = _NAMED_EXCEPTION.match(error)
    return found[1] if found else next(reversed(_BUILT_IN.findall(error)), None)


def stand_in(value: object) -> Any:
    """For a score: a value that is just as right or wrong, and holds no text."""
    if isinstance(value, str):
        return value if value in _NOT_FINITE else "0" if is_numeral(value) else ""
    if value is None or isinstance(value, int | float):
        return value
    return {} if isinstance(value, dict) else []


def without_text(fields: dict[str, Any]) -> dict[str, Any]:
    """An event as it would have been recorded with text off. It gets the same verdict."""
    kept = {key: stand_in(value) if key in _SCORES else value for key, value in fields.items() if key not in _TEXT}
    for key in _MAPS_OF_SCORES:
        if isinstance(scores := kept.get(key), dict):
            kept[key] = {name: stand_in(score) for name, score in scores.items()}
    if not kept.get("error_kind") and (kind := kind_of(fields.get("error"))):
        kept["error_kind"] = kind
    return kept


def task_label(task_id: str) -> str:
    """A task's name in a verdict. An id that is long, or reads like a sentence, is often the prompt itself."""
    if _ID.fullmatch(task_id):
        return task_id
    return HASHED_TASK + hashlib.sha256(task_id.encode(errors="surrogatepass")).hexdigest()[:12]
