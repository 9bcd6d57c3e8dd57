"""Groups whose samples answer different tasks, so that their rewards cannot be compared."""

import numpy as np

from rl_gate.checks.declaration import Need, check
from rl_gate.checks.findings import positions_in, without_groups
from rl_gate.checks.outcome import Kind, Outcomes, each, holds, no_data, not_applicable
from rl_gate.checks.settings import Settings
from rl_gate.evidence.candidate import Candidate
from rl_gate.evidence.columns import NONE
from rl_gate.evidence.examples import keys_of
from rl_gate.verdict import Finding
from rl_gate_tape.privacy import task_label
from rl_gate_tape.text import quote

_REMEDY = (
    "Check how samples are gathered into groups. If task_id names a sample and not its task, record the task's. "
    'If rewards are not compared within a group, declare estimator="other".'
)


@check(
    "one-task-per-group",
    order=260,
    level="block",
    needs=Need.SAMPLES,
    question="Does each group hold one task?",
    risk="Rewards of different tasks are compared, so the advantages measure difficulty.",
    rule="Fails on a training group whose samples have different `task_id`s. It does not apply with `estimator: "
    '"other"`, where a group may be only a batch.',
    remedy="Check how samples are gathered into groups, and that `task_id` names the task and not the sample.",
)
def one_task_per_group(judged: Candidate, _: Settings) -> Outcomes:
    if reason := without_groups(judged):
        yield reason
        return
    if judged.run.header.estimator == "other":
        yield not_applicable("with another estimator, a group may be only a batch", "Do not require this check.")
        return
    training = judged.training
    samples, tasks = training.samples, training.samples["task"]
    if tasks.max() == NONE:
        yield no_data("the samples have no task ids", "Record task_id on each sample.")
        return
    if tasks.min() == NONE:  # A sample with no id is in no other task.
        tasks = np.where(tasks == NONE, training.per_sample(training.per_group(np.maximum, tasks)), tasks)
    differs = np.append(False, tasks[1:] != tasks[:-1])
    differs[training.group_starts] = False
    rows = np.flatnonzero(differs)
    groups, firsts = np.unique(np.searchsorted(training.group_starts, rows, side="right"), return_index=True)

    def describe(row: int) -> Finding:
        both = " and ".join(quote(task_label(samples.texts["task"][tasks[each]]), 80) for each in (row - 1, row))
        number = int(samples["round"][row])
        message = f"{judged.run.name_group(samples, row)} has the tasks {both}"
        return judged.finding(
            message, _REMEDY, int(samples["position"][row]), (number, number), keys_of(samples, [row - 1, row])
        )

    summary = f"{len(groups):,} of {len(training.group_starts):,} groups mix tasks"
    if len(groups):
        yield from each(Kind.VIOLATION, summary, rows[firsts], describe, positions_in(training, groups - 1))
    yield holds("no group mixes tasks")
