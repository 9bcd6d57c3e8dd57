"""Record slime or Miles through their logging hooks, which run in the rollout manager's process.

    --custom-rollout-log-function-path rl_gate_adapters.slime.log_rollout
    --custom-eval-rollout-log-function-path rl_gate_adapters.slime.log_eval_rollout

Settings come from an `rl_gate` mapping in the YAML file of `--custom-config-path`: `path`, and the options of every
adapter. A round is a rollout, and its policy version is the number of rollouts trained on before it.
"""

import math
from itertools import pairwise
from typing import TYPE_CHECKING

from rl_gate_adapters.engines import from_recorder
from rl_gate_adapters.logs.keys import NO_TIME_COUNT_OR_LENGTH, Correction, Facts, Key, LogKeys

if TYPE_CHECKING:
    from rl_gate_adapters.slime.recorder import log_eval_rollout, log_rollout

__all__ = ["log_eval_rollout", "log_rollout"]
__getattr__ = from_recorder(__name__, __all__)

_FLAT = r"rollout/zero_std/count_-?\d+(?:\.\d+)?"  # The groups in which every reward is that number.


def _plan(facts: Facts) -> float | None:
    """Rollouts count from 0, and with --wandb-always-use-train-step in updates."""
    stride = min((after - before for before, after in pairwise(facts.series["reward"])), default=1)
    return (rollouts := facts.setting("num_rollout")) and (rollouts - 1) * stride + 1


def _corrections(facts: Facts) -> dict[str, Correction]:
    """Flat groups are counted, and a count of 0 is left out."""
    flat, rewards = facts.total(_FLAT), facts.series["reward"]
    if not flat or not (groups := facts.setting("rollout_batch_size") or _groups_by_the_rewards(facts)):
        return {}
    shares = {step: min(flat.get(step, 0) / groups, 1) for step in rewards}
    return {"flat_groups": Correction(shares, f"the sum of rollout/zero_std/count_*, out of {groups:g}")}


def _groups_by_the_rewards(facts: Facts) -> float | None:
    """The most flat groups of any rollout are all of its groups, if their mean reward is the rollout's."""
    step, most = max(facts.total(_FLAT).items(), key=lambda each: each[1])
    counts = {key: own.get(step, 0) for key, own in facts.others.items() if Key(_FLAT).match(key)}
    total = sum(float(key.rpartition("_")[2]) * count for key, count in counts.items())
    return most if math.isclose(total, most * facts.series["reward"].get(step, math.nan), abs_tol=1e-3) else None


LOG_KEYS = LogKeys(
    {
        "reward": ["rollout/raw_reward"],
        # Whatever a rollout function adds is under eval/ too. Only a set's score has its own lengths beside it.
        "eval": [
            Key("eval/(?P<domain>.+)", beside=("{}/response_len/", "{}-truncated_ratio")),
            Key(
                rf"eval/{NO_TIME_COUNT_OR_LENGTH}(?!.*(?:_ratio|-pass(?:@|_at_)\d+)$)(?P<domain>[^/]+)",
                is_a_guess=True,
            ),
        ],
        "truncated": ["rollout/truncated_ratio", "rollout/truncated"],
        "length": ["rollout/response_len/mean", "rollout/response_lengths"],
        "entropy": ["entropy_loss"],
        "kl": ["kl_loss", "ppo_kl"],
        "lr": ["lr-pg_0"],
        "logprob_gap": ["train_rollout_logprob_abs_diff"],
    },
    plan=_plan,
    corrections=_corrections,
    also_reads=(_FLAT,),
    order=2,
    needs_own_reward=True,
)
