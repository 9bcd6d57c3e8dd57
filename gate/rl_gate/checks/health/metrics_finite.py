"""Gradients and losses that are NaN or infinite."""

import math

from rl_gate.checks.averages.signal import skipped_overflows
from rl_gate.checks.declaration import Need, check
from rl_gate.checks.findings import (
    round_finding,
)
from rl_gate.checks.outcome import (
    Kind,
    Outcomes,
    each,
    holds,
    no_data,
)
from rl_gate.checks.settings import Settings
from rl_gate.evidence.candidate import Candidate
from rl_gate_tape.events import METRICS
from rl_gate_tape.text import describe, plural

_FATAL_METRICS = ("grad_norm", "loss")


@check(
    "metrics-finite",
    family="health",
    order=150,
    level="block",
    needs=Need.ROUNDS,
    live=True,
    gates_comparisons=True,
    question="Were the gradients finite?",
    rule="Fails on a `grad_norm` or `loss` that is not finite, in a step that was not skipped. Other such metrics "
    "warn, and so does a log's `grad_norm` that is finite again later.",
)
def metrics_finite(judged: Candidate, _: Settings) -> Outcomes:
    readings = [(each, name) for each in judged.rounds for name in each.readings if name in METRICS]
    if not readings:
        yield no_data("no round has metrics", "Record grad_norm and loss on rl_round_end.")
        return
    # A loss scaler skips the steps that overflow, by design.
    broken = [
        (record, name)
        for record, name in readings
        if not math.isfinite(record.readings[name][0]) and not (record.step_skipped and name in _FATAL_METRICS)
    ]
    skipped = skipped_overflows(judged) if judged.run.averages else set()
    remedy = "Look for a NaN reward or advantage, or an overflow; resume from a checkpoint before this round."
    for kind, fatal in ((Kind.VIOLATION, True), (Kind.WARNING, False)):
        found = [(record, name) for record, name in broken if _is_fatal(name, record.number in skipped) == fatal]
        yield from each(
            kind,
            f"{' and '.join(sorted({name for _, name in found}))} was not finite {plural(len(found), 'time')}",
            found,
            lambda it: round_finding(
                judged, it[0], f"has {it[1]} {describe(it[0].readings[it[1]][0])}", remedy, it[0].readings[it[1]][1]
            ),
        )
    yield holds("every metric is finite")


def _is_fatal(name: str, seems_skipped: bool) -> bool:
    return name in _FATAL_METRICS and not (name == "grad_norm" and seems_skipped)
