"""Hash a state dict in memory, and tell whether it is finite. torch is never imported: tensors bring it along."""

import hashlib
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from rl_gate_tape.errors import InputError
from rl_gate_tape.weights.tensor_roles import Role, roles_of

SAMPLED_VALUES = 4096
SCHEMES = {False: "sha256", True: "sampled-sha256"}


def hash_weights(weights: Mapping[str, Any], *, sampled: bool = False) -> tuple[str, bool]:
    """The `scheme:hex` hash of the names and bytes, and whether every value is finite."""
    tensors = sorted(named_tensors(weights), key=lambda named: named[0]) if isinstance(weights, Mapping) else []
    if not tensors:
        raise InputError("weights= holds no tensor; give a mapping of names to arrays, such as model.state_dict()")
    finite = True

    def parts() -> Iterator[tuple[str, int, list[memoryview]]]:
        nonlocal finite
        for name, tensor in tensors:
            flat = flatten(tensor)
            finite = finite and is_finite(flat)
            data = raw_bytes(flat[:: sample_step(len(flat))] if sampled else flat)
            yield name, len(data), [data]

    return state_hash(parts(), sampled), finite


def state_hash(parts: Iterable[tuple[str, int, Iterable[bytes | memoryview]]], sampled: bool) -> str:
    """Of each tensor, in the order of their names: its name, how many of its bytes are hashed, and those bytes."""
    digest = hashlib.sha256()
    for name, length, chunks in parts:
        digest.update(f"{name}\0{length}\0".encode())
        for chunk in chunks:
            digest.update(chunk)
    return f"{SCHEMES[sampled]}:{digest.hexdigest()}"


def sample_step(size: int) -> int:
    """An odd step does not line up with the rows of a matrix, whose widths are even."""
    return size // SAMPLED_VALUES | 1


def hash_learned(weights: Mapping[str, Any], *, sampled: bool = False, buffers: Collection[str] = ()) -> str | None:
    """The hash of the tensors that only training moves. None if that is all of them, or none."""
    tensors = list(named_tensors(weights))
    described = [(name, *_type_and_shape(tensor)) for name, tensor in tensors]
    roles = zip(tensors, roles_of(described), strict=True)
    learned = {name: tensor for (name, tensor), role in roles if role is Role.LEARNED and name not in buffers}
    return hash_weights(learned, sampled=sampled)[0] if 0 < len(learned) < len(tensors) else None


def _type_and_shape(tensor: Any) -> tuple[str, tuple[int, ...]]:
    if hasattr(tensor, "shape"):
        return str(getattr(tensor, "dtype", "")), tuple(tensor.shape)
    return "float", () if isinstance(tensor, float) else (len(tensor),)


def named_tensors(tree: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """The arrays, tensors and numbers in nested mappings and lists, by dotted name."""
    if isinstance(tree, Mapping):
        for key, branch in tree.items():
            yield from named_tensors(branch, f"{name}.{key}" if name else str(key))
    elif isinstance(tree, list | tuple) and not all(isinstance(item, int | float) for item in tree):
        yield from named_tensors(dict(enumerate(tree)), name)
    elif hasattr(tree, "shape") or isinstance(tree, float) or (isinstance(tree, list | tuple) and tree):
        yield name, tree


def flatten(tensor: Any) -> Any:
    if hasattr(tensor, "placements") or hasattr(tensor, "local_shards"):
        raise InputError(
            "these weights are sharded. Call rl_gate_tape.gather_shards(model) in every process, and give its result "
            "as weights="
        )
    if hasattr(tensor, "detach"):
        return tensor.detach().reshape(-1)
    import numpy as np

    array = np.asarray(tensor)
    if array.dtype.kind in "OSU":
        raise InputError(f"weights must be arrays of numbers, not of {array.dtype}")
    return array.reshape(-1)


def address_of(tensor: Any) -> object:
    if hasattr(tensor, "data_ptr"):
        return tensor.data_ptr()
    return getattr(tensor, "__array_interface__", {}).get("data", id(tensor))


def is_finite(flat: Any) -> bool:
    if hasattr(flat, "detach"):
        if "float4" in str(flat.dtype):  # It has no NaN, and torch cannot convert it.
            return True
        # torch has no isfinite for 8-bit floats.
        return bool((flat.float() if flat.element_size() == 1 else flat).isfinite().all())
    import numpy as np

    return bool(np.isfinite(flat).all())


def raw_bytes(flat: Any) -> memoryview:
    if not len(flat):
        return memoryview(b"")
    if hasattr(flat, "detach"):
        # Viewed as bytes first, because numpy has no bfloat16.
        return memoryview(flat.cpu().contiguous().view(sys.modules["torch"].uint8).numpy())
    import numpy as np

    return np.ascontiguousarray(flat).view(np.uint8).data
