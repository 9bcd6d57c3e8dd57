"""Two folders of results, side by side under a policy: the scores that can be judged, and why the others cannot."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rl_gate.checks.outcome import unplaced
from rl_gate.checks.settings import BenchmarkRules, Terms
from rl_gate.evidence.benchmarks import Benchmark, Benchmarked, Score
from rl_gate.statistics.estimates import Estimate
from rl_gate.statistics.task_scores import TaskScores
from rl_gate.statistics.thresholds import ALPHA, MIN_UNITS, POINT
from rl_gate.verdict import Finding, Status
from rl_gate_tape.text import first_few, plural, printable, quote, shorten

_NAMES_SHOWN = 5
_LARGE_SCORE = 5  # the top of the shortest usual scale, after 0 to 1
_RUN_WHOLE = "Run the whole benchmark again, with each task's result logged, and no limit or cache."
_RUN_ALIKE = "Evaluate both models with the same command, seeds, chat template and release of the harness."
RUN_ERRORS_AGAIN = "Fix the errors that the harness reports, and run it again."


class Doubt(NamedTuple):
    benchmark: str
    cause: str  # reads after the benchmark's name
    remedy: str
    metric: str | None = None  # None for all of its scores


@dataclass(frozen=True)
class Watched:
    """One score of one benchmark."""

    benchmark: str
    metric: str
    scores: TaskScores
    rules: BenchmarkRules
    chance: float | None  # the score of guessing, if the policy or the harness gives it
    general_margin: float | None = None
    share: float = 1  # its part of the error rate for all scores together
    limits: int = 1  # how many scores have a `min` or a `max`. They divide an error rate of their own.

    def __str__(self) -> str:
        metric = "" if self.metric == "score" else f" ({shorten(self.metric, 100)})"
        return shorten(self.benchmark, 100) + metric

    @property
    def is_compared(self) -> bool:
        return self.scores.before is not None

    @cached_property
    def change(self) -> Estimate:
        return self.scores.change(ALPHA * self.share)

    @cached_property
    def has_fallen(self) -> bool:
        return self.is_compared and self.scores.has_fallen(ALPHA * self.share)

    @property
    def has_lost(self) -> bool:
        return self.has_fallen and not self.rules.may_fall

    def has_gained(self, alpha: float = ALPHA) -> bool:
        return self.is_compared and self.scores.has_gained(alpha * self.share)

    @property
    def limit(self) -> float | None:
        return self.rules.min if self.scores.sign > 0 else self.rules.max

    @cached_property
    def past_its_limit(self) -> Estimate | None:
        if self.limit is None or self.scores.tasks < 2:
            return None
        score = self.scores.score_against(self.limit, ALPHA / self.limits)
        return score if score.side_of(self.limit) == ("below" if self.scores.sign > 0 else "above") else None

    @property
    def guessed_score(self) -> float:
        return self.scores.most_that_guessing_scores if self.chance is None else self.chance

    @property
    def is_no_guess(self) -> bool:
        """A known chance must be beaten, as two models that always give one answer solve the same tasks too."""
        beats_it = self.scores.beats(self.guessed_score, ALPHA * self.share)
        return beats_it or (self.chance is None and self.scores.follows_the_other_side)

    @property
    def has_a_margin(self) -> bool:
        return self.rules.margin is not None or (self.general_margin is not None and not self.rules.may_fall)

    @property
    def margin(self) -> float:
        """In the score's unit. Only for one that has a margin, and is compared."""
        return self.rules.margin or (self.general_margin or 0) / POINT * self.scores.point

    @property
    def may_be_past_its_margin(self) -> bool:
        """Each must be shown to be within its own, so their number needs no correction."""
        return self.has_a_margin and not (self.is_compared and self.scores.possible_fall <= self.margin)

    @property
    def not_within_the_margin(self) -> Finding:
        if not self.is_compared:
            return unplaced(f"{self} has a margin, and no earlier results to compare with", "Give --benchmarks-before.")
        scores = self.scores
        needed = scores.tasks_to_rule_out(self.margin, possible_now=scores.possible_fall)
        outlook = "more tasks will hardly change that" if needed is None else f"about {needed:,} tasks could show it"
        return unplaced(
            f"{self} is not shown to be within {self.margin:.3g}: it went from {scores.total_before:.4g} to "
            f"{scores.total:.4g}, and on {plural(scores.tasks, 'task')} it could be {scores.possible_fall:.3g} worse; "
            f"{outlook}",
            "Evaluate both on more tasks or tries, or widen the margin.",
        )

    @property
    def possible_fall(self) -> float:
        """The largest that neither the bounds on its change nor those for a margin rule out."""
        bound = -self.change.low if self.scores.sign > 0 else self.change.high
        return max(self.scores.possible_fall, bound if math.isfinite(bound) else -math.inf)

    @property
    def status(self) -> Status:
        if self.has_lost or self.past_its_limit:
            return "fail"
        return "inconclusive" if self.may_be_past_its_margin else "warn" if self.has_fallen else "pass"

    @property
    def change_in_words(self) -> str:
        scores, changes = self.scores, self.scores.changes
        flips = f"{np.count_nonzero(changes < 0):,} got worse and {np.count_nonzero(changes > 0):,} better"
        return (
            f"{self} went from {scores.total_before:.4g} to {scores.total:.4g}, by {self.change.bounded()}; "
            f"of {plural(scores.paired_tasks, 'task')}, {flips}{self.errors_in_words}"
        )

    @property
    def errors_in_words(self) -> str:
        errors = self.scores.errors
        return f"; errors in {plural(errors, 'task')} count as the worst score" if errors else ""


class Weighed(NamedTuple):
    watched: Sequence[Watched]
    doubts: Sequence[Doubt]

    @property
    def findings(self) -> list[Finding]:
        """The doubts. One that several scores share is said once."""
        said = {f"{shorten(it.benchmark, 100)} {shorten(it.cause, 400)}": it.remedy for it in self.doubts}
        return [unplaced(message, printable(remedy)) for message, remedy in said.items()]

    @property
    def passes(self) -> bool:
        return not self.doubts and all(each.status in ("pass", "warn") for each in self.watched)

    def clearest_gain(self, alpha: float = ALPHA, least: float = 0) -> Watched | None:
        """Only where they all pass. A benchmark whose fall would be excused shows no gain either."""
        counted = [each for each in self.watched if not each.rules.may_fall] if self.passes else []
        gains = (each for each in counted if each.has_gained(alpha) and abs(each.change.value) >= least)
        return min(gains, key=lambda each: each.scores.possible_fall / (each.scores.point or 1), default=None)


def weigh(results: Benchmarked, terms: Terms, default_margin: float | None = None) -> Weighed:
    """The error rate is divided among the benchmarks, and a benchmark's share among its scores."""
    own = results.after.benchmarks
    found = list(_of_each_benchmark(own, results.before.benchmarks if results.before else None, terms))
    watched = [each for each in found if isinstance(each, Watched)]
    scores, limits = Counter(each.benchmark for each in watched), sum(each.limit is not None for each in watched)
    benchmarks = max(len({each.benchmark for each in watched if not each.rules.may_fall}), 1)
    # A group's margin is held on its total, as most of its members have far too few tasks to show one.
    in_a_total = {(name, it.metric) for it in watched if not it.rules.may_fall for name in own[it.benchmark].members}
    margin = terms.benchmark_margin or default_margin
    return Weighed(
        [
            replace(
                each,
                general_margin=None if (each.benchmark, each.metric) in in_a_total else margin,
                share=1 / benchmarks / scores[each.benchmark],
                limits=limits,
            )
            for each in watched
        ],
        [each for each in found if isinstance(each, Doubt)],
    )


def some_names(names: Sequence[str]) -> str:
    return first_few(names, _NAMES_SHOWN, lambda name: shorten(name, 100))


def _of_each_benchmark(
    after: Mapping[str, Benchmark], before: Mapping[str, Benchmark] | None, terms: Terms
) -> Iterator[Watched | Doubt]:
    # A member with no rules of its own has those of its smallest group that has any.
    largest_first = sorted(terms.benchmarks.keys() & after.keys(), key=lambda it: (-len(after[it].members), it))
    inherited = {
        each: terms.benchmarks[name].without_limits() for name in largest_first for each in after[name].members
    }
    for name in sorted({*after, *(before or ()), *terms.benchmarks}):
        own, other = after.get(name), None if before is None else before.get(name)
        rules = terms.benchmarks.get(name) or inherited.get(name) or BenchmarkRules()
        if own is None and other is None:
            remedy = f"Run it too, or correct its name in the policy. The results have: {some_names(sorted(after))}."
            yield Doubt(name, "is named in the policy, and is not in the results", remedy)
        elif own is None or (other is None and before is not None):
            yield Doubt(name, f"is missing from the {_side(is_before=own is not None)}", _RUN_ALIKE)
        elif own.scores or not own.members:
            yield from _scores_of(name, own, other, rules)
        elif rules != rules.without_limits():
            yield Doubt(name, "has a limit in the policy, and is a group with no total", "Give it to its members.")


def _scores_of(
    name: str, after: Benchmark, before: Benchmark | None, rules: BenchmarkRules
) -> Iterator[Watched | Doubt]:
    places = None if before is None else after.places_in(before)
    causes = list(_why_not_whole(after, before))
    if before and places and not causes:
        causes = [(each, _RUN_ALIKE) for each in _differences(after, before, places)]
    if causes:
        yield from (Doubt(name, *each) for each in causes)
        return
    order, signs = None if places is None else np.array(places), set()
    for metric in [rules.metric] if rules.metric else sorted({*after.scores, *(before.scores if before else ())}):
        if cause := _why_not_a_score(name, metric, after, before):
            yield Doubt(name, *cause, metric)
            continue
        score = after.scores[metric]
        earlier = None if before is None else before.scores[metric]
        scores = TaskScores.of(score, earlier, order, lower_is_better=is_lower_better(score, rules))
        signs.add(scores.sign)
        # A harness that records no direction has worked out its chance as if higher were better.
        chance = score.chance if (score.higher_is_better is False) == (scores.sign < 0) else None
        watched = Watched(name, metric, scores, rules, chance if rules.chance is None else rules.chance)
        yield from (Doubt(name, *each, metric) for each in (*_too_few_tasks(watched), *_other_units(watched)))
        if before is None or scores.paired_tasks >= MIN_UNITS:
            yield watched
    for key, sign, word, other in (("min", 1, "lower", "max"), ("max", -1, "higher", "min")):
        if getattr(rules, key) is not None and signs == {-sign}:
            remedy = f"Give {other} in its place. If the harness records no direction, lower_is_better sets it."
            yield Doubt(name, f"has a {key} in the policy, and {word} is better in it", remedy)


def _too_few_tasks(watched: Watched) -> Iterator[tuple[str, str]]:
    scores = watched.scores
    earlier = scores.paired_tasks if watched.is_compared else scores.tasks
    for count, where in ((scores.scored_tasks, ""), (earlier, f" in the {_side(is_before=True)}")):
        if 2 * count < scores.tasks:
            yield f"has a valid score for only {count:,} of {plural(scores.tasks, 'task')}{where}", RUN_ERRORS_AGAIN
    if earlier < MIN_UNITS and (watched.is_compared or watched.limit is not None):
        yield (
            f"has {plural(earlier, 'task')} to compare, errors aside, and needs {MIN_UNITS}",
            "Evaluate on more tasks.",
        )


def _other_units(watched: Watched) -> Iterator[tuple[str, str]]:
    """A number in the policy that is a percentage where the score is a share, or the reverse, would hold nothing."""
    rules, (lowest, highest) = watched.rules, watched.scores.extremes
    if lowest < 0 or watched.scores.is_exponential:
        return
    is_a_share = 0 < highest <= 1 and (watched.chance or 0) <= 1
    for key, value in {"min": rules.min, "chance": rules.chance}.items():
        if highest >= _LARGE_SCORE and 0 < (value or 0) <= 1:
            remedy = "Give it in the score's own unit: 80% is 80 of a score out of 100."
            yield f"has a {key} of {value:g} in the policy, and scores of up to {highest:.4g}", remedy
    for key, value in {"max": rules.max, "margin": rules.margin}.items():
        if is_a_share and (value or 0) >= 1:
            remedy = "Give it in the score's own unit: 0.02 is two points."
            yield f"has a {key} of {value:g} in the policy, and scores from 0 to 1", remedy


def is_lower_better(score: Score, rules: BenchmarkRules) -> bool:
    return rules.lower_is_better if score.higher_is_better is None else not score.higher_is_better


def _why_not_whole(after: Benchmark, before: Benchmark | None) -> Iterator[tuple[str, str]]:
    for side, whose in ((after, ""), (before, f"in the {_side(is_before=True)} ")):
        if side and (side.incomplete or not (side.tasks and side.scores)):
            yield from ((whose + cause, _RUN_WHOLE) for cause in side.incomplete or ["has no per-task results"])


def _differences(after: Benchmark, before: Benchmark, order: Sequence[int]) -> Iterator[str]:
    keys = sorted({key for key, _ in after.settings.items() ^ before.settings.items()})
    if keys:
        yield f"has other settings than before: {some_names([_setting(key, after, before) for key in keys])}"
    if (new := order.count(-1)) or len(order) != len(before.tasks):
        shared = len(order) - new
        yield f"has other tasks than before: {len(order):,} now, {len(before.tasks):,} then, and {shared:,} in both"
    elif after.contents and before.contents and not keys:
        reworded = sum(own != before.contents[at] for own, at in zip(after.contents, order, strict=True))
        if reworded:
            yield f"has another question or prompt than before in {reworded:,} of {plural(len(order), 'task')}"


def _setting(key: str, after: Benchmark, before: Benchmark) -> str:
    old, new = (each.settings.get(key, "unset") for each in (before, after))
    return key if "#" in old + new else f"{key} (from {old} to {new})"


def _why_not_a_score(name: str, metric: str, after: Benchmark, before: Benchmark | None) -> tuple[str, str] | None:
    sides = [after] if before is None else [after, before]
    scores = [each.scores.get(metric) for each in sides]
    if any(each is None or each.values is None for each in scores):
        usable = [key for key in sorted(after.scores) if all(it.scores.get(key, Score(None)).values for it in sides)]
        choices = ", ".join(quote(key, 100) for key in usable[: 2 * _NAMES_SHOWN])
        remedy = f"Set metric in [benchmarks.{quote(name, 100)}] to one of: {choices}."
        remedy = remedy if usable else "Leave this benchmark out, or add a score that is a mean over its tasks."
        if None in scores:
            return f"has no score {quote(metric, 100)} in the {_side(is_before=scores[0] is not None)}", remedy
        return f"has the score {quote(metric, 100)}, which cannot be worked out from its tasks' numbers", remedy
    highest = {max(filter(None, each.values or ()), default=0) for each in scores if each}
    if highest == {1, 100}:
        return f"has the score {quote(metric, 100)} out of 1 on one side, and out of 100 on the other", _RUN_ALIKE
    if len({(each.higher_is_better, each.is_exponential) for each in scores if each}) > 1:
        return f"defines the score {quote(metric, 100)} in another way than before", _RUN_ALIKE
    return None


def _side(*, is_before: bool) -> str:
    return "earlier results" if is_before else "results"
