"""Lines at the top of a file go to the attempt that was open in the file before. Find where that may be wrong.

A sealed tape needs none of this, as its checksums tie each piece to its attempt.
"""

from collections.abc import Iterator, Sequence

from rl_gate.evidence.attempt_log import AttemptLog
from rl_gate.evidence.marks import Locator


def stray_lines(attempts: Sequence[AttemptLog], files: Locator) -> Iterator[int]:
    """Positions in pieces that could belong to another attempt, and so hide how one of the two went."""
    plain = [each for each in attempts if not each.header.sealed]
    if len(files.names) > 1 and plain:
        yield from _forgotten(plain, files)
        yield from _after_the_end(plain[-1], files)
        yield from _fitting_another(plain, files)


def _forgotten(attempts: Sequence[AttemptLog], files: Locator) -> Iterator[int]:
    """Lines that a restart made harmless, in a file with no start that may belong to that restart instead."""
    with_a_start = {files.source_of(each.start.position) for each in attempts if each.start}
    may_take_lines = False
    for attempt in reversed(attempts):
        own_file = files.source_of(attempt.position)
        last_file = files.source_of(attempt.ends[0].position) if attempt.ends else len(files.names)
        forgotten = [marks.last_position for marks in attempt.rounds.values() if marks.superseded]
        if attempt is not attempts[-1] and not attempt.completed:
            forgotten += [mark.position for mark in attempt.ends]
        # A file that also holds a round from before the restart's first is not the restart's.
        anchored = {files.source_of(marks.last_position) for marks in attempt.rounds.values() if not marks.superseded}
        for position in forgotten:
            file = files.source_of(position)
            is_outside = attempt.start is not None and not own_file <= file <= last_file
            if file not in with_a_start and (is_outside or (may_take_lines and file not in anchored)):
                yield position
        may_take_lines |= files.source_of(attempt.last_position) != own_file


def _after_the_end(attempt: AttemptLog, files: Locator) -> Iterator[int]:
    """An end does not speak for training that goes on in another file."""
    trained = [marks for key, marks in attempt.rounds.items() if not key.eval]
    if trained and attempt.ends:
        position = max(trained, key=lambda marks: marks.key).last_position
        if files.source_of(position) > files.source_of(attempt.ends[-1].position):
            yield position


def _fitting_another(attempts: Sequence[AttemptLog], files: Locator) -> Iterator[int]:
    """A piece that goes on as well from where another file breaks off."""
    last_in_file = {
        files.source_of(each.position): each for each in sorted(attempts, key=lambda it: it.position) if each.start
    }
    # By each attempt that is open where its file ends: the numbers of its training rounds there.
    broken_off = {
        attempt: _rounds_in(attempt, range(file, file + 1), files)
        for file, attempt in last_in_file.items()
        if not attempt.ends or files.source_of(attempt.ends[0].position) != file
    }
    for attempt in last_in_file.values():
        own_file, last_file = files.source_of(attempt.position), files.source_of(attempt.last_position)
        if last_file == own_file:
            continue
        older = _older_than_its_start(attempt)
        yield from (position for position in older or () if files.source_of(position) != own_file)
        if older == [] and attempt.ends and attempt.ends[0].event.time_unix is not None:
            continue  # The times bear the piece out.
        later = _rounds_in(attempt, range(own_file + 1, last_file + 1), files)
        first = later[0] if _rounds_in(attempt, range(last_file, last_file + 1), files) else None
        if any(other is not attempt and _goes_on(numbers, first) for other, numbers in broken_off.items()):
            yield attempt.last_position


def _rounds_in(attempt: AttemptLog, wanted: range, files: Locator) -> list[int]:
    trained = (marks for key, marks in attempt.rounds.items() if not key.eval)
    return sorted(marks.key.number for marks in trained if files.source_of(marks.last_position) in wanted)


def _older_than_its_start(attempt: AttemptLog) -> list[int] | None:
    """The positions of such lines. None if the start has no time."""
    if (began := attempt.header.time_unix) is None:
        return None
    times = ((mark.position, getattr(mark.event, "time_unix", None)) for mark in attempt.marks)
    return [position for position, at in times if at is not None and at < began]


def _goes_on(numbers: Sequence[int], first: int | None) -> bool:
    if first is None or not numbers:
        return True
    step = numbers[-1] - numbers[-2] if len(numbers) > 1 else 1
    return numbers[-1] <= first <= numbers[-1] + step
