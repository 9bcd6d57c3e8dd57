"""A run that never solved a task."""

from rl_gate.checks.declaration import Need, check
from rl_gate.checks.domains import MAY_FALL, groups_to_expect_a_success, too_few_groups
from rl_gate.checks.findings import with_extremes, without_success
from rl_gate.checks.outcome import Kind, Outcomes, holds, one
from rl_gate.checks.settings import Settings
from rl_gate.evidence.candidate import Candidate


@check(
    "any-success",
    family="signal",
    order=90,
    level="required",
    needs=Need.SAMPLES,
    by_domain=True,
    on_scores=True,
    question="Did any sample succeed?",
    risk="The grader rejects every answer, while a format reward still varies.",
    rule="Fails if no sample succeeded. A domain with too few groups to expect a success only warns.",
    remedy="Try the grader on a right answer. If no success is expected yet, give `--skip any-success`.",
)
def any_success(judged: Candidate, _: Settings) -> Outcomes:
    if reason := without_success(judged):
        yield reason
        return
    scored = judged.scored
    if successes := int(scored.group_successes.sum()):
        yield holds(f"{successes:,} of {scored.size:,} samples succeeded")
        return
    message = f"none of {scored.size:,} samples succeeded; the highest reward is {scored.samples['reward'].max():.6g}"
    kind, remedy = Kind.VIOLATION, "If none is expected yet, --skip any-success." if judged.domain is None else MAY_FALL
    if too_few_groups(judged):
        kind, remedy = Kind.WARNING, f"A hard domain can go {groups_to_expect_a_success(judged)} groups without one."
    finding = judged.finding(message, f"Check that the grader accepts a right answer. {remedy}")
    yield one(kind, "no sample succeeded", with_extremes(finding, judged, "reward", highest=True))
