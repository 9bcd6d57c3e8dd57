"""The routes for people. Links are relative, so that the pages also work under a proxy's prefix."""

from functools import cache
from typing import Annotated, Any
from urllib.parse import urlencode

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import HTMLResponse
from jinja2 import ChoiceLoader, Environment, PackageLoader
from sqlalchemy import Row
from starlette.concurrency import run_in_threadpool

from rl_gate.reports import html
from rl_gate.served import StoredVerdict
from rl_gate.service.access import caller_of
from rl_gate.service.api import list_runs
from rl_gate.service.listing import Paging
from rl_gate.service.problems import Refusal, unknown_run
from rl_gate.service.routing import ABSENT, MAX_NUMBER, Cursor, GuardedRoute, Run, VerdictFilter, needs
from rl_gate.service.state import Service, service_of
from rl_gate.service.tokens import Caller
from rl_gate.service.verdicts import as_json

_HISTORY = 50

router = APIRouter(route_class=GuardedRoute)


@router.get("/", **needs("read", gives="text/html"))
def runs_page(request: Request, verdict: VerdictFilter = ABSENT, cursor: Cursor = ABSENT) -> Response:
    """The runs with their latest verdicts."""
    runs = list_runs(request, verdict=verdict, cursor=cursor)
    older = runs.next and "?" + urlencode({"cursor": runs.next} | ({"verdict": verdict} if verdict else {}))
    return HTMLResponse(_templates().get_template("runs.html").render(runs=runs.items, only=verdict, older=older))


@router.get("/runs/{run}", **needs("read", 404, gives="text/html"))
async def run_page(
    request: Request,
    run: Run,
    verdict_id: Annotated[int, Query(ge=1, le=MAX_NUMBER, description="An earlier verdict to show.")] = ABSENT,
) -> Response:
    """The report on the run's latest verdict, with its earlier ones."""
    service = service_of(request)
    row, history, notice = await run_in_threadpool(_look_up, service, caller_of(request), run, verdict_id)
    if row.id is None:
        return HTMLResponse(_templates().get_template("unjudged.html").render(run=run, size=row.size))
    verdict = StoredVerdict.model_validate_json(as_json(row))
    page = await service.painter.call(html.__name__, "render", verdict, history=history, notice=notice, home="../")
    return HTMLResponse(page)


def _look_up(
    service: Service, caller: Caller, run: str, verdict_id: int | None
) -> tuple[Row[Any], list[html.Earlier], str | None]:
    verdicts = service.verdicts
    if (latest := verdicts.latest(run)) is None:
        raise unknown_run(run)
    row = latest if verdict_id is None else verdicts.by_id(verdict_id)
    if row is None or (verdict_id is not None and row.run != run):
        raise Refusal(404, f"The run {run} has no verdict {verdict_id}.")
    earlier = service.listing.verdicts(caller, Paging(_HISTORY, row.id and str(row.id)), run=run).rows
    history = [html.Earlier(each.verdict, each.created_at, f"?verdict_id={each.id}") for each in earlier]
    if row.id != latest.id:
        return row, history, f"This is an earlier verdict. The latest, of {latest.created_at}, is {latest.verdict}."
    stale, reason = verdicts.standing(row)
    return row, history, reason if stale or row.verdict == "pass" else None


@cache
def _templates() -> Environment:
    return html.environment().overlay(
        loader=ChoiceLoader([PackageLoader("rl_gate.service"), PackageLoader("rl_gate.reports")])
    )
