"""A slice of a run: all of it, one domain, all but some domains, one island, or one set of its evals.

Whatever is judged over time is one score of one slice, such as its reward or a reward part, in training or in evals.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import fmean
from types import MappingProxyType
from typing import Any, TypeVar

import msgspec
import numpy as np

from rl_gate.evidence.cohort import Cohort, is_scored
from rl_gate.evidence.columns import NONE
from rl_gate.evidence.evaluations import Evaluation, Scores, comparable_scores, in_sets
from rl_gate.evidence.rounds import Reading, RoundRecord
from rl_gate.evidence.series import EVAL, RoundSeries
from rl_gate.evidence.table import Table

Derived = TypeVar("Derived")
Key = TypeVar("Key")

# For the samples that name none, where others of their split do.
NO_DOMAIN = "(no domain)"
# Release 0.2 stored each of a log's eval sets as a series with this before its name.
_STORED_SET = f"{EVAL}:set:"
_FEWEST_GROUPS = 4
_NOTHING = Cohort(Table(0, {"position": np.zeros(0, np.int8)}))


@dataclass(frozen=True, eq=False)
class Slice:
    training: Cohort  # scored or not
    evals: Sequence[Evaluation]  # oldest first
    rounds: Mapping[int, Sequence[RoundRecord]]  # by island: the training rounds that give values for it
    domain: str | None = None
    draws_new_tasks: bool = False  # of a set of evals
    island: int | None = None  # one of several
    _derived: dict[object, Any] = field(default_factory=dict, init=False)

    def derived(self, compute: Callable[["Slice"], Derived]) -> Derived:
        """A pure function of the slice, computed once for all the versions that are judged."""
        if compute not in self._derived:
            self._derived[compute] = compute(self)
        result: Derived = self._derived[compute]
        return result

    @cached_property
    def scored(self) -> Cohort:
        return self.training.where(is_scored(self.training.samples))

    @cached_property
    def series(self) -> RoundSeries:
        return RoundSeries(self.scored, self.rounds, self.island is not None)

    @cached_property
    def eval_sets(self) -> Sequence["Slice"]:
        """Nothing names them, so they are told apart by their tasks."""
        return [Slice(_NOTHING, evals, {}, self.domain, is_new) for evals, is_new in in_sets(self.evals)]

    def eval_scores(self, name: str, until: int | None) -> list[tuple[Evaluation, Scores]]:
        """Of a set of evals, up to a version or all of them."""
        evals = [each for each in self.evals if until is None or each.version <= until]
        return comparable_scores(evals, name, new_tasks=self.draws_new_tasks)

    @cached_property
    def can_be_judged(self) -> bool:
        """Whether it has the groups, eval tasks or logged steps for any statistic."""
        cohorts = [self.training, *(each.cohort for each in self.evals)]
        has_groups = any(each.size and len(each.group_starts) >= _FEWEST_GROUPS for each in cohorts)
        return has_groups or any(self.rounds.values())

    @cached_property
    def domains(self) -> Mapping[str, "Slice"]:
        """By name, in order."""
        training, evals = self._split(_by_domain)
        rounds = _given_by_domain(self.rounds)
        found = {it: Slice(training[it], evals[it], rounds[it], it) for it in sorted({*training, *evals, *rounds})}
        # Samples that lack a domain only where they failed may be of any, so they count against the whole run.
        if (rest := found.get(NO_DOMAIN)) and not (rest.scored.size or any(it.scores("reward") for it in rest.evals)):
            del found[NO_DOMAIN]
        return MappingProxyType(found)

    @cached_property
    def islands(self) -> Sequence["Slice"]:
        """In order. With only one, that is this slice itself."""
        if len(self.rounds) < 2:
            return [self]
        training, evals = self._split(lambda cohort: cohort.split_by("island") if cohort.size else ())
        return [
            Slice(training[it], evals[it], {it: self.rounds[it]}, self.domain, island=it) for it in sorted(self.rounds)
        ]

    def _split(
        self, pieces_of: Callable[[Cohort], Iterable[tuple[Key, Cohort]]]
    ) -> tuple[dict[Key, Cohort], dict[Key, list[Evaluation]]]:
        evals = defaultdict(list)
        for each in self.evals:
            for key, cohort in pieces_of(each.cohort):
                evals[key].append(_narrowed(each, cohort))
        return defaultdict(lambda: _NOTHING, pieces_of(self.training)), evals

    def without(self, domains: Collection[str]) -> "Slice":
        if (key := frozenset(domains)) not in self._derived:
            evals = [_narrowed(each, left) for each in self.evals if (left := _outside(each.cohort, key)).size]
            rounds = {island: [_given_without(each, key) for each in own] for island, own in self.rounds.items()}
            self._derived[key] = Slice(_outside(self.training, key), evals, rounds)
        rest: Slice = self._derived[key]
        return rest


def domain_name(samples: Table, code: int) -> str:
    return NO_DOMAIN if code == NONE else samples.texts["domain"][code]


def _by_domain(cohort: Cohort) -> Iterator[tuple[str, Cohort]]:
    if cohort.size and cohort.samples["domain"].max() > NONE:
        yield from ((domain_name(cohort.samples, code), own) for code, own in cohort.split_by("domain"))


def _outside(cohort: Cohort, domains: Collection[str]) -> Cohort:
    names = [*cohort.samples.texts.get("domain", ()), NO_DOMAIN]  # The last is where NONE lands.
    return cohort.where(np.array([name not in domains for name in names])[cohort.samples["domain"]])


def _narrowed(evaluation: Evaluation, cohort: Cohort) -> Evaluation:
    if cohort is evaluation.cohort:
        return evaluation
    return replace(evaluation, position=int(cohort.samples["position"].min()), cohort=cohort)


def _given(record: RoundRecord) -> dict[str, dict[str, Reading]]:
    """What a log's step says of each domain."""
    if record.tally is None:
        return {}
    position, tally = record.tally.position, record.tally.event
    stored = (each for each in (tally.means or {}).items() if each[0].startswith(_STORED_SET))
    given = tally.domains or {name.removeprefix(_STORED_SET): {EVAL: value} for name, value in stored}
    return {domain: {name: Reading(float(it), position) for name, it in own.items()} for domain, own in given.items()}


def _given_by_domain(rounds: Mapping[int, Sequence[RoundRecord]]) -> dict[str, dict[int, list[RoundRecord]]]:
    found: dict[str, dict[int, list[RoundRecord]]] = defaultdict(lambda: {island: [] for island in rounds})
    for island, own in rounds.items():
        for record in own:
            for domain, readings in _given(record).items():
                found[domain][island].append(msgspec.structs.replace(record, readings=readings, tally=None))
    return found


def _given_without(record: RoundRecord, domains: Collection[str]) -> RoundRecord:
    """A value that one of these domains has a part in becomes the mean of the others'."""
    given, readings = _given(record), dict(record.readings)
    if record.tally is None or not given:
        return record
    rest = {domain: own for domain, own in given.items() if domain not in domains}
    for name in {name for domain in given.keys() - rest.keys() for name in given[domain]}:
        readings.pop(name, None)
        if others := [own[name].value for own in rest.values() if name in own]:
            readings[name] = Reading(fmean(others), record.tally.position)
    means = {domain: {name: each.value for name, each in own.items()} for domain, own in rest.items()}
    tally = record.tally._replace(event=msgspec.structs.replace(record.tally.event, means=None, domains=means))
    return msgspec.structs.replace(record, readings=readings, tally=tally)
