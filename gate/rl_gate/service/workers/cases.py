"""Gather all that a stored run is judged with: its tape, baseline, amendments and known faults."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

from sqlalchemy import Row

from rl_gate.checks.catalog import BY_ROLE
from rl_gate.checks.declaration import Role
from rl_gate.evidence.candidate import Baseline, Candidate
from rl_gate.evidence.exports import is_export, lineage
from rl_gate.evidence.marks import Mark
from rl_gate.evidence.run import Evidence
from rl_gate.evidence.weights import Offered
from rl_gate.judging.assessment import restarts_of
from rl_gate.judging.run_checks import unsound_checks
from rl_gate.judging.single_checks import run_role
from rl_gate.policy.policy import Policy
from rl_gate.service.store.amendments import Amendments
from rl_gate.service.store.database import Database
from rl_gate.service.store.known_faults import KnownFaults
from rl_gate.service.store.pushes import Pushes
from rl_gate.service.store.tapes import Tapes
from rl_gate.service.store.verdicts import AsJudged
from rl_gate.service.workers.scans import Scans, Snapshot
from rl_gate_tape.events import Checkpoint
from rl_gate_tape.weights.checkpoints import checkpoint_digest


class Stores(NamedTuple):
    tapes: Tapes
    scans: Scans
    pushes: Pushes
    amendments: Amendments
    known_faults: KnownFaults


class Case(NamedTuple):
    judged: Candidate
    policy: Policy  # with the waivers that the server holds for the run
    snapshot: Snapshot
    baseline: Row[Any] | None  # from `Pushes.state`


@cache
def stores_of(address: str) -> Stores:
    database = Database(address)
    tapes, pushes = Tapes(database), Pushes(database)
    return Stores(tapes, Scans(tapes, pushes), pushes, Amendments(database), KnownFaults(database))


@contextmanager
def open_case(
    database: str,
    policy: Policy,
    run: str,
    checkpoint: str | None = None,
    baseline: str | None = None,
    is_repeat: bool = False,
) -> Iterator[Case]:
    """Text is read on demand, so the run and its baseline must stay the same ones until the block ends."""
    tapes, scans, pushes, amendments, known_faults = stores_of(database)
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
        broken = _with_their_exports(known_faults.broken_digests(run), snapshot.evidence.checkpoints)
        own, others = amendments.waivers_for(run, where_training_begins(snapshot.evidence))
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
            failures=known_faults.failures(run, state.uid, snapshot.evidence),
            broken_digests=broken,
        )
        if checkpoint is None:
            judged = replace(judged, checkpoint=_broken_with_no_other(judged, policy))
        if is_repeat and judged.failures_of(BY_ROLE[Role.BASELINE].id):
            judged, theirs = replace(judged, baseline=None), None
        yield Case(judged, policy, snapshot, theirs)


def as_judged(database: str, case: Case, then: AsJudged | None) -> Candidate:
    """A tape that has only grown still has all that a verdict saw. A restart puts other samples in their place."""
    state = case.snapshot.state
    if then is None or then.tape_size >= state.size or then.restarts == restarts_of(case.judged.run):
        return case.judged
    return Candidate(stores_of(database).scans.earlier(state, then.tape_size, case.policy.success_threshold))


def where_training_begins(run: Evidence) -> str | None:
    """The file and line of the first sample that still counts. A resume keeps it, and a fresh start does not."""
    if not run.training.size:
        return None
    return ":".join(map(str, run.locator.locate(int(run.training.samples["position"].min()))))


def _with_their_exports(broken: frozenset[str], records: Sequence[Mark[Checkpoint]]) -> frozenset[str]:
    return broken | {digests[0] for digests in lineages(records) if not broken.isdisjoint(digests)}


def lineages(records: Sequence[Mark[Checkpoint]]) -> Iterator[list[str]]:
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
