"""Record slime or Miles through their logging hooks, which run in the rollout manager's process.

    --custom-rollout-log-function-path rl_gate_adapters.slime.log_rollout
    --custom-eval-rollout-log-function-path rl_gate_adapters.slime.log_eval_rollout

Settings come from an `rl_gate` mapping in the YAML file of `--custom-config-path`: `path`, `success`, and any
argument of the Recorder. A round is a rollout, and its policy version is the number of rollouts trained on before it.
"""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from rl_gate_adapters._outcomes import checked_success, short_hash, succeeded, to_score
from rl_gate_adapters._recording import Recording
from rl_gate_adapters.formats.slime_samples import status_of
from rl_gate_tape import InputError, Round, Unscored, values

__all__ = ["log_eval_rollout", "log_rollout"]

_GROUP_ESTIMATORS = {"grpo", "gspo", "cispo", "reinforce_plus_plus_baseline"}


def log_rollout(rollout_id: int, args: Any, samples: list[Any], extra_metrics: Any, rollout_time: float) -> bool:
    """For `--custom-rollout-log-function-path`. Returns False, so that the engine's own logging goes on."""
    _run_of(args, rollout_id).add_rollout(rollout_id, list(_flatten(samples)))
    return False


def log_eval_rollout(rollout_id: int, args: Any, data: Mapping[str, Any], extra_metrics: Any) -> bool:
    """For `--custom-eval-rollout-log-function-path`. Returns False, so that the engine's own logging goes on."""
    _run_of(args, rollout_id).add_eval(rollout_id, data)
    return False


class _Run:
    def __init__(self, args: Any, path: Path, settings: dict[str, Any], first_rollout: int) -> None:
        self.args = args
        self._success = checked_success(settings.pop("success", None))
        self._has_rolled_out = False
        self._awaits_first_eval = first_rollout == 0 and not getattr(args, "skip_eval_before_train", False)
        self._recording = Recording(path, settings, "the job ended before its last rollout")
        self._recording.begin(
            engine="slime",
            resumed_from=first_rollout or None,
            rounds=args.num_rollout,
            has_success=self._success is not None,
            estimator="group" if getattr(args, "advantage_estimator", None) in _GROUP_ESTIMATORS else "other",
            sampling="filtered" if getattr(args, "dynamic_sampling_filter_path", None) else None,
        )

    def add_rollout(self, rollout_id: int, samples: list[Any]) -> None:
        self._has_rolled_out = True
        groups = defaultdict(list)
        for position, sample in enumerate(samples):
            known = sample.group_index is not None
            groups[sample.group_index if known else position // self.args.n_samples_per_prompt].append(sample)
        with self._recording.tape.round(rollout_id, samples=len(samples)) as current:
            for number, group in enumerate(groups.values()):
                for sample in group:
                    self._add(current, number, sample, _reward_of(sample, self.args.reward_key))
        # No hook runs after the last update, and Ray kills this process without running exit handlers.
        if self.args.num_rollout is not None and rollout_id >= self.args.num_rollout - 1:
            self._recording.end()
        for group in groups.values():
            _mask_unscored(group)

    def add_eval(self, rollout_id: int, data: Mapping[str, Any]) -> None:
        # The eval before training has the same id as one after the first update, and can be logged late.
        before_training = not self._has_rolled_out or (self._awaits_first_eval and rollout_id == 0)
        self._awaits_first_eval = False
        version = rollout_id if before_training else rollout_id + 1
        groups: dict[tuple[str, Any], int] = {}
        with self._recording.appending() as tape, tape.round(version, split="eval") as current:
            for name, results in data.items():
                rewards = results["rewards"]
                samples = list(_flatten(results.get("samples") or []))
                for position, reward in enumerate(rewards):
                    if len(samples) == len(rewards):
                        group = groups.setdefault((name, _task_of(samples[position])), len(groups))
                        self._add(current, group, samples[position], reward)
                    else:
                        task = f"{name}/{position // self.args.n_samples_per_eval_prompt}"
                        score = to_score(reward, "the reward function")
                        group, success = (
                            groups.setdefault((name, task), len(groups)),
                            succeeded(self._success, score, {}),
                        )
                        current.add_sample(score, group_index=group, task_id=task, success=success)
        if self.args.num_rollout == 0:
            self._recording.end()
        for results in data.values():
            if any(isinstance(reward, Unscored) for reward in results["rewards"]):
                stand_in = _mean_of_scored(results["rewards"])
                results["rewards"] = [stand_in if isinstance(each, Unscored) else each for each in results["rewards"]]
                _mask_unscored(list(_flatten(results.get("samples") or [])))

    def _add(self, current: Round, group: int, sample: Any, reward: Any) -> None:
        state = getattr(sample.status, "value", sample.status)
        status, score = status_of(state, reward), to_score(reward, "the reward function")
        details = sample.reward if isinstance(sample.reward, Mapping) else {}
        # Text such as the predicted answer is no reward part, and as a null one it would look like a dead grader.
        parts = {name: part for name, value in details.items() if (part := values.to_part(value)) is not None}
        current.add_sample(
            score,
            group_index=group,
            task_id=_task_of(sample),
            success=succeeded(self._success, score, details),
            status=status,
            error=f"the engine marked the sample {state}" if status != "ok" else None,
            parts=parts or None,
            trained=not sample.remove_sample,
            length=sample.response_length,
            truncated=state == "truncated",
            completion_hash=short_hash(sample.response) if sample.response else None,
        )


_RUNS: dict[Path, _Run] = {}


def _run_of(args: Any, rollout_id: int) -> _Run:
    given = getattr(args, "rl_gate", None) or {}
    if not isinstance(given, Mapping):
        raise InputError("rl_gate in --custom-config-path must be a mapping, such as rl_gate: {path: run.jsonl}")
    settings = dict(given)
    if not (settings.get("path") or getattr(args, "save", None)):
        raise InputError(
            "rl-gate has nowhere to write its tape. Give --save, or put rl_gate: {path: run.jsonl} "
            "in the YAML file of --custom-config-path."
        )
    path = Path(settings.pop("path", None) or Path(args.save, "run.jsonl"))
    if path not in _RUNS or _RUNS[path].args is not args:
        _RUNS[path] = _Run(args, path, settings, rollout_id)
    return _RUNS[path]


def _flatten(samples: list[Any]) -> Iterator[Any]:
    for item in samples:
        yield from _flatten(item) if isinstance(item, list) else [item]


def _reward_of(sample: Any, key: str | None) -> Any:
    if key and isinstance(sample.reward, Mapping):
        return sample.reward.get(key, Unscored(f"the reward has no key {key!r}"))
    return sample.reward


def _task_of(sample: Any) -> Any:
    task = (sample.metadata or {}).get("task_id")
    return short_hash(sample.prompt) if task is None else values.to_task(task)


def _mask_unscored(group: list[Any]) -> None:
    """The engine needs a number where `@grader` gave none. The group's mean has no advantage, and is masked too."""
    if unscored := [sample for sample in group if isinstance(sample.reward, Unscored)]:
        stand_in = _mean_of_scored([sample.reward for sample in group])
        for sample in unscored:
            sample.reward, sample.remove_sample = stand_in, True


def _mean_of_scored(rewards: list[Any]) -> float:
    return statistics.fmean([score for score in map(values.to_part, rewards) if score is not None] or [0.0])
