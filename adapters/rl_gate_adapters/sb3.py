"""Record Stable-Baselines3: `model.learn(steps, callback=RecordCallback("run.jsonl"))`.

A policy version is the model's count of updates. An episode is written once an update has followed it, so a
checkpoint always falls between two rounds, and a restart from it repeats none of the rounds before it.
"""

import functools
import os
from pathlib import Path
from typing import Any

import numpy as np

from rl_gate_adapters._outcomes import Success, checked_success, succeeded
from rl_gate_adapters._recording import Fingerprint, Recording, fingerprint
from rl_gate_tape import Round, values
from rl_gate_tape.errors import missing_extra

try:
    from stable_baselines3.common.callbacks import BaseCallback
    from stable_baselines3.common.monitor import Monitor
    from stable_baselines3.common.vec_env import VecEnvWrapper, VecMonitor, VecNormalize
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(missing_extra("Recording Stable-Baselines3", "sb3")) from error

__all__ = ["RecordCallback"]


class RecordCallback(BaseCallback):  # type: ignore[misc]
    """Records episodes, the policy's weights, and every `model.save()` during or after `learn()`.

    `success` is the return that counts as one, a key of the last `info`, or a function of (return, info).
    A round ends at the first update after `round_steps` environment steps, or at a checkpoint.
    """

    def __init__(
        self, path: str | os.PathLike[str], *, success: Success = None, round_steps: int = 1000, **recorder_options: Any
    ) -> None:
        super().__init__()
        self._success, self._round_steps = checked_success(success), values.to_whole(round_steps, "round_steps")
        self._recording = Recording(path, recorder_options, "learn() did not return")
        self._recording.before_failure = self._write_episodes
        self._returns: _Returns | None = None
        self._episodes: list[dict[str, Any]] = []
        self._round: Round | None = None
        self._version = self._round_start = 0

    def _on_training_start(self) -> None:
        model = self.model
        self._recording.begin(
            engine="stable-baselines3",
            estimator="other",
            has_success=self._success is not None,
            resumed_from=model._n_updates or None,
        )
        self._version, self._round, self._round_start = model._n_updates, None, model.num_timesteps
        self._episodes = []
        self._recording.publish(self._version, self._fingerprint())
        if self._returns is None or not self._returns.goes_on(self.training_env, model.num_timesteps):
            self._returns = _Returns(self.training_env, mid_episode=model.num_timesteps > 0)
        # An attribute of the model is saved with it, so round numbers go on after `load`.
        model.rl_gate_round = getattr(model, "rl_gate_round", 0)
        model.save = _RecordedSave(model, self)

    def _on_step(self) -> bool:
        assert self._returns is not None
        for total, length, info in self._returns.step(self.locals, self.num_timesteps):
            reward = values.to_reward(total)
            self._episodes.append(
                {
                    "reward": reward,
                    "policy_version": self._version,
                    "success": succeeded("is_success" if self._success is None else self._success, reward, info),
                    "length": length,
                    "truncated": info.get("TimeLimit.truncated"),
                }
            )
        return True

    def _on_rollout_start(self) -> None:
        self._note_update()
        if self.model.num_timesteps - self._round_start >= self._round_steps:
            self._end_round()

    def _on_training_end(self) -> None:
        self._note_update()
        if self._version == 0:
            self._write_episodes()  # Nothing was ever trained, and the judge should see what was played.
        self._end_round()
        done, planned = self.model.num_timesteps, self.model._total_timesteps
        if done < planned:
            self._recording.tape.stop_early(f"a callback stopped training after {done} of {planned} steps")
        self._recording.end()

    def _note_update(self) -> None:
        if self.model._n_updates == self._version:
            return
        logged = self.logger.name_to_value
        self._write_episodes().log(
            lr=logged.get("train/learning_rate"),
            loss=logged.get("train/loss", logged.get("train/critic_loss")),
            kl=logged.get("train/approx_kl"),
        )
        self._version = self.model._n_updates

    def _write_episodes(self) -> Round:
        if self._round is None:
            self._round = self._recording.tape.round(self.model.rl_gate_round, policy_version=self._version)
        for episode in self._episodes:
            self._round.add_sample(**episode)
        self._episodes.clear()
        return self._round

    def _end_round(self) -> None:
        if self._round is not None:
            self._round.end()
            self._recording.publish(self._version, self._fingerprint())
            self._round, self._round_start = None, self.model.num_timesteps
            self.model.rl_gate_round += 1

    def _before_save(self) -> None:
        if self._recording.is_open:
            self._note_update()
            self._end_round()

    def _after_save(self, path: Path) -> None:
        self._recording.checkpoint(path, self._fingerprint())

    def _fingerprint(self) -> Fingerprint:
        # Target networks are averaged on every step, and drift by rounding even when nothing is learned.
        parameters = self.model.policy.named_parameters()
        return fingerprint({name: tensor for name, tensor in parameters if "_target." not in name})


class _RecordedSave:
    """Stands in for one model's `save`, which is also what CheckpointCallback and EvalCallback call."""

    def __init__(self, model: Any, callback: RecordCallback) -> None:
        self._model, self._callback = model, callback

    def __call__(self, path: Any, exclude: Any = None, include: Any = None) -> None:
        is_ours = self._callback.model is self._model
        if is_ours:
            self._callback._before_save()
        _plain_save(self._model, path, exclude, include)
        if is_ours and isinstance(path, str | os.PathLike):
            self._callback._after_save(_saved_file(Path(path)))

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of the model is not recorded."""
        return functools.partial, (_plain_save, self._model)


def _plain_save(model: Any, path: Any, exclude: Any = None, include: Any = None) -> None:
    type(model).save(model, path, exclude=[*(exclude or ()), "save"], include=include)


def _saved_file(path: Path) -> Path:
    return path if path.suffix else path.with_name(f"{path.name}.zip")


class _Returns:
    """Finished episodes in the environment's own rewards: from its monitor where that sees them, else summed here."""

    def __init__(self, env: Any, *, mid_episode: bool) -> None:
        self._env, self._timesteps = env, -1
        layers = [env]
        while isinstance(layers[-1], VecEnvWrapper):
            layers.append(layers[-1].venv)
        normalizers = [depth for depth, layer in enumerate(layers) if isinstance(layer, VecNormalize)]
        monitors = [depth for depth, layer in enumerate(layers) if isinstance(layer, VecMonitor)]
        self._normalizer = layers[normalizers[-1]] if normalizers else None
        if monitors:
            # The outermost monitor has the last word, and outside VecNormalize it sums normalised rewards.
            self._monitored = monitors[0] > max(normalizers, default=-1)
        else:
            self._monitored = all(env.env_is_wrapped(Monitor))
        self._totals = np.zeros(env.num_envs)
        self._lengths = np.zeros(env.num_envs, dtype=int)
        self._missed_start = np.full(env.num_envs, mid_episode)

    def goes_on(self, env: Any, timesteps: int) -> bool:
        return env is self._env and timesteps == self._timesteps

    def step(self, step: dict[str, Any], timesteps: int) -> list[tuple[Any, Any, dict[str, Any]]]:
        self._timesteps = timesteps
        infos, done = step["infos"], np.flatnonzero(step["dones"])
        if self._monitored:
            # A lost life in Atari is `done` too, but only the game's end has "episode".
            ended = [infos[env] for env in done if "episode" in infos[env]]
            return [(info["episode"]["r"], info["episode"]["l"], info) for info in ended]
        self._totals += step["rewards"] if self._normalizer is None else self._normalizer.get_original_reward()
        self._lengths += 1
        episodes = [(self._totals[env], self._lengths[env], infos[env]) for env in done if not self._missed_start[env]]
        self._totals[done], self._lengths[done], self._missed_start[done] = 0, 0, False
        return episodes
