"""What slime and Miles write for `--save-debug-rollout-data`: a `torch.save` file for each rollout and evaluation."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from rl_gate_adapters.formats.events import as_dict, damaged, fingerprint, round_end, run_start, sample, small, whole
from rl_gate_adapters.formats.importing import Format, Located, Part, flaw
from rl_gate_adapters.formats.paths import folder_of, name_of, opened_by, require_one_run
from rl_gate_adapters.formats.rows import RESTORE
from rl_gate_adapters.formats.steps import Numbering, missing_steps, no_samples
from rl_gate_adapters.formats.whole_files import has_pickled_key, is_torch_file, load_torch
from rl_gate_adapters.slime import LOG_KEYS
from rl_gate_adapters.slime.samples import outcome_fields, text_fields
from rl_gate_tape.decoding import is_reward
from rl_gate_tape.errors import DamagedFile
from rl_gate_tape.files import storage
from rl_gate_tape.files.streams import Stream

_ID = re.compile(r"((?:eval_)?[0-9]{1,15})")
_PICK_REWARD = 'Name the trained value "score" or "reward", or record the run with rl_gate_adapters.slime.'


class _Outcome(NamedTuple):
    """What the segments of one sample share."""

    execution: tuple[int | None, str | int | None, int]
    reward: str
    status: str | None


def _claims(path: str, head: bytes) -> bool:
    if not is_torch_file(head) or len(head) < 200:
        return bool(re.fullmatch(r"(eval_)?[0-9]+\.pt", name_of(path))) or _has_dump_keys(head)
    return _has_dump_keys(head)


def _has_dump_keys(head: bytes) -> bool:
    # The trainer's own dumps, one for each rank, have the same keys after `rank`.
    start = re.split(rb"samples|metadata", head, maxsplit=1)[0]
    has_samples = has_pickled_key(head, "samples") or has_pickled_key(head, "metadata")
    is_rollout = has_pickled_key(head, "rollout_id") and not has_pickled_key(start, "rank")
    return is_torch_file(head) and has_samples and is_rollout


def _rollout_ids(paths: Sequence[str]) -> list[str]:
    """What stands for `{rollout_id}` in each path. The user's template puts it anywhere, among any other numbers."""
    pieces = [_ID.split(f"{folder_of(path)}/{name_of(path)}") for path in paths]
    last = pieces[-1]
    numbers = range(1, len(last), 2)
    varying = (at for at in reversed(numbers) if any(each[at : at + 1] != [last[at]] for each in pieces))
    at = next(varying, numbers[-1] if numbers else 1)
    require_one_run(("".join([*each[:at], "N", *each[at + 1 :]]) for each in pieces), "rollout dumps")
    return ["".join(each[at : at + 1]) for each in pieces]


def _plan(paths: Sequence[str]) -> list[Part]:
    ids = dict(zip(paths, _rollout_ids(paths), strict=True))
    splits = {path: "eval" if name.startswith("eval_") else "train" for path, name in ids.items()}
    training = {int(name): path for path, name in ids.items() if name.isdecimal()}
    # An evaluation follows the training on its rollout.
    evals = {int(name.removeprefix("eval_")) + 1: path for path, name in ids.items() if splits[path] == "eval"}
    start = run_start(storage.shown(paths[0]), FORMAT.name, estimator=None if "train" in splits.values() else "other")
    parts = [Part((path,), partial(_read, split)) for path, split in splits.items()]
    return opened_by([start, *missing_steps(training, 0, evals)], parts)


def _read(split: str, streams: Sequence[Stream]) -> Iterator[Located]:
    (stream,) = streams
    try:
        dump = as_dict(load_torch(stream))
    except DamagedFile as damage:
        yield damaged(stream.name, damage)
        return
    number, samples = whole(dump.get("rollout_id")), dump.get("samples")
    if number is None or not isinstance(samples, list):
        yield flaw(stream.name, None, "the file is not a dump with a rollout_id and a list of samples", RESTORE)
    elif not samples:
        yield no_samples(stream.name)
    else:
        yield from _samples(stream.name, number, split, samples)


def _samples(file: str, number: int, split: str, samples: list[Any]) -> Iterator[Located]:
    # An evaluation follows the training on its rollout.
    place = {"round": number, "split": split, "policy_version": number + (split == "eval")}
    numbering, outcomes, executions = Numbering(), set(), set()
    uneven_by_design = explained = False
    segments = defaultdict(list)
    for position, saved in enumerate(samples):
        if isinstance(saved, dict):
            segments[_outcome(position, saved)].append(saved)
    for position, saved in enumerate(samples):
        if not isinstance(saved, dict):
            yield flaw(file, None, f"sample {position} is not a dict", RESTORE)
            continue
        fields, reward = outcome_fields(saved), _trained_reward(saved.get("reward"))
        if isinstance(reward, dict) and not explained:
            explained = True
            yield flaw(file, None, "the reward is a dict, and the file does not say which key was used", _PICK_REWARD)
        fields["task_id"] = _task(saved)
        if isinstance(response := saved.get("response"), str) and response:
            fields["completion_hash"] = fingerprint(response)
        outcome = _outcome(position, saved)
        execution = outcome.execution
        # Data sets differ in their samples to a prompt, and one execution can fan out into several samples.
        uneven_by_design |= execution[0] is None or execution in executions
        executions.add(execution)
        if outcome not in outcomes:
            outcomes.add(outcome)
            spot = numbering.place(execution[:2])
            # Segments with a reward of their own are samples of their own, each with its own text.
            text = text_fields(segments[outcome])
            yield sample(file, None, reward, parts=_parts(saved.get("reward")), **place, **spot, **fields, **text)
    if uneven_by_design:
        yield round_end(file, number, split, numbering.sizes.total(), len(numbering.sizes))


def _outcome(position: int, saved: dict[Any, Any]) -> _Outcome:
    # Groups are numbered through the run, with gaps where a filter dropped one. Evaluations have no numbers.
    group, index = whole(saved.get("group_index")), whole(saved.get("index"))
    execution = (group, _task(saved) if group is None else None, -1 - position if index is None else index)
    return _Outcome(execution, repr(small(_trained_reward(saved.get("reward")))), outcome_fields(saved)["status"])


def _task(saved: dict[Any, Any]) -> str | int | None:
    task: str | int | None = outcome_fields(saved)["task_id"]
    return fingerprint(saved["prompt"]) if task is None and saved.get("prompt") else task


def _trained_reward(reward: object) -> object:
    """`--reward-key` picks from a dict, and the dump does not record it."""
    if not isinstance(reward, dict):
        return reward
    if len(reward) == 1:
        return next(iter(reward.values()))
    return reward.get("score", reward.get("reward", reward))


def _parts(reward: object) -> dict[str, float] | None:
    named = as_dict(reward).items()
    return {small(name): value for name, value in named if isinstance(name, str) and is_reward(value)} or None


FORMAT = Format("slime", _claims, _plan, order=7, planned_steps=LOG_KEYS.plan)
