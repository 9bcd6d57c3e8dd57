"""What a model's folder holds, and which of it may go unsigned.

Loaders read more kinds of file than any list could name, so the list here is of those that are known not to be read.
"""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import orjson

from rl_gate.evidence.weights import Offered
from rl_gate.signing.statement import stays_inside
from rl_gate_tape import checkpoints, folders
from rl_gate_tape.errors import InputError

_FOR_PEOPLE = re.compile(
    r"(?!.*(requirements|constraints)).*\.(md|rst|txt|pdf|html|png|jpe?g|gif|svg|mp4|csv|tsv|log|pub|sig)"
    r"|.*\.jsonl(\.gz|\.zst)?|readme|licen[cs]e|notice|\.git(attributes|ignore)|\.ds_store|events\.out\.tfevents\..*"
    r"|(trainer_state|(.*[._-])?(results|metrics|verdict|attestation|dsse|pass))\.json|(.*[._-])?junit\.xml"
)
# By their whole names. A server that loads *.safetensors would load optimizer.safetensors with the rest.
_TO_RESUME_WITH = re.compile(
    r"(optimizer|scheduler|scaler)\.pt|(optimizer|training_args)\.bin|rng_state(_\d+)?\.pth|random_states_\d+\.pkl"
    r"|(optim|extra_state)_world_size_\d+_rank_\d+\.pt|(.*_)?replay_buffer(_\d+_steps)?\.pkl|evaluations\.npz"
)
_KEPT_APART = re.compile(r"\.(git|cache|ipynb_checkpoints)|checkpoint-\d+|global_step_?\d+")


class Contents(NamedTuple):
    loadable: dict[str, Path]
    inert: dict[str, Path]
    kept_apart: list[str]  # folders of earlier checkpoints and of tools, which are not looked into


def contents_of(root: Path) -> Contents:
    found: dict[str, Path] = {}
    kept_apart = []
    for folder, names in folders.walk(str(root), _KEPT_APART.fullmatch, on_error=_refuse, aliases=True):
        found |= {Path(folder, name).relative_to(root).as_posix(): Path(folder, name) for name in names}
        for inner in (each for each in Path(folder).iterdir() if each.is_dir()):
            if _KEPT_APART.fullmatch(inner.name):
                kept_apart.append(inner.relative_to(root).as_posix())
            elif inner.resolve() in root.resolve().parents:
                # The walk does not follow a link to a folder above, but a loader would.
                found[inner.relative_to(root).as_posix()] = inner
    # Choosing the model's files reads its configuration, which would wait for ever on a pipe.
    model = checkpoints.model_files(root) if all(file.is_file() for file in found.values()) else {}
    inert = {name: file for name, file in sorted(found.items()) if name not in model and _is_inert(file)}
    loadable = {name: file for name, file in sorted(found.items()) if name not in inert}
    return Contents(loadable, inert, sorted(kept_apart))


def files_beside(root: Path, offered: Offered, recorded: Mapping[str, str]) -> dict[str, str]:
    """The hashes of the unrecorded files that a loader may read, so that a folder verifies as it was signed."""
    if root.is_file():
        return {}
    model, hashes = checkpoints.model_files(root), {}
    for name, file in contents_of(root).loadable.items():
        if name in recorded or not (name.isprintable() and stays_inside(name) and file.is_file()):
            continue
        if name not in model:
            hashes[name] = checkpoints.file_sha256(file)
        elif offered.files and name in offered.files:  # As it was judged. One that came since is not let in.
            hashes[name] = offered.files[name]
    return hashes


def shards_named_by(root: Path, index: str) -> Iterator[str]:
    """A loader opens whatever an index names, however harmless the name."""
    if not re.fullmatch(r".*\.index(\..+)?\.json", index.lower()):
        return
    try:
        shards = set(orjson.loads(checkpoints.small_file(root / index))["weight_map"].values())
    except (orjson.JSONDecodeError, LookupError, TypeError, AttributeError):
        return
    for shard in sorted(each for each in shards if isinstance(each, str)):
        yield os.path.normpath(PurePosixPath(index).parent / shard)


def _is_inert(file: Path) -> bool:
    name = file.name.lower()
    return file.is_file() and bool(_FOR_PEOPLE.fullmatch(name) or _TO_RESUME_WITH.fullmatch(name))


def _refuse(error: OSError) -> None:
    raise InputError(f"{error.filename}: {error.strerror}, so what it holds is unknown. Check its permissions.")
