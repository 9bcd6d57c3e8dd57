"""The page of a run's tasks, by how far they fell."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse
from starlette.concurrency import run_in_threadpool

from rl_gate.service.pages.templating import fill, visitor_of
from rl_gate.service.pages.views import RunLinks
from rl_gate.service.routes.declaration import Domain, GuardedRoute, Run, needs
from rl_gate.service.state import service_of
from rl_gate.service.workers import jobs

_TASKS = 1000

router = APIRouter(route_class=GuardedRoute)


@router.get("/runs/{run}/tasks", **needs("read", 404, gives="text/html"))
async def tasks_page(request: Request, run: Run, domain: Domain = "") -> Response:
    """The tasks that were scored both early and late, the one that fell furthest first."""
    listed = await service_of(request).inspect(run, jobs.tasks, domain or None, _TASKS)
    values = {"listed": listed, "domain": domain, "site": {"links": RunLinks(run, folder="../")}}
    return HTMLResponse(await run_in_threadpool(fill, "tasks.html", visitor=visitor_of(request), **values))
