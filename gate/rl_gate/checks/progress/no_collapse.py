"""A version that has lost much of what its run had reached."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from pydantic import Field

from rl_gate.checks.declaration import Need, Role, check
from rl_gate.checks.domains import MAY_FALL, is_sure
from rl_gate.checks.findings import curve_finding, in_evals
from rl_gate.checks.logs.signal import parts_gone_dead
from rl_gate.checks.objective import in_words, objective_of
from rl_gate.checks.outcome import GO_BACK, NO_SAMPLES, Kind, Outcome, Outcomes, holds, no_data, one
from rl_gate.checks.progress.joint_falls import fell_together
from rl_gate.checks.progress.watched import (
    InEvals,
    InTraining,
    bottom,
    by_domain,
    eval_series,
    fall_in_words,
    had_collapsed_at,
    own_evals_score_nothing,
    part_of,
    pass_fail_parts,
    series_of,
    training_series,
)
from rl_gate.checks.settings import Settings, Share, Threshold
from rl_gate.evidence.candidate import Candidate
from rl_gate.evidence.table import PART
from rl_gate.statistics.evals import Evals
from rl_gate.statistics.falls import Fall, Limits, final_fall
from rl_gate.statistics.lost_tasks import lost_tasks
from rl_gate.statistics.mix import Cause, cause_of
from rl_gate.statistics.series import Series
from rl_gate.statistics.thresholds import (
    ALPHA,
    FEW_OF_ITS_OWN,
    MAX_LOSS_SHARE,
    MIN_UNITS,
    SMALLEST_LOSS,
    STANDARD_ERRORS,
    WINDOWS,
)
from rl_gate.verdict import Finding


class NoCollapseSettings(Settings):
    max_loss_share: Share = Field(default=MAX_LOSS_SHARE, description="Losing this share of the best is a collapse.")
    standard_errors: Threshold = Field(default=STANDARD_ERRORS, description="A fall in training must exceed this many.")
    may_fall: list[str] = Field(default=[], description="Reward parts that may fall.")


class _Found(NamedTuple):
    kind: Kind
    summary: str
    finding: Finding
    last_good: int  # the newest version from before it
    domains: Sequence[str] = ()  # that fell together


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
    "to next to nothing. A large fall in a log's few evals, or a fall that came with new domains, is a warning sign. "
    "In a run with no domains, an eval that lost far more tasks than chance explains warns.",
    remedy="Promote the checkpoint that the finding names, or ask `rl-gate checkpoints`. If a part may fall, list it "
    "in `may_fall`.",
)
def no_collapse(judged: Candidate, settings: NoCollapseSettings) -> Outcomes:
    reward = judged.performance("reward")
    if found := list(_falls(judged, settings)) or list(_tasks_were_lost(judged, settings)):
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
    evals = _distinct_evals(judged, names)
    in_training = list(_in_training(judged, names, limits))
    has_fallen = bool(in_training)
    if not any(each.kind is Kind.VIOLATION for each in in_training):
        in_training += _in_the_plain_total(judged, names, limits, settings)
    falls = [
        *in_training,
        *_in_evals(judged, evals, settings, has_rounds=not in_training),
        *_alone(judged, names, evals),
        *_in_the_next_eval(judged, names, limits),
    ]
    if not any(each.kind is Kind.VIOLATION for each in falls):
        falls += _under_another_name(judged, names, limits, settings)
        falls += _together(judged, names, limits, in_training=not has_fallen)
    # One checkpoint has to come before every fall.
    way_back = _way_back(judged, min(each.last_good for each in falls)) if falls else ""
    for kind, summary, finding, _, domains in falls:
        allow = "If this part may fall, add it to may_fall in [checks.no-collapse]." if finding.part else ""
        allow = allow if (judged.domain is None and not domains) or finding.part else MAY_FALL
        remedy = " ".join(filter(None, [way_back, finding.remedy, allow]))
        yield Outcome(kind, summary, [finding.model_copy(update={"remedy": remedy})], 1, domains=domains)


def _distinct_evals(judged: Candidate, names: list[str]) -> list[InEvals]:
    """Success often only repeats the reward."""
    found: dict[tuple[int | None, bytes, bytes], InEvals] = {}
    for each in (each for name in names for own in judged.with_islands for each in eval_series(own, name)):
        curve = each.evals.series.curve
        found.setdefault((each.own.slice.island, curve.positions.tobytes(), curve.values.tobytes()), each)
    return list(found.values())


def _in_training(judged: Candidate, names: list[str], limits: Limits) -> Iterator[_Found]:
    family = training_series([] if judged.repeats_training else judged.with_islands, names)
    own = limits.among(len(family))
    falls = [(it, fall) for it in family if (fall := _sure_fall(judged, it.series, own) or _fall_under_way(it, own))]
    counts = Counter(watched.name for watched, _ in falls)
    for watched, fall in sorted(falls, key=lambda it: it[0].own is judged):
        if watched.own is not judged and counts[watched.name] > len(judged.run.islands):
            continue  # They all fell, which is said once.
        excuse, what = _excuse(watched.own, watched.name, fall, limits), in_words(watched.name)
        kind, summary = (Kind.UNDECIDED, f"training {what} fell") if excuse else (Kind.VIOLATION, f"{what} collapsed")
        last_good = int(fall.curve.versions[fall.began]) - 1
        yield _Found(kind, summary, watched.finding(fall, limits, excuse), last_good)


def _sure_fall(judged: Candidate, series: Series, limits: Limits) -> Fall | None:
    return fall if (fall := final_fall(series, limits)) and is_sure(judged, series, fall) else None


def _in_the_plain_total(judged: Candidate, names: list[str], limits: Limits, settings: Settings) -> Iterator[_Found]:
    """Shifting the domains to one mix blurs the bottom of the scale, and hides a fall that comes with new domains."""
    for name in () if judged.run.eval_only else names:
        curve = judged.performance(name)
        if not curve or not (points := by_domain(judged, name, curve)):
            continue
        series = Series.of(curve, bottom(judged, name))
        if not series or not (fall := final_fall(series, limits.among(len(names)))):
            continue
        watched, cause = InTraining(name, judged, series, in_words(name)), cause_of(points, fall)
        if cause is Cause.THE_MIX or _excuse(judged, name, fall, limits):
            continue
        if cause is Cause.NO_DOMAINS or (cause is Cause.THE_SCORES and fall.is_total):
            kind, summary, advice = Kind.VIOLATION, f"{watched.what} collapsed", ""
        elif cause is Cause.NEW_DOMAINS:
            kind, summary = settings.warning_sign, f"{watched.what} fell as the domains changed"
            advice = "The late domains are new, and may only be harder: evaluate versions from before and after."
        else:
            continue
        last_good = int(fall.curve.versions[fall.began]) - 1
        yield _Found(kind, summary, watched.finding(fall, limits, advice), last_good)
        return


def _in_the_next_eval(own: Candidate, names: list[str], limits: Limits) -> Iterator[_Found]:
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
            if (series := series_of(own, name, own.slice.series.curve(name))) and _sure_fall(own, series, limits):
                return  # Training shows when it began.
            what = f"eval {in_words(name)}"
            message = fall_in_words(own, what, fall, limits.share)
            advice = f"If version {version} is from before the fall, an eval of it would show that."
            finding = own.finding(message, advice, int(fall.curve.positions[-1]))
            last_good = int(fall.curve.versions[fall.began - 1])
            yield _Found(Kind.VIOLATION, f"{what} had collapsed by the next eval", finding, last_good)
            return


def _under_another_name(
    own: Candidate, names: list[str], limits: Limits, settings: NoCollapseSettings
) -> Iterator[_Found]:
    if (followed := own.with_renamed_tasks) is own:
        return
    advice = "The later eval gives these task ids another domain. If they are other tasks, evaluate on this one too."
    in_evals = _in_evals(followed, _distinct_evals(followed, names), settings, has_rounds=True)
    for each in (*in_evals, *_in_the_next_eval(followed, names, limits)):
        yield each._replace(
            finding=each.finding.model_copy(update={"remedy": f"{advice} {each.finding.remedy}".strip()})
        )


def _together(judged: Candidate, names: list[str], limits: Limits, *, in_training: bool) -> Iterator[_Found]:
    if judged.domain is not None or len(judged.domains) < 2:
        return
    for found in fell_together([each.with_renamed_tasks for each in judged.domains.values()], names, limits.share):
        own, clearest = judged.without(judged.domains.keys() - found.looks.keys()), next(iter(found.looks.values()))
        kind, last_good = Kind.VIOLATION, min(each.last_good for each in found.looks.values())
        if found.in_evals:
            is_own = clearest.began == judged.version or judged.run.averages
            advice = "" if is_own else f"If version {judged.version} is sound, an eval of it would show that."
            finding = own.finding(str(found), advice, clearest.position)
            finding = in_evals(finding, own, found.name, (last_good, clearest.began))
        elif in_training and (curve := own.performance(found.name)):
            fall = found.along(curve)
            excuse = _excuse(own, found.name, fall, limits)
            advice = excuse or "If their tasks only got harder, evaluate versions from before and after on them."
            kind = Kind.UNDECIDED if excuse else kind
            finding = curve_finding(own, curve, fall.began, fall.end, str(found), advice)
        else:
            continue
        finding = finding.model_copy(update={"part": part_of(found.name)})
        yield _Found(kind, f"{found.what} fell in several domains", finding, last_good, list(found.looks))
        if kind is Kind.VIOLATION:
            return


def _tasks_were_lost(judged: Candidate, settings: Settings) -> Outcomes:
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


def _excuse(judged: Candidate, name: str, fall: Fall, limits: Limits) -> str:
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
    fall = _sure_fall(judged, longer, limits) if longer else None
    if fall is None or fall.curve.versions[fall.began] > own.versions[-1]:
        return None
    # Its last point or two can be low by chance, just before a later fall.
    return fall if own.mean < fall.curve[fall.began :].mean - fall.change.value / 3 else None


def _in_evals(
    judged: Candidate, family: list[InEvals], settings: NoCollapseSettings, *, has_rounds: bool
) -> Iterator[_Found]:
    """Evals only bound where a fall began, so their findings name no rounds where training shows it."""
    fallen, limits = set(), Limits(settings.max_loss_share, family=judged.family).among(len(family))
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
        yield _Found(kind, summary, finding.model_copy(update={"part": part_of(name)}), last_good)


def _gained_before(judged: Candidate, name: str, fall: Fall) -> float:
    """A first eval that came after some training is not where the run began."""
    curve = judged.curve(name)
    series = series_of(judged, name, curve and curve.where(curve.versions < fall.curve.versions[0]))
    if series is None:
        return 0.0
    return float(series.mean(len(series) - series.window, len(series)) - series.mean(0, series.window))


def _alone(judged: Candidate, names: list[str], family: list[InEvals]) -> Iterator[_Found]:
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
            yield _Found(Kind.VIOLATION, f"eval {in_words(name)} collapsed", finding, alone[-1].version - 1)
            return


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
