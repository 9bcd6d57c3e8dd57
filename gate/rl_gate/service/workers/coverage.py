"""What a verdict covers and rests on. It is stored beside the verdict, so that the gate can answer from SQL alone."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from sqlalchemy import Row

from rl_gate.checks.catalog import BY_ROLE, CHECKS
from rl_gate.checks.declaration import Need, Role
from rl_gate.checks.outcome import Kind
from rl_gate.evidence.candidate import Candidate
from rl_gate.evidence.weights import Offered
from rl_gate.judging.run_checks import run_check, settled
from rl_gate.service.store.known_faults import REMEMBERED, Settled, model_key
from rl_gate.service.store.standing import size_of_baseline
from rl_gate.service.store.tables import Subject
from rl_gate.service.store.verdicts import Judged
from rl_gate.service.workers.cases import Case, lineages, where_training_begins
from rl_gate.verdict import CheckResult, Verdict
from rl_gate_tape.weights.checkpoints import checkpoint_digest


def to_store(case: Case, verdict: Verdict, checkpoint: str | None, policy_digest: str) -> Judged:
    """`checkpoint` is the digest that was asked about. `policy_digest` leaves out the waivers that the server holds."""
    judged, state = case.judged, case.snapshot.state
    covered, settled_now = _covered_checkpoints(case, verdict), _settled(case)
    by_version = {judged.version: settled_now} | _lost_with_it(case, settled_now)
    by_model = {(at, model_key(judged.run, at)): own for at, own in by_version.items() if at is not None and own}
    columns = {
        "run": state.name,
        "verdict": verdict.verdict,
        "tape_size": state.size,
        "policy_digest": policy_digest,
        "judged_version": verdict.judged_version,
        "last_version": verdict.last_version,
        "checkpoints": " ".join(covered),
        "created_at": verdict.created_at,
        "body": verdict.to_json(),
        "mid_push": state.is_being_pushed,
        "amendments": state.amendments,
        "subject": int(Subject.RUN if checkpoint is None else _subject(case, verdict, covered)),
        "asked": checkpoint,
        "valid_until": min((check.waiver.expires for check in verdict.checks if check.waiver), default=None),
        **_of_the_baseline(case.baseline),
        "judge_version": verdict.judge_version,
        "rests_on": " ".join(sorted(_taken_for_sound(judged, verdict, covered))),
        "model": "" if judged.version is None else model_key(judged.run, judged.version),
        "failures": " ".join(sorted(_still_failed(judged, settled_now))),
    }
    return Judged(columns, state.uid, case.snapshot.scanned_bytes, by_model, where_training_begins(judged.run))


def _of_the_baseline(state: Row[Any] | None) -> dict[str, Any]:
    if state is None:
        return dict.fromkeys(("baseline", "baseline_uid", "baseline_size"))
    size = size_of_baseline(state.size, is_being_pushed=state.is_being_pushed)
    return {"baseline": state.name, "baseline_uid": state.uid, "baseline_size": size}


def _still_failed(judged: Candidate, settled_now: Settled) -> set[str]:
    """The ids of the checks with a remembered failure, earlier or new, that this verdict did not clear."""
    earlier = {
        (check.id, topic): words for check in REMEMBERED for topic, words in judged.failures_of(check.id).items()
    }
    return {check_id for (check_id, _), failure in (earlier | settled_now).items() if failure is not None}


def _settled(case: Case) -> Settled:
    """The remembered checks that this verdict fails or clears. In the middle of a push, none."""
    if case.snapshot.state.is_being_pushed or case.judged.version is None:
        return {}
    return {
        (check.id, topic): each.summary if each.kind is Kind.VIOLATION else None
        for check in REMEMBERED
        for topic, each in settled(check, case.judged, case.policy.settings_of(check)).items()
        if each.kind is not Kind.NOT_APPLICABLE
    }


def _lost_with_it(case: Case, settled_now: Settled) -> dict[int | None, Settled]:
    """After a loss, the other checkpoints are what a user turns to. So those that lose too go on record with it."""
    judged, check = case.judged, BY_ROLE[Role.BASELINE]
    if not settled_now.get(key := (check.id, "")):
        return {}
    others = {mark.event.policy_version: mark for mark in judged.run.checkpoints}
    return {
        version: {key: outcome.summary}
        for version, mark in others.items()
        if version != judged.version
        for outcome in settled(check, replace(judged, record=mark), case.policy.settings_of(check)).values()
        if outcome.kind is Kind.VIOLATION
    }


def _taken_for_sound(judged: Candidate, verdict: Verdict, covered: Sequence[str]) -> set[str]:
    """The digests that the verdict covers or lists as passing, and those that they were made from."""
    digests = {*covered, *(each.digest for each in verdict.saved.checkpoints if each.verdict == "pass")}
    sources = {each for line in lineages(judged.run.checkpoints) if line[0] in digests for each in line}
    return (digests | sources) - judged.broken_digests


def _subject(case: Case, verdict: Verdict, covered: Sequence[str]) -> Subject:
    if (offered := case.judged.checkpoint) is None or case.judged.recorded_checkpoint is None:
        return Subject.UNRECORDED
    return Subject.RUN if offered.digest in covered and _gives_the_same(case, verdict, None) else Subject.CHECKPOINT


def _covered_checkpoints(case: Case, verdict: Verdict) -> list[str]:
    """Those for which naming the checkpoint gives this same verdict. That leaves out a folder not saved again."""
    records = (mark.event for mark in case.judged.run.checkpoints)
    own = {checkpoint_digest(each.files): each for each in records if each.policy_version == case.judged.version}
    # Only a verdict on an export has its export-faithful.
    asked = case.judged.checkpoint and case.judged.checkpoint.digest
    digests = {digest for digest, each in own.items() if each.export_of is None or digest == asked}
    if asked and any(each.waiver and Need.CHECKPOINT in CHECKS[each.id].needs for each in verdict.checks):
        digests.add(asked)
    return [
        digest
        for digest in sorted(digests - case.judged.broken_digests)
        if _gives_the_same(case, verdict, Offered(digest))
    ]


def _gives_the_same(case: Case, verdict: Verdict, offered: Offered | None) -> bool:
    other = replace(case.judged, checkpoint=offered)
    return other.version == case.judged.version and all(
        _is_alike(run_check(check, other, case.policy), verdict.check(check.id), offered is None)
        for check in CHECKS.values()
        if Need.CHECKPOINT in check.needs or check.bars_a_waiver
    )


def _is_alike(other: CheckResult, own: CheckResult, names_no_files: bool) -> bool:
    """A check that passes with the checkpoint counts as alike without it, even if the policy requires one."""
    return (other.blocks, other.waiver) == (own.blocks, own.waiver) or (
        names_no_files and not own.blocks and not own.waiver
    )
