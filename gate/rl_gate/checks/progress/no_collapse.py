"""A version that has lost much of what its run had reached."""

from dataclasses import replace

from pydantic import Field

from rl_gate.checks.declaration import Need, Role, check
from rl_gate.checks.domains import MAY_FALL
from rl_gate.checks.logs.signal import parts_gone_dead
from rl_gate.checks.objective import objective_of
from rl_gate.checks.outcome import GO_BACK, NO_SAMPLES, Kind, Outcome, Outcomes, holds, no_data
from rl_gate.checks.progress.collapse.domains import (
    falls_by_the_next_eval,
    falls_in_the_plain_total,
    falls_together,
)
from rl_gate.checks.progress.collapse.evals import (
    distinct_evals,
    falls_in_evals,
    falls_of_an_only_eval,
    tasks_were_lost,
)
from rl_gate.checks.progress.collapse.training import falls_in_training, likely_falls
from rl_gate.checks.progress.watched import (
    Found,
    part_of,
    pass_fail_parts,
    training_series,
)
from rl_gate.checks.settings import Settings, Share, Threshold
from rl_gate.evidence.averages import OTHER_SCORES, other_scores
from rl_gate.evidence.candidate import Candidate
from rl_gate.evidence.table import PART
from rl_gate.statistics.falls import Limits
from rl_gate.statistics.thresholds import (
    MAX_LOSS_SHARE,
    STANDARD_ERRORS,
    WINDOWS,
)


class NoCollapseSettings(Settings):
    max_loss_share: Share = Field(default=MAX_LOSS_SHARE, description="Losing this share of the best is a collapse.")
    standard_errors: Threshold = Field(default=STANDARD_ERRORS, description="A fall in training must exceed this many.")
    may_fall: list[str] = Field(default=[], description="Reward parts that may fall.")


def _while_training(judged: Candidate, settings: NoCollapseSettings) -> Outcomes:
    """Only a warning: a test that is repeated raises false alarms, and a run can recover."""
    return (replace(each, kind=Kind.WARNING) for each in _falls(judged, settings))


@check(
    "no-collapse",
    order=140,
    level="block",
    role=Role.COLLAPSE,
    needs=Need.ROUNDS | Need.EVALS,
    settings=NoCollapseSettings,
    live=_while_training,
    by_domain=True,
    on_scores=True,
    question="Did the judged version keep what the run had learned?",
    risk="The model learned, and then lost it. Or one reward swamped another.",
    rule="Fails if the judged version has lost `max_loss_share` or more of the run's best score, beyond noise, or if "
    "its eval is clearly below the first. It watches reward, success, the objective and each pass-or-fail part that "
    "adds to the reward, in training and in each eval set, on each island. It also fails if more domains fell than "
    "chance explains.\n"
    "A fall in training is only undecided if the version's evals held or sampling is adaptive, unless the score fell "
    "to next to nothing. A fall that few points or slow swings leave in doubt, or one that came with new domains, "
    "is a warning sign. In a run with no domains, an eval that lost far more tasks than chance explains warns.",
    remedy="Promote the checkpoint that the finding names, or ask `rl-gate checkpoints`. If a part may fall, list it "
    "in `may_fall`.",
)
def no_collapse(judged: Candidate, settings: NoCollapseSettings) -> Outcomes:
    reward = judged.performance("reward")
    if found := list(_falls(judged, settings)) or list(tasks_were_lost(judged, settings)):
        yield from found
    elif reward is None:
        yield NO_SAMPLES
    elif len(reward.round_starts if reward.unit == "group" else reward) >= WINDOWS:
        yield holds("no collapse was found")
    elif len({each.version for each in judged.evals}) > 1 and judged.evals[-1].version == judged.version:
        yield holds("no collapse was found in the evals; training is too short to show one")
    else:
        needs = f"{WINDOWS} {'episodes' if reward.unit == 'episode' else 'rounds'}"
        yield no_data(
            f"the run is too short: it needs {needs}", "Train for longer, or evaluate at the start and the end."
        )


def _falls(judged: Candidate, settings: NoCollapseSettings) -> Outcomes:
    objective = objective_of(settings.terms, judged)
    chosen = [objective] if objective.startswith(PART) else []
    parts = dict.fromkeys([*pass_fail_parts(judged, 1), *parts_gone_dead(judged), *chosen])
    names = ["reward", "success", *(name for name in parts if part_of(name) not in settings.may_fall)]
    limits = Limits(settings.max_loss_share, settings.standard_errors, judged.family)
    evals = distinct_evals(judged, names)
    trained = training_series(judged.with_islands, names)
    in_training = [] if judged.repeats_training else list(falls_in_training(judged, trained, limits))
    has_fallen = bool(in_training)
    if not any(each.kind is Kind.VIOLATION for each in in_training):
        in_training += falls_in_the_plain_total(judged, names, limits, settings)
    falls = [
        *in_training,
        *falls_in_evals(judged, evals, limits.share, settings, has_rounds=not in_training),
        *falls_of_an_only_eval(judged, names, evals),
        *falls_by_the_next_eval(judged, names, limits),
    ]
    if not any(each.kind is Kind.VIOLATION for each in falls):
        falls += falls_together(judged, names, limits, in_training=not has_fallen)
    falls += _falls_of_other_scores(judged, limits, settings, in_training=not has_fallen)
    falls = falls or list(likely_falls(judged, trained, limits, settings))
    # One checkpoint has to come before every fall.
    way_back = _way_back(judged, min(each.last_good for each in falls)) if falls else ""
    for kind, summary, finding, _, domains in falls:
        allow = "If this part may fall, add it to may_fall in [checks.no-collapse]." if finding.part else ""
        allow = allow if (judged.domain is None and not domains) or finding.part else MAY_FALL
        remedy = " ".join(filter(None, [way_back, finding.remedy, allow]))
        yield Outcome(kind, summary, [finding.model_copy(update={"remedy": remedy})], 1, domains=domains)


def _falls_of_other_scores(judged: Candidate, limits: Limits, settings: Settings, *, in_training: bool) -> list[Found]:
    """They are tested apart, so that they make no other test milder."""
    names = other_scores(judged.slice.series)
    falls = [
        *falls_in_training(judged, training_series([judged], names if in_training else []), limits),
        *falls_in_evals(judged, distinct_evals(judged, names), limits.share, settings, has_rounds=True),
    ]
    return [
        each._replace(
            finding=each.finding.model_copy(update={"remedy": f"{each.finding.remedy} {OTHER_SCORES}".strip()})
        )
        for each in falls
    ]


def _way_back(judged: Candidate, last_good: int) -> str:
    if judged.run.averages:
        return f"Use a checkpoint from about step {last_good}, if one was kept. Or find the cause, and train again."
    places = judged.run.checkpoint_paths
    earlier = [mark for mark in judged.run.checkpoints if mark.event.policy_version <= last_good]
    usable = [mark for mark in earlier if mark.event.path is None or places[mark.position]]
    if earlier and not usable:
        return "Later saves overwrote the checkpoints from before the fall. Judge a copy, or train again."
    if not usable:
        return "The tape records no checkpoint from before the fall. Find its cause, and train again."
    return GO_BACK
