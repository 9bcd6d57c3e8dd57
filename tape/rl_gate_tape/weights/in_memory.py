"""Hash a model's tensors where they are: whole in one process, or as shards in many, which gives the same hashes.

A rank reads only its own shards and waits for no other, so the caller decides how the results travel. torch is never
imported: tensors bring it along.
"""

import hashlib
import math
import re
import sys
import warnings
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from operator import attrgetter
from typing import Any, NamedTuple

from rl_gate_tape.weights import checksums, state_dicts
from rl_gate_tape.weights.tensor_hashes import HALF_TYPES, Sampled, TensorHash, as_real, sampled, stretches, to_hash

_WRAPPERS = re.compile(r"(_fsdp_wrapped_module|_checkpoint_wrapped_module|_orig_mod)\.")
_SLAB_VALUES = 1 << 24
_HAS_GRAD = attrgetter("requires_grad")


class Fingerprint(NamedTuple):
    """What is published of a model."""

    weights_hash: str
    finite: bool
    tensors: Mapping[str, Sampled] | None = None
    frozen: Mapping[str, Sampled] = {}  # the tensors that are not trained, such as the base model under a LoRA


def sample_state(state: Mapping[str, Any], buffers: Collection[str] = ()) -> dict[str, Sampled]:
    """By name, of the tensors that the policy may act with. A change in one of the `buffers` is no training."""
    named = {name: each for name, each in state_dicts.named_tensors(state) if hasattr(each, "shape")}
    wanted = to_hash({name: (name, str(each.dtype), tuple(each.shape)) for name, each in named.items()}, buffers)
    hashed: dict[str, Sampled] = {}
    first: dict[object, str] = {}  # Tied tensors share their memory. Those that are merely equal do not.
    for name, is_learned in wanted.items():
        each = _sample_whole(name, named[name])
        tied_to = first.setdefault((state_dicts.address_of(named[name]), each.hash[2:]), name)
        hashed[name] = each._replace(is_learned=is_learned, tied_to=tied_to)
    return hashed


def saved_buffers(model: Any) -> dict[str, Any]:
    """Those that are in a torch module's state dict. Asking a sharded one for that would gather its parameters."""
    return {
        _WRAPPERS.sub("", f"{prefix}.{name}".lstrip(".")): buffer
        for prefix, module in model.named_modules()
        for name, buffer in module._buffers.items()
        if buffer is not None and name not in module._non_persistent_buffers_set
    }


def _sample_whole(name: str, tensor: Any) -> Sampled:
    import numpy as np

    flat = as_real(state_dicts.flatten(tensor))
    sample = flat[np.concatenate([np.arange(start, start + count) for start, count in stretches(len(flat))])]
    values = sample.cpu().double().numpy() if hasattr(sample, "detach") else sample
    return sampled(len(flat), values, name).summed(_sums(flat.dtype, [(0, flat)]))


def _sums(dtype: object, runs: Iterable[tuple[int, Any]]) -> dict[str, int]:
    """In every type that the tensor may be saved in."""
    sums = dict.fromkeys((checksums.kind_of(dtype), *HALF_TYPES), 0)
    for start, flat in runs:
        for kind in sums:
            sums[kind] = (sums[kind] + checksums.of_values(flat, kind, start)) % checksums.MODULUS
    return sums


class _Held(NamedTuple):
    """What a rank holds of one parameter."""

    name: str
    parameter: Any
    shape: tuple[int, ...]  # of the whole
    local: Any
    place: int | list[Any]  # where it begins in the flattened whole, or its indices along each axis

    def runs(self) -> Iterator[tuple[int, Any]]:
        """Stretches of the flattened whole, each with its start. Values that other ranks hold are zero."""
        if not self.local.numel():
            return
        if isinstance(self.place, int):
            yield self.place, self.local.reshape(-1)
            return
        rows, *others = self.place
        width = math.prod(self.shape[1:])
        gaps = (rows.diff() != 1).nonzero().flatten() + 1
        cuts = {*gaps.tolist(), *range(0, len(rows), max(_SLAB_VALUES // width, 1)), len(rows)}
        for first, end in pairwise(sorted(cuts)):
            slab = self.local[first:end]
            for axis, indices in enumerate(others, 1):
                if len(indices) < self.shape[axis]:
                    wider = slab.new_zeros(*slab.shape[:axis], self.shape[axis], *slab.shape[axis + 1 :])
                    slab = wider.index_copy_(axis, indices.to(slab.device), slab)
            yield int(rows[first]) * width, slab.reshape(-1)


class _Share(NamedTuple):
    """A rank's part of one tensor's hash. Ranks with the same `place` hold copies of each other."""

    dtype: str
    shape: tuple[int, ...]
    place: tuple[int, ...]
    values: int
    sample: list[tuple[int, bytes]]  # float32 values, each run with its place in the tensor's sample
    sums: dict[str, int]


class Shards(NamedTuple):
    """One rank's result: a few kB for each tensor."""

    trained: dict[str, _Share]
    frozen: dict[str, _Share]
    finite: bool
    buffers: Mapping[str, _Share] = {}


def read_shards(model: Any, *, with_frozen: bool = False, is_trained: Callable[[Any], bool] = _HAS_GRAD) -> Shards:
    """Of a torch module under FSDP 1 or 2, tensor parallelism or DeepSpeed, or under none of them."""
    held = {each.name: each for each in _held_by(model)}.values()
    trained = [each for each in held if is_trained(each.parameter)]
    # bitsandbytes packs 4-bit values into floats, so that they can be sharded.
    frozen = [each for each in held if not (is_trained(each.parameter) or hasattr(each.parameter, "quant_state"))]
    return Shards(
        {each.name: _share(each) for each in trained},
        {each.name: _share(each) for each in frozen if with_frozen},
        all(state_dicts.is_finite(each.local) for each in trained),
        {name: _share(_Held(name, each, *_shard_of(each))) for name, each in saved_buffers(model).items()},
    )


def join_shards(ranks: Sequence[Shards]) -> Fingerprint:
    buffers = {name for rank in ranks for name in rank.buffers}
    every, hashed = _joined([{**rank.trained, **rank.buffers} for rank in ranks], buffers)
    trained = [(name, sorted(every[name].sums.items())) for name in sorted(every.keys() - buffers)]
    whole = hashlib.sha256(repr(trained).encode())
    frozen = _joined([rank.frozen for rank in ranks])[1]
    return Fingerprint(f"checksums:{whole.hexdigest()}", all(rank.finite for rank in ranks), hashed, frozen)


def gather_shards(model: Any, *, with_frozen: bool = False) -> Fingerprint:
    """What `Recorder.publish` takes as `weights=` for a sharded torch module. Call it in every process.

    Only hashes travel. `with_frozen` also hashes the base model under a LoRA, which is needed once.
    """
    own, distributed = read_shards(model, with_frozen=with_frozen), sys.modules["torch"].distributed
    ranks = [own]
    if distributed.is_initialized():
        ranks *= distributed.get_world_size()
        distributed.all_gather_object(ranks, own)
    return join_shards(ranks)


def _held_by(model: Any) -> Iterator[_Held]:
    for prefix, module in model.named_modules():
        # After a forward pass alone, FSDP 2 leaves a gathered copy, often in 16 bits, in the place of some shards.
        if hasattr(type(module), "_get_fsdp_state"):
            module.reshard()
        elif (flat := getattr(vars(module).get("_handle"), "flat_param", None)) is not None:
            yield from _in_flat_parameter(f"{prefix}." if prefix else "", flat)
    for name, parameter in model.named_parameters():
        if not (hasattr(parameter, "_fsdp_flattened") or hasattr(parameter, "_is_flat_param")):
            yield _Held(_WRAPPERS.sub("", name), parameter, *_shard_of(parameter))


def _in_flat_parameter(prefix: str, flat: Any) -> Iterator[_Held]:
    """FSDP 1 joins a module's parameters, and cuts that into equal parts."""
    shard = getattr(flat, "_local_shard", flat).detach()
    parameters = flat._params or [flat] * len(flat._fqns)
    for name, parameter, shape, part in zip(flat._fqns, parameters, flat._shapes, flat._shard_param_infos, strict=True):
        local = shard[part.offset_in_shard :][: part.numel_in_shard or 0]
        yield _Held(_WRAPPERS.sub("", prefix + name), parameter, tuple(shape), local, part.intra_param_start_idx or 0)


def _shard_of(parameter: Any) -> tuple[tuple[int, ...], Any, int | list[Any]]:
    torch, shape = sys.modules["torch"], tuple(parameter.shape)
    if hasattr(parameter, "ds_tensor"):  # ZeRO-3 cuts each parameter into equal parts, and pads the last.
        start = torch.distributed.get_rank(parameter.ds_process_group) * parameter.ds_tensor.ds_numel
        return tuple(parameter.ds_shape), parameter.ds_tensor.detach()[: max(parameter.ds_numel - start, 0)], start
    if not hasattr(parameter, "placements"):
        return shape, parameter.detach(), 0
    # The indices along each axis are cut just as the DTensor was.
    mesh, indices = parameter.device_mesh, [torch.arange(size, device="cpu") for size in shape]
    for axis, (placement, rank) in enumerate(zip(parameter.placements, mesh.get_coordinate() or (), strict=False)):
        if hasattr(placement, "dim"):
            along = indices[placement.dim].reshape([1] * placement.dim + [-1])
            parts, _ = placement._split_tensor(along, mesh.size(axis), with_padding=False)
            indices[placement.dim] = parts[rank].reshape(-1)
    return shape, parameter.detach().to_local(), indices or 0


def _share(held: _Held) -> _Share:
    wanted, sample = stretches(math.prod(held.shape)), []

    def sampling(start: int, flat: Any) -> tuple[int, Any]:
        for number, (begins, count) in enumerate(wanted):
            first, end = max(begins, start), min(begins + count, start + len(flat))
            if first < end:
                values = flat[first - start : end - start].float().cpu().numpy()
                sample.append((number * count + first - begins, values.tobytes()))
        return start, flat

    sums = _sums(held.local.dtype, (sampling(start, as_real(flat)) for start, flat in held.runs()))
    place = [held.place] if isinstance(held.place, int) else [int(each[:1].sum()) for each in held.place]
    return _Share(str(held.local.dtype), held.shape, tuple(place), held.local.numel(), sample, sums)


def _joined(
    ranks: Sequence[Mapping[str, _Share]], buffers: Collection[str] = ()
) -> tuple[dict[str, Sampled], dict[str, Sampled]]:
    """All tensors, and those that the policy may act with."""
    shares: dict[str, list[_Share]] = defaultdict(list)
    for rank in ranks:
        for name, share in rank.items():
            shares[name].append(share)
    every = {name: _whole(name, own) for name, own in shares.items()}
    wanted = to_hash({name: (name, own[0].dtype, own[0].shape) for name, own in shares.items()}, buffers)
    return every, {name: every[name]._replace(is_learned=it, tied_to=name) for name, it in wanted.items()}


def _whole(name: str, shares: Sequence[_Share]) -> Sampled:
    import numpy as np

    size = math.prod(shares[0].shape)
    distinct = {each.place: each for each in reversed(shares) if each.values}.values()
    bits = np.zeros(sum(count for _, count in stretches(size)), "<u4")
    for at, values in (run for each in distinct for run in each.sample):
        bits[at : at + len(values) // 4] |= np.frombuffer(values, "<u4")
    if sum(each.values for each in distinct) != size:
        warnings.warn(
            "rl-gate cannot hash this model, as its shards do not add up to whole tensors, so its checkpoints will not "
            "pass. Keep the parameters in memory, under FSDP or DeepSpeed.",
            stacklevel=2,
        )
        return Sampled(TensorHash(str(size), "").named(name), bits.tobytes())
    sums = {kind: sum(each.sums[kind] for each in distinct) % checksums.MODULUS for kind in shares[0].sums}
    return sampled(size, bits.view("<f4"), name).summed(sums)
