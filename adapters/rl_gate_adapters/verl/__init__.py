"""Record verl's PPO trainer, from its command line:

VERL_USE_EXTERNAL_MODULES=rl_gate_adapters.verl python -m verl.trainer.main_ppo ... +rl_gate.path=run.jsonl
"""

import os
from importlib import import_module
from importlib.util import find_spec

from rl_gate_adapters.logs.keys import BATCH_SPREAD, NO_TIME_COUNT_OR_LENGTH, Correction, Facts, Key, LogKeys, gap

_LONGEST = "response_length[/_]max"
_NEVER_A_TIE = 64  # Answers of this many tokens are not all as long as each other by chance.


def _plan(facts: Facts) -> float | None:
    """The trainer stores the plan that it worked out with the optimizer's settings, counted in updates."""
    updates = facts.setting("actor_rollout_ref/actor/optim/total_training_steps")
    per_step = facts.setting(f"trainer/v1/{facts.settings.get('trainer/v1/trainer_mode')}/parameter_sync_step") or 1
    return facts.setting("trainer/total_training_steps") or (updates and updates // per_step)


def _corrections(facts: Facts) -> dict[str, Correction]:
    """`clip_ratio` counts the answers that fill the batch's padded width, which can be far under the limit."""
    shares, longest = facts.series.get("truncated", {}), facts.total(_LONGEST)
    limit = min(facts.setting("data/max_response_length") or max(longest.values(), default=0), _NEVER_A_TIE)
    short = {step: 0.0 for step, share in shares.items() if share and longest.get(step, limit) < limit}
    source = "response_length/clip_ratio, where the longest answer is at the limit"
    return {"truncated": Correction({**shares, **short}, source)} if short else {}


# Exports of these often have underscores for slashes, and MLflow spells "@" out.
LOG_KEYS = LogKeys(
    {
        "reward": ["critic[/_]score[/_]mean", "critic[/_]rewards[/_]mean"],
        BATCH_SPREAD: ["critic[/_]advantages[/_]max"],
        "eval": [
            r"val-core[/_](?P<domain>.+)[/_](?:acc|reward|score)[/_]mean(?:@|_at_)\d+",
            Key(rf"val-core/(?P<domain>.+)/{NO_TIME_COUNT_OR_LENGTH}[^/]+/mean(?:@|_at_)\d+", is_a_guess=True),
            "(?:val[/_])?test_score[/_](?P<domain>.+)",
            "val[/_](?P<domain>.+)[/_]test_score",
            "val[/_]reward_score",
        ],
        "truncated": ["response_length[/_]clip_ratio"],
        "length": ["response_length[/_]mean"],
        "entropy": ["actor[/_]entropy", "actor[/_]entropy_loss"],
        "kl": ["actor[/_]kl_loss", "actor[/_]reward_kl_penalty", "critic[/_]kl", "actor[/_]ppo_kl"],
        "grad_norm": ["actor[/_]grad_norm"],
        "lr": ["actor[/_]lr", Key(r"actor[/_]lr\(1e-4\)", 1e-4)],
        "loss": ["actor[/_]loss", "actor[/_]pg_loss"],
        "logprob_gap": [gap("training[/_]rollout_probs_diff_mean", bad=0.01), "rollout_corr[/_]log_ppl_abs_diff"],
    },
    plan=_plan,
    corrections=_corrections,
    is_filtered=lambda facts: facts.settings.get("algorithm/filter_groups/enable") is True,
    also_reads=(_LONGEST,),
    order=1,
)


def is_named_in_environment() -> bool:
    return __name__ in os.environ.get("VERL_USE_EXTERNAL_MODULES", "").split(",")


# Whether or not verl is loaded yet: if the judge imports this package first, verl's import of it runs nothing.
if is_named_in_environment() and find_spec("hydra"):
    import_module(f"{__name__}.plugin")
