"""Attach to a TRL trainer, and find the samples and advantages that its callbacks are not shown."""

import os
from collections.abc import Callable
from typing import Any, Unpack

from rl_gate_adapters.recording.attempts import Options, Recording, fail_at_exit_if_unrecorded, intercept, launching
from rl_gate_adapters.recording.versions import Engine
from rl_gate_adapters.trl.advantages import AdvantageReader
from rl_gate_adapters.trl.rounds import TRL_KEYS
from rl_gate_adapters.trl.samples import SampleReader
from rl_gate_tape import InputError
from rl_gate_tape.errors import missing_extra

_TRL = Engine("trl", "the GRPOTrainer and RLOOTrainer of trl 1.0 to 1.21")

with _TRL.importing(missing_extra("Recording TRL", "trl")):
    from accelerate.utils import gather_object

    from rl_gate_adapters.trl.observer import Observer, observer_of, stop_early

__all__ = ["record", "stop_early"]

_NEEDED = (
    *("_calculate_rewards", "_generate_and_score_completions", "_metrics", "_step"),
    *("reward_funcs", "reward_func_names", "reward_weights", "num_generations"),
    *("callback_handler", "accelerator", "training_step", "evaluate", "save_model"),
)


def record(
    trainer: Any,
    path: str | os.PathLike[str],
    *,
    task_column: str | None = None,
    reference_column: str | None = None,
    **options: Unpack[Options],
) -> None:
    """Record everything that the trainer does from now on. Call it in every process, before `train()`.

    `success` is the total reward that counts as one, the name of a reward function that gives 1 for one, or a
    function of (reward, parts). A task is named by `task_column`, else by a `task_id` column, else by its prompt.
    Its domain is its value of the column `domain=`, else of `domain`, `data_source` or `environment`.
    With `text=`, a sample's reference is its value of `reference_column`, else all of its row but the prompt.
    """
    if hasattr(trainer, "callback_handler") and observer_of(trainer) is not None:
        raise InputError("this trainer is already being recorded; call record() once")
    with launching(path, options):
        _check_trainer(trainer)
        recording = Recording(path, options, "train() did not return")
        samples = SampleReader(
            trainer, recording.success, recording.domains, task_column, recording.keeps_text, reference_column
        )
    fail_at_exit_if_unrecorded(recording.path, options)
    _Observer(trainer, samples, recording).attach()


def _check_trainer(trainer: Any) -> None:
    # It inherits TRL's `_calculate_rewards`, and never calls it.
    if hasattr(trainer, "_compute_rewards_per_func"):
        raise InputError(
            f"this {type(trainer).__name__} scores its samples as ms-swift does, where the TRL adapter would see none "
            "of them. Record it with rl_gate_adapters.swift."
        )
    if any(each.__name__ == "AsyncGRPOTrainer" for each in type(trainer).__mro__):
        raise _TRL.refusal(
            trainer,
            "it scores its samples in a process of its own, and drops flat groups there, so a tape would miss just the "
            "samples that show a fault. Without record(), its log can be judged: rl-gate judge OUTPUT_DIR",
        )
    _TRL.require(trainer, _NEEDED)


class _Observer(Observer):
    engine, metric_keys = "trl", TRL_KEYS

    def __init__(self, trainer: Any, samples: SampleReader, recording: Recording) -> None:
        super().__init__(trainer, samples, recording, _TRL)
        self._advantages = AdvantageReader(trainer)
        self._scores: list[Any] = []

    def attach(self) -> None:
        super().attach()
        # Callbacks see no samples.
        intercept(self._trainer, "_calculate_rewards", self.calculate_rewards)
        intercept(self._trainer, "_generate_and_score_completions", self.generate)
        if self._advantages.has_kl_in_reward:
            intercept(self._trainer, "_get_per_token_logps_and_entropies", self._advantages.keep_logps)

    def train(self, train: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if self._writes:  # Sharding the model and loading a checkpoint come first, and can get the job killed.
            self.recording.announce()
        return super().train(train, *args, **kwargs)

    def calculate_rewards(self, calculate: Callable[..., Any], *batch: Any) -> Any:
        matrix, rows = self._samples.score(calculate, *batch)
        self._scores.append(matrix)
        rows = gather_object(rows)
        if self._eval_rows is not None:
            self._eval_rows += rows
        else:
            self._open_round(rows, len(matrix))
        return matrix

    def generate(self, generate: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        self._scores.clear()
        try:
            batch = generate(*args, **kwargs)
            # A subclass that draws again leaves no way to tell whose advantage is whose.
            if self._trainer.model.training and len(self._scores) == 1:
                advantages = gather_object(self._advantages.rows(batch, self._scores[0]))
                if self._rounds:
                    self._rounds[-1].add_advantages(advantages)
        finally:
            for open_round in self._rounds:
                open_round.write_samples()
        return batch
