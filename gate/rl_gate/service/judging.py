"""Judge a stored run. This runs in a worker process, which keeps the scans of the runs that it judged last."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

from rl_gate.assessment import assess
from rl_gate.checks.catalog import CHECKS
from rl_gate.checks.declaration import Need
from rl_gate.evidence.candidate import Candidate
from rl_gate.evidence.marks import Mark
from rl_gate.evidence.weights import Offered
from rl_gate.ingest.building import build_evidence
from rl_gate.ingest.sources import GrowingTape
from rl_gate.policy import Policy
from rl_gate.running import run_check
from rl_gate.service.amendments import Amendments
from rl_gate.service.database import Database
from rl_gate.service.pushes import PUSH_AGAIN, UNFINISHED, Pushes
from rl_gate.service.stored_run import StoredRun, is_import
from rl_gate.service.tapes import Tapes
from rl_gate_tape.checkpoints import checkpoint_digest
from rl_gate_tape.events import Flaw

_KEPT_RUNS = 16
# Counted in bytes of tape; a scan holds a fraction of that. The run judged last is kept whatever its size.
_KEPT_BYTES = 2 << 30


class Scans:
    def __init__(self, tapes: Tapes) -> None:
        self._tapes = tapes
        self._kept: dict[str, tuple[StoredRun, str | None]] = {}

    def up_to_date(self, run: str, size: int | None = None) -> tuple[StoredRun, int]:
        """The run's scan, as far as `size` or to its end, and how many bytes had to be read for it."""
        # Taken out first, so that a read which fails half-way leaves nothing behind.
        tape, stamp = self._kept.pop(run, (None, None))
        size = (self._tapes.size(run) or 0) if size is None else size
        if tape is None or stamp != self._tapes.stamp(run, tape.size):
            tape = StoredRun(run, partial(self._tapes.piece, run))
        known, stamp = tape.size, self._tapes.stamp(run, size)
        tape.feed(self._tapes.batches(run, known, size), size)
        while self._kept and self._is_full(size):
            del self._kept[next(iter(self._kept))]
        self._kept[run] = tape, stamp
        return tape, size - known

    def _is_full(self, coming: int) -> bool:
        kept_bytes = sum(tape.size for tape, _ in self._kept.values())
        return len(self._kept) >= _KEPT_RUNS or kept_bytes + coming > _KEPT_BYTES


def judge(database: str, policy: Policy, run: str, checkpoint: str | None) -> tuple[dict[str, Any], int]:
    """A row for the table of verdicts, and how many bytes were scanned."""
    scans, pushes, amendments = _opened(database)
    amended = amendments.count(run)
    size, mid_push = pushes.state(run)
    tape, scanned_bytes = scans.up_to_date(run, size)
    files = list(tape.scanned(pushes.refused(run)).values()) or [GrowingTape(run).scanned()]
    evidence = build_evidence(files, policy.success_threshold)
    if mid_push:
        unfinished = Mark(0, Flaw("complete", "inconclusive", UNFINISHED, PUSH_AGAIN))
        evidence = replace(evidence, flaws=(*evidence.flaws, unfinished))
    judged = Candidate(evidence, None if checkpoint is None else Offered(checkpoint), audits=amendments.audits(run))
    verdict = assess(judged, policy)
    row = {
        "run": run,
        "verdict": verdict.verdict,
        "tape_size": tape.size,
        "policy_digest": verdict.policy.digest,
        "judged_version": verdict.judged_version,
        "last_version": verdict.last_version,
        "checkpoints": " ".join(_covered_checkpoints(judged, policy)),
        "created_at": verdict.created_at,
        "body": verdict.to_json(),
        "mid_push": mid_push,
        "amendments": amended,
    }
    return row, scanned_bytes


def has_begun(database: str, run: str, beginnings: Sequence[tuple[int, int]]) -> bool:
    """Whether one of these islands has already trained from the version given for it, and from no older one."""
    scans, pushes, _ = _opened(database)
    files = scans.up_to_date(run)[0].scanned(pushes.refused(run)).values()
    for island, version in beginnings:
        firsts = (each.summary.first_version(island) for each in files)
        if min((each for each in firsts if each is not None), default=None) == version:
            return True
    return False


def accept_import(database: str, run: str, file: str) -> bool:
    """Whether the import that was just pushed holds all that earlier ones did. If not, it is never judged."""
    scans, pushes, _ = _opened(database)
    current = scans.up_to_date(run)[0].scanned(pushes.refused(run) - {file}, prefer=file)
    imports = [name for name, each in current.items() if is_import(each)]
    # The run's first import is never set aside, or pushing it again could make it give way to another.
    pushes.set_refused(run, file, is_refused=file in imports[1:])
    return imports == [file]


@cache
def _opened(address: str) -> tuple[Scans, Pushes, Amendments]:
    database = Database(address)
    return Scans(Tapes(database)), Pushes(database), Amendments(database)


def _covered_checkpoints(judged: Candidate, policy: Policy) -> list[str]:
    """Those for which naming the checkpoint gives this same verdict. That leaves out a folder not saved again."""
    records = (mark.event for mark in judged.run.checkpoints)
    digests = {checkpoint_digest(each.files) for each in records if each.policy_version == judged.version}
    offers = {digest: Candidate(judged.run, Offered(digest)) for digest in sorted(digests)}
    checks = [check for check in CHECKS.values() if Need.CHECKPOINT in check.needs]
    return [
        digest
        for digest, offer in offers.items()
        if offer.version == judged.version and not any(run_check(check, offer, policy).blocks for check in checks)
    ]
