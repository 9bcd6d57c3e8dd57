"""Checks on weight files: what `policy-updated` shares with `checkpoint-matches`, and the latter."""

import re

from rl_gate.checks.outcome import Kind, Note, Outcomes, each, holds, no_data, not_applicable, one
from rl_gate.evidence.attempts import same_weights
from rl_gate.evidence.run import Evidence
from rl_gate.evidence.summary import Mark
from rl_gate.evidence.weights import Offered, Weights
from rl_gate.policy import Settings
from rl_gate_tape.checkpoints import is_weight_file
from rl_gate_tape.events import Checkpoint
from rl_gate_tape.text import plural, quote

_LORA_B = re.compile(r"lora[_.](b|up)\b", re.IGNORECASE)
_GATHER = "Gather the weights of a sharded model (ZeRO-3, FSDP) before saving them, and export again."


def sound(weights: Weights) -> Outcomes:
    yield from each(
        Kind.VIOLATION,
        "the weights cannot be read",
        list(weights.damaged.items()),
        lambda item: Note(item[1], "Save or copy the weights again, as safetensors or a state dict.", file=item[0]),
    )
    broken = [(name, tensor) for name, tensor in weights.tensors.items() if not tensor.finite]
    remedy = "Look for the first NaN reward or gradient, and promote a checkpoint from before it."
    yield from each(
        Kind.VIOLATION,
        f"{plural(len(broken), 'tensor is', 'tensors are')} not finite",
        broken,
        lambda item: Note(f"tensor {quote(item[0], 120)} holds NaN or infinity", remedy, file=item[1].file),
    )
    empty = [(name, tensor) for name, tensor in weights.tensors.items() if 0 in tensor.shape]
    if len(empty) < len(weights.tensors):
        # Healthy models have empty placeholders too, but never as a layer's weight.
        empty = [(name, tensor) for name, tensor in empty if name.endswith("weight")]
    yield from each(
        Kind.VIOLATION,
        f"{plural(len(empty), 'tensor is', 'tensors are')} empty",
        empty,
        lambda item: Note(f"tensor {quote(item[0], 120)} holds no values", _GATHER, file=item[1].file),
    )
    yield from each(
        Kind.WARNING,
        f"the tensors of {plural(len(weights.uninspected), 'file')} were not inspected",
        weights.uninspected,
        lambda file: Note("this kind of file cannot be opened", "Save safetensors to have them checked.", file=file),
    )


def changed_since(before: Weights, after: Weights) -> Outcomes:
    changed, comparable = after.changed_since(before)
    if not comparable:
        message = f"no tensor has the name, type and shape of one in {before.path}"
        note = Note(message, "Give the same model before and after training, saved the same way.", file=after.path)
        yield one(Kind.UNDECIDED, "the weights cannot be compared", note)
    elif not changed:
        message = f"all {comparable:,} tensors equal those of {before.path}"
        remedy = "Check that the trained weights were exported, and that the learning rate is not zero."
        yield one(Kind.VIOLATION, "the weights did not change", Note(message, remedy, file=after.path))


def checkpoint_matches(evidence: Evidence, _: Settings) -> Outcomes:
    offered = evidence.checkpoint
    if offered is None:
        yield not_applicable("no --checkpoint was given", "Give --checkpoint, with the files that are to be promoted.")
        return
    if offered.weights is not None:
        yield from sound(offered.weights)
        yield from _lora_was_trained(offered.weights)
        if evidence.before is not None:
            yield from changed_since(evidence.before, offered.weights)
    recorded = [mark for island in evidence.islands.values() for mark in island.checkpoints]
    if not recorded:
        remedy = "Call Recorder.checkpoint(path) after saving, or write rl_checkpoint with each file's SHA-256."
        yield no_data("the tape records no current checkpoint", remedy)
    elif (match := evidence.recorded_checkpoint) is None:
        yield from _mismatch(offered, recorded)
    else:
        yield from _stale_folder(evidence, match)
        yield holds(f"these are the files recorded for version {match.event.policy_version}")


def _lora_was_trained(weights: Weights) -> Outcomes:
    matrices = [tensor for name, tensor in weights.tensors.items() if _LORA_B.search(name)]
    if matrices and all(tensor.zero for tensor in matrices):
        message = f"{plural(len(matrices), 'LoRA B matrix is', 'LoRA B matrices are')} all zero, as before training"
        remedy = "Export the adapter that was trained, after its weights were gathered."
        yield one(Kind.VIOLATION, "the LoRA changes nothing", Note(message, remedy, file=weights.path))


def _mismatch(offered: Offered, recorded: list[Mark[Checkpoint]]) -> Outcomes:
    nearest = min(reversed(recorded), key=lambda mark: len(offered.differences(mark.event.files)))
    yield from each(
        Kind.VIOLATION,
        "this is not a checkpoint that the run recorded",
        offered.differences(nearest.event.files),
        lambda difference: Note(
            f"against the checkpoint of version {nearest.event.policy_version}: {difference}",
            "Promote the files as the run saved them. Those of a superseded attempt do not count.",
            nearest.position,
        ),
    )


def _stale_folder(evidence: Evidence, match: Mark[Checkpoint]) -> Outcomes:
    island, version = evidence.islands[match.event.island_id], match.event.policy_version
    for other in island.checkpoints:
        published = [island.publications.get(mark.event.policy_version) for mark in (other, match)]
        differ = published[0] and published[1] and same_weights(published[0].event, published[1].event) is False
        if differ and _weight_hashes(other.event) == _weight_hashes(match.event):
            message = f"versions {other.event.policy_version} and {version} have other weights, and the same files"
            remedy = "The folder was not saved again. Save the model before recording the checkpoint."
            yield one(Kind.VIOLATION, "the checkpoint is stale", Note(message, remedy, match.position))
            return


def _weight_hashes(checkpoint: Checkpoint) -> list[str]:
    weights = [sha256 for name, sha256 in checkpoint.files.items() if is_weight_file(name)]
    return sorted(sha256.lower() for sha256 in weights or checkpoint.files.values())
