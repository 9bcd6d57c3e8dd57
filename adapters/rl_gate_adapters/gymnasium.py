"""Record a hand-written loop through its environment: `env = record(env, "run.jsonl", policy=network)`.

The wrapper cannot see updates, so it looks at the weights every `round_steps` steps, and a change ends the round.
"""

import math
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Self, Unpack

from rl_gate_adapters.domains import environment_id
from rl_gate_adapters.recording.attempts import Options, Recording, fingerprint, launching, learned_hash
from rl_gate_adapters.recording.outcomes import succeeded
from rl_gate_adapters.recording.versions import Engine
from rl_gate_tape import InputError
from rl_gate_tape.errors import missing_extra
from rl_gate_tape.recording import endings, values
from rl_gate_tape.weights.checkpoints import model_files
from rl_gate_tape.weights.in_memory import Fingerprint
from rl_gate_tape.weights.opening import open_files
from rl_gate_tape.weights.stored_tensors import Span

_GYMNASIUM = Engine("gymnasium", "an Env or VectorEnv of Gymnasium 1.1 to 1.4")

with _GYMNASIUM.importing(missing_extra("Recording Gymnasium", "gymnasium")):
    import numpy as np
    from gymnasium import Env, Wrapper, wrappers
    from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper

__all__ = ["record"]


def record(
    env: Any,
    path: str | os.PathLike[str],
    *,
    policy: Any = None,
    round_steps: int = 1000,
    **options: Unpack[Options],
) -> Any:
    """Wrap a single or vector environment. The wrapper adds `checkpoint(path)`, and its `close()` ends the run.

    `policy` has a `state_dict()`, or is a function that returns the current weights by name.
    `success` is the return that counts as one, a key of the last `info`, or a function of (return, info).
    The domain is the last `info`'s key `domain=`, else its `domain` or `data_source`, else the environment's id.
    `text` is accepted, as by every adapter, but an episode has none to keep.
    """
    with launching(path, options):
        if not isinstance(env, Env | VectorEnv):
            hint = "For Stable-Baselines3, use rl_gate_adapters.sb3.RecordCallback"
            raise _GYMNASIUM.refusal(env, f"record takes a Gymnasium Env or VectorEnv. {hint}")
        if not (policy is None or callable(policy) or hasattr(policy, "state_dict")):
            raise InputError("policy= takes a model with state_dict(), or a function that returns its current weights")
        _check_not_normalised(env)
        mode = _autoreset_mode(env) if isinstance(env, VectorEnv) else None
        recording = Recording(path, options, "the environment was never closed; call env.close() after training")
        recording.needs_statistics = bool(_observation_statistics(env))
        run = _Run(recording, policy, values.to_whole(round_steps, "round_steps"), options.get("resumed_from") or 0)
    return _RecordedEnv(env, run) if mode is None else _RecordedVectorEnv(env, run, mode)


class _Run:
    """Round v holds the episodes that ended while version v was the last one published."""

    def __init__(self, recording: Recording, policy: Any, round_steps: int, version: int) -> None:
        self._recording, self._policy, self._round_steps = recording, policy, round_steps
        self._success, self._version = recording.success, version
        self._steps = self._episodes = 0
        self._step_error: BaseException | None = None
        self._weights = self._fingerprint()
        recording.begin(engine="gymnasium", estimator="other", has_success=self._success is not None)
        self._open_round()

    def step(self, env: Any, action: Any, envs: int) -> Any:
        if self._steps >= self._round_steps:
            self._steps = 0
            weights = self._fingerprint()
            if weights is None or weights != self._weights:
                self._next_round(weights)
        self._steps += envs
        try:
            result = env.step(action)
        except BaseException as error:
            self._step_error = error  # A loop that catches it and never steps again has crashed.
            raise
        self._step_error = None
        return result

    def add_episode(
        self, total: float, length: int, truncated: bool, info: Mapping[str, Any], env_id: str | None
    ) -> None:
        reward = values.to_reward(total)
        success = succeeded("is_success" if self._success is None else self._success, reward, info)
        domain = self._recording.domains.of_info(info, env_id)
        self._round.add_episode(reward, success=success, domain=domain, length=length, truncated=truncated)
        self._episodes += 1

    def checkpoint(self, path: str | os.PathLike[str], statistics: list[Any]) -> int | None:
        weights = self._fingerprint()
        if weights is None:
            raise InputError("checkpoint() needs record(..., policy=), to tell which version the files hold")
        if self._recording.is_open:
            self._catch_up(weights)
        has_them = bool(statistics) and Path(path).exists() and _holds_one_of(Path(path), statistics)
        return self._recording.checkpoint(path, weights, has_statistics=has_them)

    def close(self) -> None:
        # `with env:`, a `finally` block, an exit handler and a signal's handler all close it after a crash too.
        error = endings.exception_in_flight() or endings.signal_being_handled() or self._step_error
        if self._recording.is_open and error is None:
            self._catch_up(self._fingerprint())
        self._recording.end(error)

    def _catch_up(self, weights: Fingerprint | None) -> None:
        if self._episodes or weights != self._weights:
            self._next_round(weights)

    def _next_round(self, weights: Fingerprint | None) -> None:
        self._round.end()
        self._version, self._weights, self._episodes = self._version + 1, weights, 0
        self._open_round()

    def _open_round(self) -> None:
        if self._weights is not None:
            self._recording.publish(self._version, self._weights, self._learned_hash(self._weights))
        self._round = self._recording.tape.round(self._version)

    def _fingerprint(self) -> Fingerprint | None:
        return None if self._policy is None else fingerprint(self._state())

    def _learned_hash(self, whole: Fingerprint) -> str | None:
        """A module knows which of its tensors are buffers, which acting alone can move."""
        is_module = hasattr(self._policy, "named_buffers") and any(True for _ in self._policy.parameters())
        buffers = {name for name, _ in self._policy.named_buffers()} if is_module else ()
        return learned_hash(self._state(), whole, buffers)

    def _state(self) -> Any:
        return getattr(self._policy, "state_dict", self._policy)()


class _Episode:
    """The episode that one environment is in."""

    def __init__(self, run: _Run, env_id: str | None) -> None:
        self._run, self._env_id = run, env_id
        self.total, self.length, self.awaits_reset = 0.0, 0, False

    def step(self, reward: Any) -> None:
        # Under next-step autoreset, the step after an episode's last is the reset, and belongs to no episode.
        if self.awaits_reset:
            self.awaits_reset = False
            return
        number = values.plain(reward)
        self.total += number if isinstance(number, int | float) else math.nan
        self.length += 1

    def end(self, *, truncated: bool, info: Mapping[str, Any], awaits_reset: bool) -> None:
        if self.length:
            self._run.add_episode(self.total, self.length, truncated, info, self._env_id)
        self.total, self.length, self.awaits_reset = 0.0, 0, awaits_reset

    def reset(self, last_info: Mapping[str, Any]) -> None:
        """A loop with its own step limit resets early. Leaving those episodes out would hide the worst ones."""
        self.end(truncated=True, info=last_info, awaits_reset=False)


class _Recorded:
    _run: _Run
    env: Any

    def checkpoint(self, path: str | os.PathLike[str]) -> int | None:
        """Record the file or folder that the policy was just saved to. Returns its version, for `resumed_from=`."""
        return self._run.checkpoint(path, _observation_statistics(self.env))

    def close(self, **kwargs: Any) -> None:
        try:
            self._run.close()
        finally:
            self.env.close(**kwargs)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __del__(self) -> None:
        """Some Gymnasium releases close an environment that is collected, which would end a crashed run well."""


class _RecordedEnv(_Recorded, Wrapper):  # type: ignore[misc]
    def __init__(self, env: Any, run: _Run) -> None:
        Wrapper.__init__(self, env)
        self._run, self._episode = run, _Episode(run, environment_id(str(env.unwrapped)))
        self._last_info: Mapping[str, Any] = {}

    def reset(self, **kwargs: Any) -> Any:
        self._episode.reset(self._last_info)
        return self.env.reset(**kwargs)

    def step(self, action: Any) -> Any:
        result = _, reward, terminated, truncated, self._last_info = self._run.step(self.env, action, 1)
        self._episode.step(reward)
        if terminated or truncated:
            self._episode.end(truncated=not terminated, info=self._last_info, awaits_reset=True)
        return result


class _RecordedVectorEnv(_Recorded, VectorWrapper):  # type: ignore[misc]
    def __init__(self, env: Any, run: _Run, mode: Any) -> None:
        VectorWrapper.__init__(self, env)
        self._run, self._mode = run, mode
        self._episodes = [_Episode(run, env_id) for env_id in _ids_in(env.unwrapped)]
        self._last_infos: Any = {}

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        # Read first: the environment takes the mask out of `options`.
        mask = (options or {}).get("reset_mask")
        result = self.env.reset(seed=seed, options=options)
        for index, episode in enumerate(self._episodes):
            if mask is None or mask[index]:
                episode.reset(_info_of(self._last_infos, index))
        return result

    def step(self, actions: Any) -> Any:
        result = self._run.step(self.env, actions, len(self._episodes))
        _, rewards, terminations, truncations, self._last_infos = result
        columns = zip(self._episodes, *map(_as_list, (rewards, terminations, truncations)), strict=True)
        for index, (episode, reward, terminated, truncated) in enumerate(columns):
            episode.step(reward)
            if terminated or truncated:
                info = _info_of(self._last_infos, index)
                if self._mode is AutoresetMode.SAME_STEP:
                    info = info.get("final_info", info)
                episode.end(truncated=not terminated, info=info, awaits_reset=self._mode is AutoresetMode.NEXT_STEP)
        return result


def _check_not_normalised(env: Any) -> None:
    while isinstance(env, Wrapper | VectorWrapper):
        if isinstance(env, wrappers.NormalizeReward | wrappers.vector.NormalizeReward):
            raise InputError(
                "NormalizeReward's scale changes as the run goes on, which can fake a gain or hide a collapse. "
                "Call record() first, and wrap its result in NormalizeReward."
            )
        env = env.env


def _observation_statistics(env: Any) -> list[Any]:
    """The `obs_rms` of a NormalizeObservation, or of each environment's own."""
    while isinstance(env, Wrapper | VectorWrapper):
        if isinstance(env, wrappers.NormalizeObservation | wrappers.vector.NormalizeObservation):
            return [env.obs_rms]
        env = env.env
    can_ask = isinstance(env, SyncVectorEnv | AsyncVectorEnv)
    return list(env.get_attr("obs_rms")) if can_ask and all(env.call("has_wrapper_attr", "obs_rms")) else []


def _holds_one_of(path: Path, statistics: list[Any]) -> bool:
    spans = {name: Span.of_file(file) for name, file in model_files(path).items() if file.is_file()}
    saved = [each.whole for own in open_files(spans, ()).tensors.values() for each in own.values() if each.whole]

    def is_saved(values: Any) -> bool:
        return any(
            each.size == values.size and np.allclose(each.values(0, each.size), values.ravel()) for each in saved
        )

    return any(is_saved(each.mean) and is_saved(each.var) for each in statistics)


def _autoreset_mode(env: Any) -> Any:
    # The attribute comes first: in some releases, `metadata` is one dict shared by all environments of a class.
    mode = getattr(env.unwrapped, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
    if mode is None:
        raise InputError(
            "this vector environment does not say when it resets, so its episodes cannot be told apart. "
            'Set env.metadata["autoreset_mode"] to a gymnasium.vector.AutoresetMode.'
        )
    return AutoresetMode(mode)


def _ids_in(vector: Any) -> list[str | None]:
    if isinstance(vector, SyncVectorEnv | AsyncVectorEnv):
        return [environment_id(described) for described in vector.call("__str__")]
    return [getattr(vector.spec, "id", None)] * int(vector.num_envs)


def _as_list(column: Any) -> Iterable[Any]:
    return column.tolist() if hasattr(column, "tolist") else column  # type: ignore[no-any-return]


def _info_of(infos: Any, index: int) -> Mapping[str, Any]:
    """One environment's share of a vector `info`, in which "_key" marks the environments that gave "key"."""
    if not isinstance(infos, Mapping):
        return dict(infos[index])
    info: dict[str, Any] = {}
    for key, column in infos.items():
        if (mask := infos.get(f"_{key}")) is not None and not mask[index]:
            continue
        if isinstance(column, Mapping):
            info[key] = _info_of(column, index)
        elif not str(key).startswith("_") and (isinstance(column, list | tuple) or getattr(column, "ndim", 0) > 0):
            info[key] = column[index] if index < len(column) else None
    return info
