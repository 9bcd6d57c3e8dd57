"""Replay each island's attempts, to find what is current and what a restart superseded."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from rl_gate.evidence.summary import Mark
from rl_gate.evidence.table import Table, narrow
from rl_gate_tape.dialects import Tally
from rl_gate_tape.events import Checkpoint, Publication, RoundEnd, RunEnd, RunStart

_SCHEME = re.compile(r"([^:]+):[0-9a-fA-F]+")


class RoundKey(NamedTuple):
    eval: bool
    number: int


@dataclass
class RoundMarks:
    """What one attempt wrote for one round, apart from the samples themselves."""

    attempt: "Attempt"
    counts: list[Mark[RoundEnd | Tally]] = field(default_factory=list)
    # The oldest and newest version of its samples. Known only on an island that was restarted.
    versions: tuple[int, int] | None = None
    superseded: bool = False


@dataclass(eq=False)
class Attempt:
    start: Mark[RunStart] | None = None
    ends: list[Mark[RunEnd]] = field(default_factory=list)
    publications: list[Mark[Publication]] = field(default_factory=list)
    checkpoints: list[Mark[Checkpoint]] = field(default_factory=list)
    rounds: dict[RoundKey, RoundMarks] = field(default_factory=dict)

    @property
    def header(self) -> RunStart:
        return RunStart() if self.start is None else self.start.event

    def round(self, key: RoundKey) -> RoundMarks:
        if key not in self.rounds:
            self.rounds[key] = RoundMarks(self)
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


class Restart(NamedTuple):
    version: int
    first_round: int | None  # None if the attempt did not train
    # The new attempt's first publication, and the one of that version that it should repeat.
    repeated: tuple[Mark[Publication], Mark[Publication]] | None


@dataclass
class Island:
    id: int
    attempts: list[Attempt]
    last_trained: Attempt
    publications: dict[int, Mark[Publication]] = field(default_factory=dict)
    checkpoints: list[Mark[Checkpoint]] = field(default_factory=list)
    rounds: dict[RoundKey, list[RoundMarks]] = field(default_factory=dict)
    restarts: list[Restart] = field(default_factory=list)

    @property
    def header(self) -> RunStart:
        return self.last_trained.header


def same_weights(one: Publication, other: Publication) -> bool | None:
    """None if the hashes cannot be compared."""
    if not one.weights_hash or not other.weights_hash or _scheme(one.weights_hash) != _scheme(other.weights_hash):
        return None
    return one.weights_hash == other.weights_hash


def _scheme(weights_hash: str) -> str:
    return found[1] if (found := _SCHEME.fullmatch(weights_hash)) else ""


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
    islands = {island: _replay_island(island, each) for island, each in attempts.items()}
    current = np.repeat(np.array([not each.superseded for each in rounds], bool), sizes)
    return samples.where(current), islands


def _split_into_attempts(marks: list[Mark[Any]]) -> list[Attempt]:
    attempts = [Attempt()]
    for mark in marks:
        if not isinstance(mark.event, RunStart):
            attempts[-1].add(mark)
        elif attempts[-1].start is None and not _follows_an_attempt(attempts[-1], mark.event):
            attempts[-1].start = mark
        else:
            attempts.append(Attempt(mark))
    return attempts


def _follows_an_attempt(before: Attempt, start: RunStart) -> bool:
    """Whether the lines before the first start are an attempt whose own start is lost, as in a rotated log."""
    is_restart = start.resumed_from is not None or start.run_id is None
    return bool(before.ends or (is_restart and (before.rounds or before.publications)))


def _assign_samples(samples: Table, attempts: dict[int, list[Attempt]]) -> tuple[Table, list[RoundMarks], list[int]]:
    """Sort the samples by attempt and round, and tell each round which versions it was drawn from."""
    numbers = np.zeros(samples.size, np.int32)
    for island, each in attempts.items():
        starts = [attempt.start.position for attempt in each[1:] if attempt.start]
        rows = (
            samples["island"].astype(np.int64) == island if "island" in samples else np.full(samples.size, not island)
        )
        numbers[rows] = np.searchsorted(starts, samples["position"][rows])
    key = ("island", "attempt", "eval", "round")
    samples = Table(samples.size, samples.columns | {"attempt": narrow(numbers)}, samples.texts).sorted_by(*key)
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


def _replay_island(island_id: int, attempts: list[Attempt]) -> Island:
    island = Island(island_id, attempts, attempts[0])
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
    island.publications = dict(sorted(island.publications.items()))
    return island


def _restart(island: Island, attempt: Attempt, originals: dict[int, Mark[Publication]]) -> None:
    first_round = min((key.number for key in attempt.rounds if not key.eval), default=None)
    first = min(attempt.publications, key=lambda mark: mark.event.policy_version, default=None)
    if first_round is None:
        # An eval that was cut short can be run again, as nothing else could ever complete it.
        _supersede(island, lambda key, marks: key in attempt.rounds and not marks.counts)
        if first is not None and (original := originals.get(first.event.policy_version)):
            island.restarts.append(Restart(first.event.policy_version, None, (first, original)))
        return
    island.last_trained = attempt
    version = _resumed_version(attempt, first_round, first)
    trained = {key.number: each for key, each in island.rounds.items() if not key.eval}
    earlier_versions = [marks.versions[0] for each in trained.values() for marks in each if marks.versions]
    is_fresh = version <= min([*island.publications, *earlier_versions] or list(trained), default=version)
    # Samples can lag behind the weights, so a redone round goes whatever its version. But a counter that began
    # again from the start says nothing of what is redone.
    redone_from = first_round if first_round > min(trained, default=first_round) else None

    def is_replaced(key: RoundKey, marks: RoundMarks) -> bool:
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
    island.restarts = [restart for restart in island.restarts if restart.version < version]
    island.restarts.append(Restart(version, first_round, (first, original) if first and original else None))


def _resumed_version(attempt: Attempt, first_round: int, first: Mark[Publication] | None) -> int:
    if attempt.header.resumed_from is not None:
        return attempt.header.resumed_from
    oldest, newest = attempt.rounds[RoundKey(False, first_round)].versions or (first_round, first_round)
    # Publications may be sparse, so the first one can come long after the first round.
    published = None if first is None else first.event.policy_version
    return published if published is not None and published <= max(first_round, newest) else oldest


def _supersede(island: Island, is_replaced: Callable[[RoundKey, RoundMarks], bool]) -> None:
    for key, each in list(island.rounds.items()):
        for marks in each:
            marks.superseded = is_replaced(key, marks)
        island.rounds[key] = [marks for marks in each if not marks.superseded]
        if not island.rounds[key]:
            del island.rounds[key]
