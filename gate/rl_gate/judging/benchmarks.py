"""The table of benchmark scores, for a verdict, and for `compare` on two folders of results."""

import math
from collections.abc import Iterator
from typing import Literal

import numpy as np
from pydantic import Field

from rl_gate.checks.benchmark_evidence import trusted_results
from rl_gate.checks.benchmark_scores import Doubt, Watched, Weighed, is_lower_better, some_names, weigh
from rl_gate.checks.outcome import unplaced
from rl_gate.checks.settings import BenchmarkRules, Terms
from rl_gate.evidence.benchmarks import Benchmarked
from rl_gate.evidence.candidate import Candidate
from rl_gate.verdict import BenchmarkScore, Decision, Finding, Model
from rl_gate_tape.text import printable, shorten

_GRAVEST_FIRST = ["fail", "inconclusive", "warn", "pass"]


class Flips(Model):
    name: str
    metric: str
    worse: list[str] = Field(description="The ids of the tasks that got worse, the largest change first.")
    better: list[str]


class BenchmarkComparison(Model):
    schema_: str = Field(default="rl-gate.benchmark-comparison/v1", serialization_alias="schema")
    verdict: Decision = Field(description="fail if any benchmark clearly fell, else pass if one clearly rose.")
    passed: bool
    summary: str
    labels: tuple[str, str] = Field(description="Of A, which is `before`, and of B.")
    findings: list[Finding] = Field(description="What could not be compared.")
    benchmarks: list[BenchmarkScore]
    flipped: list[Flips]


def scores_of(judged: Candidate, terms: Terms) -> list[BenchmarkScore]:
    """Empty unless the results are the judged files' own, so that no report shows another model's as theirs."""
    results = trusted_results(judged)
    return [] if results is None else _rows(results, weigh(results, terms), terms)


def compare_results(results: Benchmarked, policy: Terms, labels: tuple[str, str]) -> BenchmarkComparison:
    """Limits and margins are for a promotion, so only what a policy says of the scores themselves counts here."""
    assert results.before is not None
    named = policy.benchmarks.keys() & results.after.benchmarks.keys()
    terms = Terms(benchmarks={name: policy.benchmarks[name].without_limits() for name in named})
    changed = [
        unplaced("the results were changed after their receipt was written", "Evaluate again.", printable(side.path))
        for side in results.sides
        if side.were_changed
    ]
    weighed = Weighed([], []) if changed else weigh(results, terms)
    findings = [*changed, *weighed.findings]
    verdict, summary = _decide(weighed, *labels, has_doubts=bool(findings))
    return BenchmarkComparison(
        verdict=verdict,
        passed=verdict == "pass",
        summary=printable(summary),
        labels=(printable(labels[0]), printable(labels[1])),
        findings=findings,
        benchmarks=_rows(results, weighed, terms),
        flipped=[_flips(each, results.after.benchmarks[each.benchmark].tasks) for each in weighed.watched],
    )


def _decide(weighed: Weighed, a: str, b: str, *, has_doubts: bool) -> tuple[Decision, str]:
    fell = [*dict.fromkeys(each.benchmark for each in weighed.watched if each.has_lost)]
    rose = [*dict.fromkeys(each.benchmark for each in weighed.watched if each.has_gained() and not each.rules.may_fall)]
    if fell:
        also = f", and better on {some_names(rose)}" if rose else ""
        return "fail", f"{b} is worse than {a} on {some_names(fell)}{also}"
    better = f"{b} is better than {a} on {some_names(rose)}"
    if has_doubts:  # What cannot be compared may be what fell.
        return "inconclusive", f"{better}, but " * bool(rose) + "not all of the results can be compared"
    return ("pass", better) if rose else ("inconclusive", f"{b} is not clearly better or worse than {a}")


def _flips(watched: Watched, tasks: list[str]) -> Flips:
    changes = watched.scores.changes
    largest_first = np.argsort(-np.abs(changes), kind="stable")
    worse, better = (
        [shorten(tasks[at], 200) for at in largest_first[sign * changes[largest_first] > 0].tolist()]
        for sign in (-1, 1)
    )
    return Flips(name=_label(watched.benchmark), metric=_label(watched.metric), worse=worse, better=better)


def _rows(results: Benchmarked, weighed: Weighed, terms: Terms) -> list[BenchmarkScore]:
    rows = {(each.benchmark, each.metric): _row(each) for each in weighed.watched}
    for doubt in weighed.doubts:
        for metric, row in _as_reported(results, doubt, terms.benchmarks.get(doubt.benchmark, BenchmarkRules())):
            if rows.get((doubt.benchmark, metric), row).status != "fail":
                rows[doubt.benchmark, metric] = row
    return sorted(rows.values(), key=lambda row: (_GRAVEST_FIRST.index(row.status), row.name, row.metric))


def _row(watched: Watched) -> BenchmarkScore:
    scores, change = watched.scores, watched.change if watched.is_compared else None
    moved: Literal["better", "worse"] | None = (
        "worse" if watched.has_fallen else "better" if watched.has_gained() else None
    )
    has_bounds = change is not None and math.isfinite(change.low) and math.isfinite(change.high)
    return BenchmarkScore(
        name=_label(watched.benchmark),
        metric=_label(watched.metric),
        tasks=scores.tasks,
        errors=scores.errors,
        before=scores.total_before if change else None,
        after=scores.total,
        change=change.value if change else None,
        low=change.low if change and has_bounds else None,
        high=change.high if change and has_bounds else None,
        lower_is_better=scores.sign < 0,
        moved=moved,
        status=watched.status,
    )


def _as_reported(results: Benchmarked, doubt: Doubt, rules: BenchmarkRules) -> Iterator[tuple[str, BenchmarkScore]]:
    """The harness's own totals, for the scores that cannot be judged."""
    before, after = (each and each.benchmarks.get(doubt.benchmark) for each in (results.before, results.after))
    old, new = (each.scores if each else {} for each in (before, after))
    for metric, score in (old | new).items():
        if (doubt.metric or rules.metric) in (None, metric):
            row = BenchmarkScore(
                name=_label(doubt.benchmark),
                metric=_label(metric),
                tasks=len(after.tasks) if after else 0,
                before=old[metric].reported if metric in old else None,
                after=new[metric].reported if metric in new else None,
                lower_is_better=is_lower_better(score, rules),
                status="inconclusive",
            )
            yield metric, row


def _label(name: str) -> str:
    return shorten(name, 200)
