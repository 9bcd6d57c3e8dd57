"""Turn the steps of verl's synchronous trainers into rounds. Step N trains on round N - 1, and gives version N."""

import math
import socket
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from rl_gate_adapters.recording.attempts import Recording
from rl_gate_adapters.recording.versions import NO_SAMPLES
from rl_gate_adapters.verl.options import VERL
from rl_gate_adapters.verl.rollouts import Rollouts, SampleReader, tasks_in
from rl_gate_adapters.verl.weights import Actor
from rl_gate_tape.recording import values
from rl_gate_tape.weights.checkpoints import weight_files

# Those whose advantage is a multiple of the reward's distance from its group's mean.
_GROUP_ESTIMATORS = ("grpo", "grpo_vectorized", "rloo", "rloo_vectorized")
_READINGS = {
    "grad_norm": ("actor/grad_norm",),
    "loss": ("actor/loss", "actor/pg_loss"),
    "kl": ("actor/kl_loss", "actor/reward_kl_penalty"),
    "entropy": ("actor/entropy",),
}
_KEPT_METRICS = ("actor/", "critic/", "rollout_corr/", "training/")


class Observer:
    """What is the same for each trainer. A subclass finds the samples. `read_actor` asks the workers."""

    _actor: Actor

    def __init__(
        self, trainer: Any, recording: Recording, task_column: str | None, read_actor: Callable[..., Actor]
    ) -> None:
        self._trainer, self._recording, self._task_column = trainer, recording, task_column
        self._read_actor = read_actor
        self._config, self._rollout = trainer.config, trainer.config.actor_rollout_ref.rollout
        self._reader = SampleReader(
            recording.success, trainer.tokenizer, recording.keeps_text, self._rollout.response_length
        )
        self._open: Rollouts | None = None
        self._has_seen_samples = self._has_frozen = False

    def begin(self, steps_per_epoch: int) -> None:
        """Call it once the trainer has loaded the checkpoint that it resumes from."""
        trainer, config = self._trainer, self._config
        self._actor = self._read_actor(trainer, with_frozen=True)
        planned = min(trainer.total_training_steps, steps_per_epoch * config.trainer.total_epochs)
        only_validates = config.trainer.get("val_only") and config.trainer.get("val_before_train", True)
        self._recording.begin(
            engine="verl",
            resumed_from=trainer.global_steps or None,
            rounds=None if only_validates else planned,
            estimator="group" if config.algorithm.adv_estimator in _GROUP_ESTIMATORS else "other",
            has_success=self._recording.success is not None,
        )
        self._recording.publish(trainer.global_steps, self._actor.weights)
        self._has_frozen = bool(self._actor.weights.frozen)
        print(f"rl-gate is recording to {self._recording.path} on {socket.gethostname()}", flush=True)

    def validate(self, validate: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        self._open = rollouts = Rollouts(self._reader, is_eval=True, updated=False)
        try:
            metrics = validate(*args, **kwargs)
        finally:
            self._open = None
        with self._recording.tape.round(self._trainer.global_steps, split="eval") as current:
            rollouts.write(current)
        return metrics

    def save(self, save: Callable[..., Any], folder: str, *args: Any, **kwargs: Any) -> Any:
        """Before a checkpoint callback can move the files. FSDP has written them even under `async_save`."""
        saved = save(folder, *args, **kwargs)
        weights = self._read_actor(self._trainer, with_frozen=True).weights if self._has_frozen else self._actor.weights
        self._recording.checkpoint(folder, weights)
        # With `hf_model` among the save_contents, this folder alone is what gets served.
        if (exported := Path(folder, "huggingface")).is_dir() and weight_files(exported):
            self._recording.checkpoint(exported, weights)
        return saved

    def _open_step(self) -> None:
        updates = self._config.trainer.critic_warmup <= self._trainer.global_steps
        self._open = Rollouts(self._reader, is_eval=False, updated=updates)

    def _expect(self, batch: Mapping[str, Any]) -> None:
        if self._open is not None:
            rollouts = self._rollout.val_kwargs.n if self._open.is_eval else self._rollout.n
            self._open.expect(tasks_in(batch, rollouts, self._task_column, self._recording.domains))

    def _close_step(self, metrics: Mapping[str, Any]) -> None:
        rollouts, self._open = self._open, None
        if rollouts is None or not (rollouts.has_samples or self._has_seen_samples):
            raise VERL.refusal(self._trainer, NO_SAMPLES)
        self._has_seen_samples = True
        self._recording.note_step(has_samples=rollouts.has_samples)
        version = self._trainer.global_steps - 1
        with self._recording.tape.round(version) as current:
            rollouts.write(current)
            # verl logs the learning rate of the step to come.
            lr = self._actor.next_lr if rollouts.updated else None
            current.log(**_readings(metrics), lr=lr, logprob_gap=self._gap_of(rollouts))
        if rollouts.updated:
            self._actor = self._read_actor(self._trainer)
        self._recording.publish(version + 1, self._actor.weights)

    def _gap_of(self, rollouts: Rollouts) -> float | None:
        """In bypass mode the trainer copies the sampler's log-probabilities, so a gap of 0 would show nothing."""
        correction = self._config.algorithm.get("rollout_correction") or {}
        return None if correction.get("bypass_mode") else rollouts.logprob_gap


def _readings(metrics: Mapping[str, Any]) -> dict[str, Any]:
    """Arguments of `Round.log`."""
    plain = {key: values.plain(value) for key, value in metrics.items() if key.startswith(_KEPT_METRICS)}
    numbers = {key: value for key, value in plain.items() if isinstance(value, int | float)}
    named = {name: next((numbers[key] for key in keys if key in numbers), None) for name, keys in _READINGS.items()}
    # verl drops an update whose gradient is not finite.
    return named | {"step_skipped": not math.isfinite(named["grad_norm"] or 0), "metrics": numbers}
