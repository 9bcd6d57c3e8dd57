"""TRL under FSDP in two processes, neither of which holds whole tensors."""

from pathlib import Path

import pytest

import rl_gate
from support.ranks import run_ranks
from support.recorded import events

KINDS = ["fsdp1", "fsdp2", "fsdp2-lora"]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sharded")
    for kind in KINDS:
        (folder / kind).mkdir()
    run_ranks(Path(__file__).parents[2] / "support/sharded_trl.py", folder, *KINDS)
    return folder


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("saved", "status"), [("final", "pass"), ("checkpoint-1", "pass"), ("earlier", "fail"), ("changed", "fail")]
)
def test_a_save_is_held_to_the_shards(runs, kind, saved, status):
    verdict = rl_gate.judge(runs / kind / "run.jsonl", checkpoint=runs / kind / saved)
    assert verdict.check("checkpoint-matches").status == status
    assert "holds the weights" not in str(verdict.not_established)


def test_the_base_model_under_a_lora_is_recorded(runs):
    assert events(runs / "fsdp2-lora/run.jsonl", "publication")[0]["frozen_hashes"]
