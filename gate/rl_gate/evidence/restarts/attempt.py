"""All that one attempt wrote, before it is known what later attempts superseded."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from rl_gate.evidence.islands import RoundKey, StartAndEnds
from rl_gate.evidence.marks import Mark
from rl_gate_tape.events import Checkpoint, Publication, RoundEnd, RunEnd, RunStart, Tally


@dataclass(eq=False)
class RoundMarks:
    """What one attempt wrote for one round, apart from the samples themselves."""

    attempt: "AttemptLog"
    key: RoundKey
    counts: list[Mark[RoundEnd | Tally]] = field(default_factory=list)
    # The oldest and newest version of its samples, and their rows. Known only in a run that was restarted.
    versions: tuple[int, int] | None = None
    rows: range = range(0)
    last_position: int = 0
    superseded: bool = False


@dataclass(eq=False)
class AttemptLog(StartAndEnds):
    """The cached properties are for use once all marks and samples are in."""

    start: Mark[RunStart] | None = None
    marks: list[Mark[Any]] = field(default_factory=list)
    ends: list[Mark[RunEnd]] = field(default_factory=list)
    publications: list[Mark[Publication]] = field(default_factory=list)
    checkpoints: list[Mark[Checkpoint]] = field(default_factory=list)
    rounds: dict[RoundKey, RoundMarks] = field(default_factory=dict)

    def round(self, key: RoundKey) -> RoundMarks:
        if key not in self.rounds:
            self.rounds[key] = RoundMarks(self, key)
        return self.rounds[key]

    def add(self, mark: Mark[Any]) -> None:
        event = mark.event
        self.marks.append(mark)
        if isinstance(event, RoundEnd | Tally):
            marks = self.round(RoundKey(isinstance(event, RoundEnd) and event.split == "eval", event.round))
            marks.counts.append(mark)
            marks.last_position = mark.position
        else:
            lists: dict[type, list[Mark[Any]]] = {
                RunEnd: self.ends,
                Publication: self.publications,
                Checkpoint: self.checkpoints,
            }
            lists[type(event)].append(mark)

    @property
    def position(self) -> int:
        return self.start.position if self.start else self.last_position

    @cached_property
    def last_position(self) -> int:
        marks = [*([self.start] if self.start else []), *self.marks[-1:]]
        return max([mark.position for mark in marks] + [each.last_position for each in self.rounds.values()])

    @cached_property
    def first_round(self) -> int | None:
        """None if it did not train."""
        return min((key.number for key in self.rounds if not key.eval), default=None)

    @property
    def trained(self) -> bool:
        return self.first_round is not None

    @cached_property
    def first_publication(self) -> Mark[Publication] | None:
        return min(self.publications, key=lambda mark: mark.event.policy_version, default=None)

    @property
    def loaded(self) -> int | None:
        """The version that it says it began with."""
        first = self.first_publication and self.first_publication.event.policy_version
        return first if self.header.resumed_from is None else self.header.resumed_from

    @cached_property
    def first_version(self) -> int:
        """The version that an attempt which trained went on from."""
        if self.header.resumed_from is not None:
            return self.header.resumed_from
        number = self.first_round or 0
        oldest, newest = self.rounds[RoundKey(False, number)].versions or (number, number)
        # Publications may be sparse, so the first one can come long after the first round.
        published = self.first_publication and self.first_publication.event.policy_version
        return published if published is not None and published <= max(number, newest) else oldest

    @cached_property
    def last_version(self) -> int:
        """The newest version that an attempt which trained may have saved."""
        versions = [mark.event.policy_version for mark in self.publications]
        versions += [mark.event.policy_version for mark in self.checkpoints]
        for key, marks in self.rounds.items():
            is_trained_on = not key.eval and bool(marks.counts or not self.publications)
            versions.append((marks.versions[1] if marks.versions else key.number) + is_trained_on)
        return max(versions)

    @cached_property
    def times(self) -> tuple[float, float] | None:
        """The first and last that it records."""
        events = [self.header, *(mark.event for mark in self.marks)]
        known = [at for event in events if (at := getattr(event, "time_unix", None)) is not None and math.isfinite(at)]
        return (known[0], max(known)) if known else None
