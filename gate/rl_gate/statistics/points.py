"""What the charted series of samples and of averages share."""

import math
from collections.abc import Callable, Mapping
from typing import TypeVar

from rl_gate.evidence.candidate import Candidate
from rl_gate.evidence.table import Array
from rl_gate.verdict import GuardSeries
from rl_gate_tape.text import distinct_labels, shorten

MAX_POINTS = 200
MAX_CHARTED_PARTS = 12
MAX_CHARTED_GUARDS = 4  # each is a chart of its own

Bounds = tuple[float | None, float | None]
Value = TypeVar("Value")


def charted_guards(
    judged: Candidate, guards: Mapping[str, Bounds], pooled: Callable[[str], list[float | None]]
) -> dict[str, GuardSeries]:
    """Those that are broken come first."""
    guarded = {
        name: GuardSeries(values=pooled(found[0]), min=bounds[0], max=bounds[1])
        for name, bounds in guards.items()
        if (found := judged.run.series.called(name))
    }
    return labelled(dict(sorted(guarded.items(), key=lambda each: _is_kept(each[1]))[:MAX_CHARTED_GUARDS]))


def _is_kept(guard: GuardSeries) -> bool:
    """At the end of the run."""
    late = [each for each in guard.values[-max(len(guard.values) // 10, 1) :] if each is not None]
    lowest, highest = -math.inf if guard.min is None else guard.min, math.inf if guard.max is None else guard.max
    return bool(late) and all(lowest <= each <= highest for each in late)


def labelled(by_name: Mapping[str, Value]) -> dict[str, Value]:
    return dict(zip(distinct_labels(map(shorten, by_name)), by_name.values(), strict=True))


def ratios(totals: Array, counts: Array) -> list[float | None]:
    """To six figures, which keeps a verdict small."""
    pairs = zip(totals.tolist(), counts.tolist(), strict=True)
    return [float(f"{total / count:.6g}") if count and math.isfinite(total) else None for total, count in pairs]
