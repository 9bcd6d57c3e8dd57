"""Domains that fell together, each against its own earlier scores."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from statistics import fmean, median_low
from typing import NamedTuple

import numpy as np

from rl_gate.checks.objective import in_words, listed
from rl_gate.checks.progress.watched import bottom
from rl_gate.evidence.averages import eval_of
from rl_gate.evidence.candidate import Candidate
from rl_gate.evidence.series import Curve
from rl_gate.statistics.estimates import Estimate, Sides
from rl_gate.statistics.evals import shared
from rl_gate.statistics.falls import Fall
from rl_gate.statistics.joint_falls import Change, in_blocks, joint_fall
from rl_gate.statistics.thresholds import ANY_DOMAIN, SMALLEST_LOSS

# The last half, quarter or eighth of a curve, against as much from its start (0) or from just before (-2).
_STRETCHES = ((2, 0), (4, 0), (4, -2), (8, 0), (8, -2))


class Look(NamedTuple):
    """One comparison of early with late in one domain."""

    change: Change
    last_good: int  # a version
    began: int  # the round or version at which its late side begins
    position: int


class Together(NamedTuple):
    name: str
    in_evals: bool
    looks: dict[str, Look]  # by domain, of those that fell, the clearest first
    among: int
    errors: float

    @property
    def what(self) -> str:
        return "eval " * self.in_evals + in_words(self.name)

    @property
    def means(self) -> tuple[float, float]:
        sides = [each.change.sides for each in self.looks.values()]
        return fmean(it.before.mean() for it in sides), fmean(it.after.mean() for it in sides)

    def along(self, curve: Curve) -> Fall:
        """As a fall of the curve that these domains make up."""
        (before, after), looks = self.means, self.looks.values()
        began = int(curve.rounds.searchsorted(median_low(each.began for each in looks)).clip(1, len(curve) - 1))
        size = max(fmean(each.change.size for each in looks), before - after)
        return Fall(Estimate(after - before, -math.inf, 0), before, size, curve, began, len(curve))

    def __str__(self) -> str:
        before, after = self.means
        return (
            f"{self.what} fell in more of {self.among:,} domains than chance explains, by {self.errors:.3g} standard "
            f"errors; most clearly in {listed(list(self.looks))}, from {before:.3g} to {after:.3g} on average"
        )


def fell_together(domains: Sequence[Candidate], names: Sequence[str], share: float) -> Iterator[Together]:
    """In evals and in training, the first score that shows it."""
    sources: dict[bool, Callable[[Candidate, str, float], list[Look]]] = {True: _in_evals, False: _in_training}
    for in_evals, looks_of in sources.items():
        for name in names:
            looks = {own.domain or "": found for own in domains if (found := looks_of(own, name, share))}
            alike = list(zip(*looks.values(), strict=True))
            alpha = ANY_DOMAIN / len(sources) / max(len(alike), 1)
            falls = [(fall, own) for own in alike if (fall := joint_fall([it.change for it in own], alpha))]
            if falls:
                (errors, fallen), own = max(falls, key=lambda it: it[0].errors)
                labels = list(looks)
                yield Together(name, in_evals, {labels[at]: own[at] for at in fallen}, len(looks), errors)
                break


def _in_training(own: Candidate, name: str, share: float) -> list[Look]:
    return [] if own.run.eval_only else _along(own, name, own.performance(name), share)


def _along(own: Candidate, name: str, curve: Curve | None, share: float) -> list[Look]:
    if curve is None or len(curve) < 2:
        return []

    def look(parts: int, start: int) -> Look:
        width = max(len(curve) // parts, 1)
        early = slice(start * width, (start + 1) * width)
        sides = Sides(in_blocks(curve.values[early]), in_blocks(curve.values[-width:]))
        late = int(curve.rounds[-width]), int(curve.positions[-width])
        return Look(_change(own, name, sides, share), int(curve.versions[early][0]), *late)

    return [look(*each) for each in _STRETCHES]


def _in_evals(own: Candidate, name: str, share: float) -> list[Look]:
    """The last against the first, the middle one and the one before. A version with no eval answers for the next."""
    if own.run.averages:
        return _along(own, name, own.curve(eval_of(name)), share)
    sets = (each.eval_scores(name, None) for each in own.slice.eval_sets)
    scored, version = max(sets, key=len, default=[]), own.version or 0
    at = next((at for at, (each, _) in enumerate(scored) if each.version >= version), len(scored) - 1)
    if at < 1:
        return []
    (last, newest), reward = scored[at], own.whole.curve("reward")
    # As for one domain, any clear loss counts from where the run began to the judged version's own eval.
    is_the_start = last.version == version and not (reward and reward.versions[0] < scored[0][0].version)
    looks = [
        Look(_change(own, name, sides, limit), earlier.version, last.version, last.position)
        for place, limit in ((0, SMALLEST_LOSS if is_the_start else share), (at // 2, share), (at - 1, share))
        for earlier, scores in [scored[place]]
        if (sides := shared(scores, newest))
    ]
    return looks if len(looks) == 3 else []


def _change(own: Candidate, name: str, sides: Sides, share: float) -> Change:
    sides = replace(sides, before=sides.before[: sides.units], after=sides.after[: sides.units])
    level, lowest = float(sides.before.mean()), bottom(own, name)
    size = max(abs(level), level - float(np.min(sides.after))) if lowest is None else level - lowest
    return Change(sides, max(size, 0), share)
