"""verl's `rollout_data_dir` and `validation_data_dir`: `{step}.jsonl`, a row for each sample."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple

from rl_gate_adapters.formats.events import run_start, sample
from rl_gate_adapters.formats.importing import Format, Located, Part, flaw
from rl_gate_adapters.formats.paths import folder_of, is_named_eval, require_one_run
from rl_gate_adapters.formats.rows import first_keys
from rl_gate_adapters.formats.steps import missing_steps, no_samples
from rl_gate_adapters.verl import LOG_KEYS
from rl_gate_adapters.verl.dump_steps import Kind, Scored, Step, read_steps, size_of, step_of, text_fields
from rl_gate_tape.decoding import is_reward
from rl_gate_tape.files.streams import Stream
from rl_gate_tape.text import plural

_REPLACED = "the rollout has no row, and the step is padded, as when verl replaces a failed rollout"
# How many of a folder's files are read besides, where one step cannot show a setting.
_FILES_FOR_FILTER, _FILES_FOR_PADDING = 64, 4

# Where two rewards tie less often than this, they are continuous, and no group is flat with or without a filter.
_DISCRETE = 0.2
# Tasks differ in difficulty, so a real run has a flat group among this many, whatever their size.
_MANY_GROUPS, _ENOUGH_GROUPS = 200, 2000
_EXPECTED_FLAT = 5


class _Dump(NamedTuple):
    """What one file needs to know of the others."""

    kind: Kind
    folder: Sequence[str]  # some of its files, or all if they are few
    gaps: Sequence[Located]
    opens: bool


def _claims(path: str, head: bytes) -> bool:
    keys, seen_all = first_keys(head)
    if {"input", "output", "score"} <= keys and keys & {"step", "gts"}:
        return True
    return step_of(path) is not None and (not seen_all or len(keys & {"input", "output", "gts", "score"}) > 1)


def _plan(paths: Sequence[str]) -> list[Part]:
    folders: dict[str, list[str]] = defaultdict(list)
    for path in paths:
        folders[folder_of(path)].append(path)
    kinds = {folder: _kind_of(folder, files) for folder, files in folders.items()}
    if len(kinds) > 1:
        # Beside a folder of one kind, a folder that does not tell is of the other.
        other: Kind = "eval" if "train" in kinds.values() else "train"
        kinds = {folder: other if kind == "unsure" else kind for folder, kind in kinds.items()}
    training = [folder for folder in folders if kinds[folder] == "train"]
    others = [folder for folder in folders if kinds[folder] != "train"]
    require_one_run(training, "training dumps", ' A folder of validation dumps needs "val" in its name.')
    require_one_run(others, "validation dumps")
    numbered = {
        folder: {step: path for path in files if (step := step_of(path)) is not None}
        for folder, files in folders.items()
    }
    parts: list[Part] = []
    for folder in training + others:
        files, kind, steps = tuple(folders[folder]), kinds[folder], numbered[folder]
        validated = {step: path for other in others if other != folder for step, path in numbered[other].items()}
        gaps = () if kind == "eval" else missing_steps(steps, 1, validated)
        spread = _spread(files, _FILES_FOR_FILTER)
        for path in files:
            dump = _Dump(kind, spread, gaps if path == files[0] else (), opens=not parts)
            parts.append(Part((path,), partial(_read, dump)))
    return parts


def _spread(files: Sequence[str], most: int) -> Sequence[str]:
    """Evenly spaced files, the last first."""
    return files[:: -math.ceil(len(files) / most)]


def _kind_of(folder: str, files: Sequence[str]) -> Kind:
    """Both kinds of dump have the same names and keys, so the folder's name or its step numbers have to tell."""
    name = folder.rpartition("/")[2].lower()
    if is_named_eval(name):
        return "eval"
    steps = sorted({step for path in files if (step := step_of(path)) is not None})
    # Validation runs before training, at multiples of test_freq, and at the last step.
    periodic = len(steps) < 2 or steps[0] == 0 or math.gcd(*steps[: max(2, len(steps) - 1)]) > 1
    return "unsure" if periodic and "train" not in name else "train"


def _read(dump: _Dump, streams: Sequence[Stream]) -> Iterator[Located]:
    (stream,) = streams
    steps, flaws = read_steps(stream, dump.kind, alone=len(dump.folder) == 1, keeps_text=True)
    training = [step for step in steps.values() if step.split == "train"]

    def steps_in(files: Sequence[str]) -> Iterator[Step]:
        for path in files:
            if path != stream.path:
                yield from read_steps(Stream(path), dump.kind, alone=False)[0].values()

    if dump.opens:
        # One rollout to a prompt means a critic or a batch-wide baseline.
        single = all(size_of(group) == 1 for step in steps.values() for group in step.groups)
        sampling = "filtered" if training and _looks_filtered(chain(training, steps_in(dump.folder))) else None
        yield run_start(
            stream.name, FORMAT.name, engine="verl", estimator="other" if single else None, sampling=sampling
        )
    yield from flaws
    if training:
        yield from dump.gaps
    if not flaws and not any(step.groups for step in steps.values()):
        yield no_samples(stream.name)
    for number, step in steps.items():
        beside = (other for other in steps.values() if other is not step)
        yield from _samples(
            stream.name, number, step, chain(beside, steps_in(_spread(dump.folder, _FILES_FOR_PADDING)))
        )


def _samples(file: str, number: int, step: Step, others: Iterator[Step]) -> Iterator[Located]:
    # Step n trains on version n - 1, and validates what that gives.
    place = {"round": number, "split": step.split, "policy_version": number - (step.split == "train")}
    lost = {"status": "aborted", "error_kind": _REPLACED}
    usual, padding = step.group_size, len(step.padding)
    for group_index, group in enumerate(step.groups):
        opening = min(group, key=lambda row: row.output)
        domain = next((row.domain for row in group if row.domain), None)
        common = place | {"group_index": group_index, "task_id": opening.task, "domain": domain}
        indices = [position if row.rollout is None else row.rollout for position, row in enumerate(group)]
        rollouts: dict[int, list[Scored]] = defaultdict(list)
        for index, row in zip(indices, group, strict=True):
            rollouts[index].append(row)
        for index, row in zip(indices, group, strict=True):
            first = rollouts[index][0]
            # The outputs of one rollout share its score.
            if first is row or first.output == row.output or repr(first.reward) != repr(row.reward):
                text = text_fields(rollouts[index] if first is row else [row])
                yield sample(file, row.line, row.reward, index=index, **common, **text)
        if 0 < usual - len(rollouts) <= padding:
            padding -= usual - len(rollouts)
            for index in sorted(set(range(usual)) - set(rollouts)):
                yield sample(file, group[0].line, None, index=index, **lost, **common)
    # Where a rollout has several outputs, the number of rows varies, and padding says nothing.
    if padding < usual or not step.groups or any(row.output for group in step.groups for row in group):
        return
    if _pads_by_design(step, others):
        message = f"step {number} has {plural(padding, 'row')} of padding, as the other steps do"
        remedy = "Nothing to do, if train_batch_size is no multiple of ppo_mini_batch_size. Otherwise groups failed."
        yield flaw(file, step.padding[0], message, remedy, check="complete", status="warn")
        return
    for count, line in enumerate(step.padding[: padding - padding % usual]):
        spot = {"group_index": len(step.groups) + count // usual, "index": count % usual}
        yield sample(file, line, None, **lost, **place, **spot)


FORMAT = Format("verl", _claims, _plan, order=6, planned_steps=LOG_KEYS.plan)


def _pads_by_design(step: Step, others: Iterable[Step]) -> bool:
    """Whether the batch size may just not divide into mini-batches. Then each step is padded by less than one."""
    rows, padding = sum(map(len, step.groups)), len(step.padding)
    if not any((rows + padding) % mini_batch == 0 for mini_batch in range(padding + 1, rows + 1)):
        return False
    return {(len(other.groups), len(other.padding)) for other in others} == {(len(step.groups), padding)}


def _looks_filtered(steps: Iterable[Step]) -> bool:
    """`algorithm.filter_groups` drops the groups whose rewards are all equal. It stops reading at the first such."""
    rewards: Counter[float] = Counter()
    sizes: Counter[int] = Counter()
    for count, step in enumerate(steps, 1):
        for group in step.groups:
            by_rollout = {at if row.rollout is None else row.rollout: row.reward for at, row in enumerate(group)}
            if len(scores := list(filter(is_reward, by_rollout.values()))) > 1:
                if len(set(scores)) == 1:
                    return False
                rewards.update(scores)
                sizes[len(scores)] += 1
        if _chance_of_equal(rewards, 2) < _DISCRETE:
            return False
        if count > 1 and sizes.total() >= _ENOUGH_GROUPS:
            break
    expected = sum(groups * _chance_of_equal(rewards, size) for size, groups in sizes.items())
    return sizes.total() >= _MANY_GROUPS or expected >= _EXPECTED_FLAT


def _chance_of_equal(rewards: Counter[float], draws: int) -> float:
    total = rewards.total()
    return sum((count / total) ** draws for count in rewards.values())
