"""What a run's settings say of its plan and its keys, and how little a tracker's own ending says."""

import json
import math
import sqlite3
from contextlib import closing

import pytest

import rl_gate
from support import trackers
from support.logs import as_jsonl, save, steps
from support.runs import blocking
from support.trackers import RUN_ID, WANDB_FILE, configured, defined_metric, exited, history, wandb_file


def nested(name, value):
    for part in reversed(name.split("/")):
        value = {part: value}
    return value


def in_wandb(folder, rows, settings, end=(0,)):
    records = [configured(nested(name, value)) for name, value in settings.items()]
    records += [history(step, row) for step, row in enumerate(rows, 1)]
    return save(folder, WANDB_FILE, wandb_file(*records, *map(exited, end)))


def metrics_of(rows):
    return [(key, value, step, step) for step, row in enumerate(rows, 1) for key, value in row.items()]


def in_mlflow_files(folder, rows, settings):
    for name, value in settings.items():
        save(folder, f"0/{RUN_ID}/params/{name}", str(value))
    return trackers.mlflow_files(folder, metrics_of(rows))


def in_mlflow_database(folder, rows, settings):
    path = trackers.mlflow_database(folder / "mlflow.db", metrics_of(rows))
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("CREATE TABLE params (key VARCHAR(250), value VARCHAR(8000), run_uuid VARCHAR(32))")
        database.executemany("INSERT INTO params VALUES (?, ?, ?)", [(k, str(v), RUN_ID) for k, v in settings.items()])
    return path


def rewards(key, **more):
    return [{key: row["reward"]} | {name: of(row["step"]) for name, of in more.items()} for row in steps(40)]


def judge(path):
    return rl_gate.judge(path, accept_metrics=True)


@pytest.mark.parametrize("write", [in_wandb, in_mlflow_files, in_mlflow_database])
@pytest.mark.parametrize(("planned", "status"), [(40, "pass"), (300, "inconclusive"), (None, "warn")])
def test_a_tracker_that_was_closed_is_held_to_the_plan(tmp_path, write, planned, status):
    settings = {"actor_rollout_ref/actor/optim/total_training_steps": planned, "trainer/total_training_steps": None}
    assert judge(write(tmp_path, rewards("critic/score/mean"), settings)).check("finished").status == status


@pytest.mark.parametrize(
    ("reward", "plan"),
    [
        ("critic/score/mean", "trainer/total_training_steps"),
        ("critic/score/mean", "worker/actor/optim/training_steps"),
        ("critic/score/mean", "max_steps"),
        ("rollout/raw_reward", "num_rollout"),
        ("train/reward", "grpo/max_num_steps"),
        ("reward/avg_raw_reward", "trainer/max_training_steps"),
        ("train/agg/all/a/reward/mean", "max_steps"),
        ("ppo_actor/task_reward/avg", "total_train_steps"),
        ("charts/episodic_return", "total_timesteps"),
        ("scores", "num_training_steps"),
        ("reward/evaluate_response/avg_total_reward", "trainer/training/steps"),
        ("Train/mean_reward", "train_cfg/max_iterations"),
    ],
)
def test_each_engines_plan_is_found(tmp_path, reward, plan):
    for planned, status in ((40, "pass"), (60, "inconclusive")):
        assert judge(in_wandb(tmp_path, rewards(reward), {plan: planned})).check("finished").status == status


SKY = "reward/avg_raw_reward"
BY_UPDATES = {"trainer/v1/trainer_mode": "async", "trainer/v1/async/parameter_sync_step": 4}


@pytest.mark.parametrize(
    ("rows", "settings", "status"),
    [
        (rewards(SKY, **{"trainer/epoch": lambda step: (step - 1) // 20}), {"trainer/epochs": 2}, "pass"),
        (rewards(SKY, **{"trainer/epoch": lambda step: (step - 1) // 30}), {"trainer/epochs": 2}, "inconclusive"),
        (rewards(SKY, **{"trainer/epoch": lambda step: 0}), {"trainer/epochs": 2}, "inconclusive"),
        (rewards(SKY, **{"trainer/epoch": lambda step: 0}), {"trainer/epochs": 1}, "warn"),
        (rewards("reward", epoch=lambda step: step / 20), {"num_train_epochs": 2, "max_steps": -1}, "pass"),
        (rewards("reward", epoch=lambda step: step / 20), {"num_train_epochs": 3, "max_steps": -1}, "inconclusive"),
        (rewards("reward"), {"num_generations": 8, "max_steps": 90}, "inconclusive"),
        (rewards("reward"), {"max_steps": 1000}, "inconclusive"),
        (rewards("reward"), {"max_steps": 1000, "num_episodes": 40}, "warn"),  # It may be the length of an episode.
        (rewards("train/reward"), {"grpo/max_num_steps": 1_000_000}, "warn"),
        (
            rewards("critic/score/mean"),
            BY_UPDATES | {"actor_rollout_ref/actor/optim/total_training_steps": 160},
            "pass",
        ),
    ],
)
def test_plans_that_are_not_in_steps(tmp_path, rows, settings, status):
    assert judge(in_wandb(tmp_path, rows, settings)).check("finished").status == status


@pytest.mark.parametrize(("end", "status"), [((), "pass"), ((1,), "fail")])
def test_a_plan_that_was_met_needs_no_exit_code_and_does_not_undo_a_bad_one(tmp_path, end, status):
    log = in_wandb(tmp_path, rewards("rollout/raw_reward"), {"num_rollout": 40}, end)
    assert judge(log).check("finished").status == status


@pytest.mark.parametrize(
    ("log", "reward", "file", "settings", "status"),
    [
        ("experiment_log", "critic/score/mean", "experiment_config", {"trainer": {"max_steps": 90}}, "inconclusive"),
        ("experiment_log", "critic/score/mean", "experiment_config", [1], "warn"),
        ("metrics", "train/agg/all/a/reward/mean", "configs/orchestrator", {"max_steps": 90}, "inconclusive"),
    ],
)
def test_a_plan_can_be_in_a_file_beside_the_log(tmp_path, log, reward, file, settings, status):
    save(tmp_path, f"{file}.json", json.dumps(settings))
    rows = [{"step": step} | row for step, row in enumerate(rewards(reward), 1)]
    assert judge(save(tmp_path, f"{log}.jsonl", as_jsonl(rows))).check("finished").status == status


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"scale_rewards": "group"}, ("pass", "fail")),
        ({"scale_rewards": "batch", "dynamic_sample": False}, ("pass", "fail")),
        ({"scale_rewards": "batch"}, ("not_checked", "pass")),
        ({"multi_objective_aggregation": "normalize_then_sum"}, ("not_checked", "pass")),
    ],
)
def test_trls_flat_share_can_be_of_the_batch(tmp_path, settings, expected):
    rows = rewards(
        "reward", frac_reward_zero_std=lambda _: 0.25, reward_std=lambda _: 0.4, grad_norm=lambda step: step % 3
    )
    verdict = judge(in_wandb(tmp_path, rows, settings))
    assert (verdict.check("signal-alive").status, verdict.check("updates-applied").status) == expected


@pytest.mark.parametrize(
    ("last_reward", "last_norm", "expected"),
    [
        (40, 40, {}),
        (38, 40, {}),
        (25, 40, {"complete": "fail"}),
        (40, 39, {"metrics-finite": "fail"}),
        (40, 35, {"metrics-finite": "fail"}),
    ],
)
def test_a_sampler_and_a_trainer_that_each_write_a_file_are_held_to_each_other(
    tmp_path, last_reward, last_norm, expected
):
    sampler = rewards("train/agg/all/a/reward/mean")[:last_reward]
    trainer = [{"optim/lr": 1e-6} | ({"optim/grad_norm": step} if step <= last_norm else {}) for step in range(1, 41)]
    for number, rows in enumerate([sampler, trainer]):
        logged = [history(step, row) for step, row in enumerate(rows, 1)]
        save(tmp_path, f"run-20250101_12000{number}-abc/run-abc.wandb", wandb_file(*logged, exited(0)))
    assert blocking(judge(tmp_path)) == expected


def test_an_update_may_be_logged_under_the_step_that_it_leads_to(tmp_path):
    rows = []
    for step, row in enumerate(rewards("train/reward")):
        rows += [row | {"training_step": step}, {"loss/train": step % 7, "training_step": step + 1}]
    logged = [history(step, row) for step, row in enumerate(rows)]
    content = wandb_file(defined_metric("*", "training_step"), *logged, exited(0))
    assert blocking(judge(save(tmp_path, WANDB_FILE, content))) == {}


def slime_in_wandb(folder, launches, loss):
    """Each launch has a driver, a rollout manager and a trainer, and a rollout gives four updates."""
    axes = [defined_metric(f"{name}/*", f"{name}/step") for name in ("train", "rollout", "eval")]
    for number, rollouts in enumerate(launches):
        manager, trainer = [], []
        for step in rollouts:
            at, reward = {"_timestamp": 1000 * number + step}, steps(40)[step]["reward"]
            trainer.append(at | {"rollout/raw_reward": reward, "rollout/step": step})
            updates = ({"train/loss": loss(each), "train/step": each} for each in range(4 * step, 4 * step + 4))
            trainer += [at | each for each in updates]
            manager += [{"_timestamp": at["_timestamp"] + 0.5, "eval/sums": reward, "eval/step": step}] * (
                step % 5 == 4
            )
        for process, rows in enumerate([[], manager, trainer]):
            logged = [history(step, row) for step, row in enumerate(rows)]
            content = wandb_file(configured({"num_rollout": 40}), *axes, *logged, *[exited(0)] * (process < 2))
            save(folder, f"run-20250101_120{number}0{process}-abc/run-abc.wandb", content)
    return judge(folder)


@pytest.mark.parametrize("launches", [[range(40)], [range(28), range(20, 40)]])
def test_slimes_updates_belong_to_the_rollout_before_them(tmp_path, launches):
    healthy = slime_in_wandb(tmp_path, launches, lambda update: update % 7 / 100)
    assert (blocking(healthy), healthy.stats.rounds) == ({}, 40)
    broken = slime_in_wandb(tmp_path, launches, lambda update: math.nan if update == 141 else update % 7 / 100)
    assert [each.rounds for each in broken.check("metrics-finite").findings] == [(35, 35)]
    assert not broken.passed
