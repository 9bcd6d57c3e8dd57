"""A wrong command line ends at once, before Ray starts. The quick suite has every rule; these show that they run."""

import pytest

from rl_gate_tape import Recorder
from support.recorded import blockers
from support.tiny_verl import console
from support.verl_runs import RECORD

slow = pytest.mark.slow
NO_VARIABLE = {"environment": {"VERL_USE_EXTERNAL_MODULES": "no_gpu"}}


@pytest.mark.parametrize(
    ("settings", "options", "message"),
    [
        (RECORD | {"trainer.v1.trainer_mode": "colocate_async"}, NO_VARIABLE, "trainer_mode=sync"),
        pytest.param({"+rlgate.path": "run.jsonl"}, {}, "add +rl_gate.path=", marks=slow),
        pytest.param(RECORD | {"+rl_gate.token": "s3cret"}, {}, "no token may be in it", marks=slow),
        pytest.param(RECORD, {"module": "own_launcher"}, "cannot record this launcher", marks=slow),
    ],
)
def test_it_is_refused_at_the_start(verl, tmp_path, settings, options, message):
    assert verl.run(tmp_path, settings, **options) == 1
    printed = console(tmp_path)
    assert message in printed
    assert "ray init" not in printed and "s3cret" not in printed
    assert not (tmp_path / "run.jsonl").exists()


@slow
@pytest.mark.parametrize("release", ["0.7.1", "0.8.0", None])
def test_a_launcher_with_neither_hydra_nor_the_variable_stops_and_fails_the_earlier_tape(verl, tmp_path, release):
    with Recorder(tmp_path / "run.jsonl") as tape, tape.round(0) as current:
        current.add_group([0.0, 1.0])
    assert verl.of_release(release).run(tmp_path, {}, module="no_hydra", **NO_VARIABLE) == 1
    assert "rl-gate: it cannot record this launcher" in console(tmp_path)
    assert blockers(tmp_path / "run.jsonl")["finished"] == "fail"


@slow
@pytest.mark.parametrize(
    ("mistake", "status"),
    [({"trainer.misspelt": 1}, "fail"), ({"actor_rollout_ref.actor.ppo_mini_batch_size": 10**6}, "inconclusive")],
    ids=["refused by Hydra", "refused by verl"],
)
def test_a_launch_that_verl_itself_refuses_blocks_the_earlier_tape(verl, tmp_path, mistake, status):
    with Recorder(tmp_path / "run.jsonl") as tape, tape.round(0) as current:
        current.add_group([0.0, 1.0])
    assert "finished" not in blockers(tmp_path / "run.jsonl")
    assert verl.run(tmp_path, RECORD | mistake) == 1
    assert blockers(tmp_path / "run.jsonl")["finished"] == status
