"""Match TRL's generation batches (the rounds) to its optimizer steps. Either can span several of the other."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from rl_gate_tape import Round


class Update(NamedTuple):
    grad_norm: float | None
    lr: float
    skipped: bool


@dataclass
class OpenRound:
    round: Round
    updates: list[Update] = field(default_factory=list)

    def end(self) -> None:
        """Log the largest values, so that a round shows 0 only if none of its steps could move the weights."""
        applied = [update for update in self.updates if not update.skipped]
        if updates := applied or self.updates:
            norms = [update.grad_norm for update in updates if update.grad_norm is not None]
            self.round.log(
                grad_norm=math.nan if any(map(math.isnan, norms)) else max(norms, default=None),
                lr=max(update.lr for update in updates),
                step_skipped=not applied,
            )
        self.round.end()


def batches_per_round(args: Any) -> int:
    return int(args.steps_per_generation * args.num_iterations)


def rounds_after(steps: int, args: Any, dataloader: Any) -> float:
    """How many rounds that many optimizer steps use up. The last step of an epoch can be short."""
    accumulation: int = args.gradient_accumulation_steps
    try:
        epoch_batches = len(dataloader)
    except TypeError:
        return steps * accumulation / batches_per_round(args)
    epochs, rest = divmod(steps, max(1, math.ceil(epoch_batches / accumulation)))
    return (epochs * epoch_batches + rest * accumulation) / batches_per_round(args)
