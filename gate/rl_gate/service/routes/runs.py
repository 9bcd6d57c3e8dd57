"""The routes that list runs, look inside one, or delete it."""

from typing import Annotated

from fastapi import APIRouter, Path, Query, Request, Response
from starlette.concurrency import run_in_threadpool

from rl_gate.judging.tasks import DEFAULT_TASKS
from rl_gate.samples import search
from rl_gate.samples.excerpts import Excerpt
from rl_gate.service.routes import models
from rl_gate.service.routes.access import caller_of
from rl_gate.service.routes.declaration import (
    ABSENT,
    JSON,
    MAX_NUMBER,
    At,
    CheckId,
    Checkpoint,
    Cursor,
    Domain,
    Grep,
    GuardedRoute,
    Limit,
    Previous,
    Promotable,
    Run,
    RunFilter,
    Search,
    Task,
    VerdictFilter,
    needs,
)
from rl_gate.service.state import service_of
from rl_gate.service.store.listing import Paging
from rl_gate.service.store.standing import standing_of
from rl_gate.service.workers import jobs
from rl_gate.verdict import DIGEST_PATTERN, CheckpointList, TaskList, Versions
from rl_gate_tape.events import Split

RoundNumber = Annotated[int, Query(ge=-MAX_NUMBER, le=MAX_NUMBER, description="Only this round.")]
SplitName = Annotated[Split, Query(description="Only training, or only evals.")]

router = APIRouter(route_class=GuardedRoute)


@router.get("/v1/runs", **needs("read"))
async def list_runs(
    request: Request,
    run: RunFilter = ABSENT,
    q: Search = ABSENT,
    verdict: VerdictFilter = ABSENT,
    promotable: Promotable = ABSENT,
    cursor: Cursor = ABSENT,
    previous: Previous = ABSENT,
    limit: Limit = 100,
) -> models.RunList:
    """The runs with their latest verdicts, newest first."""
    service, paging = service_of(request), Paging(limit, cursor, previous)
    await service.caught_up()
    page, total = await run_in_threadpool(
        service.listing.runs, caller_of(request), paging, run=run, search=q, verdict=verdict, promotable=promotable
    )
    items = [
        models.RunItem(
            run=row.name,
            bytes=row.size,
            created_at=row.began_at,
            updated_at=row.updated_at,
            verdict=row.verdict,
            verdict_id=row.id,
            stale=standing.stale,
            promotable=standing.reason is None,
            reason=standing.reason,
        )
        for row in page.rows
        for standing in [standing_of(row)]
    ]
    return models.RunList(items=items, next=page.next, previous=page.previous, total=total)


@router.get("/v1/runs/{run}/samples", response_model=Excerpt, **needs("text", 404, 413, 429))
async def read_samples(
    request: Request,
    run: Run,
    check: CheckId = ABSENT,
    checkpoint: Checkpoint = ABSENT,
    round: RoundNumber = ABSENT,
    task: Task = ABSENT,
    domain: Domain = ABSENT,
    split: SplitName = ABSENT,
    grep: Grep = ABSENT,
    at: At = ABSENT,
    cursor: Cursor = ABSENT,
    limit: Annotated[int, Query(ge=1, le=100, description="The most groups on a page.")] = 20,
) -> Response:
    """What `rl-gate samples --json` gives."""
    query = search.Query(check, round, task, split, grep, limit, int(cursor or 0), domain, at=at)
    return Response((await service_of(request).samples(run, query, checkpoint)).to_json(), media_type=JSON)


@router.get("/v1/runs/{run}/tasks", **needs("read", 404))
async def list_tasks(
    request: Request,
    run: Run,
    domain: Domain = ABSENT,
    limit: Annotated[int, Query(ge=1, le=100_000, description="The most tasks to list.")] = DEFAULT_TASKS,
) -> TaskList:
    """What `rl-gate tasks --json` gives."""
    return await service_of(request).inspect(run, jobs.tasks, domain, limit)


@router.get("/v1/runs/{run}/checkpoints", **needs("read", 404))
async def list_checkpoints(request: Request, run: Run) -> CheckpointList:
    """What `rl-gate checkpoints --json` gives."""
    return await service_of(request).inspect(run, jobs.checkpoints)


@router.get("/v1/runs/{run}/checkpoints/{digest}/versions", **needs("read", 404))
async def read_versions(request: Request, run: Run, digest: Annotated[str, Path(pattern=DIGEST_PATTERN)]) -> Versions:
    """The hashes of the published weights, which `rl-gate status` compares with the files."""
    return await service_of(request).inspect(run, jobs.versions, digest)


@router.delete("/v1/runs/{run}", status_code=204, **needs("delete", 404))
async def delete_run(request: Request, run: Run) -> None:
    """Delete the run for good, with its tape, verdicts, audits, benchmark results and waivers."""
    service = service_of(request)
    if await run_in_threadpool(service.known_faults.of_unknown_models):
        await service.with_scan(run, jobs.name_models)
    await run_in_threadpool(service.pushes.delete_run, run)
