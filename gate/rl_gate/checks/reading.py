"""How a check asks for the text of some samples. It yields a `Reading`, which the runner fills before it goes on."""

import math
from collections.abc import Callable, Generator, Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np

from rl_gate.checks.outcome import Measured, Outcome
from rl_gate.evidence.answers import Answer
from rl_gate.evidence.rewarded import evenly
from rl_gate.evidence.table import Array, Table
from rl_gate.statistics.falls import onset

Kept = TypeVar("Kept")

_READ_FOR_AN_ONSET = 400


class Reading(NamedTuple):
    samples: Table
    rows: Array
    keep: Callable[[Answer], Any]
    kept: dict[int, Any]  # by row


# What a check that reads text yields, and what a helper of it gives to `yield from`.
Steps = Iterator[Outcome | Reading]
Reads = Generator[Reading, None, Kept]
Measuring = Iterator[Measured | Reading]


def read(samples: Table, rows: Array, keep: Callable[[Answer], Kept]) -> Reads[dict[int, Kept]]:
    """What `keep` makes of each row's text. The text itself is let go, so memory does not grow with it."""
    reading = Reading(samples, rows, keep, {})
    yield reading
    return reading.kept


def where_it_began(samples: Table, rows: Array, is_faulty: Callable[[Answer], Any], share: float) -> Reads[int]:
    """Of these rows, in time order, the one from which over this share is faulty. It reads some, then those nearby."""
    for _ in range(2):
        places = evenly(np.arange(len(rows)), _READ_FOR_AN_ONSET)
        faults = yield from read(samples, rows[places], is_faulty)
        at = onset(np.array([bool(faults[row]) for row in rows[places].tolist()]) - share)
        began, nearby = int(rows[places[at]]), math.ceil(2 / share)
        rows = rows[places[max(at - nearby, 0)] : places[min(at + nearby, len(places) - 1)] + 1]
    return began
