"""Holes and conflicts, against what the run declares. `structure` covers the undeclared."""

import math
from collections.abc import Iterator
from typing import get_args

import numpy as np

from rl_gate.checks.declaration import Need, check
from rl_gate.checks.findings import RECORD_ALL, flaws_found, round_finding, sample_finding
from rl_gate.checks.logs.record import steps_complete
from rl_gate.checks.outcome import Kind, Measured, Outcomes, each, holds, not_applicable, one
from rl_gate.checks.reading import Measuring
from rl_gate.checks.record import structure
from rl_gate.checks.record.missed_restarts import missed_restarts
from rl_gate.checks.record.structure import CompleteSettings
from rl_gate.checks.record.table import holes_in_table
from rl_gate.evidence.candidate import Candidate
from rl_gate.evidence.rounds import RoundRecord, empty_rounds
from rl_gate.verdict import Completeness, Finding
from rl_gate_tape.events import Tally
from rl_gate_tape.text import plural, quote


def _samples_per_round(judged: Candidate, settings: CompleteSettings) -> Measuring:
    if judged.training.grouped:
        _, rows, counts = np.unique(judged.training.samples["round"], return_index=True, return_counts=True)
        yield Measured(judged.training.samples, rows, counts)


@check(
    "complete",
    family="evidence",
    order=50,
    level="required",
    needs=Need.FILES | Need.SAMPLES | Need.AVERAGES,
    settings=CompleteSettings,
    flags=("rounds", "groups_per_round", "group_size"),
    curves={"samples_per_round": _samples_per_round},
    question="Is anything missing, or there twice?",
    risk="Samples were lost, for example with a machine, and the rest look healthy.",
    rule="Fails if:\n"
    "- a round or a group differs from its declared size, or an island is missing;\n"
    "- rounds, groups or samples are numbered with a gap, or a group with no declared size is smaller than the "
    "others;\n"
    "- one sample has two different outcomes;\n"
    "- the run is short of a minimum that you set: `rounds`, `groups_per_round` or `group_size`.\n"
    "It is inconclusive if the files hold two runs or attempts in no known order, if an island missed a restart, or "
    "if a push is unfinished. It is also inconclusive if undeclared rounds differ in size, if rounds are empty at the "
    "end or in over a tenth of the run, or if an imported eval has only some of another's tasks.",
    remedy="Restore what was lost, or resume from a checkpoint before the hole. If the run is uneven by design, set "
    "`uneven_rounds` or `uneven_islands`.",
)
def complete(judged: Candidate, settings: CompleteSettings) -> Outcomes:
    yield from flaws_found(judged, [mark for mark in judged.run.flaws if mark.event.check == complete.id])
    if judged.is_secondary:
        allowances = settings.model_dump(include={"uneven_rounds", "uneven_islands", "partial_rounds"})
        yield from _holes(judged, CompleteSettings(**allowances))
    else:
        yield from _holes(judged, settings)
        yield from _at_least(judged, settings.terms.min_completeness)


def _holes(judged: Candidate, settings: CompleteSettings) -> Outcomes:
    run_ids = {mark.event.run_id: mark for mark in reversed(judged.run.starts) if mark.event.run_id is not None}
    if len(run_ids) > 1:
        yield from each(
            Kind.UNDECIDED,
            f"the sources hold {len(run_ids):,} runs",
            sorted(run_ids.values(), key=lambda mark: mark.position),
            lambda mark: judged.finding(
                f"run {quote(mark.event.run_id)} starts here", "Judge each run separately.", mark.position
            ),
        )
        return
    yield from flaws_found(judged, judged.run.doubts)
    if log := judged.run.averages:
        yield from steps_complete(judged, log, settings.rounds, allow_gaps=settings.uneven_rounds)
        return
    if not judged.run.everything.size:
        yield not_applicable("there is no sample to count", "See has-samples.")
        return
    if table := judged.run.table:
        yield from holes_in_table(judged, table, settings)
        return
    yield from _repeats(judged)
    yield from _islands(judged)
    if not settings.uneven_islands:
        yield from missed_restarts(judged)
    yield from _declared_counts(judged, settings)
    yield from _undeclared_rounds(judged)
    if not settings.uneven_rounds:
        yield from _empty_rounds(judged)
    yield from structure.holes(judged, settings)
    yield holds(f"nothing is missing or in conflict; completeness is {judged.run.completeness}")


def _at_least(judged: Candidate, wanted: Completeness) -> Outcomes:
    levels = get_args(Completeness)
    if judged.run.completeness == "metrics" and wanted == "inferred":
        return  # That is the default, and whether averages will do is for has-samples to say.
    if levels.index(judged.run.completeness) > levels.index(wanted):
        message = f"completeness is {judged.run.completeness}, and the policy asks for {wanted}"
        remedy = "Record the run with the Recorder or an adapter, or lower min_completeness."
        yield one(Kind.UNDECIDED, message, judged.finding(message, remedy))


def _repeats(judged: Candidate) -> Outcomes:
    conflicts, repeats = judged.run.conflicts, judged.run.repeats
    remedy = "Give each sample its own key. After a restart, write rl_run_start again and number the rounds on."
    yield from each(
        Kind.VIOLATION,
        f"{plural(conflicts.size, 'sample has', 'samples have')} two outcomes",
        range(conflicts.size),
        lambda row: sample_finding(judged, conflicts, row, "an earlier line gives it another outcome", remedy),
    )
    yield from each(
        Kind.WARNING,
        f"{plural(repeats.size, 'line repeats', 'lines repeat')} an outcome, which counts once",
        range(repeats.size),
        lambda row: sample_finding(
            judged, repeats, row, "recorded again", "Nothing to do, if this is a replay or an episode's next segment."
        ),
    )


def _islands(judged: Candidate) -> Outcomes:
    expected = max(island.header.islands or 0 for island in judged.run.islands.values())
    present = {record.island for record in judged.run.rounds if record.samples}
    if len(present) < expected:
        shown = ", ".join(map(str, sorted(present)[:16]))
        message = f"the run declares {expected:,} islands, and only these have samples: {shown}"
        finding = judged.finding(message, "Give the judge every island's tape.", judged.run.starts[0].position)
        yield one(Kind.VIOLATION, f"{plural(expected - len(present), 'island is', 'islands are')} missing", finding)
        return
    took_part = (island for island in judged.run.islands.values() if island.attempts[0].start or island.publications)
    silent = [island.id for island in took_part if island.id not in present]
    yield from each(
        Kind.VIOLATION,
        f"{plural(len(silent), 'island has', 'islands have')} no samples",
        silent,
        lambda island: judged.finding(f"island {island} took part, and has no samples", RECORD_ALL),
    )


def _declared_counts(judged: Candidate, settings: CompleteSettings) -> Outcomes:
    wrong = [finding for record in judged.run.rounds for finding in _differences(judged, record)]
    rounds = len({finding.place for finding in wrong})
    summary = f"{plural(rounds, 'round differs', 'rounds differ')} from what the engine declared"
    yield from each(Kind.VIOLATION, summary, wrong, lambda finding: finding)

    capped = [record for record in judged.run.rounds if record.capped]
    yield from each(
        Kind.WARNING if settings.partial_rounds else Kind.UNDECIDED,
        f"{plural(len(capped), 'round was', 'rounds were')} written only up to the engine's cap",
        capped,
        lambda record: round_finding(
            judged,
            record,
            f"has {record.tally.event.line_cap} lines, the engine's cap, of "
            f"{record.tally.event.lines or record.tally.event.episodes:,} samples",
            "To judge the run on the samples that were written, set partial_rounds = true in [checks.complete].",
        ),
    )
    other_ids = [
        record
        for record in judged.run.rounds
        if record.ids_match(judged.run.everything.samples) is False and not record.capped
    ]
    yield from each(
        Kind.WARNING,
        f"the sample ids of {plural(len(other_ids), 'round')} do not give the declared hash",
        other_ids,
        lambda record: round_finding(
            judged,
            record,
            "has other sample ids than declared",
            "Nothing to do, if the engine spells its ids otherwise.",
        ),
    )


def _differences(judged: Candidate, record: RoundRecord) -> Iterator[Finding]:
    groups = record.groups if record.grouped else 0
    for position, end, *_ in record.ends:
        if end.samples != record.samples:
            message = f"has {plural(record.samples, 'sample')}, and declares {end.samples:,}"
            yield round_finding(judged, record, message, RECORD_ALL, position)
        elif end.groups not in (None, groups, record.groups):
            message = f"has {plural(groups, 'group')}, and declares {end.groups:,}"
            yield round_finding(judged, record, message, RECORD_ALL, position)
    if record.tally and not record.capped and (difference := _tally_difference(judged, record, record.tally.event)):
        yield round_finding(judged, record, difference, RECORD_ALL, record.tally.position)


def _tally_difference(judged: Candidate, record: RoundRecord, tally: Tally) -> str | None:
    lines = record.samples + len(record.repeats)
    fewest = min((count for count in (tally.episodes, tally.lines) if count is not None), default=0)
    if record.samples < fewest:
        return f"has {plural(record.samples, 'sample')}, and declares {fewest:,}"
    if not record.lists_trained_only:
        return None
    # An episode has a line for each of its segments; a replay adds lines that the engine did not count.
    if tally.lines not in (None, lines, record.samples):
        return f"has {plural(lines, 'sample line')}, and declares {tally.lines:,}"
    if tally.groups not in (None, record.groups):
        return f"has {plural(record.groups, 'group')}, and declares {tally.groups:,}"
    if tally.reward_mean is not None and record.samples == tally.episodes and tally.lines in (None, record.samples):
        mean, declared = float(np.mean(judged.run.everything.samples["reward"][record.rows])), float(tally.reward_mean)
        if not math.isnan(mean) and not math.isclose(mean, declared, rel_tol=1e-6, abs_tol=1e-6):
            return f"has a mean reward of {mean:.7g}, and declares {declared:.7g}"
    return None


def _empty_rounds(judged: Candidate) -> Outcomes:
    # An engine's own tally of a round is held against its samples above.
    empty = [each for own in judged.run.trained_rounds.values() for each in empty_rounds(own) if each.ends]
    remedy = (
        "Check the data loader and the sampler, and resume from before this round. Record groups that a filter drops "
        "with trained=False. If rounds are empty by design, set uneven_rounds = true in [checks.complete]."
    )
    yield from each(
        Kind.UNDECIDED,
        f"{plural(len(empty), 'training round has', 'training rounds have')} no sample",
        empty,
        lambda record: round_finding(judged, record, "has no sample", remedy),
    )


def _undeclared_rounds(judged: Candidate) -> Outcomes:
    """A run that is still going, or was killed, has such a round by nature; `finished` speaks for it."""
    ended = {
        island.id
        for island in judged.run.islands.values()
        if any(mark.event.status == "completed" for mark in island.attempts[-1].ends)
    }
    declaring = {(record.island, record.eval) for record in judged.run.rounds if record.ends or record.tallied}
    missing = [
        record
        for record in judged.run.rounds
        if not (record.ends or record.tallied)
        and record.island in ended
        and (record.header.sealed or (record.island, record.eval) in declaring)
    ]
    yield from each(
        Kind.VIOLATION,
        f"{plural(len(missing), 'round has', 'rounds have')} no count",
        missing,
        lambda record: round_finding(
            judged, record, "has samples and was never ended", "End every round with its rl_round_end."
        ),
    )
