"""Whether a stored tensor is another one, rounded. Values are read a stretch at a time, so memory stays flat.

There is no tolerance: a cast has one right result. A tolerance as wide as the rounding would accept the untrained model
whenever training moved the weights by less than that, as RL often does.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple, TypeVar

import numpy as np

from rl_gate.evidence.table import Array
from rl_gate.evidence.weights import MIN_KEPT
from rl_gate_tape.progress import Progress
from rl_gate_tape.weights.stored_tensors import StoredTensor
from rl_gate_tape.weights.tensor_hashes import HALF_TYPES, round_to, sample_stored

STRETCH = 1 << 17  # Its arrays stay in a core's cache.
# Some converters make a bfloat16 by dropping the low bits.
_CUT = "cut bfloat16"
# A value this far from the nearest 16-bit one, in steps, is near a tie. A quarter of evenly spread values are.
_NEAR_A_TIE, _SHARE_NEAR_A_TIE = 3 / 8, 1 / 4
_FEWEST_VALUES = 500  # The estimate's standard error is then 0.04 at the limit of 30%.
_BY_CHANCE = 0.001
_SIGNIFICANT_BITS = {"bfloat16": 8, "float16": 11}

Named = Sequence[tuple[str, StoredTensor]]
"""Two files may hold a tensor of one name."""
_Result = TypeVar("_Result")
Casts = tuple[str, ...]
"""The types that values went through, in order."""


class Unfaithful(Exception):
    """The export is shown not to be its source. The text gives the cause and the remedy."""


class Kept(NamedTuple):
    """How much of an update is in an export: the export's change projected on it, and its own squared size."""

    along: float = 0.0
    whole: float = 0.0

    def plus(self, other: "Kept") -> "Kept":
        return Kept(self.along + other.along, self.whole + other.whole)

    @classmethod
    def of(cls, change: Array, update: Array) -> "Kept":
        update = update.astype(np.float64)
        return cls(float(np.vdot(change, update)), float(np.vdot(update, update)))


def on_all_cores(label: str, tensors: Named, work: Callable[[str, StoredTensor], _Result]) -> list[_Result]:
    """For work that reads each tensor about once. The bar counts what it reads."""

    def size(named: tuple[str, StoredTensor]) -> int:
        return named[1].size * named[1].width

    def counted(named: tuple[str, StoredTensor]) -> _Result:
        name, tensor = named

        def read(offset: int, length: int) -> bytes:
            progress.advance(length)
            return tensor.read(offset, length)

        return work(name, replace(tensor, read=read))

    with Progress(label, sum(map(size, tensors))) as progress:
        return progress.map(counted, tensors, size)


def ways_to(dtype: str) -> list[Casts]:
    """A model is often loaded in one type and saved in another."""
    return [(dtype,), *((via, dtype) for via in (*HALF_TYPES, "float32", _CUT) if via != dtype)]


def half_types_in(casts: Iterable[Casts]) -> set[str]:
    return {dtype.removeprefix("cut ") for own in casts for dtype in own} & set(HALF_TYPES)


def rounded(values: Array, casts: Casts) -> Array:
    with np.errstate(over="ignore", invalid="ignore"):
        for dtype in casts:
            if dtype in HALF_TYPES:
                values = round_to(dtype, values)
            elif dtype == _CUT:
                values = (values.astype(np.float32, copy=False).view(np.uint32) & 0xFFFF0000).view(np.float32)
            else:
                values = values.astype(dtype, copy=False)
    return values


def casts_between(source: StoredTensor, export: StoredTensor) -> Casts | None:
    """What gives the export's values from the source's: no cast at all for a copy, and None if nothing does."""
    if source.shape != export.shape:
        return None
    if source.dtype == export.dtype and all(a == b for a, b in zip(source.chunks(), export.chunks(), strict=True)):
        return ()
    if {source.dtype, export.dtype} == set(HALF_TYPES) and _is_the_other_half_type(source, export):
        return (export.dtype,)
    can_round = export.is_float and export.width > 1 and "complex" not in source.dtype
    for casts in ways_to(export.dtype) if can_round else [()]:
        if all(np.array_equal(rounded(before, casts), after) for before, after in _side_by_side(source, export)):
            return casts
    return None


def kept_by_a_cast(base: StoredTensor, source: StoredTensor, casts: Casts) -> Kept:
    kept = Kept()
    for before, after in _side_by_side(base, source):
        kept = kept.plus(Kept.of(rounded(after, casts) - rounded(before, casts), after.astype(np.float64) - before))
    return kept


def kept_by_its_values(trained: Iterable[StoredTensor], kind: str) -> float | None:
    """An estimate of what a cast keeps, if nothing says where training began. None if too few values changed to tell.

    Rounding erases an update only if it began from 16-bit values and stayed close to them. The share that it keeps
    is the density of the values half-way between two 16-bit ones (Stein's lemma), which is 1 if they are spread evenly.
    """
    wider = [each for each in trained if each.is_float and each.size and each.dtype not in (kind, "bfloat16")]
    samples = [sample_stored(each).values for each in wider]
    steps = [_steps_away(each, kind) for each in samples]
    weights = [tensor.size / len(sample) for tensor, sample in zip(wider, samples, strict=True)]
    if sum(map(len, steps)) < _FEWEST_VALUES:  # Training may have changed values that are not sampled.
        named, weights = [(each.name, each) for each in wider], [1.0] * len(wider)
        steps = on_all_cores("looking for changed values", named, lambda _, each: _first_steps_away(each, kind))
    if not (count := sum(map(len, steps))):
        return 1.0
    near = np.dot(weights, [np.count_nonzero(own > _NEAR_A_TIE) for own in steps])
    share = min(float(near / np.dot(weights, list(map(len, steps)))) / _SHARE_NEAR_A_TIE, 1.0)
    if count >= _FEWEST_VALUES:
        return share
    # A few values can still show a loss: evenly spread ones would not all be this close, or so seldom near a tie.
    chance = (2 * float(np.concatenate(steps).max())) ** count if not near else _at_most(round(near), count)
    return share if share < MIN_KEPT and chance < _BY_CHANCE else None


def _steps_away(values: Array, kind: str) -> Array:
    """How far each distinct value that the type does not hold is from the nearest that it does."""
    if kind == "bfloat16" and values.itemsize == 4 and not np.bitwise_or.reduce(values.view(np.uint32)) & 0xFFFF:
        return np.empty(0)  # A short cut, as all of a model that was only widened is read.
    odd = np.unique(values[values != rounded(values, (kind,))])
    steps: Array = np.ldexp(np.abs(odd - rounded(odd, (kind,))), _SIGNIFICANT_BITS[kind] - np.frexp(odd)[1])
    return steps


def _first_steps_away(tensor: StoredTensor, kind: str) -> Array:
    """It is read only until there are enough."""
    found: list[Array] = []
    count = 0
    for start in range(0, tensor.size, STRETCH):
        found.append(_steps_away(_values(tensor, start), kind))
        if (count := count + len(found[-1])) >= _FEWEST_VALUES:
            break
    return np.concatenate(found)


def _at_most(near: int, count: int) -> float:
    """The chance that no more of so many evenly spread values are near a tie."""
    share = _SHARE_NEAR_A_TIE
    return sum(math.comb(count, it) * share**it * (1 - share) ** (count - it) for it in range(near + 1))


def _is_the_other_half_type(source: StoredTensor, export: StoredTensor) -> bool:
    """A short cut, at half the cost: there are few enough values to look up the bits of each one's cast."""
    table = _bits_of_each_cast(export.dtype)
    pairs = zip(source.chunks(), export.chunks(), strict=True)
    return all(table.take(np.frombuffer(before, np.uint16)).tobytes() == after for before, after in pairs)


@cache
def _bits_of_each_cast(dtype: str) -> Array:
    if dtype == "bfloat16":
        return rounded(_every_float16(), (dtype,)).view(np.uint16)[1::2].copy()
    with np.errstate(all="ignore"):
        return (np.arange(1 << 16, dtype=np.uint32) << 16).view(np.float32).astype(np.float16)


def _side_by_side(one: StoredTensor, other: StoredTensor) -> Iterator[tuple[Array, Array]]:
    return ((_values(one, at), _values(other, at)) for at in range(0, one.size, STRETCH))


def _values(tensor: StoredTensor, start: int) -> Array:
    values: Array = tensor.values(start, STRETCH)
    # Looking them up is three times as fast as numpy's cast.
    return _every_float16().take(values.view(np.uint16)) if tensor.dtype == "float16" else values


@cache
def _every_float16() -> Array:
    return np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float32)
