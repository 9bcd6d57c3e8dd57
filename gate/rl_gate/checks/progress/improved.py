"""Whether the judged version is better than the one that the run began with."""

from dataclasses import replace
from typing import NamedTuple

from pydantic import Field

from rl_gate.checks.benchmark_evidence import benchmark_gain, is_against_another_model
from rl_gate.checks.declaration import Need, check
from rl_gate.checks.findings import in_evals
from rl_gate.checks.gains import decide_gain, undecided
from rl_gate.checks.objective import in_words, not_recorded, objective_of
from rl_gate.checks.outcome import NO_SAMPLES, Kind, Outcome, Outcomes, holds, no_data, one, unplaced
from rl_gate.checks.progress.watched import (
    InEvals,
    eval_series,
    had_collapsed_at,
    in_training_words,
    own_evals_score_nothing,
    series_of,
)
from rl_gate.checks.settings import Settings, Threshold
from rl_gate.evidence.averages import SCORE, other_scores
from rl_gate.evidence.candidate import Candidate
from rl_gate.statistics.estimates import Estimate, difference, percent
from rl_gate.statistics.evals import at_worst, shared, shows_its_noise
from rl_gate.statistics.falls import Limits
from rl_gate.statistics.gains import gain_of
from rl_gate.statistics.mix import allowing_for_the_shifts
from rl_gate.statistics.thresholds import ALPHA, FEW_LOST, HALF, MIN_UNITS, RELEASE_MIN_GAIN, SHARE_OF_EVALS, WINDOWS
from rl_gate_tape.text import plural

_WORSE = "The policy got worse. Check the reward's sign and the learning rate."
_EVALUATE = "Evaluate the first version and this one on the same tasks."


class ImprovedSettings(Settings):
    min_gain: Threshold | None = Field(
        default=None, description="The least gain that counts; under release, 0.01 of success.", examples=[0.01]
    )


class _Answer(NamedTuple):
    outcome: Outcome
    gain: Estimate | None = None
    is_final: bool = True  # False where training may still show what the evals could not
    is_a_veto: bool = False  # whatever another eval set shows


@check(
    "improved",
    order=240,
    release="required",
    needs=Need.ROUNDS | Need.EVALS | Need.CHECKPOINT,
    settings=ImprovedSettings,
    on_scores=True,
    claim="improved",
    question="Is the judged version better than the first?",
    risk="The run trained, but its model is no better.",
    rule="The lower bound on the gain in the objective must be above 0, and the gain must reach `min_gain`. It "
    "compares the judged version's eval with the first eval, and counts lost tasks against the run. Of several eval "
    "sets, one must gain and none may clearly lose. Without such evals it uses training, unless sampling is adaptive "
    "or filtered. Recovery from a crash is no gain. A benchmark's gain over `--benchmarks-before` counts too, unless "
    "the tape shows a loss.",
    remedy="Evaluate the first version and this one on the same tasks, on as many as the finding asks for. Or train "
    "for longer.",
)
def improved(judged: Candidate, settings: ImprovedSettings) -> Outcomes:
    if judged.curve("reward") is None:
        yield NO_SAMPLES
        return
    objective = objective_of(settings.terms, judged)
    if missing := not_recorded(objective, judged):
        yield missing
        return
    # Where benchmarks may show the gain too, they and the tape have half of the error rate each.
    alpha = ALPHA / judged.rivals / (2 if is_against_another_model(judged) else 1)
    answer = _from_evals(judged, objective, SHARE_OF_EVALS * alpha)
    if answer is None:
        answer = _from_training(judged, objective, alpha)
    elif not answer.is_final:
        trained = _from_training(judged, objective, (1 - SHARE_OF_EVALS) * alpha)
        answer = trained if trained.outcome.kind is Kind.HOLDS else answer
    speaks_against = answer.is_a_veto or answer.outcome.kind is Kind.VIOLATION
    if not speaks_against and (risen := benchmark_gain(judged, settings.terms, ALPHA / 2, settings.min_gain or 0)):
        yield holds(risen.change_in_words)
        return
    least = settings.min_gain
    if least is None and (settings.terms.profile, objective) == ("release", "success"):
        least = RELEASE_MIN_GAIN
    if answer.outcome.kind is Kind.HOLDS and answer.gain and least and answer.gain.value < least:
        remedy = "Train for longer, or lower min_gain in [checks.improved]."
        kind = Kind.VIOLATION if answer.gain.high < least else Kind.UNDECIDED
        yield one(kind, f"the gain is under {least:g}", unplaced(answer.outcome.summary, remedy))
    else:
        yield _with_advice_on_keys(judged, answer.outcome)


def _with_advice_on_keys(judged: Candidate, outcome: Outcome) -> Outcome:
    if not ((log := judged.run.averages) and (log.guessed_eval or other_scores(judged.slice.series))):
        return outcome
    advice = "A key that is not known to be this run's eval shows no gain. Name it with --metric eval=KEY."
    findings = [each.model_copy(update={"remedy": f"{advice} {each.remedy}"}) for each in outcome.findings]
    return replace(outcome, findings=findings)


def _from_evals(judged: Candidate, objective: str, alpha: float) -> _Answer | None:
    """One set has to show a gain, and none a clear loss. None if the evals say nothing of the judged version."""
    own = [each for each in judged.evals if each.version == judged.version]
    if lost := [each for each in own if each.scores("reward") is None]:
        return _cannot_tell(judged, "no sample of this version's eval could be scored", lost[0].position)
    # Keys that are not known to be scores show no gain, and each can speak against one.
    is_guessed = judged.run.averages and judged.run.averages.guessed_eval
    parts = [judged, *(judged.domains.values() if is_guessed else ())]
    sets = [each for part in parts for each in eval_series(part, objective)]
    sets += [each for name in other_scores(judged.slice.series) for each in eval_series(judged, name)]
    limits = Limits().among(len(sets))
    for evals, what in ((each.evals, each.what) for each in sets if each.evals.version != judged.version):
        fall = evals.fall(limits) or evals.below_the_first(limits)
        if fall and not had_collapsed_at(judged, objective, evals.version):
            return _cannot_tell(judged, f"{what} fell {fall}, and was not measured again", fall.curve.positions[-1])
    # A log's last eval seldom falls on its last step. It can speak against a gain, but not for one.
    sets = [each for each in sets if each.evals.version == judged.version or not each.evals.scored]
    sets = [it for it in sets if not had_collapsed_at(judged, objective, int(it.evals.series.curve.versions[0]))]
    said = [(_by_task if each.evals.scored else _by_means)(judged, each, alpha / len(sets)) for each in sets]
    answers = [
        answer
        for answer, watched in zip(said, sets, strict=True)
        if answer and not (answer.outcome.kind is Kind.HOLDS and (is_guessed or watched.name.startswith(SCORE)))
    ]
    if not answers and own_evals_score_nothing(judged, objective):
        return _cannot_tell(judged, f"this version's eval {in_words(objective)} is next to nothing", own[-1].position)
    return max(answers, key=lambda it: (it.is_a_veto, it.outcome.kind is Kind.HOLDS, it.is_final), default=None)


def _by_task(judged: Candidate, watched: InEvals, alpha: float) -> _Answer:
    (first, before), (last, after) = watched.evals.scored[0], watched.evals.scored[-1]
    both, worst = shared(before, after), at_worst(before, after)
    assert both is not None
    is_held_out = both.paired or last.cohort.grouped
    units, lost = "task" if is_held_out else "episode", max(len(worst.after) - len(both.after), 0)
    if both.paired and lost > max(FEW_LOST * len(worst.after), 1):
        return _cannot_tell(
            judged, f"{lost:,} of {len(worst.after):,} tasks are scored in one eval only", last.position
        )
    # Episodes are of the environment that was trained on, so training can speak where a few of them cannot.
    is_from_the_start = _is_from_the_start(judged, first.version)
    is_final = is_held_out and is_from_the_start
    if both.units < MIN_UNITS:
        too_few = no_data(f"the evals are too small: they need {MIN_UNITS} {units}s", f"Evaluate on more {units}s.")
        return _Answer(too_few, is_final=is_final)
    evidence = f"from version {first.version} to {last.version}, on {plural(len(both.after), units)}"
    if (plain := difference(both, alpha).resting_on(evidence)).high < 0:
        message, versions = f"{watched.what} changed by {plain}", (first.version, last.version)
        finding = in_evals(judged.finding(message, _WORSE, last.position), judged, watched.name, versions)
        loss, is_a_veto = one(Kind.VIOLATION, message, finding), difference(both, alpha / WINDOWS).high < 0
        # An eval from late in the run may have little left to gain, but training must not outvote a held-out loss.
        return _Answer(loss, is_final=is_held_out or is_from_the_start, is_a_veto=is_a_veto)
    gain = difference(worst, alpha).resting_on(evidence + (f", counting {lost:,} lost against it" if lost else ""))
    message = f"{watched.what} changed by {gain}"
    if gain.low > 0:
        return _Answer(holds(message), gain)
    return _Answer(undecided(gain, 0, message, f"eval {units}s"), is_final=is_final)


def _by_means(judged: Candidate, watched: InEvals, alpha: float) -> _Answer | None:
    """None if they are too few to show a gain, and say nothing against one."""
    evals, curve = watched.evals, watched.evals.series.curve
    gain, can_tell = evals.since_the_first(alpha), shows_its_noise(curve)
    message, is_own = f"{watched.what} changed by {gain}", evals.version == judged.version
    if not can_tell and gain.value > 0:
        return None
    if can_tell and (gain.high < 0 or (gain.low > 0 and is_own)):
        return _Answer(decide_gain(gain, message, "evals", _WORSE), gain)
    message += "" if can_tell else ", in too few evals to tell"
    message += "" if is_own else f", and there is none of version {judged.version}"
    remedy = "Evaluate more often, on more tasks, and at the first step and the last."
    outcome = one(Kind.UNDECIDED, "the evals show no gain", judged.finding(message, remedy, int(curve.positions[-1])))
    return _Answer(outcome, is_final=gain.low <= 0 and _is_from_the_start(judged, int(curve.versions[0])))


def _is_from_the_start(judged: Candidate, version: int) -> bool:
    """A log's first eval often follows a few steps."""
    curve = judged.curve("reward")
    allowed = len(curve) // (2 * WINDOWS) + 1 if curve and judged.run.averages else 0
    return curve is None or bool(version <= curve.versions[min(allowed, len(curve) - 1)])


def _cannot_tell(judged: Candidate, message: str, position: int) -> _Answer:
    return _Answer(one(Kind.UNDECIDED, message, judged.finding(message, _EVALUATE, int(position))), is_a_veto=True)


def _from_training(judged: Candidate, objective: str, alpha: float) -> _Answer:
    sampling, curve = judged.run.header.sampling, judged.performance(objective)
    if sampling in ("adaptive", "filtered") or curve is None:
        cause = f"sampling is {sampling}" if curve else f"training has no {in_words(objective)}"
        message = f"{cause}, so only evals can show a gain, and this version has none to compare"
        return _Answer(one(Kind.UNDECIDED, "training cannot show a gain", unplaced(message, _EVALUATE)))
    if (share := _late_coverage(judged, objective)) < HALF:
        message = (
            f"{in_words(objective)} is null on most of the late samples that would have had it ({percent(1 - share)})"
        )
        finding = unplaced(message, f"Fix its grader. {_EVALUATE}")
        return _Answer(one(Kind.UNDECIDED, "too few samples are scored", finding))
    if (series := series_of(judged, objective, curve)) is None:
        needs = f"{WINDOWS} episodes" if curve.unit == "episode" else f"{WINDOWS} rounds"
        needs += f", or 2 rounds of {MIN_UNITS} groups" if curve.unit == "group" else ""
        return _Answer(no_data(f"the run is too short: it needs {needs}", f"Train for longer. Or: {_EVALUATE}"))
    gain = allowing_for_the_shifts(gain_of(series, alpha), curve)
    message = f"training {in_training_words(objective, series)} changed by {gain}"
    if judged.evals and judged.evals[-1].version == judged.version:
        message += "; its eval could not show a gain"
    if gain.side_of(0):
        return _Answer(decide_gain(gain, message, "rounds", _WORSE), gain)
    cause = "The scores vary too much to tell." if gain.value > 0 else "It ends no higher than it began."
    remedy = f"{cause} Train for longer, or record an evaluation at the start and the end."
    return _Answer(one(Kind.UNDECIDED, "the difference is within the noise", unplaced(message, remedy)))


def _late_coverage(judged: Candidate, objective: str) -> float:
    """The share of the last window's samples that have the objective, over that of the first window's."""
    reward, curve = judged.curve("reward"), judged.curve(objective)
    if reward is None or curve is None or curve is reward or not reward.is_long_enough:
        return 1.0
    first, last = reward.rounds[len(reward) - reward.last_window_start - 1], reward.rounds[reward.last_window_start]
    early = curve.sizes[curve.rounds <= first].sum() / reward.sizes[reward.rounds <= first].sum()
    late = curve.sizes[curve.rounds >= last].sum() / reward.sizes[reward.rounds >= last].sum()
    return float(late / early) if early else 1.0
