"""Small checkpoints."""

import json

import numpy as np
from safetensors.numpy import save

from rl_gate_tape import Recorder
from support.sealed import train


def tensors(named):
    return save({name: np.asarray(values, getattr(values, "dtype", np.float32)) for name, values in named.items()})


def index(weight_map):
    return json.dumps({"metadata": {}, "weight_map": weight_map}).encode()


def folder(path, files):
    for name, content in files.items():
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        (path / name).write_bytes(content)
    return path


def recorded(tape, checkpoint):
    """A healthy run whose Recorder saw this checkpoint."""
    with Recorder(tape, group_size=2) as recorder:
        train(recorder, range(4))
        recorder.checkpoint(checkpoint)
    return tape
