"""Evidence: all that one scan says about a run, whichever of its versions is judged."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from types import MappingProxyType
from typing import Any, TypeVar

from rl_gate.evidence.answers import ReadAnswers
from rl_gate.evidence.averages import roles_of_means
from rl_gate.evidence.cohort import Cohort
from rl_gate.evidence.columns import NONE
from rl_gate.evidence.evaluations import Evaluation
from rl_gate.evidence.islands import Island
from rl_gate.evidence.marks import Locator, Mark
from rl_gate.evidence.parts import PartRole, part_roles
from rl_gate.evidence.rounds import RoundRecord
from rl_gate.evidence.series import EVAL, RoundSeries
from rl_gate.evidence.slices import Slice
from rl_gate.evidence.table import Table
from rl_gate.verdict import Completeness, Source
from rl_gate_tape.events import Checkpoint, Flaw, LogDescription, RunStart

Derived = TypeVar("Derived")
WITHOUT_THE_TABLE = "To judge the log alone, name only the log's files, or give the log's --format."


@dataclass(frozen=True, eq=False)
class Evidence:
    sources: tuple[Source, ...]
    locator: Locator
    bad_lines: Table
    flaws: tuple[Mark[Flaw], ...]
    seal_flaws: tuple[Mark[Flaw], ...]
    sealed: bool
    islands: Mapping[int, Island]
    rounds: tuple[RoundRecord, ...]
    everything: Cohort  # every current sample, once
    repeats: Table  # further lines with the key and outcome of an earlier one
    conflicts: Table  # further lines with the key of an earlier one, and another outcome
    success_threshold: float | None
    notes: tuple[str, ...]
    read_answers: ReadAnswers
    log: LogDescription | None = None
    # Beside a log of averages: the answers that its trainer logged. They can fail the run, and pass nothing.
    examples: "Evidence | None" = None
    _derived: dict[object, Any] = field(default_factory=dict, init=False)

    def derived(self, compute: Callable[["Evidence"], Derived]) -> Derived:
        """A pure function of the whole run, computed once for all the versions that are judged."""
        if compute not in self._derived:
            self._derived[compute] = compute(self)
        result: Derived = self._derived[compute]
        return result

    @cached_property
    def starts(self) -> tuple[Mark[RunStart], ...]:
        marks = (attempt.start for island in self.islands.values() for attempt in island.attempts)
        return tuple(sorted(filter(None, marks), key=lambda mark: mark.position))

    @property
    def doubts(self) -> list[Mark[Flaw]]:
        """On whether the files are one run, in a known order."""
        return [mark for island in self.islands.values() for mark in island.doubts]

    @property
    def run_id(self) -> str | None:
        return next((mark.event.run_id for mark in self.starts if mark.event.run_id is not None), None)

    @cached_property
    def header(self) -> RunStart:
        """The first island's, for what describes the run as a whole."""
        return next((island.header for island in self.islands.values() if island.last_trained.start), RunStart())

    @property
    def averages(self) -> LogDescription | None:
        """Set if the run is known only by the averages of its steps."""
        return None if self.everything.size else self.log

    @property
    def table(self) -> LogDescription | None:
        """Set if the samples come from a table, which declares no counts and may be a selection."""
        return self.log if self.everything.size and self.header.imported_from == "table" else None

    @cached_property
    def completeness(self) -> Completeness:
        if self.averages or self.table:
            return "metrics"
        ended = bool(self.islands) and all(island.attempts[-1].ends for island in self.islands.values())
        if not ended or self.header.imported_from:
            return "inferred"
        if self.sealed:
            return "sealed"
        return (
            "declared" if self.rounds and all(each.declared and not each.capped for each in self.rounds) else "inferred"
        )

    @cached_property
    def eval_only(self) -> bool:
        """Such a source is judged on its eval samples, as if they had been trained on."""
        return bool(self.everything.size) and all(each.eval for each in self.rounds)

    @cached_property
    def checkpoints(self) -> tuple[Mark[Checkpoint], ...]:
        """The current ones, oldest first."""
        marks = (mark for island in self.islands.values() for mark in island.checkpoints)
        return tuple(sorted(marks, key=lambda mark: (mark.event.policy_version, mark.position)))

    @cached_property
    def checkpoint_paths(self) -> Mapping[int, str | None]:
        """By position: where a checkpoint is. None if the tape does not say, or other files were saved there since."""
        in_order = sorted(self.checkpoints, key=lambda mark: mark.position)
        latest: dict[tuple[object, str | None], Mapping[str, str]] = {}
        for event in (mark.event for mark in in_order):
            latest[event.island_id, event.path] = event.files
            folder, _, name = (event.path or "").rpartition("/")
            if name in event.files and (around := (event.island_id, folder)) in latest:
                latest[around] = {**latest[around], **event.files}  # A file was added to a folder.
        return MappingProxyType(
            {at: each.path if latest[each.island_id, each.path] == each.files else None for at, each, *_ in in_order}
        )

    @cached_property
    def last_version(self) -> int | None:
        versions = [version for island in self.islands.values() for version in island.publications]
        versions += [mark.event.policy_version for mark in self.checkpoints]
        versions += [each.version for each in self.rounds if each.version is not None]
        if self.averages:
            versions += [each.number for each in self.rounds if "reward" in each.readings or EVAL in each.readings]
        return max(versions, default=None)

    @cached_property
    def final_version(self) -> int | None:
        """The one whose weights the run ended with: the last, unless that went back to an earlier one's."""
        if (last := self.last_version) is None:
            return None
        ending = (island.origins.get(last, last) for island in self.islands.values() if last in island.publications)
        return max(ending, default=last)

    @cached_property
    def trained_rounds(self) -> Mapping[int, Sequence[RoundRecord]]:
        """By island."""
        by_island: dict[int, list[RoundRecord]] = {island: [] for island in self.islands}
        for each in self.rounds:
            if each.eval == self.eval_only:
                by_island[each.island].append(each)
        return MappingProxyType({island: tuple(rounds) for island, rounds in by_island.items()})

    @cached_property
    def whole(self) -> Slice:
        by_time: dict[tuple[int, int], list[RoundRecord]] = {}
        for each in self.rounds:
            if each.eval and each.version is not None:
                by_time.setdefault((each.version, each.number), []).append(each)
        evals = tuple(Evaluation(key[0], own[0].position, self.samples_of(own)) for key, own in sorted(by_time.items()))
        training = self.samples_of([each for rounds in self.trained_rounds.values() for each in rounds])
        return Slice(training, evals, self.trained_rounds)

    @property
    def training(self) -> Cohort:
        """The samples of every training round, scored or not."""
        return self.whole.training

    @property
    def scored(self) -> Cohort:
        return self.whole.scored

    @property
    def series(self) -> RoundSeries:
        return self.whole.series

    @cached_property
    def part_roles(self) -> Mapping[str, PartRole]:
        return roles_of_means(self.series) if self.averages else part_roles(self.scored.samples)

    @property
    def evals(self) -> Sequence[Evaluation]:
        """Oldest first, each with its islands' rounds together."""
        return self.whole.evals

    def samples_of(self, rounds: Sequence[RoundRecord]) -> Cohort:
        if sum(each.samples for each in rounds) == self.everything.size:
            return self.everything
        spans: list[tuple[int, int]] = []
        for each in rounds:
            follows_on = spans and spans[-1][1] == each.first_group
            if each.groups:
                spans.append((spans.pop()[0] if follows_on else each.first_group, each.first_group + each.groups))
        return self.everything.of_spans(spans)

    def name_island(self, island: int | None) -> str:
        """A prefix for messages, empty in the usual run of one island."""
        return f"island {island}, " if island is not None and len(self.islands) > 1 else ""

    def name_round(self, island: int, is_eval: bool, number: int) -> str:
        return f"{self.name_island(island)}{'eval ' if is_eval else ''}round {number}"

    def name_group(self, samples: Table, row: int) -> str:
        words = self.name_round(int(samples["island"][row]), bool(samples["eval"][row]), int(samples["round"][row]))
        return words if samples["group"][row] == NONE else f"{words}, group {samples['group'][row]}"

    def name_sample(self, samples: Table, row: int) -> str:
        noun = "episode" if samples["group"][row] == NONE else "sample"
        return f"{self.name_group(samples, row)}, {noun} {samples['index'][row]}"
