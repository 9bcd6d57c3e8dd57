"""What can be said of weight files by themselves."""

import re
from collections.abc import Sequence

from rl_gate.checks.outcome import Kind, Outcomes, each, one, percent, unplaced
from rl_gate.evidence.weights import Change, Weights
from rl_gate_tape.tensor_roles import Role, is_optimizer_slot
from rl_gate_tape.text import plural, quote

_LORA_B = re.compile(r"lora[_.](b|up)\b", re.IGNORECASE)
_GATHER = "Gather the weights of a sharded model (ZeRO-3, FSDP) before saving them, and export again."
_COPY_SHARDS = "Save or copy the whole model again, and give its folder. Remove what an earlier save left there."


def sound(weights: Weights) -> Outcomes:
    yield from each(
        Kind.VIOLATION,
        "the weights cannot be read",
        list(weights.damaged.items()),
        lambda item: unplaced(item[1], "Save or copy the weights again, as safetensors or a state dict.", file=item[0]),
    )
    yield from each(
        Kind.VIOLATION,
        "a part of the model is missing",
        weights.gaps,
        lambda gap: unplaced(gap.cause, _COPY_SHARDS, file=gap.file),
    )
    yield from _finite(weights)
    yield from _filled(weights)
    yield from each(
        Kind.WARNING,
        f"the tensors of {plural(len(weights.uninspected), 'file')} were not inspected",
        weights.uninspected,
        lambda file: unplaced(
            "this kind of file cannot be opened", "Load the model once yourself, or save safetensors.", file=file
        ),
    )


def _finite(weights: Weights) -> Outcomes:
    not_finite = [(name, tensor) for name, tensor in weights.tensors.items() if not tensor.finite]
    broken = [(name, tensor) for name, tensor in not_finite if not is_optimizer_slot(name)]
    remedy = "Look for the first NaN reward or gradient, and promote a checkpoint from before it."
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
    return (
        f"the record follows the rules of an earlier release, so {plural(len(names), 'file')} went unchecked: {shown}"
    )


def lora_was_trained(weights: Weights) -> Outcomes:
    matrices = [tensor for name, tensor in weights.tensors.items() if _LORA_B.search(name)]
    if matrices and all(tensor.zero for tensor in matrices):
        message = f"{plural(len(matrices), 'LoRA B matrix is', 'LoRA B matrices are')} all zero, as before training"
        remedy = "Export the adapter that was trained, after its weights were gathered."
        yield one(Kind.VIOLATION, "the LoRA changes nothing", unplaced(message, remedy, file=weights.path))
