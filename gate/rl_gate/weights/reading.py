"""Read a checkpoint: one pass over each file gives both its SHA-256 and what is known of its tensors."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

import numpy as np
from blake3 import blake3

from rl_gate.evidence.candidate import Candidate
from rl_gate.evidence.exports import is_export
from rl_gate.evidence.run import Evidence
from rl_gate.evidence.weights import Gap, Offered, Tensor, Weights
from rl_gate.weights.earlier_rules import first_rules_of, state_hashes
from rl_gate.weights.missing_shards import gaps_in
from rl_gate_tape.text import plural, quote
from rl_gate_tape.weights import checkpoints
from rl_gate_tape.weights.one_pass import OnePass
from rl_gate_tape.weights.opening import Opened, open_files
from rl_gate_tape.weights.ranks import DISTRIBUTED_METADATA, Pieces, without_rank
from rl_gate_tape.weights.stored_tensors import StoredTensor
from rl_gate_tape.weights.tensor_roles import is_optimizer_slot, roles_of

# By type: the width of a value, and the bits of its infinity. Those of NaN are higher, and of any number lower.
_INFINITY = {"bfloat16": (2, 0x7F80), "float16": (2, 0x7C00), "float32": (4, 0x7F800000)}
_WRAPPER = re.compile(r"((_orig_mod|module|_fsdp_wrapped_module)\.)+")


def read_weights(path: str) -> Weights:
    """Weights to compare. One shard may stand for a large model here, so a single file need not be whole."""
    root = Path(path)
    files = checkpoints.model_files(root)
    return _read(path, files, files, must_be_whole=root.is_dir(), to_compare=True)[0]


def offered(path: str | None, run: Evidence, *, to_compare: bool = False) -> Offered | None:
    recorded_names = {name for mark in run.checkpoints for name in mark.event.files}
    return None if path is None else for_the_run(read_checkpoint(path, recorded_names, to_compare=to_compare), run)


def for_the_run(files: Offered, run: Evidence) -> Offered:
    """With what a record of an earlier release needs, to be held to its version."""
    saved = Candidate(run, files).recorded_checkpoint
    if saved is None or files.weights is None or is_export(saved):
        return files
    published = (mark.event for mark in run.islands[saved.event.island_id].publications.values())
    return replace(files, state_hashes=state_hashes(Path(files.weights.path), saved.event, published))


def read_checkpoint(path: str, recorded_names: Iterable[str], *, to_compare: bool = False) -> Offered:
    """Hashes the files that make up the checkpoint, and any other of its files that the tape records.

    to_compare: hash each tensor too, for `Weights.change_since`.
    """
    root = Path(path)
    model = checkpoints.model_files(root)
    others = {name: root / name for name in recorded_names if name not in model and checkpoints.is_inside(root, name)}
    inspected = model | {name: file for name, file in others.items() if checkpoints.is_weight_file(name)}
    weights, hashes = _read(path, inspected, model, must_be_whole=True, to_compare=to_compare)
    hashes |= checkpoints.sha256_of_files({name: file for name, file in others.items() if name not in hashes})
    earlier = first_rules_of(root)
    since = {name: earlier.get(name, checkpoints.FILE_RULES) for name in model if name in hashes}
    return Offered(weights.digest, hashes, since, root.is_file(), weights)


class _Seen(NamedTuple):
    """Of one stored tensor."""

    finite: bool
    zero: bool
    digest: str | None


def _pass_over(
    files: Mapping[str, Path], weight_files: Collection[str], *, to_compare: bool
) -> tuple[Opened, dict[str, dict[str, Tensor]], dict[str, str]]:
    """By the name of a file: its tensors, and its SHA-256."""
    reading = OnePass[_Seen](files)
    opened, seen = open_files(reading.spans, weight_files), reading.seen
    stored = {name: [it for each in own.values() for it in each.every] for name, own in opened.tensors.items()}
    inspect = partial(_inspect, to_compare=to_compare)
    hashes = reading.run("reading the weights", chain.from_iterable(stored.values()), inspect)
    held = {}
    for name, own in opened.tensors.items():
        if cause := next((reading.damage[it] for it in stored[name] if it not in seen), None):
            opened.damaged[name] = cause
        else:
            held[name] = {tensor: _put_together(pieces, seen) for tensor, pieces in own.items()}
    return opened, held, hashes


def _read(
    path: str, files: Mapping[str, Path], model: Collection[str], *, must_be_whole: bool, to_compare: bool
) -> tuple[Weights, dict[str, str]]:
    """With the files' hashes. Those of `model` make the digest."""
    root = Path(path)
    if not (weight_files := checkpoints.weights_among(root, files)):
        return Weights(path, checkpoints.checkpoint_digest({}), {}, {path: "it holds no weight file"}, ()), {}
    opened, held, hashes = _pass_over(files, weight_files, to_compare=to_compare)
    of_weights = {
        name: own for name, own in held.items() if name in weight_files or files[name].name == DISTRIBUTED_METADATA
    }
    tensors = _with_roles(of_weights, in_folder=root.is_dir())
    damaged = {str(files[name]): cause for name, cause in opened.damaged.items()}
    if not (damaged or opened.unfamiliar) and all(map(is_optimizer_slot, tensors)):
        # A pickle can hold a model as plain Python numbers, such as a table of action values.
        opened.unfamiliar += [name for name in weight_files if name.endswith((".pkl", ".pickle"))]
        damaged |= {} if opened.unfamiliar else {path: "it holds no tensor of a model"}
    weights = Weights(
        path,
        checkpoints.checkpoint_digest({name: hashes[name] for name in model}),
        MappingProxyType(tensors),
        MappingProxyType(damaged),
        uninspected=tuple(str(files[name]) for name in opened.unfamiliar),
        gaps=(*gaps_in(files, held), *_lacking_ranks(opened, files)) if must_be_whole else (),
        other_tensors=tuple(each for name, own in held.items() if name not in of_weights for each in own.items()),
        wrapper=_wrapper_in(of_weights, files.get("config.json")),
    )
    return weights, hashes


def _wrapper_in(held: Mapping[str, Collection[str]], config: Path | None) -> str | None:
    """Only for a folder that transformers loads. It warns of such names, and starts every layer at random."""
    loaded = (file for file, is_first in checkpoints.loaded_first(held).items() if is_first)
    found = [_WRAPPER.match(name) for file in loaded for name in held[file]]
    is_wrapped = found and all(found) and config and b'"model_type"' in checkpoints.small_file(config)
    return found[0][0] if is_wrapped and found[0] else None


def _lacking_ranks(opened: Opened, files: Mapping[str, Path]) -> Iterator[Gap]:
    """What a model lacks is not known while one of its files is unread. A distributed checkpoint lists its own."""
    uncertain = set(map(without_rank, [*opened.damaged, *opened.unfamiliar]))
    for name, own in opened.tensors.items():
        lacking = [(tensor, pieces.lack) for tensor, pieces in own.items() if pieces.lack]
        if lacking and without_rank(name) not in uncertain and files[name].name != DISTRIBUTED_METADATA:
            count = plural(len(lacking), "sharded tensor is", "sharded tensors are")
            yield Gap(str(files[name]), f"{count} not whole; of {quote(lacking[0][0], 120)}, {lacking[0][1]}")


def _with_roles(held: Mapping[str, Mapping[str, Tensor]], *, in_folder: bool) -> dict[str, Tensor]:
    """All files' tensors together. In a folder, a name such as critic_target.pt says what its tensors are."""
    tensors: dict[str, Tensor] = {}
    described = []
    for file, own in held.items():
        prefix = f"{file.rpartition('.')[0]}." if in_folder else ""
        for name, tensor in own.items():
            tensors[f"{file}:{name}" if name in tensors else name] = tensor
            described.append((prefix + name, tensor.dtype, tensor.shape))
    roles = zip(tensors.items(), roles_of(described), strict=True)
    return {name: tensor._replace(role=role) for (name, tensor), role in roles}


def _put_together(pieces: Pieces, seen: Mapping[StoredTensor, _Seen]) -> Tensor:
    first, parts = pieces.every[0], [pieces.whole] if pieces.whole else pieces.distinct
    digest = seen[first].digest
    if digest is not None and len(pieces.every) > 1:
        # So that it compares with the same tensor in one piece. Only this reads the ranks' files again.
        whole = blake3()
        for chunk in chain.from_iterable(part.chunks() for part in parts):
            whole.update(chunk)
        digest = whole.hexdigest()
    # A rank loads its own copy, so each has to be finite.
    broken = next((each for each in pieces.every if not seen[each].finite), None)
    zero = all(seen[each].zero for each in pieces.distinct)
    layout = () if pieces.whole else pieces.layout
    return Tensor(str((broken or parts[0]).file), first.dtype, pieces.shape, digest, not broken, zero, layout=layout)


def _inspect(tensor: StoredTensor, *, to_compare: bool) -> _Seen:
    digest = blake3() if to_compare else None
    finite = zero = True
    # An ONNX graph holds its attention masks among its weights.
    is_mask = tensor.file.suffix == ".onnx"
    for chunk in tensor.chunks():
        if digest is not None:
            digest.update(chunk)
        finite = finite and _is_finite(tensor, chunk)
        # The first values mostly settle it.
        zero = zero and not (tensor.decode(chunk[: 64 * tensor.width]).any() or tensor.decode(chunk).any())
        is_mask = is_mask and bool(np.isin(tensor.decode(chunk), (0, -np.inf)).all())
    return _Seen(finite or is_mask, zero, None if digest is None else digest.hexdigest())


def _is_finite(tensor: StoredTensor, chunk: bytes) -> bool:
    if tensor.dtype in _INFINITY:
        # Without decoding: as signed integers the positive values are the highest, and as unsigned the negative ones.
        width, infinity = _INFINITY[tensor.dtype]
        positive, negative = (int(np.frombuffer(chunk, f"<{kind}{width}").max(initial=0)) for kind in "iu")
        return max(positive, negative - (1 << 8 * width - 1)) < infinity
    if tensor.dtype.startswith("float8"):
        return not any(byte in chunk for byte in _not_finite_bytes(tensor))
    values = tensor.decode(chunk)
    return values.dtype.kind in "biu" or bool(np.isfinite(values).all())


def _not_finite_bytes(tensor: StoredTensor) -> bytes:
    return bytes(np.flatnonzero(~np.isfinite(tensor.decode(bytes(range(256))))).tolist())
