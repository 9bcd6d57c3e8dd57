"""A constant reward is no signal."""

from rl_gate.checks.declaration import Need, check
from rl_gate.checks.domains import MAY_FALL, is_solved, share_in, too_few_groups
from rl_gate.checks.findings import with_extremes
from rl_gate.checks.logs.signal import means_vary
from rl_gate.checks.outcome import NO_SAMPLES, Kind, Outcomes, holds, one
from rl_gate.checks.settings import Settings
from rl_gate.evidence.candidate import Candidate
from rl_gate.evidence.cohort import varies
from rl_gate.statistics.thresholds import HALF


@check(
    "reward-varies",
    family="signal",
    order=80,
    level="required",
    needs=Need.SAMPLES | Need.AVERAGES,
    by_domain=True,
    on_scores=True,
    question="Does the reward vary at all?",
    risk="The grader gives every answer the same reward, so nothing can be learned.",
    rule="Fails if the rewards do not vary. A domain is exempt if it has too few groups to expect a success, or if it "
    "is all solved and its eval is not clearly under half.",
    remedy="Check that the grader sees the model's answer, and that the tasks are not all too hard or easy.",
)
def reward_varies(judged: Candidate, _: Settings) -> Outcomes:
    if judged.domain is not None and (judged.scored.group_varies.any() or too_few_groups(judged)):
        return
    if is_solved(judged) and not _fails_its_eval(judged):
        return
    if judged.run.averages:
        yield from means_vary(judged)
        return
    if not judged.scored.size:
        yield NO_SAMPLES
        return
    rewards = judged.scored.samples["reward"]
    lowest, highest = float(rewards.min()), float(rewards.max())
    if varies(lowest, highest):
        yield holds(f"rewards range from {lowest:.4g} to {highest:.4g}")
        return
    remedy = "Check that the grader runs and sees the model's answer, and that the tasks are not all too hard or easy."
    if judged.domain is not None:
        remedy += f" {MAY_FALL}" if judged.scored.has_success else " If they are all solved, record success."
    yield one(
        Kind.VIOLATION,
        "the reward never varies",
        with_extremes(
            judged.finding(f"all {len(rewards):,} rewards are {lowest:.6g}", remedy), judged, "reward", highest=True
        ),
    )


def _fails_its_eval(own: Candidate) -> bool:
    """A grader that pays for every answer makes a domain look solved."""
    scores = own.evals[-1].scores("success") if own.evals else None
    return scores is not None and share_in(own, scores.mean, len(scores.values), len(scores.values)).high < HALF
