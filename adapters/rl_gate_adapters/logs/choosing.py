"""Tell the runs in a folder apart, and take the fullest source of the one that is wanted."""

import math
from collections.abc import Sequence
from itertools import takewhile

from rl_gate_adapters.logs.history import History
from rl_gate_adapters.logs.mapping import Wishes
from rl_gate_tape.errors import InputError
from rl_gate_tape.text import printable, quote

# Among sources with as many steps, the more exact and complete kind is used. Trackers come between.
_PREFERENCE = {"trainer-state": 0, "jsonl": 2, "csv": 3, "console": 4}
_ANYONES = ("jsonl", "csv")
_MOST_LISTED = 30


def one_run(sources: Sequence[History], wishes: Wishes) -> list[History]:
    """The sources of one run, the fullest first. Every source must have a reward."""
    runs = _runs_among(sources)
    if wishes.run is not None and not (wishes.run_may_be_new and len(runs) == 1):
        named = [run for run in runs if any(each.name == wishes.run for each in run)]
        named = named or [run for run in runs if any(wishes.run in each.name for each in run)]
        if not named:
            raise InputError(f"there is no run {quote(wishes.run)} here. The runs are: {_listed(runs)}.")
        runs = named
    elif trainers := [run for run in runs if any(each.format not in _ANYONES for each in run)]:
        runs = trainers  # A table that disagrees with the trainer's own log is some other table.
    if len(runs) > 1:
        raise InputError(f"these paths hold {len(runs):,} runs: {_listed(runs)}. Pick one with --run NAME.")
    return runs[0]


def _runs_among(sources: Sequence[History]) -> list[list[History]]:
    runs: list[list[History]] = []
    for source in sorted(_joined(sources), key=lambda each: (-len(each.rewards), _PREFERENCE.get(each.format, 1))):
        run = next((run for run in runs if _agrees(run[0], source)), None)
        if run is None:
            runs.append([source])
        else:
            run.append(source)
    return runs


def _joined(sources: Sequence[History]) -> list[History]:
    """A run that was resumed goes on in a new file, from a step that only one earlier file had got to."""
    joined: list[History] = []
    for source in sorted(sources, key=lambda each: each.rewards[0].step):
        earlier = [number for number, each in enumerate(joined) if _goes_on_from(each, source)]
        if len(earlier) == 1:
            joined[earlier[0]] = joined[earlier[0]].continued_by(source)
        else:
            joined.append(source)
    return joined


def _goes_on_from(earlier: History, later: History) -> bool:
    if earlier.format != later.format or earlier.chosen["reward"] != later.chosen["reward"] or not earlier.stride:
        return False
    first, last, stride = earlier.rewards[0].step, earlier.rewards[-1].step, earlier.stride
    is_same_count = later.stride in (stride, None) and later.rewards[-1].step > last
    return is_same_count and first + stride < later.rewards[0].step <= last + stride


def _agrees(fuller: History, other: History) -> bool:
    """Whether both have the same rewards, apart from rounding, and from what a restart superseded in one of them."""
    by_step = {each.step: each.value for each in fuller.rewards}
    at_same_step = [(by_step[each.step], each.value) for each in other.rewards if each.step in by_step]
    in_order = [(ours.value, theirs.value) for ours, theirs in zip(fuller.rewards, other.rewards, strict=False)]
    # Two logs of one kind are two runs, unless one is a copy.
    share = 1 if fuller.format == other.format else 0.5
    return any(len(list(takewhile(_same, pairs))) >= share * len(other.rewards) for pairs in (at_same_step, in_order))


def _same(pair: tuple[float, float]) -> bool:
    return math.isclose(*pair, rel_tol=6e-4, abs_tol=6e-4) or all(map(math.isnan, pair))


def _listed(runs: Sequence[Sequence[History]]) -> str:
    names = sorted(f"{run[0].name} ({len(run[0].rewards):,} steps)" for run in runs)
    more = f" and {len(names) - _MOST_LISTED:,} more" if len(names) > _MOST_LISTED else ""
    return printable(", ".join(names[:_MOST_LISTED])) + more
