import json
import subprocess
import sys

import pytest

from support.large import record_large


def run_judge(*arguments, **options):
    command = [sys.executable, "-m", "rl_gate", "judge", *map(str, arguments), "--json"]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, **options)


@pytest.fixture(scope="session")
def judge():
    return run_judge


@pytest.fixture(scope="session")
def large_tape(tmp_path_factory):
    return record_large(tmp_path_factory.mktemp("large") / "run.jsonl")


@pytest.fixture
def alone(large_tape):
    """The verdict of one process on the local file."""
    done = run_judge(large_tape, "--jobs", 1)
    assert done.returncode == 1
    return json.loads(done.stdout)
