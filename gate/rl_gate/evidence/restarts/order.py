"""Put an island's attempts in the order in which they ran: by their lines, else by time, else by version."""

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from rl_gate.evidence.islands import same_weights
from rl_gate.evidence.marks import Locator
from rl_gate.evidence.restarts.attempt import AttemptLog

Tape = list[AttemptLog]


class Order(Struct, frozen=True):
    tapes: list[Tape]
    attempts: list[AttemptLog]
    copies: list[AttemptLog]
    # Two attempts of which either may be the later one.
    undecided: tuple[AttemptLog, AttemptLog] | None = None


def order(attempts: list[AttemptLog], files: Locator, same_samples: Callable[[AttemptLog, AttemptLog], bool]) -> Order:
    tapes = _tapes(attempts, files)
    clocks_agree = not any(map(_runs_backward, tapes))
    tapes = [part for tape in tapes for part in ([[each] for each in tape] if _runs_backward(tape) else [tape])]
    tapes, copies = _without_copies(tapes, same_samples)
    if len(tapes) == 1:
        return Order(tapes, tapes[0], copies)
    if clocks_agree and (timed := _by_time(tapes)):
        return Order(tapes, timed, copies)
    tapes.sort(key=_first_version)
    in_order = [attempt for tape in tapes for attempt in tape]
    return Order(tapes, in_order, copies, next(_undecided(tapes, in_order), None))


def _tapes(attempts: list[AttemptLog], files: Locator) -> list[Tape]:
    """A server's tape, or files joined with `cat`, can hold several. The Recorder's `tape_id` tells them apart."""
    joined = [[attempts[0]]]
    for before, attempt in pairwise(attempts):
        file = files.source_of(attempt.position)
        is_open_there = not before.ends or files.source_of(before.ends[0].position) == file
        if files.source_of(before.last_position) != file or not is_open_there:
            joined.append([])
        joined[-1].append(attempt)
    tapes: dict[tuple[int, str | None], Tape] = {}
    for number, each in enumerate(joined):
        tape_id = None
        for attempt in each:
            tape_id = attempt.header.tape_id or tape_id
            tapes.setdefault((number, tape_id), []).append(attempt)
    return list(tapes.values())


def _runs_backward(tape: Tape) -> bool:
    """Whether an attempt had ended before one above it began: tapes were joined out of order, or a clock was wrong."""
    if tape[0].header.tape_id:
        return False
    times = [each.times for each in tape if each.times]
    latest_starts = accumulate((began for began, _ in times), max)
    return any(ended < began for began, (_, ended) in zip(latest_starts, times[1:], strict=False))


def _without_copies(
    tapes: list[Tape], same_samples: Callable[[AttemptLog, AttemptLog], bool]
) -> tuple[list[Tape], list[AttemptLog]]:
    """Such as a compressed copy, or the job log that echoes a tape."""
    firsts: dict[str, Tape] = {}
    kept, copies = [], []
    for tape in tapes:
        first = firsts.setdefault(
            repr([(each.header, each.marks[-1:] and each.marks[-1].event) for each in tape]), tape
        )
        if first is not tape and all(map(_same_marks, first, tape)) and all(map(same_samples, first, tape)):
            copies += tape
        else:
            kept.append(tape)
    return kept, copies


def _same_marks(one: AttemptLog, other: AttemptLog) -> bool:
    return [repr(mark.event) for mark in one.marks] == [repr(mark.event) for mark in other.marks]


class _Timed(NamedTuple):
    moment: float  # its place in the order
    ended: float
    tape: int
    attempt: AttemptLog


def _by_time(tapes: Sequence[Tape]) -> list[AttemptLog] | None:
    """None if a time is missing, two attempts trained at once, or the versions contradict the clocks."""
    timed = []
    for number, tape in enumerate(tapes):
        moment = -np.inf
        for attempt in tape:
            if attempt.times is None:
                return None
            began, ended = attempt.times
            # An evaluator may run beside the trainer. Going by its end, no restart discards what it wrote later.
            moment = max(moment, began if attempt.trained else ended)
            timed.append(_Timed(moment, ended, number, attempt))
    timed.sort(key=lambda each: each.moment)
    trained = [each for each in timed if each.attempt.trained]
    if _overlap(trained) or _precedes_its_parent([each.attempt for each in trained]):
        return None
    return [each.attempt for each in timed]


def _overlap(trained: Sequence[_Timed]) -> bool:
    busy_until = accumulate((each.ended for each in trained), max)
    return any(
        before.tape != after.tape and (after.moment == before.moment or after.moment < busy)
        for (before, after), busy in zip(pairwise(trained), busy_until, strict=False)
    )


def _first_version(tape: Tape) -> float:
    """A tape that did not train supersedes nothing, so at the end it can neither hide a fault nor be hidden."""
    return next((each.first_version for each in tape if each.trained), np.inf)


def _precedes_its_parent(trained: Sequence[AttemptLog]) -> bool:
    """Whether an attempt went on from a version that only a later one reached."""
    reached = -np.inf
    for number, attempt in enumerate(trained):
        if attempt.first_version > reached and any(_may_be_parent(each, attempt) for each in trained[number + 1 :]):
            return True
        reached = max(reached, attempt.last_version)
    return False


def _may_be_parent(parent: AttemptLog, attempt: AttemptLog) -> bool:
    """Whether it trained the weights that the attempt went on from, for all that the tapes show."""
    version, loaded = attempt.first_version, attempt.first_publication
    if not parent.first_version < version <= parent.last_version:
        return False
    if loaded is None or loaded.event.policy_version != version:
        return True
    trained = (mark.event for mark in parent.publications if mark.event.policy_version == version)
    return all(same_weights(each, loaded.event) is not False for each in trained)


def _undecided(tapes: Sequence[Tape], in_order: Sequence[AttemptLog]) -> Iterator[tuple[AttemptLog, AttemptLog]]:
    """A tape is known to follow the one before it if it can only have gone on from that tape's last training."""
    trained = [each for each in in_order if each.trained]
    firsts = np.array([each.first_version for each in trained])
    lasts = np.array([each.last_version for each in trained])
    stretches = [own for tape in tapes if (own := [each for each in tape if each.trained])]
    for before, own in pairwise(stretches):
        attempt, version = own[0], own[0].first_version
        if version <= before[-1].first_version:
            yield attempt, before[-1]
        parents = (trained[number] for number in np.flatnonzero((firsts < version) & (version <= lasts)))
        known = {before[-1], *own}
        yield from ((attempt, before[-1]) for each in parents if each not in known and _may_be_parent(each, attempt))
    for number, tape in enumerate(tapes):
        # Only the run's last attempt has to end well, and this one may be it.
        if tape[-1].start and not tape[-1].trained and not tape[-1].completed:
            yield tape[-1], tapes[number - 1][-1]
