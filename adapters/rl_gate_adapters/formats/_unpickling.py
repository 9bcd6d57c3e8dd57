"""Read the data in a pickle without running it.

- Nothing that the file names is imported or called. Lists, tuples, dicts, strings, numbers and numpy scalars are
  rebuilt; anything else becomes a `Placeholder`.
- No allocation depends on a number that the file declares, and only short strings and small integers are hashed.
- The result is finite: it has no cycle, and walking all of it takes time in proportion to the file's size.

The standard unpickler with a strict `find_class` keeps only the first of these promises.
"""

import io
import pickletools
import re
import struct
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from rl_gate_tape.decoding import MAX_DEPTH
from rl_gate_tape.errors import DamagedFile

MAX_OPCODES = 20_000_000
MAX_STACK = 1_000_000
MAX_NAME_CHARS = 512
# A value that is referred to many times counts each time. A character weighs 1.
_VALUE_WEIGHT, _FREE_WEIGHT, _WEIGHT_PER_BYTE = 100, 20_000_000, 200

_SAVE_PLAINER = "Save only plain lists, dicts and numbers, or record the run on a tape."
# Token ids, masks and log probabilities are most of a rollout dump, and no reader needs them.
_BATCH_OF_NUMBERS = re.compile(rb"(?:K.|G.{8}|M..|J.{4}){64,}+(?=e)", re.DOTALL)
_NUMPY_SCALARS = ("numpy.core.multiarray.scalar", "numpy._core.multiarray.scalar")
_STRUCT_CODES = {"b1": "?", "f2": "e", "f4": "f", "f8": "d", "i1": "b", "i2": "h", "i4": "i", "i8": "q"}
_STRUCT_CODES |= {"u1": "B", "u2": "H", "u4": "I", "u8": "Q"}
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_LITERALS = {op.name for op in pickletools.opcodes if op.arg and op.stack_after and not op.stack_before}
_LITERALS -= {"GET", "BINGET", "LONG_BINGET", "GLOBAL", "PERSID", "EXT1", "EXT2", "EXT4"}


@dataclass(eq=False, slots=True)
class Placeholder:
    """Stands for something that was not rebuilt. `label` is its one short argument, as an enum member has."""

    name: str
    label: str | None = None


@dataclass(eq=False, slots=True)
class _DataType(Placeholder):
    big_endian: bool = False


_NUMBERS = Placeholder("a run of numbers")
_SET = Placeholder("set")
_UNNAMED = Placeholder("object")


def unpickle(source: io.BytesIO) -> Any:
    """The next pickle in `source`."""
    start = source.tell()
    try:
        with warnings.catch_warnings(action="ignore"):  # Bad escapes in the oldest protocol's strings would warn.
            value = _Machine(source).run()
    except (ValueError, LookupError, TypeError, OverflowError):
        cut_short = not source.read(1)
        cause = "the pickle is cut short" if cut_short else f"the pickle is damaged near byte {source.tell():,}"
        raise DamagedFile(cause, "Copy the file again from the original.", cut_short=cut_short) from None
    if _measure(value, 0, {})[0] > _FREE_WEIGHT + _WEIGHT_PER_BYTE * (source.tell() - start):
        cause = f"the pickle repeats shared values past the limit of {_WEIGHT_PER_BYTE} times its size"
        raise DamagedFile(cause, _SAVE_PLAINER)
    return value


class _Machine:
    def __init__(self, source: io.BytesIO) -> None:
        self.source, self.content = source, source.getvalue()
        self.stack: list[Any] = []
        self.marks: list[int] = []
        self.memo: dict[int, Any] = {}

    def run(self) -> Any:
        stack, memo = self.stack, self.memo
        argument: Any
        for count, (opcode, argument, _) in enumerate(pickletools.genops(self.source)):
            if count >= MAX_OPCODES or len(stack) + len(self.marks) > MAX_STACK:
                limit = f"{MAX_OPCODES:,} instructions" if count >= MAX_OPCODES else f"{MAX_STACK:,} pending values"
                raise DamagedFile(f"the pickle is over the limit of {limit}", _SAVE_PLAINER)
            name = opcode.name
            if name in _LITERALS:
                huge = type(argument) is int and argument.bit_length() > 128
                stack.append(Placeholder("a huge number") if huge else argument)
            elif name in ("BINGET", "LONG_BINGET", "GET"):
                stack.append(memo[argument])
            elif name in ("BINPUT", "LONG_BINPUT", "PUT", "MEMOIZE"):
                if argument is not None and not 0 <= argument < MAX_OPCODES:
                    raise DamagedFile(f"the pickle has a memo index over the limit of {MAX_OPCODES:,}", _SAVE_PLAINER)
                memo[len(memo) if argument is None else argument] = stack[-1]
            elif name in _CONSTANTS:
                stack.append(_CONSTANTS[name])
            elif name in _FROM_MARK:
                items = self._take(len(stack) - self.marks.pop())
                stack.append(_FROM_MARK[name](items))
            else:
                self._change_stack(name, argument)
        (result,) = stack
        return result

    def _change_stack(self, name: str, argument: Any) -> None:
        stack = self.stack
        match name:
            case "MARK":
                self.marks.append(len(stack))
                if numbers := _BATCH_OF_NUMBERS.match(self.content, self.source.tell()):
                    self.source.seek(numbers.end())
                    stack.append(_NUMBERS)
            case "EMPTY_LIST" | "EMPTY_DICT":
                stack.append([] if name == "EMPTY_LIST" else {})
            case "APPEND" | "APPENDS":
                items = self._take(1 if name == "APPEND" else len(stack) - self.marks.pop())
                if not isinstance(stack[-1], Placeholder):
                    list.extend(stack[-1], items)
            case "SETITEM" | "SETITEMS":
                items = self._take(2 if name == "SETITEM" else len(stack) - self.marks.pop())
                if not isinstance(stack[-1], Placeholder):
                    dict.update(stack[-1], _to_dict(items))
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(tuple(self._take(int(name[-1]))))
            case "GLOBAL":
                stack.append(_named(*argument.split(" ", 1)))
            case "STACK_GLOBAL":
                stack.append(_named(*self._take(2)))
            case "REDUCE" | "NEWOBJ" | "NEWOBJ_EX":
                stack.append(_instead_of_calling(*self._take(3 if name == "NEWOBJ_EX" else 2)[:2]))
            case "BUILD":
                (state,) = self._take(1)
                if isinstance(stack[-1], _DataType):
                    stack[-1].big_endian = state[1] == ">"
            case "BINPERSID":
                stack[-1] = _UNNAMED
            case "PERSID" | "EXT1" | "EXT2" | "EXT4" | "NEXT_BUFFER":
                stack.append(_UNNAMED)
            case "EMPTY_SET":
                stack.append(_SET)
            case "POP" if not (self.marks and self.marks[-1] == len(stack)):
                self._take(1)
            case "POP" | "POP_MARK" | "ADDITEMS":
                self._take(len(stack) - self.marks.pop())
            case "DUP":
                stack.append(stack[-1])
            case "PROTO" | "FRAME" | "STOP" | "READONLY_BUFFER":
                pass
            case _:
                raise ValueError(name)

    def _take(self, count: int) -> list[Any]:
        start = len(self.stack) - count
        if start < (self.marks[-1] if self.marks else 0):
            raise IndexError(count)
        items = self.stack[start:]
        del self.stack[start:]
        return items


def _is_short(value: object) -> bool:
    return type(value) is str and len(value) <= MAX_NAME_CHARS


def _to_dict(items: list[Any]) -> dict[Any, Any]:
    # Hashing nested tuples, or large integers that collide, can take for ever.
    return {
        key if _is_short(key) or (type(key) is int and abs(key) < 1 << 16) else Placeholder("key"): value
        for key, value in zip(items[::2], items[1::2], strict=True)
    }


_FROM_MARK: dict[str, Callable[[list[Any]], Any]] = {
    "LIST": list,
    "TUPLE": tuple,
    "DICT": _to_dict,
    "FROZENSET": lambda _: _SET,
    "INST": lambda _: _UNNAMED,
    "OBJ": lambda _: _UNNAMED,
}


def _named(module: object, name: object) -> Placeholder:
    return Placeholder(f"{module}.{name}"[:100]) if _is_short(module) and _is_short(name) else _UNNAMED


def _instead_of_calling(function: object, arguments: object) -> Any:
    if not isinstance(function, Placeholder) or not isinstance(arguments, tuple):
        raise TypeError
    match function.name, arguments:
        case ("collections.OrderedDict", ()) | ("collections.defaultdict", () | (_,)):
            return {}
        case "_codecs.encode", (str(text), "latin1") if _is_short(text):  # How protocol 2 writes bytes.
            return text.encode("latin1")
        case "numpy.dtype", (str(code), _, _) if _is_short(code):
            return _DataType(function.name, code)
        case name, (_DataType(label=str(code)) as kind, bytes(content)) if name in _NUMPY_SCALARS:
            if code in _STRUCT_CODES and len(content) == int(code[1]):
                return struct.unpack("<>"[kind.big_endian] + _STRUCT_CODES[code], content)[0]
            if code.startswith("U") and len(content) <= MAX_NAME_CHARS:
                return content.decode("utf-32-be" if kind.big_endian else "utf-32-le", "replace")
        case name, (str(label),) if _is_short(label):
            return Placeholder(name, label)
    return Placeholder(function.name)


def _measure(value: Any, depth: int, known: dict[int, tuple[int, int]]) -> tuple[int, int]:
    """The weight and height of a value if nothing in it were shared."""
    if not isinstance(value, list | tuple | dict):
        return _VALUE_WEIGHT + (len(value) if isinstance(value, str | bytes | bytearray) else 0), 0
    weight, height = known.get(id(value), (0, 1))
    if depth + height > MAX_DEPTH:
        raise DamagedFile(f"the pickle holds itself, or is nested over the limit of {MAX_DEPTH} levels", _SAVE_PLAINER)
    if not weight:
        weight = _VALUE_WEIGHT
        for item in value.values() if isinstance(value, dict) else value:
            item_weight, item_height = _measure(item, depth + 1, known)
            weight, height = weight + item_weight, max(height, item_height + 1)
        known[id(value)] = weight, height
    return weight, height
