import gzip
import io
import re
from contextlib import redirect_stderr, redirect_stdout

import pytest

from rl_gate import cli
from rl_gate.ingest import sources
from rl_gate_tape import progress
from support.answers import answered

RUN = answered(12, 4).with_checkpoint(6, {"w.pt": b"early"}).with_checkpoint(12, {"w.pt": b"late"})
COMMANDS = {
    "judge run.jsonl": ["reading"],
    "judge run.jsonl --jobs 2": ["reading"],
    "judge run.jsonl.gz": ["reading"],
    "judge log.csv --accept-metrics": ["reading the logs"],
    "checkpoints run.jsonl": ["reading", "judging checkpoints"],
    "compare --a run.jsonl --b run.jsonl.gz": ["reading"],
    "tasks run.jsonl": ["reading"],
    "samples run.jsonl --grep pears": ["reading", "searching"],
    "samples run.jsonl.gz --round 3 --grep pears": ["reading", "searching"],
}


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture(autouse=True)
def _slow_work(folder, monkeypatch):
    RUN.save(folder / "run.jsonl")
    (folder / "run.jsonl.gz").write_bytes(gzip.compress(RUN.to_bytes()))
    (folder / "log.csv").write_text("step,reward\n" + "".join(f"{step},{step / 30}\n" for step in range(30)))
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(progress, "_REDRAW_SECONDS", 0)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "100")
    monkeypatch.delenv("CI", raising=False)


def drawn(line):
    with redirect_stdout(io.TextIOWrapper(io.BytesIO())), redirect_stderr(screen := Terminal()):
        assert cli.run(line.split()) in (0, 1, 3), screen.getvalue()
    return screen.getvalue()


def finished_bars(screen):
    return set(re.findall(r"([a-z ]+): \[#{20}\] [^\r]* left\r\x1b\[K", screen))


@pytest.mark.parametrize(("line", "labels"), COMMANDS.items(), ids=list(COMMANDS))
def test_slow_work_fills_a_bar_on_a_terminal_and_draws_none_in_ci(monkeypatch, line, labels):
    if "--jobs" in line:
        monkeypatch.setattr(sources, "RANGE_BYTES", 10_000)
    assert finished_bars(drawn(line)) >= set(labels)
    monkeypatch.setenv("CI", "true")
    assert "\r" not in drawn(line)
