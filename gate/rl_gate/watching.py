"""Follow a growing tape, and tell when its run has ended or is beyond saving."""

import math
import os
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from rl_gate.assessment import assess, decide
from rl_gate.checks.catalog import CHECKS
from rl_gate.checks.curves import DEAD_SIGNAL
from rl_gate.checks.running import run_check
from rl_gate.checks.signal import without_groups
from rl_gate.evidence.run import Evidence, build_evidence, is_scored
from rl_gate.evidence.sources import GrowingTape
from rl_gate.policy import Policy
from rl_gate.verdict import CheckResult, Finding, Verdict
from rl_gate_tape.digests import BLOCK_BYTES
from rl_gate_tape.errors import InputError
from rl_gate_tape.streams import is_plain
from rl_gate_tape.text import printable

_POLL_SECONDS = 0.25
# Judging takes longer as the tape grows; this keeps a watch to a fifth of one core beside the trainer.
_REST_PER_WORK = 4
_FALSE_STOPS = 0.05


class Follower:
    """Reads only what was appended since the last look."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._inode: int | None = None
        self.tape = GrowingTape(path)

    def read_new(self) -> bool:
        try:
            if Path(self._path).exists() and not Path(self._path).is_file():
                raise InputError(f"{self._path} is not a regular file. Give watch the tape that the trainer writes.")
            with Path(self._path).open("rb") as file:
                status = os.fstat(file.fileno())
                if status.st_ino != self._inode or status.st_size < self.tape.size:
                    self._inode, self.tape = status.st_ino, GrowingTape(self._path)  # Another tape took its place.
                before = file.seek(self.tape.size)
                for at in range(before, status.st_size, BLOCK_BYTES):
                    data = file.read(min(BLOCK_BYTES, status.st_size - at))
                    if at == 0 and not is_plain(data):
                        raise InputError(f"{self._path} is compressed or not UTF-8. Use `rl-gate judge` on it.")
                    self.tape.feed(data)
        except FileNotFoundError:
            return False  # The trainer may not have started yet.
        except OSError as error:
            raise InputError(f"{self._path} could not be read: {error.strerror}. Check access to it.") from None
        return self.tape.size > before


def watch(
    path: str, policy: Policy, idle_timeout: float | None, on_progress: Callable[[Evidence], None]
) -> tuple[Verdict, bool] | None:
    """The verdict, and whether the run had ended. None if the tape stayed idle."""
    follower, last_growth, tail_is_judged = Follower(path), time.monotonic(), True
    while True:
        started = time.monotonic()
        if grew := follower.read_new():
            last_growth = time.monotonic()
        if grew or not tail_is_judged:
            # Once the tape is quiet, its last line is read even without a newline: it may be the run's end.
            evidence = build_evidence([follower.tape.scanned(growing=grew)], policy.success_threshold)
            tail_is_judged = not grew
            if has_ended(evidence):
                return assess(evidence, policy), True
            if grew:
                on_progress(evidence)
                if verdict := beyond_saving(evidence, policy):
                    return verdict, False
        elif idle_timeout is not None and time.monotonic() - last_growth >= idle_timeout:
            return None
        time.sleep(max(_POLL_SECONDS, _REST_PER_WORK * (time.monotonic() - started)))


def has_ended(evidence: Evidence) -> bool:
    islands = evidence.islands.values()
    expected = max((island.header.islands or 1 for island in islands), default=1)
    return len(islands) >= expected and all(island.attempts[-1].ends for island in islands)


def beyond_saving(evidence: Evidence, policy: Policy) -> Verdict | None:
    if any(
        island.attempts[-1] is not island.last_trained and not island.attempts[-1].ends
        for island in evidence.islands.values()
    ):
        return None  # A restart is under way, and its first round may supersede what was wrong.
    dead = _dead_signal(evidence, policy)
    if not (dead or _has_bad_rewards(evidence, policy) or _has_diverged(evidence, policy)):
        return None
    verdict = assess(evidence, policy)
    checks = [dead if dead and check.id == dead.id else check for check in verdict.checks]
    return verdict.model_copy(update={"checks": checks, "verdict": decide(checks), "passed": False})


def _fails(check_id: str, evidence: Evidence, policy: Policy) -> bool:
    return run_check(check_id, evidence, policy).status == "fail"


def _has_bad_rewards(evidence: Evidence, policy: Policy) -> bool:
    samples = evidence.everything.samples
    missing = np.isnan(samples["reward"])
    if (missing & (samples["status"] == 0) if policy.checks.rewards_numeric.max_unscored else missing).any():
        return True
    # A share of the run can still fall, but a round that was mostly unscored stays so.
    scored, limit = is_scored(samples), policy.checks.scorer_health.max_round_share
    ended = (each for each in evidence.judged_rounds if each.declared and each.samples)
    lost_a_round = not scored.all() and any(1 - scored[each.rows].mean() > limit for each in ended)
    return lost_a_round and _fails("scorer-health", evidence, policy)


def _has_diverged(evidence: Evidence, policy: Policy) -> bool:
    last_published = (evidence.publications(island)[-1:] for island in evidence.islands)
    has_nan_weights = any(mark.event.finite is False for marks in last_published for mark in marks)
    return _fails("metrics-finite", evidence, policy) or (
        has_nan_weights and _fails("policy-updated", evidence, policy)
    )


def streak_limit(streak_number: int, min_varying_share: float) -> int:
    """The chances of all a run's streaks add up to 5%, so the bound holds however often it is checked."""
    chance = _FALSE_STOPS / (streak_number * (streak_number + 1))
    return math.ceil(math.log(chance) / math.log1p(-min_varying_share))


def flat_streak(evidence: Evidence) -> tuple[int, int]:
    """How many flat groups the run ends in, and which of its streaks that is."""
    scored = evidence.scored
    flat = ~scored.group_varies[scored.in_time_order]
    if evidence.judged_rounds and not evidence.judged_rounds[-1].declared and flat[-1:].any():
        flat = flat[:-1]  # The newest group may lack samples yet.
    varying = np.flatnonzero(~flat)
    streaks = int(flat[:1].sum() + (flat[1:] & ~flat[:-1]).sum())
    return len(flat) - (int(varying[-1]) + 1 if len(varying) else 0), streaks


def all_succeed(evidence: Evidence, length: int) -> bool:
    return evidence.scored.all_succeed(evidence.scored.in_time_order[-length:])


def _dead_signal(evidence: Evidence, policy: Policy) -> CheckResult | None:
    settings = policy.checks.signal_alive
    level = settings.level or CHECKS["signal-alive"].level
    if level in ("warn", "off") or not settings.min_varying_share or evidence.eval_only or without_groups(evidence):
        return None
    length, number = flat_streak(evidence)
    if not length or length < (limit := streak_limit(number, settings.min_varying_share)):
        return None
    if all_succeed(evidence, limit):
        return None
    count = len(evidence.scored.group_starts)
    window = evidence.scored.window(count - length, count)
    file, line = evidence.locator.locate(window.position)
    finding = Finding(
        message=f"none of the last {length:,} groups varies, in {window.words}; the limit is {limit:,}",
        remedy=DEAD_SIGNAL + " If tasks are sorted by difficulty, set min_varying_share = 0 in [checks.signal-alive].",
        file=printable(file),
        line=line,
        rounds=window.rounds,
    )
    summary = "the learning signal died"
    return CheckResult(
        id="signal-alive", status="fail", level=level, summary=summary, findings=[finding], findings_total=1
    )
