"""Advantages that were computed over the wrong groups."""

import math

import numpy as np
from pydantic import Field

from rl_gate.checks.declaration import Need, check
from rl_gate.checks.outcome import (
    Kind,
    Outcomes,
    each,
    holds,
    no_data,
    not_applicable,
    percent,
)
from rl_gate.checks.settings import Settings, Share
from rl_gate.evidence.candidate import Candidate
from rl_gate.evidence.cohort import is_scored
from rl_gate.evidence.table import Array
from rl_gate.verdict import Finding
from rl_gate_tape.text import plural


class AdvantagesMatchSettings(Settings):
    max_share: Share = Field(default=0.01, description="The share of groups whose advantages may be wrong.")


@check(
    "advantages-match",
    family="health",
    order=170,
    level="block",
    needs=Need.SAMPLES | Need.ATTEMPTS,
    settings=AdvantagesMatchSettings,
    question="Do the advantages follow the rewards?",
    rule='With `estimator: "group"`: fails if too many groups have advantages that are not a positive multiple of '
    "reward minus the mean of the group (within 1e-3 + 1%), or if any is not finite. Groups with a sample that "
    "is not `ok` are left out.",
)
def advantages_match(judged: Candidate, settings: AdvantagesMatchSettings) -> Outcomes:
    if judged.run.header.estimator != "group":
        yield not_applicable('the run does not declare estimator: "group"', "Declare it, and record advantages.")
        return
    training = judged.training
    usable = is_scored(training.samples) & ~np.isnan(training.samples["advantage"])
    whole = training.count_per_group(usable) == training.group_sizes
    cohort = training.where(training.per_sample(whole))
    if not cohort.grouped:
        yield no_data("no whole group has its advantages recorded", "Record advantage on each sample.")
        return
    recorded = cohort.samples["advantage"]
    infinite = cohort.count_per_group(np.isinf(recorded)) > 0
    centred = cohort.samples["reward"] - cohort.per_sample(cohort.group_means)
    with np.errstate(all="ignore"):
        scale = cohort.per_group(np.add, recorded * centred) / cohort.per_group(np.add, centred**2)
        expected = centred * cohort.per_sample(np.where(cohort.group_varies, scale, 0.0))
        close = np.abs(recorded - expected) <= 1e-3 + 0.01 * np.abs(expected)
    wrong = (cohort.count_per_group(~close) > 0) | (cohort.group_varies & ~(scale > 0))

    def finding(group: int, what: str) -> Finding:
        row = int(cohort.group_starts[group])
        rows, number = slice(row, row + min(int(cohort.group_sizes[group]), 8)), int(cohort.samples["round"][row])
        values = f"rewards {_listed(cohort.samples['reward'][rows])} have advantages {_listed(recorded[rows])}"
        message = f"{judged.run.name_group(cohort.samples, row)}: {values}"
        return judged.finding(message, what, int(cohort.samples["position"][row]), (number, number))

    yield from each(
        Kind.VIOLATION,
        f"{plural(int(infinite.sum()), 'group has', 'groups have')} an advantage that is not finite",
        np.flatnonzero(infinite),
        lambda group: finding(group, "Add an epsilon where the group's deviation divides."),
    )
    if wrong.mean() > settings.max_share:
        yield from each(
            Kind.VIOLATION,
            f"in {percent(wrong.mean())} of groups the advantages do not follow the rewards "
            f"(the limit is {percent(settings.max_share)})",
            np.flatnonzero(wrong),
            lambda group: finding(
                group, 'Check how samples are grouped. If this is by design, declare estimator: "other".'
            ),
        )
    yield holds(f"the advantages of {plural(len(wrong), 'group')} follow the rewards")


def _listed(values: Array) -> str:
    return ", ".join(f"{value:.3g}" if math.isfinite(value) else "not finite" for value in values.tolist())
