"""The callback that turns Stable-Baselines3's episodes, updates and saves into rounds."""

import functools
import os
from pathlib import Path
from typing import Any, Unpack

from rl_gate_adapters.recording.attempts import (
    Options,
    Recording,
    fail_at_exit_if_unrecorded,
    fingerprint,
    launching,
    learned_hash,
)
from rl_gate_adapters.recording.outcomes import succeeded
from rl_gate_adapters.recording.versions import Engine
from rl_gate_tape import Round
from rl_gate_tape.errors import missing_extra
from rl_gate_tape.privacy import Explained
from rl_gate_tape.recording import values
from rl_gate_tape.weights.in_memory import Fingerprint, saved_buffers

_SB3 = Engine("stable-baselines3", "the algorithms of Stable-Baselines3 2.3 to 2.9")

with _SB3.importing(missing_extra("Recording Stable-Baselines3", "sb3")):
    from stable_baselines3.common.callbacks import BaseCallback, EvalCallback

    from rl_gate_adapters.sb3.episodes import (
        Episode,
        EvalWatch,
        Returns,
        every_callback,
        has_normalize_observation,
        met_its_goal,
    )


class RecordCallback(BaseCallback):  # type: ignore[misc]
    """Records episodes, each `EvalCallback`'s evals, the weights, and every `model.save()` during or after `learn()`.

    A model that needs its `VecNormalize` passes only in a folder with that file, saved at the same step.
    `success` is the return that counts as one, a key of the last `info`, or a function of (return, info).
    The domain is the last `info`'s key `domain=`, else its `domain` or `data_source`, else the environment's id.
    A round ends at the first update after `round_steps` environment steps, or at a checkpoint.
    `text` is accepted, as by every adapter, but an episode has none to keep.
    """

    def __init__(self, path: str | os.PathLike[str], *, round_steps: int = 1000, **options: Unpack[Options]) -> None:
        super().__init__()
        self._recording, self._options = Recording(path, options, "learn() did not return"), options
        with launching(path, options):
            self._success, self._round_steps = self._recording.success, values.to_whole(round_steps, "round_steps")
        fail_at_exit_if_unrecorded(self._recording.path, options)
        self._recording.before_failure = self._write_episodes
        self._returns: Returns | None = None
        self._callbacks: list[Any] = []
        self._eval_watches: list[EvalWatch] = []
        self._stop_reason: str | None = None
        self._episodes: list[dict[str, Any]] = []
        self._round: Round | None = None
        self._version = self._round_start = 0
        self._scales_inside = False
        self._last_saves: dict[str, tuple[Path, tuple[int, str]]] = {}  # of each part: where, and at what moment

    def stop_early(self, reason: str) -> None:
        """Stop training, on purpose. A callback that only returns False looks like the answer to a pre-emption."""
        self._stop_reason = reason

    def _on_training_start(self) -> None:
        model = self.model
        self._callbacks = list(every_callback(self.locals.get("callback")))
        with launching(self._recording.path, self._options):
            _SB3.require(model, ("_n_updates", "_total_timesteps", "num_timesteps", "policy", "save"))
            for each in self._callbacks:
                _SB3.require(each, ["_log_success_callback"] if isinstance(each, EvalCallback) else [])
        self._recording.begin(
            engine="stable-baselines3",
            estimator="other",
            has_success=self._success is not None,
            resumed_from=model._n_updates or None,
        )
        self._version, self._round, self._round_start = model._n_updates, None, model.num_timesteps
        self._episodes, self._stop_reason = [], None
        normalizer, self._scales_inside = model.get_vec_normalize_env(), has_normalize_observation(self.training_env)
        self._recording.needs_statistics = self._scales_inside or getattr(normalizer, "norm_obs", False)
        self._publish()
        if self._returns is None or not self._returns.goes_on(self.training_env, model.num_timesteps):
            self._returns = Returns(self.training_env, mid_episode=model.num_timesteps > 0)
        # An attribute of the model is saved with it, so round numbers go on after `load`.
        model.rl_gate_round = getattr(model, "rl_gate_round", 0)
        model.rl_gate_eval = getattr(model, "rl_gate_eval", 0)
        model.save = _RecordedSave(model, self)
        if normalizer is not None:
            normalizer.save = _RecordedStatistics(normalizer, self)
        self._watch_evals()

    def _on_step(self) -> bool:
        assert self._returns is not None
        if not ("infos" in self.locals and "dones" in self.locals):
            raise _SB3.refusal(self.model, "its training loop does not show callbacks its `infos` and `dones`")
        for episode in self._returns.step(self.locals, self.num_timesteps):
            self._episodes.append(self._outcome(episode) | {"policy_version": self._version})
        return self._stop_reason is None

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
        error = None
        if done < planned:
            stopped = f"a callback stopped training after {done} of {planned} steps"
            if self._stop_reason is not None or any(map(met_its_goal, self._callbacks)):
                self._recording.tape.stop_early(self._stop_reason or stopped)
            else:
                error = Explained(f"{stopped}. If that is on purpose, let it call RecordCallback.stop_early")
        self._recording.end(error)
        for watch in self._eval_watches:
            watch.remove()

    def _outcome(self, episode: Episode) -> dict[str, Any]:
        reward, info = values.to_reward(episode.total), episode.last_info
        return {
            "reward": reward,
            "success": succeeded("is_success" if self._success is None else self._success, reward, info),
            "domain": self._recording.domains.of_info(info, episode.env_id),
            "length": episode.length,
            "truncated": info.get("TimeLimit.truncated"),
        }

    def _watch_evals(self) -> None:
        found = dict.fromkeys(each for each in self._callbacks if isinstance(each, EvalCallback))
        in_order = enumerate(sorted(found, key=lambda each: each.best_model_save_path is None), 1)
        self._eval_watches = [EvalWatch(each, functools.partial(self._write_eval, number=n)) for n, each in in_order]

    def _write_eval(self, model: Any, episodes: list[Episode], *, number: int) -> None:
        if model is not self.model or not self._recording.is_open:
            return
        self._publish_now()
        version = self._recording.version_of(self._fingerprint(), "an evaluation")
        if version is not None:
            with self._recording.tape.round(model.rl_gate_eval, policy_version=version, split="eval") as current:
                for place, episode in enumerate(episodes):
                    # The judge tells eval sets apart by their tasks, and compares scores only within a set.
                    task = f"eval-{number}/{place}" if number > 1 else None
                    current.add_sample(**self._outcome(episode), task_id=task)
            model.rl_gate_eval += 1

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
            self._publish()
            self._round, self._round_start = None, self.model.num_timesteps
            self.model.rl_gate_round += 1

    def _publish(self) -> None:
        weights = self._fingerprint()
        self._recording.publish(self._version, weights, learned_hash(self._parameters(), weights))

    def _publish_now(self) -> None:
        if self._recording.is_open:
            self._note_update()
            self._end_round()

    def _after_save(self, path: Path) -> None:
        self._recording.checkpoint(path, self._fingerprint())
        self._note_save("model", path)

    def _note_save(self, part: str, path: Path) -> None:
        """A policy needs the statistics of its observations, so the two files are promoted together."""
        if self.model.get_vec_normalize_env() is None or self._scales_inside:
            return
        weights = self._fingerprint()
        self._last_saves[part] = (path, now := (self.model.num_timesteps, weights.weights_hash))
        files = {part: file for part, (file, moment) in self._last_saves.items() if moment == now}
        if len(files) == 2:
            self._recording.checkpoint(files["model"], weights, beside=files["statistics"], has_statistics=True)

    def _fingerprint(self) -> Fingerprint:
        return fingerprint(self._parameters(), saved_buffers(self.model.policy))

    def _parameters(self) -> dict[str, Any]:
        # Target networks are averaged on every step, and drift by rounding even when nothing is learned.
        parameters = self.model.policy.named_parameters()
        return {name: tensor for name, tensor in parameters if "_target." not in name}


class _RecordedSave:
    """Stands in for one model's `save`, which is also what CheckpointCallback and EvalCallback call."""

    def __init__(self, model: Any, callback: RecordCallback) -> None:
        self._model, self._callback = model, callback

    def __call__(self, path: Any, exclude: Any = None, include: Any = None) -> None:
        is_ours = self._callback.model is self._model
        if is_ours:
            self._callback._publish_now()
        _plain_save(self._model, path, exclude, include)
        if is_ours and isinstance(path, str | os.PathLike):
            self._callback._after_save(_saved_file(Path(path)))

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of the model is not recorded."""
        return functools.partial, (_plain_save, self._model)


class _RecordedStatistics:
    """Stands in for `VecNormalize.save`."""

    def __init__(self, normalizer: Any, callback: RecordCallback) -> None:
        self._normalizer, self._callback = normalizer, callback

    def __call__(self, save_path: str | os.PathLike[str]) -> None:
        del self._normalizer.save  # It pickles all of its attributes.
        try:
            self._normalizer.save(save_path)
        finally:
            self._normalizer.save = self
        if self._callback.model.get_vec_normalize_env() is self._normalizer:
            self._callback._note_save("statistics", Path(save_path))

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy is not recorded."""
        return functools.partial, (type(self._normalizer).save, self._normalizer)


def _plain_save(model: Any, path: Any, exclude: Any = None, include: Any = None) -> None:
    type(model).save(model, path, exclude=[*(exclude or ()), "save"], include=include)


def _saved_file(path: Path) -> Path:
    return path if path.suffix else path.with_name(f"{path.name}.zip")
