"""One row of tinker-cookbook's rollout summaries: a trajectory, with a step for each of the model's turns."""

from typing import Any

from rl_gate_adapters.formats.outcomes import as_dict, small, whole
from rl_gate_adapters.formats.rows import RESTORE
from rl_gate_tape.decoding import BadLine, is_reward
from rl_gate_tape.text import describe

_LIMITS = ("max_turns", "max_tokens", "max_sampled_tokens", "max_tool_calls", "context_overflow", "rollout_timeout")
# What the reward of a ProblemEnv is made of. Other metrics may be anything, such as a count of turns.
_PARTS = ("correct", "format")


def check_row(step: int, fields: dict[str, Any]) -> None:
    if (version := fields.get("schema_version", 1)) != 1:
        raise BadLine(f"schema_version is {describe(small(version))}, and only 1 is known", "Upgrade rl-gate.")
    for key in ("iteration", "group_idx", "traj_idx"):
        if whole(fields.get(key)) is None:
            raise BadLine(f"the row's {key} is not a whole number", RESTORE)
    if fields["iteration"] != step:
        raise BadLine(f"the row is of iteration {int(fields['iteration'])}, in the file of iteration {step}", RESTORE)


def details_of(fields: dict[str, Any]) -> dict[str, Any]:
    steps = [as_dict(step) for step in fields["steps"]] if isinstance(fields.get("steps"), list) else []
    last = as_dict(steps[-1].get("metrics")) if steps else {}
    metrics = last | as_dict(fields.get("trajectory_metrics"))
    stops = [key.removeprefix("stop/") for key, value in last.items() if key.startswith("stop/") and value == 1]
    lengths = [whole(step.get("ac_len")) for step in steps]
    turns = [_messages(as_dict(step.get("logs"))) for step in steps]
    return {
        "parts": {name: metrics[name] for name in _PARTS if is_reward(metrics.get(name))} or None,
        "length": whole(sum(filter(None, lengths))) if steps and None not in lengths else None,
        "truncated": any(stop in _LIMITS for stop in stops) if stops else None,
        # A turn with nothing logged was blank, if the environment logs turns at all.
        "completion": [message for turn in turns for message in turn or [_said("")]] if any(turns) else None,
    }


def _messages(logs: dict[str, Any]) -> list[dict[str, Any]]:
    """Only the environment for tool use logs these. No environment of the cookbook's logs a whole prompt."""
    calls = [value for key, value in logs.items() if key.startswith("tool_call_")]
    results = [{"role": "tool", "content": value} for key, value in logs.items() if key.startswith("tool_result_")]
    if not (calls or "assistant_content" in logs):
        return []
    return [_said(logs.get("assistant_content", "")) | ({"tool_calls": calls} if calls else {}), *results]


def _said(content: object) -> dict[str, Any]:
    return {"role": "assistant", "content": content}
