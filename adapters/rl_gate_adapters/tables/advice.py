"""What to say where a table's names do not tell what its columns hold. The flags come from the values in them."""

import shlex
from collections.abc import Sequence
from itertools import groupby

import numpy as np

from rl_gate_adapters.tables.columns import NO_SCORE, PART, Columns, filled, is_a_flag, is_a_score, numbers_in, plain
from rl_gate_adapters.tables.rows import Rows
from rl_gate_tape.errors import InputError
from rl_gate_tape.text import first_few, printable, quote

_MOST_LISTED = 60
_COUNTS_TRAINING = ("episode", "epoch", "batch")


def flags(keys: dict[str, str]) -> str:
    return printable(" ".join(f"--column {shlex.quote(f'{name}={key}')}" for name, key in keys.items()))


def refusal(file: str, rows: Rows, cause: str) -> InputError:
    listed = first_few(rows.every_name, _MOST_LISTED, lambda name: quote(name, 100))
    return InputError(f"{printable(file)} is a table of samples, {cause}\nIts columns are: {listed}.")


def unused(rows: Rows, columns: Columns) -> list[str]:
    return [name for name in rows.every_name if name not in columns.keys.values() and rows.example(name) is not None]


def other_scores(rows: Rows, columns: Columns) -> list[str]:
    counts = {likely_step(rows, columns), *likely_task(rows, columns).values()}
    others = [name for name in unused(rows, columns) if is_a_score(rows, name) and name not in counts]
    # With no total, a column of 1.0 and 0.0 such as `accuracy` may well be a reward function.
    success = columns.keys.get("success") if {"reward", "turns"}.isdisjoint(columns.keys) else None
    is_a_part = success and "success" not in columns.given and not _is_true_or_false(rows, success)
    return [success, *others] if success and is_a_part else others


def _is_true_or_false(rows: Rows, key: str) -> bool:
    return all(str(each).lower() in ("true", "false") for each in filled(rows, key))


def total_among(rows: Rows, keys: Sequence[str]) -> str | None:
    """The column that is the sum of all the others."""
    scores = np.nan_to_num([rows.numbers(rows[key])[0] for key in keys])
    is_total = [len(keys) > 2 and each.any() and np.allclose(2 * each, scores.sum(axis=0)) for each in scores]
    return keys[is_total.index(True)] if sum(is_total) == 1 else None


def _verdicts(rows: Rows, columns: Columns) -> list[str]:
    return [key for key in other_scores(rows, columns) if _is_true_or_false(rows, key)]


def possible_rewards(rows: Rows, columns: Columns) -> list[str]:
    """Columns of true and false count only if there is no other score."""
    verdicts = _verdicts(rows, columns)
    scores = [*columns.parts.values(), *(key for key in other_scores(rows, columns) if key not in verdicts)]
    return scores or verdicts or [columns.keys[name] for name in ("success",) if name in columns.keys]


def no_reward(file: str, rows: Rows, columns: Columns, *, has_steps: bool) -> InputError:
    scores, verdicts = possible_rewards(rows, columns), _verdicts(rows, columns)
    rest = guesses(rows, columns, has_steps=has_steps)
    rest |= {"success": verdicts[0]} if len(verdicts) == 1 and "success" not in columns.keys else {}
    if not scores:
        return refusal(file, rows, "and no column looks like a reward. Name it with --column reward=KEY.")
    if total := scores[0] if len(scores) == 1 else total_among(rows, scores):
        return refusal(file, rows, f"and no column is named as the reward. Try: {flags({'reward': total} | rest)}")
    names = {key: name for name, key in columns.parts.items()}
    parts = {PART + names.get(key, key).replace("=", "_"): key for key in scores}
    choices = [f"If the reward is the sum of its scores, try: {flags(parts | rest)}"]
    choices += [f"If it is {quote(key)} alone, try: {flags({'reward': key} | rest)}" for key in scores[:5]]
    return refusal(file, rows, "\n".join(["and no column is named as the reward.", *choices]))


def no_groups(file: str, rows: Rows, columns: Columns, *, has_steps: bool) -> InputError:
    (key,) = likely_task(rows, columns).values()
    rest = guesses(rows, columns, has_steps=has_steps)
    choices = (
        "and no column is named as the task or the prompt, so its groups are not known.",
        f"If rows with the same {quote(key)} answer one prompt, try: {flags(rest)}",
        "If the run has no groups, try: --column task=",
    )
    return refusal(file, rows, "\n".join(choices))


def guesses(rows: Rows, columns: Columns, *, has_steps: bool) -> dict[str, str]:
    found = {"step": step} if not has_steps and (step := likely_step(rows, columns)) else {}
    found |= likely_task(rows, columns)
    texts = [key for key in unused(rows, columns) if is_prose(rows, key) and key not in found.values()]
    return found | ({"completion": texts[0]} if len(texts) == 1 and "completion" not in columns.keys else {})


def likely_step(rows: Rows, columns: Columns) -> str | None:
    """Of the whole numbers that never fall and that hold for several rows, the one that changes least often."""
    if "step" in columns.keys:
        return None
    counts = {}
    for key in unused(rows, columns):
        values = numbers_in(rows, key)
        if values is not None and not (values % 1).any() and (np.diff(values) >= 0).all():
            distinct, words = len(np.unique(values)), set(plain(key).split("_"))
            is_named = bool(words & {"step", *_COUNTS_TRAINING})
            if distinct > 2 and (is_named or (2 * distinct <= rows.size and not NO_SCORE.search(plain(key)))):
                counts[key] = distinct
    return min(counts, key=counts.__getitem__, default=None)


def likely_task(rows: Rows, columns: Columns) -> dict[str, str]:
    """The column whose values come in runs of one length, with several runs in a step."""
    if {"task", "prompt", "chat", "group"} & {*columns.keys, *columns.given}:
        return {}
    step = columns.keys.get("step") or likely_step(rows, columns)
    steps = len(list(groupby(rows[step]))) if step else 1
    found = {}
    for key in unused(rows, columns):
        sizes = [len(list(run)) for _, run in groupby(rows[key])][:-1]
        values = numbers_in(rows, key)
        is_an_id = values is None or not (is_a_flag(rows, key) or (values % 1).any())
        comes_in_runs = len(sizes) > steps and min(sizes) > 1 and sizes.count(min(sizes)) > len(sizes) / 2
        if key != step and is_an_id and comes_in_runs:
            found[key] = (len(set(map(str, rows[key]))), is_prose(rows, key))
    best = max(found, key=found.__getitem__, default=None)
    return {} if best is None else {"prompt" if found[best][1] else "task": best}


def is_prose(rows: Rows, key: str) -> bool:
    """Words that differ from row to row, unlike a label or a time."""
    texts = {each for each in rows[key] if isinstance(each, str)}
    wordy = [
        each for each in texts if " " in each.strip() and not each[:4].isdecimal() and each.lower() != each.upper()
    ]
    return len(texts) > 2 and 2 * len(wordy) > len(texts)
