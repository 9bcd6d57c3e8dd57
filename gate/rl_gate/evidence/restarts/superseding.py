"""Apply one island's attempts in order. A restart costs what it discards, however long the run is by then."""

import heapq
from collections.abc import Callable, Iterator, Sequence
from typing import Generic, TypeVar

import numpy as np

from rl_gate.evidence.cohort import is_scored
from rl_gate.evidence.islands import Resume, RoundKey, Takeover, same_weights
from rl_gate.evidence.marks import Mark
from rl_gate.evidence.restarts.attempt import AttemptLog, RoundMarks
from rl_gate.evidence.table import Table
from rl_gate_tape.events import Checkpoint, Publication

Item = TypeVar("Item")


class _Ranked(Generic[Item]):
    """Items by a number, to be taken off from the top."""

    def __init__(self) -> None:
        self._heap: list[tuple[int, int, Item]] = []
        self._added = 0

    def add(self, rank: int, item: Item) -> None:
        self._added += 1
        heapq.heappush(self._heap, (-rank, self._added, item))

    def take_from(self, lowest: int | None) -> Iterator[Item]:
        """None takes all."""
        while self._heap and (lowest is None or -self._heap[0][0] >= lowest):
            yield heapq.heappop(self._heap)[2]

    def discard_from(self, lowest: int) -> None:
        for _ in self.take_from(lowest):
            pass

    def top(self, counts: Callable[[Item], bool]) -> Item | None:
        """An item that no longer counts is dropped for good."""
        while self._heap and not counts(self._heap[0][2]):
            heapq.heappop(self._heap)
        return self._heap[0][2] if self._heap else None

    def in_order_added(self) -> list[Item]:
        return [item for _, _, item in sorted(self._heap, key=lambda entry: entry[1])]


class _Rounds:
    """The current rounds, indexed by all that a restart asks about."""

    def __init__(self) -> None:
        self._by_version: _Ranked[RoundMarks] = _Ranked()
        self._trained: _Ranked[RoundMarks] = _Ranked()
        self._unsampled: _Ranked[RoundMarks] = _Ranked()
        self._earliest: _Ranked[RoundMarks] = _Ranked()
        self._oldest: _Ranked[RoundMarks] = _Ranked()

    def add(self, marks: RoundMarks) -> None:
        is_eval, number = marks.key
        if marks.versions or is_eval:
            self._by_version.add(marks.versions[1] if marks.versions else number, marks)
        if is_eval:
            return
        self._trained.add(number, marks)
        self._earliest.add(-number, marks)
        if marks.versions:
            self._oldest.add(-marks.versions[0], marks)
        else:
            self._unsampled.add(number, marks)

    @property
    def first_number(self) -> int | None:
        marks = self._earliest.top(lambda each: not each.superseded)
        return None if marks is None else marks.key.number

    @property
    def oldest_version(self) -> int | None:
        marks = self._oldest.top(lambda each: not each.superseded)
        return marks.versions[0] if marks and marks.versions else None

    def restart(self, version: int, first_round: int, *, is_fresh: bool) -> list[RoundMarks]:
        """Supersede rounds, and give those that were current."""
        # Samples can lag behind the weights, so a redone round goes whatever its version. But a counter that began
        # again from the start says nothing of what is redone.
        counts_on = (first := self.first_number) is not None and first_round > first
        if is_fresh:
            taken = [*self._by_version.take_from(None), *self._trained.take_from(None)]
        else:
            by_number = self._trained.take_from(first_round) if counts_on else self._unsampled.take_from(version)
            taken = [*self._by_version.take_from(version), *by_number]
        current = [marks for marks in taken if not marks.superseded]
        for marks in current:
            marks.superseded = True
        return current


class History:
    """What is current on an island after the attempts that it was given."""

    def __init__(self, attempts: Sequence[AttemptLog]) -> None:
        self.publications: dict[int, Mark[Publication]] = {}
        self.takeovers: dict[AttemptLog, Takeover] = {}
        # A version's publication by the attempt that trained it. A restart's repeat of it does not replace it here.
        self._originals: dict[int, Mark[Publication]] = {}
        self._newest: _Ranked[int] = _Ranked()
        self._oldest: _Ranked[int] = _Ranked()
        self._checkpoints: _Ranked[Mark[Checkpoint]] = _Ranked()
        self._resumes: _Ranked[Resume] = _Ranked()
        self._contradictions: _Ranked[tuple[Mark[Publication], Mark[Publication]]] = _Ranked()
        self._rounds = _Rounds()
        self._reached: int | None = None
        for attempt in attempts:
            # Lines whose start is lost supersede nothing.
            if attempt is not attempts[0] and attempt.start:
                self._restart(attempt)
            self._add(attempt, is_last=attempt is attempts[-1])

    @property
    def checkpoints(self) -> list[Mark[Checkpoint]]:
        return self._checkpoints.in_order_added()

    @property
    def resumes(self) -> list[Resume]:
        return self._resumes.in_order_added()

    @property
    def contradictions(self) -> list[tuple[Mark[Publication], Mark[Publication]]]:
        return self._contradictions.in_order_added()

    def _publish(self, mark: Mark[Publication], attempt: AttemptLog) -> None:
        """A version keeps the publication of the attempt that trained it, unless a later one knows more."""
        new = mark.event
        known = self.publications.setdefault(new.policy_version, mark)
        if known is mark:
            return
        same = same_weights(new, known.event)
        # Counters and running statistics can move between two updates.
        is_same_model = new.learned_hash is not None and new.learned_hash == known.event.learned_hash
        if same is False and not is_same_model and mark is not attempt.first_publication:
            self._contradictions.add(new.policy_version, (mark, known))
        # Training goes on under the new hash's scheme, so later versions can only be compared with that.
        knows_more = same is None and new.weights_hash and (attempt.trained or not known.event.weights_hash)
        if known.event.finite is not False and (new.finite is False or knows_more):
            self.publications[new.policy_version] = mark

    def _add(self, attempt: AttemptLog, *, is_last: bool) -> None:
        for mark in attempt.publications:
            self._publish(mark, attempt)
        for saved in attempt.checkpoints:
            self._checkpoints.add(saved.event.policy_version, saved)
        if is_last:
            return  # The indexes serve only later restarts, and most runs have none.
        if attempt.trained:
            # Some engines number a version by the rounds before it, with or without an update.
            self._reached = max(attempt.last_version, *(key.number + 1 for key in attempt.rounds if not key.eval))
        for mark in attempt.publications:
            version = mark.event.policy_version
            self._originals.setdefault(version, mark)
            self._newest.add(version, version)
            self._oldest.add(-version, version)
        for marks in attempt.rounds.values():
            self._rounds.add(marks)

    def _restart(self, attempt: AttemptLog) -> None:
        first = attempt.first_publication
        published = None if first is None else first.event.policy_version
        original = None if published is None else self._originals.get(published)
        repeated = (first, original) if first and original else None
        if attempt.first_round is None:
            if published is not None and repeated:
                self._resumes.add(published, Resume(published, None, repeated, attempt.position, None))
            return
        version = attempt.first_version
        is_fresh = (oldest := self._oldest_version()) is None or version <= oldest
        replaced = self._rounds.restart(version, attempt.first_round, is_fresh=is_fresh)
        redoes_completed = any(marks.attempt.completed and not marks.key.eval for marks in replaced)
        if is_fresh or (published is not None and published > version):
            repeated = None  # The new attempt trained this version anew.
        has_hashes = repeated is not None and same_weights(repeated[0].event, repeated[1].event) is not None
        self.takeovers[attempt] = Takeover(version, is_fresh, redoes_completed, bool(replaced) and not has_hashes)
        stale_from = version if is_fresh else version + 1
        for stale in self._newest.take_from(stale_from):
            self.publications.pop(stale, None)
            self._originals.pop(stale, None)
        self._checkpoints.discard_from(stale_from)
        self._resumes.discard_from(version)
        self._contradictions.discard_from(stale_from)
        self._resumes.add(version, Resume(version, attempt.first_round, repeated, attempt.position, self._reached))

    def _oldest_version(self) -> int | None:
        versions = (self._oldest.top(self.publications.__contains__), self._rounds.oldest_version)
        return min((each for each in versions if each is not None), default=self._rounds.first_number)


def supersede_evals(attempts: Sequence[AttemptLog], samples: Table) -> None:
    """An eval can be run again, to complete it, to mend unscored samples or by a requeue. That hides no low score."""

    def own(marks: RoundMarks) -> Table:
        return samples.take(slice(marks.rows.start, marks.rows.stop))

    def is_completed_by(old: RoundMarks, new: RoundMarks) -> bool:
        """A loop that drops the tasks which failed ends its eval well, with only some of them."""
        if not (old.counts and old.rows):
            return True
        is_larger = old.versions == new.versions and len(old.rows) < len(new.rows)
        return is_larger and set(own(old)["task"].tolist()) < set(own(new)["task"].tolist())

    evals = [marks for attempt in attempts for marks in attempt.rounds.values() if marks.key.eval]
    by_number: dict[RoundKey, list[RoundMarks]] = {}
    for new in evals:
        earlier = by_number.setdefault(new.key, [])
        for old in earlier if new.attempt.start and not new.attempt.trained else ():
            old.superseded = old.superseded or is_completed_by(old, new)
        earlier[:] = [*(each for each in earlier if not each.superseded), new]
    by_version_and_tasks: dict[tuple[object, bytes], list[RoundMarks]] = {}
    for new in (each for each in evals if each.rows and not each.superseded):
        alike = by_version_and_tasks.setdefault((new.versions, np.sort(own(new)["task"]).tobytes()), [])
        for old in (each for each in alike if each.attempt is not new.attempt and not each.superseded):
            if not is_scored(own(old)).all():
                old.superseded = True
            elif old.key == new.key:
                is_higher = is_scored(own(new)).all() and own(new)["reward"].mean() > own(old)["reward"].mean()
                (new if is_higher else old).superseded = True
        alike.append(new)
