"""The base of every recorder: the options that all take, a launch that fails, and the attempts of one run."""

import atexit
import functools
import os
import sys
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypedDict

from rl_gate_adapters.domains import DomainOption, DomainReader
from rl_gate_adapters.recording.outcomes import Success, checked_success
from rl_gate_tape import InputError, Recorder
from rl_gate_tape.events import Estimator, Sampling
from rl_gate_tape.privacy import Explained
from rl_gate_tape.recording import endings
from rl_gate_tape.recording.answers import text_share
from rl_gate_tape.recording.recorder import record_refusal
from rl_gate_tape.weights.in_memory import Fingerprint, sample_state
from rl_gate_tape.weights.published import PublishedTensors
from rl_gate_tape.weights.state_dicts import hash_learned, hash_weights

# Above this many values, hashing all of them would take a good part of a training step.
_FULL_HASH_VALUES = 50_000_000


class Options(TypedDict, total=False):
    """What every adapter takes. All but `success` and `domain` are arguments of the Recorder."""

    success: Success
    domain: DomainOption
    text: bool | float
    run_id: str | None
    server: str | None
    token: str | None
    engine: str | None
    attempt_id: str | int | None
    resumed_from: int | None
    island_id: int | None
    islands: int | None
    group_size: int | None
    has_success: bool
    rounds: int | None
    estimator: Estimator | None
    sampling: Sampling | None
    reward_range: tuple[float, float] | None


def hash_of(weights: Mapping[str, Any]) -> tuple[str, bool]:
    """With whether they are finite."""
    values = sum(tensor.numel() for tensor in weights.values() if hasattr(tensor, "numel"))
    return hash_weights(weights, sampled=values > _FULL_HASH_VALUES)


def fingerprint(weights: Mapping[str, Any], buffers: Mapping[str, Any] = {}) -> Fingerprint:
    """A save must hold the buffers too, but they can move without training, so they do not tell versions apart."""
    return Fingerprint(*hash_of(weights), sample_state({**weights, **buffers}, buffers))


def learned_hash(weights: Mapping[str, Any], whole: Fingerprint, left_out: Collection[str] = ()) -> str | None:
    """Without critics, statistics and `left_out`, any of which can move while the policy learns nothing."""
    return hash_learned(weights, sampled=whole.weights_hash.startswith("sampled"), buffers=left_out)


def intercept(owner: Any, name: str, around: Callable[..., Any]) -> None:
    """From now on, one object's method calls `around(method, ...)`. For what an engine has no callback for."""
    method = getattr(owner, name)
    setattr(owner, name, functools.update_wrapper(functools.partial(around, method), method))


@contextmanager
def launching(path: str | os.PathLike[str], options: Mapping[str, Any]) -> Iterator[None]:
    """Around whatever may refuse a launch before its attempt has begun."""
    try:
        yield
    except Exception as error:
        record_refusal(path, error, options)
        raise


class Recording:
    """`options` are the user's `Options`. `unfinished` is the error of an attempt left open."""

    def __init__(self, path: str | os.PathLike[str], options: Mapping[str, Any], unfinished: str) -> None:
        # Now, and not when training begins, which can be many minutes later.
        with launching(path, options):
            if unknown := sorted(set(options) - set(Options.__annotations__)):
                raise InputError(
                    f"there is no option {unknown[0]!r}. The options are: {', '.join(Options.__annotations__)}"
                )
            self.success = checked_success(options.get("success"))
            self.domains = DomainReader(options.get("domain"))
            self.keeps_text = text_share(options.get("text", False)) > 0
        self.path = Path(path).absolute()
        self.needs_statistics = False  # by which a wrapper scales the policy's observations
        self.before_failure: Callable[[], object] = lambda: None
        self._options = {name: value for name, value in options.items() if name not in ("success", "domain")}
        self._unfinished, self._has_warned = unfinished, False
        self._key = (self.path, options.get("island_id"))
        self._header: dict[str, Any] = {}
        self._tape: Recorder | None = None
        self._failure: BaseException | None = None
        self._versions: dict[str, int] = {}
        self._published: int | None = None
        self._tensors = PublishedTensors()

    @property
    def is_open(self) -> bool:
        return self._tape is not None

    @property
    def tape(self) -> Recorder:
        if self._tape is None:
            raise InputError(f"the recording of {self.path} has ended; start a new one to record more training")
        return self._tape

    def announce(self) -> None:
        """Call it at launch: a job that is killed before it trains must not leave the tape of the run before it."""
        if self.path.exists():
            Recorder(self.path, **self._options)._let_go()

    def begin(self, **header: Any) -> None:
        # Left open, an earlier attempt would write its end in the middle of this one.
        if self._key in _OPEN:
            _OPEN[self._key].abandon(None)
        self._header = header | self._options
        self._tape = Recorder(self.path, **self._header)
        self._tensors = self._tape._tensors
        self._failure, self._published, self._versions = None, None, {}
        _OPEN[self._key] = self
        # Handlers run last in, first out, and this one needs whatever the Recorder has registered.
        atexit.register(self._at_exit)

    def publish(self, version: int, weights: Fingerprint, learned_hash: str | None = None) -> None:
        if version != self._published:
            self.tape.publish(
                version, weights=weights, _learned_hash=learned_hash, _needs_statistics=self.needs_statistics
            )
            self._published = version
            self.remember(version, weights)

    def run_ahead(self, weights: Fingerprint) -> None:
        """For a learner that goes on after a version is published: the next save must hold these weights."""
        self._tensors.run_ahead(weights.tensors or {})

    def note_step(self, *, has_samples: bool) -> None:
        """Call it after each optimizer step: an adapter that misses the samples must not stay silent until the end."""
        if not (has_samples or self._has_warned):
            self._has_warned = True
            warnings.warn(
                f"rl-gate saw an optimizer step go by with no samples, so {self.path} will not pass. This trainer does "
                "not score its samples where the adapter looks. Use the adapter for it, or rl_gate_tape.Recorder.",
                stacklevel=2,
            )

    def has_published(self, weights: Fingerprint) -> bool:
        return weights.weights_hash in self._versions

    def remember(self, version: int, weights: Fingerprint) -> None:
        self._versions[weights.weights_hash] = version

    def version_of(self, weights: Fingerprint, subject: str) -> int | None:
        """The newest version with these weights. Weights that training never produced get no version's credit."""
        version = self._versions.get(weights.weights_hash)
        if version is None:
            warnings.warn(
                f"rl-gate did not record {subject}: the model's weights are not those of any version on {self.path}. "
                "They were changed outside training.",
                stacklevel=2,
            )
        return version

    def checkpoint(
        self,
        path: str | os.PathLike[str],
        weights: Fingerprint,
        *,
        beside: Path | None = None,
        has_statistics: bool = False,
    ) -> int | None:
        """With a file `beside` it, the record is of a folder that holds just those two."""
        version = self.version_of(weights, f"the checkpoint {path}")
        if version is not None:
            # As they are now: merging a LoRA for the sampler and taking it out again can round them.
            self._tensors.frozen = weights.frozen
            with self.appending() as tape:
                try:
                    tape.checkpoint(path, policy_version=version, _beside=beside, _has_statistics=has_statistics)
                except InputError as error:
                    # The judge refuses a checkpoint that is not on the tape, so training can go on.
                    warnings.warn(f"rl-gate did not record a checkpoint: {error}", stacklevel=2)
        return version

    @contextmanager
    def appending(self) -> Iterator[Recorder]:
        """The open attempt, or else a short one for a later eval or export, which ends as training did."""
        if self._tape is not None:
            yield self._tape
            return
        header = {name: value for name, value in self._header.items() if name != "resumed_from"}
        with Recorder(self.path, **header) as tape:
            tape._tensors = self._tensors  # A save after training is held to all of the last version's tensors too.
            yield tape
            tape.close(self._failure)

    def end(self, error: BaseException | None = None) -> None:
        if self._tape is None:
            return
        try:
            if error is not None:
                self.before_failure()
        finally:
            tape, self._tape, self._failure = self._tape, None, error
            del _OPEN[self._key]
            atexit.unregister(self._at_exit)
            tape.__exit__(None, error, None)

    def abandon(self, error: BaseException | None) -> None:
        self.end(error or Explained(self._unfinished))

    def _at_exit(self) -> None:
        self.abandon(getattr(sys, "last_value", None))


_OPEN: dict[tuple[Path, int | None], Recording] = {}


def refuse_secrets(options: Mapping[str, Any], exposure: str, remedy: str = "Set RL_GATE_TOKEN instead.") -> None:
    """For an engine that saves or prints its settings. `exposure` says where they end up."""
    if options.get("token") is not None or "@" in str(options.get("server") or ""):
        raise InputError(f"{exposure}, so no token may be in it, and no password. {remedy}")


def fail_at_exit_if_unrecorded(
    path: Path, options: Mapping[str, Any], cause: Callable[[], BaseException | None] = endings.exception_in_flight
) -> None:
    """For a process that may not be meant to train: only if it ends with a `cause` is it a launch that failed."""
    size = _size_of(path)

    def at_exit() -> None:
        if (error := cause()) is not None and _size_of(path) == size:
            record_refusal(path, error, options)

    if size:
        atexit.register(at_exit)


def _size_of(path: Path) -> int:
    return path.stat().st_size if path.is_file() else 0
