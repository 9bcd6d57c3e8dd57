"""What the Recorder remembers of the weights that it published, and whether a saved checkpoint holds them.

A save must hold every published tensor. Only an adapter may leave out the base model that it was trained on.
The Recorder compares the last version tensor by tensor. For any other save, the judge compares the hashes on the tape.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from rl_gate_tape.events import Checkpoint
from rl_gate_tape.text import encodable
from rl_gate_tape.weights.checkpoints import is_an_adapter
from rl_gate_tape.weights.tensor_hashes import Sampled, TensorHash, hashes_by_size, kept_in_16_bits

if TYPE_CHECKING:
    from rl_gate_tape.weights.saved import SavedFiles, SavedTensor

_FEW = 8
# A record of more would be over the Recorder's limit for one event.
_MOST_SAVED = 25_000
_LORA = re.compile(r"(?<![a-z])lora", re.IGNORECASE)
# peft saves any adapter but the default one apart, such as a reference policy's.
_OTHER_ADAPTER = re.compile(r"lora_[AB]\.(?!default\.)\w+\.")


class PublishedTensors:
    """The tensors of the first and the last published version, and which of them training has moved."""

    def __init__(self) -> None:
        self.version: int | None = None
        self.frozen: Mapping[str, Sampled] = {}  # given once, and not with each version
        self._first: Mapping[str, Sampled] = {}
        self._last: Mapping[str, Sampled] = {}
        self._picked: list[str] = []
        self._trained: set[str] = set()

    def publish(self, version: int, tensors: Mapping[str, Sampled]) -> list[str] | None:
        """Returns a few hashes that tell this version from the one before. A frozen tensor would fit any version."""
        before = {name: each.hash for name, each in self._last.items()}
        moved = [name for name, it in tensors.items() if name not in before or not it.hash.has_values_of(before[name])]
        wide = (name for name, old in before.items() if old.all_float32 and name in tensors)
        barely = [name for name in wide if tensors[name].hash.differs_in_float32(before[name])]
        self._trained.update(before.keys() & moved, barely)
        moved, barely = ([name for name in names if tensors[name].is_learned] for names in (moved, barely))
        self._picked = _spread(sorted(moved or barely), _FEW) or self._picked
        self.version, self._first, self._last = version, self._first or tensors, tensors
        return [str(tensors[name].hash) for name in self._picked if name in tensors] or None

    def run_ahead(self, tensors: Mapping[str, Sampled]) -> None:
        self._last = tensors

    def by_size(self) -> tuple[list[str] | None, list[str] | None]:
        """Of the tensors that every save must hold. And if there is a base model, of those together with it."""
        every, base = {**self.frozen, **self._last}, self._base()
        own, whole = (
            list(map(str, hashes_by_size(_on_the_tape(every[name]) for name in sorted(names))))
            for names in (every.keys() - base, every if base else ())
        )
        return own or None, (own and whole) or None

    def kept_in_16_bits(self) -> dict[str, float] | None:
        pairs = [(self._first[name], each) for name, each in self._learned() if name in self._first]
        return kept_in_16_bits(pairs) if pairs else None

    def zeroed(self) -> list[str] | None:
        def is_zero(tensor: Sampled) -> bool:
            # A product with zero keeps the signs, and a sign is the top bit of its word or half word.
            return bool(tensor.sums) and not (tensor.values.any() or any(it % (1 << 15) for it in tensor.sums.values()))

        now = (name for name, each in self._learned() if is_zero(each) and each.hash.size != "1")
        return _a_few(name for name in now if name in self._first and not is_zero(self._first[name]))

    def freeze(self, frozen: Mapping[str, Sampled]) -> list[str] | None:
        """Returns hashes of the base model: these, or before training those that peft has wrapped in a whole model."""
        self.frozen = frozen or self.frozen
        wrapped = {name: each for name, each in self._last.items() if name.endswith(".base_layer.weight")}
        base = frozen or ({} if self._trained else wrapped)
        names = sorted(name for name, each in base.items() if each.is_learned and not _OTHER_ADAPTER.search(name))
        return _within_one_event([base[name].hash for name in names]) or None

    def sizes(self) -> set[int] | None:
        """None until this Recorder has published."""
        return None if self.version is None else {int(it.hash.size) for it in {**self.frozen, **self._last}.values()}

    def compare(self, saved: "SavedFiles", record: Checkpoint, *, is_the_last: bool) -> None:
        """Fills in what the record says of its tensors. `is_the_last` if it should hold the last published weights."""
        from rl_gate_tape.weights.opening import cause_of

        try:
            if find_spec("numpy"):  # The Recorder does not need it, but weights= do.
                self._compare(saved, record, is_the_last=is_the_last)
        except Exception as error:  # Each library has its own errors. Training goes on, and the record does not pass.
            message = encodable(f"its tensors could not be read when it was recorded: {cause_of(error)}")
            record.doubt = message, "Check the files, and record the checkpoint again."

    def _compare(self, saved: "SavedFiles", record: Checkpoint, *, is_the_last: bool) -> None:
        from rl_gate_tape.weights.layouts import find

        every = {**self.frozen, **self._last}
        exact = {each.hash.all_float32 for each in every.values()}
        rounded = {key for each in every.values() for key in each.hash.rounded}

        def may_be_a_cast(stored: TensorHash) -> bool:
            if record.policy_version != self.version:
                return self.version is None or bool(self._last)
            return stored.all_float32 not in exact and not rounded.isdisjoint(stored.rounded)

        if (tensors := saved.tensors(may_be_a_cast)) is None:
            return
        record.tensor_hashes = _within_one_event(list(map(_on_the_tape, tensors))) if saved.is_whole else None
        if not is_the_last:
            return
        wrong, lost, has_others = find(every, tensors)
        base, (own, whole) = self._base(), self.by_size()
        is_adapter = is_an_adapter(record.files) or all(name in lost for name in base if every[name].is_learned)
        # Tensors that nobody published could be the base model's, changed and in another layout.
        may_lack = base if is_adapter and not (has_others and self._last) else set()
        # Having seen no training, a Recorder cannot tell a trained head from the base model. The judge can.
        is_certain = saved.is_whole and bool(self._trained or base.isdisjoint(lost & self._last.keys()))
        record.unsaved_tensors = _a_few(wrong or (lost - may_lack if is_certain else ()))
        if own and is_certain and not record.unsaved_tensors:
            record.hashes_by_size, record.frozen_compared = [*own, *(whole or ())], bool(self.frozen)

    def _base(self) -> set[str]:
        """The frozen tensors and the constant buffers. In the whole state of a peft model, all that never moved."""
        unmoved = self._last.keys() - self._trained
        if self.frozen:
            return (self.frozen.keys() - self._last.keys()) | {it for it in unmoved if not self._last[it].is_learned}
        is_peft = any(_LORA.search(name) or "base_model." in name for name in self._last)
        return {name for name in unmoved if is_peft and (_OTHER_ADAPTER.search(name) or not _LORA.search(name))}

    def _learned(self) -> Iterator[tuple[str, Sampled]]:
        return ((name, each) for name, each in self._last.items() if each.is_learned)


def _on_the_tape(tensor: "Sampled | SavedTensor") -> TensorHash:
    """A bare number may be a score that was saved beside the model. Without a name, it joins no other's hash."""
    return tensor.hash if tensor.is_learned or tensor.hash.size != "1" else tensor.hash._replace(name="")


def _within_one_event(hashes: list[TensorHash]) -> list[str]:
    """If there are too many to list, hashes by size cover them all."""
    return list(map(str, _spread(hashes, _MOST_SAVED) + (hashes_by_size(hashes) if len(hashes) > _MOST_SAVED else [])))


def _a_few(names: Iterable[str]) -> list[str] | None:
    return list(map(encodable, sorted(names)[:_FEW])) or None


def _spread(items: list[Any], most: int) -> list[Any]:
    return [items[at * len(items) // most] for at in range(most)] if len(items) > most else items
