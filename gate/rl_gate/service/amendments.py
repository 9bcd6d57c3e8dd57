"""What is added to a run besides its tape: audits and waivers. Each makes the run's verdicts stale."""

from datetime import date
from typing import Any

from sqlalchemy import Connection, Table, insert, select, update

from rl_gate.evidence.audit import Audit
from rl_gate.ingest.audit_files import audit_bytes, parse_audit
from rl_gate.service.database import Database
from rl_gate.service.problems import unknown_run
from rl_gate.service.tables import audits, now, runs, waivers
from rl_gate.waivers import Waiver


class Amendments:
    def __init__(self, database: Database) -> None:
        self._database = database

    def count(self, run: str) -> int:
        """Read it before the amendments themselves, so that one which comes in between makes the verdict stale."""
        found = self._database.row(select(runs.c.amendments).where(runs.c.name == run))
        return 0 if found is None else int(found.amendments)

    def add_audit(self, run: str, audit: Audit) -> bool:
        """False if it is the run's newest already."""
        newest = select(audits.c.digest).where(audits.c.run == run).order_by(audits.c.id.desc()).limit(1)
        with self._database.writing() as connection:
            if connection.execute(newest).scalar() == audit.digest:
                return False
            _add(connection, audits, run, digest=audit.digest, body=audit_bytes(audit.header, audit.grades))
        return True

    def audits(self, run: str) -> list[Audit]:
        rows = self._database.rows(select(audits.c.body).where(audits.c.run == run).order_by(audits.c.id))
        return [parse_audit(row.body) for row in rows]

    def add_waiver(self, waiver: Waiver) -> None:
        columns = {
            "check_id": waiver.check,
            "reason": waiver.reason,
            "author": waiver.by,
            "expires": str(waiver.expires),
        }
        with self._database.writing() as connection:
            _add(connection, waivers, waiver.run, **columns)

    def waivers(self, run: str) -> list[tuple[Waiver, str]]:
        """Oldest first, each with the time at which it was added."""
        rows = self._database.rows(select(waivers).where(waivers.c.run == run).order_by(waivers.c.id))
        return [
            (
                Waiver(
                    run=run,
                    check=row.check_id,
                    reason=row.reason,
                    by=row.author,
                    expires=date.fromisoformat(row.expires),
                ),
                row.created_at,
            )
            for row in rows
        ]


def _add(connection: Connection, table: Table, run: str, **columns: Any) -> None:
    counted = update(runs).where(runs.c.name == run).values(amendments=runs.c.amendments + 1)
    if not connection.execute(counted).rowcount:
        raise unknown_run(run)
    connection.execute(insert(table).values(run=run, created_at=now(), **columns))
