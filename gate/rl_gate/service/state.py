"""What the routes of one server share: its stores, workers and metrics. It also has outdated passes judged again."""

import asyncio
import logging
from collections.abc import Callable
from time import monotonic
from typing import Any, Concatenate
from weakref import WeakValueDictionary

from fastapi import Request
from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from sqlalchemy import Row
from sqlalchemy.exc import SQLAlchemyError
from starlette.concurrency import run_in_threadpool

from rl_gate.policy.policy import Policy
from rl_gate.samples.excerpts import Excerpt
from rl_gate.samples.search import Query
from rl_gate.service.refusals import Refusal, busy, unknown_run
from rl_gate.service.store.amendments import Amendments
from rl_gate.service.store.database import Database, cause_of
from rl_gate.service.store.known_faults import KnownFaults
from rl_gate.service.store.listing import Listing
from rl_gate.service.store.policies import Policies
from rl_gate.service.store.pushes import Pushes
from rl_gate.service.store.refused_uploads import RefusedUploads
from rl_gate.service.store.standing import Standing, standing_of
from rl_gate.service.store.tables import Subject
from rl_gate.service.store.tapes import Tapes
from rl_gate.service.store.tokens import Caller
from rl_gate.service.store.verdicts import AsJudged, Verdicts
from rl_gate.service.workers import jobs
from rl_gate.service.workers.process import Found, Given, Workers
from rl_gate.service.workers.recent import Recent
from rl_gate.verdict import Progress, Verdict

# One runs, and the other waits for it.
SEARCHES_AT_ONCE, SEARCH_SECONDS = 2, 30
_LIST_WAITS_SECONDS = 20
_PROGRESS_SECONDS = 5
_KEPT_FOR_PAGES, _KEPT_PROGRESS = 64, 10_000

_log = logging.getLogger("rl_gate")


class Metrics:
    """For Prometheus. No label holds a run's name, so their number is bounded."""

    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Histogram("rl_gate_request_seconds", "Time to answer.", ["route", "status"], registry=registry)
        self.appended = Counter("rl_gate_appended_bytes", "Tape stored.", registry=registry)
        self.scanned = Counter("rl_gate_scanned_bytes", "Tape scanned for verdicts.", registry=registry)
        self.verdicts = Counter("rl_gate_verdicts", "Verdicts reached.", ["verdict"], registry=registry)


class Service:
    def __init__(self, database: Database, policies: Policies, *, on_loopback: bool, signing_key: Any = None) -> None:
        self.database, self.policies, self.signing_key = database, policies, signing_key
        self.tapes = Tapes(database)
        self.pushes = Pushes(database)
        self.amendments = Amendments(database)
        self.refused_uploads = RefusedUploads(database)
        self.known_faults = KnownFaults(database)
        self.verdicts = Verdicts(database, policies)
        self.listing = Listing(database, self.verdicts.rule)
        self.on_loopback = on_loopback
        self.metrics = Metrics()
        self.workers, self._searches = Workers(), 0
        self.recent, self._progress = Recent(_KEPT_FOR_PAGES), Recent(_KEPT_PROGRESS)
        self._one_at_a_time = asyncio.Lock()
        self._judging_again: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._catching_up: asyncio.Task[None] | None = None
        self._is_behind, self._lists_wait_until = False, 0.0

    async def look_up(self, read: Callable[..., Found], *arguments: Any) -> Found:
        """For a read of one row. In WAL mode it waits for nobody, and costs less than handing it to a thread."""
        return read(*arguments) if self.database.is_sqlite else await run_in_threadpool(read, *arguments)

    async def latest(self, run: str, checkpoint: str | None) -> tuple[Row[Any], Standing]:
        """An outdated pass is first judged again, with the same inputs."""
        row = await self.stored(run, checkpoint)
        if standing_of(row).is_outdated:
            async with self._judging_again.setdefault(run, asyncio.Lock()):
                while standing_of(row := await self.stored(run, checkpoint)).is_outdated:
                    again = await self.judge(run, row.asked, row.baseline, replaces=row)
                    if checkpoint is None and row.subject == Subject.RUN != again.subject and row.asked:
                        # The old verdict covered the run too, and only its checkpoint may have failed now.
                        await self.judge(run, None, row.baseline, is_repeat=True)
        return row, standing_of(row)

    async def stored(self, run: str, checkpoint: str | None) -> Row[Any]:
        if (row := await self.look_up(self.verdicts.latest, run, checkpoint)) is None:
            raise unknown_run(run)
        return row

    async def judge(
        self,
        run: str,
        checkpoint: str | None,
        baseline: str | None = None,
        *,
        replaces: Row[Any] | None = None,
        is_repeat: bool = False,
        caller: Caller | None = None,
    ) -> Row[Any]:
        judged = await self.inspect(run, jobs.judge, checkpoint, baseline, is_repeat or replaces is not None)
        self.metrics.scanned.inc(judged.scanned_bytes)
        self.metrics.verdicts.labels(judged.columns["verdict"]).inc()
        return await run_in_threadpool(self.verdicts.store, judged, replaces, caller)

    def catch_up(self) -> None:
        """Judge again, in the background, each run that stands on an outdated pass."""
        self._is_behind = True
        if self._catching_up is None or self._catching_up.done():
            self._lists_wait_until = monotonic() + _LIST_WAITS_SECONDS
            self._catching_up = asyncio.create_task(self._judge_outdated_runs())

    async def caught_up(self) -> None:
        """For the list of runs. It waits only early in the work, and then lists as stale what has not been reached."""
        if self._is_behind:
            self.catch_up()
        if self._catching_up is not None and not self._catching_up.done():
            await asyncio.wait([self._catching_up], timeout=max(self._lists_wait_until - monotonic(), 0))

    async def _judge_outdated_runs(self) -> None:
        while self._is_behind:
            self._is_behind = False
            try:
                outdated = await run_in_threadpool(self.verdicts.to_judge_again)
            except SQLAlchemyError:
                self._is_behind = True
                return
            for run in outdated:
                try:
                    await self.latest(run, None)
                except Exception as error:  # It stays stale until it is asked about, and must not hold up the others.
                    _log.error("rl-gate: %s could not be judged again: %s", run, cause_of(error))

    async def progress(self, run: str, uid: str, size: int) -> Progress | None:
        """None if the tape cannot be read, or not in time. A list asks for many, and must not hold up verdicts."""

        async def read() -> Progress | None:
            async with self._one_at_a_time:
                try:
                    return await self.inspect(run, jobs.progress)
                except Refusal as refusal:
                    _log.info("rl-gate: the progress of %s is not known: %s", run, refusal.detail)
                    return None

        progress: Progress | None = await self._progress.get((uid, size), read, _PROGRESS_SECONDS)
        return progress

    def as_judged(self, run: str, verdict_id: int) -> AsJudged:
        if (row := self.verdicts.by_id(verdict_id)) is None or row.run != run:
            raise Refusal(404, f"The run {run} has no verdict {verdict_id}.")
        verdict = Verdict.model_validate_json(row.body)
        return AsJudged(row.tape_size, verdict.restarts, verdict.checks)

    async def samples(
        self, run: str, query: Query, checkpoint: str | None = None, then: AsJudged | None = None
    ) -> Excerpt:
        if query.grep:
            return await self._search(run, query, checkpoint, then)
        return await self.inspect(run, jobs.samples, query, checkpoint, then)

    async def _search(self, run: str, query: Query, checkpoint: str | None, then: AsJudged | None) -> Excerpt:
        """It may read all of a run's text, so it has a process of its own, which no verdict waits for."""
        if self._searches >= SEARCHES_AT_ONCE:
            raise busy(f"The server takes {SEARCHES_AT_ONCE} text searches at a time, and has as many.")
        self._searches += 1
        try:
            arguments = self.database.address, self.policies.of(run), run, query, checkpoint, then, SEARCH_SECONDS
            return await self.workers.searcher.call(jobs.search, *arguments)
        finally:
            self._searches -= 1

    async def inspect(
        self,
        run: str,
        job: Callable[Concatenate[str, Policy, str, Given], Found],
        /,
        *arguments: Given.args,
        **named: Given.kwargs,
    ) -> Found:
        """Run a job that takes the database, the run's policy and the run, and then these arguments."""
        if await self.look_up(self.tapes.size, run) is None:
            raise unknown_run(run)
        return await self.with_scan(run, job, self.policies.of(run), run, *arguments, **named)

    async def with_scan(
        self, run: str, job: Callable[Concatenate[str, Given], Found], /, *arguments: Given.args, **named: Given.kwargs
    ) -> Found:
        """Run a job in the worker process that holds this run's scan. It is given the database first."""
        return await self.workers.judge_of(run).call(job, self.database.address, *arguments, **named)

    def stop(self) -> None:
        if self._catching_up is not None:
            self._catching_up.cancel()
        self.recent.stop()
        self._progress.stop()
        self.workers.stop()
        self.database.engine.dispose()


def service_of(request: Request) -> Service:
    service: Service = request.app.state.service
    return service
