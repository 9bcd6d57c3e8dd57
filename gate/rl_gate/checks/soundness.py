"""Evidence checks on the files and their values: readable, integrity, has-samples, rewards-numeric, finished."""

from collections.abc import Sequence

import numpy as np

from rl_gate.checks.outcome import Kind, Note, Outcomes, each, holds, not_applicable, one, percent
from rl_gate.evidence.attempts import Attempt, Island
from rl_gate.evidence.columns import STATUSES
from rl_gate.evidence.run import Evidence
from rl_gate.evidence.table import Table
from rl_gate.policy import RewardsNumeric, Settings
from rl_gate_tape.events import MAX_REWARD
from rl_gate_tape.text import plural, quote, shorten

_KINDS = {"fail": Kind.VIOLATION, "inconclusive": Kind.UNDECIDED, "warn": Kind.WARNING}


def source_problems(evidence: Evidence, check_id: str) -> Outcomes:
    for status, kind in _KINDS.items():
        found = [problem for problem in evidence.problems if (problem.check, problem.status) == (check_id, status)]
        if found:
            summary = found[0].message + (f", and {len(found) - 1:,} more" if len(found) > 1 else "")
            yield from each(kind, summary, found, lambda it: Note(it.message, it.remedy, it.position))


def readable(evidence: Evidence, _: Settings) -> Outcomes:
    bad = evidence.bad_lines
    yield from source_problems(evidence, "readable")
    yield from each(
        Kind.VIOLATION,
        f"{plural(bad.size, 'line')} cannot be read",
        range(bad.size),
        lambda row: Note(bad.text("cause", row) or "", bad.text("remedy", row) or "", int(bad["position"][row])),
    )
    yield holds("every line was read")


def integrity(evidence: Evidence, _: Settings) -> Outcomes:
    problems = list(source_problems(evidence, "integrity"))
    if problems:
        yield from problems
    elif evidence.sealed:
        yield holds("every byte is under the checksum chain")
    else:
        yield not_applicable("the source is not sealed", "Record the run with the Recorder or an adapter.")


def has_samples(evidence: Evidence, _: Settings) -> Outcomes:
    if evidence.everything.size:
        yield holds(plural(evidence.everything.size, "sample"))
        return
    remedies = (record.tally.event.remedy_without_samples for record in evidence.rounds if record.tally)
    remedy = next(filter(None, remedies), "Check the path, and that the trainer writes rl_sample_outcome events.")
    counted = f", although it declares {plural(len(evidence.rounds), 'round')}" if evidence.rounds else ""
    note = Note(f"the source holds no sample{counted}", remedy, 0 if evidence.sources else None)
    yield one(Kind.UNDECIDED, "there is no sample", note)


def rewards_numeric(evidence: Evidence, settings: RewardsNumeric) -> Outcomes:
    samples = evidence.everything.samples
    if not samples.size:
        yield not_applicable("there is no sample", "See has-samples.")
        return
    rows = np.flatnonzero(np.isnan(samples["reward"]))
    explained = samples["status"][rows] != 0
    unexplained, unscored = rows[~explained], rows[explained]
    remedy = f"Write the reward as a finite JSON number (up to {MAX_REWARD:g}), or as null with a status."
    yield from each(
        Kind.VIOLATION,
        f"{len(unexplained):,} of {samples.size:,} rewards "
        + ("is not a number" if len(unexplained) == 1 else "are not numbers"),
        unexplained,
        lambda row: _bad_reward(evidence, samples, row, remedy),
    )
    share = len(unscored) / samples.size
    tolerated = share <= settings.max_unscored
    advice = "Mend the grader." + (
        "" if tolerated else " To tolerate a few, set max_unscored in [checks.rewards-numeric]."
    )
    yield from each(
        Kind.WARNING if tolerated else Kind.VIOLATION,
        f"{len(unscored):,} of {samples.size:,} samples could not be scored "
        f"({percent(share)}; {percent(settings.max_unscored)} is allowed)",
        unscored,
        lambda row: _bad_reward(evidence, samples, row, advice),
    )
    yield holds("every reward is a finite number")


def _bad_reward(evidence: Evidence, samples: Table, row: int, remedy: str) -> Note:
    said = [f"reward is {samples.text('fault', row) or 'null'}", *status_in_words(samples, row)]
    return sample_note(evidence, samples, row, ", ".join(said), remedy)


def status_in_words(samples: Table, row: int) -> list[str]:
    if not samples["status"][row]:
        return []
    error = samples.text("error", row)
    return [f"status {STATUSES[samples['status'][row]]}" + (f": {quote(error, 160)}" if error else "")]


def sample_note(evidence: Evidence, samples: Table, row: int, message: str, remedy: str) -> Note:
    number = int(samples["round"][row])
    rounds = None if samples["eval"][row] else (number, number)
    return Note(f"{evidence.name_sample(samples, row)}: {message}", remedy, int(samples["position"][row]), rounds)


def finished(evidence: Evidence, _: Settings) -> Outcomes:
    if not evidence.islands:
        yield not_applicable("nothing was recorded", "See has-samples.")
    for island in evidence.islands.values():
        for attempt in dict.fromkeys([island.last_trained, island.attempts[-1]]):
            yield from _ending(evidence, island, attempt)
        yield from _planned_rounds(evidence, island)
    yield holds("the run ended well")


def _ending(evidence: Evidence, island: Island, attempt: Attempt) -> Outcomes:
    number, count = island.attempts.index(attempt) + 1, len(island.attempts)
    who = evidence.name_island(island.id) + (f"attempt {number} of {count}" if count > 1 else "the run")
    if badly := [mark for mark in attempt.ends if mark.event.status != "completed"]:
        yield from each(
            Kind.VIOLATION,
            f"{who} ended as {badly[0].event.status}",
            badly,
            lambda mark: Note(
                f"{who} ended as {mark.event.status}"
                + (f": {shorten(mark.event.error, 200)}" if mark.event.error else ""),
                "Mend the cause, then resume the run or train again.",
                mark.position,
            ),
        )
    elif attempt.ends:
        return
    elif attempt.start is None or attempt.header.imported_from:
        remedy = "Record the run with the Recorder or an adapter"
        remedy += ", or give --rounds to hold it to a length." if len(evidence.judged_rounds) > 1 else "."
        yield one(Kind.WARNING, "nothing marks the run's end", Note("a lost tail would not show", remedy))
    else:
        remedy = "It was killed, is still running, or the tape is cut short. Wait for its end, or resume it."
        yield one(
            Kind.UNDECIDED,
            f"{who} has no end",
            Note(f"{who} starts here and never ends", remedy, attempt.start.position),
        )


def _planned_rounds(evidence: Evidence, island: Island) -> Outcomes:
    attempt = island.last_trained
    planned = attempt.header.rounds
    if planned is None or not attempt.ends or any(mark.event.stop_reason for mark in attempt.ends):
        return
    numbers = [each.number for each in evidence.trained_rounds[island.id]]
    done = len(numbers) + (_rounds_before(numbers) if island.attempts[0].header.resumed_from is not None else 0)
    if done < planned:
        message = f"{evidence.name_island(island.id)}{done:,} of the {planned:,} planned rounds were trained"
        remedy = "Resume the run. If it stopped on purpose, give rl_run_end a stop_reason (Recorder.stop_early)."
        yield one(Kind.UNDECIDED, message, Note(message, remedy, attempt.ends[0].position))


def _rounds_before(numbers: Sequence[int]) -> int:
    """A resumed run can go on in a new file, which lacks the rounds that it already trained."""
    step = numbers[1] - numbers[0] if len(numbers) > 1 else 1
    return max(numbers[0], 0) // step if numbers else 0
