"""The verdict as one page that needs no network, and reads with scripts off. The service's page extends it."""

import re
from collections.abc import Callable, Sequence
from functools import cache
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from rl_gate.evidence.answers import as_text
from rl_gate.reports import advice, benchmarks, wording
from rl_gate.reports.charts.marks import Marks, marks_of
from rl_gate.samples import excerpts, turns
from rl_gate.samples.excerpts import Examples
from rl_gate.verdict import CheckResult, Finding, Series, StoredVerdict, Verdict
from rl_gate_tape.text import printable

if TYPE_CHECKING:
    from rl_gate.reports.charts.run_charts import Chart

# These keep the page under 1 MB, whatever the run holds.
_MAX_BYTES, _MAX_ROWS = 1_000_000, 50
_FINER_POINTS, _CURVES_THAT_ALWAYS_FIT = (10_000, 3_000, 1_000), 4
_FINDING_BYTES_PER_CHECK, _FINDING_BYTES = 10_000, 60_000
_CHARACTERS_PER_TEXT, _CHECKS_AT_FULL_LENGTH = 500, 14

# Any other backtick may be text from a tape, which is shown as it is.
_CODE = re.compile(r"`((?:rl-gate |/runs/)[^`]+)`|(?<!\S)(--[a-z][a-z-]+)")
_MOST_CODE = 8


@cache
def environment() -> Environment:
    """Escapes every value, and spells out its control characters. It is shared: use `overlay` to change it."""
    templates = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=lambda value: printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(clip=wording.clip, with_flags=_with_flags, marked=_marked, stretch=wording.stretch_of)
    templates.globals.update(as_text=as_text, excerpts=excerpts, turns=turns, bundle=None)
    templates.globals.update(wording=wording, advice=advice, benchmarks=benchmarks)
    return templates


def render(
    verdict: Verdict,
    *,
    notice: str | None = None,
    examples: Examples | None = None,
    finer: Callable[[int], Series] | None = None,
) -> str:
    """`notice` says why the verdict is stale or not promotable. `finer` gives its series in up to so many points."""
    page = environment().get_template("report.html")
    words = about_verdict(advice.for_its_reader(verdict), notice, examples)
    plain = page.render(values := words | about_charts(verdict))
    if len(plain.encode()) >= _MAX_BYTES:
        series = verdict.series.model_copy(update={"named": verdict.series.named[:_CURVES_THAT_ALWAYS_FIT]})
        values = words | about_charts(verdict.model_copy(update={"series": series})) | {"glances": {}}
        plain = page.render(values)
    detail = finer and _detail_that_fits(verdict.series, finer, _MAX_BYTES - len(plain.encode()))
    return page.render(values, detail=detail) if detail else plain


def _detail_that_fits(series: Series, finer: Callable[[int], Series], room: int) -> Markup | None:
    from rl_gate.reports.charts.interactive import detail_as_json

    if series.first_round == series.round and not series.episodes:
        return None
    details = (detail_as_json(finer(points)) for points in _FINER_POINTS)
    return next((each for each in details if len(each) + 100 < room), None)


def about_verdict(verdict: Verdict, notice: str | None, examples: Examples | None = None) -> dict[str, Any]:
    """What report.html needs besides its charts."""
    reasons = wording.needing_attention(verdict)
    return {
        "verdict": verdict,
        "reasons": [(check, _findings_that_fit(check, _FINDING_BYTES // len(reasons))) for check in reasons],
        "longest": _CHARACTERS_PER_TEXT * _CHECKS_AT_FULL_LENGTH // max(len(reasons), _CHECKS_AT_FULL_LENGTH),
        "max_rows": _MAX_ROWS,
        "notice": notice,
        "on_server": verdict.run if isinstance(verdict, StoredVerdict) else None,
        "examples": examples or Examples({}, {}),
    }


def about_charts(verdict: Verdict) -> dict[str, Any]:
    """What charts.html needs. matplotlib is loaded only here, as it is slow to import."""
    from rl_gate.reports.charts.run_charts import charts_of

    charts = list(charts_of(verdict.series))
    return about_drawn(charts, verdict.series, marks_of(verdict, [chart.shows for chart in charts]))


def about_drawn(planned: Sequence["Chart"], series: Series, marks: Marks) -> dict[str, Any]:
    """The same for any charts on the axis of this series."""
    from rl_gate.reports.charts import interactive
    from rl_gate.reports.charts.run_charts import drawn

    charts = drawn(planned, series, marks)
    return {
        "marks": marks,
        "charts": charts,
        # A small copy of its first chart stands beside each finding that blocks.
        "glances": {mark.check.id: chart for chart in reversed(charts) for mark in chart.marks if mark.check.blocks},
        "plots": interactive.as_json(charts, series, marks),
        "bundle": interactive.bundle() if charts else None,
    }


def _marked(text: str, sought: str | None) -> Markup:
    cuts = [0, *(at for match in excerpts.matches_in(text, printable(sought or "")) for at in match), len(text)]
    pieces = (text[start:end] for start, end in pairwise(cuts))
    return Markup().join(Markup("<mark>{}</mark>").format(each) if n % 2 else each for n, each in enumerate(pieces))


def _with_flags(text: str, pages: Callable[[str], tuple[str, str] | None] | None = None) -> Markup:
    """Flags and commands as code. `pages` gives the words and the link for a page's address."""
    pieces: list[str] = []
    for number, piece in enumerate(_CODE.split(text, maxsplit=_MOST_CODE)):
        if not number % 3 or piece is None:
            pieces.append(piece or "")
        elif pages and (page := pages(piece)):
            pieces.append(Markup('<a href="{1}">{0}</a>').format(*page))
        elif number % 3 == 1:
            pieces.append(Markup('<code class="whole">{}</code>').format(_with_flags(piece)))
        else:
            pieces.append(Markup('<code class="flag">{}</code>').format(piece))
    return Markup().join(pieces)


def _findings_that_fit(check: CheckResult, room: int) -> list[Finding]:
    size = 0
    for count, finding in enumerate(check.findings):
        size += sum(
            len(escape(wording.clip(text)).encode()) for text in (finding.place, finding.message, finding.remedy)
        )
        if count and size > min(room, _FINDING_BYTES_PER_CHECK):
            return check.findings[:count]
    return check.findings
