"""Which policy a server holds each run to."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import ColumnElement, case, literal

from rl_gate.policy import Policy
from rl_gate.service import patterns


class Policies:
    def __init__(self, default: Policy, by_pattern: Sequence[tuple[str, Policy]] = ()) -> None:
        """The first pattern that matches a run decides."""
        self._rules = [
            (patterns.checked(pattern), policy, policy.digest) for pattern, policy in (*by_pattern, ("*", default))
        ]

    def of(self, run: str) -> Policy:
        return next(policy for pattern, policy, _ in self._rules if patterns.matches(run, pattern))

    def digest_of(self, run: str) -> str:
        return next(digest for pattern, _, digest in self._rules if patterns.matches(run, pattern))

    def digest_in_sql(self, name: ColumnElement[Any], *, is_sqlite: bool) -> ColumnElement[str]:
        *special, (_, _, default) = self._rules
        whens = [(patterns.matching(name, pattern, is_sqlite=is_sqlite), digest) for pattern, _, digest in special]
        return case(*whens, else_=default) if whens else literal(default)
