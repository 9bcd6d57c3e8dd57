"""The page that compares two runs, or two recipes by their seeds. It stores no verdict."""

from functools import partial
from typing import Annotated, Any, NamedTuple

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import HTMLResponse
from starlette.concurrency import run_in_threadpool

from rl_gate.judging.series import Zoom
from rl_gate.judging.side_by_side import SideBySide
from rl_gate.service.pages.charts import ZOOMED_POINTS, Step
from rl_gate.service.pages.templating import Visitor, fill, query_string, visitor_of
from rl_gate.service.pages.views import RunLinks, State, latest_of, state_of
from rl_gate.service.routes.access import caller_of, require_run
from rl_gate.service.routes.declaration import JSON, GuardedRoute, needs
from rl_gate.service.state import Service, service_of
from rl_gate.service.store.listing import Paging
from rl_gate.service.store.tokens import Caller
from rl_gate.service.workers import jobs
from rl_gate.verdict import Series
from rl_gate_tape.client import RUN_PATTERN

# A worker keeps the scans of twice as many.
_SEEDS = 8
_SUGGESTED = 100

_NAME = RUN_PATTERN.strip("^$")
_RUNS = rf"{_NAME}( *, *{_NAME}){{0,{_SEEDS - 1}}}"
_IN_WORDS = f"A run, or up to {_SEEDS} seeds of one recipe with commas between."
Side = Annotated[str, Query(pattern=rf"^ *{_RUNS} *$", description=_IN_WORDS)]
# A form sends its empty fields too.
SideField = Annotated[str, Query(pattern=rf"^ *({_RUNS})? *$", description=_IN_WORDS)]

router = APIRouter(route_class=GuardedRoute)


class Choice(NamedTuple):
    """What the page shows besides the comparison itself."""

    a: tuple[str, ...]
    b: tuple[str, ...]
    suggested: tuple[str, ...]
    states: tuple[tuple[str, State], ...]
    visitor: Visitor


@router.get("/compare", **needs("read", 404, gives="text/html"))
async def compare_page(request: Request, a: SideField = "", b: SideField = "") -> Response:
    """Which is better, under the policy of B. With a side missing, a form that asks for it."""
    service, caller = service_of(request), caller_of(request)
    first, second = _runs_in(a, caller), _runs_in(b, caller)
    choice, basis = await run_in_threadpool(_look_up, service, caller, first, second, visitor_of(request))
    if not (first and second) or len({*first, *second}) < len(first + second):
        return HTMLResponse(await run_in_threadpool(render, choice, None))
    policies = {run: service.policies.of(run) for run in (*first, *second)}
    work_out = partial(service.with_scan, second[0], jobs.compare, policies[second[0]], first, second, policies)
    found = await service.recent.get((first, second, basis), work_out)
    draw = partial(service.workers.renderer.call, render, choice, found)
    return HTMLResponse(await service.recent.get((choice, basis), draw))


@router.get("/compare/chart", **needs("read", 404, gives=JSON))
async def compared_points(request: Request, a: Side, b: Side, first: Step, last: Step) -> Response:
    """The points of a comparison's zoomed charts, for the page's script. They hold no text."""
    service, zoom = service_of(request), Zoom(ZOOMED_POINTS, (first, last))
    sides = [_runs_in(side, caller_of(request)) for side in (a, b)]
    # The worker that compared them has their scans.
    first_of_b = sides[1][0]
    policy = service.policies.of(first_of_b)
    found = [
        [(run, await service.with_scan(first_of_b, jobs.series, policy, run, (), zoom, None)) for run in side]
        for side in sides
    ]
    return Response(await service.workers.renderer.call(render_points, found, max(first, 1)), media_type=JSON)


def _runs_in(side: str, caller: Caller) -> tuple[str, ...]:
    runs = tuple(side.replace(",", " ").split())
    for run in runs:
        require_run(caller, run)
    return runs


def _look_up(
    service: Service, caller: Caller, a: tuple[str, ...], b: tuple[str, ...], visitor: Visitor
) -> tuple[Choice, tuple[Any, ...]]:
    """Also all that the comparison depends on, and that can change."""
    rows = [latest_of(service, caller, run) for run in (*a, *b)]
    newest = service.listing.runs(caller, Paging(_SUGGESTED))[0].rows
    states = tuple((row.name, state_of(row)) for row in rows)
    tapes = (service.pushes.state(row.name) for row in rows)
    basis = tuple(
        (tape.uid, tape.size, tape.amendments, tape.is_being_pushed, row.id, row.obstacle)
        for tape, row in zip(tapes, rows, strict=True)
    )
    return Choice(a, b, tuple(row.name for row in newest), states, visitor), basis


def render(choice: Choice, found: SideBySide | None) -> str:
    """With a comparison, it runs in the worker process that draws."""
    links = {run: RunLinks(run, folder="runs/") for run in (*choice.a, *choice.b)}
    values: dict[str, Any] = {"choice": choice, "found": found, "links": links, "visitor": choice.visitor}
    if found is None:
        return fill("compare.html", **values)
    from rl_gate.reports.charts.comparison import about_sides

    sides = [[(run, found.series[run]) for run in side] for side in (choice.a, choice.b)]
    # A stretch is of rounds or of episodes, so it cannot be asked of runs that differ in that.
    if len({bool(series.episodes) for series in found.series.values() if series.round}) == 1:
        values["chart_links"] = {"detail": f"compare/chart{query_string(a=','.join(choice.a), b=','.join(choice.b))}"}
    return fill("compare.html", **values, **about_sides(sides))


def render_points(sides: list[list[tuple[str, Series]]], first: int) -> str:
    from rl_gate.reports.charts.comparison import charts_of_sides
    from rl_gate.reports.charts.interactive import detail_as_json

    charts, axis = charts_of_sides(sides)
    return str(detail_as_json(axis, first, charts))
