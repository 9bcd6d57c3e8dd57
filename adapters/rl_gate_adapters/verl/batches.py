"""Follow `RayPPOTrainer`, which hands a padded batch from stage to stage: verl 0.7, 0.8, and 0.9 without V1."""

import sys
import uuid
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rl_gate_adapters.recording.attempts import Recording
from rl_gate_adapters.verl.options import VERL
from rl_gate_adapters.verl.rollouts import FIELDS, Row
from rl_gate_adapters.verl.rounds import Observer
from rl_gate_adapters.verl.weights import Actor

_VARIABLES_OF_FIT = ("metrics", "reward_extra_infos_dict")


class BatchObserver(Observer):
    """`reduce_metrics` is verl's, which makes one number of each metric's values for the micro-batches."""

    def __init__(
        self,
        trainer: Any,
        recording: Recording,
        task_column: str | None,
        read_actor: Callable[..., Actor],
        reduce_metrics: Callable[[dict[str, Any]], Mapping[str, Any]],
    ) -> None:
        super().__init__(trainer, recording, task_column, read_actor)
        self._reduce_metrics = reduce_metrics
        self._eval_uids: list[str] = []
        self._loss_mask: Any = None
        self._metrics: Mapping[str, Any] = {}

    def load(self, load: Callable[[], Any]) -> Any:
        loaded = load()
        self.begin(len(self._trainer.train_dataloader))
        return loaded

    def prompts(self, take_prompts: Callable[[Any], Any], batch: Any) -> Any:
        # This trainer draws the same number of rollouts for every row.
        columns = {name: column for name, column in batch.non_tensor_batch.items() if name != "__rollout_n__"}
        if self._open is not None and self._open.is_eval:
            # The rows are repeated already, and have the data set's uid if it has one, which tasks may share.
            repeats = self._rollout.val_kwargs.n
            columns = {name: column[::repeats] for name, column in columns.items()}
            columns["uid"] = [uuid.uuid4().hex for _ in columns["uid"]]
            self._eval_uids = [uid for uid in columns["uid"] for _ in range(repeats)]
        else:
            self._open_step()
        self._expect(columns)
        return take_prompts(batch)

    def score(self, score: Callable[..., Any], batch: Any, *args: Any, **kwargs: Any) -> Any:
        result = score(batch, *args, **kwargs)
        if self._open is not None and self._open.is_eval:
            scores, details = (
                (result["reward_tensor"], result["reward_extra_info"]) if isinstance(result, dict) else result
            )
            self._open.add(_rows_of(batch, self._eval_uids, details, rm_scores=scores))
        return result

    def log_probs(self, compute: Callable[[Any], Any], batch: Any) -> Any:
        """Rejection sampling is about to take the tokens that drifted out of this mask."""
        self._loss_mask = batch.batch["response_mask"]
        return compute(batch)

    def advantages(self, compute: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        batch = compute(*args, **kwargs)
        # `fit` logs them only after it has saved and validated. A job killed in between would resume with a round lost.
        variables = sys._getframe(1).f_locals
        if missing := [name for name in _VARIABLES_OF_FIT if name not in variables]:
            raise VERL.refusal(self._trainer, f"its fit() has no variable {missing[0]}")
        self._metrics, details = (variables[name] for name in _VARIABLES_OF_FIT)
        if self._open is not None:
            mask = batch.batch["response_mask"] if self._loss_mask is None else self._loss_mask
            tensors = {"rm_scores": batch.batch["token_level_scores"], "loss_mask": mask}
            self._open.add(_rows_of(batch, batch.non_tensor_batch["uid"], details, **tensors))
            if not self._open.updated:
                self._close_step(self._metrics)
        return batch

    def update(self, update: Callable[[Any], Any], batch: Any) -> Any:
        output = update(batch)
        self._close_step({**self._metrics, **self._reduce_metrics(dict(output.meta_info["metrics"]))})
        return output


def _rows_of(batch: Any, uids: Sequence[str], details: Mapping[str, Any] | None, **tensors: Any) -> dict[str, Row]:
    """The batch's rows without their padding, as the V1 trainer's queue would have them."""
    tensors = {name: batch.batch[name] for name in FIELDS if name in batch.batch} | tensors
    width = tensors["responses"].shape[1]
    lengths = batch.batch["attention_mask"][:, -width:].sum(-1).tolist()
    absent = [None] * len(lengths)
    turns, versions = (batch.non_tensor_batch.get(name, absent) for name in ("__num_turns__", "min_global_steps"))
    # A reward manager's lists are of no known rows if its function returns a key for some samples only.
    details = {name: column for name, column in (details or {}).items() if len(column) == len(lengths)}
    seen: Counter[str] = Counter()
    rows: dict[str, Row] = {}
    for at, (uid, length) in enumerate(zip(uids, lengths, strict=True)):
        row = {name: tensor[at, :length] for name, tensor in tensors.items()}
        # Whole, as the score of an empty answer is put in the padding.
        row |= {name: tensors[name][at] for name in ("rm_scores", "token_level_rewards") if name in tensors}
        extra = {"min_global_steps": versions[at], "reward_extra_info": {key: details[key][at] for key in details}}
        rows[f"{uid}_{seen[uid]}_0"] = row | {"num_turns": turns[at], "extra_fields": extra}
        seen[uid] += 1
    return rows
