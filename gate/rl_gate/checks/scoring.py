"""Health checks on how samples were drawn and scored."""

import numpy as np

from rl_gate.checks.outcome import (
    NO_SAMPLES,
    UNGROUPED,
    Kind,
    Note,
    Outcomes,
    each,
    holds,
    no_data,
    not_applicable,
    one,
    percent,
)
from rl_gate.checks.soundness import sample_note, status_in_words
from rl_gate.evidence.cohort import MIN_WINDOW_ROUNDS, Cohort, name_rounds
from rl_gate.evidence.run import Evidence
from rl_gate.evidence.table import NONE, PART, Array, Table
from rl_gate.policy import DistinctCompletions, ScorerHealth, Settings, Truncation
from rl_gate_tape.text import plural, quote

_MEND = "Look in the grader's log for errors and time-outs; a sample that it could not score teaches the wrong thing."


def scorer_health(evidence: Evidence, settings: ScorerHealth) -> Outcomes:
    training = evidence.training
    if not training.size:
        yield NO_SAMPLES
        return
    samples = training.samples
    unhealthy = _badly_scored(samples, settings)
    rows = np.flatnonzero(unhealthy)
    share = len(rows) / samples.size
    yield from each(
        Kind.VIOLATION if share > settings.max_run_share else Kind.WARNING,
        f"{len(rows):,} of {samples.size:,} samples were not scored properly "
        f"({percent(share)}; over {percent(settings.max_run_share)} fails)",
        rows,
        lambda row: sample_note(evidence, samples, row, _how_badly(samples, row, settings), _MEND),
    )
    if len(rows):
        yield from _bad_rounds(evidence, training, unhealthy, settings)
    yield from _dead_parts(training, settings)
    if evidence.evals and not evidence.eval_only:
        evals = evidence.all_evals.samples
        failed = np.flatnonzero(evals["status"])
        yield from each(
            Kind.WARNING,
            f"{plural(len(failed), 'eval sample')} could not be scored",
            failed,
            lambda row: sample_note(evidence, evals, row, _how_badly(evals, row, settings), _MEND),
        )
    yield holds("every sample was scored")


def _badly_scored(samples: Table, settings: ScorerHealth) -> Array:
    named, scored = np.zeros(samples.size, bool), np.zeros(samples.size, bool)
    for name in samples.parts:
        named |= ~np.isnan(samples[PART + name])
        scored |= np.isfinite(samples[PART + name])
    unhealthy: Array = (samples["status"] != 0) | (named & ~scored)
    for name in settings.required_parts:
        unhealthy |= ~np.isfinite(samples[PART + name])
    return unhealthy


def _how_badly(samples: Table, row: int, settings: ScorerHealth) -> str:
    lacking = [
        f"no {quote(name)} part" for name in settings.required_parts if not np.isfinite(samples[PART + name][row])
    ]
    return ", ".join(status_in_words(samples, row) + lacking) or "every reward part is null"


def _bad_rounds(evidence: Evidence, training: Cohort, unhealthy: Array, settings: ScorerHealth) -> Outcomes:
    starts = training.round_starts
    shares = np.add.reduceat(unhealthy, starts, dtype=np.int64) / np.diff(starts, append=training.size)
    bad = np.flatnonzero(shares > settings.max_round_share)

    def describe(number: int) -> Note:
        samples, row = training.samples, starts[number]
        at = int(samples["round"][row])
        name = evidence.name_round(int(samples["island"][row]), evidence.eval_only, at)
        message = f"{name}: {percent(shares[number])} was not scored properly"
        return Note(message, _MEND, int(samples["position"][row]), (at, at))

    summary = f"in {plural(len(bad), 'round')}, over {percent(settings.max_round_share)} was not scored properly"
    yield from each(Kind.VIOLATION, summary, bad, describe)


def _dead_parts(training: Cohort, settings: ScorerHealth) -> Outcomes:
    samples = training.samples
    # A part that only evals name is no part of training.
    names = [name for name in samples.parts if not np.isnan(samples[PART + name]).all()]
    if not names:
        return
    window = training.last_window
    inside = training.rows_in(window)
    watched = (name for name in names if name not in settings.optional_parts)
    dead = [name for name in watched if not np.isfinite(samples[PART + name][inside]).any()]

    def describe(name: str) -> Note:
        alive = samples["round"][np.isfinite(samples[PART + name])]
        since = f"it last had a value in round {alive.max()}" if len(alive) else "it never had a value"
        remedy = "Its grader is dead. If it does not apply to these tasks, add it to optional_parts in the policy."
        first = int(alive.max()) + 1 if len(alive) else int(training.round_numbers[0])
        rounds = window.rounds and (min(first, window.rounds[0]), window.rounds[1])
        return Note(f"part {quote(name)} is null throughout {window.words}; {since}", remedy, window.position, rounds)

    yield from each(Kind.VIOLATION, f"{plural(len(dead), 'reward part is', 'reward parts are')} dead", dead, describe)


def truncation(evidence: Evidence, settings: Truncation) -> Outcomes:
    scored = evidence.scored
    flags = scored.samples["truncated"]
    if scored.size and flags.max() > NONE:
        window = scored.last_window
        share, words, rounds = float((flags[scored.rows_in(window)] == 1).mean()), window.words, window.rounds
    else:
        # An engine may give each round's share, and no flag on the sample.
        told = sorted(
            (each.number, each.metrics["truncated_share"][0])
            for each in evidence.judged_rounds
            if "truncated_share" in each.metrics
        )
        if not told:
            yield no_data("truncation is not recorded", "Record truncated on each sample.")
            return
        told = told[-max(MIN_WINDOW_ROUNDS, len(told) // 10) :]
        share, rounds = sum(value for _, value in told) / len(told), (told[0][0], told[-1][0])
        words = name_rounds(*rounds)
    message = f"{percent(share)} of the last window is truncated"
    if not share <= settings.max_share:
        remedy = "Raise the length limit, or check the stop token: a cut-off answer is seldom scored right."
        if not scored.grouped:
            remedy = "Raise the step limit. If episodes always run to it, as in Pendulum, --skip truncation."
        note = Note(f"that is {words}; the limit is {percent(settings.max_share)}", remedy, rounds=rounds)
        yield one(Kind.VIOLATION, message, note)
    yield holds(message)


def distinct_completions(evidence: Evidence, settings: DistinctCompletions) -> Outcomes:
    scored = evidence.scored
    samples = scored.samples
    if scored.size and not scored.grouped:
        yield UNGROUPED
        return
    rows = np.flatnonzero((samples["completion"] != NONE) & (samples["length"] > np.int64(settings.min_length)))
    if not len(rows):
        summary = f"no completion longer than {settings.min_length} tokens has a hash"
        yield no_data(summary, "Record completion_hash and length on each sample.")
        return
    groups = np.searchsorted(scored.group_starts, rows, side="right") - 1
    keys = np.sort(groups << 31 | samples["completion"][rows])
    repeated = keys[1:][keys[1:] == keys[:-1]] >> 31
    share = len(repeated) / len(rows)
    message = f"{percent(share)} of long completions repeat a sibling"
    if share > settings.max_share:
        numbers = scored.of_groups("round")[repeated]
        rounds = int(numbers.min()), int(numbers.max())
        remedy = "Check the temperature, and that each sample and each worker has its own seed."
        detail = f"{message}, in {name_rounds(*rounds)}; the limit is {percent(settings.max_share)}"
        yield one(Kind.VIOLATION, message, Note(detail, remedy, int(scored.of_groups("position")[repeated[0]]), rounds))
    yield holds(message)


def eval_held_out(evidence: Evidence, _: Settings) -> Outcomes:
    if evidence.eval_only or not evidence.evals:
        yield not_applicable("the run does not have both training and evals", "Record an eval split.")
        return
    evals = evidence.all_evals.samples
    tasks, first_rows = np.unique(evals["task"], return_index=True)
    trained = np.unique(evidence.training.samples["task"])
    if tasks.max() == NONE or not len(trained) or trained.max() == NONE:
        yield no_data("the samples have no task ids", "Record task_id on training and eval samples.")
        return
    leaked = first_rows[np.isin(tasks, trained) & (tasks != NONE)]
    yield from each(
        Kind.VIOLATION,
        f"{len(leaked):,} of {plural(len(tasks), 'eval task')} also occur in training",
        leaked,
        lambda row: Note(
            f"task {quote(evals.text('task', row) or '')} is in both",
            "Evaluate on tasks that were held out, with ids that differ from the training set's.",
            int(evals["position"][row]),
        ),
    )
    yield holds(f"none of {plural(len(tasks), 'eval task')} was trained on")
