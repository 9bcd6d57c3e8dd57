"""What the Recorder remembers of the weights that it published, and whether a saved checkpoint holds them.

A save must hold every published tensor. Only an adapter may leave out the base model that it was trained on.
The Recorder compares the last version tensor by tensor. For any other save, the judge compares the hashes on the tape.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from rl_gate_tape.events import Checkpoint
from rl_gate_tape.text import encodable
from rl_gate_tape.weights.checkpoints import is_an_adapter
from rl_gate_tape.weights.tensor_hashes import Sampled, TensorHash, hashes_by_size, kept_in_16_bits, saved_by_size

if TYPE_CHECKING:
    from rl_gate_tape.weights.saved import SavedFiles, SavedTensor

_FEW = 8
# A record of more would be over the Recorder's limit for one event.
_MOST_SAVED = 25_000
_LORA = re.compile(r"(?<![a-z])lora", re.IGNORECASE)
_EMBEDDING = re.compile("emb|wte|lm_head")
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
        before = {name: each.hash for name, each in self._every().items()}
        moved = [name for name, it in tensors.items() if name not in before or not it.hash.has_values_of(before[name])]
        wide = (name for name, old in before.items() if old.all_float32 and name in tensors)
        barely = [name for name in wide if tensors[name].hash.differs_in_float32(before[name])]
        self._trained.update(before.keys() & moved, barely)
        moved, barely = ([name for name in names if tensors[name].is_learned] for names in (moved, barely))
        self._picked = _spread(sorted(moved or barely), _FEW) or self._picked
        # A copy to the CPU parts a tied embedding from its head. If training has left them equal, they are tied.
        tied = {it.hash[2:]: name for name, it in tensors.items() if name in self._trained and _EMBEDDING.search(name)}
        tensors = {name: it._replace(tied_to=tied.get(it.hash[2:], it.tied_to)) for name, it in tensors.items()}
        self.version, self._first, self._last = version, self._first or tensors, tensors
        return [str(tensors[name].hash) for name in self._picked if name in tensors] or None

    def run_ahead(self, tensors: Mapping[str, Sampled]) -> None:
        self._last = tensors

    def by_size(self) -> tuple[list[str] | None, list[str] | None]:
        """Of the tensors that every save must hold. And if there is a base model, of those together with it."""
        every, base = self._every(), self._base()

        def hashes(names: Iterable[str]) -> list[str]:
            untied = dict.fromkeys(every[name].tied_to for name in sorted(names))
            return list(map(str, hashes_by_size(_on_the_tape(every[name]) for name in untied)))

        own, whole = hashes(every.keys() - base), hashes(every if base else ())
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
        return _within_one_event([base[name].hash for name in names], partial(hashes_by_size, repeats=False)) or None

    def sizes(self) -> set[int] | None:
        """None until this Recorder has published."""
        return None if self.version is None else {int(it.hash.size) for it in self._every().values()}

    def compare(self, saved: "SavedFiles", record: Checkpoint, *, is_the_last: bool) -> None:
        """Fills in what the record says of its tensors. `is_the_last` if it should hold the last published weights."""
        from rl_gate_tape.weights.opening import cause_of

        if not find_spec("numpy"):  # The Recorder does not need it, but weights= do.
            return
        try:
            tensors = saved.tensors(self._cast_test(record.policy_version))
            if tensors is not None and saved.is_whole:
                record.tensor_hashes = _within_one_event(list(map(_on_the_tape, tensors)), saved_by_size)
            if tensors is not None and is_the_last:
                self._compare(tensors, record, are_all=saved.is_whole)
        except Exception as error:  # Each library has its own errors. Training goes on, and the record does not pass.
            message = encodable(f"its tensors could not be read when it was recorded: {cause_of(error)}")
            record.doubt = message, "Check the files, and record the checkpoint again."

    def _cast_test(self, version: int) -> Callable[[TensorHash], bool]:
        """Tells the saved tensors that may be a cast of a published one. Only those are worth summing in 16 bits."""
        if version != self.version:
            return lambda _: self.version is None or bool(self._last)
        exact = {each.hash.all_float32 for each in self._every().values()}
        rounded = {key for each in self._every().values() for key in each.hash.rounded}
        return lambda saved: saved.all_float32 not in exact and not rounded.isdisjoint(saved.rounded)

    def _compare(self, tensors: list["SavedTensor"], record: Checkpoint, *, are_all: bool) -> None:
        """Names what the save gets wrong, or vouches for it. If it does neither, the judge decides."""
        from rl_gate_tape.weights.layouts import find

        every, base = self._every(), self._base()
        wrong, lost, has_others = find(every, tensors)
        # Having seen no training, a Recorder cannot tell a trained head from the base model.
        if wrong or not are_all or (not self._trained and lost & base & self._last.keys()):
            record.unsaved_tensors = _a_few(wrong)
            return
        lacks_the_base = not record.is_whole_model and all(name in lost for name in base if every[name].is_learned)
        # Tensors that nobody published could be the base model's, changed and in another layout.
        if (is_an_adapter(record.files) or lacks_the_base) and not (has_others and self._last):
            lost -= base
        record.unsaved_tensors, (own, whole) = _a_few(lost), self.by_size()
        if own and not lost:
            record.hashes_by_size, record.frozen_compared = [*own, *(whole or ())], bool(self.frozen)

    def _base(self) -> set[str]:
        """What an adapter may leave out: the base model's tensors and buffers, unless training has moved them."""
        unmoved = self._every().keys() - self._trained
        if frozen := self._frozen():
            return {name for name in unmoved if name in frozen or not self._last[name].is_learned}
        is_peft = any(_LORA.search(name) or "base_model." in name for name in self._last)
        return {name for name in unmoved if is_peft and (_OTHER_ADAPTER.search(name) or not _LORA.search(name))}

    def _frozen(self) -> Mapping[str, Sampled]:
        """If the last version has all of them too, as a whole state dict does, then under its names."""
        values = {each.hash[2:] for each in self.frozen.values()}
        again = {name: each for name, each in self._last.items() if each.hash[2:] in values}
        return again if values == {each.hash[2:] for each in again.values()} else self.frozen

    def _every(self) -> dict[str, Sampled]:
        """The last version's come first: a save with one of two equal tensors is taken to have the trained one."""
        return {**self._last, **self._frozen(), **self._last}

    def _learned(self) -> Iterator[tuple[str, Sampled]]:
        return ((name, each) for name, each in self._last.items() if each.is_learned)


def _on_the_tape(tensor: "Sampled | SavedTensor") -> TensorHash:
    """A bare number may be a score that was saved beside the model. Without a name, it joins no other's hash."""
    return tensor.hash if tensor.is_learned or tensor.hash.size != "1" else tensor.hash._replace(name="")


def _within_one_event(hashes: list[TensorHash], by_size: Callable[[list[TensorHash]], list[TensorHash]]) -> list[str]:
    """If there are too many to list, hashes by size cover them all."""
    return list(map(str, _spread(hashes, _MOST_SAVED) + (by_size(hashes) if len(hashes) > _MOST_SAVED else [])))


def _a_few(names: Iterable[str]) -> list[str] | None:
    return list(map(encodable, sorted(names)[:_FEW])) or None


def _spread(items: list[Any], most: int) -> list[Any]:
    return [items[at * len(items) // most] for at in range(most)] if len(items) > most else items
