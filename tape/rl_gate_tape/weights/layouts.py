"""Find a model's tensors in a save that renamed, split, fused or transposed them, as transformers does with experts.

Checksums add up, so a tensor is found where some others of its layer, one after another, give its checksum. Names
cannot say which of `w1` and `w3` comes first. But numbered tensors keep their order, and all layers are saved alike.
"""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, lru_cache, partial
from itertools import accumulate, permutations, product
from operator import attrgetter
from typing import NamedTuple, TypeVar

from rl_gate_tape.weights import checksums
from rl_gate_tape.weights.saved import SavedTensor
from rl_gate_tape.weights.stored_tensors import StoredTensor
from rl_gate_tape.weights.tensor_hashes import HALF_TYPES, Fate, Sampled, TensorHash, fates

_NUMBER = re.compile(r"(?<![^.])[0-9]+(?![^.])")
_WORD_BREAK = re.compile(r"[./]")
_MOST_PARTS = 4  # as in a fused query, key, value and gate
# A stale save leaves everything to be searched for, so the search gives up within seconds.
_TRIES_EACH, _MOST_TRIES = 20_000, 5_000_000

Route = tuple[str, tuple[str, ...]]
"""The name of a tensor, and those of its parts on the other side, in their order."""


class _Part(NamedTuple):
    name: str
    size: int
    checksum: Callable[[str, bool], int | None]  # takes a type, and whether the save is transposed


_Hashes = Sequence[tuple[str, TensorHash]]
_Named = TypeVar("_Named", _Part, StoredTensor)


def find(published: Mapping[str, Sampled], saved: Sequence[SavedTensor]) -> tuple[set[str], set[str], bool]:
    """Names the tensors that are saved wrongly, and those that are not found. And says if the save has others."""
    named = [(name, each.hash) for name, each in published.items()], [(each.name, each.hash) for each in saved]
    wanted, held = _in_shared_words(*named), _in_shared_words(*reversed(named))
    ours = list(zip(published, wanted, fates(wanted, held), strict=True))
    namesakes, known = {it[:2]: tensor for tensor, it in zip(saved, held, strict=True)}, {it[:2] for it in wanted}
    replaced = {name: namesakes[it[:2]] for name, it, fate in ours if fate is Fate.REPLACED}
    if wrong := next((name for name, it in replaced.items() if not _holds_transposed(published[name], it)), None):
        return {wrong}, set(), False
    ties = [each.tied_to for each in published.values()]
    found, spare = _paired(list(zip(ties, wanted, strict=True)), held)
    lacking = {name: it for name, it in published.items() if it.tied_to not in found and name not in replaced}
    lost, others, routes = _rearranged(lacking, [saved[at] for at in spare if held[at][:2] not in known])
    is_copy = {it.name for it, fate in zip(saved, fates(held, wanted), strict=True) if fate is Fate.SAME}
    return _mixed_up([*_renamed(*named), *routes]), lost, any(it.is_learned and it.name not in is_copy for it in others)


def _paired(wanted: _Hashes, held: Sequence[TensorHash]) -> tuple[set[str], list[int]]:
    """A saved tensor stands for one published tensor, if possible of its name. Returns those, and the spare ones."""
    found: set[str] = set()
    spare = dict(enumerate(held))
    for keys_of in (lambda it: [it[:2]], attrgetter("rounded")):
        places = defaultdict(list)
        for at, each in spare.items():
            for key in keys_of(each):
                places[key].append(at)
        for name, tensor in wanted:
            near = (at for key in keys_of(tensor) for at in places[key] if at in spare)
            if name not in found and (equal := next((at for at in near if tensor.has_values_of(held[at])), -1)) >= 0:
                found.add(name)
                del spare[equal]
    return found, list(spare)


def _in_shared_words(tensors: _Hashes, others: _Hashes) -> list[TensorHash]:
    """Saving drops words from names, such as `module` or peft's `default`. Those that both sides use tell a tensor."""
    shared = {word for name, _ in others for word in _WORD_BREAK.split(name)}
    return [each.named(".".join(word for word in _WORD_BREAK.split(name) if word in shared)) for name, each in tensors]


def _renamed(published: _Hashes, stored: _Hashes) -> set[Route]:
    """Where the files hold each tensor that no other one equals."""
    sides: dict[tuple[str, str], tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for side, tensors in enumerate((published, stored)):
        for name, each in tensors:
            for kind, checksum in enumerate(each[5:]):
                if checksum:
                    sides[each.size, f"{kind}:{each[2 + kind]}:{checksum}"][side].append(name)
    return {(ours[0], (theirs[0],)) for ours, theirs in sides.values() if len(ours) == len(theirs) == 1}


def _rearranged(
    lacking: Mapping[str, Sampled], unknown: Sequence[SavedTensor]
) -> tuple[set[str], list[SavedTensor], list[Route]]:
    """What is left over on each side, and how the unknown tensors hold the others."""
    ours = {name: _Part(name, int(it.hash.size), partial(_in_memory, it)) for name, it in lacking.items()}
    theirs = {it.name: _Part(it.name, it.stored.size, cache(partial(_in_its_file, it))) for it in unknown}
    ways = list(product(_kinds(lacking.values(), unknown), (False, True)))  # a type, and whether it is transposed
    routes: list[Route] = []
    tries = iter(range(_MOST_TRIES))
    # The simplest layouts come first, and what they explain is out of the search.
    for count, grouping, way in product(range(1, _MOST_PARTS + 1), (_stacks, _singles), ways):
        if not (ours and theirs):
            break
        for wholes, parts in ((ours, theirs), (theirs, ours)):
            near = _by_layer(grouping(parts.values()))
            for whole in list(wholes.values()):
                choices = zip(permutations(near(_layer_of(whole.name)), count), range(_TRIES_EACH), tries, strict=False)
                if names := next(filter(None, (_making_up(whole, each, *way) for each, _, _ in choices)), None):
                    routes.append((whole.name, names))
                    del wholes[whole.name]
                    for name in names:
                        parts.pop(name, None)
    return set(ours), [each for each in unknown if each.name in theirs], routes


def _holds_transposed(tensor: Sampled, saved: SavedTensor) -> bool:
    """Under its own name. A square matrix would be loaded as it lies, so it does not count."""
    kinds = _kinds([tensor], [saved]) if len(set(saved.stored.shape[-2:])) == 2 else []
    return any(kind in tensor.sums and tensor.sums[kind] == _in_its_file(saved, kind, True) for kind in kinds)


def as_fused(tensors: Iterable[StoredTensor]) -> Iterator[StoredTensor]:
    """The tensors that a loader may make of each layer's experts: one kind of matrix stacked, or two in turn."""
    layers = defaultdict(list)
    for stack in _stacks(tensors):
        if within := _numbers(stack[0].name)[:-1]:
            layers[within, len(stack), stack[0].dtype].append(stack)
    for own, count in product(layers.values(), (1, 2)):
        yield from (
            _end_to_end([it for row in zip(*each, strict=True) for it in row]) for each in permutations(own, count)
        )


def _end_to_end(parts: Sequence[StoredTensor]) -> StoredTensor:
    starts = [0, *accumulate(each.size * each.width for each in parts)]

    def read(offset: int, length: int) -> bytes:
        end = offset + length
        places = range(bisect_right(starts, offset) - 1, bisect_left(starts, end))
        spans = ((at, max(offset, starts[at]), min(end, starts[at + 1])) for at in places)
        return b"".join(parts[at].read(first - starts[at], last - first) for at, first, last in spans)

    return StoredTensor(parts[0].name, parts[0].dtype, (sum(each.size for each in parts),), parts[0].file, read)


def _mixed_up(routes: Iterable[Route]) -> set[str]:
    """The names of tensors that are out of their order, or that one layer saved otherwise than the others."""
    alike = defaultdict(list)
    layers: dict[int | None, dict[str, tuple[str, int]]] = defaultdict(dict)
    names = {}
    for name, parts in sorted(routes, key=lambda route: _numbers(route[0])):
        alike[_pattern(name), _pattern(parts[0])].append((_numbers(parts[0]), name))
        layers[_layer_of(name)] |= {_pattern(part): (_pattern(name), place) for place, part in enumerate(parts)}
        names[_layer_of(name), _pattern(name)] = name
    wrong = []
    for series in alike.values():
        # Names repeat where several networks are saved in a file each, and then their numbers start again.
        if len(dict(series)) == len(series):
            wrong += [one[1] for one, due in zip(series, sorted(series), strict=True) if one != due]
    first: dict[object, dict[str, tuple[str, int]]] = {}
    for layer, own in layers.items():
        usual = first.setdefault((frozenset(own), frozenset(own.values())), own)
        wrong += [names[layer, place[0]] for part, place in own.items() if usual[part] != place]
    return set(wrong)


def _layer_of(name: str) -> int | None:
    """The 3 of `model.layers.3.mlp.weight`."""
    return next(iter(_numbers(name)), None)


def _kinds(ours: Iterable[Sampled], theirs: Sequence[SavedTensor]) -> list[str]:
    """The types in which they are saved. A wide file may also hold 16-bit values, or their float32 originals."""
    has_16_bits = not (all(each.hash.float32 for each in ours) and all(each.hash.float32 for each in theirs))
    return list(dict.fromkeys([*(checksums.kind_of(each.stored.dtype) for each in theirs), *HALF_TYPES * has_16_bits]))


def _in_memory(tensor: Sampled, kind: str, _: bool) -> int | None:
    return tensor.sums.get(kind)


def _in_its_file(tensor: SavedTensor, kind: str, is_transposed: bool) -> int | None:
    if not tensor.sums or checksums.kind_of(tensor.stored.dtype) not in (kind, "float32"):
        return None
    if is_transposed:
        return checksums.of_transposed(tensor.stored, kind)
    return tensor.sums[kind] if kind in tensor.sums else checksums.of_stored(tensor.stored, kind)


def _singles(parts: Iterable[_Part]) -> list[list[_Part]]:
    return [[each] for each in parts]


def _stacks(parts: Iterable[_Named]) -> list[list[_Named]]:
    """Tensors whose names differ only in their last number, in its order."""
    series = defaultdict(list)
    for part in sorted(parts, key=lambda each: _numbers(each.name)):
        series[_pattern(part.name), _numbers(part.name)[:-1]].append(part)
    return [own for own in series.values() if len(own) > 1]


def _by_layer(stacks: list[list[_Part]]) -> Callable[[int | None], list[list[_Part]]]:
    """A tensor of no layer may belong to any."""
    layers = defaultdict(list)
    for stack in stacks:
        layers[_layer_of(stack[0].name)].append(stack)
    return lambda layer: stacks if layer is None else layers[layer] + layers[None]


def _making_up(whole: _Part, stacks: Sequence[list[_Part]], kind: str, is_transposed: bool) -> tuple[str, ...] | None:
    """The names of their tensors, taken in turn as in `0.w1, 0.w3, 1.w1, 1.w3`, if that gives the whole."""
    if sum(len(own) * own[0].size for own in stacks) != whole.size or len(set(map(len, stacks))) > 1:
        return None
    if len({_pattern(own[0].name) for own in stacks}) < len(stacks):  # They could be out of order.
        return None
    in_turn, total, start = [part for row in zip(*stacks, strict=True) for part in row], 0, 0
    for part in in_turn:
        own = part.checksum(kind, is_transposed)
        if own is None or (own := checksums.moved(own, kind, start)) is None:
            return None
        total, start = (total + own) % checksums.MODULUS, start + part.size
    return tuple(part.name for part in in_turn) if total == whole.checksum(kind, is_transposed) else None


@lru_cache(1 << 16)
def _pattern(name: str) -> str:
    return _NUMBER.sub("#", name)


@lru_cache(1 << 16)
def _numbers(name: str) -> tuple[int, ...]:
    return tuple(map(int, _NUMBER.findall(name)))
