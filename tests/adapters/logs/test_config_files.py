"""A run is held to the plan in its own config file."""

import json

import pytest

import rl_gate
from support import tables
from support.foreign import monitor
from support.logs import as_jsonl, as_verl_console, save, steps
from support.runs import blocking

SHORT = {"finished": "inconclusive"}


def judge(path, **flags):
    return rl_gate.judge(path, accept_metrics=True, **flags)


@pytest.mark.parametrize(
    ("log", "name", "text"),
    [
        ("metrics.jsonl", "config.json", '{"max_steps": 100, "lr": 1e-6}'),
        ("metrics.jsonl", "args.json", '{"total_steps": "100", "max_steps": -1, "warmup_steps": 60}'),
        ("metrics.jsonl", "hparams.yaml", "out: !!python/object/apply:pathlib.PosixPath [a]\nn_grpo_steps: 100"),
        ("metrics.jsonl", ".hydra/config.yaml", "env:\n  max_steps: 60\ntrainer:\n  num_iterations: 100"),
        ("metrics.jsonl", "config.toml", "[train]\nmax_steps = 100\nearly_stopping = false\nppo_epochs = 4"),
        ("metrics.jsonl", "wandb/latest-run/files/config.yaml", "max_steps:\n  desc: null\n  value: 100"),
        ("metrics.jsonl", "dapo_config_v2.json", '{"max_iter": 100, "step": 60}'),
        ("a [b]/metrics.jsonl", "a [b]/grpo.yaml", "max_steps: 100"),
        ("logs/metrics.jsonl", "train_config.yml", "training:\n  steps: 100\nmax_steps: 8"),
    ],
)
def test_a_killed_run_is_short_of_its_config(tmp_path, log, name, text):
    save(tmp_path, name, text)
    path = save(tmp_path, log, as_jsonl(steps(60)))
    assert blocking(judge(tmp_path)) == blocking(verdict := judge(path)) == SHORT
    assert verdict.check("finished").summary == "the log stops at step 60 of the 100 planned"
    assert name[-20:] in (notes := " ".join(judge(tmp_path).evidence.notes)) and "Not read" not in notes
    assert judge(path, policy=save(tmp_path, "policy.toml", "[checks.finished]\nstopped_at = 60")).passed
    assert judge(save(tmp_path, log, as_jsonl(steps(100)))).check("finished").status == "pass"


def with_epochs(length):
    return [row | {"epoch": (row["step"] - 1) // length} for row in steps(60)]


PLAIN = [{"step": row["step"], "mean_reward": row["reward"]} for row in steps(60)]
EPISODES = [{"episode": row["step"], "return": row["reward"]} for row in steps(60)]


@pytest.mark.parametrize(
    ("rows", "config", "status"),
    [
        (PLAIN, {"max_steps": -1}, "warn"),
        (PLAIN, {"max-steps": "1_000", "num_train_epochs": 3}, "inconclusive"),
        ([row | {"step": row["step"] - 10} for row in steps(10, every=10)], {"max_steps": 100}, "pass"),
        (steps(9, every=10), {"max_steps": 100}, "inconclusive"),
        (PLAIN, {"max_steps": 20}, "warn"),
        (PLAIN, {"max_steps": 1_000_000}, "warn"),
        (PLAIN, {"env": {"max_steps": 500}, "sft": {"max_steps": 500}, "max_episode_steps": 500}, "warn"),
        (PLAIN, {"max_steps": 500, "epochs": 1}, "warn"),
        (PLAIN, {"max_steps": 500, "early_stopping": {"patience": 3}}, "warn"),
        (PLAIN, {"max_steps": 500, "num_iterations": 60}, "pass"),
        (PLAIN, {"num_steps": 2048, "total_timesteps": 122_880}, "warn"),
        (steps(60, every=2048), {"n_steps": 2048, "total_timesteps": 122_880}, "pass"),
        (steps(60, every=2048), {"n_steps": 2048, "total_timesteps": 500_000}, "inconclusive"),
        (steps(60, every=2048), {"n_epochs": 10, "total_timesteps": 500_000}, "inconclusive"),
        (EPISODES, {"max_steps": 500}, "warn"),
        (EPISODES, {"max_steps": 500, "num_episodes": 60}, "pass"),
        (EPISODES, {"max_steps": 60, "num_episodes": 100}, "inconclusive"),
        (with_epochs(30), {"max_steps": 500, "epochs": 2}, "warn"),
        (with_epochs(30), {"max_steps": 500, "epochs": 3}, "inconclusive"),
        (with_epochs(30), {"num_epochs": 3}, "inconclusive"),
    ],
)
def test_a_run_is_short_only_if_it_is_short_of_every_limit(tmp_path, rows, config, status):
    save(tmp_path, "config.json", json.dumps(config))
    assert judge(save(tmp_path, "metrics.jsonl", as_jsonl(rows))).check("finished").status == status


LAUGHS = "a0: &a0 {}\n" + "".join(
    f"a{n + 1}: &a{n + 1} {{{', '.join(f'k{k}: *a{n}' for k in range(30))}}}\n" for n in range(9)
)


@pytest.mark.parametrize(
    "text", ["", "[1]", "a: [", b"\xff\0", "? [a]\n: 1", "a: &a {b: *a}", "[" * 5000, LAUGHS], ids=len
)
def test_a_config_that_names_no_limit_gives_no_plan(tmp_path, text):
    for name in ("config.yaml", "config.json", "config.toml"):
        save(tmp_path, name, text)
    assert judge(save(tmp_path, "metrics.jsonl", as_jsonl(PLAIN))).check("finished").status == "warn"


@pytest.mark.parametrize(("planned", "status"), [(700, "inconclusive"), (60, "pass"), ("null", "warn")])
def test_verls_hydra_folder_holds_its_plan(tmp_path, planned, status):
    optim = "actor_rollout_ref:\n  actor:\n    optim:\n      total_training_steps: -1\n"
    save(tmp_path, ".hydra/config.yaml", f"{optim}trainer:\n  total_epochs: 1\n  total_training_steps: {planned}\n")
    save(tmp_path, "main_ppo.log", as_verl_console(steps(60)))
    assert judge(tmp_path).check("finished").status == status


def test_a_config_does_not_excuse_a_crash(tmp_path):
    save(tmp_path, "config.json", '{"max_steps": 60}')
    save(tmp_path, "metrics.jsonl", as_jsonl(PLAIN))
    save(tmp_path, "train.log", "Traceback (most recent call last):\n")
    assert blocking(judge(tmp_path)) == SHORT


@pytest.mark.parametrize(("printed", "expected"), [(60, SHORT), (30, {})])
def test_a_console_with_no_rewards_gives_the_plan_if_it_stops_where_the_log_does(tmp_path, printed, expected):
    save(tmp_path, "metrics.jsonl", as_jsonl(PLAIN))
    save(tmp_path, "train.log", "".join(f"step {row['step']}/100 | loss={row['loss']}\n" for row in steps(printed)))
    assert blocking(judge(tmp_path)) == expected


@pytest.mark.parametrize(("bars", "expected"), [(["60/100"], SHORT), (["60/60", "59/400"], {}), (["3/8"], {})])
def test_so_does_a_progress_bar(tmp_path, bars, expected):
    save(tmp_path, "metrics.jsonl", as_jsonl(PLAIN))
    save(tmp_path, "err.log", "".join(f"\rTraining: 60%|###  | {bar} [00:01<00:02]" for bar in bars))
    assert blocking(judge(tmp_path)) == expected


def test_a_table_is_held_to_its_config_too(tmp_path):
    tables.save(tmp_path, "rollouts.jsonl", rows := tables.answers())
    last, flags = rows[-1]["step"], {"skip": ["policy-updated"]}
    save(tmp_path, "config.json", json.dumps({"max_steps": last}))
    assert judge(tmp_path, **flags).passed
    save(tmp_path, "config.json", json.dumps({"max_steps": 2 * last}))
    assert blocking(judge(tmp_path, **flags)) == SHORT
    assert judge(tmp_path, policy=save(tmp_path, "p.toml", f"[checks.finished]\nstopped_at = {last}"), **flags).passed


@pytest.mark.parametrize(("enable", "shows_a_gain"), [("false", True), ("true", False)])
def test_verls_filter_keeps_training_from_showing_a_gain(tmp_path, enable, shows_a_gain):
    save(tmp_path, ".hydra/config.yaml", f"algorithm:\n  filter_groups:\n    enable: {enable}\n")
    save(tmp_path, "main_ppo.log", as_verl_console(steps()))
    assert (judge(tmp_path).check("improved").status == "pass") == shows_a_gain


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("config.json", '{"max_steps": 100,}', "not valid JSON at line 1"),
        ("grpo.yaml", "max_steps: 100\ntoken: [s3cret", "does not parse at line 2"),
        ("train.toml", "max_steps = 100\ntoken = s3cret", "does not parse at line 2"),
        ("args.json", '{"max_steps": 100}' + " " * (1 << 18), "over the limit of 256 KiB"),
    ],
    ids=["JSON", "YAML", "TOML", "too large"],
)
def test_a_plan_that_cannot_be_read_blocks_a_run_with_no_end(tmp_path, name, text, cause):
    save(tmp_path, name, text)
    save(tmp_path, "metrics.jsonl", as_jsonl(PLAIN))
    verdict = judge(tmp_path)
    assert blocking(verdict) == SHORT and cause in verdict.check("finished").summary
    assert b"s3cret" not in verdict.to_json()
    save(tmp_path, "metrics.jsonl", as_jsonl([*PLAIN, {"step": 60, "train_runtime": 5}]))
    assert judge(tmp_path).passed


@pytest.mark.parametrize(
    ("configs", "status"),
    [
        ({"env_config.json": 500, "sft.yaml": 500, "eval_args.json": 500}, "warn"),
        ({"a.yaml": 500, "b.yaml": 60, "c.yaml": 700}, "pass"),
        ({"a.yaml": 10, "b.yaml": 500}, "inconclusive"),
        ({"../../config.yaml": 100}, "inconclusive"),
        ({"../../config.yaml": 60, "../config.yaml": 100}, "inconclusive"),
        ({"../../../config.yaml": 100, "../../other/config.yaml": 100}, "warn"),
    ],
)
def test_the_nearest_configs_in_the_given_folder_count(tmp_path, monkeypatch, configs, status):
    save(tmp_path, "out/runs/1/metrics.jsonl", as_jsonl(PLAIN))
    for name, limit in configs.items():
        save(tmp_path, str((tmp_path / "out/runs/1" / name).resolve()), json.dumps({"max_steps": limit}))
    monkeypatch.chdir(tmp_path / "out")
    assert judge(tmp_path / "out").check("finished").status == judge(".").check("finished").status == status


IN_THE_ZOO = "!!python/object/apply:collections.OrderedDict\n- - - n_epochs\n    - 10\n  - - n_timesteps\n    - {}\n"


@pytest.mark.parametrize(
    ("configs", "expected"),
    [
        ({"config.json": '{"total_timesteps": 6015, "max_steps": 10}'}, {}),
        ({"config.json": '{"total_timesteps": 9000, "max_steps": 10}'}, SHORT),
        ({"Pong-v5/config.yml": IN_THE_ZOO.format(9e3)}, SHORT),
        ({"Pong-v5/config.yml": IN_THE_ZOO.format(9e3), "Pong-v5/args.yml": IN_THE_ZOO.format(6000)}, {}),
    ],
)
def test_monitors_are_held_to_their_config_too(tmp_path, configs, expected):
    save(tmp_path, "0.monitor.csv", monitor([(row["reward"], 10, row["step"]) for row in steps(600)]))
    for name, text in configs.items():
        save(tmp_path, name, text)
    assert blocking(judge(tmp_path, skip=["policy-updated"])) == expected
