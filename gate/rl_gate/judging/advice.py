"""Which checkpoint to promote instead. It is found by judging them, so the findings and the table name the same one."""

from collections.abc import Callable, Sequence
from datetime import date

from rl_gate.checks.catalog import BY_ROLE, CHECKS
from rl_gate.checks.declaration import Role
from rl_gate.checks.outcome import GO_BACK
from rl_gate.evidence.candidate import Candidate
from rl_gate.evidence.weights import Offered
from rl_gate.judging.ranking import listing_of, rank_checkpoints
from rl_gate.judging.single_checks import run_role
from rl_gate.policy.policy import Policy
from rl_gate.policy.waivers import Waiver, name_to_waive
from rl_gate.verdict import CheckpointList, CheckResult, ListedCheckpoint, NeededWaiver
from rl_gate_tape.events import Checkpoint

_ENDING, _COLLAPSE = BY_ROLE[Role.ENDING].id, BY_ROLE[Role.COLLAPSE].id


def checkpoints_of(
    judged: Candidate,
    policy: Policy,
    *,
    latest: int | None = None,
    known: Sequence[CheckResult] = (),
    on_disk: Callable[[Checkpoint], Offered | None] | None = None,
) -> CheckpointList:
    """As `rank_checkpoints`. If the run's end blocks them all, also the best that a waiver of that is for."""
    saved = rank_checkpoints(judged, policy, latest=latest, known=known, on_disk=on_disk)
    is_in_the_way = saved.best is None and any(_ENDING in each.blocked_by for each in saved.checkpoints)
    if not is_in_the_way or (name := name_to_waive(judged.run)) is None:
        return saved

    def best_without(blockers: Sequence[str]) -> ListedCheckpoint | None:
        terms = {"run": judged.name or name, "reason": "a trial", "by": "rl-gate", "expires": date.max}
        trials = (Waiver.model_validate(terms | {"check": each}) for each in (_ENDING, *blockers))
        waived = policy.model_copy(update={"waivers": [*policy.waivers, *trials]})
        return rank_checkpoints(judged, waived, latest=1, known=known, on_disk=on_disk).best_checkpoint

    if (best := next(filter(None, map(best_without, _fewest_first(saved))), None)) is None:
        return saved
    ending = run_role(Role.ENDING, judged, policy)
    status = (ending.waiver or ending).status
    needed = NeededWaiver.model_validate({"run_id": name, "check": _ENDING, "status": status, "digest": best.digest})
    listed = saved.checkpoints
    if all(each.digest != best.digest for each in listed):
        listed = [listing_of(judged, policy, best, known), *listed]
    return saved.model_copy(update={"checkpoints": listed, "needed_waiver": needed})


def _fewest_first(saved: CheckpointList) -> list[list[str]]:
    """What else may block the checkpoint that is advised. One that has collapsed, or never trained, is no way back."""
    blocking = {each for listed in saved.checkpoints for each in listed.blocked_by}
    checks = (it for it in CHECKS.values() if it.id in blocking - {_COLLAPSE} and it.family == "health")
    others = [each.id for each in sorted(checks, key=lambda check: check.levels["default"] == "block")]
    return [[], *([each] for each in others), *([others] if others[1:] else [])]


def other_blockers(saved: CheckpointList) -> list[str]:
    """The checks that the recommended checkpoint does not pass, even with the waiver that it needs."""
    return [each for each in saved.recommended.blocked_by if each != _ENDING] if saved.recommended else []


def with_the_way_back(checks: Sequence[CheckResult], saved: CheckpointList) -> list[CheckResult]:
    """The remedies that lead to an earlier checkpoint, with that checkpoint in them."""
    way_back = _way_back(saved)

    def advised(check: CheckResult) -> CheckResult:
        remedies = [each.remedy.replace(GO_BACK, way_back) for each in check.findings]
        # An eval's fall has no exact place, so a checkpoint can pass that is not known to be from before it.
        leads_back = saved.needed_waiver if check.id == _ENDING else check.id == _COLLAPSE and saved.recommended
        if leads_back and check.blocks and not any(way_back in each for each in remedies):
            remedies[0] += f" Or promote what it saved. {way_back}"
        findings = [each.model_copy(update={"remedy": own}) for each, own in zip(check.findings, remedies, strict=True)]
        return check.model_copy(update={"findings": findings})

    return [advised(check) if check.findings else check for check in checks]


def _way_back(saved: CheckpointList) -> str:
    if (best := saved.recommended) is None:
        return "No checkpoint passes as it is: `rl-gate checkpoints` says what blocks each."
    if saved.needed_waiver:
        steps = f"add a waiver of the check {_ENDING}, and {best.how_to_judge}"
        also = f" It is also blocked by {' and '.join(others)}." if (others := other_blockers(saved)) else ""
        return f"The best checkpoint is version {best.policy_version}: {steps}.{also}"
    return f"The best checkpoint that passes is version {best.policy_version}: {best.how_to_judge}."
