"""The list of runs, and the list of one run's verdicts."""

import asyncio
from functools import partial
from typing import Annotated, Any, Literal, NamedTuple

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import HTMLResponse
from sqlalchemy import Row
from starlette.concurrency import run_in_threadpool

from rl_gate.service.pages.templating import fill, query_string, visitor_of
from rl_gate.service.pages.views import State, entries_of, is_whole, latest_of, stage_of, state_of
from rl_gate.service.routes.access import caller_of
from rl_gate.service.routes.declaration import ABSENT, Cursor, GuardedRoute, Previous, Run, Search, needs
from rl_gate.service.state import Service, service_of
from rl_gate.service.store.listing import Paging
from rl_gate.verdict import Decision, Progress

_RUNS = 100
_VERDICTS = 50

# A form sends its empty fields too.
VerdictField = Annotated[Literal[Decision, ""], Query(description="Only the runs with this latest verdict.")]
PromotableField = Annotated[
    Literal["true", "false", "1", "0", ""], Query(description="Only the runs that may be promoted, or only the others.")
]

router = APIRouter(route_class=GuardedRoute)


class ListedRun(NamedTuple):
    row: Row[Any]
    state: State
    profile: str
    blocked_by: list[str]
    cause: str
    warnings: list[str]
    cleared: Row[Any] | None  # the verdict on its newest checkpoint that may be promoted
    progress: Progress | None

    @property
    def stage(self) -> State | None:
        return stage_of(self.progress, self.row.updated_at)


@router.get("/", **needs("read", gives="text/html"))
async def runs_page(
    request: Request,
    q: Search = "",
    verdict: VerdictField = "",
    promotable: PromotableField = "",
    cursor: Cursor = ABSENT,
    previous: Previous = ABSENT,
) -> Response:
    """The runs, and whether each may be promoted. `verdict=pass` alone gives only the passes that count."""
    service = service_of(request)
    wanted = promotable in ("true", "1") if promotable else True if verdict == "pass" else None
    paging = Paging(_RUNS, cursor, previous)
    await service.caught_up()
    page, total = await run_in_threadpool(
        service.listing.runs, caller_of(request), paging, search=q, verdict=verdict or None, promotable=wanted
    )
    runs = await run_in_threadpool(_as_judged, service, page.rows)
    behind = [(at, each.row) for at, each in enumerate(runs) if each.progress is None]
    found = await asyncio.gather(*(service.progress(row.name, row.uid, row.size) for _, row in behind))
    for (at, _), progress in zip(behind, found, strict=True):
        runs[at] = runs[at]._replace(progress=progress)
    chosen = {"verdict": verdict, "promotable": "" if wanted is None else str(wanted).lower()}
    link = partial(query_string, q=q, **chosen)
    values = {"runs": runs, "page": page, "total": total, "q": q, "chosen": chosen, "link": link}
    return HTMLResponse(await run_in_threadpool(fill, "runs.html", visitor=visitor_of(request), **values))


def _as_judged(service: Service, rows: list[Row[Any]]) -> list[ListedRun]:
    """With no progress, unless the verdict is on the whole tape."""
    cleared, runs = service.verdicts.cleared([row.name for row in rows]), []
    for row in rows:
        if row.id is None:
            runs.append(ListedRun(row, state_of(row), service.policies.of(row.name).profile, [], "", [], None, None))
        else:
            profile, blocked_by, cause, warnings, progress = service.verdicts.brief(row.id, row.created_at)
            now = progress if is_whole(row) else None
            runs.append(ListedRun(row, state_of(row), profile, blocked_by, cause, warnings, cleared.get(row.name), now))
    return runs


@router.get("/runs/{run}/verdicts", **needs("read", 404, gives="text/html"))
def verdicts_page(request: Request, run: Run, cursor: Cursor = ABSENT, previous: Previous = ABSENT) -> Response:
    """All the run's verdicts, newest first."""
    service, caller = service_of(request), caller_of(request)
    latest = latest_of(service, caller, run)
    state = state_of(latest)
    page = service.listing.verdicts(caller, Paging(_VERDICTS, cursor, previous), run=run)
    entries = entries_of(service, caller, page, latest, state)
    values = {"run": run, "latest": state, "entries": entries, "page": page, "link": query_string}
    return HTMLResponse(fill("verdicts.html", visitor=visitor_of(request), **values))
