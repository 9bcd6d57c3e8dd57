"""Output files. Each is cleared before judging and replaced in one step after it, so an old pass cannot survive."""

import os
import re
import secrets
from collections.abc import Iterable, Sequence
from pathlib import Path

from rl_gate.signing.keys import refuse_key_text
from rl_gate_tape.errors import InputError
from rl_gate_tape.framing import BOM

# PEM may follow other text. A report that quotes a key begins as JSON, XML or HTML does.
_KEY_FILE = re.compile(rb"(?![{<])(.*\n)*[^\w\n]{0,8}-----BEGIN [A-Z ]*KEY-----")


def clear_all(paths: Iterable[str], inputs: Sequence[str], models: Sequence[str] = ()) -> None:
    """One path that cannot be cleared does not leave the others as they were."""
    errors = []
    for path in paths:
        try:
            _clear(path, inputs, models)
        except InputError as error:
            errors.append(error)
    if errors:
        raise errors[0]


def _clear(path: str, inputs: Sequence[str], models: Sequence[str]) -> None:
    refuse_key_text(path)
    target = Path(path)
    try:
        if target.is_dir():
            raise InputError(f"{path} is a folder. Name a file to write.")
        _refuse_a_key(path)
        if not _is_replaceable(target) or not target.exists():
            return
        if _is_evidence(target) or _is_among(target, inputs):
            raise InputError(f"{path} is evidence, and would be overwritten. Choose another output path.")
        if any(_is_part_of(target, Path(model)) for model in models if model):
            raise InputError(f"{path} is a file of the model, and would be overwritten. Choose another output path.")
        try:
            target.resolve().unlink()
        except PermissionError:
            target.write_bytes(b"")
    except OSError as error:
        raise _unwritable(path, error) from None


def write(path: str, content: bytes) -> None:
    target = Path(path)
    try:
        _refuse_a_key(path)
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


def _is_among(target: Path, paths: Iterable[str | Path]) -> bool:
    # Path's own test raises on a word that is too long to be a name.
    return any(os.path.exists(each) and target.samefile(each) for each in paths)  # noqa: PTH110


def _is_part_of(target: Path, model: Path) -> bool:
    if not (os.path.isdir(model) and target.parent.resolve().is_relative_to(model.resolve())):  # noqa: PTH112
        return False
    from rl_gate_tape.checkpoints import model_files

    return _is_among(target, (model / name for name in model_files(model)))


def _refuse_a_key(path: str) -> None:
    """Any key, not only the one in use: two flags are easily swapped, and a key cannot be made again."""
    if Path(path).is_file() and os.access(path, os.R_OK):
        with Path(path).open("rb") as file:
            # Where /dev/fd shares its offset with the shell, this leaves it as it was.
            start = os.pread(file.fileno(), 4096, 0) if hasattr(os, "pread") else file.read(4096)
        if _KEY_FILE.match(start):
            raise InputError(f"{path} is a key, and would be overwritten. Choose another output path.")


def _is_evidence(target: Path) -> bool:
    with target.open("rb") as file:
        first = file.readline(1 << 16).removeprefix(BOM)
    is_a_tape = first.startswith(b"{") and b'"event":' in first and not first.startswith(b'{"schema":')
    return is_a_tape or first.startswith(b'{"schema":"rl-gate.audit/')


def _unwritable(path: str, error: OSError) -> InputError:
    return InputError(f"{path} cannot be written: {error.strerror}. Choose another output path.")
