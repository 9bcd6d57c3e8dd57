"""What a worker process does with a stored run. Each function first takes the database's address."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cache

import msgspec

from rl_gate.checks.catalog import BY_ROLE
from rl_gate.checks.declaration import Role
from rl_gate.evidence.answers import Answer
from rl_gate.evidence.exports import is_export
from rl_gate.evidence.table import Array, Table
from rl_gate.judging.advice import checkpoints_of
from rl_gate.judging.assessment import assess
from rl_gate.judging.comparison import Entrant
from rl_gate.judging.progress import progress_of
from rl_gate.judging.run_checks import failed_checks
from rl_gate.judging.series import Zoom, series_of
from rl_gate.judging.side_by_side import SideBySide, side_by_side
from rl_gate.judging.tasks import task_changes, why_unknown
from rl_gate.policy.policy import Policy
from rl_gate.policy.waivers import today
from rl_gate.samples.excerpts import Excerpt
from rl_gate.samples.search import Query, browse
from rl_gate.service.refusals import Refusal
from rl_gate.service.store.known_faults import model_key
from rl_gate.service.store.verdicts import AsJudged, Judged
from rl_gate.service.workers.cases import as_judged, open_case, stores_of, where_training_begins
from rl_gate.service.workers.coverage import to_store
from rl_gate.service.workers.scans import is_import
from rl_gate.verdict import CheckpointList, CheckResult, Progress, Quantity, Series, TaskList, Verdict, Versions
from rl_gate_tape.errors import InputError


def judge(
    database: str, policy: Policy, run: str, checkpoint: str | None, baseline: str | None, is_repeat: bool = False
) -> Judged:
    """`is_repeat`: the server judges again by itself. That cannot undo a comparison that was lost since."""
    name_models(database)
    with open_case(database, policy, run, checkpoint, baseline, is_repeat) as case:
        return to_store(case, assess(case.judged, case.policy), checkpoint, policy.digest)


def name_models(database: str) -> None:
    """Tie each comparison that was lost under release 0.2 to its model, so that it outlasts the run and its name."""
    stores = stores_of(database)
    for run, uid, version in stores.known_faults.of_unknown_models():
        with suppress(Refusal, InputError):  # Until its tape can be read, the loss counts for that run alone.
            evidence = stores.scans.snapshot(stores.pushes.state(run), Policy().success_threshold).evidence
            stores.known_faults.name_model(uid, version, model_key(evidence, version))


def preview(database: str, policy: Policy, run: str) -> Verdict:
    """The run as it stands. It is not stored, and allows no promotion."""
    with open_case(database, policy, run) as case:
        return assess(case.judged, case.policy)


def series(
    database: str, policy: Policy, run: str, about: Sequence[Quantity], zoom: Zoom, then: AsJudged | None
) -> Series:
    with open_case(database, policy, run) as case:
        return series_of(as_judged(database, case, then), about, policy, zoom)


def samples(
    database: str, policy: Policy, run: str, query: Query, checkpoint: str | None, then: AsJudged | None
) -> Excerpt:
    with open_case(database, policy, run, checkpoint) as case:
        return browse(as_judged(database, case, then), case.policy, query)


def search(
    database: str, policy: Policy, run: str, query: Query, checkpoint: str | None, then: AsJudged | None, seconds: float
) -> Excerpt:
    """The time counts from when the run has been scanned, so that a narrower search of a large run can succeed."""
    with open_case(database, policy, run, checkpoint) as case:
        judged = as_judged(database, case, then)
        deadline, evidence = time.monotonic() + seconds, judged.run.examples or judged.run

        def read_in_time(table: Table, rows: Array) -> Iterator[tuple[int, Answer]]:
            for answer in evidence.read_answers(table, rows):
                if time.monotonic() > deadline:
                    raise Refusal(413, f"A search may read text for {seconds:g} seconds. Give a round or a task too.")
                yield answer

        run_in_time = replace(evidence, read_answers=read_in_time)
        if judged.run.examples:
            run_in_time = replace(judged.run, examples=run_in_time)
        return browse(replace(judged, run=run_in_time), case.policy, query)


def tasks(database: str, policy: Policy, run: str, domain: str | None, limit: int) -> TaskList:
    with open_case(database, policy, run) as case:
        if domain is not None and (cause := why_unknown(case.judged.run.everything.samples, domain)):
            raise Refusal(404, cause[0].upper() + cause[1:])
        return task_changes(case.judged, policy.objective, domain=domain, limit=limit)


def checkpoints(
    database: str, policy: Policy, run: str, baseline: str | None = None, latest: int | None = None
) -> CheckpointList:
    with open_case(database, policy, run, baseline=baseline) as case:
        return checkpoints_of(case.judged, case.policy, latest=latest)


def compare(
    database: str, policy: Policy, a: Sequence[str], b: Sequence[str], own_policies: dict[str, Policy]
) -> SideBySide:
    """Each side is one run, or several seeds."""

    @cache
    def failed_alone(run: str) -> list[CheckResult]:
        with open_case(database, own_policies[run], run) as case:
            return failed_checks(case.judged, case.policy)

    with ExitStack() as reading:
        first, second = (
            Entrant(
                label if len(side) > 1 else side[0],
                [(run, reading.enter_context(open_case(database, policy, run)).judged) for run in side],
                failed_alone,
            )
            for label, side in (("A", a), ("B", b))
        )
        try:
            return side_by_side(first, second, policy)
        except InputError as error:
            raise Refusal(409, str(error)) from None


def progress(database: str, policy: Policy, run: str) -> Progress:
    with open_case(database, policy, run) as case:
        return progress_of(case.judged, case.policy)


def versions(database: str, policy: Policy, run: str, checkpoint: str) -> Versions:
    with open_case(database, policy, run, checkpoint) as case:
        if (record := case.judged.recorded_checkpoint) is None or is_export(record):
            return Versions(events=[], excused=[])
        published = case.judged.run.islands[record.event.island_id].publications
        marks = [*(published[version] for version in sorted(published)), record]
    check = BY_ROLE[Role.CHECKPOINT]
    own = (each for each in case.policy.waivers if (each.run, each.check) == (run, check.id))
    waived = {each.status for each in own if each.expires >= today() and each.checkpoint in (None, checkpoint)}
    excuses_all = None in waived or policy.level_of(check) != "required"
    return Versions(
        events=[msgspec.to_builtins(mark.event) for mark in marks],
        excused=[status for status in ("fail", "inconclusive") if excuses_all or status in waived],
    )


def training(database: str, policy: Policy, run: str) -> str | None:
    with open_case(database, policy, run) as case:
        return where_training_begins(case.judged.run)


def vouch(
    database: str, policy: Policy, run: str, checkpoint: str, baseline: str | None
) -> tuple[Verdict, dict[str, str]]:
    """What an attestation needs: a verdict on this very checkpoint, and its files."""
    with open_case(database, policy, run, checkpoint, baseline, is_repeat=True) as case:
        recorded = case.judged.recorded_checkpoint
        return assess(case.judged, case.policy), recorded.event.files if recorded else {}


def has_begun(database: str, run: str, beginnings: Sequence[tuple[int, int]]) -> bool:
    """Whether one of these islands has already trained from the version given for it, and from no older one."""
    _, scans, pushes, *_ = stores_of(database)
    files = scans.up_to_date(pushes.state(run))[0].scanned(pushes.refused(run)).values()
    for island, version in beginnings:
        firsts = (each.summary.first_version(island) for each in files)
        if min((each for each in firsts if each is not None), default=None) == version:
            return True
    return False


def accept_import(database: str, run: str, file: str) -> bool:
    """Whether the import that was just pushed holds all that the run did before. If not, it is never judged."""
    _, scans, pushes, *_ = stores_of(database)
    state = pushes.state(run)
    current = scans.up_to_date(state)[0].scanned(pushes.refused(run) - {file}, prefer=file)
    parts = [name for name, each in current.items() if each.summary.samples.size or is_import(each)]
    # The run's first part is never set aside, or pushing it again could make it give way to another.
    is_refused = file in parts[1:] and is_import(current[file])
    pushes.set_refused(run, state.uid, file, is_refused=is_refused)
    return parts == [file]
