"""The text of a verifiers trace, whose messages are the nodes of a graph."""

from typing import Any

from rl_gate_adapters.formats.outcomes import as_dict, whole


def text_of(episode: dict[str, Any], trace: dict[str, Any]) -> dict[str, Any]:
    """The last branch, which is what verifiers calls the trace's messages, split at the model's first turn."""
    data = as_dict(as_dict(trace.get("task") or episode.get("task")).get("data"))
    branch = _last_branch(trace.get("nodes"))
    first_turn = next((at for at, node in enumerate(branch) if node.get("sampled") is True), len(branch))
    messages = [as_dict(node.get("message")) for node in branch]
    return {
        "prompt": messages[:first_turn] or data.get("prompt"),
        "completion": messages[first_turn:] if branch else None,
        "reference": {name: value for name, value in data.items() if name != "prompt"} or None,
    }


def _last_branch(nodes: object) -> list[dict[str, Any]]:
    if not isinstance(nodes, list):
        return []
    branch: list[dict[str, Any]] = []
    child, at = len(nodes), whole(len(nodes) - 1)
    # A parent comes before its child, so this also ends where a damaged file has a cycle.
    while at is not None and at < child:
        branch.append(as_dict(nodes[at]))
        child, at = at, whole(branch[-1].get("parent"))
    return branch[::-1]
