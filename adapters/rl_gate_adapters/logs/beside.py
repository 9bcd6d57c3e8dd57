"""What the files with no reward show of the run that they lie beside: a crash, its losses, and its evals.

Nothing ties such a file to the run, as an earlier job may have left it. So it can only speak against the run.
"""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import NamedTuple

from rl_gate_adapters.formats.importing import Located
from rl_gate_adapters.logs import eval_files
from rl_gate_adapters.logs.blanks import lost_from, missed_evals
from rl_gate_adapters.logs.history import History, means_by_step
from rl_gate_adapters.logs.mapping import MAX_PARTS, Chosen
from rl_gate_adapters.logs.reading import Point
from rl_gate_tape.metric_names import is_of_an_eval, update_quantity


class Series(NamedTuple):
    source: History
    key: str
    points: list[Point]
    nth: int = 0  # from 1, where each step has a row for each of several sets

    @property
    def quantity(self) -> str | None:
        """None for a score."""
        given = self.source.wishes.metrics
        return next((name for name in ("loss", "grad_norm") if given.get(name) == self.key), update_quantity(self.key))

    @property
    def name(self) -> str:
        """Two files can have the same key."""
        file = self.source.name[-80:] + f", row {self.nth} of each step" * bool(self.nth)
        return f"metric:{file}/{self.key}" if self.quantity else f"eval:score:{self.key} in {file}"

    def up_to(self, last: int, stride: int) -> list[Point]:
        """One that goes on past the run's last step may count updates or tokens, so it is scaled to fit."""
        end = self.points[-1].step
        scale = last / end if end > last + stride else 1
        return means_by_step([each._replace(step=round(each.step * scale)) for each in self.points], last)


def series_in(sources: Iterable[History]) -> list[Series]:
    found = []
    for source, key in [(each, key) for each in sources for key in _keys_of(each)]:
        points = _points(source, key)
        rows = Counter(each.step for each in points)
        sets = max(rows.values(), default=0)
        if 1 < sets == min(rows.values(), default=0) <= MAX_PARTS and not update_quantity(key):
            found += [Series(source, key, points[nth::sets], nth + 1) for nth in range(sets)]
        elif points:
            found.append(Series(source, key, points))
    return found


def flaws_in(sources: Iterable[History], series: Sequence[Series]) -> list[Located]:
    """Damage counts only in a file that holds something of a run."""
    damage = [flaw for source in dict.fromkeys(each.source for each in series) for flaw in source.flaws]
    return [*damage, *(each.status.crash for each in sources if each.status.crash)]


def add_to(log: History, series: Iterable[Series]) -> None:
    """Only a loss in the log's own folder, or an eval that the user names, is taken for the run's own."""
    last, stride = log.rewards[-1].step, log.stride or 1
    for each in series:
        name, points = each.name, each.up_to(last, stride)
        is_near, quantity = each.source.folder == log.folder, each.quantity
        if each.key == log.wishes.metrics.get("eval") and each.points[-1].step <= last + stride:
            name = "eval"
        elif is_near and quantity and not is_of_an_eval(each.key):
            name = quantity
        # The trainer's own evals are due to its end. Files elsewhere, or one to an eval, are made at will.
        if is_of_an_eval(each.key) and not quantity and is_near and each.source.format != eval_files.NAME:
            points += missed_evals(points, [], log.rewards)
        log.add(each.name if name in log.series else name, Chosen((each.key,)), points, each.source)


def _keys_of(source: History) -> list[str]:
    given = source.wishes.metrics
    named = [key for name, key in given.items() if name in ("eval", "loss", "grad_norm") and key in source.logged]
    updates = [key for key in source.logged if update_quantity(key) not in (None, *given)]
    scores = [] if given.get("eval") == "" else source.wishes.scores_among(source.logged)
    return list(dict.fromkeys([*named, *updates, *scores[:MAX_PARTS]]))


def _points(source: History, key: str) -> list[Point]:
    """A step that goes back is a restart. A loss that is gone for good is NaN."""
    rows = [(row.step, row) for row in source.rows if row.step is not None]
    points: list[Point] = []
    for step, row in (each for each in rows if key in each[1].values):
        if points and points[-1].step > step:
            del points[bisect_left(points, step, key=attrgetter("step")) :]
        points.append(Point(step, row.values[key], row))
    values = dict.fromkeys(step for step, _ in rows) | {each.step: each.value for each in points}
    if update_quantity(key) and (lost := lost_from(values)) is not None:
        points += [Point(step, math.nan, row) for step, row in rows if step >= max(lost, points[-1].step + 1)]
    return sorted(points, key=attrgetter("step"))
