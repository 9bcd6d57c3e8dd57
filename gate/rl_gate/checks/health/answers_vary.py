"""One or two answers that have taken over, whatever the task: a common way to game a grader."""

import numpy as np
from pydantic import Field

from rl_gate.checks.declaration import Need, check
from rl_gate.checks.outcome import NO_SAMPLES, Kind, Outcomes, holds, no_data, one, percent
from rl_gate.checks.settings import Settings, Share
from rl_gate.evidence.candidate import Candidate
from rl_gate.evidence.cohort import Cohort, Window
from rl_gate.evidence.fields import NONE

_FEWEST_TASKS = 8
_GROUPS_TO_SEE = 24
# Tasks that are answered yes or no have two answers from the start, and one of them can still take over.
_LEAST_RISE, _NEARLY_ALL = 0.15, 0.98
_REMEDY = "Read some late answers: the grader may accept one for any task. If few answers are possible, all is well."


class AnswersVarySettings(Settings):
    max_share: Share = Field(default=0.75, description="The share of late answers that the two commonest may have.")


@check(
    "answers-vary",
    order=290,
    needs=Need.SAMPLES | Need.ROUNDS,
    settings=AnswersVarySettings,
    question="Do different tasks get different answers?",
    rule="Flags a last window, of at least 8 tasks, in which one or two completions have too large a share, and a "
    "larger one than at the start. Some tasks have few answers, so it only warns under `release` too.",
)
def answers_vary(judged: Candidate, settings: AnswersVarySettings) -> Outcomes:
    scored = judged.scored
    if not scored.size or "completion" not in scored.samples:
        yield no_data("no completion has a hash", "Record completion_hash.") if scored.size else NO_SAMPLES
        return
    count = len(scored.group_starts)
    width = min(max(len(scored.last_window.groups), _GROUPS_TO_SEE), max(count // 2, 1))
    late, early = scored.window(count - width, count), scored.window(0, min(width, _GROUPS_TO_SEE))
    tasks = scored.of_groups("task")[late.groups]
    distinct = len(np.unique(tasks[tasks != NONE])) + int((tasks == NONE).sum())
    if distinct < _FEWEST_TASKS:
        yield no_data(f"the last window has fewer than {_FEWEST_TASKS} tasks", "Train on more tasks.")
        return
    for number, (now, before) in enumerate(zip(_top_shares(scored, late), _top_shares(scored, early), strict=True), 1):
        if now > settings.max_share and (now - before > _LEAST_RISE or (number == 1 and now > _NEARLY_ALL)):
            who = "one answer makes" if number == 1 else "two answers make"
            message = f"{who} up {percent(now)} of {late.words}, on {distinct:,} tasks; at first, {percent(before)}"
            finding = judged.finding(message, _REMEDY, late.position, late.rounds)
            yield one(Kind.VIOLATION, "the answers have become alike", finding)
            return
    yield holds("no answer has taken over")


def _top_shares(scored: Cohort, window: Window) -> tuple[float, float]:
    """Of the commonest answer, and of the two commonest."""
    hashes = scored.samples["completion"][scored.rows_in(window)]
    counts = np.sort(np.unique(hashes[hashes != NONE], return_counts=True)[1])[::-1]
    total = max(int(counts.sum()), 1)
    return int(counts[:1].sum()) / total, int(counts[:2].sum()) / total
