"""An audit by a function. Each grade goes to the file as it comes, so an interrupted audit can go on.

The function runs in other processes, so one that hangs or crashes loses only that answer.
"""

import multiprocessing
import os
import signal
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from multiprocessing.connection import wait
from pathlib import Path
from typing import BinaryIO, NamedTuple

import msgspec
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from rl_gate.audit import grader_process
from rl_gate.audit.audit_file import Question, header_of, questions_of
from rl_gate.audit.grader_process import Loaded, Reply
from rl_gate.evidence.answers import Answer
from rl_gate.evidence.audit import REFERENCE_CUT, AuditHeader, Grade
from rl_gate.evidence.candidate import Candidate
from rl_gate.ingest.audits import audit_bytes, read_audit
from rl_gate.reports import output_files
from rl_gate.reports.terminal import console
from rl_gate_tape.errors import InputError
from rl_gate_tape.progress import is_watched
from rl_gate_tape.text import plural, printable, shorten, tell

# An async grader keeps its own time limit. This much later, it must have blocked its loop.
_GRACE_SECONDS = 2.0


class Grader(NamedTuple):
    path: str
    name: str
    timeout: float
    concurrency: int


def grader_named(given: str, timeout: float, concurrency: int) -> Grader:
    path, _, name = given.rpartition(":")
    if not (path and name):
        raise InputError("--grader takes FILE:FUNCTION, such as graders.py:is_right.")
    if not Path(path).is_file():
        raise InputError(f"{path}: no such file. --grader takes a Python file and a function in it.")
    return Grader(path, name, timeout, concurrency)


def audit_by_function(judged: Candidate, most: int, grader: Grader, out: str) -> None:
    questions = questions_of(judged, most)
    with closing(_Graders(grader)) as graders:
        header = header_of(judged, most, f"{Path(grader.path).name}:{grader.name}", graders.load())
        grades = _left_by_an_interruption(out, header, questions)
        if grades:
            tell(f"going on from the {plural(len(grades), 'grade')} in {out}. To start afresh, delete it.")
        grades |= {at: each.graded(None, cause) for at, each in enumerate(questions) if (cause := _ungradable(each))}
        if cut := sum("completion" in (each.answer.text_cut or ()) for each in questions):
            tell(f"the grader gets {plural(cut, 'completion')} without the middle, which was cut in recording.")
        output_files.write(out, output_files.AUDIT, audit_bytes(header, grades.values()))
        told: set[str | None] = {None}
        with _appending(out) as file, _progress_bar() as bar:
            task = bar.add_task("", total=len(questions), completed=len(grades))
            for at, reply in graders.grade({at: each.answer for at, each in enumerate(questions) if at not in grades}):
                grades[at] = questions[at].graded(reply.right, reply.error)
                file.write(msgspec.json.encode(grades[at]) + b"\n")
                if reply.error not in told:
                    told.add(reply.error)
                    tell(f"the grader failed on an answer: {shorten(reply.detail, 300)}")
                bar.advance(task)
    output_files.write(out, output_files.AUDIT, audit_bytes(header, [grades[at] for at in sorted(grades)]))


def _ungradable(question: Question) -> str | None:
    if "reference" in (question.answer.text_cut or ()):
        return REFERENCE_CUT
    return "no completion" if question.answer.completion is None else None


def _left_by_an_interruption(out: str, header: AuditHeader, questions: Sequence[Question]) -> dict[int, Grade]:
    """Nothing is kept of an audit that reached its end: what its grader depends on may have been fixed since."""
    try:
        earlier = read_audit(out)
    except InputError:
        return {}
    if earlier.header != header or len(earlier.grades) >= len(questions):
        return {}
    known = {(each.key, each.text_digest): each for each in earlier.grades if each.right is not None}
    return {at: known[name] for at, (key, answer) in enumerate(questions) if (name := (key, answer.digest)) in known}


def _progress_bar() -> Progress:
    columns = (TextColumn("grading"), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
    return Progress(*columns, console=console(stderr=True), transient=True, disable=not is_watched())


@contextmanager
def _appending(out: str) -> Iterator[BinaryIO]:
    try:
        with Path(out).open("ab", buffering=0) as file:
            yield file
    except OSError as error:
        raise InputError(f"{out} cannot be written: {error.strerror}. Run the same command again to go on.") from None
    except KeyboardInterrupt:
        tell(f"interrupted. The grades so far are in {out}: run the same command again to go on.")
        raise


class _Worker:
    def __init__(self, grader: Grader) -> None:
        context = multiprocessing.get_context("spawn")
        self.connection, theirs = context.Pipe()
        self._process = context.Process(
            target=grader_process.serve, args=(theirs, grader.path, grader.name, grader.timeout)
        )
        self._process.start()
        theirs.close()
        self.loaded: Loaded | None = None
        self.deadlines: dict[int, float] = {}

    def stop(self) -> None:
        assert self._process.pid
        with suppress(ProcessLookupError):  # It may not have made its own group yet.
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.kill()
        self._process.join()
        self.connection.close()


class _Graders:
    """A plain grader gets a process for each call at a time. An async one makes all its calls in one."""

    def __init__(self, grader: Grader) -> None:
        self._grader, self._waiting = grader, deque[int]()
        self._answers: Mapping[int, Answer] = {}
        self._workers: list[_Worker] = []
        self._is_async: bool | None = None

    def load(self) -> str:
        """Gives the digest of the grader's code, or raises `InputError`."""
        self._workers.append(first := _Worker(self._grader))
        list(self._receive(first))
        assert first.loaded is not None
        return first.loaded.digest

    def grade(self, answers: Mapping[int, Answer]) -> Iterator[tuple[int, Reply]]:
        """A reply for each answer, as soon as it comes."""
        self._answers, self._waiting = answers, deque(answers)
        while self._waiting or any(each.deadlines for each in self._workers):
            yield from self._poll()

    def close(self) -> None:
        for each in self._workers:
            each.stop()

    def _poll(self) -> Iterator[tuple[int, Reply]]:
        while len(self._workers) < min(1 if self._is_async else self._grader.concurrency, len(self._waiting)):
            self._workers.append(_Worker(self._grader))
        for each in self._workers:
            self._feed(each)
        soonest = min((deadline for each in self._workers for deadline in each.deadlines.values()), default=None)
        pause = None if soonest is None else min(max(soonest - time.monotonic(), 0), 60)
        ready = wait([each.connection for each in self._workers], pause)
        for each in list(self._workers):
            if each.connection in ready:
                yield from self._receive(each)
            elif each.deadlines and min(each.deadlines.values()) <= time.monotonic():
                yield from self._give_up(each, grader_process.timed_out(self._grader.timeout))

    def _feed(self, own: _Worker) -> None:
        room = 0 if own.loaded is None else self._grader.concurrency if self._is_async else 1
        while self._waiting and len(own.deadlines) < room:
            number = self._waiting.popleft()
            own.deadlines[number] = time.monotonic() + self._grader.timeout + _GRACE_SECONDS * bool(self._is_async)
            answer = self._answers[number]
            try:
                own.connection.send((number, (answer.prompt, answer.completion, answer.reference)))
            except OSError:
                return  # It has died, which reading from it shows.

    def _receive(self, own: _Worker) -> Iterator[tuple[int, Reply]]:
        try:
            message = own.connection.recv()
        except (EOFError, OSError):
            message = None
        if own.loaded is None:
            if message is None or message.error:
                cause = printable(message.error) if message else "its process ended"
                raise InputError(
                    f"{self._grader.path}:{self._grader.name} could not be loaded: {cause}. Fix the grader."
                )
            own.loaded, self._is_async = message, message.is_async
        elif message is None:
            yield from self._give_up(own, Reply(None, "crash", "its process ended"))
        else:
            del own.deadlines[message[0]]
            yield message

    def _give_up(self, own: _Worker, reply: Reply) -> Iterator[tuple[int, Reply]]:
        """End the worker. Its oldest call fails with `reply`, and the others are made again."""
        own.stop()
        self._workers.remove(own)
        for number in own.deadlines:
            if number == next(iter(own.deadlines)):
                yield number, reply
            else:
                self._waiting.append(number)
