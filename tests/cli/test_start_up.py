"""What a process of the command loads, hands on and leaves undone, to start and end fast."""

import os
import subprocess
import sys

import pytest

from support.runs import Run

# Each with the modules in it.
ONLY_FOR_OTHER_WORK = (
    *("alembic", "cryptography", "fastapi", "fsspec", "google", "httpx", "jinja2", "matplotlib", "prometheus_client"),
    *("pyarrow", "rich", "safetensors", "scipy", "sqlalchemy", "tenacity", "uvicorn", "yaml"),
    *("multiprocessing", "numpy.random", "tomllib"),
    *("rl_gate.audit", "rl_gate.client", "rl_gate.demo", "rl_gate.samples", "rl_gate.service", "rl_gate.weights"),
    *("rl_gate.ingest.benchmarks", "rl_gate.ingest.tables", "rl_gate.promotion.attestation"),
    *("rl_gate.reports.charts", "rl_gate.reports.terminal", "rl_gate.reports.wording"),
    *("rl_gate_adapters.logs", "rl_gate_adapters.tables", "rl_gate_adapters.recording", "rl_gate_adapters.trl"),
    *("rl_gate_tape.client", "rl_gate_tape.recording", "rl_gate_tape.files.pickles", "rl_gate_tape.weights.opening"),
)
# It prints at exit, where a temporary folder would be removed, and does not flush.
AT_EXIT = """
import atexit, os, sys
from rl_gate import cli

def run(arguments, run=cli.run):
    atexit.register(lambda: print({}))
    return run(arguments)

cli.run = run
cli.main()
"""
SETTINGS = ("OPENBLAS_NUM_THREADS", "PYDANTIC_DISABLE_PLUGINS")


def at_exit(expression, *arguments):
    """The command's exit code, and the words that the expression gives when it ends."""
    environment = {name: value for name, value in os.environ.items() if name not in (*SETTINGS, "PYTHONUNBUFFERED")}
    command = [sys.executable, "-c", AT_EXIT.format(expression), *arguments]
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    return done.returncode, done.stdout.splitlines()[-1].split()


def test_judging_a_tape_loads_nothing_that_only_other_work_needs(tmp_path):
    code, loaded = at_exit("*sys.modules", "judge", Run().save(tmp_path / "run.jsonl"), "--json")
    assert code == 0
    assert "rl_gate.checks.catalog" in loaded
    assert [name for name in ONLY_FOR_OTHER_WORK if name in loaded] == []


@pytest.mark.parametrize(("name", "code"), [("broken.jsonl", 1), ("missing.jsonl", 2)])
def test_the_quick_exit_keeps_the_code_and_runs_the_exit_handlers(tmp_path, name, code):
    (tmp_path / "broken.jsonl").write_text('{"event":"rl_sample_outcome"}\n')
    assert at_exit("'cleaned'", "judge", tmp_path / name, "--json") == (code, ["cleaned"])


@pytest.mark.parametrize(("command", "inherited"), [("audit", []), ("evaluate", []), ("judge", [*SETTINGS])])
def test_a_users_grader_or_harness_inherits_no_setting_of_the_judges(command, inherited):
    assert at_exit(f"*filter(os.getenv, {SETTINGS})", command, "--help") == (0, inherited)
