"""`rl-gate push`: send a run's files to a server, so that it judges them as `rl-gate judge` would.

A server stores only whole JSON lines, so damage cannot be sent, and leaving it out could make a broken run pass.
The files are therefore scanned first. Nothing is sent of damaged ones, nor of cut ones whose rest looks finished.
"""

import shutil
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from itertools import chain
from tempfile import NamedTemporaryFile

import msgspec
import numpy as np

from rl_gate.checks.evidence.finished import finished
from rl_gate.checks.evidence.integrity import integrity
from rl_gate.checks.evidence.readable import readable
from rl_gate.evidence.candidate import Candidate
from rl_gate.ingest import sources
from rl_gate.ingest.building import build_evidence
from rl_gate.ingest.seals import Chains
from rl_gate.ingest.summary import Summary
from rl_gate.ingest.workers import Workers
from rl_gate.policy import Policy
from rl_gate.running import run_check
from rl_gate.verdict import CheckResult
from rl_gate_adapters.formats.catalog import logged_json
from rl_gate_tape import framing, storage
from rl_gate_tape.client import Client, ServerError, key_of
from rl_gate_tape.errors import DamagedFile, InputError
from rl_gate_tape.events import Flaw
from rl_gate_tape.streams import LineSplitter, Stream

_BATCH_BYTES = 1 << 20
_RETRY_PAUSES = (0.2, 0.8, 2.0)
# Stands for a line that the judge forgives, and that a server would refuse.
_TORN = Flaw("readable", "warn", "a crash cut this line short, and the run then restarted", "Nothing to do.")


@dataclass
class Upload:
    """A run's files, scanned and ready to send."""

    plan: sources.Plan
    scanned: list[sources.Scanned]
    run_id: str | None
    faults: list[CheckResult]
    is_safe: bool


def prepare(paths: Sequence[str], format_name: str | None, cleanup: ExitStack) -> Upload:
    plan = sources.plan([_rereadable(path, cleanup) for path in paths], format_name)
    scanned = sources.read(plan, Workers(jobs=1))
    if len({_is_sealed(each.summary) for each in scanned}) > 1:
        raise InputError("a server keeps one tape for a run, which cannot be part sealed and part plain.")
    evidence = build_evidence(scanned)
    *of_files, ending = (run_check(check, Candidate(evidence), Policy()) for check in (readable, integrity, finished))
    faults = [check for check in of_files if check.blocks]
    # A tape that is still being written is cut, but the part before the cut does not pass either.
    only_in_progress = all(check.status != "fail" for check in faults) and ending.blocks
    return Upload(plan, scanned, evidence.run_id, faults, not faults or only_in_progress)


class Pusher:
    def __init__(self, client: Client, run: str) -> None:
        self._client, self._run = client, run
        self._first_lines: Counter[str] = Counter()
        self.sent_bytes = self.known_bytes = 0

    def push(self, upload: Upload) -> None:
        # A copy of a file is not another part of the run.
        files = {each.sources[0].digest or each.name: (stream, each) for stream, each in _tapes(upload)}
        for stream, scanned in files.values():
            stream.rewind()
            if _is_sealed(scanned.summary):
                for batch in framing.committed_batches(line.removesuffix(b"\n") for line in _lines(stream)):
                    self._send(batch.data, key_of(batch.commit))
            else:
                self._send_plain(stream.name, _admitted(_lines(stream), scanned.summary))
        if upload.plan.imports:
            self._send_plain(upload.scanned[-1].name, _imported(upload.plan))

    def _send_plain(self, name: str, lines: Iterator[bytes]) -> None:
        """A batch's key is its file's first line and its offset, which stay as the file grows or moves."""
        start = _take(lines, 1)
        while start and not framing.canonical(start) and (more := _take(lines, 1)):
            start += more
        identity = framing.sha256(framing.canonical(start))[:32]
        self._first_lines[identity] += 1
        lines, offset, batch = chain([start], lines), 0, b""
        while batch := batch + _take(lines, _BATCH_BYTES - len(batch)):
            try:
                length = self._send(batch, f"{identity}-{self._first_lines[identity]}-{offset}")
            except ServerError as error:
                if error.status != 409:
                    raise
                # An earlier push may have ended here, when the file was shorter.
                length = error.problem.get("stored_bytes", 0)
                if framing.sha256(batch[:length]) != error.problem.get("stored_sha256"):
                    raise InputError(
                        f"{name} begins like a file already pushed to run {self._run}, but is shorter or differs. "
                        "Push it under another --run; if they are parts of one run, push them together, in order."
                    ) from None
                self.known_bytes += length
            offset, batch = offset + length, batch[length:]

    def _send(self, batch: bytes, key: str) -> int:
        pauses = iter(_RETRY_PAUSES)
        while True:
            try:
                appended = self._client.append(self._run, batch, key)
            except ServerError as error:
                if error.is_refusal or (pause := next(pauses, None)) is None:
                    raise
                time.sleep(pause)
            else:
                self.sent_bytes += len(batch) if appended else 0
                self.known_bytes += 0 if appended else len(batch)
                return len(batch)


def _tapes(upload: Upload) -> Iterable[tuple[Stream, sources.Scanned]]:
    return zip(upload.plan.tapes, upload.scanned, strict=False)


def _is_sealed(summary: Summary) -> bool:
    return Chains().verify(summary) is not None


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


def _lines(stream: Stream) -> Iterator[bytes]:
    """With their newlines, up to the size at which the file was scanned."""
    splitter = LineSplitter()
    # The scan met the same cut in compressed data, and `prepare` has weighed it.
    with suppress(DamagedFile):
        for chunk in stream.text():
            yield from (line + b"\n" for line in splitter.whole_lines(chunk).split(b"\n")[:-1])
        yield from [bytes(splitter.unfinished)] if splitter.unfinished else []


def _admitted(lines: Iterator[bytes], summary: Summary) -> Iterator[bytes]:
    """A plain tape's lines as they are, or the events that a job log echoes, each once."""
    logged = summary.logged_lines
    echoes = set(logged["position"][np.unique(logged["hash"], return_index=True)[1]].tolist()) if logged.size else None
    torn = set(summary.bad_lines["position"].tolist())
    for number, line in enumerate(lines, 1):
        if echoes is not None and number not in echoes:
            continue
        if number not in torn:
            yield line if echoes is None else (logged_json(framing.trim(line.rstrip(b"\n"))) or b"") + b"\n"
        elif line.endswith(b"\n"):
            yield msgspec.json.encode(_TORN) + b"\n"


def _imported(plan: sources.Plan) -> Iterator[bytes]:
    for task in plan.imports:
        for stream in task.streams:
            stream.rewind()
        for _, lines in task.batches():
            yield from lines.splitlines(keepends=True)


def _take(lines: Iterator[bytes], size: int) -> bytes:
    """Whole lines, until they come to `size` bytes."""
    taken = bytearray()
    while len(taken) < size and (line := next(lines, None)) is not None:
        taken += line
    return bytes(taken)
