"""Stored verdicts, and the one rule that says whether a verdict allows a promotion."""

from enum import IntEnum
from typing import Any, NamedTuple

import orjson
from sqlalchemy import ColumnElement, Row, and_, bindparam, case, exists, func, insert, or_, select

from rl_gate.served import NOT_COVERED
from rl_gate.service.database import Database
from rl_gate.service.policies import Policies
from rl_gate.service.pushes import PUSH_AGAIN, UNFINISHED, is_being_pushed
from rl_gate.service.tables import awaited, runs, verdicts
from rl_gate.version import VERSION
from rl_gate.waivers import today

_JUDGE_AGAIN = "Judge the run again."


class Subject(IntEnum):
    """What a verdict is about. A run stands on its newest verdict of the highest kind, and never on a stranger."""

    STRANGER = 0  # files that the run did not record
    CHECKPOINT = 1  # one checkpoint, such as an earlier one
    RUN = 2  # its last version


_own, _baselines = verdicts.alias("own"), runs.alias("baselines")
_of_the_run = (
    select(_own.c.id)
    .where(_own.c.run == runs.c.name, _own.c.subject > int(Subject.STRANGER))
    .order_by(_own.c.subject.desc(), _own.c.id.desc())
    .limit(1)
    .correlate(runs)
    .scalar_subquery()
)
_is_about_it = or_(_own.c.asked == bindparam("digest"), _own.c.checkpoints.contains(bindparam("digest")))
_was_asked_about_another = func.coalesce(_own.c.asked, bindparam("digest")) != bindparam("digest")
_of_the_checkpoint = (
    select(_own.c.id)
    .where(_own.c.run == runs.c.name, _is_about_it)
    .order_by(_was_asked_about_another, _own.c.id.desc())
    .limit(1)
    .correlate(runs)
    .scalar_subquery()
)
_baseline_is_being_pushed = exists().where(awaited.c.run == _baselines.c.name).correlate(_baselines)
_baseline_now = (
    select(case((_baseline_is_being_pushed, -1 - _baselines.c.size), else_=_baselines.c.size))
    .where(_baselines.c.name == verdicts.c.baseline)
    .correlate(verdicts)
    .scalar_subquery()
)

# What `standing` needs besides a verdict's own columns.
NOW = (runs.c.size, runs.c.amendments.label("amendments_now"), _baseline_now.label("baseline_now"), is_being_pushed)
RUNS_WITH_LATEST = runs.outerjoin(verdicts, verdicts.c.id == _of_the_run)

_BY_ID = select(verdicts, *NOW).join_from(verdicts, runs).where(verdicts.c.id == bindparam("id"))
_LATEST, _LATEST_ABOUT = (
    select(verdicts, *NOW).select_from(joined).where(runs.c.name == bindparam("run"))
    for joined in (
        RUNS_WITH_LATEST,
        runs.outerjoin(verdicts, verdicts.c.id == func.coalesce(_of_the_checkpoint, _of_the_run)),
    )
)


def state_of(size: int, mid_push: bool) -> int:
    """A baseline's size, as a verdict keeps it: below 0 while the baseline is being pushed."""
    return -1 - size if mid_push else size


class Standing(NamedTuple):
    stale: bool
    reason: str | None  # why it does not allow a promotion


class Verdicts:
    def __init__(self, database: Database, policies: Policies) -> None:
        self._database, self._policies = database, policies

    def store(self, columns: dict[str, Any]) -> Row[Any] | None:
        """None if the run has been deleted since it was read."""
        with self._database.writing() as connection:
            if (
                connection.execute(select(runs.c.id).where(runs.c.name == columns["run"]).with_for_update()).first()
                is None
            ):
                return None
            if columns["asked"] and columns["subject"] == Subject.RUN and columns["verdict"] == "pass":
                standing = connection.execute(_LATEST, {"run": columns["run"]}).one()
                if self._stands_on_another_baseline(standing, columns["baseline"]):
                    columns = columns | {"subject": int(Subject.CHECKPOINT)}
            verdict_id = connection.execute(insert(verdicts).returning(verdicts.c.id), columns).scalar_one()
            return connection.execute(_BY_ID, {"id": verdict_id}).one()

    def by_id(self, verdict_id: int) -> Row[Any] | None:
        return self._database.row(_BY_ID, id=verdict_id)

    def latest(self, run: str, checkpoint: str | None = None) -> Row[Any] | None:
        """The newest that is about the checkpoint, or else the one that the run stands on.

        None for an unknown run, and a row with no `id` for one that was never judged.
        """
        if checkpoint is None:
            return self._database.row(_LATEST, run=run)
        return self._database.row(_LATEST_ABOUT, run=run, digest=checkpoint)

    def would_repeat(self, row: Row[Any], checkpoint: str | None, baseline: str | None) -> bool:
        """Whether judging again would give this same verdict."""
        is_about_it = row.subject == Subject.RUN if checkpoint is None else row.asked == checkpoint
        if not is_about_it or (row.baseline, row.mid_push) != (baseline, row.is_being_pushed):
            return False
        return self._what_changed(row) is None and f'"judge_version":"{VERSION}"'.encode() in row.body

    def standing(self, row: Row[Any], checkpoint: str | None = None) -> Standing:
        """What `gate` says if this is the latest verdict. The row has the tape's size from the same snapshot."""
        if row.id is None:
            return Standing(False, "The run has not been judged.")
        if row.is_being_pushed:
            return Standing(True, f"{UNFINISHED.capitalize()}. {PUSH_AGAIN}")
        if row.mid_push:
            return Standing(True, f"This verdict was reached in the middle of a push. {_JUDGE_AGAIN}")
        if change := self._what_changed(row):
            return Standing(True, f"{change} since this verdict. {_JUDGE_AGAIN}")
        if (row.baseline_now or 0) < 0:
            return Standing(True, f"A push of the baseline has not finished. {PUSH_AGAIN}")
        is_covered = checkpoint is None or checkpoint in row.checkpoints.split()
        if row.verdict != "pass" and (is_covered or row.asked == checkpoint):
            return Standing(False, f"The verdict is {row.verdict}.")
        if not is_covered:
            reason = f"The verdict is on version {row.judged_version}, and {NOT_COVERED} {checkpoint}."
            return Standing(False, f"{reason} Judge the run with that checkpoint.")
        if checkpoint is None and row.subject != Subject.RUN:
            last = (
                f"and the last is {row.last_version}"
                if row.judged_version != row.last_version
                else "for one checkpoint"
            )
            reason = f"The verdict is on version {row.judged_version}, {last}."
            return Standing(False, f"{reason} Name the checkpoint, or judge the run without one.")
        return Standing(False, None)

    def is_promotable(self) -> ColumnElement[bool]:
        """`standing` with no checkpoint, as a condition on `RUNS_WITH_LATEST`. A verdict in mid-push never passes."""
        return and_(
            verdicts.c.id.is_not(None),
            verdicts.c.verdict == "pass",
            verdicts.c.tape_size == runs.c.size,
            verdicts.c.policy_digest == self._policies.digest_in_sql(runs.c.name, is_sqlite=self._database.is_sqlite),
            verdicts.c.subject == int(Subject.RUN),
            verdicts.c.amendments == runs.c.amendments,
            or_(verdicts.c.valid_until.is_(None), verdicts.c.valid_until >= today().isoformat()),
            func.coalesce(verdicts.c.baseline_size, 0) >= 0,
            verdicts.c.baseline_size.is_not_distinct_from(_baseline_now),
            ~is_being_pushed,
        )

    def _stands_on_another_baseline(self, row: Row[Any], baseline: str | None) -> bool:
        """Such an answer about the run does not give way to a pass of one of its checkpoints."""
        return bool(row.subject == Subject.RUN and row.baseline != baseline and not self._what_changed(row))

    def _what_changed(self, row: Row[Any]) -> str | None:
        if row.size != row.tape_size:
            return "The tape has grown"
        if row.amendments != row.amendments_now:
            return "An audit or a waiver has been added"
        if row.policy_digest != self._policies.digest_of(row.run):
            return "The server's policy has changed"
        if row.valid_until is not None and row.valid_until < today().isoformat():
            return "A waiver has expired"
        return None if row.baseline_size == row.baseline_now else "The baseline has changed"


def as_json(row: Row[Any], standing: Standing | None = None) -> bytes:
    """The stored verdict behind the server's own keys. It is never parsed, so reading it costs next to nothing."""
    added = {"id": row.id, "run": row.run}
    if standing is not None:
        added |= {"stale": standing.stale, "promotable": standing.reason is None, "reason": standing.reason}
    return b"".join((orjson.dumps(added)[:-1], b",", row.body[1:]))
