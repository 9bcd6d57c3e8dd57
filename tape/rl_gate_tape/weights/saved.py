"""Hash a checkpoint that is being recorded: its files, and in the same pass its learned tensors."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import compress
from pathlib import Path
from typing import NamedTuple

from rl_gate_tape.weights import checkpoints, checksums
from rl_gate_tape.weights.one_pass import OnePass
from rl_gate_tape.weights.opening import Opened, open_files
from rl_gate_tape.weights.ranks import Pieces
from rl_gate_tape.weights.stored_tensors import StoredTensor
from rl_gate_tape.weights.tensor_hashes import HALF_TYPES, Sampled, TensorHash, are_learned, sample_stored


class SavedTensor(NamedTuple):
    name: str
    hash: TensorHash
    sums: Mapping[str, int]
    stored: StoredTensor


class Saved(NamedTuple):
    tensors: Sequence[SavedTensor]  # the learned floating-point ones, in the order of their names
    is_whole: bool  # if not, they are only those of the files that a loader takes first


def read_saved(path: Path, needs_casts: Callable[[TensorHash], bool]) -> tuple[dict[str, str], Saved | None]:
    """The `files` of an `rl_checkpoint`, and their tensors if any can be read here.

    A tensor is summed in its own type. A wider one is read again for its 16-bit casts, if it `needs_casts`.
    """
    files = checkpoints.files_to_record(path)
    reading = OnePass[tuple[int, Sampled | None]](files)
    opened = open_files(reading.spans, checkpoints.weights_among(path, files), only_weights=True)
    learned, is_whole = _learned(opened)
    starts = {piece: start for pieces, _, _ in learned for piece, start in pieces.starts.items()}

    def inspect(piece: StoredTensor) -> tuple[int, Sampled | None]:
        checksum = checksums.of_stored(piece, checksums.kind_of(piece.dtype), starts[piece])
        return checksum, None if piece.shard else sample_stored(piece, piece.name)

    hashes = reading.run("hashing", starts, inspect)

    def hashed(pieces: Pieces, whole: StoredTensor) -> SavedTensor:
        kind, seen = checksums.kind_of(whole.dtype), [reading.seen[piece] for piece in pieces.starts]
        own = sum(part for part, _ in seen) % checksums.MODULUS if seen else checksums.of_stored(whole, kind)
        tensor = ((seen and seen[0][1]) or sample_stored(whole, whole.name)).summed({kind: own})
        if kind not in HALF_TYPES and needs_casts(tensor.hash):
            tensor = tensor.summed({kind: own} | {half: checksums.of_stored(whole, half) for half in HALF_TYPES})
        return SavedTensor(whole.name, tensor.hash, tensor.sums, whole)

    # Each library has its own errors. The judge reports a damaged file, and training goes on.
    with suppress(Exception):
        tensors = _as_loaded([(hashed(pieces, whole), is_first) for pieces, whole, is_first in learned])
        if tensors or (is_whole and any(opened.tensors.values())):
            return hashes, Saved(sorted(tensors, key=lambda each: each.name), is_whole)
    return hashes, None


def _learned(opened: Opened) -> tuple[list[tuple[Pieces, StoredTensor, bool]], bool]:
    """Each with whether a loader takes it first. And whether every weight file could be read."""
    files = checkpoints.loaded_first(opened.tensors)
    every = [(each, is_first) for name, is_first in files.items() for each in opened.tensors[name].values()]
    is_whole = not (opened.damaged or opened.unfamiliar) and all(each.whole for each, _ in every)
    tensors = [(each, each.whole, is_first) for each, is_first in every if each.whole and (is_whole or is_first)]
    return list(compress(tensors, are_learned([(it.name, it.dtype, it.shape) for _, it, _ in tensors]))), is_whole


def _as_loaded(hashed: Sequence[tuple[SavedTensor, bool]]) -> list[SavedTensor]:
    """A copy in another file does not vouch for the one that is loaded. Of two that may be, neither does."""
    loaded: dict[str, SavedTensor] = {}
    for each, is_first in hashed:
        if is_first and not each.hash.has_values_of(loaded.setdefault(each.name, each).hash):
            loaded[each.name] = each._replace(hash=TensorHash(*each.hash[:2]), sums={})
    return [*loaded.values(), *(each for each, _ in hashed if each.name not in loaded)]
