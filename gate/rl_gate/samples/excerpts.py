"""Some of a run's samples with their text, and the words for them that a terminal, a report and a page share."""

import json
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, islice
from typing import Any, Literal, NamedTuple

from pydantic import Field

from rl_gate.verdict import CheckResult, Model
from rl_gate_tape.events import Split, Text
from rl_gate_tape.text import plural, printable, shorten

SHOWN_CHARS = 2_000
# Of the matches in a middle that is left out: how many are shown, and with how many characters on each side.
_MOST_MATCHES, _AROUND_A_MATCH = 10, 150
_NOT_WORTH_HIDING = 100


class ShownSample(Model):
    index: int
    policy_version: int
    reward: float | None
    success: bool | None
    parts: dict[str, float | None]
    metrics: dict[str, float | None]
    advantage: float | None
    length: int | None
    truncated: bool | None
    status: str
    error: str | None
    completion: Text | None
    prompt: Text | None = Field(description="Only in a group of several prompts, which then has none.")
    task_id: str | None = Field(default=None, description="Only in a group of several tasks.")
    domain: str | None = Field(default=None, description="Only in a group of several domains.")
    reference: Any = Field(default=None, description="Only in a group of several references.")
    text_cut: list[str] = Field(description="The texts that were recorded without their middle.")
    file: str
    line: int | None


class ShownGroup(Model):
    island_id: int
    split: Split
    round: int
    group_index: int | None = Field(description="Null for an episode, which is a group of one.")
    task_id: str | None = Field(description="Null if its samples differ in it, as are `domain` and `reference`.")
    domain: str | None = None
    size: int = Field(description="How many samples it has. Only those that match are listed.")
    unlisted: int = Field(default=0, description="How many more match, after those listed.")
    when: Literal["early", "late"] | None = Field(description="Set where one task is shown over the run.")
    prompt: Text | None
    reference: Any
    samples: list[ShownSample]


class Excerpt(Model):
    groups: list[ShownGroup]
    total: int | None = Field(
        description="How many groups match, or with `at`, samples. Null if a search stopped before the end."
    )
    next: str | None = Field(description="On a server, the `cursor` of the next page. Null on the last.")
    has_text: bool = Field(description="Whether any sample of the run has a prompt or a completion.")
    check: CheckResult | None = Field(default=None, description="The check whose examples these are.")

    def to_json(self) -> bytes:
        """In ASCII, so that no terminal meets a control character of the upper range."""
        return json.dumps(self.model_dump(), separators=(",", ":")).replace("\x7f", "\\u007f").encode() + b"\n"


class Examples(NamedTuple):
    """What `--html-samples` adds to a report. It is never part of the verdict."""

    by_check: Mapping[str, Sequence[ShownGroup]]
    prompts: Mapping[tuple[str | None, str], str]  # of the tasks that a report lists, by domain and id


def group_name(group: ShownGroup) -> str:
    island = f"island {group.island_id}, " if group.island_id else ""
    place = f"episode {group.samples[0].index}" if group.group_index is None else f"group {group.group_index}"
    return f"{island}{'eval ' if group.split == 'eval' else ''}round {group.round}, {place}"


def address_of(group: ShownGroup, sample: ShownSample | None = None) -> str:
    """What `at` takes: island, split, round and group, and for one sample its index."""
    sample = group.samples[0] if group.group_index is None else sample
    place = f"{group.island_id}.{group.split}.{group.round}.{'' if group.group_index is None else group.group_index}"
    return place if sample is None else f"{place}.{sample.index}"


def facts(sample: ShownSample) -> list[str]:
    """What is known of a sample besides its reward, its success and its text."""
    said = [f"{shorten(name, 40)} {score(value)}" for name, value in (*sample.parts.items(), *sample.metrics.items())]
    said += [] if sample.advantage is None else [f"advantage {sample.advantage:.3g}"]
    said += [] if sample.length is None else [f"length {sample.length:,}"]
    said += ["truncated"] if sample.truncated else []
    said += [] if sample.status == "ok" else [sample.status + (f": {printable(sample.error)}" if sample.error else "")]
    return said + ([f"{' and '.join(map(shorten, sample.text_cut[:3]))} cut when recorded"] if sample.text_cut else [])


def score(value: float | None, digits: int = 6) -> str:
    """Every digit before the point is kept."""
    if value is None:
        return "null"
    return f"{value:.{max(digits, len(f'{abs(value):.0f}')) if abs(value) < 1e16 else digits}g}"


def rewards_in_words(group: ShownGroup) -> list[str]:
    """With as many digits as it takes to tell them apart."""
    rewards = {each.reward for each in group.samples}
    digits = next((n for n in range(6, 17) if len({score(each, n) for each in rewards}) == len(rewards)), 17)
    return ["no reward" if each.reward is None else f"reward {score(each.reward, digits)}" for each in group.samples]


def matches_in(text: str, sought: str | None) -> Iterator[tuple[int, int]]:
    """The start and end of each, in any case."""
    folded, sought = text.casefold(), (sought or "").casefold()
    if not sought or sought not in folded:
        return
    # A letter can fold into several, as ß does.
    ends = range(1, len(text) + 1) if len(folded) == len(text) else list(accumulate(len(it.casefold()) for it in text))
    at = 0
    while (at := folded.find(sought, at)) >= 0:
        last = bisect_left(ends, at + len(sought))
        yield bisect_right(ends, at), last + 1
        at = ends[last]


def lines_of(text: str, limit: int | None, sought: str | None = None) -> list[str]:
    """Safe to show, line by line. The middle of a long text is left out, but for what is sought."""
    if limit is not None:
        text = "".join(_shortened(text, limit // 2, sought))
    return [printable(line) for line in text.replace("\r\n", "\n").replace("\t", "    ").split("\n")]


def _shortened(text: str, at_each_end: int, sought: str | None) -> Iterator[str]:
    hidden = islice((each for each in matches_in(text, sought) if each[1] > at_each_end), _MOST_MATCHES)
    spans = [(start - _AROUND_A_MATCH, end + _AROUND_A_MATCH) for start, end in hidden]
    done = 0
    for start, end in sorted([(0, at_each_end), *spans, (len(text) - at_each_end, len(text))]):
        if start - done > _NOT_WORTH_HIDING:
            yield f"\n[… {start - done:,} characters not shown …]\n"
            done = start
        yield text[done : (done := max(end, done))]


def in_brief(excerpt: Excerpt) -> str:
    count, total = len(excerpt.groups), excerpt.total
    if not count:
        return "no sample matches"
    if total is None:
        return f"{plural(count, 'group')}, and more match"
    return plural(count, "group") if count == total else f"{count:,} of {total:,} groups"
