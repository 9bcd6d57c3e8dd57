"""The events of tape format 1, defined once: the Recorder, the reader and the JSON Schema all use these."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

FORMAT = 1
# Squares of larger rewards would overflow, and every statistic would turn into NaN.
MAX_REWARD = 1e100
# More than this are ids of tasks, not kinds of task.
MAX_DOMAINS = 10_000

Version = Annotated[int, Meta(ge=-(2**61), le=2**61)]
Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Size = Annotated[int, Meta(ge=1, le=2**63 - 1)]
Metric = float | Literal["NaN", "Infinity", "-Infinity"]
Split = Literal["train", "eval"]
Status = Literal["ok", "error", "timeout", "aborted"]
Ending = Literal["completed", "failed", "interrupted"]
Estimator = Literal["group", "other"]
Sampling = Literal["fixed", "random", "adaptive", "filtered"]
Text = str | list[dict[str, Any]]  # or chat messages
TEXT_KEYS = ("prompt", "completion", "reference")


@dataclass(frozen=True)
class Column:
    """How the judge keeps a field of a sample. A field without one has its type checked, and is then dropped."""

    name: str
    storage: Literal[
        "whole", "number", "metric", "flag", "choice", "label", "message", "hash", "scores", "metrics", "presence"
    ]
    # The column whose value stands in where this field is null.
    falls_back_to: str | None = None


# Marks a key that came after the first release. Older tapes may use its name otherwise, so a bad value is left out.
ADDED = "added"
Metrics = Annotated[dict[str, Metric | bool | None] | None, ADDED]


class Event(Struct, tag_field="event", kw_only=True, omit_defaults=True, gc=False):
    island_id: Annotated[Count, Column("island", "whole")] = 0


class Sample(Event, tag="rl_sample_outcome"):
    """One scored completion or episode."""

    policy_version: Annotated[Version, Column("version", "whole")]
    index: Annotated[Count, Column("index", "whole")]
    reward: Annotated[float | None, Column("reward", "number")]
    group_index: Annotated[Count | None, Column("group", "whole")] = None
    task_id: Annotated[str | int | None, Column("task", "label")] = None
    success: Annotated[bool | None, Column("success", "flag")] = None
    round: Annotated[Version | None, Column("round", "whole", falls_back_to="version")] = None
    split: Annotated[Split, Column("eval", "choice")] = "train"
    status: Annotated[Status, Column("status", "choice")] = "ok"
    error: Annotated[str | None, Column("error", "message")] = None
    parts: Annotated[dict[str, float | None] | None, Column("part:", "scores")] = None
    trained: Annotated[bool, Column("trained", "flag")] = True
    advantage: Annotated[Metric | None, Column("advantage", "metric")] = None
    length: Annotated[Count | None, Column("length", "whole")] = None
    truncated: Annotated[bool | None, Column("truncated", "flag")] = None
    completion_hash: Annotated[str | None, Column("completion", "hash")] = None
    metrics: Annotated[Metrics, Column("metric:", "metrics")] = None
    prompt: Annotated[Text | None, ADDED, Column("has_prompt", "presence")] = None
    completion: Annotated[Text | None, ADDED, Column("has_completion", "presence")] = None
    reference: Any = None
    # Which of those three lost their middle to the Recorder's limit.
    text_cut: Annotated[list[str] | None, ADDED] = None
    # What went wrong, in words that quote no answer. `error` may quote one, so it counts as text.
    error_kind: Annotated[str | None, ADDED, Column("error_kind", "message")] = None
    # The kind of task, such as "maths" or "code". Each is also judged on its own.
    domain: Annotated[str | None, ADDED, Column("domain", "label")] = None


class Publication(Event, tag="rl_publication"):
    """The weights from which the samples of one policy version are drawn."""

    policy_version: Version
    weights_hash: str | None = None
    finite: bool | None = None
    # A hash of the learned tensors alone, where `weights_hash` covers others too.
    learned_hash: Annotated[str | None, ADDED] = None
    # Of a few tensors that training moved, and of those that it cannot move. See `tensor_hashes`.
    tensor_hashes: Annotated[list[str] | None, ADDED] = None
    frozen_hashes: Annotated[list[str] | None, ADDED] = None
    # For "bfloat16" and "float16": the share of this attempt's update that a cast to that type would leave.
    kept_in_16_bits: Annotated[dict[str, float] | None, ADDED] = None
    # One for all tensors of each size: without the base model under a LoRA, and with it.
    hashes_by_size: Annotated[list[str] | None, ADDED] = None
    hashes_with_base: Annotated[list[str] | None, ADDED] = None
    # The names of a few tensors that are all zero, and were not when this attempt began.
    zeroed_tensors: Annotated[list[str] | None, ADDED] = None
    # A wrapper of the environment scales the policy's observations, by statistics that a checkpoint must have.
    needs_statistics: Annotated[bool | None, ADDED] = None


class RunStart(Event, tag="rl_run_start"):
    """Opens an attempt. A second one on an island is a restart."""

    sealed: bool = False
    format: Size | None = None
    run_id: str | None = None
    engine: str | None = None
    attempt_id: str | int | None = None
    resumed_from: Version | None = None
    islands: Size | None = None
    group_size: Size | None = None
    has_success: bool = True
    rounds: Count | None = None
    estimator: Estimator | None = None
    sampling: Sampling | None = None
    reward_range: tuple[float, float] | None = None
    imported_from: str | None = None
    time_unix: float | None = None
    tape_id: Annotated[str | None, ADDED] = None
    default_run_id: Annotated[bool | None, ADDED] = None
    # The share of groups whose prompts and completions are kept.
    text_share: Annotated[float | None, ADDED] = None


class RoundEnd(Event, tag="rl_round_end"):
    """Declares how many samples a round has, and how its update went."""

    round: Version
    samples: Count
    split: Split = "train"
    groups: Count | None = None
    grad_norm: Metric | None = None
    lr: Metric | None = None
    loss: Metric | None = None
    kl: Metric | None = None
    entropy: Metric | None = None
    logprob_gap: Metric | None = None
    step_skipped: bool = False
    time_unix: float | None = None
    metrics: Metrics = None


class Checkpoint(Event, tag="rl_checkpoint"):
    """The saved files of one policy version: relative path to SHA-256."""

    policy_version: Version
    files: Annotated[dict[str, str], Meta(min_length=1)]
    path: Annotated[str | None, ADDED] = None
    # The number of the rules that chose `files`. Without it, they are the first.
    file_rules: Annotated[Size | None, ADDED] = None
    pinned: Annotated[bool | None, ADDED] = None
    # For a merged, converted or quantised model: the digest of the checkpoint that it was made from.
    export_of: Annotated[str | None, ADDED] = None
    # What `export-of` showed it to be, "same-tensors", "merged-lora", or "merged-lora-on-given-base" where the tape
    # has no `frozen_hashes`. Or else why it could not be compared.
    export_evidence: Annotated[str | None, ADDED] = None
    export_doubts: Annotated[list[str] | None, ADDED] = None
    # The share of the training's update that rounding left in the export, where something shows it.
    export_kept: Annotated[float | None, ADDED] = None
    # As a publication's, for an export that was compared with the base model.
    kept_in_16_bits: Annotated[dict[str, float] | None, ADDED] = None
    # Of every floating-point tensor in the files. See `tensor_hashes`.
    tensor_hashes: Annotated[list[str] | None, ADDED] = None
    # The names of a few of the version's tensors that the Recorder found the files to lack, or to hold otherwise.
    unsaved_tensors: Annotated[list[str] | None, ADDED] = None
    # As a publication's: of the tensors that the Recorder had in memory, if it found them in the files.
    hashes_by_size: Annotated[list[str] | None, ADDED] = None
    # Whether it had `frozen=` too. A Recorder that resumes a run may not have been given them again.
    frozen_compared: Annotated[bool | None, ADDED] = None
    # Why these files may not be the whole policy, and the remedy.
    doubt: Annotated[tuple[str, str] | None, ADDED] = None
    # The adapter saw the statistics that the version needs in these files.
    has_statistics: Annotated[bool | None, ADDED] = None
    # The files say that they are loaded with no base model.
    is_whole_model: Annotated[bool | None, ADDED] = None


class RunEnd(Event, tag="rl_run_end"):
    """Closes an attempt."""

    status: Ending
    error: str | None = None
    stop_reason: str | None = None
    time_unix: float | None = None
    error_kind: Annotated[str | None, ADDED] = None


class Flaw(Event, tag="rl_flaw"):
    """Something wrong with the files that a tape was imported from. It can only make a verdict worse."""

    check: Literal["readable", "complete", "finished"]
    status: Literal["warn", "inconclusive", "fail"]
    message: str
    remedy: str


class Commit(Event, tag="rl_commit"):
    """Closes a batch of a sealed tape."""

    writer: str
    seq: Count
    bytes: Count
    sha256: str


class Void(Event, tag="rl_void"):
    """Cancels the bytes that a killed writer left after the last commit."""

    bytes: Count
    sha256: str


EVENT_TYPES: dict[str, type[Event]] = {
    str(kind.__struct_config__.tag): kind
    for kind in (Sample, Publication, RunStart, RoundEnd, Checkpoint, RunEnd, Flaw, Commit, Void)
}
SAMPLE = str(Sample.__struct_config__.tag)
METRICS = ("grad_norm", "lr", "loss", "kl", "entropy", "logprob_gap")


class Tally(Event):
    """An engine's own account of a training round. Several for one round add up.

    `lines`, `groups`, `reward_mean` and `ids_sha256` describe the trained samples, so they bind only a round
    that lists just those. Any other round has at least `episodes` samples.
    """

    round: Version
    lines: Count | None = None
    groups: Count | None = None
    episodes: Count | None = None
    reward_mean: Metric | None = None
    ids_sha256: str | None = None  # of the sorted ids, one to a line
    id_format: str | None = None  # how an id is spelt, with {group} and {index}
    line_cap: int | None = None
    truncated_share: Metric | None = None
    grad_norm: Metric | None = None
    lr: Metric | None = None
    loss: Metric | None = None
    kl: Metric | None = None
    entropy: Metric | None = None
    logprob_gap: Metric | None = None
    remedy_without_samples: str | None = None
    means: dict[str, Metric] | None = None  # by the name of a series, from a log that has nothing but averages
    domains: dict[str, dict[str, Metric]] | None = None  # by domain: its own `means`


class LogDescription(Event):
    """Says that the run is known from a log of step averages, and what reading the log found."""

    keys: dict[str, str]  # by the name of a series: what the log calls it
    notes: tuple[str, ...] = ()
    restarts: tuple[Version, ...] = ()
    gaps: tuple[tuple[Version, Version], ...] = ()  # the first and last step of each
    stopped: dict[str, Version] | None = None  # by the name of a series that ends before the rewards: its last step
    every_step: bool = False  # whether each row is of one step
    unfinished: bool = False
    guessed_eval: bool = False  # whether the key of the eval is not known to hold a score
    planned_steps: Count | None = None
    span: float | None = None  # in rows, if the reward is a running mean


class Reopened(Event):
    """A new writer took over here, so the line before may have been torn by a crash."""
