"""How an engine's package describes the keys of its logs, and the keys that belong to no one engine."""

import re
from collections.abc import Callable, Mapping
from functools import cache
from types import MappingProxyType
from typing import NamedTuple

PART, EVAL_PART = "part", "eval:part"
# How far rewards differ in a whole batch. At 0 every group is flat, and any other value says nothing of the groups.
BATCH_SPREAD = "batch_spread"
# For a pattern that takes any name. It must be followed by the rest of the key.
NO_TIME_COUNT_OR_LENGTH = (
    r"(?!(?:.*[-_/. ])?(?:time|timing|timestamp|runtime|duration|latency|elapsed|secs?|seconds|ms|minutes|hours|lag"
    r"|throughput|steps?|epochs?|version|count|num|n|size|samples|episodes|turns|calls|skipped|errors?|tokens?"
    r"|len|lengths?|chars|words)(?:[-_/. ]|$))"
)


class Key(NamedTuple):
    """A regular expression for a whole key, and how to turn its values into rl-gate's units.

    A group named `domain` or `part` holds the name of one.
    """

    pattern: str
    scale: float = 1.0
    offset: float = 0.0
    # It counts only if the log also has a key that starts with one of these. `{}` stands for the key itself.
    beside: tuple[str, ...] = ()
    # Its name does not show that it is a score. It is read if its values are of a reward's size, and proves nothing.
    is_a_guess: bool = False

    def match(self, key: str) -> re.Match[str] | None:
        pattern = _compiled(self.pattern)
        return pattern.fullmatch(key) or pattern.fullmatch(key.replace(" ", "_"))


@cache
def _compiled(pattern: str) -> re.Pattern[str]:
    # Trackers put "train/" before the keys that a trainer's own files have bare.
    return re.compile(f"(?:train/)?(?:{pattern})", re.IGNORECASE)


def gap(pattern: str, *, none: float = 0, bad: float) -> Key:
    """Scaled so that what the engine's own guide calls bad is 0.1, the default `max_gap` of sampler-in-sync."""
    scale = round(0.1 / (bad - none), 6)
    return Key(pattern, scale, -none * scale)


# For each quantity the best key comes first. Where one pattern matches several keys, their mean is used.
KeyTable = Mapping[str, list[str | Key]]


Steps = Mapping[int, float]


class Facts(NamedTuple):
    """What an engine's `plan` and `corrections` are told of a log."""

    settings: Mapping[str, object]  # Nested names are joined with "/". Empty if the log has none.
    series: Mapping[str, Steps]  # by quantity
    others: Mapping[str, Steps]  # by key: those of `also_reads`

    def setting(self, *names: str) -> float | None:
        """The first of these that is a number above 0."""
        values = map(self.settings.get, names)
        return next((it for it in values if isinstance(it, int | float) and 0 < it < 2**53), None)

    def total(self, pattern: str) -> Steps:
        """At each step, the sum of the `others` that match."""
        totals: dict[int, float] = {}
        for key in filter(Key(pattern).match, self.others):
            for step, value in self.others[key].items():
                totals[step] = totals.get(step, 0) + value
        return totals

    @property
    def last_step(self) -> int:
        return max(self.series["reward"])


class Correction(NamedTuple):
    """A quantity's values, where no key gives them as they are. With none, the log does not show the quantity."""

    values: Steps
    source: str = ""  # for the verdict


class LogKeys(NamedTuple):
    """What an engine calls the quantities that the checks read. Its package has this as `LOG_KEYS`."""

    table: KeyTable
    # The keys of each domain's own values, where they are not in `table`. Their mean is not the run's.
    by_domain: KeyTable = MappingProxyType({})
    # The last step that was planned. Infinity if all that is known is that the log stops before it.
    plan: Callable[[Facts], float | None] = lambda facts: None
    # By quantity, for those that depend on the run's settings or on other keys.
    corrections: Callable[[Facts], Mapping[str, Correction]] = lambda facts: {}
    # If its reward is a running mean, how many rows that spans.
    span: Callable[[Facts], float | None] = lambda facts: None
    # Whether groups were dropped for their rewards before the mean was taken.
    is_filtered: Callable[[Facts], bool] = lambda facts: False
    # Patterns of the further keys that those need.
    also_reads: tuple[str, ...] = ()
    # Engines are tried from the lowest number up, so a new one cannot take a released one's keys.
    order: int = 100
    # Its keys would match too much in other logs, so they count only beside its own key for the reward.
    needs_own_reward: bool = False
    # Its reward is NaN until the first episode has ended.
    is_nan_at_first: bool = False
    # Its reward is logged for each episode, and several episodes can end on one step.
    is_episodic: bool = False


# Names that loops of people's own tend to have. They are tried after the engine's.
USUAL: KeyTable = {
    "reward": [
        "(?:mean|avg|average)_reward",
        "rewards?[_/](?:mean|avg)",
        "train_reward",
        "(?:total|episode)_reward",
        "(?:mean_|avg_|episode_|episodic_)?return",
    ],
    "success": ["success_rate"],
    "eval": ["(?:eval|val)[_/](?:mean_)?reward", "(?:eval|val)[_/]acc(?:uracy)?"],
    "flat_groups": ["zero_adv(?:antage)?_frac(?:tion)?"],
    "length": ["(?:avg|mean)_(?:response|completion)_len(?:gth)?"],
    "entropy": ["(?:policy/)?entropy(?:_avg)?"],
    "kl": ["kl(?:_div|_loss)?"],
    "grad_norm": ["grad_norm"],
    "lr": ["lr", "learning_rate", "optim/lr"],
    "loss": ["loss"],
}

# A table's column of steps, the best first, in lower case.
STEPS = (
    *("train/global_step", "global_step/max_steps", "global_step", "training/global_step", "step", "current_steps"),
    *("_step", "training_iteration", "time/total_timesteps", "progress/batch", "iteration", "iter", "update"),
    *("episode", "total_timesteps", "timesteps", "timestep", "steps", "batch"),
)
# A tracker counts its own calls, so the trainer's count is the better one where it was logged beside a value.
TRAINER_STEPS = ("train/global_step", "eval/global_step", "global_step", "rollout/step", "eval/step")
PLANNED_STEPS = ("max_steps", "total_steps")
SHARE_DONE, EPOCH = "progress/done_frac", "epoch"
# Logged once, when training has come to its end.
ENDS = ("train_runtime", "train/train_runtime")


def eval_twins(key: str) -> tuple[str, ...]:
    """What an engine calls the same quantity in an eval."""
    bare = key.removeprefix("train/").removeprefix("rollout/")
    return f"eval_{bare}", f"eval/{bare}", f"test/{bare}"
