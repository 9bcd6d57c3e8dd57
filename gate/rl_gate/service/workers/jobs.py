"""What a worker process does with a stored run. Each function first takes the database's address."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import Row

from rl_gate.checks.catalog import BY_ROLE, CHECKS
from rl_gate.checks.declaration import Need, Role
from rl_gate.checks.outcome import Kind
from rl_gate.evidence.answers import Answer
from rl_gate.evidence.candidate import Baseline, Candidate
from rl_gate.evidence.exports import is_export, lineage
from rl_gate.evidence.marks import Mark
from rl_gate.evidence.run import Evidence
from rl_gate.evidence.table import Array, Table
from rl_gate.evidence.weights import Offered
from rl_gate.judging.advice import checkpoints_of
from rl_gate.judging.assessment import assess, restarts_of
from rl_gate.judging.comparison import Entrant
from rl_gate.judging.progress import progress_of
from rl_gate.judging.run_checks import failed_checks, run_check, settled, unsound_checks
from rl_gate.judging.series import Zoom, series_of
from rl_gate.judging.side_by_side import SideBySide, side_by_side
from rl_gate.judging.single_checks import run_role
from rl_gate.judging.tasks import task_changes, why_unknown
from rl_gate.policy.policy import Policy
from rl_gate.policy.waivers import today
from rl_gate.samples.excerpts import Excerpt
from rl_gate.samples.search import Query, browse
from rl_gate.service.refusals import Refusal
from rl_gate.service.store.amendments import Amendments
from rl_gate.service.store.database import Database
from rl_gate.service.store.pushes import Pushes
from rl_gate.service.store.shown import REMEMBERED, Settled, Shown, model_key
from rl_gate.service.store.standing import size_of_baseline
from rl_gate.service.store.tables import Subject
from rl_gate.service.store.tapes import Tapes
from rl_gate.service.store.verdicts import AsJudged, Judged
from rl_gate.service.workers.scans import Scans, Snapshot, is_import
from rl_gate.verdict import CheckpointList, CheckResult, Progress, Quantity, Series, TaskList, Verdict, Versions
from rl_gate_tape.errors import InputError
from rl_gate_tape.events import Checkpoint
from rl_gate_tape.weights.checkpoints import checkpoint_digest


class _Stores(NamedTuple):
    tapes: Tapes
    scans: Scans
    pushes: Pushes
    amendments: Amendments
    shown: Shown


class _Case(NamedTuple):
    judged: Candidate
    policy: Policy  # with the waivers that the server holds for the run
    snapshot: Snapshot
    baseline: Row[Any] | None  # from `Pushes.state`


def judge(
    database: str, policy: Policy, run: str, checkpoint: str | None, baseline: str | None, is_repeat: bool = False
) -> Judged:
    """A repeat is the server's own. Nobody named its baseline anew, so it cannot undo a comparison lost since."""
    name_models(database)
    with _case(database, policy, run, checkpoint, baseline, is_repeat) as case:
        judged, state, theirs = case.judged, case.snapshot.state, case.baseline
        verdict = assess(judged, case.policy)
        covered, failures = _covered_checkpoints(case, verdict), _settled(case)
        subject = Subject.RUN if checkpoint is None else _subject(case, verdict, covered)
    earlier = {
        (check.id, topic): words for check in REMEMBERED for topic, words in judged.failures_of(check.id).items()
    }
    standing = {check_id for (check_id, _), failure in (earlier | failures).items() if failure is not None}
    columns = {
        "run": run,
        "verdict": verdict.verdict,
        "tape_size": state.size,
        "policy_digest": policy.digest,
        "judged_version": verdict.judged_version,
        "last_version": verdict.last_version,
        "checkpoints": " ".join(covered),
        "created_at": verdict.created_at,
        "body": verdict.to_json(),
        "mid_push": state.is_being_pushed,
        "amendments": state.amendments,
        "subject": int(subject),
        "asked": checkpoint,
        "valid_until": min((check.waiver.expires for check in verdict.checks if check.waiver), default=None),
        "baseline": None if theirs is None else theirs.name,
        "baseline_uid": None if theirs is None else theirs.uid,
        "baseline_size": None
        if theirs is None
        else size_of_baseline(theirs.size, is_being_pushed=theirs.is_being_pushed),
        "judge_version": verdict.judge_version,
        "rests_on": " ".join(sorted(_taken_for_sound(judged, verdict, covered))),
        "model": "" if judged.version is None else model_key(judged.run, judged.version),
        "failures": " ".join(sorted(standing)),
    }
    begins = _where_training_begins(judged.run)
    return Judged(columns, state.uid, case.snapshot.scanned_bytes, failures, begins)


def name_models(database: str) -> None:
    """So that a comparison which was lost under release 0.2 follows its model, past a new name and a delete."""
    _, scans, pushes, _, shown = _opened(database)
    for run, uid, version in shown.of_unknown_models():
        with suppress(Refusal, InputError):  # Until its tape can be read, the loss counts for that run alone.
            evidence = scans.snapshot(pushes.state(run), Policy().success_threshold).evidence
            shown.name_model(uid, version, model_key(evidence, version))


def preview(database: str, policy: Policy, run: str) -> Verdict:
    """The run as it stands. It is not stored, and allows no promotion."""
    with _case(database, policy, run) as case:
        return assess(case.judged, case.policy)


def series(
    database: str, policy: Policy, run: str, about: Sequence[Quantity], zoom: Zoom, then: AsJudged | None
) -> Series:
    with _case(database, policy, run) as case:
        return series_of(_as_judged(database, case, then), about, policy, zoom)


def samples(
    database: str, policy: Policy, run: str, query: Query, checkpoint: str | None, then: AsJudged | None
) -> Excerpt:
    with _case(database, policy, run, checkpoint) as case:
        return browse(_as_judged(database, case, then), case.policy, query)


def search(
    database: str, policy: Policy, run: str, query: Query, checkpoint: str | None, then: AsJudged | None, seconds: float
) -> Excerpt:
    """The time counts from when the run has been scanned, so that a narrower search of a large run can succeed."""
    with _case(database, policy, run, checkpoint) as case:
        judged = _as_judged(database, case, then)
        deadline, evidence = time.monotonic() + seconds, judged.run.examples or judged.run

        def read_in_time(table: Table, rows: Array) -> Iterator[tuple[int, Answer]]:
            for answer in evidence.read_answers(table, rows):
                if time.monotonic() > deadline:
                    raise Refusal(413, f"A search may read text for {seconds:g} seconds. Give a round or a task too.")
                yield answer

        run_in_time = replace(evidence, read_answers=read_in_time)
        if judged.run.examples:
            run_in_time = replace(judged.run, examples=run_in_time)
        return browse(replace(judged, run=run_in_time), case.policy, query)


def tasks(database: str, policy: Policy, run: str, domain: str | None, limit: int) -> TaskList:
    with _case(database, policy, run) as case:
        if domain is not None and (cause := why_unknown(case.judged.run.everything.samples, domain)):
            raise Refusal(404, f"T{cause[1:]}")
        return task_changes(case.judged, policy.objective, domain=domain, limit=limit)


def checkpoints(
    database: str, policy: Policy, run: str, baseline: str | None = None, latest: int | None = None
) -> CheckpointList:
    with _case(database, policy, run, baseline=baseline) as case:
        return checkpoints_of(case.judged, case.policy, latest=latest)


def compare(
    database: str, policy: Policy, a: Sequence[str], b: Sequence[str], own_policies: dict[str, Policy]
) -> SideBySide:
    """Each side is one run, or several seeds."""

    @cache
    def failed_alone(run: str) -> list[CheckResult]:
        with _case(database, own_policies[run], run) as case:
            return failed_checks(case.judged, case.policy)

    with ExitStack() as reading:
        first, second = (
            Entrant(
                label if len(side) > 1 else side[0],
                [(run, reading.enter_context(_case(database, policy, run)).judged) for run in side],
                failed_alone,
            )
            for label, side in (("A", a), ("B", b))
        )
        try:
            return side_by_side(first, second, policy)
        except InputError as error:
            raise Refusal(409, str(error)) from None


def progress(database: str, policy: Policy, run: str) -> Progress:
    with _case(database, policy, run) as case:
        return progress_of(case.judged, case.policy)


def versions(database: str, policy: Policy, run: str, checkpoint: str) -> Versions:
    with _case(database, policy, run, checkpoint) as case:
        if (record := case.judged.recorded_checkpoint) is None or is_export(record):
            return Versions(events=[], excused=[])
        published = case.judged.run.islands[record.event.island_id].publications
        marks = [*(published[version] for version in sorted(published)), record]
    check = BY_ROLE[Role.CHECKPOINT]
    own = (each for each in case.policy.waivers if (each.run, each.check) == (run, check.id))
    waived = {each.status for each in own if each.expires >= today() and each.checkpoint in (None, checkpoint)}
    excuses_all = None in waived or policy.level_of(check) != "required"
    return Versions(
        events=[msgspec.to_builtins(mark.event) for mark in marks],
        excused=[status for status in ("fail", "inconclusive") if excuses_all or status in waived],
    )


def training(database: str, policy: Policy, run: str) -> str | None:
    with _case(database, policy, run) as case:
        return _where_training_begins(case.judged.run)


def vouch(
    database: str, policy: Policy, run: str, checkpoint: str, baseline: str | None
) -> tuple[Verdict, dict[str, str]]:
    """What an attestation needs: a verdict on this very checkpoint, and its files."""
    with _case(database, policy, run, checkpoint, baseline, is_repeat=True) as case:
        recorded = case.judged.recorded_checkpoint
        return assess(case.judged, case.policy), recorded.event.files if recorded else {}


def has_begun(database: str, run: str, beginnings: Sequence[tuple[int, int]]) -> bool:
    """Whether one of these islands has already trained from the version given for it, and from no older one."""
    _, scans, pushes, *_ = _opened(database)
    files = scans.up_to_date(pushes.state(run))[0].scanned(pushes.refused(run)).values()
    for island, version in beginnings:
        firsts = (each.summary.first_version(island) for each in files)
        if min((each for each in firsts if each is not None), default=None) == version:
            return True
    return False


def accept_import(database: str, run: str, file: str) -> bool:
    """Whether the import that was just pushed holds all that the run did before. If not, it is never judged."""
    _, scans, pushes, *_ = _opened(database)
    state = pushes.state(run)
    current = scans.up_to_date(state)[0].scanned(pushes.refused(run) - {file}, prefer=file)
    parts = [name for name, each in current.items() if each.summary.samples.size or is_import(each)]
    # The run's first part is never set aside, or pushing it again could make it give way to another.
    is_refused = file in parts[1:] and is_import(current[file])
    pushes.set_refused(run, state.uid, file, is_refused=is_refused)
    return parts == [file]


@cache
def _opened(address: str) -> _Stores:
    database = Database(address)
    tapes, pushes = Tapes(database), Pushes(database)
    return _Stores(tapes, Scans(tapes, pushes), pushes, Amendments(database), Shown(database))


@contextmanager
def _case(
    database: str,
    policy: Policy,
    run: str,
    checkpoint: str | None = None,
    baseline: str | None = None,
    is_repeat: bool = False,
) -> Iterator[_Case]:
    """Text is read on demand, so the run and its baseline must stay the same ones until the block ends."""
    tapes, scans, pushes, amendments, shown = _opened(database)
    with ExitStack() as reading:
        # Read before the amendments, so that one which comes in between makes the verdict stale.
        state, theirs, to_beat = pushes.state(run), None, None
        reading.enter_context(tapes.unchanged(run, state.uid))
        if baseline is not None:
            theirs = pushes.state(baseline)
            reading.enter_context(tapes.unchanged(baseline, theirs.uid))
            other = Candidate(
                scans.snapshot(theirs, policy.success_threshold).evidence, is_secondary=True, name=baseline
            )
            to_beat = Baseline(other, [each.id for each in unsound_checks(other, policy)])
        snapshot = scans.snapshot(state, policy.success_threshold)
        broken = _with_their_exports(shown.broken_digests(run), snapshot.evidence.checkpoints)
        own, others = amendments.waivers_for(run, _where_training_begins(snapshot.evidence))
        policy = policy.model_copy(update={"waivers": [*policy.waivers, *own]})
        lapsed = sorted({each.check for each in others} - {each.check for each in own})
        notes = [f"The waiver of {check} was for a training that a fresh start has replaced." for check in lapsed]
        judged = Candidate(
            replace(snapshot.evidence, notes=(*snapshot.evidence.notes, *notes)) if notes else snapshot.evidence,
            None if checkpoint is None else Offered(checkpoint, is_reported_broken=checkpoint in broken),
            baseline=to_beat,
            audits=amendments.audits(run),
            benchmarks=amendments.benchmarks(run),
            is_repeat=is_repeat,
            name=run,
            failures=shown.failures(run, state.uid, snapshot.evidence),
            broken_digests=broken,
        )
        if checkpoint is None:
            judged = replace(judged, checkpoint=_broken_with_no_other(judged, policy))
        if is_repeat and judged.failures_of(BY_ROLE[Role.BASELINE].id):
            judged, theirs = replace(judged, baseline=None), None
        yield _Case(judged, policy, snapshot, theirs)


def _as_judged(database: str, case: _Case, then: AsJudged | None) -> Candidate:
    """A tape that has only grown still has all that a verdict saw. A restart puts other samples in their place."""
    state = case.snapshot.state
    if then is None or then.tape_size >= state.size or then.restarts == restarts_of(case.judged.run):
        return case.judged
    return Candidate(_opened(database).scans.earlier(state, then.tape_size, case.policy.success_threshold))


def _where_training_begins(run: Evidence) -> str | None:
    """The file and line of the first sample that still counts. A resume keeps it, and a fresh start does not."""
    if not run.training.size:
        return None
    return ":".join(map(str, run.locator.locate(int(run.training.samples["position"].min()))))


def _with_their_exports(broken: frozenset[str], records: Sequence[Mark[Checkpoint]]) -> frozenset[str]:
    return broken | {digests[0] for digests in _lineages(records) if not broken.isdisjoint(digests)}


def _lineages(records: Sequence[Mark[Checkpoint]]) -> Iterator[list[str]]:
    """For each export its digest, and then those that it was made from."""
    for mark in filter(is_export, records):
        yield [checkpoint_digest(each.event.files) for each in lineage(mark, records)]


def _broken_with_no_other(judged: Candidate, policy: Policy) -> Offered | None:
    """A run whose last version was saved broken is judged with those files, unless it has others that pass."""
    own = (mark for mark in judged.run.checkpoints if mark.event.policy_version == judged.version)
    digests = {checkpoint_digest(mark.event.files) for mark in own if not is_export(mark)}
    if not (broken := digests & judged.broken_digests):
        return None
    others = (replace(judged, checkpoint=Offered(digest)) for digest in digests - broken)
    return Offered(min(broken)) if all(run_role(Role.CHECKPOINT, each, policy).blocks for each in others) else None


def _settled(case: _Case) -> Settled:
    """Half an upload settles nothing."""
    if case.snapshot.state.is_being_pushed or case.judged.version is None:
        return {}
    return {
        (check.id, topic): each.summary if each.kind is Kind.VIOLATION else None
        for check in REMEMBERED
        for topic, each in settled(check, case.judged, case.policy.settings_of(check)).items()
        if each.kind is not Kind.NOT_APPLICABLE
    }


def _taken_for_sound(judged: Candidate, verdict: Verdict, covered: Sequence[str]) -> set[str]:
    """The digests that the verdict covers or lists as passing, and those that they were made from."""
    digests = {*covered, *(each.digest for each in verdict.saved.checkpoints if each.verdict == "pass")}
    sources = {each for line in _lineages(judged.run.checkpoints) if line[0] in digests for each in line}
    return (digests | sources) - judged.broken_digests


def _subject(case: _Case, verdict: Verdict, covered: Sequence[str]) -> Subject:
    if (offered := case.judged.checkpoint) is None or case.judged.recorded_checkpoint is None:
        return Subject.STRANGER
    return Subject.RUN if offered.digest in covered and _gives_the_same(case, verdict, None) else Subject.CHECKPOINT


def _covered_checkpoints(case: _Case, verdict: Verdict) -> list[str]:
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
