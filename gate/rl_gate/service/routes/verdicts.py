"""The routes that judge a run, give its verdicts, and say whether it may be promoted."""

from typing import Annotated, Any

from fastapi import APIRouter, Header, Path, Request, Response
from starlette.concurrency import run_in_threadpool

from rl_gate.promotion.attestation import NotSignable, attest
from rl_gate.reports.wording import progress_in_a_sentence
from rl_gate.service.refusals import Refusal
from rl_gate.service.routes import bodies, models
from rl_gate.service.routes.access import caller_of
from rl_gate.service.routes.declaration import (
    ABSENT,
    JSON,
    MAX_NUMBER,
    Checkpoint,
    Cursor,
    GuardedRoute,
    Limit,
    Run,
    RunFilter,
    VerdictFilter,
    needs,
)
from rl_gate.service.state import service_of
from rl_gate.service.store.listing import Paging
from rl_gate.service.store.standing import standing_of
from rl_gate.service.store.verdicts import as_json, foreign_baseline
from rl_gate.service.workers import jobs
from rl_gate.verdict import DIGEST_PATTERN, CurrentVerdict, StoredVerdict
from rl_gate_tape.framing import sha256

IfChanged = Annotated[
    bool, Header(alias="If-Changed", description="Give the stored verdict back, if judging again would only repeat it.")
]

WeightsBroken = Annotated[
    bool,
    Header(
        alias="Weights-Broken",
        description="The client inspected the checkpoint's files, and they are broken. That stays on record.",
    ),
]

router = APIRouter(route_class=GuardedRoute)


@router.post(
    "/v1/runs/{run}/verdicts",
    response_model=CurrentVerdict,
    status_code=201,
    **needs("judge", 400, 404, 413, 415, requestBody=bodies.takes(models.JudgeRequest)),
)
async def judge_run(
    request: Request, run: Run, if_changed: IfChanged = ABSENT, is_broken: WeightsBroken = ABSENT
) -> Response:
    """Judge the run under the server's policy, and store the verdict."""
    service, caller = service_of(request), caller_of(request)
    asked = await bodies.read_json(request, models.JudgeRequest)
    if is_broken:
        if asked.checkpoint is None:
            raise Refusal(409, "Weights-Broken needs the checkpoint that it is about.")
        await run_in_threadpool(service.known_faults.report_broken, asked.checkpoint, caller)
    has_shown_more = bool(is_broken)
    try:
        if asked.baseline and not await run_in_threadpool(service.verdicts.may_compare, caller, run, asked.baseline):
            raise foreign_baseline(caller)
        if asked.baseline == run:
            raise Refusal(409, "A run cannot be its own baseline. Name another run.")
        row = await service.stored(run, asked.checkpoint)
        if not (
            if_changed and await service.look_up(service.verdicts.would_repeat, row, asked.checkpoint, asked.baseline)
        ):
            row = await service.judge(run, asked.checkpoint, asked.baseline, caller=caller)
            has_shown_more |= bool(row.failures or row.baseline)
    finally:
        if has_shown_more:
            service.catch_up()
    content = as_json(row, caller, standing_of(row))
    return Response(content, 201, {"Location": f"/v1/verdicts/{row.id}"}, JSON)


@router.get("/v1/runs/{run}/verdict", response_model=CurrentVerdict, **needs("read", 404))
async def latest_verdict(request: Request, run: Run, checkpoint: Checkpoint = ABSENT) -> Response:
    """The latest verdict on the run or on `checkpoint`, with 200 whatever it says. Act on its `promotable`."""
    row, standing = await service_of(request).latest(run, checkpoint)
    if row.id is None:
        progress = await service_of(request).progress(run, row.uid, row.size)
        so_far = "" if progress is None else f" It {progress_in_a_sentence(progress)}."
        raise Refusal(404, f"The run {run} has not been judged.{so_far}")
    return Response(as_json(row, caller_of(request), standing), media_type=JSON)


@router.get("/v1/runs/{run}/gate", response_model=CurrentVerdict, **needs("read", 404, 412))
async def gate(request: Request, run: Run, checkpoint: Checkpoint = ABSENT) -> Response:
    """200 if `checkpoint`, or else the run's last version, may be promoted. Otherwise 412, with the reason."""
    row, standing = await service_of(request).latest(run, checkpoint)
    if standing.reason is not None:
        raise Refusal(412, standing.reason)
    return Response(as_json(row, caller_of(request), standing), media_type=JSON)


@router.get("/v1/runs/{run}/attestation", response_model=dict[str, Any], **needs("read", 404, 412))
async def read_attestation(request: Request, run: Run, checkpoint: Checkpoint = ABSENT) -> Response:
    """A signed pass for `rl-gate verify`. 412 if the gate is closed, and 404 if the server has no signing key."""
    service = service_of(request)
    if service.signing_key is None:
        raise Refusal(404, "This server signs nothing. Start it with --signing-key.")
    row, standing = await service.latest(run, checkpoint)
    if standing.reason is not None:
        raise Refusal(412, standing.reason)
    if len(digests := [checkpoint] if checkpoint else row.checkpoints.split()) != 1:
        raise Refusal(412, f"The verdict covers {len(digests)} checkpoints, and an attestation is for one. Name it.")
    verdict, files = await service.inspect(run, jobs.vouch, digests[0], row.baseline)
    row_now = await service.stored(run, checkpoint)
    if (reason := standing_of(row_now).reason) or row_now.uid != row.uid or row_now.size != row.size:
        raise Refusal(412, reason or "The run changed while it was being signed. Ask again.")
    try:
        digest = f"sha256:{sha256(as_json(row, caller_of(request)))}"
        signed = attest(verdict, files, service.signing_key, run=run, verdict_digest=digest, tensors_inspected=False)
    except NotSignable as error:
        raise Refusal(412, str(error)) from None
    return Response(signed, media_type=JSON)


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
    return Response(as_json(row, caller_of(request)), media_type=JSON)


@router.delete("/v1/broken-weights/{digest}", status_code=204, **needs("delete", 404))
def withdraw_broken_weights(request: Request, digest: Annotated[str, Path(pattern=DIGEST_PATTERN)]) -> None:
    """Take back a mistaken report of broken weights. Judge their runs again afterwards."""
    if not service_of(request).known_faults.withdraw_report(digest, caller_of(request)):
        raise Refusal(404, "These weights were not reported as broken for the runs of this token.")
