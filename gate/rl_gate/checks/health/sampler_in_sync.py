"""A sampler that runs on other weights than the trainer has. `repeated_evals` asks the same of the evals."""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby, takewhile

import numpy as np
from pydantic import Field

from rl_gate.checks.declaration import Need, check
from rl_gate.checks.findings import on_curve
from rl_gate.checks.health.repeated_evals import has_enough_distinct, repeated_evals
from rl_gate.checks.outcome import Kind, Outcomes, holds, no_data, one
from rl_gate.checks.reading import Steps
from rl_gate.checks.settings import Positive, Settings, Threshold
from rl_gate.evidence.candidate import Candidate
from rl_gate.evidence.cohort import MIN_WINDOW_ROUNDS, name_rounds
from rl_gate.evidence.columns import NONE
from rl_gate.evidence.rounds import RoundRecord

# Asynchronous trainers are usually set to run up to this many rounds ahead of their samplers.
_USUAL_LAG = 8
_FEWEST_VERSIONS_MISSED = 3
_CHECK_THE_SYNC = (
    "Check the weight sync, and promote a checkpoint from before it stopped. "
    "If the sampler may lag this far, set max_lag in [checks.sampler-in-sync]."
)


class SamplerInSyncSettings(Settings):
    max_gap: Threshold = Field(default=0.1, description="The largest healthy logprob_gap.")
    rounds: Positive = Field(default=3, description="How many rounds in a row count as drift.")
    max_lag: Positive | None = Field(
        default=None, description="How many rounds the sampler may end behind the trainer.", examples=[32]
    )


@check(
    "sampler-in-sync",
    family="health",
    order=200,
    level="block",
    needs=Need.ROUNDS | Need.ATTEMPTS | Need.EVALS,
    settings=SamplerInSyncSettings,
    question="Did the sampler follow the trainer?",
    risk="The sampler runs on old weights, or an eval came from a cache.",
    rule="Fails if:\n"
    "- `logprob_gap` is over `max_gap` for several rounds in a row, or in most of the last few;\n"
    "- the sampler, or one of its workers, ends more than `max_lag` rounds behind the last version. By default it may "
    "be 8 rounds behind (or half of a shorter run), or twice as far as it was early on;\n"
    "- each of the last 5 rounds repeats an earlier version's round, answer for answer;\n"
    "- the newest eval has 8 or more answers of over 32 tokens, and all repeat those of a version with other weights. "
    "Greedy decoding is excused if it solves 90% of the tasks, or if at most a tenth of the training lies between.\n"
    "A gap that is always NaN is a warning sign. So is a repeated greedy eval in a run whose reward did not move.",
    remedy="Check the weight sync and the eval's cache. If the trainer allows for such a lag or gap, raise the limit.",
)
def sampler_in_sync(judged: Candidate, settings: SamplerInSyncSettings) -> Steps:
    has_data = False
    for island, each_round in groupby(judged.rounds, lambda record: record.island):
        rounds = [record for record in each_round if not record.eval]
        has_data |= any("logprob_gap" in record.readings for record in rounds)
        yield from _wide_gaps(judged, rounds, settings)
        yield from _replayed(judged, rounds)
        if judged.publications(island) and any(record.version is not None for record in rounds):
            has_data = True
            yield from _left_behind(judged, island, rounds, settings.max_lag)
            yield from _partly_stuck(judged, island, rounds, settings.max_lag)
            yield from _stopped(judged, island, rounds, settings.max_lag)
    yield from repeated_evals(judged, settings)
    yield (
        holds("no drift of the sampler was found")
        if has_data
        else no_data("nothing shows the sampler's state", "Record logprob_gap.")
    )


def _wide_gaps(judged: Candidate, rounds: Sequence[RoundRecord], settings: SamplerInSyncSettings) -> Outcomes:
    remedy = (
        "The sampler's weights or numerics differ from the trainer's. Check the weight sync. "
        "If the trainer corrects for such a gap, raise max_gap in [checks.sampler-in-sync]."
    )
    gaps = [(record, *record.readings["logprob_gap"]) for record in rounds if "logprob_gap" in record.readings]
    # A gap that is never a number may never have been measured.
    kind = settings.warning_sign if all(math.isnan(gap[1]) for gap in gaps) else Kind.VIOLATION
    runs = groupby(gaps, lambda gap: abs(gap[1]) <= settings.max_gap)
    streaks = [streak for is_narrow, run in runs if not is_narrow and len(streak := list(run)) >= settings.rounds]
    # Workers can take turns, and then a stale one never has several rounds in a row.
    late = [gap for gap in gaps[1 - 2 * settings.rounds :] if not abs(gap[1]) <= settings.max_gap]
    for wide in streaks or ([late] if len(late) >= settings.rounds else []):
        span = wide[0][0].number, wide[-1][0].number
        message = (
            f"{judged.run.name_island(wide[0][0].island)}logprob_gap is above {settings.max_gap:g} "
            f"in {'' if streaks else 'most of '}{name_rounds(*span)}, up to {max(abs(gap[1]) for gap in wide):.3g}"
        )
        yield one(
            kind, "the sampler drifted", on_curve("logprob_gap", judged.finding(message, remedy, wide[0][2], span))
        )


def _left_behind(judged: Candidate, island: int, rounds: Sequence[RoundRecord], max_lag: int | None) -> Outcomes:
    """A healthy lag, whether of an asynchronous sampler or of a sync every few rounds, does not keep growing."""
    places = np.flatnonzero([record.version is not None for record in rounds])
    sampled = np.maximum.accumulate([record.version for record in rounds if record.version is not None])
    newest, trained = int(sampled[-1]), judged.publications(island)[-1].event.policy_version
    if trained - newest < _FEWEST_VERSIONS_MISSED:
        return
    # Versions can count steps or tokens, so a lag is measured in rounds. Only a round on no newer version adds to it.
    rounds_reached = (sampled - sampled[0]) / (trained - int(sampled[0])) * len(rounds)
    lags = np.minimum(places + 1 - rounds_reached, np.cumsum(np.append(True, sampled[1:] == sampled[:-1])))
    was_updated, first_sync = newest > sampled[0], int(np.searchsorted(sampled, sampled[0], side="right"))
    early = lags[: max(len(lags) // 3, first_sync)].max() if was_updated else 0
    if lags[-1] <= _allowed_lag(early, len(rounds), max_lag):
        return
    since, last = rounds[places[np.searchsorted(sampled, newest)]], rounds[places[-1]]
    message = (
        f"{judged.run.name_island(island)}{'no sample is newer than' if was_updated else 'every sample is from'} "
        f"version {newest} of {trained}: the sampler ends about {lags[-1]:.0f} rounds behind"
    )
    summary = "the sampler stopped following the trainer" if was_updated else "the sampler was never updated"
    finding = judged.finding(message, _CHECK_THE_SYNC, since.position, (since.number, last.number))
    yield one(Kind.VIOLATION, summary, finding)


def _partly_stuck(judged: Candidate, island: int, rounds: Sequence[RoundRecord], max_lag: int | None) -> Outcomes:
    """A slow answer is late once. A worker that missed the sync, or was restarted, gives one old version ever again."""
    sampled = [record for record in rounds if record.version is not None]
    newest = np.maximum.accumulate([record.version or 0 for record in sampled])
    oldest = [record.oldest_version for record in sampled]
    lags = np.arange(1, len(sampled) + 1) - np.searchsorted(newest, oldest, side="right")
    early = lags[: len(lags) // 3].max(initial=0)
    overdue = defaultdict(list)
    for place in np.flatnonzero(lags > _allowed_lag(early, len(rounds), max_lag)).tolist():
        overdue[oldest[place]].append(place)
    for version, places in overdue.items():
        if len(places) >= MIN_WINDOW_ROUNDS and places[-1] >= len(sampled) - max(MIN_WINDOW_ROUNDS, len(sampled) // 10):
            first, last = sampled[places[0]], sampled[places[-1]]
            message = (
                f"{judged.run.name_island(island)}{len(places):,} of {name_rounds(first.number, last.number)} still "
                f"have samples from version {version}, which ends {lags[places[-1]]:,} rounds behind"
            )
            finding = judged.finding(message, _CHECK_THE_SYNC, first.position, (first.number, last.number))
            yield one(Kind.VIOLATION, "a part of the sampler is stuck on old weights", finding)


def _stopped(judged: Candidate, island: int, rounds: Sequence[RoundRecord], max_lag: int | None) -> Outcomes:
    """A trainer can go on with its buffer after the sampler died. Only a sealed tape's lines are in order of time."""
    last, published = rounds[-1], judged.publications(island)
    if not last.header.sealed or last.version is None:
        return
    places = np.searchsorted(sorted(each.position for each in rounds), [mark.position for mark in published])
    is_late = (places == len(rounds)) & np.array([mark.event.policy_version > last.version for mark in published])
    late, usual = int(is_late.sum()), max(int(np.bincount(places[places < len(rounds)]).max(initial=0)), 1)
    # The rounds that were queued when the sampler ended are still trained on.
    if late > usual * (max_lag or _USUAL_LAG) + usual:
        message = (
            f"{judged.run.name_island(island)}{late:,} versions were published after the last round, "
            f"and at most {usual:,} between two earlier ones"
        )
        finding = judged.finding(message, _CHECK_THE_SYNC, last.position, (last.number, last.number))
        yield one(Kind.VIOLATION, "the sampler stopped while training went on", finding)


def _replayed(judged: Candidate, rounds: Sequence[RoundRecord]) -> Outcomes:
    """A cache or a stuck queue gives an earlier batch again, under the new version's label."""
    everything = judged.run.everything
    drawn = [record for record in rounds if record.grouped]
    if len(drawn) <= MIN_WINDOW_ROUNDS:
        return
    name = "completion" if everything.samples["completion"][drawn[-1].first_row] != NONE else "length"
    answers, rewards = everything.samples[name], everything.samples["reward"]
    if answers[drawn[-1].first_row] == NONE:
        return

    def content(record: RoundRecord) -> int:
        return hash((answers[record.rows].tobytes(), rewards[record.rows].tobytes()))

    first_seen = {content(record): record for record in reversed(drawn)}

    def is_a_copy(record: RoundRecord) -> bool:
        # Only a round that was sampled, with several answers, cannot come again by chance.
        is_sampled = everything.group_varies[record.first_group :][: record.groups].any()
        is_rich = is_sampled and has_enough_distinct(answers[record.rows].astype(np.int64))
        return bool(is_rich) and first_seen[content(record)].version != record.version

    if len(copies := list(takewhile(is_a_copy, reversed(drawn)))) >= MIN_WINDOW_ROUNDS:
        span = copies[-1].number, copies[0].number
        message = (
            f"{judged.run.name_island(drawn[0].island)}{name_rounds(*span)} each repeat an earlier version's round: "
            f"the same rewards, and the same {'answers' if name == 'completion' else 'lengths'}"
        )
        remedy = "Look for a cache of rollouts or a stuck queue, and promote a checkpoint from before these rounds."
        yield one(
            Kind.VIOLATION, "old samples are replayed", judged.finding(message, remedy, copies[-1].position, span)
        )


def _allowed_lag(early: float, rounds: int, max_lag: int | None) -> float:
    """By default, twice the early lag or the usual one. A short run is allowed half its length, and at least 2."""
    return max_lag or max(2 * early, min(_USUAL_LAG, max(rounds / 2, 2)))
