"""Run a check under the policy, and turn what it yields into a result."""

from rl_gate.checks import complete
from rl_gate.checks.catalog import CHECKS
from rl_gate.checks.outcome import Kind, Note
from rl_gate.evidence.run import Evidence
from rl_gate.policy import Policy
from rl_gate.verdict import MAX_FINDINGS, CheckResult, Finding, Level, Status
from rl_gate_tape.text import printable

_GRAVITY: list[Status] = ["pass", "not_checked", "warn", "inconclusive", "fail"]

_STATUSES: dict[Level, dict[Kind, Status]] = {
    "required": {Kind.VIOLATION: "fail", Kind.UNDECIDED: "inconclusive", Kind.NO_DATA: "inconclusive"},
    "block": {Kind.VIOLATION: "fail", Kind.UNDECIDED: "warn", Kind.NO_DATA: "not_checked"},
    "warn": {Kind.VIOLATION: "warn", Kind.UNDECIDED: "warn", Kind.NO_DATA: "not_checked"},
}
_MAX_SUMMARIES = 3


def run_check(check_id: str, evidence: Evidence, policy: Policy) -> CheckResult:
    check, settings = CHECKS[check_id], policy.checks.of(check_id)
    level = settings.level or check.level
    if level == "off":
        return CheckResult(id=check_id, status="not_checked", level=level, summary="turned off")
    statuses: dict[Kind, Status] = {
        **_STATUSES[level],
        Kind.HOLDS: "pass",
        Kind.WARNING: "warn",
        Kind.NOT_APPLICABLE: "inconclusive" if settings.level == "required" else "not_checked",
    }
    outcomes = list(check.run(evidence, settings))
    if check_id == "complete":
        outcomes += complete.at_least(evidence, policy.min_completeness)
    outcomes.sort(key=lambda outcome: -_GRAVITY.index(statuses[outcome.kind]))
    status = statuses[outcomes[0].kind]
    summaries = list(dict.fromkeys(outcome.summary for outcome in outcomes if statuses[outcome.kind] == status))
    shown = [outcome for outcome in outcomes if statuses[outcome.kind] != "not_checked"]
    notes = [note for outcome in shown for note in outcome.notes]
    return CheckResult(
        id=check_id,
        status=status,
        level=level,
        summary=printable("; ".join(summaries[: 1 if status == "pass" else _MAX_SUMMARIES])),
        findings=[_finding(note, evidence) for note in notes[:MAX_FINDINGS]],
        findings_total=sum(outcome.total for outcome in shown),
    )


def graver(result: CheckResult, other: CheckResult) -> CheckResult:
    """One check's result over two bodies of evidence, both of which must pass."""
    if other.status in ("pass", "not_checked"):
        return result
    first, second = sorted((result, other), key=lambda each: -_GRAVITY.index(each.status))
    findings = [*first.findings, *second.findings][:MAX_FINDINGS]
    return first.model_copy(
        update={"findings": findings, "findings_total": first.findings_total + second.findings_total}
    )


def _finding(note: Note, evidence: Evidence) -> Finding:
    file, line = (note.file, None) if note.position is None else evidence.locator.locate(note.position)
    return Finding(
        message=printable(note.message),
        remedy=printable(note.remedy),
        file=file and printable(file),
        line=line,
        rounds=note.rounds,
    )
