"""Where tasks run: in this process, in a pool on this machine, or on a Ray cluster. Results come back in order."""

import sys
import threading
from collections.abc import Generator, Iterator, Sequence
from contextvars import Context

from msgspec import Struct

from rl_gate.ingest.tasks import Piece, Task
from rl_gate_tape.errors import InputError
from rl_gate_tape.files import storage
from rl_gate_tape.progress import cores, count_read

# Below this, starting workers costs more than it saves.
_PARALLEL_BYTES = 48 << 20
# Merging and checking stay in one process, so more workers gain little and each holds memory.
_MOST_AUTOMATIC_JOBS = 8
_MOST_UNITS_IN_A_RANGE = 2  # Longer ones save no more time, and hold more memory.


class Workers(Struct, frozen=True):
    jobs: int | None = None
    ray: str | None = None

    def __post_init__(self) -> None:
        if self.jobs is not None and self.jobs < 1:
            raise InputError(f"--jobs is {self.jobs}, and must be at least 1.")

    def ranges(self, size: int, unit: int) -> Iterator[tuple[int, int]]:
        """Long ones first, as each has a cost of its own, and short ones last, so that the workers end together."""
        start, most = 0, 1 if self.ray else _MOST_UNITS_IN_A_RANGE  # A cluster may have a core for every unit.
        while start < size:
            units = (size - start) // (2 * self._jobs(size) * unit)
            end = min(start + unit * max(1, min(units, most)), size)
            yield start, end
            start = end

    def run(self, tasks: Sequence[Task]) -> Generator[Piece]:
        sizes = [task.size for task in tasks]
        jobs = min(self._jobs(sum(size or 0 for size in sizes)), len(tasks))
        # A pipe can be read only by the process that holds it.
        if None in sizes or (self.ray is None and jobs <= 1):
            yield from (task.run() for task in tasks)
            return
        for size, piece in zip(sizes, self._run_elsewhere(tasks, jobs), strict=True):
            count_read(size or 0)
            yield piece

    def _jobs(self, total_bytes: int) -> int:
        return self.jobs or (min(cores(), _MOST_AUTOMATIC_JOBS) if total_bytes >= _PARALLEL_BYTES else 1)

    def _run_elsewhere(self, tasks: Sequence[Task], jobs: int) -> Iterator[Piece]:
        if self.ray is not None:
            from rl_gate.ingest.ray_workers import run_on_ray

            yield from run_on_ray(self.ray, tasks)
            return
        import multiprocessing
        from concurrent.futures import BrokenExecutor, Executor, ProcessPoolExecutor, ThreadPoolExecutor

        # Forking is unsafe beside threads, and spawning runs the caller's script again, so it has to be asked for.
        can_fork = sys.platform == "linux" and threading.active_count() == 1
        pool: Executor
        if can_fork or self.jobs:
            pool = ProcessPoolExecutor(jobs, multiprocessing.get_context("fork" if can_fork else "spawn"))
        else:
            pool = ThreadPoolExecutor(jobs if any(storage.is_remote(task.paths[0]) for task in tasks) else 1)
        try:
            yield from pool.map(_run, tasks)
        except BrokenExecutor:
            raise InputError(
                f"one of the {jobs} processes that read the files was killed, perhaps for lack of memory. "
                "Try again with more memory, or with fewer processes: --jobs 1."
            ) from None
        finally:
            pool.shutdown(cancel_futures=True)


def _run(task: Task) -> Piece:
    return Context().run(task.run)  # A forked process must not draw its parent's progress bar.
