"""What the process that draws does with a run's view."""

from rl_gate.reports import html, wording
from rl_gate.service.templating import fill
from rl_gate.service.views import RunView

# The other figures rest on checks, and a preview is no verdict.
_PLAIN_FIGURES = ("samples", "reward", "success", "version")


def paint(view: RunView) -> str:
    verdict, preview = view.verdict, view.preview
    if preview is None:
        assert verdict is not None
        return fill("run.html", site=view, **html.about_verdict(verdict, view.notice), **html.about_charts(verdict))
    # After a restart, the rounds that a finding named may no longer be those on the chart.
    still_marked = verdict.checks if verdict and verdict.restarts == preview.restarts else []
    charts = html.about_charts(preview.model_copy(update={"checks": still_marked}))
    figures = [(label, value) for label, value in wording.figures(preview) if label in _PLAIN_FIGURES]
    if verdict is None:
        return fill("unjudged.html", site=view, figures=figures, **charts)
    return fill("run.html", site=view, figures=figures, **html.about_verdict(verdict, view.notice), **charts)
