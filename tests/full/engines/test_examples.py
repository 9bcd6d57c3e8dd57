"""The examples, run as a user would. Each exits with its verdict's code."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from support.recorded import blockers, column, events, samples

EXAMPLES = Path(__file__).parents[3] / "examples"


@pytest.fixture
def run_example(tmp_path):
    def run(name, *arguments):
        command = [sys.executable, EXAMPLES / name, "--out", tmp_path, *arguments]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    return run


def test_grpo_learns_to_copy_and_its_checkpoint_passes(run_example, tape):
    result = run_example("grpo_trl.py")
    assert result.returncode == 0, result.stdout + result.stderr
    successes = column(samples(tape), "success")
    assert sum(successes[:640]) / 640 < 0.3
    assert sum(successes[-640:]) / 640 > 0.6


def test_a_gamed_grader_passes_until_it_is_audited(run_example, tmp_path):
    result = run_example("gamed_grader.py")
    assert result.returncode == 0, result.stdout + result.stderr
    for name, audited in [("gameable", {"audited": "fail"}), ("sound", {})]:
        tape = tmp_path / name / "run.jsonl"
        successes = column(samples(tape), "success")
        assert sum(successes[:640]) / 640 < 0.4 < 0.7 < sum(successes[-640:]) / 640
        assert (blockers(tape), blockers(tape, audit=tmp_path / name / "audit.jsonl")) == ({}, audited)
    gamed, sound = map(int, re.findall(r"held-out tasks: (\d+)%", result.stdout))
    assert gamed <= 40 < 70 <= sound


def test_ppo_learns_to_solve_quadratics_and_passes_on_its_files(run_example, tmp_path):
    result = run_example("equation_ppo.py")
    assert result.returncode == 0, result.stdout + result.stderr
    assert "x = 1 or x = -3" in result.stdout
    assert {"data_collected.jsonl", "rl_policy.pth"} <= {path.name for path in tmp_path.iterdir()}


def test_runs_too_short_to_show_learning_are_drawn_but_do_not_pass(run_example, tmp_path):
    result = run_example("pendulum.py", "--algo", "compare", "--seed", "3", "--steps", "1600")
    assert result.returncode == 3, result.stdout + result.stderr
    assert (tmp_path / "comparison.png").read_bytes().startswith(b"\x89PNG")
    for algo in ("sac", "ppo"):
        folder = tmp_path / f"{algo}-Pendulum-v1-seed3"
        checks = json.loads((folder / "verdict.json").read_text())["checks"]
        assert [check["id"] for check in checks if check["status"] in ("fail", "inconclusive")] == ["improved"]
        assert len(events(folder / "run.jsonl", "checkpoint")) == len(list(folder.rglob("*.zip"))) >= 6
        assert (folder / "learning_curve.png").read_bytes().startswith(b"\x89PNG")
