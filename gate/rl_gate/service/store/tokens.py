"""Bearer tokens. They are long and random, so a plain SHA-256 is enough to store."""

import hashlib
import re
import secrets
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Row, bindparam, func, insert, select, update
from sqlalchemy.exc import IntegrityError

from rl_gate.service.store.database import Database
from rl_gate.service.store.policies import checked_pattern, matches
from rl_gate.service.store.tables import now, tokens
from rl_gate_tape.errors import InputError
from rl_gate_tape.text import quote

SCOPES = ("read", "append", "judge", "text", "waive", "delete")

_NAME = re.compile(r"\w[\w.@-]{0,63}")
_HOLDER = select(tokens.c.name, tokens.c.scopes, tokens.c.runs).where(
    tokens.c.sha256 == bindparam("sha256"), tokens.c.revoked_at.is_(None)
)
_ANY = select(tokens.c.name).limit(1)


class Caller(NamedTuple):
    name: str
    scopes: Sequence[str]
    runs: Sequence[str] | None = None  # the patterns that it is limited to

    def may_see(self, run: str) -> bool:
        return self.runs is None or any(matches(run, pattern) for pattern in self.runs)


class Tokens:
    def __init__(self, database: Database) -> None:
        self._database = database

    def create(self, name: str, scopes: Iterable[str], runs: Iterable[str] | None = None) -> str:
        wanted, limit = set(scopes), None if runs is None else " ".join(map(checked_pattern, runs))
        if not _NAME.fullmatch(name):
            raise InputError(f"{quote(name)} cannot name a token. Use up to 64 letters, digits and . _ @ -")
        if not wanted or not wanted <= set(SCOPES):
            raise InputError(f"give the token one or more of these with --scope: {', '.join(SCOPES)}.")
        token = "rlg_" + secrets.token_urlsafe(32)
        granted = " ".join(scope for scope in SCOPES if scope in wanted)
        try:
            with self._database.writing() as connection:
                connection.execute(
                    insert(tokens).values(
                        name=name, sha256=_hashed(token), scopes=granted, runs=limit, created_at=now()
                    )
                )
        except IntegrityError:
            raise InputError(f"there is already a token named {quote(name)}. Choose another name.") from None
        return token

    def revoke(self, name: str) -> None:
        first_revoked = func.coalesce(tokens.c.revoked_at, now())
        revoking = update(tokens).where(tokens.c.name == name).values(revoked_at=first_revoked)
        with self._database.writing() as connection:
            if not _NAME.fullmatch(name) or not connection.execute(revoking).rowcount:
                raise InputError(f"{self._database.name} has no token named {quote(name)}. See `rl-gate token list`.")

    def listed(self) -> list[Row[Any]]:
        return self._database.rows(select(tokens).order_by(tokens.c.created_at, tokens.c.name))

    def holder_of(self, token: str) -> Caller | None:
        """None if the token is unknown or revoked. Nothing is cached, so revoking takes effect at once."""
        found = self._database.row(_HOLDER, sha256=_hashed(token))
        if found is None:
            return None
        return Caller(found.name, found.scopes.split(), None if found.runs is None else found.runs.split())

    def any_defined(self) -> bool:
        return self._database.row(_ANY) is not None


def _hashed(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()
