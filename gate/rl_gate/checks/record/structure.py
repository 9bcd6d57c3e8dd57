"""For `complete`: gaps in a run's numbering, and groups or rounds that are too small."""

from collections import Counter
from collections.abc import Sequence
from itertools import groupby, pairwise

import numpy as np
from pydantic import Field

from rl_gate.checks.findings import RECORD_ALL, round_finding, sample_finding
from rl_gate.checks.outcome import Kind, Outcomes, each, one
from rl_gate.checks.settings import EvidenceSettings, Positive
from rl_gate.evidence.candidate import Candidate
from rl_gate.evidence.cohort import GROUP_KEY
from rl_gate.evidence.columns import NONE
from rl_gate.evidence.rounds import RoundRecord, empty_rounds
from rl_gate.evidence.table import Array
from rl_gate.verdict import Finding
from rl_gate_tape.text import plural

_UNEVEN = "Restore what was lost. If the run is uneven by design, set uneven_rounds = true in [checks.complete]."


class CompleteSettings(EvidenceSettings):
    uneven_rounds: bool = Field(default=False, description="Allow uneven steps, unsampled versions and unequal rounds.")
    uneven_islands: bool = Field(default=False, description="Allow an island to stay out of another's restart.")
    partial_rounds: bool = Field(default=False, description="Accept rounds that the engine wrote only up to its cap.")
    rounds: Positive | None = Field(default=None, description="The fewest training rounds.", examples=[100])
    groups_per_round: Positive | None = Field(default=None, description="The fewest groups in a round.", examples=[8])
    group_size: Positive | None = Field(default=None, description="The fewest samples in a group.", examples=[8])


def holes(judged: Candidate, settings: CompleteSettings) -> Outcomes:
    sampled = [record for record in judged.run.rounds if record.samples]
    yield from _ungrouped_strays(judged)
    yield from _small_groups(judged, sampled, settings)
    if not all(record.declared for record in sampled):
        yield from _index_gaps(judged, sampled)
        yield from _group_gaps(judged, sampled)
    if judged.run.header.imported_from and not settings.uneven_rounds:
        yield from _partial_evals(judged, sampled)
    for island, trained in judged.run.trained_rounds.items():
        yield from _asked_for(judged, island, trained, settings)
        if trained and not judged.run.eval_only and not settings.uneven_rounds:
            yield from _uneven_steps(judged, trained)
            yield from _unsampled_versions(judged, island, trained)
            yield from _unequal_rounds(judged, trained)


def against_settings(judged: Candidate, settings: CompleteSettings) -> Outcomes:
    """For samples that may be a selection: only the sizes that the user asked for, and evals that lost tasks."""
    if settings.group_size:
        yield from _small_groups(judged, judged.run.rounds, settings)
    if not settings.uneven_rounds:
        yield from _partial_evals(judged, judged.run.rounds)
    for island, trained in judged.run.trained_rounds.items():
        yield from _asked_for(judged, island, trained, settings)


def _ungrouped_strays(judged: Candidate) -> Outcomes:
    samples = judged.run.everything.samples
    if any(record.grouped and not record.eval for record in judged.run.rounds):
        rows = np.flatnonzero((samples["group"] == NONE) & ~samples["eval"])
        remedy = "Give every training sample a group_index, or none."
        summary = f"{plural(len(rows), 'sample')} of a grouped run cannot be placed"
        yield from each(
            Kind.VIOLATION, summary, rows, lambda row: sample_finding(judged, samples, row, "no group", remedy)
        )


def _small_groups(judged: Candidate, sampled: Sequence[RoundRecord], settings: CompleteSettings) -> Outcomes:
    cohort, sizes = judged.run.everything, judged.run.everything.group_sizes
    largest = np.maximum.reduceat(sizes, [record.first_group for record in sampled]).tolist()
    usual: dict[int, int] = {}
    for record, size in zip(sampled, largest, strict=True):
        if not (record.eval or record.declared):
            usual[record.island] = max(usual.get(record.island, 0), size)
    bounds = []
    for record, size in zip(sampled, largest, strict=True):
        # Evals may differ in size from each other, and from training.
        others = 0 if record.declared else size if record.eval else usual[record.island]
        stated = None if record.eval else record.header.group_size
        asked = settings.group_size if record.eval == judged.run.eval_only else None
        is_open = record.capped or not record.grouped
        bounds.append((0, size) if is_open else (max(stated or others, asked or 0), stated or size))
    fewest, most = (np.repeat(column, [record.groups for record in sampled]) for column in zip(*bounds, strict=True))

    def describe(group: int) -> Finding:
        start, size = int(cohort.group_starts[group]), int(sizes[group])
        indices = cohort.samples["index"][start : start + size].tolist()
        listed = f" ({', '.join(map(str, indices))})" if size <= 16 else ""
        due = fewest[group] if size < fewest[group] else most[group]
        number = int(cohort.samples["round"][start])
        return judged.finding(
            f"{judged.run.name_group(cohort.samples, start)} has {plural(size, 'sample')}{listed}, not {due:,}",
            RECORD_ALL + " If groups are uneven by design, declare each round's counts and no group_size.",
            int(cohort.samples["position"][start]),
            None if cohort.samples["eval"][start] else (number, number),
        )

    wrong = np.flatnonzero((sizes < fewest) | (sizes > most))
    yield from each(Kind.VIOLATION, f"{plural(len(wrong), 'group has', 'groups have')} the wrong size", wrong, describe)
    if settings.group_size and not any(record.grouped for record in sampled):
        message = f"groups of {settings.group_size} were asked for, and the run has no groups"
        yield one(Kind.VIOLATION, message, judged.finding(message, "Record group_index, or leave out --group-size."))


def _index_gaps(judged: Candidate, sampled: Sequence[RoundRecord]) -> Outcomes:
    samples, sizes = judged.run.everything.samples, [record.samples for record in sampled]
    index, opens_group = samples["index"], samples.changes(*GROUP_KEY)
    follows = np.zeros(samples.size, bool)
    follows[1:] = np.diff(index) == 1
    in_order = np.where(opens_group, (index == 0) | samples["trained_only"], follows)
    rows = np.flatnonzero(~(in_order | np.repeat([record.declared for record in sampled], sizes)))

    def describe(row: int) -> Finding:
        missing = _span(0 if opens_group[row] else int(index[row - 1]) + 1, int(index[row]) - 1, "index", "indices")
        return sample_finding(judged, samples, row, f"{missing} before it", RECORD_ALL)

    yield from each(Kind.VIOLATION, f"the sample numbers have {plural(len(rows), 'gap')}", rows, describe)


def _group_gaps(judged: Candidate, sampled: Sequence[RoundRecord]) -> Outcomes:
    numbers = judged.run.everything.of_groups("group")
    findings = []
    for _, rounds in groupby(sampled, lambda record: (record.island, record.eval)):
        stopped_at: int | None = None
        for record in filter(lambda record: record.grouped, rounds):
            own: Array = numbers[record.first_group : record.first_group + record.groups]
            first, last = int(own[0]), int(own[-1])
            if not record.declared:
                if stopped_at is not None and first not in (NONE, 0, stopped_at + 1):
                    message = f"starts at group {first}: neither at 0, nor at {stopped_at + 1} after the round before"
                    findings.append(round_finding(judged, record, message, RECORD_ALL))
                if last - first >= record.groups:
                    gap = int(np.flatnonzero(np.diff(own.astype(np.int64)) != 1)[0])
                    missing = _span(int(own[gap]) + 1, int(own[gap + 1]) - 1, "group", "groups")
                    findings.append(round_finding(judged, record, f"has a gap: {missing}", RECORD_ALL))
            stopped_at = last
    yield from each(
        Kind.VIOLATION, f"the group numbers have {plural(len(findings), 'gap')}", findings, lambda finding: finding
    )


def _span(first: int, last: int, noun: str, nouns: str) -> str:
    return f"{noun} {first} is missing" if first == last else f"{nouns} {first} to {last} are missing"


def _asked_for(judged: Candidate, island: int, trained: Sequence[RoundRecord], settings: CompleteSettings) -> Outcomes:
    if settings.rounds and (done := len(trained) - len(empty_rounds(trained))) < settings.rounds:
        message = f"{judged.run.name_island(island)}{done:,} of the {settings.rounds:,} rounds asked for are there"
        yield one(
            Kind.VIOLATION, message, judged.finding(message, "Finish the run or restore the tape, or correct --rounds.")
        )
    if wanted := settings.groups_per_round:
        short = [each for each in trained if (each.groups if each.grouped else 0) < wanted and not each.capped]
        yield from each(
            Kind.VIOLATION,
            f"{plural(len(short), 'round has', 'rounds have')} fewer than {wanted:,} groups",
            short,
            lambda record: round_finding(
                judged,
                record,
                f"has {plural(record.groups if record.grouped else 0, 'group')}, not {wanted:,}",
                RECORD_ALL,
            ),
        )


def _uneven_steps(judged: Candidate, trained: Sequence[RoundRecord]) -> Outcomes:
    step = min((after.number - before.number for before, after in pairwise(trained)), default=1)
    jumps = [(before, after) for before, after in pairwise(trained) if after.number - before.number != step]
    yield from each(
        Kind.VIOLATION,
        f"the rounds have {plural(len(jumps), 'gap')}",
        jumps,
        lambda pair: round_finding(judged, pair[1], f"follows round {pair[0].number}; others step by {step}", _UNEVEN),
    )


def _unsampled_versions(judged: Candidate, island: int, trained: Sequence[RoundRecord]) -> Outcomes:
    samples = judged.run.everything.samples
    grouped = [each for each in trained if each.grouped]
    rows = slice(grouped[0].first_row, grouped[-1].rows.stop) if grouped else slice(0)
    if not grouped or (samples["round"][rows] != samples["version"][rows]).any():
        return
    # A round that declares samples and has none is reported by its count; one that declares none is no hole.
    numbers = {each.number for each in trained}
    own = judged.run.islands[island]
    trained_to = [(version, mark) for version, mark in own.publications.items() if version not in own.origins]
    unsampled = [mark for version, mark in trained_to[:-1] if version not in numbers]
    yield from each(
        Kind.VIOLATION,
        f"{plural(len(unsampled), 'published version has', 'published versions have')} no samples",
        unsampled,
        lambda mark: judged.finding(
            f"{judged.run.name_island(island)}version {mark.event.policy_version} was never sampled from",
            _UNEVEN,
            mark.position,
        ),
    )


def _unequal_rounds(judged: Candidate, trained: Sequence[RoundRecord]) -> Outcomes:
    # An engine that tallies its rounds may oversample, and the tally is the floor then.
    grouped = [each for each in trained if each.grouped and not each.declared and not each.tallied]
    counts = Counter(each.groups for each in grouped)
    if len(counts) > 1:
        usual = max(counts, key=lambda groups: (counts[groups], groups))
        odd = [each for each in grouped if each.groups != usual]
        yield from each(
            Kind.UNDECIDED,
            "the rounds have unequal numbers of groups, and no declared counts to check them against",
            odd,
            lambda record: round_finding(
                judged, record, f"has {plural(record.groups, 'group')}; others have {usual:,}", _UNEVEN
            ),
        )


def _partial_evals(judged: Candidate, sampled: Sequence[RoundRecord]) -> Outcomes:
    """An engine's files have no row for a task that failed or was lost, and the other tasks would score without it."""
    column = judged.run.everything.samples["task"]
    evals = [(each, frozenset(column[each.rows].tolist())) for each in sampled if each.eval and not each.declared]
    if not evals:
        return
    fullest, all_tasks = max(evals, key=lambda pair: len(pair[1]))
    partial = [(each, len(tasks)) for each, tasks in evals if tasks < all_tasks]
    yield from each(
        Kind.UNDECIDED,
        f"{plural(len(partial), 'eval lacks', 'evals lack')} tasks that another has",
        partial,
        lambda pair: round_finding(
            judged, pair[0], f"has {pair[1]:,} of the {len(all_tasks):,} tasks of eval round {fullest.number}", _UNEVEN
        ),
    )
