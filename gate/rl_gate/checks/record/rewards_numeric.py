"""Rewards that are not numbers."""

import numpy as np
from pydantic import Field

from rl_gate.checks.declaration import Need, check
from rl_gate.checks.findings import on_curve, sample_finding, status_in_words, worth_naming
from rl_gate.checks.logs.record import lost_evals, means_numeric
from rl_gate.checks.outcome import Kind, Outcomes, each, holds, not_applicable
from rl_gate.checks.reading import Steps
from rl_gate.checks.settings import EvidenceSettings, Share
from rl_gate.evidence.candidate import Candidate
from rl_gate.evidence.table import Table
from rl_gate.statistics.estimates import percent
from rl_gate.verdict import Finding
from rl_gate_tape.events import MAX_REWARD


class RewardsNumericSettings(EvidenceSettings):
    max_unscored: Share = Field(default=0.0, description="The share of samples that may lack a reward, with a status.")


def _beyond_saving(judged: Candidate, settings: RewardsNumericSettings) -> Steps:
    """A tolerated share of unscored samples can still fall as the run goes on."""
    samples = judged.run.everything.samples
    missing = np.isnan(samples["reward"])
    if (missing & (samples["status"] == 0) if settings.max_unscored else missing).any():
        yield from rewards_numeric.run(judged, settings)


@check(
    "rewards-numeric",
    family="evidence",
    order=40,
    level="required",
    needs=Need.SAMPLES | Need.AVERAGES,
    settings=RewardsNumericSettings,
    live=_beyond_saving,
    question="Is every reward a finite number?",
    risk="The grader crashed or returned NaN, and the trainer went on.",
    rule='Fails on a reward that is null, NaN, infinite, `true` or a string such as `"1.0"`. Up to `max_unscored` of '
    "the samples may lack a reward, with a warning, if their status says why.",
    remedy="Fix the reward function. To tolerate a few timeouts, set `max_unscored`.",
)
def rewards_numeric(judged: Candidate, settings: RewardsNumericSettings) -> Outcomes:
    if judged.run.averages:
        yield from means_numeric(judged)
        return
    samples = judged.run.everything.samples
    if not samples.size:
        yield not_applicable("there is no sample", "See has-samples.")
        return
    yield from lost_evals(judged) if judged.run.header.imported_from else ()
    rows = np.flatnonzero(np.isnan(samples["reward"]))
    explained = samples["status"][rows] != 0
    unexplained, unscored = rows[~explained], rows[explained]
    remedy = f"Write the reward as a finite JSON number (up to {MAX_REWARD:g}), or as null with a status."
    yield from each(
        Kind.VIOLATION,
        f"{len(unexplained):,} of {samples.size:,} rewards "
        + ("is not a number" if len(unexplained) == 1 else "are not numbers"),
        worth_naming(samples, unexplained),
        lambda row: _bad_reward(judged, samples, row, remedy),
    )
    share = len(unscored) / samples.size
    tolerated = share <= settings.max_unscored
    advice = "Fix the reward function. Its errors are in `rl-gate samples`, or else in the trainer's log." + (
        "" if tolerated else " To tolerate a few, set max_unscored in [checks.rewards-numeric]."
    )
    if not tolerated and samples["eval"][unscored].all():
        advice += " Or run that eval again in a new launch, on the same tasks."
    yield from each(
        Kind.WARNING if tolerated else Kind.VIOLATION,
        f"{len(unscored):,} of {samples.size:,} samples could not be scored "
        f"({percent(share)}; {percent(settings.max_unscored)} is allowed)",
        worth_naming(samples, unscored),
        lambda row: _bad_reward(judged, samples, row, advice),
    )
    yield holds("every reward is a finite number")


def _bad_reward(judged: Candidate, samples: Table, row: int, remedy: str) -> Finding:
    said = [f"reward is {samples.text('fault', row) or 'null'}", *status_in_words(samples, row)]
    finding = sample_finding(judged, samples, row, ", ".join(said), remedy)
    return on_curve("unscored", finding) if finding.rounds else finding
