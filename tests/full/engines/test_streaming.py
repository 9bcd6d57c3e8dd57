"""Adapters given `server=`: what they write after training, or as the process dies, has to arrive too."""

import subprocess
import sys

import pytest

import rl_gate
from rl_gate_adapters.trl import record
from support.server import essence, new_token, open_database, serving
from support.tiny_trl import make_trainer

CRASHING_PPO = """
import sys
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import ConvertCallback
from rl_gate_adapters.sb3 import RecordCallback
from rl_gate_tape.recording import uploader

uploader._STALLED_SECONDS = uploader._CLOSE_SECONDS = 120  # as in support.server
tape, server, token = sys.argv[1:]
model = PPO("MlpPolicy", "CartPole-v1", n_steps=64, n_epochs=1, seed=0, device="cpu")
crash = ConvertCallback(lambda *_: 1 / (300 - model.num_timesteps))
model.learn(1000, callback=[RecordCallback(tape, round_steps=64, server=server, token=token), crash])
"""


@pytest.fixture
def server(tmp_path):
    database = open_database(tmp_path / "rl-gate.db")
    with serving(database, new_token(database)) as api:
        yield api


def test_a_model_saved_after_training_can_be_promoted_from_the_server(server, tape, tmp_path):
    trainer, final = make_trainer(tmp_path), tmp_path / "final"
    record(trainer, tape, server=server.url, token=server.token)
    trainer.train()
    trainer.save_model(str(final))
    assert server.tape("run") == tape.read_bytes()
    local = rl_gate.judge(tape).model_dump(mode="json", by_alias=True)
    tape.unlink()
    assert essence(server.judge("run")) == essence(local)
    assert server.command("status", "run", "--judge", "--checkpoint", final).code == 0


def test_a_crash_that_is_recorded_at_exit_reaches_the_server(server, tape):
    command = [sys.executable, "-c", CRASHING_PPO, tape, server.url, server.token]
    assert "ZeroDivisionError" in subprocess.run(command, capture_output=True, text=True).stderr
    assert server.tape("run") == tape.read_bytes()
    finished = next(check for check in server.judge("run")["checks"] if check["id"] == "finished")
    assert (finished["status"], "ZeroDivisionError" in finished["findings"][0]["message"]) == ("fail", True)
