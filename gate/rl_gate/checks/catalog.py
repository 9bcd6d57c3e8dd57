"""Every check: its id, family, default level, and the words with which `rl-gate checks` explains it.

A check added after the first release starts at "warn", so that an upgrade never blocks a pipeline by itself.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from rl_gate.checks import complete, curves, progress, scoring, signal, soundness, tensors, updates
from rl_gate.checks.outcome import Outcomes
from rl_gate.evidence.run import Evidence
from rl_gate.verdict import Level


@dataclass(frozen=True)
class Check:
    id: str
    family: Literal["evidence", "signal", "health"]
    level: Level
    run: Callable[[Evidence, Any], Outcomes]
    question: str
    rule: str


_ALL = [
    Check(
        "readable",
        "evidence",
        "required",
        soundness.readable,
        "Can every line be read?",
        "Fails on a line that is not a JSON object with an event, or has a known field of the wrong type. "
        "A torn last line and a newer format are inconclusive.",
    ),
    Check(
        "integrity",
        "evidence",
        "required",
        soundness.integrity,
        "Is a sealed tape as it was written?",
        "Fails on a bad checksum, a broken chain, or a sealed tape without its commits. "
        "Lines after the last commit do not count, and are inconclusive.",
    ),
    Check(
        "has-samples",
        "evidence",
        "required",
        soundness.has_samples,
        "Is there any sample?",
        "Inconclusive if there is none.",
    ),
    Check(
        "rewards-numeric",
        "evidence",
        "required",
        soundness.rewards_numeric,
        "Is every reward a finite number?",
        'Fails on null, NaN, infinity, true and "1.0". max_unscored tolerates, with a warning, a share of samples '
        "whose status says why they have no reward.",
    ),
    Check(
        "complete",
        "evidence",
        "required",
        complete.complete,
        "Is anything missing, or there twice?",
        "Fails on a round that differs from its declared counts, a gap in the numbering, a short group, a missing "
        "island, or one sample with two outcomes. Two run ids, a capped round, and undeclared rounds of unequal size "
        "are inconclusive.",
    ),
    Check(
        "finished",
        "evidence",
        "required",
        soundness.finished,
        "Did the run end well?",
        "Fails if the last attempt, or the last that trained, failed or was interrupted. A start with no end, or fewer "
        "rounds than planned with no stop_reason, is inconclusive. A source that marks neither start nor end warns.",
    ),
    Check(
        "success-present",
        "signal",
        "required",
        signal.success_present,
        "Does every sample say whether it succeeded?",
        "Null on some samples fails. Null on all is inconclusive, until --success-threshold fills it in.",
    ),
    Check(
        "reward-varies",
        "signal",
        "required",
        signal.reward_varies,
        "Does the reward vary at all?",
        "Fails unless the highest and lowest reward differ by more than a millionth of their size.",
    ),
    Check(
        "any-success",
        "signal",
        "required",
        signal.any_success,
        "Did any sample succeed?",
        "Fails if none did.",
    ),
    Check(
        "advantage-nonzero",
        "signal",
        "required",
        signal.advantage_nonzero,
        "Was there anything to learn from?",
        "Fails unless, on every island, rewards vary within at least one trained group.",
    ),
    Check(
        "policy-updated",
        "signal",
        "required",
        signal.policy_updated,
        "Did the weights change, and stay finite?",
        "Compares each island's first and last publication, and --adapter-before with --adapter-after; given both "
        "kinds, both must hold. Fewer than two versions, or none after the last training sample, is inconclusive.",
    ),
    Check(
        "scorer-health",
        "health",
        "block",
        scoring.scorer_health,
        "Did the graders work?",
        "Counts samples that are not ok, have only null parts, or lack a required part: any warns, and too many in the "
        "run or in one round fail. A part that is null throughout the last window fails, unless it is optional.",
    ),
    Check(
        "signal-alive",
        "health",
        "block",
        curves.signal_alive,
        "Is there still a signal at the end?",
        "Fails if no group varies in the last window. It only warns if those groups are all solved, if they have "
        "settled above the first window, or if the run is so sparse that the gap can be chance.",
    ),
    Check(
        "no-collapse",
        "health",
        "block",
        curves.no_collapse,
        "Did the run keep what it learned?",
        "Fails if reward or success in the last window has lost too much of the way from the best window to the "
        "floor (the 1st percentile of groups or episodes), by more than noise explains.",
    ),
    Check(
        "metrics-finite",
        "health",
        "block",
        updates.metrics_finite,
        "Were the gradients finite?",
        "Fails on a non-finite grad_norm or loss in a step that was not skipped. Other non-finite metrics warn.",
    ),
    Check(
        "updates-applied",
        "health",
        "block",
        updates.updates_applied,
        "Did rounds with signal lead to updates?",
        "Fails if at least two, and too large a share, had grad_norm 0, lr 0, a skipped step, or the same hash "
        "published before and after.",
    ),
    Check(
        "advantages-match",
        "health",
        "block",
        updates.advantages_match,
        "Do the advantages follow the rewards?",
        'With estimator "group": fails if too many groups\' advantages are not a positive multiple of reward minus '
        "the group's mean, or if any is not finite.",
    ),
    Check(
        "resume-continuous",
        "health",
        "block",
        updates.resume_continuous,
        "Did a restart go on from the right weights?",
        "Fails if a restart's first publication repeats a version with another hash, unless it starts afresh.",
    ),
    Check(
        "checkpoint-matches",
        "health",
        "required",
        tensors.checkpoint_matches,
        "Are these the files that the run saved?",
        "With --checkpoint: it must have all files of a current rl_checkpoint and no other weights, finite tensors, a "
        "LoRA B matrix that is not zero, and differ from --adapter-before. The same files for two versions fail.",
    ),
    Check(
        "sampler-in-sync",
        "health",
        "warn",
        updates.sampler_in_sync,
        "Did the sampler follow the trainer?",
        "Flags a logprob_gap that is too wide for several rounds in a row, and a run whose samples are all from one "
        "version while three or more later ones were published.",
    ),
    Check(
        "truncation",
        "health",
        "warn",
        scoring.truncation,
        "Do completions fit the length limit?",
        "Flags a last window in which too large a share is truncated.",
    ),
    Check(
        "distinct-completions",
        "health",
        "warn",
        scoring.distinct_completions,
        "Are a group's samples independent?",
        "Flags a run in which too many long completions repeat a sibling.",
    ),
    Check(
        "eval-held-out",
        "health",
        "warn",
        scoring.eval_held_out,
        "Were the eval tasks held out?",
        "Flags an eval task_id that also occurs in training.",
    ),
    Check(
        "improved",
        "health",
        "warn",
        progress.improved,
        "Did the run get better?",
        "Puts one-sided 95% bounds on the gain from the first eval to the last, or else from early training to late. "
        "Where they cannot decide, it says how much data would.",
    ),
    Check(
        "baseline",
        "health",
        "required",
        progress.baseline,
        "Does the run beat the baseline?",
        "With --baseline: pairs the tasks of each side's last eval. It must be better, or with a margin, not worse by "
        "more than that.",
    ),
]
CHECKS = {check.id: check for check in _ALL}
EVIDENCE_CHECKS = [check.id for check in _ALL if check.family == "evidence"]
