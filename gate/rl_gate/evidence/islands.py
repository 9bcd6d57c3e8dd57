"""An island's attempts, and what is current after all of them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from rl_gate.evidence.marks import Mark
from rl_gate_tape.dialects import Tally
from rl_gate_tape.events import Checkpoint, Publication, RoundEnd, RunEnd, RunStart

_SCHEME = re.compile(r"([^:]+):[0-9a-fA-F]+")


class RoundKey(NamedTuple):
    eval: bool
    number: int


class RoundClaims(NamedTuple):
    """What the engine said of a round: the header of the attempt that wrote it, and its counts."""

    header: RunStart
    counts: tuple[Mark[RoundEnd | Tally], ...]


@dataclass(frozen=True, eq=False)
class Attempt:
    start: Mark[RunStart] | None
    ends: tuple[Mark[RunEnd], ...]

    @property
    def header(self) -> RunStart:
        return RunStart() if self.start is None else self.start.event


class Resume(NamedTuple):
    """Where an attempt took over from the ones before it."""

    version: int
    first_round: int | None  # None if the attempt did not train
    # The new attempt's first publication, and the one of that version that it should repeat.
    repeated: tuple[Mark[Publication], Mark[Publication]] | None


@dataclass(frozen=True)
class Island:
    id: int
    attempts: tuple[Attempt, ...]
    last_trained: Attempt
    publications: Mapping[int, Mark[Publication]]  # by version, oldest first
    checkpoints: tuple[Mark[Checkpoint], ...]
    rounds: Mapping[RoundKey, RoundClaims]
    resumes: tuple[Resume, ...]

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
