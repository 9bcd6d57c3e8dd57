"""What a domain scored, and how much of it must be seen before its silence means anything."""

import math
from typing import NamedTuple

import numpy as np

from rl_gate.checks.objective import in_words, objective_of
from rl_gate.checks.settings import DomainTerms, Terms
from rl_gate.evidence.averages import eval_of
from rl_gate.evidence.candidate import Candidate
from rl_gate.evidence.cohort import is_scored, varies
from rl_gate.evidence.run import Evidence
from rl_gate.evidence.table import Array
from rl_gate.statistics.estimates import Estimate, share
from rl_gate.statistics.falls import Fall
from rl_gate.statistics.mix import rests_on_enough_groups
from rl_gate.statistics.series import Series
from rl_gate.statistics.thresholds import ANY_DOMAIN, HALF, HARD_DOMAIN, MIN_UNITS, NEXT_TO_NOTHING

MAY_FALL = "If a domain is meant to score so, set may_fall = true in its [domains] table."


class Standing(NamedTuple):
    """A score at the start and the end: for each eval task, or else each group, episode or logged step."""

    what: str
    before: Array | None
    after: Array | None
    is_current: bool  # whether `after` is of the judged version
    position: int
    at_worst: Array | None = None  # `after` with an eval's unscored samples as failures, if it has any


def standing_of(own: Candidate, terms: Terms) -> Standing | None:
    """In the policy's objective, or else success, or else reward: the first that the domain records."""
    floor = terms.domains.get(own.domain or "", DomainTerms()).min
    names = [objective_of(terms, own)] if terms.objective else ["success"] if 0 <= (floor or 0) <= 1 else []
    for name in (*names, "reward"):
        evals = _in_logged_evals(own, name) if own.run.averages else _in_evals(own, name)
        if found := evals if evals and evals.is_current else _in_training(own, name) or evals:
            return found
    return None


def _in_evals(own: Candidate, name: str) -> Standing | None:
    if not (scored := [each for each in own.evals if each.scores(name)]):
        return None
    first, last = scored[0].version, scored[-1].version
    what, is_current = f"eval {in_words(name)}", last == own.version
    early, late = ([it for each in scored if each.version == at and (it := each.scores(name))] for at in (first, last))
    before, after = (np.concatenate([each.values for each in side]) for side in (early, late))
    if not is_current and first == last:
        return Standing(what, before, None, False, scored[-1].position)
    if not is_current:
        return Standing(f"{what} until version {last}", before, after, False, scored[-1].position)
    has_gaps = any(not is_scored(each.cohort.samples).all() for each in scored if each.version == last)
    at_worst = np.concatenate([each.at_worst for each in late]) if has_gaps else None
    return Standing(what, None if first == last else before, after, True, scored[-1].position, at_worst)


def _in_logged_evals(own: Candidate, name: str) -> Standing | None:
    if (curve := own.curve(eval_of(name))) is None:
        return None
    before, is_current = curve.values[:1] if len(curve) > 1 else None, _is_late(own, int(curve.rounds[-1]))
    what = "eval" if name == "reward" else f"eval {in_words(name)}"
    return Standing(what, before, curve.values[-1:], is_current, int(curve.positions[-1]))


def _in_training(own: Candidate, name: str) -> Standing | None:
    if (curve := own.performance(name)) is None:
        return None
    start = curve.last_window_start if curve.is_long_enough else len(curve) // 2
    before, is_current = curve.values[: len(curve) - start] if start else None, _is_late(own, int(curve.rounds[-1]))
    what = f"training {in_words(name)}{'' if is_current else f' until round {curve.rounds[-1]}'}"
    return Standing(what, before, curve.values[start:], is_current, int(curve.positions[start]))


def _is_late(own: Candidate, number: int) -> bool:
    """Whether a round is in the last window of the whole run."""
    whole = own.whole.performance("reward")
    return whole is None or bool(number >= whole.rounds[whole.last_window_start])


def share_in(judged: Candidate, value: float, samples: int, groups: int) -> Estimate:
    """A run's samples are all counted. A domain's are a draw of whole groups, and one of many that are looked at."""
    counted = share(value * samples, samples, of=samples)
    if judged.domain is None:
        return counted
    return share(value * groups, groups, ANY_DOMAIN / judged.family).resting_on(counted.evidence)


def is_sure(judged: Candidate, series: Series, fall: Fall) -> bool:
    """Whether a fall that a series shows can be trusted of this slice."""
    curve = series.groups or series.curve
    if judged.domain is None:
        return True
    return rests_on_enough_groups(curve, fall, ANY_DOMAIN / judged.family)


def groups_to_expect_a_success(own: Candidate) -> int:
    """So many that even a hard domain has one."""
    return math.ceil(math.log(ANY_DOMAIN / own.family) / math.log1p(-HARD_DOMAIN))


def too_few_groups(own: Candidate) -> bool:
    """Whether this is a domain in which no success, and so no reward that varies, can be chance."""
    if own.domain is None or (curve := own.curve("reward")) is None:
        return False
    # A log does not count groups. A domain that is drawn in every step has several in each.
    is_in_every_step = curve.unit == "round" and len(curve) >= len(own.whole.curve("reward") or ())
    groups: float = len(curve) * (MIN_UNITS if is_in_every_step else 1)
    if own.scored.size and not is_rare(own):
        # Evals in which it scored nothing either count as so many groups of training's size.
        silent = (each for each in own.evals if (scores := each.scores("reward")) and not scores.values.any())
        groups *= 1 + sum(each.cohort.size for each in silent) / own.scored.size
    return groups < groups_to_expect_a_success(own)


def is_rare(own: Candidate) -> bool:
    """Whether a domain is drawn less than half as often as that of the average group."""
    return len(own.slice.series.curve("reward") or ()) < HALF * own.run.derived(_usual_size)


def _usual_size(run: Evidence) -> float:
    sizes = np.array([len(each.series.curve("reward") or ()) for each in run.whole.domains.values()])
    return float(sizes @ sizes / max(sizes.sum(), 1))


def is_solved(own: Candidate, start: int = 0) -> bool:
    """Whether this is a domain that has next to no failure from this point of its curve on.

    With no word of success, that is a reward next to its highest. One that never varies must be the top of the other
    domains' scale, or a 1 that none of them exceeds.
    """
    if own.domain is None or (reward := own.curve("reward")) is None:
        return False
    if (success := own.curve("success")) and (late := success.where(success.rounds >= reward[start:].rounds[0])):
        return late.mean >= 1 - NEXT_TO_NOTHING
    lowest, highest = float(reward.values.min()), float(reward.values.max())
    if not varies(lowest, highest):
        lowest, highest = own.run.derived(_range_of_rewards)
        if varies(highest, reward.mean):
            return math.isclose(reward.mean, 1)
    return bool(varies(lowest, highest)) and reward[start:].mean >= highest - NEXT_TO_NOTHING * (highest - lowest)


def _range_of_rewards(run: Evidence) -> tuple[float, float]:
    """Over the domains whose rewards vary: of their samples, or of a log's means."""
    ends: list[float] = []
    for each in run.whole.domains.values():
        if curve := each.series.curve("reward"):
            values = curve.values if run.averages else each.scored.samples["reward"]
            ends += [float(values.min()), float(values.max())] if varies(values.min(), values.max()) else []
    return min(ends, default=0.0), max(ends, default=0.0)
