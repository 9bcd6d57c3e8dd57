"""Verify a sealed tape's frames.

What holds when there is no fault: every line that is not blank is covered by exactly one commit or void; each
writer's commits count up from 0 and chain; and no writer commits on an island after another has taken it over.
"""

from msgspec import Struct, field

from rl_gate.evidence.marks import Mark
from rl_gate.ingest.summary import Summary
from rl_gate_tape import framing
from rl_gate_tape.events import Commit, Event, Flaw, RunStart, Void
from rl_gate_tape.text import plural

_RESTORE = "Restore the tape from the original. A sealed tape cannot be edited, filtered or reformatted."


class Seals(Struct):
    flaws: list[Mark[Flaw]] = field(default_factory=list)  # in the seals themselves
    clashes: list[Mark[Flaw]] = field(default_factory=list)  # between writers
    voided: list[tuple[int, int]] = field(default_factory=list)  # first position, and the one after the last
    uncommitted_from: int | None = None

    def fail(self, position: int, message: str) -> None:
        self.flaws.append(Mark(position, Flaw("readable", "fail", message, _RESTORE)))


class Chains:
    """Every writer's chain. It carries over from one source to the next, as they can be parts of one tape."""

    def __init__(self) -> None:
        self._last_commit: dict[str, Commit] = {}
        self._writer_of_island: dict[int, str] = {}

    def verify(self, summary: Summary) -> Seals | None:
        """None if the tape is not a sealed one."""
        frames = [mark for mark in summary.marks if isinstance(mark.event, Commit | Void)]
        headers = [mark for mark in summary.marks if isinstance(mark.event, RunStart) and mark.event.sealed]
        if not frames and not headers:
            return None
        seals = Seals()
        if not frames and summary.filled_lines - summary.ends_mid_line > 1:
            seals.fail(headers[0].position, "the header says that the tape is sealed, but it has no commit")
            return seals
        position = ordinal = 0
        for mark in frames:
            if mark.covers is None:
                seals.fail(mark.position, "this frame line is not as the Recorder wrote it")
                continue
            if isinstance(mark.event, Commit):
                self._verify_commit(seals, mark.position, mark.event, mark.covers, position + 1)
            elif _voids_what_it_covers(mark):
                seals.voided.append((position + 1, mark.position))
            else:
                seals.fail(mark.position, f"the lines from {position + 1} are not those that this void cancelled")
            position, ordinal = mark.position, mark.ordinal
        if ordinal < summary.filled_lines and not (seals.flaws or seals.clashes):
            seals.uncommitted_from = position + 1
            message = f"the tape ends in {plural(summary.filled_lines - ordinal, 'line')} with no checksum"
            remedy = (
                "The writer was killed or is still writing, or the copy is cut short. Resume the run, or copy again."
            )
            seals.flaws.append(Mark(position + 1, Flaw("readable", "inconclusive", message, remedy)))
        return seals

    def _verify_commit(self, seals: Seals, position: int, commit: Commit, covers: tuple[int, str], start: int) -> None:
        before = self._last_commit.get(commit.writer)
        due, previous = (0, "") if before is None else (before.seq + 1, before.sha256)
        checksum = framing.chain(previous, commit.writer, commit.island_id, commit.seq, *covers)
        if commit.seq != due:
            seals.fail(position, f"the chain is broken: this is its writer's batch {commit.seq}, and {due} was due")
        elif (commit.bytes, commit.sha256) != (covers[0], checksum):
            seals.fail(position, f"the batch from line {start} does not match its checksum")
        if before is not None and self._writer_of_island.get(commit.island_id, commit.writer) != commit.writer:
            message = f"two writers recorded island {commit.island_id} at the same time"
            remedy = "Record on one rank only, or give each writer its own island_id."
            seals.clashes.append(Mark(position, Flaw("complete", "fail", message, remedy)))
        self._last_commit[commit.writer] = commit
        self._writer_of_island[commit.island_id] = commit.writer


def _voids_what_it_covers(mark: Mark[Event]) -> bool:
    return isinstance(mark.event, Void) and mark.covers == (mark.event.bytes, mark.event.sha256)
