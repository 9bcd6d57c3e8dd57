"""Uploads that were refused. The run then lacks what its sender has, so it cannot pass until that is made good.

A refused batch is made good when its first and last events arrive, in any batches. Where it showed no event, the next
batch will do. A refused push is made good when as much of its files has been pushed as could be read of them, or with
no such file by the next push that finishes. Any of them can be taken back by its id.
"""

import secrets
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from sqlalchemy import Connection, delete, insert, select

from rl_gate.service.store.database import Database
from rl_gate.service.store.tables import now, refused_uploads, runs
from rl_gate_tape import framing
from rl_gate_tape.decoding import BadLine, parse_object

Kind = Literal["batch", "audit", "benchmarks", "push"]
_NOUNS = {"audit": "An audit", "benchmarks": "An upload of benchmark results"}

# Of each end of a refused body, and of each line that is waited for.
END_BYTES, _MARK_BYTES = 1 << 18, 1000
_LINES_TRIED = 1000
_AN_EVENT = b'"rl_'

_own = refused_uploads.c
why_refused = (
    select(_own.reason)
    .where(_own.run == runs.c.name)
    .order_by(_own.id)
    .limit(1)
    .correlate(runs)
    .scalar_subquery()
    .label("why_refused")
)


class Ends(NamedTuple):
    """As much of a body as is kept for the case that it is refused."""

    head: bytes = b""
    tail: bytes = b""

    @classmethod
    def of(cls, body: bytes) -> "Ends":
        return cls(body[:END_BYTES], body[-END_BYTES:])

    def then(self, more: bytes) -> "Ends":
        return Ends(self.head + more[: END_BYTES - len(self.head)], (self.tail + more)[-END_BYTES:])

    def marks(self) -> set[bytes]:
        """What a later batch has to hold. Of a sealed tape that is a commit, as what follows one may be voided."""
        first, last = (
            [each for each in map(framing.trim, lines) if _AN_EVENT in each]
            for lines in (self.head.split(b"\n", _LINES_TRIED), self.tail.rsplit(b"\n", _LINES_TRIED)[::-1])
        )
        last = [each for each in last if framing.parse_frame(each)] or last
        found = [line for lines in (first, last) if (line := next(filter(_is_whole, lines), None))]
        if not found and self.tail.startswith(b"{") and _AN_EVENT in self.tail and b"\n" not in self.tail:
            found = [self.tail]  # One torn line, which the whole one begins with.
        return {line[-_MARK_BYTES:] for line in found}


class RefusedUploads:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, run: str, kind: Kind, status: int, key: str | None, ends: Ends) -> None:
        lacks = [{"mark": mark} for mark in ends.marks()] if kind == "batch" else []
        cause = f"{_NOUNS.get(kind, 'A batch')} of this run was refused with {status} at {now()}"
        with self._database.writing() as connection:
            record(connection, run, secrets.token_hex(8), kind, f"{cause}. Send it again", key=key, lacks=lacks)

    def make_good(self, run: str, kind: Kind, body: bytes, key: str | None, *, is_new: bool) -> None:
        """Called with each upload that is accepted, also one that had been stored before."""

        def is_made_good(row: Any) -> bool:
            if not row.mark:
                return is_new or row.idempotency_key == key
            # `curl -d` drops the newlines, so a mark may span lines.
            return row.mark in body or row.mark in body.translate(None, b"\r\n")

        waiting = self._database.rows(select(refused_uploads).where(_own.run == run, _own.kind == kind))
        if done := [row.id for row in waiting if is_made_good(row)]:
            with self._database.writing() as connection:
                connection.execute(delete(refused_uploads).where(_own.id.in_(done)))


def record(
    connection: Connection,
    run: str,
    push: str,
    kind: Kind,
    said: str,
    *,
    key: str | None = None,
    lacks: Sequence[Mapping[str, Any]] = (),
) -> None:
    """`said` gives the cause and the usual remedy."""
    reason = (
        f'{said}. If it was sent by mistake, take it back: POST {{"sent": false}} to /v1/runs/{run}/pushes/{push}/end'
    )
    row = {"run": run, "push": push, "kind": kind, "reason": reason, "idempotency_key": key}
    connection.execute(insert(refused_uploads), [{**row, **each} for each in lacks] or [row])


def is_refused(connection: Connection, run: str, push: str) -> bool:
    return connection.execute(select(_own.id).where(_own.run == run, _own.push == push)).first() is not None


def take_back(connection: Connection, run: str, push: str | None = None) -> bool:
    """Without `push`, all of the run's. Whether there were any."""
    which = [] if push is None else [_own.push == push]
    return bool(connection.execute(delete(refused_uploads).where(_own.run == run, *which)).rowcount)


def make_good_by_a_push(connection: Connection, run: str, sizes: Mapping[str, int]) -> None:
    """Clear the refused batches and pushes that wait for no particular event, and whose file, if any, has come."""
    waiting = select(refused_uploads).where(_own.run == run, _own.kind.not_in(_NOUNS), _own.mark.is_(None))
    done = [row.id for row in connection.execute(waiting) if row.file is None or sizes.get(row.file, -1) >= row.size]
    if done:
        connection.execute(delete(refused_uploads).where(_own.id.in_(done)))


def _is_whole(line: bytes) -> bool:
    try:
        parse_object(line)
    except BadLine:
        return False
    return True
