"""Why an island's attempts may not be one run in a known order. Each is a reason not to trust what looks current."""

from collections.abc import Iterator
from itertools import islice

from rl_gate.evidence.attempt_log import AttemptLog
from rl_gate.evidence.islands import has_default_id
from rl_gate.evidence.marks import Locator, Mark
from rl_gate.evidence.ordering import Order
from rl_gate.evidence.pieces import stray_lines
from rl_gate.evidence.superseding import History
from rl_gate_tape.events import Flaw
from rl_gate_tape.text import shorten

_JOIN = (
    "Leave out the file of an attempt that was abandoned. If the tapes have no times, you can also join them into "
    "one file, oldest first. On a server, push the result under a new --run."
)
_SEPARATE = (
    "Judge each run separately, and push each under its own --run. If the later one replaces the earlier, give only "
    "the later one."
)


def doubts_about(ordered: Order, history: History, files: Locator) -> Iterator[Mark[Flaw]]:
    def doubt(position: int, message: str, remedy: str) -> Mark[Flaw]:
        return Mark(position, Flaw("complete", "inconclusive", message, remedy))

    def place(attempt: AttemptLog) -> str:
        file, line = files.locate(attempt.position)
        return shorten(file, 200) + (f":{line}" if line else "")

    if pair := next(_other_runs(ordered, history, files), None):
        message = (
            f"this starts from the beginning, and no run id of its own ties it to the run at {place(pair[1])}"
            if history.takeovers[pair[0]].is_fresh
            else f"this redoes rounds of the run at {place(pair[1])}, and no run id or weights hash ties it to that run"
        )
        yield doubt(pair[0].position, message, _SEPARATE)
    elif pair := ordered.undecided:
        message = f"the tapes do not show whether this attempt ran before or after the one at {place(pair[1])}"
        yield doubt(pair[0].position, message, _JOIN)
    for position in islice(stray_lines(ordered.attempts, files), 1):
        message = "this file begins in the middle of an attempt, and only the order of the files says which"
        yield doubt(position, message, "Join the pieces into one file, in the order in which they were written.")


def _other_runs(ordered: Order, history: History, files: Locator) -> Iterator[tuple[AttemptLog, AttemptLog]]:
    """A tape replaces training in other tapes only under a run id that somebody chose, or by a hash that they share."""
    tape_of = {attempt: tape[0] for tape in ordered.tapes for attempt in tape}
    is_default = {tape[0]: has_default_id(tape[0].header, files.locate(tape[0].position)[0]) for tape in ordered.tapes}
    have_trained: set[AttemptLog] = set()
    at_stake: dict[AttemptLog, AttemptLog] = {}
    for attempt in ordered.attempts:
        tape, takeover = tape_of[attempt], history.takeovers.get(attempt)
        if takeover and takeover.is_fresh and tape not in have_trained:
            for others_tape, other in at_stake.items():
                if others_tape is not tape and (is_default[tape] or other.header.run_id is None):
                    yield attempt, other
            at_stake.clear()
        elif takeover and takeover.is_unproven and tape not in have_trained and tape.header.default_run_id:
            yield from ((attempt, other) for others_tape, other in at_stake.items() if others_tape is not tape)
        if attempt.trained:
            have_trained.add(tape)
        if attempt.trained or not attempt.completed:
            at_stake.setdefault(tape, attempt)
