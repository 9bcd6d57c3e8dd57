"""Is B better than A? Two checkpoints by their evals, or two recipes by one score per seed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from pydantic import BaseModel, Field

from rl_gate.checks.gains import compare_evals, decide_gain
from rl_gate.checks.outcome import Kind, Outcome, no_data
from rl_gate.evidence.candidate import Candidate
from rl_gate.evidence.cohort import Cohort, is_scored
from rl_gate.policy import Policy
from rl_gate.running import unsound_checks
from rl_gate.statistics import intervals
from rl_gate.statistics.intervals import Interval
from rl_gate.statistics.tasks import MIN_TASKS, named_task_means
from rl_gate.verdict import CheckResult, Decision
from rl_gate_tape.errors import InputError
from rl_gate_tape.text import plural, printable

MIN_SEEDS = 3

Method = Literal["paired-tasks", "eval-episodes", "seeds"]


class ComparedRun(BaseModel):
    path: str
    score: float | None
    scored_on: str
    problems: list[CheckResult] = Field(description="The evidence checks that keep it from being compared.")


class Side(BaseModel):
    label: str
    mean: float | None
    runs: list[ComparedRun]


class Difference(BaseModel):
    """B minus A, with one-sided 95% bounds. They are null where the data has no variance."""

    estimate: float
    low: float | None
    high: float | None


class Comparison(BaseModel):
    schema_: str = Field(default="rl-gate.comparison/v1", serialization_alias="schema")
    verdict: Decision = Field(description="pass if B is better, fail if it is worse.")
    passed: bool
    summary: str
    remedy: str | None
    method: Method
    difference: Difference | None
    a: Side
    b: Side


@dataclass(frozen=True)
class Entrant:
    label: str
    runs: Sequence[tuple[str, Candidate]]


def compare(a: Entrant, b: Entrant, policy: Policy) -> Comparison:
    for entrant in (a, b):
        _refuse_copies(entrant)
    everyone = [judged for entrant in (a, b) for _, judged in entrant.runs]
    by_eval = all(_has_a_late_eval(judged) for judged in everyone)
    sides = [_side(entrant, policy, by_eval=by_eval) for entrant in (a, b)]
    method: Method = "seeds"
    if len(everyone) == 2 and by_eval:
        method = "paired-tasks" if any(named_task_means(_last_eval(run)) for run in everyone) else "eval-episodes"
    outcome, gain = _unsound(sides, everyone, by_eval=by_eval) or _test(method, sides, everyone)
    decisions: dict[Kind, Decision] = {Kind.HOLDS: "pass", Kind.VIOLATION: "fail"}
    verdict = decisions.get(outcome.kind, "inconclusive")
    summaries = {"pass": f"{b.label} is better than {a.label}", "fail": f"{b.label} is worse than {a.label}"}
    undecided = outcome.summary if gain or not outcome.findings else outcome.findings[0].message
    return Comparison(
        verdict=verdict,
        passed=verdict == "pass",
        summary=printable(summaries.get(verdict, undecided)),
        remedy=printable(outcome.findings[0].remedy) if outcome.findings else None,
        method=method,
        difference=None if gain is None else _difference(gain),
        a=sides[0],
        b=sides[1],
    )


def _refuse_copies(entrant: Entrant) -> None:
    """One run counted twice would shrink its side's variance."""
    seen: dict[tuple[str | None, ...], str] = {}
    for path, judged in entrant.runs:
        digests = tuple(source.digest for source in judged.run.sources)
        if digests in seen and judged.scored.size:
            raise InputError(f"{seen[digests]} and {path} are the same run. Give each seed once.")
        seen[digests] = path


def _has_a_late_eval(judged: Candidate) -> bool:
    """An eval from before training says nothing of where a run ended."""
    if not judged.evals:
        return False
    trained = [each.version for each in judged.rounds if each.version is not None]
    is_after_training = (judged.evals[-1][0].version or 0) > min(trained, default=0)
    return is_after_training or judged.run.eval_only or judged.run.header.imported_from is not None


def _last_eval(judged: Candidate) -> Cohort:
    return judged.run.samples_of(judged.evals[-1])


def _side(entrant: Entrant, policy: Policy, *, by_eval: bool) -> Side:
    runs = []
    for path, judged in entrant.runs:
        score, scored_on = _eval_score(judged) if by_eval else _training_score(judged.scored)
        problems = unsound_checks(judged, policy)
        runs.append(ComparedRun(path=printable(path), score=score, scored_on=scored_on, problems=problems))
    scores = [run.score for run in runs if run.score is not None]
    mean = float(np.mean(scores)) if len(scores) == len(runs) else None
    return Side(label=printable(entrant.label), mean=mean, runs=runs)


def _eval_score(judged: Candidate) -> tuple[float | None, str]:
    cohort = _last_eval(judged)
    if not is_scored(cohort.samples).all():
        return None, "an eval with samples that could not be scored"
    by_task = named_task_means(cohort)
    version = "" if judged.run.header.imported_from else f" (version {judged.evals[-1][0].version})"
    if by_task:
        return float(np.mean(list(by_task.values()))), f"last eval{version}, {plural(len(by_task), 'task')}"
    return float(cohort.samples["reward"].mean()), f"last eval{version}, {plural(cohort.size, 'sample')}"


def _training_score(scored: Cohort) -> tuple[float | None, str]:
    if not scored.size:
        return None, "no scored sample"
    count = len(scored.group_starts)
    if scored.grouped:
        first_round = scored.round_numbers[-max(len(scored.round_numbers) // 10, 1)]
        length = int((scored.of_groups("round") >= first_round).sum())
    else:
        length = max(count // 10, 1)
    window = scored.window(count - length, count)
    return float(scored.samples["reward"][scored.rows_in(window)].mean()), window.words


def _unsound(sides: list[Side], everyone: list[Candidate], *, by_eval: bool) -> tuple[Outcome, None] | None:
    runs = [run for side in sides for run in side.runs]
    if broken := [run for run in runs if run.problems or run.score is None]:
        summary = f"{len(broken):,} of {len(runs):,} runs cannot be compared"
        return no_data(summary, "Run them again. Leaving out a seed that crashed would flatter its side."), None
    if by_eval and len(runs) > 2 and len({frozenset(named_task_means(_last_eval(run)) or ()) for run in everyone}) > 1:
        return no_data("the evals have different tasks", "Evaluate every run on the same tasks."), None
    return None


def _test(method: Method, sides: list[Side], everyone: list[Candidate]) -> tuple[Outcome, Interval | None]:
    if method == "paired-tasks":
        return compare_evals(everyone[0], everyone[1], None, (sides[0].label, sides[1].label))
    if method == "eval-episodes":
        cohorts = [_last_eval(run) for run in everyone]
        units, fewest, scores = "eval episodes a side", MIN_TASKS, [cohort.group_means for cohort in cohorts]
    else:
        units, fewest, scores = (
            "seeds a side",
            MIN_SEEDS,
            [np.array([run.score for run in side.runs]) for side in sides],
        )
    if min(map(len, scores)) < fewest:
        remedy = f"Give at least {fewest} {units}."
        remedy += " To compare two checkpoints, evaluate both on the same tasks." if method == "seeds" else ""
        return no_data(f"there are too few {units} to decide", remedy), None
    gain = intervals.welch(*scores)
    return decide_gain(gain, f"the difference is {gain}", units, f"Keep {sides[0].label}."), gain


def _difference(gain: Interval) -> Difference:
    low, high = (gain.low, gain.high) if math.isfinite(gain.low) else (None, None)
    return Difference(estimate=gain.estimate, low=low, high=high)
