"""The verdict: one object that feeds every output, so that they cannot disagree.

Stored verdicts must open in every later release, so unknown keys are ignored and later fields need defaults.
"""

import shlex
from collections.abc import Iterable
from typing import Any, Literal

import orjson
from pydantic import BaseModel, ConfigDict, Field

Decision = Literal["pass", "fail", "inconclusive"]
Status = Literal["pass", "warn", "fail", "inconclusive", "not_checked"]
Level = Literal["required", "block", "warn", "off"]
Profile = Literal["default", "release"]
RunState = Literal["open", "unmarked", "completed", "failed", "interrupted"]
Completeness = Literal["sealed", "declared", "inferred", "metrics"]

EXIT_CODES: dict[Decision, int] = {"pass": 0, "fail": 1, "inconclusive": 3}
DIGEST_PATTERN = r"^sha256:[0-9a-f]{64}$"
MAX_FINDINGS = 20
MAX_EXAMPLES = 5
FLAGGED = "flagged:"  # With a check's id, it names a curve: the share of training samples that the check flags.


class Model(BaseModel):
    # Each validator is built when it is first used, as a command needs few of them.
    model_config = ConfigDict(frozen=True, defer_build=True)


class SampleKey(Model):
    """The fields by which a tape tells a sample from every other."""

    island_id: int
    split: Literal["train", "eval"]
    round: int
    group_index: int | None
    index: int


class Quantity(Model):
    """What a chart can show."""

    curve: str
    domain: str | None = None
    in_evals: bool = False


class Finding(Model):
    message: str
    file: str | None = None
    line: int | None = None
    remedy: str
    rounds: tuple[int, int] | None = Field(default=None, description="The first and last training round concerned.")
    episodes: tuple[int, int] | None = Field(default=None, description="The same from 1, in a run with no groups.")
    versions: tuple[int, int] | None = Field(default=None, description="The first and last eval, if it is about evals.")
    curve: str | None = Field(default=None, description="What it is about, such as reward, truncated or metric:NAME.")
    part: str | None = Field(default=None, description="The reward part concerned.")
    domain: str | None = Field(default=None, description="The domain concerned.")
    samples: list[SampleKey] = Field(default=[], description="A few examples. `rl-gate samples --check` shows them.")

    @property
    def place(self) -> str:
        return "" if self.file is None else self.file if self.line is None else f"{self.file}:{self.line}"

    @property
    def about(self) -> Quantity | None:
        """None if it is about no one curve."""
        curve = self.curve if self.part is None else f"part:{self.part}"
        if curve is None and self.domain is None and self.versions is None:
            return None
        return Quantity(curve=curve or "reward", domain=self.domain, in_evals=self.versions is not None)


class AppliedWaiver(Model):
    run: str
    check: str
    reason: str
    by: str
    expires: str = Field(description="The last day on which it counts, in UTC.")
    status: Status = Field(description="What the check's status would be without it.")


class CheckResult(Model):
    id: str
    status: Status
    level: Level
    summary: str
    findings: list[Finding] = Field(default=[], description=f"The first {MAX_FINDINGS}, the gravest first.")
    findings_total: int = 0
    by_domain: dict[str, Status] = Field(default={}, description="The gravest of all its findings on each domain.")
    claim: str | None = Field(default=None, description="What this check shows that the run did, beyond training.")
    waiver: AppliedWaiver | None = Field(default=None, description="What turned a block into a warning.")

    @property
    def blocks(self) -> bool:
        return self.status in ("fail", "inconclusive")


class Stats(Model):
    """Over the training samples that are current, scored and counted once. For a log, over its steps' means."""

    samples: int
    groups: int
    rounds: int
    reward_sum: float
    reward_mean: float | None
    reward_std: float | None = Field(description="The population's.")
    success_count: int
    advantage_abs_sum: float
    success_rate: float | None = None
    varying_groups: int = 0
    unscored: int = 0
    eval_samples: int = 0
    islands: int = 0
    pass_at_k: dict[str, float] = Field(default={}, description="The mean over groups, by k.")


class Progress(Model):
    """How far the run has come."""

    state: RunState = Field(description="`open` has no end yet. `unmarked` is a source that cannot mark its end.")
    rounds: int
    planned: int | None
    score: float | None = Field(description="The judged version's, as `compare` takes it.")
    scored_on: str | None


class GuardSeries(Model):
    values: list[float | None]
    min: float | None = None
    max: float | None = None


class EvalSeries(Model):
    """The evaluations, or of very many the first, the last, and the lowest and highest of each stretch."""

    versions: list[int] = []
    scores: dict[str, list[float | None]] = Field(default={}, description="By reward, success or a reward part.")


class Extremes(Model):
    """The lowest and highest mean of one round within each point. Null for a point of one round."""

    low: list[float | None]
    high: list[float | None]


class NamedCurve(Model):
    about: Quantity
    values: list[float | None]
    extremes: Extremes | None = None
    versions: list[int] = Field(default=[], description="Its axis, if it is of evals.")


class Series(Model):
    """The run over time, in a bounded number of points. A point covers the rounds from `first_round` to `round`.

    Each list has one value a point, null where there is none, or is empty if the run never recorded it.
    """

    first_round: list[int] = []
    round: list[int] = []
    episodes: list[int] = Field(default=[], description="Episodes so far: the axis of an ungrouped run, else empty.")
    samples: list[int] = []
    unscored: list[int] = []
    reward_mean: list[float | None] = []
    reward_std: list[float | None] = []
    success_rate: list[float | None] = []
    success_error: list[float | None] = Field(default=[], description="Its standard error, over groups or episodes.")
    varying_share: list[float | None] = []
    grad_norm: list[float | None] = Field(default=[], description="The mean of the finite values.")
    entropy: list[float | None] = []
    kl: list[float | None] = []
    length: list[float | None] = []
    parts: dict[str, list[float | None]] = {}
    guards: dict[str, GuardSeries] = {}
    evals: EvalSeries = Field(default_factory=EvalSeries)
    extremes: dict[str, Extremes] = Field(default={}, description="By a list's name, or parts:NAME or guards:NAME.")
    named: list[NamedCurve] = Field(default=[], description="What findings are about, and no list here shows.")
    reward_range: tuple[float, float] | None = Field(default=None, description="The lowest and highest reward.")
    last_window: tuple[int, int] | None = Field(
        default=None, description="The first and last round, or episode, that the health checks take as the run's end."
    )


class TaskScore(Model):
    task_id: str
    samples: int
    reward_mean: float
    success_rate: float | None


class TaskChange(Model):
    task_id: str = Field(description="An id that is long, or reads like a sentence, is given as its hash.")
    domain: str | None
    before: float
    after: float


class TaskList(Model):
    """The tasks that were scored both early and late, the one that fell furthest first."""

    tasks: list[TaskChange] = []
    scored_on: str | None = Field(default=None, description="What the scores are of, such as `eval success`.")
    total: int = Field(default=0, description="How many tasks were compared. Only the first are listed.")
    fell: int = 0
    rose: int = 0


class DomainSummary(Model):
    name: str
    samples: int = Field(description="Its scored training samples. 0 for a log, or if it is only evaluated.")
    before: float | None = Field(description="Its score in its first eval, or else early in training.")
    after: float | None = Field(description="The same for the judged version. Null if it has no evidence on it.")
    status: Status = Field(description="The gravest of the findings on it. `not_checked` if it has no score.")
    scored_on: str | None = Field(default=None, description="What the two are of, such as `eval success`.")


class BenchmarkScore(Model):
    name: str
    metric: str
    tasks: int
    errors: int = Field(
        default=0, description="The tasks with a try that got no valid score, which counts as the worst."
    )
    before: float | None = None
    after: float | None = None
    change: float | None = Field(default=None, description="Paired by task. Null if the two cannot be compared.")
    low: float | None = Field(default=None, description="Its bounds, at 5% over all scores. Null with no variance.")
    high: float | None = None
    lower_is_better: bool = False
    moved: Literal["better", "worse"] | None = Field(default=None, description="Clearly, and by a point or more.")
    status: Status = Field(description="Of this score alone, whatever the check's level or a waiver makes of it.")


class Restart(Model):
    island_id: int
    round: int = Field(description="The first round that the new attempt trained on.")
    policy_version: int


class Source(Model):
    path: str
    format: str
    bytes: int | None = Field(description="Null, like the digest, if the file was refused before its end.")
    digest: str | None


class Input(Model):
    role: Literal["baseline", "adapter-before", "adapter-after", "checkpoint", "benchmarks", "benchmarks-before"]
    path: str | None = Field(description="Null if only a digest was given.")
    digest: str | None


class EvidenceSummary(Model):
    completeness: Completeness
    sources: list[Source]
    notes: list[str] = []
    eval_only: bool = Field(default=False, description="Whether the source holds evals and no training.")
    has_examples: bool = Field(default=False, description="For a log: whether a table of samples came with it.")
    inputs: list[Input] = Field(default=[], description="What was read besides the run's own sources.")
    metrics: dict[str, str] = Field(default={}, description="For a log: the key that each series was read from.")


class AuditSummary(Model):
    path: str | None = Field(description="Null on a server.")
    digest: str
    policy_version: int | None
    grader: str = Field(description="The function or the sheet that graded the answers again.")
    summary: str


class PolicySummary(Model):
    digest: str
    turned_off: list[str] = []
    profile: Profile = "default"
    settings: dict[str, Any] = Field(default={}, description="All that were in effect, laid out as in a policy file.")


class JudgedCheckpoint(Model):
    digest: str
    policy_version: int | None = Field(description="Null if the tape does not record this checkpoint.")
    export_of: str | None = Field(default=None, description="For an export, the digest of what it was made from.")
    export_evidence: list[str] | None = Field(
        default=None,
        description="For an export that was shown to be faithful: by what, and then the same for each export that it "
        "was made from. Each is same-tensors, merged-lora, merged-lora-on-given-base, benchmarks-gain or "
        "benchmarks-within-margin.",
    )

    export_kept: float | None = Field(
        default=None,
        description="For an export: the share of the training's update that rounding left. Null if nothing shows it.",
    )


class ListedCheckpoint(Model):
    policy_version: int
    path: str | None = Field(description="Null if the tape does not say, or if other files were later saved there.")
    digest: str
    verdict: Decision
    score: float | None
    blocked_by: list[str] = Field(default=[], description="The checks that it does not pass.")
    export_of: str | None = Field(default=None, description="For an export, the digest of what it was made from.")

    @property
    def as_a_flag(self) -> str:
        return f"--checkpoint {shlex.quote(self.path) if self.path else 'PATH'}"

    @property
    def how_to_judge(self) -> str:
        return f"judge it with {self.as_a_flag}"


class NeededWaiver(Model):
    """Where the run's end blocks every checkpoint: the waiver with which the best of them passes."""

    run_id: str = Field(description="How a waiver in a policy file names the run.")
    check: str
    status: Literal["fail", "inconclusive"]
    digest: str


class CheckpointList(Model):
    checkpoints: list[ListedCheckpoint] = []
    best: int | None = Field(default=None, description="The version with the highest score of those that pass.")
    scored_on: str | None = None
    total: int = Field(default=0, description="How many the run records. A verdict lists only the latest.")
    needed_waiver: NeededWaiver | None = None

    @property
    def recommended(self) -> ListedCheckpoint | None:
        """The best that passes, as it is or with the waiver that is needed."""
        if self.needed_waiver is None:
            return self.best_checkpoint
        alike = [each for each in self.checkpoints if each.digest == self.needed_waiver.digest]
        return max(reversed(alike), key=lambda each: each.path is not None, default=None)

    @property
    def best_checkpoint(self) -> ListedCheckpoint | None:
        alike = [each for each in self.checkpoints if each.policy_version == self.best and each.verdict == "pass"]
        # Recording an export does not change which files are the best: the score is its source's.
        return max(reversed(alike), key=lambda each: (each.path is not None, not each.export_of), default=None)


class Verdict(Model):
    """Whether the recorded evidence shows that a run trained."""

    schema_: Literal["rl-gate.verdict/v1"] = Field(default="rl-gate.verdict/v1", alias="schema")
    verdict: Decision
    passed: bool
    run_id: str | None
    checks: list[CheckResult]
    stats: Stats
    evidence: EvidenceSummary
    policy: PolicySummary
    judged_version: int | None = None
    last_version: int | None = None
    checkpoint: JudgedCheckpoint | None = None
    checkpoint_rules: dict[str, int] = Field(
        default={}, description="By digest, the `file_rules` of the judged version's checkpoints that name theirs."
    )
    audit: AuditSummary | None = None
    step: int | None = None
    series: Series = Field(default_factory=Series)
    progress: Progress | None = None
    restarts: list[Restart] = []
    worst_tasks: list[TaskScore] = Field(default=[], description="The lowest in training, whether or not they fell.")
    task_changes: TaskList = Field(default_factory=TaskList, description="The start of what `rl-gate tasks` gives.")
    domains: list[DomainSummary] = Field(default=[], description="The gravest first, and then by name.")
    benchmarks: list[BenchmarkScore] = Field(default=[], description="The gravest first, and then by name.")
    saved: CheckpointList = Field(default_factory=CheckpointList, description="As `rl-gate checkpoints` gives it.")
    not_established: list[str] = Field(default=[], description="What a pass does not show.")
    created_at: str
    judge_version: str = Field(default="0.1.0", description="The release of rl-gate that reached this verdict.")

    @property
    def schema(self) -> str:  # type: ignore[override]  # Replaces a deprecated pydantic method, to match the JSON.
        return self.schema_

    def check(self, check_id: str) -> CheckResult:
        return {check.id: check for check in self.checks}[check_id]

    def to_json(self) -> bytes:
        return orjson.dumps(self.model_dump(mode="json", by_alias=True), option=orjson.OPT_APPEND_NEWLINE)


def decide(checks: Iterable[CheckResult]) -> Decision:
    statuses = {check.status for check in checks}
    return "fail" if "fail" in statuses else "inconclusive" if "inconclusive" in statuses else "pass"


class StoredVerdict(Verdict):
    id: int
    run: str = Field(description="The run's name on the server. `run_id` is the one on its tape.")


class CurrentVerdict(StoredVerdict):
    stale: bool = Field(description="Whether anything that it rests on has changed since, or a push is open.")
    promotable: bool = Field(description="Whether `gate` gives 200.")
    reason: str | None = Field(description="Why it is not promotable.")
    about_other_files: bool = Field(default=False, description="Whether it leaves out the checkpoint asked about.")


class Versions(Model):
    """What the holder of a checkpoint's files needs, to check that they are the version that they are recorded as."""

    events: list[dict[str, Any]] = Field(description="Its island's publications and its record. None for an export.")
    excused: list[str] = Field(description="The statuses of `checkpoint-matches` that the policy or a waiver allows.")
