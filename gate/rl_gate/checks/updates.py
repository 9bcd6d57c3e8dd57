"""Health checks on the optimizer's side: gradients, updates, advantages, resumes and weight sync."""

import math
from bisect import bisect_right
from itertools import groupby

import numpy as np

from rl_gate.checks.outcome import Kind, Note, Outcomes, each, holds, no_data, not_applicable, one, percent
from rl_gate.checks.signal import without_groups
from rl_gate.checks.structure import round_note
from rl_gate.evidence.attempts import same_weights
from rl_gate.evidence.cohort import name_rounds
from rl_gate.evidence.rounds import Round
from rl_gate.evidence.run import Evidence, is_scored
from rl_gate.evidence.table import Array
from rl_gate.policy import AdvantagesMatch, SamplerInSync, Settings, UpdatesApplied
from rl_gate_tape.events import METRICS, Publication
from rl_gate_tape.text import describe, plural

_FATAL_METRICS = ("grad_norm", "loss")
_NO_UPDATE = "Check the learning-rate schedule, the loss mask and the loss scaler."


def metrics_finite(evidence: Evidence, _: Settings) -> Outcomes:
    readings = [(each, name) for each in evidence.judged_rounds for name in each.metrics if name in METRICS]
    if not readings:
        yield no_data("no round has metrics", "Record grad_norm and loss on rl_round_end.")
        return
    # A loss scaler skips the steps that overflow, by design.
    broken = [
        (record, name)
        for record, name in readings
        if not math.isfinite(record.metrics[name][0]) and not (record.step_skipped and name in _FATAL_METRICS)
    ]
    remedy = "Look for a NaN reward or advantage, or an overflow; resume from a checkpoint before this round."
    for kind, fatal in ((Kind.VIOLATION, True), (Kind.WARNING, False)):
        found = [(record, name) for record, name in broken if (name in _FATAL_METRICS) == fatal]
        yield from each(
            kind,
            f"{' and '.join(sorted({name for _, name in found}))} was not finite {plural(len(found), 'time')}",
            found,
            lambda it: round_note(
                evidence, it[0], f"has {it[1]} {describe(it[0].metrics[it[1]][0])}", remedy, it[0].metrics[it[1]][1]
            ),
        )
    yield holds("every metric is finite")


def updates_applied(evidence: Evidence, settings: UpdatesApplied) -> Outcomes:
    scored, observed = evidence.scored, 0
    live = scored.group_starts[scored.group_varies]
    live = live[scored.samples.take(live).changes("island", "round")]
    with_signal = set(zip(scored.samples["island"][live].tolist(), scored.samples["round"][live].tolist(), strict=True))
    counts_all = without_groups(evidence) is not None
    for island, rounds in groupby(evidence.judged_rounds, lambda record: record.island):
        published = [mark.event for mark in evidence.publications(island)]
        due = [each for each in rounds if not each.eval and (counts_all or (island, each.number) in with_signal)]
        causes = [(record, _why_not_updated(record, published)) for record in due]
        observed += sum(cause is not None for _, cause in causes)
        idle = [(record, cause) for record, cause in causes if cause]
        if len(idle) >= 2 and len(idle) > settings.max_share * len(due):
            yield from each(
                Kind.VIOLATION,
                f"{evidence.name_island(island)}{len(idle):,} of {len(due):,} rounds with signal changed nothing "
                f"({percent(len(idle) / len(due))}; the limit is {percent(settings.max_share)})",
                idle,
                lambda it: round_note(evidence, it[0], it[1], _NO_UPDATE),
            )
    if observed:
        yield holds("rounds with signal led to updates")
    else:
        yield no_data("no round with signal shows its update", "Record grad_norm and lr, or publish after each round.")


def _why_not_updated(record: Round, published: list[Publication]) -> str | None:
    """Empty if the round did update the weights, and None if nothing tells."""
    if record.step_skipped:
        return "skipped its step"
    for name in ("lr", "grad_norm"):
        if record.metric(name) == 0:
            return f"has {name} 0"
    after = 0 if record.version is None else bisect_right(published, record.version, key=lambda it: it.policy_version)
    same = same_weights(published[after - 1], published[after]) if 0 < after < len(published) else None
    if same:
        return "has the same hash published before and after it"
    return None if same is None and not {"lr", "grad_norm"} & record.metrics.keys() else ""


def advantages_match(evidence: Evidence, settings: AdvantagesMatch) -> Outcomes:
    if evidence.header.estimator != "group":
        yield not_applicable('the run does not declare estimator: "group"', "Declare it, and record advantages.")
        return
    training = evidence.training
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

    def note(group: int, what: str) -> Note:
        row = int(cohort.group_starts[group])
        rows, number = slice(row, row + min(int(cohort.group_sizes[group]), 8)), int(cohort.samples["round"][row])
        values = f"rewards {_listed(cohort.samples['reward'][rows])} have advantages {_listed(recorded[rows])}"
        message = f"{evidence.name_group(cohort.samples, row)}: {values}"
        return Note(message, what, int(cohort.samples["position"][row]), (number, number))

    yield from each(
        Kind.VIOLATION,
        f"{plural(int(infinite.sum()), 'group has', 'groups have')} an advantage that is not finite",
        np.flatnonzero(infinite),
        lambda group: note(group, "Add an epsilon where the group's deviation divides."),
    )
    if wrong.mean() > settings.max_share:
        yield from each(
            Kind.VIOLATION,
            f"in {percent(wrong.mean())} of groups the advantages do not follow the rewards "
            f"(the limit is {percent(settings.max_share)})",
            np.flatnonzero(wrong),
            lambda group: note(
                group, 'Check how samples are grouped. If this is by design, declare estimator: "other".'
            ),
        )
    yield holds(f"the advantages of {plural(len(wrong), 'group')} follow the rewards")


def _listed(values: Array) -> str:
    return ", ".join(f"{value:.3g}" if math.isfinite(value) else "not finite" for value in values.tolist())


def resume_continuous(evidence: Evidence, _: Settings) -> Outcomes:
    limit = evidence.judged_version or 0
    is_last = evidence.judged_version == evidence.last_version
    restarts = [
        each for island in evidence.islands.values() for each in island.restarts if is_last or each.version < limit
    ]
    if not restarts:
        yield not_applicable("the run was never resumed", "Do not require this check.")
        return
    pairs = [restart.repeated for restart in restarts if restart.repeated]
    compared = [(new, old, same) for new, old in pairs if (same := same_weights(new.event, old.event)) is not None]
    if not compared:
        yield no_data("no restart repeats a published version", "Publish the loaded weights first, after a resume.")
        return
    broken = [new for new, _, same in compared if not same]
    yield from each(
        Kind.VIOLATION,
        f"{plural(len(broken), 'restart')} began from other weights",
        broken,
        lambda mark: Note(
            f"{evidence.name_island(mark.event.island_id)}version {mark.event.policy_version} is published again "
            "with another hash",
            "The resume loaded another checkpoint, or none. Resume again from the right one.",
            mark.position,
        ),
    )
    yield holds(f"{plural(len(compared), 'restart')} went on from the same weights")


def sampler_in_sync(evidence: Evidence, settings: SamplerInSync) -> Outcomes:
    remedy = "The sampler's weights or numerics differ from the trainer's. Check the weight sync."
    has_data = False
    for island, each_round in groupby(evidence.judged_rounds, lambda record: record.island):
        rounds = [record for record in each_round if not record.eval]
        gaps = [(record, *record.metrics["logprob_gap"]) for record in rounds if "logprob_gap" in record.metrics]
        for too_wide, run in groupby(gaps, lambda gap: not gap[1] <= settings.max_gap):
            if len(streak := list(run)) >= settings.rounds and too_wide:
                span = streak[0][0].number, streak[-1][0].number
                message = (
                    f"{evidence.name_island(island)}logprob_gap is above {settings.max_gap:g} in {name_rounds(*span)}, "
                    f"up to {max(gap[1] for gap in streak):.3g}"
                )
                yield one(Kind.VIOLATION, "the sampler drifted", Note(message, remedy, streak[0][2], span))
        versions = {record.version for record in rounds if record.version is not None}
        published = [mark.event.policy_version for mark in evidence.publications(island)]
        has_data |= bool(gaps or (versions and published))
        if len(versions) == 1 and len(later := [each for each in published if each > min(versions)]) >= 3:
            message = f"{evidence.name_island(island)}every sample is from version {min(versions)} of {max(later)}"
            yield one(Kind.VIOLATION, "the sampler was never updated", Note(message, remedy, rounds[0].position))
    yield (
        holds("the sampler kept up")
        if has_data
        else no_data("nothing shows the sampler's state", "Record logprob_gap.")
    )
