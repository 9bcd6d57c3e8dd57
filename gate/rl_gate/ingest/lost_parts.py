"""Tell a part of a run that was ruined in copying from an unrelated file that lies beside the run.

Such a part holds no event to know it by, so its name and what is left of it have to tell.
"""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import PurePosixPath
from typing import Literal

from rl_gate_tape.events import Flaw
from rl_gate_tape.files.streams import HEAD_BYTES, Stream

_Damage = Literal["empty", "cut", "zeros", "error page", "text", "packed"]

_CAUSES: dict[_Damage, str] = {
    "empty": "is empty",
    "cut": "is cut short before its first event",
    "zeros": "begins with zero bytes",
    "error page": "holds an error page",
    "text": "holds no event",
    "packed": "is packed in a format that rl-gate cannot read",
}
_IF_UNRELATED = "If it is no part of the run, move it away, or name only the run's files."
_PACKED = re.compile(r"\.(xz|lzma|bz2|lz4|br|zip|7z)$")
_ERROR_PAGE = re.compile(rb"<(!doctype|\?xml|html|head|body|error)|(http/\S+ )?[45]\d\d[: ]", re.IGNORECASE)
_OF_ROWS = (".jsonl", ".ndjson", ".csv", ".tsv", ".parquet", ".table.json")
_EVENT_OPENING = b'{"event":"rl_'
_ERROR_KEYS = {"error", "errors", "message", "detail"}
_WORDS_FOR_A_PART = {"part", "island", "attempt", "resume", "resumed", "restart", "tape"}
# A healthy run leaves such files empty.
_WORDS_FOR_A_SIDE_LOG = {"error", "errors", "failures", "warnings", "debug", "metrics", "completions", "prompts"}


def lost_parts(
    unread: Sequence[Stream], tapes: Sequence[Stream], imported: Sequence[Stream]
) -> Iterator[tuple[Stream, Flaw]]:
    """Those of the `unread` files that seem to belong with the `tapes` or the `imported` ones."""
    patterns = {_pattern(stream) for stream in (*tapes, *imported)}
    words = {word for stream in tapes for word in _words(stream)[:1]}
    side_words = _WORDS_FOR_A_SIDE_LOG - {word for stream in tapes for word in _words(stream)}
    read = {stream.name for stream in (*tapes, *imported)}
    unread = [each for each in unread if _PACKED.sub("", each.name) not in read]  # An archived copy is no loss.
    suspects = [each for each in unread if _pattern(each) in patterns or (tapes and _is_json_lines(each))]
    damages = {stream: _damage_of(stream) for stream in suspects}
    # An engine's own dumps can lie beside the tape, and a ruined one of those is no loss.
    other_series = {_pattern(stream) for stream, damage in damages.items() if damage is None}
    for stream, damage in damages.items():
        if damage is None:
            continue
        if _pattern(stream) in patterns:
            is_part = damage != "text" or _is_json_lines(stream)  # A job's log may hold no event.
        else:
            is_named_alike = bool(words & set(_words(stream)[:1]) or _WORDS_FOR_A_PART & set(_words(stream)))
            is_named_alike &= side_words.isdisjoint(_words(stream))
            is_ruined = damage not in ("empty", "text", "packed") and _pattern(stream) not in other_series
            is_part = is_named_alike or is_ruined
        if is_part:
            yield stream, _flaw(damage, "and seems to be a part of the run")


def ruined_tables(unread: Iterable[Stream], logs: Iterable[Stream]) -> Iterator[tuple[Stream, Flaw]]:
    """Beside a log or a table: files of rows, with too little left to tell what they held.

    An empty one with the name of one of the `logs` may be all that the latest job left.
    """
    names = set(map(_name, logs))
    for stream in (each for each in unread if _name(each).endswith(_OF_ROWS)):
        damage = _damage_of(stream)
        if damage and (damage in ("zeros", "error page") or (stream.size == 0 and _name(stream) in names)):
            yield stream, _flaw(damage, "and seems to be a part of the run")


def empty_tapes(streams: Iterable[Stream]) -> Iterator[tuple[Stream, Flaw]]:
    """Those with nothing in them, of several that were named. A shell's glob may also name a job's empty log."""
    for stream in streams:
        is_blank = len(stream.head) < HEAD_BYTES and not stream.head.strip()
        stream.rewind()
        if is_blank and not _name(stream).endswith((".log", ".out", ".err", ".txt")):
            yield stream, _flaw(_damage_of(stream) or "empty", "and was given as a part of the run")


def _flaw(damage: _Damage, why: str) -> Flaw:
    remedy = "Unpack it, or use gzip or zstd." if damage == "packed" else "Copy it again."
    message = f"this file {_CAUSES[damage]}, {why}"
    is_unknown = damage in ("empty", "cut", "packed")
    return Flaw("readable", "inconclusive" if is_unknown else "fail", message, f"{remedy} {_IF_UNRELATED}")


def _damage_of(stream: Stream) -> _Damage | None:
    if _PACKED.search(stream.name):
        return "packed"
    head = stream.head.strip()
    stream.rewind()
    if not head:
        return "cut" if stream.size and _is_compressed(stream) else "empty"
    if head.startswith(b"\0\0\0\0") or not head.strip(b"\0"):
        return "zeros"
    if _EVENT_OPENING.startswith(head.replace(b" ", b"").rstrip(b"\0")):
        return "cut"
    if _ERROR_PAGE.match(head):
        return "error page"
    if not head.startswith((b"{", b"[", b'"')):
        return "text"
    try:
        whole = json.loads(head)
    except (ValueError, RecursionError):
        # An event's keys come in any order, so a first line that is cut may not have got to its name.
        return "text" if b"\n" not in head and len(head) < HEAD_BYTES // 2 else None
    return "text" if isinstance(whole, dict) and _ERROR_KEYS & {key.lower() for key in whole} else None


def _is_compressed(stream: Stream) -> bool:
    return stream.name.endswith((".gz", ".zst", ".zstd"))


def _name(stream: Stream) -> str:
    """In lower case, without the endings that compression and log rotation add."""
    name = _PACKED.sub("", PurePosixPath(stream.name).name.lower())
    return re.sub(r"(\.[0-9]+)?(\.(gz|zst|zstd))?$", "", name, count=1)


def _pattern(stream: Stream) -> str:
    """Its name without numbers, hashes and other ids in hex."""
    return re.sub(r"(?<![a-z0-9])[0-9a-f]{4,}(?![a-z0-9])|[0-9]+", "#", _name(stream))


def _words(stream: Stream) -> list[str]:
    return re.findall(r"[a-z]+", _name(stream).partition(".")[0])


def _is_json_lines(stream: Stream) -> bool:
    return _name(stream).endswith((".jsonl", ".ndjson"))
