"""One record a round: what was found, beside what the engine declared."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from types import MappingProxyType
from typing import NamedTuple

import msgspec
import numpy as np

from rl_gate.evidence.cohort import MIN_WINDOW_ROUNDS, Cohort
from rl_gate.evidence.columns import NONE
from rl_gate.evidence.islands import Island, RoundClaims
from rl_gate.evidence.marks import Mark
from rl_gate.evidence.table import METRIC, Table
from rl_gate_tape.events import METRICS, RoundEnd, RunStart, Tally

# By an event's key: the name of the series that it gives a value for.
_READINGS = {**{name: name for name in METRICS}, "truncated_share": "truncated", "reward_mean": "reward"}


class Reading(NamedTuple):
    value: float
    position: int


class RoundRecord(msgspec.Struct, frozen=True, gc=False):
    island: int
    eval: bool
    number: int
    position: int
    header: RunStart
    # Its rows and groups in the cohort of all current samples.
    first_row: int = 0
    samples: int = 0
    first_group: int = 0
    groups: int = 0
    grouped: bool = False
    version: int | None = None  # the newest that its samples were drawn from
    oldest_version: int = 0
    lists_trained_only: bool = False
    repeats: tuple[tuple[int, int], ...] = ()  # group and index of each line beyond a key's first
    ends: tuple[Mark[RoundEnd], ...] = ()
    tally: Mark[Tally] | None = None
    readings: Mapping[str, Reading] = MappingProxyType({})
    # By name: all the values of each series of which a log beside the samples has several in this round.
    several: Mapping[str, Sequence[Reading]] = MappingProxyType({})

    @property
    def rows(self) -> slice:
        return slice(self.first_row, self.first_row + self.samples)

    @property
    def declared(self) -> bool:
        """Whether the engine states exactly how many samples it has."""
        counted = self.tally is not None and (self.tally.event.lines, self.tally.event.episodes) != (None, None)
        return bool(self.ends) or (counted and (self.lists_trained_only or not self.samples))

    @property
    def tallied(self) -> bool:
        """By the engine. The means of a log beside the samples vouch for nothing."""
        return self.tally is not None and not (self.samples and self.tally.event.means)

    @property
    def capped(self) -> bool:
        if self.tally is None or not self.lists_trained_only:
            return False
        tally = self.tally.event
        lines = self.samples + len(self.repeats)
        return lines == tally.line_cap and lines < (tally.lines or tally.episodes or 0)

    @property
    def step_skipped(self) -> bool:
        return any(mark.event.step_skipped for mark in self.ends)

    def reading(self, name: str) -> float | None:
        return self.readings[name].value if name in self.readings else None

    def ids_match(self, samples: Table) -> bool | None:
        """Whether its samples' ids give the declared hash. None if there is none to hold them to."""
        if not (self.tally and self.lists_trained_only and (spelling := self.tally.event.id_format)):
            return None
        if not (declared := self.tally.event.ids_sha256):
            return None
        keys = list(zip(*(samples[name][self.rows].tolist() for name in ("group", "index")), strict=True))
        return declared in (_ids_sha256(keys, spelling), _ids_sha256([*keys, *self.repeats], spelling))


def collect_rounds(everything: Cohort, repeats: Table, islands: Mapping[int, Island]) -> tuple[RoundRecord, ...]:
    """Sorted by island, split and number."""
    rounds = _sampled_rounds(everything, islands)
    repeated = defaultdict(list)
    keys = (repeats[name].tolist() for name in ("island", "eval", "round", "group", "index"))
    for island_id, is_eval, number, group, index in zip(*keys, strict=True):
        repeated[island_id, is_eval, number].append((group, index))
    for key, lines in repeated.items():
        rounds[key] = msgspec.structs.replace(rounds[key], repeats=tuple(lines))
    for island in islands.values():
        for (is_eval, number), claims in island.rounds.items():
            key = (island.id, is_eval, number)
            record = rounds.get(key) or RoundRecord(*key, claims.counts[0].position, claims.header)
            rounds[key] = _with_claims(record, claims)
    for key, record in rounds.items():
        if record.eval and record.version is not None and record.version in (origins := islands[record.island].origins):
            rounds[key] = msgspec.structs.replace(record, version=origins[record.version])
    return tuple(rounds[key] for key in sorted(rounds))


def empty_rounds(trained: Sequence[RoundRecord]) -> list[RoundRecord]:
    """Those of an island's training rounds that have no sample, if that shows that its data or its sampler ran out.

    A filter can empty a round of groups now and then, and an episode can last for many rounds.
    """
    empty = [each for each in trained if not each.samples]
    stretches = [len(list(own)) for is_empty, own in groupby(trained, lambda each: not each.samples) if is_empty]
    if not empty or len(empty) == len(trained):
        return []
    at_the_end = stretches.pop() if empty[-1] is trained[-1] else 0
    if any(each.grouped for each in trained):
        return empty if at_the_end or len(empty) > max(1, len(trained) // 10) else []
    return empty[-at_the_end:] if at_the_end > max(MIN_WINDOW_ROUNDS, len(trained) // 10, *stretches) else []


def _sampled_rounds(everything: Cohort, islands: Mapping[int, Island]) -> dict[tuple[int, bool, int], RoundRecord]:
    if not everything.size:
        return {}
    samples, starts = everything.samples, everything.round_starts
    first_groups = np.searchsorted(everything.group_starts, starts)
    sizes = np.diff(starts, append=samples.size)
    columns = (
        *(samples[name][starts] for name in ("island", "eval", "round", "position")),
        starts,
        sizes,
        first_groups,
        np.diff(first_groups, append=len(everything.group_starts)),
        samples["group"][starts + sizes - 1] != NONE,
        np.maximum.reduceat(samples["version"], starts),
        np.minimum.reduceat(samples["version"], starts),
        samples["trained_only"][starts],
    )
    headers = {island.id: island.header for island in islands.values()}
    return {
        (island, is_eval, number): RoundRecord(island, is_eval, number, position, headers[island], *found)
        for island, is_eval, number, position, *found in zip(*(each.tolist() for each in columns), strict=True)
    }


def _with_claims(record: RoundRecord, claims: RoundClaims) -> RoundRecord:
    ends = tuple(Mark(mark.position, mark.event) for mark in claims.counts if isinstance(mark.event, RoundEnd))
    tallies = [Mark(mark.position, mark.event) for mark in claims.counts if isinstance(mark.event, Tally)]
    if record.samples and tallies:
        every = defaultdict(list)
        for mark in tallies:
            for name, value in (mark.event.means or {}).items():
                every[name].append(Reading(float(value), mark.position))
        record = msgspec.structs.replace(record, several={name: own for name, own in every.items() if len(own) > 1})
    return msgspec.structs.replace(
        record, header=claims.header, ends=ends, tally=_added_up(tallies), readings=_readings(claims.counts)
    )


def _added_up(tallies: Sequence[Mark[Tally]]) -> Mark[Tally] | None:
    if not tallies:
        return None
    if len(tallies) == 1:
        return tallies[0]
    fields = (msgspec.structs.asdict(mark.event).items() for mark in tallies)
    said = {name: value for each in fields for name, value in each if value is not None}
    return Mark(tallies[0].position, Tally(**said))


def _readings(counts: Iterable[Mark[RoundEnd | Tally]]) -> Mapping[str, Reading]:
    readings: dict[str, Reading] = {}
    for position, event, *_ in counts:
        given = {name: getattr(event, key, None) for key, name in _READINGS.items()}
        given |= {METRIC + name: value for name, value in (getattr(event, "metrics", None) or {}).items()}
        given |= getattr(event, "means", None) or {}
        for name, value in given.items():
            # A later reading never hides one that was not finite.
            if value is not None and (name not in readings or math.isfinite(readings[name].value)):
                readings[name] = Reading(float(value), position)
    return MappingProxyType(readings)


def _ids_sha256(keys: Iterable[tuple[int, int]], spelling: str) -> str:
    ids = sorted(spelling.format(group=group, index=index) for group, index in keys)
    return hashlib.sha256("\n".join(ids).encode()).hexdigest()
