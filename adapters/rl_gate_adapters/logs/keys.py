"""What each engine calls the quantities that the checks read. This table is all that is known of engines' keys."""

import re
from collections.abc import Mapping
from typing import NamedTuple

PART = "part"


class Key(NamedTuple):
    """A regular expression for a whole key, and how to turn its values into rl-gate's units."""

    pattern: str
    scale: float = 1.0
    offset: float = 0.0

    def match(self, key: str) -> re.Match[str] | None:
        # Trackers put "train/" before the keys that a trainer's own files have bare.
        pattern = re.compile(f"(?:train/)?(?:{self.pattern})", re.IGNORECASE)
        return pattern.fullmatch(key) or pattern.fullmatch(key.replace(" ", "_"))


def _rest_of(pattern: str) -> Key:
    return Key(pattern, -1, 1)


def _gap(pattern: str, *, none: float = 0, bad: float) -> Key:
    """Scaled so that what the engine's own guide calls bad is 0.1, the default `max_gap` of sampler-in-sync."""
    scale = round(0.1 / (bad - none), 6)
    return Key(pattern, scale, -none * scale)


_TRL: Mapping[str, list[str | Key]] = {
    "reward": ["reward", "objective/scores", "env/reward_mean", "ppo/mean_scores", "objective/rlhf_reward"],
    "reward_std": ["reward_std"],
    PART: [r"rewards/(?!(?:chosen|rejected|accuracies|margins|mean|std|min|max|sum)$)([^/]+)(?:/mean)?"],
    "eval": ["eval[_/]reward"],
    "flat_groups": ["frac_reward_zero_std"],
    "truncated": ["completions/clipped_ratio", "response_clip_ratio"],
    "length": ["completions/mean_length", "completion_length"],
    "entropy": ["entropy", "entropy/mean", "policy/entropy_avg", "ppo/policy/entropy"],
    "kl": ["kl", "objective/kl"],
    "loss": ["loss", "loss/policy_avg", "ppo/loss/policy"],
    "lr": ["learning_rate", "ppo/learning_rate"],
    "logprob_gap": ["sampling/sampling_logp_difference/mean", "rollout_correction/log_ppl_abs_diff"],
}
# Exports of these often have underscores for slashes, and MLflow spells "@" out.
_VERL: Mapping[str, list[str | Key]] = {
    "reward": ["critic[/_]score[/_]mean", "critic[/_]rewards[/_]mean"],
    "eval": [
        r"val-core[/_].+[/_]acc[/_]mean(?:@|_at_)\d+",
        r"val-core[/_].+[/_]mean(?:@|_at_)\d+",
        "(?:val[/_])?test_score[/_].+",
        "val[/_].+[/_]test_score",
        "val[/_]reward_score",
    ],
    "truncated": ["response_length[/_]clip_ratio"],
    "length": ["response_length[/_]mean"],
    "entropy": ["actor[/_]entropy", "actor[/_]entropy_loss"],
    "kl": ["actor[/_]kl_loss", "actor[/_]reward_kl_penalty", "critic[/_]kl", "actor[/_]ppo_kl"],
    "grad_norm": ["actor[/_]grad_norm"],
    "lr": ["actor[/_]lr", Key(r"actor[/_]lr\(1e-4\)", 1e-4)],
    "loss": ["actor[/_]loss", "actor[/_]pg_loss"],
    "logprob_gap": [_gap("training[/_]rollout_probs_diff_mean", bad=0.01), "rollout_corr[/_]log_ppl_abs_diff"],
}

# For each quantity the best key comes first. Where one pattern matches several keys, their mean is used.
ENGINES: Mapping[str, Mapping[str, list[str | Key]]] = {
    "verl": _VERL,
    "slime": {
        "reward": ["rollout/raw_reward"],
        "eval": [r"eval/(?!step$)(?!.*(?:_ratio|-pass@\d+)$)[^/]+"],
        "truncated": ["rollout/truncated_ratio", "rollout/truncated"],
        "length": ["rollout/response_len/mean", "rollout/response_lengths"],
        "entropy": ["entropy_loss"],
        "kl": ["kl_loss", "ppo_kl"],
        "lr": ["lr-pg_0"],
        "logprob_gap": ["train_rollout_logprob_abs_diff"],
    },
    "TRL, Unsloth, ms-swift": _TRL,
    "OpenRLHF": {
        "reward": ["reward", "rollout/reward_mean"],
        "eval": ["(?:eval/)?eval_.+_pass1"],
        "truncated": ["rollout/truncated_rate"],
        "length": ["rollout/response_length_mean", "response_length"],
        "entropy": ["entropy_loss"],
        "kl": ["kl", "ppo_kl"],
        "grad_norm": ["actor_grad_norm"],
        "lr": ["actor_lr"],
        "loss": ["policy_loss"],
        "logprob_gap": [_gap("vllm_kl", bad=0.1)],
    },
    "NeMo-RL": {
        "reward": ["reward"],
        "eval": ["validation/accuracy"],
        "truncated": ["truncation_rate"],
        "length": ["mean_gen_tokens_per_sample"],
        "entropy": ["approx_entropy"],
        "kl": ["kl_penalty"],
        "logprob_gap": [_gap("token_mult_prob_error", none=1, bad=1.05)],
    },
    "SkyRL": {
        "reward": ["reward/avg_raw_reward"],
        "eval": ["eval/all/avg_score"],
        "length": ["generate/avg_num_tokens"],
        "entropy": ["policy/policy_entropy"],
        "kl": ["policy/policy_kl", "loss/avg_kl"],
        "grad_norm": ["policy/(?:raw_)?grad_norm"],
        "lr": ["policy/policy_lr"],
        "loss": ["policy/final_loss", "policy/policy_loss"],
        "logprob_gap": ["policy/rollout_train_logprobs_abs_diff_mean"],
    },
    "prime-rl": {
        "reward": ["train/[^/]+/all/[^/]+/reward/mean", "reward/all/mean", "reward/mean"],
        "eval": [r"eval/.+/all/.*avg@\d+", r"eval/.*avg@\d+"],
        "entropy": ["entropy/all/mean", "entropy/mean"],
        "grad_norm": ["optim/grad_norm"],
        "lr": ["optim/lr"],
        "loss": ["loss/mean"],
        "logprob_gap": ["mismatch_kl/all/mean", "mismatch_kl/mean"],
    },
    "tinker-cookbook": {
        "reward": ["env/all/reward/total", "reward/total"],
        "success": ["env/all/correct"],
        PART: ["env/all/(format)"],
        "eval": ["test/env/all/reward/total"],
        "flat_groups": [_rest_of("env/all/by_group/frac_mixed")],
        "length": ["env/all/ac_tokens_per_turn"],
        "entropy": ["optim/entropy"],
        "kl": ["kl_policy_base"],
        "lr": ["optim/lr"],
        "logprob_gap": [_gap("optim/kl_sample_train_v1", bad=0.01)],
    },
    "Stable-Baselines3": {
        "reward": ["rollout/ep_rew_mean"],
        "success": ["rollout/success_rate"],
        "eval": ["eval/mean_reward"],
        "length": ["rollout/ep_len_mean"],
        "entropy": [Key("entropy_loss", -1)],
        "kl": ["approx_kl"],
        "loss": ["loss", "policy_loss", "actor_loss"],
    },
    "RLlib": {
        "reward": ["(?:ray/tune/)?(?:env_runners/)?episode_(?:return|reward)_mean"],
        "eval": ["(?:ray/tune/)?evaluation/(?:env_runners/)?episode_(?:return|reward)_mean"],
        "length": ["(?:ray/tune/)?(?:env_runners/)?episode_len_mean"],
        "entropy": ["(?:ray/tune/)?(?:learners|info/learner)/default_policy/(?:learner_stats/)?entropy"],
        "kl": ["(?:ray/tune/)?learners/default_policy/mean_kl_loss"],
        "lr": ["(?:ray/tune/)?learners/default_policy/default_optimizer_learning_rate"],
        "loss": ["(?:ray/tune/)?learners/default_policy/total_loss"],
    },
    "CleanRL": {
        "reward": ["charts/episodic_return"],
        "length": ["charts/episodic_length"],
        "entropy": ["losses/entropy"],
        "kl": ["losses/approx_kl"],
        "lr": ["charts/learning_rate"],
        "loss": ["losses/policy_loss", "losses/actor_loss"],
    },
}

# Names that loops of people's own tend to have. They are tried after the engine's.
USUAL: Mapping[str, list[str | Key]] = {
    "reward": [
        "(?:mean|avg|average)_reward",
        "rewards?[_/](?:mean|avg)",
        "train_reward",
        "(?:total|episode)_reward",
        "(?:mean_|avg_|episode_|episodic_)?return",
    ],
    "success": ["success_rate"],
    "eval": ["(?:eval|val)[_/](?:mean_)?reward", "(?:eval|val)[_/]acc(?:uracy)?"],
    "length": ["(?:avg|mean)_(?:response|completion)_len(?:gth)?"],
    "entropy": ["(?:policy/)?entropy(?:_avg)?"],
    "kl": ["kl(?:_div|_loss)?"],
    "grad_norm": ["grad_norm"],
    "lr": ["lr", "learning_rate", "optim/lr"],
    "loss": ["loss"],
}

# A table's column of steps, the best first, in lower case.
STEPS = (
    *("train/global_step", "global_step/max_steps", "global_step", "training/global_step", "step", "current_steps"),
    *("_step", "training_iteration", "time/total_timesteps", "progress/batch", "iteration", "iter", "update"),
    *("episode", "total_timesteps", "timesteps", "timestep", "steps", "batch"),
)
# A tracker counts its own calls, so the trainer's count is the better one where it was logged beside a value.
TRAINER_STEPS = ("train/global_step", "eval/global_step", "global_step", "rollout/step", "eval/step")
PLANNED_STEPS = ("max_steps", "total_steps")
SHARE_DONE = "progress/done_frac"
# Logged once, when training has come to its end.
ENDS = ("train_runtime", "train/train_runtime")
# These are NaN until the first episode has ended.
NAN_AT_FIRST = Key(str(ENGINES["RLlib"]["reward"][0]))
# These are logged for each episode, and several episodes can end on one step.
EPISODIC = Key("charts/episodic_return")


def eval_twins(key: str) -> tuple[str, ...]:
    """What an engine calls the same quantity in an eval."""
    bare = key.removeprefix("train/").removeprefix("rollout/")
    return f"eval_{bare}", f"eval/{bare}", f"test/{bare}"
