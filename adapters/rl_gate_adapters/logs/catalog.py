"""All that the gate knows of logs: the `LOG_FORMAT` of each module here, and how one run is chosen among them."""

import math
import pkgutil
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from importlib import import_module
from itertools import starmap, takewhile
from typing import NamedTuple

from rl_gate_adapters import logs
from rl_gate_adapters.formats.importing import Located, Part, flaw
from rl_gate_adapters.formats.naming import read_name
from rl_gate_adapters.formats.paths import is_of_the_run
from rl_gate_adapters.formats.rows import first_keys, is_keyed_by_number
from rl_gate_adapters.logs.beside import Beside, add_to, flaws_in, is_for_evals, series_in, series_of
from rl_gate_adapters.logs.events import ending_of, events_of
from rl_gate_adapters.logs.history import History, are_alike
from rl_gate_adapters.logs.mapping import Wishes, in_a_list, reward_among
from rl_gate_adapters.logs.reading import LogFormat, step_key
from rl_gate_adapters.logs.settings import config_beside
from rl_gate_adapters.logs.tables import layout_of
from rl_gate_tape.errors import InputError
from rl_gate_tape.files import storage
from rl_gate_tape.files.streams import Stream
from rl_gate_tape.metric_names import is_of_an_eval
from rl_gate_tape.text import first_few, printable, quote

__all__ = [
    "LOG_FORMATS",
    "Beside",
    "Log",
    "NoReward",
    "Wishes",
    "beside_samples",
    "detect",
    "has_rewarded_steps",
    "is_of_the_run",
    "read_log",
]

_MODULES = [
    import_module(module.name)
    for module in pkgutil.iter_modules(logs.__path__, f"{logs.__name__}.")
    if module.name != __name__
]
_FORMATS: list[LogFormat] = [module.LOG_FORMAT for module in _MODULES if hasattr(module, "LOG_FORMAT")]
# These go by a file's shape alone, so they are tried last.
_LAST = {"jsonl": 1, "csv": 2, "console": 3}

LOG_FORMATS = {each.name: each for each in sorted(_FORMATS, key=lambda each: _LAST.get(each.name, 0))}

# Among sources with as many steps, the more exact and complete kind is used. Trackers come between.
_PREFERENCE = {"trainer-state": 0, "jsonl": 2, "csv": 3, "console": 4}
_MOST_LISTED, _FIRST_ROWS = 30, 5
_ABOUT_AS_LONG = 0.1


class NoReward(InputError):
    """The logs have none, and a table beside them may."""


class Log(NamedTuple):
    format: str
    part: Part
    streams: tuple[Stream, ...]
    read: set[str]  # the names of its files, with those of the run's other sources
    notes: list[str]


def detect(stream: Stream, *, named: bool) -> str | None:
    """A file that the user named needs no column of steps, and no telling name."""
    head = stream.head
    stream.rewind()
    if is_keyed_by_number(head):
        return None
    found = next((name for name, each in LOG_FORMATS.items() if each.claims(stream.path, head)), None)
    rows = head.strip().splitlines()[1 if stream.path.endswith(".csv") else 0 :]
    if not found and (not rows or b"\0" in head.lstrip(b"\0")) and is_for_evals(stream.path):
        return "csv"  # It is read only to say that it gives no rows.
    if found or not named or b"\0" in head[:1000] or not head.strip():
        return found
    if head.lstrip().startswith(b"{"):
        names, is_whole = first_keys(head.lstrip().partition(b"\n")[0])
        return "jsonl" if is_whole and "event" not in names else None
    if stream.name.lower().removesuffix(".gz").endswith((".csv", ".tsv")) and layout_of(head):
        return "csv"
    return None if stream.size is None else "console"


def has_rewarded_steps(stream: Stream) -> bool:
    """In its first lines, if they are JSON."""
    rows = [first_keys(line)[0] for line in stream.head.splitlines()[:_FIRST_ROWS]]
    stream.rewind()
    return any(step_key(names) and reward_among(names) for names in rows)


def read_log(files: Mapping[Stream, str], wishes: Wishes, only: str | None, *, has_samples: bool) -> Log | None:
    """Given each file's format. None if they hold no step after all, or none in the `only` format.

    They are read here, as only their content tells which are one run.
    """
    every = _sources(files, wishes, has_samples=has_samples)
    sources = [each for each in every if only in (None, each.format)]
    if rewarded := [each for each in sources if each.rewards]:
        log, *others = _one_run(rewarded, wishes)
        others += [each for each in every if each not in sources and each.rewards and _agrees(log, each)]
        silent = [each for each in every if not each.rewards]
        if wishes.run is not None and len(others) + 1 < sum(bool(each.rewards) for each in every):
            silent = [each for each in silent if is_of_the_run(each.streams[0].path, wishes.run, log.streams[0].path)]
        _carry_damage(log, silent)
        _refuse_a_stray_console(log, silent if only is None else [])
        series = series_in(silent, was_run_again=any(step <= log.rewards[0].step for step in log.restarts))
        log.flaws += [*_crashes_of(log, others), *flaws_in(silent, series)]
        for other in others:
            log.borrow(other)
        add_to(log, series)
        _refuse_unknown_keys(log)
    elif damaged := [each for each in sources if each.flaws and not (each.rows and each.seen)]:
        log, others, silent = damaged[0], [], []
    elif keyed := [each for each in sources if each.seen]:
        raise _no_reward(keyed, wishes)
    else:
        return None
    names = ", ".join(f"{each.name} ({each.format})" for each in others[:5])
    notes = [printable(f"Other sources of this run, none fuller than the one that was used: {names}")] if others else []
    part = Part(tuple(stream.path for stream in log.streams), partial(_replay, list(events_of(log, others, silent))))
    read = {stream.name for each in (log, *others) for stream in each.streams} | {each.file for each in log.flaws}
    return Log(log.format, part, tuple(log.streams), {*read, *log.config.files}, notes)


def beside_samples(files: Mapping[Stream, str], wishes: Wishes, path: str | None) -> Beside:
    """What the logs show against a run that is judged by its samples. A config is looked for from their `path`."""
    sources = _sources(files, wishes, has_samples=True)
    series = series_in(each for each in sources if not each.rewards)
    runs = _runs_among(rewarded := [each for each in sources if each.rewards])
    short = list(_unfinished(runs, sources))
    for log, *others in runs:
        for other in others:
            log.borrow(other)
        series += series_of(log)
    flaws, config = [*flaws_in(sources, series), *short], config_beside(path, wishes.given) if path else None
    read = {stream.name for log in (*rewarded, *(each.source for each in series)) for stream in log.streams}
    return Beside(flaws, series, {*read, *(each.file for each in flaws), *(config.files if config else ())}, config)


def _unfinished(runs: Sequence[Sequence[History]], sources: Sequence[History]) -> Iterator[Located]:
    """Each log that ends badly, unless another goes on from it. One that ends well may be an earlier job's."""
    spans = [(log.rewards[0].step, log.rewards[-1].step) for log, *_ in runs]
    for (log, *others), (first, last) in zip(runs, spans, strict=True):
        status = ending_of(log, others, sources)[0]
        if status.ending not in (None, "completed") and not any(start > first and end > last for start, end in spans):
            planned = status.planned_steps
            how = f" of the {planned:,} planned" if planned else f", and shows the run as {status.ending}"
            remedy = "Wait for the run's end, or resume it. If this log is of another job, move it away."
            message = f"the log stops at step {last:,}{how}"
            yield flaw(log.streams[0].name, None, message, remedy, check="finished", status="inconclusive")


def _refuse_a_stray_console(log: History, silent: Sequence[History]) -> None:
    """A play-through prints steps and rewards too. It cannot stand in for a log that has more steps or fewer."""
    for other in silent if log.format == "console" else ():
        has_a_reward = other.format != "console" and any(
            "reward" in key and not is_of_an_eval(key) for key in other.seen
        )
        last = max((row.step or 0 for row in other.rows), default=0)
        if has_a_reward and last and not math.isclose(last, log.rewards[-1].step, rel_tol=_ABOUT_AS_LONG):
            raise NoReward(f"{_no_reward([other], log.wishes)} To judge {printable(log.name)}, give --format console.")


def _crashes_of(log: History, others: Sequence[History]) -> list[Located]:
    """Those of its consoles, unless one's rewards show that the run went on after it."""
    return [
        each.status.crash
        for each in (log, *others)
        if each.status.crash
        and (
            each.rewards[-1].step + (each.stride or 1) >= log.rewards[-1].step
            or len(each.rewards) + 1 >= len(log.rewards)
        )
    ]


def _sources(files: Mapping[Stream, str], wishes: Wishes, *, has_samples: bool) -> list[History]:
    found = []
    for name, log_format in LOG_FORMATS.items():
        unread = {stream.path: stream for stream, own in files.items() if own == name}
        for run in log_format.runs(sorted(unread, key=storage.natural_order)) if unread else ():
            streams = [unread.pop(path) if path in unread else Stream(path) for path in run.paths]
            found.append((run, History(run.name, name, wishes, streams).read(run)))
    most = math.inf if has_samples else max((len(source.rewards) for _, source in found), default=0)
    return [
        History(run.name, source.format, wishes, list(map(Stream, run.paths))).read(run, "eval/")
        if _holds_bare_evals(source, most)
        else source
        for run, source in found
    ]


def _holds_bare_evals(source: History, most_rewards: float) -> bool:
    """Only its name or its folder's says so. A run with such a name has about as many rewards as any."""
    is_named_so = source.streams[0].size and read_name(source.streams[0].path).is_eval
    is_bare = source.seen and not any(map(is_of_an_eval, source.logged))
    return bool(is_named_so and is_bare) and 2 * len(source.rewards) < most_rewards


def _carry_damage(log: History, silent: Sequence[History]) -> None:
    """A trainer's file that is ruined before its first reward may be the end of this run, or the run after it."""
    if log.format in _LAST or log.wishes.run is not None:
        return
    for other in (each for each in silent if each.format == log.format and each.flaws):
        # W&B names each run's folder by the time of its start.
        is_later = log.format == "wandb" and _started(other) > _started(log)
        if is_later or (log.status.ending is None and not other.rows):
            log.flaws.append(other.flaws[0])


def _started(source: History) -> list[str]:
    return max(re.findall(r"run-([0-9]{8}_[0-9]{6})", stream.path)[-1:] for stream in source.streams)


def _replay(events: Sequence[Located], _: Sequence[Stream]) -> Iterator[Located]:
    return iter(events)


def _refuse_unknown_keys(log: History) -> None:
    for name, key in log.wishes.named:
        if key not in (*log.logged, *log.choice.keys):
            raise InputError(
                f"{printable(log.name)} has no values under {quote(key)}, the key given for {name}. "
                f"Its keys are: {in_a_list(log.seen, key)}."
            )


def _no_reward(sources: Sequence[History], wishes: Wishes) -> NoReward:
    fullest, given = max(sources, key=lambda each: len(each.rows)), wishes.metrics.get("reward")
    cause = f"has no values under {quote(given)}" if given else "has no key that is known to be the reward"
    return NoReward(
        f"{printable(fullest.name)}, read in the {fullest.format} format, {cause}. Name it with --metric reward=KEY. "
        f"Its keys are: {in_a_list(fullest.seen, given or 'reward')}."
    )


def _one_run(sources: Sequence[History], wishes: Wishes) -> list[History]:
    """The sources of one run, the fullest first. Every source must have a reward."""
    runs = _runs_among(sources)
    if wishes.run is not None and not (wishes.run_may_be_new and len(runs) == 1):
        named = [run for run in runs if any(each.name == wishes.run for each in run)]
        named = named or [run for run in runs if any(wishes.run in each.name for each in run)]
        if not named:
            raise InputError(f"there is no run {quote(wishes.run)} here. The runs are: {_listed(runs)}.")
        runs = named
    if len(runs) > 1:
        raise InputError(f"these paths hold {len(runs):,} runs: {_listed(runs)}. Pick one with --run NAME.")
    return runs[0]


def _runs_among(sources: Sequence[History]) -> list[list[History]]:
    runs: list[list[History]] = []
    for source in sorted(_joined(sources), key=lambda each: (-len(each.rewards), _PREFERENCE.get(each.format, 1))):
        run = next((run for run in runs if _agrees(run[0], source)), None)
        if run is None:
            runs.append([source])
        else:
            run.append(source)
    return runs


def _joined(sources: Sequence[History]) -> list[History]:
    """A run that was resumed goes on in a new file, from a step that only one earlier file had got to."""
    joined: list[History] = []
    for source in sorted(sources, key=lambda each: each.rewards[0].step):
        earlier = [number for number, each in enumerate(joined) if _goes_on_from(each, source)]
        if len(earlier) == 1:
            joined[earlier[0]] = joined[earlier[0]].continued_by(source)
        else:
            joined.append(source)
    return joined


def _goes_on_from(earlier: History, later: History) -> bool:
    if earlier.format != later.format or earlier.chosen["reward"] != later.chosen["reward"] or not earlier.stride:
        return False
    first, last, stride = earlier.rewards[0].step, earlier.rewards[-1].step, earlier.stride
    is_same_count = later.stride in (stride, None) and later.rewards[-1].step > last
    return is_same_count and first + stride < later.rewards[0].step <= last + stride


def _agrees(fuller: History, other: History) -> bool:
    """Whether both have the same rewards, apart from rounding, and from what a restart superseded in one of them."""
    by_step = {each.step: each.value for each in fuller.rewards}
    at_same_step = [(by_step[each.step], each.value) for each in other.rewards if each.step in by_step]
    in_order = [(ours.value, theirs.value) for ours, theirs in zip(fuller.rewards, other.rewards, strict=False)]
    # Two logs of one kind are two runs, unless one is a copy. A console would show the restart.
    share = 1 if fuller.format == other.format or (fuller.format == "console" and not fuller.restarts) else 0.5
    alike = (sum(takewhile(bool, starmap(are_alike, pairs))) for pairs in (at_same_step, in_order))
    return max(alike) >= share * len(other.rewards)


def _listed(runs: Sequence[Sequence[History]]) -> str:
    names = sorted(f"{run[0].name} ({len(run[0].rewards):,} steps)" for run in runs)
    return first_few(names, _MOST_LISTED, printable)
