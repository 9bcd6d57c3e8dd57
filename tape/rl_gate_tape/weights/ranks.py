"""Put together what the ranks of a job saved: FSDP's file for each rank, or torch's distributed checkpoint."""

import io
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import accumulate
from typing import Any

from rl_gate_tape.files.pickles import unpickle
from rl_gate_tape.weights.converted_formats import Beside
from rl_gate_tape.weights.pickled_tensors import shape_of
from rl_gate_tape.weights.stored_tensors import Shard, Span, StoredTensor, Unfamiliar
from rl_gate_tape.weights.tensor_files import read_contents

DISTRIBUTED_METADATA = ".metadata"

_RANK = re.compile(r"(rank[-_]?)\d+")
_OPTIMIZER = re.compile(r"(^|\.)optim(s|i[sz]ers?)?\.")


class Pieces:
    """What the ranks hold of one tensor."""

    def __init__(self, every: Sequence[StoredTensor]) -> None:
        self.every, self.shape = every, _shard(every[0]).whole_shape
        by_place = {_shard(piece).place: piece for piece in reversed(every)}
        self.distinct = [by_place[place] for place in sorted(by_place)]

    @cached_property
    def lack(self) -> str | None:
        if len({(piece.dtype, _shard(piece).whole_shape) for piece in self.every}) > 1:
            return "the ranks give different types or shapes"
        found, due = sum(piece.size for piece in self.distinct), math.prod(self.shape)
        return f"the ranks hold {found:,} of {due:,} values" if found < due else None

    @cached_property
    def whole(self) -> StoredTensor | None:
        """None unless the pieces are all there, and follow each other along one axis."""
        if self.every[0].shard is None and not self.lack:
            return self.every[0]
        filled = [piece for piece in self.distinct if piece.size] or self.distinct[:1]
        if self.lack or any(_shard(each).is_interleaved or len(each.shape) != len(self.shape) for each in filled):
            return None
        axes = {axis for each in filled for axis, size in enumerate(each.shape) if size != self.shape[axis]}
        if len(axes) > 1 or sum(piece.size for piece in filled) != math.prod(self.shape):
            return None
        widths = [math.prod(piece.shape[min(axes, default=0) :]) * piece.width for piece in filled]
        return replace(filled[0], shape=self.shape, read=partial(_read_side_by_side, filled, widths), shard=None)

    @property
    def starts(self) -> dict[StoredTensor, int]:
        """Where each piece begins in the flattened whole. Empty unless they are its rows."""
        filled = [piece for piece in self.distinct if piece.size]
        if self.whole is None or any(piece.shape[1:] != self.shape[1:] for piece in filled):
            return {}
        return dict(zip(filled, accumulate((piece.size for piece in filled), initial=0), strict=False))

    @property
    def layout(self) -> tuple[object, ...]:
        return tuple((_shard(piece).place, piece.shape) for piece in self.distinct)


def pieces_by_name(tensors: Iterable[StoredTensor]) -> dict[str, Pieces]:
    by_name = defaultdict(list)
    for tensor in tensors:
        by_name[tensor.name].append(tensor)
    return {name: Pieces(every) for name, every in by_name.items()}


def without_rank(name: str) -> str:
    """Files that agree in this are of one model."""
    return _RANK.sub(r"\1", name) if _RANK.search(name) else re.sub(r"\d+", "", name)


def distributed_tensors(metadata: Span, beside: Beside) -> Iterator[StoredTensor]:
    """The metadata says where in the .distcp files each piece lies, as a torch file of its own.

    The optimizer's pieces are left out: their padding is never initialised, so it may be anything.
    """
    try:
        with metadata.open() as stream:
            described = unpickle(stream).tree.attributes
        sizes = {name: each.attributes.get("size") for name, each in described["state_dict_metadata"].items()}
        listed = [(index.attributes, info.attributes) for index, info in described["storage_data"].items()]
    except (AttributeError, KeyError):
        raise Unfamiliar from None
    for index, info in listed:
        name, file = index["fqn"], beside(info["relative_path"])
        if file is None or not file.size or info.get("transform_descriptors"):
            raise Unfamiliar  # A missing file is reported with the other gaps.
        if info["offset"] + info["length"] > file.size:
            raise ValueError(f"{file.file.name} is shorter than this file says")
        if sizes[name] is not None and not _OPTIMIZER.search(name):
            stored = file.part(info["offset"], info["length"])
            yield _distributed_piece(stored, name, sizes[name], index["offset"])


def _distributed_piece(stored: Span, name: str, whole_shape: Any, offsets: Any) -> StoredTensor:
    contents = read_contents(stored)
    if contents is None or len(contents.tensors) != 1:
        raise ValueError(f"{stored.file.name} does not hold a tensor where this file says")
    return replace(contents.tensors[0], name=name, shard=Shard(shape_of(whole_shape), shape_of(offsets)))


def _shard(piece: StoredTensor) -> Shard:
    """A rank's file also holds tensors that are not sharded."""
    return piece.shard or Shard(piece.shape, ())


def _read_side_by_side(pieces: Sequence[StoredTensor], widths: Sequence[int], offset: int, length: int) -> bytes:
    """Each row of the whole is a row of every piece in turn, of `widths` bytes. Sharded by rows, there is just one."""
    row, end = sum(widths), offset + length
    starts = [0, *accumulate(widths)]

    def within(number: int, at: int) -> int:
        return at // row * widths[number] + min(max(at % row - starts[number], 0), widths[number])

    wanted = [(number, within(number, offset), within(number, end)) for number in range(len(pieces))]
    held = {
        number: io.BytesIO(pieces[number].read(first, last - first)) for number, first, last in wanted if last > first
    }
    return b"".join(
        data.read(within(number, min(at + row, end)) - within(number, max(at, offset)))
        for at in range(offset - offset % row, end, row)
        for number, data in held.items()
    )
