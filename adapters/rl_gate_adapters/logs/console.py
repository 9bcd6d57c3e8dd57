"""What trainers print, among colour codes, Ray's prefixes, progress bars and the model's own answers."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from rl_gate_adapters.formats.importing import Located, flaw
from rl_gate_adapters.formats.paths import is_named_eval, name_of
from rl_gate_adapters.formats.rows import lines_of, torn
from rl_gate_adapters.formats.spreadsheets import from_text
from rl_gate_adapters.logs.reading import (
    LogFormat,
    LoggedRun,
    Row,
    Status,
    step_and_plan,
    step_key,
    wanted_numbers,
)
from rl_gate_tape.files import storage
from rl_gate_tape.files.streams import Stream
from rl_gate_tape.metric_names import is_of_an_eval

_NUMBER = r"(?:np\.\w{1,12}\(|tensor\()?([-+]?(?:(?:nan|inf)(?![a-z])|\d[\d.]*+(?:e[-+]?\d++)?))"
_COLOUR = re.compile(r"\x1b\[[0-9;]*+[A-Za-z]")
_VERL_LINE = re.compile(r"(?<![\w/])step:(\d{1,15})(?= - [^:\s]{1,200}:\S)")
_VERL_PAIR = re.compile(rf" - ([^:\s][^:]{{0,200}}+):{_NUMBER}")
# As loops of people's own print them: a step, and keys with numbers, with anything between them.
_OWN_STEP = re.compile(
    r"(?i)(?<![\w/])(?:(?:global|train)[_ ])?(?:step|iter|iteration|update)[:= ][ =\[]*+(\d{1,15}+)(?![.:]\d|[a-z])"
    r"(?: ?/ ?(\d{1,15}))?(?P<bar>(?=\]? *+\|))?"
)
_OWN_PAIR = re.compile(
    r"(?i)(?<![^\s|,;(\[])([a-z][\w/@.-]{0,200}+(?: (?!nan\b|inf\b|tensor\(|np\.)[a-z][\w@]{0,40}+){0,3}+)"
    rf"( *+[=:]| ) *+{_NUMBER}(?![\w:]*+:)(%?)"
)
# A model writes "Step 3: x = 5" too. But it does not count up this often with the same words in every line.
_RISES = 7
_ANY_BAR = re.compile(r"\| (\d{1,15})/(\d{1,15}) \[")
_VERL_PLAN = re.compile(r"Total training steps: (\d{1,15})|Training Progress: [^\r]{0,200}?\| \d+/(\d{1,15}) \[")
# As Python, the shell, C++, torchrun, Ray, job queues and containers report one. An answer can use such words too.
_CRASH = re.compile(
    r"Traceback \(most recent call last\)|Fatal Python error|OutOfMemoryError|terminate called |\(core dumped\)"
    r"|(?:^|: line \d++: ++\d++ |\]\+ ++)(?:Killed|Terminated|Aborted|Hangup|Segmentation fault|Bus error)(?::|  |\s*$)"
    r"|[Ss]ignal:? (?:\d++ )?\(?SIG(?:KILL|TERM|SEGV|ABRT|BUS|HUP)| CANCELLED AT |oom[-_]kill|OOMKilled|srun: error: "
    r"|[Ee]xited with (?:exit )?(?:code|status):? -?[1-9]|PBS: job killed|TERM_(?:MEM|RUN)LIMIT"
)
# Python goes on after the traceback that follows these.
_IGNORED = re.compile(r"Exception ignored |--- Logging error ---")
# In a console whose steps cannot be read: a progress bar, or a count with a name like "step".
_COUNT = re.compile(
    r"(?i)\| (\d{1,15})(/\d{1,15}) \[|\b([\w/]{0,40}?(?:step|iter|iteration|epoch|episode|update)s?)\W{1,20}(\d{1,15})"
)
_VERL_END = "Final validation metrics"
_DICT_PAIR = re.compile(rf"""['"]([^'"]{{1,200}}+)['"]: ['"]?(?:(\d++/\d++|None)|{_NUMBER})""")
# In the order of printing: a progress bar with no label, as the trainer's has none, or a dict.
_BAR_OR_DICT = re.compile(
    r"(?<![:\d ]) *+\d{1,3}%\|[^|]{0,400}+\| (?P<done>\d{1,15})/(?P<total>\d{1,15}) \["
    r"""|(?:(?:step|rollout|eval|perf) (?P<step>\d{1,15})(?:, eval_metrics)?: )?"""
    r"""(?P<dict>\{['"][^{}]*+(?P<closed>\})?)"""
)
_OF_WANDB = re.compile(r"wandb/(.+/logs/)?debug[\w.-]*\.log$")  # It has tracebacks for what it retried.
_LOG_NAME = re.compile(r".*\.(log|out|err)(\.\d+)?|.*(log|out).*\.txt")
_PRINTED = re.compile(rb"step:\d+ - \S+:|step[:= ] ?\d+(?: \||,)? \S+(?:=|: )-?\d|\{'(?:loss|eval_loss|eps)': ")


class _Printed(NamedTuple):
    line: int
    step: int | None
    bars_before: int
    epoch: float | None
    values: dict[str, float]
    is_training: bool


_Shape = tuple[str, ...]  # how a line spells its step, and each of its keys


class _OwnLine(NamedTuple):
    line: int
    step: int
    planned: int  # or 0
    shape: _Shape
    fields: dict[str, str]


@dataclass
class _Console:
    file: str
    wanted: Callable[[str], bool]
    printed: list[_Printed] = field(default_factory=list)
    own_lines: list[_OwnLine] = field(default_factory=list)
    counting: dict[_Shape, int] = field(default_factory=dict)  # for each of a program's lines: its last step
    progress: dict[int, int] = field(default_factory=dict)
    bars: list[tuple[int, int]] = field(default_factory=list)  # the steps done and planned, as each was drawn
    planned: int | None = None
    has_ended: bool = False
    crash: int | None = None  # the first line that shows one, since the last step
    _counts: dict[str, int] = field(default_factory=dict)  # since that line
    _streaks: dict[_Shape, tuple[int, int]] = field(default_factory=dict)  # a step, and the rises up to it
    _line_before: str = ""
    _shapes: set[frozenset[str]] = field(default_factory=set)

    def read(self, number: int, line: str, *, is_whole: bool) -> bool:
        """False if the line is a step's, and is cut short."""
        if plan := _VERL_PLAN.search(line):
            self.planned = int(plan[1] or plan[2])
        self.has_ended |= _VERL_END in line
        self._watch_for_a_crash(number, line)
        if step := _VERL_LINE.search(line):
            fields = dict(_VERL_PAIR.findall(line, step.end()))
            if is_whole := self._is_a_whole_step(fields, is_whole):
                self._add(number, int(step[1]), fields)
            return is_whole
        self.progress.update((int(total), int(done)) for done, total in _ANY_BAR.findall(line))
        # A line can be drawn over any number of times. The last drawing of each step counts.
        drawings = {found[1]: found for found in map(_OWN_STEP.search, line.split("\r")) if found}
        for step in drawings.values():
            if not self._read_own(number, step.string, step, is_whole or not line.endswith(step.string)):
                return False
        for found in _BAR_OR_DICT.finditer(line):
            if found["done"]:
                self.bars.append((int(found["done"]), int(found["total"])))
            elif found["closed"]:
                self._read_dict(number, found["step"], found["dict"])
            elif not is_whole and self.printed:
                return False
        return True

    def _watch_for_a_crash(self, number: int, line: str) -> None:
        """An error after which training went on was caught. A tracker's summary repeats the counts, and raises none."""
        before, self._line_before = self._line_before, line
        if _CRASH.search(line) and not ("Traceback" in line and _IGNORED.search(before)):
            self.crash, self._counts = self.crash or number, {}
        elif self.crash and not (self.printed or self.counting):
            for done, total, name, count in _COUNT.findall(line):
                if int(done or count) > self._counts.setdefault(total or name, int(done or count)):
                    self.crash = None

    def _is_a_whole_step(self, fields: dict[str, str], has_ended: bool) -> bool:
        """A last line with no ending is whole if it has the keys of an earlier one."""
        if has_ended:
            self._shapes.add(frozenset(fields))
        return frozenset(fields) in self._shapes

    def _read_own(self, number: int, line: str, found: re.Match[str], has_ended: bool) -> bool:
        step, before, after = int(found[1]), line[: found.start()], line[found.end() :]
        pairs = _OWN_PAIR.findall(f"{before}|{after}")
        shape = (line[found.start() : found.start(1)].rstrip(), *(key + sign for key, sign, *_ in pairs))
        if not has_ended and shape not in self.counting:
            return not any(own[: len(shape)] == shape and step > last for own, last in self.counting.items())
        if not pairs:
            return True
        # As in "[eval] step 5", "step:5 | eval | reward=0.5" and "step=5 split=val reward=0.5".
        labels = [cell for cell in _OWN_PAIR.sub("|", after).split("|") if len(cell.split()) < 3]
        prefix = "eval/" * is_named_eval(" ".join([_OWN_PAIR.sub("", before), *labels]))
        fields = {
            key if is_of_an_eval(key) else prefix + key: f"{text}e-2" if percent and text[-1].isdigit() else text
            for key, _, text, percent in pairs
        }
        last, rises = self._streaks.get(shape, (step, 0))
        self._streaks[shape] = step, rises + (step > last) if step >= last else 0
        if found["bar"] is not None or shape in self.counting or self._streaks[shape][1] >= _RISES:
            self.counting[shape], self.crash = step, self.crash if self.printed else None
        self.own_lines.append(_OwnLine(number, step, int(found[2] or 0), shape, fields))
        return True

    def of_the_program(self) -> list[_OwnLine]:
        """The kinds of line that count up, those of evals, and any whose steps always fit in with those that count."""
        steps, passed, strays = [each.step for each in self.own_lines if each.shape in self.counting], 0, set()
        bounds = [0, *steps, steps[-1] + 1] if steps else []
        for each in self.own_lines if steps else ():
            if each.shape in self.counting:
                passed += 1
            elif not (bounds[passed] <= each.step <= bounds[passed + 1] or any(map(is_of_an_eval, each.fields))):
                strays.add(each.shape)
        return [each for each in self.own_lines if steps and each.shape not in strays]

    def _read_dict(self, number: int, step: str | None, text: str) -> None:
        fields = {key: of_planned or value for key, of_planned, value in _DICT_PAIR.findall(text)}
        own, plan = step_and_plan(step or fields.get(step_key(fields) or ""))
        self.planned = plan or self.planned
        if "train_runtime" in fields:
            self.has_ended = True
        elif step or "epoch" in fields or plan:
            self._add(number, own if step or plan or "step" in fields else None, fields)

    def _add(self, number: int, step: int | None, fields: dict[str, str]) -> None:
        is_training = "loss" in fields or not any(key.startswith(("eval_", "val")) for key in fields)
        epoch = from_text(fields.get("epoch", ""))
        values = wanted_numbers(fields, self.wanted)
        self.printed.append(_Printed(number, step, len(self.bars), epoch, values, is_training))
        if is_training:
            self.has_ended, self.crash = False, None


def _claims(path: str, head: bytes) -> bool:
    # A trainer can print more than the head holds before its first step.
    is_named_so = _LOG_NAME.fullmatch(name_of(path)) and not _OF_WANDB.search(path)
    return b"\0" not in head[:1000] and bool(_PRINTED.search(head) or is_named_so)


def _runs(paths: Sequence[str]) -> list[LoggedRun]:
    return [LoggedRun(storage.shown(path), (path,), _read) for path in paths]


def _read(streams: Sequence[Stream], wanted: Callable[[str], bool]) -> Iterator[Row | Status | Located]:
    (stream,), console = streams, _Console(streams[0].name, cache(wanted))
    for number, content, ended in lines_of(stream):
        if not console.read(number, _COLOUR.sub("", content.decode(errors="replace")), is_whole=ended):
            yield torn(stream.name, number)
    # A script's own lines can give a step too. Where the trainer's give none, it is those that count.
    printed = [each for each in console.printed if each.step is None and each.values]
    if sum(each.is_training for each in printed) * 2 >= len(console.printed) > 0:
        steps, planned = _numbered(printed, console.bars)
    else:
        printed = [each for each in console.printed if each.step is not None]
        steps, planned = [each.step or 0 for each in printed], console.planned
    rows = [Row(stream.name, each.line, step, each.values) for each, step in zip(printed, steps, strict=True)]
    if (own := console.of_the_program()) and not any(row.values for row in rows):
        rows = [Row(stream.name, each.line, each.step, wanted_numbers(each.fields, console.wanted)) for each in own]
        planned = next((each.planned for each in reversed(own) if each.planned), None)
        console.progress |= {each.planned: each.step for each in own if each.planned}
    yield from rows
    # Workers often die noisily after the last step.
    is_done = console.has_ended or (planned and rows and (rows[-1].step or 0) >= planned)
    crash = _crash_at(stream.name, console.crash) if console.crash and not is_done else None
    yield Status("completed" if console.has_ended else None, planned, crash=crash, progress=console.progress)


def _crash_at(file: str, line: int) -> Located:
    remedy = "Fix the cause, and resume the run. If this console is of another job, name only the run's files."
    return flaw(file, line, "the console ends with a crash or a kill", remedy, check="finished", status="inconclusive")


def _numbered(printed: list[_Printed], drawn: list[tuple[int, int]]) -> tuple[list[int], int | None]:
    """TRL prints no step. Its progress bar has it if the two were written in turn; otherwise the rows are counted."""
    training = [each for each in printed if each.is_training]
    # The bar before a row can lag, and the one after it can be the next step's. The right one moves most evenly.
    choices = filter(None, (_in_turn(training, drawn, offset) for offset in (-1, 0)))
    bars = min(choices, key=lambda bars: len({b[0] - a[0] for a, b in pairwise(bars.values())}), default={})
    steps: list[int] = []
    current: list[_Printed] = []
    for each in printed:
        if each.is_training:
            if current and _goes_back(current[-1], each):
                current = [row for row in current if _goes_back(each, row)]
            current.append(each)
        steps.append(bars[current[-1].bars_before][0] if bars and current else len(current))
    return steps, bars[training[-1].bars_before][1] if bars else None


def _in_turn(rows: list[_Printed], drawn: list[tuple[int, int]], offset: int) -> dict[int, tuple[int, int]]:
    """By `bars_before`: the bar next to each row, if all are of one length and move on with the rows."""
    bars = {row.bars_before: drawn[at] for row in rows if 0 <= (at := row.bars_before + offset) < len(drawn)}
    if len(bars) < len(rows) or len({total for _, total in bars.values()}) > 1:
        return {}
    moves_on = (
        bars[one.bars_before] < bars[other.bars_before] or _goes_back(one, other) for one, other in pairwise(rows)
    )
    return bars if all(moves_on) else {}


def _goes_back(before: _Printed, after: _Printed) -> bool:
    return before.epoch is not None and after.epoch is not None and after.epoch < before.epoch


LOG_FORMAT = LogFormat("console", _claims, _runs)
