"""A checksum of all of a tensor's values that adds up over its pieces, so it is the same under any sharding.

Read the values' bytes as little-endian signed 32-bit words. The checksum is the sum of word j times BASE ** j, modulo
2 ** 64. A tensor in memory is summed on its own device. This is a part of the tape's format.
"""

import math
import sys
from functools import cache
from typing import Any

from rl_gate_tape.weights.stored_tensors import CHUNK_BYTES, StoredTensor
from rl_gate_tape.weights.tensor_hashes import HALF_TYPES, as_real, round_to

BASE, MODULUS = 0x9E3779B97F4A7C15, 1 << 64
_ROW_WORDS = 1024
# A core works within its cache, and a GPU needs much work for each call.
_VALUES_ON_A_CPU, _VALUES_ON_A_GPU = 1 << 18, 1 << 24


def kind_of(dtype: object) -> str:
    """The type in which the values of this one are summed as they are."""
    name = str(dtype).removeprefix("torch.")
    return name if name in HALF_TYPES else "float32"


def moved(checksum: int, kind: str, by: int) -> int | None:
    """The checksum of the same values after `by` others. None if they would begin in the middle of a word."""
    words, rest = divmod(by, _per_word(kind))
    return None if rest else checksum * _power(words) % MODULUS


def of_values(flat: Any, kind: str, start: int = 0) -> int:
    """Of a torch or numpy vector, cast to that type. `start` is where it begins in the whole tensor."""
    is_torch = hasattr(flat, "detach")
    step = _VALUES_ON_A_GPU if is_torch and flat.device.type != "cpu" else _VALUES_ON_A_CPU
    total = 0
    for at in range(0, len(flat), step):
        word, lead = divmod(start + at, _per_word(kind))
        total += _of_rows(_as_rows(flat[at : at + step], kind, lead)) * _power(word)
    return total % MODULUS


def of_stored(tensor: StoredTensor, kind: str, start: int = 0) -> int:
    import numpy as np

    total = 0
    for chunk in tensor.chunks():
        # Most chunks of a file can be summed as they lie.
        if tensor.dtype == kind and not (len(chunk) % (4 * _ROW_WORDS) or start % _per_word(kind)):
            total += _of_rows(np.frombuffer(chunk, "<i4").reshape(-1, _ROW_WORDS)) * _power(start // _per_word(kind))
        else:
            total += of_values(as_real(tensor.decode(chunk)), kind, start)
        start += len(chunk) // tensor.width
    return total % MODULUS


def of_transposed(tensor: StoredTensor, kind: str) -> int:
    """With its last two axes swapped. This holds one matrix in memory."""
    shape = (1, 1, *tensor.shape)[-2:]
    size = math.prod(shape)
    matrices = ((at, as_real(tensor.values(at, size)).reshape(shape)) for at in range(0, tensor.size, size))
    return sum(of_values(each.T.reshape(-1), kind, at) for at, each in matrices) % MODULUS


def _as_rows(values: Any, kind: str, lead: int) -> Any:
    """Their words, after `lead` zeros, and filled up with zeros."""
    row = _ROW_WORDS * _per_word(kind)
    length = -(-(lead + len(values)) // row) * row
    if hasattr(values, "detach"):
        torch = sys.modules["torch"]
        padded = values.new_zeros(length, dtype=getattr(torch, kind))
        padded[lead : lead + len(values)] = values
        return padded.view(torch.int32).view(-1, _ROW_WORDS)
    import numpy as np

    padded = np.zeros(length, {"bfloat16": "<u2", "float16": "<f2", "float32": "<f4"}[kind])
    with np.errstate(all="ignore"):
        padded[lead : lead + len(values)] = round_to(kind, values).view("<u4") >> 16 if kind == "bfloat16" else values
    return padded.view("<i4").reshape(-1, _ROW_WORDS)


def _of_rows(rows: Any) -> int:
    """Products and sums of 64-bit integers wrap around, on every device."""
    if hasattr(rows, "detach"):
        within, down = _powers_on(rows.device)
        return int(((rows * within).sum(1) * down[: len(rows)]).sum())
    import numpy as np

    within, down = _powers()
    return int(np.einsum("ij,j->i", rows, within).dot(down[: len(rows)]))


@cache
def _powers() -> tuple[Any, Any]:
    """Of the base: for the words of a row, and for the first word of each row."""
    import numpy as np

    def first(count: int, base: int) -> Any:
        return (np.uint64(base) ** np.arange(count, dtype=np.uint64)).view(np.int64)

    most_rows = max(_VALUES_ON_A_GPU, CHUNK_BYTES) // _ROW_WORDS + 1
    return first(_ROW_WORDS, BASE), first(most_rows, _power(_ROW_WORDS))


@cache
def _powers_on(device: Any) -> tuple[Any, ...]:
    return tuple(sys.modules["torch"].from_numpy(each).to(device) for each in _powers())


def _power(words: int) -> int:
    return pow(BASE, words, MODULUS)


def _per_word(kind: str) -> int:
    return 2 if kind in HALF_TYPES else 1
