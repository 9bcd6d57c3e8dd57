"""Run the scan's tasks on a Ray cluster. Every node needs this release of rl-gate, and must reach the same files."""

import logging
import os
import socket
import sys
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import chdir, nullcontext, redirect_stdout
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from rl_gate.ingest.tasks import Piece, Task
from rl_gate.version import VERSION
from rl_gate_tape.errors import InputError, missing_extra
from rl_gate_tape.text import shorten

# Tasks only read, so one whose worker dies can simply run again.
_RETRIES = 5


def run_on_ray(address: str, tasks: Sequence[Task]) -> Iterator[Piece]:
    # Ray reports a dead worker on standard output, which belongs to the verdict.
    with redirect_stdout(sys.stderr):
        yield from _run_connected(address, tasks)


def _run_connected(address: str, tasks: Sequence[Task]) -> Iterator[Piece]:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        import ray
    except ImportError:
        raise missing_extra("--ray", "ray") from None
    connects = not ray.is_initialized()
    try:
        if connects:
            _check_reachable(address)
            ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
        remote = ray.remote(max_retries=_RETRIES, scheduling_strategy="SPREAD")(_run)
        # Finished pieces wait in the cluster's memory, so only a few are started ahead.
        ahead = 4 * max(int(ray.cluster_resources().get("CPU", 1)), 1)
        running: deque[Any] = deque()
        for task in tasks:
            running.append(remote.remote(task, str(Path.cwd()), VERSION))
            if len(running) >= ahead:
                yield _piece(ray.get(running.popleft()))
        yield from (_piece(ray.get(reference)) for reference in running)
    except (ConnectionError, ray.exceptions.RayError) as error:
        cause = shorten(str(error).strip().rpartition("\n")[2], 200)
        remedy = "Check the address, and that rl-gate is installed on every node."
        raise InputError(f"the scan on Ray at {address} failed: {cause}. {remedy}") from None
    finally:
        if connects:
            ray.shutdown()


def _check_reachable(address: str) -> None:
    """Ray itself retries a dead address for many minutes."""
    url = urlsplit(address if "://" in address else f"//{address}")
    try:
        if url.port is not None:
            socket.create_connection((url.hostname, url.port), timeout=10).close()
    except (OSError, ValueError) as error:
        raise ConnectionError(error) from None


def _run(task: Task, folder: str, release: str) -> Piece | InputError:
    if release != VERSION:
        return InputError(f"a Ray node has rl-gate {VERSION}, not {release}. Install the same on all.")
    try:
        # A relative path means what it means where the judge was started.
        with chdir(folder) if Path(folder).is_dir() else nullcontext():
            return task.run()
    except InputError as error:
        return InputError(f"on a Ray node: {error} Every node must see the same files.")


def _piece(result: Piece | InputError) -> Piece:
    if isinstance(result, InputError):
        raise result
    return result
