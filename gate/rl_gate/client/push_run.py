"""`rl-gate push`: send a run's files to a server, so that it judges them as `rl-gate judge` would.

A server stores only whole JSON lines, so damage cannot be sent, and leaving it out could make a broken run pass.
The files are therefore scanned first. Nothing is sent of damaged ones, nor of cut ones whose rest looks finished.
The push is announced before its first batch and closed after its last, so that half of it cannot pass either.
The server is told of a push that was refused, so that the run does not pass on what an earlier one sent.
"""

import shutil
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from tempfile import NamedTemporaryFile
from time import sleep
from typing import TypeVar

import msgspec
from tenacity import RetryCallState, Retrying, retry_if_exception, wait_exponential

from rl_gate.checks.declaration import Role
from rl_gate.client.parts import Part, is_sealed, parts_of
from rl_gate.evidence.audit import Audit
from rl_gate.evidence.benchmarks import Benchmarked, without_names
from rl_gate.evidence.candidate import Candidate
from rl_gate.ingest import sources
from rl_gate.ingest.audits import audit_bytes
from rl_gate.ingest.building import build_evidence
from rl_gate.ingest.logs import LogChoices
from rl_gate.ingest.workers import Workers
from rl_gate.judging.single_checks import doubts_on_order, run_role
from rl_gate.policy.policy import Policy
from rl_gate.verdict import CheckResult
from rl_gate_tape import framing
from rl_gate_tape.client import Beginning, Client, Push, ServerError, key_of
from rl_gate_tape.errors import InputError
from rl_gate_tape.files import storage
from rl_gate_tape.progress import showing_reads

_BATCH_BYTES = 1 << 20
_AMENDMENT_SECONDS = 60.0
# For a server that does not answer. One that says that it is busy is asked again for longer.
_TRIES, _BUSY_SECONDS = 4, 60.0
_PAUSES = wait_exponential(multiplier=0.2, exp_base=4, max=2)

Answer = TypeVar("Answer")


@dataclass
class Upload:
    """A run's files, scanned and ready to send."""

    plan: sources.Plan
    scanned: list[sources.Scanned]
    run_id: str | None
    faults: list[CheckResult]
    is_safe: bool
    is_ordered: bool

    @property
    def is_one_kind(self) -> bool:
        return len({is_sealed(each.summary) for each in self.scanned if each.name not in self.plan.lost}) <= 1

    @property
    def is_one_run(self) -> bool:
        """Whether all its files belong together, so that leaving one out is no way to mend it."""
        return self.is_one_kind and self.is_ordered

    def check_one_kind(self) -> None:
        if not self.is_one_kind:
            raise InputError("a server keeps one tape for a run, which cannot be part sealed and part plain.")


def prepare(
    paths: Sequence[str],
    format_name: str | None,
    cleanup: ExitStack,
    log: LogChoices | None = None,
    columns: Mapping[str, str] | None = None,
) -> Upload:
    plan = sources.plan([_rereadable(path, cleanup) for path in paths], format_name, log=log, columns=columns or {})
    scanned = sources.read(plan, Workers(jobs=1))
    judged = Candidate(build_evidence(scanned))
    *of_files, ending = (run_role(role, judged, Policy()) for role in (Role.LINES, Role.SEALS, Role.ENDING))
    faults = [check for check in of_files if check.blocks]
    # A tape that is still being written is cut, but the part before the cut does not pass either.
    is_safe = not faults or (all(check.status != "fail" for check in faults) and ending.blocks and not plan.lost)
    if unordered := doubts_on_order(judged):
        faults, is_safe = [*faults, unordered], False
    if judged.run.completeness == "metrics":
        kind = "a table of samples" if judged.run.table else "a log of step averages"
        plan.notes.append(f"this is {kind}, which passes only if the server's policy has accept_metrics.")
    return Upload(plan, scanned, judged.run.run_id, faults, is_safe, is_ordered=unordered is None)


class _KeyTaken(InputError):
    """The server has other bytes under a plain file's key."""


class Pusher:
    def __init__(self, client: Client, run: str) -> None:
        self._client, self._run, self._push = client, run, Push(client, run)
        self.sent_bytes = self.known_bytes = 0
        self.notes: list[str] = []
        self._may_have_stored = False

    def push(
        self, upload: Upload, *, text: bool = False, audit: Audit | None = None, results: Benchmarked | None = None
    ) -> None:
        """Sends nothing of files that hold no event which the judge reads."""
        parts = [part for part in parts_of(upload.plan, upload.scanned, text=text) if part.sizes]
        sizes, beginnings = _announcement(parts)
        if not sizes.total():
            return
        _retried(partial(self._push.begin, sizes, beginnings, text=text))
        imported = None
        with showing_reads("sending", upload.plan.size):
            for part in parts:
                imported = self._send_part(part)
        # Before the end, so that a push which breaks off here cannot pass without these.
        if audit is not None:
            self._amend("audits", audit_bytes(audit.header, audit.grades))
        if results is not None:
            scores = Benchmarked(without_names(results.after), results.before and without_names(results.before))
            self._amend("benchmarks", msgspec.json.encode(scores))
        if _retried(partial(self._push.end, imported=imported)):
            self.notes.append(
                "another upload of this run has not finished, or was refused. `rl-gate status` says which."
            )

    def refuse(self, unsent: Upload | None = None) -> str | None:
        """Gives what the user should know. A push that has stored a part stays open, and the run waits for the rest."""
        parts = parts_of(unsent.plan, unsent.scanned, text=False) if unsent and unsent.is_one_run else []
        try:
            if not self._may_have_stored:
                _retried(partial(self._push.refuse, *_announcement(parts)))
        except ServerError as error:
            return None if error.status == 404 else f"the server may still pass what was pushed before: {error}"
        return f"the run {self._run} cannot pass on the server until a push of it succeeds."

    def _amend(self, kind: str, body: bytes) -> None:
        _retried(
            partial(self._client.request, "POST", f"/v1/runs/{self._run}/{kind}", _AMENDMENT_SECONDS, content=body)
        )

    def _send_part(self, part: Part) -> str | None:
        """For an import, gives the prefix that it is stored under."""
        if part.prefix is None:
            for batch in framing.committed_batches(line.removesuffix(b"\n") for line in part.lines()):
                self._send(batch.data, key_of(batch.commit))
            return None
        try:
            self._send_plain(part, part.prefix)
        except _KeyTaken:
            if part.anew is None:
                raise
            self.known_bytes = 0
            self._send_plain(part, part.anew)
            return part.anew
        return part.anew and part.prefix

    def _send_plain(self, part: Part, prefix: str) -> None:
        lines, offset, batch = part.lines(), 0, b""
        while batch := batch + _take(lines, _BATCH_BYTES - len(batch)):
            try:
                length = self._send(batch, f"{prefix}-{offset}")
            except ServerError as error:
                if "stored_bytes" not in error.problem:
                    raise
                # An earlier push may have ended here, when the file was shorter.
                length = error.problem["stored_bytes"]
                if framing.sha256(batch[:length]) != error.problem.get("stored_sha256"):
                    raise _KeyTaken(
                        f"{part.name} begins like a file already pushed to run {self._run}, but is shorter or "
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


def _announcement(parts: Sequence[Part]) -> tuple[Counter[str], list[Beginning]]:
    sizes: Counter[str] = Counter()
    for part in parts:
        sizes.update(part.sizes)
    return sizes, [each for part in parts for each in part.beginnings]


def _retried(request: Callable[[], Answer]) -> Answer:
    def pause_asked_for(state: RetryCallState) -> float:
        error = state.outcome and state.outcome.exception()
        pause = error.retry_after or 0 if isinstance(error, ServerError) else 0
        return pause if (state.seconds_since_start or 0) + pause < _BUSY_SECONDS else 0

    return Retrying(
        retry=retry_if_exception(lambda error: isinstance(error, ServerError) and not error.is_refusal),
        wait=lambda state: pause_asked_for(state) or _PAUSES(state),
        stop=lambda state: not pause_asked_for(state) and state.attempt_number >= _TRIES,
        sleep=sleep,
        reraise=True,
    )(request)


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
