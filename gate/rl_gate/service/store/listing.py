"""Lists of runs and of verdicts, newest first, a page at a time, with only what the caller may see."""

from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Row, Select, false, func, or_, select

from rl_gate.service.store.database import Database
from rl_gate.service.store.policies import matches_in_sql
from rl_gate.service.store.standing import Rule
from rl_gate.service.store.tables import runs, verdicts
from rl_gate.service.store.tokens import Caller
from rl_gate.service.store.verdicts import RUNS_WITH_LATEST

_BRIEF = [column for column in verdicts.c if column.name not in ("body", "rests_on")]
_Conditions = list[ColumnElement[bool]]


class Paging(NamedTuple):
    limit: int
    cursor: str | None = None  # for the page that follows
    previous: str | None = None  # for the page before


class Page(NamedTuple):
    rows: list[Row[Any]]
    next: str | None
    previous: str | None


class Listing:
    def __init__(self, database: Database, rule: Rule) -> None:
        self._database, self._rule = database, rule

    def verdicts(self, caller: Caller, paging: Paging, *, run: str | None = None, verdict: str | None = None) -> Page:
        """Without their bodies."""
        conditions = self._by_name(verdicts.c.run, caller, run) + _by_verdict(verdict)
        return self._page(select(*_BRIEF).where(*conditions), verdicts.c.id, paging)

    def runs(
        self,
        caller: Caller,
        paging: Paging,
        *,
        run: str | None = None,
        search: str | None = None,
        verdict: str | None = None,
        promotable: bool | None = None,
    ) -> tuple[Page, int]:
        """Each with the verdict that it stands on; and how many there are on all pages."""
        by_name, by_verdict = self._by_name(runs.c.name, caller, run), _by_verdict(verdict)
        if search := (search or "").strip():
            # No name holds such characters, and PostgreSQL refuses some of them.
            is_possible = search.isascii() and search.isprintable()
            by_name.append(self._holds(search) if is_possible else false())
        if promotable is not None:
            by_verdict.append(self._rule.is_promotable if promotable else ~self._rule.is_promotable)
        own = (
            *runs.c["name", "size", "uid", "updated_at"],
            *self._rule.of_the_run,
            runs.c.created_at.label("began_at"),
        )
        query = select(*_BRIEF, *own).select_from(RUNS_WITH_LATEST).where(*by_name, *by_verdict)
        counted = select(func.count()).select_from(RUNS_WITH_LATEST if by_verdict else runs)
        return self._page(query, runs.c.id, paging), self._database.rows(counted.where(*by_name, *by_verdict))[0][0]

    def _holds(self, search: str) -> ColumnElement[bool]:
        # SQLite's LIKE ignores case by itself, and lowering each name first would double the time.
        holds = runs.c.name.contains if self._database.is_sqlite else runs.c.name.icontains
        return holds(search, autoescape=True)

    def _by_name(self, name: ColumnElement[Any], caller: Caller, run: str | None) -> _Conditions:
        conditions = [] if run is None else [name == run]
        if caller.runs is not None:
            allowed = (matches_in_sql(name, each, is_sqlite=self._database.is_sqlite) for each in caller.runs)
            conditions.append(or_(false(), *allowed))
        return conditions

    def _page(self, query: Select[Any], number: ColumnElement[int], paging: Paging) -> Page:
        query, limit = query.add_columns(number.label("cursor")).limit(paging.limit + 1), paging.limit
        if paging.previous is not None:
            newer = self._database.rows(query.where(number > int(paging.previous)).order_by(number))
            if len(newer) > limit:
                rows = newer[:limit][::-1]
                return Page(rows, str(rows[-1].cursor), str(rows[0].cursor))
        elif paging.cursor is not None:
            query = query.where(number < int(paging.cursor))
        rows = self._database.rows(query.order_by(number.desc()))
        is_first = paging.cursor is None or paging.previous is not None
        previous = None if is_first else str(rows[0].cursor if rows else max(int(paging.cursor or 0) - 1, 0))
        return Page(rows[:limit], str(rows[limit - 1].cursor) if len(rows) > limit else None, previous)


def _by_verdict(verdict: str | None) -> _Conditions:
    return [] if verdict is None else [verdicts.c.verdict == verdict]
