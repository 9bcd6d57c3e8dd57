"""Read the advantages that TRL trains on."""

from collections.abc import Mapping
from typing import Any

from rl_gate_adapters._trl_samples import Row


def advantage_rows(batch: Mapping[str, Any]) -> list[Row]:
    """For this process's samples. Empty if a subclass gives each token its own advantage."""
    advantages = batch.get("advantages")
    if advantages is None or advantages.numel() != len(advantages):
        return []
    return [{"advantage": advantage} for advantage in advantages.flatten().tolist()]
