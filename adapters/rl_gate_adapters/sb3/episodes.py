"""Follow Stable-Baselines3's episodes, in training and in `EvalCallback`, in the environment's own rewards."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from gymnasium.wrappers import NormalizeObservation
from stable_baselines3.common.callbacks import (
    CallbackList,
    EvalCallback,
    EventCallback,
    StopTrainingOnMaxEpisodes,
    StopTrainingOnNoModelImprovement,
    StopTrainingOnRewardThreshold,
)
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnvWrapper, VecMonitor, VecNormalize

from rl_gate_adapters.domains import environment_id


class Episode(NamedTuple):
    total: Any
    length: Any
    last_info: dict[str, Any]
    env_id: str | None


class Returns:
    """Finished episodes: from the environment's monitor where that sees its own rewards, else summed here."""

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
        can_ask = isinstance(layers[-1], DummyVecEnv | SubprocVecEnv)
        described = layers[-1].env_method("__str__") if can_ask else [""] * env.num_envs
        self._ids = [environment_id(each) for each in described]
        self._totals = np.zeros(env.num_envs)
        self._lengths = np.zeros(env.num_envs, dtype=int)
        self._missed_start = np.full(env.num_envs, mid_episode)

    def goes_on(self, env: Any, timesteps: int) -> bool:
        return env is self._env and timesteps == self._timesteps

    def step(self, step: dict[str, Any], timesteps: int) -> list[Episode]:
        """`step` holds the local variables of the training loop."""
        self._timesteps = timesteps
        return self.advance(step, np.arange(len(self._totals)))

    def advance(self, step: dict[str, Any], envs: Any) -> list[Episode]:
        infos, done = step["infos"], envs[np.flatnonzero(step["dones"][envs])]
        if self._monitored:
            # A lost life in Atari is `done` too, but only the game's end has "episode".
            ended = {env: infos[env]["episode"] for env in done if "episode" in infos[env]}
            return [Episode(own["r"], own["l"], infos[env], self._ids[env]) for env, own in ended.items()]
        rewards = step["rewards"] if self._normalizer is None else self._normalizer.get_original_reward()
        self._totals[envs] += rewards[envs]
        self._lengths[envs] += 1
        whole = done[~self._missed_start[done]]
        episodes = [Episode(self._totals[env], self._lengths[env], infos[env], self._ids[env]) for env in whole]
        self._totals[done], self._lengths[done], self._missed_start[done] = 0, 0, False
        return episodes


def has_normalize_observation(env: Any) -> bool:
    """Gymnasium's wrapper, whose statistics Stable-Baselines3 never saves."""
    envs = env.unwrapped
    return isinstance(envs, DummyVecEnv | SubprocVecEnv) and any(envs.env_is_wrapped(NormalizeObservation))


def every_callback(callback: Any) -> Iterator[Any]:
    yield callback
    if isinstance(callback, EvalCallback):
        yield from every_callback(callback.callback_on_new_best)
    if isinstance(callback, EventCallback):
        yield from every_callback(callback.callback)
    elif isinstance(callback, CallbackList):
        for child in callback.callbacks:
            yield from every_callback(child)


def met_its_goal(callback: Any) -> bool:
    """Whether it is one of Stable-Baselines3's own rules for stopping, and that rule now holds."""
    if isinstance(callback, StopTrainingOnRewardThreshold):
        return bool(callback.parent.best_mean_reward >= callback.reward_threshold)
    if isinstance(callback, StopTrainingOnMaxEpisodes):
        return bool(callback.n_episodes >= callback._total_max_episodes)
    if isinstance(callback, StopTrainingOnNoModelImprovement):
        return bool(callback.no_improvement_evals > callback.max_no_improvement_evals)
    return False


class EvalWatch:
    """Reports each evaluation of an `EvalCallback` as its last episode ends, before the best model is saved.

    The callback keeps its episodes only if it has a `log_path`, and never their `info`. So this stands in for the
    method that it has `evaluate_policy` call for each step of each environment.
    """

    def __init__(self, callback: Any, report: Callable[[Any, list[Episode]], None]) -> None:
        self._callback, self._report = callback, report
        self._counts: Any = None
        callback._log_success_callback = self

    def __call__(self, step: dict[str, Any], module: dict[str, Any]) -> None:
        type(self._callback)._log_success_callback(self._callback, step, module)
        if step["episode_counts"] is not self._counts:  # Each evaluation makes its own.
            self._counts, self._returns = step["episode_counts"], Returns(step["env"], mid_episode=False)
            self._episodes: list[Episode] = []
        ended = self._returns.advance(step, np.array([step["i"]]))
        self._episodes += ended
        if ended and len(self._episodes) == step["n_eval_episodes"]:
            self._report(step["model"], self._episodes)

    def remove(self) -> None:
        vars(self._callback).pop("_log_success_callback", None)
