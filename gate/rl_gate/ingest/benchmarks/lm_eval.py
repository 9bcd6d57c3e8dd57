"""lm-eval: a file of totals for each run, and beside it a file of rows for each benchmark."""

import math
import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec import UNSET, Struct, field

from rl_gate.evidence.benchmarks import Benchmark, Score, setting
from rl_gate.ingest.benchmarks.folder import RUN_AGAIN, Folder
from rl_gate.ingest.benchmarks.scores import (
    Evaluation,
    Numbers,
    is_close,
    listed,
    numbers,
    refuse_too_many,
    settings_of,
    share_guessed,
    total_of,
    usable,
    with_chance,
    without,
)
from rl_gate_tape.errors import InputError
from rl_gate_tape.text import quote

NAME = "lm-eval"

_TIME = r"\d{4}-\d\d-\d\dT\d\d-\d\d-\d\d(?:\.\d+)?"
_TOTALS, _ROWS = re.compile(rf".*_({_TIME})\.json"), re.compile(rf"samples_.*_{_TIME}\.jsonl")
# The first of these is the model. vLLM's adapter comes first, though lm-eval itself names the base then.
_ADAPTER_KEYS, _MODEL_KEYS = ("lora_local_path", "peft", "delta"), ("pretrained", "model", "path", "engine")
# The model's other arguments say where and how fast it runs.
_ARGUMENTS_THAT_ARE_SETTINGS = (
    "add_bos_token",
    "chat_template_args",
    "enable_thinking",
    "max_gen_toks",
    "think_end_token",
)
# Names, and where the data lies. Each task's own hash says whether it is the same data.
_NOT_SETTINGS = ("task", "task_alias", "tag", "dataset_path", "dataset_kwargs", "unsafe_code")
# A model that guesses each token does worse than these, and any that has learned a language does better.
_GUESSED_LIKELIHOODS = {"perplexity": 1e4, "word_perplexity": 1e4, "byte_perplexity": 8.0, "bits_per_byte": 3.0}


class _Counts(Struct):
    original: int
    effective: int


class _Config(Struct):
    model_args: dict[str, Any] | str | None = None
    gen_kwargs: dict[str, Any] | str | None = None
    use_cache: str | None = None


class _Totals(Struct):
    results: dict[str, dict[str, Any]]
    configs: dict[str, dict[str, Any]]
    config: _Config
    counts: dict[str, _Counts] = field(name="n-samples")
    shots: dict[str, Any] = field(name="n-shot", default_factory=dict)
    versions: dict[str, Any] = {}
    higher_is_better: dict[str, dict[str, Any]] = {}
    group_subtasks: dict[str, list[str]] = {}
    model_name: str | None = None
    system_instruction_sha: str | None = None
    chat_template_sha: str | None = None


class _Choice(Struct, array_like=True, gc=False):
    """Only their number is needed."""


class _Row(Struct, gc=False):
    """Each benchmark adds a field for each of its metrics."""

    doc_id: int
    doc_hash: str
    prompt_hash: str
    filter: str = "none"
    target_hash: str = ""


class _RowWithChoices(_Row):
    filtered_resps: list[_Choice | str | float | None] = []


class _Mean(NamedTuple):
    """One way in which rows could give a total."""

    values: Numbers
    weights: Numbers | None = None
    is_exponential: bool = False

    def gives(self, reported: float) -> bool:
        total = total_of(self.values, self.weights)
        if self.is_exponential:
            return reported > 0 and is_close(total, math.log(reported))
        return is_close(total, reported)


def is_result(name: str) -> bool:
    return bool(_TOTALS.fullmatch(name) or _ROWS.fullmatch(name))


def read(folder: Folder, files: Sequence[str]) -> Iterator[Evaluation]:
    unread = {file for file in files if file.endswith(".jsonl")}
    for file in files:
        if not (named := _TOTALS.fullmatch(file)):
            continue
        totals, benchmarks = folder.document(file, _Totals), {}
        for name in totals.results:
            # Older releases list a lone benchmark as a group with no members.
            if name in totals.configs or name not in totals.group_subtasks:
                rows = posixpath.join(posixpath.dirname(file), f"samples_{name}_{named[1]}.jsonl")
                benchmarks[name] = _benchmark(folder, totals, name, rows if rows in unread else None)
                unread.discard(rows)
        groups = {name: _group(totals, name, benchmarks) for name in totals.group_subtasks if name not in benchmarks}
        benchmarks |= {name: group for name, group in groups.items() if group.scores}
        yield from (Evaluation(name, _model(totals), benchmark) for name, benchmark in benchmarks.items())
    if unread:
        raise InputError(
            f"{folder.place(min(unread))} has no results_*.json of the same run that lists it. {RUN_AGAIN}"
        )


def _arguments(given: dict[str, Any] | str | None) -> dict[str, Any]:
    """Older releases keep the command line's own text."""
    if isinstance(given, str):
        return {key.strip(): value for key, _, value in (each.partition("=") for each in given.split(",") if each)}
    return given or {}


def _model(totals: _Totals) -> str | None:
    given = {key: str(value) for key, value in _arguments(totals.config.model_args).items() if value}
    if adapter := next((given[key] for key in _ADAPTER_KEYS if key in given), None):
        return adapter
    model = next((given[key] for key in _MODEL_KEYS if key in given), totals.model_name)
    return model and posixpath.join(model, *(given[key] for key in ("subfolder", "gguf_file") if key in given))


def _settings(totals: _Totals, name: str) -> dict[str, str]:
    config, arguments = without(totals.configs.get(name, {}), _NOT_SETTINGS), _arguments(totals.config.model_args)
    if isinstance(metadata := config.get("metadata"), dict):
        config["metadata"] = without(metadata, [*arguments, "config_source"])
    if isinstance(sampling := config.get("generation_kwargs"), dict):
        given = totals.config.gen_kwargs
        config["generation_kwargs"] = without(sampling | (given if isinstance(given, dict) else {}), ["seed"])
    return settings_of(
        config
        | {key: arguments.get(key) for key in _ARGUMENTS_THAT_ARE_SETTINGS}
        | {"harness": NAME, "version": totals.versions.get(name), "num_fewshot": totals.shots.get(name)}
        | {"system_instruction": totals.system_instruction_sha, "chat_template": totals.chat_template_sha}
    )


def _reported(totals: _Totals, name: str) -> dict[str, Score]:
    """Each score by its name, `metric,filter`, as yet without its tasks."""
    scores = {}
    for key, total in totals.results.get(name, {}).items():
        metric, comma, _ = key.partition(",")
        if comma and not metric.endswith("_stderr"):
            direction = totals.higher_is_better.get(name, {}).get(metric)
            scores[key] = Score(None, usable(total), direction if isinstance(direction, bool) else None)
    return scores


def _benchmark(folder: Folder, totals: _Totals, name: str, file: str | None) -> Benchmark:
    scores, counts = _reported(totals, name), totals.counts.get(name)
    settings, incomplete = _settings(totals, name), list(_shortfalls(totals, name, scores))
    if file is None or counts is None:
        incomplete.append("has no per-task results: run it with --log_samples")
        return Benchmark([], scores, settings=settings, incomplete=incomplete)
    refuse_too_many(scores, folder.place(file))
    fields = {metric: f"metric_{n}" for n, metric in enumerate({key.partition(",")[0] for key in scores})}
    config = totals.configs.get(name, {})
    kind = _RowWithChoices if config.get("output_type") == "multiple_choice" else _Row
    by_filter, is_torn = _rows_by_filter(folder, file, kind, fields)
    filters = {key.partition(",")[2] for key in scores}
    # Only the tasks that every filter has, so that the lists are of one length.
    ids = sorted(set.intersection(*(set(by_filter[each]) for each in filters))) if filters else []
    if is_torn or len(ids) < counts.effective:
        incomplete.append(f"was cut short: it has rows for {len(ids):,} of {counts.effective:,} tasks")
    rows = {each: list(map(by_filter[each].__getitem__, ids)) for each in filters}
    tasks = next(iter(rows.values()), [])
    guessed = _share_guessed(tasks, fields)
    for key, score in scores.items():
        metric, _, filter_name = key.partition(",")
        cells = list(map(attrgetter(fields[metric]), rows[filter_name]))
        if UNSET in cells:
            # If the model's answers decide which tasks get this score, the two sides have it for other tasks.
            settings[f"the tasks that have {key}"] = setting([cell is not UNSET for cell in cells])
        scores[key] = _with_chance(_with_tasks(score, _means(cells), _is_a_plain_mean(config, metric)), metric, guessed)
    contents = [row.doc_hash[:8] + row.prompt_hash[:8] for row in tasks]
    return Benchmark(list(map(str, ids)), scores, contents, settings, incomplete, may_be_stale=_is_served(totals))


def _is_served(totals: _Totals) -> bool:
    arguments = _arguments(totals.config.model_args)
    return "base_url" in arguments or "pretrained" not in arguments


def _share_guessed(tasks: Sequence[_Row], metrics: Collection[str]) -> float | None:
    requests_a_choice = 2 if "acc_mutual_info" in metrics else 1
    choices = [len(row.filtered_resps) // requests_a_choice for row in tasks if isinstance(row, _RowWithChoices)]
    return share_guessed([row.target_hash for row in tasks], choices)


def _with_chance(score: Score, metric: str, guessed: float | None) -> Score:
    if metric in _GUESSED_LIKELIHOODS:
        return msgspec.structs.replace(score, chance=_GUESSED_LIKELIHOODS[metric])
    if metric == "f1" and guessed:  # Always saying yes has full recall.
        guessed = 2 * guessed / (1 + guessed)
    return with_chance(score, guessed)


def _shortfalls(totals: _Totals, name: str, scores: Mapping[str, Score]) -> Iterator[str]:
    if (counts := totals.counts.get(name)) and counts.effective < counts.original:
        yield f"was limited to {counts.effective:,} of {counts.original:,} tasks: run it without --limit or --samples"
    if totals.config.use_cache is not None:
        yield "may hold another model's answers, from lm-eval's cache: run it without --use_cache"
    if not scores or any(key.startswith("bypass,") for key in scores):
        yield "was not scored: run it without --predict_only"


def _rows_by_filter(
    folder: Folder, file: str, kind: type[_Row], fields: Mapping[str, str]
) -> tuple[Mapping[str, dict[int, _Row]], bool]:
    if taken := fields.keys() & set(kind.__struct_fields__):
        raise InputError(
            f"{folder.place(file)} has a metric named {quote(min(taken))}, as lm-eval's own key is. Rename it."
        )
    try:
        added = [(name, Any, field(name=metric, default=UNSET)) for metric, name in fields.items()]
        shape: Any = msgspec.defstruct("Row", added, bases=(kind,))
    except ValueError:
        raise InputError(f"{folder.place(file)} has a metric with quotes or escapes in its name. Rename it.") from None
    rows: list[_Row] = []
    is_torn = folder.read_rows(file, shape, rows.extend)
    by_filter: defaultdict[str, dict[int, _Row]] = defaultdict(dict)
    for row in rows:
        by_filter[row.filter][row.doc_id] = row
    if sum(map(len, by_filter.values())) < len(rows):
        twice = next(row for row in rows if by_filter[row.filter][row.doc_id] is not row)
        raise InputError(f"{folder.place(file)} has two rows for task {twice.doc_id}. {RUN_AGAIN}")
    return by_filter, is_torn


def _is_a_plain_mean(config: Mapping[str, Any], metric: str) -> bool:
    if not isinstance(declared := config.get("metric_list"), list):
        return False
    own = (each for each in declared if isinstance(each, dict) and each.get("metric") == metric)
    return any(each.get("aggregation") in ("mean", "nanmean") for each in own)


def _means(cells: list[Any]) -> Iterator[_Mean]:
    """A benchmark may bring its own way to sum up, so the rows' shape is trusted over the metric's name."""
    kinds = set(map(type, cells))
    if type(UNSET) in kinds:
        # A metric may cover only some tasks, such as those of one subject.
        covered = np.array([cell is not UNSET for cell in cells])
        for mean in _means([cell for cell in cells if cell is not UNSET]):
            values, weights = np.zeros((2, len(cells)))
            values[covered], weights[covered] = mean.values, 1 if mean.weights is None else mean.weights
            yield _Mean(values, weights, mean.is_exponential)
    elif kinds and kinds <= {float, int, bool, type(None)}:
        values = numbers([usable(cell) for cell in cells] if int in kinds else cells)
        yield from (_Mean(values), _Mean(100 * values), _Mean(-values, is_exponential=True))
    elif kinds == {list}:
        yield from _pooled_means(cells)


def _pooled_means(cells: list[list[Any]]) -> Iterator[_Mean]:
    kinds = {type(each) for cell in cells for each in cell}
    if kinds == {bool}:  # IFEval: whether each instruction was followed
        counts = numbers(list(map(len, cells)))
        yield _Mean(numbers(list(map(sum, cells))) / np.maximum(counts, 1), counts)
    elif kinds <= {float, int, type(None)} and set(map(len, cells)) == {2}:
        first, second = numbers([list(map(usable, cell)) for cell in cells]).T
        if np.isin([first, second], (0, 1)).all():  # F1: the label and the prediction
            yield _Mean(first * second, first + second)
        if (second > 0).all():  # a log-likelihood, and the length of its text
            yield _Mean(-first / second, second, is_exponential=True)
            yield _Mean(-first / second / math.log(2), second)


def _with_tasks(score: Score, means: Iterator[_Mean], is_a_plain_mean: bool = False) -> Score:
    """The score with the first of the means that gives its total. One NaN among the rows leaves no total to go by."""
    found = next(
        (it for it in means if (is_a_plain_mean if score.reported is None else it.gives(score.reported))), None
    )
    if found is None:
        return score
    weights = None if found.weights is None else found.weights.tolist()
    return msgspec.structs.replace(
        score, values=listed(found.values), weights=weights, is_exponential=found.is_exponential
    )


def _group(totals: _Totals, name: str, benchmarks: Mapping[str, Benchmark]) -> Benchmark:
    """A group such as MMLU, with its members' tasks. A total that they do not give is left to the members."""
    below, waiting = {name}, [name]
    while waiting:
        added = set(totals.group_subtasks.get(waiting.pop(), ())) - below
        below |= added
        waiting += added
    members = {each: benchmarks[each] for each in sorted(below & benchmarks.keys())}
    scores, settings = _reported(totals, name), settings_of({"harness": NAME})
    if lacking := [each for each, member in members.items() if member.incomplete]:
        incomplete = [f"has members with incomplete results, such as {quote(lacking[0])}"]
        return Benchmark([], scores, settings=settings, incomplete=incomplete, members=list(members))
    scores = {key: _with_tasks(score, _group_means(list(members.values()), key)) for key, score in scores.items()}
    tasks = [f"{each}/{task}" for each, member in members.items() for task in member.tasks]
    scores = {key: _with_members_chance(it, key, members.values()) for key, it in scores.items() if it.values}
    return Benchmark(tasks, scores, settings=settings, members=list(members))


def _with_members_chance(score: Score, key: str, members: Collection[Benchmark]) -> Score:
    own = [(member.scores.get(key, Score(None, chance=0)).chance, len(member.tasks)) for member in members]
    chances = numbers([chance for chance, _ in own]).repeat([size for _, size in own])
    chance = total_of(chances, None if score.weights is None else numbers(score.weights))
    return score if np.isnan(chances).any() else msgspec.structs.replace(score, chance=chance)


def _group_means(members: Sequence[Benchmark], key: str) -> Iterator[_Mean]:
    """Its members' totals are weighted by their size, or all alike."""
    values, shares = [], []
    for member in members:
        size = len(member.tasks)
        score = member.scores.get(key, Score([0.0] * size, weights=[0.0] * size))
        if score.values is None or score.is_exponential:
            return
        weights = np.ones(size) if score.weights is None else numbers(score.weights)
        values.append(numbers(score.values))
        shares.append(weights / (weights.sum() or 1))
    if members:
        pooled = np.concatenate(values)
        yield _Mean(pooled)
        yield _Mean(pooled, np.concatenate([each * len(each) for each in shares]))
        yield _Mean(pooled, np.concatenate(shares))
