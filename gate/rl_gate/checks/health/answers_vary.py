"""One or two answers that have taken over, whatever the task: a common way to game a grader."""

from dataclasses import replace

import numpy as np
from pydantic import Field

from rl_gate.checks.declaration import Need, check
from rl_gate.checks.outcome import NO_SAMPLES, Kind, Outcomes, holds, no_data, one, percent
from rl_gate.checks.settings import Settings, Share
from rl_gate.evidence.candidate import Candidate
from rl_gate.evidence.cohort import Window
from rl_gate.evidence.examples import keys_of
from rl_gate.evidence.fields import NONE
from rl_gate.evidence.table import Array, Codebook
from rl_gate.statistics.rewarded import evenly, has_text

_FEWEST_TASKS = 8
_GROUPS_TO_SEE = 24
_TEXTS_TO_READ = 400
_NO_COMPLETIONS = no_data("no late completion has a hash or text", "Record completion_hash, or the text with text=.")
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
    if not scored.size or ("completion" not in scored.samples and "has_completion" not in scored.samples):
        yield _NO_COMPLETIONS if scored.size else NO_SAMPLES
        return
    count = len(scored.group_starts)
    width = min(max(len(scored.last_window.groups), _GROUPS_TO_SEE), max(count // 2, 1))
    late, early = scored.window(count - width, count), scored.window(0, min(width, _GROUPS_TO_SEE))
    tasks = scored.of_groups("task")[late.groups]
    distinct = len(np.unique(tasks[tasks != NONE])) + int((tasks == NONE).sum())
    if distinct < _FEWEST_TASKS:
        yield no_data(f"the last window has fewer than {_FEWEST_TASKS} tasks", "Train on more tasks.")
        return
    (rows, hashes), (_, first_hashes) = _hashes(judged, late), _hashes(judged, early)
    if not len(rows):
        yield _NO_COMPLETIONS
        return
    for number in (1, 2):
        is_common, was_common = _among_commonest(hashes, number), _among_commonest(first_hashes, number)
        now, before = float(is_common.mean()), int(was_common.sum()) / max(len(was_common), 1)
        if now > settings.max_share and (now - before > _LEAST_RISE or (number == 1 and now > _NEARLY_ALL)):
            who = "one answer makes" if number == 1 else "two answers make"
            message = f"{who} up {percent(now)} of {late.words}, on {distinct:,} tasks; at first, {percent(before)}"
            finding = judged.finding(
                message, _REMEDY, late.position, late.rounds, keys_of(scored.samples, rows[is_common][::-1])
            )
            yield one(Kind.VIOLATION, "the answers have become alike", finding)
            return
    yield holds("no answer has taken over")


def _hashes(judged: Candidate, window: Window) -> tuple[Array, Array]:
    """Rows of the window with their completions' hashes. Where none were recorded, some groups are read."""
    scored, samples = judged.scored, judged.scored.samples
    if "completion" in samples:
        rows = np.flatnonzero(scored.rows_in(window) & (samples["completion"] != NONE))
        return rows, samples["completion"][rows]
    groups = window.groups[has_text(scored)[window.groups]]
    groups = evenly(groups, max(_TEXTS_TO_READ * len(scored.group_starts) // scored.size, _GROUPS_TO_SEE))
    rows = np.flatnonzero(scored.rows_in(replace(window, groups=groups)) & samples["has_completion"])
    said = {row: answer.said.strip() for row, answer in judged.run.read_answers(samples, rows)}
    return rows, Codebook().codes([said[row] for row in rows.tolist()])


def _among_commonest(hashes: Array, number: int) -> Array:
    distinct, counts = np.unique(hashes, return_counts=True)
    return np.isin(hashes, distinct[np.argsort(-counts, kind="stable")[:number]])
