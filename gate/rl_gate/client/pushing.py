"""`rl-gate push`: send a run's files to a server, so that it judges them as `rl-gate judge` would.

A server stores only whole JSON lines, so damage cannot be sent, and leaving it out could make a broken run pass.
The files are therefore scanned first. Nothing is sent of damaged ones, nor of cut ones whose rest looks finished.
The push is announced before its first batch and closed after its last, so that half of it cannot pass either.
"""

import shutil
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from tempfile import NamedTemporaryFile
from typing import TypeVar

from rl_gate.checks.evidence.complete import complete, doubts
from rl_gate.checks.evidence.finished import finished
from rl_gate.checks.evidence.integrity import integrity
from rl_gate.checks.evidence.readable import readable
from rl_gate.client.parcels import Parcel, is_sealed, parcels_of
from rl_gate.evidence.audit import Audit
from rl_gate.evidence.candidate import Candidate
from rl_gate.ingest import sources
from rl_gate.ingest.audit_files import audit_bytes
from rl_gate.ingest.building import build_evidence
from rl_gate.ingest.log_sources import LogChoices
from rl_gate.ingest.summary import Summary
from rl_gate.ingest.workers import Workers
from rl_gate.policy import Policy
from rl_gate.running import result_of, run_check
from rl_gate.verdict import CheckResult
from rl_gate_tape import framing, storage
from rl_gate_tape.client import Client, Push, ServerError, key_of
from rl_gate_tape.errors import InputError
from rl_gate_tape.events import RunStart

_BATCH_BYTES = 1 << 20
_AUDIT_SECONDS = 60.0
_RETRY_PAUSES = (0.2, 0.8, 2.0)

Answer = TypeVar("Answer")


@dataclass
class Upload:
    """A run's files, scanned and ready to send."""

    plan: sources.Plan
    scanned: list[sources.Scanned]
    run_id: str | None
    faults: list[CheckResult]
    is_safe: bool


def prepare(paths: Sequence[str], format_name: str | None, cleanup: ExitStack, log: LogChoices | None = None) -> Upload:
    plan = sources.plan([_rereadable(path, cleanup) for path in paths], format_name, log=log)
    scanned = sources.read(plan, Workers(jobs=1))
    if len({is_sealed(each.summary) for each in scanned if each.name not in plan.lost}) > 1:
        raise InputError("a server keeps one tape for a run, which cannot be part sealed and part plain.")
    judged = Candidate(build_evidence(scanned))
    *of_files, ending = (run_check(check, judged, Policy()) for check in (readable, integrity, finished))
    faults = [check for check in of_files if check.blocks]
    # A tape that is still being written is cut, but the part before the cut does not pass either.
    is_safe = not faults or (all(check.status != "fail" for check in faults) and ending.blocks and not plan.lost)
    if unordered := list(doubts(judged)):
        faults, is_safe = [*faults, result_of(complete, "required", unordered)], False
    if judged.run.averages:
        plan.notes.append(
            "this is a log of step averages, which passes only if the server's policy has accept_metrics."
        )
    return Upload(plan, scanned, judged.run.run_id, faults, is_safe)


class _Differs(InputError):
    """The server has other bytes under a plain file's key."""


class Pusher:
    def __init__(self, client: Client, run: str) -> None:
        self._client, self._run = client, run
        self.sent_bytes = self.known_bytes = 0
        self.notes: list[str] = []
        self._may_have_stored = False

    def push(self, upload: Upload, *, text: bool = False, audit: Audit | None = None) -> None:
        parcels = [parcel for parcel in parcels_of(upload.plan, upload.scanned, text=text) if parcel.sizes]
        if not parcels:
            return
        sizes: Counter[str] = Counter()
        for parcel in parcels:
            sizes.update(parcel.sizes)
        push = Push(self._client, self._run)
        _retried(partial(push.begin, sizes, [each for parcel in parcels for each in parcel.beginnings], text=text))
        if not text and any(_holds_unmarked_text(each.summary) for each in upload.scanned[: len(upload.plan.tapes)]):
            self.notes.append(
                "the tape holds text that any reader of the server can see. --text limits it to the scope text."
            )
        imported = None
        try:
            for parcel in parcels:
                imported = self._send_parcel(parcel, may_send_anew=push.is_tracked)
        except _Differs:
            # The wrong file under a run's name must not cost that run its pass.
            if not self._may_have_stored:
                _retried(partial(push.end, sent=False))
            raise
        if audit is not None:
            # Before the end, so that a push which breaks off here cannot pass without its audit.
            self._send_audit(audit)
        if _retried(partial(push.end, imported=imported)):
            self.notes.append("another push of this run has not finished. If it broke off, push its files again.")
        elif not push.is_tracked:
            self.notes.append("this server cannot tell when a push is unfinished. Upgrade it.")

    def _send_audit(self, audit: Audit) -> None:
        path, body = f"/v1/runs/{self._run}/audits", audit_bytes(audit.header, audit.grades)
        try:
            _retried(partial(self._client.request, "POST", path, _AUDIT_SECONDS, content=body))
        except ServerError as error:
            if error.status == 404:
                raise InputError("this server takes no audits. Upgrade it, and push again.") from None
            raise

    def _send_parcel(self, parcel: Parcel, *, may_send_anew: bool) -> str | None:
        """For an import, gives the prefix that it is stored under."""
        if parcel.prefix is None:
            for batch in framing.committed_batches(line.removesuffix(b"\n") for line in parcel.lines()):
                self._send(batch.data, key_of(batch.commit))
            return None
        try:
            self._send_plain(parcel, parcel.prefix)
        except _Differs:
            if parcel.anew is None or not may_send_anew:
                raise
            self.known_bytes = 0
            self._send_plain(parcel, parcel.anew)
            return parcel.anew
        return parcel.anew and parcel.prefix

    def _send_plain(self, parcel: Parcel, prefix: str) -> None:
        lines, offset, batch = parcel.lines(), 0, b""
        while batch := batch + _take(lines, _BATCH_BYTES - len(batch)):
            try:
                length = self._send(batch, f"{prefix}-{offset}")
            except ServerError as error:
                if error.status != 409:
                    raise
                # An earlier push may have ended here, when the file was shorter.
                length = error.problem.get("stored_bytes", 0)
                if framing.sha256(batch[:length]) != error.problem.get("stored_sha256"):
                    raise _Differs(
                        f"{parcel.name} begins like a file already pushed to run {self._run}, but is shorter or "
                        "differs. Push it under another --run; if they are parts of one run, push them together, in "
                        "order."
                    ) from None
                self.known_bytes += length
            offset, batch = offset + length, batch[length:]

    def _send(self, batch: bytes, key: str) -> int:
        def append() -> bool:
            try:
                return self._client.append(self._run, batch, key)
            except ServerError as error:
                self._may_have_stored |= not error.is_refusal  # Only the answer may have been lost.
                raise

        appended = _retried(append)
        self._may_have_stored |= appended
        self.sent_bytes += len(batch) if appended else 0
        self.known_bytes += 0 if appended else len(batch)
        return len(batch)


def _holds_unmarked_text(summary: Summary) -> bool:
    starts = (mark.event for mark in summary.marks if isinstance(mark.event, RunStart))
    return "offset" in summary.samples and not any(start.text_share for start in starts)


def _retried(request: Callable[[], Answer]) -> Answer:
    pauses = iter(_RETRY_PAUSES)
    while True:
        try:
            return request()
        except ServerError as error:
            if error.is_refusal or (pause := next(pauses, None)) is None:
                raise
            time.sleep(pause)


def _rereadable(path: str, cleanup: ExitStack) -> str:
    """A pipe can be read only once, so it is copied."""
    files, named = storage.find(path)
    if not named or storage.stat(files[0])[0] is not None:
        return path
    copy = cleanup.enter_context(NamedTemporaryFile(prefix="rl-gate-pipe-"))  # noqa: SIM115
    with storage.open_unsized(path) as pipe:
        shutil.copyfileobj(pipe, copy)
    copy.flush()
    return copy.name


def _take(lines: Iterator[bytes], size: int) -> bytes:
    """Whole lines, until they come to `size` bytes."""
    taken = bytearray()
    while len(taken) < size and (line := next(lines, None)) is not None:
        taken += line
    return bytes(taken)
