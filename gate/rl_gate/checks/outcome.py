"""What a check yields. The policy's level, not the check, turns that into a status."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any, NamedTuple

from rl_gate.evidence.answers import Answer
from rl_gate.evidence.table import Array, Table
from rl_gate.verdict import MAX_FINDINGS, Finding
from rl_gate_tape.text import quote

# In a remedy. A verdict has the checkpoint itself in its place, which is known only once all checks have run.
GO_BACK = "`rl-gate checkpoints` names the best checkpoint to go back to."


class Kind(Enum):
    HOLDS = auto()
    WARNING = auto()
    VIOLATION = auto()
    UNDECIDED = auto()
    NO_DATA = auto()  # missing data, or a run too short
    NOT_APPLICABLE = auto()


class Measured(NamedTuple):
    """What a check counts, for a chart. Where that takes each row's text, only a spread of the rows is read."""

    samples: Table
    rows: Array
    values: Array | Callable[[Answer], Any]


@dataclass(frozen=True)
class Outcome:
    kind: Kind
    summary: str
    findings: Sequence[Finding] = ()
    total: int = 0
    topic: str = ""  # where a server remembers several failures of one check: which of them this is about
    domains: Sequence[str] = ()  # those that it is about together, where no finding names one alone
    flagged: Array | None = field(default=None, compare=False)  # the positions of all its samples, for a chart
    curves: Mapping[str, Measured] = field(default_factory=dict, compare=False)  # those that it has worked out


Outcomes = Iterator[Outcome]


def holds(summary: str) -> Outcome:
    """A check ends with this. Anything else that it yielded outranks it."""
    return Outcome(Kind.HOLDS, summary)


def unplaced(message: str, remedy: str, file: str | None = None) -> Finding:
    """A finding that no line of a tape is the place of."""
    return Finding(message=message, remedy=remedy, file=file)


def one(kind: Kind, summary: str, finding: Finding, curves: Mapping[str, Measured] | None = None) -> Outcome:
    return Outcome(kind, summary, [finding], 1, curves=curves or {})


def no_data(summary: str, remedy: str) -> Outcome:
    return one(Kind.NO_DATA, summary, unplaced(summary, remedy))


def not_applicable(summary: str, remedy: str) -> Outcome:
    """The remedy is shown only to a user who required the check."""
    return one(Kind.NOT_APPLICABLE, summary, unplaced(summary, remedy))


def each(
    kind: Kind,
    summary: str,
    items: Sequence[Any] | Array,
    describe: Callable[[Any], Finding],
    flagged: Array | None = None,
) -> Outcomes:
    """Nothing if there are no items. Only the first are described, as there can be millions."""
    if len(items):
        yield Outcome(kind, summary, [describe(item) for item in items[:MAX_FINDINGS]], len(items), flagged=flagged)


def only_warning(outcome: Outcome) -> Outcome:
    return replace(outcome, kind=Kind.WARNING) if outcome.kind in (Kind.VIOLATION, Kind.UNDECIDED) else outcome


def about_domain(name: str, outcome: Outcome, *, says_so: bool = True) -> Outcome:
    who = f"domain {quote(name, 100)}: " if says_so else ""
    findings = [each.model_copy(update={"domain": name, "message": who + each.message}) for each in outcome.findings]
    return replace(outcome, summary=who + outcome.summary, findings=findings)


NO_SAMPLES = no_data(
    "there is no scored training sample",
    "If this version is from before training, judge a later one. Otherwise start with the other findings.",
)
UNGROUPED = not_applicable("the run has no groups", "Record group_index, or do not require this check.")
