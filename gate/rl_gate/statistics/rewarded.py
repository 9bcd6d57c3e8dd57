"""Which late answers were rewarded, and the draw of them that an audit grades again."""

import hashlib
from typing import NamedTuple

import numpy as np

from rl_gate.evidence.candidate import Candidate
from rl_gate.evidence.cohort import GROUP_KEY, SAMPLE_KEY, Cohort, name_rounds, varies
from rl_gate.evidence.table import Array, Table

# With fewer, an audit of a grader that is wrong on 2% of its answers would often be inconclusive.
FEWEST_GROUPS = 150
_TOO_UNLIKELY = 1e-3


class Draw(NamedTuple):
    rows: Array  # of the scored samples, in a random order
    weights: Array  # how many rewarded answers each one's group has
    groups: int  # how many it could have drawn from
    rounds: tuple[int, int]

    @property
    def words(self) -> str:
        return name_rounds(*self.rounds)


class NothingToDraw(Exception):
    """Holds the cause and the remedy."""


def top_rewards(scored: Cohort) -> Array:
    """Whether each sample's reward would be in the last window's top quarter."""
    rewards = scored.samples["reward"]
    late = rewards[scored.rows_in(scored.last_window)]
    edge = np.quantile(late, 0.75, method="higher")
    span = late if varies(late.min(), late.max()) else rewards
    # Ties can stretch a quarter over most of the window, as when few answers get more than a format reward.
    is_low = edge - span.min() < span.max() - edge
    top: Array = rewards > edge if is_low else rewards >= edge
    return top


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
    chosen: Array = rows[np.unique(((steps + steps * 0.6180339887 % 1) * len(rows) / most).astype(np.int64))]
    return chosen


def draw(judged: Candidate, most: int) -> Draw:
    """One rewarded answer from each late group. It depends on nothing but the run and the version."""
    scored = judged.scored
    if not scored.size:
        raise NothingToDraw("the run has no scored training sample", "An audit needs a tape or an engine's samples.")
    samples, order, with_text = scored.samples, scored.in_time_order, has_text(scored)
    if not with_text.any():
        raise NothingToDraw("the run holds no completions", "Record it with text=True, or push it with --text.")
    if _text_stopped(with_text[order]):
        last = scored.of_groups("round")[with_text].max()
        raise NothingToDraw(f"the run holds no completions after round {last}", "Record text to the end of the run.")
    rewarded = samples["success"] == 1 if scored.has_success else top_rewards(scored)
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
    chosen = np.argsort(_luck(seed[8:16], samples, rows, GROUP_KEY if scored.grouped else SAMPLE_KEY), kind="stable")[
        :most
    ]
    rounds = samples["round"][rows]
    return Draw(rows[chosen], counts[pool[chosen]], len(pool), (int(rounds.min()), int(rounds.max())))


def _text_stopped(with_text: Array) -> bool:
    """Whether the last groups lack text for longer than a random share of them could."""
    kept = np.flatnonzero(with_text)
    tail, longest_gap = len(with_text) - 1 - kept[-1], int(np.diff(kept).max(initial=1)) - 1
    share = len(kept) / (kept[-1] + 1)
    return bool(tail > 2 * longest_gap and (1 - share) ** tail < _TOO_UNLIKELY)


def _luck(seed: bytes, samples: Table, rows: Array, names: tuple[str, ...]) -> Array:
    """SplitMix64 over each row's key. numpy's generators may change between its releases, and saved audits may not."""
    state = np.full(len(rows), int.from_bytes(seed), np.uint64)
    for name in names:
        state = state + samples[name][rows].astype(np.int64).view(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
        state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        state ^= state >> np.uint64(31)
    return state
