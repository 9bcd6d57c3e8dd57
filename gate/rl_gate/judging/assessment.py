"""The one place where verdicts are built. The command, the library and the server all come here, so they agree."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any

from rl_gate.checks.benchmark_evidence import current_results
from rl_gate.checks.benchmark_exports import export_evidence
from rl_gate.checks.catalog import CHECKS
from rl_gate.evidence.candidate import Candidate
from rl_gate.evidence.exports import ExportEvidence, is_export, lineage, source_digest
from rl_gate.evidence.run import Evidence
from rl_gate.evidence.weights import what_is_left
from rl_gate.judging.advice import checkpoints_of, with_the_way_back
from rl_gate.judging.benchmarks import scores_of
from rl_gate.judging.domains import domains_of
from rl_gate.judging.figures import WORST_TASKS, stats_of, worst_tasks_of
from rl_gate.judging.not_established import not_established, result_of_the_audit
from rl_gate.judging.progress import progress_of
from rl_gate.judging.redaction import Secrets
from rl_gate.judging.run_checks import run_check
from rl_gate.judging.series import Zoom, quantities_of, series_of
from rl_gate.judging.tasks import task_changes
from rl_gate.policy import waivers
from rl_gate.policy.policy import Policy
from rl_gate.verdict import (
    AuditSummary,
    CheckResult,
    EvidenceSummary,
    Input,
    JudgedCheckpoint,
    PolicySummary,
    Restart,
    Series,
    Verdict,
    decide,
)
from rl_gate.version import VERSION
from rl_gate_tape.text import printable, shorten
from rl_gate_tape.weights.checkpoints import checkpoint_digest

_MAX_RESTARTS = _MAX_KEYS = 200
# Each costs a part of a judgement. `rl-gate checkpoints` lists them all.
_MAX_CHECKPOINTS = 20


def assess(
    judged: Candidate, policy: Policy, *, step: int | None = None, live: bool = False, secrets: Secrets | None = None
) -> Verdict:
    """`live` is for a run that is still training."""
    run, loose = judged.run, judged.loose_samples
    checks = [run_check(check, judged, policy, live=live) for check in CHECKS.values()]
    sampled = _sampled(judged)
    sources = [*run.sources, *(loose.run.sources if loose else ())]
    faithful_by = export_evidence(judged, policy)
    saved = checkpoints_of(judged, policy, latest=_MAX_CHECKPOINTS, known=checks)
    fields = {
        "run_id": run.run_id and shorten(run.run_id, 200),
        "stats": stats_of(sampled),
        "evidence": EvidenceSummary(
            completeness=run.completeness,
            sources=[source.model_copy(update={"path": printable(source.path)}) for source in sources],
            notes=[*run.notes, *_notes(judged), *waivers.unused(checks, judged, policy.waivers)],
            eval_only=sampled.run.eval_only,
            has_examples=run.examples is not None,
            inputs=list(_inputs(judged)),
            metrics=_keys_used(run),
        ),
        "policy": PolicySummary(
            digest=policy.digest,
            turned_off=[check.id for check in checks if check.level == "off"],
            profile=policy.profile,
            settings=policy.in_effect,
        ),
        "judged_version": judged.version,
        "last_version": run.last_version,
        "checkpoint": _judged_checkpoint(judged, faithful_by),
        "checkpoint_rules": _checkpoint_rules(judged),
        "audit": _audit(judged, checks),
        "step": step,
        "series": series_of(sampled, quantities_of(checks), policy),
        "saved": saved,
        "progress": progress_of(sampled, policy),
        "not_established": not_established(judged, sampled, checks, faithful_by),
        "restarts": restarts_of(run),
        "worst_tasks": worst_tasks_of(sampled.scored),
        "task_changes": task_changes(sampled, policy.objective, limit=WORST_TASKS),
        "domains": domains_of(sampled, policy, checks),
        "benchmarks": scores_of(judged, policy),
        "created_at": datetime.now(UTC).isoformat(timespec="seconds"),
        "judge_version": VERSION,
    }
    return _verdict(with_the_way_back(checks, saved), fields, secrets)


def finer_series(verdict: Verdict, judged: Candidate, policy: Policy, secrets: Secrets, points: int) -> Series:
    """The verdict's series in more points, for a report that can be zoomed."""
    series = series_of(_sampled(judged), quantities_of(verdict.checks), policy, Zoom(points))
    return Series.model_validate(secrets.redact_fields(series.model_dump()))


def _sampled(judged: Candidate) -> Candidate:
    return judged if judged.loose_samples is None or judged.run.everything.size else judged.loose_samples


def assess_with(remote: Verdict, local: CheckResult) -> Verdict:
    """A new verdict from a server's and from a check of files that only its client sees. The graver result stands."""
    checks = [
        local if each.id == local.id and (local.status == "fail" or not each.blocks) else each for each in remote.checks
    ]
    return _verdict(checks, {name: getattr(remote, name) for name in Verdict.model_fields}, None)


def _verdict(checks: Sequence[CheckResult], fields: dict[str, Any], secrets: Secrets | None) -> Verdict:
    decision = decide(checks)
    fields = fields | {"checks": list(checks), "verdict": decision, "passed": decision == "pass"}
    return Verdict.model_validate(fields if secrets is None else secrets.redact_fields(fields))


def _keys_used(run: Evidence) -> dict[str, str]:
    keys = list(read.keys.items())[:_MAX_KEYS] if (read := run.averages or run.table) else []
    return {shorten(name, 200): shorten(key, 300) for name, key in keys}


def _notes(judged: Candidate) -> Iterator[str]:
    if log := judged.run.averages or judged.run.table:
        yield from (shorten(note, 400) for note in log.notes[:_MAX_KEYS])
    if (record := judged.recorded_checkpoint) and is_export(record):
        sources = (mark.event for mark in lineage(record, judged.run.checkpoints)[1:])
        named = (f"{shorten(each.path or 'the checkpoint', 120)} ({checkpoint_digest(each.files)})" for each in sources)
        yield f"This is an export of {', itself an export of '.join(named)}."
        if left := what_is_left(record.event.export_kept):
            yield left
    if judged.loose_samples is None:
        return
    if not judged.loose_samples.run.everything.size:
        yield "The queue of completed groups is empty, so the samples come from the tape."
    elif not judged.run.everything.size:
        yield "The tape has no samples, so they come from the queue of completed groups."


def _audit(judged: Candidate, checks: Sequence[CheckResult]) -> AuditSummary | None:
    if (audit := judged.audit) is None:
        return None
    path, grader = audit.path and printable(audit.path), shorten(audit.header.grader, 200)
    return AuditSummary(
        path=path,
        digest=audit.digest,
        policy_version=audit.header.policy_version,
        grader=grader,
        summary=result_of_the_audit(checks).summary,
    )


def _inputs(judged: Candidate) -> Iterator[Input]:
    for source in judged.baseline.candidate.run.sources if judged.baseline else ():
        yield Input(role="baseline", path=printable(source.path), digest=source.digest)
    if judged.before:
        yield Input(role="adapter-before", path=printable(judged.before.path), digest=judged.before.digest)
    if judged.after:
        yield Input(role="adapter-after", path=printable(judged.after.path), digest=judged.after.digest)
    if results := current_results(judged):
        yield Input(role="benchmarks", path=printable(results.after.path) or None, digest=results.after.digest)
        if before := results.before:
            yield Input(role="benchmarks-before", path=printable(before.path) or None, digest=before.digest)
    if offered := judged.checkpoint:
        path = printable(offered.weights.path) if offered.weights else None
        yield Input(role="checkpoint", path=path, digest=offered.digest)


def restarts_of(run: Evidence) -> list[Restart]:
    if log := run.averages or run.table:
        return [
            Restart(island_id=0, round=step, policy_version=max(step - 1, 0)) for step in log.restarts[-_MAX_RESTARTS:]
        ]
    return [
        Restart(island_id=island.id, round=resume.first_round, policy_version=resume.version)
        for island in run.islands.values()
        for resume in island.resumes
        if resume.first_round is not None
    ][-_MAX_RESTARTS:]


def _checkpoint_rules(judged: Candidate) -> dict[str, int]:
    records = (mark.event for mark in judged.run.checkpoints if mark.event.policy_version == judged.version)
    return {checkpoint_digest(record.files): record.file_rules for record in records if record.file_rules}


def _judged_checkpoint(judged: Candidate, faithful_by: Sequence[ExportEvidence] | None) -> JudgedCheckpoint | None:
    if judged.checkpoint is None:
        return None
    if (recorded := judged.recorded_checkpoint) is None:
        return JudgedCheckpoint(digest=judged.checkpoint.digest, policy_version=None)
    digest, source = checkpoint_digest(recorded.event.files), source_digest(recorded.event)
    shown = [str(each) for each in faithful_by or ()] or None
    return JudgedCheckpoint(
        digest=digest,
        policy_version=judged.version,
        export_of=source,
        export_evidence=shown,
        export_kept=recorded.event.export_kept,
    )
