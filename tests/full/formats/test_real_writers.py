"""The readers, on files that torch and Stable-Baselines3 really wrote."""

import argparse
import http
import json

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.monitor import Monitor, load_results
from stable_baselines3.common.vec_env import DummyVecEnv, VecMonitor

from support.foreign import queued, read, slime_dump

WAYS = {
    "zip": {},
    "protocol 5": {"pickle_protocol": 5},
    "legacy": {"_use_new_zipfile_serialization": False},
    "legacy, protocol 4": {"_use_new_zipfile_serialization": False, "pickle_protocol": 4},
}


def baggage():
    return {
        "log_probs": torch.zeros(9, dtype=torch.bfloat16),
        "experts": np.ones((40, 4, 2), np.int32),
        "module": torch.nn.Linear(2, 2),
        "weights": torch.nn.Linear(2, 2).state_dict(),
        "others": [
            argparse.Namespace(lr=1),
            {1, 2},
            http.HTTPMethod.GET,
            torch.Size([1]),
            b"\xff" * 999,
            torch.float16,
        ],
    }


@pytest.mark.parametrize("options", WAYS.values(), ids=WAYS)
def test_completed_groups_saved_by_torch(tmp_path, options):
    group = [queued(np.float32(0.5), np.True_) | baggage(), [queued(np.int64(2))] * 2, queued(torch.tensor(1.0))]
    torch.save(
        {"config": {"n_samples_per_prompt": np.int64(3)}, "completed_groups": [group]}, tmp_path / "g.pt", **options
    )
    found = read(tmp_path, "completed-groups")
    assert found.column("reward") == [0.5, 2, "<a torch tensor>"]
    assert (found.header["group_size"], found.column("success"), found.flaws) == (3, [True, False, False], [])


@pytest.mark.parametrize("options", WAYS.values(), ids=WAYS)
def test_slime_dumps_saved_by_torch(tmp_path, options):
    for rollout in range(3):
        dump = slime_dump(rollout)
        dump["samples"] = [saved | baggage() for saved in dump["samples"]]
        torch.save(dump, tmp_path / f"{rollout}.pt", **options)
    torch.save(torch.nn.Linear(2, 2).state_dict(), tmp_path / "100.pt", **options)
    found = read(tmp_path, "slime")
    assert (found.column("reward"), found.flaws) == ([0, 1] * 6, [])


def test_a_dump_saved_without_checksums(tmp_path):
    torch.serialization.set_crc32_options(False)
    try:
        torch.save(slime_dump(0), tmp_path / "0.pt")
    finally:
        torch.serialization.set_crc32_options(True)
    assert read(tmp_path, "slime").column("reward") == [0, 1, 0, 1]


@pytest.mark.parametrize("one_file", [False, True], ids=["Monitor", "VecMonitor"])
def test_a_ppo_run_reads_as_stable_baselines_reads_it(tmp_path, one_file):
    if one_file:
        env = VecMonitor(DummyVecEnv([lambda: gym.make("CartPole-v1")] * 3), str(tmp_path))
    else:
        env = make_vec_env("CartPole-v1", 3, seed=0, monitor_dir=str(tmp_path))
    callback = EvalCallback(make_vec_env("CartPole-v1"), eval_freq=100, n_eval_episodes=3, log_path=tmp_path, verbose=0)
    PPO("MlpPolicy", env, n_steps=128, n_epochs=1, seed=0, device="cpu").learn(768, callback)
    env.close()
    found, episodes = read(tmp_path, "sb3"), load_results(str(tmp_path))
    assert sorted(found.column("reward", "train")) == sorted(episodes["r"])
    assert sum(found.column("length", "train")) == episodes["l"].sum()
    assert found.column("reward", "eval") == np.load(tmp_path / "evaluations.npz")["results"].ravel().tolist()
    assert (found.column("policy_version", "eval"), found.flaws) == ([300] * 3 + [600] * 3, [])


class Scripted(gym.Env):
    """One step to an episode, with an info value that takes several lines in a CSV file."""

    observation_space = action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, action, True, False, {"is_success": np.float32(action > 1), "board": json.dumps([1, "a"], indent=1)}


def test_a_resumed_monitor_with_info_keywords_keeps_its_order(tmp_path):
    for rewards, fresh in [([1.0, 2.0], True), ([3.0, float("nan")], False)]:
        env = Monitor(Scripted(), str(tmp_path), info_keywords=("is_success", "board"), override_existing=fresh)
        for reward in rewards:
            env.reset()
            env.step(reward)
        env.close()
    found = read(tmp_path, "sb3")
    assert repr(found.column("reward")) == "[1.0, 2.0, 3.0, nan]"
    assert (found.column("success"), found.flaws) == ([False, True, True, False], [])
