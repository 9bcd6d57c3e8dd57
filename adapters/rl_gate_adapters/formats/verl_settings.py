"""verl's dumps do not hold its settings. These two change what the rows mean, and show in the rows themselves."""

from collections import Counter
from collections.abc import Iterable

from rl_gate_adapters.formats.verl_steps import Step
from rl_gate_tape.decoding import is_reward

# Where two rewards tie less often than this, they are continuous, and no group is flat with or without a filter.
_DISCRETE = 0.2
# Tasks differ in difficulty, so a real run has a flat group among this many, whatever their size.
_MANY_GROUPS, _ENOUGH_GROUPS = 200, 2000
_EXPECTED_FLAT = 5


def pads_by_design(step: Step, others: Iterable[Step]) -> bool:
    """Whether the batch size may just not divide into mini-batches. Then each step is padded by less than one."""
    rows, padding = sum(map(len, step.groups)), len(step.padding)
    if not any((rows + padding) % mini_batch == 0 for mini_batch in range(padding + 1, rows + 1)):
        return False
    return {(len(other.groups), len(other.padding)) for other in others} == {(len(step.groups), padding)}


def looks_filtered(steps: Iterable[Step]) -> bool:
    """`algorithm.filter_groups` drops the groups whose rewards are all equal. It stops reading at the first such."""
    rewards: Counter[float] = Counter()
    sizes: Counter[int] = Counter()
    for count, step in enumerate(steps, 1):
        for group in step.groups:
            by_rollout = {at if row.rollout is None else row.rollout: row.reward for at, row in enumerate(group)}
            if len(scores := list(filter(is_reward, by_rollout.values()))) > 1:
                if len(set(scores)) == 1:
                    return False
                rewards.update(scores)
                sizes[len(scores)] += 1
        if _chance_of_equal(rewards, 2) < _DISCRETE:
            return False
        if count > 1 and sizes.total() >= _ENOUGH_GROUPS:
            break
    expected = sum(groups * _chance_of_equal(rewards, size) for size, groups in sizes.items())
    return sizes.total() >= _MANY_GROUPS or expected >= _EXPECTED_FLAT


def _chance_of_equal(rewards: Counter[float], draws: int) -> float:
    total = rewards.total()
    return sum((count / total) ** draws for count in rewards.values())
