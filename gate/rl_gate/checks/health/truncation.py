"""Answers that are cut off at the length limit."""

from pydantic import Field

from rl_gate.checks.declaration import Need, check
from rl_gate.checks.findings import curve_finding, with_extremes
from rl_gate.checks.outcome import Kind, Outcomes, holds, no_data, not_applicable, one, percent
from rl_gate.checks.settings import Settings, Share
from rl_gate.evidence.candidate import Candidate

# Healthy runs end with up to about 18% truncated.
_STEEP_SHARE, _STEEP_RISE = 0.2, 3


class TruncationSettings(Settings):
    max_share: Share = Field(default=0.5, description="The share of the last window that may be truncated.")


@check(
    "truncation",
    family="health",
    order=210,
    level="warn",
    release="block",
    needs=Need.ROUNDS,
    settings=TruncationSettings,
    question="Do completions fit the length limit?",
    rule="Flags a last window in which too large a share is truncated. A share that has risen steeply, but is "
    "under the limit, only warns. It does not apply to episodes with no completion or hash of one, which are a "
    "simulator's.",
)
def truncation(judged: Candidate, settings: TruncationSettings) -> Outcomes:
    curve = judged.curve("truncated")
    if curve is None:
        yield no_data("truncation is not recorded", "Record truncated on each sample.")
        return
    samples = judged.run.everything.samples
    if curve.unit == "episode" and "completion" not in samples and "has_completion" not in samples:
        yield not_applicable("a simulator's episodes end at a time limit by design", "Do not require this check.")
        return
    start = curve.last_window_start
    share, early = curve[start:].mean, curve[: len(curve) - start].mean
    summary = f"{percent(share)} of the last window is truncated"
    remedy = "Raise the length limit, or check the stop token: a cut-off answer is seldom scored right."
    if not share <= settings.max_share:
        kind, message = Kind.VIOLATION, f"that is {curve.in_words(start)}; the limit is {percent(settings.max_share)}"
    elif curve.is_long_enough and share > max(_STEEP_SHARE, _STEEP_RISE * early):
        kind, message = Kind.WARNING, f"that is {curve.in_words(start)}, up from {percent(early)} at the start"
    else:
        yield holds(summary)
        return
    finding = curve_finding(judged, curve, start, len(curve), message, remedy)
    yield one(kind, summary, with_extremes(finding, judged, "truncated", highest=True))
