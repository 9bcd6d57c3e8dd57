"""Is B better than A? Two checkpoints by their evals, or two recipes by one score per seed."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from statistics import fmean
from typing import Literal

import numpy as np
from msgspec import Struct
from pydantic import Field

from rl_gate.checks.gains import compare_evals, decide_gain, eval_is_outdated, unless_a_domain_lost
from rl_gate.checks.objective import in_words, not_comparable, not_recorded, objective_of
from rl_gate.checks.outcome import Kind, Outcome, no_data
from rl_gate.evidence.averages import eval_of
from rl_gate.evidence.candidate import Candidate
from rl_gate.evidence.cohort import is_scored
from rl_gate.evidence.table import PART, Array
from rl_gate.judging.run_checks import failed_checks, unsound_checks
from rl_gate.policy.policy import Policy
from rl_gate.statistics.estimates import Estimate, Sides, difference
from rl_gate.statistics.thresholds import MIN_UNITS, WINDOWS
from rl_gate.verdict import CheckResult, Decision, Model
from rl_gate_tape.errors import InputError
from rl_gate_tape.text import plural, printable

MIN_SEEDS = 3
_MOST_DOMAINS = 3

Method = Literal["paired-tasks", "eval-episodes", "seeds"]
_Scoring = Callable[[Candidate, str], tuple[float | None, str]]


class ComparedRun(Model):
    path: str
    score: float | None
    scored_on: str
    problems: list[CheckResult] = Field(description="The evidence checks that keep it from being compared.")


class Side(Model):
    label: str
    mean: float | None
    runs: list[ComparedRun]


class Difference(Model):
    """B minus A, with one-sided 95% bounds. They are null where the data has no variance."""

    estimate: float
    low: float | None
    high: float | None


class Comparison(Model):
    schema_: str = Field(default="rl-gate.comparison/v1", serialization_alias="schema")
    verdict: Decision = Field(description="pass if B is better, fail if it is worse.")
    passed: bool
    summary: str
    remedy: str | None
    method: Method
    objective: str
    difference: Difference | None
    a: Side
    b: Side


class Entrant(Struct, frozen=True):
    label: str
    runs: Sequence[tuple[str, Candidate]]
    failed_alone: Callable[[str], list[CheckResult]] | None = None  # where each run has a policy of its own

    def broken_runs(self, policy: Policy) -> dict[str, list[CheckResult]]:
        """By path, the checks that each run fails, as a broken run must not win. Eval-only runs are left out."""
        failed = {
            path: self.failed_alone(path) if self.failed_alone else failed_checks(judged, policy)
            for path, judged in self.runs
            if not judged.run.eval_only
        }
        return {path: checks for path, checks in failed.items() if checks}


def compare(a: Entrant, b: Entrant, policy: Policy) -> Comparison:
    for entrant in (a, b):
        _refuse_copies(entrant)
    everyone = [judged for entrant in (a, b) for _, judged in entrant.runs]
    objective = objective_of(policy, *everyone)
    by_eval, score = _scoring(everyone, objective)
    mix = _shared_mix(everyone, objective) if score is _training_score else None
    sides = [_side(entrant, policy, objective, partial(_score_at, mix) if mix else score) for entrant in (a, b)]
    method: Method = "seeds"
    if len(everyone) == 2 and by_eval:
        method = "paired-tasks" if any(run.evals[-1].by_task("reward") for run in everyone) else "eval-episodes"
    obstacle = _why_not_comparable(sides, everyone, objective, by_eval=by_eval)
    outcome, gain = (obstacle, None) if obstacle else _test(method, sides, everyone, policy)
    if gain and method != "paired-tasks":
        outcome = unless_a_domain_lost(outcome, _by_domain(a, b, objective, score, method), policy, None, a.label)
    verdict, summary, remedy = _conclusion(a, b, outcome, policy, is_measured=gain is not None)
    return Comparison(
        verdict=verdict,
        passed=verdict == "pass",
        summary=printable(summary),
        remedy=remedy and printable(remedy),
        method=method,
        objective=printable(objective.removeprefix(PART)),
        difference=None if gain is None else _difference(gain),
        a=sides[0],
        b=sides[1],
    )


def _conclusion(
    a: Entrant, b: Entrant, outcome: Outcome, policy: Policy, *, is_measured: bool
) -> tuple[Decision, str, str | None]:
    """The verdict, its summary and its remedy."""
    decisions: dict[Kind, Decision] = {Kind.HOLDS: "pass", Kind.VIOLATION: "fail"}
    verdict = decisions.get(outcome.kind, "inconclusive")
    summaries = {"pass": f"{b.label} is better than {a.label}", "fail": f"{b.label} is worse than {a.label}"}
    if verdict == "fail" and (in_domains := [each.message for each in outcome.findings if each.domain is not None]):
        summaries["fail"] += f": {'; '.join(in_domains[:_MOST_DOMAINS])}"
    undecided = outcome.summary if is_measured or not outcome.findings else outcome.findings[0].message
    summary, remedy = summaries.get(verdict, undecided), outcome.findings[0].remedy if outcome.findings else None
    winner = {"pass": b, "fail": a}.get(verdict)
    if winner and (broken := winner.broken_runs(policy)):
        path, failed = next(iter(broken.items()))
        verdict = "inconclusive" if winner is b else verdict
        lead = f"{b.label} scores higher" if winner is b else summary
        summary = f"{lead}, but {path} fails {', '.join(each.id for each in failed)}"
        remedy = f"Run `rl-gate judge` on {path} to see why. A waiver in --policy counts here too."
    return verdict, summary, remedy


def score_alone(judged: Candidate, policy: Policy) -> tuple[float | None, str]:
    """A run's score, and what it is of."""
    objective = objective_of(policy, judged)
    value, source = _scoring([judged], objective)[1](judged, objective)
    return value if value is None or math.isfinite(value) else None, printable(f"{in_words(objective)}, {source}")


def _scoring(everyone: Sequence[Candidate], objective: str) -> tuple[bool, _Scoring]:
    """Whether all have an eval of samples that counts, and how to score them."""
    by_eval = all(judged.evals and not eval_is_outdated(judged) for judged in everyone)
    if all(_has_a_late_mean_eval(judged, objective) for judged in everyone):
        return by_eval, _mean_eval_score
    return by_eval, _eval_score if by_eval else _training_score


def _refuse_copies(entrant: Entrant) -> None:
    """One run counted twice would shrink its side's variance."""
    seen: dict[tuple[str | float | None, ...], str] = {}
    for path, judged in entrant.runs:
        digests: tuple[str | float | None, ...] = tuple(source.digest for source in judged.run.sources)
        if judged.run.averages and (rewards := judged.curve("reward")):  # One store holds many runs.
            digests = tuple(rewards.values.tolist())
        if digests in seen and judged.curve("reward"):
            raise InputError(f"{seen[digests]} and {path} are the same run. Give each seed once.")
        seen[digests] = path


def _side(entrant: Entrant, policy: Policy, objective: str, score_of: _Scoring) -> Side:
    runs = []
    for path, judged in entrant.runs:
        score, scored_on = score_of(judged, objective)
        problems = unsound_checks(judged, policy)
        runs.append(ComparedRun(path=printable(path), score=score, scored_on=scored_on, problems=problems))
    scores = [run.score for run in runs if run.score is not None]
    mean = float(np.mean(scores)) if len(scores) == len(runs) else None
    return Side(label=printable(entrant.label), mean=mean, runs=runs)


def _eval_score(judged: Candidate, objective: str) -> tuple[float | None, str]:
    """Over all the sets that the last evaluated version was run on."""
    newest = [own.evals[-1] for own in judged.eval_sets() if own.evals[-1].version == judged.evals[-1].version]
    if not all(is_scored(each.cohort.samples).all() for each in newest):
        return None, "an eval with samples that could not be scored"
    if not (scores := [found for each in newest if (found := each.scores(objective))]):
        return None, f"an eval with no {in_words(objective)}"
    values = np.concatenate([each.values for each in scores])
    version = "" if judged.run.header.imported_from else f" (version {newest[0].version})"
    samples = sum(each.cohort.size for each in newest)
    count = plural(samples, "sample") if scores[0].tasks is None else plural(len(values), "task")
    return float(values.mean()), f"last eval{version}, {count}"


def _has_a_late_mean_eval(judged: Candidate, objective: str) -> bool:
    evals, reward = judged.curve(eval_of(objective)), judged.curve("reward")
    return bool(evals and reward and evals.rounds[-1] >= reward.rounds[reward.last_window_start])


def _mean_eval_score(judged: Candidate, objective: str) -> tuple[float | None, str]:
    evals = judged.curve(eval_of(objective))
    return (float(evals.values[-1]), f"last eval (version {evals.versions[-1]})") if evals else (None, "no eval")


def _training_score(judged: Candidate, objective: str) -> tuple[float | None, str]:
    """Over the last tenth."""
    if (curve := judged.curve(objective)) is None:
        return None, "no scored sample" if objective == "reward" else f"no {in_words(objective)}"
    starts = np.arange(len(curve)) if curve.unit == "episode" else curve.round_starts
    start = int(starts[-max(len(starts) // WINDOWS, 1)])
    return curve[start:].mean, curve.in_words(start)


def _shared_domains(everyone: Sequence[Candidate]) -> list[str]:
    if all(len(judged.domains) < 2 for judged in everyone):
        return []
    return [name for name in everyone[0].domains if all(name in judged.domains for judged in everyone)]


def _shared_mix(everyone: Sequence[Candidate], objective: str) -> dict[str, float]:
    """One weight for each domain that every run trained on, so that an easier mix is no gain."""
    curves = {
        name: [judged.domains[name].curve(objective) for judged in everyone] for name in _shared_domains(everyone)
    }
    sizes = {name: [len(each or ()) for each in own] for name, own in curves.items()}
    return {name: sum(own) for name, own in sizes.items() if min(own) >= WINDOWS}


def _score_at(mix: dict[str, float], judged: Candidate, objective: str) -> tuple[float | None, str]:
    scores = [score for name in mix if (score := _training_score(judged.domains[name], objective)[0]) is not None]
    if len(scores) < len(mix):
        return None, f"a domain with no {in_words(objective)}"
    return fmean(scores, list(mix.values())), f"the end of {plural(len(mix), 'domain')}, at one mix"


def _by_domain(a: Entrant, b: Entrant, objective: str, score: _Scoring, method: Method) -> dict[str, tuple[str, Sides]]:
    """Each domain's score in each seed, or its eval episodes."""

    def scores_of(entrant: Entrant, name: str) -> Array:
        views = [judged.domains[name] for _, judged in entrant.runs]
        if score is _eval_score and not all(each.evals for each in views):
            return np.zeros(0)
        if method == "eval-episodes":
            return found.values if (found := views[0].evals[-1].scores(objective)) else np.zeros(0)
        return np.array([value for each in views if (value := score(each, objective)[0]) is not None])

    names = _shared_domains([judged for entrant in (a, b) for _, judged in entrant.runs])
    sides = {name: Sides(scores_of(a, name), scores_of(b, name)) for name in names}
    return {name: (in_words(objective), own) for name, own in sides.items() if own.units >= MIN_SEEDS}


def _why_not_comparable(
    sides: list[Side], everyone: list[Candidate], objective: str, *, by_eval: bool
) -> Outcome | None:
    runs = [run for side in sides for run in side.runs]
    for run, judged in zip(runs, everyone, strict=True):
        if not run.problems and objective != "reward" and (missing := not_recorded(objective, judged, run.path)):
            return missing
    if broken := [run for run in runs if run.problems or run.score is None]:
        summary = f"{len(broken):,} of {len(runs):,} runs cannot be compared"
        return no_data(summary, "Run them again. Leaving out a seed that crashed would flatter its side.")
    if different := not_comparable(objective, everyone):
        return different
    if (
        by_eval
        and len(runs) > 2
        and len({frozenset(task.id for task in run.evals[-1].by_task(objective) or ()) for run in everyone}) > 1
    ):
        return no_data("the evals have different tasks", "Evaluate every run on the same tasks.")
    return None


def _test(
    method: Method, sides: list[Side], everyone: list[Candidate], policy: Policy
) -> tuple[Outcome, Estimate | None]:
    objective = objective_of(policy, *everyone)
    if method == "paired-tasks":
        return compare_evals(everyone[0], everyone[1], policy, None, (sides[0].label, sides[1].label))
    if method == "eval-episodes":
        evals = [run.evals[-1].scores(objective) for run in everyone]
        units, fewest, scores = "eval episodes a side", MIN_UNITS, [each.values for each in evals if each]
    else:
        units, fewest = "seeds a side", MIN_SEEDS
        scores = [np.array([run.score for run in side.runs]) for side in sides]
    if min(map(len, scores)) < fewest:
        remedy = f"Give at least {fewest} {units}."
        remedy += " To compare two checkpoints, evaluate both on the same tasks." if method == "seeds" else ""
        return no_data(f"there are too few {units} to decide", remedy), None
    gain = difference(Sides(scores[0], scores[1]))
    return decide_gain(gain, f"the difference is {gain}", units, f"Keep {sides[0].label}."), gain


def _difference(gain: Estimate) -> Difference:
    low, high = (gain.low, gain.high) if math.isfinite(gain.low) else (None, None)
    return Difference(estimate=gain.value, low=low, high=high)
