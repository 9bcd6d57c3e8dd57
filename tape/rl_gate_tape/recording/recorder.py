"""The Recorder: writes one attempt of one island to a sealed tape."""

import functools
import os
import secrets
import sys
import threading
import time
from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from itertools import accumulate
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any, ParamSpec, Self, get_args

import msgspec

from rl_gate_tape import privacy
from rl_gate_tape.client import Client, check_run_name
from rl_gate_tape.decoding import BadLine, to_event
from rl_gate_tape.errors import InputError
from rl_gate_tape.events import (
    FORMAT,
    Checkpoint,
    Estimator,
    Event,
    Publication,
    RoundEnd,
    RunEnd,
    RunStart,
    Sample,
    Sampling,
    Split,
)
from rl_gate_tape.framing import MAX_FRAMED_BYTES
from rl_gate_tape.recording import answers, endings, values
from rl_gate_tape.recording.appender import NO_ISLAND, Appender
from rl_gate_tape.recording.rounds import Round
from rl_gate_tape.text import encodable
from rl_gate_tape.weights.checkpoints import FILE_RULES, checkpoint_digest, file_sha256, folder_of_only
from rl_gate_tape.weights.in_memory import Fingerprint, sample_state
from rl_gate_tape.weights.published import PublishedTensors
from rl_gate_tape.weights.state_dicts import hash_learned, hash_weights

if TYPE_CHECKING:
    from rl_gate_tape.recording.uploader import Uploader

_BYTES_WORTH_A_COMMIT = 1 << 20
_SAMPLES_AT_ONCE = 256
# Leaves room, within what one void can cover, for several writers that die in a row.
MAX_BATCH_BYTES = MAX_FRAMED_BYTES // 8
# One write takes at most 1,024 on Linux and macOS.
_MAX_PIECES = 1000

_Arguments = ParamSpec("_Arguments")


def _recording_a_refusal(begin: Callable[_Arguments, None]) -> Callable[_Arguments, None]:
    """Around the whole call, as a misspelt keyword is refused before the function runs."""

    @functools.wraps(begin)
    def begin_or_record(*arguments: _Arguments.args, **options: _Arguments.kwargs) -> None:
        try:
            begin(*arguments, **options)
        except Exception as error:
            record_refusal(arguments[1] if len(arguments) > 1 else options.get("path"), error, options)
            raise

    return begin_or_record


class Recorder:
    """Opens `path` and starts an attempt. Use it as a context manager, or call `close`.

    The keyword arguments are the fields of `rl_run_start`. `run_id` defaults to the existing tape's, or else to
    the file's name. A failed write raises `OSError`, and so does one to a tape that was moved, replaced or deleted.

    `text=True` also keeps the prompts, completions and references that it is given, and a number from 0 to 1 keeps
    those of that share of the groups.

    With `server`, the tape is also uploaded in the background; `token` defaults to RL_GATE_TOKEN. An outage never
    stops training: `close` waits a minute at most, and logs what is left for `rl-gate push`.
    """

    @_recording_a_refusal
    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        run_id: str | None = None,
        engine: str | None = None,
        attempt_id: str | int | None = None,
        resumed_from: int | None = None,
        island_id: int | None = None,
        islands: int | None = None,
        group_size: int | None = None,
        has_success: bool = True,
        rounds: int | None = None,
        estimator: Estimator | None = None,
        sampling: Sampling | None = None,
        reward_range: tuple[float, float] | None = None,
        text: bool | float = False,
        server: str | None = None,
        token: str | None = None,
    ) -> None:
        self._text_share = answers.text_share(text)
        start = _checked_start(
            run_id=run_id,
            engine=engine,
            attempt_id=attempt_id,
            resumed_from=resumed_from,
            island_id=island_id,
            islands=islands,
            group_size=group_size,
            has_success=has_success,
            rounds=rounds,
            estimator=estimator,
            sampling=sampling,
            reward_range=reward_range and [values.plain(bound) for bound in reward_range],
            text_share=self._text_share or None,
        )
        self._path = Path(path)
        self._island = start.island_id
        self._version = start.resumed_from
        self._sampled_since: int | None = None  # the newest version trained on since the last publication
        self._stop_reason: str | None = None
        self._has_a_plan = start.rounds is not None
        # An exception that was being handled when the run began, or when it was stopped on purpose, is no crash.
        self._handled = sys.exception()
        self._crashes: dict[Split, BaseException] = {}  # that left a round, if none of its split has ended since
        self._tensors = PublishedTensors()
        self._latest_rounds: dict[Split, Round] = {}
        self._queued: list[Sample] = []
        self._pending = PendingLines()
        self._encoder = msgspec.json.Encoder()
        self._mutex = threading.RLock()
        self._process = os.getpid()
        self._closed = False
        self._uploader: Uploader | None = None
        client = None if server is None else Client(server, token)
        self._appender = Appender(self._path, self._island)
        try:
            run_id = self._begin(start, is_uploaded=client is not None)
            if client is not None:
                from rl_gate_tape.recording import uploader

                self._uploader = uploader.Uploader(client, run_id, self._path, self._island)
        except BaseException:
            self._appender.close()
            raise

    def publish(
        self,
        policy_version: int,
        weights_hash: str | None = None,
        *,
        weights: Mapping[str, Any] | Fingerprint | None = None,
        sampled: bool = False,
        finite: bool | None = None,
        frozen: Mapping[str, Any] | None = None,
        _learned_hash: str | None = None,
        _needs_statistics: bool | None = None,
    ) -> None:
        """Record the weights of a version: a state dict to hash, what `gather_shards` gave, or a hash of your own.

        With a hash of your own, nothing shows that a checkpoint holds these weights.
        `sampled=True` copies only a sample of each tensor from its device, which is faster for a large model.
        `frozen` are the weights that a LoRA is trained on top of. Give them once, and a merge is held to that base.
        """
        if (weights is None) == (weights_hash is None) or not isinstance(weights_hash, str | None):
            raise InputError("publish takes either a hash, as a string, or weights=")
        if weights is not None and not isinstance(weights, Fingerprint):
            whole = hash_weights(weights, sampled=sampled)
            _learned_hash, weights = hash_learned(weights, sampled=sampled), Fingerprint(*whole, sample_state(weights))
        weights_hash, finite, tensors, of_base = weights or (weights_hash, finite, None, {})
        self._version = values.to_whole(policy_version, "policy_version")
        moved, kept = self._tensors.publish(self._version, tensors or {}), self._tensors.kept_in_16_bits()
        base = self._tensors.freeze(sample_state(frozen or {}) or of_base)
        self._sampled_since = None
        finite = None if finite is None else bool(finite)
        hashes = (_learned_hash, moved, base, kept, *self._tensors.by_size(), self._tensors.zeroed())
        needs = _needs_statistics or None  # False would only lengthen the tape.
        self._write(Publication(self._version, weights_hash, finite, *hashes, needs, island_id=self._island))

    def round(
        self, number: int, *, policy_version: int | None = None, split: Split = "train", samples: int | None = None
    ) -> Round:
        """Begin a round. `samples` is the engine's own count, which the judge holds the round to."""
        if split not in get_args(Split):
            raise InputError(f"split must be 'train' or 'eval', not {split!r}")
        number = values.to_whole(number, "the round's number")
        current = self._latest_rounds[split] = Round(
            self._queue,
            self._end_round,
            island=self._island,
            number=number,
            policy_version=number if policy_version is None else values.to_whole(policy_version, "policy_version"),
            split=split,
            samples=None if samples is None else values.to_whole(samples, "samples"),
            text_share=self._text_share,
            crashed=functools.partial(self._crashes.__setitem__, split),
            previous=self._latest_rounds.get(split),
        )
        return current

    def checkpoint(
        self,
        path: str | os.PathLike[str],
        *,
        policy_version: int | None = None,
        _beside: Path | None = None,
        _has_statistics: bool | None = None,
    ) -> str:
        """Record a saved file or folder, and return its digest.

        Its version defaults to the last published one. If you have trained since then, it is the next one.
        """
        from rl_gate_tape.weights.saved import SavedFiles

        trained_up_to = None if self._sampled_since is None else self._sampled_since + 1
        if policy_version is not None:
            version: int | None = values.to_whole(policy_version, "policy_version")
        else:
            version = self._version
            if version is not None and trained_up_to is not None:
                version = max(version, trained_up_to)
        if version is None:
            raise InputError("this attempt has published no version; call publish first, or give policy_version=")
        saved = SavedFiles(Path(path), self._tensors.sizes())
        files = saved.hashes | ({encodable(_beside.name): file_sha256(_beside)} if _beside else {})
        # Without this, the judge would take the label for a default that had fallen behind, and move it.
        pinned = (trained_up_to is not None and version == self._version and version < trained_up_to) or None
        place = folder_of_only(Path(path), _beside) if _beside else Path(path)
        saved_to = encodable(str(place)) if place else None
        record = Checkpoint(version, files, saved_to, FILE_RULES, pinned, island_id=self._island)
        record.has_statistics, record.is_whole_model = _has_statistics or None, saved.is_whole_model or None
        is_the_last = version == self._tensors.version and bool(pinned or trained_up_to is None)
        self._tensors.compare(saved, record, is_the_last=is_the_last)
        self._write(record)
        return checkpoint_digest(files)

    def stop_early(self, reason: str) -> None:
        """Say why the run ends before its planned `rounds`, on purpose."""
        self._stop_reason = values.to_error(reason)
        self._handled = sys.exception() or self._handled
        self._crashes.clear()

    def close(self, error: BaseException | None = None) -> None:
        """End the attempt: as completed, or as failed or interrupted by `error`.

        `error` defaults to the exception that is being raised, as in a `finally` block, or to one that left the last
        round and was caught. If that is how the run stops on purpose, call `stop_early` first.
        """
        self._end(self._cause_at_hand() if error is None else error)

    def _cause_at_hand(self) -> BaseException | None:
        error = endings.exception_in_flight()
        if error is None or error is self._handled:
            return None if self._stop_reason else endings.signal_being_handled()
        # If a clean exit came too early, the plan shows that.
        return None if self._has_a_plan and endings.is_clean_exit(error) else error

    def _end(self, error: BaseException | None) -> None:
        with self._mutex:
            # A forked child inherits this object, but the attempt is its parent's.
            if self._closed or self._process != os.getpid():
                return
            error = error or next(iter(self._crashes.values()), None)
            # The message may quote any answer, so it is kept only where all of them are.
            message = values.to_error(error) if error is not None and self._text_share == 1 else None
            status, kind = endings.status_of(error), privacy.kind_of(error)
            try:
                if error is None and (last_eval := self._latest_rounds.get("eval")):
                    last_eval.end_if_empty()
                self._write(RunEnd(status, message, self._stop_reason, _now(), kind, island_id=self._island))
            finally:
                self._let_go()

    def _let_go(self) -> None:
        """Let go of the tape. With no end written, it is as a killed writer leaves it."""
        with self._mutex:
            self._closed, self._handled = True, None
            self._appender.close()
            if self._uploader:
                self._uploader.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        try:
            self._end(error)
        except OSError as write_error:
            if error is None:
                raise
            error.add_note(f"rl-gate could not record the run's end: {write_error}")

    def _begin(self, start: RunStart, *, is_uploaded: bool) -> str:
        with self._appender.locked():
            first = self._appender.first_start()
            owner = first and first.run_id
            if owner is not None and start.run_id not in (None, owner):
                raise InputError(
                    f"{self._path} is the tape of run {owner!r}, not {start.run_id!r}. Record each run to its own file."
                )
            if first is None:
                start.tape_id, start.default_run_id = secrets.token_hex(8), not start.run_id or None
            else:
                start.tape_id, start.default_run_id = first.tape_id, first.default_run_id
            start.run_id = owner or start.run_id or self._path.stem
            if is_uploaded:
                check_run_name(start.run_id, "Give the Recorder another run_id=.")
            self._appender.append(self._encoder.encode_lines([start]))
        self._appender.sync()
        return start.run_id

    def _queue(self, samples: Sequence[Sample]) -> None:
        """Samples are encoded many at a time, to share the cost of the lock and the encoder call."""
        if self._closed:
            raise self._closed_error()
        self._queued += samples
        # The samples of one call share their version and split.
        version = samples[0].policy_version
        if (self._sampled_since is None or version > self._sampled_since) and samples[0].split == "train":
            self._sampled_since = version
        if len(self._queued) >= _SAMPLES_AT_ONCE:
            # The samples are kept, so a caller who saw the error and tried again would record them twice.
            # If the fault lasts, the round's end raises it.
            with self._mutex, suppress(OSError):
                self._flush([], _BYTES_WORTH_A_COMMIT)

    def _end_round(self, end: RoundEnd) -> None:
        self._write(end)
        if end.samples:
            self._crashes.pop(end.split, None)

    def _write(self, event: Event) -> None:
        """Make the event durable, after every sample that came before it."""
        with self._mutex:
            self._flush([event], 1)
            self._appender.sync()

    def _flush(self, events: Sequence[Event], least_bytes: int) -> None:
        if self._closed:
            raise self._closed_error()
        last_lines = self._encoder.encode_lines(events)
        samples = self._queued[:]
        del self._queued[: len(samples)]  # Another thread may have queued more since.
        fit = [self._pending.add(lines) for lines in (self._encoder.encode_lines(samples), last_lines)]
        while self._pending.size >= least_bytes:
            self._commit(self._pending.next_batch())
        if not all(fit):
            raise InputError(f"an event is over the Recorder's limit of {MAX_BATCH_BYTES >> 20} MiB; shorten it")

    def _closed_error(self) -> InputError:
        return InputError(f"the Recorder of {self._path} is closed")

    def _commit(self, batch: list[bytes]) -> None:
        if self._process != os.getpid():
            raise InputError("a Recorder cannot be used after a fork; give each process its own island")
        before = self._appender.commits
        try:
            with self._appender.locked():
                self._appender.append(*batch)
        finally:
            # What a failed write did not commit stays, and goes out with the next one.
            if self._appender.commits > before:
                self._pending.drop(batch)
                if self._uploader:
                    self._uploader.notify()


def record_refusal(path: Any, error: BaseException, options: Mapping[str, Any]) -> None:
    """Add a launch that failed before it began to its run's tape, which would otherwise pass on the launch before.

    `options` are the Recorder's, as the launch gave them. Nothing is raised, as `error` is what the user must see.
    """
    with suppress(InputError, OSError, TypeError, msgspec.DecodeError):
        tape, given = Path(path), options.get("island_id")
        island = int(given) if isinstance(given, int) and 0 <= given < NO_ISLAND else 0
        if not tape.is_file():
            return
        with closing(Appender(tape, island)) as appender, appender.locked():
            first = appender.first_start()
            if first is None or options.get("run_id") not in (None, first.run_id) or not appender.has_ended_well():
                return
            same_run = {name: getattr(first, name) for name in ("run_id", "islands", "tape_id", "default_run_id")}
            start = RunStart(sealed=True, format=FORMAT, time_unix=_now(), island_id=island, **same_run)
            cause = f"the launch was refused with {type(error).__name__}"
            for event in (start, RunEnd("failed", None, None, _now(), cause, island_id=island)):
                appender.append(msgspec.json.encode(event) + b"\n")
            appender.sync()
        if options.get("server") and first.run_id:
            from rl_gate_tape.recording.uploader import Uploader

            Uploader(Client(options["server"], options.get("token")), first.run_id, tape, island).close()


def _checked_start(**header: Any) -> RunStart:
    fields = {name: values.plain(value) for name, value in header.items()}
    try:
        start = to_event(fields | {"sealed": True, "format": FORMAT, "time_unix": _now()}, RunStart)
    except BadLine as error:
        raise InputError(f"Recorder: {error.args[0]}") from None
    if header["island_id"] is not None and start.islands is None:
        raise InputError("island_id= needs islands=, so that the judge can tell when an island is missing")
    return start


def _now() -> float:
    return round(time.time(), 3)


class PendingLines:
    """Keeps lines in the pieces that they came in: with text, copying them costs more than encoding them."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []

    @property
    def size(self) -> int:
        return sum(map(len, self._pieces))

    def add(self, lines: bytes) -> bool:
        """False if a line is longer than a batch can be. The others are kept."""
        pieces = lines.splitlines(keepends=True) if len(lines) > MAX_BATCH_BYTES else [lines]
        self._pieces += [piece for piece in pieces if 0 < len(piece) <= MAX_BATCH_BYTES]
        return max(map(len, pieces)) <= MAX_BATCH_BYTES

    def next_batch(self) -> list[bytes]:
        """Its pieces stay until they are dropped."""
        sizes = list(accumulate(map(len, self._pieces[:_MAX_PIECES])))
        return self._pieces[: bisect_right(sizes, MAX_BATCH_BYTES)]

    def drop(self, batch: list[bytes]) -> None:
        del self._pieces[: len(batch)]
