"""Read what TRL measures in one forward and backward pass, before it is averaged over `logging_steps`."""

from collections.abc import Callable, Mapping
from typing import Any

Readings = dict[str, float]
"""Arguments of `Round.log`."""

# TRL has the KL only when beta is not 0. It has the gap only in GRPO with vLLM's importance sampling correction.
TRL_KEYS = {"kl": "kl", "entropy": "entropy", "logprob_gap": "sampling/sampling_logp_difference/mean"}


def measured_step(trainer: Any, keys: Mapping[str, str], step: Callable[[], Any]) -> tuple[Any, Readings]:
    """Run TRL's `training_step`, in every process. Gives its loss, and the readings over all processes."""
    before = {key: len(trainer._metrics["train"].get(key, ())) for key in keys.values()}
    loss = step()
    added = {name: trainer._metrics["train"].get(key, [])[before[key] :] for name, key in keys.items()}
    readings = {name: float(values[-1]) for name, values in added.items() if values}
    # A batch's loss is its share of the optimizer step's.
    share = float(trainer.accelerator.gather(loss.detach().reshape(1)).mean())
    return loss, readings | {"loss": share * trainer.current_gradient_accumulation_steps}
