"""How the run ended."""

from pydantic import Field

from rl_gate.checks.declaration import Need, Role, check
from rl_gate.checks.logs.record import stopped_short
from rl_gate.checks.outcome import Kind, Outcomes, each, holds, not_applicable, one
from rl_gate.checks.settings import EvidenceSettings
from rl_gate.evidence.candidate import Candidate
from rl_gate.evidence.exports import is_export, lineage
from rl_gate.evidence.islands import Attempt, Island
from rl_gate.evidence.marks import Mark
from rl_gate.evidence.plans import rounds_done, with_the_plan
from rl_gate.verdict import Finding
from rl_gate_tape.events import RunEnd
from rl_gate_tape.privacy import kind_of
from rl_gate_tape.text import shorten

_ONLY_BEFORE = "counts only with a --checkpoint from before the end"
_FIX = "The trainer's log has the whole error. Fix the cause, then resume the run or train again."
_CLOSE_FIRST = (
    "If it was stopped from outside, resume it. If the script ends this way on purpose, close the tape first."
)


class FinishedSettings(EvidenceSettings):
    stopped_at: int | None = Field(
        default=None,
        description="For a log or an engine's files that stop short of the plan on purpose: the last step.",
        examples=[250],
    )


def _why_not_waivable(judged: Candidate) -> str | None:
    """What a later attempt records without training may be the very state that crashed."""
    if (saved := judged.recorded_checkpoint) is None:
        return _ONLY_BEFORE
    saved = lineage(saved, judged.run.checkpoints)[-1]
    island = judged.run.islands[saved.event.island_id]
    is_later = island.attempts.index(island.attempt_at(saved.position)) > island.attempts.index(island.last_trained)
    return _ONLY_BEFORE if is_later else None


@check(
    "finished",
    family="evidence",
    order=60,
    level="required",
    needs=Need.ATTEMPTS,
    settings=FinishedSettings,
    bars_a_waiver=_why_not_waivable,
    role=Role.ENDING,
    question="Did the run end well?",
    risk="The job crashed or was killed, and its last checkpoint looks like a final one.",
    rule="Fails if the last attempt, or the last one that trained, failed or was interrupted. It is inconclusive if "
    "an attempt has no end, if fewer rounds were trained than planned and no `stop_reason` says why, or if a later "
    "launch trained nothing. A source that cannot mark its end warns, and is inconclusive if a console beside it "
    "ends with a crash.",
    remedy="Resume the run onto the same tape. To promote a checkpoint from before the crash, waive this check.",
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
            yield from _ending(judged, island, attempt, settings.stopped_at)
        yield from _planned_rounds(judged, island, settings.stopped_at)
        yield from _idle_launch(judged, island)
    yield holds("the run completed")


def _ending(judged: Candidate, island: Island, attempt: Attempt, stopped_at: int | None) -> Outcomes:
    number, count = island.attempts.index(attempt) + 1, len(island.attempts)
    who = judged.run.name_island(island.id) + (f"attempt {number} of {count}" if count > 1 else "the run")
    if badly := [mark for mark in attempt.ends if mark.event.status != "completed"]:
        yield from each(
            Kind.VIOLATION,
            f"{who} ended as {badly[0].event.status}",
            badly,
            lambda mark: _bad_end(judged, who, mark),
        )
    elif attempt.ends:
        return
    elif crashes := list(_crashes(judged, island, stopped_at)):
        yield from crashes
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


def _crashes(judged: Candidate, island: Island, stopped_at: int | None) -> Outcomes:
    """What a console shows decides only where the run has no plan to be held to."""
    for mark in () if with_the_plan(island) else judged.run.flaws:
        if mark.event.check == finished.id:
            last, remedy = (
                max((each.number for each in judged.run.trained_rounds[island.id]), default=0),
                mark.event.remedy,
            )
            remedy += f" To judge it as it is, set stopped_at = {last} in [checks.finished]."
            remedy += "" if last else " These files count as one round, whose number is 0."
            kind = Kind.WARNING if stopped_at == last else Kind.UNDECIDED
            yield one(kind, mark.event.message, judged.finding(mark.event.message, remedy, mark.position))
            return


def _bad_end(judged: Candidate, who: str, end: Mark[RunEnd]) -> Finding:
    """An error's message can quote an answer, so only its kind is shown."""
    kind = end.event.error_kind or kind_of(end.event.error) or ""
    message = f"{who} ended as {end.event.status}" + (f": {shorten(kind, 200)}" if kind else "")
    remedy = _FIX if end.event.status == "failed" else "It was stopped from outside. Resume the run, or train again."
    return judged.finding(message, _CLOSE_FIRST if kind in ("SystemExit", "GeneratorExit") else remedy, end.position)


def _planned_rounds(judged: Candidate, island: Island, stopped_at: int | None) -> Outcomes:
    last, rounds = island.last_trained, judged.run.trained_rounds[island.id]
    planner = with_the_plan(island)
    if planner is None or not planner.start or not (last.ends or last.header.imported_from):
        return
    numbers, planned = [each.number for each in rounds], planner.header.rounds or 0
    done = rounds_done(judged.run, island)
    remedy = "Resume the run. If it stopped on purpose, give rl_run_end a stop_reason (Recorder.stop_early)."
    if last.header.imported_from and numbers:
        done = planned if stopped_at == numbers[-1] else done
        remedy = f"Resume the run. If it stopped on purpose, set stopped_at = {numbers[-1]} in [checks.finished]."
    if done < planned:
        message = f"{judged.run.name_island(island.id)}{done:,} of the {planned:,} planned rounds were trained"
        yield one(Kind.UNDECIDED, message, judged.finding(message, remedy, (*planner.ends, planner.start)[0].position))


def _idle_launch(judged: Candidate, island: Island) -> Outcomes:
    """After training, an attempt may add an eval or a checkpoint, or find that nothing is left to train."""
    if island.attempts[-1].trained:
        return
    trained = [mark for mark in island.publications.values() if island.attempt_at(mark.position).trained]
    drawn_from = [each.version for each in judged.run.trained_rounds[island.id] if each.version is not None]
    if not drawn_from or judged.run.eval_only:
        return
    end = max(max(drawn_from) + 1, *(mark.event.policy_version for mark in trained[-1:]), 0)
    saved = [mark for mark in island.checkpoints if mark.event.policy_version > min(drawn_from) and not is_export(mark)]
    saving = {island.attempt_at(mark.position) for mark in saved}
    retried: set[int | None] = {None}  # A crash before any weights were loaded may be that of any job.
    for attempt in reversed(island.attempts):
        if attempt.trained or (attempt.loaded is not None and attempt.loaded >= end):
            return
        meant_to_train = attempt.loaded is not None and attempt.header.rounds
        if not meant_to_train and (attempt.evaluated or attempt in saving):
            retried.add(attempt.loaded)
        # The last attempt answers for its own end. An earlier crash is not undone by a job that did something else.
        elif attempt.start and (attempt.completed or not (attempt is island.attempts[-1] or attempt.loaded in retried)):
            who = f"{judged.run.name_island(island.id)}attempt {island.attempts.index(attempt) + 1}"
            message = f"{who} trained nothing, so every training sample is from an earlier launch"
            remedy = (
                f"Check its data loader, and launch it again. To keep the earlier training, resume at version {end}."
            )
            finding = judged.finding(message, remedy, attempt.start.position)
            yield one(Kind.UNDECIDED, "a later launch trained nothing", finding)
            return
