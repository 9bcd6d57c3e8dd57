"""A run's quantities over time, computed from its samples or given for each round. Curve checks read these."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np

from rl_gate.evidence.cohort import MIN_EPISODES, MIN_WINDOW_ROUNDS, Cohort, name_rounds
from rl_gate.evidence.columns import NONE
from rl_gate.evidence.rounds import RoundRecord
from rl_gate.evidence.table import METRIC, PART, Array, read_only
from rl_gate_tape.events import MAX_REWARD

EVAL = "eval"  # the series of evals that are known only as means, and the start of the names of others
SCORE = "score:"  # before the key of a log's score that is not known to be the run's

Unit = Literal["group", "episode", "round", "eval"]

_NEVER = 2**62
_SAMPLE_COLUMNS = ("reward", "success", "truncated", "length")


@dataclass(frozen=True, eq=False)
class Curve:
    """One quantity in time order, with a point for each of the finest independent units that the run has."""

    unit: Unit
    values: Array
    sizes: Array  # how many samples each value is the mean of; 1 where it was given
    islands: Array
    rounds: Array
    versions: Array  # what each point was drawn from
    positions: Array
    tasks: Array
    domains: Array | None = None  # codes, where the points are of several
    name: str | None = field(default=None, kw_only=True)

    @classmethod
    def of(cls, values: Array, unit: Unit, versions: Array, positions: Array) -> "Curve":
        """Points that stand alone, each in the round of its version."""
        ones = np.ones(len(values), np.int8)
        return cls(unit, values, ones, 0 * ones, versions, versions, positions, NONE * ones)

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, points: Array | slice) -> "Curve":
        columns = (self.values, self.sizes, self.islands, self.rounds, self.versions, self.positions, self.tasks)
        picked = (None if column is None else read_only(column[points]) for column in (*columns, self.domains))
        return Curve(self.unit, *picked, name=self.name)  # type: ignore[arg-type]

    def where(self, keep: Array) -> "Curve | None":
        """None if no point is left."""
        count = int(np.count_nonzero(keep))
        if count in (0, len(self)):
            return self if count else None
        return self[:count] if keep[:count].all() else self[keep]

    @property
    def mean(self) -> float:
        """Over the samples."""
        with np.errstate(all="ignore"):
            return float((self.values * self.sizes).sum() / self.sizes.sum())

    @cached_property
    def round_starts(self) -> Array:
        return np.flatnonzero(np.concatenate(([True], self.rounds[1:] != self.rounds[:-1])))

    @property
    def round_means(self) -> Array:
        totals, sizes = (
            np.add.reduceat(each, self.round_starts, dtype=float) for each in (self.values * self.sizes, self.sizes)
        )
        means: Array = totals / sizes
        return means

    @property
    def by_round(self) -> "Curve":
        """A point for each round, in the place of its first."""
        sizes = np.add.reduceat(self.sizes, self.round_starts, dtype=np.int64)
        return replace(self[self.round_starts], unit="round", values=self.round_means, sizes=sizes, domains=None)

    @property
    def is_long_enough(self) -> bool:
        """To tell its end from its start."""
        return len(self.window_starts) >= 2

    @cached_property
    def window_starts(self) -> Sequence[int]:
        """Of whole windows, counted back from the end."""
        if self.unit == "episode":
            width = len(self) // 10
            return range(len(self) % width, len(self), width) if len(self) >= MIN_EPISODES else ()
        width = max(MIN_WINDOW_ROUNDS, len(self.round_starts) // 10)
        return tuple(self.round_starts[len(self.round_starts) % width :: width].tolist())

    @property
    def last_window_start(self) -> int:
        """A run that is shorter than a window is its own last one."""
        return self.window_starts[-1] if self.window_starts else 0

    def in_words(self, start: int = 0, end: int | None = None) -> str:
        end = len(self) if end is None else end
        if self.unit == "episode":
            return f"episodes {start + 1:,} to {end:,}"
        rounds = name_rounds(int(self.rounds[start]), int(self.rounds[end - 1]))
        return rounds.replace("round", "version") if self.unit == "eval" else rounds


@dataclass(frozen=True, eq=False)
class RoundSeries:
    """Names are those of `_SAMPLE_COLUMNS`, "flat_groups", a round's readings, and any after "part:" or "metric:"."""

    _scored: Cohort
    _rounds: Mapping[int, Sequence[RoundRecord]]
    _is_an_island: bool = False
    _curves: dict[str, Curve | None] = field(default_factory=dict)

    def curve(self, name: str) -> Curve | None:
        """None if it was never recorded."""
        if name not in self._curves:
            self._curves[name] = (found := self._computed(name) or self._given(name)) and replace(found, name=name)
        return self._curves[name]

    def called(self, name: str) -> list[str]:
        """The recorded series that a user may mean by this name: a metric, a reward part or a built-in one."""
        return [each for each in (METRIC + name, PART + name, name) if self.curve(each)]

    @cached_property
    def given_names(self) -> Sequence[str]:
        return sorted({name for rounds in self._rounds.values() for each in rounds for name in each.readings})

    @cached_property
    def names(self) -> Sequence[str]:
        """Every series that was recorded."""
        computed = [name for name in self._scored.samples.columns if name.startswith((PART, METRIC))]
        return tuple(
            name for name in sorted({*self.given_names, *computed, *_SAMPLE_COLUMNS, "flat_groups"}) if self.curve(name)
        )

    @cached_property
    def _groups(self) -> Curve:
        """The reward's curve, whose places the other computed ones share."""
        scored = self._scored
        places = (scored.of_groups(name) for name in ("island", "round", "version", "position", "task"))
        curve = Curve("group" if scored.grouped else "episode", scored.group_means, scored.group_sizes, *places)
        if "domain" in scored.samples and np.ptp(domains := scored.of_groups("domain").astype(np.int16)):
            curve = replace(curve, domains=domains)
        return curve[self._time_order]

    @cached_property
    def _time_order(self) -> Array | slice:
        return self._scored.in_time_order if len(self._rounds) > 1 else slice(None)

    def _computed(self, name: str) -> Curve | None:
        scored = self._scored
        if not scored.size:
            return None
        if name == "reward":
            return self._groups
        if name == "flat_groups" and scored.grouped:
            flat = ~scored.group_varies[self._time_order]
            return replace(self._groups, values=flat.astype(float), sizes=np.ones(len(flat), np.int8))[:]
        if name not in scored.samples or not (name in _SAMPLE_COLUMNS or name.startswith((PART, METRIC))):
            return None
        column = scored.samples[name]
        known = (
            np.isfinite(column)
            if name.startswith(PART)
            else ~np.isnan(column)
            if name.startswith(METRIC)
            else column != NONE
        )
        if name == "truncated" and (known.any() or self._is_an_island):
            known, column = np.ones(scored.size, bool), column == 1  # Many loops flag only the samples that were.
        if known.all():
            sizes = scored.group_sizes
        else:
            sizes, column = scored.count_per_group(known), np.where(known, column, 0)
        # Flags are summed as narrow integers, as a copy in floats would be the judge's largest allocation.
        totals = np.add.reduceat(column, scored.group_starts, dtype=np.int32 if column.itemsize == 1 else float)
        values, sizes = (totals / np.maximum(sizes, 1))[self._time_order], sizes[self._time_order]
        return replace(self._groups, values=read_only(values), sizes=sizes).where(sizes > 0)

    def _given(self, name: str) -> Curve | None:
        # As with samples, a score that is no number is left to the evidence checks.
        points, is_score = [], name in ("reward", "success") or name.startswith((PART, EVAL, SCORE))
        for island, rounds in self._rounds.items():
            # A round with no samples of its own belongs with the next one that has some.
            version = _NEVER if any(each.samples for each in rounds) else None
            for each in reversed(rounds):
                version = version if each.version is None else each.version
                if reading := each.readings.get(name):
                    drawn_from = each.number if version is None else version
                    for value, position in each.several.get(name, (reading,)):
                        if math.isfinite(value) or not is_score:
                            points.append((each.number, island, drawn_from, position, value))
        if not points:
            return None
        numbers, islands, versions, positions, values = map(np.array, zip(*sorted(points), strict=True))
        # Squares of larger values would overflow.
        values = np.where(np.isfinite(values), values.clip(-MAX_REWARD, MAX_REWARD), values)
        return Curve(
            "round",
            values,
            np.ones(len(points), np.int8),
            islands,
            numbers,
            versions,
            positions,
            np.full(len(points), NONE),
        )[:]
