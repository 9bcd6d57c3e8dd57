"""What is known about weight files once they have been read. `ingest.weight_files` does the reading."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rl_gate_tape.checkpoints import checkpoint_digest
from rl_gate_tape.text import quote


class Tensor(NamedTuple):
    file: str
    dtype: str
    shape: tuple[int, ...]
    sha256: str
    finite: bool
    zero: bool


@dataclass(frozen=True)
class Weights:
    path: str
    digest: str
    tensors: Mapping[str, Tensor]
    damaged: Mapping[str, str]  # file to cause
    uninspected: Sequence[str]  # files of a kind that cannot be opened here

    def changed_since(self, before: "Weights") -> tuple[int, int]:
        """How many tensors differ, and how many can be compared. A cast to another type is no update."""
        pairs = [(tensor, before.tensors[name]) for name, tensor in self.tensors.items() if name in before.tensors]
        comparable = [(new, old) for new, old in pairs if (new.dtype, new.shape) == (old.dtype, old.shape)]
        return sum(new.sha256 != old.sha256 for new, old in comparable), len(comparable)


@dataclass(frozen=True)
class Offered:
    """The checkpoint that is up for promotion. The service knows only its digest."""

    digest: str
    files: Mapping[str, str] | None = None  # those that may be recorded: relative path to SHA-256
    weight_files: frozenset[str] = frozenset()
    is_one_file: bool = False
    weights: Weights | None = None

    def differences(self, recorded: Mapping[str, str]) -> list[str]:
        if self.files is None:
            return [] if checkpoint_digest(recorded) == self.digest else ["its digest differs"]
        if self.is_one_file and [sha256.lower() for sha256 in recorded.values()] == list(self.files.values()):
            return []  # A single file may have been renamed on its way.
        found = [f"{quote(name)} is not recorded" for name in sorted(self.weight_files - set(recorded))]
        for name, sha256 in sorted(recorded.items()):
            if name not in self.files:
                found.append(f"{quote(name)} is missing")
            elif self.files[name] != sha256.lower():
                found.append(f"{quote(name)} has other content")
        return found
