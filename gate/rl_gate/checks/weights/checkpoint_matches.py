"""The files up for promotion, against those that the run recorded."""

from collections.abc import Sequence
from functools import partial
from itertools import filterfalse
from typing import NamedTuple

from rl_gate.checks.declaration import Need, Role, check
from rl_gate.checks.outcome import Kind, Outcomes, each, holds, no_data, not_applicable, one, unplaced
from rl_gate.checks.settings import Settings
from rl_gate.checks.tensors import are_broken, changed_since, left_out_of_the_record, tensor_faults
from rl_gate.evidence.candidate import Candidate
from rl_gate.evidence.exports import is_export, lineage, weight_hashes
from rl_gate.evidence.islands import Island, same_weights
from rl_gate.evidence.marks import Mark
from rl_gate.evidence.run import Evidence
from rl_gate.evidence.weights import (
    MIN_KEPT,
    Offered,
    Weights,
    has_every_tensor,
    holds_version,
    kept_in_16_bits,
    lacks_statistics,
    too_little_left,
    without_scalars,
)
from rl_gate_tape.events import Checkpoint
from rl_gate_tape.text import first_few, quote, shorten
from rl_gate_tape.weights import tensor_roles
from rl_gate_tape.weights.checkpoints import checkpoint_digest
from rl_gate_tape.weights.tensor_hashes import has_all, look_for, narrowed_to

_AS_SAVED = (
    "Promote the files as the run saved them. If you merged or converted those, record that with `rl-gate export-of`. "
    "A checkpoint that a restart discarded does not count, nor do its exports."
)
_RECORD_LAST = (
    "Give exactly the file or folder that was recorded, and move out what was added since. "
    "If the model needs this file, save it first, and then record the checkpoint."
)
_SAVE_AGAIN = "Save the model that was trained, and then record the checkpoint."
_SAVE_ALL = (
    "Save all of the model right after publishing it, before an eval can move its running statistics. Use an empty "
    "folder, and record that. To promote only a part, such as one of several agents, publish only that part. "
    "To save an adapter without its base model, give that as frozen=, publish all else that you save, and leave out "
    "the base's config.json. To save tied tensors once, publish the model's own tensors, and not copies."
)
_SAVE_STATISTICS = (
    "In Stable-Baselines3, scale with VecNormalize, call its save at the same step as model.save, and give a folder "
    "with just those two files. With Gymnasium's record, save obs_rms.mean and obs_rms.var as arrays beside the "
    "policy, and call env.checkpoint(folder). Recorder.checkpoint cannot vouch for them."
)
_AS_AN_EXPORT = "If these files were merged or converted from a checkpoint, record them with `rl-gate export-of`."


def _is_reported_broken(judged: Candidate) -> bool:
    offered, record = judged.checkpoint, judged.recorded_checkpoint
    is_known = record is not None and checkpoint_digest(record.event.files) in judged.broken_digests
    return offered is not None and (offered.is_reported_broken or is_known)


def _finds_broken_weights(judged: Candidate) -> bool:
    weights = judged.checkpoint and judged.checkpoint.weights
    return _is_reported_broken(judged) or bool(weights and are_broken(weights))


@check(
    "checkpoint-matches",
    family="health",
    order=190,
    level="required",
    needs=Need.ATTEMPTS | Need.CHECKPOINT,
    finds_broken_weights=_finds_broken_weights,
    role=Role.CHECKPOINT,
    question="Are these the files that the run saved?",
    risk="The files that you promote are stale, untrained, incomplete or from another run.",
    rule="The files of `--checkpoint` must be exactly those of a current checkpoint on the tape, and hold the tensors "
    "that their version was published with. Their learned tensors must differ from `--adapter-before`. It is "
    "inconclusive if the weights cannot be read or compared, if they lack the statistics that scale the policy's "
    "observations, if an older record left out a model file, or if a tensor has become all zero and the version was "
    "not evaluated. Without `--checkpoint`, it fails if no save of the last saved version holds that version.\n"
    "Broken weights, such as NaN or a missing shard, fail at any level and under any waiver.",
    remedy="Save the trained model again, and record it. Record a merged, converted or quantised model with `rl-gate "
    "export-of`.",
)
def checkpoint_matches(judged: Candidate, _: Settings) -> Outcomes:
    offered = judged.checkpoint
    if offered is None:
        yield from _last_save(judged)
        yield not_applicable("no --checkpoint was given", "Give --checkpoint, with the files that are to be promoted.")
        return
    if _is_reported_broken(judged):
        message = "rl-gate status inspected these weights, and found them broken"
        yield one(Kind.VIOLATION, message, judged.finding(message, "Promote an earlier checkpoint, or save it again."))
    if offered.weights is not None:
        record = judged.recorded_checkpoint
        # An export has its own check.
        yield from tensor_faults(offered.weights, must_be_read=not (record and is_export(record)))
        if judged.before is not None:
            yield from _changed(judged, judged.before, offered.weights)
    recorded = judged.run.checkpoints
    if not recorded:
        remedy = "If the run stopped early, resume it. Otherwise call Recorder.checkpoint(path) after saving."
        yield no_data("the tape records no checkpoint, or a restart discarded them all", remedy)
    elif (match := judged.recorded_checkpoint) is None:
        yield from _mismatch(judged, offered, recorded)
    else:
        yield from _holds_its_version(judged, lineage(match, recorded)[-1])
        unchecked = [name for name in offered.beyond(match.event.file_rules) if name not in match.event.files]
        yield from left_out_of_the_record(unchecked, partial(judged.finding, position=match.position))
        yield holds(f"these are the files recorded for version {match.event.policy_version}")


def _changed(judged: Candidate, before: Weights, weights: Weights) -> Outcomes:
    """Merging or quantising can leave only untrained tensors to compare, so their sameness says nothing."""
    if (record := judged.recorded_checkpoint) and is_export(record):
        change = weights.change_since(before)
        learned = sum(tensor.role is tensor_roles.Role.LEARNED for tensor in weights.tensors.values())
        if not change.learned_moved and len(change.learned) < max(learned, 1):
            if judged.after is None:
                message = f"its tensors do not all have the name, type and shape of one in {before.path}"
                remedy = "Give the checkpoint that it was made from as --adapter-after, to be compared in its place."
                yield one(Kind.UNDECIDED, "the export cannot be compared", unplaced(message, remedy, weights.path))
            return
    yield from changed_since(before, weights)


def _mismatch(judged: Candidate, offered: Offered, recorded: Sequence[Mark[Checkpoint]]) -> Outcomes:
    nearest = min(reversed(recorded), key=lambda mark: len(offered.differences(mark.event)))
    yield from each(
        Kind.VIOLATION,
        "this is not a checkpoint that the run recorded",
        offered.differences(nearest.event),
        lambda difference: judged.finding(
            f"against the checkpoint of version {nearest.event.policy_version}: {difference}",
            _RECORD_LAST if difference.endswith("is not recorded") else _AS_SAVED,
            nearest.position,
        ),
    )


def _last_save(judged: Candidate) -> Outcomes:
    """Whoever asks about the run alone goes on to take what it saved last."""
    saves = list(filterfalse(is_export, judged.run.checkpoints))
    last = max((mark.event.policy_version for mark in saves), default=None)
    faults = [
        [each for each in _holds_its_version(judged, mark) if each.kind is Kind.VIOLATION]
        for mark in saves
        if mark.event.policy_version == last
    ]
    yield from faults[-1] if faults and all(faults) else []


def _holds_its_version(judged: Candidate, saved: Mark[Checkpoint]) -> Outcomes:
    """`saved` is a record by the run itself, and no export. Only the first fault is reported."""
    island = judged.run.islands[saved.event.island_id]
    rules = (_not_saved_again, _other_tensors, _second_model, _not_compared, _rounded_away, _zeroed)
    yield from next(filter(None, (list(rule(judged, island, saved)) for rule in rules)), [])


def _holds(judged: Candidate, saved: Checkpoint, version: int) -> bool | None:
    return holds_version(judged.run.islands[saved.island_id], saved, version, judged.checkpoint)


def _other_tensors(judged: Candidate, island: Island, saved: Mark[Checkpoint]) -> Outcomes:
    version = saved.event.policy_version
    if holds := _holds(judged, saved.event, version):
        return
    other = next((each for each in reversed(list(island.publications)) if _holds(judged, saved.event, each)), None)
    unsaved = saved.event.unsaved_tensors or []
    if other is not None:
        message = f"the files recorded for version {version} hold the tensors of version {other}"
        remedy = _SAVE_AGAIN
    elif holds is False:
        message = f"the files recorded for version {version} do not hold the tensors that it was published with"
        message += "".join(f", such as {quote(name, 120)}" for name in unsaved[:1])
        remedy = f"{_SAVE_ALL} {_AS_AN_EXPORT}"
    else:
        return
    yield one(Kind.VIOLATION, "this is not the version that trained", judged.finding(message, remedy, saved.position))


def _not_compared(judged: Candidate, island: Island, saved: Mark[Checkpoint]) -> Outcomes:
    if _finds_broken_weights(judged):
        return  # That finding has the cause, and fails the check.
    version = saved.event.policy_version
    published = island.publications.get(version)
    has_hashes = published and (published.event.tensor_hashes or published.event.hashes_by_size)
    if saved.event.doubt:
        message, remedy = (shorten(each, 400) for each in saved.event.doubt)
    elif lacks_statistics(island, saved.event):
        message = "the policy was trained on scaled observations, and the adapter saw no statistics in these files"
        own = saved.event.files.items()
        whole = [
            it.event.files for it in island.checkpoints if it.event.has_statistics and own <= it.event.files.items()
        ]
        remedy = f"Give a folder that holds just {first_few(sorted(whole[-1]), 3)}." if whole else _SAVE_STATISTICS
    elif has_hashes and not saved.event.tensor_hashes and _holds(judged, saved.event, version) is None:
        message = f"the record has no hashes of its tensors, to compare with those of version {version}"
        remedy = f"Save safetensors or a state dict, and record it with Recorder.checkpoint. {_AS_AN_EXPORT}"
    elif saved.event.tensor_hashes and not _is_whole(judged, island, saved):
        message = f"it was recorded late, and its tensors as a whole are not those of version {version}"
        remedy = (
            "Look for a stale or lost layer. If the save only added or rearranged tensors, load it, open a Recorder "
            f"with resumed_from={version}, publish that version just as the run did, with any frozen=, and record "
            "the checkpoint again."
        )
    else:
        return
    summary = "nothing shows that this is the version that trained"
    yield one(Kind.UNDECIDED, summary, judged.finding(message, remedy, saved.position))


def _is_whole(judged: Candidate, island: Island, saved: Mark[Checkpoint]) -> bool:
    """It has every tensor of its version, or of a first save that has."""
    first = _first_save(judged, island, saved)
    is_as_the_first = first.tensor_hashes and has_all(first.tensor_hashes, saved.event.tensor_hashes or ())
    return has_every_tensor(island, first if is_as_the_first else saved.event)


def _rounded_away(judged: Candidate, island: Island, saved: Mark[Checkpoint]) -> Outcomes:
    """For a model that trained in float32 and was saved in 16 bits."""
    published = island.publications.get(saved.event.policy_version)
    kinds = published and narrowed_to(published.event.tensor_hashes or (), saved.event.tensor_hashes or ())
    if kinds:
        shares = kept_in_16_bits(island, saved.event.policy_version)
        if (kept := min(shares.get(kind, 1.0) for kind in kinds)) < MIN_KEPT:
            finding = judged.finding(too_little_left(kept), "Save the model in float32.", saved.position)
            yield one(Kind.UNDECIDED, "rounding has erased most of the training", finding)


def _zeroed(judged: Candidate, island: Island, saved: Mark[Checkpoint]) -> Outcomes:
    """Training does not make a whole tensor zero. Pruning can, and then the model's own scores decide."""
    published = island.publications.get(saved.event.policy_version)
    if published and (names := published.event.zeroed_tensors) and not judged.was_observed:
        message = f"{quote(names[0], 120)} has become all zero, and nothing was sampled from this version since"
        remedy = "Find what overwrote it, and promote an earlier checkpoint. If it is meant, evaluate this version."
        yield one(Kind.UNDECIDED, "a layer was wiped", judged.finding(message, remedy, published.position))


class _Saves(NamedTuple):
    """An island's checkpoints without the exports, oldest first."""

    by_version: dict[int | None, list[Mark[Checkpoint]]]
    by_weights: dict[tuple[str, ...], list[Mark[Checkpoint]]]


def _saves(run: Evidence) -> dict[int, _Saves]:
    found = {island: _Saves({}, {}) for island in run.islands}
    for island, own in found.items():
        for mark in filterfalse(is_export, run.islands[island].checkpoints):
            own.by_version.setdefault(mark.event.policy_version, []).append(mark)
            own.by_weights.setdefault(tuple(weight_hashes(mark.event.files)), []).append(mark)
    return found


def _not_saved_again(judged: Candidate, island: Island, saved: Mark[Checkpoint]) -> Outcomes:
    """Hashes of the trainer's own say only that two versions differ. Their saves must then differ too."""
    version, saves = saved.event.policy_version, judged.run.derived(_saves)[island.id]
    alike = saves.by_weights.get(tuple(weight_hashes(saved.event.files)), [])
    untrained = saves.by_version.get(next(iter(island.publications), None), [])
    casts = [it for it in untrained if _is_a_cast(saved.event, it.event) and not _holds(judged, saved.event, version)]
    for other in [*casts, *alike]:
        published = [island.publications.get(mark.event.policy_version) for mark in (other, saved)]
        if published[0] and published[1] and same_weights(published[0].event, published[1].event) is False:
            message = f"versions {other.event.policy_version} and {version} have other weights, and the same was saved"
            remedy = "The folder was not saved again. Save the model before recording the checkpoint."
            yield one(Kind.VIOLATION, "the checkpoint is stale", judged.finding(message, remedy, saved.position))
            return


def _is_a_cast(saved: Checkpoint, untrained: Checkpoint) -> bool:
    """The sample of a single tensor, such as a large table, can miss what moved."""
    own = without_scalars(saved.tensor_hashes)
    return len(own) > 1 and has_all(own, untrained.tensor_hashes or ())


def _first_save(judged: Candidate, island: Island, saved: Mark[Checkpoint]) -> Checkpoint:
    """Of its version. One that is known to be wrong, or in doubt, must not block the save that mends it."""
    version, own = saved.event.policy_version, saved.event

    def is_a_rival(mark: Mark[Checkpoint]) -> bool:
        is_wrong = _holds(judged, mark.event, version) is False or any(_not_saved_again(judged, island, mark))
        is_broken = checkpoint_digest(mark.event.files) in judged.broken_digests
        is_partial = mark.event.tensor_hashes and not has_every_tensor(island, mark.event)
        return not (is_wrong or is_broken or is_partial or mark.event.doubt or lacks_statistics(island, mark.event))

    saves = judged.run.derived(_saves)[island.id].by_version.get(version, [])
    return next((mark.event for mark in saves if mark.event is own or is_a_rival(mark)), own)


def _second_model(judged: Candidate, island: Island, saved: Mark[Checkpoint]) -> Outcomes:
    """A version has one model: a later save has the first one's weight files, or its tensors and no others."""
    version, own, first = saved.event.policy_version, saved.event, _first_save(judged, island, saved)
    if weight_hashes(first.files) == weight_hashes(own.files):
        return
    other = f"version {version} was first saved as {quote(first.path, 120) if first.path else 'other files'}"
    remedy = f"Promote the first. {_AS_AN_EXPORT}"
    # As verl's checkpoint has the whole model in a subfolder, beside the shards of its ranks.
    is_inside = set(weight_hashes(own.files)) <= set(weight_hashes(first.files))
    if (theirs := without_scalars(first.tensor_hashes)) and (ours := without_scalars(own.tensor_hashes)):
        kept = look_for(theirs, ours)
        is_the_first = kept.same == len(theirs) and has_all(ours, theirs)
        # The ranks may hold some tensors fused. A critic or a reference policy in a subfolder has half at most.
        if not (is_the_first or (is_inside and not kept.replaced and 2 * kept.same > len(theirs))):
            finding = judged.finding(f"{other}, with other tensors", remedy, saved.position)
            yield one(Kind.VIOLATION, "this is a second model for its version", finding)
    elif not (is_inside or _holds(judged, own, version)):
        finding = judged.finding(f"{other}, and the tape cannot show that these hold the same", remedy, saved.position)
        yield one(Kind.UNDECIDED, "this may be a second model for its version", finding)
