"""Samples of one group that are copies of each other."""

from typing import Annotated

import numpy as np
from pydantic import Field

from rl_gate.checks.declaration import Need, check
from rl_gate.checks.outcome import UNGROUPED, Kind, Measured, Outcomes, holds, no_data, one
from rl_gate.checks.reading import Measuring
from rl_gate.checks.settings import Settings, Share
from rl_gate.evidence.candidate import Candidate
from rl_gate.evidence.cohort import Cohort, name_rounds
from rl_gate.evidence.columns import NONE
from rl_gate.evidence.examples import keys_of
from rl_gate.evidence.table import Array
from rl_gate.statistics.estimates import percent

_CURVE = "copied_answers"


class DistinctCompletionsSettings(Settings):
    max_share: Share = Field(default=0.25, description="The share of long completions that may repeat a sibling.")
    min_length: Annotated[int, Field(ge=0)] = Field(
        default=32, description="Completions up to this length are left out."
    )


def _long_ones(scored: Cohort, settings: DistinctCompletionsSettings) -> tuple[Array, Array]:
    """Their rows, and a key for each that only a copy in its group shares."""
    samples = scored.samples
    rows = np.flatnonzero((samples["completion"] != NONE) & (samples["length"] > np.int64(settings.min_length)))
    groups = np.searchsorted(scored.group_starts, rows, side="right") - 1
    return rows, groups << 31 | samples["completion"][rows]


def _which_are_copies(scored: Cohort, rows: Array, keys: Array) -> Measured:
    is_a_copy = np.ones(len(rows), bool)
    is_a_copy[np.unique(keys, return_index=True)[1]] = False
    return Measured(scored.samples, rows, is_a_copy)


def _copies(judged: Candidate, settings: DistinctCompletionsSettings) -> Measuring:
    yield _which_are_copies(judged.scored, *_long_ones(judged.scored, settings))


@check(
    "distinct-completions",
    family="health",
    order=220,
    level="warn",
    release="block",
    needs=Need.SAMPLES | Need.ROUNDS,
    settings=DistinctCompletionsSettings,
    curves={_CURVE: _copies},
    question="Are a group's samples independent?",
    risk="Workers share a seed, so a group has fewer real samples than it seems.",
    rule="Flags a run in which over `max_share` of the completions longer than `min_length` tokens repeat another of "
    "their group.",
    remedy="Check the temperature, and give each worker its own seed.",
)
def distinct_completions(judged: Candidate, settings: DistinctCompletionsSettings) -> Outcomes:
    scored = judged.scored
    samples = scored.samples
    if scored.size and not scored.grouped:
        yield UNGROUPED
        return
    rows, keys_by_row = _long_ones(scored, settings)
    if not len(rows):
        summary = f"no completion longer than {settings.min_length} tokens has a hash"
        yield no_data(summary, "Record completion_hash and length on each sample.")
        return
    keys = np.sort(keys_by_row)
    repeated = keys[1:][keys[1:] == keys[:-1]] >> 31
    share = len(repeated) / len(rows)
    message = f"{percent(share)} of long completions repeat a sibling"
    if share > settings.max_share:
        numbers = scored.of_groups("round")[repeated]
        rounds = int(numbers.min()), int(numbers.max())
        remedy = "Check the temperature, and that each sample and each worker has its own seed."
        detail = f"{message}, in {name_rounds(*rounds)}; the limit is {percent(settings.max_share)}"
        copies = keys_of(samples, rows[np.isin(keys_by_row, keys[1:][keys[1:] == keys[:-1]][-20:])][::-1])
        position = int(scored.of_groups("position")[repeated[0]])
        curves = {_CURVE: _which_are_copies(scored, rows, keys_by_row)}
        yield one(Kind.VIOLATION, message, judged.finding(detail, remedy, position, rounds, copies), curves)
    yield holds(message)
