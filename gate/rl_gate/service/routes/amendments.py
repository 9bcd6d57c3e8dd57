"""The routes for audits, benchmark results and waivers."""

import msgspec
from fastapi import APIRouter, Request
from pydantic import ValidationError
from starlette.concurrency import run_in_threadpool

from rl_gate.evidence.benchmarks import Benchmarked
from rl_gate.ingest.audits import MAX_AUDIT_BYTES, parse_audit
from rl_gate.policy.waivers import Waiver, today
from rl_gate.service.refusals import Refusal, invalid, unknown_run
from rl_gate.service.routes import bodies, models
from rl_gate.service.routes.access import caller_of
from rl_gate.service.routes.declaration import ABSENT, GuardedRoute, Run, RunUid, needs
from rl_gate.service.state import service_of
from rl_gate.service.store.amendments import export_to_waive, status_to_waive
from rl_gate.service.store.tables import now
from rl_gate.service.workers import jobs
from rl_gate_tape.errors import InputError
from rl_gate_tape.text import shorten

_AUDIT = {
    "required": True,
    "description": "The file that `rl-gate audit --out` wrote.",
    "content": {"application/x-ndjson": {"schema": {"type": "string", "format": "binary"}}},
}
_BENCHMARKS = {
    "required": True,
    "description": f"What `rl-gate push --benchmarks` sends: scores, in at most {bodies.MAX_BATCH_BYTES >> 20} MiB.",
    "content": {"application/json": {"schema": {"type": "object"}}},
}

router = APIRouter(route_class=GuardedRoute)


@router.post("/v1/runs/{run}/audits", **needs("append", 400, 404, 413, 415, 429, requestBody=_AUDIT))
async def add_audit(request: Request, run: Run, uid: RunUid = ABSENT) -> models.AuditAdded:
    """Add an audit."""
    service = service_of(request)

    def keep(body: bytes) -> models.AuditAdded:
        try:
            audit = parse_audit(body)
        except InputError as error:
            raise Refusal(422, str(error)) from None
        is_added = service.amendments.add_audit(run, audit, uid)
        service.refused_uploads.make_good(run, "audit", body, None, is_new=True)
        return models.AuditAdded(run=run, digest=audit.digest, added=is_added)

    return await bodies.unpacker_of(request).use(request, MAX_AUDIT_BYTES, keep)


@router.post("/v1/runs/{run}/benchmarks", **needs("append", 400, 404, 413, 415, 429, requestBody=_BENCHMARKS))
async def add_benchmarks(request: Request, run: Run, uid: RunUid = ABSENT) -> models.BenchmarksAdded:
    """Add a checkpoint's benchmark results."""
    service = service_of(request)

    def keep(body: bytes) -> models.BenchmarksAdded:
        try:
            results = msgspec.json.decode(body, type=Benchmarked)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            cause = shorten(str(error), 200)
            raise Refusal(422, f"These are no benchmark results: {cause}. Use `rl-gate push --benchmarks`.") from None
        is_added = service.amendments.add_benchmarks(run, results, uid)
        service.refused_uploads.make_good(run, "benchmarks", body, None, is_new=True)
        return models.BenchmarksAdded(run=run, digest=results.after.digest, added=is_added)

    return await bodies.unpacker_of(request).use(request, bodies.MAX_BATCH_BYTES, keep)


@router.post(
    "/v1/runs/{run}/waivers",
    status_code=201,
    **needs("waive", 400, 404, 413, 415, requestBody=bodies.takes(models.WaiverRequest)),
)
async def add_waiver(request: Request, run: Run) -> models.StoredWaiver:
    """Add a waiver, which counts from the next verdict on."""
    service, asked = service_of(request), await bodies.read_json(request, models.WaiverRequest)
    try:
        waiver = Waiver(run=run, by=caller_of(request).name, **dict(asked))
    except ValidationError as error:
        raise invalid(error.errors()) from None
    uid = (await service.look_up(service.tapes.state, run)).uid
    seen = await run_in_threadpool(service.verdicts.last_seen, run)
    waiver = waiver.model_copy(update={"checkpoint": waiver.checkpoint or export_to_waive(seen, waiver.check)})
    if waiver.status is None:
        seen = seen or [await service.inspect(run, jobs.preview)]
        own = (check for verdict in seen for check in verdict.checks if check.id == waiver.check)
        waiver = waiver.model_copy(update={"status": status_to_waive(own)})
    await run_in_threadpool(service.amendments.add_waiver, waiver, uid, await service.inspect(run, jobs.training))
    return _stored(waiver, now())


@router.get("/v1/runs/{run}/waivers", **needs("read", 404))
def list_waivers(request: Request, run: Run) -> models.WaiverList:
    """The run's waivers, expired ones too, oldest first."""
    service = service_of(request)
    if service.tapes.size(run) is None:
        raise unknown_run(run)
    of_the_policy = [_stored(each, None) for each in service.policies.of(run).waivers if each.run == run]
    return models.WaiverList(items=of_the_policy + [_stored(*each) for each in service.amendments.waivers(run)])


def _stored(waiver: Waiver, created_at: str | None) -> models.StoredWaiver:
    return models.StoredWaiver(**dict(waiver), expired=waiver.expires < today(), created_at=created_at)
