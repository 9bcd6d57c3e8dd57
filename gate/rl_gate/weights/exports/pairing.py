"""Pair an export's tensors with those that it should have, by name, and account for the rest on either side."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from rl_gate.weights.exports.lora_merge import Merged
from rl_gate.weights.exports.rounding import Casts, Kept, Named, Unfaithful, casts_between, on_all_cores
from rl_gate_tape.text import first_few, plural, quote
from rl_gate_tape.weights.opening import NotComparable
from rl_gate_tape.weights.stored_tensors import StoredTensor
from rl_gate_tape.weights.tensor_roles import Role, is_optimizer_slot, roles_of

Expected = StoredTensor | Merged

# What torch.compile, DDP, FSDP and peft put into names while training. No loader expects them in an export.
_WRAPPERS = re.compile(
    r"(?<![^.])(_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module)\.|^module\."
    r"|(?<=lora_[AB])\.default|(?<=lora_embedding_[AB])\.default"
)
# Older files hold these, and loaders skip them: masks and tables that they rebuild, and a leftover in T5.
_REBUILT = re.compile(
    r"(^|\.)(masked_bias|inv_freq|position_ids|causal_mask|EncDecAttention\.relative_attention_bias\.weight)$"
)
_MASK = re.compile(r"(attn|attention)\.bias$")
# Parts that a model may well be served without, as it may without a single number. Those are left to a waiver.
_DETACHABLE = re.compile(r"(^|[./])(v_head|value_head|value_net|critic|mtp)[._]")
_IN_A_LAYER = re.compile(r"(^|\.)\d+\.")
_SHOWN = 3


class Origin(NamedTuple):
    """What a message calls the expected model, and how to make a faithful export of it."""

    name: str
    remedy: str


A_COPY = Origin("the source", "Make the export again, from this checkpoint")
A_MERGE = Origin(
    "the base model with the adapter merged in",
    "Merge this adapter, once, into the model that it was trained on, and give that model as --base",
)


@dataclass
class Paired:
    casts: dict[str, Casts] = field(default_factory=dict)  # by name, of the tensors that no adapter changes
    kept: Kept = field(default_factory=Kept)  # of the adapter's update
    doubts: list[str] = field(default_factory=list)


def by_name(tensors: Named) -> dict[str, StoredTensor]:
    """A copy in a second format counts once. Tensors that only share a name are told apart by their files."""
    first = dict(reversed(tensors))
    clashing = {
        name
        for name, each in tensors
        if each is not first[name] and not (_agree(first[name], each) or _agree(each, first[name]))
    }
    return {_with_file(name, each) if name in clashing else name: each for name, each in reversed(tensors)}


def under_the_exports_names(expected: Mapping[str, Expected], export: Named, prefix: str = "") -> dict[str, Expected]:
    """An export may drop wrappers, or a prefix that all of the model's names share. It may gain only `prefix`."""
    names = {name for name, _ in export}
    bare = {_WRAPPERS.sub("", name): each for name, each in expected.items()}
    shared = os.path.commonprefix([name.split(".")[:-1] for name in _of_the_model(bare)])  # noqa: RUF071
    if shared[:1] == ["base_model"]:
        shared = []  # peft skips an adapter's tensors that lack its prefix, and serves the base model.
    heads = ["".join(f"{part}." for part in shared[:count]) for count in range(len(shared) + 1)]
    choices = [
        dict(expected),
        *({name.removeprefix(head): each for name, each in bare.items()} for head in heads),
        {name if name in names else prefix + name: each for name, each in bare.items()},
    ]
    return max(choices, key=lambda choice: len(names & choice.keys()))


def pair_up(expected: Mapping[str, Expected], export: Named, *, may_tie: bool, source: Origin) -> Paired:
    named = [(own if (own := _with_file(name, each)) in expected else name, each) for name, each in export]
    held = dict(named)
    _refuse_quantised(expected, held)
    paired = Paired()
    both = [(name, tensor) for name, tensor in named if name in expected and not is_optimizer_slot(name)]
    found = on_all_cores("comparing", both, lambda name, tensor: _compare(name, expected[name], tensor, source))
    for (name, _), each in zip(both, found, strict=True):
        if isinstance(each, Kept):
            paired.kept = paired.kept.plus(each)
        else:
            paired.casts[name] = each
    lacking = [name for name in _of_the_model(expected) if name not in held]
    lacking = [name for name in lacking if not (may_tie and any(_are_tied(name, expected[name], *e) for e in named))]
    extra = [name for name in _of_the_model(held) if name not in expected]
    extra = [name for name in extra if not any(_are_tied(*each, name, held[name]) for each in expected.items())]
    if lacking and extra:
        raise NotComparable(f"its tensors have other names: it lacks {some(lacking)}, and has {some(extra)}")
    if needed := [name for name in lacking if expected[name].shape and not _DETACHABLE.search(name)]:
        count = plural(len(needed), "tensor")
        raise Unfaithful(f"it lacks {count} of {source.name}: {some(needed)}. {source.remedy}.")
    if lacking:
        paired.doubts.append(f"it leaves out {some(lacking)}")
    if extra:
        paired.doubts.append(f"it has {plural(len(extra), 'tensor')} more than {source.name}: {some(extra)}")
    return paired


def some(names: Sequence[str]) -> str:
    return first_few(sorted(names), _SHOWN, lambda name: quote(name, 80))


def _with_file(name: str, tensor: StoredTensor) -> str:
    return f"{tensor.file.stem}:{name}"


def _refuse_quantised(expected: Mapping[str, Expected], held: Mapping[str, StoredTensor]) -> None:
    """Quantising may rescale the tensors that stay floats too, so none is compared."""
    for name in _of_the_model(held):
        tensor, own = held[name], expected.get(name)
        is_narrow = tensor.width == 1 or not (tensor.is_float or "complex" in tensor.dtype)
        if is_narrow and (own is None or ("float" in own.dtype and own.dtype != tensor.dtype)):
            raise NotComparable(f"it is quantised: {quote(name, 120)} is {tensor.dtype}")


def _compare(name: str, expected: Expected, tensor: StoredTensor, source: Origin) -> Kept | Casts:
    found = expected.kept_in(tensor) if isinstance(expected, Merged) else casts_between(expected, tensor)
    if found is not None:
        return found
    shapes = f"has the shape {list(tensor.shape)}, not {list(expected.shape)} as"
    fault = "has other values than" if tensor.shape == expected.shape else shapes
    raise Unfaithful(f"tensor {quote(name, 120)} of {tensor.file.name} {fault} in {source.name}. {source.remedy}.")


def _agree(expected: Expected, tensor: StoredTensor) -> bool:
    return (expected.kept_in(tensor) if isinstance(expected, Merged) else casts_between(expected, tensor)) is not None


def _are_tied(name: str, expected: Expected, other: str, tensor: StoredTensor) -> bool:
    """An embedding and an output layer that share their weights are saved once or twice. Layers never do."""
    is_outside = not (_IN_A_LAYER.search(name) or _IN_A_LAYER.search(other))
    return is_outside and (len(tensor.shape) > 1 or _are_one_bias(name, other)) and _agree(expected, tensor)


def _are_one_bias(*names: str) -> bool:
    """BERT's output layer has its bias under two names."""
    return len({name.replace(".decoder.bias", ".bias") for name in names}) == 1


def _of_the_model(tensors: Mapping[str, Expected]) -> Iterator[str]:
    """Leaves out what only training needs, and what a loader skips."""
    roles = roles_of([(name, each.dtype, each.shape) for name, each in tensors.items()])
    for (name, each), role in zip(tensors.items(), roles, strict=True):
        is_skipped = _REBUILT.search(name) or (_MASK.search(name) and len(each.shape) > 1)
        # A single float, such as a temperature, may well be learned.
        is_bookkeeping = role in (Role.COUNTER, Role.TRAINING_STATE) and "float" not in each.dtype
        if not (is_skipped or is_bookkeeping or is_optimizer_slot(name)):
            yield name
