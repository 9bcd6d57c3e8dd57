"""Record what an RL run did on an append-only tape. This runs inside trainers, so it stays light."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rl_gate_tape.errors import InputError

if TYPE_CHECKING:
    from rl_gate_tape.recording.recorder import Recorder
    from rl_gate_tape.recording.rounds import Round
    from rl_gate_tape.recording.values import Unscored
    from rl_gate_tape.weights.in_memory import gather_shards

__all__ = ["InputError", "Recorder", "Round", "Unscored", "gather_shards"]

_HOMES = {
    "Recorder": "recording.recorder",
    "Round": "recording.rounds",
    "Unscored": "recording.values",
    "gather_shards": "weights.in_memory",
}


def __getattr__(name: str) -> Any:
    """Loaded on first use, as the judge reads tapes and records none."""
    if name not in _HOMES:
        raise AttributeError(f"module 'rl_gate_tape' has no attribute {name!r}")
    return getattr(import_module(f"rl_gate_tape.{_HOMES[name]}"), name)
