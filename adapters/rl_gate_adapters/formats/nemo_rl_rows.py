"""One row of NeMo-RL's files. It is a batch of one, so each value but `idx` is inside a list."""

import math
from itertools import compress, groupby
from typing import Any, NamedTuple

from rl_gate_adapters.formats.outcomes import as_dict, fingerprint, small, whole
from rl_gate_adapters.formats.rows import RESTORE, Row
from rl_gate_tape.decoding import BadLine


class Scored(NamedTuple):
    """A row without its tokens, which are most of it."""

    line: int
    idx: int
    reward: Any
    prompt: str | int  # equal within a group
    is_filtered: bool
    fields: dict[str, Any]


def check_row(fields: dict[str, Any]) -> None:
    if whole(fields.get("idx")) is None:
        raise BadLine("the row's idx is not a whole number", RESTORE)


def scored(row: Row) -> Scored:
    values = {
        key: value[0] if isinstance(value, list) and len(value) == 1 else value for key, value in row.fields.items()
    }
    idx, mask = int(row.fields["idx"]), _as_list(values.get("token_loss_mask"))
    # With dynamic sampling, `rewards` are those of the batch before the filter, and belong to other samples.
    is_filtered = "filtered_rewards" in values
    reward = small(values.get("filtered_rewards" if is_filtered else "rewards"))
    content = _as_list(values.get("content"))
    prompt, turns = _split_by_mask(content, mask) if mask else _split_by_role(content)
    # The environment's last message is its verdict, and no part of the answer.
    while turns and turns[-1].get("role") != "assistant":
        turns.pop()
    texts = [message.get("content") for message in prompt]
    # With NeMo Gym the messages are empty, and with images they are not text.
    text = "".join(texts) if all(isinstance(each, str) for each in texts) else ""
    tokens = _as_list(values.get("token_ids"))[: mask.index(1)] if 1 in mask else []
    task = fingerprint(text or tokens) if text or tokens else None
    fields: dict[str, Any] = {"task_id": task, "length": mask.count(1) if mask else None}
    if values.get("sample_loss_mask") == 0 or (mask and not any(mask)):
        fields["trained"] = False
    elif advantages := list(compress(_as_list(values.get("advantages")), mask)):
        fields["advantage"] = _mean(advantages)
    if text and turns:
        completion = turns[0].get("content") if mask and len(turns) == 1 else turns
        fields |= {
            "completion_hash": fingerprint(completion),
            "prompt": text if mask else prompt,
            "completion": completion,
        }
    return Scored(row.line, idx, reward, fingerprint(tokens) if tokens else task or idx, is_filtered, fields)


def _split_by_role(content: list[Any]) -> tuple[list[Any], list[Any]]:
    """Validation rows hold messages."""
    messages = [as_dict(message) for message in content]
    first_turn = next((at for at, each in enumerate(messages) if each.get("role") == "assistant"), len(messages))
    return messages[:first_turn], messages[first_turn:]


def _split_by_mask(content: list[Any], mask: list[Any]) -> tuple[list[Any], list[Any]]:
    """Training rows hold no roles. Each run of ones in the mask is a turn, and the environment answers each."""
    first_turn = max(len(content) - 2 * sum(value == 1 for value, _ in groupby(mask)), 1)
    turns = [
        {"role": "environment" if at % 2 else "assistant", "content": text}
        for at, text in enumerate(content[first_turn:])
    ]
    return [{"content": text} for text in content[:first_turn]], turns


def _mean(of_tokens: list[Any]) -> float | str:
    """NaN if any of them is no number."""
    try:
        mean = math.fsum(of_tokens) / len(of_tokens)
    except (TypeError, ValueError, OverflowError):
        return "NaN"
    return mean if math.isfinite(mean) else "NaN"


def _as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []
