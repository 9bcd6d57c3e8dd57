"""Output files. Each is cleared before judging and replaced in one step after it, so an old pass cannot survive."""

import os
import secrets
from collections.abc import Iterable, Sequence
from pathlib import Path

from rl_gate_tape.errors import InputError
from rl_gate_tape.framing import BOM


def clear_all(paths: Iterable[str], inputs: Sequence[str]) -> None:
    """One path that cannot be cleared does not leave the others as they were."""
    errors = []
    for path in paths:
        try:
            _clear(path, inputs)
        except InputError as error:
            errors.append(error)
    if errors:
        raise errors[0]


def _clear(path: str, inputs: Sequence[str]) -> None:
    target = Path(path)
    try:
        if target.is_dir():
            raise InputError(f"{path} is a folder. Name a file to write.")
        if not _is_replaceable(target) or not target.exists():
            return
        if _is_evidence(target) or any(Path(each).exists() and target.samefile(each) for each in inputs):
            raise InputError(f"{path} is evidence, and would be overwritten. Choose another output path.")
        try:
            target.resolve().unlink()
        except PermissionError:
            target.write_bytes(b"")
    except OSError as error:
        raise _unwritable(path, error) from None


def write(path: str, content: bytes) -> None:
    target = Path(path)
    try:
        if not _is_replaceable(target):
            with target.open("ab") as stream:
                stream.write(content)
            return
        target = target.resolve()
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
    except OSError as error:
        raise _unwritable(path, error) from None


def _is_replaceable(target: Path) -> bool:
    """Not so a pipe, or /dev/stdout, which can lead to the very file that the shell is writing."""
    is_descriptor = str(target.absolute()).startswith(("/dev/std", "/dev/fd/", "/proc/"))
    return not is_descriptor and (target.is_file() or not target.exists())


def _is_evidence(target: Path) -> bool:
    with target.open("rb") as file:
        first = file.readline(1 << 16).removeprefix(BOM)
    is_a_tape = first.startswith(b"{") and b'"event":' in first and not first.startswith(b'{"schema":')
    return is_a_tape or first.startswith(b'{"schema":"rl-gate.audit/')


def _unwritable(path: str, error: OSError) -> InputError:
    return InputError(f"{path} cannot be written: {error.strerror}. Choose another output path.")
