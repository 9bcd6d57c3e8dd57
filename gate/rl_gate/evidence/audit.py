"""An audit: a second opinion on some rewarded answers. Its file is a header and a grade to a line, with no text."""

import re
from collections.abc import Sequence
from typing import Annotated, Literal

from msgspec import Meta, Struct

from rl_gate.verdict import SampleKey
from rl_gate_tape.events import Split
from rl_gate_tape.privacy import kind_of

DEFAULT_SAMPLES = 300
REFERENCE_CUT = "the reference was cut"
# What `rl-gate audit` writes: these words, or the name of an exception's class.
_OWN_ERROR = re.compile(rf"{REFERENCE_CUT}|no completion|no label|not True or False|timeout|crash|[A-Z][A-Za-z]{{,60}}")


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
    def error_kind(self) -> str | None:
        """Another program may have written the file, and a message into it."""
        return self.error if self.error is None or _OWN_ERROR.fullmatch(self.error) else kind_of(self.error)

    @property
    def key(self) -> SampleKey:
        return SampleKey(**{name: getattr(self, name) for name in SampleKey.model_fields})


class Audit(Struct, frozen=True):
    path: str | None
    digest: str
    header: AuditHeader
    grades: Sequence[Grade]
