"""Stored verdicts, and which of them a run or a checkpoint stands on."""

from collections.abc import Collection
from functools import lru_cache
from typing import Any, NamedTuple

import orjson
from sqlalchemy import Connection, Row, bindparam, func, insert, or_, select, update

from rl_gate.service.refusals import Refusal
from rl_gate.service.store import known_faults
from rl_gate.service.store.amendments import tie_waivers
from rl_gate.service.store.database import Database
from rl_gate.service.store.policies import Policies
from rl_gate.service.store.pushes import is_being_pushed
from rl_gate.service.store.standing import HAS_THE_SAME_TAPES, OFFERED, Rule, Standing, standing_of
from rl_gate.service.store.tables import Subject, runs, verdicts
from rl_gate.service.store.tapes import lock_run
from rl_gate.service.store.text_scope import without_quotes
from rl_gate.service.store.tokens import Caller
from rl_gate.verdict import CheckResult, Progress, Restart, Verdict

_KEPT_BRIEFS = 10_000

_own = verdicts.alias("own")
_of_the_run = (
    select(_own.c.id)
    .where(_own.c.run == runs.c.name, _own.c.subject > int(Subject.UNRECORDED), ~_own.c.is_replaced)
    .order_by(_own.c.subject.desc(), _own.c.id.desc())
    .limit(1)
    .correlate(runs)
    .scalar_subquery()
)
_is_about_it = or_(_own.c.asked == OFFERED, _own.c.checkpoints.contains(OFFERED))
_was_asked_about_another = func.coalesce(_own.c.asked, OFFERED) != OFFERED
_of_the_checkpoint = (
    select(_own.c.id)
    .where(_own.c.run == runs.c.name, _is_about_it, ~_own.c.is_replaced)
    .order_by(_was_asked_about_another, _own.c.id.desc())
    .limit(1)
    .correlate(runs)
    .scalar_subquery()
)
RUNS_WITH_LATEST = runs.outerjoin(verdicts, verdicts.c.id == _of_the_run)
_WITH_LATEST_ABOUT = runs.outerjoin(verdicts, verdicts.c.id == func.coalesce(_of_the_checkpoint, _of_the_run))


class AsJudged(NamedTuple):
    """What leads from a stored verdict back to the samples that it saw."""

    tape_size: int
    restarts: list[Restart]
    checks: list[CheckResult]


class Judged(NamedTuple):
    """What a worker process gives to be stored."""

    columns: dict[str, Any]
    uid: str
    scanned_bytes: int
    settled: dict[known_faults.ModelName, known_faults.Settled]
    training: str | None = None  # where the training that was judged begins


class Brief(NamedTuple):
    """What a list shows of a verdict's body."""

    profile: str
    blocked_by: list[str]
    cause: str  # what the first of them found
    warnings: list[str]
    progress: Progress | None  # None before release 0.3


class Verdicts:
    def __init__(self, database: Database, policies: Policies) -> None:
        self._database = database
        self.brief = lru_cache(_KEPT_BRIEFS)(self._brief)
        self.rule = rule = Rule(policies, is_sqlite=database.is_sqlite)
        of_the_run, of_the_checkpoint = (
            select(verdicts, runs.c.size, runs.c.uid, *standing)
            for standing in (rule.of_the_run, rule.of_the_checkpoint)
        )
        is_the_run, is_the_verdict = runs.c.name == bindparam("run"), verdicts.c.id == bindparam("id")
        self._latest = of_the_run.select_from(RUNS_WITH_LATEST).where(is_the_run)
        self._latest_about = of_the_checkpoint.select_from(_WITH_LATEST_ABOUT).where(is_the_run)
        self._by_id = of_the_run.join_from(verdicts, runs).where(is_the_verdict)
        self._by_id_about = of_the_checkpoint.join_from(verdicts, runs).where(is_the_verdict)
        self._if_unchanged = select(is_being_pushed).join_from(verdicts, runs).where(is_the_verdict, rule.is_unchanged)

    def store(self, judged: Judged, replaces: Row[Any] | None = None, caller: Caller | None = None) -> Row[Any]:
        """A verdict that replaces an outdated one speaks for the run only if that one did."""
        columns, run, baseline = judged.columns, judged.columns["run"], judged.columns["baseline"]
        if replaces is not None and columns["mid_push"]:
            return replaces  # A push began meanwhile. It stays outdated, and is judged again after the push.
        with self._database.writing() as connection:
            lock_run(connection, run, judged.uid)
            if caller and baseline and not caller.may_see(baseline):
                seen = {name: columns[name] for name in ("tape_size", "baseline", "baseline_uid", "baseline_size")}
                if not connection.execute(select(verdicts.c.id).filter_by(run=run, **seen).limit(1)).first():
                    raise foreign_baseline(caller)  # A tape has grown since `may_compare` was asked.
            tie_waivers(connection, run, judged.training)
            known_faults.settle(
                connection, judged.uid, judged.settled, known_faults.patterns_of(caller) if caller else [run]
            )
            if columns["subject"] == Subject.RUN and columns["verdict"] == "pass" and (columns["asked"] or replaces):
                standing = connection.execute(self._latest, {"run": run}).one()
                if (
                    standing.id != replaces.id
                    if replaces
                    else self._has_another_baseline(connection, standing, baseline)
                ):
                    columns = columns | {"subject": int(Subject.CHECKPOINT)}
            if replaces is not None:
                connection.execute(update(verdicts).filter_by(id=replaces.id).values(is_replaced=True))
            verdict_id = connection.execute(insert(verdicts).returning(verdicts.c.id), columns).scalar_one()
            stored = self._by_id_about if columns["asked"] else self._by_id
            return connection.execute(stored, {"id": verdict_id, "digest": columns["asked"]}).one()

    def by_id(self, verdict_id: int) -> Row[Any] | None:
        return self._database.row(self._by_id, id=verdict_id)

    def _brief(self, verdict_id: int, created_at: str) -> Brief:
        """The time is part of the cache's key, as a restored database gives an id out again."""
        stored = select(verdicts.c.body, verdicts.c.judge_version).filter_by(id=verdict_id, created_at=created_at)
        found = self._database.row(stored)  # None if it was deleted just now.
        body = orjson.loads(without_quotes(found.body, found.judge_version)) if found else {"policy": {}, "checks": []}
        blocking = [each for status in ("fail", "inconclusive") for each in body["checks"] if each["status"] == status]
        return Brief(
            body["policy"].get("profile", "default"),
            [each["id"] for each in blocking],
            next((each["summary"].partition(";")[0] for each in blocking), ""),
            [each["id"] for each in body["checks"] if each["status"] == "warn"],
            Progress.model_validate(body["progress"]) if body.get("progress") else None,
        )

    def of_checkpoints(self, run: str) -> dict[str, Row[Any]]:
        """By digest, what `latest` gives for each checkpoint that a verdict is about."""
        named = select(verdicts.c.asked, verdicts.c.checkpoints).where(
            verdicts.c.run == run, verdicts.c.subject > int(Subject.UNRECORDED), ~verdicts.c.is_replaced
        )
        digests = {each for row in self._database.rows(named.distinct()) for each in _digests_in(row)}
        rows = {digest: self.latest(run, digest) for digest in digests}
        return {digest: row for digest, row in rows.items() if row and row.id and digest in _digests_in(row)}

    def cleared(self, names: Collection[str]) -> dict[str, Row[Any]]:
        """By run, the verdict on its newest checkpoint for which `gate` gives 200."""
        passes = (
            select(verdicts.c.run, verdicts.c.checkpoints, verdicts.c.judged_version)
            .join_from(verdicts, runs)
            .where(runs.c.name.in_(names), verdicts.c.tape_size == runs.c.size, verdicts.c.checkpoints != "")
            .where(verdicts.c.verdict == "pass", verdicts.c.amendments == runs.c.amendments)
        )
        found: dict[str, Row[Any]] = {}
        for each in self._database.rows(passes.distinct().order_by(verdicts.c.judged_version.desc())):
            for digest in each.checkpoints.split():
                if each.run not in found and (row := self.latest(each.run, digest)) and not standing_of(row).reason:
                    found[each.run] = row
        return found

    def last_seen(self, run: str) -> list[Verdict]:
        """The newest verdict on the run and on each checkpoint, among those with the latest tape and amendments."""
        own, basis = verdicts.c.run == run, (verdicts.c.tape_size, verdicts.c.amendments)
        if (newest := self._database.row(select(*basis).where(own).order_by(verdicts.c.id.desc()).limit(1))) is None:
            return []
        alike = (column == value for column, value in zip(basis, newest, strict=True))
        ids = select(func.max(verdicts.c.id)).where(own, *alike).group_by(verdicts.c.asked).correlate(None)
        rows = self._database.rows(select(verdicts.c.body).where(verdicts.c.id.in_(ids)))
        return [Verdict.model_validate_json(row.body) for row in rows]

    def to_judge_again(self) -> list[str]:
        """The runs that would be promotable if their verdict were not outdated."""
        query = select(runs.c.name).select_from(RUNS_WITH_LATEST).where(self.rule.is_only_outdated)
        return [row.name for row in self._database.rows(query.order_by(runs.c.id.desc()))]

    def latest(self, run: str, checkpoint: str | None = None) -> Row[Any] | None:
        """The newest that is about the checkpoint, or else the one that the run stands on.

        None for an unknown run, and a row with no `id` for one that was never judged.
        """
        if checkpoint is None:
            return self._database.row(self._latest, run=run)
        return self._database.row(self._latest_about, run=run, digest=checkpoint)

    def would_repeat(self, row: Row[Any], checkpoint: str | None, baseline: str | None) -> bool:
        """Whether judging again would give this same verdict."""
        is_about_it = row.subject == Subject.RUN if checkpoint is None else row.asked == checkpoint
        if not is_about_it or row.baseline != baseline:
            return False
        now = self._database.row(self._if_unchanged, id=row.id)
        return now is not None and now.is_being_pushed == row.mid_push

    def may_compare(self, caller: Caller, run: str, baseline: str) -> bool:
        """Another team's run, only to repeat a comparison: with both tapes as they were, it shows nothing new."""
        repeated = select(verdicts.c.id).join_from(verdicts, runs).where(runs.c.name == run, HAS_THE_SAME_TAPES)
        return caller.may_see(baseline) or bool(
            self._database.row(repeated.where(verdicts.c.baseline == baseline).limit(1))
        )

    def _has_another_baseline(self, connection: Connection, row: Row[Any], baseline: str | None) -> bool:
        """Such an answer about the run does not give way to a pass of one of its checkpoints."""
        if row.subject != Subject.RUN or row.baseline == baseline:
            return False
        return connection.execute(self._if_unchanged, {"id": row.id}).first() is not None


def foreign_baseline(caller: Caller) -> Refusal:
    return Refusal(
        403,
        f"The token is limited to the runs {', '.join(caller.runs or ())}, and the baseline is not one of them. "
        "Have the run judged against it with a token that sees both. This token can then repeat that comparison, "
        "until either run changes.",
    )


def _digests_in(row: Row[Any]) -> list[str]:
    return list(filter(None, [row.asked, *row.checkpoints.split()]))


def as_json(row: Row[Any], caller: Caller, standing: Standing | None = None) -> bytes:
    """The stored verdict behind the server's own keys. This release's is never parsed, so it costs next to nothing."""
    body = row.body if "text" in caller.scopes else without_quotes(row.body, row.judge_version)
    added = {"id": row.id, "run": row.run}
    if standing is not None:
        added |= {
            "stale": standing.stale,
            "promotable": standing.reason is None,
            "reason": standing.reason,
            "about_other_files": standing.is_about_other_files,
        }
    return b"".join((orjson.dumps(added)[:-1], b",", body[1:]))
