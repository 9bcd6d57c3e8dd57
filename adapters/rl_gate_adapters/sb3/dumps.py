"""Stable-Baselines3's monitor files, merged into one ungrouped run, and `evaluations.npz` as its evaluations."""

import heapq
import io
import math
import re
import warnings
from collections.abc import Iterator, Sequence
from itertools import count, pairwise
from typing import Any

from rl_gate_adapters.formats.events import damaged, flag, run_start, sample, whole
from rl_gate_adapters.formats.importing import Format, Located, Part, flaw
from rl_gate_adapters.formats.paths import folder_of, is_named_eval, name_of, require_one_run
from rl_gate_adapters.formats.rows import RESTORE
from rl_gate_adapters.formats.whole_files import ZIP_MAGIC, Archive, open_archive
from rl_gate_adapters.logs.plans import Progress, short_of
from rl_gate_adapters.logs.settings import config_beside
from rl_gate_adapters.sb3.monitor_files import Episode, MonitorFile
from rl_gate_tape.errors import DamagedFile
from rl_gate_tape.files.streams import Stream
from rl_gate_tape.text import plural

MAX_EPISODES = 10_000_000

_FIRST_LINE = re.compile(rb'\s*"?#\s*\{[^\n]*t_start')
# One file can serve many environments, each with an episode that never ended.
_LEAST_RECORDED = 0.9
_COPY_ALL = "Copy every worker's monitor file from the run, whole."


class Evaluations:
    def __init__(self, stream: Stream) -> None:
        self.name = stream.name
        self._arrays: dict[str, Any] = {}
        self._damage: DamagedFile | None = None
        try:
            with open_archive(stream) as archive:
                self._arrays = _load(archive)
        except DamagedFile as damage:
            self._damage = damage
        self.has_success = "successes" in self._arrays

    @property
    def span(self) -> int:
        """The training steps between the first evaluation and the last."""
        steps = [step for step in map(whole, self._arrays["timesteps"].tolist()) if step] if self._arrays else []
        return steps[-1] - steps[0] if steps else 0

    def events(self, domain: str | None) -> Iterator[Located]:
        if self._damage:
            yield damaged(self.name, self._damage)
            return
        steps = [whole(step) for step in self._arrays["timesteps"].tolist()]
        rounds = [step for step in steps if step is not None]
        if rounds != steps:
            yield flaw(self.name, None, "timesteps holds something other than step numbers", RESTORE)
            return
        # The count starts again when learn() is called twice, and then cannot name a round.
        if any(later <= earlier for earlier, later in pairwise(rounds)):
            rounds = list(range(1, len(rounds) + 1))
        for row, number in enumerate(rounds):
            columns = {name: array[row].tolist() for name, array in self._arrays.items() if name != "timesteps"}
            for index, reward in enumerate(columns["results"]):
                success = columns["successes"][index] if self.has_success else None
                fields = {
                    "success": success if flag(success) is None else flag(success),
                    "domain": domain,
                    "length": whole(columns["ep_lengths"][index]) if "ep_lengths" in columns else None,
                }
                yield sample(self.name, None, reward, policy_version=number, split="eval", index=index, **fields)


def _load(archive: Archive) -> dict[str, Any]:
    steps, results = _array(archive, "timesteps"), _array(archive, "results")
    if steps is None or results is None:
        raise DamagedFile("the file does not hold timesteps and results as arrays of numbers", RESTORE)
    # Old versions add a last axis of length 1.
    if steps.ndim != 1 or results.shape[:1] != steps.shape or math.prod(results.shape[2:]) != 1 or results.ndim < 2:
        raise DamagedFile("results does not have a row of episodes for each of the timesteps", RESTORE)
    arrays = {"timesteps": steps, "results": results.reshape(results.shape[:2])}
    for name in ("ep_lengths", "successes"):
        # An environment that reports is_success for some episodes only leaves successes that cannot be matched up.
        if (array := _array(archive, name)) is not None and array.size == results.size:
            arrays[name] = array.reshape(results.shape[:2])
    return arrays


def _array(archive: Archive, name: str) -> Any:
    """None unless the array holds plain numbers. `numpy.load` would allocate whatever shape the header declares."""
    import numpy as np
    from numpy.lib import format as npy

    if f"{name}.npy" not in archive.names:
        return None
    file = io.BytesIO(archive.read(f"{name}.npy"))
    try:
        with warnings.catch_warnings(action="ignore"):
            read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
            shape, by_column, kind = read_header(file)
        if kind.kind not in "biuf" or kind.itemsize > 8:
            return None
        array = np.frombuffer(file.read(), kind).reshape(shape, order="F" if by_column else "C")
    except Exception:  # numpy's header parser raises many kinds on bad input.
        raise DamagedFile(f"the array {name} is damaged", RESTORE) from None
    if array.size > MAX_EPISODES:
        raise DamagedFile(f"the array {name} is over the limit of {MAX_EPISODES:,} values", "Leave this file out.")
    return array


def _claims(path: str, head: bytes) -> bool:
    named = name_of(path).endswith(("monitor.csv", "evaluations.npz"))
    return named or bool(_FIRST_LINE.match(head)) or _holds_evaluations(head)


def _holds_evaluations(head: bytes) -> bool:
    return head.startswith(ZIP_MAGIC) and head[30:].startswith(b"timesteps.npy")


def _is_npz(path: str) -> bool:
    return name_of(path).endswith(".npz")


def _training_files(paths: Sequence[str]) -> list[str]:
    """An evaluation environment often has a monitor too, and its episodes would flatter the training's."""
    monitors = [path for path in paths if not _is_npz(path)]
    if len({folder_of(path) for path in monitors}) > 1:
        monitors = [path for path in monitors if not is_named_eval(folder_of(path).rpartition("/")[2])] or monitors
    return [path for path in monitors if not is_named_eval(name_of(path))] or monitors


def _plan(paths: Sequence[str]) -> list[Part]:
    require_one_run(map(folder_of, _training_files(paths)), "monitor files")
    require_one_run(filter(_is_npz, paths), "evaluations")
    return [Part(tuple(paths), _read)]


def _read(streams: Sequence[Stream]) -> Iterator[Located]:
    archives = [stream for stream in streams if _is_npz(stream.path) or _holds_evaluations(stream.head)]
    texts = [stream for stream in streams if stream not in archives]
    training = set(_training_files([stream.path for stream in texts]))
    monitors = [MonitorFile(stream) for stream in texts if stream.path in training]
    evaluations = [Evaluations(stream) for stream in archives]
    successes = [file.has_success for file in monitors] or [file.has_success for file in evaluations]
    yield run_start(streams[0].name, FORMAT.name, has_success=any(successes), engine="stable-baselines3")
    for stream in texts:
        if stream.path not in training:
            remedy = "If it holds training episodes, take the word eval or val out of its name and its folder's."
            yield flaw(stream.name, None, "left out, as the monitor of an evaluation", remedy, status="warn")
    indices, domains = count(), set()
    for row in _in_order(monitors):
        if isinstance(row, Episode):
            fields = {"policy_version": 0, "index": next(indices), "length": row.length, "success": row.success}
            domains.add(row.domain)
            yield sample(row.file, row.line, row.reward, domain=row.domain, **fields)
        else:
            yield row
    yield from _check_workers(monitors)
    if monitors and all(file.intact for file in monitors):
        yield from short_of(config_beside(monitors[0].path), _progress(monitors), "the monitors stop")
    for file in evaluations:
        yield from _check_length(monitors, file)
        # The file names no environment, so it can only be of the monitors' one.
        yield from file.events(next(iter(domains)) if len(domains) == 1 else None)


def _in_order(monitors: Sequence[MonitorFile]) -> Iterator[Episode | Located]:
    known = all(file.t_start is not None for file in monitors)
    starts = {file.name: file.t_start or 0.0 for file in monitors if known}

    def finished_at(row: Episode | Located) -> tuple[int, float]:
        return (row.time[0], starts.get(row.file, 0.0) + row.time[1]) if isinstance(row, Episode) else (0, 0.0)

    return heapq.merge(*(file.episodes() for file in monitors), key=finished_at)


def _check_workers(monitors: Sequence[MonitorFile]) -> Iterator[Located]:
    """The workers of a vector environment are numbered from 0, run at the same time, and step together."""
    ranks = ((re.fullmatch(r"([0-9]{1,9})\.monitor\.csv", name_of(file.path)), file) for file in monitors)
    workers = {int(rank[1]): file for rank, file in ranks if rank}
    expected = 0
    for rank, file in sorted(workers.items()):
        if rank > expected:
            message = f"{expected}.monitor.csv is missing, though there is a file for worker {rank}"
            yield flaw(file.name, None, message, _COPY_ALL, check="complete")
        expected = rank + 1
    intact = [file for _, file in sorted(workers.items()) if file.intact]
    # A second run with fewer workers overwrites the low ranks, and leaves the high ones.
    if stale := [file for file in intact[1:] if _ended_before(file, intact[0].t_start)]:
        message = "this worker had finished before the first one started, so the folder holds two runs"
        remedy = "Remove the earlier run's files, and give each run a folder of its own."
        yield from (flaw(file.name, None, message, remedy, check="complete") for file in stale)
    elif intact and not _ended_before(intact[0], intact[-1].t_start):  # Later stages of a run may take new ranks.
        yield from _check_steps(intact)


def _progress(monitors: Sequence[MonitorFile]) -> Progress:
    """Each attempt of each worker leaves an episode unfinished, and so unrecorded."""
    unfinished = sum(2 * file.longest * (1 + file.restarts) for file in monitors)
    return Progress(sum(file.steps for file in monitors), unfinished)


def _check_length(monitors: Sequence[MonitorFile], evaluations: Evaluations) -> Iterator[Located]:
    """Monitors that were all cut short, or lack their last workers, agree with each other and not with the evals."""
    if not monitors or not all(file.intact for file in monitors):
        return
    recorded, unfinished, *_ = _progress(monitors)
    if recorded + unfinished < _LEAST_RECORDED * evaluations.span:
        message = f"the evaluations span {evaluations.span:,} steps of training, and the monitors hold {recorded:,}"
        remedy = f"{_COPY_ALL} If only some environments had a monitor, leave out this file."
        yield flaw(evaluations.name, None, message, remedy, check="complete", status="inconclusive")


def _ended_before(file: MonitorFile, moment: float | None) -> bool:
    if file.t_start is None or moment is None or file.restarts or not file.count:
        return False
    return file.t_start + file.seconds < moment


def _check_steps(workers: Sequence[MonitorFile]) -> Iterator[Located]:
    most, longest = max((file.steps for file in workers), default=0), max((file.longest for file in workers), default=0)
    fixed_length = all(file.steps == file.count * longest for file in workers)
    for file in workers:
        # Each attempt leaves one episode unrecorded, and where lengths vary, it may be the longest of all.
        behind = (most - file.steps) / max(longest, 1) / (1 + file.restarts)
        if behind > (1 if fixed_length else 2):
            message = f"this worker's episodes have {plural(file.steps, 'step')}, and another's have {most:,}"
            certain = fixed_length or behind > 10
            yield flaw(file.name, None, message, _COPY_ALL, check="complete", status="fail" if certain else "warn")


FORMAT = Format("sb3", _claims, _plan, order=2)
