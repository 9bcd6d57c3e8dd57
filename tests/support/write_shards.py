"""One rank of a job that saves a small model in each way that FSDP can: `write_shards.py FOLDER RANK RANKS`."""

import math
import os
import pickle
import sys
import warnings
from pathlib import Path

import torch
from torch import distributed
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, MixedPrecisionPolicy, StateDictType, fully_shard
from torch.distributed.fsdp.wrap import always_wrap_policy
from torch.distributed.tensor import Shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

from rl_gate_tape import gather_shards

PLAN = {"0": ColwiseParallel(), "1": RowwiseParallel()}
IN_16_BITS = MixedPrecisionPolicy(param_dtype=torch.bfloat16)


def model(change=0.0):
    """Its last layer has fewer rows than there are ranks. `change` is added to a value that the last rank holds."""
    torch.manual_seed(0)
    layers = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Linear(8, 1))
    layers[0].weight.data[-1, -1] += change
    return layers


def wide_model():
    """Its tensors are larger than their samples, and shards begin at odd places."""
    torch.manual_seed(0)
    layers = torch.nn.Sequential(
        torch.nn.Linear(68, 84), torch.nn.Linear(84, 44), torch.nn.Linear(44, 3, bias=False), torch.nn.Linear(3, 5)
    )
    layers[1].register_buffer("scales", torch.rand(44))
    layers[1].register_buffer("cache", torch.rand(44), persistent=False)
    return layers


def by_columns_if_even(parameter):
    return Shard(0 if parameter.shape[-1] % 4 else parameter.ndim - 1)


def evaluated(module):
    with torch.no_grad():
        module(torch.zeros(68))
    return module


def fsdp1(module, **options):
    wrapped = FullyShardedDataParallel(module, device_id=torch.device("cpu"), **options)
    with FullyShardedDataParallel.state_dict_type(wrapped, StateDictType.SHARDED_STATE_DICT):
        return wrapped.state_dict()


def main(folder, rank, ranks):
    distributed.init_process_group("gloo", init_method=f"file://{folder}/ranks", rank=rank, world_size=ranks)
    line = init_device_mesh("cpu", (ranks,), mesh_dim_names=("fsdp",))
    grid = init_device_mesh("cpu", (2, ranks // 2), mesh_dim_names=("copies", "fsdp"))
    kinds = {
        "fsdp2": lambda it: fully_shard(it, mesh=line).state_dict(),
        "fsdp2-bfloat16": lambda it: fully_shard(it.bfloat16(), mesh=line).state_dict(),
        "hybrid": lambda it: fully_shard(it, mesh=grid).state_dict(),
        "columns": lambda it: fully_shard(it, mesh=line, shard_placement_fn=lambda of: Shard(of.ndim - 1)).state_dict(),
        "fsdp1": lambda it: fsdp1(it, device_mesh=line),
        "fsdp1-no-mesh": fsdp1,
    }
    for kind, sharded in kinds.items():
        for name, change in {"first": 0.0, "moved": 1.0, "nan": math.nan}.items():
            (folder / kind / name).mkdir(parents=True, exist_ok=True)
            torch.save(sharded(model(change)), folder / kind / name / f"model_world_size_{ranks}_rank_{rank}.pt")
    in_memory = {
        "fsdp2": lambda it: fully_shard(it, mesh=line),
        "hybrid": lambda it: fully_shard(it, mesh=grid),
        "columns": lambda it: fully_shard(it, mesh=line, shard_placement_fn=by_columns_if_even),
        "tensor-parallel": lambda it: fully_shard(parallelize_module(it, grid["fsdp"], PLAN), mesh=grid["copies"]),
        "after-a-forward-pass": lambda it: evaluated(fully_shard(it, mesh=line, mp_policy=IN_16_BITS)),
        "fsdp1": lambda it: FullyShardedDataParallel(it, device_id=torch.device("cpu")),
        "fsdp1-own-parameters": lambda it: FullyShardedDataParallel(
            it, device_id=torch.device("cpu"), use_orig_params=True, auto_wrap_policy=always_wrap_policy
        ),
        "copies": lambda it: it,
    }
    hashed = {kind: gather_shards(sharded(wide_model())) for kind, sharded in in_memory.items()}
    if rank == 0:
        (folder / "hashed.pkl").write_bytes(pickle.dumps(hashed))
        torch.save(model().state_dict(), folder / "whole.pt")
    distributed.barrier()
    distributed.destroy_process_group()


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
    # A gloo thread that frees its last tensor while Python shuts down aborts the process, now and then.
    os._exit(0)
