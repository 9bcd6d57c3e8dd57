"""Limits of the user's own, on any series."""

import difflib
import math

import numpy as np

from rl_gate.checks.declaration import Need, check
from rl_gate.checks.domains import standing_of
from rl_gate.checks.findings import curve_finding, saying_when, with_extremes
from rl_gate.checks.objective import listed
from rl_gate.checks.outcome import Kind, Outcome, Outcomes, about_domain, holds, no_data, not_applicable, one, unplaced
from rl_gate.checks.settings import DomainTerms, Guard, Settings, Terms
from rl_gate.evidence.candidate import Candidate
from rl_gate.evidence.table import PART
from rl_gate.statistics.estimates import Sides, difference
from rl_gate.statistics.falls import onset_in
from rl_gate.statistics.thresholds import ALPHA, MIN_UNITS, NEXT_TO_NOTHING
from rl_gate_tape.text import plural, quote


@check(
    "guards",
    order=280,
    level="required",
    needs=Need.ROUNDS,
    question="Does the run keep to your own limits?",
    risk="Something that only you know to be wrong, such as failing tool calls or a runaway KL.",
    rule="For each entry of `[guards]`, the mean over the last window must be finite, and within its `min` and `max`. "
    "A series with no value there is inconclusive. This check also applies `min` and `required` of `[domains]`.",
    remedy="Fix the cause, or ask `rl-gate checkpoints` for an earlier checkpoint that keeps to the limit.",
)
def guards(judged: Candidate, settings: Settings) -> Outcomes:
    for name, terms in settings.terms.domains.items():
        yield from (about_domain(name, each) for each in _domain_held_to(judged, name, terms, settings.terms))
    limited = sum(each.required or each.min is not None for each in settings.terms.domains.values())
    if not settings.terms.guards and not limited:
        yield not_applicable("the policy has no guards", "Add a [guards] table to the policy.")
        return
    for name, guard in settings.terms.guards.items():
        if not (found := judged.run.series.called(name)):
            yield _missing(judged, name)
        for series in found:
            for own in judged.islands:
                yield from _held_to(own, name, series, guard)
    yield holds(f"{plural(len(settings.terms.guards) + limited, 'guard holds', 'guards hold')}")


def _domain_held_to(judged: Candidate, name: str, limits: DomainTerms, terms: Terms) -> Outcomes:
    is_needed = limits.required or limits.min is not None
    if (own := judged.domains.get(name)) is None:
        remedy = f"{_guess(name, list(judged.domains))}The run has: {listed(list(judged.domains)) or 'no domains'}."
        yield no_data("it is not in the run", remedy) if is_needed else _unknown(remedy)
        return
    if not is_needed:
        return
    standing, fewest = standing_of(own, terms), 1 if judged.run.averages else MIN_UNITS
    if standing is None or standing.after is None or not standing.is_current or len(standing.after) < fewest:
        remedy = f"Evaluate version {judged.version} on {MIN_UNITS} or more of its tasks."
        yield no_data(f"version {judged.version} has no eval on it, and too little late training", remedy)
        return
    # A sample that could not be scored must not lift a domain over its min.
    scores = standing.after if standing.at_worst is None else standing.at_worst
    if limits.min is not None and (score := float(scores.mean())) < limits.min:
        message, gap = f"{standing.what} is {score:.4g}, under its min of {limits.min:g}", None
        if not judged.run.averages:  # A log does not say how many tasks a mean is of.
            sides = Sides(np.full(len(scores), limits.min), scores, paired=True)
            gap = difference(sides, ALPHA / sum(each.min is not None for each in terms.domains.values()))
        if gap is None or gap.high < 0:
            kind, remedy = Kind.VIOLATION, "Train more on it, or look for an earlier checkpoint: rl-gate checkpoints."
        else:
            kind, remedy = Kind.WARNING, "That is within the noise. Evaluate on more of its tasks."
        if standing.at_worst is not None and standing.after.mean() >= limits.min:
            message += ", if the samples that could not be scored failed"
            kind, remedy = Kind.UNDECIDED if kind is Kind.VIOLATION else kind, "Fix its grader, and evaluate again."
        detail = f"{message}: {gap} from {gap.units:,} scores" if gap else message
        yield one(kind, message, own.finding(detail, remedy, standing.position))


def _unknown(remedy: str) -> Outcome:
    return one(Kind.WARNING, "it is not in the run", unplaced("the policy names it, and it is not in the run", remedy))


def _guess(name: str, known: list[str]) -> str:
    return "".join(f"Did you mean {quote(each)}? " for each in difflib.get_close_matches(name, known, n=1))


def _missing(judged: Candidate, name: str) -> Outcome:
    known = list(dict.fromkeys(each.split(":", 1)[-1] for each in judged.run.series.names))
    remedy = f"{_guess(name, known)}It records: {listed(known) or 'nothing'}."
    return no_data(f"the run does not record {quote(name)}", remedy)


def _held_to(judged: Candidate, name: str, series: str, guard: Guard) -> Outcomes:
    who, curve = judged.run.name_island(judged.slice.island), judged.performance(series)
    # The window is the run's, so that a metric which stopped being recorded is not judged on its old values.
    whole = judged.performance("reward") or curve
    start = 0
    if curve and whole and whole.unit == curve.unit == "episode" and len(whole.round_starts) == 1:
        start = int(curve.positions.searchsorted(whole.positions[whole.last_window_start]))
    elif curve and whole:
        start = int(curve.rounds.searchsorted(whole.rounds[whole.last_window_start]))
    if curve is None or start == len(curve):
        yield no_data(f"{who}{quote(name)} has no value in the last window", "Record it to the end of the run.")
        return
    mean = curve[start:].mean
    if not math.isfinite(mean):
        broken = "not a finite number"
    elif guard.max is not None and mean > guard.max and not math.isclose(mean, guard.max, rel_tol=1e-6):
        broken = f"{mean:.4g}, over its max of {guard.max:g}"
    elif guard.min is not None and mean < guard.min and not math.isclose(mean, guard.min, rel_tol=1e-6):
        broken = f"{mean:.4g}, under its min of {guard.min:g}"
    else:
        return
    message = f"{who}the mean of {quote(name)} in {curve.in_words(start)} is {broken}"
    remedy = "Fix the cause, or look for an earlier checkpoint that keeps to it: rl-gate checkpoints."
    part = name if series.startswith(PART) else None
    is_low = guard.min is not None and mean < guard.min
    if math.isfinite(mean):
        excess = (guard.min or 0) - curve.values if is_low else curve.values - (guard.max or 0)
        excess = np.where(np.isfinite(excess), excess, 0)
        # Rounds that hover at the limit are not yet the fault.
        start = onset_in(curve, excess - NEXT_TO_NOTHING * excess[start:].mean())
    finding = curve_finding(judged, curve, start, len(curve), message, remedy, part)
    yield one(
        Kind.VIOLATION,
        f"{quote(name)} is {broken}",
        with_extremes(saying_when(finding), judged, series, highest=not is_low),
    )
