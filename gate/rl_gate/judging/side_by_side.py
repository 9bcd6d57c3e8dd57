"""All that the page of a comparison shows: which side is better, and the curves, domains and tasks behind that."""

from collections import defaultdict
from collections.abc import Mapping
from statistics import fmean
from typing import NamedTuple

from rl_gate.checks.benchmark_evidence import trusted_results
from rl_gate.checks.gains import last_evals_by_task
from rl_gate.checks.objective import in_words, objective_of
from rl_gate.evidence.benchmarks import Benchmarked
from rl_gate.evidence.candidate import Candidate
from rl_gate.judging.benchmarks import BenchmarkComparison, compare_results
from rl_gate.judging.comparison import Comparison, Entrant, compare
from rl_gate.judging.domains import domains_of
from rl_gate.judging.progress import progress_of
from rl_gate.judging.series import series_of
from rl_gate.judging.tasks import task_changes
from rl_gate.policy.policy import Policy
from rl_gate.verdict import CheckResult, Progress, Series, TaskChange, TaskList
from rl_gate_tape.privacy import task_label
from rl_gate_tape.text import printable

_TASKS_EACH_WAY = 50
_ALL = 2**31

_ByTask = Mapping[tuple[str, str | None], float]


class DomainScores(NamedTuple):
    """A domain that the sides score in different ways has a row for each."""

    name: str
    scored_on: str
    a: float | None
    b: float | None


class SideBySide(NamedTuple):
    comparison: Comparison
    ahead: list[str]  # the labels of the sides that clearly win overall, in a domain or on a benchmark
    failed: dict[str, list[CheckResult]]  # by run, where one side alone is ahead: the checks that it fails
    series: dict[str, Series]  # by run
    progress: dict[str, Progress]
    domains: list[DomainScores]  # the worst for B first
    names_domains: list[str]  # the runs that do
    # The rest needs one run a side.
    tasks: TaskList  # `before` is A's. Only those that differ most are listed, from B's worst to its best.
    benchmarks: BenchmarkComparison | None
    lacks_benchmarks: list[str]

    @property
    def worse(self) -> list[TaskChange]:
        return [each for each in self.tasks.tasks if each.after < each.before]

    @property
    def gained(self) -> list[TaskChange]:
        return [each for each in reversed(self.tasks.tasks) if each.after > each.before]

    @property
    def better(self) -> str | None:
        """What could not be compared may be where the other side is ahead. A broken run's score is no win."""
        has_doubts = self.benchmarks is not None and bool(self.benchmarks.findings)
        return self.ahead[0] if len(self.ahead) == 1 and not has_doubts and not self.failed else None


def side_by_side(a: Entrant, b: Entrant, policy: Policy) -> SideBySide:
    comparison, runs = compare(a, b, policy), dict([*a.runs, *b.runs])
    of_a, of_b = (_domain_scores(each, policy) for each in (a, b))
    domains = [DomainScores(*key, of_a.get(key), of_b.get(key)) for key in sorted(of_a | of_b)]
    tasks, benchmarks, lacking = TaskList(), None, []
    # A comparison fails where its second side loses anything, so it is made both ways round.
    verdicts = {a.label: [comparison.verdict], b.label: [compare(b, a, policy).verdict]}
    if len(runs) == 2:
        old, new = runs.values()
        tasks = _flipped(old, new, policy)
        before, after = results = trusted_results(old), trusted_results(new)
        lacking = [name for name, own in zip(runs, results, strict=True) if own is None]
        if before and after:
            benchmarks = compare_results(Benchmarked(after.after, before.after), policy, (a.label, b.label))
            swapped = compare_results(Benchmarked(before.after, after.after), policy, (b.label, a.label))
            verdicts[a.label].append(benchmarks.verdict)
            verdicts[b.label].append(swapped.verdict)
    is_sound = not any(run.problems for run in (*comparison.a.runs, *comparison.b.runs))
    ahead = [label for label, own in verdicts.items() if is_sound and "fail" in own]
    return SideBySide(
        comparison,
        ahead,
        next((side.broken_runs(policy) for side in (a, b) if ahead == [side.label]), {}),
        {name: series_of(judged) for name, judged in runs.items()},
        {name: progress_of(judged, policy) for name, judged in runs.items()},
        sorted(domains, key=lambda each: 0 if each.a is None or each.b is None else each.b - each.a),
        [name for name, judged in runs.items() if judged.domains],
        tasks,
        benchmarks,
        lacking,
    )


def _domain_scores(entrant: Entrant, policy: Policy) -> dict[tuple[str, str], float]:
    """By name and what it is scored on: the mean over the seeds, where they all have it."""
    found = defaultdict(list)
    for _, judged in entrant.runs:
        for each in domains_of(judged, policy, []):
            if each.after is not None:
                found[each.name, each.scored_on or ""].append(each.after)
    return {key: fmean(own) for key, own in found.items() if len(own) == len(entrant.runs)}


def _flipped(old: Candidate, new: Candidate, policy: Policy) -> TaskList:
    scored_on, before, after = _in_evals(old, new, policy) or _late_in_training(old, new, policy)
    shared = [task for task in after if task in before]
    change = {task: round(after[task] - before[task], 9) for task in shared}
    fell = sorted((task for task in shared if change[task] < 0), key=change.__getitem__)
    rose = sorted((task for task in shared if change[task] > 0), key=change.__getitem__)
    tasks = [
        TaskChange(task_id=task[0], domain=task[1], before=before[task], after=after[task])
        for task in (*fell[:_TASKS_EACH_WAY], *rose[-_TASKS_EACH_WAY:])
    ]
    return TaskList(tasks=tasks, scored_on=scored_on, total=len(shared), fell=len(fell), rose=len(rose))


def _in_evals(old: Candidate, new: Candidate, policy: Policy) -> tuple[str, _ByTask, _ByTask] | None:
    objective = objective_of(policy, old, new)
    before, after = (
        {(task_label(task.id), task.domain and printable(task.domain)): score for task, score in side.items()}
        for side in last_evals_by_task(old, new, objective)
    )
    return None if before.keys().isdisjoint(after) else (printable(f"eval {in_words(objective)}"), before, after)


def _late_in_training(old: Candidate, new: Candidate, policy: Policy) -> tuple[str | None, _ByTask, _ByTask]:
    first, second = (task_changes(each, policy.objective, limit=_ALL) for each in (old, new))
    if first.scored_on != second.scored_on:
        return None, {}, {}
    before, after = ({(each.task_id, each.domain): each.after for each in side.tasks} for side in (first, second))
    return first.scored_on, before, after
