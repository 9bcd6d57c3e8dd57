"""From scanned sources to Evidence: decide which lines count, join the sources, and keep each current sample once."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from types import MappingProxyType
from typing import Literal

import numpy as np

from rl_gate.evidence.cohort import SAMPLE_KEY, Cohort
from rl_gate.evidence.columns import NONE
from rl_gate.evidence.islands import Island
from rl_gate.evidence.marks import Locator, Mark
from rl_gate.evidence.restarts.replay import relabel, replay
from rl_gate.evidence.rounds import collect_rounds
from rl_gate.evidence.run import Evidence
from rl_gate.evidence.table import METRIC, PART, Array, Table, concat
from rl_gate.ingest.domains import with_domains_settled
from rl_gate.ingest.logs import TABLE
from rl_gate.ingest.rereading import AnswerReader
from rl_gate.ingest.scanning.lines import CANCELLED, NO_EVENT
from rl_gate.ingest.seals import Chains
from rl_gate.ingest.sources import Scanned
from rl_gate.ingest.summary import MAX_NAMES, Summary, merge
from rl_gate_tape.errors import InputError
from rl_gate_tape.events import (
    FORMAT,
    MAX_DOMAINS,
    Commit,
    Event,
    Flaw,
    LogDescription,
    Reopened,
    RunStart,
    Tally,
    Void,
)
from rl_gate_tape.text import plural, shorten


def build_evidence(
    scanned: Sequence[Scanned], success_threshold: float | None = None, notes: Sequence[str] = ()
) -> Evidence:
    distinct = _each_once(scanned)
    # Two spare positions a source: one for the file as a whole, one for the line at which reading stopped.
    located = [*distinct, *(each.examples for each in distinct if each.examples)]
    offsets = [0, *accumulate(each.summary.lines + 2 for each in located)][:-1]
    locator = Locator(offsets, [each.name for each in located], [each.origins for each in located])
    of_tables = [_sort_out(each.summary)[1] for each in located[len(distinct) :]]
    chains = Chains()
    settled = [_settle(each.summary, chains) for each in distinct]
    whole = merge([each.summary for each in settled])
    marks, reported, log = _sort_out(whole)
    marks, relabelled = relabel(whole.samples, marks)
    samples, islands = replay(whole.samples, marks, locator)
    samples, repeats, conflicts = _count_once(samples.sorted_by(*SAMPLE_KEY))
    samples = with_domains_settled(samples)
    if success_threshold is not None:
        success, reward = samples["success"], samples["reward"]
        filled = np.where((success == NONE) & ~np.isnan(reward), reward >= success_threshold, success)
        samples = samples.with_column("success", filled.astype(np.int8))
    everything = Cohort(samples)
    _refuse_too_many_domains(samples, marks)
    return Evidence(
        sources=tuple(source for each in scanned for own in (each, each.examples) if own for source in own.sources),
        locator=locator,
        bad_lines=whole.bad_lines,
        flaws=(*_joined([*(each.flaws for each in settled), *of_tables], offsets), *reported),
        seal_flaws=_joined([each.seal_flaws for each in settled], offsets[: len(settled)]),
        sealed=bool(settled) and all(each.is_sealed for each in settled),
        islands=MappingProxyType(islands),
        rounds=collect_rounds(everything, repeats, islands),
        everything=everything,
        repeats=repeats,
        conflicts=conflicts,
        success_threshold=success_threshold,
        read_answers=AnswerReader(locator, [each.reread for each in distinct]),
        log=log,
        examples=_examples_in(distinct, success_threshold) if log else None,
        notes=(*notes, *_notes(whole), *relabelled, *_went_back(islands)),
    )


def _examples_in(scanned: Sequence[Scanned], success_threshold: float | None) -> Evidence | None:
    """From the tables beside a log, or from the lines in which they were pushed."""
    for each in scanned:
        if (rows := each.summary.examples).size:
            start = RunStart(format=FORMAT, imported_from=TABLE, has_success=bool((rows["success"] != NONE).any()))
            summary = Summary(each.summary.lines, samples=rows, marks=[Mark(1, start, 1)])
            return build_evidence([replace(each, summary=summary)], success_threshold)
    return next((build_evidence([each.examples], success_threshold) for each in scanned if each.examples), None)


def _refuse_too_many_domains(samples: Table, marks: Sequence[Mark[Event]]) -> None:
    logged = (mark.event.domains or () for mark in marks if isinstance(mark.event, Tally))
    if (count := len(set(samples.texts.get("domain", ())).union(*logged))) > MAX_DOMAINS:
        raise InputError(
            f"the run has {count:,} domains, and the limit is {MAX_DOMAINS:,}. "
            "A domain is a kind of task, such as maths: record each task's own name as task_id. "
            "Give an adapter another column with domain=, or none with domain=False."
        )


def _went_back(islands: Mapping[int, Island]) -> list[str]:
    last = [max(island.origins.items()) for island in islands.values() if island.origins]
    return [f"Version {new} has the weights of version {old}, and counts as that version." for new, old in last[:1]]


def _each_once(scanned: Sequence[Scanned]) -> list[Scanned]:
    """A copy of a file is not a restart of it."""
    distinct: dict[tuple[str, ...], Scanned] = {}
    for each in scanned:
        distinct.setdefault(tuple(source.digest or source.path for source in each.sources), each)
    return list(distinct.values())


def _count_once(samples: Table) -> tuple[Table, Table, Table]:
    is_first = samples.changes(*SAMPLE_KEY)
    if is_first.all():
        return samples, Table(), Table()
    later = np.flatnonzero(~is_first)
    differs = np.zeros(len(later), bool)
    for name in ("reward", "success", "status", "task"):
        this, before = samples[name][later], samples[name][later - 1]
        differs |= (this != before) & ~(np.isnan(this) & np.isnan(before))
    return samples.take(is_first), samples.take(later[~differs]), samples.take(later[differs])


def _sort_out(whole: Summary) -> tuple[list[Mark[Event]], list[Mark[Flaw]], LogDescription | None]:
    """The run's own events, what the readers found wrong, and what a log says of itself."""
    marks, flaws, log = [], [], None
    if PART in whole.overfull:
        message = f"the samples name more reward parts than the limit of {MAX_NAMES}"
        flaws.append(Mark(0, Flaw("readable", "fail", message, "Use one name for each reward function.")))
    for mark in whole.marks:
        if isinstance(flaw := mark.event, Flaw):
            message, remedy = (shorten(text, 400) for text in (flaw.message, flaw.remedy))
            flaws.append(Mark(mark.position, Flaw(flaw.check, flaw.status, message, remedy)))
        elif isinstance(mark.event, LogDescription):
            log = mark.event
        elif not isinstance(mark.event, Commit | Void | Reopened):
            marks.append(mark)
    return marks, flaws, log


def _notes(summary: Summary) -> list[str]:
    notes = [f"Left out: values of the wrong type in {key}." for key in sorted(summary.misfits)]
    if METRIC in summary.overfull:
        notes.append(f"Left out: the samples' metrics, which have more names than the limit of {MAX_NAMES}.")
    return notes


@dataclass
class _Source:
    summary: Summary
    flaws: list[Mark[Flaw]] = field(default_factory=list)
    seal_flaws: list[Mark[Flaw]] = field(default_factory=list)
    is_sealed: bool = False

    def keep(self, positions: Array, *, invert: bool = False) -> None:
        self.filter(lambda at: np.isin(at, positions, invert=invert))

    def filter(self, keeps: Callable[[Array], Array], *, bad_lines: bool = True) -> None:
        old = self.summary
        kept_marks = keeps(np.array([mark.position for mark in old.marks], np.int64))
        self.summary = replace(
            old,
            samples=old.samples.where(keeps(old.samples["position"])),
            marks=[mark for mark, kept in zip(old.marks, kept_marks, strict=True) if kept],
            bad_lines=old.bad_lines.where(keeps(old.bad_lines["position"])) if bad_lines else old.bad_lines,
        )

    def flaw(self, status: Literal["warn", "inconclusive", "fail"], position: int, message: str, remedy: str) -> None:
        self.flaws.append(Mark(position, Flaw("readable", status, message, remedy)))


def _settle(summary: Summary, chains: Chains) -> _Source:
    """Keep the lines of one source that count, given its seals and voids, a job log's marks, and torn lines."""
    source = _Source(summary)
    if _is_newer(source):
        source.is_sealed = True  # Its seals are unknown, so nothing is said against them.
    else:
        _settle_log(source)
        source.is_sealed = _settle_seals(source, chains)
        _settle_bad_lines(source)
    source.summary = replace(source.summary, lines=summary.lines + 2, damage=None, size=0)
    return source


def _joined(flaws: Sequence[Sequence[Mark[Flaw]]], offsets: Sequence[int]) -> tuple[Mark[Flaw], ...]:
    by_source = zip(flaws, offsets, strict=True)
    return tuple(Mark(mark.position + offset, mark.event) for own, offset in by_source for mark in own)


def _is_newer(source: _Source) -> bool:
    for position, event, *_ in source.summary.marks:
        if isinstance(event, RunStart) and (event.format or FORMAT) > FORMAT:
            message = f"the tape has format {event.format}, and this release reads format {FORMAT}"
            source.flaw("inconclusive", position, message, "Upgrade rl-gate.")
            source.summary = Summary()
            return True
    return False


def _settle_log(source: _Source) -> None:
    """In a job log only marked lines count, each once. In a tape a marked line is just a bad line."""
    summary, logged = source.summary, source.summary.logged_lines
    if not logged.size:
        return
    events = np.concatenate([summary.samples["position"], [mark.position for mark in summary.marks]])
    if logged.size > np.count_nonzero(~np.isin(events, logged["position"])):
        _, first_seen = np.unique(logged["hash"], return_index=True)
        source.keep(logged["position"][first_seen])
        return
    source.keep(logged["position"], invert=True)
    strays = Table(logged.size, {"position": logged["position"]})
    strays = strays.with_text("cause", ["the line is from a job log, and the rest of the file is a tape"] * logged.size)
    strays = strays.with_text("remedy", ["Judge the tape or the log, not a mixture."] * logged.size)
    bad_lines = concat([source.summary.bad_lines, strays]).sorted_by("position")
    source.summary = replace(source.summary, bad_lines=bad_lines)


def _settle_seals(source: _Source, chains: Chains) -> bool:
    seals = chains.verify(source.summary)
    if seals is None:
        return False
    source.seal_flaws += seals.flaws
    source.flaws += seals.clashes
    if seals.voided:
        bounds = np.array(seals.voided).ravel()
        source.filter(lambda at: np.searchsorted(bounds, at, side="right") % 2 == 0)
    if (tail := seals.uncommitted_from) is not None:
        source.filter(lambda at: at < tail, bad_lines=False)
        bad = source.summary.bad_lines
        if CANCELLED in bad.texts.get("cause", []):
            cancelled = bad["cause"] == bad.texts["cause"].index(CANCELLED)
            source.summary = replace(source.summary, bad_lines=bad.where(~cancelled | (bad["position"] < tail)))
    return not (seals.flaws or seals.clashes)


def _settle_bad_lines(source: _Source) -> None:
    summary = source.summary
    if summary.damage:
        source.flaws.append(Mark(summary.lines + 1, summary.damage))
    bad = summary.bad_lines
    if not bad.size:
        return
    torn_at_end = bad["unparsable"] & (bad["position"].astype(np.int64) == summary.lines) & summary.ends_mid_line
    reopened = [mark.ordinal - 1 for mark in summary.marks if isinstance(mark.event, Reopened)]
    torn_by_crash = bad["unparsable"] & np.isin(bad["ordinal"], reopened)
    for position in bad["position"][torn_at_end].tolist():
        remedy = "The writer was killed or is still writing, or the copy is cut short. Resume the run, or copy again."
        source.flaw(
            "inconclusive", position, "the last line is cut short: it is not valid JSON and has no newline", remedy
        )
    for position in bad["position"][torn_by_crash].tolist():
        remedy = "Nothing to do: the round's counts would show a lost sample."
        source.flaw("warn", position, "a crash cut this line short, and the run then restarted", remedy)
    rest = bad.where(~(torn_at_end | torn_by_crash))
    no_event = [code for code, cause in enumerate(bad.texts["cause"]) if cause == NO_EVENT]
    if rest.size == summary.filled_lines and (bad["unparsable"] | np.isin(bad["cause"], no_event)).all():
        message = f"no line of {plural(rest.size, 'line')} is a tape event, and the file is of no other known format"
        source.flaw("fail", 0, message, "Check the path. Give an engine's own file as PATH, with --format if need be.")
    source.summary = replace(summary, bad_lines=rest)
