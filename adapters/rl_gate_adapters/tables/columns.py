"""Which of a table's columns holds what: the usual names, and those that the user gave."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, reduce
from typing import Any

import numpy as np

from rl_gate_adapters.domains import USUAL_KEYS
from rl_gate_adapters.formats.naming import step_in
from rl_gate_adapters.tables.rows import Array, Rows, converted, is_chat, is_objects
from rl_gate_tape.metric_names import update_quantity

PART = "part."
# `--column split=eval` says it of every row, where there is no column of that name.
SPLITS = ("train", "eval")

_ANSWER = "(?:completion|response|generation|output)"
_ID = "_(?:id|idx|index|uid|hash)"
# What people call a list of samples, or of groups, in a row or in a JSON file.
LISTS = f"(?:{_ANSWER}|sample|example|rollout|group|episode|candidate|result|record|row)s|trajectories|data"
# Patterns for a whole name, the best first. No flag maps the last five.
USUAL: Mapping[str, Sequence[str]] = {
    "step": (
        "(?:trainer_)?global_step",
        "(?:train|training|grpo|ppo|rl|update|optimizer)_step|step(?:_idx|_num|_number)?",
        "iteration|iter|update|round|policy_version",
        "(?:checkpoint|ckpt)(?:_step)?",
    ),
    "task": (f"(?:task|problem|prompt|question|example|instance|query){_ID}|qid", "task"),
    "domain": (*USUAL_KEYS, "env_name|env_id|environment|env|dataset"),
    "split": ("split", "phase|mode"),
    "reward": ("(?:total|final|overall|scalar|episode)_rewards?|rewards?_total", "rewards?", "scores?", "return"),
    "success": ("(?:is_)?(?:success|correct|solved)|passed", "acc|accuracy"),
    "prompt": ("(?:user_)?prompts?(?:_text)?", "questions?|problem|query|queries|instruction|inputs?(?:_text)?"),
    "completion": (
        f"{_ANSWER}s?(?:_text)?",
        f"(?:decoded|model|assistant|generated|raw)_(?:{_ANSWER}|text|answer)s?",
        "prediction|text",
    ),
    "reference": (
        "reference|ground_truth|gts?|gold|(?:gold|expected|correct|reference|true)_answer",
        "solution|target",
    ),
    "length": (f"(?:{_ANSWER}_)?(?:len|length|tokens|num_tokens|n_tokens|token_count)", "(?:episode|ep)_len(?:gth)?"),
    "status": ("status",),
    "truncated": ("(?:is_)?truncated", "finish_reason"),
    "group": (f"group(?:{_ID})?|uid",),
    "run": ("run(?:_id|_name)?|experiment",),
    "chat": ("messages|conversations?",),
    "turns": ("steps|turns|history|trajectory|transitions",),
}
# Beside a list of samples, a column of this name holds their mean.
_OF_ONE_SAMPLE = ("reward", "success", "length", "truncated")
_WRAPPERS = "(?:train|data|metrics|meta|metadata|info|extra_info|result|sample)"
_PARTS = (
    re.compile(r"(?:parts?|rewards?|scores|reward_(?:parts|components|breakdown))[/.](.+)", re.IGNORECASE),
    re.compile(r"([^/]+?)[_ ](?:reward(?:_func|_fn)?|component)|reward[_ ]([^/]+)", re.IGNORECASE),
)
# Words for what is said of a score, and for numbers that score nothing.
NO_SCORE = re.compile(
    r"(?:^|_)(?:mean|avg|average|std|var|min|max|group|baseline|running|cumulative|normali[sz]ed|weights?|advantages?"
    r"|ids?|idx|index|len|length|chars|tokens?|count|n|num|time|timestamp|seconds|seed|rank|version|epoch|episode|batch"
    r"|steps?|turns?|logp|logprobs?|kl|entropy|loss|lr|temperature|unnamed)(?:_|$)"
)
TRAIN_WORDS = ("train", "training", "rollout", "rollouts")
EVAL_WORDS = ("eval", "evaluation", "val", "valid", "validation", "test", "dev", "holdout", "heldout")


@dataclass(frozen=True)
class Columns:
    """By NAME, as in `--column`: the column. A NAME that the user left empty has none."""

    keys: Mapping[str, str]
    given: Mapping[str, str]
    seen: frozenset[str]
    # Where each row lists the samples of a group, or of a whole step: as objects, or in lists side by side.
    nested_in: tuple[str, ...] = ()
    spread_by: str | None = None
    adds_parts: bool = True  # where no column is the reward
    has_a_loss: bool = False  # A row that has one, and several samples, is a step's.

    @property
    def parts(self) -> dict[str, str]:
        return {name.removeprefix(PART): key for name, key in self.keys.items() if name.startswith(PART)}

    def arranged(self, rows: Rows) -> Rows:
        """With a row for each sample."""
        if self.has_a_loss and (lists := self.nested_in or [self.spread_by or ""])[0]:
            rows = rows.take(np.flatnonzero(list(map(bool, rows[lists[0]]))))  # Not every step keeps answers.
        rows = reduce(Rows.unnested, self.nested_in, rows)
        return rows.spread(self.spread_by) if self.spread_by else rows

    def with_later(self, rows: Rows) -> "Columns":
        """Rows can gain columns as a run goes on, such as a `split` that only evals have."""
        if self.seen.issuperset(rows.every_name):
            return self
        later = {name: key for name, key in _recognised(rows, self.given).items() if key not in self.seen}
        fixed = {"step", "reward", "task", "group"}
        return replace(self, keys={**{name: key for name, key in later.items() if name not in fixed}, **self.keys})


def choose(rows: Rows, given: Mapping[str, str]) -> Columns:
    """By a table's first rows."""
    has_a_loss = any(map(update_quantity, rows.every_name))
    for key in _named([LISTS], rows.names):
        if is_objects(rows.example(key)) and not is_chat(rows.example(key)):
            unnested = rows.unnested(key)
            inner = choose(unnested, given)
            # Objects with no score of their own are the turns of one answer.
            own = {name for each in rows[key] if is_objects(each) for name in each[0]}
            if inner.nested_in or any(is_a_score(unnested, name) for name in own):
                return replace(inner, nested_in=(key, *inner.nested_in), has_a_loss=has_a_loss)
    keys = _recognised(rows, given)
    if spread_by := _listed(rows, keys) or (has_a_loss and _listed(rows, _recognised(_only_lists(rows), given))):
        rows = rows.spread(spread_by)
        keys = _recognised(rows, given)
    return Columns(keys, given, frozenset(rows.every_name), spread_by=spread_by or None, has_a_loss=has_a_loss)


def _only_lists(rows: Rows) -> Rows:
    """A step's mean reward can stand beside the list of its answers' rewards."""
    return replace(rows, names=[name for name in rows.names if type(rows.example(name)) is list])


def _listed(rows: Rows, keys: Mapping[str, str]) -> str | None:
    """The column that lists a group's answers, or else their rewards. Other lists are an episode's turns."""
    has_a_list = {name: type(rows.example(keys[name])) is list for name in ("completion", "reward") if name in keys}
    if not all(has_a_list.values()):
        return None
    if "completion" in keys:
        return None if is_chat(rows.example(keys["completion"])) else keys["completion"]
    if "reward" in keys and {"prompt", "task"} & keys.keys() and not {"turns", "chat"} & keys.keys():
        sizes = [len(each) for each in rows[keys["reward"]] if type(each) is list]
        return keys["reward"] if 2 * sizes.count(max(sizes)) > len(sizes) else None
    return None


def _recognised(rows: Rows, given: Mapping[str, str]) -> dict[str, str]:
    keys = {name: find(rows.every_name, key) or key for name, key in given.items() if key}
    gives_parts = any(name.startswith(PART) for name in keys)
    own = [key for key in rows.every_name if key not in rows.shared and key.partition("/")[0] not in rows.shared]
    for name, patterns in USUAL.items():
        free = [key for key in (own if name in _OF_ONE_SAMPLE else rows.every_name) if key not in keys.values()]
        fitting = [key for key in _named(patterns, free) if _fits(name, rows, key)]
        if name == "reward" and any(_is_turns(rows, key) for key in _named(USUAL["turns"], free)):
            # An episode's own score comes before its turns' rewards.
            fitting.sort(key=lambda key: not _is_scalar(rows, key))
        if name not in given and fitting:
            keys[name] = fitting[0]
    if "task" in keys and "task" not in given and "prompt" in keys and plain(keys["task"]) == "task":
        pairs = set(zip(map(str, rows[keys["task"]]), map(str, rows[keys["prompt"]]), strict=True))
        if len(dict(pairs)) < len(pairs):  # It names a kind of task, such as "maths".
            kind = keys.pop("task")
            keys |= {"domain": kind} if "domain" not in {*keys, *given} and _is_a_domain(rows, kind) else {}
    if "completion" in keys and "reference" not in {*keys, *given} and (answer := find(rows.names, "answer")):
        keys |= {} if answer in keys.values() else {"reference": answer}
    for key in () if gives_parts else own:
        found_part = next(filter(None, (pattern.fullmatch(key) for pattern in _PARTS)), None)
        if found_part and key not in keys.values() and is_a_score(rows, key):
            name = PART + found_part[found_part.lastindex or 0]
            keys |= {} if name in given else {name: key}
    return keys


def _named(patterns: Sequence[str], names: Sequence[str]) -> Iterator[str]:
    """A name at the top comes before one inside an object, such as `metrics/reward`."""
    for pattern in patterns:
        yield from (name for name in names if re.fullmatch(pattern, plain(name)))
    for pattern in patterns:
        yield from (name for name in names if re.fullmatch(f"{_WRAPPERS}_(?:{pattern})", plain(name)))


@lru_cache(4096)
def plain(name: str) -> str:
    """In lower case, with its words joined by underscores."""
    return re.sub(r"[\W_]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)).strip("_").lower()


def find(names: Sequence[str], key: str) -> str | None:
    """The column that a user means, who may spell `metrics/reward` as `metrics.reward`."""
    return key if key in names else next((name for name in names if plain(name) == plain(key) != ""), None)


def is_usual(name: str) -> bool:
    return any(any(_named(patterns, [name])) for patterns in USUAL.values())


def filled(rows: Rows, key: str) -> list[Any]:
    return [each for each in rows[key] if each is not None and each != ""]


def numbers_in(rows: Rows, key: str) -> Array | None:
    """None unless most of its values are numbers."""
    cells = filled(rows, key)
    values = rows.numbers(cells)[0]
    floats = sum(type(each) is float and each != each for each in cells)
    return values if 2 * (np.count_nonzero(~np.isnan(values)) + floats) > len(cells) else None


def is_a_score(rows: Rows, key: str) -> bool:
    is_numeric = numbers_in(rows, key) is not None or rows.example(key) is None
    return is_numeric and key not in rows.shared and not NO_SCORE.search(plain(key))


def is_a_flag(rows: Rows, key: str) -> bool:
    values = numbers_in(rows, key)
    return values is not None and bool(np.isin(values[~np.isnan(values)], (0, 1)).all())


def _is_text(rows: Rows, key: str) -> bool:
    """Not a list of token ids. A column of JSON numbers is no text either."""
    value = rows.example(key)
    while type(value) is list and value and not is_chat(value):
        value = value[0]
    return value is None or isinstance(value, str) or is_chat(value)


def _is_a_step(rows: Rows, key: str) -> bool:
    if plain(key).startswith(("checkpoint", "ckpt")):
        return None not in converted(list(map(str, rows[key])), step_in)
    return type(rows.example(key)) is not dict


def _is_scalar(rows: Rows, key: str) -> bool:
    return not isinstance(rows.example(key), dict | list)


def _is_a_reward(rows: Rows, key: str) -> bool:
    return type(rows.example(key)) is not dict


def _is_a_split(rows: Rows, key: str) -> bool:
    words = {str(each).strip().lower() for each in filled(rows, key)}
    return plain(key) == "split" or words.issubset((*TRAIN_WORDS, *EVAL_WORDS))


def _is_a_domain(rows: Rows, key: str) -> bool:
    """Its names enter verdicts, so a column that only may be the domain must hold a few short ones."""
    names = set(map(str, filled(rows, key)))
    are_labels = 2 * len(names) <= rows.size and all(len(name.split()) <= 3 for name in names)
    return _is_scalar(rows, key) and (plain(key).endswith(USUAL_KEYS) or are_labels)


def _is_a_count(rows: Rows, key: str) -> bool:
    values = numbers_in(rows, key)
    return values is not None and not (values[np.isfinite(values)] % 1).any()


def _is_turns(rows: Rows, key: str) -> bool:
    return any(map(is_objects, rows[key]))


_TESTS: Mapping[str, Callable[[Rows, str], bool]] = {
    "step": _is_a_step,
    "domain": _is_a_domain,
    "split": _is_a_split,
    "reward": _is_a_reward,
    "success": is_a_flag,
    "prompt": _is_text,
    "completion": _is_text,
    "reference": lambda rows, key: True,
    "length": _is_a_count,
    "chat": lambda rows, key: is_chat(rows.example(key)),
    "turns": _is_turns,
}


def _fits(name: str, rows: Rows, key: str) -> bool:
    return _TESTS.get(name, _is_scalar)(rows, key)
