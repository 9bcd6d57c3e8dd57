"""What can be said of weight files by themselves."""

import re

from rl_gate.checks.outcome import Kind, Outcomes, each, one, unplaced
from rl_gate.evidence.weights import Weights
from rl_gate_tape.text import plural, quote

_LORA_B = re.compile(r"lora[_.](b|up)\b", re.IGNORECASE)


_GATHER = "Gather the weights of a sharded model (ZeRO-3, FSDP) before saving them, and export again."


def sound(weights: Weights) -> Outcomes:
    yield from each(
        Kind.VIOLATION,
        "the weights cannot be read",
        list(weights.damaged.items()),
        lambda item: unplaced(item[1], "Save or copy the weights again, as safetensors or a state dict.", file=item[0]),
    )
    broken = [(name, tensor) for name, tensor in weights.tensors.items() if not tensor.finite]
    remedy = "Look for the first NaN reward or gradient, and promote a checkpoint from before it."
    yield from each(
        Kind.VIOLATION,
        f"{plural(len(broken), 'tensor is', 'tensors are')} not finite",
        broken,
        lambda item: unplaced(f"tensor {quote(item[0], 120)} holds NaN or infinity", remedy, file=item[1].file),
    )
    empty = [(name, tensor) for name, tensor in weights.tensors.items() if 0 in tensor.shape]
    if len(empty) < len(weights.tensors):
        # Healthy models have empty placeholders too, but never as a layer's weight.
        empty = [(name, tensor) for name, tensor in empty if name.endswith("weight")]
    yield from each(
        Kind.VIOLATION,
        f"{plural(len(empty), 'tensor is', 'tensors are')} empty",
        empty,
        lambda item: unplaced(f"tensor {quote(item[0], 120)} holds no values", _GATHER, file=item[1].file),
    )
    yield from each(
        Kind.WARNING,
        f"the tensors of {plural(len(weights.uninspected), 'file')} were not inspected",
        weights.uninspected,
        lambda file: unplaced(
            "this kind of file cannot be opened", "Save safetensors to have them checked.", file=file
        ),
    )


def changed_since(before: Weights, after: Weights) -> Outcomes:
    changed, comparable = after.changed_since(before)
    if not comparable:
        message = f"no tensor has the name, type and shape of one in {before.path}"
        finding = unplaced(
            message, "Give the same model before and after training, saved the same way.", file=after.path
        )
        yield one(Kind.UNDECIDED, "the weights cannot be compared", finding)
    elif not changed:
        message = f"all {comparable:,} tensors equal those of {before.path}"
        remedy = "Check that the trained weights were exported, and that the learning rate is not zero."
        yield one(Kind.VIOLATION, "the weights did not change", unplaced(message, remedy, file=after.path))


def lora_was_trained(weights: Weights) -> Outcomes:
    matrices = [tensor for name, tensor in weights.tensors.items() if _LORA_B.search(name)]
    if matrices and all(tensor.zero for tensor in matrices):
        message = f"{plural(len(matrices), 'LoRA B matrix is', 'LoRA B matrices are')} all zero, as before training"
        remedy = "Export the adapter that was trained, after its weights were gathered."
        yield one(Kind.VIOLATION, "the LoRA changes nothing", unplaced(message, remedy, file=weights.path))
