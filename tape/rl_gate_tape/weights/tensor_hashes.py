"""Short hashes by which a tensor is known again after it was saved, renamed, reshaped or cast to 16 bits.

A hash has the number of values, a hash of the name, three of a fixed sample of the values, and three of the checksum of
all values: as bfloat16, float16 and float32. The sample tells a tensor across any cast, as it is hashed in every type.
The checksums show a change anywhere, but a file has one only for its own type. This is a part of the tape's format.
"""

import hashlib
import re
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from enum import Enum, auto
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from rl_gate_tape.weights.tensor_roles import Role, may_shape_answers, roles_of

if TYPE_CHECKING:
    from rl_gate_tape.weights.stored_tensors import StoredTensor

HALF_TYPES = ("bfloat16", "float16")
_TYPES = (*HALF_TYPES, "float32")
_STRETCHES, _STRETCH_VALUES = 8, 256
# 4-bit floats are packed in pairs, and no library gives their values.
_READABLE = re.compile(r"float(?!4)|\b(u?int(8|16|32|64)|complex(64|128)|bool)$")
_Key = TypeVar("_Key")


class TensorHash(NamedTuple):
    size: str
    name: str
    bfloat16: str = ""
    float16: str = ""
    float32: str = ""  # empty if 16 bits hold the sample
    all_bfloat16: str = ""
    all_float16: str = ""
    all_float32: str = ""

    def __str__(self) -> str:
        return ":".join(self).rstrip(":")

    @staticmethod
    def parse(text: str) -> "TensorHash":
        return TensorHash(*f"{text}:".split(":")[: len(TensorHash._fields)])

    def named(self, name: str) -> "TensorHash":
        return self._replace(name=_short_hash(name.encode(errors="replace"))[:6])

    def has_values_of(self, other: "TensorHash") -> bool:
        """Two float32 tensors must agree in that type, and any others in one of the types that both were hashed in."""
        are_wide = bool(self.float32 and other.float32)
        if (are_wide and self.float32 != other.float32) or self.rounded.isdisjoint(other.rounded):
            return False
        if are_wide and self.all_float32 and other.all_float32:
            return self.all_float32 == other.all_float32
        agreeing = [own == theirs for own, theirs in zip(self[5:], other[5:], strict=True) if own and theirs]
        return any(agreeing) or not agreeing

    def differs_in_float32(self, other: "TensorHash") -> bool:
        return bool(self.all_float32) and self.all_float32 != other.all_float32

    @property
    def rounded(self) -> set[tuple[str, str, str]]:
        return {(self.size, kind, each) for kind, each in zip(HALF_TYPES, self[2:4], strict=True) if each}


class Fate(Enum):
    """What became of a tensor in some files."""

    SAME = auto()  # its values are there
    REPLACED = auto()  # its name is there, with other values
    DIFFERENT = auto()  # neither is, although a tensor has its size
    ABSENT = auto()


def fates(wanted: Iterable[TensorHash], held: Iterable[TensorHash]) -> list[Fate]:
    """A name that both sides have must have the same values on both. Any other tensor may have been renamed.

    Several tensors can share a name, as those of two networks in two files do. One pair of them has to agree.
    """
    wanted, (by_name, by_values, sizes) = list(wanted), _index(tuple(held))
    agreeing = {each[:2] for each in wanted if any(map(each.has_values_of, by_name.get(each[:2], ())))}

    def fate(tensor: TensorHash) -> Fate:
        if tensor[:2] in by_name and tensor[:2] not in agreeing:
            return Fate.REPLACED
        if any(tensor.has_values_of(each) for key in tensor.rounded for each in by_values.get(key, ())):
            return Fate.SAME
        return Fate.DIFFERENT if tensor.size in sizes else Fate.ABSENT

    return list(map(fate, wanted))


_Lookup = dict[tuple[str, ...], list[TensorHash]]


@lru_cache(4)  # One checkpoint is held against every version.
def _index(held: tuple[TensorHash, ...]) -> tuple[_Lookup, _Lookup, set[str]]:
    by_name: _Lookup = defaultdict(list)
    by_values: _Lookup = defaultdict(list)
    for tensor in held:
        by_name[tensor[:2]].append(tensor)
        for key in tensor.rounded:
            by_values[key].append(tensor)
    return by_name, by_values, {each.size for each in held}


class Found(NamedTuple):
    """How many tensors had each fate."""

    same: int
    different: int  # with those that were replaced
    absent: int
    replaced: int


def look_for(wanted: Iterable[str], held: Iterable[str]) -> Found:
    count = fates(map(TensorHash.parse, wanted), _parsed(tuple(held))).count
    replaced = count(Fate.REPLACED)
    return Found(count(Fate.SAME), count(Fate.DIFFERENT) + replaced, count(Fate.ABSENT), replaced)


def not_among(wanted: Iterable[str], held: Iterable[str]) -> list[TensorHash]:
    own = list(map(TensorHash.parse, wanted))
    return [each for each, fate in zip(own, fates(own, _parsed(tuple(held))), strict=True) if fate is not Fate.SAME]


def has_all(wanted: Iterable[str], held: Iterable[str]) -> bool:
    return not not_among(wanted, held)


def narrowed_to(wide: Iterable[str], held: Iterable[str]) -> set[str]:
    """The 16-bit types in which `held` has tensors that those types do not hold exactly."""
    ours, theirs = list(map(TensorHash.parse, wide)), _parsed(tuple(held))
    by_values = _index(theirs)[1]
    if any(each.float32 for each in ours) and not any(key in by_values for each in ours for key in each.rounded):
        # They were saved in another layout, so any of the 16-bit tensors may be theirs.
        narrow = [each for each in theirs if not each.all_float32]
        return {kind for each in narrow for kind, checksum in zip(HALF_TYPES, each[5:7], strict=True) if checksum}
    return {
        # Rounding to bfloat16 loses bits that float16 has, so only a cast to float16 leaves that part as it was.
        "float16" if cast.float16 == tensor.float16 and (cast.all_float16 or not cast.all_bfloat16) else "bfloat16"
        for tensor in ours
        for key in tensor.rounded
        for cast in by_values.get(key, ())
        if not cast.float32 and (tensor.float32 or tensor.differs_in_float32(cast))
    }


@lru_cache(4)
def _parsed(hashes: tuple[str, ...]) -> tuple[TensorHash, ...]:
    return tuple(map(TensorHash.parse, hashes))


class Sampled(NamedTuple):
    hash: TensorHash
    sample: bytes  # in float32. It never goes on a tape. Adapters compare these tuples, which an array would not allow.
    sums: Mapping[str, int] = {}  # by type, the checksum of all values
    is_learned: bool = True  # if not, a change in it is no training
    tied_to: str = ""  # the first of its names, which is its own unless it is tied

    def summed(self, sums: Mapping[str, int]) -> "Sampled":
        hashes = (_short_hash(sums[kind].to_bytes(8, "little")) if kind in sums else "" for kind in _TYPES)
        return self._replace(hash=TensorHash(*self.hash[:5], *hashes), sums=sums)

    @property
    def values(self) -> Any:
        import numpy as np

        return np.frombuffer(self.sample, "<f4")


def hashes_by_size(in_name_order: Iterable[TensorHash], *, repeats: bool = True) -> list[TensorHash]:
    """One nameless hash for all tensors of each size. A hash that has no name already stays as it is."""
    groups: dict[str, list[TensorHash]] = defaultdict(list)
    for each in in_name_order:
        groups[each.size if each.name else ""].append(each)
    nameless = groups.pop("", [])

    def joined(parts: Sequence[str]) -> str:
        return "" if "" in parts else _short_hash("".join(parts if repeats else dict.fromkeys(parts)).encode())

    columns = {size: list(zip(*own, strict=True))[2:] for size, own in groups.items()}
    return [*(TensorHash(size, "", *map(joined, own)) for size, own in columns.items()), *nameless]


def saved_by_size(in_name_order: Sequence[TensorHash]) -> list[TensorHash]:
    """A file does not say whether equal tensors are tied, so they are counted both ways."""
    return list(dict.fromkeys([*hashes_by_size(in_name_order), *hashes_by_size(in_name_order, repeats=False)]))


def sample_stored(tensor: "StoredTensor", name: str = "") -> Sampled:
    import numpy as np

    return sampled(tensor.size, as_real(np.concatenate([tensor.values(*it) for it in stretches(tensor.size)])), name)


def kept_in_16_bits(pairs: Iterable[tuple[Sampled, Sampled]]) -> dict[str, float] | None:
    """Of tensors before and after training: the share of the update that a cast to each type would leave.

    That is the change between the two rounded models, projected on the update. None if nothing changed.
    """
    import numpy as np

    changed = [(old, new) for old, new in pairs if old[1:] != new[1:] and old.hash.size == new.hash.size]
    moved = [(old, new) for old, new in changed if old.sample != new.sample]
    if not moved:  # Training may have changed only values that are not sampled.
        erased = (kind for kind in HALF_TYPES if all(old.sums.get(kind) == new.sums.get(kind) for old, new in changed))
        return (changed and dict.fromkeys(erased, 0.0)) or None
    # An eighth of each sample is enough, and this runs on every step.
    olds, news = (
        [it.values[:: -(-len(it.values) // _STRETCH_VALUES)] for it in side] for side in zip(*moved, strict=True)
    )
    before, after, counts = np.concatenate(olds), np.concatenate(news), list(map(len, news))
    # Each value stands for its share of its tensor.
    weights = np.repeat([int(new.hash.size) / count for (_, new), count in zip(moved, counts, strict=True)], counts)
    with np.errstate(all="ignore"):
        update = after.astype(float) - before
        changes = {kind: round_to(kind, after).astype(float) - round_to(kind, before) for kind in HALF_TYPES}
        shares = {kind: (weights * update * each).sum() / (weights * update**2).sum() for kind, each in changes.items()}
    if not update.any():
        return None
    return {kind: round(float(np.nan_to_num(share).clip(0, 1)), 3) for kind, share in shares.items()}


def round_to(kind: str, values: Any) -> Any:
    """To the nearest value of a 16-bit type, and then to even. The result is float32."""
    if kind == "float16" and values.dtype != "<f4":
        return values.astype("<f2", copy=False).astype("<f4")
    values = values.astype("<f4", copy=False)
    bits = values.view("<u4")
    if kind == "bfloat16":
        return (bits + 0x7FFF + (bits >> 16 & 1) & 0xFFFF0000).view("<f4")
    # numpy's cast takes several times as long. A sum with 1.5 * 2**13 times a value's power of two rounds off 13 bits.
    shift = (bits & 0x7F800000).view("<f4").clip(2.0**-14, 2.0**16) * (1.5 * 2**13)
    return (values + shift - shift) * 2.0**112 * 2.0**-112  # What float16 cannot hold overflows here too.


def to_hash(
    described: Mapping[_Key, tuple[str, str, tuple[int, ...]]], buffers: Container[str] = ()
) -> dict[_Key, bool]:
    """Of a model's tensors by name, type and shape: those that the policy may act with, and whether each is learned."""
    return {
        key: role is Role.LEARNED and "float" in dtype and name not in buffers
        for (key, (name, dtype, shape)), role in zip(described.items(), roles_of([*described.values()]), strict=True)
        if (role is Role.LEARNED or may_shape_answers(name, dtype, shape)) and _READABLE.search(dtype) and all(shape)
    }


def as_real(values: Any) -> Any:
    """A complex number is hashed as a mix of its two parts."""
    return values.real + values.imag * 0.75 if "complex" in str(values.dtype) else values


def stretches(size: int) -> list[tuple[int, int]]:
    """A few stretches, and not evenly spaced values, so that little of a file is read."""
    if size <= _STRETCHES * _STRETCH_VALUES:
        return [(0, size)]
    return [(number * (size // _STRETCHES), _STRETCH_VALUES) for number in range(_STRETCHES)]


def sampled(size: int, sample: Any, name: str) -> Sampled:
    import numpy as np

    with np.errstate(all="ignore"):
        whole, halves = sample.astype("<f4"), sample.astype("<f2")
    nearest = round_to("bfloat16", whole)
    fits_16_bits = nearest.tobytes() == whole.tobytes() or np.array_equal(halves, whole)
    bfloat16, float16, float32 = (_short_hash(each.tobytes()) for each in (nearest.view("<u2")[1::2], halves, whole))
    hashed = TensorHash(str(size), "", bfloat16, float16, "" if fits_16_bits else float32).named(name)
    return Sampled(hashed, whole.tobytes())


def _short_hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:8]
