"""Hash a checkpoint that is being recorded: its files, and in the same pass the tensors that the policy acts with."""

from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from rl_gate_tape.weights import checkpoints, checksums
from rl_gate_tape.weights.one_pass import OnePass
from rl_gate_tape.weights.opening import open_files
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


class SavedFiles:
    """Integers are slow to sum, so they are only sampled unless `sizes` is None or has theirs."""

    def __init__(self, path: Path, sizes: Collection[int] | None) -> None:
        files = checkpoints.files_to_record(path)
        self.is_whole_model = checkpoints.is_a_whole_model(files)
        self._pass = OnePass[tuple[int, Sampled | None]](files)
        opened = open_files(self._pass.spans, checkpoints.weights_among(path, files), only_weights=True)
        loaded = checkpoints.loaded_first(opened.tensors)
        every = [(each, is_first) for name, is_first in loaded.items() for each in opened.tensors[name].values()]
        # If not every weight file can be read, the tensors are only those of the files that a loader takes first.
        self.is_whole = not opened.unfamiliar and all(each.whole for each, _ in every)
        known = [(each, each.whole, is_first) for each, is_first in every if each.whole and (self.is_whole or is_first)]
        self._wanted = to_hash({(each, it, is_first): (it.name, it.dtype, it.shape) for each, it, is_first in known})
        self._summed = {it: each for each, it, _ in self._wanted if it.is_float or sizes is None or it.size in sizes}
        starts = {piece: start for each in self._summed.values() for piece, start in each.starts.items()}

        def inspect(piece: StoredTensor) -> tuple[int, Sampled | None]:
            checksum = checksums.of_stored(piece, checksums.kind_of(piece.dtype), starts[piece])
            return checksum, None if piece.shard else sample_stored(piece, piece.name)

        self.hashes = self._pass.run("hashing", starts, inspect)
        self._damage, self._has_tensors = [*opened.damaged.values(), *self._pass.damage.values()], bool(every)

    def tensors(self, may_be_a_cast: Callable[[TensorHash], bool]) -> list[SavedTensor] | None:
        """In the order of their names. None if the files are of a kind whose tensors cannot be read here.

        A tensor is summed in its own type. A wider one is read again for its 16-bit casts, if it `may_be_a_cast`.
        """
        if self._damage:
            raise ValueError(self._damage[0])

        def hashed(pieces: Pieces, whole: StoredTensor, is_first: bool, is_learned: bool) -> SavedTensor:
            if whole not in self._summed:
                return SavedTensor(whole.name, sample_stored(whole, whole.name).hash, {}, whole, is_first, is_learned)
            kind, seen = checksums.kind_of(whole.dtype), [self._pass.seen[piece] for piece in pieces.starts]
            own = sum(part for part, _ in seen) % checksums.MODULUS if seen else checksums.of_stored(whole, kind)
            tensor = ((seen and seen[0][1]) or sample_stored(whole, whole.name)).summed({kind: own})
            if kind not in HALF_TYPES and may_be_a_cast(tensor.hash):
                tensor = tensor.summed({kind: own} | {half: checksums.of_stored(whole, half) for half in HALF_TYPES})
            return SavedTensor(whole.name, tensor.hash, tensor.sums, whole, is_first, is_learned)

        tensors = _as_loaded([hashed(*each, is_learned) for each, is_learned in self._wanted.items()])
        return tensors if tensors or (self.is_whole and self._has_tensors) else None


def _as_loaded(hashed: Sequence[SavedTensor]) -> list[SavedTensor]:
    """A copy in another file does not vouch for the one that is loaded. Of two that may be, neither does."""
    loaded: dict[str, SavedTensor] = {}
    for each in hashed:
        if each.is_first and not each.hash.has_values_of(loaded.setdefault(each.name, each).hash):
            loaded[each.name] = each._replace(hash=TensorHash(*each.hash[:2]), sums={})
    return sorted([*loaded.values(), *(it for it in hashed if it.name not in loaded)], key=lambda it: it.name)
