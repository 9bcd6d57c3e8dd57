"""How a check describes itself. The policy's schema, `checks`, `init`, `watch` and the docs all follow from this."""

from collections.abc import Callable, Mapping
from enum import Enum, Flag, auto
from typing import Any, Literal, NamedTuple

from msgspec import Struct

from rl_gate.checks.reading import Measuring, Steps
from rl_gate.checks.settings import Settings
from rl_gate.evidence.candidate import Candidate
from rl_gate.verdict import Level, Profile

Family = Literal["evidence", "signal", "health"]
Rule = Callable[[Candidate, Any], Steps]
Measure = Callable[[Candidate, Any], Measuring]


class Need(Flag):
    """The kinds of evidence that a check reads."""

    FILES = auto()  # the sources' own lines
    SAMPLES = auto()  # training samples, in any order
    ROUNDS = auto()  # series over time, computed or given
    ATTEMPTS = auto()  # starts, ends and publications
    EVALS = auto()
    WEIGHTS = auto()  # from before and after training
    CHECKPOINT = auto()
    AUDIT = auto()
    AVERAGES = auto()  # those of each step, which it can use in the place of samples


class Role(Enum):
    """What a command needs to know apart from a verdict. One check declares each, so no command names a check."""

    LINES = auto()  # could the sources be read?
    SEALS = auto()  # are they as they were written?
    ENDING = auto()  # has the run ended?
    COLLAPSE = auto()  # is this version from after a fall?
    CHECKPOINT = auto()  # are these the files that the run saved?
    EXPORT = auto()  # is this export the model that was trained?
    BASELINE = auto()  # does the run beat another?
    AUDIT = auto()  # does a second grader agree?
    BENCHMARKS = auto()  # do the files hold up on their benchmarks?


class Remembered(NamedTuple):
    """After the rule's violation, a server fails that model under any run's name, until the rule holds for the run.

    Each topic is remembered and ended apart. One that the rule finds not applicable stays, and spares this verdict.
    """

    rule: Rule
    remedy: str


class Check(Struct, frozen=True):
    id: str
    family: Family
    order: int
    levels: dict[Profile, Level]
    needs: Need
    settings: type[Settings]
    flags: tuple[str, ...]
    run: Rule
    live: Rule | None
    gates_comparisons: Rule | None
    by_domain: bool
    on_scores: bool
    remembered: Remembered | None
    role: Role | None
    claim: str | None
    curves: Mapping[str, Measure]
    bars_a_waiver: Callable[[Candidate], str | None] | None
    finds_broken_weights: Callable[[Candidate], bool] | None
    question: str
    risk: str
    rule: str
    remedy: str

    def sees_broken_weights(self, judged: Candidate) -> bool:
        return self.finds_broken_weights is not None and self.finds_broken_weights(judged)


def check(
    check_id: str,
    *,
    needs: Need,
    question: str,
    risk: str,
    rule: str,
    remedy: str,
    family: Family = "health",
    order: int = 1000,
    level: Level = "warn",
    release: Level | None = None,
    settings: type[Settings] = Settings,
    flags: tuple[str, ...] = (),
    live: Rule | Literal[True] | None = None,
    gates_comparisons: Rule | Literal[True] | None = None,
    by_domain: bool = False,
    on_scores: bool = False,
    remembered: Remembered | None = None,
    role: Role | None = None,
    claim: str | None = None,
    curves: Mapping[str, Measure] | None = None,
    bars_a_waiver: Callable[[Candidate], str | None] | None = None,
    finds_broken_weights: Callable[[Candidate], bool] | None = None,
) -> Callable[[Rule], Check]:
    """Turn a rule into a Check, which `catalog` finds.

    question, risk, rule, remedy: its entry in the docs and in `rl-gate checks`. Each line is a paragraph or an item.
    order: its place in a verdict.
    level: "block" or "required" if a violation shows the run to be broken, and "warn" if a sound model can trip it.
    release: its level under that profile, if that differs.
    flags: those of its settings that have a flag of the same name.
    live: for a run that is still training. A violation stops the run, so it must be one that nothing later can undo.
        True uses the rule itself.
    gates_comparisons: a run that this blocks cannot be compared. True, as for evidence checks, uses the rule itself.
    by_domain: the rule is also run on each domain, and its findings there name it. The rule must then divide its
        error rates by `judged.family`.
    on_scores: what it finds is about scores, so the domains that may fall cannot make it block.
    remembered: what a server keeps of it for later verdicts.
    role: the question that commands put to this check alone.
    claim: what a headline may say that the run did, if the check holds.
    curves: by name, what it counts that no series of the run has. A finding on some rounds is charted on the first,
        unless it names another. These functions are called only for a curve that no outcome carries.
    bars_a_waiver: says why a waiver does not count for a candidate. An evidence check without it cannot be waived.
    finds_broken_weights: where this is true, the check is required whatever the policy, `--skip` or a waiver says.
    """

    def declare(run: Rule) -> Check:
        return Check(
            id=check_id,
            family=family,
            order=order,
            levels={"default": level, "release": release or level},
            needs=needs,
            settings=settings,
            flags=flags,
            run=run,
            live=run if live is True else live,
            gates_comparisons=run if gates_comparisons is True or family == "evidence" else gates_comparisons,
            by_domain=by_domain,
            on_scores=on_scores,
            remembered=remembered,
            role=role,
            claim=claim,
            curves=curves or {},
            bars_a_waiver=bars_a_waiver,
            finds_broken_weights=finds_broken_weights,
            question=question,
            risk=risk,
            rule=rule,
            remedy=remedy,
        )

    return declare
