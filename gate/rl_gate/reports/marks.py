"""Where findings and restarts lie on a run's axis, which counts rounds or, in an ungrouped run, episodes."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from typing import NamedTuple

from rl_gate.reports.wording import needing_attention
from rl_gate.verdict import CheckResult, Series, Verdict

Span = tuple[float, float]

# Spans closer than this share of the axis are drawn as one, which bounds their number.
_CLOSEST = 0.01


class Marks(NamedTuple):
    extent: Span
    spans: dict[str, list[Span]]  # by status
    checks: list[CheckResult]  # those that have a span
    restarts: list[float]


def marks_of(verdict: Verdict) -> Marks:
    series = verdict.series
    if not series.round:
        return Marks((0, 1), {}, [], [])
    start, end = (0, series.episodes[-1]) if series.episodes else (series.first_round[0] - 0.5, series.round[-1] + 0.5)
    spans: dict[str, list[Span]] = {}
    checks = []
    for check in needing_attention(verdict):
        found = [(max(a, start), min(b, end)) for a, b in _spans_of(check, series) if a < end and b > start]
        # Two shades on top of each other would make a colour that the legend does not have.
        graver = [span for status, others in spans.items() if status != check.status for span in others]
        found = [(a, b) for a, b in found if not any(first <= a and b <= last for first, last in graver)]
        if found:
            spans.setdefault(check.status, []).extend(found)
            checks.append(check)
    restarts = {_on_axis((restart.round, restart.round), series)[0] for restart in verdict.restarts}
    return Marks(
        (start, end),
        {status: _merged(found, _CLOSEST * (end - start)) for status, found in spans.items()},
        checks,
        sorted(at for at in restarts if start <= at < end),
    )


def _spans_of(check: CheckResult, series: Series) -> Iterator[Span]:
    for finding in check.findings:
        if finding.episodes is not None and series.episodes:
            yield finding.episodes[0] - 1, finding.episodes[1]
        elif finding.rounds is not None:
            yield _on_axis(finding.rounds, series)


def _on_axis(rounds: tuple[int, int], series: Series) -> Span:
    first, last = rounds
    if not series.episodes:
        return first - 0.5, last + 0.5
    bounds = [0, *series.episodes]
    return bounds[bisect_left(series.round, first)], bounds[bisect_right(series.first_round, last)]


def _merged(spans: list[Span], gap: float) -> list[Span]:
    merged: list[Span] = []
    for first, last in sorted(spans):
        if merged and first - merged[-1][1] < gap:
            merged[-1] = merged[-1][0], max(merged[-1][1], last)
        else:
            merged.append((first, last))
    return merged
