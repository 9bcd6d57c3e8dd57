"""A prompt or a completion as turns. Only the list of messages makes a turn, so no text can pass for one."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from rl_gate.evidence.answers import REASONING_KEYS, as_text, part_in_words
from rl_gate_tape.events import Text
from rl_gate_tape.text import plural

# The spellings of OpenAI's two APIs, Anthropic's and Inspect AI.
_CALL_TYPES, _RESULT_TYPES = ("tool_use", "function_call"), ("tool_result", "function_call_output")
_ID_KEYS = ("tool_call_id", "tool_use_id", "call_id", "id")
_TOOL_ROLES = ("tool", "function", "ipython")
_CALL_KEYS = ("tool_calls", "function_call")
_KNOWN_KEYS = ("role", "type", "content", *REASONING_KEYS, *_CALL_KEYS, *_ID_KEYS)
# How TRL and verl report a tool that raised, and many tools their own failure.
_ERROR = re.compile(r"""\{['"]error['"]: ?['"]|Error (?:when )?executing tool""")
# A chat template may have written the opening tag.
_THOUGHT = re.compile(r"(?:\s*<think>)?(.*?)</think>\s*", re.DOTALL)
# Calls and results as a chat template spells them, which is how verl has them.
_AT_TAGS = re.compile(r"(?=<tool_(?:call|response)>)|(?<=</tool_call>)|(?<=</tool_response>)")
_FUNCTION = re.compile(r"<function=([^>\n]{1,200})>(.*)</function>", re.DOTALL)
_RESPONSES = re.compile(
    r"\s*(?:(?:user|tool)\s*)?<tool_response>(.*)</tool_response>\s*(?:assistant\s*(?:<think>\s*(?:</think>\s*)?)?)?",
    re.DOTALL,
)
_BETWEEN_RESPONSES = re.compile(r"</tool_response>\s*<tool_response>")
_MOST_CUTS = 200


@dataclass
class Words:
    kind: Literal["text", "reasoning"]
    text: str


@dataclass
class Result:
    name: str
    id: str
    text: str
    is_error: bool
    kind: Literal["result"] = "result"


@dataclass
class Call:
    name: str
    id: str
    arguments: list[tuple[str, str]]  # with no name, if they are no JSON object
    results: list[Result] = field(default_factory=list)
    kind: Literal["call"] = "call"


Piece = Words | Call | Result


@dataclass
class Turn:
    speaker: str
    pieces: list[Piece]

    @property
    def calls(self) -> list[Call]:
        return [each for each in self.pieces if isinstance(each, Call)]


def turns_of(messages: list[dict[str, Any]]) -> list[Turn]:
    """A result moves to its call. One that answers no call stays where it was."""
    turns: list[Turn] = []
    waiting: list[Call] = []
    for message in messages:
        asked = len(turns[-1].calls) if turns else 0
        pieces, kept = [each for piece in _pieces_of(message) for each in _unwrapped(piece, asked)], []
        for piece in pieces:
            if isinstance(piece, Result) and (call := _call_for(piece, waiting)):
                call.results.append(piece)
            else:
                kept.append(piece)
        turn = Turn(as_text(message.get("role") or message.get("type") or "message"), kept)
        if turn.calls:
            waiting = turn.calls + waiting
        if kept or not pieces:
            turns.append(turn)
    return turns


def blocks_of(text: str) -> list[str]:
    """A rollout in one string, cut before each result. A tool can write any tag, so no block stands for a turn."""
    blocks = re.split("(?=<tool_response>)", text, maxsplit=_MOST_CUTS)
    return [each.strip("\n") for each in blocks if each.strip()] if blocks[1:] else blocks


def calls_in_brief(turns: list[Turn]) -> str:
    """To follow a count of messages."""
    calls = [call for turn in turns for call in turn.calls]
    names = ", ".join(f"{name} ({count})" for name, count in Counter(call.name for call in calls).most_common())
    errors = sum(result.is_error for call in calls for result in call.results)
    return (f", {plural(errors, 'error')}" if errors else "") + (f"; calls {names}" if calls else "")


def texts_in(value: Text | None) -> Iterator[str]:
    """All that is shown of it, which is what a search reads."""
    if not isinstance(value, list):
        yield value or ""
        return
    for piece in (piece for message in value for piece in _pieces_of(message)):
        if isinstance(piece, Call):
            yield from (piece.name, piece.id, *(text for argument in piece.arguments for text in argument))
        else:
            yield from (piece.name, piece.id, piece.text) if isinstance(piece, Result) else (piece.text,)


def _unwrapped(piece: Piece, calls: int) -> list[Piece]:
    """One message can hold the results of all calls. If they are not as many, a tool may have written tags itself."""
    if not isinstance(piece, Result) or piece.id or not (found := _RESPONSES.fullmatch(piece.text)):
        return [piece]
    texts = _BETWEEN_RESPONSES.split(found[1])
    own = (each.strip("\n") for each in (texts if len(texts) == calls else [found[1]]))
    return [replace(piece, text=each, is_error=piece.is_error or bool(_ERROR.match(each))) for each in own]


def _call_for(result: Result, calls: list[Call]) -> Call | None:
    """The latest turn's calls come first, as some engines count ids anew in each. TRL gives none, and keeps order."""
    if result.id and (own := [each for each in calls if each.id == result.id]):
        return next((each for each in own if not each.results), own[0])
    unanswered = (each for each in calls if not each.results and not (each.id and result.id))
    return next((each for each in unanswered if result.name in ("", each.name)), None)


def _pieces_of(message: dict[str, Any]) -> Iterator[Piece]:
    role, content = message.get("role"), message.get("content")
    if role in _TOOL_ROLES or message.get("type") in _RESULT_TYPES:
        yield _result(message)
        return
    if message.get("type") in _CALL_TYPES:
        yield _call(message)
        return
    for thought in filter(None, (_flat(message.get(key)) for key in REASONING_KEYS)):
        yield Words("reasoning", thought)
    if role == "assistant" and isinstance(content, str) and (found := _THOUGHT.match(content)):
        yield from [Words("reasoning", found[1].strip())] if found[1].strip() else []
        content = content[found.end() :]
    if (
        role == "assistant"
        and isinstance(content, str)
        and "</tool_call>" in content
        and not any(map(message.get, _CALL_KEYS))
    ):
        blocks = filter(str.strip, _AT_TAGS.split(content, _MOST_CUTS))
        yield from (_call_in(each) or Words("text", each.strip("\n")) for each in blocks)
    else:
        yield from map(_part, _listed(content))
    yield from (_call(each) for key in _CALL_KEYS for each in _listed(message.get(key)))
    if others := {key: value for key, value in message.items() if key not in _KNOWN_KEYS and value}:
        yield Words("text", _readable(others))


def _part(part: Any) -> Piece:
    kind = part.get("type") if isinstance(part, dict) else None
    if kind in _CALL_TYPES:
        return _call(part)
    if kind in _RESULT_TYPES:
        return _result(part)
    if kind in REASONING_KEYS:
        return Words("reasoning", as_text(part.get(kind)) or part_in_words(part))
    return Words("text", part_in_words(part))


def _call(given: Any) -> Call:
    call = _parsed(given)
    if not isinstance(call, dict):
        return Call("", "", [("", as_text(given))])
    function = call["function"] if isinstance(call.get("function"), dict) else call
    name = as_text(function.get("name") or function.get("function"))
    arguments = _parsed(function.get("arguments", function.get("input", None if name else call)))
    named = arguments.items() if isinstance(arguments, dict) else [("", arguments)] if arguments else []
    return Call(name, _id_of(call), [(key, _readable(value)) for key, value in named])


def _call_in(block: str) -> Call | None:
    """As JSON, or in the tags of Qwen3-Coder. One that is broken was not run, and stays text."""
    if not (block.startswith("<tool_call>") and block.endswith("</tool_call>")):
        return None
    inner = block.removeprefix("<tool_call>").removesuffix("</tool_call>").strip()
    if found := _FUNCTION.fullmatch(inner):
        before, *given = (each.strip().removesuffix("</parameter>") for each in found[2].split("<parameter="))
        arguments = [(name, value.strip("\n")) for name, _, value in (each.partition(">") for each in given)]
        return None if before else Call(found[1], "", arguments)
    call = _parsed(inner)
    return _call(call) if isinstance(call, dict) and call.keys() == {"name", "arguments"} else None


def _result(message: dict[str, Any]) -> Result:
    said = [_flat(message.get(key)) for key in ("content", "output")]
    name = as_text(message.get("name") or message.get("function"))
    known = ("role", "type", "content", "output", "name", "function", "is_error", *_ID_KEYS)
    if others := {key: value for key, value in message.items() if key not in known and value}:
        said.append(_readable(others))
    is_error = bool(message.get("is_error") or message.get("error") or _ERROR.match(said[0]))
    return Result(name, _id_of(message), "\n".join(filter(None, said)), is_error)


def _id_of(fields: dict[str, Any]) -> str:
    return next((as_text(fields[key]) for key in _ID_KEYS if fields.get(key) is not None), "")


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value in (None, "") else [value]


def _flat(value: Any) -> str:
    return "\n".join(map(part_in_words, _listed(value)))


def _parsed(value: Any) -> Any:
    """A model's arguments are often a string of JSON, and may be broken."""
    try:
        return json.loads(value) if isinstance(value, str) and value.lstrip().startswith("{") else value
    except (ValueError, RecursionError):
        return value


def _readable(value: Any) -> str:
    if isinstance(value, str):
        return value
    line = json.dumps(value, ensure_ascii=False)
    return line if len(line) <= 80 else json.dumps(value, ensure_ascii=False, indent=2)
