"""The finer points of a stretch of a run, which its page asks for when a chart is zoomed."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from pydantic import TypeAdapter, ValidationError
from starlette.concurrency import run_in_threadpool

from rl_gate.judging.series import MAX_CHARTED_PARTS, MAX_NAMED_CURVES, Zoom, quantities_of
from rl_gate.service.pages.templating import query_string
from rl_gate.service.refusals import Refusal
from rl_gate.service.routes.declaration import ABSENT, JSON, MAX_NUMBER, GuardedRoute, Run, VerdictId, needs
from rl_gate.service.state import service_of
from rl_gate.service.workers import jobs
from rl_gate.verdict import Quantity, Series, Verdict

ZOOMED_POINTS = 1000
_LONGEST_CURVES = 4000  # characters, as a proxy limits an address
_CURVES = TypeAdapter(list[Quantity])

Step = Annotated[int, Query(ge=-MAX_NUMBER, le=MAX_NUMBER, description="A round, or an episode of an ungrouped run.")]
Curves = Annotated[str, Query(max_length=_LONGEST_CURVES, description="What findings are about, as JSON.")]

router = APIRouter(route_class=GuardedRoute)


def chart_links(run: str, drawn: Verdict, verdict_id: int | None, *, has_samples: bool) -> dict[str, str]:
    """For the script on a run's page. `verdict_id` is None where it draws the run as it is now."""
    about = [each.about for each in drawn.series.named]
    about += [each for each in quantities_of(drawn.checks) if each not in about][:MAX_CHARTED_PARTS]
    while len(curves := _CURVES.dump_json(about, exclude_defaults=True).decode()) > _LONGEST_CURVES // 2:
        about.pop()
    links = {"detail": f"{run}/chart{query_string(verdict_id=verdict_id, curves=curves)}"}
    return links | ({"samples": f"{run}/samples{query_string(verdict_id=verdict_id)}"} if has_samples else {})


@router.get("/runs/{run}/chart", **needs("read", 404, gives=JSON))
async def chart_points(
    request: Request, run: Run, first: Step, last: Step, curves: Curves = "[]", verdict_id: VerdictId = ABSENT
) -> Response:
    """The points of a zoomed chart, for the page's script. They hold no text."""
    try:
        about = _CURVES.validate_json(curves)[: MAX_NAMED_CURVES + MAX_CHARTED_PARTS]
    except ValidationError:
        raise Refusal(422, 'The parameter curves must be a JSON list, such as [{"curve": "truncated"}].') from None
    service = service_of(request)
    judged = None if verdict_id is None else await run_in_threadpool(service.as_judged, run, verdict_id)
    series = await service.inspect(run, jobs.series, about, Zoom(ZOOMED_POINTS, (first, last)), judged)
    return Response(await service.workers.renderer.call(render, series, max(first, 1)), media_type=JSON)


def render(series: Series, first: int) -> str:
    """Runs in a worker process, so that the server itself never loads matplotlib."""
    from rl_gate.reports.charts.interactive import detail_as_json

    return str(detail_as_json(series, first))
