"""An audit: a second opinion on some rewarded answers. Its file is a header and a grade to a line, with no text."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

from msgspec import Meta, Struct

from rl_gate.verdict import SampleKey
from rl_gate_tape.events import Split

DEFAULT_SAMPLES = 300
REFERENCE_CUT = "the reference was cut"


class AuditHeader(Struct, frozen=True):
    schema: Literal["rl-gate.audit/v1"]
    run_id: str | None
    policy_version: int | None
    samples: Annotated[int, Meta(ge=1, le=2**31)]  # the most that were to be drawn
    grader: str
    grader_digest: str | None = None
    success_threshold: float | None = None


class Grade(Struct, frozen=True, omit_defaults=True):
    island_id: int
    split: Split
    round: int
    group_index: int | None
    index: int
    text_digest: str
    right: bool | None  # None if it could not be graded
    error: str | None = None  # never a message, which could quote the answer

    @property
    def key(self) -> SampleKey:
        return SampleKey(**{name: getattr(self, name) for name in SampleKey.model_fields})


@dataclass(frozen=True)
class Audit:
    path: str | None
    digest: str
    header: AuditHeader
    grades: Sequence[Grade]
