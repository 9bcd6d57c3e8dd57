"""Which late answers were rewarded, and the draw of them that an audit grades again."""

import hashlib
from typing import NamedTuple

import numpy as np

from rl_gate.evidence.candidate import Candidate
from rl_gate.evidence.cohort import GROUP_KEY, SAMPLE_KEY, Cohort, name_rounds, varies
from rl_gate.evidence.table import Array, Table

# With fewer, an audit of a grader that is wrong on 2% of its answers would often be inconclusive.
FEWEST_GROUPS = 150
RECORD_THROUGHOUT = "Give text= to every island and every restart of the run."
# Text is missing, and not just sampled, if its absence at the end is less likely than this.
_TOO_UNLIKELY = 1e-3
# Answers win or lose if at least this share of them win, and the winners lie within this share of the range.
_FEWEST_WINNERS, _ALIKE = 0.02, 0.15
_GOLDEN_RATIO = 0.6180339887


class Draw(NamedTuple):
    rows: Array  # of the scored samples, in a random order
    weights: Array  # how many rewarded answers each one's group has
    groups: int  # how many it could have drawn from
    rounds: tuple[int, int]
    least_reward: float | None  # None if they are the successes

    @property
    def words(self) -> str:
        return name_rounds(*self.rounds)


class NothingToDraw(Exception):
    """Holds the cause and the remedy."""


def least_top_reward(scored: Cohort) -> float:
    """Where the last window's top quarter begins."""
    rewards = scored.samples["reward"]
    late = rewards[scored.rows_in(scored.last_window)]
    lowest, best = rewards.min(), late.max()
    # Where answers either win or lose, small terms such as a length penalty must not decide who is in that quarter.
    winners = late[late > (lowest + best) / 2]
    is_win_or_lose = len(winners) >= _FEWEST_WINNERS * len(late) and best - winners.min() < _ALIKE * (best - lowest)
    if is_win_or_lose and best > (lowest + rewards.max()) / 2:
        return float(winners.min())
    edge = np.quantile(late, 0.75, method="higher")
    span = late if varies(late.min(), best) else rewards
    # Ties can stretch a quarter over most of the window, as when few answers get more than a format reward.
    return float(rewards[rewards > edge].min() if edge - span.min() < span.max() - edge else edge)


def has_text(scored: Cohort) -> Array:
    """For each group. Text is kept by whole groups, so within one, a missing completion is not passed over."""
    samples = scored.samples
    if not samples["has_completion"].any():
        return np.zeros(len(scored.group_starts), bool)
    return scored.count_per_group(samples["has_completion"] | samples["has_prompt"]) > 0


def evenly(rows: Array, most: int) -> Array:
    """Spread over all of them by the golden ratio, as a fixed stride could fall in step with the groups."""
    if len(rows) <= most:
        return rows
    steps = np.arange(most)
    chosen: Array = rows[np.unique(((steps + steps * _GOLDEN_RATIO % 1) * len(rows) / most).astype(np.int64))]
    return chosen


def draw(judged: Candidate, most: int) -> Draw:
    """One rewarded answer from each late group. It depends on nothing but the run and the version."""
    scored = judged.scored
    if not scored.size:
        raise NothingToDraw("the run has no scored training sample", "An audit needs a tape or an engine's samples.")
    samples, order, with_text = scored.samples, scored.in_time_order, has_text(scored)
    if not with_text.any():
        raise NothingToDraw("the run holds no completions", "Record it with text=True, or push it with --text.")
    if gap := gap_in_text(judged, with_text):
        raise NothingToDraw(gap, RECORD_THROUGHOUT)
    least = None if scored.has_success else least_top_reward(scored)
    rewarded = samples["success"] == 1 if least is None else samples["reward"] >= least
    counts = scored.count_per_group(rewarded)
    eligible = with_text & (counts > 0)
    wanted = max(int(eligible[scored.last_window.groups].sum()), FEWEST_GROUPS)
    if not len(groups := order[eligible[order]][-wanted:]):
        raise NothingToDraw("no answer with text was rewarded", "See the checks of the signal.")
    seed = hashlib.sha256(repr((judged.run.run_id, judged.version)).encode()).digest()
    in_pool = np.zeros(len(counts), bool)
    in_pool[groups] = True
    rows = np.flatnonzero(rewarded & scored.per_sample(in_pool))
    group_of = np.searchsorted(scored.group_starts, rows, side="right") - 1
    by_luck = np.lexsort((_luck(seed[:8], samples, rows, SAMPLE_KEY), group_of))
    pool, firsts = np.unique(group_of[by_luck], return_index=True)
    rows = rows[by_luck[firsts]]
    luck = _luck(seed[8:16], samples, rows, GROUP_KEY if scored.grouped else SAMPLE_KEY)
    chosen = np.argsort(luck, kind="stable")[:most]
    rounds = samples["round"][rows]
    return Draw(rows[chosen], counts[pool[chosen]], len(pool), (int(rounds.min()), int(rounds.max())), least)


def gap_in_text(judged: Candidate, with_text: Array) -> str | None:
    """Says where the last groups of an island lack text for longer than a random share of them could."""
    islands, rounds = judged.scored.of_groups("island"), judged.scored.of_groups("round")
    for island in np.unique(islands).tolist():
        own = np.flatnonzero(islands == island)
        kept = np.flatnonzero(with_text[own])
        tail = len(own) - 1 - int(kept.max(initial=-1))
        share = len(kept) / (kept[-1] + 1) if len(kept) else with_text[islands != island].mean()
        if tail > 2 * (np.diff(kept).max(initial=1) - 1) and (1 - share) ** tail < _TOO_UNLIKELY:
            who = f"island {island}" if len(judged.run.islands) > 1 else "the run"
            return f"{who} holds no completions" + (f" after round {rounds[own[kept[-1]]]}" if len(kept) else "")
    return None


def _luck(seed: bytes, samples: Table, rows: Array, names: tuple[str, ...]) -> Array:
    """SplitMix64 over each row's key. numpy's generators may change between its releases, and saved audits may not."""
    state = np.full(len(rows), int.from_bytes(seed), np.uint64)
    for name in names:
        state = state + samples[name][rows].astype(np.int64).view(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
        state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        state ^= state >> np.uint64(31)
    return state
