"""Rounds that had something to learn from, and changed nothing."""

from bisect import bisect_right
from itertools import groupby

from pydantic import Field

from rl_gate.checks.declaration import Need, check
from rl_gate.checks.findings import round_finding
from rl_gate.checks.outcome import Kind, Outcomes, each, holds, no_data, percent
from rl_gate.checks.preconditions import without_groups
from rl_gate.checks.settings import Settings, Share
from rl_gate.evidence.candidate import Candidate
from rl_gate.evidence.islands import same_weights
from rl_gate.evidence.rounds import RoundRecord
from rl_gate_tape.events import Publication

_NO_UPDATE = "Check the learning-rate schedule, the loss mask and the loss scaler."


class UpdatesAppliedSettings(Settings):
    max_share: Share = Field(default=0.2, description="The share of rounds with signal that may lack an update.")


@check(
    "updates-applied",
    family="health",
    order=160,
    level="block",
    needs=Need.SAMPLES | Need.ROUNDS,
    settings=UpdatesAppliedSettings,
    question="Did rounds with signal lead to updates?",
    rule="Of an island's rounds in which a group varies (on an ungrouped run, all), fails if at least two, and too "
    "large a share, had `grad_norm` 0, `lr` 0, a skipped step, or the same hash published before and after.",
)
def updates_applied(judged: Candidate, settings: UpdatesAppliedSettings) -> Outcomes:
    scored, observed = judged.scored, 0
    live = scored.group_starts[scored.group_varies]
    live = live[scored.samples.take(live).changes("island", "round")]
    with_signal = set(zip(scored.samples["island"][live].tolist(), scored.samples["round"][live].tolist(), strict=True))
    counts_all = without_groups(judged) is not None
    for island, rounds in groupby(judged.rounds, lambda record: record.island):
        published = [mark.event for mark in judged.publications(island)]
        due = [each for each in rounds if not each.eval and (counts_all or (island, each.number) in with_signal)]
        causes = [(record, _why_not_updated(record, published)) for record in due]
        observed += sum(cause is not None for _, cause in causes)
        idle = [(record, cause) for record, cause in causes if cause]
        if len(idle) >= 2 and len(idle) > settings.max_share * len(due):
            yield from each(
                Kind.VIOLATION,
                f"{judged.run.name_island(island)}{len(idle):,} of {len(due):,} rounds with signal changed nothing "
                f"({percent(len(idle) / len(due))}; the limit is {percent(settings.max_share)})",
                idle,
                lambda it: round_finding(judged, it[0], it[1], _NO_UPDATE),
            )
    if observed:
        yield holds("rounds with signal led to updates")
    else:
        yield no_data("no round with signal shows its update", "Record grad_norm and lr, or publish after each round.")


def _why_not_updated(record: RoundRecord, published: list[Publication]) -> str | None:
    """Empty if the round did update the weights, and None if nothing tells."""
    if record.step_skipped:
        return "skipped its step"
    for name in ("lr", "grad_norm"):
        if record.reading(name) == 0:
            return f"has {name} 0"
    after = 0 if record.version is None else bisect_right(published, record.version, key=lambda it: it.policy_version)
    same = same_weights(published[after - 1], published[after]) if 0 < after < len(published) else None
    if same:
        return "has the same hash published before and after it"
    return None if same is None and not {"lr", "grad_norm"} & record.readings.keys() else ""
