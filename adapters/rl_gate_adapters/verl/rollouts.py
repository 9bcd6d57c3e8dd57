"""One round of verl's rollouts. A failed one leaves no row in verl's queue, so rows are matched to what was asked."""

import hashlib
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from rl_gate_adapters.domains import DomainReader, value_at
from rl_gate_adapters.recording.outcomes import Success, short_hash, succeeded, to_score
from rl_gate_tape import InputError, Round, Unscored
from rl_gate_tape.recording import values

Row = Mapping[str, Any]
"""One output of an agent loop: those of `FIELDS` that verl's queue has for it."""

FIELDS = (
    *("responses", "response_mask", "loss_mask", "rm_scores", "token_level_rewards", "advantages"),
    *("old_log_probs", "rollout_log_probs", "num_turns", "extra_fields"),
)

_FAILED = Unscored.of_kind(
    "verl has no result for this rollout: its reward function or agent loop raised, or gave nothing"
)


class Task(NamedTuple):
    task_id: str | int | None
    domain: str | None
    prompt: Any
    reference: Any
    rollouts: int


def tasks_in(
    batch: Mapping[str, Any], rollouts: int, task_column: str | None, domains: DomainReader
) -> Iterator[tuple[str, Task]]:
    """Each uid with its task. A data set can ask for another number of rollouts in each row."""
    top = (task_column or "task_id").partition(".")[0]
    wanted = ("uid", "raw_prompt", "reward_model", "__rollout_n__", top, *domains.columns())
    columns = {name: unwrapped(batch[name]) for name in wanted if name in batch}
    for entries in zip(*columns.values(), strict=True):
        row = dict(zip(columns, entries, strict=True))
        named = value_at(row, task_column or "task_id")
        if named is None and task_column is not None:
            raise InputError(
                f"rl_gate.task_column={task_column} is missing from a row of the data set, whose columns are: "
                f"{', '.join(batch.keys())}. Name a column or a key in one, such as extra_info.id."
            )
        task_id = short_hash(_with_media_hashed(row["raw_prompt"])) if named is None else values.to_task(named)
        reference = value_at(row, "reward_model.ground_truth")
        domain = domains.of_row(dict.fromkeys(batch.keys()) | row)
        yield (
            str(row["uid"]),
            Task(task_id, domain, row["raw_prompt"], reference, int(row.get("__rollout_n__", rollouts))),
        )


def unwrapped(column: Any) -> list[Any]:
    """TensorDict hands out a column of Python objects as a list or as a stack, by its version."""
    return list(column.tolist() if hasattr(column, "tolist") else column)


def _with_media_hashed(content: Any) -> Any:
    """One question about two images is two tasks."""
    if isinstance(content, Mapping):
        # A table gives a message the keys of all others in its file, as nulls.
        return {
            str(key): _with_media_hashed(content[key]) for key in sorted(content, key=str) if content[key] is not None
        }
    if isinstance(content, list | tuple):
        return [_with_media_hashed(each) for each in content]
    if getattr(content, "dtype", None) == "object":
        return _with_media_hashed(content.tolist())
    if hasattr(content, "tobytes"):
        content = content.tobytes()
    return hashlib.sha256(content).hexdigest() if isinstance(content, bytes) else content


@dataclass
class SampleReader:
    success: Success
    tokenizer: Any
    keeps_text: bool
    max_length: int
    _has_warned: bool = False

    def sample(self, outputs: Sequence[Row], *, is_eval: bool, updated: bool) -> dict[str, Any]:
        """Arguments of `Round.add_sample`. An agent loop can give several outputs, and verl scores the last."""
        last, tokens = outputs[-1], [np.asarray(row["responses"]) for row in outputs]
        extra = last.get("extra_fields") or {}
        details = extra.get("reward_extra_info") or {}
        reward = (
            _total(last["rm_scores"]) if "rm_scores" in last else Unscored.of_kind("verl dropped it before scoring it")
        )
        metrics = {"turns": last.get("num_turns")}
        if "token_level_rewards" in last:
            metrics["shaped_reward"] = float(last["token_level_rewards"].sum())
        # Rejection sampling and agent loops take tokens out of the loss through this mask.
        advantages = [row["advantages"][row["response_mask"] != 0] for row in outputs if "advantages" in row]
        trained_tokens = sum(map(len, advantages))
        return {
            "reward": reward,
            "success": self._succeeded(reward, details),
            "parts": {name: score for name, score in details.items() if _is_number(score)} or None,
            "policy_version": extra.get("min_global_steps"),
            "trained": is_eval or (updated and trained_tokens > 0),
            "advantage": sum(float(each.sum()) for each in advantages) / trained_tokens if trained_tokens else None,
            "length": sum(map(len, tokens)),
            "truncated": len(tokens[-1]) >= self.max_length and tokens[-1][-1] != self.tokenizer.eos_token_id,
            "completion_hash": hashlib.sha256(b"".join(each.tobytes() for each in tokens)).hexdigest()[:16],
            "metrics": metrics,
            "completion": self._completion_of(last, tokens[-1]) if self.keeps_text else None,
        }

    def _completion_of(self, row: Row, tokens: Any) -> Any:
        """An agent's is a list of messages. The mask says which tokens the model wrote, and no tool can forge that."""
        is_own = np.asarray(row.get("loss_mask", row.get("response_mask", ()))) != 0
        # verl counts the prompt as a turn. A loop that masks the model's first tokens uses the mask for something else.
        if (row.get("num_turns") or 0) <= 2 or len(is_own) != len(tokens) or not is_own[:1].any() or is_own.all():
            return self._text_of(tokens)
        turns = np.split(tokens, np.flatnonzero(is_own[1:] != is_own[:-1]) + 1)
        return [{"role": "tool" if n % 2 else "assistant", "content": self._text_of(it)} for n, it in enumerate(turns)]

    def _text_of(self, tokens: Any) -> Any:
        """As verl decodes it for the reward function."""
        return self.tokenizer.decode(tokens.tolist(), skip_special_tokens=True)

    def _succeeded(self, reward: float | Unscored, details: Mapping[str, Any]) -> Any:
        rule = self.success
        if isinstance(rule, str) and rule not in details and isinstance(reward, float) and not self._has_warned:
            self._has_warned = True
            warnings.warn(
                f"rl_gate.success={rule} is not among the keys that the reward function returned for a sample "
                f"({', '.join(map(str, details)) or 'none'}), so its success is unknown and the run will not pass.",
                stacklevel=2,
            )
        return succeeded(rule, reward, details)


@dataclass
class Rollouts:
    """`updated` is false where verl does not train the actor on them."""

    reader: SampleReader
    is_eval: bool
    updated: bool
    _tasks: dict[str, Task] = field(default_factory=dict)
    _samples: dict[tuple[str, int], dict[str, Any]] = field(default_factory=dict)
    _gap: float = 0.0
    _tokens: int = 0

    def expect(self, tasks: Iterable[tuple[str, Task]]) -> None:
        self._tasks.update(tasks)

    def own(self, keys: Iterable[str]) -> list[str]:
        """The keys that are `{uid}_{rollout}_{output}` for a task of this round. Padding has a uid of its own."""
        return [key for key in keys if len(parts := key.rsplit("_", 2)) == 3 and parts[0] in self._tasks]

    def add(self, rows: Mapping[str, Row]) -> None:
        outputs: dict[tuple[str, int], dict[int, Row]] = defaultdict(dict)
        for key, row in rows.items():
            uid, rollout, number = key.rsplit("_", 2)
            outputs[uid, int(rollout)][int(number)] = row
            if "old_log_probs" in row and "rollout_log_probs" in row:
                # Not the response mask, from which rejection sampling removes just the tokens that drifted.
                gaps = abs(row["old_log_probs"] - row["rollout_log_probs"])[row["loss_mask"] != 0]
                self._gap, self._tokens = self._gap + float(gaps.sum()), self._tokens + len(gaps)
        for place, own in outputs.items():
            in_order = [own[number] for number in sorted(own)]
            self._samples[place] = self.reader.sample(in_order, is_eval=self.is_eval, updated=self.updated)

    @property
    def has_samples(self) -> bool:
        return bool(self._samples)

    @property
    def logprob_gap(self) -> float | None:
        """The mean over tokens of the distance between the sampler's log-probability and the trainer's."""
        return self._gap / self._tokens if self._tokens else None

    def write(self, current: Round) -> None:
        sizes = {uid: task.rollouts for uid, task in self._tasks.items()}
        for uid, rollout in self._samples:
            sizes[uid] = max(sizes[uid], rollout + 1)
        failed = {"reward": _FAILED, "trained": self.is_eval}
        for group, (uid, task) in enumerate(self._tasks.items()):
            shared: dict[str, Any] = {"group_index": group, "task_id": task.task_id, "domain": task.domain}
            shared |= {"prompt": task.prompt, "reference": task.reference}
            for rollout in range(sizes[uid]):
                current.add_sample(**self._samples.get((uid, rollout), failed), **shared)


def _total(scores: Any) -> float | Unscored:
    # verl keeps scores as float32, in which 0.9 is below a success threshold of 0.9.
    return to_score(float(f"{float(scores.sum()):.7g}"), "the reward function")


def _is_number(value: Any) -> bool:
    return isinstance(values.plain(value), int | float)
