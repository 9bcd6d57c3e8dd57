"""Read ms-swift's samples: their task, tokens and text, and the reward that their advantages should follow."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from rl_gate_adapters._outcomes import short_hash
from rl_gate_adapters._trl_advantages import sum_of_normalised
from rl_gate_adapters._trl_samples import Row, SampleReader
from rl_gate_adapters._trl_text import texts_of

_GDPO_EPSILON = 1e-8  # ms-swift's


class _Origin(NamedTuple):
    task_id: str | int | None
    turns: int  # the prompt's messages, without a system message, which ms-swift may add


def note_origin(reader: SampleReader, sample: Any) -> None:
    """Before a rollout, which can add many turns. ms-swift copies the sample, and the note with it."""
    messages = sample.messages
    prompt = messages[:-1] if messages and messages[-1]["role"] == "assistant" else messages
    # One question about two images is two tasks.
    media = [_content(item) for item in (*(sample.images or ()), *(sample.videos or ()), *(sample.audios or ()))]
    task = reader.task(sample.extra, [prompt, media] if media else prompt)
    sample.rl_gate_origin = _Origin(task, sum(message["role"] != "system" for message in prompt))


def _content(item: Any) -> Any:
    if isinstance(item, dict):
        item = item.get("bytes") or item.get("path")
    if hasattr(item, "tobytes"):
        item = item.tobytes()
    return item.hex() if isinstance(item, bytes) else item


def score(reader: SampleReader, calculate: Callable[[], Any], samples: Sequence[Any]) -> tuple[Any, list[Row]]:
    """Run `_compute_rewards_per_func`. Gives its result, and the rows of this process's samples."""
    # First, as a reward function may edit the messages that it is given.
    rows = [_described(reader, sample) for sample in samples]
    matrix, outcomes = reader.outcomes(calculate, len(samples), ("reward_funcs", "reward_model_plugins"))
    return matrix, [row | outcome for row, outcome in zip(rows, outcomes, strict=True)]


def _described(reader: SampleReader, sample: Any) -> Row:
    messages, origin = sample.messages, sample.rl_gate_origin
    # A scheduler that shortens the conversation leaves at least the last answer.
    start = min(origin.turns + (messages[0]["role"] == "system"), len(messages) - 1)
    tokens = [token for turn in sample.response_token_ids for token in (turn if isinstance(turn, list) else [turn])]
    row = {
        "task_id": origin.task_id,
        "length": len(tokens) or None,
        "truncated": bool(sample.is_truncated),
        "completion_hash": short_hash(tokens or messages[start:]),
    }
    if reader.keeps_text:
        decoded = [_decoded(message, reader.trainer.processing_class) for message in messages]
        row |= texts_of([sample.extra], [decoded[:start]], [decoded[start:]], reader.reference_column)[0]
    return row


def _decoded(message: dict[str, Any], tokenizer: Any) -> dict[str, Any]:
    content = message.get("content")
    ids = content.get("token_ids") if isinstance(content, dict) else content
    if isinstance(ids, list) and ids and isinstance(ids[0], int):
        return message | {"content": tokenizer.decode(ids)}
    return message


def shaped_rewards(trainer: Any, batches: Sequence[Any], count: int) -> list[float] | None:
    """Of this process's trained samples, where ms-swift changes the weighted sum. Never taken from the advantages."""
    scores, weights = trainer._rewards_per_func, trainer.reward_weights
    own = slice(trainer.accelerator.process_index * count, (trainer.accelerator.process_index + 1) * count)
    if trainer.scale_rewards == "gdpo" and trainer.advantage_estimator != "reinforce_plus_plus":
        return list(sum_of_normalised(scores, weights, trainer.num_generations, _GDPO_EPSILON)[own].tolist())
    if not (trainer.kl_in_reward and trainer.beta):
        return None
    penalties = [
        penalty
        for batch in (each["grpo_batch"] for each in batches)
        for penalty in ((batch.old_per_token_logps - batch.ref_per_token_logps) * batch.completion_mask)
        .sum(-1)
        .tolist()
    ]
    rewards = (scores[own] * weights).nansum(dim=1).tolist()
    return [reward - trainer.beta * penalty for reward, penalty in zip(rewards, penalties, strict=True)]
