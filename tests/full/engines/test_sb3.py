import copy
import math
import pickle
import shutil
import subprocess
import sys
import zipfile

import gymnasium
import pytest
import torch
from gymnasium.wrappers import NormalizeObservation
from stable_baselines3 import A2C, DQN, PPO, SAC
from stable_baselines3.common.callbacks import (
    BaseCallback,
    CheckpointCallback,
    EvalCallback,
    StopTrainingOnMaxEpisodes,
    StopTrainingOnNoModelImprovement,
    StopTrainingOnRewardThreshold,
)
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecMonitor, VecNormalize

import rl_gate
from rl_gate_adapters.sb3 import RecordCallback
from rl_gate_tape import Recorder
from support import command
from support.recorded import blockers, column, events, samples
from support.runs import Run


def small():
    return {"seed": 0, "device": "cpu", "policy_kwargs": {"net_arch": [16]}}


def cartpoles():
    return DummyVecEnv([lambda: gymnasium.make("CartPole-v1")] * 2)


def short_pendulum():
    return gymnasium.make("Pendulum-v1", max_episode_steps=10)


def ppo(env=None, **options):
    env = env or make_vec_env("CartPole-v1", n_envs=2)
    return PPO("MlpPolicy", env, n_steps=64, batch_size=128, n_epochs=2, **small() | options)


def sac(env=None, **options):
    return SAC("MlpPolicy", env or short_pendulum(), batch_size=16, learning_starts=50, **small() | options)


def a2c():
    return A2C("MlpPolicy", "CartPole-v1", **small())


def dqn():
    return DQN("MlpPolicy", "CartPole-v1", learning_starts=50, target_update_interval=20, **small())


def test_ppo_learns_cartpole_and_passes(tape, tmp_path):
    env = make_vec_env("CartPole-v1", n_envs=4, env_kwargs={"max_episode_steps": 60})
    model = PPO("MlpPolicy", env, n_steps=256, batch_size=256, learning_rate=1e-3, seed=0, device="cpu")
    model.learn(16_000, callback=RecordCallback(tape, success=60))
    model.save(tmp_path / "final")
    assert blockers(tape, require=["improved"], checkpoint=tmp_path / "final.zip") == {}


@pytest.mark.parametrize(("make", "steps"), [(ppo, 512), (sac, 300), (a2c, 400), (dqn, 400)])
def test_the_tape_has_the_monitors_returns_and_training_is_unchanged(tape, tmp_path, make, steps):
    saves = CheckpointCallback(100, str(tmp_path))
    model = make().learn(steps, callback=[saves, RecordCallback(tape, round_steps=100)])
    unrecorded = make().learn(steps)

    assert all(map(torch.equal, model.policy.parameters(), unrecorded.policy.parameters()))
    assert [(row["reward"], row["length"]) for row in samples(tape)] == [
        (episode["r"], episode["l"]) for episode in unrecorded.ep_info_buffer
    ]
    assert 3 <= len(events(tape, "round_end")) <= 8
    assert set(column(events(tape, "publication"), "finite")) == {True}
    assert len(events(tape, "checkpoint")) == len(list(tmp_path.glob("*.zip"))) >= 2
    for saved in tmp_path.glob("*.zip"):
        assert rl_gate.judge(tape_events=[tape], checkpoint=saved).check("checkpoint-matches").status == "pass"
    assert blockers(tape) == {}


@pytest.mark.parametrize(
    "make_env",
    [
        lambda: VecNormalize(make_vec_env("CartPole-v1", n_envs=2)),
        lambda: VecNormalize(VecMonitor(cartpoles())),
        lambda: VecMonitor(VecNormalize(cartpoles())),
        lambda: VecNormalize(cartpoles()),
        cartpoles,
    ],
)
def test_returns_are_the_environments_own_however_it_is_wrapped(tape, make_env):
    callback = RecordCallback(tape)
    ppo(make_env()).learn(256, callback=callback).learn(256, callback=callback, reset_num_timesteps=False)
    # CartPole pays 1 a step, so true returns add up to all the steps but those of the two unfinished episodes.
    assert column(samples(tape), "reward") == column(samples(tape), "length")
    assert 400 < sum(column(samples(tape), "reward")) <= 512
    assert blockers(tape) == {}


@pytest.mark.parametrize("order", ["model first", "statistics first", "stale statistics"])
def test_a_folder_with_the_model_and_its_normalizer_is_a_checkpoint(tape, tmp_path, order):
    env, callback, out = VecNormalize(cartpoles()), RecordCallback(tape), tmp_path / "out"
    out.mkdir()
    model = ppo(env).learn(256, callback=callback)
    if order != "model first":
        env.save(out / "vecnormalize.pkl")
    if order == "stale statistics":
        model.learn(128, callback=callback, reset_num_timesteps=False)
    model.save(out / "final")
    if order == "model first":
        env.save(out / "vecnormalize.pkl")
    assert blockers(tape, checkpoint=out) == ({"checkpoint-matches": "fail"} if order == "stale statistics" else {})
    assert "save" not in vars(VecNormalize.load(out / "vecnormalize.pkl", cartpoles()))
    assert b"rl_gate" not in pickle.dumps(env) and copy.deepcopy(env).obs_rms.count == env.obs_rms.count


@pytest.mark.parametrize("norm_obs", [False, True])
def test_a_model_passes_only_with_the_statistics_that_scale_its_observations(tape, tmp_path, norm_obs):
    saves = CheckpointCallback(64, str(tmp_path / "saves"), save_vecnormalize=True)
    ppo(VecNormalize(cartpoles(), norm_obs=norm_obs)).learn(384, callback=[saves, RecordCallback(tape)])
    model, out = tmp_path / "saves/rl_model_384_steps.zip", tmp_path / "out"
    assert blockers(tape) == {}
    assert blockers(tape, checkpoint=model) == ({"checkpoint-matches": "inconclusive"} if norm_obs else {})

    out.mkdir()
    shutil.copy(model, out)
    for steps, expected in ((256, {"checkpoint-matches": "fail"}), (384, {})):
        shutil.copy(
            model.with_name(f"rl_model_vecnormalize_{steps}_steps.pkl"), out / "rl_model_vecnormalize_384_steps.pkl"
        )
        assert blockers(tape, checkpoint=out) == expected


def test_a_model_and_its_statistics_are_named_where_they_share_a_folder(tape, tmp_path):
    saves, env = CheckpointCallback(64, str(tmp_path / "saves"), save_vecnormalize=True), VecNormalize(cartpoles())
    model = ppo(env).learn(384, callback=[saves, RecordCallback(tape)])
    zip_alone = rl_gate.judge(tape, checkpoint=tmp_path / "saves/rl_model_384_steps.zip")
    assert '"rl_model_vecnormalize_384_steps.pkl"' in zip_alone.check("checkpoint-matches").findings[0].remedy
    assert {each.path for each in zip_alone.saved.checkpoints if each.verdict == "pass"} == {None}
    assert "rl_model_vecnormalize_" in command.rl_gate("checkpoints", tape, "--best").err

    (out := tmp_path / "out").mkdir()
    model.save(out / "final.zip")
    env.save(out / "final.pkl")
    assert command.rl_gate("checkpoints", tape, "--best").out == f"{out}\n"


def test_recording_by_hand_does_not_vouch_for_statistics(tape, tmp_path):
    env, out = VecNormalize(cartpoles()), tmp_path / "out"
    out.mkdir()
    env.save(out / "untrained.pkl")
    model = ppo(env).learn(256, callback=RecordCallback(tape))
    model.save(out / "final.zip")

    def by_hand(path):
        with Recorder(tape, resumed_from=model._n_updates, estimator="other", has_success=False) as again:
            again.checkpoint(path)
        return blockers(tape, checkpoint=path)

    assert by_hand(out / "final.zip") == by_hand(out) == {"checkpoint-matches": "inconclusive"}
    env.save(out / "untrained.pkl")
    (out / "untrained.pkl").rename(out / "renamed.pkl")
    assert by_hand(out) == {}


def test_a_model_that_was_trained_under_normalize_observation_lacks_its_statistics(tape, tmp_path):
    env = make_vec_env("CartPole-v1", 2, seed=0, wrapper_class=NormalizeObservation)
    ppo(env).learn(256, callback=RecordCallback(tape)).save(tmp_path / "final.zip")
    assert blockers(tape, checkpoint=tmp_path / "final.zip") == {"checkpoint-matches": "inconclusive"}


class Normed(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, space.shape[0])
        self.bn = torch.nn.BatchNorm1d(space.shape[0])

    def forward(self, observations):
        return self.bn(observations)


@pytest.mark.parametrize("make", [ppo, sac])
def test_a_save_must_hold_the_policys_buffers(tape, tmp_path, make):
    model = make(policy_kwargs={"net_arch": [16], "features_extractor_class": Normed})
    model.learn(256, callback=RecordCallback(tape)).save(tmp_path / "final")
    for module in model.policy.modules():
        if isinstance(module, Normed):
            module.bn.reset_running_stats()
    model.save(tmp_path / "reset")
    assert blockers(tape, checkpoint=tmp_path / "final.zip") == {}
    assert blockers(tape, checkpoint=tmp_path / "reset.zip") == {"checkpoint-matches": "fail"}


@pytest.mark.parametrize("make", [ppo, sac])
def test_a_zero_learning_rate_fails(tape, make):
    make(learning_rate=0.0).learn(300, callback=RecordCallback(tape, round_steps=100))
    assert blockers(tape) == {"policy-updated": "fail", "updates-applied": "fail"}


def test_nan_weights_fail_although_learn_returns(tape):
    model = ppo()
    update = model.train

    def update_and_overflow():
        update()
        if model.num_timesteps == 256:
            model.policy.action_net.bias.data.fill_(math.nan)

    model.train = update_and_overflow
    model.learn(256, callback=RecordCallback(tape))
    assert blockers(tape) == {"policy-updated": "fail"}


def test_a_crash_is_recorded_with_the_reward_that_caused_it(tape):
    script = (
        "import sys, gymnasium; from stable_baselines3 import PPO; from rl_gate_adapters.sb3 import RecordCallback\n"
        "env = gymnasium.wrappers.TransformReward(gymnasium.make('CartPole-v1'), lambda reward: float('nan'))\n"
        "PPO('MlpPolicy', env, n_steps=128, seed=0, device='cpu').learn(256, callback=RecordCallback(sys.argv[1]))"
    )
    assert subprocess.run([sys.executable, "-c", script, tape], capture_output=True, check=False).returncode == 1
    assert events(tape, "run_end")[0]["error_kind"] == "ValueError"
    assert set(column(samples(tape), "error_kind")) == {"the reward was nan"}
    assert {"finished", "rewards-numeric"} <= set(blockers(tape))


@pytest.mark.parametrize(
    ("make", "save_every", "saved_at"),
    [(ppo, 128, 256), (ppo, 150, 300), (sac, 100, 200)],
    ids=["at a rollout's last step", "within a rollout", "off-policy"],
)
def test_round_numbers_go_on_from_a_checkpoint(tape, tmp_path, make, save_every, saved_at):
    first = make()
    first.learn(400, callback=[RecordCallback(tape, round_steps=100), CheckpointCallback(save_every, str(tmp_path))])
    model = type(first).load(tmp_path / f"rl_model_{saved_at}_steps.zip", first.get_env(), device="cpu")
    model.learn(200, callback=RecordCallback(tape, round_steps=100), reset_num_timesteps=False)
    model.save(tmp_path / "final.zip")

    verdict = rl_gate.judge(tape_events=[tape])
    assert verdict.check("resume-continuous").status == "pass"
    assert 0 < verdict.stats.samples < len(samples(tape))
    assert blockers(tape, checkpoint=tmp_path / "final.zip") == {}


def test_learning_in_a_loop_loses_no_episode(tape):
    model = sac()
    for _ in range(3):
        model.learn(100, callback=RecordCallback(tape), reset_num_timesteps=False)
    assert rl_gate.judge(tape_events=[tape]).stats.samples == 30
    assert blockers(tape) == {}


def test_a_stop_by_a_callback_passes_with_the_best_model(tape, tmp_path):
    best = EvalCallback(Monitor(gymnasium.make("CartPole-v1")), eval_freq=200, best_model_save_path=str(tmp_path))
    ppo().learn(10_000, callback=[RecordCallback(tape), best, StopTrainingOnMaxEpisodes(15)])
    assert events(tape, "run_end")[0]["stop_reason"].startswith("a callback stopped training after")
    assert blockers(tape, checkpoint=tmp_path / "best_model.zip") == {}


def test_a_saved_or_copied_model_does_not_carry_the_recording(tape, tmp_path):
    model = dqn().learn(128, callback=RecordCallback(tape))
    model.save(tmp_path / "model")
    assert b"rl_gate_adapters" not in zipfile.ZipFile(tmp_path / "model.zip").read("data")
    copy.deepcopy(model).save(tmp_path / "copy")
    DQN.load(tmp_path / "copy", device="cpu").save(tmp_path / "loaded")
    assert len(events(tape, "checkpoint")) == 1


@pytest.mark.filterwarnings("error:rl-gate")
def test_the_options_of_every_adapter_are_taken_and_an_update_needs_no_finished_episode(tape):
    sac().learn(100, callback=RecordCallback(tape, success=-1e6, text=True, run_id="exp-7", round_steps=1))
    assert 0 in column(events(tape, "round_end"), "samples")
    assert events(tape, "run_start")[0]["run_id"] == "exp-7"
    assert {(row["success"], row.get("completion")) for row in samples(tape)} == {(True, None)}


@pytest.mark.parametrize(("make", "actor"), [(ppo, ("policy_net", "action_net")), (sac, ("actor.",))])
def test_a_frozen_actor_fails_beside_a_critic_that_learns(tape, tmp_path, make, actor):
    model = make()
    for name, parameter in model.policy.named_parameters():
        if any(part in name for part in actor):
            parameter.register_hook(torch.zeros_like)
    model.save(before := tmp_path / "before.zip")
    model.learn(300, callback=RecordCallback(tape, round_steps=100)).save(after := tmp_path / "after.zip")
    assert len(set(column(events(tape, "publication"), "weights_hash"))) > 2
    assert blockers(tape) == {"policy-updated": "fail", "updates-applied": "fail"}
    bare = Run().drop("rl_publication").save(tmp_path / "bare.jsonl")
    assert blockers(bare, adapter_before=before, adapter_after=after) == {"policy-updated": "fail"}


class AtStep(BaseCallback):
    def __init__(self, step, action):
        super().__init__()
        self.step, self.action = step, action

    def _on_step(self):
        return self.num_timesteps != self.step or self.action(self.model) is not False


def test_an_actor_that_stops_learning_halfway_fails(tape):
    def freeze(model):
        model.actor.optimizer.step = lambda: None

    sac().learn(300, callback=[RecordCallback(tape, round_steps=30), AtStep(150, freeze)])
    assert blockers(tape) == {"updates-applied": "fail"}


def stop_after_an_eval(**stopper):
    return EvalCallback(Monitor(gymnasium.make("CartPole-v1")), eval_freq=130, n_eval_episodes=1, verbose=0, **stopper)


@pytest.mark.parametrize(
    ("stopper", "status"),
    [
        (lambda _: [AtStep(300, lambda _: False), StopTrainingOnMaxEpisodes(10_000)], "fail"),
        (lambda recorder: [AtStep(300, lambda _: recorder.stop_early("good enough"))], None),
        (lambda _: [stop_after_an_eval(callback_on_new_best=StopTrainingOnRewardThreshold(1))], None),
        (lambda _: [stop_after_an_eval(callback_after_eval=StopTrainingOnNoModelImprovement(0))], None),
    ],
    ids=["as on a pre-emption", "with a reason", "at a reward", "on a plateau"],
)
def test_an_early_stop_passes_only_if_it_is_on_purpose(tape, stopper, status):
    recorder = RecordCallback(tape)
    assert ppo().learn(10_000, callback=[recorder, *stopper(recorder)]).num_timesteps < 10_000
    assert blockers(tape).get("finished") == status
