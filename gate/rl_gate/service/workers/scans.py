"""The scans of the runs that a worker process read last, brought up to date with only their new bytes.

A run's batches are sorted back into the files that they were pushed from, so that it is judged as those files are.
"""

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from sqlalchemy import Row

from rl_gate.evidence.marks import Mark
from rl_gate.evidence.run import Evidence
from rl_gate.evidence.table import Table
from rl_gate.ingest.building import build_evidence
from rl_gate.ingest.rereading import ReadBytes
from rl_gate.ingest.sources import GrowingTape, Scanned
from rl_gate.ingest.summary import Summary
from rl_gate.service.refusals import Refusal
from rl_gate.service.store.pushes import PUSH_AGAIN, UNFINISHED, Pushes
from rl_gate.service.store.tapes import Batch, Tapes
from rl_gate_tape.errors import InputError
from rl_gate_tape.events import Flaw, RunStart, Tally

_KEPT_RUNS = 16
# Counted in bytes of tape; a scan holds a fraction of that. The run judged last is kept whatever its size.
_KEPT_BYTES = 2 << 30

# How `push` names the batches of a plain file or an import, in every release: the file, and an offset in it.
_PUSHED = re.compile(r"([0-9a-f]{32}-[0-9]+)-[0-9]+")
# Sealed batches say themselves whose they are, and what curl sends is in the order that its user chose.
_ALL_ELSE = ""


class _File:
    """Its batches lie among those of the run's other files."""

    def __init__(self, name: str, read_stored: ReadBytes) -> None:
        self.tape, self._read_stored = GrowingTape(name, self._reread), read_stored
        self._starts: list[int] = []
        self._shifts: list[int] = []  # from each start on, what to add to get the offset on the server
        self._is_mid_line = False

    def feed(self, batches: Iterable[Batch]) -> None:
        # Most batches are small, and a scan is fast only on many lines at once.
        pending = bytearray()
        for _, data, starts_at in batches:
            if self._is_mid_line and not data.startswith((b"\n", b"\r\n")):
                pending += b"\n"
            start = self.tape.size + len(pending)
            if self._shifts[-1:] != [starts_at - start]:
                self._starts.append(start)
                self._shifts.append(starts_at - start)
            pending += data
            self._is_mid_line = not data.endswith(b"\n")
            if len(pending) >= 1 << 22:
                self.tape.feed(bytes(pending))
                pending.clear()
        self.tape.feed(bytes(pending))

    def _reread(self, start: int, end: int) -> bytes:
        shift = self._shifts[bisect_right(self._starts, start) - 1]
        return self._read_stored(start + shift, end + shift)


class StoredRun:
    def __init__(self, name: str, read_stored: ReadBytes) -> None:
        self._name, self._read_stored = name, read_stored
        self._files: dict[str, _File] = {}
        self.size = 0  # on the server

    def feed(self, batches: Iterable[Batch], size: int) -> None:
        for file, own in groupby(batches, lambda batch: _file_of(batch.key)):
            if file not in self._files:
                number = len(self._files) + 1
                name = self._name if number == 1 else f"{self._name} (file {number})"
                self._files[file] = _File(name, self._read_stored)
            self._files[file].feed(own)
        self.size = size

    def scanned(self, left_out: Collection[str], prefer: str | None = None) -> dict[str, Scanned]:
        """By file. An import that has grown is sent whole again, and takes the place of the one that it holds."""
        files = {file: each.tape.scanned() for file, each in self._files.items() if file not in left_out}
        imports = [file for file, each in files.items() if is_import(each)]
        if len(imports) > 1:
            # The sort is stable, so of two with the same samples the later one stays, unless the other has more detail.
            outcomes = {file: _outcomes(files[file].summary.samples) or _means(files[file].summary) for file in imports}
            *smaller, largest = sorted(
                imports,
                key=lambda file: (outcomes[file].total(), file == prefer, *_detail(files[file].summary)),
            )
            for file in smaller:
                if outcomes[file] <= outcomes[largest]:
                    del files[file]
        if len(files) == 1:
            ((file, only),) = files.items()
            sources = [source.model_copy(update={"path": self._name}) for source in only.sources]
            return {file: replace(only, name=self._name, sources=sources)}
        return files


class Snapshot(NamedTuple):
    evidence: Evidence
    state: Row[Any]  # from `Pushes.state`
    scanned_bytes: int


class Scans:
    def __init__(self, tapes: Tapes, pushes: Pushes) -> None:
        self._tapes, self._pushes = tapes, pushes
        self._last_built: dict[object, Evidence] = {}
        self._last_earlier: dict[object, Evidence] = {}
        self._kept: dict[str, tuple[StoredRun, tuple[str, str | None] | None]] = {}

    def up_to_date(self, state: Row[Any]) -> tuple[StoredRun, int]:
        """The scan of the run in this row, as far as its size there, and how many bytes had to be read for it."""
        run, size = state.name, state.size
        # Taken out first, so that a read which fails half-way leaves nothing behind.
        tape, stamp = self._kept.pop(run, (None, None))
        with self._tapes.unchanged(run, state.uid):
            if tape is None or stamp != (state.uid, self._tapes.stamp(run, tape.size)):
                tape = StoredRun(run, partial(self._tapes.piece, run))
            known, stamp = tape.size, (state.uid, self._tapes.stamp(run, size))
            tape.feed(self._tapes.batches(run, known, size), size)
        while self._kept and self._is_full(size):
            del self._kept[next(iter(self._kept))]
        self._kept[run] = tape, stamp
        return tape, size - known

    def snapshot(self, state: Row[Any], success_threshold: float | None) -> Snapshot:
        run, size = state.name, state.size
        tape, scanned_bytes = self.up_to_date(state)
        refused = frozenset(self._pushes.refused(run))
        # Someone who pages through samples asks for the same evidence again and again.
        if (key := (tape, size, refused, success_threshold)) not in self._last_built:
            self._last_built.clear()
            files = list(tape.scanned(refused).values()) or [GrowingTape(run).scanned()]
            try:
                self._last_built[key] = build_evidence(files, success_threshold)
            except InputError as error:
                raise Refusal(422, f"The run {run} cannot be judged: {error}") from None
        evidence = self._last_built[key]
        if state.is_being_pushed:
            said = (
                ("an upload of this run was refused", state.why_refused)
                if state.why_refused
                else (UNFINISHED, PUSH_AGAIN)
            )
            evidence = replace(evidence, flaws=(*evidence.flaws, Mark(0, Flaw("complete", "inconclusive", *said))))
        return Snapshot(evidence, state, scanned_bytes)

    def earlier(self, state: Row[Any], size: int, success_threshold: float | None) -> Evidence:
        """The run when its tape had this size. It is scanned anew, and only the last one is kept."""
        if (key := (state.uid, size, success_threshold)) not in self._last_earlier:
            tape = StoredRun(state.name, partial(self._tapes.piece, state.name))
            tape.feed(self._tapes.batches(state.name, 0, size), size)
            files = list(tape.scanned(self._pushes.refused(state.name)).values()) or [GrowingTape(state.name).scanned()]
            self._last_earlier = {key: build_evidence(files, success_threshold)}
        return self._last_earlier[key]

    def _is_full(self, coming: int) -> bool:
        kept_bytes = sum(tape.size for tape, _ in self._kept.values())
        return len(self._kept) >= _KEPT_RUNS or kept_bytes + coming > _KEPT_BYTES


def is_import(scanned: Scanned) -> bool:
    starts = [mark.event for mark in scanned.summary.marks if isinstance(mark.event, RunStart)]
    return len(starts) == 1 and starts[0].imported_from is not None


def _detail(summary: Summary) -> tuple[int, bool]:
    """How many rows came beside a log, and whether any sample has its text."""
    tables = (summary.samples, summary.examples)
    return summary.examples.size, any("has_prompt" in each or "has_completion" in each for each in tables)


def _file_of(key: str | None) -> str:
    return found[1] if key and (found := _PUSHED.fullmatch(key)) else _ALL_ELSE


def _means(summary: Summary) -> Counter[tuple[object, ...]]:
    """What a log has in the place of samples."""
    steps = (mark.event for mark in summary.marks if isinstance(mark.event, Tally))
    return Counter((each.round, name, repr(mean)) for each in steps for name, mean in (each.means or {}).items())


def _outcomes(samples: Table) -> Counter[tuple[object, ...]]:
    """What stays of each sample as an engine's files grow. Its number does not: workers' episodes are merged."""
    rewards = [repr(each) for each in samples["reward"].astype(np.float64).tolist()]
    return Counter(zip(samples["round"].tolist(), samples["length"].tolist(), rewards, strict=True))
