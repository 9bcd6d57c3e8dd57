"""Decode one `run-*.wandb` file: protobuf records, split into checksummed pieces that never cross a block."""

import struct
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

from rl_gate_adapters.logs import _tracking
from rl_gate_adapters.logs._messages import record_parser
from rl_gate_tape.errors import DamagedFile

MAGIC = b":W&B\xe1\xbe"

_FILE_HEADER = MAGIC + b"\0"
_BLOCK_BYTES = 32768
_PIECE_HEADER = struct.Struct("<IHB")  # The checksum of the kind and the data, the data's length, and the kind.
_WHOLE, _FIRST, _MIDDLE, _LAST = 1, 2, 3, 4


def records_in(chunks: Iterable[bytes]) -> Iterator[Any]:
    parse, held = record_parser(), bytearray()
    began = None
    for offset, kind, data in _pieces(chunks):
        if (began is None) != (kind in (_WHOLE, _FIRST)):
            cause = f"part of a record is missing before byte {offset:,}; nothing after it was read"
            raise DamagedFile(cause, _tracking.COPY_AGAIN)
        held += data
        if len(held) > _tracking.MAX_RECORD_BYTES:
            cause = f"a record is over the limit of {_tracking.MAX_RECORD_BYTES >> 20} MiB; nothing after it was read"
            raise DamagedFile(cause, "Export the run's history from W&B as CSV, and judge that.")
        if kind == _FIRST:
            began = offset
        elif kind != _MIDDLE:
            yield parse(bytes(held))
            began, held = None, bytearray()
    if began is not None:
        raise _cut_short(began)


def _cut_short(offset: int) -> DamagedFile:
    remedy = (
        "Wait until the run has finished writing, or copy the file again. If its process ended without "
        "wandb.finish(), export the history from W&B as CSV, and judge that."
    )
    return DamagedFile(_tracking.cut_short(offset).cause, remedy, cut_short=True)


def _pieces(chunks: Iterable[bytes]) -> Iterator[tuple[int, int, bytes]]:
    offset = None
    for offset, block in _blocks(chunks):
        start = 0 if offset else _after_file_header(block)
        while start < len(block) and start + _PIECE_HEADER.size <= _BLOCK_BYTES:  # Fewer bytes are padding.
            first = start + _PIECE_HEADER.size
            if first > len(block):
                raise _cut_short(offset + start)
            checksum, length, kind = _PIECE_HEADER.unpack_from(block, start)
            data = block[first : first + length]
            if first + length > _BLOCK_BYTES or not _WHOLE <= kind <= _LAST:
                raise _tracking.bad_checksum(offset + start)
            if len(data) < length and not _starts_with_whole_piece(data, kind, checksum):
                raise _cut_short(offset + start)
            if len(data) < length or zlib.crc32(data, zlib.crc32(bytes([kind]))) != checksum:
                raise _tracking.bad_checksum(offset + start)
            yield offset + start, kind, data
            start = first + length
    if offset is None:
        raise _tracking.empty_file()


def _starts_with_whole_piece(data: bytes, kind: int, checksum: int) -> bool:
    """The length has no checksum, so a damaged one can point past the end of a file that is not cut."""
    running = zlib.crc32(bytes([kind]))
    return running == checksum or any((running := zlib.crc32(bytes([byte]), running)) == checksum for byte in data)


def _after_file_header(block: bytes) -> int:
    if block.startswith(_FILE_HEADER):
        return len(_FILE_HEADER)
    if _FILE_HEADER.startswith(block):
        raise _cut_short(0)
    if block.startswith(_tracking.LFS_POINTER):
        raise _tracking.lfs_pointer()
    if block.startswith(MAGIC):
        cause = f"the file is in version {block[len(MAGIC)]} of W&B's format, and only version 0 is known"
        raise DamagedFile(cause, "Upgrade rl-gate, or export the run's history from W&B as CSV.")
    raise DamagedFile("the file does not start as a W&B log does", _tracking.COPY_AGAIN)


def _blocks(chunks: Iterable[bytes]) -> Iterator[tuple[int, bytes]]:
    offset, rest = 0, b""
    for chunk in chunks:
        data = rest + chunk
        whole = len(data) - len(data) % _BLOCK_BYTES
        yield from ((offset + start, data[start : start + _BLOCK_BYTES]) for start in range(0, whole, _BLOCK_BYTES))
        offset, rest = offset + whole, data[whole:]
    if rest:
        yield offset, rest
