"""What the routes of one server share."""

import zlib
from collections.abc import Callable
from typing import Any, TypeVar

from fastapi import Request
from sqlalchemy import Row
from starlette.concurrency import run_in_threadpool

from rl_gate.policy import Policy
from rl_gate.service.access import Access
from rl_gate.service.amendments import Amendments
from rl_gate.service.bodies import Unpacker
from rl_gate.service.database import Database
from rl_gate.service.metrics import Metrics
from rl_gate.service.problems import unknown_run
from rl_gate.service.pushes import Pushes
from rl_gate.service.tapes import Tapes
from rl_gate.service.tokens import Tokens
from rl_gate.service.verdicts import Verdicts
from rl_gate.service.workers import Worker

_JUDGES = 2

Found = TypeVar("Found")


class Service:
    def __init__(self, database: Database, policy: Policy, *, on_loopback: bool) -> None:
        self.database, self._policy = database, policy
        self.tapes = Tapes(database)
        self.pushes = Pushes(database)
        self.amendments = Amendments(database)
        self.verdicts = Verdicts(database, policy.digest)
        self.access = Access(Tokens(database), on_loopback=on_loopback)
        self.metrics = Metrics()
        self.unpacker = Unpacker()
        self.painter = Worker()
        self._judges = [Worker() for _ in range(_JUDGES)]

    async def look_up(self, read: Callable[..., Found], *arguments: Any) -> Found:
        """For a read of one row. In WAL mode it waits for nobody, and costs less than handing it to a thread."""
        return read(*arguments) if self.database.is_sqlite else await run_in_threadpool(read, *arguments)

    async def judge(self, run: str, checkpoint: str | None) -> Row[Any]:
        if await self.look_up(self.tapes.size, run) is None:
            raise unknown_run(run)
        columns, scanned_bytes = await self.with_scan(run, "judge", self._policy, run, checkpoint)
        self.metrics.scanned.inc(scanned_bytes)
        self.metrics.verdicts.labels(columns["verdict"]).inc()
        return await run_in_threadpool(self.verdicts.store, columns)

    async def with_scan(self, run: str, function: str, *arguments: Any) -> Any:
        """Call a function of `judging`. A run always goes to the worker that holds its scan."""
        worker = self._judges[zlib.crc32(run.encode()) % _JUDGES]
        return await worker.call("rl_gate.service.judging", function, self.database.address, *arguments)

    def stop(self) -> None:
        for worker in (self.painter, *self._judges):
            worker.stop()
        self.database.engine.dispose()


def service_of(request: Request) -> Service:
    service: Service = request.app.state.service
    return service
