"""How the run ended."""

import math
from collections.abc import Sequence

from pydantic import Field

from rl_gate.checks.averages.evidence import stopped_short
from rl_gate.checks.declaration import Need, check
from rl_gate.checks.outcome import Kind, Outcomes, each, holds, not_applicable, one
from rl_gate.checks.settings import EvidenceSettings
from rl_gate.evidence.candidate import Candidate
from rl_gate.evidence.exports import lineage
from rl_gate.evidence.islands import Attempt, Island
from rl_gate_tape.text import shorten

_ONLY_BEFORE = "counts only with a --checkpoint from before the end"
_FIX = "Fix the cause, then resume the run or train again."
_CLOSE_FIRST = (
    "If it was stopped from outside, resume it. If the script ends this way on purpose, close the tape first."
)


class FinishedSettings(EvidenceSettings):
    stopped_at: int | None = Field(
        default=None, description="For a log that stops short of its plan on purpose: its last step.", examples=[250]
    )


def _why_not_waivable(judged: Candidate) -> str | None:
    """What a later attempt records without training may be the very state that crashed."""
    if (saved := judged.recorded_checkpoint) is None:
        return _ONLY_BEFORE
    saved = lineage(saved, judged.run.checkpoints)[-1]
    island = judged.run.islands[saved.event.island_id]
    later = island.attempts[island.attempts.index(island.last_trained) + 1 :]
    spans = ((each.start.position, each.ends[-1].position if each.ends else math.inf) for each in later if each.start)
    return _ONLY_BEFORE if any(start < saved.position < end for start, end in spans) else None


@check(
    "finished",
    family="evidence",
    order=60,
    level="required",
    needs=Need.ATTEMPTS,
    settings=FinishedSettings,
    bars_a_waiver=_why_not_waivable,
    question="Did the run end well?",
    rule="Fails if the last attempt, or the last that trained, failed or was interrupted. A start with no end, or "
    "fewer rounds than it or a later attempt planned with no `stop_reason`, is inconclusive. "
    "A source that cannot mark its end warns.",
)
def finished(judged: Candidate, settings: FinishedSettings) -> Outcomes:
    if not judged.run.islands:
        yield not_applicable("nothing was recorded", "See has-samples.")
        return
    if (log := judged.run.averages) and log.unfinished:
        yield stopped_short(judged, log, settings.stopped_at)
        return
    for island in judged.run.islands.values():
        for attempt in dict.fromkeys([island.last_trained, island.attempts[-1]]):
            yield from _ending(judged, island, attempt)
        yield from _planned_rounds(judged, island)
    yield holds("the run completed")


def _ending(judged: Candidate, island: Island, attempt: Attempt) -> Outcomes:
    number, count = island.attempts.index(attempt) + 1, len(island.attempts)
    who = judged.run.name_island(island.id) + (f"attempt {number} of {count}" if count > 1 else "the run")
    if badly := [mark for mark in attempt.ends if mark.event.status != "completed"]:
        yield from each(
            Kind.VIOLATION,
            f"{who} ended as {badly[0].event.status}",
            badly,
            lambda mark: judged.finding(
                f"{who} ended as {mark.event.status}"
                + (f": {shorten(mark.event.error, 200)}" if mark.event.error else ""),
                _CLOSE_FIRST if (mark.event.error or "").startswith(("SystemExit", "GeneratorExit")) else _FIX,
                mark.position,
            ),
        )
    elif attempt.ends:
        return
    elif attempt.start is None or attempt.header.imported_from:
        remedy = "Record the run with the Recorder or an adapter"
        remedy += (
            ", or give --rounds to require a length." if sum(map(len, judged.run.trained_rounds.values())) > 1 else "."
        )
        yield one(
            Kind.WARNING,
            "nothing marks the run's end",
            judged.finding("if the end of the run was lost, nothing would show it", remedy),
        )
    else:
        remedy = "It was killed, is still running, or the tape is cut short. Wait for its end, or resume it."
        yield one(
            Kind.UNDECIDED,
            f"{who} has no end",
            judged.finding(f"{who} starts here and never ends", remedy, attempt.start.position),
        )


def _planned_rounds(judged: Candidate, island: Island) -> Outcomes:
    attempt = _with_the_plan(island)
    if attempt is None or (planned := attempt.header.rounds) is None or not attempt.ends:
        return
    numbers = [each.number for each in judged.run.trained_rounds[island.id]]
    done = len(numbers) + (_rounds_before(numbers) if island.attempts[0].header.resumed_from is not None else 0)
    if done < planned:
        message = f"{judged.run.name_island(island.id)}{done:,} of the {planned:,} planned rounds were trained"
        remedy = "Resume the run. If it stopped on purpose, give rl_run_end a stop_reason (Recorder.stop_early)."
        yield one(Kind.UNDECIDED, message, judged.finding(message, remedy, attempt.ends[0].position))


def _with_the_plan(island: Island) -> Attempt | None:
    """The last attempt that trained, or a later one that planned more. None if that plan was given up on purpose.

    An eval or export repeats the header of the training that it follows, so the same plan again is no new one.
    """
    planner, is_given_up = island.last_trained, False
    for attempt in island.attempts[island.attempts.index(planner) :]:
        if attempt.ends and (attempt.header.rounds or 0) > (planner.header.rounds or 0):
            planner, is_given_up = attempt, False
        if attempt is planner or planner is not island.last_trained:
            is_given_up |= any(mark.event.stop_reason for mark in attempt.ends)
    return None if is_given_up else planner


def _rounds_before(numbers: Sequence[int]) -> int:
    """A resumed run can go on in a new file, which lacks the rounds that it already trained."""
    step = numbers[1] - numbers[0] if len(numbers) > 1 else 1
    return max(numbers[0], 0) // step if numbers else 0
