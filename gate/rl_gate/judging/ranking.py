"""Judge each recorded checkpoint of a run, and pick the best one that passes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import PurePath
from statistics import fmean

from rl_gate.checks.catalog import CHECKS
from rl_gate.checks.declaration import Check, Need
from rl_gate.checks.objective import in_words, objective_of
from rl_gate.evidence.candidate import Candidate
from rl_gate.evidence.exports import source_digest
from rl_gate.evidence.marks import Mark
from rl_gate.evidence.table import PART
from rl_gate.evidence.weights import Offered
from rl_gate.judging.run_checks import run_check
from rl_gate.policy.policy import Policy
from rl_gate.statistics.mix import at_one_mix
from rl_gate.verdict import CheckpointList, CheckResult, ListedCheckpoint, decide
from rl_gate_tape.events import Checkpoint
from rl_gate_tape.progress import Progress
from rl_gate_tape.text import printable
from rl_gate_tape.weights.checkpoints import checkpoint_digest

# A score from training covers the latest whole rounds that come to this many groups or episodes.
_POINTS_TO_SCORE = 64

Record = Mark[Checkpoint]


def rank_checkpoints(
    judged: Candidate,
    policy: Policy,
    *,
    latest: int | None = None,
    known: Sequence[CheckResult] = (),
    on_disk: Callable[[Checkpoint], Offered | None] | None = None,
) -> CheckpointList:
    """The best is picked from all of them, and is listed even if it is not among the `latest`.

    known: results for `judged` itself. Those on the whole run are used again.
    on_disk: reads a record's files, or gives None if they are not there any more. It is asked from the highest score
        down, until one passes with its files.
    """
    records, judge = judged.run.checkpoints, _Judge(judged, policy, known)
    wanted, listed, best = records[-(latest or 0) :], {}, None
    with Progress("judging checkpoints", len(wanted), in_bytes=False) as progress:
        for record in wanted:
            listed[record.position] = judge.listing(record)
            progress.advance(1)
    for record in judge.by_rank():
        if record.position not in listed:
            if not judge.passes(record):
                continue
            listed[record.position] = judge.listing(record)
        entry = listed[record.position]
        if on_disk and entry.path and entry.verdict == "pass":
            files = on_disk(record.event)
            entry = judge.listing(record, files) if files else entry.model_copy(update={"path": None})
            listed[record.position] = entry
        if entry.verdict == "pass" and (entry.path or record.event.path is None):
            best = entry.policy_version
            break
    in_order = [listed[record.position] for record in records if record.position in listed]
    return CheckpointList(checkpoints=in_order, best=best, scored_on=judge.scored_on, total=len(records))


def listing_of(
    judged: Candidate, policy: Policy, listed: ListedCheckpoint, known: Sequence[CheckResult]
) -> ListedCheckpoint:
    """The same checkpoint under another policy."""
    own = (each for each in reversed(judged.run.checkpoints) if each.event.policy_version == listed.policy_version)
    record = next(each for each in own if checkpoint_digest(each.event.files) == listed.digest)
    return _Judge(judged, policy, known).listing(record).model_copy(update={"path": listed.path})


class _Judge:
    """Judges one record after another, and keeps the results that they share."""

    def __init__(self, judged: Candidate, policy: Policy, known: Sequence[CheckResult]) -> None:
        self._judged, self._policy, self._records = judged, policy, judged.run.checkpoints
        self._rivals = len({record.event.policy_version for record in self._records})
        self._results: dict[tuple[str, int | None], CheckResult] = {
            (each.id, None): each for each in known if CHECKS[each.id].family == "evidence"
        }
        self._likeliest_first = list(CHECKS.values())
        self._objective = objective_of(policy, judged)
        self._by_eval = _eval_scores(judged, self._objective)
        self._scores: dict[int | None, float | None] = {}
        source = "eval" if self._by_eval else "training"
        self.scored_on = f"{source} {in_words(self._objective)}" if self._records else None

    def by_rank(self) -> list[Record]:
        """Without those that were saved over. Of equals, the later one trained for longer."""

        def rank(record: Record) -> tuple[bool, bool, float, int, bool, int]:
            event, score = record.event, self._score(record)
            is_own = source_digest(event) is None
            return event.path is not None, score is not None, score or 0, event.policy_version, is_own, record.position

        still_there = (record for record in self._records if record.event.path is None or self._path(record))
        return sorted(still_there, key=rank, reverse=True)

    def passes(self, record: Record) -> bool:
        """Neighbours mostly fail for one reason, so a long search costs about one check for each."""
        results = self._results_of(self._candidate(record), self._likeliest_first)
        blocking = next((result.id for result in results if result.blocks), None)
        self._likeliest_first.sort(key=lambda check: check.id != blocking)
        return blocking is None

    def listing(self, record: Record, files: Offered | None = None) -> ListedCheckpoint:
        results = list(self._results_of(self._candidate(record, files), CHECKS.values()))
        path = self._path(record)
        return ListedCheckpoint(
            policy_version=record.event.policy_version,
            path=path and printable(path),
            digest=checkpoint_digest(record.event.files),
            verdict=decide(results),
            score=self._score(record),
            blocked_by=[result.id for result in results if result.blocks],
            export_of=source_digest(record.event),
        )

    def _results_of(self, candidate: Candidate, checks: Iterable[Check]) -> Iterator[CheckResult]:
        for check in checks:
            key = check.id, None if check.family == "evidence" else candidate.version
            if check.finds_broken_weights and check.finds_broken_weights(candidate):
                yield run_check(check, candidate, self._policy)
            elif self._policy.level_of(check) in ("required", "block"):  # One that can only warn decides nothing.
                if key not in self._results or Need.CHECKPOINT in check.needs or check.bars_a_waiver:
                    self._results[key] = run_check(check, candidate, self._policy)
                yield self._results[key]

    def _candidate(self, record: Record, files: Offered | None = None) -> Candidate:
        """With the files themselves where they were given, as their tensors count too."""
        given = self._judged.recorded_checkpoint
        if files is None and given is not None and given.event.files == record.event.files:
            files = self._judged.checkpoint
        offered = files or Offered(checkpoint_digest(record.event.files))
        return replace(self._judged, checkpoint=offered, record=record, rivals=self._rivals)

    def _path(self, record: Record) -> str | None:
        """None if the tape, or the files that were given, show that something else lies there now."""
        path, offered = self._judged.run.checkpoint_paths[record.position], self._judged.checkpoint
        if path and offered and offered.weights and PurePath(offered.weights.path) == PurePath(path):
            return None if offered.differences(record.event) else path
        return path

    def _score(self, record: Record) -> float | None:
        candidate = replace(self._judged, record=record)
        if self._by_eval:
            return self._by_eval.get(candidate.version)
        if candidate.version not in self._scores:
            self._scores[candidate.version] = _training_score(candidate, self._objective)
        return self._scores[candidate.version]


def _eval_scores(judged: Candidate, objective: str) -> dict[int | None, float]:
    """By version, on the sets that the most checkpoints were run on. Empty if too few were for evals to decide."""
    versions = {mark.event.policy_version for mark in judged.run.checkpoints}
    by_set = [
        {each.version: scores for each, scores in own.eval_scores(objective, None) if each.version in versions}
        for own in judged.slice.eval_sets
    ]
    most = max(by_set, key=len, default={})
    if not most or (len(most) < len(versions) and (len(most) < 2 or 2 * max(most) < max(versions))):
        return {}
    alike = [each for each in by_set if each.keys() == most.keys()]

    def score(version: int) -> float:
        # A part is null by design on the tasks that it does not apply to.
        means = [each[version].mean if objective.startswith(PART) else each[version].at_worst.mean() for each in alike]
        return fmean(means, [len(each[version].means) for each in alike])

    return {version: score(version) for version in most}


def _training_score(candidate: Candidate, objective: str) -> float | None:
    if (so_far := candidate.performance(objective)) is None:
        return None
    # The whole run's mix, so that a checkpoint does not win by the easy domains that were drawn around it.
    whole = so_far.domains is not None and candidate.slice.series.curve(objective)
    curve = at_one_mix(whole)[whole.versions <= so_far.versions.max()] if whole else so_far
    start = max(len(curve) - _POINTS_TO_SCORE, curve.last_window_start if curve.unit != "group" else 0)
    return curve[int(curve.rounds.searchsorted(curve.rounds[start])) if curve.unit == "group" else start :].mean
