"""Follow the training, evals and saves of a trainer that is built on TRL's: its own, and ms-swift's."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

from accelerate.utils import gather_object
from transformers import EarlyStoppingCallback, TrainerCallback
from transformers.trainer_utils import has_length

from rl_gate_adapters.recording.attempts import Recording, fingerprint, intercept
from rl_gate_adapters.recording.versions import NO_SAMPLES, Engine
from rl_gate_adapters.trl.rounds import OpenRound, batches_per_round, measured_step, rounds_after
from rl_gate_adapters.trl.samples import Row, SampleReader, add_groups
from rl_gate_tape import InputError
from rl_gate_tape.recording import values
from rl_gate_tape.weights.in_memory import Fingerprint, join_shards, read_shards, sample_state, saved_buffers


class Observer(TrainerCallback):  # type: ignore[misc]
    """A subclass finds the samples, and hands them to `_open_round`, or to `_eval_rows` during an evaluation."""

    engine: str
    metric_keys: Mapping[str, str]

    def __init__(self, trainer: Any, samples: SampleReader, recording: Recording, supported: Engine) -> None:
        self._supported = supported
        self.recording, self._trainer, self._samples = recording, trainer, samples
        self._writes = bool(trainer.accelerator.is_main_process)
        self._tape_is_new = not recording.path.exists()
        self._training = self._has_trained = self._has_seen_samples = False
        self._rounds: list[OpenRound] = []
        self._next_round = self._planned_rounds = self._next_eval = 0
        self._grad_norm: Any = None
        self._lr = 0.0
        self._saving_to: str | None = None
        self._eval_rows: list[Row] | None = None
        self._eval_set_start, self._eval_prefix = 0, "eval"
        self._early_evals: list[tuple[Fingerprint, list[Row]]] = []

    def attach(self) -> None:
        trainer = self._trainer
        # First, so that a version is published before any other callback saves or evaluates it.
        trainer.callback_handler.callbacks.insert(0, self)
        intercept(trainer, "train", self.train)
        intercept(trainer, "evaluate", self.evaluate)
        intercept(trainer, "save_model", self.save_model)
        # Callbacks see metrics only on logged steps.
        intercept(trainer, "training_step", self.training_step)
        intercept(trainer.accelerator, "clip_grad_norm_", self.clip_grad_norm)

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
        weights = self._fingerprint(with_frozen=True)
        if not self._writes:
            return
        # A restart in the middle of a round draws that round again.
        self._next_round = math.floor(rounds_after(state.global_step, args, train_dataloader))
        self._planned_rounds = math.ceil(rounds_after(state.max_steps, args, train_dataloader))
        self._rounds, self._next_eval = [], 0
        self._begin(resumed_from=state.global_step or None, rounds=self._planned_rounds)
        self.recording.publish(state.global_step, weights)
        for evaluated, rows in self._early_evals:
            if evaluated.weights_hash == weights.weights_hash and not args.eval_on_start:
                self._write_eval(state.global_step, rows)
        self._early_evals.clear()

    def training_step(self, step: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        loss, readings = measured_step(self._trainer, self.metric_keys, functools.partial(step, *args, **kwargs))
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
        self._has_seen_samples |= bool(self._rounds)
        if not self._has_seen_samples:
            raise self._supported.refusal(self._trainer, NO_SAMPLES)
        self.recording.note_step(has_samples=bool(self._rounds))
        norm = None if norm is None else float(values.plain(norm))
        for open_round in self._rounds:
            open_round.add_update(norm, self._lr, skipped=self._was_skipped(norm))
        self._end_rounds(keep=int(self._trainer._step % batches_per_round(args) != 0))
        self.recording.publish(state.global_step, weights)

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        best = self._fingerprint() if args.load_best_model_at_end and state.best_model_checkpoint else None
        if not self._writes:
            return
        self._end_rounds(keep=0)
        if best is not None:
            # Published again, they show the judge that the run ended with that version's model.
            if self.recording.has_published(best) and state.best_global_step < state.global_step:
                self.recording.publish(state.global_step + 1, best)
            self.recording.remember(state.best_global_step, best)
        if state.global_step >= state.max_steps:
            if self._next_round < self._planned_rounds:
                self.recording.tape.stop_early(f"all {state.max_steps} steps took fewer rounds than planned")
        elif stopper := next(filter(self._ran_out_of_patience, self._trainer.callback_handler.callbacks), None):
            self.recording.tape.stop_early(f"{type(stopper).__name__} stopped training at step {state.global_step}")

    def evaluate(self, evaluate: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        # For a dict of data sets, the trainer calls itself once for each. Together they are one round.
        if self._eval_rows is not None:
            self._samples.eval_set = kwargs.get("metric_key_prefix", "").removeprefix(f"{self._eval_prefix}_")
            return evaluate(*args, **kwargs)
        self._eval_prefix = kwargs.get("metric_key_prefix", "eval")
        rows: list[Row] = []
        self._eval_rows, self._eval_set_start = rows, 0
        try:
            metrics = evaluate(*args, **kwargs)
        finally:
            self._eval_rows = self._samples.eval_set = None
        weights = self._fingerprint(with_frozen=not self._has_trained)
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
            engine=self.engine,
            group_size=self._trainer.num_generations,
            estimator="group",
            has_success=self.recording.success is not None,
            **header,
        )

    def _open_round(self, rows: list[Row], count: int) -> None:
        """`rows` are those of all processes, and `count` is the trainer's own."""
        if self.recording.is_open and self._trainer.model.training:
            version = self._trainer.state.global_step
            current = self.recording.tape.round(self._next_round, policy_version=version, samples=count)
            self._rounds.append(OpenRound(current, rows, self._trainer.num_generations))
            self._next_round += 1

    def _was_skipped(self, grad_norm: float | None) -> bool:
        return bool(self._trainer.accelerator.optimizer_step_was_skipped)

    def _ran_out_of_patience(self, callback: Any) -> bool:
        return isinstance(callback, EarlyStoppingCallback) and bool(
            callback.early_stopping_patience_counter >= callback.early_stopping_patience
        )

    def _is_trained(self, parameter: Any) -> bool:
        return bool(parameter.requires_grad)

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
        weights = self._fingerprint(with_frozen=True)
        if self._writes:
            self.recording.checkpoint(folder, weights)

    def _fingerprint(self, *, with_frozen: bool = False) -> Fingerprint:
        """Of the trainable weights. Every process has to call it, as each may hold a shard."""
        trainer = self._trainer
        is_split = any(hasattr(each, "placements") for each in trainer.model.parameters())  # tensor parallelism
        if is_split or trainer.is_fsdp_enabled or trainer.is_deepspeed_enabled:
            own = read_shards(trainer.model, with_frozen=with_frozen, is_trained=self._is_trained)
            ranks = gather_object([own])
            return join_shards(ranks) if self._writes else Fingerprint("", True)
        if not self._writes:
            return Fingerprint("", True)
        model = trainer.accelerator.unwrap_model(trainer.model)
        parameters = dict(model.named_parameters())
        trained = {name: each for name, each in parameters.items() if self._is_trained(each)}
        frozen = {name: each for name, each in parameters.items() if with_frozen and name not in trained}
        return fingerprint(trained, saved_buffers(model))._replace(frozen=sample_state(frozen))


def observer_of(trainer: Any) -> Observer | None:
    return next((each for each in trainer.callback_handler.callbacks if isinstance(each, Observer)), None)


def stop_early(trainer: Any, reason: str) -> None:
    """Stop training after this step, on purpose. A stop without a reason looks like a pre-empted job."""
    observer = observer_of(trainer)
    if observer is None:
        raise InputError(
            "this trainer is not being recorded; call record() first, or give ms-swift --callbacks rl_gate"
        )
    if observer.recording.is_open:
        observer.recording.tape.stop_early(reason)
    trainer.control.should_training_stop = True
