"""A run's page: gather what it shows, and have a worker process draw it."""

from functools import partial
from typing import Annotated, Any, NamedTuple

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import HTMLResponse
from sqlalchemy import Row
from starlette.concurrency import run_in_threadpool

from rl_gate.policy.waivers import today
from rl_gate.reports import advice, html, wording
from rl_gate.service.pages.charts import chart_links
from rl_gate.service.pages.templating import Visitor, fill, visitor_of
from rl_gate.service.pages.views import (
    Baseline,
    Entry,
    RunLinks,
    State,
    baseline_of,
    entries_of,
    is_whole,
    latest_of,
    stage_of,
    state_of,
)
from rl_gate.service.refusals import Refusal
from rl_gate.service.routes.access import caller_of
from rl_gate.service.routes.declaration import ABSENT, MAX_NUMBER, GuardedRoute, Run, needs
from rl_gate.service.state import Service, service_of
from rl_gate.service.store.listing import Paging
from rl_gate.service.store.standing import standing_of
from rl_gate.service.store.tables import Subject
from rl_gate.service.store.tokens import Caller
from rl_gate.service.store.verdicts import as_json
from rl_gate.service.workers import jobs
from rl_gate.verdict import StoredVerdict, Verdict

_HISTORY = 10
# Each costs a part of a judgement.
_CHECKPOINTS, _CHECKPOINTS_SECONDS = 500, 20

# The other figures rest on checks, and a preview is no verdict.
_PLAIN_FIGURES = ("samples", "reward", "success", "version")

router = APIRouter(route_class=GuardedRoute)


class Gate(NamedTuple):
    """The stored verdict on one checkpoint."""

    state: State
    link: str
    version: int | None


class ListedWaiver(NamedTuple):
    check: str
    reason: str
    by: str
    expires: str
    use: str


class RunView(NamedTuple):
    """All that a run's page shows. It is sent to the process that draws."""

    links: RunLinks
    size: int
    heard_at: str
    latest: State
    is_latest: bool
    clears_a_checkpoint: bool  # whether the verdict shown lets its checkpoint be promoted, and is not the run's own
    verdict: StoredVerdict | None
    notice: str | None
    baseline: Baseline
    gates: dict[str, Gate]
    waivers: list[ListedWaiver]
    history: list[Entry]
    has_more_history: bool
    # All that the verdict on each checkpoint depends on. None if the verdict shown no longer stands.
    basis: tuple[object, ...] | None
    preview: Verdict | None = None  # the run as it is now, where the verdict does not cover all of it

    @property
    def stage(self) -> State | None:
        now = self.preview or self.verdict
        return stage_of(now.progress, self.heard_at) if now and self.is_latest else None

    @property
    def cleared(self) -> list[Gate]:
        """One for each version that may be promoted, the newest first."""
        by_version = {gate.version or 0: gate for gate in self.gates.values() if gate.state.is_promotable}
        return [by_version[version] for version in sorted(by_version, reverse=True)]


@router.get("/runs/{run}", name="run_page", **needs("read", 404, gives="text/html"))
async def report_page(
    request: Request,
    run: Run,
    verdict_id: Annotated[int, Query(ge=1, le=MAX_NUMBER, description="An earlier verdict to show.")] = ABSENT,
) -> Response:
    """The report on the run's latest verdict, with the curves of the run as it is now."""
    service, caller = service_of(request), caller_of(request)
    await service.latest(run, None)
    view, is_behind = await run_in_threadpool(_look_up, service, caller, run, verdict_id)
    if is_behind:
        preview = await service.inspect(run, jobs.preview)
        links = view.links._replace(has_samples=view.links.has_samples or not _is_of_a_log(preview))
        view = view._replace(preview=preview, links=links)
    view = await _with_all_checkpoints(service, view)
    return HTMLResponse(await service.workers.renderer.call(render, view, visitor_of(request)))


async def _with_all_checkpoints(service: Service, view: RunView) -> RunView:
    """A verdict lists only the latest."""
    shown = view.verdict or view.preview
    if shown is None or view.basis is None or len(shown.saved.checkpoints) == shown.saved.total:
        return view
    judge_all = partial(service.inspect, view.links.run, jobs.checkpoints, view.baseline.name, _CHECKPOINTS)
    if (saved := await service.recent.get(view.basis, judge_all, _CHECKPOINTS_SECONDS)) is None:
        return view
    if view.verdict is None:
        return view._replace(preview=shown.model_copy(update={"saved": saved}))
    # The findings name the verdict's own best, so the table keeps to that.
    listed = shown.saved.model_copy(update={"checkpoints": saved.checkpoints})
    return view._replace(verdict=view.verdict.model_copy(update={"saved": listed}))


def _look_up(service: Service, caller: Caller, run: str, verdict_id: int | None) -> tuple[RunView, bool]:
    """The view, and whether the tape goes on beyond its verdict."""
    verdicts, latest = service.verdicts, latest_of(service, caller, run)
    state = state_of(latest)
    row = verdicts.by_id(shown) if (shown := verdict_id or latest.id) else None
    if shown and (row is None or row.run != run):
        raise Refusal(404, f"The run {run} has no verdict {shown}.")
    verdict = None if row is None else StoredVerdict.model_validate_json(as_json(row, caller))
    is_latest = shown == latest.id
    own = verdicts.latest(run, row.asked) if row and row.asked and not (is_latest and state.is_promotable) else None
    clears_a_checkpoint = own is not None and own.id == shown and standing_of(own).reason is None
    history = service.listing.verdicts(caller, Paging(_HISTORY), run=run)
    # A log can be pushed with the answers that its trainer logged.
    has_samples = (verdict is not None and not _is_of_a_log(verdict)) or service.tapes.state(run).has_text
    view = RunView(
        links=RunLinks(run, row.asked if row else None, has_samples, verdict_id=shown),
        size=latest.size,
        heard_at=latest.updated_at,
        latest=state,
        is_latest=is_latest,
        clears_a_checkpoint=clears_a_checkpoint,
        verdict=verdict,
        notice=None if row is None or clears_a_checkpoint else _why_set_aside(row, latest),
        baseline=baseline_of(service, caller, row),
        gates={digest: _gate_of(own) for digest, own in verdicts.of_checkpoints(run).items()} if is_latest else {},
        waivers=_waivers(service, run, verdict),
        history=entries_of(service, caller, history, latest, state),
        has_more_history=history.next is not None,
        basis=None if row is not None and standing_of(row).stale else ("checkpoints", latest.uid, latest.size, shown),
    )
    return view, is_latest and not is_whole(latest)


def _is_of_a_log(verdict: Verdict) -> bool:
    return verdict.evidence.completeness == "metrics" and not verdict.stats.samples


def _why_set_aside(row: Row[Any], latest: Row[Any]) -> str | None:
    if row.id == latest.id:
        if (standing := standing_of(latest)).stale or row.verdict == "pass":
            return standing.reason
        on_one = f"This verdict is about one checkpoint, of version {row.judged_version}. Judge the run without one."
        return None if row.subject == Subject.RUN else on_one
    if row.is_replaced:
        return "This is an earlier verdict. The server has since judged the run again by itself."
    if row.subject == Subject.UNRECORDED:
        return "This verdict is about files that the run did not record. It says nothing of the run."
    if row.subject == Subject.CHECKPOINT:
        return f"This verdict is about one checkpoint, of version {row.judged_version}, and not about the run's end."
    return "This is an earlier verdict." if row.id < (latest.id or 0) else "The run was judged again just now."


def _waivers(service: Service, run: str, verdict: Verdict | None) -> list[ListedWaiver]:
    stored = [each for each, _ in service.amendments.waivers(run)]
    waivers = [*(each for each in service.policies.of(run).waivers if each.run == run), *stored]
    applied = [check.waiver for check in (verdict.checks if verdict else ()) if check.waiver]
    used = {(each.check, each.by, each.expires) for each in applied}
    listed = []
    for each in reversed(waivers):
        use = "used in this verdict" if (each.check, each.by, str(each.expires)) in used else "not used"
        if each.status is not None:
            use = f"for the status {each.status}; {use}"
        elif each in stored:
            use = "covers nothing, as the check did not block when it was added"
        use = "expired" if each.expires < today() else use
        listed.append(ListedWaiver(each.check, each.reason, each.by, str(each.expires), use))
    return listed


def _gate_of(row: Row[Any]) -> Gate:
    return Gate(state_of(row), f"?verdict_id={row.id}", row.judged_version)


def render(view: RunView, visitor: Visitor) -> str:
    """Runs in the worker process that draws."""
    verdict, preview = view.verdict and advice.for_its_reader(view.verdict, view.baseline.to_beat), view.preview
    links = partial(chart_links, view.links.run, has_samples=view.links.has_samples)
    fill_in = partial(fill, site=view, visitor=visitor)
    if preview is None:
        assert verdict is not None
        charts = html.about_charts(verdict) | {"chart_links": links(verdict, view.links.verdict_id)}
        return fill_in("run.html", **html.about_verdict(verdict, view.notice), **charts)
    # After a restart, the rounds that a finding named may no longer be those on the chart.
    still_marked = verdict.checks if verdict and verdict.restarts == preview.restarts else []
    charts = html.about_charts(preview.model_copy(update={"checks": still_marked})) | {
        "chart_links": links(preview, None)
    }
    figures = [(label, value) for label, value in wording.figures(preview) if label in _PLAIN_FIGURES]
    if verdict is None:
        return fill_in("unjudged.html", figures=figures, **charts)
    return fill_in("run.html", figures=figures, **html.about_verdict(verdict, view.notice), **charts)
