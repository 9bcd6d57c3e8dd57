"""Run a check under the policy, and turn what it yields into a result."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from rl_gate.checks.catalog import CHECKS
from rl_gate.checks.declaration import Check, Need, Rule
from rl_gate.checks.findings import on_curve
from rl_gate.checks.outcome import (
    Kind,
    Measured,
    Outcome,
    about_domain,
    holds,
    not_applicable,
    one,
    only_warning,
    unplaced,
)
from rl_gate.checks.reading import Reading
from rl_gate.checks.settings import Settings
from rl_gate.evidence.candidate import Candidate
from rl_gate.evidence.run import WITHOUT_THE_TABLE, Evidence
from rl_gate.evidence.table import concat
from rl_gate.policy.policy import Policy
from rl_gate.policy.waivers import waive
from rl_gate.verdict import FLAGGED, MAX_EXAMPLES, MAX_FINDINGS, CheckResult, Finding, Level, Status
from rl_gate_tape.text import printable

GRAVITY: list[Status] = ["pass", "not_checked", "warn", "inconclusive", "fail"]

_STATUSES: dict[Level, dict[Kind, Status]] = {
    "required": {Kind.VIOLATION: "fail", Kind.UNDECIDED: "inconclusive", Kind.NO_DATA: "inconclusive"},
    "block": {Kind.VIOLATION: "fail", Kind.UNDECIDED: "warn", Kind.NO_DATA: "not_checked"},
    "warn": {Kind.VIOLATION: "warn", Kind.UNDECIDED: "warn", Kind.NO_DATA: "not_checked"},
}
_AT_ANY_LEVEL: dict[Kind, Status] = {Kind.HOLDS: "pass", Kind.WARNING: "warn", Kind.NOT_APPLICABLE: "not_checked"}
_FAULTS = (Kind.VIOLATION, Kind.UNDECIDED)
_MAX_SUMMARIES = 3
_NOT_IN_A_TABLE = Need.FILES | Need.ATTEMPTS | Need.WEIGHTS | Need.CHECKPOINT | Need.AUDIT

Yielded = TypeVar("Yielded")


def run_check(check: Check, judged: Candidate, policy: Policy, *, live: bool = False) -> CheckResult:
    """`live` adds what the check says of a run that is still training."""
    settings, level = policy.settings_of(check), level_for(check, judged, policy)
    if level == "off":
        return CheckResult(id=check.id, status="not_checked", level=level, summary="turned off")
    outcomes = outcomes_of(check, judged, settings, live=live)
    result = result_of(check, level, [*_earlier_failures(check, judged, settings), *outcomes])
    if level != policy.level_of(check):
        result = result.model_copy(update={"summary": f"{result.summary}; broken weights block under any policy"})
    return waive(result, check, judged, policy.waivers)


def level_for(check: Check, judged: Candidate, policy: Policy) -> Level:
    """The policy's level, unless that would let broken weights through."""
    level = policy.level_of(check)
    return "required" if level in ("warn", "off") and check.sees_broken_weights(judged) else level


def outcomes_of(check: Check, judged: Candidate, settings: Settings, *, live: bool = False) -> list[Outcome]:
    outcomes = _on_every_slice(check, check.live, judged, settings) if live and check.live else []
    for body in _bodies(judged, check.needs):
        found = [each for each in _outcomes(check, body, settings) if each not in outcomes]
        if settings.level == "required" and not body.is_secondary:
            # To require a check is to require what it needs.
            found = [replace(each, kind=Kind.NO_DATA) if each.kind is Kind.NOT_APPLICABLE else each for each in found]
        outcomes = [each for each in outcomes if not _is_among(each, found)] + found
    return outcomes + _in_the_table_beside(check, judged, settings)


def _in_the_table_beside(check: Check, judged: Candidate, settings: Settings) -> list[Outcome]:
    """A table beside a log may be a selection, so it can show a violation, and nothing else."""
    table = judged.run.derived(_table_beside)
    if table is None or check.needs & _NOT_IN_A_TABLE or (table.run.eval_only and Need.EVALS not in check.needs):
        return []
    # Rows with no groups may be each step's best, so the log says whether rewards vary.
    if Need.AVERAGES in check.needs and check.family != "evidence" and not table.scored.grouped:
        return []
    if check.family == "signal" and len(table.run.rounds) == 1:  # One step can be flat by chance.
        return []

    def with_way_out(finding: Finding) -> Finding:
        remedy = f"{finding.remedy} Picked rows can mislead. {WITHOUT_THE_TABLE}"
        return finding.model_copy(update={"remedy": remedy})

    return [
        replace(each, summary=f"in the table, {each.summary}", findings=list(map(with_way_out, each.findings)))
        for each in _on_every_slice(check, check.run, table, settings)
        if each.kind is Kind.VIOLATION
    ]


def _table_beside(run: Evidence) -> Candidate | None:
    """Rows with no step, or with no reward, are no training run."""
    table = Candidate(run.examples, is_secondary=True) if run.examples else None
    has_steps = table is not None and any(each.number for each in table.run.rounds)
    return table if table and has_steps and (table.scored.size or "fault" in table.run.everything.samples) else None


def _is_among(outcome: Outcome, others: Iterable[Outcome]) -> bool:
    """What only warns while a run trains comes again, at its full weight, when the run is judged."""
    return any(only_warning(each) == outcome for each in others)


def settled(check: Check, judged: Candidate, settings: Settings) -> dict[str, Outcome]:
    """By topic, what a server remembers, whatever a level or a waiver makes of it: a violation, or else its end."""
    outcomes = _run(check.remembered.rule, judged, settings) if check.remembered else []
    kinds = Kind.NOT_APPLICABLE, Kind.HOLDS, Kind.VIOLATION
    return {each.topic: each for kind in kinds for each in reversed(outcomes) if each.kind is kind}


def _earlier_failures(check: Check, judged: Candidate, settings: Settings) -> Iterator[Outcome]:
    if check.remembered is None or not (failures := judged.failures_of(check.id)):
        return
    now = settled(check, judged, settings)
    for topic, earlier in failures.items():
        if topic not in now:
            message = f"version {judged.version} failed this in an earlier verdict: {earlier}"
            yield one(Kind.VIOLATION, message, unplaced(message, check.remembered.remedy))
        elif now[topic].kind is Kind.HOLDS:
            yield holds(f"{now[topic].summary}; it failed earlier, {earlier}")


def run_live(judged: Candidate, policy: Policy) -> list[CheckResult]:
    """What the checks that can run live have found so far."""
    results = []
    for check in CHECKS.values():
        level = level_for(check, judged, policy)
        if check.live is None or level == "off":
            continue
        if outcomes := _on_every_slice(check, check.live, judged, policy.settings_of(check)):
            results.append(waive(result_of(check, level, outcomes), check, judged, policy.waivers))
    return results


def failed_checks(judged: Candidate, policy: Policy) -> list[CheckResult]:
    """What shows a run to be broken."""
    results = (run_check(check, judged, policy) for check in CHECKS.values())
    return [each for each in results if each.status == "fail"]


def unsound_checks(judged: Candidate, policy: Policy) -> list[CheckResult]:
    """What keeps a run from being compared with another."""
    other = judged if judged.is_secondary else replace(judged, is_secondary=True)
    results = (
        result_of(check, level, outcomes)
        for check in CHECKS.values()
        if check.gates_comparisons
        and (level := level_for(check, other, policy)) != "off"
        and (outcomes := _on_every_slice(check, check.gates_comparisons, other, policy.settings_of(check)))
    )
    return [result for result in results if result.blocks]


def result_of(check: Check, level: Level, outcomes: Iterable[Outcome]) -> CheckResult:
    statuses = _STATUSES[level] | _AT_ANY_LEVEL
    outcomes = sorted(outcomes, key=lambda outcome: -GRAVITY.index(statuses[outcome.kind]))
    if any(outcome.kind is Kind.HOLDS for outcome in outcomes):
        outcomes = [outcome for outcome in outcomes if outcome.kind is not Kind.NOT_APPLICABLE]
    status = statuses[outcomes[0].kind]
    summaries = list(dict.fromkeys(outcome.summary for outcome in outcomes if statuses[outcome.kind] == status))
    shown = [outcome for outcome in outcomes if statuses[outcome.kind] != "not_checked"]
    findings = [(finding, outcome) for outcome in shown for finding in outcome.findings]
    by_domain = {
        name: statuses[each.kind]
        for each in reversed(shown)
        for name in (*each.domains, *(it.domain for it in each.findings if it.domain is not None))
    }
    return CheckResult(
        id=check.id,
        status=status,
        level=level,
        summary=printable("; ".join(summaries[: 1 if status == "pass" else _MAX_SUMMARIES])),
        findings=[_for_the_verdict(finding, outcome, check) for finding, outcome in findings[:MAX_FINDINGS]],
        findings_total=sum(outcome.total for outcome in shown),
        by_domain={printable(name): own for name, own in by_domain.items()},
        claim=check.claim if status == "pass" else None,
    )


def _outcomes(check: Check, judged: Candidate, settings: Settings) -> Iterable[Outcome]:
    if judged.run.averages and Need.AVERAGES not in check.needs:
        if Need.SAMPLES in check.needs:
            return [not_applicable("it needs samples, and the log has averages", "Record the run with an adapter.")]
        if Need.WEIGHTS in check.needs and not (judged.before and judged.after):
            return [
                not_applicable("it needs weights, and the log has none", "Give --adapter-before and --adapter-after.")
            ]
    return _on_every_slice(check, check.run, judged, settings)


def _on_every_slice(check: Check, rule: Rule, judged: Candidate, settings: Settings) -> list[Outcome]:
    """On the whole run, and on each domain that has the evidence. A domain that lacks it says nothing."""
    outcomes = _run(rule, judged, settings)
    if not (check.by_domain or check.on_scores) or not judged.domains:
        return outcomes
    spared = settings.terms.domains_that_may_fall & judged.domains.keys() if check.on_scores else frozenset()
    if spared and any(each.kind in _FAULTS for each in outcomes):
        rest = _run(rule, judged.without(spared), settings)
        if check.by_domain:
            outcomes = [*map(only_warning, outcomes), *(each for each in rest if each.kind in _FAULTS)]
        elif not any(each.kind is Kind.NO_DATA for each in rest):
            outcomes = [replace(it, summary=f"{it.summary}, without the domains that may fall") for it in rest]
    views = {name: own for name, own in judged.domains.items() if check.by_domain and own.slice.can_be_judged}
    for name in [name for name, own in views.items() if own.repeats_training]:
        if len(judged.domains) == 1 or Need.EVALS not in check.needs:
            outcomes = [about_domain(name, each, says_so=False) for each in outcomes]
            del views[name]
    found = [
        about_domain(name, only_warning(each) if name in spared else each)
        for name, own in zip(views, _run_on(rule, list(views.values()), settings), strict=True)
        for each in own
        if each.kind in (*_FAULTS, Kind.WARNING)
    ]
    if any(each.kind is Kind.VIOLATION for each in found):
        outcomes = [each for each in outcomes if not each.domains]  # Those are for what no domain shows alone.
    # Where all domains have a fault, the whole run's finding says the most.
    return outcomes + found if 2 * len(found) > len(judged.domains) else found + outcomes


def _run(rule: Rule, judged: Candidate, settings: Settings) -> list[Outcome]:
    return _run_on(rule, [judged], settings)[0]


def _run_on(rule: Rule, views: Sequence[Candidate], settings: Settings) -> list[list[Outcome]]:
    """A rule is pure, so it runs once on a Candidate. Charts and later questions are given what it found."""
    if new := [view for view in views if _found(rule, view, settings) is None]:
        for view, outcomes in zip(new, _run_each([rule(view, settings) for view in new], new[0].run), strict=True):
            view.outcomes[rule] = settings, outcomes
    return [list(view.outcomes[rule][1]) for view in views]


def _found(rule: Rule, judged: Candidate, settings: Settings) -> list[Outcome] | None:
    """None if the rule has not run with these settings."""
    used, outcomes = judged.outcomes.get(rule, (None, None))
    return outcomes if used == settings else None


def measured(check: Check, curve: str, judged: Candidate, settings: Settings) -> Measured | None:
    """One of the check's own curves, or else which training samples it flags."""
    if curve in check.curves and judged.scored.size:
        carried = [each.curves[curve] for each in _found(check.run, judged, settings) or () if curve in each.curves]
        return next(iter(carried or _run_each([check.curves[curve](judged, settings)], judged.run)[0]), None)
    if Need.SAMPLES not in check.needs or not judged.training.size:
        return None
    flagged = [each.flagged for each in _run(check.run, judged, settings) if each.flagged is not None]
    if not flagged:
        return None
    samples = judged.training.samples
    return Measured(samples, np.arange(samples.size), np.isin(samples["position"], np.concatenate(flagged)))


def _run_each(begun: Sequence[Iterator[Yielded | Reading]], run: Evidence) -> list[list[Yielded]]:
    """Checks open no file. The text that they ask for is read here, in one pass for all the views of a run."""
    outcomes: list[list[Yielded]] = [[] for _ in begun]
    running = list(zip(begun, outcomes, strict=True))
    while running:
        waiting, readings = [], []
        for steps, own in running:
            for step in steps:
                if isinstance(step, Reading):
                    waiting.append((steps, own))
                    readings.append(step)
                    break
                own.append(step)
        if running := waiting:
            _fill(readings, run)
    return outcomes


def _fill(readings: Sequence[Reading], run: Evidence) -> None:
    wanted = [(reading, row) for reading in readings for row in reading.rows.tolist()]
    samples = concat([reading.samples.take(reading.rows) for reading in readings])
    for at, answer in run.read_answers(samples, np.arange(samples.size)):
        reading, row = wanted[at]
        reading.kept[row] = reading.keep(answer)


def _bodies(judged: Candidate, needs: Need) -> list[Candidate]:
    """Each body of evidence that has what a check needs. All of them must pass it."""
    loose = judged.loose_samples
    needs &= ~Need.AVERAGES
    if loose is None or needs not in (Need.FILES | Need.SAMPLES if loose.run.everything.size else Need.FILES):
        return [judged]
    return [judged, loose] if judged.run.everything.size or Need.FILES in needs else [loose]


def _for_the_verdict(finding: Finding, outcome: Outcome, check: Check) -> Finding:
    curve = next(iter(check.curves), None) if outcome.flagged is None else FLAGGED + check.id
    if curve and finding.rounds and finding.curve is None:
        finding = on_curve(curve, finding)
    texts = {name: printable(text) for name, text in finding if isinstance(text, str)}
    return finding.model_copy(update={**texts, "samples": finding.samples[:MAX_EXAMPLES]})
