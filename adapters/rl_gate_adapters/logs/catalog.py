"""All that the gate knows of logs: the `LOG_FORMAT` of each module here, and how one run is chosen among them."""

import pkgutil
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from importlib import import_module
from itertools import starmap, takewhile
from typing import NamedTuple

from rl_gate_adapters import logs
from rl_gate_adapters.formats.averages import STEP
from rl_gate_adapters.formats.importing import Located, Part
from rl_gate_adapters.formats.paths import folder_of, is_named_eval, is_of_the_run, name_of
from rl_gate_adapters.formats.rows import first_keys, is_keyed_by_number
from rl_gate_adapters.logs.blanks import lost_from
from rl_gate_adapters.logs.events import events_of
from rl_gate_adapters.logs.history import History, are_alike
from rl_gate_adapters.logs.mapping import Wishes, in_a_list
from rl_gate_adapters.logs.reading import LogFormat
from rl_gate_adapters.logs.tables import layout_of
from rl_gate_tape.errors import InputError
from rl_gate_tape.files import storage
from rl_gate_tape.files.streams import Stream
from rl_gate_tape.metric_names import is_of_an_eval, update_quantity
from rl_gate_tape.text import first_few, printable, quote

__all__ = ["LOG_FORMATS", "Log", "NoReward", "Wishes", "detect", "faults_in", "is_of_the_run", "read_log"]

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
_MOST_LISTED = 30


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
    if found or not named or b"\0" in head[:1000] or not head.strip():
        return found
    if head.lstrip().startswith(b"{"):
        names, is_whole = first_keys(head.lstrip().partition(b"\n")[0])
        return "jsonl" if is_whole and "event" not in names else None
    if stream.name.lower().removesuffix(".gz").endswith((".csv", ".tsv")) and layout_of(head):
        return "csv"
    return None if stream.size is None else "console"


def read_log(files: Mapping[Stream, str], wishes: Wishes) -> Log | None:
    """Given each file's format. None if they hold no step after all.

    They are read here, as only their content tells which are one run.
    """
    sources = _sources(files, wishes)
    if rewarded := [each for each in sources if each.rewards]:
        log, *others = _one_run(rewarded, wishes)
        silent = [each for each in sources if not each.rewards]
        if wishes.run is not None and len(others) + 1 < len(rewarded):
            silent = [each for each in silent if is_of_the_run(each.streams[0].path, wishes.run, log.streams[0].path)]
        _carry_damage(log, silent)
        log.flaws += _crashes_of(log, others, silent)
        for other in others:
            log.borrow(other)
        for side in (each for each in silent if each.logged and _folder(each) == _folder(log)):
            _add_side_file(log, side)
        _refuse_unknown_keys(log)
    elif damaged := [each for each in sources if each.flaws and not (each.rows and each.seen)]:
        log, others = damaged[0], []
    elif keyed := [each for each in sources if each.seen]:
        raise _no_reward(keyed, wishes)
    else:
        return None
    names = ", ".join(f"{each.name} ({each.format})" for each in others[:5])
    notes = [printable(f"Other sources of this run, none fuller than the one that was used: {names}")] if others else []
    part = Part(tuple(stream.path for stream in log.streams), partial(_replay, list(events_of(log, others))))
    read = {stream.name for each in (log, *others) for stream in each.streams} | {each.file for each in log.flaws}
    return Log(log.format, part, tuple(log.streams), read, notes)


def faults_in(files: Mapping[Stream, str]) -> Iterator[Located]:
    """What the logs beside a run's samples show against it: a crash, and a loss that is lost or cannot be read."""
    for source in _sources(files, Wishes()):
        yield from filter(None, [source.status.crash])
        if source.rewards or not (keys := list(filter(update_quantity, source.logged))):
            continue
        yield from source.flaws
        rows = [(row.step, row.values) for row in source.rows if row.step is not None]
        for key in keys:
            values = dict.fromkeys(step for step, _ in rows) | {step: own[key] for step, own in rows if key in own}
            if (step := lost_from(values)) is not None:
                yield Located(source.name, None, {"event": STEP, "round": step, "key": key})


def _add_side_file(log: History, side: History) -> None:
    """A trainer may keep its losses or its evals in a file of their own. Evals past the run's end are another job's."""
    both, end = log.continued_by(side), log.rewards[-1].step + (log.stride or 1)
    if both.rewards and all(each.step <= end for each in both.series.get("eval", ())) and log.borrow(both):
        log.flaws, log.seen = both.flaws, both.seen


def _crashes_of(log: History, others: Sequence[History], silent: Sequence[History]) -> list[Located]:
    """Those of its consoles, unless one's rewards show that the run went on after it."""
    to_the_end = [
        each
        for each in (log, *others)
        if each.rewards[-1].step + (each.stride or 1) >= log.rewards[-1].step
        or len(each.rewards) + 1 >= len(log.rewards)
    ]
    return [each.status.crash for each in (*to_the_end, *silent) if each.status.crash]


def _sources(files: Mapping[Stream, str], wishes: Wishes) -> list[History]:
    found = []
    for name, log_format in LOG_FORMATS.items():
        unread = {stream.path: stream for stream, own in files.items() if own == name}
        for run in log_format.runs(sorted(unread, key=storage.natural_order)) if unread else ():
            streams = [unread.pop(path) if path in unread else Stream(path) for path in run.paths]
            found.append((run, History(run.name, name, wishes, streams).read(run)))
    most = max((len(source.rewards) for _, source in found), default=0)
    return [
        History(run.name, source.format, wishes, list(map(Stream, run.paths))).read(run, "eval/")
        if _holds_bare_evals(source, most)
        else source
        for run, source in found
    ]


def _holds_bare_evals(source: History, most_rewards: int) -> bool:
    """Only its name says so. A run can have "eval" in its name too, and then has about as many rewards as any."""
    is_named_so = source.streams[0].size and is_named_eval(name_of(source.streams[0].path))
    is_bare = source.seen and not any(map(is_of_an_eval, source.seen))
    return bool(is_named_so and is_bare) and 2 * len(source.rewards) < most_rewards


def _folder(source: History) -> str:
    return folder_of(source.streams[0].path)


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
    for name, key in log.wishes.metrics.items():
        if key and key not in (*log.logged, *log.choice.keys):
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
