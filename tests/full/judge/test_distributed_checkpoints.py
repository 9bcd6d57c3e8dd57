import pytest
import torch
from torch.distributed import checkpoint

import rl_gate
from support.weights import recorded


@pytest.mark.filterwarnings("ignore:torch.distributed is")
@pytest.mark.parametrize(("lost", "passes"), [(None, True), ("__0_1.distcp", False), (".metadata", False)])
def test_a_real_distributed_checkpoint_needs_all_its_files(tmp_path, lost, passes):
    out, state = tmp_path / "out", {"a": torch.ones(4), "b": torch.ones(4)}
    # With more threads than tensors, one file stays empty.
    checkpoint.save(state, storage_writer=checkpoint.FileSystemWriter(out, thread_count=3), no_dist=True)
    assert (out / "__0_2.distcp").stat().st_size == 0
    if lost:
        (out / lost).unlink()
    assert rl_gate.judge(recorded(tmp_path / "run.jsonl", out), checkpoint=out).passed is passes
