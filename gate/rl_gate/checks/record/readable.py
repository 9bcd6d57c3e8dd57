"""Lines that cannot be read."""

from rl_gate.checks.declaration import Need, Role, check
from rl_gate.checks.findings import flaws_found
from rl_gate.checks.outcome import Kind, Outcomes, each, holds
from rl_gate.checks.settings import EvidenceSettings, Settings
from rl_gate.evidence.candidate import Candidate
from rl_gate_tape.text import plural


@check(
    "readable",
    family="evidence",
    order=10,
    level="required",
    needs=Need.FILES,
    settings=EvidenceSettings,
    role=Role.LINES,
    question="Can every line be read?",
    risk="A line that cannot be read may have held a bad reward or a crash.",
    rule="Fails on a line that is not a JSON object with an `event`, has a known field of the wrong type, or is past "
    "a limit. It is inconclusive if the file is cut short, or has a newer format.",
    remedy="Restore the file, fix the program that wrote it, or upgrade rl-gate.",
)
def readable(judged: Candidate, _: Settings) -> Outcomes:
    bad = judged.run.bad_lines
    yield from flaws_found(judged, [mark for mark in judged.run.flaws if mark.event.check == readable.id])
    yield from each(
        Kind.VIOLATION,
        f"{plural(bad.size, 'line')} cannot be read",
        range(bad.size),
        lambda row: judged.finding(
            bad.text("cause", row) or "", bad.text("remedy", row) or "", int(bad["position"][row])
        ),
    )
    yield holds("every line was read")
