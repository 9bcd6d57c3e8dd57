"""What the routes of one server share."""

import zlib
from collections.abc import Callable
from typing import Any, TypeVar

from fastapi import Request
from sqlalchemy import Row
from starlette.concurrency import run_in_threadpool

from rl_gate.browsing import Query
from rl_gate.excerpts import Excerpt
from rl_gate.service.access import Access
from rl_gate.service.amendments import Amendments
from rl_gate.service.bodies import Unpacker
from rl_gate.service.database import Database
from rl_gate.service.listing import Listing
from rl_gate.service.metrics import Metrics
from rl_gate.service.policies import Policies
from rl_gate.service.problems import unknown_run
from rl_gate.service.pushes import Pushes
from rl_gate.service.tapes import Tapes
from rl_gate.service.tokens import Tokens
from rl_gate.service.verdicts import Standing, Verdicts
from rl_gate.service.workers import Worker

_JUDGES = 2

Found = TypeVar("Found")


class Service:
    def __init__(self, database: Database, policies: Policies, *, on_loopback: bool, signing_key: Any = None) -> None:
        self.database, self.policies, self.signing_key = database, policies, signing_key
        self.tapes = Tapes(database)
        self.pushes = Pushes(database)
        self.amendments = Amendments(database)
        self.verdicts = Verdicts(database, policies)
        self.listing = Listing(database, self.verdicts)
        self.access = Access(Tokens(database), on_loopback=on_loopback)
        self.metrics = Metrics()
        self.unpacker = Unpacker()
        self.painter = Worker()
        self._judges = [Worker() for _ in range(_JUDGES)]

    async def look_up(self, read: Callable[..., Found], *arguments: Any) -> Found:
        """For a read of one row. In WAL mode it waits for nobody, and costs less than handing it to a thread."""
        return read(*arguments) if self.database.is_sqlite else await run_in_threadpool(read, *arguments)

    async def latest(self, run: str, checkpoint: str | None) -> tuple[Row[Any], Standing]:
        if (row := await self.look_up(self.verdicts.latest, run, checkpoint)) is None:
            raise unknown_run(run)
        return row, self.verdicts.standing(row, checkpoint)

    async def judge(
        self, run: str, checkpoint: str | None, baseline: str | None = None, is_broken: bool = False
    ) -> Row[Any]:
        if baseline is not None and await self.look_up(self.tapes.size, baseline) is None:
            raise unknown_run(baseline)
        columns, scanned_bytes = await self.inspect(run, "judge", checkpoint, baseline, is_broken)
        self.metrics.scanned.inc(scanned_bytes)
        self.metrics.verdicts.labels(columns["verdict"]).inc()
        if (row := await run_in_threadpool(self.verdicts.store, columns)) is None:
            raise unknown_run(run)
        return row

    async def samples(self, run: str, query: Query, checkpoint: str | None = None) -> Excerpt:
        excerpt: Excerpt = await self.inspect(run, "samples", query, checkpoint)
        return excerpt

    async def inspect(self, run: str, function: str, *arguments: Any) -> Any:
        """Call a function of `judging` that takes the run's policy."""
        if await self.look_up(self.tapes.size, run) is None:
            raise unknown_run(run)
        return await self.with_scan(run, function, self.policies.of(run), run, *arguments)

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
