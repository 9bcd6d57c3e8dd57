"""Rounds that had something to learn from, and changed nothing."""

import math
from bisect import bisect_right
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from pydantic import Field

from rl_gate.checks.declaration import Need, check
from rl_gate.checks.findings import on_curve, round_finding, without_groups
from rl_gate.checks.logs.updates import updates_shown
from rl_gate.checks.outcome import Kind, Outcomes, each, holds, no_data
from rl_gate.checks.settings import Settings, Share
from rl_gate.evidence.candidate import Candidate
from rl_gate.evidence.islands import same_weights
from rl_gate.evidence.rounds import RoundRecord
from rl_gate.evidence.run import Evidence
from rl_gate.statistics.estimates import percent
from rl_gate.verdict import Finding
from rl_gate_tape.events import Publication

_OF_AN_UPDATE = ("lr", "grad_norm")
_NO_UPDATE = "Check the learning-rate schedule, the loss mask and the loss scaler."


class UpdatesAppliedSettings(Settings):
    max_share: Share = Field(default=0.2, description="The share of rounds with signal that may lack an update.")


class _Update(NamedTuple):
    record: RoundRecord
    has_signal: bool
    shown_by: float | None  # the first version at which the tape shows how it went; None if it never does
    why_not: str  # empty if it did update the weights


@check(
    "updates-applied",
    family="health",
    order=160,
    level="block",
    needs=Need.SAMPLES | Need.ROUNDS | Need.AVERAGES,
    settings=UpdatesAppliedSettings,
    question="Did rounds with signal lead to updates?",
    risk="The learning rate fell to zero, or every token was masked, for much of the run.",
    rule="Of the rounds in which rewards vary, fails if over `max_share`, and at least two, changed nothing: "
    "`grad_norm` or `lr` was 0, the step was skipped, the published hash stayed the same, or only a critic moved.",
    remedy="Check the learning-rate schedule, the loss mask and the loss scaler.",
)
def updates_applied(judged: Candidate, settings: UpdatesAppliedSettings) -> Outcomes:
    if judged.run.averages:
        yield from updates_shown(judged, settings.max_share, _NO_UPDATE)
        return
    updates, observed = judged.run.derived(_updates), False
    counts_all, limit = without_groups(judged) is not None, judged.version or 0
    for island, rounds in groupby(judged.rounds, attrgetter("island")):
        own = updates[island]
        due = [update for it in rounds if not it.eval and ((update := own[it.number]).has_signal or counts_all)]
        shown = [update for update in due if update.shown_by is not None and update.shown_by <= limit]
        idle = [update for update in shown if update.why_not]
        observed = observed or bool(shown)
        if len(idle) >= 2 and len(idle) > settings.max_share * len(due):
            yield from each(
                Kind.VIOLATION,
                f"{judged.run.name_island(island)}{len(idle):,} of {len(due):,} updates changed nothing "
                f"({percent(len(idle) / len(due))}; the limit is {percent(settings.max_share)})",
                idle,
                lambda it: _finding(judged, it),
            )
    if observed:
        yield holds("rounds with signal led to updates")
    else:
        yield no_data("no round with signal shows its update", "Record grad_norm and lr, or publish after each round.")


def _finding(judged: Candidate, update: _Update) -> Finding:
    finding = round_finding(judged, update.record, update.why_not, _NO_UPDATE)
    return next((on_curve(name, finding) for name in _OF_AN_UPDATE if update.record.reading(name) == 0), finding)


def _updates(run: Evidence) -> dict[int, dict[int, _Update]]:
    """By island and round."""
    scored = run.scored
    live = scored.group_starts[scored.group_varies]
    live = live[scored.samples.take(live).changes("island", "round")]
    with_signal = set(zip(scored.samples["island"][live].tolist(), scored.samples["round"][live].tolist(), strict=True))
    updates = {}
    for island, rounds in run.trained_rounds.items():
        published = [mark.event for mark in run.islands[island].publications.values()]
        versions = [each.policy_version for each in published]
        updates[island] = {
            each.number: _Update(each, (island, each.number) in with_signal, *_how_it_went(each, published, versions))
            for each in rounds
        }
    return updates


def _how_it_went(record: RoundRecord, published: list[Publication], versions: list[int]) -> tuple[float | None, str]:
    if record.step_skipped:
        return -math.inf, "skipped its step"
    for name in _OF_AN_UPDATE:
        if record.reading(name) == 0:
            return -math.inf, f"has {name} 0"
    after = 0 if record.version is None else bisect_right(versions, record.version)
    same = same_weights(published[after - 1], published[after]) if 0 < after < len(published) else None
    if same:
        return versions[after], "has the same hash published before and after it"
    if record.readings.keys() & _OF_AN_UPDATE:
        # Only where an update is reported: between two updates, a normaliser alone can make a new version.
        learned = same is not None and published[after].learned_hash
        if learned and learned == published[after - 1].learned_hash:
            return versions[after], "changed only critics, statistics or other tensors that are not the policy's"
        return -math.inf, ""
    return None if same is None else versions[after], ""
