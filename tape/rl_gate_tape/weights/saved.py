"""Hash a checkpoint that is being recorded: its files, and in the same pass the tensors that the policy acts with."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from rl_gate_tape.weights import checkpoints, checksums
from rl_gate_tape.weights.one_pass import OnePass
from rl_gate_tape.weights.opening import Opened, open_files
from rl_gate_tape.weights.ranks import Pieces
from rl_gate_tape.weights.stored_tensors import StoredTensor
from rl_gate_tape.weights.tensor_hashes import HALF_TYPES, Sampled, TensorHash, sample_stored, to_hash


class SavedTensor(NamedTuple):
    name: str
    hash: TensorHash
    sums: Mapping[str, int]
    stored: StoredTensor
    is_first: bool
    is_learned: bool


class Saved(NamedTuple):
    tensors: Sequence[SavedTensor]  # in the order of their names
    is_whole: bool  # if not, they are only those of the files that a loader takes first


class _Wanted(NamedTuple):
    pieces: Pieces
    whole: StoredTensor
    is_first: bool  # a loader takes its file first
    is_learned: bool


def read_saved(
    path: Path, needs_casts: Callable[[TensorHash], bool], may_have: Callable[[int], bool]
) -> tuple[dict[str, str], Saved | None]:
    """The `files` of an `rl_checkpoint`, and their tensors if any can be read here.

    A tensor is summed in its own type. A wider one is read again for its 16-bit casts, if it `needs_casts`.
    Integers are slow to sum, so they are only sampled unless the version `may_have` a tensor of their size.
    """
    files = checkpoints.files_to_record(path)
    reading = OnePass[tuple[int, Sampled | None]](files)
    opened = open_files(reading.spans, checkpoints.weights_among(path, files), only_weights=True)
    wanted, is_whole = _wanted(opened)
    summed = {each.whole for each in wanted if each.whole.is_float or may_have(each.whole.size)}
    starts = {piece: start for each in wanted if each.whole in summed for piece, start in each.pieces.starts.items()}

    def inspect(piece: StoredTensor) -> tuple[int, Sampled | None]:
        checksum = checksums.of_stored(piece, checksums.kind_of(piece.dtype), starts[piece])
        return checksum, None if piece.shard else sample_stored(piece, piece.name)

    hashes = reading.run("hashing", starts, inspect)

    def hashed(pieces: Pieces, whole: StoredTensor, is_first: bool, is_learned: bool) -> SavedTensor:
        if whole not in summed:
            return SavedTensor(whole.name, sample_stored(whole, whole.name).hash, {}, whole, is_first, is_learned)
        kind, seen = checksums.kind_of(whole.dtype), [reading.seen[piece] for piece in pieces.starts]
        own = sum(part for part, _ in seen) % checksums.MODULUS if seen else checksums.of_stored(whole, kind)
        tensor = ((seen and seen[0][1]) or sample_stored(whole, whole.name)).summed({kind: own})
        if kind not in HALF_TYPES and needs_casts(tensor.hash):
            tensor = tensor.summed({kind: own} | {half: checksums.of_stored(whole, half) for half in HALF_TYPES})
        return SavedTensor(whole.name, tensor.hash, tensor.sums, whole, is_first, is_learned)

    # Each library has its own errors. The judge reports a damaged file, and training goes on.
    with suppress(Exception):
        tensors = _as_loaded([hashed(*each) for each in wanted])
        if tensors or (is_whole and any(opened.tensors.values())):
            return hashes, Saved(sorted(tensors, key=lambda each: each.name), is_whole)
    return hashes, None


def _wanted(opened: Opened) -> tuple[list[_Wanted], bool]:
    """With whether every weight file could be read."""
    files = checkpoints.loaded_first(opened.tensors)
    every = [(each, is_first) for name, is_first in files.items() for each in opened.tensors[name].values()]
    is_whole = not (opened.damaged or opened.unfamiliar) and all(each.whole for each, _ in every)
    tensors = [(each, each.whole, is_first) for each, is_first in every if each.whole and (is_whole or is_first)]
    wanted = to_hash([(it.name, it.dtype, it.shape) for _, it, _ in tensors])
    return [_Wanted(*tensors[at], is_learned) for at, is_learned in wanted], is_whole


def _as_loaded(hashed: Sequence[SavedTensor]) -> list[SavedTensor]:
    """A copy in another file does not vouch for the one that is loaded. Of two that may be, neither does."""
    loaded: dict[str, SavedTensor] = {}
    for each in hashed:
        if each.is_first and not each.hash.has_values_of(loaded.setdefault(each.name, each).hash):
            loaded[each.name] = each._replace(hash=TensorHash(*each.hash[:2]), sums={})
    return [*loaded.values(), *(each for each in hashed if each.name not in loaded)]
