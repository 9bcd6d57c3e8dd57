"""What MLflow's two stores share: a run's record, and the order of its values."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from rl_gate_adapters.formats.importing import Located, flaw
from rl_gate_adapters.logs._tracking import Point, rows_of
from rl_gate_adapters.logs.reading import Row, Status

_ENDINGS = {"FINISHED": "completed", "FAILED": "failed", "KILLED": "interrupted"}


class RunRecord(NamedTuple):
    run_id: str
    name: str
    status: str | None  # None if the store's record of the run is missing.
    is_deleted: bool

    @property
    def label(self) -> str:
        return f"{self.name} ({self.run_id})" if self.name else self.run_id

    def ending(self, file: str) -> Iterator[Status | Located]:
        if self.is_deleted:
            message = f"the run {self.label} is marked as deleted in MLflow"
            remedy = "To judge it, restore the run and its experiment in MLflow."
            yield flaw(file, None, message, remedy, check="complete", status="inconclusive")
        yield Status(None if self.status is None else _ENDINGS.get(self.status, "running"))


def rows_in_time_order(points: list[Point]) -> Iterator[Row]:
    """A store keeps no order of writing, and asynchronous logging would shuffle it."""
    points.sort(key=lambda point: (point[0], point[2]))
    # `log_metric` without a step stores 0 every time, which would look like a restart after each value.
    counts = Counter(point[3] for point in points)
    stepless = {key for key, count in counts.items() if count > 1} - {point[3] for point in points if point[2]}
    return rows_of(
        (time, file, None if key in stepless else step, key, value) for time, file, step, key, value in points
    )
