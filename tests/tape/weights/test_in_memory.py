"""Shards that cannot be hashed as whole tensors. Real ones are in tests/full/judge/test_fsdp_shards.py."""

from types import SimpleNamespace

import pytest

from rl_gate_tape import InputError, Recorder
from rl_gate_tape.weights.in_memory import Shards, _Share, join_shards


def test_a_sharded_state_dict_is_refused_with_the_remedy(tmp_path):
    with Recorder(tmp_path / "run.jsonl") as tape, pytest.raises(InputError, match="gather_shards"):
        tape.publish(0, weights={"w": SimpleNamespace(shape=(4,), placements=())})


def test_shards_that_lack_values_give_a_hash_that_no_save_has():
    half = _Share("float32", (4,), (0,), 2, [(0, bytes(8))], {"float32": 0})
    with pytest.warns(UserWarning, match="do not add up"):
        hashed = join_shards([Shards({"w": half}, {}, True)] * 2).tensors["w"].hash
    assert not hashed.has_values_of(hashed)
