"""Findings that several checks word the same way."""

from collections.abc import Sequence

from rl_gate.checks.outcome import Kind, Outcomes, each
from rl_gate.evidence.candidate import Candidate
from rl_gate.evidence.fields import STATUSES
from rl_gate.evidence.marks import Mark
from rl_gate.evidence.rounds import RoundRecord
from rl_gate.evidence.series import Curve
from rl_gate.evidence.table import Table
from rl_gate.verdict import Finding
from rl_gate_tape.events import Flaw
from rl_gate_tape.text import quote

RECORD_ALL = "Record every sample, with a status if it could not be scored. If lines were lost, restore the file."


_KINDS = {"fail": Kind.VIOLATION, "inconclusive": Kind.UNDECIDED, "warn": Kind.WARNING}


def flaws_found(judged: Candidate, flaws: Sequence[Mark[Flaw]]) -> Outcomes:
    for status, kind in _KINDS.items():
        if found := [mark for mark in flaws if mark.event.status == status]:
            summary = found[0].event.message + (f", and {len(found) - 1:,} more" if len(found) > 1 else "")
            yield from each(
                kind, summary, found, lambda it: judged.finding(it.event.message, it.event.remedy, it.position)
            )


def round_finding(
    judged: Candidate, record: RoundRecord, message: str, remedy: str, position: int | None = None
) -> Finding:
    name = judged.run.name_round(record.island, record.eval, record.number)
    rounds = None if record.eval else (record.number, record.number)
    return judged.finding(f"{name} {message}", remedy, position or record.position, rounds)


def sample_finding(judged: Candidate, samples: Table, row: int, message: str, remedy: str) -> Finding:
    number = int(samples["round"][row])
    rounds = None if samples["eval"][row] else (number, number)
    return judged.finding(
        f"{judged.run.name_sample(samples, row)}: {message}", remedy, int(samples["position"][row]), rounds
    )


def status_in_words(samples: Table, row: int) -> list[str]:
    if not samples["status"][row]:
        return []
    error = samples.text("error", row)
    return [f"status {STATUSES[samples['status'][row]]}" + (f": {quote(error, 160)}" if error else "")]


def curve_finding(
    judged: Candidate, curve: Curve, start: int, end: int, message: str, remedy: str, part: str | None = None
) -> Finding:
    """About the points from `start` up to `end`."""
    file, line = judged.run.locator.locate(int(curve.positions[start]))
    # A source with no rounds of its own has all its episodes in one.
    has_rounds = curve.unit != "episode" or len(curve.round_starts) > 1
    return Finding(
        message=message,
        remedy=remedy,
        file=file,
        line=line,
        rounds=(int(curve.rounds[start]), int(curve.rounds[end - 1])) if has_rounds else None,
        episodes=(start + 1, end) if curve.unit == "episode" and len(judged.run.islands) == 1 else None,
        part=part,
    )
