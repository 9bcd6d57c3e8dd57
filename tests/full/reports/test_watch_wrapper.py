"""examples/ci/train-with-watch.sh, around real processes."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from support.action import ROOT
from support.runs import Run
from support.server import is_alive, until

# It appends the events that it is given, and then runs on, with a worker, for as long as it is told to.
TRAINER = """
import os, pathlib, signal, subprocess, sys, time
delay, linger, code, on_term = float(sys.argv[1]), float(sys.argv[2]), int(sys.argv[3]), sys.argv[4]
def save(*_):
    time.sleep(0.5)
    pathlib.Path("saved").touch()
    sys.exit(0)
handlers = {"die": signal.SIG_DFL, "ignore": signal.SIG_IGN, "exit": lambda *_: sys.exit(0), "save": save}
signal.signal(signal.SIGTERM, handlers[on_term])
worker = subprocess.Popen(["sleep", str(linger)])
pathlib.Path("pids").write_text(f"{os.getpid()} {worker.pid}")
time.sleep(delay)
with open("the tape.jsonl", "ab") as tape:
    tape.write(pathlib.Path("events").read_bytes())
worker.wait()
pathlib.Path("ended by itself").touch()
sys.exit(code)
"""
FOR_EVER = 300
# The wrapper's clock. Each pause is a second, but none passes while the trainer starts or saves, however slowly.
CLOCK = """
unset SECONDS; SECONDS=0
sleep() {
    command sleep "$@"
    [[ ! -e "the tape.jsonl" || $ON_TERM == save && -e cancelled ]] || ((++SECONDS))
}
"""
# Stand-ins that do what Slurm 22.05 was seen to do. The task is outside srun's process group, and step 0 is another's.
SLURM = {
    "srun": """
        setsid "$@" & echo $! >task
        trap 'kill -KILL -- "-$!"' TERM
        wait $!; code=$?
        kill -KILL -- "-$!"; rm task; exit $code
    """,
    "squeue": "echo 7.batch; echo 7.0; [[ ! -e task ]] || echo 7.1",
    "scancel": 'echo "$@" >>cancelled; kill -TERM -- "-$(cat task)"',
}


@contextmanager
def started(folder, run, *, delay=0, linger=0, code=0, on_term="die", launcher=(), **settings):
    (folder / "events").write_bytes(run.to_bytes() if run else b"")
    path = os.pathsep.join([str(folder / "bin"), str(Path(sys.executable).parent), os.environ["PATH"]])
    (folder / "clock").write_text(CLOCK)
    settings = {"SLURM_JOB_ID": "", "BASH_ENV": str(folder / "clock"), "ON_TERM": on_term} | settings
    trainer = [*launcher, sys.executable, "-c", TRAINER, *map(str, (delay, linger, code, on_term))]
    command = [ROOT / "examples/ci/train-with-watch.sh", "the tape.jsonl", *trainer]
    with subprocess.Popen(command, cwd=folder, env=os.environ | {"PATH": path, "GRACE": "1", **settings}) as wrapper:
        try:
            yield wrapper
        finally:
            wrapper.terminate()
    until(lambda: not any(is_alive(int(pid)) for pid in (folder / "pids").read_text().split()))


def outcome(folder, run, **how):
    """The exit code, the verdict that was written, and whether the trainer ended by itself."""
    with started(folder, run, **how) as wrapper:
        code = wrapper.wait(120)
    written = folder / "rl-gate-reports/verdict.json"
    verdict = json.loads(written.read_text())["verdict"] if written.exists() else None
    return code, verdict, (folder / "ended by itself").exists()


def unfinished():
    return Run().drop("rl_run_end")


def test_a_healthy_trainer_is_left_to_finish_after_its_run_ends(tmp_path):
    assert outcome(tmp_path, Run(), linger=6) == (0, "pass", True)
    assert (tmp_path / "rl-gate-reports/report.html").exists()


@pytest.mark.parametrize("on_term", ["die", "ignore", "exit"])
def test_a_run_beyond_saving_is_stopped_with_its_workers(tmp_path, on_term):
    run = unfinished().change({"grad_norm": "NaN"}, "rl_round_end", round=2)
    assert outcome(tmp_path, run, linger=FOR_EVER, on_term=on_term) == (1, "fail", False)


@pytest.mark.parametrize("on_term", ["save", "ignore"])
def test_under_srun_a_trainer_gets_sigterm_and_its_grace_before_it_is_killed(tmp_path, on_term):
    (tmp_path / "bin").mkdir()
    for name, script in SLURM.items():
        (tmp_path / "bin" / name).write_text(f"#!/usr/bin/env bash\n{script}\n")
        (tmp_path / "bin" / name).chmod(0o755)
    run = unfinished().change({"grad_norm": "NaN"}, "rl_round_end", round=2)
    how = {"launcher": ["srun"], "SLURM_JOB_ID": "7"}
    assert outcome(tmp_path, run, linger=FOR_EVER, on_term=on_term, **how) == (1, "fail", False)
    assert (tmp_path / "saved").exists() == (on_term == "save")
    assert (tmp_path / "cancelled").read_text() == "--signal=TERM 7.1\n"


def test_a_hung_trainer_is_stopped(tmp_path):
    assert outcome(tmp_path, unfinished(), linger=FOR_EVER, IDLE_TIMEOUT="1") == (3, "inconclusive", False)


def test_a_crash_does_not_wait_for_the_idle_timeout(tmp_path):
    assert outcome(tmp_path, unfinished(), code=9) == (3, "inconclusive", True)


def test_a_passing_tape_does_not_excuse_a_failed_trainer(tmp_path):
    assert outcome(tmp_path, Run(), code=9) == (1, "pass", True)


def test_an_earlier_pass_does_not_count_for_a_trainer_that_wrote_nothing(tmp_path):
    assert outcome(tmp_path, Run()) == (0, "pass", True)
    assert outcome(tmp_path, None) == (3, None, True)


def test_a_resumed_run_is_not_stopped_for_its_earlier_failure(tmp_path):
    Run().change({"status": "failed"}, "rl_run_end").save(tmp_path / "the tape.jsonl")
    assert outcome(tmp_path, Run(first=2, resumed_from=2), delay=6) == (0, "pass", True)


def test_a_broken_watch_does_not_end_the_run(tmp_path):
    assert outcome(tmp_path, Run(), linger=6, POLICY="missing.toml") == (2, None, True)


def test_cancelling_the_wrapper_stops_the_trainer(tmp_path):
    with started(tmp_path, unfinished(), linger=FOR_EVER) as wrapper:
        while wrapper.poll() is None and not (tmp_path / "the tape.jsonl").exists():
            time.sleep(0.05)
        wrapper.send_signal(signal.SIGTERM)
        assert wrapper.wait(120) == 143
