"""verl's `rollout_data_dir` and `validation_data_dir`: `{step}.jsonl`, a row for each sample."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple

from rl_gate_adapters.formats.importing import Format, Located, Part
from rl_gate_adapters.formats.outcomes import fingerprint, run_start, sample, small, whole
from rl_gate_adapters.formats.paths import folder_of, is_named_eval, name_of, require_one_run
from rl_gate_adapters.formats.rows import RESTORE, Row, first_keys, json_rows
from rl_gate_adapters.formats.steps import evenly_missing, no_samples
from rl_gate_tape.decoding import BadLine
from rl_gate_tape.streams import Stream

_Kind = Literal["train", "eval", "unsure"]
_UID = re.compile(r"(.+)_([0-9]{1,9})_([0-9]{1,9})", re.DOTALL)
_REPLACED = "the rollout has no row, and the step is padded, as when verl replaces a failed rollout"


class _Scored(NamedTuple):
    line: int
    task: str
    reward: Any
    uid: str | None
    rollout: int | None
    output: int


class _Step:
    """A step's rows without their text. They are held because a group's rows can be anywhere in the file."""

    def __init__(self, split: str) -> None:
        self.split = split
        self.padding = 0
        self.rows: list[_Scored] = []

    def add(self, line: int, fields: dict[str, Any]) -> None:
        uid = None if fields.get("uid") is None else str(small(fields["uid"]))
        if uid and uid.startswith("pad") and fields.get("score") == 0:
            self.padding += 1
            return
        found = _UID.fullmatch(uid or "")
        uid, rollout, output = (found[1], int(found[2]), int(found[3])) if found else (uid, None, 0)
        self.rows.append(_Scored(line, fingerprint(fields["input"]), small(fields.get("score")), uid, rollout, output))

    def groups(self, *, alone: bool) -> list[list[_Scored]]:
        by_uid: dict[str, list[_Scored]] = defaultdict(list)
        by_prompt: dict[str, list[_Scored]] = defaultdict(list)
        for row in self.rows:
            (by_uid[row.uid] if row.uid else by_prompt[row.task]).append(row)
        groups = list(by_uid.values())
        sizes = [len(rows) for rows in by_prompt.values()]
        usual = _usual(sizes)
        # With few prompts, most may be repeated. A divisor that comes from lost rows will not match the other steps.
        if not alone and math.gcd(*sizes) > 1:
            usual = math.gcd(*sizes)
        for rows in by_prompt.values():
            size = len(rows) if len(rows) % usual else usual
            groups += [rows[start : start + size] for start in range(0, len(rows), size)]
        return groups


def _claims(path: str, head: bytes) -> bool:
    keys, seen_all = first_keys(head)
    if {"input", "output", "score"} <= keys and keys & {"step", "gts"}:
        return True
    return _step_of(path) is not None and (not seen_all or len(keys & {"input", "output", "gts", "score"}) > 1)


def _step_of(path: str) -> int | None:
    found = re.fullmatch(r"([0-9]{1,15})\.jsonl", name_of(path))
    return int(found[1]) if found else None


def _plan(paths: Sequence[str]) -> list[Part]:
    folders: dict[str, list[str]] = defaultdict(list)
    for path in paths:
        folders[folder_of(path)].append(path)
    kinds = {folder: _kind_of(folder, files) for folder, files in folders.items()}
    if len(kinds) > 1:
        # Beside a folder of one kind, a folder that does not tell is of the other.
        other: _Kind = "eval" if "train" in kinds.values() else "train"
        kinds = {folder: other if kind == "unsure" else kind for folder, kind in kinds.items()}
    training = [folder for folder in folders if kinds[folder] == "train"]
    others = [folder for folder in folders if kinds[folder] != "train"]
    require_one_run(training, "training dumps", ' A folder of validation dumps needs "val" in its name.')
    require_one_run(others, "validation dumps")
    parts: list[Part] = []
    for folder in training + others:
        files, kind = folders[folder], kinds[folder]
        steps = {step: path for path in files if (step := _step_of(path)) is not None}
        for path in files:
            gaps = tuple(evenly_missing(steps)) if path == files[0] and kind != "eval" else ()
            parts.append(Part((path,), partial(_read, kind, gaps, opens=not parts, alone=len(files) == 1)))
    return parts


def _kind_of(folder: str, files: Sequence[str]) -> _Kind:
    """Both kinds of dump have the same names and keys, so the folder's name or its step numbers have to tell."""
    name = folder.rpartition("/")[2].lower()
    if is_named_eval(name):
        return "eval"
    steps = sorted({step for path in files if (step := _step_of(path)) is not None})
    # Validation runs before training, at multiples of test_freq, and at the last step.
    periodic = len(steps) < 2 or steps[0] == 0 or math.gcd(*steps[: max(2, len(steps) - 1)]) > 1
    return "unsure" if periodic and "train" not in name else "train"


def _read(
    kind: _Kind, gaps: Sequence[Located], streams: Sequence[Stream], *, opens: bool, alone: bool
) -> Iterator[Located]:
    (stream,) = streams
    steps: dict[int, _Step] = {}
    named_step = _step_of(stream.path)
    flaws: list[Located] = []
    for row in json_rows(stream, partial(_check_row, named_step)):
        if isinstance(row, Row):
            # Validation always adds the key `reward`.
            is_eval = kind == "eval" or (kind == "unsure" and "reward" in row.fields)
            number = whole(row.fields.get("step", named_step)) or 0
            steps.setdefault(number, _Step("eval" if is_eval else "train")).add(row.line, row.fields)
        else:
            flaws.append(row)
    grouped = {number: step.groups(alone=alone and len(steps) == 1) for number, step in sorted(steps.items())}
    if opens:
        # One rollout to a prompt means a critic or a batch-wide baseline.
        single = all(_size(group) == 1 for groups in grouped.values() for group in groups)
        yield run_start(stream.name, FORMAT.name, engine="verl", estimator="other" if single else None)
    yield from flaws
    if any(step.split == "train" for step in steps.values()):
        yield from gaps
    if not flaws and not any(grouped.values()):
        yield no_samples(stream.name)
    for number, groups in grouped.items():
        yield from _samples(stream.name, number, steps[number], groups)


def _check_row(named_step: int | None, fields: dict[str, Any]) -> None:
    if "input" not in fields:
        raise BadLine("the row has no input", RESTORE)
    if whole(fields.get("step", named_step)) is None:
        raise BadLine("the row's step is not a whole number", RESTORE)


def _usual(sizes: Sequence[int]) -> int:
    counts = Counter(sizes)
    return min(counts, key=lambda size: (-counts[size], size), default=1)


def _size(group: Sequence[_Scored]) -> int:
    return max(len(group) if row.rollout is None else row.rollout + 1 for row in group)


def _samples(file: str, number: int, step: _Step, groups: Sequence[Sequence[_Scored]]) -> Iterator[Located]:
    # Step n trains on version n - 1, and validates what that gives.
    place = {"round": number, "split": step.split, "policy_version": number - (step.split == "train")}
    usual, padding = _usual([_size(group) for group in groups]), step.padding
    for group_index, group in enumerate(groups):
        common = place | {"group_index": group_index, "task_id": min(group, key=lambda row: row.output).task}
        first_rows: dict[int, _Scored] = {}
        for position, row in enumerate(group):
            index = position if row.rollout is None else row.rollout
            first = first_rows.setdefault(index, row)
            # The outputs of one rollout share its score.
            if first is row or first.output == row.output or repr(first.reward) != repr(row.reward):
                yield sample(file, row.line, row.reward, index=index, **common)
        if 0 < usual - len(first_rows) <= padding:
            padding -= usual - len(first_rows)
            for index in sorted(set(range(usual)) - set(first_rows)):
                yield sample(file, group[0].line, None, index=index, status="aborted", error=_REPLACED, **common)


FORMAT = Format("verl", _claims, _plan, order=6)
