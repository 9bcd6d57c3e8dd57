"""The readers, on files that the trackers' own writers make offline."""

import math
import os
import subprocess
import sys

import numpy as np
import pytest

from rl_gate_adapters.logs import mlflow, tensorboard, wandb
from support.command import rl_gate
from support.trackers import read, runs_at

OFFLINE = {
    "WANDB_MODE": "offline",
    "WANDB_ERROR_REPORTING": "false",
    "WANDB_BASE_URL": "http://127.0.0.1:9",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_ALLOW_FILE_STORE": "true",
    "DO_NOT_TRACK": "1",
}
STEPS = list(range(1, 41))
REWARDS = [(step, step / 64) for step in STEPS]

TENSORBOARD = """
import time, torch
from torch.utils.tensorboard import SummaryWriter
from tensorboard.summary import Writer

def train(writer, steps):
    for step in steps:
        writer.add_scalar("train/reward", step / 64, step)
        writer.add_scalar("train/kl", float("nan") if step == 7 else 0.1, step, new_style=True, double_precision=True)

with SummaryWriter("torch") as writer:
    train(writer, range(1, 31))
    writer.add_text("config", "text")
    writer.add_histogram("weights", torch.arange(9.0), 1)
    writer.add_scalars("rewards/parts", {"format": 0.5, "correct": 0.25}, 30)
with SummaryWriter("torch", purge_step=21) as writer:
    train(writer, range(21, 41))
    writer.add_hparams({"lr": 0.1}, {"train/reward": 9.0})
with SummaryWriter("torch/eval") as writer:
    writer.add_scalar("reward", 0.75, 40)
writer = Writer("native")
for step in range(1, 41):
    writer.add_scalar("train/reward", step / 64, step)
writer.close()
"""
WANDB = """
import time, wandb

def train(steps, exit_code, **options):
    run = wandb.init(settings=wandb.Settings(x_disable_stats=True, x_disable_meta=True, console="off"), **options)
    run.define_metric("*", step_metric="train/global_step")
    for step in steps:
        run.log({"profiling/generate": 1.5, "text": "x" * (70_000 if step == 3 else 900)})
        run.log({"train/reward": step / 64, "train/global_step": step, "kl": float("nan"), "parts": {"format": 0.5}})
    run.log({"spread": wandb.Histogram([1, 2, 3]), "table": wandb.Table(columns=["a"], data=[[1]])})
    run.finish(exit_code)

train(range(1, 31), 1, id="resumed", name="grpo")
time.sleep(1)  # A folder is named by the second.
train(range(21, 41), 0, id="resumed", name="grpo", resume="allow")
train(range(1, 3), 1, id="crashed")
"""
MLFLOW = """
from mlflow import MlflowClient
from mlflow.entities import Metric

for store in ("sqlite:///mlflow.db", "mlruns"):
    client = MlflowClient(store)
    kept, dropped = client.create_experiment("kept"), client.create_experiment("dropped")
    for name, experiment in dict(healthy=kept, killed=kept, deleted=kept, orphan=dropped).items():
        run = client.create_run(experiment, run_name=name).info.run_id
        client.log_batch(run, [Metric("train/reward", step / 64, 1_700_000_000_000, step) for step in range(1, 41)])
        if name == "killed":
            for step, value in enumerate(["nan", "inf", "-inf", "0"]):
                client.log_metric(run, "kl", float(value), step=step)
        client.set_terminated(run, "KILLED" if name == "killed" else "FINISHED")
        if name == "deleted":
            client.delete_run(run)
    client.delete_experiment(dropped)
"""


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder, home = tmp_path_factory.mktemp("trackers"), tmp_path_factory.mktemp("home")
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("WANDB_", "MLFLOW_"))}
    for script in (TENSORBOARD, WANDB, MLFLOW):
        subprocess.run([sys.executable, "-c", script], cwd=folder, env=inherited | OFFLINE | {"HOME": home}, check=True)
    return folder


def test_torchs_summary_writer_with_a_restart_and_subfolders(written):
    found = read(tensorboard, written / "torch")
    assert found.series("train/reward") == REWARDS[:30] + REWARDS[20:]
    np.testing.assert_array_equal(found.series("train/kl")[5:7], [(6, 0.1), (7, math.nan)])
    assert found.series("rewards/parts/format") == [(30, 0.5)]
    assert found.series("eval/reward") == [(40, 0.75)]
    assert found.flaws == []


def test_tensorboards_own_writer_of_scalar_tensors(written):
    assert read(tensorboard, written / "native").series("train/reward") == REWARDS


def test_a_resumed_wandb_run(written):
    found = read(wandb, written / "wandb", "grpo (resumed)")
    assert found.series("train/reward") == REWARDS[:30] + REWARDS[20:]
    assert math.isnan(found.series("kl")[0][1])
    keys = {key for row in found.rows for key in row.values if not key.startswith("_")}
    assert keys == {"train/reward", "train/global_step", "kl", "parts.format", "profiling/generate"}
    assert found.ending == "completed"
    assert found.flaws == []


def test_wandbs_latest_run_is_the_one_that_crashed(written):
    assert len(runs_at(wandb, written / "wandb")) == 2
    assert read(wandb, written / "wandb/latest-run").ending == "failed"


@pytest.mark.parametrize("store", ["mlflow.db", "mlruns"])
def test_an_mlflow_store(written, store):
    runs = {name.split()[0]: read(mlflow, written / store, name) for name in runs_at(mlflow, written / store)}
    assert {name: found.ending for name, found in runs.items()} == {"healthy": "completed", "killed": "interrupted"}
    assert runs["healthy"].series("train/reward") == REWARDS
    assert str(runs["killed"].series("kl")) == "[(0, nan), (1, inf), (2, -inf), (3, 0.0)]"
    assert runs["healthy"].flaws == []


@pytest.mark.parametrize(
    ("path", "flags"),
    [
        ("torch", []),
        ("native", []),
        ("wandb", ["--run", "grpo"]),
        ("mlflow.db", ["--run", "healthy"]),
        ("mlruns", ["--run", "healthy"]),
    ],
)
def test_the_judge_finds_the_same_rewards_in_each(written, path, flags):
    stats = rl_gate("judge", written / path, "--accept-metrics", "--json", *flags).json()["stats"]
    assert stats["rounds"] == len(STEPS)
    assert stats["reward_mean"] == pytest.approx(np.mean([reward for _, reward in REWARDS]))
