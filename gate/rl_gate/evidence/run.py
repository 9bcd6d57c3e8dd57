"""Evidence: everything that the checks may know about a run. Building it is the last step that they depend on."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from rl_gate.evidence.admission import Locator, admit
from rl_gate.evidence.attempts import Island, replay
from rl_gate.evidence.cohort import SAMPLE_KEY, Cohort
from rl_gate.evidence.rounds import Round, collect_rounds
from rl_gate.evidence.sources import Scanned
from rl_gate.evidence.summary import Mark, Problem
from rl_gate.evidence.table import NONE, Array, Table
from rl_gate.evidence.weights import Offered, Weights
from rl_gate.verdict import Completeness, Source
from rl_gate_tape.events import Checkpoint, Publication, RunStart


@dataclass
class Baseline:
    evidence: "Evidence"
    failed_checks: list[str]


@dataclass
class Evidence:
    sources: list[Source]
    locator: Locator
    bad_lines: Table
    problems: list[Problem]
    sealed: bool
    islands: dict[int, Island]
    rounds: list[Round]
    everything: Cohort  # every current sample, once
    repeats: Table  # further lines with the key and outcome of an earlier one
    conflicts: Table  # further lines with the key of an earlier one, and another outcome
    success_threshold: float | None
    notes: list[str] = field(default_factory=list)
    before: Weights | None = None
    after: Weights | None = None
    checkpoint: Offered | None = None
    baseline: Baseline | None = None

    @cached_property
    def starts(self) -> list[Mark[RunStart]]:
        marks = (attempt.start for island in self.islands.values() for attempt in island.attempts)
        return sorted(filter(None, marks), key=lambda mark: mark.position)

    @property
    def run_id(self) -> str | None:
        return next((mark.event.run_id for mark in self.starts if mark.event.run_id is not None), None)

    @cached_property
    def header(self) -> RunStart:
        """The first island's, for what describes the run as a whole."""
        return next((island.header for island in self.islands.values() if island.last_trained.start), RunStart())

    @cached_property
    def completeness(self) -> Completeness:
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
    def last_version(self) -> int | None:
        versions = [version for island in self.islands.values() for version in island.publications]
        versions += [mark.event.policy_version for island in self.islands.values() for mark in island.checkpoints]
        versions += [each.version for each in self.rounds if each.version is not None]
        return max(versions, default=None)

    @cached_property
    def recorded_checkpoint(self) -> Mark[Checkpoint] | None:
        """The newest current record that the offered checkpoint matches."""
        if self.checkpoint is None:
            return None
        marks = (mark for island in self.islands.values() for mark in island.checkpoints)
        matching = [mark for mark in marks if not self.checkpoint.differences(mark.event.files)]
        return max(matching, key=lambda mark: (mark.event.policy_version, mark.position), default=None)

    @cached_property
    def judged_version(self) -> int | None:
        return self.recorded_checkpoint.event.policy_version if self.recorded_checkpoint else self.last_version

    @cached_property
    def trained_rounds(self) -> dict[int, list[Round]]:
        """By island."""
        by_island: dict[int, list[Round]] = {island: [] for island in self.islands}
        for each in self.rounds:
            if each.eval == self.eval_only:
                by_island[each.island].append(each)
        return by_island

    @cached_property
    def judged_rounds(self) -> list[Round]:
        """The training rounds that went into the version being judged."""
        rounds = [each for own in self.trained_rounds.values() for each in own]
        if self.judged_version is None or self.judged_version == self.last_version:
            return rounds
        limit = self.judged_version + self.eval_only
        last_round = {each.island: each.number for each in rounds if each.version is not None and each.version < limit}
        return [
            each
            for each in rounds
            if (each.number <= last_round.get(each.island, -(2**63)) if each.version is None else each.version < limit)
        ]

    @cached_property
    def training(self) -> Cohort:
        """The samples of the judged rounds, scored or not."""
        return self.samples_of(self.judged_rounds)

    @cached_property
    def scored(self) -> Cohort:
        """What statistics use."""
        return self.training.where(is_scored(self.training.samples))

    @cached_property
    def evals(self) -> list[list[Round]]:
        """Each evaluation of the judged version or an earlier one, oldest first, with its islands' rounds together."""
        by_time: dict[tuple[int, int], list[Round]] = {}
        for each in self.rounds:
            if each.eval and each.version is not None and each.version <= (self.judged_version or 0):
                by_time.setdefault((each.version, each.number), []).append(each)
        return [by_time[key] for key in sorted(by_time)]

    @cached_property
    def all_evals(self) -> Cohort:
        return self.samples_of([record for rounds in self.evals for record in rounds])

    def samples_of(self, rounds: Sequence[Round]) -> Cohort:
        if sum(each.samples for each in rounds) == self.everything.size:
            return self.everything
        keep = np.zeros(self.everything.size, bool)
        for each in rounds:
            keep[each.rows] = True
        return self.everything.where(keep)

    def publications(self, island: int) -> list[Mark[Publication]]:
        """Up to the version being judged, oldest first."""
        limit = self.judged_version or 0
        return [mark for version, mark in self.islands[island].publications.items() if version <= limit]

    def name_island(self, island: int) -> str:
        """A prefix for messages, empty in the usual run of one island."""
        return f"island {island}, " if len(self.islands) > 1 else ""

    def name_round(self, island: int, is_eval: bool, number: int) -> str:
        return f"{self.name_island(island)}{'eval ' if is_eval else ''}round {number}"

    def name_group(self, samples: Table, row: int) -> str:
        words = self.name_round(int(samples["island"][row]), bool(samples["eval"][row]), int(samples["round"][row]))
        return words if samples["group"][row] == NONE else f"{words}, group {samples['group'][row]}"

    def name_sample(self, samples: Table, row: int) -> str:
        noun = "episode" if samples["group"][row] == NONE else "sample"
        return f"{self.name_group(samples, row)}, {noun} {samples['index'][row]}"


def is_scored(samples: Table) -> Array:
    scored: Array = (samples["status"] == 0) & ~np.isnan(samples["reward"])
    return scored


def build_evidence(scanned: Sequence[Scanned], success_threshold: float | None = None) -> Evidence:
    admitted = admit(_each_once(scanned))
    samples, islands = replay(admitted.samples, admitted.marks)
    samples, repeats, conflicts = _count_once(samples.sorted_by(*SAMPLE_KEY))
    if success_threshold is not None:
        success, reward = samples["success"], samples["reward"]
        filled = np.where((success == NONE) & ~np.isnan(reward), reward >= success_threshold, success).astype(np.int8)
        samples = Table(samples.size, samples.columns | {"success": filled}, samples.texts)
    everything = Cohort(samples)
    return Evidence(
        sources=[source for each in scanned for source in each.sources],
        locator=admitted.locator,
        bad_lines=admitted.bad_lines,
        problems=admitted.problems,
        sealed=admitted.sealed,
        islands=islands,
        rounds=collect_rounds(everything, Cohort(repeats), islands),
        everything=everything,
        repeats=repeats,
        conflicts=conflicts,
        success_threshold=success_threshold,
    )


def _each_once(scanned: Sequence[Scanned]) -> list[Scanned]:
    """A copy of a file is not a restart of it."""
    distinct: dict[tuple[str, ...], Scanned] = {}
    for each in scanned:
        distinct.setdefault(tuple(source.digest or source.path for source in each.sources), each)
    return list(distinct.values())


def _count_once(samples: Table) -> tuple[Table, Table, Table]:
    is_first = samples.changes(*SAMPLE_KEY)
    if is_first.all():
        return samples, Table(), Table()
    later = np.flatnonzero(~is_first)
    differs = np.zeros(len(later), bool)
    for name in ("reward", "success", "status", "task"):
        this, before = samples[name][later], samples[name][later - 1]
        differs |= (this != before) & ~(np.isnan(this) & np.isnan(before))
    return samples.take(is_first), samples.take(later[~differs]), samples.take(later[differs])
