"""The verdict as one page that needs no network and runs no script. The service shows the same page."""

import re
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from rl_gate.excerpts import Examples
from rl_gate.reports import excerpts, wording
from rl_gate.reports.marks import marks_of
from rl_gate.verdict import CheckResult, Decision, Finding, Verdict
from rl_gate_tape.text import printable

# These keep the page under 1 MB, whatever the run holds.
_MAX_ROWS = 50
_FINDING_BYTES_PER_CHECK, _FINDING_BYTES = 10_000, 80_000

_FLAG = re.compile(r"(?<!\S)(--[a-z][a-z-]+)")


class Earlier(NamedTuple):
    """An earlier verdict on the same run."""

    verdict: Decision
    created_at: str
    link: str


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
    templates.filters.update(clip=wording.clip, with_flags=_with_flags)
    templates.globals.update(excerpts=excerpts)
    return templates


def render(
    verdict: Verdict,
    *,
    history: Sequence[Earlier] = (),
    notice: str | None = None,
    home: str | None = None,
    examples: Examples | None = None,
) -> str:
    """`notice` says why the verdict is stale or not promotable, and `home` links to the list of runs."""
    from rl_gate.reports.charts import MARK_COLOURS, charts_of

    marks, reasons = marks_of(verdict), wording.needing_attention(verdict)
    page = environment().get_template("report.html")
    return page.render(
        verdict=verdict,
        wording=wording,
        reasons=[(check, _findings_that_fit(check, _FINDING_BYTES // len(reasons))) for check in reasons],
        charts=charts_of(verdict.series, marks),
        marks=marks,
        mark_colours=MARK_COLOURS,
        max_rows=_MAX_ROWS,
        history=history,
        notice=notice,
        home=home,
        examples=examples or Examples({}, {}),
    )


def _with_flags(text: str) -> Markup:
    """Flags as code, which also keeps a line from breaking between their hyphens."""
    pieces = enumerate(_FLAG.split(text, maxsplit=4))
    return Markup().join(Markup('<code class="flag">{}</code>').format(each) if n % 2 else each for n, each in pieces)


def _findings_that_fit(check: CheckResult, room: int) -> list[Finding]:
    size = 0
    for count, finding in enumerate(check.findings):
        size += sum(
            len(escape(wording.clip(text)).encode()) for text in (finding.place, finding.message, finding.remedy)
        )
        if count and size > min(room, _FINDING_BYTES_PER_CHECK):
            return check.findings[:count]
    return check.findings
