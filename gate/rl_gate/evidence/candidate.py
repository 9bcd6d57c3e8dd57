"""The version being judged: a view of the Evidence, with the files offered for it. One scan serves any number."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from rl_gate.evidence.audit import Audit
from rl_gate.evidence.benchmarks import Benchmarked
from rl_gate.evidence.cohort import Cohort, is_scored
from rl_gate.evidence.evaluations import Evaluation, Scores
from rl_gate.evidence.examples import examples_near, examples_of
from rl_gate.evidence.marks import Mark
from rl_gate.evidence.rounds import RoundRecord
from rl_gate.evidence.run import Evidence
from rl_gate.evidence.series import EVAL, Curve
from rl_gate.evidence.slices import Slice
from rl_gate.evidence.weights import Offered, Weights
from rl_gate.verdict import Finding, SampleKey
from rl_gate_tape.events import Checkpoint, Publication


class Baseline(NamedTuple):
    candidate: "Candidate"
    failed_checks: Sequence[str]


@dataclass(frozen=True, eq=False)
class Candidate:
    run: Evidence
    checkpoint: Offered | None = None
    before: Weights | None = None
    after: Weights | None = None
    baseline: Baseline | None = None
    # Samples of the same run that come with no history, such as a queue of groups. They must pass too.
    loose_samples: "Candidate | None" = None
    # Evidence that only stands beside the judged run is not held to what describes that run, such as its length.
    is_secondary: bool = False
    # For one of several versions that the best is picked from: its own record, and how many there are.
    record: Mark[Checkpoint] | None = None
    rivals: int = 1
    audits: Sequence[Audit] = ()  # oldest first
    benchmarks: Sequence[Benchmarked] = ()  # oldest first
    is_repeat: bool = False  # a server's own verdict, for which nobody gave its inputs anew
    name: str | None = None  # on a server
    # By version, check and topic, what a server remembers of earlier verdicts.
    failures: Mapping[int | None, Mapping[str, Mapping[str, str]]] = field(default_factory=dict)
    broken_digests: frozenset[str] = frozenset()  # checkpoints whose weights a server was told are broken
    # For the same version seen through a slice of its run: that slice, and the Candidate that sees all of it.
    narrowed: "tuple[Slice, Candidate] | None" = None
    family: int = 1  # how many slices are judged side by side, and share one error rate
    outcomes: dict[object, Any] = field(default_factory=dict, init=False)  # the runner's: what each rule has found

    @property
    def slice(self) -> Slice:
        """What its samples, curves and evals are taken from."""
        return self.narrowed[0] if self.narrowed else self.run.whole

    @property
    def whole(self) -> "Candidate":
        return self.narrowed[1] if self.narrowed else self

    @property
    def domain(self) -> str | None:
        return self.slice.domain

    @cached_property
    def domains(self) -> Mapping[str, "Candidate"]:
        """This version as each domain sees it."""
        slices = self.slice.domains
        family = max(sum(each.can_be_judged for each in slices.values()), 1)
        return {name: replace(self, narrowed=(each, self), family=family) for name, each in slices.items()}

    @cached_property
    def islands(self) -> Sequence["Candidate"]:
        """This version as each island sees it."""
        return [self if it is self.slice else replace(self, narrowed=(it, self.whole)) for it in self.slice.islands]

    @property
    def with_islands(self) -> Sequence["Candidate"]:
        """All islands together, and each if there are several."""
        return [self, *(each for each in self.islands if each is not self)]

    def without(self, domains: Collection[str]) -> "Candidate":
        found = self.slice.domains.keys() & domains
        return replace(self, narrowed=(self.slice.without(found), self)) if found else self

    @property
    def repeats_training(self) -> bool:
        """Whether this is a domain that all of training belongs to, so that the whole run's checks cover that."""
        return self.domain is not None and self.slice.training is self.run.training

    @cached_property
    def recorded_checkpoint(self) -> Mark[Checkpoint] | None:
        """The newest current record that the offered checkpoint matches."""
        if self.checkpoint is None or self.record is not None:
            return self.record
        newest_first = reversed(self.run.checkpoints)
        return next((mark for mark in newest_first if not self.checkpoint.differences(mark.event)), None)

    @cached_property
    def version(self) -> int | None:
        if self.narrowed:
            return self.whole.version
        return self.recorded_checkpoint.event.policy_version if self.recorded_checkpoint else self.run.final_version

    def failures_of(self, check_id: str) -> Mapping[str, str]:
        return self.failures.get(self.version, {}).get(check_id, {})

    @property
    def audit(self) -> Audit | None:
        """The newest of this version. One of another version stands in, so that it is refused and not overlooked."""
        own = [each for each in self.audits if each.header.policy_version == self.version]
        return next(reversed(own or self.audits), None)

    @property
    def is_last(self) -> bool:
        return self.version == self.run.last_version

    @cached_property
    def rounds(self) -> Sequence[RoundRecord]:
        """The training rounds that went into this version."""
        if self.narrowed and not self.run.averages:
            return self.whole.rounds
        rounds = tuple(each for own in self.slice.rounds.values() for each in own)
        if self.version is None or self.is_last:
            return rounds
        limit = self.version + self.run.eval_only
        last_round = {each.island: each.number for each in rounds if each.version is not None and each.version < limit}
        return tuple(
            each
            for each in rounds
            if (each.number <= last_round.get(each.island, -(2**63)) if each.version is None else each.version < limit)
        )

    @cached_property
    def training(self) -> Cohort:
        """The samples of those rounds, scored or not."""
        if self.is_last or not self.slice.training.size:
            return self.slice.training
        if self.narrowed is None:
            return self.run.samples_of(self.rounds)
        samples, keep = self.slice.training.samples, np.zeros(self.slice.training.size, bool)
        for island, number in self.whole.last_rounds.items():
            keep |= (samples["island"] == np.int64(island)) & (samples["round"] <= np.int64(number))
        return self.slice.training.where(keep)

    @cached_property
    def last_rounds(self) -> Mapping[int, int]:
        """By island."""
        return {each.island: each.number for each in self.rounds}

    @cached_property
    def scored(self) -> Cohort:
        """What statistics use."""
        if self.slice.scored is self.slice.training:
            return self.training
        return self.slice.scored if self.is_last else self.training.where(is_scored(self.training.samples))

    @cached_property
    def evals(self) -> Sequence[Evaluation]:
        """Of this version or an earlier one, oldest first."""
        return tuple(each for each in self.slice.evals if each.version <= (self.version or 0))

    def eval_sets(self) -> list["Candidate"]:
        """This version as each set of evals sees it that had begun by then."""
        views = (replace(self, narrowed=(each, self.whole)) for each in self.slice.eval_sets)
        return [each for each in views if each.evals]

    def eval_scores(self, name: str) -> list[tuple[Evaluation, Scores]]:
        return self.slice.eval_scores(name, self.version or 0)

    @cached_property
    def all_evals(self) -> Cohort:
        limit = self.version or 0
        return self.run.samples_of(
            [each for each in self.run.rounds if each.eval and each.samples and (each.version or 0) <= limit]
        )

    @property
    def was_observed(self) -> bool:
        """Whether anything was sampled from this very version, or evaluated on it."""
        if self.run.averages and (evals := self.curve(EVAL)):
            return bool(evals.versions[-1] == self.version)
        return any(each.version == self.version and each.scores("reward") for each in self.evals) or bool(
            (self.slice.scored.samples["version"] == self.version).any()
        )

    def curve(self, name: str) -> Curve | None:
        """A series over the rounds that went into this version."""
        return self._until(self.slice.series.curve(name), (self.version or 0) + self.run.eval_only)

    def performance(self, name: str) -> Curve | None:
        """The same with what was drawn from this version too, which says the most about it."""
        return self._until(self.slice.series.curve(name), (self.version or 0) + 1)

    def _until(self, curve: Curve | None, version: int) -> Curve | None:
        return curve if curve is None or self.version is None or self.is_last else curve.where(curve.versions < version)

    def publications(self, island: int) -> list[Mark[Publication]]:
        """Up to this version, oldest first."""
        limit = self.version or 0
        return [mark for version, mark in self.run.islands[island].publications.items() if version <= limit]

    def finding(
        self,
        message: str,
        remedy: str,
        position: int | None = None,
        rounds: tuple[int, int] | None = None,
        samples: list[SampleKey] | None = None,
    ) -> Finding:
        file, line = (None, None) if position is None else self.run.locator.locate(position)
        if samples is None and self.narrowed:
            samples = examples_of(self.slice, position, rounds)
        samples = examples_near(self.run, position, rounds) if samples is None else samples
        finding = Finding(message=message, remedy=remedy, file=file, line=line, rounds=rounds, samples=samples)
        return finding if rounds else finding.model_copy(update={"versions": self._evals_of(samples)})

    def _evals_of(self, samples: list[SampleKey]) -> tuple[int, int] | None:
        """The first and last version, if they are all of evals."""
        if not samples or self.run.eval_only or any(each.split != "eval" for each in samples):
            return None
        named = {(each.island_id, each.round) for each in samples}
        versions = [it.version or 0 for it in self.run.rounds if it.eval and (it.island, it.number) in named]
        return (min(versions), max(versions)) if versions else None
