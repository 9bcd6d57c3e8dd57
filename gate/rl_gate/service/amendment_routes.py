"""The routes for audits and waivers. Their docstrings are for the OpenAPI document."""

from fastapi import APIRouter, Request

from rl_gate.ingest.audit_files import MAX_AUDIT_BYTES, parse_audit
from rl_gate.service import models
from rl_gate.service.problems import Refusal
from rl_gate.service.routing import GuardedRoute, Run, needs
from rl_gate.service.state import service_of
from rl_gate_tape.errors import InputError

_AUDIT = {
    "required": True,
    "description": "The file that `rl-gate audit --out` wrote.",
    "content": {"application/x-ndjson": {"schema": {"type": "string", "format": "binary"}}},
}

router = APIRouter(route_class=GuardedRoute)


@router.post("/v1/runs/{run}/audits", **needs("append", 400, 404, 413, 415, requestBody=_AUDIT))
async def add_audit(request: Request, run: Run) -> models.AuditAdded:
    """Keep an audit. From now on the run is judged with it, or with a later one of the judged version."""
    service = service_of(request)

    def keep(body: bytes) -> models.AuditAdded:
        try:
            audit = parse_audit(body)
        except InputError as error:
            raise Refusal(422, str(error)) from None
        return models.AuditAdded(run=run, digest=audit.digest, added=service.amendments.add_audit(run, audit))

    return await service.unpacker.use(request, MAX_AUDIT_BYTES, keep)
