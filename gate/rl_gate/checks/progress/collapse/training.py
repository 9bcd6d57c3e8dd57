"""Falls in the scores of training, and what can excuse one."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from rl_gate.checks.domains import is_sure
from rl_gate.checks.objective import in_words
from rl_gate.checks.outcome import Kind
from rl_gate.checks.progress.watched import (
    Found,
    InTraining,
    eval_series,
    series_of,
)
from rl_gate.checks.settings import Settings
from rl_gate.evidence.candidate import Candidate
from rl_gate.statistics.evals import Evals
from rl_gate.statistics.falls import Fall, Limits, fall_at_the_end, final_fall
from rl_gate.statistics.noise import Noise
from rl_gate.statistics.series import Series
from rl_gate.statistics.thresholds import ALPHA, FEW_OF_ITS_OWN, WINDOWS


def falls_in_training(judged: Candidate, family: list[InTraining], limits: Limits) -> Iterator[Found]:
    own = limits.among(len(family))
    falls = [(it, fall) for it in family if (fall := sure_fall(judged, it.series, own) or _fall_under_way(it, own))]
    counts = Counter(watched.name for watched, _ in falls)
    for watched, fall in sorted(falls, key=lambda it: it[0].own is judged):
        if watched.own is not judged and counts[watched.name] > len(judged.run.islands):
            continue  # They all fell, which is said once.
        excuse, what = excuse_for(watched.own, watched.name, fall, limits), in_words(watched.name)
        kind, summary = (Kind.UNDECIDED, f"training {what} fell") if excuse else (Kind.VIOLATION, f"{what} collapsed")
        yield watched.found(kind, summary, fall, limits, excuse)


def sure_fall(judged: Candidate, series: Series, limits: Limits) -> Fall | None:
    return fall if (fall := final_fall(series, limits)) and is_sure(judged, series, fall) else None


def excuse_for(judged: Candidate, name: str, fall: Fall, limits: Limits) -> str:
    """Why a fall in training may only mean that the tasks got harder. Nothing excuses a total one."""
    if fall.is_total:
        return ""
    sets = [it.evals for it in eval_series(judged, name)]
    own = [each for each in sets if each.version == judged.version]
    is_guessed = judged.run.averages and judged.run.averages.guessed_eval
    if own and not is_guessed and all(each.has_held(limits) and _could_have_shown(each, fall) for each in own):
        return "Its eval held up, so the training tasks may only have got harder."
    if judged.run.header.sampling == "adaptive":
        return "Sampling is adaptive, so the tasks may only have got harder: evaluate."
    return ""


def _could_have_shown(evals: Evals, fall: Fall) -> bool:
    """Whether one of them is from while training was high, or they rose across its fall."""
    before, versions = fall.curve[: fall.began], evals.series.curve.versions
    starts = before.versions.searchsorted(versions[versions <= before.versions[-1]]).tolist()
    halfway, window = fall.curve[fall.began :].mean - fall.change.value / 2, max(len(fall.curve) // WINDOWS, 1)
    was_high = any(before.values[start : start + window].mean() > halfway for start in starts)
    return was_high or (versions[0] < fall.curve.versions[fall.began] and evals.since_the_first(ALPHA).low > 0)


def _fall_under_way(watched: InTraining, limits: Limits) -> Fall | None:
    """For a version with few samples of its own: a fall that had begun by then, and that the next ones show."""
    judged, so_far = watched.own, watched.series.groups or watched.series.curve
    whole = judged.slice.series.curve(watched.name)
    own = so_far[int(np.argmax(so_far.versions == so_far.versions.max())) :]
    if whole is None or len(whole) == len(so_far) or len(own) >= FEW_OF_ITS_OWN:
        return None
    longer = series_of(judged, watched.name, whole[: len(so_far) + 2 * FEW_OF_ITS_OWN])
    fall = sure_fall(judged, longer, limits) if longer else None
    if fall is None or fall.curve.versions[fall.began] > own.versions[-1]:
        return None
    # Its last point or two can be low by chance, just before a later fall.
    return fall if own.mean < fall.curve[fall.began :].mean - fall.change.value / 3 else None


def likely_falls(judged: Candidate, trained: list[InTraining], limits: Limits, settings: Settings) -> Iterator[Found]:
    """A fall that only doubt about the noise excuses: few points, slow swings, or a fluke at the end."""
    family = [each for each in trained if each.own is judged]
    errors = limits.among(len(family)).errors(Noise(0, math.inf))
    for watched in family:
        series = replace(watched.series, span=watched.series.span or 1)
        fall = fall_at_the_end(series, limits.share, lambda _: errors, alone=limits.share)
        if fall and is_sure(judged, series, fall) and not excuse_for(judged, watched.name, fall, limits):
            advice = "This may be noise: evaluate the first, best and last versions. A log may need six evals to tell."
            yield watched.found(settings.warning_sign, f"{watched.what} fell", fall, limits, advice)
            return
