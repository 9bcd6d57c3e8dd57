"""The one rule that says whether a stored verdict allows a promotion: it does if no obstacle applies.

An obstacle is a condition in SQL, on a run and one of its verdicts. The gate, the lists and their filter all use these.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Row, Text, and_, bindparam, case, func, literal_column, or_, select

from rl_gate.policy.waivers import today
from rl_gate.service.store import known_faults
from rl_gate.service.store.policies import Policies
from rl_gate.service.store.pushes import PUSH_AGAIN, UNFINISHED, is_incomplete
from rl_gate.service.store.refused_uploads import why_refused
from rl_gate.service.store.tables import Subject, runs, verdicts
from rl_gate.version import VERSION

# The digest of the files that are to be promoted.
OFFERED = bindparam("digest", type_=Text)
_TODAY = bindparam("today", type_=Text, callable_=lambda: today().isoformat())
_baselines = runs.alias("baselines")
_BASELINE_SIZE = (
    select(case((is_incomplete(_baselines), -1 - _baselines.c.size), else_=_baselines.c.size))
    .where(_baselines.c.name == verdicts.c.baseline, _baselines.c.uid == verdicts.c.baseline_uid)
    .correlate(verdicts)
    .scalar_subquery()
)
HAS_THE_SAME_TAPES = and_(verdicts.c.tape_size == runs.c.size, verdicts.c.baseline_size == _BASELINE_SIZE)

_SINCE = "since this verdict. Judge the run again."
_NOT_YET = "this verdict, and the server has yet to judge the run again."
_NAME_IT = "Name the checkpoint, or judge the run without one."

# A reason's fields are columns of the row.
_STALE = {
    "incomplete": "{lacks}",
    "mid_push": "This verdict was reached in the middle of a push. Judge the run again.",
    "grown": f"The tape has grown {_SINCE}",
    "amended": f"An audit, a benchmark's results or a waiver has been added {_SINCE}",
    "other_policy": f"The server's policy has changed {_SINCE}",
    "waiver_expired": f"A waiver has expired {_SINCE}",
    "baseline_deleted": "The baseline has changed since this verdict: {baseline} was deleted. Judge the run again, "
    "with another baseline or with none.",
    "other_baseline": f"The baseline has changed {_SINCE}",
    "baseline_incomplete": f"A push of the baseline has not finished. {PUSH_AGAIN}",
    "other_release": f"rl-gate {{judge_version}} reached {_NOT_YET}",
    "more_shown": f"More has been shown since {_NOT_YET}",
}
_REASONS = _STALE | {
    "not_judged": "The run has not been judged.",
    "other_files": "The verdict is on version {judged_version}, and does not cover the checkpoint {offered}. "
    "Judge the run with that checkpoint.",
    "no_pass": "The verdict is {verdict}.",
    "earlier_version": f"The verdict is on version {{judged_version}}, and the last is {{last_version}}. {_NAME_IT}",
    "one_checkpoint": f"The verdict is on version {{judged_version}}, for one checkpoint. {_NAME_IT}",
}
# The server judges such a pass again by itself: nothing that its sender did has made it stale.
_OUTDATED = ("other_release", "more_shown")
_SEARCH_OTHER_TABLES = ("incomplete", "more_shown")

_Obstacles = dict[str, ColumnElement[bool]]


class Standing(NamedTuple):
    """What `gate` says of a verdict that is the latest."""

    reason: str | None  # why it does not allow a promotion
    stale: bool
    is_outdated: bool
    is_about_other_files: bool


def standing_of(row: Row[Any]) -> Standing:
    """For a row with `Rule.of_the_run` or `Rule.of_the_checkpoint` among its columns."""
    if (obstacle := row.obstacle) is None:
        return Standing(None, False, False, False)
    lacks = row.why_refused or f"{UNFINISHED.capitalize()}. {PUSH_AGAIN}"
    reason = _REASONS[obstacle].format(**row._mapping, lacks=lacks)
    return Standing(reason, obstacle in _STALE, obstacle in _OUTDATED, obstacle == "other_files")


class Rule:
    def __init__(self, policies: Policies, *, is_sqlite: bool) -> None:
        verdict = verdicts.c
        is_pass, is_about_the_run = verdict.verdict == "pass", verdict.subject == int(Subject.RUN)
        changes: _Obstacles = {
            "grown": verdict.tape_size != runs.c.size,
            "amended": verdict.amendments != runs.c.amendments,
            "other_policy": verdict.policy_digest != policies.digest_in_sql(runs.c.name, is_sqlite=is_sqlite),
            "waiver_expired": and_(verdict.valid_until.is_not(None), verdict.valid_until < _TODAY),
            "baseline_deleted": and_(verdict.baseline.is_not(None), _BASELINE_SIZE.is_(None)),
            "other_baseline": and_(
                verdict.baseline.is_not(None), verdict.baseline_size.is_distinct_from(_BASELINE_SIZE)
            ),
        }
        outdated: _Obstacles = {
            "other_release": verdict.judge_version != VERSION,
            "more_shown": known_faults.changed_since_verdict(is_sqlite=is_sqlite),
        }
        # In the order in which they are given as the reason.
        common: _Obstacles = {
            "not_judged": verdict.id.is_(None),
            "incomplete": is_incomplete(runs),
            "mid_push": verdict.mid_push,
            **changes,
            "baseline_incomplete": func.coalesce(verdict.baseline_size, 0) < 0,
        }
        to_the_run = common | {
            "no_pass": ~is_pass,
            **outdated,
            "earlier_version": and_(~is_about_the_run, verdict.judged_version.is_distinct_from(verdict.last_version)),
            "one_checkpoint": ~is_about_the_run,
        }
        is_covered = verdict.checkpoints.contains(OFFERED)
        to_the_checkpoint = common | {
            "no_pass": and_(~is_pass, or_(is_covered, verdict.asked.is_not_distinct_from(OFFERED))),
            **{name: and_(is_pass, applies) for name, applies in outdated.items()},
            "other_files": ~is_covered,
        }
        self.of_the_run = _first(to_the_run), why_refused
        self.of_the_checkpoint = _first(to_the_checkpoint), why_refused, OFFERED.label("offered")
        self.is_promotable = _none(to_the_run)
        self.is_only_outdated = and_(_none(to_the_run, but=_OUTDATED), or_(*outdated.values()))
        self.is_unchanged = _none(changes | outdated)


def size_of_baseline(size: int, *, is_being_pushed: bool) -> int:
    """As a verdict keeps it: below 0 while the baseline is being pushed."""
    return -1 - size if is_being_pushed else size


def _first(obstacles: _Obstacles) -> ColumnElement[str]:
    return case(*((applies, literal_column(f"'{name}'")) for name, applies in obstacles.items())).label("obstacle")


def _none(obstacles: _Obstacles, but: Sequence[str] = ()) -> ColumnElement[bool]:
    costly_last = sorted(obstacles, key=lambda name: name in _SEARCH_OTHER_TABLES)
    return and_(*(~obstacles[name] for name in costly_last if name not in but))
