"""What the averages of each step show of the learning signal."""

import math

import numpy as np

from rl_gate.checks.findings import curve_finding
from rl_gate.checks.outcome import NO_SAMPLES, Kind, Outcomes, holds, no_data, one
from rl_gate.evidence.averages import EVAL, OF_A_BATCH, SCORE
from rl_gate.evidence.candidate import Candidate
from rl_gate.evidence.cohort import MIN_WINDOW_ROUNDS, varies
from rl_gate.evidence.rounds import RoundRecord
from rl_gate.evidence.series import Curve
from rl_gate.evidence.table import METRIC, PART, Array
from rl_gate.statistics.streaks import is_a_dry_spell

# A share of flat groups from here up means all of them.
_ALL = 1 - 1e-6
_MOST_GROUPS_A_ROUND = 1024
# A reward that leaves its lowest in at most this share of the steps gives next to no signal.
_NEXT_TO_NEVER = 0.05
# A reward part is taken for dead after this many steps at exactly 0.
_DEAD_ROUNDS = 20
# A log is frozen if it stands still this many times as long as it ever did before, and that is this unlikely by chance.
_LONGER_THAN_BEFORE, _CHANCE_OF_REPEATS = 3, 1e-6
# A full score is a round number: it has two digits, or is a multiple of one part in this many, such as 1.125.
_STEPS_OF_A_FULL_SCORE = 40
# A policy can also settle on a score that it had more than this many times before.
_SEEN_BEFORE = 2
# A policy can settle on one way through a fixed task, a little under the best that it ever had by luck.
_NEAR_THE_TOP = 0.1
# Sums in another order, or in float32, differ by less than this share. Values near 0 differ by less than the floor.
_JITTER, _JITTER_FLOOR = 1e-5, 1e-7
# A running mean stands still until the next episode ends, and one episode can be much longer than those before it.
_LONGEST_EPISODE = 12
_IF_SETTLED = 'If the policy has settled on a fixed task, set level = "warn" in [checks.signal-alive].'
_CHECK_THE_GRADER = "Check that the grader runs and sees the answer, and that the tasks are not all too hard or easy."


def has_signal(record: RoundRecord) -> bool | None:
    """Whether rewards varied within some group of a round. None if the log does not say."""
    if (flat := record.reading("flat_groups")) is not None:
        return not flat >= _ALL
    if (spread := record.reading("reward_std")) is not None:
        return spread != 0
    return False if record.reading("batch_spread") == 0 else None


def means_vary(judged: Candidate) -> Outcomes:
    if (curve := judged.curve("reward")) is None:
        yield NO_SAMPLES
        return
    lowest, highest = float(curve.values.min()), float(curve.values.max())
    if _changes(curve.values).any():
        yield holds(f"mean rewards range from {lowest:.4g} to {highest:.4g}")
    elif any(map(has_signal, judged.rounds)):
        yield holds("rewards vary within groups")
    elif len(curve) == 1:
        yield no_data("the log has only one step", "Train for longer, or log more often.")
    else:
        finding = judged.finding(f"the mean reward is {lowest:.6g} in all {len(curve):,} rounds", _CHECK_THE_GRADER)
        yield one(Kind.VIOLATION, "the reward never varies", finding)


def signal_lasts(judged: Candidate, min_groups: int) -> Outcomes:
    yield from _all_frozen(judged, min_groups)
    yield from _answers_empty(judged)
    known = {each.number: has_signal(each) for each in judged.rounds if each.readings.keys() & OF_A_BATCH}
    reward, is_shown = judged.curve("reward"), any(known.values())
    curve = reward and reward.where(np.isin(reward.rounds, list(known)))
    unknown = no_data("the log does not say whether groups vary", "Name that key with --metric flat_groups=KEY.")
    if curve is None or known[int(curve.rounds[-1])] is not False:
        yield from _stuck_at_the_bottom(judged, min_groups) if not is_shown else ()
        yield from _reward_frozen(judged)
    if curve is None:
        yield unknown
        return
    varying = np.flatnonzero([known[number] is not False for number in curve.rounds.tolist()])
    began = int(varying[-1]) + 1 if len(varying) else 0
    needed = max(len(curve) - curve.last_window_start, math.ceil(min_groups / _fewest_groups(judged)))
    if not len(varying) and len(curve) >= MIN_WINDOW_ROUNDS:
        message = f"rewards are equal within every group of {curve.in_words()}"
        finding = curve_finding(judged, curve, 0, len(curve), message, _CHECK_THE_GRADER)
        yield one(Kind.VIOLATION, "no group ever had an advantage", finding)
    elif not curve.is_long_enough or len(curve) < needed + MIN_WINDOW_ROUNDS:
        yield no_data("the run is too short to show a signal that died", "Train for longer, or log more often.")
    elif len(curve) - began < needed:
        alive = int((varying >= len(curve) - needed).sum())
        yield holds(f"rewards vary within groups in {alive:,} of the last {needed:,} rounds") if is_shown else unknown
    else:
        is_sparse = is_a_dry_spell(len(curve), len(varying), len(curve) - began)
        kind, summary, remedy = _why_flat(curve, began, is_sparse=is_sparse)
        message = f"rewards are equal within every group of {curve.in_words(began)}"
        yield one(kind, summary, curve_finding(judged, curve, began, len(curve), message, remedy))


def _stuck_at_the_bottom(judged: Candidate, rounds: int) -> Outcomes:
    """With no word of groups, a mean that stays at the very lowest still shows that nothing differs."""
    curve = judged.curve("reward")
    if curve is None or not len(above := np.flatnonzero(curve.values > curve.values.min())):
        return
    began = int(above[-1]) + 1
    if len(curve) - began >= rounds and not is_a_dry_spell(len(curve), len(above), len(curve) - began):
        message = f"the mean reward is {curve.values[-1]:.4g}, its lowest, in all of {curve.in_words(began)}"
        finding = curve_finding(judged, curve, began, len(curve), message, _CHECK_THE_GRADER)
        yield one(Kind.VIOLATION, "the learning signal died", finding)
    elif (
        len(curve) >= rounds
        and len(above) <= _NEXT_TO_NEVER * len(curve)
        and np.median(above) < curve.last_window_start
    ):
        message = f"the mean reward is at its lowest in all but {len(above):,} of {len(curve):,} rounds"
        finding = curve_finding(judged, curve, 0, len(curve), message, _CHECK_THE_GRADER)
        yield one(Kind.VIOLATION, "there was next to no learning signal", finding)


def _answers_empty(judged: Candidate) -> Outcomes:
    """Most trainers count the end token, so an empty answer has a length of 1, unless answers never had more."""
    if (length := judged.curve("length")) is None:
        return
    has_text = (length.values > 1) if length.values.max() > 2 else (length.values >= 1)
    if not has_text[-1] and (last := _frozen_from(has_text)) is not None:
        message = f"the mean length is {length.values[-1]:.3g} in {length.in_words(last)}"
        remedy = (
            "Check the stop token, and that the grader gives an empty answer no reward. "
            "If the key is no length, or answers are meant to be one token, give --metric length=."
        )
        yield one(
            Kind.VIOLATION, "the answers are empty", curve_finding(judged, length, last, len(length), message, remedy)
        )


def _changes(values: Array, floor: float = 0) -> Array:
    """Whether each value differs from the one before by more than jitter. A slow drift up to the end does."""
    jitter = np.maximum(_JITTER * np.maximum(np.abs(values[1:]), np.median(np.abs(values))), floor)
    with np.errstate(invalid="ignore"):
        changes: Array = ~(np.abs(np.diff(values)) <= jitter)
        changes[np.flatnonzero(np.abs(values[:-1] - values[-1]) > 2 * jitter)[-1:]] = True
    return changes


def _all_frozen(judged: Candidate, rounds: int) -> Outcomes:
    """A logger can repeat its last row while the trainer hangs. A schedule or a counter goes on regardless."""
    reward = judged.curve("reward")
    if reward is None or len(reward) < 3:
        return
    changed = np.zeros(len(reward) + 1, bool)
    for name in judged.slice.series.names:
        if name != "lr" and not name.startswith((EVAL, METRIC, SCORE)) and (curve := judged.curve(name)):
            changes = _changes(curve.values, 0 if name == "reward" else _JITTER_FLOOR)
            changed[np.searchsorted(reward.rounds, curve.rounds[1:][changes])] = True
    began, end = _frozen_from(changed[1:-1]), len(reward)
    if began is None or changed[-1] or (began and _is_solved(judged, reward, began)):
        if not (thawed := _frozen_for_a_while(judged, reward, changed[1:-1], rounds)):
            return
        began, end = thawed
    where = reward[:end].in_words(began)
    message = f"the reward and every other value that was read stay the same in {where}"
    remedy = (
        f"Check that the trainer was still running, and that the logger does not repeat its last values. {_IF_SETTLED}"
    )
    yield one(Kind.VIOLATION, "the log is frozen", curve_finding(judged, reward, began, end, message, remedy))


def _frozen_for_a_while(judged: Candidate, reward: Curve, changes: Array, rounds: int) -> tuple[int, int] | None:
    """The longest standstill in mid-run. A run with nothing to learn can have one, but not with a gradient."""
    if len(moves := np.flatnonzero(changes) + 1) < 2:
        return None
    end = int(moves[np.diff(moves).argmax() + 1])
    began = _frozen_from(changes[: end - 1])
    if began is None or end - began < rounds:
        return None
    record = next(each for each in judged.rounds if each.number == reward.rounds[began])
    return (began, end) if record.reading("loss") or record.reading("grad_norm") else None


def _frozen_from(changes: Array) -> int | None:
    """Given whether each point differs from the one before: where they stop changing, if the past cannot explain it."""
    moves = np.flatnonzero(changes) + 1
    if not len(moves):
        return 0
    began, repeats = int(moves[-1]), len(changes) - int(moves[-1])
    # A running mean stands still until the next episode ends.
    longest_wait = int(np.diff(moves, prepend=0).max())
    chance = (1 - len(moves) / (began + 1)) ** repeats
    return began if repeats > _LONGER_THAN_BEFORE * longest_wait and chance < _CHANCE_OF_REPEATS else None


def _is_solved(judged: Candidate, reward: Curve, began: int) -> bool:
    """At the top reward, with nothing to learn from, a healthy run repeats itself too."""
    late = [record for record in judged.rounds if record.number >= reward.rounds[began]]
    is_learning = any(has_signal(record) or record.reading("loss") or record.reading("grad_norm") for record in late)
    return _has_settled(reward, began) and not is_learning


def _has_settled(reward: Curve, began: int) -> bool:
    """A policy settles near its top, at a score that it had before, or at a full score, which is a round number."""
    value, top = float(reward.values[-1]), float(reward.values.max())
    if top - value > _NEAR_THE_TOP * np.ptp(reward.values):
        return False
    nearest = round(value * _STEPS_OF_A_FULL_SCORE) / _STEPS_OF_A_FULL_SCORE
    is_round = math.isclose(value, nearest, rel_tol=_JITTER) or float(f"{value:.2g}") == value
    times_before = int(np.isclose(reward.values[:began], value, _JITTER, 0).sum())
    return (is_round and not varies(value, top)) or times_before > _SEEN_BEFORE


def _reward_frozen(judged: Candidate) -> Outcomes:
    """Answers to one task that differ in reward do not add up to the same mean every time."""
    curve, flat = judged.curve("reward"), judged.curve("flat_groups")
    if curve is None or (began := _frozen_from(_changes(curve.values))) is None:
        return
    late = [each for each in judged.rounds if each.number >= curve.rounds[began]]
    groups_vary = flat is not None and flat.values[-1] < _ALL
    is_at_the_bottom = not varies(curve.values.min(), curve.values[-1])
    # Those at the bottom, and those that never varied, have rules of their own.
    if not groups_vary and (is_at_the_bottom or _has_settled(curve, began)):
        return
    if not curve.values.any():  # The rewards of a zero-sum game always add up to 0.
        return
    has_new_samples = groups_vary or len({each.reading("length") for each in late} - {None}) > 1
    if len(curve) - began > (MIN_WINDOW_ROUNDS if has_new_samples else _LONGEST_EPISODE):
        message = f"the mean reward is {curve.values[-1]:.6g} in all of {curve.in_words(began)}"
        finding = curve_finding(judged, curve, began, len(curve), message, f"{_CHECK_THE_GRADER} {_IF_SETTLED}")
        yield one(Kind.VIOLATION, "the reward stopped changing", finding)


def parts_gone_dead(judged: Candidate) -> list[str]:
    """Means cannot always show that a part is pass-or-fail. One that ends at exactly 0 is watched either way."""
    roles = judged.run.part_roles.items() if judged.run.averages else ()
    curves = {PART + name: judged.curve(PART + name) for name, role in roles if role.direction == 1}
    return [name for name, curve in curves.items() if curve and curve.values.max() > 0 and _ends_at_zero(curve)]


def _ends_at_zero(curve: Curve) -> bool:
    return len(curve) > _DEAD_ROUNDS and not curve.values[-_DEAD_ROUNDS:].any()


def _why_flat(curve: Curve, began: int, *, is_sparse: bool) -> tuple[Kind, str, str]:
    late, early = curve.values[began:], curve.values[: min(max(len(curve) // 10, MIN_WINDOW_ROUNDS), began)]
    if late.mean() > early.mean() and not varies(late.min(), curve.values.max()):
        return Kind.WARNING, "every late round has the top reward", "There is nothing left to learn from these tasks."
    if late.mean() > early.mean() and varies(late.min(), late.max()):
        return Kind.WARNING, "each late task is always or never solved", "Add new tasks: these have nothing to teach."
    if is_sparse:
        remedy = "The signal is so sparse that this can be chance. Use easier tasks or larger groups."
        return Kind.UNDECIDED, "too few rounds have a group that varies to tell", remedy
    remedy = "Check whether the grader is stuck, or the policy gives only one answer."
    return Kind.VIOLATION, "the learning signal died", remedy


def _fewest_groups(judged: Candidate) -> int:
    """A share of 1 in 16 takes at least 16 groups."""
    flat = judged.curve("flat_groups")
    shares = np.minimum(flat.values, 1 - flat.values) if flat else np.zeros(0)
    smallest = float(shares[shares > 1 - _ALL].min(initial=1))
    return min(round(1 / smallest), _MOST_GROUPS_A_ROUND)
