"""Which pushes of a run have not finished.

A push announces each file with its size. The run waits for that file until some push has delivered at least as much
of it, so pushing again is the remedy for one that broke off, and pushing another file or an older copy is not.
"""

from collections.abc import Mapping

from sqlalchemy import bindparam, delete, exists, select, update
from sqlalchemy.dialects import postgresql, sqlite

from rl_gate.service.database import Database
from rl_gate.service.tables import awaited, now, refused_imports, runs

UNFINISHED = "a push of this run has not finished"
PUSH_AGAIN = "Wait for it. If it broke off, run the same `rl-gate push` again."
is_being_pushed = exists().where(awaited.c.run == runs.c.name).correlate(runs).label("is_being_pushed")

_STATE = select(runs.c.size, is_being_pushed).where(runs.c.name == bindparam("run"))
_REFUSED = select(refused_imports.c.file).where(refused_imports.c.run == bindparam("run"))
_DELIVERED = delete(awaited).where(
    awaited.c.run == bindparam("of"), awaited.c.name == bindparam("file"), awaited.c.size <= bindparam("sent")
)


class Pushes:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._insert = sqlite.insert if database.is_sqlite else postgresql.insert

    def begin(self, run: str, push: str, sizes: Mapping[str, int], *, has_text: bool = False) -> None:
        new_run = {"name": run, "size": 0, "ends_mid_line": False, "created_at": now(), "updated_at": now()}
        rows = [{"run": run, "push": push, "name": name, "size": size} for name, size in sizes.items()]
        with self._database.writing() as connection:
            connection.execute(self._insert(runs).on_conflict_do_nothing(), new_run)
            connection.execute(self._insert(awaited).on_conflict_do_nothing(), rows)
            if has_text:
                connection.execute(update(runs).where(runs.c.name == run).values(has_text=True))

    def finish(self, run: str, push: str) -> None:
        with self._database.writing() as connection:
            # Taking the run's row first keeps two pushes that end together from locking each other's rows.
            connection.execute(select(runs.c.id).where(runs.c.name == run).with_for_update())
            own = connection.execute(select(awaited).where(awaited.c.run == run, awaited.c.push == push)).all()
            if own:
                connection.execute(_DELIVERED, [{"of": run, "file": row.name, "sent": row.size} for row in own])

    def withdraw(self, run: str, push: str) -> None:
        with self._database.writing() as connection:
            connection.execute(delete(awaited).where(awaited.c.run == run, awaited.c.push == push))

    def state(self, run: str) -> tuple[int, bool]:
        """The tape's size, and whether a push is unfinished, at one moment."""
        row = self._database.row(_STATE, run=run)
        return (0, False) if row is None else (int(row.size), bool(row.is_being_pushed))

    def refused(self, run: str) -> set[str]:
        return {row.file for row in self._database.rows(_REFUSED, run=run)}

    def set_refused(self, run: str, file: str, *, is_refused: bool) -> None:
        with self._database.writing() as connection:
            if is_refused:
                connection.execute(self._insert(refused_imports).on_conflict_do_nothing(), {"run": run, "file": file})
            else:
                connection.execute(delete(refused_imports).filter_by(run=run, file=file))
