"""What a worker process does with a stored run. Each function first takes the database's address."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

from rl_gate.assessment import assess
from rl_gate.browsing import Query, browse
from rl_gate.checks.catalog import CHECKS
from rl_gate.checks.declaration import Need
from rl_gate.evidence.candidate import Baseline, Candidate
from rl_gate.evidence.weights import Offered
from rl_gate.excerpts import Excerpt
from rl_gate.policy import Policy
from rl_gate.ranking import rank_checkpoints
from rl_gate.running import run_check, unsound_checks
from rl_gate.service.amendments import Amendments
from rl_gate.service.database import Database
from rl_gate.service.pushes import Pushes
from rl_gate.service.scans import Scans, Snapshot
from rl_gate.service.stored_run import is_import
from rl_gate.service.tapes import Tapes
from rl_gate.service.verdicts import Subject, state_of
from rl_gate.verdict import CheckpointList, CheckResult, Verdict
from rl_gate_tape.checkpoints import checkpoint_digest


class _Case(NamedTuple):
    judged: Candidate
    policy: Policy  # with the waivers that the server holds for the run
    snapshot: Snapshot
    amendments: int
    baseline_size: int | None


def judge(
    database: str, policy: Policy, run: str, checkpoint: str | None, baseline: str | None, is_broken: bool = False
) -> tuple[dict[str, Any], int]:
    """A row for the table of verdicts, and how many bytes were scanned."""
    case = _case(database, policy, run, checkpoint, baseline, is_broken)
    verdict = assess(case.judged, case.policy)
    covered = _covered_checkpoints(case, verdict)
    row = {
        "run": run,
        "verdict": verdict.verdict,
        "tape_size": case.snapshot.size,
        "policy_digest": policy.digest,
        "judged_version": verdict.judged_version,
        "last_version": verdict.last_version,
        "checkpoints": " ".join(covered),
        "created_at": verdict.created_at,
        "body": verdict.to_json(),
        "mid_push": case.snapshot.mid_push,
        "amendments": case.amendments,
        "subject": int(_subject(case, verdict, covered)),
        "asked": checkpoint,
        "valid_until": min((check.waiver.expires for check in verdict.checks if check.waiver), default=None),
        "baseline": baseline,
        "baseline_size": case.baseline_size,
    }
    return row, case.snapshot.scanned_bytes


def preview(database: str, policy: Policy, run: str) -> Verdict:
    """The run as it stands, for a page. It is not stored, and allows no promotion."""
    case = _case(database, policy, run)
    return assess(case.judged, case.policy)


def samples(database: str, policy: Policy, run: str, query: Query, checkpoint: str | None) -> Excerpt:
    case = _case(database, policy, run, checkpoint)
    return browse(case.judged, case.policy, query)


def checkpoints(database: str, policy: Policy, run: str) -> CheckpointList:
    case = _case(database, policy, run)
    return rank_checkpoints(case.judged, case.policy)


def vouch(
    database: str, policy: Policy, run: str, checkpoint: str, baseline: str | None
) -> tuple[Verdict, dict[str, str], int]:
    """What an attestation needs: a verdict on this very checkpoint, its files, and the size of the tape."""
    case = _case(database, policy, run, checkpoint, baseline)
    recorded = case.judged.recorded_checkpoint
    return assess(case.judged, case.policy), recorded.event.files if recorded else {}, case.snapshot.size


def has_begun(database: str, run: str, beginnings: Sequence[tuple[int, int]]) -> bool:
    """Whether one of these islands has already trained from the version given for it, and from no older one."""
    scans, pushes, _ = _opened(database)
    files = scans.up_to_date(run)[0].scanned(pushes.refused(run)).values()
    for island, version in beginnings:
        firsts = (each.summary.first_version(island) for each in files)
        if min((each for each in firsts if each is not None), default=None) == version:
            return True
    return False


def accept_import(database: str, run: str, file: str) -> bool:
    """Whether the import that was just pushed holds all that earlier ones did. If not, it is never judged."""
    scans, pushes, _ = _opened(database)
    current = scans.up_to_date(run)[0].scanned(pushes.refused(run) - {file}, prefer=file)
    imports = [name for name, each in current.items() if is_import(each)]
    # The run's first import is never set aside, or pushing it again could make it give way to another.
    pushes.set_refused(run, file, is_refused=file in imports[1:])
    return imports == [file]


@cache
def _opened(address: str) -> tuple[Scans, Pushes, Amendments]:
    database = Database(address)
    return Scans(Tapes(database), Pushes(database)), Pushes(database), Amendments(database)


def _case(
    database: str,
    policy: Policy,
    run: str,
    checkpoint: str | None = None,
    baseline: str | None = None,
    is_broken: bool = False,
) -> _Case:
    scans, _, amendments = _opened(database)
    count = amendments.count(run)
    waivers = [*policy.waivers, *(waiver for waiver, _ in amendments.waivers(run))]
    to_beat, baseline_size = None, None
    if baseline is not None:
        theirs = scans.snapshot(baseline, policy.success_threshold)
        other = Candidate(theirs.evidence, is_secondary=True)
        to_beat = Baseline(other, [each.id for each in unsound_checks(other, policy)])
        baseline_size = state_of(theirs.size, theirs.mid_push)
    snapshot = scans.snapshot(run, policy.success_threshold)
    offered = None if checkpoint is None else Offered(checkpoint, is_reported_broken=is_broken)
    judged = Candidate(snapshot.evidence, offered, baseline=to_beat, audits=amendments.audits(run), name=run)
    return _Case(judged, policy.model_copy(update={"waivers": waivers}), snapshot, count, baseline_size)


def _subject(case: _Case, verdict: Verdict, covered: Sequence[str]) -> Subject:
    if (offered := case.judged.checkpoint) is None:
        return Subject.RUN
    if case.judged.recorded_checkpoint is None:
        return Subject.STRANGER
    return Subject.RUN if offered.digest in covered and _gives_the_same(case, verdict, None) else Subject.CHECKPOINT


def _covered_checkpoints(case: _Case, verdict: Verdict) -> list[str]:
    """Those for which naming the checkpoint gives this same verdict. That leaves out a folder not saved again."""
    records = (mark.event for mark in case.judged.run.checkpoints)
    own = {checkpoint_digest(each.files): each for each in records if each.policy_version == case.judged.version}
    # Only a verdict on an export says that its conversion was not checked.
    asked = case.judged.checkpoint and case.judged.checkpoint.digest
    digests = {digest for digest, each in own.items() if each.export_of is None or digest == asked}
    if asked and any(each.waiver and Need.CHECKPOINT in CHECKS[each.id].needs for each in verdict.checks):
        digests.add(asked)
    return [digest for digest in sorted(digests) if _gives_the_same(case, verdict, Offered(digest))]


def _gives_the_same(case: _Case, verdict: Verdict, offered: Offered | None) -> bool:
    other = replace(case.judged, checkpoint=offered)
    return other.version == case.judged.version and all(
        _is_alike(run_check(check, other, case.policy), verdict.check(check.id), offered is None)
        for check in CHECKS.values()
        if Need.CHECKPOINT in check.needs or check.bars_a_waiver
    )


def _is_alike(other: CheckResult, own: CheckResult, names_no_files: bool) -> bool:
    """A policy that requires a checkpoint is met by a verdict on one, as it always was."""
    return (other.blocks, other.waiver) == (own.blocks, own.waiver) or (
        names_no_files and not own.blocks and not own.waiver
    )
