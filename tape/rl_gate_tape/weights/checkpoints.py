"""Which files make up a checkpoint, and its digest. The Recorder, `judge`, `status` and `verify` share these rules.

A checkpoint is every file of its folder, except the kinds listed here, which no loader reads. Loaders read more kinds
than a list could name, so a file of an unknown kind is a part of the model.
"""

import hashlib
import posixpath
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import msgspec

from rl_gate_tape.errors import InputError
from rl_gate_tape.files import folders, storage
from rl_gate_tape.framing import BOM
from rl_gate_tape.progress import Progress
from rl_gate_tape.text import printable
from rl_gate_tape.weights.stored_tensors import CHUNK_BYTES

# A record says which rules chose its files. One that does not was made under the first.
FIRST_RULES, FILE_RULES = 1, 4
# The list of a model's shards. Its group is the name that the weights would have in one file.
INDEX = re.compile(r"(.*)\.index(?:\.[^/]+)?\.json")

_WEIGHTS = re.compile(
    r"(?!(tokenizer|vocab)\.bin).*\.(safetensors|pt|pth|bin|ckpt|npz|npy|zip|gguf|onnx|h5|hdf5|keras|msgpack|distcp|tflite|(pt|pth|ckpt)\.tar)"
    r"|(module_state|model|policy|actor|params|weights)([._-](\d+|best|final|last))?\.(pkl|pickle)"
)
# Loaders read .txt, .csv and .json files too (vocabularies, labels, statistics), so those need a telling name.
_DOCUMENT = (
    r".*\.(md|rst|pdf|html|ipynb)|(readme|licen[cs]e|notice|notes?|changelog|use_policy)([_-]\w+)?(\.txt)?"
    r"|\.git(attributes|ignore|keep)|\.ds_store"
)
_PICTURE = r".*\.(png|jpe?g|gif|svg|webp|mp4|webm)"
_LOG = (
    r".*\.(log(\.\d+)?|out|err)|.*events\.out\.tfevents\..*|trainer_state\.json|completions_\d+\.parquet"
    r"|(.*[._-])?(logs?|metrics|results?|history|progress|stdout|stderr)\.(json|txt)"
    r"|(.*[._-])?(logs?|metrics|results?|history|progress|monitor|rewards|returns|episodes|evals?|emissions)"
    r"([._-].*)?\.[ct]sv|evaluations\.npz"
)
_TAPE = r".*\.(jsonl|ndjson)(\.gz|\.zst)?"
_OF_RL_GATE = r".*\.(audit|pub|sig)|(.*[._-])?((verdict|attestation|dsse|pass)\.json|junit\.xml)"
# By their whole names. A server that loads *.safetensors would load optimizer.safetensors with the rest.
_TO_RESUME_WITH = (
    r"(optim|optimizer|(lr_)?scheduler)\.(pt|pth)|(scaler|data|distrib_optim|recipe_state)\.pt|rng_state(_\d+)?\.pth"
    r"|(optimizer|scheduler|sampler|dl_state_dict)(_\d+)?\.bin|training_args\.bin|(random_states|custom_checkpoint)_\d+\.pkl"
    r"|(optim|extra_state)_world_size_\d+_rank_\d+\.pt|rank\d+-of-\d+-optimizer\.pt"
    r"|((bf16_)?zero_pp|expp)_rank_\d+_?mp_rank_\d+_optim_states\.pt|latest|zero_to_fp32\.py"
    r"|(.*_)?replay_buffer(_\d+_steps)?\.pkl"
)
_NOT_LOADED = re.compile("|".join([_DOCUMENT, _PICTURE, _LOG, _TAPE, _OF_RL_GATE, _TO_RESUME_WITH]), re.DOTALL)
# These are the model's, even under a name like tokenizer.md.
_ALWAYS_LOADED = re.compile(
    r"(tokenizer|vocab|merges|special_tokens_map|added_tokens|chat_template|spiece).*|.*(config|index).*\.json|.*\.py"
)
# A trainer's output folder holds the final model beside its earlier checkpoints and its trackers' files.
_OTHER_FOLDER = re.compile(
    r"(tmp-)?checkpoint[-_]\d+|global_step_?\d+|optimizer_\d+|wandb|mlruns|swanlog|\.(git|cache|ipynb_checkpoints)"
)
# What rl-gate wrote is known under any name. A tape has several lines, so no loader can take it for JSON or YAML.
_TAPE_START = re.compile(rb'\{"event": ?"rl_\w+".*\n\{')
_REPORT_START = re.compile(
    rb'\{"schema":"rl-gate\.|\{"payloadType":"application/vnd\.in-toto|(<\?xml.*?>\s*)?<testsuites [^>]*name="rl-gate"'
)
_START_BYTES = 1 << 16
_OF_AN_ADAPTER = re.compile(r"adapter|(?<![a-z])lora", re.IGNORECASE)
# What transformers, peft and verl load from the top of a folder, whatever else it holds.
_LOADED_FIRST = re.compile(
    r"(?:(adapter_)|pytorch_)?model(-\d+-of-\d+)?\.(safetensors|bin)|model_world_size_\d+_rank_\d+\.pt"
)


class _Index(msgspec.Struct):
    weight_map: dict[str, str] = {}


class Contents(NamedTuple):
    """Of a folder, by relative name."""

    model: dict[str, Path]
    left_out: list[str]  # files, and with a slash at the end, folders that are not looked into
    unreadable: list[str]  # pipes, and links that lead nowhere or to a folder above


def contents_of(path: Path) -> Contents:
    if path.is_file():
        return Contents({path.name: path}, [], [])
    if not path.is_dir():
        raise _not_found(path)
    model: dict[str, Path] = {}
    left_out, unreadable = [], []
    for folder, _ in folders.walk(str(path), _OTHER_FOLDER.fullmatch, on_error=_refuse, aliases=True):
        for entry in Path(folder).iterdir():
            name = entry.relative_to(path).as_posix()
            if entry.is_dir():
                left_out += [f"{name}/"] if _OTHER_FOLDER.fullmatch(entry.name) else []
                unreadable += [name] if entry.resolve() in path.resolve().parents else []
            elif not entry.is_file() and not is_weight_file(name):
                unreadable.append(name)
            elif not entry.is_file() or not (is_left_out(name) or _was_written_by_rl_gate(entry)):
                model[name] = entry
            else:
                left_out.append(name)
    for index in [name for name in model if INDEX.fullmatch(name.lower())]:
        # A loader opens whatever an index names, however harmless the name.
        shards = set((shards_by_tensor(index, model[index]) or {}).values())
        model |= {shard: path / shard for shard in shards if is_inside(path, shard)}
    return Contents(dict(sorted(model.items())), sorted(set(left_out) - model.keys()), sorted(unreadable))


def model_files(path: Path) -> dict[str, Path]:
    return contents_of(path).model


def folder_of_only(one: Path, other: Path) -> Path | None:
    """The folder whose model is just these two files. One with subfolders may be a project, which is slow to list."""
    folder = one.parent
    is_flat = other.parent == folder and not any(map(Path.is_dir, folder.iterdir()))
    return folder if is_flat and model_files(folder).keys() == {one.name, other.name} else None


def weight_files(path: Path) -> dict[str, Path]:
    return weights_among(path, model_files(path))


def weights_among(path: Path, files: Mapping[str, Path]) -> dict[str, Path]:
    """A file named on its own is weights, whatever it is called."""
    return {name: file for name, file in files.items() if file == path or _WEIGHTS.fullmatch(file.name.lower())}


def is_weight_file(name: str) -> bool:
    base = PurePosixPath(name).name.lower()
    return bool(_WEIGHTS.fullmatch(base)) and not _NOT_LOADED.fullmatch(base)


def loaded_first(names: Collection[str]) -> dict[str, bool]:
    """The weight files, with whether a loader takes each first. Beside an adapter, a whole model is only its base."""
    found = {name: _LOADED_FIRST.fullmatch(name) for name in names}
    has_an_adapter = is_an_adapter(names)
    return {name: bool(each) for name, each in found.items() if not (has_an_adapter and each and not each[1])}


def is_an_adapter(names: Iterable[str]) -> bool:
    """Whether these are the files of a peft adapter, which a loader puts on top of a base model."""
    return any(each and each[1] for each in map(_LOADED_FIRST.fullmatch, names))


def is_a_whole_model(files: Mapping[str, Path]) -> bool:
    """A transformers configuration says so, unless a file is named as an adapter's."""
    configs = (small_file(file) for file in files.values() if file.name == "config.json")
    return not any(map(_OF_AN_ADAPTER.search, files)) and any(b'"model_type"' in each for each in configs)


def is_left_out(name: str) -> bool:
    """By its name alone."""
    *inside, base = name.split("/")
    is_loaded = base != "zero_to_fp32.py" and _ALWAYS_LOADED.fullmatch(base.lower())
    return any(map(_OTHER_FOLDER.fullmatch, inside)) or bool(_NOT_LOADED.fullmatch(base.lower()) and not is_loaded)


def is_inside(root: Path, name: str) -> bool:
    """Whether a name from a tape or an index is that of a file in the folder."""
    # Path's own test raises on a name that is too long.
    return not name.startswith("/") and ".." not in name.split("/") and posixpath.isfile(root / name)


def shards_by_tensor(index: str, file: Path) -> dict[str, str] | None:
    """What the index of this name says, with each shard named as in the checkpoint. None if it is no such list."""
    try:
        listed = msgspec.json.decode(small_file(file).removeprefix(BOM), type=_Index).weight_map
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return None
    return {tensor: name_beside(index, shard) for tensor, shard in listed.items()}


def name_beside(name: str, other: str) -> str:
    """The name in the checkpoint of a file that the file `name` refers to."""
    return posixpath.normpath(posixpath.join(posixpath.dirname(name), other))


def checkpoint_files(path: Path) -> dict[str, str]:
    """The `files` of an `rl_checkpoint`."""
    return sha256_of_files(files_to_record(path))


def files_to_record(path: Path) -> dict[str, Path]:
    files = model_files(path)
    if not weights_among(path, files):
        raise no_weights(path)
    if odd := [name for name in files if name.encode(errors="replace").decode() != name]:
        raise InputError(f"{printable(str(path / odd[0]))}: its name is not UTF-8, so no tape can hold it. Rename it.")
    return files


def checkpoint_digest(files: Mapping[str, str]) -> str:
    """Equal to `sha256sum FILES | LC_ALL=C sort | sha256sum`."""
    lines = sorted(f"{sha256.lower()}  {name}\n".encode(errors="replace") for name, sha256 in files.items())
    return "sha256:" + hashlib.sha256(b"".join(lines)).hexdigest()


def sha256_of_files(files: Mapping[str, Path]) -> dict[str, str]:
    """A file's SHA-256 cannot be split, so each core takes a file."""
    sizes = {file: size_of(file) for file in files.values()}
    with Progress("hashing", sum(sizes.values())) as progress:
        hashes = progress.map(partial(file_sha256, advance=progress.advance), files.values(), sizes.__getitem__)
    return dict(zip(files, hashes, strict=True))


def file_sha256(path: Path, advance: Callable[[int], object] = lambda _: None) -> str:
    digest, buffer = hashlib.sha256(), memoryview(bytearray(min(size_of(path) + 1, CHUNK_BYTES)))
    try:
        with path.open("rb", buffering=0) as file:
            while length := file.readinto(buffer):
                digest.update(buffer[:length])
                advance(length)
    except OSError as error:
        raise unreadable_file(path, error) from None
    return digest.hexdigest()


def size_of(path: Path) -> int:
    require_regular(path)
    return path.stat().st_size


def small_file(path: Path, most: int = -1) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(most)
    except OSError as error:
        raise unreadable_file(path, error) from None


def require_regular(path: Path) -> None:
    """Reading a pipe would wait for ever."""
    if not path.is_file():
        raise InputError(f"{path} is a pipe, or a link that leads nowhere. Put the file itself there.")


def no_weights(path: Path) -> InputError:
    return InputError(
        f"{path} holds no weight file (.safetensors, .pt, .bin, ...). Save the model there first. "
        "If it is a file of another kind, give that file's own path."
    )


def unreadable_file(path: Path, error: OSError) -> InputError:
    return InputError(f"{path}: {error.strerror}. Check the file and its permissions.")


def _was_written_by_rl_gate(file: Path) -> bool:
    if _ALWAYS_LOADED.fullmatch(file.name.lower()) or is_weight_file(file.name):
        return False
    start = small_file(file, _START_BYTES)
    return bool(_TAPE_START.match(start) or (file.suffix in (".json", ".xml") and _REPORT_START.match(start)))


def _not_found(path: Path) -> InputError:
    # Path has made one slash of the two.
    if url := re.fullmatch(r"([a-zA-Z][\w+.:-]+):/(.*)", path.as_posix(), re.DOTALL):
        shown = storage.shown(f"{url[1]}://{'/' * (url[1] == 'file')}{url[2]}")
        return InputError(f"{shown} is a URL, and weights must be local. Download them, and give that path.")
    return InputError(f"{path}: no such file or folder. Give the path that the weights were saved to.")


def _refuse(error: OSError) -> None:
    raise InputError(f"{error.filename}: {error.strerror}, so what it holds is unknown. Check its permissions.")
