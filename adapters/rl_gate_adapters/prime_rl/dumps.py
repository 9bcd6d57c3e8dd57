"""`traces.jsonl`, an episode to a line, from prime-rl's `rollouts` folder or from an evaluation by verifiers."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from rl_gate_adapters.domains import first_name
from rl_gate_adapters.formats.events import (
    as_dict,
    damaged,
    fingerprint,
    round_end,
    run_start,
    sample,
    small,
    task_name,
    whole,
)
from rl_gate_adapters.formats.importing import Format, Located, Part, flaw
from rl_gate_adapters.formats.paths import folder_of, name_of, opened_by, require_one_run
from rl_gate_adapters.formats.rows import RESTORE, Row, first_keys, json_rows
from rl_gate_adapters.formats.steps import Numbering, missing_steps, no_samples
from rl_gate_adapters.formats.whole_files import load_json
from rl_gate_adapters.prime_rl import LOG_KEYS
from rl_gate_adapters.verifiers.traces import lost_episodes, saved_settings, text_of
from rl_gate_tape.decoding import BadLine, is_reward
from rl_gate_tape.errors import DamagedFile
from rl_gate_tape.files import storage
from rl_gate_tape.files.streams import Stream

_STEP_FOLDER = re.compile(r"(.*?)step_([0-9]{1,15})/(train|eval)/(all|effective)", re.DOTALL)
_LIMITS = (
    "max_turns",
    "max_input_tokens",
    "max_output_tokens",
    "max_total_tokens",
    "context_length",
    "compaction_failed",
)


def _claims(path: str, head: bytes) -> bool:
    keys, seen_all = first_keys(head)
    named = name_of(path) == "traces.jsonl"
    return {"task", "ok", "traces"} <= keys or (named and (not seen_all or {"task", "traces"} <= keys))


def _plan(paths: Sequence[str]) -> list[Part]:
    places = {path: _STEP_FOLDER.fullmatch(folder_of(path)) for path in paths}
    require_one_run((place[1] or "." if place else path for path, place in places.items()), "traces")
    first = storage.shown(paths[0])
    if places[paths[0]] is None:
        config = saved_settings(paths[0])
        return [Part((paths[0], config) if config else (paths[0],), _read_alone)]
    steps: dict[tuple[int, str], dict[str, str]] = defaultdict(dict)
    for path, place in places.items():
        if place:
            require_one_run([steps[int(place[2]), place[3]].setdefault(place[4], path), path], "traces")
    parts = [
        Part(tuple(files[subset] for subset in sorted(files)), partial(_read_step, step, split, "all" in files))
        for (step, split), files in sorted(steps.items())
    ]
    training = {step: min(files.values()) for (step, split), files in steps.items() if split == "train"}
    evaluated = {step: min(files.values()) for (step, split), files in steps.items() if split == "eval"}
    # An evaluation is filed under the step at which it arrives, which can be the one after the last.
    evals = {step: path for step, path in evaluated.items() if step - 1 != max(training, default=None)}
    start = run_start(first, FORMAT.name, engine="prime-rl", estimator=None if training else "other")
    return opened_by([start, *missing_steps(training, 1, evals)], parts)


def _read_step(step: int, split: str, has_all: bool, streams: Sequence[Stream]) -> Iterator[Located]:
    stream, *effective = streams
    if not has_all:
        message = f"step {step} has only its `effective` traces, which leave out failed and unused episodes"
        yield flaw(stream.name, None, message, "Give the `all` folder of every step.", check="complete")
        return
    numbering, episodes, empty = Numbering(), set(), True
    for row in json_rows(stream, _check_row):
        empty = False
        if isinstance(row, Row):
            episodes.add(task_name(row.fields.get("id")))
            yield from _samples(stream.name, row, step, split, numbering)
        else:
            yield row
    if empty:
        yield no_samples(stream.name)
    # Episodes are filed under the step at which they arrive, so a group can be cut anywhere or be cancelled.
    yield round_end(stream.name, step, split, numbering.sizes.total(), len(numbering.sizes))
    for row in json_rows(effective[0], _check_row) if effective else ():
        if not isinstance(row, Row):
            yield row
        elif _work(row).get("step") == step and task_name(row.fields.get("id")) not in episodes:
            message = f"this episode was dispatched and used at step {step}, and is missing from that step's `all` file"
            yield flaw(effective[0].name, row.line, message, RESTORE, check="complete")


def _read_alone(streams: Sequence[Stream]) -> Iterator[Located]:
    """A file outside the step folders: an evaluation, or training episodes that say themselves where they belong."""
    stream, *config = streams
    yield run_start(stream.name, FORMAT.name, estimator="other")
    rounds: dict[tuple[int, str], Numbering] = defaultdict(Numbering)
    episodes = set()
    for row in json_rows(stream, _check_row):
        if isinstance(row, Row):
            episodes.add(task_name(row.fields.get("id")) or row.line)
            step, split = whole(_work(row).get("step")) or 0, "train" if _work(row).get("type") == "train" else "eval"
            yield from _samples(stream.name, row, step, split, rounds[step, split])
        else:
            yield row
    for (step, split), numbering in rounds.items():
        if step or split == "train":
            yield round_end(stream.name, step, split, numbering.sizes.total(), len(numbering.sizes))
    try:
        settings = as_dict(load_json(config[0])) if config else {}
    except DamagedFile as damage:
        yield damaged(config[0].name, damage)
        return
    if config or list(rounds) == [(0, "eval")]:
        yield from lost_episodes(stream.name, len(episodes), settings)


def _check_row(fields: dict[str, Any]) -> None:
    if not isinstance(fields.get("task"), dict) or not isinstance(fields.get("traces", []), list):
        raise BadLine("the row is not an episode with a task and a list of traces", RESTORE)


def _work(row: Row) -> dict[str, Any]:
    return as_dict(as_dict(row.fields.get("run")).get("work"))


def _samples(file: str, row: Row, step: int, split: str, numbering: Numbering) -> Iterator[Located]:
    episode = row.fields
    traces = episode.get("traces", [])
    task, identity = _task_id(episode), task_name(episode.get("id"))
    group = task if split == "eval" else task_name(as_dict(episode.get("group")).get("id")) or task
    version = whole(as_dict(_work(row).get("policy")).get("start"))
    env = as_dict(episode.get("env"))
    # prime-rl can run one environment under several names, and logs each name's scores.
    place = {"round": step, "split": split, "task_id": task, "domain": first_name(env.get("name"), env.get("id"))}
    place["policy_version"] = max(0, step - (split == "train")) if version is None else version
    # Judges and frozen opponents leave traces too, and their rewards are not the policy's.
    trainable = [trace for trace in traces if as_dict(as_dict(trace).get("agent")).get("trainable") is not False]
    for position, trace in enumerate(map(as_dict, trainable or traces or [{}])):
        # Agents' rewards are not comparable, so in training each has a group of its own.
        agent = task_name(as_dict(trace.get("agent")).get("name", "agent")) if split == "train" else None
        spot = numbering.place((group, agent), None if identity is None else (identity, position))
        trained = False if traces and not trainable else None
        details = _outcome(episode, trace) | text_of(episode, trace)
        yield sample(file, row.line, trained=trained, **place, **spot, **details)


def _task_id(episode: dict[str, Any]) -> str:
    task, env = episode["task"], as_dict(episode.get("env"))
    keys = (task_name(task.get(name)) for name in ("key", "hash"))
    key = next((key for key in keys if key is not None), None)
    prefix = task_name(env.get("id") or env.get("name"))
    return f"{prefix}/" * (prefix is not None) + str(fingerprint(task.get("data")) if key is None else key)


def _outcome(episode: dict[str, Any], trace: dict[str, Any]) -> dict[str, Any]:
    rewards = as_dict(trace.get("rewards"))
    scored = {name: as_dict(reward) for name, reward in rewards.items() if reward is not None}
    terms: list[tuple[Any, Any]] = [(reward.get("score"), reward.get("weight", 1)) for reward in scored.values()]
    bad = [value for term in terms for value in term if not is_reward(value)]
    scores = {name: scored.get(name, {}).get("score") for name in rewards}
    calls = trace.get("calls")
    answered = [call for call in map(as_dict, calls if isinstance(calls, list) else []) if call.get("error") is None]
    last_call = answered[-1] if answered else {}
    outcome = {
        "reward": bad[0] if bad else sum(score * weight for score, weight in terms) if terms else None,
        "parts": {small(name): score if is_reward(score) else None for name, score in scores.items()} or None,
        "truncated": trace.get("stop_condition") in _LIMITS or last_call.get("finish_reason") == "length",
    }
    if episode.get("ok") is not True or trace.get("ok") is False:
        errors = episode.get("errors") or trace.get("errors")
        kind = as_dict(errors[-1]).get("type") if isinstance(errors, list) and errors else None
        outcome |= {"status": "error", "error_kind": str(small(kind) or "the episode did not end well")}
    elif not terms:
        outcome |= {"status": "error", "error_kind": "the episode was not scored"}
    return outcome


FORMAT = Format("prime-rl", _claims, _plan, order=5, planned_steps=LOG_KEYS.plan)
