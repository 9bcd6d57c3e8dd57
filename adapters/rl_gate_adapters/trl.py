"""Record a TRL `GRPOTrainer` or `RLOOTrainer`: `record(trainer, "run.jsonl")`.

A round is one generation batch, and a policy version is `global_step`. Every process takes part in gathering,
and only the first writes.
"""

import functools
import math
import os
from collections.abc import Callable
from typing import Any, Unpack

from rl_gate_adapters._outcomes import short_hash
from rl_gate_adapters._recording import Fingerprint, Options, Recording, fingerprint
from rl_gate_adapters._trl_advantages import AdvantageReader
from rl_gate_adapters._trl_rounds import OpenRound, batches_per_round, rounds_after
from rl_gate_adapters._trl_samples import Row, SampleReader, add_groups
from rl_gate_adapters._trl_steps import measured_step
from rl_gate_tape import InputError, values
from rl_gate_tape.errors import missing_extra

try:
    from accelerate.utils import gather_object
    from transformers import EarlyStoppingCallback, TrainerCallback
    from transformers.trainer_utils import has_length
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(missing_extra("Recording TRL", "trl")) from error

__all__ = ["record", "stop_early"]

_NEEDED = (
    *("_calculate_rewards", "_generate_and_score_completions", "_metrics", "_step"),
    *("reward_funcs", "reward_func_names", "reward_weights", "num_generations"),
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
    With `text=`, a sample's reference is its value of `reference_column`, else all of its row but the prompt.
    """
    # It inherits TRL's `_calculate_rewards`, and never calls it.
    if hasattr(trainer, "_compute_rewards_per_func"):
        raise InputError(
            f"this {type(trainer).__name__} scores its samples as ms-swift does, where the TRL adapter would see none "
            "of them. Record it with rl_gate_adapters.swift."
        )
    if missing := [name for name in _NEEDED if not hasattr(trainer, name)]:
        raise InputError(
            f"rl-gate cannot record this {type(trainer).__name__}, which has no {missing[0]}. It supports "
            "GRPOTrainer and RLOOTrainer; for other trainers, use rl_gate_tape.Recorder."
        )
    if _observer_of(trainer) is not None:
        raise InputError("this trainer is already being recorded; call record() once")
    recording = Recording(path, options, "train() did not return")
    samples = SampleReader(trainer, recording.success, task_column, recording.keeps_text, reference_column)
    advantages = AdvantageReader(trainer)
    observer = _Observer(trainer, samples, advantages, recording)
    # First, so that a version is published before any other callback saves or evaluates it.
    trainer.callback_handler.callbacks.insert(0, observer)
    _intercept(trainer, "train", observer.train)
    _intercept(trainer, "evaluate", observer.evaluate)
    _intercept(trainer, "save_model", observer.save_model)
    # Callbacks see no samples, and see metrics only on logged steps.
    _intercept(trainer, "_calculate_rewards", observer.calculate_rewards)
    _intercept(trainer, "_generate_and_score_completions", observer.generate)
    _intercept(trainer, "training_step", observer.training_step)
    _intercept(trainer.accelerator, "clip_grad_norm_", observer.clip_grad_norm)
    if advantages.has_kl_in_reward:
        _intercept(trainer, "_get_per_token_logps_and_entropies", advantages.keep_logps)


def stop_early(trainer: Any, reason: str) -> None:
    """Stop training after this step, on purpose. A stop without a reason looks like a pre-empted job."""
    observer = _observer_of(trainer)
    if observer is None:
        raise InputError("this trainer is not being recorded; call record() first")
    if observer.recording.is_open:
        observer.recording.tape.stop_early(reason)
    trainer.control.should_training_stop = True


class _Observer(TrainerCallback):  # type: ignore[misc]
    def __init__(self, trainer: Any, samples: SampleReader, advantages: AdvantageReader, recording: Recording) -> None:
        self.recording = recording
        self._trainer, self._samples, self._advantages = trainer, samples, advantages
        self._scores: list[Any] = []
        self._writes = bool(trainer.accelerator.is_main_process)
        self._tape_is_new = not recording.path.exists()
        self._training = self._has_trained = False
        self._rounds: list[OpenRound] = []
        self._next_round = self._planned_rounds = self._next_eval = 0
        self._grad_norm: Any = None
        self._lr = 0.0
        self._saving_to: str | None = None
        self._eval_rows: list[Row] | None = None
        self._eval_set_start = 0
        self._early_evals: list[tuple[Fingerprint, list[Row]]] = []

    def train(self, train: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        try:
            result = train(*args, **kwargs)
        except BaseException as error:
            if self._writes and not self._training:
                self._begin()
            self.recording.end(error)
            raise
        finally:
            self._training = False
        self.recording.end()
        return result

    def on_train_begin(self, args: Any, state: Any, control: Any, train_dataloader: Any = None, **_: Any) -> None:
        self._training = self._has_trained = True
        weights = self._fingerprint()
        if not self._writes:
            return
        # A restart in the middle of a round draws that round again.
        self._next_round = math.floor(rounds_after(state.global_step, args, train_dataloader))
        self._planned_rounds = math.ceil(rounds_after(state.max_steps, args, train_dataloader))
        self._rounds, self._next_eval = [], 0
        self._begin(resumed_from=state.global_step or None, rounds=self._planned_rounds)
        self.recording.publish(state.global_step, weights)
        for evaluated, rows in self._early_evals:
            if evaluated == weights and not args.eval_on_start:
                self._write_eval(state.global_step, rows)
        self._early_evals.clear()

    def calculate_rewards(self, calculate: Callable[..., Any], *batch: Any) -> Any:
        matrix, rows = self._samples.score(calculate, *batch)
        self._scores.append(matrix)
        rows = gather_object(rows)
        if self._eval_rows is not None:
            self._eval_rows += rows
        elif self.recording.is_open and self._trainer.model.training:
            version = self._trainer.state.global_step
            current = self.recording.tape.round(self._next_round, policy_version=version, samples=len(matrix))
            self._rounds.append(OpenRound(current, rows, self._trainer.num_generations))
            self._next_round += 1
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

    def training_step(self, step: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        loss, readings = measured_step(self._trainer, functools.partial(step, *args, **kwargs))
        if self._rounds:
            self._rounds[-1].add_batch(readings)
        return loss

    def clip_grad_norm(self, clip: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        self._grad_norm = clip(*args, **kwargs)
        return self._grad_norm

    def on_pre_optimizer_step(self, args: Any, state: Any, control: Any, optimizer: Any = None, **_: Any) -> None:
        self._lr = max(float(group["lr"]) for group in optimizer.param_groups)

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        weights = self._fingerprint()
        norm, self._grad_norm = self._grad_norm, None
        if not self._writes:
            return
        # A round stays open for as long as steps train on it.
        self.recording.note_step(has_samples=bool(self._rounds))
        skipped = bool(self._trainer.accelerator.optimizer_step_was_skipped)
        for open_round in self._rounds:
            open_round.add_update(None if norm is None else float(values.plain(norm)), self._lr, skipped=skipped)
        self._end_rounds(keep=int(self._trainer._step % batches_per_round(args) != 0))
        self.recording.publish(state.global_step, weights)

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        best = self._fingerprint() if args.load_best_model_at_end and state.best_model_checkpoint else None
        if not self._writes:
            return
        self._end_rounds(keep=0)
        if best is not None:
            self.recording.remember(state.best_global_step, best)
        if state.global_step >= state.max_steps:
            if self._next_round < self._planned_rounds:
                self.recording.tape.stop_early(f"all {state.max_steps} steps took fewer rounds than planned")
        elif any(map(_ran_out_of_patience, self._trainer.callback_handler.callbacks)):
            self.recording.tape.stop_early(f"EarlyStoppingCallback stopped training at step {state.global_step}")

    def evaluate(self, evaluate: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        # For a dict of data sets, the trainer calls itself once for each. Together they are one round.
        if self._eval_rows is not None:
            return evaluate(*args, **kwargs)
        rows: list[Row] = []
        self._eval_rows, self._eval_set_start = rows, 0
        try:
            metrics = evaluate(*args, **kwargs)
        finally:
            self._eval_rows = None
        weights = self._fingerprint()
        if not self._writes:
            return metrics
        if not self._has_trained:
            self._keep_early_eval(weights, rows)
        elif (version := self.recording.version_of(weights, "an evaluation")) is not None:
            self._write_eval(version, rows)
        return metrics

    def on_evaluate(self, args: Any, state: Any, control: Any, eval_dataloader: Any = None, **_: Any) -> None:
        if self._eval_rows is None:
            return
        # With several processes, the last batch is filled up with repeats.
        if has_length(eval_dataloader.dataset):
            del self._eval_rows[self._eval_set_start + len(eval_dataloader.dataset) * self._eval_group_size() :]
        self._eval_set_start = len(self._eval_rows)

    def save_model(self, save: Callable[..., Any], output_dir: str | None = None, _internal_call: bool = False) -> Any:
        result = save(output_dir, _internal_call=_internal_call)
        folder = output_dir or self._trainer.args.output_dir
        if self._training and _internal_call:
            self._saving_to = folder  # A sharded checkpoint's weights are written after this.
        elif self._has_trained:
            self._record_checkpoint(folder)
        return result

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        folder, self._saving_to = self._saving_to, None
        if folder is not None:
            self._record_checkpoint(folder)

    def _begin(self, **header: Any) -> None:
        self.recording.begin(
            engine="trl",
            group_size=self._trainer.num_generations,
            estimator="group",
            has_success=self._samples.success is not None,
            **header,
        )

    def _end_rounds(self, keep: int) -> None:
        while len(self._rounds) > keep:
            self._rounds.pop(0).end()

    def _keep_early_eval(self, weights: Fingerprint, rows: list[Row]) -> None:
        """Before `train()`, the weights have no version yet, unless the tape is new: then they are its first."""
        self._early_evals.append((weights, rows))
        if self._tape_is_new:
            self._begin()
            self.recording.publish(0, weights)
            self._write_eval(0, rows)
            self.recording.end()

    def _write_eval(self, version: int, rows: list[Row]) -> None:
        # Numbered by version, to go on across restarts, but one version can be evaluated twice.
        number = max(version, self._next_eval)
        self._next_eval = number + 1
        with self.recording.appending() as tape, tape.round(number, policy_version=version, split="eval") as current:
            add_groups(current, [row | {"trained": True} for row in rows], self._eval_group_size())

    def _eval_group_size(self) -> int:
        return int(getattr(self._trainer, "num_generations_eval", self._trainer.num_generations))

    def _record_checkpoint(self, folder: str) -> None:
        weights = self._fingerprint()
        if self._writes:
            self.recording.checkpoint(folder, weights)

    def _fingerprint(self) -> Fingerprint:
        """Of the trainable weights. Every process has to call it, as each may hold a shard."""
        trainer = self._trainer
        sharded = trainer.is_fsdp_enabled or trainer.is_deepspeed_enabled
        if not (self._writes or sharded):
            return Fingerprint("", True)
        parameters = trainer.accelerator.unwrap_model(trainer.model).named_parameters()
        own = fingerprint({name: _local_shard(tensor) for name, tensor in parameters if tensor.requires_grad})
        if not sharded:
            return own
        shards = gather_object([own])
        # Its own scheme for each number of shards: a restart on other hardware cannot repeat the hash.
        return Fingerprint(f"shards{len(shards)}:{short_hash(shards)}", all(shard.finite for shard in shards))


def _local_shard(parameter: Any) -> Any:
    if hasattr(parameter, "ds_tensor"):
        return parameter.ds_tensor
    return parameter.to_local() if hasattr(parameter, "to_local") else parameter


def _ran_out_of_patience(callback: Any) -> bool:
    return isinstance(callback, EarlyStoppingCallback) and bool(
        callback.early_stopping_patience_counter >= callback.early_stopping_patience
    )


def _observer_of(trainer: Any) -> _Observer | None:
    return next((each for each in trainer.callback_handler.callbacks if isinstance(each, _Observer)), None)


def _intercept(owner: Any, name: str, around: Callable[..., Any]) -> None:
    method = getattr(owner, name)
    setattr(owner, name, functools.update_wrapper(functools.partial(around, method), method))
