"""For `scorer-health`: a reward part that stopped giving scores, and domains whose grader pays for nothing."""

import math
from collections.abc import Collection

import numpy as np

from rl_gate.checks.domains import MAY_FALL, is_rare, too_few_groups
from rl_gate.checks.findings import curve_finding
from rl_gate.checks.objective import listed
from rl_gate.checks.outcome import Kind, Outcome, Outcomes, each, one
from rl_gate.evidence.averages import eval_of
from rl_gate.evidence.candidate import Candidate
from rl_gate.evidence.cohort import Cohort, varies
from rl_gate.evidence.table import PART, Array
from rl_gate.statistics.estimates import share
from rl_gate.statistics.streaks import could_miss_the_tail
from rl_gate.statistics.thresholds import ALPHA, ANY_DOMAIN, HALF, HARD_DOMAIN, MIN_UNITS, NEXT_TO_NOTHING, SMALL_EVAL
from rl_gate.verdict import Finding
from rl_gate_tape.text import plural, quote


def dead_parts(judged: Candidate, optional: Collection[str]) -> Outcomes:
    training = judged.training
    samples = training.samples
    # A part that only evals name is no part of training.
    names = [name for name in samples.parts if name not in optional and not np.isnan(samples[PART + name]).all()]
    if not names:
        return
    window = training.last_window
    inside = training.rows_in(window)
    silent = [name for name in names if not np.isfinite(samples[PART + name][inside]).any()]
    dead = [name for name in silent if len(judged.whole.domains) < 2 or _was_due(judged, PART + name)]

    def describe(name: str) -> Finding:
        alive = samples["round"][np.isfinite(samples[PART + name])]
        since = f"it last had a value in round {alive.max()}" if len(alive) else "it never had a value"
        remedy = (
            "Fix its grader. If it does not apply to these tasks, add it to optional_parts in [checks.scorer-health]."
        )
        first = int(alive.max()) + 1 if len(alive) else int(training.round_numbers[0])
        rounds = window.rounds and (min(first, window.rounds[0]), window.rounds[1])
        message = f"part {quote(name)} is null throughout {window.words}; {since}"
        return judged.finding(message, remedy, window.position, rounds).model_copy(update={"part": name})

    yield from each(Kind.VIOLATION, f"{plural(len(dead), 'reward part is', 'reward parts are')} dead", dead, describe)


def _was_due(judged: Candidate, part: str) -> bool:
    """Whether the domains that a part applies to went without it for longer than chance explains."""
    training = judged.training
    domains = training.of_groups("domain")[training.in_time_order]
    if len(applies_to := _domains_with(training, part)):
        scored = training.count_per_group(np.isfinite(training.samples[part]))[training.in_time_order]
        has_value = scored[np.isin(domains, applies_to)] > 0
        return not could_miss_the_tail(
            len(has_value), int(has_value.sum()), int(has_value[::-1].argmax()), judged.family
        )
    if judged.domain is not None:
        return False
    if judged.evals and len(evaluated := _domains_with(judged.all_evals, part)):
        return bool(np.isin(evaluated, domains).any())
    # Its tasks were not drawn, if each domain that was has a grader that is not everyone's.
    drawn, others = np.unique(domains), (_domains_with(training, PART + name) for name in training.samples.parts)
    return not np.isin(drawn, np.concatenate([[], *(each for each in others if len(each) < len(drawn))])).all()


def _domains_with(cohort: Cohort, part: str) -> Array:
    return np.unique(cohort.samples["domain"][np.isfinite(cohort.samples[part])])


def pays_for_nothing(own: Candidate) -> Outcomes:
    """A domain scores next to nothing in training, while its eval shows that the model can do it."""
    name = "success" if own.curve("success") and (not own.evals or own.evals[-1].scores("success")) else "reward"
    if own.run.eval_only or (curve := own.curve(name)) is None:
        return
    if own.evals and (scores := own.evals[-1].scores(name)):
        score, tasks, extremes = scores.mean, len(scores.values), (scores.lowest, scores.highest)
    elif (means := own.curve(eval_of(name))) and 0 <= means.values[-1] <= 1 and curve.values.min() >= 0:
        score, tasks, extremes = float(means.values[-1]), SMALL_EVAL, (0, 1)
    else:
        return
    # As shares of the scale. Counting each group or task as one draw overstates their noise, if anything.
    lowest, highest = min(extremes[0], float(curve.values.min())), max(extremes[1], float(curve.values.max()))
    if not varies(lowest, highest):
        return
    late = curve[curve.last_window_start :].mean
    can, paid, lately = (np.clip([score, curve.mean, late], lowest, highest) - lowest) / (highest - lowest)
    if max(paid, lately) >= NEXT_TO_NOTHING * can:
        return
    alpha = ALPHA / own.family
    if share(paid * len(curve), len(curve), alpha).high < min(HALF * can, share(can * tasks, tasks, alpha).low):
        message = (
            f"training {name} is {curve.mean:.3g} over {plural(len(curve), curve.unit)}, and {score:.3g} in its eval"
        )
        remedy = (
            "Check this domain's grader and references in training. "
            "If its training tasks are meant to be this much harder than its eval, waive this check."
        )
        finding = curve_finding(own, curve, 0, len(curve), message, remedy)
        yield one(Kind.VIOLATION, "its grader pays for next to nothing that the model can do", finding)


def never_score_together(judged: Candidate, spared: Collection[str]) -> Outcomes:
    """Each may have too few groups to expect a success, but not all of them, as when they share a dead grader."""
    curves = {name: it for name, own in judged.domains.items() if (it := own.curve("success") or own.curve("reward"))}
    silent = {
        name: len(curve)
        for name, curve in curves.items()
        if name not in spared
        and not curve.values.any()
        and too_few_groups(own := judged.domains[name])
        and _due_share(own)
    }
    if len(silent) < 2:
        return
    # The chance that any so many of the domains that could be hard have none.
    hard = sum(int(np.count_nonzero(each.values)) <= max(HALF * len(each), 1) for each in curves.values())
    log_chance = math.log(math.comb(hard, len(silent)))
    log_chance += sum(groups * math.log1p(-_due_share(judged.domains[name])) for name, groups in silent.items())
    if log_chance < math.log(ANY_DOMAIN / len(curves)):
        first = curves[next(iter(silent))]
        message = (
            f"none of the {plural(sum(silent.values()), first.unit)} of {len(silent):,} domains scored, which is too "
            f"many for chance even if they are hard: {listed(list(silent))}"
        )
        remedy = f"Check that their grader accepts a right answer. {MAY_FALL}"
        finding = judged.domains[next(iter(silent))].finding(message, remedy, int(first.positions[0]))
        yield Outcome(Kind.VIOLATION, "several domains never score", [finding], 1, domains=list(silent))


def _due_share(own: Candidate) -> float:
    """Of its groups, those that should have a success: half as many as its eval solves, or as in a hard domain.

    Rare domains are often all hard for one reason, so only their evals can say that a success was due.
    """
    scores = own.evals[-1].scores("success") if own.evals else None
    solved = scores.mean if scores and len(scores.values) >= MIN_UNITS else 0
    return max(0 if is_rare(own) else HARD_DOMAIN, HALF * solved)
