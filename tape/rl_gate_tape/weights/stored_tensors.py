"""A tensor that lies in a file. Its values are read only when they are asked for, so memory stays flat."""

import io
import math
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple, Self

# Small enough to stay in a core's cache from one pass over it to the next.
CHUNK_BYTES = 1 << 20

Read = Callable[[int, int], bytes]
"""Takes an offset and a length."""


class Unfamiliar(Exception):
    """The file may well be sound, but its tensors are stored in a way that is not known here."""


class Span(NamedTuple):
    """Bytes of a file: all of it, a member of an archive, or a tensor's storage. It keeps no file open."""

    file: Path
    read: Read
    size: int
    place: int | None = None  # where in the file they begin, if they lie there as they are

    @classmethod
    def of_file(cls, file: Path) -> Self:
        def read(offset: int, length: int) -> bytes:
            # A file object would cost several more system calls for each chunk.
            opened = os.open(file, os.O_RDONLY)
            try:
                return os.pread(opened, length, offset)
            finally:
                os.close(opened)

        return cls(file, read, file.stat().st_size, 0)

    @classmethod
    def of_bytes(cls, file: Path, content: bytes | bytearray | memoryview) -> Self:
        return cls(file, lambda offset, length: bytes(content[offset : offset + length]), len(content))

    def part(self, start: int, size: int) -> "Span":
        if start < 0 or size < 0 or start + size > self.size:
            raise ValueError("it is cut short, or declares more data than it holds")
        place = None if self.place is None else self.place + start
        return Span(self.file, lambda at, length: self.read(start + at, min(length, size - at)), size, place)

    def start(self, length: int) -> bytes:
        return self.read(0, min(length, self.size))

    def open(self) -> io.BufferedReader:
        return io.BufferedReader(_SpanFile(self))


class _SpanFile(io.RawIOBase):
    def __init__(self, span: Span) -> None:
        self._span, self._at = span, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = max(offset + (0, self._at, self._span.size)[whence], 0)
        return self._at

    def readinto(self, buffer: Any) -> int:
        length = min(len(buffer), self._span.size - self._at)
        data = self._span.read(self._at, length) if length > 0 else b""
        buffer[: len(data)] = data
        self._at += len(data)
        return len(data)


class Shard(NamedTuple):
    """Where one rank's piece belongs in the whole tensor. Pieces with the same `place` are copies of each other."""

    whole_shape: tuple[int, ...]
    place: tuple[int, ...]
    is_interleaved: bool = False


@dataclass(frozen=True, eq=False)
class StoredTensor:
    name: str
    dtype: str  # as torch and numpy name it, whatever the file does
    shape: tuple[int, ...]
    file: Path
    read: Read  # in the bytes of the flattened tensor, little-endian
    shard: Shard | None = None

    @classmethod
    def at(
        cls, span: Span, name: str, dtype: str, shape: Sequence[int], start: int = 0, strides: Sequence[int] = ()
    ) -> Self:
        """`start` is in bytes. `strides` are in values, and default to those of rows."""
        shape, width = sizes(shape), width_of(dtype)
        by_rows = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        steps = list(zip(shape, sizes(strides) or by_rows, by_rows, strict=True))
        if 0 in shape:
            return cls(name, dtype, shape, span.file, lambda *_: b"")
        own = span.part(start, width * (1 + sum((size - 1) * step for size, step, _ in steps)))
        if all(size == 1 or step == usual for size, step, usual in steps):
            return cls(name, dtype, shape, span.file, own.read)
        return cls(name, dtype, shape, span.file, partial(_read_strided, own, width, shape, tuple(strides)))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def width(self) -> int:
        return width_of(self.dtype)

    @property
    def is_float(self) -> bool:
        """Floats of under 8 bits are packed, and count as bytes. None of their bit patterns is NaN or infinity."""
        return bool(re.fullmatch(r"b?float(8_\w+|\d{2,3})", self.dtype))

    def chunks(self) -> Iterator[bytes]:
        length, step = self.size * self.width, CHUNK_BYTES - CHUNK_BYTES % self.width
        return (self.read(at, min(step, length - at)) for at in range(0, length, step))

    def values(self, start: int, count: int) -> Any:
        """That stretch of the flattened tensor, as a numpy array: float32 for the floats that numpy lacks."""
        count = min(count, self.size - start)
        return self.decode(self.read(start * self.width, count * self.width) if count > 0 else b"")

    def decode(self, data: bytes) -> Any:
        import numpy as np

        if self.dtype == "bfloat16":
            return np.left_shift(np.frombuffer(data, "<u2"), 16, dtype="<u4").view("<f4")
        if self.dtype == "complex32":
            return np.frombuffer(data, "<f2").astype("<f4").view("<c8")
        if self.dtype.startswith("float8"):
            return _float8_values(self.dtype)[np.frombuffer(data, np.uint8)]
        return np.frombuffer(data, np.uint8 if "_" in self.dtype else self.dtype)


@cache
def width_of(dtype: str) -> int:
    if re.fullmatch(r"bool|float8_(e4m3fn(uz)?|e5m2(fnuz)?|e8m0fnu)|float[46]_\w+", dtype):
        return 1
    if found := re.fullmatch(r"(?:u?int|b?float|complex)(8|16|32|64|96|128|192|256)", dtype):
        return int(found[1]) // 8
    raise Unfamiliar


def sizes(given: Any) -> tuple[int, ...]:
    if not isinstance(given, list | tuple) or not all(type(number) is int and number >= 0 for number in given):
        raise ValueError("a tensor's shape is not a list of whole numbers")
    return tuple(given)


def _read_strided(
    span: Span, width: int, shape: tuple[int, ...], strides: tuple[int, ...], offset: int, length: int
) -> bytes:
    """Such as a transposed matrix, whose rows are spread over all of its storage."""
    import numpy as np

    is_mapped = span.place is not None
    stored = np.memmap(span.file, np.uint8, "r", span.place or 0, span.size) if is_mapped else span.start(span.size)
    array = np.ndarray(shape, f"V{width}", stored, strides=[step * width for step in strides])
    row = math.prod(shape[1:]) * width
    first, end = offset // row, -(-(offset + length) // row)
    return array[first:end].tobytes()[offset - first * row :][:length]


@cache
def _float8_values(dtype: str) -> Any:
    """The value of each byte."""
    import numpy as np

    byte = np.arange(256)
    if dtype == "float8_e8m0fnu":
        return np.where(byte == 0xFF, np.nan, 2.0 ** (byte - 127)).astype(np.float32)
    mantissa_bits, has_one_zero = 3 if "e4m3" in dtype else 2, dtype.endswith("fnuz")
    exponent, fraction = (byte & 0x7F) >> mantissa_bits, byte / 2**mantissa_bits % 1
    bias = 2 ** (6 - mantissa_bits) - 1 + has_one_zero
    values = (fraction + (exponent > 0)) * 2.0 ** (np.maximum(exponent, 1) - bias)
    if has_one_zero:
        values[0x80] = np.nan
    elif dtype.endswith("fn"):
        values[byte & 0x7F == 0x7F] = np.nan
    else:
        values = np.where(exponent < 31, values, np.where(fraction, np.nan, np.inf))
    return np.where(byte & 0x80, -values, values).astype(np.float32)
