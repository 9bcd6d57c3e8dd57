"""One record a round: what was found, beside what the engine declared."""

import math
from dataclasses import dataclass, field

import msgspec
import numpy as np

from rl_gate.evidence.attempts import Island
from rl_gate.evidence.cohort import Cohort
from rl_gate.evidence.summary import Mark
from rl_gate.evidence.table import NONE
from rl_gate_adapters.formats.yeto import sample_ids_sha256
from rl_gate_tape.dialects import Tally
from rl_gate_tape.events import METRICS, RoundEnd, RunStart

_READINGS = (*METRICS, "truncated_share")


@dataclass(slots=True)
class Round:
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
    repeats: list[tuple[int, int]] = field(default_factory=list)  # group and index of each line beyond a key's first
    lists_trained_only: bool = False
    ends: list[Mark[RoundEnd]] = field(default_factory=list)
    tally: Mark[Tally] | None = None
    ids_match: bool | None = None
    metrics: dict[str, tuple[float, int]] = field(default_factory=dict)  # name to value and position
    step_skipped: bool = False

    @property
    def rows(self) -> slice:
        return slice(self.first_row, self.first_row + self.samples)

    @property
    def declared(self) -> bool:
        """Whether the engine states exactly how many samples it has."""
        counted = self.tally is not None and (self.tally.event.lines, self.tally.event.episodes) != (None, None)
        return bool(self.ends) or (counted and (self.lists_trained_only or not self.samples))

    @property
    def capped(self) -> bool:
        if self.tally is None or not self.lists_trained_only:
            return False
        tally = self.tally.event
        lines = self.samples + len(self.repeats)
        return lines == tally.line_cap and lines < (tally.lines or tally.episodes or 0)

    def metric(self, name: str) -> float | None:
        return self.metrics[name][0] if name in self.metrics else None


def collect_rounds(everything: Cohort, repeats: Cohort, islands: dict[int, Island]) -> list[Round]:
    """Sorted by island, split and number."""
    rounds = _sampled_rounds(everything, islands)
    keys = (repeats.samples[name].tolist() for name in ("island", "eval", "round", "group", "index"))
    for island_id, is_eval, number, group, index in zip(*keys, strict=True):
        rounds[island_id, is_eval, number].repeats.append((group, index))
    for island in islands.values():
        for key, each in island.rounds.items():
            counts = [mark for marks in each for mark in marks.counts]
            header = each[-1].attempt.header
            if (island.id, *key) not in rounds:
                rounds[island.id, *key] = Round(island.id, *key, counts[0].position, header)
            record = rounds[island.id, *key]
            record.header = header
            for mark in counts:
                _add_count(record, mark)
            if record.tally and record.tally.event.ids_sha256 and record.lists_trained_only:
                record.ids_match = _ids_match(record, everything, record.tally.event.ids_sha256)
    return [rounds[key] for key in sorted(rounds)]


def _sampled_rounds(everything: Cohort, islands: dict[int, Island]) -> dict[tuple[int, bool, int], Round]:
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
        samples["trained_only"][starts],
    )
    headers = {island.id: island.header for island in islands.values()}
    rounds = {}
    for island, is_eval, number, position, *found, trained_only in zip(
        *(each.tolist() for each in columns), strict=True
    ):
        rounds[island, is_eval, number] = record = Round(island, is_eval, number, position, headers[island], *found)
        record.lists_trained_only = trained_only
    return rounds


def _add_count(record: Round, mark: Mark[RoundEnd | Tally]) -> None:
    event = mark.event
    if isinstance(event, RoundEnd):
        record.ends.append(Mark(mark.position, event))
        record.step_skipped |= event.step_skipped
    elif record.tally is None:
        record.tally = Mark(mark.position, event)
    else:
        said = {name: value for name, value in msgspec.structs.asdict(event).items() if value is not None}
        record.tally = Mark(record.tally.position, msgspec.structs.replace(record.tally.event, **said))
    for name in _READINGS:
        # A later reading never hides one that was not finite.
        if (value := getattr(event, name, None)) is not None and math.isfinite(record.metric(name) or 0):
            record.metrics[name] = float(value), mark.position


def _ids_match(record: Round, everything: Cohort, declared: str) -> bool:
    groups, indices = (everything.samples[name][record.rows].tolist() for name in ("group", "index"))
    keys = list(zip(groups, indices, strict=True))
    return declared in (sample_ids_sha256(keys), sample_ids_sha256(keys + record.repeats))
