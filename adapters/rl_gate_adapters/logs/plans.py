"""The plan in settings that no known engine reads. A loop ends at the first limit that it reaches."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from rl_gate_adapters.formats.importing import Located, flaw
from rl_gate_adapters.logs.settings import Config
from rl_gate_tape.text import first_few, printable

# As "max_steps" or "trainer/num_iterations". Under "env/" or "eval/", or as "ppo_epochs", they limit something else.
_OURS = r"(?:train(?:er|ing)?|rl|grpo|ppo|algo|algorithm|run|runner|loop|experiment|optim|args|cfg|config|h?params)"
_LIMIT = re.compile(
    rf"(?:{_OURS}(?:_{_OURS})?/)*(?:(?:max|total|num|n|train|training|rl|grpo)_|(?=[a-z]+s$))+"
    r"(?:step|iter|iteration|update|(?P<unit>timestep|episode|epoch))s?"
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


def plan_in(settings: Sequence[tuple[str, object]], got: Progress) -> Plan | None:
    """A run is short only if it is short of every limit. None if it may have ended by one that its log cannot show."""
    plans = [_as_a_plan(limit, got) for limit in _limits_in(settings) if _can_end_the_run(limit, got)]
    if met := [each for each in plans if each and each.is_met]:
        return met[0]
    may_stop_early = any(value not in _UNSET and _EARLY_STOP.search(name) for name, value in settings)
    return None if may_stop_early or None in plans else next(iter(plans), None)


def short_of(config: Config, got: Progress, what: str, planned: float | None = None) -> list[Located]:
    """For samples, which have no other word of the run's end. `planned` is the plan as their engine reads it."""
    own = Plan("", int(planned), has_reached(got.step, got.stride, int(planned))) if planned else None
    plan = own or plan_in(config.settings, got)
    if plan is None or plan.is_met:
        return [] if plan else config.flaws
    message = f"{what} at step {got.step:,} of the {plan.steps:,} planned in {first_few(config.files, 3, printable)}"
    remedy = "Wait for the run's end, or resume it."
    return [flaw(config.files[0], None, message, remedy, check="finished", status="inconclusive")]


class _Limit(NamedTuple):
    setting: str
    unit: str
    size: int


def _limits_in(settings: Sequence[tuple[str, object]]) -> list[_Limit]:
    limits = [
        _Limit(name, found["unit"] or "step", int(value))
        for name, value in settings
        if (found := _LIMIT.fullmatch(name.lower().replace("-", "_")))
        and isinstance(value, int | float)
        and 0 < value < 2**53
    ]
    units = {each.unit for each in limits}
    if units & {"timestep", "episode"}:  # With no data set, the epochs are those of each update.
        return [each for each in limits if each.unit != "epoch"]
    # In transformers, whose name this is, the steps override the epochs.
    return [each for each in limits if each.setting != "num_train_epochs" or "step" not in units]


def _can_end_the_run(limit: _Limit, got: Progress) -> bool:
    """One that the run went past is the length of an episode or a rollout. So are steps, where episodes are counted."""
    if limit.unit == "step" and got.counts_episodes:
        return False
    return limit.unit == "epoch" or limit.size >= got.step - got.stride


def _as_a_plan(limit: _Limit, got: Progress) -> Plan | None:
    """None if the log does not count in its unit."""
    if limit.unit == "epoch":  # They may count from 0, and the last one may have only begun.
        return Plan(limit.setting, None, False) if got.epoch is not None and got.epoch + 1 < limit.size else None
    is_counted = {"step": True, "episode": got.counts_episodes, "timestep": got.stride > 1}[limit.unit]
    if is_counted and limit.size <= _MOST_ROWS * got.stride:
        return Plan(limit.setting, limit.size, has_reached(got.step, got.stride, limit.size))
    return None


def has_reached(last: int, stride: int | None, planned: int) -> bool:
    """Some engines count from 0, and the last steps can be too few for another row."""
    return last + max((stride or 1) - 1, 1) >= planned
