"""A policy that lost what it had learned."""

import math
from itertools import pairwise

import numpy as np
from pydantic import Field

from rl_gate.checks.declaration import Need, check
from rl_gate.checks.findings import (
    curve_finding,
)
from rl_gate.checks.outcome import (
    NO_SAMPLES,
    Kind,
    Outcomes,
    holds,
    no_data,
    one,
    percent,
)
from rl_gate.checks.settings import Settings, Share, Threshold
from rl_gate.evidence.candidate import Candidate
from rl_gate.evidence.cohort import MIN_EPISODES, MIN_WINDOW_ROUNDS, varies
from rl_gate.evidence.series import Curve

_LONGER = "Train for longer, or do not require this check."


class NoCollapseSettings(Settings):
    max_loss_share: Share = Field(default=0.5, description="The share of the way from best to floor that may be lost.")
    standard_errors: Threshold = Field(default=4.0, description="The loss must also exceed this many standard errors.")


@check(
    "no-collapse",
    family="health",
    order=140,
    level="block",
    needs=Need.ROUNDS,
    settings=NoCollapseSettings,
    question="Did the run keep what it learned?",
    rule="Fails if reward or success in the last window has lost too much of the way from the best window to the "
    "floor (the 1st percentile of groups or episodes), by more than noise explains.",
)
def no_collapse(judged: Candidate, settings: NoCollapseSettings) -> Outcomes:
    reward = judged.curve("reward")
    if reward is None or not judged.scored.size:
        yield NO_SAMPLES
        return
    if len(reward.window_starts) < 2:
        needs = f"{MIN_EPISODES} episodes" if reward.unit == "episode" else f"{2 * MIN_WINDOW_ROUNDS} rounds"
        yield no_data(f"the run is too short: it needs {needs}", _LONGER)
        return
    for name in ("reward", "success"):
        if (curve := judged.curve(name)) and len(curve.window_starts) > 1:
            yield from _collapse(judged, name, curve, settings)
    yield holds("no collapse was found")


def _collapse(judged: Candidate, name: str, curve: Curve, settings: NoCollapseSettings) -> Outcomes:
    *earlier, last = pairwise([*curve.window_starts, len(curve)])
    best = max(earlier, key=lambda window: float(curve.values[slice(*window)].mean()))
    high, low = curve.values[slice(*best)], curve.values[slice(*last)]
    loss = float(high.mean() - low.mean())
    error = math.sqrt(sum(float(side.var(ddof=1)) / len(side) for side in (high, low)))
    if not (loss > settings.standard_errors * error and varies(low.mean(), high.mean())):
        return
    floor = float(np.percentile(curve.values, 1))
    if loss > settings.max_loss_share * (high.mean() - floor):
        message = (
            f"{name} fell from {high.mean():.4g} in {curve.in_words(*best)} to {low.mean():.4g} in "
            f"{curve.in_words(*last)}: over {percent(settings.max_loss_share)} of the way to the floor of {floor:.4g}"
        )
        remedy = f"The policy collapsed, or the grader broke. Promote a checkpoint from {curve.in_words(*best)}."
        yield one(
            Kind.VIOLATION, f"{name} collapsed", curve_finding(judged, curve, last[0], len(curve), message, remedy)
        )
