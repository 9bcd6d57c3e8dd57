"""Signal checks: the least that any run which trained must show."""

import numpy as np

from rl_gate.checks.outcome import (
    NO_SAMPLES,
    UNGROUPED,
    Kind,
    Note,
    Outcome,
    Outcomes,
    each,
    holds,
    no_data,
    not_applicable,
    one,
)
from rl_gate.checks.soundness import sample_note
from rl_gate.checks.tensors import changed_since, sound
from rl_gate.evidence.attempts import same_weights
from rl_gate.evidence.cohort import varies
from rl_gate.evidence.run import Evidence
from rl_gate.evidence.table import NONE
from rl_gate.policy import Settings
from rl_gate_tape.text import plural

_PUBLISH = (
    "Publish the weights before training and after it, or give --adapter-before and --adapter-after. "
    "If neither is possible, --skip policy-updated."
)


def _without_success(evidence: Evidence) -> Outcome | None:
    if not evidence.header.has_success and evidence.success_threshold is None:
        return not_applicable("the run has no notion of success", "Give --success-threshold.")
    if not evidence.scored.size:
        return NO_SAMPLES
    if not evidence.scored.has_success:
        remedy = "Give --success-threshold X to count a reward of X or more as a success, or record success."
        return no_data("success is null on every sample", remedy)
    return None


def success_present(evidence: Evidence, _: Settings) -> Outcomes:
    if reason := _without_success(evidence):
        yield reason
        return
    samples = evidence.scored.samples
    rows = np.flatnonzero(samples["success"] == NONE)
    remedy = "Record success on every sample, or fill it in with --success-threshold."
    yield from each(
        Kind.VIOLATION,
        f"success is null on {len(rows):,} of {samples.size:,} samples",
        rows,
        lambda row: sample_note(evidence, samples, row, "success is null", remedy),
    )
    yield holds("every sample has a success flag")


def any_success(evidence: Evidence, _: Settings) -> Outcomes:
    if reason := _without_success(evidence):
        yield reason
        return
    scored = evidence.scored
    if successes := int(scored.group_successes.sum()):
        yield holds(f"{successes:,} of {scored.size:,} samples succeeded")
        return
    message = f"none of {scored.size:,} samples succeeded; the highest reward is {scored.samples['reward'].max():.6g}"
    remedy = "Check that the grader accepts a right answer. If none is expected yet, --skip any-success."
    yield one(Kind.VIOLATION, "no sample succeeded", Note(message, remedy))


def reward_varies(evidence: Evidence, _: Settings) -> Outcomes:
    if not evidence.scored.size:
        yield NO_SAMPLES
        return
    rewards = evidence.scored.samples["reward"]
    lowest, highest = float(rewards.min()), float(rewards.max())
    if varies(lowest, highest):
        yield holds(f"rewards range from {lowest:.4g} to {highest:.4g}")
        return
    remedy = "Check that the grader runs and sees the model's answer, and that the tasks are not all too hard or easy."
    yield one(Kind.VIOLATION, "the reward never varies", Note(f"all {len(rewards):,} rewards are {lowest:.6g}", remedy))


def without_groups(evidence: Evidence) -> Outcome | None:
    """Why rewards within a group say nothing about this run, if so."""
    if not evidence.scored.size:
        return NO_SAMPLES
    if not evidence.scored.grouped:
        return UNGROUPED
    if evidence.header.estimator == "other" and evidence.training.group_sizes.max() == 1:
        return not_applicable("groups of one, with another estimator", "Do not require this check.")
    return None


def advantage_nonzero(evidence: Evidence, _: Settings) -> Outcomes:
    if reason := without_groups(evidence):
        yield reason
        return
    scored = evidence.scored
    # A masked sample gives no gradient, but its reward still moves its siblings' baseline.
    teaches = scored.group_varies & (scored.count_per_group(~scored.samples["untrained"]) > 0)
    islands = scored.of_groups("island").astype(np.int64)
    dead = sorted({record.island for record in evidence.judged_rounds} - set(np.unique(islands[teaches]).tolist()))

    def describe(island: int) -> Note:
        own, name = islands == island, evidence.name_island(island)
        if (scored.group_varies & own).any():
            return Note(
                f"{name}every group whose rewards vary has trained: false", "Check the filter and the loss mask."
            )
        if own.any() and scored.group_sizes[own].max() == 1:
            return Note(f"{name}every group has one sample", 'Sample more per task, or declare estimator: "other".')
        return Note(
            f"{name}rewards are equal within each of {plural(int(own.sum()), 'group')}",
            "Check the grader, and that sampling is random: the temperature, and a different seed for each sample.",
        )

    yield from each(Kind.VIOLATION, "no trained group has an advantage", dead, describe)
    yield holds(f"rewards vary in {int(teaches.sum()):,} of {len(teaches):,} groups")


def policy_updated(evidence: Evidence, _: Settings) -> Outcomes:
    has_files = evidence.before is not None and evidence.after is not None
    if evidence.before is not None and evidence.after is not None:
        yield from sound(evidence.before)
        yield from sound(evidence.after)
        yield from changed_since(evidence.before, evidence.after)
    if any(island.publications for island in evidence.islands.values()):
        newest: dict[int, int] = {}
        for record in evidence.judged_rounds:
            if record.version is not None and not record.eval:
                newest[record.island] = max(record.version, newest.get(record.island, record.version))
        for island in evidence.islands.values():
            if evidence.trained_rounds[island.id] or island.publications:
                yield from _publications_differ(evidence, island.id, newest.get(island.id))
    elif not has_files:
        yield no_data("nothing shows that the weights changed", _PUBLISH)
    yield holds("the weights changed")


def _publications_differ(evidence: Evidence, island: int, newest: int | None) -> Outcomes:
    """`newest` is the last version that a training sample was drawn from."""
    name, published = evidence.name_island(island), evidence.publications(island)
    if published and published[-1].event.finite is False:
        message = f"{name}version {published[-1].event.policy_version} has weights that are not finite"
        remedy = "Look for the first NaN reward or gradient, and resume from a checkpoint before it."
        yield one(Kind.VIOLATION, message, Note(message, remedy, published[-1].position))
        return
    hashed = [mark for mark in published if mark.event.weights_hash]
    first = next((mark for mark in hashed[:-1] if same_weights(mark.event, hashed[-1].event) is not None), None)
    if first is None:
        yield no_data(f"{name}fewer than two versions were published with hashes of one scheme", _PUBLISH)
        return
    last, version = hashed[-1], hashed[-1].event.policy_version
    if same_weights(first.event, last.event):
        message = f"{name}versions {first.event.policy_version} and {version} have the same hash"
        remedy = "Check the learning rate, that the parameters are trainable, and that the optimizer steps."
        yield one(Kind.VIOLATION, "the weights never changed", Note(message, remedy, last.position))
    elif newest is not None and version <= newest:
        message = f"{name}samples were drawn from version {newest}, and the last one published is {version}"
        note = Note(message, "Publish the weights after the last round too.", last.position)
        yield one(Kind.UNDECIDED, "the last round's update was never published", note)
