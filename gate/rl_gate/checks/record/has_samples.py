"""A source with no samples proves nothing."""

from rl_gate.checks.declaration import Need, check
from rl_gate.checks.logs.record import only_averages
from rl_gate.checks.outcome import Kind, Outcomes, holds, one
from rl_gate.checks.record.table import only_a_table
from rl_gate.checks.settings import EvidenceSettings, Settings
from rl_gate.evidence.candidate import Candidate
from rl_gate_tape.text import plural


@check(
    "has-samples",
    family="evidence",
    order=30,
    level="required",
    needs=Need.SAMPLES | Need.AVERAGES,
    settings=EvidenceSettings,
    question="Is there any sample?",
    risk="A run that recorded nothing would break no other rule.",
    rule="Inconclusive if there is no sample. A log or a table of samples needs `--accept-metrics` and at least 3 "
    "steps.",
    remedy="Check the path, and that the trainer records its samples.",
)
def has_samples(judged: Candidate, settings: Settings) -> Outcomes:
    if judged.run.averages:
        yield only_averages(judged, accepted=settings.terms.accept_metrics)
        return
    if table := judged.run.table:
        yield only_a_table(judged, table, accepted=settings.terms.accept_metrics)
        return
    if judged.run.everything.size:
        yield holds(plural(judged.run.everything.size, "sample"))
        return
    remedies = (record.tally.event.remedy_without_samples for record in judged.run.rounds if record.tally)
    is_imported = any(mark.event.imported_from for mark in judged.run.starts)
    wanted = "the files are whole" if is_imported else "the trainer writes rl_sample_outcome events"
    remedy = next(filter(None, remedies), f"Check the path, and that {wanted}.")
    counted = f", although it declares {plural(len(judged.run.rounds), 'round')}" if judged.run.rounds else ""
    finding = judged.finding(f"the source holds no sample{counted}", remedy, 0 if judged.run.sources else None)
    yield one(Kind.UNDECIDED, "there is no sample", finding)
