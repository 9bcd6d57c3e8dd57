"""TRL's `completions_*.parquet` and ms-swift's `completions.jsonl`, which hold only some of a run's samples."""

import re

from rl_gate_adapters.formats.paths import name_of
from rl_gate_adapters.formats.rows import first_keys

WHY_NOT = (
    "holds only some of a run's samples: the last batch before each logging step. Give the trainer's output folder "
    "or its trainer_state.json, or record the run with rl_gate_adapters.trl (see docs/logs.md)."
)


def holds_completions(path: str, head: bytes) -> bool:
    name = name_of(path)
    return bool(re.fullmatch(r"completions_[0-9]+\.parquet", name)) or (
        name == "completions.jsonl" and "prompt" in first_keys(head)[0]
    )
