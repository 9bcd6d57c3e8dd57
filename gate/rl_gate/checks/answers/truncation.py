"""Answers that are cut off at the length limit."""

from dataclasses import replace

import numpy as np
from pydantic import Field

from rl_gate.checks.declaration import Need, check
from rl_gate.checks.domains import is_sure, share_in
from rl_gate.checks.findings import curve_finding, saying_when, with_extremes
from rl_gate.checks.outcome import Kind, Outcomes, holds, no_data, not_applicable, one
from rl_gate.checks.progress.watched import span_of
from rl_gate.checks.settings import Settings, Share
from rl_gate.evidence.candidate import Candidate
from rl_gate.evidence.series import Curve
from rl_gate.statistics.estimates import percent
from rl_gate.statistics.falls import Fall, Limits, fall_at_the_end, onset_in
from rl_gate.statistics.mix import at_one_mix
from rl_gate.statistics.series import Series

# Healthy runs end with up to about 18% truncated.
_STEEP_SHARE, _STEEP_RISE = 0.2, 3
# A share that hovers around its limit has not risen over it.
_SMALLEST_RISE = 0.1


class TruncationSettings(Settings):
    max_share: Share = Field(default=0.5, description="The share of the last window that may be truncated.")


@check(
    "truncation",
    family="health",
    order=210,
    level="block",
    needs=Need.ROUNDS,
    by_domain=True,
    settings=TruncationSettings,
    question="Do completions fit the length limit?",
    risk="Answers grow until they are cut off, and are then scored as wrong.",
    rule="Fails if the truncated share clearly rose from within `max_share` to over it. Any other share over the "
    "limit, such as one that was over it from the start, is a warning sign. A share under the limit warns if it is "
    "over 20% and has tripled. It does not apply to a simulator's episodes, which have no completion.",
    remedy="Raise the length limit, or check the stop token. If answers are meant to fill the limit, raise "
    "`max_share`.",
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
    limit, start = settings.max_share, curve.last_window_start
    if rise := _rise(judged, curve, limit):
        start = int(curve.rounds.searchsorted(rise.curve.rounds[rise.began])) if curve.unit == "group" else rise.began
    late, early, where = curve[start:], curve[: len(curve) - curve.last_window_start].mean, curve.in_words(start)
    total = int(late.sizes.sum())
    cut = share_in(judged, late.mean, total, total if curve.unit == "round" else len(late))
    # A log does not say how many samples a share is of.
    least = cut.value if curve.unit == "round" else cut.low
    summary = f"{percent(cut.value)} of {'the last window' if start == curve.last_window_start else where} is truncated"
    message = f"that is {where}" if curve.unit == "round" else f"that is {cut.evidence} samples in {where}"
    if rise:
        kind = Kind.VIOLATION
        at_one = "" if curve.domains is None else ", at one mix of domains,"
        message += f"; the share of whole answers{at_one} changed by {rise.change}; the limit is {percent(limit)}"
    elif not least <= limit:
        kind, message = settings.warning_sign, f"{message}; the limit is {percent(limit)}"
        start = min(start, onset_in(curve, curve.values - limit))
    elif curve.is_long_enough and least > max(_STEEP_SHARE, _STEEP_RISE * early):
        kind, message = Kind.WARNING, f"{message}, up from {percent(early)} at the start"
        start = min(start, onset_in(curve, curve.values - (early + cut.value) / 2))
    else:
        yield holds(summary)
        return
    remedy = (
        "Raise the length limit, or check the stop token: a cut-off answer is seldom scored right. "
        "If answers are meant to fill the limit, raise max_share in [checks.truncation]."
    )
    finding = curve_finding(judged, curve, start, len(curve), message, remedy)
    yield one(kind, summary, with_extremes(saying_when(finding), judged, "truncated", highest=True))


def _rise(judged: Candidate, curve: Curve, limit: float) -> Fall | None:
    """A fall in the share of whole answers, from within the limit to beyond it.

    A public run whose answers mostly filled the limit from the start, and then all did, learned its task.
    """
    if not np.isfinite(curve.values).all() or not (
        whole := Series.of(at_one_mix(replace(curve, values=1 - curve.values)), 0.0, span_of(judged))
    ):
        return None
    fall = fall_at_the_end(whole, _SMALLEST_RISE, Limits().among(judged.family).errors, across=1 - limit)
    return fall if fall and is_sure(judged, whole, fall) else None
