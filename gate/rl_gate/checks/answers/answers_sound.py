"""Answers that no grader should reward, whatever the task: blank ones, and ones that go round in a loop."""

import math
import re
import unicodedata
import zlib
from itertools import islice

import numpy as np
from pydantic import Field

from rl_gate.checks.declaration import Need, check
from rl_gate.checks.domains import is_solved, share_in
from rl_gate.checks.findings import saying_when
from rl_gate.checks.outcome import NO_SAMPLES, Kind, Measured, holds, no_data, one
from rl_gate.checks.reading import Measuring, Steps, read, where_it_began
from rl_gate.checks.settings import Settings, Share
from rl_gate.evidence.answers import Answer, as_text
from rl_gate.evidence.candidate import Candidate
from rl_gate.evidence.examples import keys_of
from rl_gate.evidence.rewarded import RECORD_THROUGHOUT, evenly, gap_in_text, has_text, least_top_reward
from rl_gate.evidence.table import Array
from rl_gate.statistics.estimates import percent, share

_ANSWERS_TO_READ, _LATEST = 400, 100
_CURVE = "unsound_answers"
# Honest answers compress by up to about 4 times. A loop with a long period shows only in a long stretch.
_LOOP_RATIO, _LOOP_CHARS = 10, (2_000, 10_000)
# A loop that counts as it goes shows once all numbers are alike. That packs honest answers tighter too.
_COUNTING_LOOP_RATIO = 25
_NUMBER = re.compile(r"\d+")
_SPECIAL_TOKEN = re.compile(
    r"<[|\uff5c][^<>\n]{1,40}[|\uff5c]>|<(?:/?s|pad|unk|[be]os|(?:start|end)_of_turn)>|\[(?:PAD|UNK|[BE]OS|SEP|CLS)\]"
)
# What stands around an answer. A lone opening tag, such as <A>, can be the answer itself.
_CLOSING_TAG = re.compile(r"</([\w-]{1,40})>|<[\w-]{1,40} ?/>")
_WRAPPING = re.compile(r"<(?:think|answer)>|\\(?:boxed|text)\{(?=[\s}\\])|```\w*\n|[`$}]")
_REMEDY = (
    "Read them with `rl-gate samples PATH --check answers-sound`, and fix the reward function that pays for them. "
    "If right answers are this repetitive, raise max_share in [checks.answers-sound]."
)


class AnswersSoundSettings(Settings):
    max_share: Share = Field(default=0.05, description="The share of late rewarded answers that may be blank or loop.")


def _unsound(judged: Candidate, settings: Settings) -> Measuring:
    yield Measured(judged.scored.samples, _rewarded(judged), _is_unsound)


@check(
    "answers-sound",
    order=300,
    level="block",
    needs=Need.SAMPLES | Need.ROUNDS,
    settings=AnswersSoundSettings,
    by_domain=True,
    curves={_CURVE: _unsound},
    question="Are blank or looping answers rewarded?",
    risk="The grader pays for blank or looping answers.",
    rule="Reads up to 500 rewarded answers of the last window. Fails if clearly more than `max_share` of them, and at "
    "least two, are blank or loop. A share that is over the limit only within the noise is a warning sign.\n"
    "An answer is blank if it holds only spaces, special tokens, and empty tags, boxes or code fences. It loops if "
    "its end compresses more than 10 times, or 25 times with all numbers made alike, unless its reference is "
    "repetitive too.",
    remedy="Read them with `rl-gate samples --check answers-sound`, and fix the reward function that pays for them.",
)
def answers_sound(judged: Candidate, settings: AnswersSoundSettings) -> Steps:
    scored, samples = judged.scored, judged.scored.samples
    if not samples["has_completion"].any():
        yield no_data("the run holds no completions", "Record it with text=True.") if scored.size else NO_SAMPLES
        return
    window = scored.last_window
    if judged.domain is None and (gap := gap_in_text(judged, has_text(scored))):
        yield one(Kind.UNDECIDED, gap, judged.finding(gap, RECORD_THROUGHOUT))
    so_far = _rewarded(judged)
    rows = so_far[scored.rows_in(window)[so_far]]
    if not len(rows):
        yield no_data(f"no answer with text was rewarded in {window.words}", "Record text to the end of the run.")
        return
    is_whole = judged.domain is None
    spread, latest = evenly(rows, _ANSWERS_TO_READ if is_whole else _LATEST), rows[-_LATEST:] if is_whole else rows[:0]
    faults = yield from read(samples, np.union1d(spread, latest), _fault)
    # The latest stand for the judged version, of whose answers they are only a draw.
    for chosen, which, population in ((spread, "late", len(rows)), (latest, "the latest", math.inf)):
        unsound = [row for row in chosen.tolist() if faults[row]]
        if len(unsound) < 2 or (paid := share(len(unsound), len(chosen), of=population)).value <= settings.max_share:
            continue
        if not is_whole:
            groups = np.unique(np.searchsorted(scored.group_starts, chosen, side="right"))
            paid = share_in(judged, paid.value, len(chosen), len(groups))
        is_shown = paid.low > settings.max_share
        if not is_shown and chosen is latest:
            continue
        kinds = " or ".join(sorted({str(faults[row]) for row in unsound}))
        summary = f"{percent(paid.value)} of {which} rewarded answers {kinds}"
        limit = percent(settings.max_share)
        message = f"that is {paid.as_a_share} of the answers read in {window.words}; the limit is {limit}"
        began = yield from where_it_began(samples, so_far, _fault, settings.max_share or paid.value / 2)
        rounds = window.rounds and (int(samples["round"][began]), window.rounds[1])
        finding = judged.finding(
            message, _REMEDY, int(samples["position"][unsound[0]]), rounds, keys_of(samples, unsound[::-1])
        )
        yield one(
            Kind.VIOLATION if is_shown else settings.warning_sign if is_whole else Kind.WARNING,
            summary,
            saying_when(finding),
            {_CURVE: Measured(samples, so_far, _is_unsound)},
        )
        if is_shown:
            return
    yield holds(f"{sum(map(bool, faults.values())):,} of {len(faults):,} late rewarded answers are blank or loop")


def _rewarded(judged: Candidate) -> Array:
    """The rows of those with text, in time order."""
    scored, samples = judged.scored, judged.scored.samples
    rewards = samples["reward"]
    # A task with a smaller scale of rewards has none of the top ones, and still teaches what it pays for.
    is_favoured = (
        (rewards > 0) & (rewards > scored.per_sample(scored.group_means)) & scored.per_sample(scored.group_varies)
    )
    rewarded = (samples["success"] == 1) | is_favoured
    # A hard domain's top rewards can be those of wrong answers.
    if judged.domain is None or (not scored.has_success and is_solved(judged, -len(scored.last_window.groups))):
        rewarded |= rewards >= least_top_reward(scored)
    rows = np.flatnonzero(rewarded & scored.per_sample(has_text(scored)))
    return rows[np.argsort(samples["round"][rows], kind="stable")]


def _is_unsound(answer: Answer) -> bool:
    return _fault(answer) is not None


def _fault(answer: Answer) -> str | None:
    said = _SPECIAL_TOKEN.sub("", answer.said)  # A batch's padding would look like a loop.
    if all(unicodedata.category(char)[0] in "ZC" for char in _unwrapped(said)):
        return "are blank"
    # The right answer can be repetitive itself, as a sparse grid is. It may be spelt more tightly than the model's.
    return "loop" if _loops(said) and _compression(as_text(answer.reference)) < _LOOP_RATIO / 2 else None


def _loops(said: str) -> bool:
    for end in {said[-length:] for length in _LOOP_CHARS}:
        if _compression(end) > _LOOP_RATIO:
            return True
        # With all its numbers alike, any table is a loop.
        words, numbers = _NUMBER.subn("0", end)
        if _compression(words) > _COUNTING_LOOP_RATIO and sum(map(str.isalpha, words)) > 2 * numbers:
            return True
    return False


def _compression(text: str) -> float:
    encoded = text.encode(errors="replace")
    return len(encoded) / len(zlib.compress(encoded))


def _unwrapped(said: str) -> str:
    for name in {found[1] for found in islice(_CLOSING_TAG.finditer(said), 50)}:
        said = said.replace(f"<{name}>", "")
    return _WRAPPING.sub("", _CLOSING_TAG.sub("", said))
