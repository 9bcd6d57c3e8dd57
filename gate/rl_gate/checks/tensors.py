"""What can be said of weight files by themselves."""

import re
from collections.abc import Callable, Collection, Sequence
from pathlib import PurePath

from rl_gate.checks.outcome import Kind, Outcomes, each, one, unplaced
from rl_gate.evidence.weights import Change, Weights
from rl_gate.statistics.estimates import percent
from rl_gate.verdict import Finding
from rl_gate_tape.text import plural, quote
from rl_gate_tape.weights.tensor_roles import Role, is_optimizer_slot

_LORA_B = re.compile(r"lora[_.](b|up)\b", re.IGNORECASE)
_LAYER = re.compile(r"(weight|kernel)$")
_GATHER = "Gather the weights of a sharded model (ZeRO-3, FSDP) before saving them, and export again."
_SAVE_AGAIN = "Save or copy it again, or move it out if the model does not need it. Then record the checkpoint."
_RECORD_A_READABLE_ONE = (
    "Record the model as safetensors, a state dict or .npz, and then this file with `rl-gate export-of`. "
    "Move it out if the model does not need it."
)
_COPY_SHARDS = "Save or copy the whole model again, and give its folder. Remove what an earlier save left there."


def tensor_faults(weights: Weights, *, must_be_read: bool = False) -> Outcomes:
    """A server never sees the files, so its client runs this.

    must_be_read: nothing else vouches for the files. The trainer cannot, as a save can damage what it had in memory.
    """
    yield from sound(weights, must_be_read=must_be_read)
    yield from _not_all_zero(weights)
    yield from _lora_was_trained(weights)
    yield from _unwrapped(weights)


def are_broken(weights: Weights, apart_from: Collection[str] = ()) -> bool:
    """`apart_from` names files of the folder that are not held against it."""
    spared = {str(PurePath(weights.path, name)) for name in apart_from}
    faults = (each for each in tensor_faults(weights) if each.kind is Kind.VIOLATION)
    return any(each.total > len(each.findings) or {it.file for it in each.findings} - spared for each in faults)


def sound(weights: Weights, *, must_be_read: bool = False) -> Outcomes:
    yield from each(
        Kind.VIOLATION,
        "the weights cannot be read",
        [(file, cause) for file, cause in weights.damaged.items() if not file.endswith(".json")],
        lambda item: unplaced(item[1], "Save or copy the weights again, as safetensors or a state dict.", file=item[0]),
    )
    yield from each(
        Kind.VIOLATION,
        "a JSON file of the model cannot be read",
        [(file, cause) for file, cause in weights.damaged.items() if file.endswith(".json")],
        lambda item: unplaced(item[1], _SAVE_AGAIN, file=item[0]),
    )
    yield from each(
        Kind.VIOLATION,
        "a part of the model is missing",
        weights.gaps,
        lambda gap: unplaced(gap.cause, _COPY_SHARDS, file=gap.file),
    )
    yield from _finite(weights)
    yield from _filled(weights)
    remedy = _RECORD_A_READABLE_ONE if must_be_read else "Load the model once yourself, or save safetensors."
    yield from each(
        Kind.UNDECIDED if must_be_read else Kind.WARNING,
        f"the tensors of {plural(len(weights.uninspected), 'file')} were not inspected",
        weights.uninspected,
        lambda file: unplaced("this kind of file cannot be opened", remedy, file=file),
    )


def _finite(weights: Weights) -> Outcomes:
    every = [*weights.tensors.items(), *weights.other_tensors]
    not_finite = [(name, tensor) for name, tensor in every if not tensor.finite]
    broken = [(name, tensor) for name, tensor in not_finite if not is_optimizer_slot(name)]
    remedy = (
        "Look for the first NaN reward or gradient, and promote a checkpoint from before it. Leave a mask that is "
        "infinite by design out of the save, with register_buffer(..., persistent=False)."
    )
    yield from each(
        Kind.VIOLATION,
        f"{plural(len(broken), 'tensor is', 'tensors are')} not finite",
        broken,
        lambda item: unplaced(f"tensor {quote(item[0], 120)} holds NaN or infinity", remedy, file=item[1].file),
    )
    yield from each(
        Kind.WARNING,
        "the optimizer's state is not finite",
        [] if broken else not_finite,
        lambda item: unplaced(
            f"{quote(item[0], 120)} holds NaN or infinity", "Do not resume training from this file.", file=item[1].file
        ),
    )


def _filled(weights: Weights) -> Outcomes:
    own = {name: tensor for name, tensor in weights.tensors.items() if not is_optimizer_slot(name)}
    empty = [(name, tensor) for name, tensor in own.items() if 0 in tensor.shape]
    if len(empty) < len(own):
        # Healthy models have empty placeholders too, but never as a layer's weight.
        empty = [(name, tensor) for name, tensor in empty if name.endswith("weight")]
    yield from each(
        Kind.VIOLATION,
        f"{plural(len(empty), 'tensor is', 'tensors are')} empty",
        empty,
        lambda item: unplaced(f"tensor {quote(item[0], 120)} holds no values", _GATHER, file=item[1].file),
    )


def changed_since(before: Weights, after: Weights) -> Outcomes:
    change = after.change_since(before)
    if not change.learned:
        message = f"no learned tensor has the name, type and shape of one in {before.path}"
        finding = unplaced(
            message, "Give the same model before and after training, saved the same way.", file=after.path
        )
        yield one(Kind.UNDECIDED, "the weights cannot be compared", finding)
    elif not change.learned_moved:
        message = f"0 of {plural(len(change.learned), 'learned tensor')} changed since {before.path}"
        remedy = "Check that the trained weights were exported, and that the learning rate is not zero."
        if others := change.others_moved:
            kinds = "; ".join(role.value for role in Role if any(each.role is role for each in others.values()))
            example = quote(next(iter(others)), 120)
            message += f". Only {plural(len(others), 'other')} did, such as {example} ({kinds})"
            remedy += " If such tensors are what you train, save them under other names, or --skip the check."
        yield one(Kind.VIOLATION, "the weights did not change", unplaced(message, remedy, file=after.path))


def how_much(change: Change) -> str:
    moved, total = (sum(tensor.size for tensor in tensors) for tensors in (change.learned_moved, change.learned))
    share = f", which hold {percent(moved / total)} of the values" if 0 < moved < total else ""
    return f"{len(change.learned_moved):,} of {plural(len(change.learned), 'learned tensor')}{share}"


def not_covered(names: Sequence[str]) -> str:
    shown = ", ".join(quote(name) for name in names[:3]) + ", ..." * (len(names) > 3)
    return f"the record follows earlier file rules, and has no hash of {plural(len(names), 'file')}: {shown}"


def left_out_of_the_record(names: Sequence[str], place: Callable[[str, str], Finding] = unplaced) -> Outcomes:
    """Nothing shows that such a file is as the run saved it. `place` makes a finding of a message and a remedy."""
    remedy = (
        "If the model does not need it, move it out of the folder. If it does, check that it is the run's own, and "
        "record the folder again with Recorder.checkpoint."
    )
    yield from each(
        Kind.UNDECIDED,
        not_covered(names),
        names,
        lambda name: place(f"the record has no hash of {quote(name)}", remedy),
    )


def _not_all_zero(weights: Weights) -> Outcomes:
    """Not for the weights from before training: a table or a linear policy can start from zero."""
    own = {name: tensor for name, tensor in weights.tensors.items() if tensor.size and not is_optimizer_slot(name)}
    learned = {name: tensor for name, tensor in own.items() if tensor.role in (Role.LEARNED, Role.CRITIC)} or own
    floats = [tensor for tensor in learned.values() if "float" in tensor.dtype] or list(learned.values())
    # Norms start at one, and can outlive the loss of every layer.
    matrices = [tensor for tensor in floats if len(tensor.shape) > 1]
    if (floats and all(each.zero for each in floats)) or (len(matrices) > 1 and all(each.zero for each in matrices)):
        zeroed = [weights.path]
    else:
        with_a_layer = {each.file for name, each in learned.items() if len(each.shape) > 1 and _LAYER.search(name)}
        zeroed = sorted(with_a_layer - {tensor.file for tensor in learned.values() if not tensor.zero})
    remedy = "Save the trained model again. Gather a sharded model's weights first, and let the save finish."
    yield from each(
        Kind.VIOLATION,
        "the weights are all zero",
        zeroed,
        lambda file: unplaced("its weights are all zero", remedy, file),
    )


def _unwrapped(weights: Weights) -> Outcomes:
    if weights.wrapper:
        message = f"its tensors' names begin with {quote(weights.wrapper)}, so transformers would load none of them"
        remedy = "Take that off the names in a copy, and record the copy with `rl-gate export-of`."
        yield one(Kind.UNDECIDED, "the model was saved in its wrapper", unplaced(message, remedy, file=weights.path))


def _lora_was_trained(weights: Weights) -> Outcomes:
    matrices = [tensor for name, tensor in weights.tensors.items() if _LORA_B.search(name)]
    if matrices and all(tensor.zero for tensor in matrices):
        message = f"{plural(len(matrices), 'LoRA B matrix is', 'LoRA B matrices are')} all zero, as before training"
        remedy = "Export the adapter that was trained, after its weights were gathered."
        yield one(Kind.VIOLATION, "the LoRA changes nothing", unplaced(message, remedy, file=weights.path))
