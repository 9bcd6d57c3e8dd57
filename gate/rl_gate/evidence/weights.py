"""What is known about weight files once they have been read. `weights.reading` does the reading."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from rl_gate.evidence.islands import Island
from rl_gate_tape.events import Checkpoint
from rl_gate_tape.text import quote
from rl_gate_tape.weights.checkpoints import FIRST_RULES, checkpoint_digest, is_an_adapter
from rl_gate_tape.weights.tensor_hashes import TensorHash, has_all, look_for, not_among, saved_by_size
from rl_gate_tape.weights.tensor_roles import Role

# RL moves weights little, and a cast to 16 bits drops each change that is under half a step. On real LoRA runs, a merge
# with less than this share of the update left had lost about half of the gain in score, or more: see docs/promotion.md.
MIN_KEPT = 0.3
_NEARLY_ALL = 0.95


class Tensor(NamedTuple):
    file: str
    dtype: str
    shape: tuple[int, ...]
    digest: str | None  # of its bytes, if it was read to be compared
    finite: bool
    zero: bool
    role: Role = Role.LEARNED
    # The shards that `digest` covers, where those are not all of the values in their order.
    layout: tuple[object, ...] = ()

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Gap(NamedTuple):
    """A part of a sharded model that is not there, and the file that shows it."""

    file: str
    cause: str


class Change(NamedTuple):
    """Of the tensors that have the same name, type and shape before and after. A cast to another type is no update."""

    learned: Sequence[Tensor]
    learned_moved: Sequence[Tensor]
    others_moved: Mapping[str, Tensor]


@dataclass(frozen=True)
class Weights:
    path: str
    digest: str
    tensors: Mapping[str, Tensor]
    damaged: Mapping[str, str]  # file to cause
    uninspected: Sequence[str]  # weight files of a kind that cannot be opened here
    gaps: Sequence[Gap] = ()
    # By name, those of files that are not named as weights, such as a normaliser's. They only have to be finite.
    other_tensors: Sequence[tuple[str, Tensor]] = ()
    wrapper: str | None = None  # what torch.compile or DDP left before every name of a transformers model

    def change_since(self, before: "Weights") -> Change:
        comparable = {
            name: new
            for name, new in self.tensors.items()
            if (old := before.tensors.get(name))
            and (new.dtype, new.shape, new.layout) == (old.dtype, old.shape, old.layout)
        }
        assert all(new.digest and before.tensors[name].digest for name, new in comparable.items())
        moved = {name: new for name, new in comparable.items() if new.digest != before.tensors[name].digest}
        return Change(
            [tensor for tensor in comparable.values() if tensor.role is Role.LEARNED],
            [tensor for tensor in moved.values() if tensor.role is Role.LEARNED],
            {name: tensor for name, tensor in moved.items() if tensor.role is not Role.LEARNED},
        )


@dataclass(frozen=True)
class Offered:
    """The checkpoint that is up for promotion. The service knows only its digest."""

    digest: str
    files: Mapping[str, str] | None = None  # those that may be recorded: relative path to SHA-256
    model_files: Mapping[str, int] = field(default_factory=dict)  # those that must be, and from which rules on
    is_one_file: bool = False
    weights: Weights | None = None
    is_reported_broken: bool = False  # by the client that holds the files
    state_hashes: frozenset[str] = frozenset()  # as `weights_hash` has them, where the tape has no hashes of tensors

    def differences(self, record: Checkpoint) -> list[str]:
        recorded = record.files
        if self.files is None:
            return [] if checkpoint_digest(recorded) == self.digest else ["its digest differs"]
        if self.is_one_file and [sha256.lower() for sha256 in recorded.values()] == list(self.files.values()):
            return []  # A single file may have been renamed on its way.
        unrecorded = self.model_files.keys() - recorded.keys() - set(self.beyond(record.file_rules))
        found = [f"{quote(name)} is not recorded" for name in sorted(unrecorded)]
        for name, sha256 in sorted(recorded.items()):
            if name not in self.files:
                found.append(f"{quote(name)} is missing")
            elif self.files[name] != sha256.lower():
                found.append(f"{quote(name)} has other content")
        return found

    def beyond(self, rules: int | None) -> list[str]:
        """The model's files that these rules left out of a record."""
        return [name for name, since in self.model_files.items() if since > (rules or FIRST_RULES)]


def holds_version(island: Island, saved: Checkpoint, version: int, offered: Offered | None) -> bool | None:
    """Whether the files have the version's tensors, and none of their names with other values. None if unknown."""
    if (mark := island.publications.get(version)) is None:
        return None
    published = mark.event
    # The Recorder applied the rule to all of the tensors. The tape has a few.
    if saved.unsaved_tensors and version == saved.policy_version:
        return False
    # Or it found them, in whatever layout. A learner that ran ahead of its version published none.
    vouched = (saved.hashes_by_size or []) if version == saved.policy_version else []
    if vouched and not published.hashes_by_size:
        return True
    held = [*vouched, *(saved.tensor_hashes or ())]  # which end in hashes by size, if there are too many to list
    if any(each and has_all(each, held) for each in (published.hashes_by_size, published.hashes_with_base)):
        return True
    if published.tensor_hashes and saved.tensor_hashes is not None:
        found = look_for(published.tensor_hashes, saved.tensor_hashes)
        return found.same > 0 and not found.replaced
    # An earlier release hashed only the whole. That changes with any name or type, so a mismatch shows nothing.
    return (offered and published.weights_hash in offered.state_hashes and not offered.differences(saved)) or None


def has_every_tensor(island: Island, saved: Checkpoint) -> bool:
    """Of its version, as far as the tape has hashes of them. An adapter may leave out the base model."""
    mark, found = island.publications.get(saved.policy_version), saved.hashes_by_size or []
    if not (mark and (wanted := mark.event.hashes_by_size)):
        return True
    if has_all(wanted, found) and saved.frozen_compared is not False:
        return True
    listed, base = saved.tensor_hashes or [], base_of(island)
    by_size = list(map(str, saved_by_size(list(map(TensorHash.parse, listed)))))
    whole = mark.event.hashes_with_base or [*wanted, *base]
    if has_all(whole, [*found, *by_size, *listed]):
        return True
    # peft saves some of the base model's tensors with an adapter, such as a resized embedding.
    allowed = [*wanted, *whole, *base] if is_an_adapter(saved.files) else wanted
    explained = {"1", *(TensorHash.parse(each).size for each in by_size if has_all([each], allowed))}
    has_others = any(each.size not in explained for each in not_among(listed, allowed))
    return has_all(wanted, [*found, *by_size]) and not (has_others or saved.is_whole_model)


def lacks_statistics(island: Island, saved: Checkpoint) -> bool:
    """Of its version's observations. Only an adapter knows them, so recording the files by hand does not add them."""
    mark, own = island.publications.get(saved.policy_version), set(saved.files.values())
    vouched = (each.event.files.values() for each in island.checkpoints if each.event.has_statistics)
    return bool(mark and mark.event.needs_statistics) and not any(map(own.issuperset, vouched))


def base_of(island: Island) -> list[str]:
    return next(filter(None, (mark.event.frozen_hashes for mark in island.publications.values())), [])


def without_scalars(hashes: Sequence[str] | None) -> list[str]:
    """A bare number may be a score, which can differ between two saves of one version."""
    return [each for each in hashes or () if not each.startswith("1::")]


def kept_in_16_bits(island: Island, version: int) -> dict[str, float]:
    """By type, the share of the training up to this version that a cast leaves. Empty if the tape does not say.

    Each attempt measures from the weights that it began with, and the whole update is at least as large as any one's.
    """
    so_far = (mark for number, mark in island.publications.items() if number <= version)
    last = {island.attempt_at(mark.position): shares for mark in so_far if (shares := mark.event.kept_in_16_bits)}
    return {kind: max(each.get(kind, 0.0) for each in last.values()) for shares in last.values() for kind in shares}


def what_is_left(kept: float | None) -> str | None:
    """None unless it is worth saying."""
    if kept is None or kept >= _NEARLY_ALL:
        return None
    return f"Rounding left {kept:.0%} of what training changed. An export in float32 keeps all of it."


def too_little_left(kept: float) -> str:
    return f"rounding left only {kept:.1%} of what training changed"
