"""Follow the synchronous V1 trainer of verl 0.9, which keeps its samples in a TransferQueue."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rl_gate_adapters.recording.attempts import Recording
from rl_gate_adapters.verl.rollouts import Row
from rl_gate_adapters.verl.rounds import Observer
from rl_gate_adapters.verl.weights import Actor


class QueueObserver(Observer):
    """`fetch` reads rows from a partition of the queue."""

    def __init__(
        self,
        trainer: Any,
        recording: Recording,
        task_column: str | None,
        read_actor: Callable[..., Actor],
        fetch: Callable[[Sequence[str], str], Mapping[str, Row]],
    ) -> None:
        super().__init__(trainer, recording, task_column, read_actor)
        self._fetch = fetch

    def step(self, step: Callable[..., Any], metrics: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        self._open_step()
        batch = step(metrics, *args, **kwargs)
        self._read(batch.keys, batch.partition_id)
        self._close_step(metrics)
        return batch

    def generate(self, generate: Callable[..., Any], batch: Any) -> Any:
        self._expect(batch)
        return generate(batch)

    def clear(self, clear: Callable[..., Any], keys: str | Sequence[str], partition_id: str) -> Any:
        """verl shows nobody its validation rows, or the groups that a filter drops. It only deletes them."""
        self._read([keys] if isinstance(keys, str) else keys, partition_id)
        return clear(keys=keys, partition_id=partition_id)

    def _read(self, keys: Sequence[str], partition: str) -> None:
        if self._open is not None and (own := self._open.own(keys)):
            self._open.add(self._fetch(own, partition))
