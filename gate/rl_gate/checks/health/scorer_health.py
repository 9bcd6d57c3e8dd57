"""Graders that failed on some samples or died, in training or in the last eval."""

from collections.abc import Sequence

import numpy as np
from pydantic import Field

from rl_gate.checks.declaration import Need, check
from rl_gate.checks.domains import share_in
from rl_gate.checks.findings import on_curve, round_finding, sample_finding, status_in_words, worth_naming
from rl_gate.checks.health.dead_graders import dead_parts, never_score_together, pays_for_nothing
from rl_gate.checks.logs.record import parts_without_scores
from rl_gate.checks.outcome import NO_SAMPLES, Kind, Outcome, Outcomes, each, holds, one, only_warning
from rl_gate.checks.reading import Steps
from rl_gate.checks.settings import Settings, Share
from rl_gate.evidence.candidate import Candidate
from rl_gate.evidence.cohort import Cohort, is_scored
from rl_gate.evidence.evaluations import Evaluation
from rl_gate.evidence.examples import keys_of
from rl_gate.evidence.rounds import RoundRecord
from rl_gate.evidence.table import PART, Array, Table
from rl_gate.statistics.estimates import percent, share
from rl_gate.statistics.thresholds import ANY_DOMAIN, SMALL_EVAL, WINDOWS
from rl_gate.verdict import Finding
from rl_gate_tape.text import plural, quote

_SEE_THE_LOG = (
    "Look in the grader's log for errors and time-outs; a sample that it could not score teaches the wrong thing."
)
_REMEDY = "Find the cause, and run that eval again in a new launch. Or promote an earlier --checkpoint."
_LEAST_OF_AN_EVAL = 0.25  # A quick eval on a part of the tasks is usual, so a half would be too strict.


class ScorerHealthSettings(Settings):
    required_parts: list[str] = Field(default=[], description="Reward parts that every sample must have.")
    optional_parts: list[str] = Field(default=[], description="Reward parts that may stay null.")
    max_run_share: Share = Field(
        default=0.05, description="The share of training, or of an eval, that may be badly scored."
    )
    max_round_share: Share = Field(default=0.5, description="The share of one round that may be badly scored.")


def _beyond_saving(judged: Candidate, settings: ScorerHealthSettings) -> Steps:
    """A share of the run can still fall, but a round that was mostly unscored stays so."""
    if judged.domain is not None:
        yield from (only_warning(each) for each in scorer_health.run(judged, settings) if isinstance(each, Outcome))
        return
    scored = is_scored(judged.run.everything.samples)
    ended = (each for each in judged.rounds if each.declared and each.samples)
    if not scored.all() and any(1 - scored[each.rows].mean() > settings.max_round_share for each in ended):
        yield from scorer_health.run(judged, settings)


@check(
    "scorer-health",
    family="health",
    order=120,
    level="block",
    needs=Need.SAMPLES | Need.EVALS | Need.AVERAGES,
    settings=ScorerHealthSettings,
    live=_beyond_saving,
    gates_comparisons=True,
    by_domain=True,
    question="Did the graders work?",
    risk="One grader died or timed out, and the run trains on what is left of the reward.",
    rule="A sample is badly scored if its status is not `ok`, all its parts are null, or it lacks a required part. "
    "Any such training sample warns, and so does an eval sample that is not `ok`. The check fails if:\n"
    "- over `max_run_share` of training, or `max_round_share` of one round, is badly scored;\n"
    "- the last eval of a set is empty, has under a quarter of the tasks of every earlier one, or is badly scored "
    "clearly beyond `max_run_share`;\n"
    "- a reward part has no value in the last window, unless it is optional or its domains were not drawn;\n"
    "- a domain scores next to nothing in training, and well in its eval, or too many small ones never score.\n"
    "A domain that is missing from the last eval is a warning sign.",
    remedy="Fix the grader, and run a failed eval again. If a part does not apply to these tasks, list it in "
    "`optional_parts`.",
)
def scorer_health(judged: Candidate, settings: ScorerHealthSettings) -> Outcomes:
    if judged.domain is not None or len(judged.domains) == 1:
        yield from pays_for_nothing(judged)
    else:
        yield from never_score_together(judged, settings.terms.domains_that_may_fall)
    if judged.run.averages:
        yield from parts_without_scores(judged, settings.optional_parts)
        return
    if judged.training.size and not judged.repeats_training:
        yield from _in_training(judged, settings)
    elif judged.domain is None:
        yield NO_SAMPLES
        return
    if not judged.run.eval_only:
        yield from _failed_evals(judged, settings)
    if judged.domain is not None:
        yield from _left_out_of_the_eval(judged, settings)
    elif not judged.run.eval_only:
        yield from _empty_evals(judged)
        evals = judged.all_evals.samples if judged.evals else Table()
        failed = np.flatnonzero(evals["status"])
        yield from each(
            Kind.WARNING,
            f"{plural(len(failed), 'eval sample')} could not be scored",
            worth_naming(evals, failed),
            lambda row: sample_finding(judged, evals, row, _how_badly(evals, row, settings), _SEE_THE_LOG),
        )
    yield holds("every sample was scored")


def _in_training(judged: Candidate, settings: ScorerHealthSettings) -> Outcomes:
    training, limit = judged.training, settings.max_run_share
    samples = training.samples
    unhealthy = _badly_scored(samples, settings.required_parts)
    if len(rows := np.flatnonzero(unhealthy)):
        bad = share_in(judged, len(rows) / samples.size, samples.size, len(training.group_starts))

        def describe(row: int) -> Finding:
            finding = sample_finding(judged, samples, row, _how_badly(samples, row, settings), _SEE_THE_LOG)
            return on_curve("unscored", finding) if np.isnan(samples["reward"][row]) else finding

        yield from each(
            Kind.VIOLATION if bad.low > limit else Kind.WARNING,
            f"{bad.evidence} samples had a scoring error ({percent(bad.value)}; over {percent(limit)} fails)",
            worth_naming(samples, rows) if judged.domain is None or bad.value > limit else (),
            describe,
            samples["position"][rows],
        )
        if judged.domain is None:
            yield from _bad_rounds(judged, training, unhealthy, settings)
        elif bad.low <= settings.max_round_share:
            yield from _bad_end(judged, unhealthy, settings.max_round_share)
    yield from dead_parts(judged, settings.optional_parts)


def _badly_scored(samples: Table, required_parts: Sequence[str]) -> Array:
    named, scored = np.zeros(samples.size, bool), np.zeros(samples.size, bool)
    for name in samples.parts:
        named |= ~np.isnan(samples[PART + name])
        scored |= np.isfinite(samples[PART + name])
    unhealthy: Array = (samples["status"] != 0) | (named & ~scored)
    for name in required_parts:
        unhealthy |= ~np.isfinite(samples[PART + name])
    return unhealthy


def _how_badly(samples: Table, row: int, settings: ScorerHealthSettings) -> str:
    lacking = [
        f"no {quote(name)} part" for name in settings.required_parts if not np.isfinite(samples[PART + name][row])
    ]
    return ", ".join(status_in_words(samples, row) + lacking) or "every reward part is null"


def _bad_rounds(judged: Candidate, training: Cohort, unhealthy: Array, settings: ScorerHealthSettings) -> Outcomes:
    starts = training.round_starts
    shares = np.add.reduceat(unhealthy, starts, dtype=np.int64) / np.diff(starts, append=training.size)
    bad = np.flatnonzero(shares > settings.max_round_share)

    def describe(number: int) -> Finding:
        samples, row = training.samples, starts[number]
        at = int(samples["round"][row])
        name = judged.run.name_round(int(samples["island"][row]), judged.run.eval_only, at)
        message = f"{name}: {percent(shares[number])} was not scored properly"
        end = starts[number + 1] if number + 1 < len(starts) else training.size
        examples = keys_of(samples, row + np.flatnonzero(unhealthy[row:end]))
        finding = judged.finding(message, _SEE_THE_LOG, int(samples["position"][row]), (at, at), examples)
        return on_curve("unscored", finding)

    summary = f"in {plural(len(bad), 'round')}, over {percent(settings.max_round_share)} was not scored properly"
    yield from each(Kind.VIOLATION, summary, bad, describe)


def _bad_end(own: Candidate, unhealthy: Array, limit: float) -> Outcomes:
    """A domain has too few groups in a round, so its last window stands in."""
    window = own.training.last_window
    late = unhealthy[own.training.rows_in(window)]
    if (bad := share_in(own, float(late.mean()), len(late), len(window.groups))).low > limit:
        message = f"{bad.as_a_share} of {window.words} was not scored properly"
        finding = on_curve("unscored", own.finding(message, _SEE_THE_LOG, window.position, window.rounds))
        yield one(Kind.VIOLATION, f"at the end, over {percent(limit)} was not scored properly", finding)


def _left_out_of_the_eval(own: Candidate, settings: ScorerHealthSettings) -> Outcomes:
    """A loop that drops the tasks which failed can drop a whole domain."""
    if not own.evals or own.domain in settings.terms.domains_that_may_fall:
        return
    last, newest = own.evals[-1], own.whole.evals[-1]
    if last.version < newest.version and max(map(_tasks, own.evals)) >= WINDOWS:
        message = f"it was last evaluated at version {last.version}, and other tasks were at version {newest.version}"
        remedy = (
            f"Evaluate version {own.version} on it too, under the same name. "
            "If it no longer matters, set may_fall = true in its [domains] table."
        )
        finding = own.finding(message, remedy, newest.position, samples=[])
        yield one(settings.warning_sign, "it is missing from the last eval", finding)


def _failed_evals(judged: Candidate, settings: ScorerHealthSettings) -> Outcomes:
    """An eval that failed in mid-run counts only against its own version, as a later one worked."""
    version, failed = judged.version or 0, dict[int, tuple[Evaluation, float]]()
    cut: list[tuple[Evaluation, int]] = []
    for own in (own for view in judged.with_islands for own in view.eval_sets()):
        evals, last = own.evals, own.evals[-1]
        if last.version != version and last is not own.slice.evals[-1]:
            continue
        unscored = float((_badly_scored(last.cohort.samples, ()) | ~is_scored(last.cohort.samples)).mean())
        # Tasks fail whole, and one of a few may be bad luck.
        tasks, alpha = _tasks(last), ANY_DOMAIN / judged.family
        if unscored and share(unscored * tasks, tasks, alpha).low > settings.max_run_share:
            failed.setdefault(last.position, (last, unscored))
        # A loop that drops the tasks which failed leaves no unscored sample, only a small eval.
        fewest = min((_tasks(each) for each in evals[:-1]), default=0)
        if tasks < _LEAST_OF_AN_EVAL * fewest and (judged.domain is None or fewest >= SMALL_EVAL):
            cut.append((last, fewest))
    yield from each(
        Kind.VIOLATION,
        "the last eval was cut short",
        cut,
        lambda it: judged.finding(
            f"the eval of version {it[0].version} has {_tasks(it[0]):,} of the {it[1]:,} or more tasks of earlier ones",
            f"{_REMEDY} If it is meant to be this small, waive this check.",
            it[0].position,
        ),
    )
    yield from each(
        Kind.VIOLATION,
        f"over {percent(settings.max_run_share)} of the last eval could not be scored",
        list(failed.values()),
        lambda it: judged.finding(
            f"{percent(it[1])} of the eval of version {it[0].version} was not scored", _REMEDY, it[0].position
        ),
    )


def _empty_evals(judged: Candidate) -> Outcomes:
    empty = [record for record in judged.run.rounds if record.eval and not record.samples]
    yield from each(
        Kind.VIOLATION,
        "the last eval is empty",
        [
            record
            for record in empty
            if _counts_against(judged, min(_version_of(judged, record), judged.run.last_version or 0))
        ],
        lambda record: round_finding(judged, record, "has no samples", _REMEDY),
    )


def _tasks(evaluation: Evaluation) -> int:
    """Or its groups or episodes, if the samples name no tasks."""
    scores = evaluation.scores("reward")
    return len(scores.means if scores else evaluation.cohort.group_starts)


def _counts_against(judged: Candidate, version: int) -> bool:
    """An empty eval does not say which set it was of. If every set has an eval of that version, none is missing."""
    own, sets = judged.version or 0, judged.eval_sets()
    if version > own or (version < own and any(later.version > version for later in judged.run.evals)):
        return False
    return not sets or any(one.evals[-1].version < version for one in sets)


def _version_of(judged: Candidate, empty: RoundRecord) -> int:
    """Only samples name a version. Evals are numbered by theirs, or else follow its publication."""
    sampled = [record for record in judged.run.rounds if record.eval and record.samples]
    published = judged.run.islands[empty.island].publications
    # A count of evals starts as versions do, so the first one or two say nothing.
    is_by_version = all(record.number == record.version for record in sampled) and (
        empty.number > len(sampled) or any(record.number for record in sampled)
    )
    if is_by_version and empty.number in published:
        return empty.number
    before = (version for version, mark in published.items() if mark.position < empty.position)
    return max(before, default=min(published, default=empty.number))
