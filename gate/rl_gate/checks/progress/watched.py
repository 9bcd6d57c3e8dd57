"""The series that the checks of progress look at: each score of a slice, in training and in evals."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from rl_gate.checks.domains import share_in
from rl_gate.checks.findings import curve_finding, saying_when, with_extremes
from rl_gate.checks.objective import in_words
from rl_gate.checks.outcome import Kind
from rl_gate.evidence.averages import EVAL, OF_A_BATCH, SCORE, eval_of
from rl_gate.evidence.candidate import Candidate
from rl_gate.evidence.cohort import is_scored
from rl_gate.evidence.series import Curve
from rl_gate.evidence.slices import Slice
from rl_gate.evidence.table import PART
from rl_gate.statistics.estimates import percent
from rl_gate.statistics.evals import Evals
from rl_gate.statistics.falls import Fall, Limits, final_fall
from rl_gate.statistics.mix import at_one_mix, joined
from rl_gate.statistics.series import Series, bottom_of
from rl_gate.statistics.thresholds import NEXT_TO_NOTHING, SMALL_EVAL
from rl_gate.verdict import Finding

_SAMPLES_FOR_THE_BOTTOM = 5000


class InTraining(NamedTuple):
    name: str
    own: Candidate
    series: Series
    what: str

    def finding(self, fall: Fall, limits: Limits, remedy: str) -> Finding:
        message = fall_in_words(self.own, self.what, fall, limits.share)
        finding = curve_finding(self.own, fall.curve, fall.top, fall.end, message, remedy, part_of(self.name))
        return with_extremes(saying_when(finding), self.own, self.name, highest=False)

    def found(self, kind: Kind, summary: str, fall: Fall, limits: Limits, remedy: str) -> "Found":
        return Found(kind, summary, self.finding(fall, limits, remedy), int(fall.curve.versions[fall.top]) - 1)


class InEvals(NamedTuple):
    name: str
    own: Candidate
    evals: Evals
    what: str


class Found(NamedTuple):
    """A fall, with what it means."""

    kind: Kind
    summary: str
    finding: Finding
    last_good: int  # the newest version from before it
    domains: Sequence[str] = ()  # that fell together


def training_series(slices: Sequence[Candidate], names: Sequence[str]) -> list[InTraining]:
    """Each name in each slice. One that only repeats the reward is left out."""
    found = []
    for name, own in product(names, slices):
        curve, reward = own.performance(name), own.performance("reward")
        is_a_repeat = name != "reward" and curve and reward and np.array_equal(curve.values, reward.values)
        if not (own.run.eval_only or is_a_repeat) and (series := series_of(own, name, curve)):
            found.append(InTraining(name, own, series, in_training_words(name, series)))
    return found


def series_of(judged: Candidate, name: str, curve: Curve | None) -> Series | None:
    """At one mix of domains."""
    if curve and judged.run.averages and (points := by_domain(judged, name, curve)):
        curve = replace(curve, values=at_one_mix(points).round_means)
    return Series.of(at_one_mix(curve), bottom(judged, name), span_of(judged)) if curve else None


def span_of(judged: Candidate) -> float | None:
    """How many rows a log's means reach over. One that describes each row's groups is of that row's alone."""
    if (log := judged.run.averages) is None:
        return None
    return log.span or (1 if any(judged.run.series.curve(name) for name in OF_A_BATCH) else None)


def by_domain(judged: Candidate, name: str, curve: Curve) -> Curve | None:
    """The points of a curve of several domains, each with its domain."""
    if not judged.run.averages:
        return None if curve.domains is None else curve
    logged = [own for each in judged.domains.values() if (own := each.curve(name))]
    return joined(curve, logged) if len(logged) > 1 else None


def in_training_words(name: str, series: Series) -> str:
    return in_words(name) + (", at one mix of domains," if (series.groups or series.curve).domains is not None else "")


def eval_series(judged: Candidate, name: str) -> Iterator[InEvals]:
    """Each set with more than one eval."""
    sets = () if name.startswith(SCORE) else judged.eval_sets()  # Only a log has such a score.
    for scored in filter(None, (each.eval_scores(name) for each in sets)):
        if evals := Evals.of_scores(scored, bottom(judged, name)):
            yield InEvals(name, judged, evals, f"eval {in_words(name)}")
    if judged.run.header.imported_from and (curve := judged.curve(eval_of(name))) and (evals := Evals.of_means(curve)):
        yield InEvals(name, judged, evals, "the eval" if eval_of(name) == EVAL else f"eval {in_words(name)}")


def bottom(judged: Candidate, name: str) -> float | None:
    """Of a grader's scale. A simulator's returns have none, and a log's means do not show it."""
    if name.startswith(PART):
        role = judged.run.part_roles.get(name.removeprefix(PART))
        return role.lowest if role and role.is_pass_fail else None
    return judged.slice.derived(_bottom_of_rewards) if name == "reward" else 0.0 if name == "success" else None


def _bottom_of_rewards(part: Slice) -> float | None:
    scored = part.scored
    if not scored.size and part.evals:  # A domain that is only evaluated.
        scored = (first := part.evals[0].cohort).where(is_scored(first.samples))
    return (
        bottom_of(scored.samples["reward"][:: scored.size // _SAMPLES_FOR_THE_BOTTOM | 1]) if scored.grouped else None
    )


def had_collapsed_at(judged: Candidate, name: str, version: int) -> bool:
    """Whether training shows that an earlier version was in a crash."""
    curve = judged.performance(name)
    so_far = curve and curve.where(curve.versions <= version)
    series = series_of(judged, name, so_far) if so_far is not curve else None
    return bool(series and final_fall(series, Limits().among(judged.family)))


def own_evals_score_nothing(judged: Candidate, name: str) -> bool:
    """Whether the judged version's evals are sizeable, and all next to the bottom of the scale, unlike training."""
    own = [scores for each in judged.evals if each.version == judged.version and (scores := each.scores(name))]
    curve, lowest = judged.curve(name), bottom(judged, name)
    if curve is None or lowest is None or judged.run.eval_only or 2 * sum(len(it.values) for it in own) < SMALL_EVAL:
        return False
    late = float(np.median(curve.values[curve.last_window_start :]))
    if not all(each.mean - lowest < NEXT_TO_NOTHING * (late - lowest) for each in own):
        return False
    # One of many domains can be hard enough for its few eval tasks to score nothing by chance.
    tasks, scale = sum(len(each.values) for each in own), float(curve.values.max()) - lowest
    return judged.domain is None or share_in(judged, 0, tasks, tasks).high * scale < curve.mean - lowest


def pass_fail_parts(judged: Candidate, direction: int) -> list[str]:
    """The series of those that add to the reward (1), or have no weight (0)."""
    roles = judged.run.part_roles.items()
    return [PART + name for name, role in roles if role.is_pass_fail and role.direction == direction]


def part_of(name: str) -> str | None:
    return name.removeprefix(PART) if name.startswith(PART) else None


def fall_in_words(judged: Candidate, what: str, fall: Fall, limit: float) -> str:
    who = judged.run.name_island(judged.slice.island)
    return f"{who}{what} fell {fall}; the limit is {percent(limit)}; the change is {fall.change.bounded()}"
