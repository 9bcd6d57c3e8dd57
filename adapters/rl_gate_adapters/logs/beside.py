"""What the files beside a log, a table or dumps show of the run: a crash, its plan, its losses, and its scores.

Nothing ties such a file to the run, as an earlier job may have left it. So it can only speak against the run.
"""

import math
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from operator import attrgetter
from typing import NamedTuple

from rl_gate_adapters.formats.averages import STEP
from rl_gate_adapters.formats.importing import Located, flaw
from rl_gate_adapters.formats.naming import read_name
from rl_gate_adapters.formats.paths import name_of
from rl_gate_adapters.logs import eval_files
from rl_gate_adapters.logs.blanks import lost_from, missed_evals, share_steps
from rl_gate_adapters.logs.history import History, are_alike, means_by_step
from rl_gate_adapters.logs.keys import Facts
from rl_gate_adapters.logs.mapping import SCORES, Chosen
from rl_gate_adapters.logs.plans import Progress, short_of
from rl_gate_adapters.logs.reading import Point
from rl_gate_adapters.logs.settings import Config
from rl_gate_tape.metric_names import OF_THE_POLICY, is_of_an_eval, policy_quantity, update_quantity
from rl_gate_tape.text import encodable

# Such a file may be a data set, or be empty because all went well.
_MAY_BE_EMPTY = re.compile(r"(?<![a-z])(?:val|error|fail)")
_BEGINNING = 4  # the first quarter of a series
_MOST_SETS = 256  # More rows at each step are single tasks, and are averaged.


class Series(NamedTuple):
    source: History
    key: str
    points: list[Point]
    nth: int = 0  # from 1, where the file has this key for several eval sets
    of_training: bool = False  # A score is otherwise taken for an eval.
    role: str | None = None  # its name in a log with rewards, or "entropy" or "kl"

    @property
    def quantity(self) -> str | None:
        """None for a score."""
        if self.role in OF_THE_POLICY:
            return self.role
        given = self.source.wishes.metrics
        return next((name for name in ("loss", "grad_norm") if given.get(name) == self.key), update_quantity(self.key))

    @property
    def name(self) -> str:
        """Two files can have the same key."""
        file = self.source.name[-80:] + (f", set {self.nth}" if self.nth else "")
        kind = "score" if self.of_training else "eval:score"
        key = self.role if self.role in OF_THE_POLICY else self.key
        return f"metric:{file}/{key}" if self.quantity else f"{kind}:{self.key} in {file}"

    def scale_to(self, last: int, stride: int) -> float:
        """One that goes on past the run's last step may count updates or tokens, so it is scaled to fit."""
        return last / end if (end := self.points[-1].step) > last + stride else 1

    def up_to(self, last: int, stride: int) -> list[Point]:
        scale = self.scale_to(last, stride)
        return means_by_step([each._replace(step=round(each.step * scale)) for each in self.points], last)


class Beside(NamedTuple):
    """What lies beside a run that is judged by its samples, in a table or in an engine's dumps."""

    flaws: Sequence[Located] = ()
    series: Sequence[Series] = ()
    files: Collection[str] = ()  # the names of those that count
    config: Config | None = None  # None if the samples do not count the steps that a plan would
    planned_steps: Callable[[Facts], float | None] | None = None  # as their engine reads its config

    def events(self, steps: Sequence[int], evals: Sequence[float]) -> Iterator[Located]:
        """Given the samples' training steps, and the mean of each of their evals. A value counts in the next step."""
        yield from self.flaws
        if not steps:
            return
        if config := self.config:
            facts = Facts(dict(config.settings), {"reward": dict.fromkeys(steps, 0)}, {})
            planned = self.planned_steps(facts) if self.planned_steps else None
            yield from short_of(config, Progress.of(steps), "the samples stop", planned)
        last, stride = steps[-1], steps[-1] - steps[-2] if len(steps) > 1 else 1
        for each in self.series:
            points, scale = means_by_step(each.points), each.scale_to(last, stride)
            # The samples show their own rewards and evals more exactly than a mean does.
            is_a_repeat = len(points) == len(evals) and all(map(are_alike, (it.value for it in points), evals))
            if is_a_repeat or (each.role == "reward" and (scale == 1 or not config)):
                continue
            name = encodable(each.name)
            for step, value, row in points:
                number = steps[bisect_left(steps, min(round(step * scale), last))]
                yield Located(row.file, row.line, {"event": STEP, "round": number, "means": {name: value}})


def series_of(log: History) -> list[Series]:
    """Of a log with rewards, which show its restarts and when each value was due."""
    found: dict[tuple[str, ...], Series] = {}
    listed = log.wishes.scores_among(log.logged) if SCORES in log.wishes.metrics else None
    domains = zip(log.domains.values(), log.choice.domains.values(), strict=True)
    for series, chosen in [(log.series, log.chosen), *domains]:
        for name in filter(series.get, chosen):
            keys, kind = chosen[name].keys, name.removeprefix("eval:").partition(":")[0]
            key = keys[0] if len(keys) == 1 else str(chosen[name])
            each = Series(log, key, series[name], 0, not name.startswith("eval"), name)
            if each.quantity or (kind in ("reward", "success", "eval", "score") and (listed is None or key in listed)):
                found.setdefault(keys, each)
    return list(found.values())


def series_in(sources: Iterable[History], *, was_run_again: bool = False) -> list[Series]:
    found = []
    for source, key in [(each, key) for each in sources for key in _keys_of(each)]:
        rows = [Point(it.step, it.values[key], it) for it in source.rows if it.step is not None and key in it.values]
        if role := _of_the_policy(key):
            sets = _passes(rows)[-1:]
        elif update_quantity(key):
            sets = [_with_nan_once_lost(points, source) for points in _passes(rows)[-1:]]
        else:
            named = _by_name(rows)
            passes = [points for own in named for points in _passes(own)[-1 if was_run_again else 0 :]]
            sets = [each for points in passes for each in _by_set(points, _MOST_SETS // len(named))]
        found += [Series(source, key, it, nth if len(sets) > 1 else 0, role=role) for nth, it in enumerate(sets, 1)]
    return found


def flaws_in(sources: Sequence[History], series: Sequence[Series]) -> Iterator[Located]:
    """Damage counts only in a file that holds something of a run."""
    for source in dict.fromkeys(each.source for each in series):
        yield from source.flaws
    for source in sources:
        if source.status.crash:
            yield source.status.crash
        if not source.rows and is_for_evals(source.streams[0].path):
            remedy = "Copy it again, or run the eval again. If the run has no such eval, delete the file."
            yield flaw(source.name, None, "this file of evals is empty, or is not text", remedy, status="inconclusive")


def is_for_evals(path: str) -> bool:
    name = name_of(path)
    return name.endswith((".jsonl", ".json", ".csv")) and read_name(path).is_eval and not _MAY_BE_EMPTY.search(name)


def add_to(log: History, series: Iterable[Series]) -> None:
    """Only a loss in the log's own folder, or an eval that the user names, is taken for the run's own."""
    last, stride, steps = log.rewards[-1].step, log.stride or 1, {each.step for each in log.rewards}
    for each in series:
        name, points = each.name, each.up_to(last, stride)
        is_near, is_an_eval = each.source.folder == log.folder, is_of_an_eval(each.key)
        if each.key == log.wishes.metrics.get("eval") and each.points[-1].step <= last + stride:
            name = "eval"
        elif is_near and each.quantity and not is_an_eval:
            name = each.quantity
        # The trainer's own evals are due to its end. Others are made at will, or count in another unit.
        is_the_trainers = is_near and each.source.format != eval_files.NAME and share_steps(points, steps)
        if is_an_eval and is_the_trainers and not each.quantity:
            points += missed_evals(points, [], log.rewards)
        log.add(each.name if name in log.series else name, Chosen((each.key,)), points, each.source)


def _keys_of(source: History) -> list[str]:
    given = source.wishes.metrics
    named = [key for name, key in given.items() if name in ("eval", "loss", "grad_norm") and key in source.logged]
    updates = [key for key in source.logged if (_of_the_policy(key) or update_quantity(key)) not in (None, *given)]
    scores = [] if given.get("eval") == "" else source.wishes.scores_among(source.logged)
    return list(dict.fromkeys([*named, *updates, *scores]))


def _of_the_policy(key: str) -> str | None:
    return None if is_of_an_eval(key) else policy_quantity(key)


def _by_name(points: list[Point]) -> list[list[Point]]:
    named: dict[str | None, list[Point]] = {}
    for each in points:
        named.setdefault(each.row.eval_set, []).append(each)
    return list(named.values()) if len(named) <= _MOST_SETS else [points]


def _passes(rows: list[Point]) -> list[list[Point]]:
    """A step that goes back is a restart, unless it goes from the end to the beginning: then the next set starts."""
    end, passes = max((each.step for each in rows), default=0), [rows[:1]] if rows else []
    for row in rows[1:]:
        if row.step < (points := passes[-1])[-1].step:
            kept = bisect_left(points, row.step, key=attrgetter("step"))
            next_due = 2 * points[-1].step - points[-2].step if len(points) > 1 else 0
            if next_due > end and kept <= len(points) // _BEGINNING:
                passes.append([])
            else:
                del points[kept:]
        passes[-1].append(row)
    return passes


def _by_set(points: list[Point], most: int) -> list[list[Point]]:
    """Where every step has as many rows, each is of one set."""
    counts = set(Counter(each.step for each in points).values())
    sets = counts.pop() if len(counts) == 1 else 1
    return [points[nth::sets] for nth in range(sets)] if sets <= most else [points]


def _with_nan_once_lost(points: list[Point], source: History) -> list[Point]:
    """A loss that is gone for good, while the rows go on."""
    rows = [(row.step, row) for row in source.rows if row.step is not None]
    lost = lost_from(dict.fromkeys(step for step, _ in rows) | {each.step: each.value for each in points})
    first = math.inf if lost is None else max(lost, points[-1].step + 1)
    blanks = [Point(step, math.nan, row) for step, row in rows if step >= first]
    return points + sorted(blanks, key=attrgetter("step"))
