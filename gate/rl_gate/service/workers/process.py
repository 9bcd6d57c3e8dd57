"""Worker processes. Scanning and drawing hold the interpreter for seconds, so a thread would stall every request."""

import asyncio
import multiprocessing
import os
import signal
import threading
import zlib
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import ParamSpec, TypeVar

from rl_gate.service.refusals import Refusal

_JUDGES = 2

Given = ParamSpec("Given")
Found = TypeVar("Found")


class Worker:
    """One process, started on first use and again if it dies. What its modules cache stays between calls."""

    def __init__(self, *, niceness: int = 0) -> None:
        self._niceness = niceness
        self._pool: ProcessPoolExecutor | None = None

    async def call(self, function: Callable[Given, Found], *arguments: Given.args, **named: Given.kwargs) -> Found:
        for _attempt in range(2):
            context = multiprocessing.get_context("spawn")
            pool = self._pool = self._pool or ProcessPoolExecutor(1, context, _prepare, (self._niceness,))
            try:
                return await asyncio.wrap_future(pool.submit(function, *arguments, **named))
            except BrokenProcessPool:
                if self._pool is pool:
                    self._pool = None
        raise Refusal(503, "The worker process died, perhaps for lack of memory. Nothing was stored.")

    def stop(self) -> None:
        if self._pool is not None:
            self._pool.shutdown(cancel_futures=True)


class Workers:
    """A server's processes. Each call names its database, so they hold nothing of the server itself."""

    def __init__(self) -> None:
        self._judges = [Worker() for _ in range(_JUDGES)]
        self.searcher, self.renderer = Worker(niceness=10), Worker()

    def judge_of(self, run: str) -> Worker:
        """A run always goes to the one that holds its scan."""
        return self._judges[zlib.crc32(run.encode()) % _JUDGES]

    def stop(self) -> None:
        for worker in (self.renderer, self.searcher, *self._judges):
            worker.stop()


def _prepare(niceness: int) -> None:
    os.nice(niceness)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_end_with_the_server, daemon=True).start()


def _end_with_the_server() -> None:
    if (server := multiprocessing.parent_process()) is not None:
        server.join()
        os._exit(0)
