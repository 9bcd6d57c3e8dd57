"""What is added to a run besides its tape: audits, benchmark results and waivers. Each makes its verdicts stale."""

from collections.abc import Iterable
from datetime import date
from typing import Any

import msgspec
from sqlalchemy import Connection, Row, Table, insert, select, update

from rl_gate.checks.catalog import BY_ROLE
from rl_gate.checks.declaration import Role
from rl_gate.evidence.audit import Audit
from rl_gate.evidence.benchmarks import Benchmarked
from rl_gate.ingest.audits import audit_bytes, parse_audit
from rl_gate.policy.waivers import Waiver
from rl_gate.service.store.database import Database
from rl_gate.service.store.tables import audits, benchmarks, now, runs, waivers
from rl_gate.service.store.tapes import lock_run
from rl_gate.verdict import CheckResult, Verdict
from rl_gate_tape.framing import sha256


class Amendments:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add_audit(self, run: str, audit: Audit, uid: str | None) -> bool:
        """False if it is the run's newest already."""
        return self._add_unless_newest(audits, run, uid, audit.digest, audit_bytes(audit.header, audit.grades))

    def audits(self, run: str) -> list[Audit]:
        return [parse_audit(body) for body in self._bodies(audits, run)]

    def add_benchmarks(self, run: str, results: Benchmarked, uid: str | None) -> bool:
        """False if they are the run's newest already."""
        body = msgspec.json.encode(results)
        return self._add_unless_newest(benchmarks, run, uid, sha256(body), body)

    def benchmarks(self, run: str) -> list[Benchmarked]:
        return [msgspec.json.decode(body, type=Benchmarked) for body in self._bodies(benchmarks, run)]

    def add_waiver(self, waiver: Waiver, uid: str, training: str | None) -> None:
        columns = {
            "check_id": waiver.check,
            "reason": waiver.reason,
            "author": waiver.by,
            "expires": str(waiver.expires),
            "status": waiver.status,
            "checkpoint": waiver.checkpoint,
            "training": training,
        }
        with self._database.writing() as connection:
            lock_run(connection, waiver.run, uid)
            _add(connection, waivers, waiver.run, **columns)

    def waivers(self, run: str) -> list[tuple[Waiver, str]]:
        """Oldest first, each with the time at which it was added. Here, one with no `status` covers nothing."""
        rows = self._database.rows(select(waivers).where(waivers.c.run == run).order_by(waivers.c.id))
        return [(_waiver_in(row), row.created_at) for row in rows]

    def waivers_for(self, run: str, training: str | None) -> tuple[list[Waiver], list[Waiver]]:
        """Those that count, and those that were added for another training, which a fresh start has replaced."""
        rows = self._database.rows(
            select(waivers).where(waivers.c.run == run, waivers.c.status.is_not(None)).order_by(waivers.c.id)
        )
        own = [_waiver_in(row) for row in rows if row.training in (None, training)]
        return own, [_waiver_in(row) for row in rows if row.training not in (None, training)]

    def _add_unless_newest(self, table: Table, run: str, uid: str | None, digest: str, body: bytes) -> bool:
        newest = select(table.c.digest).where(table.c.run == run).order_by(table.c.id.desc()).limit(1)
        with self._database.writing() as connection:
            lock_run(connection, run, uid)
            if connection.execute(newest).scalar() == digest:
                return False
            _add(connection, table, run, digest=digest, body=body)
        return True

    def _bodies(self, table: Table, run: str) -> list[bytes]:
        rows = self._database.rows(select(table.c.body).where(table.c.run == run).order_by(table.c.id))
        return [row.body for row in rows]


def tie_waivers(connection: Connection, run: str, training: str | None) -> None:
    """Tie to this training the waivers that have none: those added before any sample, or by an earlier release."""
    connection.execute(update(waivers).filter_by(run=run, training=None).values(training=training))


def status_to_waive(seen: Iterable[CheckResult]) -> str | None:
    """The status that a new waiver covers: the milder, if both were seen. None if the check did not block."""
    statuses = {(result.waiver or result).status for result in seen}
    return next((each for each in ("inconclusive", "fail") if each in statuses), None)


def export_to_waive(seen: Iterable[Verdict], check: str) -> str | None:
    """The digest of the one export that this check of exports blocked. None for another check, or if there are more."""
    if check != BY_ROLE[Role.EXPORT].id:
        return None
    blocked = {
        each.checkpoint.digest
        for each in seen
        if each.checkpoint and any(it.id == check and it.blocks for it in each.checks)
    }
    return blocked.pop() if len(blocked) == 1 else None


def _waiver_in(row: Row[Any]) -> Waiver:
    expires = date.fromisoformat(row.expires)
    return Waiver(
        run=row.run,
        check=row.check_id,
        reason=row.reason,
        by=row.author,
        expires=expires,
        status=row.status,
        checkpoint=row.checkpoint,
    )


def _add(connection: Connection, table: Table, run: str, **columns: Any) -> None:
    connection.execute(update(runs).where(runs.c.name == run).values(amendments=runs.c.amendments + 1))
    connection.execute(insert(table).values(run=run, created_at=now(), **columns))
