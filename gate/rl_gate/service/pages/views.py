"""What the pages say of stored verdicts. Only what `gate` would let through is ever shown in green."""

from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any, NamedTuple

from sqlalchemy import Row

from rl_gate.reports.wording import progress_in_words
from rl_gate.service.pages.templating import query_string
from rl_gate.service.refusals import unknown_run
from rl_gate.service.state import Service
from rl_gate.service.store.listing import Page, Paging
from rl_gate.service.store.standing import standing_of
from rl_gate.service.store.tables import Subject
from rl_gate.service.store.tokens import Caller
from rl_gate.verdict import CheckResult, Finding, Progress

# A tape with no end may be that of a run that was killed.
_SILENCE = timedelta(hours=1)


class RunLinks(NamedTuple):
    """To the pages of one run."""

    run: str
    checkpoint: str | None = None  # that the verdict shown was asked about
    has_samples: bool = True
    folder: str = ""  # /runs/, from the page that holds the links
    verdict_id: int | None = None  # of the verdict shown

    def to(self, page: str) -> str:
        return f"{self.folder}{self.run}/{page}"

    def samples(self, **parameters: object) -> str:
        return self.to("samples") + query_string(**parameters)

    def named_by(self, check: str) -> str:
        return self.samples(check=check, verdict_id=self.verdict_id)

    def where_it_began(self, finding: Finding) -> tuple[str, str] | None:
        """The words and the link. A finding on an eval leads to that eval, and not to the training before it."""
        own = partial(self.samples, verdict_id=self.verdict_id, domain=finding.domain)
        if self.has_samples and finding.versions:
            return f"the eval of version {finding.versions[1]:,}", own(version=finding.versions[1])
        if self.has_samples and finding.rounds:
            return f"round {finding.rounds[0]:,}", own(round=finding.rounds[0])
        return None

    def page_at(self, address: str) -> tuple[str, str] | None:
        """The words and the link for an address that a remedy gives, if it is one of this run's."""
        page, _, check = address.removeprefix(f"/runs/{self.run}").partition("?check=")
        return {
            "/samples": ("the page of samples", self.named_by(check) if check else self.samples()),
            "/tasks": ("the page of tasks", self.to("tasks")),
            "#checkpoints": ("the table of checkpoints", "#checkpoints"),
        }.get(page)

    def behind(self, check: CheckResult) -> list[tuple[str, str]]:
        """The words and address of each way to the samples behind a check's findings."""
        links = []
        if any(finding.samples for finding in check.findings):
            links.append(("Samples behind this", self.named_by(check.id)))
        placed = (each for each in check.findings if each.versions or each.rounds)
        first = min(placed, key=lambda each: (bool(each.versions), each.rounds or ()), default=None)
        if first and (place := self.where_it_began(first)):
            links.append((f"Samples of {place[0]}", place[1]))
        return links


class State(NamedTuple):
    word: str
    style: str
    is_promotable: bool = False
    why: str = ""  # where the word does not say it


class Baseline(NamedTuple):
    name: str | None = None
    is_deleted: bool = False
    to_beat: str | None = None  # its name, if the reader can have the run judged against a run of that name
    is_readable: bool = False


class Entry(NamedTuple):
    """A row in a run's list of verdicts."""

    id: int
    created_at: str
    version: int | None
    checkpoint: str | None
    is_stranger: bool
    is_latest: bool
    state: State
    blocked_by: list[str]
    baseline: Baseline


def state_of(row: Row[Any]) -> State:
    standing = standing_of(row)
    if row.id is None:
        return State("not judged", "not_checked")
    if standing.reason is None:
        return State("may be promoted", "pass", is_promotable=True)
    if standing.stale:
        return State("stale", "superseded", why=f"Was {row.verdict}. {standing.reason}")
    if row.verdict == "pass":
        return State("one checkpoint", "superseded", why=standing.reason)
    return State(
        row.verdict, row.verdict, why="" if row.subject == Subject.RUN else f"On version {row.judged_version}."
    )


def is_whole(row: Row[Any]) -> bool:
    """Whether the run's verdict covers its tape to the end."""
    return bool(row.tape_size == row.size and row.judged_version == row.last_version)


def stage_of(progress: Progress | None, heard_at: str) -> State | None:
    """Whether the run is still training, and how far it has come."""
    if progress is None:
        return None
    where = progress_in_words(progress)
    if progress.state != "open":
        return State("recorded" if progress.state == "unmarked" else "ended", "not_checked", why=where)
    if datetime.now(UTC) - datetime.fromisoformat(heard_at) > _SILENCE:
        return State("silent", "not_checked", why=f"{where}, with no end")
    return State("training", "training", why=where)


def baseline_of(service: Service, caller: Caller, row: Row[Any] | None) -> Baseline:
    if row is None or row.baseline is None:
        return Baseline()
    if not caller.may_see(row.baseline):
        may_compare = service.verdicts.may_compare(caller, row.run, row.baseline)
        return Baseline(row.baseline, to_beat=row.baseline if may_compare else None)
    if service.tapes.size(row.baseline) is None:
        return Baseline(row.baseline, is_deleted=True)
    return Baseline(row.baseline, service.tapes.state(row.baseline).uid != row.baseline_uid, row.baseline, True)


def entries_of(service: Service, caller: Caller, page: Page, latest: Row[Any], state: State) -> list[Entry]:
    entries = []
    for row in page.rows:
        is_latest = row.id == latest.id
        own = State(row.verdict, "superseded" if row.verdict == "pass" else row.verdict)
        is_stranger = row.subject == Subject.UNRECORDED
        entries.append(
            Entry(
                row.id,
                row.created_at,
                row.judged_version,
                row.asked,
                is_stranger,
                is_latest,
                state if is_latest else own,
                service.verdicts.brief(row.id, row.created_at).blocked_by,
                baseline_of(service, caller, row),
            )
        )
    return entries


def latest_of(service: Service, caller: Caller, run: str) -> Row[Any]:
    """The run's row in the list."""
    if not (rows := service.listing.runs(caller, Paging(1), run=run)[0].rows):
        raise unknown_run(run)
    return rows[0]
