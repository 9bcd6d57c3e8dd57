"""The plan in settings that no known engine reads. A loop ends at the first limit that it reaches."""

import re
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

# As "max_steps" or "trainer/num_iterations". Under "env/" or "eval/", or as "ppo_epochs", they limit something else.
_OURS = r"(?:train(?:er|ing)?|rl|grpo|ppo|algo|algorithm|run|runner|loop|experiment|optim|args|cfg|config|h?params)"
_LIMIT = re.compile(
    rf"(?:{_OURS}(?:_{_OURS})?/)*(?:(?:max|total|num|n|train|training|rl|grpo)_)*"
    r"(?:(?P<step>step|iter|iteration|update)|(?P<unit>timestep|episode|epoch))s"
)
_EARLY_STOP = re.compile(r"(?i)early_?stop|patience|(?:target|stop)_(?:reward|score|acc)|max_(?:hours|minutes|runtime)")
_UNSET = (0, -1, None, "", "none", "~")
# A larger limit stands for none, or counts something else than the log does.
_MOST_ROWS = 100_000


class Progress(NamedTuple):
    """How far a run got."""

    step: int
    stride: int  # the most steps from one row to the next
    counts_episodes: bool = False
    epoch: float | None = None

    @classmethod
    def of(cls, steps: Sequence[int], stride: int | None = None) -> "Progress":
        """Rows at 0, 10 and so on up to 90 are all that 100 steps leave."""
        stride = stride or max((after - before for before, after in pairwise(steps)), default=1)
        return cls(steps[-1] + (steps[0] == 0 and stride > 1), stride)


class Plan(NamedTuple):
    setting: str
    steps: int | None  # None for one in epochs
    is_met: bool


def plan_in(settings: Mapping[str, object], got: Progress) -> Plan | None:
    """None if the run may have ended by a limit that its log does not show."""
    limits = [
        (name, found["unit"] or "step", int(value))
        for name, value in settings.items()
        if (found := _LIMIT.fullmatch(name.lower().replace("-", "_")))
        and isinstance(value, int | float)
        and 0 < value < 2**53
    ]
    plans: list[Plan | None] = []
    for name, unit, limit in limits:
        if name == "num_train_epochs" and any(unit == "step" for _, unit, _ in limits):
            continue  # In transformers, whose name this is, the steps override it.
        if unit == "epoch":  # They may count from 0, and the last one may have only begun.
            plans.append(Plan(name, None, False) if got.epoch is not None and got.epoch + 1 < limit else None)
        elif limit < got.step - got.stride or (unit == "step" and got.counts_episodes):
            continue  # It did not stop the run, so it is the length of an episode or a rollout.
        else:
            is_counted = {"step": True, "episode": got.counts_episodes, "timestep": got.stride > 1}[unit]
            plan = Plan(name, limit, has_reached(got.step, got.stride, limit))
            plans.append(plan if is_counted and limit <= _MOST_ROWS * got.stride else None)
    if met := [each for each in plans if each and each.is_met]:
        return met[0]
    may_stop_early = any(value not in _UNSET and _EARLY_STOP.search(name) for name, value in settings.items())
    return None if may_stop_early or None in plans else next(iter(plans), None)


def has_reached(last: int, stride: int | None, planned: int) -> bool:
    """Some engines count from 0, and the last steps can be too few for another row."""
    return last + max((stride or 1) - 1, 1) >= planned
