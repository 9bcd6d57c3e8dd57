"""The routes for programs. Their docstrings are the OpenAPI document's descriptions."""

from typing import Annotated, Any

from fastapi import APIRouter, Header, Path, Query, Request, Response
from fastapi.responses import StreamingResponse
from prometheus_client import generate_latest

from rl_gate.served import CurrentVerdict, StoredVerdict
from rl_gate.service import bodies, models
from rl_gate.service.access import caller_of, require
from rl_gate.service.listing import Paging
from rl_gate.service.problems import Refusal
from rl_gate.service.routing import (
    ABSENT,
    MAX_NUMBER,
    Checkpoint,
    Cursor,
    GuardedRoute,
    Limit,
    Previous,
    Promotable,
    Run,
    RunFilter,
    Search,
    VerdictFilter,
    needs,
)
from rl_gate.service.state import Service, service_of
from rl_gate.service.tapes import Receipt
from rl_gate.service.verdicts import as_json
from rl_gate_tape.framing import sha256

_JSON, _NDJSON, _PROMETHEUS = "application/json", "application/x-ndjson", "text/plain; version=0.0.4"
_BATCH = {
    "required": True,
    "description": f"One JSON object to a line. At most {bodies.MAX_BATCH_BYTES >> 20} MiB, also after gzip.",
    "content": {_NDJSON: {"schema": {"type": "string", "format": "binary"}}, _JSON: {"schema": {"type": "object"}}},
}

IdempotencyKey = Annotated[
    str,
    Header(alias="Idempotency-Key", pattern=r"^[!-~]{1,200}$", description="Names the batch within its run, for ever."),
]

IfChanged = Annotated[
    bool, Header(alias="If-Changed", description="Give the stored verdict back, if judging again would only repeat it.")
]

WeightsBroken = Annotated[
    bool,
    Header(alias="Weights-Broken", description="The client inspected the checkpoint's files, and they are broken."),
]

router = APIRouter(route_class=GuardedRoute)


@router.post(
    "/v1/runs/{run}/events", response_model=models.Appended, **needs("append", 400, 409, 413, 415, requestBody=_BATCH)
)
async def append_events(request: Request, run: Run, key: IdempotencyKey = ABSENT) -> Response:
    """Append to the run's tape, durably. A repeated key appends nothing. Bad rewards are stored, as evidence."""
    service = service_of(request)
    receipt = await service.unpacker.use(request, bodies.MAX_BATCH_BYTES, lambda body: _append(service, run, body, key))
    appended = models.Appended(run=run, appended=receipt.earlier is None, offset=receipt.ends_at)
    return Response(appended.model_dump_json() + "\n", media_type=_JSON)


@router.get("/v1/runs/{run}/verdict", response_model=CurrentVerdict, **needs("read", 404))
async def latest_verdict(request: Request, run: Run, checkpoint: Checkpoint = ABSENT) -> Response:
    """The latest verdict on the run or on `checkpoint`, with 200 whatever it says. `promotable` is what `gate` says."""
    row, standing = await service_of(request).latest(run, checkpoint)
    if row.id is None:
        raise Refusal(404, f"The run {run} has not been judged.")
    return Response(as_json(row, standing), media_type=_JSON)


@router.get("/v1/runs/{run}/gate", response_model=CurrentVerdict, **needs("read", 404, 412))
async def gate(request: Request, run: Run, checkpoint: Checkpoint = ABSENT) -> Response:
    """200 only if the latest verdict is a pass on this tape and policy, for `checkpoint` or the last version."""
    row, standing = await service_of(request).latest(run, checkpoint)
    if standing.reason is not None:
        raise Refusal(412, standing.reason)
    return Response(as_json(row, standing), media_type=_JSON)


@router.post(
    "/v1/runs/{run}/verdicts",
    response_model=CurrentVerdict,
    status_code=201,
    **needs("judge", 400, 404, 413, 415, requestBody=bodies.takes(models.JudgeRequest)),
)
async def judge_run(
    request: Request, run: Run, if_changed: IfChanged = ABSENT, is_broken: WeightsBroken = ABSENT
) -> Response:
    """Judge the run under the server's policy, and store the verdict. `promotable` is for the checkpoint named."""
    service = service_of(request)
    asked = await bodies.read_json(request, models.JudgeRequest)
    if asked.baseline is not None and not caller_of(request).may_see(asked.baseline):
        raise Refusal(403, "The token is limited to other runs than this baseline.")
    row, _ = await service.latest(run, asked.checkpoint)
    is_known = if_changed and service.verdicts.would_repeat(row, asked.checkpoint, asked.baseline)
    if not is_known or (is_broken and row.verdict == "pass"):
        row = await service.judge(run, asked.checkpoint, asked.baseline, bool(is_broken))
    content = as_json(row, service.verdicts.standing(row, asked.checkpoint))
    return Response(content, 201, {"Location": f"/v1/verdicts/{row.id}"}, _JSON)


@router.get("/v1/runs/{run}/events", **needs("read", 404, 416, gives=_NDJSON))
def read_events(
    request: Request,
    run: Run,
    after: Annotated[int, Query(ge=0, le=MAX_NUMBER, description="How many bytes the caller already has.")] = 0,
) -> Response:
    """The tape, byte for byte as appended. A newline is put between two bodies whose lines would fuse.

    A run that was recorded or pushed with text also needs the scope `text`.
    """
    tapes = service_of(request).tapes
    size, has_text = tapes.size_and_text(run)
    if has_text:
        require(caller_of(request), "text", why="This run was recorded or pushed with its text. ")
    if after > size:
        raise Refusal(416, f"The tape has only {size:,} bytes.")
    # With the length stated, a client can tell a broken download from a whole tape.
    return StreamingResponse(tapes.read(run, after, size), 200, {"Content-Length": str(size - after)}, _NDJSON)


@router.get("/v1/runs", **needs("read"))
def list_runs(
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
    page, total = service.listing.runs(
        caller_of(request), paging, run=run, search=q, verdict=verdict, promotable=promotable
    )
    items = [
        models.RunItem(
            run=row.name,
            bytes=row.size,
            created_at=row.began_at,
            updated_at=row.updated_at,
            verdict=row.verdict,
            verdict_id=row.id,
            stale=stale,
            promotable=reason is None,
            reason=reason,
        )
        for row in page.rows
        for stale, reason in [service.verdicts.standing(row)]
    ]
    return models.RunList(items=items, next=page.next, previous=page.previous, total=total)


@router.get("/v1/verdicts", **needs("read"))
def list_verdicts(
    request: Request,
    run: RunFilter = ABSENT,
    verdict: VerdictFilter = ABSENT,
    cursor: Cursor = ABSENT,
    limit: Limit = 100,
) -> models.VerdictList:
    """The verdicts in brief, newest first."""
    page = service_of(request).listing.verdicts(caller_of(request), Paging(limit, cursor), run=run, verdict=verdict)
    items = [models.VerdictItem.model_validate(row, from_attributes=True) for row in page.rows]
    return models.VerdictList(items=items, next=page.next)


@router.get("/v1/verdicts/{id}", response_model=StoredVerdict, **needs("read", 404))
def read_verdict(request: Request, id: Annotated[int, Path(ge=1, le=MAX_NUMBER)]) -> Response:
    """One verdict, as it was stored. It says nothing of whether the run may be promoted now."""
    row = service_of(request).verdicts.by_id(id)
    if row is None or not caller_of(request).may_see(row.run):
        raise Refusal(404, f"There is no verdict {id}.")
    return Response(as_json(row), media_type=_JSON)


@router.get("/healthz", **needs(None))
def health(request: Request) -> models.Health:
    """200 if the database answers, and 503 if it does not within 3 seconds."""
    service_of(request).tapes.size("")
    return models.Health(status="ok")


@router.get("/metrics", **needs("read", gives=_PROMETHEUS))
def metrics(request: Request) -> Response:
    """This replica's metrics, for Prometheus."""
    return Response(generate_latest(service_of(request).metrics.registry), media_type=_PROMETHEUS)


@router.get("/openapi.json", **needs(None))
def openapi(request: Request) -> dict[str, Any]:
    """This document."""
    document: dict[str, Any] = request.app.openapi()
    return document


def _append(service: Service, run: str, body: bytes, key: str | None) -> Receipt:
    bodies.check_json_lines(body)
    receipt = service.tapes.append(run, body, key, has_text=bodies.announces_text(body))
    if receipt.earlier is None:
        service.metrics.appended.inc(len(body))
    elif receipt.earlier != body:
        detail = f"The Idempotency-Key {key} was used with another body. Nothing was stored."
        raise Refusal(409, detail, stored_bytes=len(receipt.earlier), stored_sha256=sha256(receipt.earlier))
    return receipt
