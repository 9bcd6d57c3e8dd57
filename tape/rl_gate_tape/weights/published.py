"""What the Recorder remembers of the weights that it published, and whether a saved checkpoint holds them.

The Recorder still has a hash of each tensor of the last version, so it compares those one by one. Any other save is
held to the tape, which has room for a few tensors of each version, and for one hash of all that have the same size.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import TYPE_CHECKING

from rl_gate_tape.text import encodable
from rl_gate_tape.weights.tensor_hashes import (
    Fate,
    Sampled,
    TensorHash,
    fates,
    hashes_by_size,
    kept_in_16_bits,
    spread,
)

if TYPE_CHECKING:
    from rl_gate_tape.weights.layouts import Route
    from rl_gate_tape.weights.saved import Saved, SavedTensor

_ON_THE_TAPE = 8
# A record of more would be over the Recorder's limit for one event.
_MOST_SAVED = 25_000
_WORD_BREAK = re.compile(r"[./]")

Named = Sequence[tuple[str, TensorHash]]


class PublishedTensors:
    """The tensors of the first and the last published version, and which of them training has moved."""

    def __init__(self) -> None:
        self.version: int | None = None
        self.frozen: Mapping[str, Sampled] = {}  # not published with each version; a save may leave them out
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
        self._picked = spread(sorted(moved or barely), _ON_THE_TAPE) or self._picked
        self.version, self._first, self._last = version, self._first or tensors, tensors
        return [str(tensors[name].hash) for name in self._picked if name in tensors] or None

    def run_ahead(self, tensors: Mapping[str, Sampled]) -> None:
        self._last = tensors
        self._trained.update(tensors)

    def by_size(self, *, only_trained: bool) -> list[str] | None:
        sizes = {each.hash.size for name, each in self._last.items() if name in self._trained or not only_trained}
        own = _on_the_tape(self._last[name] for name in sorted(self._last))
        return list(map(str, hashes_by_size(each for each in own if each.size in sizes))) or None

    def kept_in_16_bits(self) -> dict[str, float] | None:
        pairs = [(self._first[name], each) for name, each in self._learned() if name in self._first]
        return kept_in_16_bits(pairs) if pairs else None

    def zeroed(self) -> list[str] | None:
        def is_zero(tensor: Sampled) -> bool:
            # A product with zero keeps the signs, and a sign is the top bit of its word or half word.
            return bool(tensor.sums) and not (tensor.values.any() or any(it % (1 << 15) for it in tensor.sums.values()))

        now = (name for name, each in self._learned() if is_zero(each) and each.hash.size != "1")
        names = sorted(name for name in now if name in self._first and not is_zero(self._first[name]))
        return list(map(encodable, names[:_ON_THE_TAPE])) or None

    def freeze(self, frozen: Mapping[str, Sampled]) -> list[str] | None:
        """Returns hashes of the base model: these, or before training those that peft has wrapped in a whole model."""
        self.frozen = frozen or self.frozen
        wrapped = (each for name, each in self._last.items() if name.endswith(".base_layer.weight"))
        base = [each.hash for each in frozen.values() or (() if self._trained else wrapped) if each.is_learned]
        return list(map(str, spread(base, _MOST_SAVED))) or None

    def needing_casts(self, version: int) -> Callable[[TensorHash], bool]:
        """Tells the float32 tensors of a save that may hold this version in another type."""
        if version != self.version:
            return lambda _: self.version is None or bool(self._last)
        known = [each.hash for each in (*self._last.values(), *self.frozen.values())]
        exact = {each.all_float32 for each in known}
        rounded = {key for each in known for key in each.rounded}
        return lambda saved: saved.all_float32 not in exact and not rounded.isdisjoint(saved.rounded)

    def possible_sizes(self) -> Callable[[int], bool]:
        """Any size is possible until this Recorder has published."""
        sizes = {int(each.hash.size) for each in (*self._last.values(), *self.frozen.values())}
        return lambda size: self.version is None or size in sizes

    def for_the_tape(self, saved: "Saved") -> list[str]:
        """If there are too many, those that the judge will look for are among them."""
        hashes = _on_the_tape(saved.tensors)
        if len(hashes) > _MOST_SAVED:
            picked = {key for name in self._last.keys() & self._picked for key in self._last[name].hash.rounded}
            hashes.sort(key=lambda each: picked.isdisjoint(each.rounded))
        return list(map(str, hashes[:_MOST_SAVED]))

    def unsaved(self, saved: "Saved") -> list[str] | None:
        """The names of a few tensors that the files hold with other values, or lack although training moved them.

        None if that cannot be told, as when they lack a tensor and this Recorder has seen no training.
        """
        from rl_gate_tape.weights.layouts import holds_transposed, mixed_up, rearranged, with_stand_ins

        tensors = {**self.frozen, **self._last}
        published = [(name, each.hash) for name, each in tensors.items()]
        stored = [(each.name, each.hash) for each in saved.tensors]
        wanted, held = _in_shared_words(published, stored), _in_shared_words(stored, published)
        fated = list(zip(tensors, wanted, _fates(wanted, held), strict=True))
        namesakes = {it[:2]: tensor for tensor, (_, it) in zip(saved.tensors, held, strict=True)}
        replaced = ((name, namesakes[it[:2]]) for name, (_, it), fate in fated if fate is Fate.REPLACED)
        names = list(islice((name for name, it in replaced if not holds_transposed(tensors[name], it)), _ON_THE_TAPE))
        lacking = {name: tensors[name] for name, _, fate in fated if fate in (Fate.DIFFERENT, Fate.ABSENT)}
        routes, is_certain = list(_renamed(published, stored)), saved.is_whole
        if not names and saved.is_whole and lacking:
            known = {each[:2] for _, each in wanted}
            theirs = list(zip(saved.tensors, held, _fates(held, wanted), strict=True))
            unknown = [tensor for tensor, (_, it), fate in theirs if fate is not Fate.SAME and it[:2] not in known]
            lost, left, found = rearranged(lacking, unknown)
            # Any other file holds another network, such as a critic.
            files = {tensor.stored.file for tensor, _, fate in theirs if fate is Fate.SAME or tensor.is_first}
            left = [each for each in left if each.is_learned and each.stored.file in files]
            names = [name for name in lost if name in self._trained] or with_stand_ins(lost, left)
            routes += found
            is_certain = bool(self._trained) or self._last.keys().isdisjoint(lost)
        names = names or mixed_up(routes)
        return [encodable(name) for name in sorted(set(names))[:_ON_THE_TAPE]] if names or is_certain else None

    def _learned(self) -> Iterator[tuple[str, Sampled]]:
        return ((name, each) for name, each in self._last.items() if each.is_learned)


def _on_the_tape(tensors: Iterable["Sampled | SavedTensor"]) -> list[TensorHash]:
    """A single number may be a score, which can differ between two saves of one version."""
    return [each.hash for each in tensors if each.is_learned or each.hash.size != "1"]


def _fates(wanted: Named, held: Named) -> list[Fate]:
    return fates((each for _, each in wanted), (each for _, each in held))


def _in_shared_words(tensors: Named, others: Named) -> Named:
    """Saving drops words from names, such as `module` or peft's `default`. Those that both sides use tell a tensor."""
    shared = {word for name, _ in others for word in _WORD_BREAK.split(name)}
    names = (".".join(word for word in _WORD_BREAK.split(name) if word in shared) for name, _ in tensors)
    return [(name, each.named(name)) for name, (_, each) in zip(names, tensors, strict=True)]


def _renamed(published: Named, stored: Named) -> Iterator["Route"]:
    """Where the files hold each tensor that no other one equals."""
    sides: dict[tuple[str, str], tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for side, tensors in enumerate((published, stored)):
        for name, each in tensors:
            for kind, checksum in enumerate(each[5:]):
                if checksum:
                    sides[each.size, f"{kind}:{each[2 + kind]}:{checksum}"][side].append(name)
    yield from {(ours[0], (theirs[0],)) for ours, theirs in sides.values() if len(ours) == len(theirs) == 1}
