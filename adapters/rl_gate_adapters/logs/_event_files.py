"""Decode one TensorBoard event file. TensorBoard's own loader stops at damage without a word; this one raises."""

import struct
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from rl_gate_adapters.logs import _tracking
from rl_gate_adapters.logs._messages import event_parser

_HEADER = struct.Struct("<QI")  # The data's length, and the checksum of that length.
_FOOTER = struct.Struct("<I")  # The data's checksum.
_HALF, _BFLOAT16 = 19, 14
# By TensorFlow's number for a type: the field that lists such values, and their layout as raw bytes.
_TENSOR_TYPES = {
    1: ("float_val", "<f"),
    2: ("double_val", "<d"),
    3: ("int_val", "<i"),
    4: ("int_val", "<B"),
    5: ("int_val", "<h"),
    6: ("int_val", "<b"),
    9: ("int64_val", "<q"),
    10: ("bool_val", "<?"),
    _BFLOAT16: ("half_val", "<H"),
    _HALF: ("half_val", "<H"),
}


def events_in(chunks: Iterable[bytes]) -> Iterator[Any]:
    return map(event_parser(), _records(iter(chunks)))


def scalar_of(value: Any) -> float | None:
    """The number in a summary's value, or None for an image, a text or a histogram."""
    if value.HasField("simple_value"):
        return float(value.simple_value)
    tensor = value.tensor
    if (
        tensor.dtype not in _TENSOR_TYPES
        or value.metadata.plugin_data.plugin_name not in (b"", b"scalars")
        or any(dimension.size != 1 for dimension in tensor.tensor_shape.dim)
    ):
        return None
    field, layout = _TENSOR_TYPES[tensor.dtype]
    if not tensor.tensor_content:
        number = next(iter(getattr(tensor, field)), 0)  # TensorFlow may leave a zero out.
    elif len(tensor.tensor_content) == struct.calcsize(layout):
        (number,) = struct.unpack(layout, tensor.tensor_content)
    else:
        return None
    if tensor.dtype == _HALF:
        (number,) = struct.unpack("<e", struct.pack("<H", number & 0xFFFF))
    elif tensor.dtype == _BFLOAT16:
        (number,) = struct.unpack("<f", struct.pack("<2xH", number & 0xFFFF))
    return float(number)


def _masked(checksum: int) -> int:
    return ((checksum >> 15 | checksum << 17) + 0xA282EAD8) & 0xFFFFFFFF


def _records(chunks: Iterator[bytes]) -> Iterator[bytes]:
    from google_crc32c import value as crc32c

    lengths: dict[bytes, int] = {}  # By verified header. Most records repeat one.
    data, start, passed = b"", 0, 0
    for chunk in chunks:
        data, start, passed = data[start:] + chunk, 0, passed + start
        while len(header := data[start : start + _HEADER.size]) == _HEADER.size:
            if (length := lengths.get(header)) is None:
                length, checksum = _HEADER.unpack(header)
                if checksum != _masked(crc32c(header[:8])):
                    is_pointer = data.startswith(_tracking.LFS_POINTER)
                    raise _tracking.lfs_pointer() if is_pointer else _tracking.bad_checksum(passed + start)
                lengths[header] = length
            first = start + _HEADER.size
            if length > _tracking.MAX_RECORD_BYTES:
                data = _pass_over(length, chain([data[first:]], chunks), passed + start)
                start, passed = 0, passed + first + length + _FOOTER.size
                continue
            last = first + length
            if last + _FOOTER.size > len(data):
                break
            record = data[first:last]
            if _FOOTER.unpack_from(data, last)[0] != _masked(crc32c(record)):
                raise _tracking.bad_checksum(passed + start)
            yield record
            start = last + _FOOTER.size
    if start < len(data):
        raise _tracking.cut_short(passed + start)
    if passed + start == 0:
        raise _tracking.empty_file()


def _pass_over(length: int, chunks: Iterator[bytes], offset: int) -> bytes:
    """Verify a video or a graph without holding it, and return what was read beyond it."""
    from google_crc32c import extend

    checksum, beyond = 0, b""
    for chunk in chunks:
        inside = chunk[:length]
        checksum, length, beyond = extend(checksum, inside), length - len(inside), beyond + chunk[len(inside) :]
        if len(beyond) >= _FOOTER.size:
            if _FOOTER.unpack_from(beyond)[0] != _masked(checksum):
                raise _tracking.bad_checksum(offset)
            return beyond[_FOOTER.size :]
    raise _tracking.cut_short(offset)
