"""Which files make up a checkpoint, and its digest. The Recorder and the judge share these rules."""

import hashlib
import os
import re
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from rl_gate_tape.errors import InputError

_WEIGHTS = re.compile(r".*\.(safetensors|pt|pth|bin|ckpt|npz|npy|zip|gguf|onnx|h5|keras|msgpack|distcp)")
_TRAINING_STATE = re.compile(
    r"(.*[._-])?(optim|optimizer|rng_state|random_states|extra_state|replay_buffer)([._-].*)?"
    r"|(scheduler|scaler|training_args|evaluations|data)\.\w+"
)
_CONFIGURATION = re.compile(
    r".*config.*\.(json|ya?ml|toml)|.*\.index\.json|.*vecnormalize.*\.pkl"
    r"|(tokenizer|vocab|merges|special_tokens_map|added_tokens|chat_template|spiece).*"
)
# A trainer's output folder holds the final model beside its earlier checkpoints.
_OTHER_FOLDER = re.compile(r"\..*|checkpoint-\d+|global_step_?\d+")


def is_weight_file(name: str) -> bool:
    base = PurePosixPath(name).name.lower()
    return bool(_WEIGHTS.fullmatch(base)) and not _TRAINING_STATE.fullmatch(base)


def list_files(path: Path) -> dict[str, Path]:
    """Every file of a checkpoint by its relative name."""
    if path.is_file():
        return {path.name: path}
    if not path.is_dir():
        raise InputError(f"{path}: no such file or folder. Give the path that the weights were saved to.")
    found = {}
    for folder, subfolders, names in os.walk(path, followlinks=True):
        subfolders[:] = [name for name in subfolders if not _OTHER_FOLDER.fullmatch(name)]
        files = (Path(folder, name) for name in names if not name.startswith("."))
        found.update({file.relative_to(path).as_posix(): file for file in files})
    return dict(sorted(found.items()))


def weight_files(path: Path) -> dict[str, Path]:
    """A file named on its own is weights, whatever it is called."""
    return {name: file for name, file in list_files(path).items() if file == path or is_weight_file(name)}


def file_sha256(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the file and its permissions.") from None


def checkpoint_files(path: Path) -> dict[str, str]:
    """The `files` of an `rl_checkpoint`: weights and configuration, without optimizer state."""
    weights = weight_files(path)
    if not weights:
        raise InputError(f"{path} holds no weight file (.safetensors, .pt, .bin, ...). Save the model there first.")
    return {
        name: file_sha256(file)
        for name, file in list_files(path).items()
        if name in weights or _CONFIGURATION.fullmatch(file.name.lower())
    }


def checkpoint_digest(files: Mapping[str, str]) -> str:
    """Equal to `sha256sum FILES | LC_ALL=C sort | sha256sum`."""
    lines = sorted(f"{sha256.lower()}  {name}\n".encode(errors="replace") for name, sha256 in files.items())
    return "sha256:" + hashlib.sha256(b"".join(lines)).hexdigest()
