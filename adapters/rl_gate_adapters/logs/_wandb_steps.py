"""Number a W&B history by the trainer's steps. W&B's own `_step` counts calls to `log`, unless it was given a step."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from rl_gate_adapters.logs._tracking import Point

_COUNTER = re.compile(r"(?i)(.*[/_. ])?(global_?|time|env)?(steps?|iter|iterations?)")
_GLOBAL_STEP = re.compile(r"(.*/)?global_step")
_PLAIN_STEP = re.compile(r"((train|training|trainer|eval|rollout)/)?step")


class Entry(NamedTuple):
    own_step: int | None
    counters: dict[str, int]
    values: dict[str, float]


def may_count_steps(key: str) -> bool:
    return key != "_step" and _COUNTER.fullmatch(key) is not None


@dataclass
class History:
    file: str
    entries: list[Entry] = field(default_factory=list)
    # From `define_metric`: by a key or a pattern, the key that it is plotted against.
    declared: dict[str, str] = field(default_factory=dict)

    def points(self) -> Iterator[Point]:
        places: dict[str, list[int]] = {}
        for index, entry in enumerate(self.entries):
            for key in entry.values:
                places.setdefault(key, []).append(index)
        names = dict.fromkeys(name for entry in self.entries for name in entry.counters)
        usual = [name for pattern in (_GLOBAL_STEP, _PLAIN_STEP) for name in names if pattern.fullmatch(name)]
        latest: dict[str, list[int]] = {}
        steps: dict[str, Iterator[int | None]] = {}
        for key, indices in places.items():
            beside = self.entries[indices[0]].counters
            declared = [name for name in self._declared_for(key) if name in names]
            steps[key] = iter([self.entries[index].own_step for index in indices])
            for name in declared + sorted(usual, key=lambda name: name not in beside):
                if name not in latest:
                    latest[name] = list(self._latest_values(name))
                counted = [latest[name][index] for index in indices]
                # A plain `step` may count within an episode, and a fall in it would be taken for a restart.
                is_trusted = name in declared or _GLOBAL_STEP.fullmatch(name)
                if all(before < after for before, after in pairwise(counted)) or (
                    is_trusted and len(set(counted)) > 1 and all(name in self.entries[at].counters for at in indices)
                ):
                    steps[key] = iter(counted)
                    break
        for entry in self.entries:
            points = [(0.0, self.file, next(steps[key]), key, value) for key, value in entry.values.items()]
            yield from sorted(points, key=lambda point: point[2] or 0)

    def _declared_for(self, key: str) -> list[str]:
        """The most exact declaration first."""
        patterns = [pattern for pattern in self.declared if pattern.endswith("*") and key.startswith(pattern[:-1])]
        exact = [key] if key in self.declared else []
        return [self.declared[each] for each in exact + sorted(patterns, key=len, reverse=True)]

    def _latest_values(self, counter: str) -> Iterator[int]:
        value = 0
        for entry in self.entries:
            value = entry.counters.get(counter, value)
            yield value
