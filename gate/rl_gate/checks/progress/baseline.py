"""Whether the run beats another."""

from dataclasses import replace
from typing import Annotated, Any

from pydantic import Field

from rl_gate.checks.declaration import Need, Remembered, Role, check
from rl_gate.checks.gains import compare_evals, eval_is_outdated
from rl_gate.checks.outcome import Kind, Outcome, Outcomes, not_applicable, one
from rl_gate.checks.settings import Settings
from rl_gate.evidence.candidate import Candidate

_UNTIL_WON = "It counts until this version beats a run that is named with --baseline, or the check is waived."


class BaselineSettings(Settings):
    margin: Annotated[float, Field(gt=0)] | None = Field(
        default=None, description='"Not worse by more than this"; without it, "better".', examples=[0.05]
    )


def _lost_or_won(judged: Candidate, settings: BaselineSettings) -> Outcomes:
    if judged.baseline is not None:
        outcome = compared(judged, settings)
        against = f"against {judged.baseline.candidate.name}, "
        yield replace(outcome, summary=against + outcome.summary) if outcome.kind is Kind.VIOLATION else outcome


@check(
    "baseline",
    family="health",
    order=250,
    level="required",
    needs=Need.EVALS,
    settings=BaselineSettings,
    claim="held up against its baseline",
    remembered=Remembered(_lost_or_won, _UNTIL_WON),
    role=Role.BASELINE,
    question="Does the run beat the baseline?",
    risk="The new model is worse than the one that it would replace.",
    rule="With `--baseline`, it pairs the tasks of the two runs' last evals. This run must be clearly better, or with "
    "a `margin`, not worse by more than that. It fails if it is clearly worse, in all or in any domain. It is "
    "inconclusive if the baseline's record or scoring is broken, if an eval has unscored samples or is of an earlier "
    "version, or if the two rewards are made of different parts.",
    remedy="Evaluate both on more tasks, set a `margin`, or keep the old model.",
)
def baseline(judged: Candidate, settings: BaselineSettings) -> Outcomes:
    yield compared(judged, settings)


def compared(judged: Candidate, settings: Any) -> Outcome:
    """With the baseline that is given now."""
    if judged.baseline is None:
        return not_applicable("no --baseline was given", "Give --baseline, with the run to beat.")
    if failed := judged.baseline.failed_checks:
        message = f"the baseline's own {', '.join(failed)} did not pass"
        return one(Kind.UNDECIDED, message, judged.finding(message, "Judge the baseline on its own to see why."))
    if judged.evals and judged.evals[-1].version != judged.version:
        message = f"the last eval ran on version {judged.evals[-1].version}, not on {judged.version}"
        finding = judged.finding(message, "Evaluate the version that is being judged.", judged.evals[-1].position)
        return one(Kind.UNDECIDED, message, finding)
    other = judged.baseline.candidate
    if other.evals and eval_is_outdated(other):
        message = f"the baseline's last eval, of version {other.evals[-1].version}, does not show where it ended"
        return one(
            Kind.UNDECIDED, message, judged.finding(message, f"Evaluate version {other.version} of the baseline.")
        )
    is_earlier = other.evals and other.evals[-1].version != other.version
    name = f"version {other.evals[-1].version} of the baseline" if is_earlier else "the baseline"
    outcome = compare_evals(other, judged, settings.terms, settings.margin, (name, "this run"))[0]
    if outcome.kind is not Kind.VIOLATION or judged.version is None:
        return outcome
    # A loss is in the last eval, and the charts of training show nothing of it.
    in_the_eval = {"versions": (judged.version, judged.version)}
    return replace(outcome, findings=[each.model_copy(update=in_the_eval) for each in outcome.findings])
