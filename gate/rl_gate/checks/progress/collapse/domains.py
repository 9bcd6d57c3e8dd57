"""Falls that neither the total at one mix nor one domain on its own would show."""

from collections.abc import Iterator

from rl_gate.checks.findings import curve_finding, in_evals
from rl_gate.checks.objective import in_words
from rl_gate.checks.outcome import Kind
from rl_gate.checks.progress.collapse.together import fell_together
from rl_gate.checks.progress.collapse.training import excuse_for, sure_fall
from rl_gate.checks.progress.watched import (
    Found,
    InTraining,
    bottom,
    by_domain,
    fall_in_words,
    part_of,
    series_of,
)
from rl_gate.checks.settings import Settings
from rl_gate.evidence.candidate import Candidate
from rl_gate.statistics.evals import Evals
from rl_gate.statistics.falls import Limits, final_fall
from rl_gate.statistics.mix import Cause, cause_of
from rl_gate.statistics.series import Series


def falls_in_the_plain_total(
    judged: Candidate, names: list[str], limits: Limits, settings: Settings
) -> Iterator[Found]:
    """Shifting the domains to one mix blurs the bottom of the scale, and hides a fall that comes with new domains."""
    for name in () if judged.run.eval_only else names:
        curve = judged.performance(name)
        if not curve or not (points := by_domain(judged, name, curve)):
            continue
        series = Series.of(curve, bottom(judged, name))
        if not series or not (fall := final_fall(series, limits.among(len(names)))):
            continue
        watched, cause = InTraining(name, judged, series, in_words(name)), cause_of(points, fall)
        if cause is Cause.THE_MIX or excuse_for(judged, name, fall, limits):
            continue
        if cause is Cause.NO_DOMAINS or (cause is Cause.THE_SCORES and fall.is_total):
            kind, summary, advice = Kind.VIOLATION, f"{watched.what} collapsed", ""
        elif cause is Cause.NEW_DOMAINS:
            kind, summary = settings.warning_sign, f"{watched.what} fell as the domains changed"
            advice = "The late domains are new, and may only be harder: evaluate versions from before and after."
        else:
            continue
        yield watched.found(kind, summary, fall, limits, advice)
        return


def falls_by_the_next_eval(own: Candidate, names: list[str], limits: Limits) -> Iterator[Found]:
    """A domain that only its evals show to be lost may have been lost at any time between two of them."""
    if own.domain is None or own.is_last:
        return
    version = own.version or 0
    for part in (each.slice for each in own.eval_sets() if each.evals[-1].version < version):
        following = next((each.version for each in part.evals if each.version > version), None)
        for name in names if following is not None else ():
            scored = part.eval_scores(name, following)
            evals = Evals.of_scores(scored, bottom(own, name)) if scored else None
            if not evals or evals.version != following or not (fall := evals.fall(limits.among(len(names)))):
                continue
            if (series := series_of(own, name, own.slice.series.curve(name))) and sure_fall(own, series, limits):
                return  # Training shows when it began.
            what = f"eval {in_words(name)}"
            message = fall_in_words(own, what, fall, limits.share)
            advice = f"If version {version} is from before the fall, an eval of it would show that."
            finding = own.finding(message, advice, int(fall.curve.positions[-1]))
            last_good = int(fall.curve.versions[fall.began - 1])
            yield Found(Kind.VIOLATION, f"{what} had collapsed by the next eval", finding, last_good)
            return


def falls_together(judged: Candidate, names: list[str], limits: Limits, *, in_training: bool) -> Iterator[Found]:
    if judged.domain is not None or len(judged.domains) < 2:
        return
    for found in fell_together(list(judged.domains.values()), names, limits.share):
        own, clearest = judged.without(judged.domains.keys() - found.looks.keys()), next(iter(found.looks.values()))
        kind, last_good = Kind.VIOLATION, min(each.last_good for each in found.looks.values())
        if found.in_evals:
            is_own = clearest.began == judged.version or judged.run.averages
            advice = "" if is_own else f"If version {judged.version} is sound, an eval of it would show that."
            finding = own.finding(str(found), advice, clearest.position)
            finding = in_evals(finding, own, found.name, (last_good, clearest.began))
        elif in_training and (curve := own.performance(found.name)):
            fall = found.along(curve)
            excuse = excuse_for(own, found.name, fall, limits)
            advice = excuse or "If their tasks only got harder, evaluate versions from before and after on them."
            kind = Kind.UNDECIDED if excuse else kind
            finding = curve_finding(own, curve, fall.began, fall.end, str(found), advice)
        else:
            continue
        finding = finding.model_copy(update={"part": part_of(found.name)})
        yield Found(kind, f"{found.what} fell in several domains", finding, last_good, list(found.looks))
        if kind is Kind.VIOLATION:
            return
