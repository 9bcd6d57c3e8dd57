"""Warning signs that training went wrong on the way, although the run may end well."""

import numpy as np
from pydantic import Field

from rl_gate.checks.declaration import Need, check
from rl_gate.checks.findings import curve_finding, sample_finding
from rl_gate.checks.objective import in_words
from rl_gate.checks.outcome import NO_SAMPLES, Kind, Outcomes, each, holds, no_data, one
from rl_gate.checks.progress.watched import pass_fail_parts, training_series
from rl_gate.checks.settings import Settings, Threshold
from rl_gate.evidence.candidate import Candidate
from rl_gate.evidence.series import Curve
from rl_gate.evidence.table import PART
from rl_gate.statistics.falls import Limits, final_fall, onset, passing_fall
from rl_gate.statistics.thresholds import CRASH_SHARE
from rl_gate_tape.text import plural

# A rise from next to nothing is many times over, and means nothing.
_SMALLEST_ENTROPY_RISE = 0.2
_ABSURD_LOSS, _ABSURD_ADVANTAGE = 1e4, 100


class StableSettings(Settings):
    max_entropy_rise: Threshold = Field(default=5.0, description="How many times over entropy may rise.")
    may_fall: list[str] = Field(default=[], description="Reward parts with no weight that may fall.")


@check(
    "stable",
    order=270,
    release="block",
    needs=Need.ROUNDS,
    settings=StableSettings,
    on_scores=True,
    question="Did training stay on the rails?",
    risk="Training blew up on the way, although the run may end well.",
    rule="Gradient spikes and falling entropy are normal. It flags:\n"
    "- a crash of reward or success in mid-run;\n"
    "- entropy that ends over `max_entropy_rise` times its start, and more than 0.2 above it;\n"
    "- a loss over 10,000 times its usual size: the largest of its median, 1, and a simulator's largest return "
    "squared;\n"
    "- an advantage over 100, and over 100 times the range of the rewards;\n"
    "- the collapse of a pass-or-fail part that has no weight in the reward.",
    remedy="Find what happened in the rounds that the finding names. Lower the learning rate, and resume from before "
    "them.",
)
def stable(judged: Candidate, settings: StableSettings) -> Outcomes:
    reward = judged.performance("reward")
    if reward is None:
        yield NO_SAMPLES
        return
    found = [*_crashes(judged), *_watched_parts(judged, settings), *_absurd_advantages(judged)]
    for own in judged.islands:
        found += _entropy(judged, own.curve("entropy"), settings)
        found += _absurd_losses(judged, own.curve("loss"), reward)
    if found:
        yield from found
    elif reward.is_long_enough:
        yield holds("no sign of instability was found")
    else:
        yield no_data("the run is too short to show a crash", "Train for longer.")


def _crashes(judged: Candidate) -> Outcomes:
    remedy = 'Find what happened there. If it is understood and blocks, set level = "warn" in [checks.stable].'
    family = training_series(judged.with_islands, ["reward", "success"])
    limits = Limits(CRASH_SHARE).among(len(family))
    for watched in family:
        fall = passing_fall(watched.series, limits)
        if fall and (fall.is_total or judged.run.header.sampling != "adaptive"):
            yield one(Kind.VIOLATION, "the run crashed partway", watched.finding(fall, limits, remedy))
            return


def _watched_parts(judged: Candidate, settings: StableSettings) -> Outcomes:
    names = [name for name in pass_fail_parts(judged, 0) if name.removeprefix(PART) not in settings.may_fall]
    remedy = (
        "The reward may be gamed: read some late answers. If this part may fall, add it to may_fall in [checks.stable]."
    )
    family = training_series([judged], names)
    limits = Limits().among(len(family))
    for watched in family:
        if fall := final_fall(watched.series, limits):
            summary = f"{in_words(watched.name)}, which has no weight, collapsed"
            yield one(Kind.VIOLATION, summary, watched.finding(fall, limits, remedy))


def _entropy(judged: Candidate, curve: Curve | None, settings: StableSettings) -> Outcomes:
    if curve is None or not curve.is_long_enough:
        return
    start = curve.last_window_start
    first, last = float(np.median(curve.values[: len(curve) - start])), curve[start:].mean
    if first > 0 and last > max(settings.max_entropy_rise * first, first + _SMALLEST_ENTROPY_RISE):
        began = onset(curve.values - 2 * first)
        message = f"entropy rose from {first:.3g} at the start to {last:.3g} in {curve.in_words(start)}"
        remedy = "The policy is turning to noise. Lower the learning rate or the entropy bonus, and resume from before."
        yield one(Kind.VIOLATION, "entropy exploded", curve_finding(judged, curve, began, len(curve), message, remedy))


def _absurd_losses(judged: Candidate, curve: Curve | None, reward: Curve) -> Outcomes:
    if curve is None:
        return
    sizes = np.where(np.isfinite(curve.values), np.abs(curve.values), 0)
    # A critic's loss is in returns squared.
    usual = max(float(np.median(sizes)), 1, float(np.abs(reward.values).max()) ** 2 if reward.unit != "group" else 0)
    points = np.flatnonzero(sizes > _ABSURD_LOSS * usual)
    remedy = "Look for an overflow in the KL term or the importance ratio, and resume from before this round."
    yield from each(
        Kind.VIOLATION,
        f"the loss was absurd in {plural(len(points), 'round')}",
        points,
        lambda at: curve_finding(
            judged, curve, at, at + 1, f"{curve.in_words(at, at + 1)} has a loss of {curve.values[at]:.3g}", remedy
        ),
    )


def _absurd_advantages(judged: Candidate) -> Outcomes:
    samples = judged.scored.samples
    if "advantage" not in samples:
        return
    sizes = np.abs(samples["advantage"])
    rows = np.flatnonzero((sizes > _ABSURD_ADVANTAGE) & (sizes < np.inf) & samples["trained"])
    if len(rows):
        # Advantages that are not normalised are as large as the rewards.
        rows = rows[sizes[rows] > _ABSURD_ADVANTAGE * np.ptp(samples["reward"])]
    remedy = "A group's deviation was next to 0 where it divides. Raise the epsilon, or clip the advantages."
    yield from each(
        Kind.VIOLATION,
        f"{plural(len(rows), 'advantage is', 'advantages are')} absurd",
        rows,
        lambda row: sample_finding(judged, samples, row, f"its advantage is {samples['advantage'][row]:.4g}", remedy),
        samples["position"][rows],
    )
