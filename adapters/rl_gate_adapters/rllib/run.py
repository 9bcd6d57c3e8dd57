"""Follow one RLlib `Algorithm` on its driver. RLlib has no callback for a save, a failure or the end."""

import json
import math
import sys
import warnings
from collections import deque
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ray.rllib.algorithms.impala import IMPALA

from rl_gate_adapters.recording.attempts import Recording, fingerprint, hash_of, intercept, learned_hash
from rl_gate_adapters.recording.outcomes import short_hash
from rl_gate_adapters.recording.versions import NO_SAMPLES, Engine
from rl_gate_adapters.rllib.episodes import Inbox, Row
from rl_gate_tape.privacy import Explained
from rl_gate_tape.recording import endings
from rl_gate_tape.weights.in_memory import Fingerprint, saved_buffers

Method = Callable[..., Any]
Episodes = tuple[list[Row], int]

_STATE = "rl_gate"
_EMPTY_EVAL = (
    "RLlib reported no whole episode in an evaluation, and a run whose last one is empty does not pass. Make it "
    "longer, or let your evaluation function hand the env runners' metrics to algorithm.metrics.aggregate."
)
_CUT_SHORT = (
    "Tune stopped the trial without marking it done, as on Ctrl-C or a pause. Resume it. A trial on another node than "
    "Tune's cannot see that mark: give record_callback rounds="
)

_MEANS = {"loss": "total_loss", "kl": "mean_kl_loss", "entropy": "entropy"}
_MOST_SAVES = 100


class Weights(NamedTuple):
    whole: Fingerprint
    learned_hash: str  # of the parts that act
    by_module: dict[str, str]  # the same, for each module


class Run:
    """An attempt begins with training, so a checkpoint that is only loaded to be used writes nothing."""

    def __init__(self, algorithm: Any, recording: Recording, supported: Engine, *, has_a_plan: bool) -> None:
        self.recording, self._has_a_plan = recording, has_a_plan
        self._algorithm, self._supported = algorithm, supported
        self._training, self._evals = Inbox(algorithm.env_runner_group), Inbox(algorithm.eval_env_runner_group)
        # IMPALA's and APPO's learners go on updating between two iterations.
        self._is_async = isinstance(algorithm, IMPALA)
        self._next_round = self._next_eval = self._version = 0
        self._loaded: int | None = None  # the next round of a restored checkpoint, until training goes on from it
        self._weights: Fingerprint | None = None
        self._by_module: dict[str, str] = {}
        self._saved: Fingerprint | None = None  # the weights in the last save
        self._published: str | None = None  # the hash of the last version, or of a restored checkpoint's
        self._has_seen_samples = self._has_learned = self._is_saving_for_tune = self._stops_on_purpose = False
        self._handled: BaseException | None = None
        self._version_in_parallel: int | None = None
        self._early_evals: list[tuple[Fingerprint, Episodes]] = []
        # Tune calls train(), save() and stop() on the class, so these are the methods that they call in turn.
        intercept(algorithm, "step", self._step)
        intercept(algorithm, "_run_one_training_iteration", self._train)
        intercept(algorithm, "log_result", self._or_fail)
        intercept(algorithm, "evaluate", self._evaluate)
        intercept(algorithm, "save_to_path", self._save_to_path)
        intercept(algorithm, "save_checkpoint", self._save_checkpoint)
        intercept(algorithm, "_report_class_trainable_checkpoint", self._persist)
        intercept(algorithm, "get_state", self._get_state)
        intercept(algorithm, "set_state", self._set_state)
        intercept(algorithm, "cleanup", self._cleanup)
        intercept(algorithm.metrics, "aggregate", self._aggregate)

    def note_restarts(self, indices: list[int], *, is_evaluation: bool) -> None:
        (self._evals if is_evaluation else self._training).note_restarts(indices)

    def stop_early(self, reason: str) -> None:
        self.recording.tape.stop_early(reason)
        self._stops_on_purpose = True

    def _step(self, step: Method) -> Any:
        if self._loaded is not None or not self.recording.is_open:
            self._begin()
        self._stops_on_purpose = False
        before = self._next_round
        if self._algorithm.config.evaluation_parallel_to_training:
            self._version_in_parallel = self._version
        try:
            results = self._or_fail(step)
        finally:
            self._version_in_parallel = None
        if self._next_round == before:
            self._or_fail(self._note_step, has_samples=False)
        return results

    def _note_step(self, *, has_samples: bool) -> None:
        if not (has_samples or self._has_seen_samples):
            raise self._supported.refusal(self._algorithm, NO_SAMPLES)
        self.recording.note_step(has_samples=has_samples)

    def _or_fail(self, method: Method, *args: Any, **kwargs: Any) -> Any:
        """Tune catches a trial's error in another process, and then stops the trial as it stops any other."""
        try:
            return method(*args, **kwargs)
        except BaseException as error:
            if not self._stops_on_purpose:
                # RLlib wraps an environment's error in one with no message.
                self.recording.end(error if str(error) else error.__cause__ or error)
            raise

    def _begin(self) -> None:
        self.recording.end()
        if self._loaded is not None:
            self._next_round, self._loaded = self._loaded, None
        first = _learner_weights(self._algorithm)
        self._version, self._weights, self._by_module = self._next_round, first.whole, first.by_module
        self._has_learned = False
        self._handled = sys.exception()  # Training that begins in an `except` block has not crashed.
        self._training.take()
        self.recording.begin(
            engine="rllib",
            estimator="other",
            has_success=self.recording.success is not None,
            resumed_from=self._version or None,
        )
        if self._is_async and self._version:
            # Its checkpoint may hold later updates than its version had, so it brings that version's hash along.
            if self._published is not None:
                self.recording.publish(
                    self._version, Fingerprint(self._published, first.whole.finite), first.learned_hash
                )
            self.recording.remember(self._version, self._weights)
        else:
            self._publish(first)
        for weights, episodes in self._early_evals:
            if weights == self._weights:
                self._write_eval(self._version, episodes)
        self._early_evals.clear()

    def _train(self, run: Method) -> Any:
        results, context = run()
        measured = _readings(results)
        self._has_seen_samples |= self._training.has_heard
        if measured:
            # No episode need end in an iteration, but the runners report all the same, unless IMPALA is ahead of them.
            self._note_step(has_samples=self._training.has_heard or self._is_async)
        rows, count = self._training.take()
        weights = _learner_weights(self._algorithm)
        skipped = self._has_an_idle_module(results, weights)
        with self.recording.tape.round(self._next_round, policy_version=self._version, samples=count) as current:
            for row in rows:
                current.add_sample(**row)
            current.log(**measured, step_skipped=skipped)  # type: ignore[arg-type]
        self._next_round += 1
        self._has_learned = self._has_learned or bool(measured) or weights.whole != self._weights
        # While a replay buffer fills, no update is due, and so none is missing.
        if self._has_learned:
            self._version, self._weights, self._by_module = self._next_round, weights.whole, weights.by_module
            self._publish(weights)
        return results, context

    def _has_an_idle_module(self, results: Mapping[str, Any], weights: Weights) -> bool:
        """One hash covers all agents, so the others' updates would hide a module that is trained and never changes."""
        same = {name for name, hashed in weights.by_module.items() if hashed == self._by_module.get(name)}
        idle = sorted(same & _trained_modules(results).keys()) if len(weights.by_module) > 1 else []
        if idle:
            warnings.warn(
                f"RLlib trained the module {idle[0]!r}, and its policy did not change, so rl-gate records the step as "
                "skipped. If it is frozen on purpose, leave it out of policies_to_train.",
                stacklevel=2,
            )
        return bool(idle)

    def _publish(self, weights: Weights) -> None:
        # An asynchronous learner's checkpoint may hold later tensors than its version, and is held to those.
        whole = weights.whole._replace(tensors=None) if self._is_async else weights.whole
        self.recording.publish(self._version, whole, weights.learned_hash)
        self._published = weights.whole.weights_hash

    def _aggregate(self, aggregate: Method, stats_dicts: list[Any], *, key: Any = None) -> Any:
        place = (key,) if isinstance(key, str) else tuple(key or ())
        if place[-1:] == ("env_runners",):
            for metrics in stats_dicts:
                (self._evals if place[0] == "evaluation" else self._training).receive(metrics)
        return aggregate(stats_dicts, key=key)

    def _evaluate(self, evaluate: Method, *args: Any, **kwargs: Any) -> Any:
        results = evaluate(*args, **kwargs)
        episodes = self._evals.take()
        if not episodes[1]:
            warnings.warn(_EMPTY_EVAL, stacklevel=2)
        if self._version_in_parallel is not None:
            self._write_eval(self._version_in_parallel, episodes)
        elif self._weights is None:
            self._early_evals.append((_learner_weights(self._algorithm).whole, episodes))
        elif (version := self.recording.version_of(self._weights_now(), "an evaluation")) is not None:
            self._write_eval(version, episodes)
        return results

    def _write_eval(self, version: int, episodes: Episodes) -> None:
        rows, count = episodes
        with (
            self.recording.appending() as tape,
            tape.round(self._next_eval, policy_version=version, split="eval", samples=count) as current,
        ):
            for row in rows:
                current.add_sample(**row)
        self._next_eval += 1

    def _weights_now(self) -> Fingerprint:
        weights = _learner_weights(self._algorithm).whole
        if self._is_async and self._loaded is None and weights.finite:
            self.recording.remember(self._version, weights)
        return weights

    def _save_to_path(self, save: Method, *args: Any, **kwargs: Any) -> Any:
        if self._weights is None:
            return save(*args, **kwargs)
        weights = self._weights_now()
        # An asynchronous learner works off its queue meanwhile, so it soon leaves a save undisturbed.
        for _ in range(_MOST_SAVES if self._is_async else 1):
            before, folder, weights = weights, save(*args, **kwargs), self._weights_now()
            if weights == before:
                break
        self._saved = before
        if self._is_saving_for_tune:
            return folder
        if kwargs.get("state") is not None:
            warnings.warn(f"rl-gate did not record {folder}: state= may hold any weights.", stacklevel=2)
        elif weights != before:
            warnings.warn(f"rl-gate did not record {folder}: the weights changed while it was saved.", stacklevel=2)
        else:
            self._record(folder, weights)
        return folder

    def _record(self, folder: str, weights: Fingerprint) -> None:
        if self._is_async:
            self.recording.run_ahead(weights)
        self.recording.checkpoint(folder, weights)

    def _save_checkpoint(self, save: Method, *args: Any, **kwargs: Any) -> Any:
        """Tune saves to a temporary folder, and the tape should name the one that lasts."""
        if self._algorithm._storage is None:
            return save(*args, **kwargs)
        self._is_saving_for_tune, self._saved = True, None
        try:
            return self._or_fail(save, *args, **kwargs)
        finally:
            self._is_saving_for_tune = False

    def _persist(self, persist: Method, folder: str, *args: Any, **kwargs: Any) -> Any:
        if self._algorithm._storage is None:
            return persist(folder, *args, **kwargs)
        result = self._or_fail(persist, folder, *args, **kwargs)
        if self._weights is not None:
            kept = result.checkpoint
            lasting = kept.path if kept.filesystem.type_name == "local" else folder
            self._record(lasting, self._saved or self._weights_now())
        return result

    def _get_state(self, get: Method, *args: Any, **kwargs: Any) -> Any:
        """RLlib's own count of iterations is one behind in a checkpoint that an evaluation's callback saves."""
        next_round = self._next_round if self._loaded is None else self._loaded
        return get(*args, **kwargs) | {_STATE: {"round": next_round, "eval": self._next_eval, "hash": self._published}}

    def _set_state(self, put: Method, state: Mapping[str, Any]) -> None:
        put(state)
        if "training_iteration" in state:
            own = state.get(_STATE, {"round": state["training_iteration"], "eval": 0})
            # Another run's checkpoint can be of the very iteration that this one has reached.
            is_own = own["round"] == self._next_round and self._weights in (
                None,
                _learner_weights(self._algorithm).whole,
            )
            self._loaded = None if is_own else own["round"]
            self._published = own.get("hash")
            self._next_eval = max(self._next_eval, own["eval"])

    def _cleanup(self, cleanup: Method) -> None:
        # stop() is often called in a `finally` block, or by the handler of a pre-emption signal.
        error = endings.exception_in_flight() or endings.signal_being_handled()
        if error is self._handled:
            error = None
        if (storage := self._algorithm._storage) is not None and not (self._has_a_plan or _is_done(storage)):
            error = error or Explained(_CUT_SHORT)
        try:
            self.recording.end(None if self._stops_on_purpose else error)
        finally:
            cleanup()


def _is_done(storage: Any) -> bool:
    """A trial is not told why it is stopped. But Tune first logs its last result, as done if it met a criterion."""
    try:
        with Path(storage.trial_driver_staging_path, "result.json").open("rb") as results:
            return json.loads(b"".join(deque(results, maxlen=1))).get("done") is True
    except (OSError, ValueError):
        return False


def _learner_weights(algorithm: Any) -> Weights:
    """Hashed where they live. All learners hold the same weights, so the first one's hash stands for them."""
    own: list[Weights] = [result.get() for result in algorithm.learner_group.foreach_learner(_own_weights)]
    return own[0]._replace(whole=own[0].whole._replace(finite=all(each.whole.finite for each in own)))


def _own_weights(learner: Any) -> Weights:
    # Target networks and a league's frozen copies change without being trained.
    modules = {
        name: each.unwrapped() for name, each in learner.module.items() if learner.should_module_be_updated(name)
    }
    whole = fingerprint(
        {
            f"{module_id}.{name}": parameter
            for module_id, module in modules.items()
            for name, parameter in module.named_parameters()
            if parameter.requires_grad
        },
        {
            f"{module_id}.{name}": it
            for module_id, module in modules.items()
            for name, it in saved_buffers(module).items()
        },
    )
    by_module = {
        name: _acting_hash(module, whole) for name, module in modules.items() if any(True for _ in module.parameters())
    }
    return Weights(whole, short_hash(sorted(by_module.items())), by_module)


def _acting_hash(module: Any, whole: Fingerprint) -> str:
    parameters = dict(module.named_parameters())
    for_training = tuple(f"{name}." for name in getattr(module, "get_non_inference_attributes", list)())
    left_out = {name for name in parameters if name.startswith(for_training)}
    return learned_hash(parameters, whole, left_out) or hash_of(parameters)[0]


def _trained_modules(results: Mapping[str, Any]) -> dict[str, Mapping[str, Any]]:
    # RLlib reports NaN for whatever it did not measure this time, which is not a NaN loss.
    return {
        name: module
        for name, module in results.get("learners", {}).items()
        if name != "__all_modules__" and isinstance(module, Mapping) and module.get("num_module_steps_trained", 0) > 0
    }


def _readings(results: Mapping[str, Any]) -> dict[str, float]:
    """Arguments of `Round.log`, over the modules that were trained in this iteration."""
    modules = _trained_modules(results).values()
    found = {}
    for name, key in _MEANS.items():
        if given := [float(module[key]) for module in modules if key in module]:
            found[name] = sum(given) / len(given)
    for name, prefix, suffix in (("lr", "", "_learning_rate"), ("grad_norm", "gradients_", "_global_norm")):
        if given := [value for module in modules for value in _by_optimizer(module, prefix, suffix)]:
            found[name] = math.nan if any(map(math.isnan, given)) else max(given)
    return found


def _by_optimizer(module: Mapping[str, Any], prefix: str, suffix: str) -> list[float]:
    keys = [key for key in module if key.startswith(prefix) and key.endswith(suffix)]
    # SAC's critics go on learning when its actor does not.
    own = f"{prefix}policy{suffix}"
    return [float(module[key]) for key in ([own] if own in keys else keys)]
