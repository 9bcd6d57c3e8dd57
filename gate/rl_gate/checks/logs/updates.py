"""For `updates-applied`: the steps of a log that had a learning signal, and changed nothing."""

import math
from collections.abc import Sequence

from rl_gate.checks.findings import round_finding
from rl_gate.checks.logs.signal import has_signal
from rl_gate.checks.outcome import Kind, Outcomes, each, holds, no_data
from rl_gate.evidence.candidate import Candidate
from rl_gate.evidence.cohort import MIN_WINDOW_ROUNDS
from rl_gate.evidence.rounds import RoundRecord
from rl_gate.statistics.estimates import percent

# A log that shows only one step in several can have a grad_norm of 0 in most rows, but not in this many in a row.
_IDLE_IN_A_ROW = 30
# The idle steps at the end must also be one part in this many of the run, and this unlikely by chance.
_PARTS_OF_THE_RUN, _CHANCE_OF_IDLING = 5, 1e-6


def updates_shown(judged: Candidate, max_share: float, remedy: str) -> Outcomes:
    due = [it for it in judged.rounds if has_signal(it) is not False and {"lr", "grad_norm"} & it.readings.keys()]
    if not due:
        yield no_data("no round with signal shows its update", "Log grad_norm and lr, or name them with --metric.")
        return
    is_exact = judged.run.averages is not None and judged.run.averages.every_step
    idle = [it for it in due if it.reading("lr") == 0 or _overflowed(it) or (is_exact and _surely_idle(it))]
    if len(idle) < 2 or len(idle) <= max_share * len(due):
        idle = list(_idle_to_the_end([it for it in due if "grad_norm" in it.readings]))
    if any(it.reading("lr") == 0 for it in idle):
        remedy += " If the log rounds the rate to 0, leave it out with --metric lr=."
    elif any(map(_surely_idle, idle)):
        remedy += ' If the log counts flat batches, as with TRL\'s scale_rewards="batch", give --metric flat_groups=.'
    yield from each(
        Kind.VIOLATION,
        f"{len(idle):,} of {len(due):,} rounds changed nothing ({percent(len(idle) / len(due))})",
        idle,
        lambda it: round_finding(
            judged, it, "has lr 0" if it.reading("lr") == 0 else f"has grad_norm {it.reading('grad_norm'):g}", remedy
        ),
    )
    yield holds("rounds with signal led to updates")


def _overflowed(record: RoundRecord) -> bool:
    return not math.isfinite(record.reading("grad_norm") or 0)


def _surely_idle(record: RoundRecord) -> bool:
    """A trainer can mask truncated answers, and they may be the only ones that differ."""
    is_due = "flat_groups" in record.readings and not record.reading("truncated")
    return is_due and record.reading("grad_norm") == 0


def _idle_to_the_end(rounds: Sequence[RoundRecord]) -> Sequence[RoundRecord]:
    moved = [number for number, it in enumerate(rounds) if it.reading("grad_norm") != 0]
    if not moved:
        return rounds if len(rounds) >= 2 * MIN_WINDOW_ROUNDS else []
    idle = rounds[moved[-1] + 1 :]
    # At the rate at which earlier rounds were idle, chance must not explain it.
    chance = (1 - len(moved) / (moved[-1] + 2)) ** len(idle)
    return (
        idle
        if len(idle) >= max(_IDLE_IN_A_ROW, len(rounds) // _PARTS_OF_THE_RUN) and chance < _CHANCE_OF_IDLING
        else []
    )
