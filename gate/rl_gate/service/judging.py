"""Judge a stored run. This runs in a worker process, which keeps the scans of the runs that it judged last."""

from functools import cache
from typing import Any

from rl_gate.assessment import assess
from rl_gate.checks.catalog import CHECKS
from rl_gate.checks.declaration import Need
from rl_gate.evidence.candidate import Candidate
from rl_gate.evidence.weights import Offered
from rl_gate.ingest.building import build_evidence
from rl_gate.ingest.sources import GrowingTape
from rl_gate.policy import Policy
from rl_gate.running import run_check
from rl_gate.service.database import Database
from rl_gate.service.tapes import Tapes
from rl_gate_tape.checkpoints import checkpoint_digest

_KEPT_RUNS = 16
# Counted in bytes of tape; a scan holds a fraction of that. The run judged last is kept whatever its size.
_KEPT_BYTES = 2 << 30


class Scans:
    def __init__(self, tapes: Tapes) -> None:
        self._tapes = tapes
        self._kept: dict[str, tuple[GrowingTape, str | None]] = {}

    def up_to_date(self, run: str) -> tuple[GrowingTape, int]:
        """The run's scan, and how many bytes had to be read for it."""
        # Taken out first, so that a read which fails half-way leaves nothing behind.
        tape, stamp = self._kept.pop(run, (None, None))
        if tape is None or stamp != self._tapes.stamp(run, tape.size):
            tape = GrowingTape(run)
        known, size = tape.size, self._tapes.size(run) or 0
        stamp = self._tapes.stamp(run, size)
        for piece in self._tapes.read(run, known, size):
            tape.feed(piece)
        while self._kept and self._is_full(size):
            del self._kept[next(iter(self._kept))]
        self._kept[run] = tape, stamp
        return tape, size - known

    def _is_full(self, coming: int) -> bool:
        kept_bytes = sum(tape.size for tape, _ in self._kept.values())
        return len(self._kept) >= _KEPT_RUNS or kept_bytes + coming > _KEPT_BYTES


def judge(database: str, policy: Policy, run: str, checkpoint: str | None) -> tuple[dict[str, Any], int]:
    """A row for the table of verdicts, and how many bytes were scanned."""
    tape, scanned_bytes = _scans(database).up_to_date(run)
    evidence = build_evidence([tape.scanned()], policy.success_threshold)
    judged = Candidate(evidence, None if checkpoint is None else Offered(checkpoint))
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
    }
    return row, scanned_bytes


@cache
def _scans(database: str) -> Scans:
    return Scans(Tapes(Database(database)))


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
