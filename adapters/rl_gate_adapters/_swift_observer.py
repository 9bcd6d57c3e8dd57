"""Find the samples of ms-swift's GRPO trainer. It inherits TRL's loop, but draws and scores in methods of its own."""

import math
from collections.abc import Callable
from typing import Any

from accelerate.utils import gather_object
from swift.callbacks.early_stop import EarlyStopCallback

from rl_gate_adapters._recording import Recording
from rl_gate_adapters._swift_samples import note_origin, score, shaped_rewards
from rl_gate_adapters._trl_observer import Observer, intercept
from rl_gate_adapters._trl_samples import Row, SampleReader
from rl_gate_tape import InputError

Method = Callable[..., Any]

# It has the entropy only with --log_entropy, and the gap only with vLLM's log-probabilities.
_KEYS = {"kl": "kl", "entropy": "entropy/mean", "logprob_gap": "rollout_correction/log_ppl_abs_diff"}


class SwiftObserver(Observer):
    engine, metric_keys = "ms-swift", _KEYS

    def __init__(self, trainer: Any, samples: SampleReader, recording: Recording) -> None:
        super().__init__(trainer, recording)
        self._samples = samples
        # Of all processes, for the batch at hand. Dynamic sampling draws several times.
        self._drawn: list[Row] = []
        self._scored = 0

    def attach(self) -> None:
        super().attach()
        intercept(self._trainer, "_generate_and_score_completions", self._begin_batch)
        intercept(self._trainer, "_generate_completions", self._generate)
        intercept(self._trainer, "_compute_rewards_per_func", self._score)
        intercept(self._trainer, "_postprocess_batch", self._end_batch)

    def _begin_batch(self, make: Method, *args: Any, **kwargs: Any) -> Any:
        self._drawn, self._scored = [], 0
        return make(*args, **kwargs)

    def _generate(self, generate: Method, samples: list[Any]) -> Any:
        for sample in samples:
            note_origin(self._samples, sample)
        return generate(samples)

    def _score(self, calculate: Method, samples: list[Any]) -> Any:
        if self._trainer.dynamic_num_samples:
            raise InputError(
                "rl-gate cannot record a multi-turn scheduler that splits a rollout into several samples. "
                "Return one sample for each request, or leave out --callbacks rl_gate."
            )
        matrix, rows = score(self._samples, lambda: calculate(samples), samples)
        # Dynamic sampling moves the samples that it keeps between processes.
        first = len(self._drawn) + self._trainer.accelerator.process_index * len(samples)
        for place, sample in enumerate(samples, first):
            sample.rl_gate_place = place
        self._drawn += gather_object(rows)
        self._scored += len(matrix)
        return matrix

    def _end_batch(self, add_advantages: Method, samples: list[Any], batches: list[Any]) -> Any:
        result = add_advantages(samples, batches)
        if self._eval_rows is not None:
            self._eval_rows += self._drawn
        elif self._drawn:
            kept = dict(gather_object(self._kept(samples, batches)))
            # The groups that were dropped are recorded too, or the rewards would be those of the mixed groups only.
            rows = [row | kept.get(place, {"trained": False}) for place, row in enumerate(self._drawn)]
            self._open_round(rows, self._scored)
            for open_round in self._rounds:
                open_round.write_samples()
        return result

    def _kept(self, samples: list[Any], batches: list[Any]) -> list[tuple[int, Row]]:
        shaped = shaped_rewards(self._trainer, batches, len(samples))
        return [
            (
                sample.rl_gate_place,
                {
                    "trained": not (self._trainer.overlong_filter and sample.is_truncated),
                    "advantage": float(sample.advantages),
                    "metrics": None if shaped is None else {"shaped_reward": shaped[place]},
                },
            )
            for place, sample in enumerate(samples)
        ]

    def clip_grad_norm(self, clip: Method, *args: Any, **kwargs: Any) -> Any:
        # During train(), ms-swift replaces the method on the class, with one that drops NaN gradients.
        accelerator = self._trainer.accelerator
        return super().clip_grad_norm(type(accelerator).clip_grad_norm_, accelerator, *args, **kwargs)

    def _was_skipped(self, grad_norm: float | None) -> bool:
        return super()._was_skipped(grad_norm) or (grad_norm is not None and math.isnan(grad_norm))

    def _ran_out_of_patience(self, callback: Any) -> bool:
        if isinstance(callback, EarlyStopCallback):
            return bool(callback.interval >= callback.total_interval)
        return super()._ran_out_of_patience(callback)

    def _is_trained(self, parameter: Any) -> bool:
        # LISA trains other layers every few steps, and a hash of those would change at a learning rate of zero.
        return super()._is_trained(parameter) or "lisa" in self._trainer.args.callbacks
