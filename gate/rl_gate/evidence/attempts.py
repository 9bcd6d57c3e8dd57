"""Replay each island's attempts, to find what is current and what a restart superseded."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any

import numpy as np

from rl_gate.evidence.islands import Attempt, Island, Resume, RoundClaims, RoundKey
from rl_gate.evidence.marks import Mark
from rl_gate.evidence.table import Table, narrow
from rl_gate_tape.dialects import Tally
from rl_gate_tape.events import Checkpoint, Publication, RoundEnd, RunEnd, RunStart


@dataclass
class _RoundMarks:
    """What one attempt wrote for one round, apart from the samples themselves."""

    attempt: "_AttemptLog"
    counts: list[Mark[RoundEnd | Tally]] = field(default_factory=list)
    # The oldest and newest version of its samples. Known only on an island that was restarted.
    versions: tuple[int, int] | None = None
    superseded: bool = False


@dataclass(eq=False)
class _AttemptLog:
    start: Mark[RunStart] | None = None
    ends: list[Mark[RunEnd]] = field(default_factory=list)
    publications: list[Mark[Publication]] = field(default_factory=list)
    checkpoints: list[Mark[Checkpoint]] = field(default_factory=list)
    rounds: dict[RoundKey, _RoundMarks] = field(default_factory=dict)

    @property
    def header(self) -> RunStart:
        return RunStart() if self.start is None else self.start.event

    def round(self, key: RoundKey) -> _RoundMarks:
        if key not in self.rounds:
            self.rounds[key] = _RoundMarks(self)
        return self.rounds[key]

    def add(self, mark: Mark[Any]) -> None:
        event = mark.event
        if isinstance(event, RoundEnd | Tally):
            self.round(RoundKey(isinstance(event, RoundEnd) and event.split == "eval", event.round)).counts.append(mark)
        else:
            lists: dict[type, list[Mark[Any]]] = {
                RunEnd: self.ends,
                Publication: self.publications,
                Checkpoint: self.checkpoints,
            }
            lists[type(event)].append(mark)


@dataclass
class _IslandState:
    id: int
    attempts: list[_AttemptLog]
    last_trained: _AttemptLog
    publications: dict[int, Mark[Publication]] = field(default_factory=dict)
    checkpoints: list[Mark[Checkpoint]] = field(default_factory=list)
    rounds: dict[RoundKey, list[_RoundMarks]] = field(default_factory=dict)
    resumes: list[Resume] = field(default_factory=list)

    def frozen(self) -> Island:
        attempts = {each: Attempt(each.start, tuple(each.ends)) for each in self.attempts}
        rounds = {
            key: RoundClaims(each[-1].attempt.header, tuple(mark for marks in each for mark in marks.counts))
            for key, each in self.rounds.items()
        }
        return Island(
            self.id,
            tuple(attempts.values()),
            attempts[self.last_trained],
            MappingProxyType(dict(sorted(self.publications.items()))),
            tuple(self.checkpoints),
            MappingProxyType(rounds),
            tuple(self.resumes),
        )


def replay(samples: Table, marks: Sequence[Mark[Any]]) -> tuple[Table, dict[int, Island]]:
    """The current samples, and each island's current state."""
    sampled = np.unique(samples["island"][samples.changes("island")]).tolist()
    marks_of: dict[int, list[Mark[Any]]] = {island: [] for island in sampled}
    for mark in marks:
        marks_of.setdefault(mark.event.island_id, []).append(mark)
    attempts = {island: _split_into_attempts(marks_of[island]) for island in sorted(marks_of)}
    if all(len(each) == 1 for each in attempts.values()):
        return samples, {island: _replay_island(island, each) for island, each in attempts.items()}
    samples, rounds, sizes = _assign_samples(samples, attempts)
    replayed = {island: _replay_island(island, each) for island, each in attempts.items()}
    current = np.repeat(np.array([not each.superseded for each in rounds], bool), sizes)
    return samples.where(current), replayed


def _split_into_attempts(marks: list[Mark[Any]]) -> list[_AttemptLog]:
    attempts = [_AttemptLog()]
    for mark in marks:
        if not isinstance(mark.event, RunStart):
            attempts[-1].add(mark)
        elif attempts[-1].start is None and not _follows_an_attempt(attempts[-1], mark.event):
            attempts[-1].start = mark
        else:
            attempts.append(_AttemptLog(mark))
    return attempts


def _follows_an_attempt(before: _AttemptLog, start: RunStart) -> bool:
    """Whether the lines before the first start are an attempt whose own start is lost, as in a rotated log."""
    is_restart = start.resumed_from is not None or start.run_id is None
    return bool(before.ends or (is_restart and (before.rounds or before.publications)))


def _assign_samples(
    samples: Table, attempts: dict[int, list[_AttemptLog]]
) -> tuple[Table, list[_RoundMarks], list[int]]:
    """Sort the samples by attempt and round, and tell each round which versions it was drawn from."""
    numbers = np.zeros(samples.size, np.int32)
    for island, each in attempts.items():
        starts = [attempt.start.position for attempt in each[1:] if attempt.start]
        rows = (
            samples["island"].astype(np.int64) == island if "island" in samples else np.full(samples.size, not island)
        )
        numbers[rows] = np.searchsorted(starts, samples["position"][rows])
    key = ("island", "attempt", "eval", "round")
    samples = samples.with_column("attempt", narrow(numbers)).sorted_by(*key)
    if not samples.size:
        return samples, [], []
    firsts = np.flatnonzero(samples.changes(*key))
    versions = (extreme.reduceat(samples["version"], firsts).tolist() for extreme in (np.minimum, np.maximum))
    rounds = []
    for island, attempt, is_eval, number, oldest, newest in zip(
        *(samples[name][firsts].tolist() for name in key), *versions, strict=True
    ):
        rounds.append(attempts[island][attempt].round(RoundKey(is_eval, number)))
        rounds[-1].versions = oldest, newest
    return samples, rounds, np.diff(firsts, append=samples.size).tolist()


def _replay_island(island_id: int, attempts: list[_AttemptLog]) -> Island:
    island = _IslandState(island_id, attempts, attempts[0])
    # A version's publication by the attempt that trained it. A restart's repeat of it does not replace it here.
    originals: dict[int, Mark[Publication]] = {}
    for attempt in attempts:
        if attempt is not attempts[0]:
            _restart(island, attempt, originals)
        for mark in attempt.publications:
            version = mark.event.policy_version
            originals.setdefault(version, mark)
            if version not in island.publications or island.publications[version].event.finite is not False:
                island.publications[version] = mark
        island.checkpoints += attempt.checkpoints
        for key, marks in attempt.rounds.items():
            island.rounds.setdefault(key, []).append(marks)
    return island.frozen()


def _restart(island: _IslandState, attempt: _AttemptLog, originals: dict[int, Mark[Publication]]) -> None:
    first_round = min((key.number for key in attempt.rounds if not key.eval), default=None)
    first = min(attempt.publications, key=lambda mark: mark.event.policy_version, default=None)
    if first_round is None:
        # An eval that was cut short can be run again, as nothing else could ever complete it.
        _supersede(island, lambda key, marks: key in attempt.rounds and not marks.counts)
        if first is not None and (original := originals.get(first.event.policy_version)):
            island.resumes.append(Resume(first.event.policy_version, None, (first, original)))
        return
    island.last_trained = attempt
    version = _resumed_version(attempt, first_round, first)
    trained = {key.number: each for key, each in island.rounds.items() if not key.eval}
    earlier_versions = [marks.versions[0] for each in trained.values() for marks in each if marks.versions]
    is_fresh = version <= min([*island.publications, *earlier_versions] or list(trained), default=version)
    # Samples can lag behind the weights, so a redone round goes whatever its version. But a counter that began
    # again from the start says nothing of what is redone.
    redone_from = first_round if first_round > min(trained, default=first_round) else None

    def is_replaced(key: RoundKey, marks: _RoundMarks) -> bool:
        is_redone = not key.eval and redone_from is not None and key.number >= redone_from
        newest = marks.versions[1] if marks.versions else key.number if key.eval or redone_from is None else None
        return is_fresh or is_redone or (newest is not None and newest >= version)

    _supersede(island, is_replaced)
    original = None if is_fresh or first is None else originals.get(first.event.policy_version)
    if first is not None and first.event.policy_version > version:
        original = None  # The new attempt trained this version anew.
    kept_up_to = version - 1 if is_fresh else version
    for table in (island.publications, originals):
        for stale in [each for each in table if each > kept_up_to]:
            del table[stale]
    if first is not None and first.event.policy_version == version:
        island.publications.pop(version, None)
    island.checkpoints = [mark for mark in island.checkpoints if mark.event.policy_version <= kept_up_to]
    island.resumes = [restart for restart in island.resumes if restart.version < version]
    island.resumes.append(Resume(version, first_round, (first, original) if first and original else None))


def _resumed_version(attempt: _AttemptLog, first_round: int, first: Mark[Publication] | None) -> int:
    if attempt.header.resumed_from is not None:
        return attempt.header.resumed_from
    oldest, newest = attempt.rounds[RoundKey(False, first_round)].versions or (first_round, first_round)
    # Publications may be sparse, so the first one can come long after the first round.
    published = None if first is None else first.event.policy_version
    return published if published is not None and published <= max(first_round, newest) else oldest


def _supersede(island: _IslandState, is_replaced: Callable[[RoundKey, _RoundMarks], bool]) -> None:
    for key, each in list(island.rounds.items()):
        for marks in each:
            marks.superseded = is_replaced(key, marks)
        island.rounds[key] = [marks for marks in each if not marks.superseded]
        if not island.rounds[key]:
            del island.rounds[key]
