"""NeMo-RL's log folder: `train_data_step{N}.jsonl` and `val_data_step{N}.jsonl`, a row for each sample."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import compress, groupby, pairwise
from typing import Any, NamedTuple

from rl_gate_adapters.domains import usual_domain
from rl_gate_adapters.formats.events import as_dict, fingerprint, run_start, sample, small, whole
from rl_gate_adapters.formats.importing import Format, Located, Part, flaw
from rl_gate_adapters.formats.paths import folder_of, name_of, require_one_run
from rl_gate_adapters.formats.rows import RESTORE, Row, first_keys, json_rows
from rl_gate_adapters.formats.steps import missing_steps, no_samples
from rl_gate_adapters.nemo_rl import LOG_KEYS
from rl_gate_tape.decoding import BadLine
from rl_gate_tape.errors import InputError
from rl_gate_tape.files import storage
from rl_gate_tape.files.streams import Stream
from rl_gate_tape.text import printable

_NAME = re.compile(r"(train|val)_data_step([0-9]{1,15})\.jsonl")
_IF_RESUMED = " If one resumed the other, copy both into one folder, the later over the earlier."


class Scored(NamedTuple):
    """A row without its tokens, which are most of it."""

    line: int
    idx: int
    reward: Any
    prompt: str | int  # equal within a group
    is_filtered: bool
    fields: dict[str, Any]


def _check_row(fields: dict[str, Any]) -> None:
    if whole(fields.get("idx")) is None:
        raise BadLine("the row's idx is not a whole number", RESTORE)


def _scored(row: Row) -> Scored:
    values = {
        key: value[0] if isinstance(value, list) and len(value) == 1 else value for key, value in row.fields.items()
    }
    idx, mask = int(row.fields["idx"]), _as_list(values.get("token_loss_mask"))
    # With dynamic sampling, `rewards` are those of the batch before the filter, and belong to other samples.
    is_filtered = "filtered_rewards" in values
    reward = small(values.get("filtered_rewards" if is_filtered else "rewards"))
    content = _as_list(values.get("content"))
    prompt, turns = _split_by_mask(content, mask) if mask else _split_by_role(content)
    # The environment's last message is its verdict, and no part of the answer.
    while turns and turns[-1].get("role") != "assistant":
        turns.pop()
    texts = [message.get("content") for message in prompt]
    # With NeMo Gym the messages are empty, and with images they are not text.
    text = "".join(texts) if all(isinstance(each, str) for each in texts) else ""
    tokens = _as_list(values.get("token_ids"))[: mask.index(1)] if 1 in mask else []
    task = fingerprint(text or tokens) if text or tokens else None
    fields: dict[str, Any] = {"task_id": task, "length": mask.count(1) if mask else None}
    # NeMo Gym sends each task to an agent, which has its own grader.
    fields["domain"] = usual_domain(values, as_dict(values.get("agent_ref")).get("name"))
    if values.get("sample_loss_mask") == 0 or (mask and not any(mask)):
        fields["trained"] = False
    elif advantages := list(compress(_as_list(values.get("advantages")), mask)):
        fields["advantage"] = _mean(advantages)
    if text and turns:
        completion = turns[0].get("content") if mask and len(turns) == 1 else turns
        fields |= {
            "completion_hash": fingerprint(completion),
            "prompt": text if mask else prompt,
            "completion": completion,
        }
    return Scored(row.line, idx, reward, fingerprint(tokens) if tokens else task or idx, is_filtered, fields)


def _split_by_role(content: list[Any]) -> tuple[list[Any], list[Any]]:
    """Validation rows hold messages."""
    messages = [as_dict(message) for message in content]
    first_turn = next((at for at, each in enumerate(messages) if each.get("role") == "assistant"), len(messages))
    return messages[:first_turn], messages[first_turn:]


def _split_by_mask(content: list[Any], mask: list[Any]) -> tuple[list[Any], list[Any]]:
    """Training rows hold no roles. Each run of ones in the mask is a turn, and the environment answers each."""
    first_turn = max(len(content) - 2 * sum(value == 1 for value, _ in groupby(mask)), 1)
    turns = [
        {"role": "environment" if at % 2 else "assistant", "content": text}
        for at, text in enumerate(content[first_turn:])
    ]
    return [{"content": text} for text in content[:first_turn]], turns


def _mean(of_tokens: list[Any]) -> float | str:
    """NaN if any of them is no number."""
    try:
        mean = math.fsum(of_tokens) / len(of_tokens)
    except (TypeError, ValueError, OverflowError):
        return "NaN"
    return mean if math.isfinite(mean) else "NaN"


def _as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def _claims(path: str, head: bytes) -> bool:
    keys, seen_all = first_keys(head)
    if _NAME.fullmatch(name_of(path)):
        # Distillation writes files of that name too, with no rewards.
        return not (seen_all and keys == {"content", "input_lengths", "idx"})
    return {"rewards", "token_loss_mask", "sample_loss_mask"} <= keys or keys == {"content", "rewards", "idx"}


def _plan(paths: Sequence[str]) -> list[Part]:
    require_one_run(map(folder_of, paths), "NeMo-RL files", _IF_RESUMED)
    files: dict[str, dict[int, str]] = {"train": {}, "eval": {}}
    for path in paths:
        if not (named := _NAME.fullmatch(name_of(path))):
            raise InputError(
                f"{printable(storage.shown(path))} holds NeMo-RL's rows, and only a file's name tells their step. "
                "Name it train_data_stepN.jsonl or val_data_stepN.jsonl, or move it away if it is a copy."
            )
        steps = files["train" if named[1] == "train" else "eval"]
        require_one_run([steps.setdefault(int(named[2]), path), path], "NeMo-RL files")
    gaps = missing_steps(files["train"], 1, files["eval"])
    parts: list[Part] = []
    for split, steps in files.items():
        for step, path in sorted(steps.items()):
            opening = None if parts else gaps
            parts.append(Part((path,), partial(_read, step, split, opening, alone=len(steps) == 1)))
    return parts


def _read(
    step: int, split: str, opening: Sequence[Located] | None, streams: Sequence[Stream], *, alone: bool
) -> Iterator[Located]:
    (stream,) = streams
    rows, flaws = [], []
    for row in json_rows(stream, _check_row):
        if isinstance(row, Row):
            rows.append(_scored(row))
        else:
            flaws.append(row)
    gaps = list(_gaps(stream.name, rows))
    size = _group_size(rows, may_divide=not (alone or gaps or flaws))
    if opening is not None:
        # One sample to a prompt means a critic or a batch-wide baseline.
        estimator = "other" if size == 1 or split == "eval" else None
        sampling = "filtered" if any(row.is_filtered for row in rows) else None
        yield run_start(stream.name, FORMAT.name, engine="nemo-rl", estimator=estimator, sampling=sampling)
        yield from opening
    # A bad line leaves a gap too, which its own flaw explains.
    yield from flaws or gaps
    if not (rows or flaws):
        yield no_samples(stream.name)
    # Step n trains on version n - 1, and validates what that gives.
    place = {"round": step, "split": split, "policy_version": step - (split == "train")}
    for each in rows:
        group, index = divmod(each.idx, size)
        yield sample(stream.name, each.line, each.reward, group_index=group, index=index, **place, **each.fields)


def _gaps(file: str, rows: Sequence[Scored]) -> Iterator[Located]:
    lines = {row.idx: row.line for row in rows}
    for before, idx in pairwise([-1, *sorted(lines)]):
        if idx > before + 1:
            missing = (
                f"row with idx {idx - 1} is" if idx == before + 2 else f"rows with idx {before + 1} to {idx - 1} are"
            )
            yield flaw(file, lines[idx], f"the {missing} missing", RESTORE, check="complete")


def _group_size(rows: Sequence[Scored], *, may_divide: bool) -> int:
    """The rows name no group, but each prompt's samples are next to each other."""
    prompts = [prompt for _, prompt in sorted({row.idx: row.prompt for row in rows}.items())]
    runs = [len(list(run)) for _, run in groupby(prompts)]
    # A prompt may come twice in a row. A divisor that comes from lost rows will not match the other steps.
    if may_divide and math.gcd(*runs) > 1:
        return math.gcd(*runs)
    counts = Counter(runs)
    return min(counts, key=lambda size: (-counts[size], size), default=1)


FORMAT = Format("nemo-rl", _claims, _plan, planned_steps=LOG_KEYS.plan)
