"""Version numbers that the tape itself contradicts. A wrong number would put a model on another's evidence."""

from bisect import bisect
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

from rl_gate.checks.declaration import Need, check
from rl_gate.checks.outcome import Kind, Outcomes, each, holds, not_applicable
from rl_gate.checks.settings import Settings
from rl_gate.evidence.candidate import Candidate
from rl_gate.evidence.exports import is_export
from rl_gate.evidence.islands import Island
from rl_gate.evidence.rounds import RoundRecord
from rl_gate.evidence.run import Evidence

# A trainer may publish a version only when its sampler has loaded it, which can take a round or two.
_ROUNDS_TO_PUBLISH = 2
_RELABEL = (
    "Label weights with the policy_version that they were published under. If only this label is wrong, and it is not "
    "about the model that you promote, waive the check."
)


class _Fault(NamedTuple):
    summary: str
    message: str
    remedy: str
    position: int


@check(
    "versions-consistent",
    family="health",
    order=185,
    level="block",
    needs=Need.ATTEMPTS,
    question="Does each version number mean one set of weights?",
    risk="A wrong version number lets a model pass on another model's evidence.",
    rule="Fails if a checkpoint, an eval or a resume names a version that training never reached, or if a version is "
    "published with two hashes or with a later version's weights. On a sealed tape, versions must also be published "
    "in order, and at most two rounds after their checkpoints and evals.",
    remedy="Label weights with the version that they were published under.",
)
def versions_consistent(judged: Candidate, _: Settings) -> Outcomes:
    run = judged.run
    if run.eval_only or run.header.imported_from or not run.training.size:
        yield not_applicable("no trainer numbered the versions", "Record the run with the Recorder or an adapter.")
        return
    for summary, faults in groupby(run.derived(_faults), lambda fault: fault.summary):
        yield from each(
            Kind.VIOLATION, summary, list(faults), lambda it: judged.finding(it.message, it.remedy, it.position)
        )
    yield holds("the tape's versions agree")


def _faults(run: Evidence) -> list[_Fault]:
    sampled = {key: own for key, rounds in run.trained_rounds.items() if (own := [it for it in rounds if it.samples])}
    first = min(0, *(rounds[0].version or 0 for rounds in sampled.values()))
    # An island that only evaluates names the versions of the others.
    reached = range(first, max(_newest(run.islands[key], rounds) for key, rounds in sampled.items()) + 1)
    faults = [
        fault._replace(message=run.name_island(key) + fault.message)
        for key, island in run.islands.items()
        for fault in (
            *_never_reached(run, island, reached),
            *_resumed_ahead(island, sampled.get(key, [])),
            *_too_early(run, island),
            *_other_weights(island),
        )
    ]
    return sorted(faults, key=lambda fault: (fault.summary, fault.position))


def _newest(island: Island, rounds: Sequence[RoundRecord]) -> int:
    """The last version that training published, or the newest that its last round can have given."""
    drawn_from = max(each.version or 0 for each in rounds)
    trained = (version for version, mark in island.publications.items() if island.attempt_at(mark.position).trained)
    published = max(trained, default=drawn_from)
    return published if published > drawn_from else max(drawn_from + _stride(rounds), rounds[-1].number + 1)


def _stride(rounds: Sequence[RoundRecord]) -> int:
    """The most versions that one round has moved the run on by."""
    return max([1, *((after.version or 0) - (before.version or 0) for before, after in pairwise(rounds))])


def _named(run: Evidence, island: Island) -> Iterator[tuple[str, int, int]]:
    """What is labelled with a version: its name, that version, and its position."""
    for mark in island.checkpoints:
        if not is_export(mark):
            yield "a checkpoint", mark.event.policy_version, mark.position
    for record in run.rounds:
        if record.eval and record.island == island.id and record.version is not None:
            yield "an eval", record.version, record.position


def _never_reached(run: Evidence, island: Island, reached: range) -> Iterator[_Fault]:
    later = island.attempts[island.attempts.index(island.last_trained) + 1 :]
    resumes = [("a resume", it.header.resumed_from, it.start.position) for it in later if it.start and it.ends]
    published = [("a publication", version, mark.position) for version, mark in island.publications.items()]
    for what, version, position in (*_named(run, island), *resumes, *published[-1:]):
        if version is not None and island.origins.get(version, version) not in reached:
            message = f"{what} names version {version}, and training ended at version {reached[-1]}"
            yield _Fault("the tape names a version that training never reached", message, _RELABEL, position)


def _resumed_ahead(island: Island, rounds: Sequence[RoundRecord]) -> Iterator[_Fault]:
    own_rounds = groupby(rounds, lambda record: island.attempt_at(record.position))
    stride = max((_stride(list(own)) for _, own in own_rounds), default=1) if island.resumes else 1
    for resume in island.resumes:
        if resume.reached is not None and resume.version >= resume.reached + stride:
            message = f"a resume names version {resume.version}, and the training before it ended at {resume.reached}"
            remedy = "Give the judge the tape of the training in between, or resume from a version of this run."
            yield _Fault("the tape names a version that training never reached", message, remedy, resume.position)


def _too_early(run: Evidence, island: Island) -> Iterator[_Fault]:
    """Only within an attempt of a sealed tape are the lines in the order in which things happened."""
    if not run.sealed:
        return
    starts = sorted(each.position for each in run.trained_rounds[island.id] if each.version is not None)
    summary = "the tape names a version before training had reached it"
    for what, version, position in _named(run, island):
        published = island.publications.get(version)
        if published and island.attempt_at(published.position) is island.attempt_at(position):
            between = bisect(starts, published.position) - bisect(starts, position)
            if between > _ROUNDS_TO_PUBLISH:
                message = f"{what} names version {version}, which was published only {between:,} rounds later"
                yield _Fault(summary, message, _RELABEL, position)
    for older, newer in pairwise(island.publications.values()):
        if newer.position < older.position and island.attempt_at(newer.position) is island.attempt_at(older.position):
            message = f"version {newer.event.policy_version} is published before version {older.event.policy_version}"
            yield _Fault(summary, message, "Publish each version when training has given it.", newer.position)


def _other_weights(island: Island) -> Iterator[_Fault]:
    remedy = "Give new weights a new version. To go back to an earlier version, resume from its checkpoint."
    for new, _ in island.contradictions:
        message = f"version {new.event.policy_version} is published again with another hash"
        yield _Fault("a version has two sets of weights", message, remedy, new.position)
    trained_as: dict[str | None, int] = {}
    for version, mark in island.publications.items():
        if island.attempt_at(mark.position).trained and mark.event.weights_hash:
            trained_as.setdefault(mark.event.weights_hash, version)
    for version, mark in island.publications.items():
        if (later := trained_as.get(mark.event.weights_hash, version)) > version:
            message = f"version {version} is published with the weights that training gave version {later}"
            yield _Fault("a version has another's weights", message, _RELABEL, mark.position)
