"""What the tapes leave open: whether they are one run, their order, and which attempt a piece of a tape continues."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

from rl_gate.evidence.islands import Takeover, has_default_id
from rl_gate.evidence.marks import Locator, Mark
from rl_gate.evidence.restarts.attempt import AttemptLog
from rl_gate.evidence.restarts.order import Order
from rl_gate_tape.events import Flaw
from rl_gate_tape.text import shorten

_SEPARATE = (
    "Judge each run separately, and push each under its own --run. If the later one replaces the earlier, give only "
    "the later one."
)
_JOIN = (
    "Leave out the file of an attempt that was abandoned. If the tapes have no times, you can also join them into "
    "one file, oldest first. On a server, push the result under a new --run."
)


def doubts_about(ordered: Order, takeovers: Mapping[AttemptLog, Takeover], files: Locator) -> Iterator[Mark[Flaw]]:
    def doubt(position: int, message: str, remedy: str) -> Mark[Flaw]:
        return Mark(position, Flaw("complete", "inconclusive", message, remedy))

    def place(attempt: AttemptLog) -> str:
        file, line = files.locate(attempt.position)
        return shorten(file, 200) + (f":{line}" if line else "")

    if pair := next(_other_runs(ordered, takeovers, files), None):
        message = (
            f"this starts from the beginning, and no run id of its own ties it to the run at {place(pair[1])}"
            if takeovers[pair[0]].is_fresh
            else f"this redoes rounds of the run at {place(pair[1])}, and no run id or weights hash ties it to that run"
        )
        yield doubt(pair[0].position, message, _SEPARATE)
    elif pair := ordered.undecided:
        message = f"the tapes do not show whether this attempt ran before or after the one at {place(pair[1])}"
        yield doubt(pair[0].position, message, _JOIN)
    # The pieces of a sealed tape are tied together by their checksums.
    for position in islice(_stray_lines([each for each in ordered.attempts if not each.header.sealed], files), 1):
        message = "this file begins in the middle of an attempt, and only the order of the files says which"
        yield doubt(position, message, "Join the pieces into one file, in the order in which they were written.")


def _other_runs(
    ordered: Order, takeovers: Mapping[AttemptLog, Takeover], files: Locator
) -> Iterator[tuple[AttemptLog, AttemptLog]]:
    """A tape replaces training in other tapes only under a run id that somebody chose, or by a hash that they share."""
    tape_of = {attempt: tape[0] for tape in ordered.tapes for attempt in tape}
    have_trained: set[AttemptLog] = set()
    at_stake: dict[AttemptLog, AttemptLog] = {}
    for attempt in ordered.attempts:
        tape = tape_of[attempt]
        if tape not in have_trained and (takeover := takeovers.get(attempt)):
            others = (other for its_tape, other in at_stake.items() if its_tape is not tape)
            is_default = has_default_id(tape.header, files.locate(tape.position)[0])
            if takeover.is_fresh:
                yield from ((attempt, other) for other in others if is_default or other.header.run_id is None)
                at_stake.clear()
            elif takeover.is_unproven and is_default:
                yield from ((attempt, other) for other in others)
        if attempt.trained:
            have_trained.add(tape)
        if attempt.trained or not attempt.completed:
            at_stake.setdefault(tape, attempt)


def _stray_lines(attempts: Sequence[AttemptLog], files: Locator) -> Iterator[int]:
    """An attempt may go on in further files if no other file breaks off, and those lines lie within its life."""
    file_of = files.source_of
    started = sorted((each for each in attempts if each.start), key=lambda each: each.position)
    last_in_file = {file_of(each.position): each for each in started}
    broken_off = {each for file, each in last_in_file.items() if _file_of_its_end(each, files) != file}
    broken_off |= {each for each in attempts if not each.start}
    for attempt in attempts:
        own_file = file_of(attempt.start.position) if attempt.start else 0
        end_file = _file_of_its_end(attempt, files)
        if attempt.start and file_of(attempt.last_position) != own_file and broken_off - {attempt}:
            yield attempt.last_position
        yield from (position for position in _decisive_lines(attempt) if not own_file <= file_of(position) <= end_file)
        yield from (position for position in _older_than_its_start(attempt) if file_of(position) != own_file)


def _file_of_its_end(attempt: AttemptLog, files: Locator) -> int:
    """Beyond the last file if it has no end."""
    return files.source_of(attempt.ends[0].position) if attempt.ends else len(files.names)


def _decisive_lines(attempt: AttemptLog) -> list[int]:
    """Those that would hide a fault if they were another attempt's. An eval that still counts hides none."""
    rounds = [marks.last_position for key, marks in attempt.rounds.items() if marks.superseded or not key.eval]
    return rounds if attempt.completed else [*rounds, *(mark.position for mark in attempt.ends)]


def _older_than_its_start(attempt: AttemptLog) -> list[int]:
    began = attempt.header.time_unix
    times = ((mark.position, getattr(mark.event, "time_unix", None)) for mark in attempt.marks)
    return [position for position, at in times if began is not None and at is not None and at < began]
