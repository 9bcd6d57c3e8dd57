"""Eval tasks that left one domain and came back under another's name.

Two data sets that number their tasks alike can look the same, so this may show a fall, and must never show a gain.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from rl_gate.evidence.cohort import Cohort
from rl_gate.evidence.columns import NONE
from rl_gate.evidence.evaluations import Evaluation
from rl_gate.evidence.slices import Slice, domain_name

_NEARLY_ALL = 0.9

_Task = tuple[int, int]  # the codes of its domain and its id


def with_renamed_tasks(whole: Slice) -> Mapping[str, Slice]:
    """Each domain that tasks have left, with their later evals as its own."""
    evals = whole.evals
    if not (earlier := _earlier_names(evals) if evals and len(whole.domains) > 1 else {}):
        return {}
    samples = evals[0].cohort.samples
    domains, tasks = np.full((2, len(samples.texts["task"]) + 1), NONE)  # The last is where NONE lands.
    for (_, new), old in earlier.items():
        domains[new], tasks[new] = old

    def as_before(each: Evaluation) -> Evaluation:
        own, codes = each.cohort.samples, each.cohort.samples["task"]
        for name, old in (("domain", domains[codes]), ("task", tasks[codes])):
            own = own.with_column(name, np.where(old == NONE, own[name], old))
        return replace(each, cohort=Cohort(own))

    followed = replace(whole, evals=list(map(as_before, evals))).domains
    return {name: followed[name] for name in {domain_name(samples, domain) for domain, _ in earlier.values()}}


def _earlier_names(evals: Sequence[Evaluation]) -> dict[_Task, _Task]:
    """For a task of the newest eval, the one with its id that had left by the time it came."""
    ids = evals[0].cohort.samples.texts.get("task", ())
    seen = [
        (each.version, scores.domains.tolist(), scores.tasks.tolist())
        for each in evals
        if (scores := each.scores("reward")) and scores.tasks is not None and scores.domains is not None
    ]
    codes = set().union(*(tasks for *_, tasks in seen))
    if len({ids[code] for code in codes}) == len(codes):  # An id has a code for each domain that it was in.
        return {}
    last, first = (
        {task: version for version, *own in order for task in zip(*own, strict=True)} for order in (seen, seen[::-1])
    )
    left: dict[int, dict[str, _Task]] = defaultdict(dict)
    came: dict[int, dict[str, _Task]] = defaultdict(dict)
    for task, version in last.items():
        if task[0] != NONE and (version < evals[-1].version or first[task] > evals[0].version):
            (left if version < evals[-1].version else came)[task[0]][ids[task[1]]] = task
    found: dict[_Task, _Task] = {}
    for old in (left[domain] for domain in sorted(left)):
        for new in (came[domain] for domain in sorted(came)):
            same = [it for it in old.keys() & new.keys() if last[old[it]] < first[new[it]]]
            # Any two data sets can share bare numbers, so then neither may have many others.
            if same and len(same) >= _NEARLY_ALL * (max if same[0].isdigit() else min)(len(old), len(new)):
                found |= {new.pop(it): old.pop(it) for it in same}
    return found
