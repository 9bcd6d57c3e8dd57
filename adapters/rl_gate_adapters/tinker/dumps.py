"""tinker-cookbook's log folder: `iteration_N/train_rollout_summaries.jsonl`, and its evaluations' beside it."""

import re
from collections import Counter, defaultdict
from collections.abc import Generator, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from typing import Any

from rl_gate_adapters.domains import first_name
from rl_gate_adapters.formats.events import as_dict, round_end, run_start, sample, small, whole
from rl_gate_adapters.formats.importing import Format, Located, Part, flaw
from rl_gate_adapters.formats.paths import folder_of, name_of, opened_by, require_one_run, sibling
from rl_gate_adapters.formats.rows import RESTORE, Row, first_keys, json_rows
from rl_gate_adapters.formats.steps import missing_steps, no_samples
from rl_gate_adapters.tinker import LOG_KEYS
from rl_gate_adapters.tinker.metrics import (
    FlatGroups,
    Logged,
    Step,
    check_config,
    check_metrics,
    flat_groups_of,
    logged_steps,
    planned_steps,
    settings_in,
)
from rl_gate_tape.decoding import BadLine, is_reward
from rl_gate_tape.errors import InputError
from rl_gate_tape.files import storage
from rl_gate_tape.files.streams import Stream
from rl_gate_tape.text import describe, printable

_LIMITS = ("max_turns", "max_tokens", "max_sampled_tokens", "max_tool_calls", "context_overflow", "rollout_timeout")
# What the reward of a ProblemEnv is made of. Other metrics may be anything, such as a count of turns.
_PARTS = ("correct", "format")

_NAME = re.compile(r"(train|eval_.*)_rollout_summaries\.jsonl", re.DOTALL)
_FOLDER = re.compile(r"(.*?)iteration_([0-9]{1,15})", re.DOTALL)
_FAILED = {"status": "aborted", "error_kind": "the rollout has no row, and metrics.jsonl counts rollouts that failed"}
# Enough to block any run, where a damaged count would otherwise be spelt out for ever.
_MOST_FAILED = 100_000


def _check_row(step: int, fields: dict[str, Any]) -> None:
    if (version := fields.get("schema_version", 1)) != 1:
        raise BadLine(f"schema_version is {describe(small(version))}, and only 1 is known", "Upgrade rl-gate.")
    for key in ("iteration", "group_idx", "traj_idx"):
        if whole(fields.get(key)) is None:
            raise BadLine(f"the row's {key} is not a whole number", RESTORE)
    if fields["iteration"] != step:
        raise BadLine(f"the row is of iteration {int(fields['iteration'])}, in the file of iteration {step}", RESTORE)


def _details_of(fields: dict[str, Any]) -> dict[str, Any]:
    steps = [as_dict(step) for step in fields["steps"]] if isinstance(fields.get("steps"), list) else []
    last = as_dict(steps[-1].get("metrics")) if steps else {}
    metrics = last | as_dict(fields.get("trajectory_metrics"))
    stops = [key.removeprefix("stop/") for key, value in last.items() if key.startswith("stop/") and value == 1]
    lengths = [whole(step.get("ac_len")) for step in steps]
    turns = [_messages(as_dict(step.get("logs"))) for step in steps]
    return {
        "parts": {name: metrics[name] for name in _PARTS if is_reward(metrics.get(name))} or None,
        "length": whole(sum(filter(None, lengths))) if steps and None not in lengths else None,
        "truncated": any(stop in _LIMITS for stop in stops) if stops else None,
        # A turn with nothing logged was blank, if the environment logs turns at all.
        "completion": [message for turn in turns for message in turn or [_said("")]] if any(turns) else None,
    }


def _domain_of(fields: dict[str, Any], path: str) -> str | None:
    """A group's first tag names its data set. An evaluation that has none goes by its own name."""
    tags = fields["tags"] if isinstance(fields.get("tags"), list) else []
    named = _NAME.fullmatch(name_of(path))
    return first_name(*tags, named and named[1].partition("eval_")[2])


def _messages(logs: dict[str, Any]) -> list[dict[str, Any]]:
    """Only the environment for tool use logs these. No environment of the cookbook's logs a whole prompt."""
    calls = [value for key, value in logs.items() if key.startswith("tool_call_")]
    results = [{"role": "tool", "content": value} for key, value in logs.items() if key.startswith("tool_result_")]
    if not (calls or "assistant_content" in logs):
        return []
    return [_said(logs.get("assistant_content", "")) | ({"tool_calls": calls} if calls else {}), *results]


def _said(content: object) -> dict[str, Any]:
    return {"role": "assistant", "content": content}


def _claims(path: str, head: bytes) -> bool:
    return bool(_NAME.fullmatch(name_of(path))) or {"group_idx", "traj_idx", "total_reward"} <= first_keys(head)[0]


def _plan(paths: Sequence[str]) -> list[Part]:
    folders = {path: _FOLDER.fullmatch(folder_of(path)) for path in paths}
    require_one_run((found[1] or "." if found else folder_of(path) for path, found in folders.items()), "rollouts")
    rounds: dict[tuple[int, str], dict[str, str]] = defaultdict(dict)
    for path, found in folders.items():
        if not (named := _NAME.fullmatch(name_of(path))):
            raise InputError(
                f"{printable(storage.shown(path))} holds tinker-cookbook's rollouts under another name. Name it "
                "train_rollout_summaries.jsonl or eval_NAME_rollout_summaries.jsonl, or move it away if it is a copy."
            )
        files = rounds[int(found[2]) if found else _own_step(path), "train" if named[1] == "train" else "eval"]
        require_one_run([files.setdefault(named[1], path), path], "rollouts")
    in_run_folder = folders[paths[0]] and storage.shown(paths[0]) == paths[0]
    metrics, config = (
        sibling(folder_of(paths[0]), name) if in_run_folder else None for name in ("metrics.jsonl", "config.json")
    )
    logged = logged_steps(metrics) if metrics else {}
    training = {step: files["train"] for (step, split), files in rounds.items() if split == "train"}
    evaluated = {step: min(files.values()) for (step, split), files in rounds.items() if split == "eval"}
    gaps = list(_unwritten(metrics, logged, rounds)) if metrics and training else []
    # A step in which every group failed has no file, and only the log tells of it.
    failed = {number: metrics for number, step in logged.items() if metrics and training and step.failed_whole}
    gaps = gaps or missing_steps(failed | training, 0, evaluated)
    settings = settings_in(config)
    flat_groups = flat_groups_of(settings)
    start = run_start(
        storage.shown(paths[0]),
        FORMAT.name,
        engine="tinker-cookbook",
        estimator=None if training else "other",
        rounds=planned_steps(logged, settings) if training else None,
        sampling="filtered" if flat_groups == "dropped" else None,
    )
    parts = [
        Part(tuple(files.values()), partial(_read, step, split, logged.get(step, Step(None, {}, {})), flat_groups))
        for (step, split), files in sorted(rounds.items())
    ]
    parts += [Part((path,), partial(_failed_step, n, logged[n])) for n, path in failed.items() if n not in training]
    parts += [Part((path,), check) for path, check in ((metrics, check_metrics), (config, check_config)) if path]
    return opened_by([start, *gaps], parts)


def _own_step(path: str) -> int:
    """For a file that was taken out of its folder."""
    steps = (
        whole(row.fields.get("iteration")) for row in json_rows(Stream(path), lambda _: None) if isinstance(row, Row)
    )
    return next((step for step in steps if step is not None), 0)


def _unwritten(
    metrics: str, logged: dict[int, Step], rounds: dict[tuple[int, str], dict[str, str]]
) -> Iterator[Located]:
    writes_evals = any(split == "eval" for _, split in rounds)
    for number, step in logged.items():
        if step.counts.get("train", Logged()).episodes and (number, "train") not in rounds:
            message = f"step {number} was trained on, and has no train_rollout_summaries.jsonl"
            remedy = "Restore that file, and give the run's whole folder."
            yield flaw(storage.shown(metrics), step.line, message, remedy, check="complete")
        was_evaluated = any(each.episodes for split, each in step.counts.items() if split != "train")
        if was_evaluated and writes_evals and (number, "eval") not in rounds:
            message = f"step {number} was evaluated, and has no file of that evaluation"
            yield flaw(storage.shown(metrics), step.line, message, "Restore it.", check="complete")
    last = max(number for number, split in rounds if split == "train")
    if last - 1 in logged and last > max(logged):
        message = f"step {last} is not in metrics.jsonl, so the run stopped in the middle of it"
        remedy = "Wait for the run, or resume it. To judge the steps before, move that step's folder away."
        yield flaw(
            storage.shown(rounds[last, "train"]["train"]),
            None,
            message,
            remedy,
            check="complete",
            status="inconclusive",
        )


def _failed_step(number: int, step: Step, streams: Sequence[Stream]) -> Iterator[Located]:
    """Nothing gives the size of its groups, so each counts as one sample."""
    file, groups = streams[0].name, min(step.counts["train"].failed_groups, _MOST_FAILED)
    for group in range(groups):
        yield sample(file, step.line, None, policy_version=number, group_index=group, index=0, **_FAILED)
    yield round_end(file, number, "train", groups, groups)


def _read(number: int, split: str, step: Step, flat_groups: FlatGroups, streams: Sequence[Stream]) -> Iterator[Located]:
    """One round. Its evaluations can differ in their samples to a task, so with several it declares its count."""
    samples, groups, is_counted = 0, 0, len(streams) > 1
    for stream in streams:
        rollouts = _Rollouts(stream.name, {"round": number, "split": split}, first_group=groups)
        is_empty = yield from rollouts.read(stream)
        logged = step.counts.get("train" if split == "train" else rollouts.own_split, Logged())
        if is_empty and split == "train" and flat_groups == "dropped" and step.line and not logged.episodes:
            logged = logged._replace(episodes=0)  # The step ran, and the filter left nothing.
        elif is_empty:
            yield no_samples(stream.name)
        rows = rollouts.count
        failed = yield from rollouts.failed(logged)
        # A count that leaves rows out is only a floor, and could match a file that had lost just as many.
        is_floor = (flat_groups == "uncounted" and split == "train") or rollouts.has_gaps
        if logged.episodes is not None and logged.episodes >= rows + is_floor:
            samples, is_counted = samples + logged.episodes + failed, True
        else:
            samples += rollouts.groups * rollouts.group_size
        groups += rollouts.groups
    # Without a count to declare, the update is left out too, unless it shows that nothing was learned.
    if is_counted or (split == "train" and step.update.get("lr") == 0):
        end = round_end(streams[0].name, number, split, min(samples, 2**60), min(groups, 2**60))
        yield end._replace(fields=end.fields | (step.update if split == "train" else {}))


class _Rollouts:
    """The rows of one file."""

    def __init__(self, file: str, place: dict[str, Any], first_group: int) -> None:
        self._file, self._place, self._first_group = file, place, first_group
        self._sizes: Counter[int] = Counter()
        self._seen: set[tuple[int, int]] = set()
        self._domains: dict[int, str | None] = {}
        self.own_split = ""

    @property
    def count(self) -> int:
        return len(self._seen)

    @property
    def groups(self) -> int:
        return max(self._sizes, default=-1) + 1

    @property
    def group_size(self) -> int:
        return max(self._sizes.values(), default=0)

    @property
    def has_gaps(self) -> bool:
        return self.groups != len(self._sizes) or self.count != self._sizes.total()

    def read(self, stream: Stream) -> Generator[Located, None, bool]:
        """Returns whether the file is empty."""
        is_empty = True
        for row in json_rows(stream, partial(_check_row, self._place["round"])):
            is_empty = False
            if not isinstance(row, Row):
                yield row
                continue
            fields = row.fields
            self.own_split = str(fields.get("split"))
            group, index, version = (
                int(fields["group_idx"]),
                int(fields["traj_idx"]),
                fields.get("sampling_client_step"),
            )
            self._domains[group] = _domain_of(fields, stream.path)
            yield self._sample(
                row.line, fields.get("total_reward"), group, index, whole(version), **_details_of(fields)
            )
        return is_empty

    def failed(self, logged: Logged) -> Generator[Located, None, int]:
        """A rollout that failed leaves no row, and the rest are numbered without a gap. Returns how many there are."""
        size, groups = self.group_size or 1, self.groups
        short = [(group, have) for group, have in self._sizes.items() if logged.has_errors]
        lost = ((group, 0) for group in range(groups, groups + logged.failed_groups))
        places = ((group, index) for group, have in chain(short, lost) for index in range(have, size))
        count = 0
        for group, index in islice(places, _MOST_FAILED):
            count += 1
            yield self._sample(None, None, group, index, None, **_FAILED)
        return count

    def _sample(
        self, line: int | None, reward: object, group: int, index: int, version: int | None, **details: Any
    ) -> Located:
        self._seen.add((group, index))
        self._sizes[group] = max(self._sizes[group], index + 1)
        spot = {"group_index": self._first_group + group, "index": index, "domain": self._domains.get(group)}
        spot["policy_version"] = self._place["round"] if version is None else version
        return sample(self._file, line, reward, **self._place, **spot, **details)


FORMAT = Format("tinker", _claims, _plan, planned_steps=LOG_KEYS.plan)
