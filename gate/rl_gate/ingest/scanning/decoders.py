"""The msgspec decoders of the scan, all derived from the one definition of a sample."""

import operator
from collections.abc import Sequence
from functools import lru_cache, reduce
from typing import Annotated, Any

import msgspec

from rl_gate.evidence.columns import FIELDS
from rl_gate_adapters.formats.catalog import TRAINED_SAMPLES, TRANSLATIONS
from rl_gate_tape.decoding import MAX_DEPTH
from rl_gate_tape.events import EVENT_TYPES, MAX_REWARD, SAMPLE

# A sample that `push --text` sends with a log of averages. It is shown, and never judged.
EXAMPLE = "rl_log_example"
KNOWN_EVENTS = frozenset({EXAMPLE, *EVENT_TYPES, *TRANSLATIONS, *TRAINED_SAMPLES})
DECODE_ERRORS = (msgspec.DecodeError, UnicodeError, RecursionError)

# The scan checks the type of a text, and keeps nothing of it.
_TEXT = (str | list[dict[str, msgspec.Raw]] | None, None)

# Each field's type and default. A sample may lack its reward, which is then null.
_FIELDS: dict[str, tuple[Any, Any]] = {
    **{field.key: (field.type, field.default) for field in FIELDS.values()},
    "reward": (Annotated[float, msgspec.Meta(ge=-MAX_REWARD, le=MAX_REWARD)] | None, None),
    "prompt": _TEXT,
    "completion": _TEXT,
    "reference": (msgspec.Raw, None),
}

_MOST_NAMES = 200
_FIRST_LOOK_BYTES = 1 << 14
_untyped = msgspec.json.Decoder()

# Any one event, read as if it were a sample, with None for a required field that it lacks.
Line: Any = msgspec.defstruct(
    "Line",
    [
        ("event", str),
        *((name, kind, None if default is msgspec.NODEFAULT else default) for name, (kind, default) in _FIELDS.items()),
    ],
    gc=False,
)
LINE_DECODER: msgspec.json.Decoder[Any] = msgspec.json.Decoder(Line)


class BlockDecoder:
    """Decodes a block of lines in one call, into structs with just the keys that this tape's samples have.

    It learns those keys, and the names of other events, as it meets them. What it has learned changes only its speed:
    it refuses a block that holds anything else, and never skips a key unseen.
    """

    def __init__(self) -> None:
        self._keys: tuple[str, ...] = ()
        self._events = KNOWN_EVENTS - {SAMPLE}
        self.sample_type, self._decoder = _build(self._keys, self._events)

    def decode(self, block: bytes) -> list[Any]:
        """An event other than a sample comes back as just its `name`. No lines at all, if any is unusual."""
        for lesson in (block[: block.find(b"\n", _FIRST_LOOK_BYTES) + 1], block, b""):
            try:
                lines: list[Any] = self._decoder.decode_lines(block)
            except DECODE_ERRORS as error:
                is_news = "unknown field" in str(error) or str(error).endswith(".event`")
                if not (is_news and self._learn(lesson)):
                    break
            else:
                return lines
        return []

    def _learn(self, block: bytes) -> bool:
        try:
            lines = _untyped.decode_lines(block)
            events = self._events.union(line["event"] for line in lines) - {SAMPLE}
            keys = dict.fromkeys([*self._keys, *(key for line in lines if line["event"] == SAMPLE for key in line)])
            keys.pop("event", None)
            if len(keys) + len(events) > _MOST_NAMES or not all(type(name) is str for name in events):
                return False
            self.sample_type, self._decoder = _build(tuple(keys), events)
        except (*DECODE_ERRORS, KeyError, TypeError, ValueError):  # msgspec refuses some texts as names.
            return False
        self._keys, self._events = tuple(keys), events
        return True


def may_be_deep(samples: Sequence[Any]) -> set[int]:
    """The samples with a long list or object that the decoder skipped. Looking at all their text would cost more."""
    suspects = set()
    for name in samples[0].__struct_fields__:
        kind = _FIELDS.get(name, (msgspec.Raw,))[0]
        values = list(map(operator.attrgetter(name), samples)) if kind in (msgspec.Raw, _TEXT[0]) else []
        if kind is msgspec.Raw and max(map(len, filter(None, values)), default=0) > MAX_DEPTH:
            suspects |= {number for number, raw in enumerate(values) if raw and _is_long_and_nested(raw)}
        elif list in set(map(type, values)):
            chats = ((number, chat) for number, chat in enumerate(values) if type(chat) is list)
            suspects |= {
                number for number, chat in chats for each in chat if any(map(_is_long_and_nested, each.values()))
            }
    return suspects


def _is_long_and_nested(raw: msgspec.Raw) -> bool:
    return len(raw) > MAX_DEPTH and memoryview(raw)[0] != ord('"')


@lru_cache(32)
def _build(keys: tuple[str, ...], events: frozenset[str]) -> tuple[type[msgspec.Struct], msgspec.json.Decoder[Any]]:
    # msgspec looks for each key first where the last one left off, so the tape's own order is the fastest.
    ordered = dict.fromkeys([*keys, "policy_version", "index", "reward"])
    names = {key if key in _FIELDS else f"other_{number}": key for number, key in enumerate(ordered)}
    fields = [(name, *_FIELDS.get(name, (msgspec.Raw, None))) for name in names]
    sample = msgspec.defstruct(
        "Sample",
        fields,
        tag_field="event",
        tag=SAMPLE,
        rename=names,
        kw_only=True,
        forbid_unknown_fields=True,
        gc=False,
    )
    return sample, msgspec.json.Decoder(reduce(operator.or_, map(_other_event, events), sample))


@lru_cache(4 * _MOST_NAMES)
def _other_event(name: str) -> Any:
    return msgspec.defstruct("Other", [], tag_field="event", tag=name, namespace={"name": name}, gc=False)
