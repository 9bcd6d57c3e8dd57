"""An island's attempts, and what is current after all of them."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from pathlib import PurePath
from typing import NamedTuple

from rl_gate.evidence.marks import Mark
from rl_gate_tape.events import Checkpoint, Flaw, Publication, RoundEnd, RunEnd, RunStart, Tally

_SCHEME = re.compile(r"([^:]++):[0-9a-fA-F]+")


class RoundKey(NamedTuple):
    eval: bool
    number: int


class RoundClaims(NamedTuple):
    """What the engine said of a round: the header of the attempt that wrote it, and its counts."""

    header: RunStart
    counts: tuple[Mark[RoundEnd | Tally], ...]


class Takeover(NamedTuple):
    """How an attempt that trained took over from earlier ones."""

    version: int
    is_fresh: bool
    redoes_completed: bool  # whether it superseded training of an attempt that had ended well
    is_unproven: bool  # whether it superseded training with no hash to show which weights it loaded


class StartAndEnds:
    """What an attempt's rl_run_start and rl_run_end say."""

    start: Mark[RunStart] | None
    ends: Sequence[Mark[RunEnd]]

    @property
    def header(self) -> RunStart:
        return RunStart() if self.start is None else self.start.event

    @property
    def completed(self) -> bool:
        return bool(self.ends) and all(mark.event.status == "completed" for mark in self.ends)


@dataclass(frozen=True, eq=False)
class Attempt(StartAndEnds):
    start: Mark[RunStart] | None
    ends: tuple[Mark[RunEnd], ...]
    takeover: Takeover | None  # None for an island's first attempt, and for one that did not train
    trained: bool
    loaded: int | None  # the version that it says it began with
    evaluated: bool


class Resume(NamedTuple):
    """Where an attempt took over from the ones before it."""

    version: int
    first_round: int | None  # None if the attempt did not train
    # The new attempt's first publication, and the one of that version that it should repeat.
    repeated: tuple[Mark[Publication], Mark[Publication]] | None
    position: int
    reached: int | None  # the newest version that the training before it can have saved


@dataclass(frozen=True)
class Island:
    id: int
    attempts: tuple[Attempt, ...]  # in the order in which they ran
    last_trained: Attempt
    publications: Mapping[int, Mark[Publication]]  # by version, oldest first
    checkpoints: tuple[Mark[Checkpoint], ...]
    rounds: Mapping[RoundKey, RoundClaims]
    resumes: tuple[Resume, ...]
    doubts: tuple[Mark[Flaw], ...]  # about that order, and about whether they are one run
    # A publication, and an earlier one that gave its version other weights. Those of a resume are in `resumes`.
    contradictions: tuple[tuple[Mark[Publication], Mark[Publication]], ...]
    origins: Mapping[int, int]  # for a version that went back to an earlier one's weights: that one

    def attempt_at(self, position: int) -> Attempt:
        """The one that wrote this line."""
        starts, attempts = self._by_position
        return attempts[max(bisect_right(starts, position) - 1, 0)]

    @cached_property
    def _by_position(self) -> tuple[list[int], list[Attempt]]:
        attempts = sorted(self.attempts, key=lambda each: each.start.position if each.start else -1)
        return [each.start.position if each.start else -1 for each in attempts], attempts

    @property
    def header(self) -> RunStart:
        return self.last_trained.header


def has_default_id(start: RunStart, file: str) -> bool:
    """Whether its run id may be one that nobody chose. Release 0.1 took the file's name, and left no sign of it."""
    if start.tape_id:
        return bool(start.default_run_id)
    name = PurePath(re.sub(r"\.(gz|zst|zstd)$", "", file)).stem
    return start.run_id in (None, "run") or (start.sealed and start.run_id == name)


def same_weights(one: Publication, other: Publication) -> bool | None:
    """None if the hashes cannot be compared."""
    if not one.weights_hash or not other.weights_hash or _scheme(one.weights_hash) != _scheme(other.weights_hash):
        return None
    return one.weights_hash == other.weights_hash


def origins_of(published: Iterable[Publication]) -> dict[int, int]:
    """A version is its weights, so one that went back to an earlier one's stands on that version's evidence.

    Weights that only stood still, or that went back to those before training, are for the checks to report.
    """
    first_seen: dict[str | None, int | None] = {}
    origins: dict[int, int] = {}
    hashed = (each for each in published if each.weights_hash and each.finite is not False)
    for weights, alike in groupby(hashed, lambda each: each.weights_hash):
        versions = [each.policy_version for each in alike]
        if weights not in first_seen:
            first_seen[weights] = versions[-1] if first_seen else None
        elif (origin := first_seen[weights]) is not None:
            origins |= dict.fromkeys(versions, origin)
    return origins


def _scheme(weights_hash: str) -> str:
    return found[1] if (found := _SCHEME.fullmatch(weights_hash)) else ""
