"""Output files. One may replace only an empty file or an earlier output of its kind, so no slip of a flag loses data.

Each is cleared before judging and written in one step after it, so an old pass cannot survive.
"""

import base64
import json
import os
import re
import secrets
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from rl_gate.promotion.keys import refuse_key_text
from rl_gate_tape.errors import InputError

_MOST_BYTES = 16 << 20  # A file is known by this much of it.
_DESCRIPTOR = re.compile(r"/dev/std(out|err)|/(dev|proc/\w+)/fd/\d+")
# An empty file with such a name is evidence too: it shows that a part of the run was lost.
_EVIDENCE_SUFFIXES = frozenset({".jsonl", ".ndjson", ".log", ".csv", ".gz", ".zst", ".parquet", ".pt", ".safetensors"})


class Kind(NamedTuple):
    noun: str
    is_one: Callable[[bytes], object]
    suffix: str = ""  # its own, if that is also one of evidence


def _is_a_verdict(content: bytes) -> bool:
    fields = json.loads(content)
    is_ours = fields.get("schema", "rl-gate.verdict/").startswith("rl-gate.verdict/")
    return bool(is_ours and fields["verdict"] in ("pass", "fail", "inconclusive") and "event" not in fields)


def _is_a_summary(content: bytes) -> bool:
    from rl_gate.reports.markdown import is_as_written

    return is_as_written(content.decode())


def _is_an_attestation(content: bytes) -> bool:
    return b'"rl-gate.attestation/' in base64.b64decode(json.loads(content)["payload"])


def _is_a_plot(content: bytes) -> bool:
    """Release 0.2 did not sign its plots, so they are known by their size."""
    sizes = (b"IHDR\0\0\x04\xb0\0\0\x02\xa3", b'width="576pt" height="324pt"', b"/MediaBox [ 0 0 576 324 ]")
    is_an_image = content.startswith((b"\x89PNG", b"<?xml", b"%PDF"))
    is_of_0_2 = b"Matplotlib" in content and any(size in content for size in sizes)
    return is_an_image and (b"rl-gate compare --plot" in content or is_of_0_2)


def _is_an_audit(content: bytes) -> bool:
    return bool(json.loads(content.partition(b"\n")[0])["schema"].startswith("rl-gate.audit/"))


# Each runs to the first closing tag, so that a file with more after it is not taken for one.
_JUNIT = re.compile(rb'(?s)<\?xml[^>]*>\s*<testsuites [^>]*name="rl-gate"(?>.*?</testsuites>)\s*')
_HTML = re.compile(rb"(?s)<!doctype html>.{0,2000}?<title>[^<]* rl-gate</title>(?>.*?</html>)\s*")
# As it was written. With a label or a further column, or saved by a spreadsheet, it is someone's work.
_BLANK_SHEET = re.compile(
    rb'\xef\xbb\xbf"id","right \(yes or no\)"[^\n]*"reference"\r\n(?:"[\w-]+",""(?:,(?:"[^"]*+")++){3}\r\n)*+'
)

VERDICT = Kind("verdict", _is_a_verdict)
JUNIT = Kind("JUnit report", _JUNIT.fullmatch)
MARKDOWN = Kind("Markdown summary", _is_a_summary)
HTML = Kind("HTML report", _HTML.fullmatch)
ATTESTATION = Kind("attestation", _is_an_attestation)
PLOT = Kind("plot", _is_a_plot)
AUDIT = Kind("audit", _is_an_audit, ".jsonl")
SHEET = Kind("blank sheet", _BLANK_SHEET.fullmatch, ".csv")

Output = tuple[str, Kind]


def clear(targets: Iterable[Output]) -> None:
    """Remove the earlier outputs at these paths. Anything else stays, for `check` to refuse.

    It never raises, so that one bad path leaves no old pass at another.
    """
    for path, kind in targets:
        with suppress(InputError, OSError):
            if _holds_an_earlier_one(path, kind):
                _remove(_target(path))


def check(targets: Iterable[Output], inputs: Iterable[str] = ()) -> None:
    """Refuse, before any work is done, a path that may not be written."""
    read, written = {_identity(path) for path in inputs}, set()
    for path, kind in targets:
        _holds_an_earlier_one(path, kind)
        if _is_a_stream(path):
            continue
        if (identity := _identity(path)) in read:
            raise InputError(f"{path} is given as an input and as an output. Choose another output path.")
        if identity in written:
            raise InputError(f"{path} is given for two outputs. Give each its own file.")
        written.add(identity)


def write(path: str, kind: Kind, content: bytes) -> None:
    _holds_an_earlier_one(path, kind)  # Something else may have been put there since the command began.
    with _explaining_errors(path):
        if _is_a_stream(path):
            with Path(path).open("ab") as stream:
                stream.write(content)
            return
        target = _target(path)
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".{target.name}.{secrets.token_hex(4)}.tmp")
        try:
            with draft.open("xb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


def _holds_an_earlier_one(path: str, kind: Kind) -> bool:
    """Raises if the path holds anything else."""
    refuse_key_text(path)
    with _explaining_errors(path):
        if (target := _target(path)).is_dir():
            raise InputError(f"{path} is a folder. Name a file to write.")
        if _is_a_stream(path):
            return False
        try:
            with target.open("rb") as file:
                content = file.read(_MOST_BYTES)
        except FileNotFoundError:
            return False
    suffix = target.suffix.lower()
    if not content and (suffix == kind.suffix or suffix not in _EVIDENCE_SUFFIXES):
        return False
    if not _is_of_kind(content, kind):
        raise InputError(
            f"{path} is not an earlier {kind.noun} of rl-gate, and would be overwritten. "
            "Choose another output path, or delete the file if it is not needed."
        )
    return True


def _is_of_kind(content: bytes, kind: Kind) -> bool:
    try:
        return bool(kind.is_one(content))
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):  # It is no JSON, or has another shape.
        return False


def _target(path: str) -> Path:
    """The file that a write would replace, also through a link, or a folder that is not there yet."""
    return Path(os.path.realpath(path))


def _remove(target: Path) -> None:
    try:
        target.unlink()
    except PermissionError:
        target.write_bytes(b"")


def _is_a_stream(path: str) -> bool:
    """A pipe, a terminal, or /dev/stdout, which can lead to the very file that the shell is writing."""
    target = Path(path)
    return bool(_DESCRIPTOR.fullmatch(str(target.absolute()))) or target.is_fifo() or target.is_char_device()


def _identity(path: str) -> object:
    """The same for every name of one file, also of one that is not there yet."""
    try:
        found = _target(path).stat()
    except OSError:
        return _target(path)
    return found.st_dev, found.st_ino


@contextmanager
def _explaining_errors(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}. Choose another output path.") from None
