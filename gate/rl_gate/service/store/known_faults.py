"""Faults that count in every later verdict: weights that were reported broken, and failures that checks remember.

They belong to the model, so deleting the run or pushing it under another name does not clear them. They count only for
runs that the reporting token may see, so one team cannot block another's.
"""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from sqlalchemy import ColumnElement, Connection, and_, delete, exists, insert, literal, or_, select, update

from rl_gate.checks.catalog import BY_ROLE, CHECKS
from rl_gate.checks.declaration import Role
from rl_gate.evidence.run import Evidence
from rl_gate.service.store.database import Database
from rl_gate.service.store.policies import matches, matches_in_sql
from rl_gate.service.store.tables import broken_weights, now, runs, settled, verdicts
from rl_gate.service.store.tokens import Caller

REMEMBERED = [check for check in CHECKS.values() if check.remembered]
# By check and topic: a failure in words, or None for a pass.
Settled = dict[tuple[str, str], str | None]
# A version, and its `model_key`.
ModelName = tuple[int, str]

_passes = settled.alias("passes")


def model_key(run: Evidence, version: int) -> str:
    """A digest of what made this version. It is the same for a copy of the tape, and after the tape has grown."""
    island = min(run.islands, default=None)
    own = None if island is None else run.islands[island].publications.get(version)
    digest = hashlib.sha256(repr((run.run_id, version, own and own.event.weights_hash)).encode())
    if rewards := run.whole.islands[0].series.curve("reward"):
        # An asynchronous trainer goes on recording samples of older versions, which did not go into this one.
        is_later = (rewards.versions >= version) | (rewards.positions > (own.position if own else np.inf))
        with np.errstate(over="ignore"):  # Rounded, as another release may add a group's rewards in another order.
            digest.update(rewards.values[~np.logical_or.accumulate(is_later)].astype("<f4").tobytes())
    return digest.hexdigest()


def changed_since_verdict(*, is_sqlite: bool) -> ColumnElement[bool]:
    """Whether a verdict counts other failures than stand now, or takes weights for sound that are broken."""
    failure = _failure_stands(verdicts.c.run, runs.c.uid, is_sqlite=is_sqlite), settled.c.model == verdicts.c.model
    differences = (
        verdicts.c.failures.contains(check.id)
        != exists().where(*failure, settled.c.check_id == check.id).correlate(verdicts, runs)
        for check in REMEMBERED
    )
    is_broken = exists().where(
        verdicts.c.rests_on.contains(broken_weights.c.digest),
        matches_in_sql(verdicts.c.run, broken_weights.c.runs, is_sqlite=is_sqlite),
    )
    return or_(*differences, is_broken.correlate(verdicts))


def _failure_stands(run: ColumnElement[Any], uid: ColumnElement[Any], *, is_sqlite: bool) -> ColumnElement[bool]:
    has_passed_since = exists().where(
        *(_passes.c[name] == settled.c[name] for name in ("check_id", "topic", "model")),
        _passes.c.uid == uid,
        _passes.c.failure.is_(None),
        _passes.c.id > settled.c.id,
    )
    return and_(
        settled.c.failure.is_not(None),
        matches_in_sql(run, settled.c.runs, is_sqlite=is_sqlite),
        ~has_passed_since.correlate_except(_passes),
    )


class KnownFaults:
    def __init__(self, database: Database) -> None:
        self._database = database

    def report_broken(self, digest: str, caller: Caller) -> None:
        row = {"digest": digest, "author": caller.name, "created_at": now()}
        with self._database.writing() as connection:
            reporting = self._database.insert(broken_weights).on_conflict_do_nothing()
            connection.execute(reporting, [row | {"runs": pattern} for pattern in patterns_of(caller)])

    def withdraw_report(self, digest: str, caller: Caller) -> bool:
        own = [] if caller.runs is None else [broken_weights.c.runs.in_(caller.runs)]
        with self._database.writing() as connection:
            return bool(connection.execute(delete(broken_weights).filter_by(digest=digest).where(*own)).rowcount)

    def broken_digests(self, run: str) -> frozenset[str]:
        rows = self._database.rows(select(broken_weights.c.digest, broken_weights.c.runs))
        return frozenset(row.digest for row in rows if matches(run, row.runs))

    def of_unknown_models(self) -> list[tuple[str, str, int]]:
        """The name, uid and version of each run that lost to its baseline under release 0.2.

        That release stored no `model_key`, so the uid stands in for it.
        """
        own = select(runs.c.name, runs.c.uid, settled.c.version).join(settled, settled.c.model == runs.c.uid)
        return [(row.name, row.uid, row.version) for row in self._database.rows(own)]

    def name_model(self, uid: str, version: int, model: str) -> None:
        """Give such a loss its `model_key`. It then counts for every token, as release 0.2 did not store the reporter.

        Other runs that 0.2 judged, on a tape of another size, get a pass here, so their own verdicts still decide.
        """
        size = select(runs.c.size).filter_by(uid=uid).correlate(None).scalar_subquery()
        by_an_old_release = or_(*map(verdicts.c.judge_version.startswith, ("0.1.", "0.2.")))
        is_old = exists().where(verdicts.c.run == runs.c.name, by_an_old_release)
        lost = {"check_id": BY_ROLE[Role.BASELINE].id, "version": version, "model": model, "runs": "*"}
        with self._database.writing() as connection:
            if connection.execute(update(settled).filter_by(model=uid, version=version).values(lost)).rowcount:
                others = select(runs.c.uid, *map(literal, lost.values())).where(is_old, runs.c.size != size)
                connection.execute(insert(settled).from_select(["uid", *lost], others))

    def failures(self, run: str, uid: str, evidence: Evidence) -> dict[int | None, dict[str, dict[str, str]]]:
        """By version, check and topic."""
        stands = _failure_stands(literal(run), literal(uid), is_sqlite=self._database.is_sqlite)
        versions = self._database.rows(select(settled.c.version).where(stands).distinct())
        own = {evidence.final_version, *(mark.event.policy_version for mark in evidence.checkpoints)}
        models = [model_key(evidence, row.version) for row in versions if row.version in own]
        found: dict[int | None, dict[str, dict[str, str]]] = {}
        for row in self._database.rows(select(settled).where(stands, settled.c.model.in_([uid, *models]))):
            found.setdefault(row.version, {}).setdefault(row.check_id, {})[row.topic] = row.failure
        return found


def settle(connection: Connection, uid: str, by_model: Mapping[ModelName, Settled], reach: Sequence[str]) -> None:
    """Store the failures and passes that a verdict showed. They count for the patterns in `reach`."""
    for (version, model), failures in by_model.items():
        for (check_id, topic), failure in failures.items():
            key = {"uid": uid, "version": version, "model": model, "check_id": check_id, "topic": topic}
            replaced = [] if failure is None else [settled.c.runs.in_(reach)]
            connection.execute(delete(settled).filter_by(**key).where(*replaced))
            connection.execute(insert(settled).values(**key, failure=failure), [{"runs": each} for each in reach])


def patterns_of(caller: Caller) -> Sequence[str]:
    return ["*"] if caller.runs is None else caller.runs
