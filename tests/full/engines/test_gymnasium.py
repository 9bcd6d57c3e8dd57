import math
import pickle
import signal
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from hypothesis import given
from hypothesis import strategies as st

from rl_gate_adapters.gymnasium import record
from rl_gate_tape import InputError
from support.recorded import blockers, column, events, samples


class Countdown(gymnasium.Env):
    """Pays 0.5 a step for `length` steps. An even length ends in a success, and an odd one is truncated."""

    observation_space = action_space = gymnasium.spaces.Discrete(1)

    def __init__(self, length, pay=0.5):
        self.length, self.pay = length, pay

    def reset(self, *, seed=None, options=None):
        self.left = self.length
        return 0, {"is_success": self.length % 2 == 1}

    def step(self, action):
        self.left -= 1
        over, won = self.left == 0, self.length % 2 == 0
        return 0, self.pay, over and won, over and not won, {"is_success": over and won}


def outcomes(tape):
    return [(row["reward"], row["length"], row["success"], row["truncated"]) for row in samples(tape)]


def expected(length):
    return length / 2, length, length % 2 == 0, length % 2 == 1


def step_all(env, mode, steps):
    env.reset(seed=0)
    for _ in range(steps):
        _, _, terminated, truncated, _ = env.step(np.zeros(env.num_envs, dtype=int))
        if mode is AutoresetMode.DISABLED and (terminated | truncated).any():
            env.reset(options={"reset_mask": terminated | truncated})


def play(env, weights, episodes):
    """A loop whose "update" changes the weights after each episode."""
    for _ in range(episodes):
        env.reset(seed=int(weights["w"][0]))
        while not any(env.step(0)[2:4]):
            pass
        weights["w"] += 1


@given(lengths=st.lists(st.integers(1, 6), min_size=1, max_size=4), mode=st.sampled_from(AutoresetMode))
def test_every_autoreset_mode_gives_the_true_episodes(tmp_path_factory, lengths, mode):
    tape = tmp_path_factory.mktemp("vector") / "run.jsonl"
    envs = SyncVectorEnv([lambda length=length: Countdown(length) for length in lengths], autoreset_mode=mode)
    with record(envs, tape, success="is_success") as env:
        step_all(env, mode, 20)
    extra = mode is AutoresetMode.NEXT_STEP
    episodes = [expected(length) for length in lengths for _ in range((20 + extra) // (length + extra))]
    assert sorted(outcomes(tape)) == sorted(episodes)


def test_environments_in_other_processes_are_recorded(tape):
    env = record(AsyncVectorEnv([lambda: Countdown(2), lambda: Countdown(3)], autoreset_mode="SameStep"), tape)
    step_all(env, AutoresetMode.SAME_STEP, 4)
    env.close()
    assert outcomes(tape) == [expected(2), expected(3), expected(2)]


def test_returns_equal_gymnasiums_own_statistics(tape):
    env = gymnasium.wrappers.vector.RecordEpisodeStatistics(record(gymnasium.make_vec("CartPole-v1", 3), tape))
    step_all(env, AutoresetMode.NEXT_STEP, 100)
    env.close()
    assert len(env.return_queue) > 10
    assert column(samples(tape), "reward") == list(env.return_queue)
    assert column(samples(tape), "length") == list(env.length_queue)


def test_a_single_environment_that_resets_itself_has_no_extra_step(tape):
    with record(gymnasium.wrappers.Autoreset(Countdown(2)), tape) as env:
        env.reset()
        for _ in range(9):
            env.step(0)
    assert outcomes(tape) == [expected(2)] * 3


def test_an_episode_cut_off_by_the_loop_is_truncated(tape):
    with record(Countdown(10), tape) as env:
        for _ in range(2):
            env.reset()
            env.step(0)
    assert outcomes(tape) == [(0.5, 1, False, True)]


@pytest.mark.parametrize("pay", [math.nan, None, "1"])
def test_a_bad_reward_leaves_the_episode_unscored(tape, pay):
    with record(Countdown(2, pay), tape) as env:
        play(env, {"w": np.zeros(1)}, 1)
    assert [(row["reward"], row["status"]) for row in samples(tape)] == [(None, "error")]


def test_a_loop_that_updates_its_policy_passes_across_a_restart(tape, tmp_path):
    weights = {"w": np.zeros(1)}
    with pytest.raises(MemoryError), record(gymnasium.make("CartPole-v1"), tape, policy=weights.copy) as env:
        play(env, weights, 10)
        np.savez(tmp_path / "early.npz", **weights)
        version = env.checkpoint(tmp_path / "early.npz")
        play(env, weights, 5)
        raise MemoryError
    assert blockers(tape)["finished"] == "fail"

    weights = dict(np.load(tmp_path / "early.npz"))
    with record(gymnasium.make("CartPole-v1"), tape, policy=weights.copy, round_steps=20, resumed_from=version) as env:
        play(env, weights, 10)
    np.savez(tmp_path / "final.npz", **weights)
    env.checkpoint(tmp_path / "final.npz")
    assert len(events(tape, "round_end")) > 3
    assert blockers(tape, checkpoint=tmp_path / "final.npz") == {}


@pytest.mark.parametrize("where", ["single", "vector", "each of a vector"])
def test_a_policy_passes_only_with_the_statistics_that_scale_its_observations(tape, tmp_path, where):
    if where == "vector":
        scaled = inner = gymnasium.wrappers.vector.NormalizeObservation(gymnasium.make_vec("CartPole-v1"))
    else:
        scaled = gymnasium.wrappers.NormalizeObservation(gymnasium.make("CartPole-v1"))
        inner = scaled if where == "single" else SyncVectorEnv([lambda: scaled])
    weights, out = {"w": np.zeros(1)}, tmp_path / "out"
    with record(inner, tape, policy=weights.copy, round_steps=20) as env:
        for seed in range(4):
            env.reset(seed=seed)
            while not any(env.step(0 if where == "single" else np.zeros(1, int))[2:4]):
                pass
            weights["w"] += 1
    out.mkdir()
    np.savez(out / "policy.npz", **weights)
    env.checkpoint(out)
    assert blockers(tape, checkpoint=out) == {"checkpoint-matches": "inconclusive"}
    if where == "single":
        (out / "statistics.pkl").write_bytes(pickle.dumps(scaled.obs_rms))
    else:
        np.savez(out / "statistics.npz", mean=scaled.obs_rms.mean, var=scaled.obs_rms.var)
    env.checkpoint(out)
    assert blockers(tape, checkpoint=out) == {}


def test_a_policy_that_never_changes_fails(tape):
    with record(gymnasium.make("CartPole-v1"), tape, policy=lambda: {"w": np.zeros(1)}, round_steps=20) as env:
        play(env, {"w": np.zeros(1)}, 10)
    assert blockers(tape) == {"policy-updated": "fail"}


def test_an_environment_left_open_is_no_finished_run(tape):
    script = (
        "import sys, gymnasium; from rl_gate_adapters.gymnasium import record\n"
        "record(gymnasium.make_vec('CartPole-v1'), sys.argv[1])"
    )
    subprocess.run([sys.executable, "-c", script, tape], check=True)
    assert "call env.close()" in events(tape, "run_end")[0]["error_kind"]


def test_misuse_is_refused_with_the_remedy(tape):
    with pytest.raises(InputError, match="takes a Gymnasium Env or VectorEnv"):
        record("CartPole-v1", tape)
    with pytest.raises(InputError, match="a function that returns its current weights"):
        record(Countdown(1), tape, policy={"w": np.zeros(1)})
    with record(Countdown(1), tape) as env, pytest.raises(InputError, match="needs record"):
        env.checkpoint(tape)


def test_the_options_of_every_adapter_are_taken_although_an_episode_has_no_text(tape):
    with record(Countdown(2), tape, success=1, text=True, run_id="exp-7") as env:
        env.reset()
        env.step(0)
        env.step(0)
    [row] = samples(tape)
    assert (events(tape, "run_start")[0]["run_id"], row["success"], row.get("completion")) == ("exp-7", True, None)


class Flaky(gymnasium.Wrapper):
    def step(self, action):
        if action is None:
            raise ConnectionError("the simulator is down")
        return super().step(action)


@pytest.mark.parametrize(("goes_on", "status"), [(False, "failed"), (True, "completed")])
def test_a_step_that_raised_is_a_crash_unless_the_loop_goes_on(tape, goes_on, status):
    env = record(Flaky(gymnasium.make("CartPole-v1")), tape)
    env.reset(seed=0)
    with pytest.raises(ConnectionError):
        env.step(None)
    if goes_on:
        env.step(0)
    env.close()
    assert column(events(tape, "run_end"), "status") == [status]


def test_a_close_by_the_handler_of_a_signal_is_no_clean_end(tape):
    env = record(gymnasium.make("CartPole-v1"), tape)
    before = signal.signal(signal.SIGUSR1, lambda number, frame: env.close())
    try:
        signal.raise_signal(signal.SIGUSR1)
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert column(events(tape, "run_end"), "status") == ["interrupted"]


@pytest.mark.parametrize(
    ("make", "wrappers"), [(gymnasium.make, gymnasium.wrappers), (gymnasium.make_vec, gymnasium.wrappers.vector)]
)
def test_normalised_rewards_are_refused(tape, make, wrappers):
    with pytest.raises(InputError, match=r"Call record\(\) first"):
        record(wrappers.RecordEpisodeStatistics(wrappers.NormalizeReward(make("CartPole-v1"))), tape)
    wrappers.NormalizeReward(record(make("CartPole-v1"), tape)).close()
    assert column(events(tape, "run_end"), "status") == ["completed"]
