"""Open the files of a checkpoint: find their tensors, or say why they are no model files. No values are read here."""

import json
import re
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from rl_gate_tape.errors import DamagedFile
from rl_gate_tape.text import quote, shorten
from rl_gate_tape.weights import checkpoints, converted_formats
from rl_gate_tape.weights.pickled_tensors import Contents
from rl_gate_tape.weights.ranks import DISTRIBUTED_METADATA, Pieces, distributed_tensors, pieces_by_name, without_rank
from rl_gate_tape.weights.stored_tensors import Span, StoredTensor, Unfamiliar
from rl_gate_tape.weights.tensor_files import is_safetensors, read_contents
from rl_gate_tape.weights.tensor_roles import Role, roles_of

_START_BYTES = 1 << 14
_TORCH = (".pt", ".pth", ".bin", ".ckpt", ".zip")
_PICKLES = (".pkl", ".pickle")
# A file with such a name must be of a kind that is known here.
_ALWAYS_KNOWN = (*_TORCH, ".npz", ".npy", ".h5", ".hdf5", ".keras")
# Of these, nothing is known but that they are not text.
_BINARY = (".pb", ".engine", ".plan", ".pte", ".mlmodel", ".ot", ".ort", ".pdparams", ".joblib", ".nemo", ".llamafile")
_LFS_POINTER = b"version https://git-lfs"
_WEB_PAGE = re.compile(rb"\s*<(!doctype|\?xml|html|error>)", re.IGNORECASE)
_CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0e-\x1a]")
# Its format's version, and then the name of the model's class.
_CTRANSLATE2 = re.compile(rb"[\x02-\x20]\0\0\0.\0\w+Spec\0", re.DOTALL)
# Converters rename, transpose, fuse and quantise tensors.
_CONVERTED = (".gguf", ".onnx", ".msgpack")


class NotComparable(Exception):
    """A file's tensors cannot be had as whole arrays. The text names the file, and says why."""


@dataclass
class Opened:
    """By the name of a file. The tensors that ranks share are under that of their first."""

    tensors: dict[str, dict[str, Pieces]] = field(default_factory=dict)
    damaged: dict[str, str] = field(default_factory=dict)  # to the cause
    unfamiliar: list[str] = field(default_factory=list)  # weight files only


def open_files(spans: Mapping[str, Span], weights: Collection[str], *, only_weights: bool = False) -> Opened:
    """`weights` are the names of the weight files among them."""
    opened, ranks = Opened(), defaultdict(list)
    distributed = [name for name in weights if name.endswith(".distcp")]
    metadata = {name: checkpoints.name_beside(name, DISTRIBUTED_METADATA) for name in distributed}
    for name, span in spans.items():

        def beside(other: str, name: str = name) -> Span | None:
            return spans.get(checkpoints.name_beside(name, other))

        try:
            if name in metadata.values():
                opened.tensors[name] = pieces_by_name(distributed_tensors(span, beside))
            elif name not in metadata and (name in weights or not only_weights):
                tensors = _tensors_of(span, beside, is_weights=name in weights)
                if any(each.shard for each in tensors):
                    ranks[without_rank(name)].append((name, tensors))
                else:
                    opened.tensors[name] = _apart(tensors)
        except Unfamiliar:
            opened.unfamiliar += [name] if name in weights else []
        except PermissionError as error:
            raise checkpoints.unreadable_file(span.file, error) from None
        except Exception as error:  # A damaged file can go wrong in any way.
            opened.damaged[name] = cause_of(error)
    for own in ranks.values():
        opened.tensors[own[0][0]] = pieces_by_name(tensor for _, tensors in own for tensor in tensors)
    opened.unfamiliar += [name for name in distributed if metadata[name] not in opened.tensors]
    opened.tensors = dict(sorted(opened.tensors.items()))
    return opened


def model_tensors(path: Path) -> dict[str, StoredTensor]:
    """By name, over all shards. A name that an earlier file has taken comes as `FILE:NAME`."""
    files = checkpoints.model_files(path)
    for file in files.values():
        checkpoints.require_regular(file)
    weights = checkpoints.weights_among(path, files)
    opened = open_files({name: Span.of_file(file) for name, file in files.items()}, weights, only_weights=True)
    for file in weights.values():
        if file.suffix.lower() in _CONVERTED or checkpoints.small_file(file, 4) == b"GGUF":
            raise NotComparable(f"{file}: a converter has rewritten its tensors")
    if unread := opened.damaged | dict.fromkeys(opened.unfamiliar, "this kind of file cannot be opened"):
        raise NotComparable(f"{files[min(unread)]}: {unread[min(unread)]}")
    tensors: dict[str, StoredTensor] = {}
    for file_name, own in opened.tensors.items():
        for name, pieces in own.items():
            if pieces.whole is None:
                raise NotComparable(f"{files[file_name]}: {pieces.lack or 'its shards cannot be put in order'}")
            tensors[f"{file_name}:{name}" if name in tensors else name] = replace(
                pieces.whole, read=partial(_read_or_refuse, pieces.whole)
            )
    return tensors


def _read_or_refuse(tensor: StoredTensor, offset: int, length: int) -> bytes:
    try:
        return tensor.read(offset, length)
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:  # Damage inside an archive shows only now.
        raise NotComparable(f"{tensor.file}: {cause_of(error)}") from None


def cause_of(error: Exception) -> str:
    return shorten(str(error).partition("\n")[0] or type(error).__name__, 160)


def _apart(tensors: Iterable[StoredTensor]) -> dict[str, Pieces]:
    """The members of an archive can repeat a name, and no tensor may hide another."""
    apart: dict[str, Pieces] = {}
    for tensor in tensors:
        apart[f"{len(apart)}:{tensor.name}" if tensor.name in apart else tensor.name] = Pieces([tensor])
    return apart


def _tensors_of(span: Span, beside: converted_formats.Beside, *, is_weights: bool) -> list[StoredTensor]:
    """Raises `Unfamiliar` for a kind that cannot be opened, and any other error for a file that is damaged."""
    file, start = span.file, span.start(_START_BYTES)
    suffix = file.suffix.lower()
    if start.startswith(_LFS_POINTER):
        raise ValueError("the file is a Git LFS pointer, and not the file that it points to")
    if suffix == ".json":
        _parse_json(span)
        raise Unfamiliar
    if is_weights or suffix in _PICKLES or suffix in _BINARY or file.name == "tokenizer.model":
        _refuse_what_a_failure_leaves(span, start)
    _hold_to_its_name(suffix, start)
    if start.startswith(converted_formats.GGUF):
        return converted_formats.gguf_tensors(span)
    if suffix == ".onnx":
        return converted_formats.onnx_tensors(span, beside)
    if suffix == ".msgpack":
        return converted_formats.flax_tensors(span)
    if start.startswith(converted_formats.HDF5):
        converted_formats.require_whole_hdf5(span)
        raise Unfamiliar
    if suffix == ".bin" and (_CTRANSLATE2.match(start) or _is_openvino(file, start)):
        raise Unfamiliar
    try:
        contents = read_contents(span)
    except (ValueError, DamagedFile):
        # Raw numbers can begin like a pickle by chance.
        if is_weights or suffix in _PICKLES or not start.startswith(b"\x80"):
            raise
        contents = None
    if contents is None:
        raise _not_what_it_says(suffix) if is_weights and suffix in _ALWAYS_KNOWN else Unfamiliar
    if suffix in _TORCH:
        _require_a_state_dict(file, contents)
    return contents.tensors


def _parse_json(span: Span) -> None:
    """With the loaders' own parser, which accepts the `Infinity` that some published configurations hold."""
    if not span.size:
        raise ValueError("the file has no bytes")
    try:
        json.loads(span.start(span.size))
    except ValueError as error:
        raise ValueError(f"it is not valid JSON: {error}") from None


def _refuse_what_a_failure_leaves(span: Span, start: bytes) -> None:
    if not start:
        raise ValueError("the file has no bytes")
    if _WEB_PAGE.match(start):
        raise ValueError("the file is a web page, as a failed download leaves")
    if not start.strip(b"\0"):
        raise ValueError("the file begins with nothing but zero bytes")
    suffix = span.file.suffix.lower()
    # The oldest pickles are text, and end with a full stop.
    is_old_pickle = suffix in _PICKLES and span.read(span.size - 1, 1) == b"."
    if suffix in (*_PICKLES, *_BINARY) and not (_CONTROL_BYTE.search(start) or is_old_pickle):
        raise _not_what_it_says(suffix)


def _hold_to_its_name(suffix: str, start: bytes) -> None:
    """Each of these has one loader, which would read no other kind."""
    fits = {
        ".safetensors": is_safetensors(start),
        ".gguf": start.startswith(converted_formats.GGUF),
        ".tflite": start[4:8] == b"TFL3",
    }
    if not fits.get(suffix, True):
        raise _not_what_it_says(suffix)


def _not_what_it_says(suffix: str) -> ValueError:
    return ValueError(f"it is not a {suffix} file, whatever its name says")


def _is_openvino(file: Path, start: bytes) -> bool:
    """Raw numbers, beside the graph that lays them out."""
    return not start.startswith((b"PK", b"\x80")) and file.with_suffix(".xml").is_file()


def _require_a_state_dict(file: Path, contents: Contents) -> None:
    """Loading weights must run no code. A file of settings, such as Megatron's common.pt, may hold their classes."""
    roles = roles_of([(f"{file.stem}.{each.name}", each.dtype, each.shape) for each in contents.tensors])
    for name in contents.foreign_names:
        if Role.LEARNED in roles or not name.rpartition(".")[2].lstrip("_")[:1].isupper():
            raise ValueError(f"it is not a plain state dict: loading it would call {quote(name)}")
