import os

import pytest
import torch

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)


@pytest.fixture
def tape(tmp_path):
    return tmp_path / "run.jsonl"
