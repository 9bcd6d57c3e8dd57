"""From Evidence to a Verdict. Nothing here touches a disk or a network, so every caller gets the same answer."""

from collections.abc import Iterable
from datetime import UTC, datetime

from rl_gate.checks.catalog import CHECKS, EVIDENCE_CHECKS
from rl_gate.checks.running import graver, run_check
from rl_gate.evidence.run import Evidence
from rl_gate.policy import Policy
from rl_gate.statistics.figures import series_of, stats_of, worst_tasks_of
from rl_gate.verdict import CheckResult, Decision, EvidenceSummary, JudgedCheckpoint, PolicySummary, Restart, Verdict
from rl_gate_tape.checkpoints import checkpoint_digest
from rl_gate_tape.text import printable, shorten

# What a queue of completed groups can be asked, beside a tape. It has no end, weights or history of its own.
_QUEUE_CHECKS = (
    "readable",
    "has-samples",
    "rewards-numeric",
    "complete",
    "success-present",
    "reward-varies",
    "any-success",
    "advantage-nonzero",
    "scorer-health",
)
_MAX_RESTARTS = 200


def assess(evidence: Evidence, policy: Policy, *, queue: Evidence | None = None, step: int | None = None) -> Verdict:
    checks = [run_check(check_id, evidence, policy) for check_id in CHECKS]
    sources = evidence.sources
    if queue is not None:
        sources = [*sources, *queue.sources]
        checks = [_with_queue(result, evidence, queue, policy) for result in checks]
    decision = decide(checks)
    sampled = evidence if queue is None or evidence.everything.size else queue
    restarts = [
        Restart(island_id=island.id, round=restart.first_round, policy_version=restart.version)
        for island in evidence.islands.values()
        for restart in island.restarts
        if restart.first_round is not None
    ]
    return Verdict(
        verdict=decision,
        passed=decision == "pass",
        run_id=evidence.run_id and shorten(evidence.run_id, 200),
        checks=checks,
        stats=stats_of(sampled),
        evidence=EvidenceSummary(
            completeness=evidence.completeness,
            sources=[source.model_copy(update={"path": printable(source.path)}) for source in sources],
            notes=evidence.notes,
        ),
        policy=PolicySummary(digest=policy.digest, turned_off=[check.id for check in checks if check.level == "off"]),
        judged_version=evidence.judged_version,
        last_version=evidence.last_version,
        checkpoint=_judged_checkpoint(evidence),
        step=step,
        series=series_of(sampled),
        restarts=restarts[-_MAX_RESTARTS:],
        worst_tasks=worst_tasks_of(sampled.scored),
        created_at=datetime.now(UTC).isoformat(timespec="seconds"),
    )


def decide(checks: Iterable[CheckResult]) -> Decision:
    statuses = {check.status for check in checks}
    return "fail" if "fail" in statuses else "inconclusive" if "inconclusive" in statuses else "pass"


def unsound_checks(evidence: Evidence, policy: Policy) -> list[CheckResult]:
    """What keeps a run from being compared with another."""
    policy = policy.for_other_evidence()
    results = (run_check(check_id, evidence, policy) for check_id in (*EVIDENCE_CHECKS, "scorer-health"))
    return [result for result in results if result.status in ("fail", "inconclusive")]


def _with_queue(result: CheckResult, run: Evidence, queue: Evidence, policy: Policy) -> CheckResult:
    if result.id not in (_QUEUE_CHECKS if queue.everything.size else ("readable",)):
        return result
    if run.everything.size or result.id == "readable":
        return graver(result, run_check(result.id, queue, policy.for_other_evidence()))
    of_queue = run_check(result.id, queue, policy)
    return graver(of_queue, result) if result.id == "complete" else of_queue


def _judged_checkpoint(evidence: Evidence) -> JudgedCheckpoint | None:
    if evidence.checkpoint is None:
        return None
    if (recorded := evidence.recorded_checkpoint) is None:
        return JudgedCheckpoint(digest=evidence.checkpoint.digest, policy_version=None)
    return JudgedCheckpoint(digest=checkpoint_digest(recorded.event.files), policy_version=evidence.judged_version)
