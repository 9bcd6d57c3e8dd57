"""Harbor: a folder for each job, and in it a folder for each trial."""

import posixpath
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

from msgspec import Raw, Struct

from rl_gate.evidence.benchmarks import Benchmark
from rl_gate.ingest.benchmarks.folder import MAX_LOG_BYTES, Folder, decoded
from rl_gate.ingest.benchmarks.scores import Evaluation, Tries, refuse_too_many, settings_of, without
from rl_gate_tape.text import plural

NAME = "Harbor"
RESULT = "result.json"
JOB_FILES = ("config.json", "lock.json", RESULT)

_NO_DATASET = "adhoc"  # Harbor's own name for it
_JOB_SETTINGS = (
    *("n_attempts", "timeout_multiplier", "agent_timeout_multiplier", "verifier_timeout_multiplier"),
    *("verifier", "user_agent", "extra_instructions", "extra_instruction_paths", "override_error_policy"),
)
_AGENT_SETTINGS = ("override_timeout_sec", "max_timeout_sec", "skills", "mcp_servers")
# Where the model is served.
_NOT_SETTINGS = ("api_base", "base_url", "api_key", "model_name", "seed")


class _Stats(Struct):
    n_cancelled_trials: int = 0


class _Job(Struct):
    n_total_trials: int
    stats: _Stats
    finished_at: str | None = None


class _Dataset(Struct):
    path: str | None = None
    name: str | None = None
    n_tasks: int | None = None
    task_names: list[str] | None = None
    exclude_task_names: list[str] | None = None

    @property
    def source(self) -> str:
        return self.name or posixpath.basename((self.path or "").rstrip("/"))


class _Sources(Struct):
    datasets: list[_Dataset] = []
    source_jobs: list[Raw] = []


class _LockedTask(Struct, gc=False):
    name: str
    digest: str
    source: str | None = None


class _LockedTrial(Struct, gc=False):
    task: _LockedTask


class _Lock(Struct):
    trials: list[_LockedTrial]


class _Model(Struct, frozen=True, gc=False):
    name: str
    provider: str | None = None


class _Agent(Struct, frozen=True, gc=False):
    name: str
    version: str | None = None
    model_info: _Model | None = None


class _TrialConfig(Struct, gc=False):
    agent: Raw = Raw(b"{}")


class _Verified(Struct, gc=False):
    rewards: dict[str, float | None] | None = None


class _Error(Struct, gc=False):
    exception_type: str


class _Step(Struct, gc=False):
    exception_info: _Error | None = None


class _Trial(Struct, gc=False):
    task_name: str
    agent_info: _Agent
    config: _TrialConfig
    source: str | None = None
    task_checksum: str | None = None
    verifier_result: _Verified | None = None
    exception_info: _Error | None = None
    step_results: list[_Step] | None = None
    reward_valid: bool | None = None

    def valid_rewards(self) -> dict[str, float | None] | None:
        is_valid = self.reward_valid
        if is_valid is None:  # Older releases do not say.
            errors = [self.exception_info, *(step.exception_info for step in self.step_results or ())]
            is_valid = all(error is None or error.exception_type == "AgentTimeoutError" for error in errors)
        return (self.verifier_result.rewards or None) if is_valid and self.verifier_result else None


def is_job(folder: Folder, files: Sequence[str]) -> bool:
    """By the starts of its JOB_FILES, any one of which will do, so that a damaged job is not passed over."""
    return any(key in folder.start(file) for file in files for key in (b'"n_total_trials"', b'"n_concurrent_trials"'))


def read_job(folder: Folder, job: str, trial_files: Sequence[str]) -> Iterator[Evaluation]:
    """`job` is what its files' names begin with."""
    config_file = f"{job}config.json"
    config, sources = folder.document(config_file, dict[str, Any]), folder.document(config_file, _Sources)
    incomplete = list(_shortfalls(folder.document(job + RESULT, _Job), sources, len(trial_files)))
    runs: defaultdict[tuple[str, _Agent, bytes], list[_Trial]] = defaultdict(list)
    for file in trial_files:
        trial = folder.document(file, _Trial)
        runs[trial.source or _NO_DATASET, trial.agent_info, bytes(trial.config.agent)].append(trial)
        trial.config.agent = Raw()  # It would keep the whole file in memory.
    if not runs:
        for name in [dataset.source for dataset in sources.datasets] or [_NO_DATASET]:
            yield Evaluation(name, None, Benchmark([], {}, incomplete=incomplete or ["has no trials"]))

    @cache
    def locked() -> dict[tuple[str | None, str], str]:
        trials = folder.document(f"{job}lock.json", _Lock, MAX_LOG_BYTES).trials
        return {(trial.task.source, trial.task.name): trial.task.digest for trial in trials}

    names, agents = {source for source, _, _ in runs}, {agent.name for _, agent, _ in runs}
    for (source, agent, agent_config), trials in runs.items():
        tries, rewards = Tries([trial.task_name for trial in trials]), [trial.valid_rewards() for trial in trials]
        keys = sorted({key for each in rewards for key in each or ()}) or ["reward"]
        refuse_too_many(keys, folder.place(job))
        # Harbor counts a reward that a verifier left out as 0.
        scores = {key: tries.score([each.get(key, 0) if each else None for each in rewards]) for key in keys}
        hashes = {it.task_name: it.task_checksum or locked().get((it.source, it.task_name), "") for it in trials}
        settings = _settings(config, agent, decoded(agent_config, dict[str, Any], folder.place(config_file)))
        own = [each for each in sources.datasets if each.source == source or each.source not in names]
        limits = _limits(own, len(tries.tasks))
        contents = [each[-16:] for each in hashes.values()]
        benchmark = Benchmark(tries.tasks, scores, contents, settings, incomplete + limits, may_be_stale=True)
        yield Evaluation(source if len(agents) == 1 else f"{source}/{agent.name}", _model(agent), benchmark)


def _model(agent: _Agent) -> str | None:
    """A name on a server. vLLM serves a model under its path, but a plain word is no folder of that name."""
    if (model := agent.model_info) is None:
        return None
    return model.name if "/" in model.name else f"{model.provider or 'served'}/{model.name}"


def _settings(config: dict[str, Any], agent: _Agent, agent_config: dict[str, Any]) -> dict[str, str]:
    kwargs = agent_config.get("kwargs")
    return settings_of(
        {"harness": NAME, "agent": agent.name, "agent.version": agent.version}
        | {"agent.kwargs": without(kwargs, _NOT_SETTINGS) if isinstance(kwargs, dict) else kwargs}
        | {f"agent.{key}": agent_config.get(key) for key in _AGENT_SETTINGS}
        | {key: config.get(key) for key in _JOB_SETTINGS}
    )


def _shortfalls(job: _Job, sources: _Sources, trials: int) -> Iterator[str]:
    if job.finished_at is None or job.stats.n_cancelled_trials:
        yield "was cancelled or did not finish: run it again"
    elif trials != job.n_total_trials:
        yield f"is of a job that planned {plural(job.n_total_trials, 'trial')}, and has the results of {trials:,}"
    if sources.source_jobs:
        yield "reuses the answers of an earlier job, which may be another model's: run it from the start"


def _limits(datasets: Sequence[_Dataset], tasks: int) -> list[str]:
    for dataset in datasets:
        if (
            dataset.task_names
            or dataset.exclude_task_names
            or (dataset.n_tasks is not None and dataset.n_tasks <= tasks)
        ):
            return [f"was limited to {plural(tasks, 'task')}: run it without n_tasks, task_names or exclude_task_names"]
    return []
