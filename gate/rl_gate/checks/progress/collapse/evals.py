"""Falls in evals."""

from collections.abc import Iterator

import numpy as np

from rl_gate.checks.findings import in_evals
from rl_gate.checks.objective import in_words
from rl_gate.checks.outcome import Kind, Outcomes, one
from rl_gate.checks.progress.watched import (
    Found,
    InEvals,
    eval_series,
    fall_in_words,
    had_collapsed_at,
    own_evals_score_nothing,
    part_of,
    series_of,
)
from rl_gate.checks.settings import Settings
from rl_gate.evidence.candidate import Candidate
from rl_gate.statistics.falls import Fall, Limits
from rl_gate.statistics.lost_tasks import lost_tasks
from rl_gate.statistics.thresholds import (
    MIN_UNITS,
    SMALLEST_LOSS,
)


def distinct_evals(judged: Candidate, names: list[str]) -> list[InEvals]:
    """Success often only repeats the reward."""
    found: dict[tuple[int | None, bytes, bytes], InEvals] = {}
    for each in (each for name in names for own in judged.with_islands for each in eval_series(own, name)):
        curve = each.evals.series.curve
        found.setdefault((each.own.slice.island, curve.positions.tobytes(), curve.values.tobytes()), each)
    return list(found.values())


def falls_in_evals(
    judged: Candidate, family: list[InEvals], share: float, settings: Settings, *, has_rounds: bool
) -> Iterator[Found]:
    """Evals only bound where a fall began, so their findings name no rounds where training shows it."""
    fallen, limits = set(), Limits(share, family=judged.family).among(len(family))
    for name, own, evals, what in family:
        is_own = evals.version == judged.version
        advice = "" if is_own else f"If it has recovered since, evaluate version {judged.version}."
        if fall := evals.fall(limits):
            kind, summary, limit = Kind.VIOLATION, f"{what} collapsed", limits.share
        elif (fall := evals.below_the_first(limits)) and -fall.change.value >= _gained_before(judged, name, fall):
            kind = Kind.VIOLATION if is_own else Kind.UNDECIDED
            summary, limit = f"{what} is below where it began", SMALLEST_LOSS
        elif judged.domain is None and (fall := evals.likely_fall(limits)):
            kind, summary, limit = settings.warning_sign, f"{what} fell", limits.share
            advice = "This may be noise: evaluate more often, and on more tasks."
        else:
            continue
        if (own is not judged and name in fallen) or (not is_own and had_collapsed_at(judged, name, evals.version)):
            continue  # It was said of all islands; or training saw that crash too, and tells whether it lasted.
        fallen |= {name} if own is judged else set()
        last_good = int(fall.curve.versions[fall.began - 1])
        since = [each.number for each in judged.rounds if each.version is not None and each.version >= last_good]
        message = fall_in_words(own, what, fall, limit)
        rounds = (min(since), max(since)) if since and has_rounds else None
        finding = judged.finding(message, advice, int(fall.curve.positions[-1]), rounds)
        finding = in_evals(finding, judged, name, (last_good, int(fall.curve.versions[-1])))
        yield Found(kind, summary, finding.model_copy(update={"part": part_of(name)}), last_good)


def _gained_before(judged: Candidate, name: str, fall: Fall) -> float:
    """A first eval that came after some training is not where the run began."""
    curve = judged.curve(name)
    series = series_of(judged, name, curve and curve.where(curve.versions < fall.curve.versions[0]))
    if series is None:
        return 0.0
    return float(series.mean(len(series) - series.window, len(series)) - series.mean(0, series.window))


def falls_of_an_only_eval(judged: Candidate, names: list[str], family: list[InEvals]) -> Iterator[Found]:
    """An eval with no earlier one can only be held up against training."""
    compared = {each.evals.scored[-1][0] for each in family if each.evals.scored}
    alone = [each for each in judged.evals if each.version == judged.version and each not in compared]
    for name in names if alone else ():
        if (scores := alone[-1].scores(name)) and own_evals_score_nothing(judged, name):
            message = (
                f"eval {in_words(name)} is {scores.mean:.4g} at version {judged.version}, far below training, "
                "and no earlier eval has these tasks"
            )
            advice = "If these tasks were always too hard, evaluate the first version on them too."
            finding = judged.finding(message, advice, alone[-1].position).model_copy(update={"part": part_of(name)})
            yield Found(Kind.VIOLATION, f"eval {in_words(name)} collapsed", finding, alone[-1].version - 1)
            return


def tasks_were_lost(judged: Candidate, settings: Settings) -> Outcomes:
    """Where no domain is recorded, or each has a task or two, the loss of one shows only as a crowd of lost tasks."""
    for first, *_, last in (own.evals for own in judged.eval_sets() if judged.domain is None and len(own.evals) > 1):
        domains = len(np.unique(last.cohort.of_groups("domain")))
        if last.version != judged.version or 1 < domains <= len(last.cohort.group_starts) / MIN_UNITS:
            continue
        if found := lost_tasks(first, last, "success" if first.scores("success") else "reward"):
            message = (
                f"{found.lost:,} of {found.of:,} eval tasks were solved repeatedly at version {first.version}, and "
                f"never at version {last.version}; chance explains about {found.by_chance:.0f}"
            )
            remedy = (
                "`rl-gate tasks` lists them. If they are one kind of task, record a domain for that kind, "
                "and each domain is judged on its own."
            )
            kind = settings.warning_sign if len(judged.domains) > 1 else Kind.WARNING
            yield one(kind, "the eval lost many tasks", judged.finding(message, remedy, last.position))
