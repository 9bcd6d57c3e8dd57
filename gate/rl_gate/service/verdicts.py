"""Stored verdicts, and the one rule that says whether a verdict allows a promotion."""

from typing import Any, NamedTuple

import orjson
from sqlalchemy import Row, bindparam, func, insert, select

from rl_gate.service.database import Database
from rl_gate.service.pushes import PUSH_AGAIN, UNFINISHED, is_being_pushed
from rl_gate.service.tables import runs, verdicts

_JUDGE_AGAIN = "Judge the run again."

_brief = [column for column in verdicts.c if column is not verdicts.c.body]
_now = (runs.c.size, runs.c.amendments.label("amendments_now"), is_being_pushed)
_WHOLE = select(verdicts, *_now).join_from(verdicts, runs)
_BY_ID = _WHOLE.where(verdicts.c.id == bindparam("id"))
_latest_id = select(func.max(verdicts.c.id)).where(verdicts.c.run == runs.c.name).correlate(runs).scalar_subquery()
_runs_with_latest = runs.outerjoin(verdicts, verdicts.c.id == _latest_id)
_LATEST = select(verdicts, *_now).select_from(_runs_with_latest).where(runs.c.name == bindparam("run"))


class Standing(NamedTuple):
    stale: bool
    reason: str | None  # why it does not allow a promotion


class Verdicts:
    def __init__(self, database: Database, policy_digest: str) -> None:
        self._database, self._policy_digest = database, policy_digest

    def store(self, columns: dict[str, Any]) -> Row[Any]:
        with self._database.writing() as connection:
            verdict_id = connection.execute(insert(verdicts).returning(verdicts.c.id), columns).scalar_one()
            return connection.execute(_BY_ID, {"id": verdict_id}).one()

    def by_id(self, verdict_id: int) -> Row[Any] | None:
        return self._database.row(_BY_ID, id=verdict_id)

    def latest(self, run: str) -> Row[Any] | None:
        """None for an unknown run, and a row with no `id` for one that was never judged."""
        return self._database.row(_LATEST, run=run)

    def listed(self, run: str | None, verdict: str | None, before: int | None, limit: int) -> list[Row[Any]]:
        """Newest first, without their bodies."""
        query = select(*_brief, verdicts.c.id.label("cursor")).order_by(verdicts.c.id.desc())
        return self._filtered(query, verdicts.c.run, verdicts.c.id, run, verdict, before, limit)

    def runs(self, run: str | None, verdict: str | None, before: int | None, limit: int) -> list[Row[Any]]:
        """Newest first, each with its latest verdict."""
        own = (runs.c.name, *_now, runs.c.created_at.label("began_at"), runs.c.updated_at)
        query = select(*_brief, *own, runs.c.id.label("cursor")).select_from(_runs_with_latest)
        return self._filtered(query.order_by(runs.c.id.desc()), runs.c.name, runs.c.id, run, verdict, before, limit)

    def standing(self, row: Row[Any], checkpoint: str | None = None) -> Standing:
        """What `gate` says if this is the latest verdict. The row has the tape's size from the same snapshot."""
        if row.id is None:
            return Standing(False, "The run has not been judged.")
        if row.is_being_pushed:
            return Standing(True, f"{UNFINISHED.capitalize()}. {PUSH_AGAIN}")
        if row.mid_push:
            return Standing(True, f"This verdict was reached in the middle of a push. {_JUDGE_AGAIN}")
        if row.size != row.tape_size:
            return Standing(True, f"The tape has grown since this verdict. {_JUDGE_AGAIN}")
        if row.amendments != row.amendments_now:
            return Standing(True, f"An audit or a waiver has been added since this verdict. {_JUDGE_AGAIN}")
        if row.policy_digest != self._policy_digest:
            return Standing(True, f"The server's policy has changed since this verdict. {_JUDGE_AGAIN}")
        if row.verdict != "pass":
            return Standing(False, f"The verdict is {row.verdict}.")
        if checkpoint is not None and checkpoint not in row.checkpoints.split():
            reason = f"The verdict is on version {row.judged_version}, and does not cover the checkpoint {checkpoint}."
            return Standing(False, f"{reason} Judge the run with that checkpoint.")
        if checkpoint is None and row.judged_version != row.last_version:
            reason = f"The verdict is on version {row.judged_version}, and the last is {row.last_version}."
            return Standing(False, f"{reason} Name the checkpoint, or judge the run without one.")
        return Standing(False, None)

    def _filtered(
        self, query: Any, name: Any, cursor: Any, run: str | None, verdict: str | None, before: int | None, limit: int
    ) -> list[Row[Any]]:
        if run is not None:
            query = query.where(name == run)
        if verdict is not None:
            query = query.where(verdicts.c.verdict == verdict)
        if before is not None:
            query = query.where(cursor < before)
        return self._database.rows(query.limit(limit))


def as_json(row: Row[Any], standing: Standing | None = None) -> bytes:
    """The stored verdict behind the server's own keys. It is never parsed, so reading it costs next to nothing."""
    added = {"id": row.id, "run": row.run}
    if standing is not None:
        added |= {"stale": standing.stale, "promotable": standing.reason is None, "reason": standing.reason}
    return b"".join((orjson.dumps(added)[:-1], b",", row.body[1:]))
