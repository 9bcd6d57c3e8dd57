"""Inspect AI: a log for each benchmark and model, as a zip (`.eval`) or as one JSON object."""

import re
import sys
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from functools import cache
from hashlib import blake2b
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw, Struct

from rl_gate.evidence.benchmarks import Benchmark, Score
from rl_gate.ingest.benchmarks.folder import (
    MAX_LOG_BYTES,
    MAX_SUMMARY_BYTES,
    RUN_AGAIN,
    Folder,
    Shape,
    decoded,
    refuse_over,
)
from rl_gate.ingest.benchmarks.scores import (
    Evaluation,
    Tries,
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
from rl_gate_tape.text import is_numeral, shorten
from rl_gate_tape.weights.checkpoints import require_regular

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

NAME = "Inspect AI"

_LOG = re.compile(r".*\.eval|\d{4}-\d\d-\d\dT\d\d[:-]\d\d[:-]\d\d.*\.json")
_ZSTD_METHOD = 93
_CACHE_HIT = re.compile(rb'"cache":\s*"read"')
_CONVERT = "Convert it with `inspect log convert --to eval`, or run Inspect with `--log-format eval`."
_GRADES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}
_WORDS = {"yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}
_SPREAD = re.compile(r"(.*[_/])?(stderr|std|var|ci|ci_\w+|lower|upper)\d*")
_LIMIT_OF_A_TASK = re.compile(r"(sample_)?limit|(max|n|num)_(samples|tasks|examples|questions)")
# A summary keeps this much of each text, so a whole sample is compared by no more.
_KEPT_CHARACTERS = 5120
_RUN_SETTINGS = (
    *("epochs", "epochs_reducer", "score_on_error", "approval"),
    *("message_limit", "token_limit", "turn_limit", "time_limit", "working_limit", "cost_limit"),
)
_ARGUMENTS_THAT_ARE_SETTINGS = (
    "do_sample",
    "chat_template",
    "use_chat_template",
    "enable_thinking",
    "generation_config",
)
_NOT_SETTINGS = (
    *("max_retries", "max_transient_retries", "timeout", "attempt_timeout", "stream_idle_timeout", "max_connections"),
    *("adaptive_connections", "batch", "cache", "cache_prompt", "extra_headers", "seed"),
)

_Plain = str | float | bool | None
_Value = _Plain | list[_Plain] | dict[str, _Plain]


class _Dataset(Struct):
    samples: int | None = None
    sample_ids: list[str | int] | None = None


class _Spec(Struct):
    task: str
    task_id: str
    created: str
    model: str
    dataset: _Dataset
    config: dict[str, Any] = {}
    task_version: int | str = 0
    task_args: dict[str, Any] = {}
    model_args: dict[str, Any] = {}
    model_generate_config: dict[str, Any] = {}
    model_roles: dict[str, dict[str, Any] | list[dict[str, Any]]] | None = None
    scorers: list[dict[str, Any]] | None = None


class _Step(Struct):
    solver: str
    params: dict[str, Any] = {}


class _Plan(Struct):
    steps: list[_Step] = []
    config: dict[str, Any] = {}


class _Metric(Struct):
    value: float | None = None


class _Total(Struct):
    name: str  # the scorer's, or one key of its dict
    scorer: str
    reducer: str | None = None
    metrics: dict[str, _Metric] = {}


class _Results(Struct):
    total_samples: int = 0
    completed_samples: int = 0
    logged_samples: int | None = None
    early_stopping: dict[str, Any] | None = None
    scores: list[_Total] = []


class _Change(Struct):
    name: str
    value: Any = None


class _Update(Struct):
    changes: list[_Change]


class _Header(Struct):
    eval: _Spec
    status: str = "started"
    plan: _Plan = msgspec.field(default_factory=_Plan)
    results: _Results | None = None
    invalidated: bool = False
    config_updates: list[_Update] | None = None  # made while it ran


class _Scored(Struct, gc=False):
    value: _Value = None


class _Part(Struct, gc=False):
    type: str
    text: str = ""


class _Message(Struct, gc=False):
    """Without its id, which is drawn anew in each run."""

    content: str | list[_Part]
    role: str = ""


class _Event(Struct, gc=False):
    event: str = ""
    model: Any = None
    cache: Any = None


class _Sample(Struct, gc=False):
    id: str | int
    epoch: int
    input: str | list[_Message]
    target: str | list[str]
    choices: list[str] | None = None
    scores: dict[str, _Scored] | None = None
    events: Raw = Raw(b"[]")


class _Transcript(Struct, gc=False):
    events: list[_Event] = []


class _Reduced(Struct, gc=False):
    sample_id: str | int
    value: _Value = None


class _Reduction(Struct):
    scorer: str
    samples: list[_Reduced]
    reducer: str | None = None


class _JsonLog(_Header):
    samples: list[_Sample] | None = None
    reductions: Raw = Raw(b"null")


class _Log(NamedTuple):
    """What few logs need is read only when it is called for."""

    place: str
    header: _Header
    samples: list[_Sample]
    reductions: Callable[[], list[_Reduction]]
    cached_events: Iterator[_Event]  # those of the samples that took anything from the cache


def is_result(name: str) -> bool:
    return bool(_LOG.fullmatch(name))


def read(folder: Folder, files: Sequence[str]) -> Iterator[Evaluation]:
    # A retry writes another log with the same id, which takes over what the earlier one had finished.
    attempts: defaultdict[tuple[str, str, str], list[tuple[str, bool, Evaluation]]] = defaultdict(list)
    for file in files:
        with (_zipped_log if file.endswith(".eval") else _json_log)(folder, file) as log:
            spec = log.header.eval
            evaluation = Evaluation(spec.task, _model(spec), _benchmark(log))
            attempts[spec.task_id, spec.task, spec.model].append(
                (spec.created, log.header.status == "success", evaluation)
            )
    for own in attempts.values():
        newest = max(attempt[:2] for attempt in own)
        yield from (attempt[2] for attempt in own if attempt[:2] == newest)


@contextmanager
def _json_log(folder: Folder, file: str) -> Iterator[_Log]:
    log, place = folder.document(file, _JsonLog, MAX_LOG_BYTES, _CONVERT), folder.place(file)
    optional: Any = list[_Reduction] | None
    reductions = cache(lambda: decoded(log.reductions, optional, place) or [])
    samples = log.samples or []
    cached = (decoded(each.events, list[_Event], place) for each in samples if _CACHE_HIT.search(each.events))
    yield _Log(place, log, samples, reductions, chain.from_iterable(cached))


@contextmanager
def _zipped_log(folder: Folder, file: str) -> Iterator[_Log]:
    def content_of(entry: zipfile.ZipInfo, most: int = MAX_LOG_BYTES) -> bytearray:
        where = f"{place}: {shorten(entry.filename)}"
        refuse_over(most, entry.file_size, where, "Split the benchmark into smaller ones.")
        return _inflated(archive, entry)

    def member(name: str, shape: type[Shape], most: int = MAX_LOG_BYTES) -> Shape | None:
        entry = archive.NameToInfo.get(name)
        return None if entry is None else decoded(content_of(entry, most), shape, f"{place}: {name}")

    def cached_events() -> Iterator[_Event]:
        for entry in archive.infolist():
            if entry.filename.startswith("samples/") and _CACHE_HIT.search(content := content_of(entry)):
                yield from decoded(content, _Transcript, f"{place}: {shorten(entry.filename)}").events

    require_regular(Path(place := folder.place(file)))
    try:
        with zipfile.ZipFile(place) as archive:
            # A run that was killed has only its start.
            header = member("header.json", _Header, MAX_SUMMARY_BYTES)
            if not (header := header or member("_journal/start.json", _Header, MAX_SUMMARY_BYTES)):
                raise InputError(f"{place} has no header.json, so it is no log of Inspect AI. {RUN_AGAIN}")
            reductions = cache(lambda: member("reductions.json", list[_Reduction]) or [])
            yield _Log(place, header, member("summaries.json", list[_Sample]) or [], reductions, cached_events())
    except (zipfile.BadZipFile, zstd.ZstdError, zlib.error, EOFError, UnicodeError, RuntimeError, OSError) as error:
        cause = error.strerror if isinstance(error, PermissionError) else "the archive is damaged or cut short"
        raise InputError(f"{place}: {cause}. {RUN_AGAIN}") from None


def _inflated(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> bytearray:
    """zipfile knows zstd only from Python 3.14, reads only one frame of it, and inflates that without a limit."""
    content, stored = bytearray(), copy(entry)
    if is_zstd := entry.compress_type == _ZSTD_METHOD:
        stored.compress_type, stored.file_size = zipfile.ZIP_STORED, entry.compress_size
        del stored.CRC
    elif entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise zipfile.BadZipFile
    with archive.open(stored) as source:
        stream = zstd.ZstdFile(source) if is_zstd else source
        while len(content) <= entry.file_size and (chunk := stream.read(1 << 20)):
            content += chunk
    if zlib.crc32(content) != entry.CRC:
        raise zipfile.BadZipFile
    return content


def _model(spec: _Spec) -> str:
    provider, _, name = spec.model.partition("/")
    if provider == "vllm" and ":" in name:  # BASE:ADAPTER
        return name.partition(":")[2]
    if provider == "openai-api":  # SERVICE/MODEL
        name = name.partition("/")[2]
    return str(spec.model_args.get("model_path") or name)


def _settings(header: _Header) -> dict[str, str]:
    spec = header.eval
    roles = {role: each if isinstance(each, list) else [each] for role, each in (spec.model_roles or {}).items()}
    changes = [change for update in header.config_updates or () for change in update.changes]
    return settings_of(
        {"harness": NAME, "task_version": spec.task_version, "task_args": spec.task_args, "scorers": spec.scorers}
        | {"generate": without(header.plan.config | spec.model_generate_config, _NOT_SETTINGS)}
        | {"plan": [(step.solver, without(step.params, _NOT_SETTINGS)) for step in header.plan.steps]}
        | {"model_roles": {role: [model.get("model") for model in models] for role, models in roles.items()}}
        | {key: spec.config.get(key) for key in _RUN_SETTINGS}
        | {"config_updates": [change for change in changes if change.name in _RUN_SETTINGS]}
        | {key: spec.model_args.get(key) for key in _ARGUMENTS_THAT_ARE_SETTINGS}
    )


def _benchmark(log: _Log) -> Benchmark:
    # A sample that was queued again is listed twice, and the later one counts.
    samples = log.samples
    tries = Tries([f"{sample.id}" for sample in samples])
    if len(tries.tasks) < len(samples):
        samples = list({(f"{sample.id}", sample.epoch): sample for sample in samples}.values())
        tries = Tries([f"{sample.id}" for sample in samples])
    contents = None
    if samples:
        one_of_each = samples if len(samples) == len(tries.tasks) else {f"{each.id}": each for each in samples}.values()
        contents = list(map(_content, one_of_each))
    elif log.reductions():
        # Reductions leave out the tasks that ended in an error.
        reduced = (each.sample_id for reduction in log.reductions() for each in reduction.samples)
        tries = Tries(list(dict.fromkeys(map(str, [*(log.header.eval.dataset.sample_ids or ()), *reduced]))))
    scores = dict(_scores(log, samples, tries)) if tries.tasks else {}
    incomplete = [*_endings(log, samples, tries), *_limits(log.header.eval), *_caches(log)]
    if not (scores or incomplete):
        incomplete.append("has no per-task scores: run it without --no-score and --no-log-samples")
    spec = log.header.eval
    # With no samples, an answer from the cache does not show.
    is_loaded = bool(samples) and (spec.model.startswith("hf/") or "model_path" in spec.model_args)
    return Benchmark(tries.tasks, scores, contents, _settings(log.header), incomplete, may_be_stale=not is_loaded)


def _content(sample: _Sample) -> str:
    question = sample.input[:_KEPT_CHARACTERS] if isinstance(sample.input, str) else list(map(_texts, sample.input))
    target = (
        sample.target[:_KEPT_CHARACTERS]
        if isinstance(sample.target, str)
        else [each[:_KEPT_CHARACTERS] for each in sample.target]
    )
    return blake2b(msgspec.json.encode((question, target, sample.choices)), digest_size=8).hexdigest()


def _texts(message: _Message) -> list[str]:
    """As a summary has them, with "(Image)" in the place of an image."""
    parts = [_Part("text", message.content)] if isinstance(message.content, str) else message.content
    texts = [part.text[:_KEPT_CHARACTERS] if part.type == "text" else f"({part.type.capitalize()})" for part in parts]
    return [message.role, *texts]


def _endings(log: _Log, samples: Sequence[_Sample], tries: Tries) -> Iterator[str]:
    header, results = log.header, log.header.results or _Results()
    if header.status != "success":
        ending = {"cancelled": "was cancelled", "error": "ended in an error"}.get(header.status, "did not finish")
        yield f"{ending}: run it again"
    elif header.invalidated:
        yield "has samples that were invalidated: run it again"
    elif results.logged_samples is not None or (
        results.early_stopping and results.early_stopping.get("early_stops") != []
    ):
        yield "was stopped early: let it run to its end"
    elif samples:
        planned = max(results.total_samples, len(header.eval.dataset.sample_ids or ()))
        if len(samples) < planned:
            yield f"was cut short: it has {len(samples):,} of {planned:,} samples"
    elif results.completed_samples < results.total_samples and results.total_samples > len(tries.tasks):
        yield "has errors, and does not say in which tasks' epochs: run it without --no-log-samples"


def _limits(spec: _Spec) -> Iterator[str]:
    whole, ids = spec.dataset.samples, spec.dataset.sample_ids
    if whole is None or ids is None:
        if spec.config.get("limit") is not None or spec.config.get("sample_id") is not None:
            yield "was limited: run it without --limit or --sample-id"
    elif len(ids) < whole:
        yield f"was limited to {len(ids):,} of {whole:,} tasks: run it without --limit or --sample-id"
    for name, value in spec.task_args.items():
        if _LIMIT_OF_A_TASK.fullmatch(name) and value == whole is not None:
            yield f"was limited to {whole:,} tasks by its own argument `{name}`: run it without that limit"


def _caches(log: _Log) -> Iterator[str]:
    """The cache knows a model by its name, not by its weights."""
    spec, plan = log.header.eval, log.header.plan
    configs = [spec.model_generate_config, plan.config, *(step.params for step in plan.steps)]
    is_asked_for = any(config.get("cache") not in (None, False) for config in configs)
    # A solver's own code can turn the cache on too, for any one of its calls.
    if is_asked_for or any((it.event, it.model, it.cache) == ("model", spec.model, "read") for it in log.cached_events):
        yield "may hold an earlier model's answers, from Inspect's cache: run it without the cache"


def _scores(log: _Log, samples: Sequence[_Sample], tries: Tries) -> Iterator[tuple[str, Score]]:
    """Named `scorer`, with `.key` for each key of a dict, and `,reducer` if the scorer has several."""
    totals = log.header.results.scores if log.header.results else []
    scorers = dict.fromkeys(total.scorer for total in totals)
    scorers |= dict.fromkeys(sorted({name for sample in samples for name in sample.scores or ()}))
    refuse_too_many([*scorers, *totals], log.place)
    unscored = _Scored()
    guessed = share_guessed([str(each.target) for each in samples], [len(each.choices or ()) for each in samples])
    # A reducer such as max gives a guess several chances.
    in_any_epoch = guessed and 1 - (1 - guessed) ** (len(samples) / len(tries.tasks))
    for scorer in scorers:
        of_tries = [(sample.scores or {}).get(scorer, unscored).value for sample in samples]
        means = {key: _mean_of_tries(tries, values) for key, values in _by_key(of_tries, log.place).items() if samples}
        reducers = {total.reducer or "mean": None for total in totals if total.scorer == scorer} or {"mean": None}
        for reducer in reducers:
            scores = means if samples and reducer == "mean" else _reduced(log, tries.tasks, scorer, reducer, means)
            own = [total for total in totals if (total.scorer, total.reducer or "mean") == (scorer, reducer)]
            for key, score in scores.items():
                name = scorer + ("" if key is None else f".{key}") + (f",{reducer}" if len(reducers) > 1 else "")
                metrics = [each for total in own if total.name == (key or scorer) for each in total.metrics.items()]
                held = _held_to(score, [each.value for metric, each in metrics if not _SPREAD.fullmatch(metric)])
                yield name, with_chance(held, guessed if reducer in ("mean", "median", "mode") else in_any_epoch)


def _reduced(
    log: _Log, tasks: list[str], scorer: str, reducer: str, means: dict[str | None, Score]
) -> dict[str | None, Score]:
    """What Inspect made of each task's epochs, such as their maximum or pass@k."""
    own = (each for each in log.reductions() if (each.scorer, each.reducer or "mean") == (scorer, reducer))
    by_task = {f"{sample.sample_id}": sample.value for reduction in own for sample in reduction.samples}
    once, scores = Tries(tasks), {}
    for key, values in _by_key(list(map(by_task.get, tasks)), log.place).items():
        # A reducer takes a label that it does not know for 0.
        mean = means.get(key, Score([]))
        score = Score(None) if mean.values is None else _mean_of_tries(once, values)
        scores[key] = msgspec.structs.replace(score, errors=mean.errors)
    return scores


def _by_key(values: list[Any], place: str) -> dict[str | None, list[Any]]:
    if dict not in set(map(type, values)):
        return {None: values}
    keys = sorted({key for value in values if isinstance(value, dict) for key in value})
    refuse_too_many(keys, place)
    return {key: [value.get(key) if isinstance(value, dict) else None for value in values] for key in keys}


def _mean_of_tries(tries: Tries, values: list[Any]) -> Score:
    try:
        return tries.score(
            [_GRADES[value] if value.__class__ is str and value in _GRADES else _number(value) for value in values]
        )
    except ValueError:
        return Score(None)


def _number(value: Any) -> float | None:
    """Raises ValueError on a label that Inspect does not know either. It would count as 0 for every model."""
    if isinstance(value, list):
        each = numbers(list(map(_number, value)))
        return float(each.mean()) if value else None
    if not isinstance(value, str):
        return usable(value)
    if (known := _GRADES.get(value, _WORDS.get(value.lower()))) is not None:
        return known
    if not is_numeral(value.strip()):
        raise ValueError
    return float(value)


def _held_to(score: Score, reported: Sequence[float | None]) -> Score:
    """A scorer's own metric may be no mean, as an F1 over all tasks is not. Then its tasks do not give its total."""
    totals = [total for total in map(usable, reported) if total is not None]
    if score.values is None or not totals:
        return msgspec.structs.replace(score, reported=next(iter(totals), None))
    values = numbers(score.values)
    mean = total_of(values)
    for scale in (1, 100):
        for total in totals:
            if is_close(scale * mean, total):
                return msgspec.structs.replace(score, values=listed(scale * values), reported=total)
    return Score(None, totals[0])
