"""Answers that are cut off at the length limit."""

from pydantic import Field

from rl_gate.checks.declaration import Need, check
from rl_gate.checks.findings import curve_finding
from rl_gate.checks.outcome import Kind, Outcomes, holds, no_data, one, percent
from rl_gate.checks.settings import Settings, Share
from rl_gate.evidence.candidate import Candidate


class TruncationSettings(Settings):
    max_share: Share = Field(default=0.5, description="The share of the last window that may be truncated.")


@check(
    "truncation",
    family="health",
    order=210,
    level="warn",
    needs=Need.ROUNDS,
    settings=TruncationSettings,
    question="Do completions fit the length limit?",
    rule="Flags a last window in which too large a share is truncated.",
)
def truncation(judged: Candidate, settings: TruncationSettings) -> Outcomes:
    curve = judged.curve("truncated")
    if curve is None:
        yield no_data("truncation is not recorded", "Record truncated on each sample.")
        return
    start = curve.last_window_start
    share = curve[start:].mean
    message = f"{percent(share)} of the last window is truncated"
    if not share <= settings.max_share:
        remedy = "Raise the length limit, or check the stop token: a cut-off answer is seldom scored right."
        if curve.unit == "episode":
            remedy = "Raise the step limit. If episodes always run to it, as in Pendulum, --skip truncation."
        detail = f"that is {curve.in_words(start)}; the limit is {percent(settings.max_share)}"
        yield one(Kind.VIOLATION, message, curve_finding(judged, curve, start, len(curve), detail, remedy))
    yield holds(message)
