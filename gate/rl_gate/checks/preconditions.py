"""Why a kind of check has nothing to say about a run."""

from rl_gate.checks.outcome import NO_SAMPLES, UNGROUPED, Outcome, no_data, not_applicable
from rl_gate.evidence.candidate import Candidate


def without_success(judged: Candidate) -> Outcome | None:
    if not judged.run.header.has_success and judged.run.success_threshold is None:
        return not_applicable("the run has no notion of success", "Give --success-threshold.")
    if not judged.scored.size:
        return NO_SAMPLES
    if not judged.scored.has_success:
        remedy = "Give --success-threshold X to count a reward of X or more as a success, or record success."
        return no_data("success is null on every sample", remedy)
    return None


def without_groups(judged: Candidate) -> Outcome | None:
    """Why rewards within a group say nothing about this run, if so."""
    if not judged.scored.size:
        return NO_SAMPLES
    if not judged.scored.grouped:
        return UNGROUPED
    if judged.run.header.estimator == "other" and judged.training.group_sizes.max() == 1:
        return not_applicable("groups of one, with another estimator", "Do not require this check.")
    return None
