"""The routes that take a tape's batches, open and close a push of several, and give the tape back."""

from collections.abc import Iterator
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Header, Path, Query, Request, Response
from fastapi.responses import StreamingResponse
from sqlalchemy import Row
from starlette.concurrency import run_in_threadpool

from rl_gate.service.refusals import Refusal
from rl_gate.service.routes import bodies, models
from rl_gate.service.routes.access import caller_of, require
from rl_gate.service.routes.declaration import ABSENT, JSON, MAX_NUMBER, GuardedRoute, Run, RunUid, needs
from rl_gate.service.state import Service, service_of
from rl_gate.service.store.refused_uploads import Ends
from rl_gate.service.store.tapes import Tapes
from rl_gate.service.store.text_scope import may_hold_text
from rl_gate.service.workers import jobs
from rl_gate_tape.framing import sha256

_NDJSON = "application/x-ndjson"
_BATCH = {
    "required": True,
    "description": f"One JSON object to a line. At most {bodies.MAX_BATCH_BYTES >> 20} MiB, also after gzip.",
    "content": {_NDJSON: {"schema": {"type": "string", "format": "binary"}}, JSON: {"schema": {"type": "object"}}},
}

# Enough for tens of thousands of files.
_MAX_ANNOUNCEMENT_BYTES = 4 << 20

IdempotencyKey = Annotated[
    str,
    Header(alias="Idempotency-Key", pattern=r"^[!-~]{1,200}$", description="Names the batch within its run, for ever."),
]

PushId = Annotated[str, Path(pattern=r"^[A-Za-z0-9]{1,64}$", description="Chosen by the client, anew for each push.")]

router = APIRouter(route_class=GuardedRoute)


@router.post(
    "/v1/runs/{run}/events",
    response_model=models.Appended,
    **needs("append", 400, 409, 413, 415, 429, requestBody=_BATCH),
)
async def append_events(request: Request, run: Run, key: IdempotencyKey = ABSENT, uid: RunUid = ABSENT) -> Response:
    """Append to the run's tape, durably."""
    append = partial(_append, request, run, key, uid)
    appended = await bodies.unpacker_of(request).use(request, bodies.MAX_BATCH_BYTES, append)
    return Response(appended.model_dump_json() + "\n", media_type=JSON)


@router.put("/v1/runs/{run}/events", include_in_schema=False, **needs("append"))
def put_events(run: Run) -> None:
    """What `curl -T` sends. As a route, it is remembered like any other refused batch."""
    raise Refusal(405, "Events are appended with POST, and nothing was stored. With curl, use --data-binary @FILE.")


@router.get("/v1/runs/{run}/events", **needs("read", 404, 416, gives=_NDJSON))
def read_events(
    request: Request,
    run: Run,
    after: Annotated[int, Query(ge=0, le=MAX_NUMBER, description="How many bytes the caller already has.")] = 0,
) -> Response:
    """The tape, byte for byte as appended. A newline is put between two bodies whose lines would fuse.

    A tape that may hold an answer also needs the scope `text`.
    """
    tapes, caller = service_of(request).tapes, caller_of(request)
    state = tapes.state(run)
    if "text" not in caller.scopes and may_hold_text(tapes, state):
        require(caller, "text", why="This tape holds text: answers, an error's message, or strings of its own. ")
    if after > state.size:
        raise Refusal(416, f"The tape has only {state.size:,} bytes.")
    # With the length stated, a client can tell a broken download from a whole tape.
    return StreamingResponse(_download(tapes, state, after), 200, {"Content-Length": str(state.size - after)}, _NDJSON)


@router.put(
    "/v1/runs/{run}/pushes/{push}",
    **needs("append", 400, 404, 409, 413, 415, requestBody=bodies.takes(models.PushStart)),
)
async def begin_push(request: Request, run: Run, push: PushId) -> models.BegunPush:
    """Announce the files that you will send. The run cannot pass until they have arrived."""
    service, start = service_of(request), await bodies.read_json(request, models.PushStart, _MAX_ANNOUNCEMENT_BYTES)
    if await _is_another_run(service, run, start.beginnings):
        raise Refusal(
            409,
            f"The run {run} was begun by another tape, and no run id of its own ties this one to it. Nothing was "
            "stored. Push it under another --run, and give each run a run_id.",
        )
    uid = await run_in_threadpool(service.pushes.begin, run, push, start.sizes, has_text=start.text)
    return models.BegunPush(run=run, unfinished=True, uid=uid)


@router.post(
    "/v1/runs/{run}/pushes/{push}/end",
    **needs("append", 400, 404, 409, 413, 415, requestBody=bodies.takes(models.PushEnd)),
)
async def end_push(request: Request, run: Run, push: PushId, uid: RunUid = ABSENT) -> models.Push:
    """Say that the announced files have been sent."""
    service, end = service_of(request), await bodies.read_json(request, models.PushEnd, _MAX_ANNOUNCEMENT_BYTES)
    if end.refused or not end.sent:
        sizes = {} if await _is_another_run(service, run, end.beginnings) else end.sizes
        await run_in_threadpool(service.pushes.withdraw, run, push, is_refused=end.refused, sizes=sizes)
    elif end.imported and not await service.with_scan(run, jobs.accept_import, run, end.imported):
        await run_in_threadpool(service.pushes.withdraw, run, push, is_refused=True)
        raise Refusal(
            409,
            f"These files lack samples that run {run} already has, so they are an older copy, its log or another run, "
            "and will not be judged. Push them under another --run. This run cannot pass until its own files are "
            "pushed again.",
        )
    else:
        await run_in_threadpool(service.pushes.finish, run, push, uid)
    state = await service.look_up(service.pushes.state, run)
    return models.Push(run=run, unfinished=state.is_being_pushed)


def _append(request: Request, run: str, key: str | None, uid: str | None, body: bytes) -> models.Appended:
    service = service_of(request)
    bodies.check_json_lines(body)
    ends_at, earlier, has_refusals = service.tapes.append(run, body, key, uid)
    if earlier is None:
        service.metrics.appended.inc(len(body))
    elif earlier != body:
        # The run lacks only what goes beyond the stored body.
        request.state.ends = None if earlier.startswith(body) else Ends.of(body.removeprefix(earlier))
        detail = f"The Idempotency-Key {key} was used with another body. Nothing was stored."
        raise Refusal(409, detail, stored_bytes=len(earlier), stored_sha256=sha256(earlier))
    if has_refusals:
        service.refused_uploads.make_good(run, "batch", body, key, is_new=earlier is None)
    return models.Appended(run=run, appended=earlier is None, offset=ends_at)


def _download(tapes: Tapes, state: Row[Any], after: int) -> Iterator[bytes]:
    """It breaks off if the run is deleted, as the next run of that name may hold text."""
    pieces = tapes.read(state.name, after, state.size)
    while True:
        with tapes.unchanged(state.name, state.uid):
            piece = next(pieces, None)
        if piece is None:
            return
        yield piece


async def _is_another_run(service: Service, run: str, beginnings: list[models.Beginning]) -> bool:
    new = await run_in_threadpool(_not_yet_stored, service, run, beginnings)
    return bool(new and await service.with_scan(run, jobs.has_begun, run, new))


def _not_yet_stored(service: Service, run: str, beginnings: list[models.Beginning]) -> list[tuple[int, int]]:
    if not beginnings or not service.tapes.size(run):
        return []
    return [(each.island, each.version) for each in beginnings if not service.tapes.has_key(run, each.key)]
