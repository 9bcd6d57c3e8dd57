"""The GitHub action signs, and takes audits, samples and a server's baseline."""

import shutil
from pathlib import Path

import pytest

from rl_gate.cli import action
from support.action import run_action
from support.command import rl_gate
from support.runs import Run
from support.signing import trained, verify

JUDGED = {"tape": "run.jsonl", "checkpoint": "out"}


def leaks(step, tmp_path):
    files = [each for each in tmp_path.rglob("*") if each.is_file() and each.name != "gate.key"]
    seen = step.log + "".join(each.read_text(errors="replace") for each in files)
    # The public key has a part of the last lines in it.
    return Path("gate.key").read_text().splitlines()[1][48:] in seen


@pytest.mark.parametrize("form", ["text", "path"])
def test_it_signs_with_a_secret_or_a_file_and_leaves_the_key_nowhere(tmp_path, form):
    trained()
    step = run_action(tmp_path, **JUDGED, sign=Path("gate.key").read_text() if form == "text" else "gate.key")
    assert step.code == 0 and not leaks(step, tmp_path), step.log
    shutil.copy(step.outputs["attestation"], "pass.json")
    assert verify().code == 0


@pytest.mark.parametrize(
    ("inputs", "code"),
    [
        (lambda key: {"sign": key, "args": "--rounds 99"}, 1),
        (lambda key: {"sign": key, "skip": "checkpoint-matches"}, 2),
        (lambda key: {"sign": key, "wait": "5"}, 2),
        (lambda key: {"sign": ""}, 2),
        (lambda key: {"sign": key[:150]}, 2),
        (lambda key: {"sign": "".join(key.splitlines()[1:-1])}, 2),
        (lambda key: {"sign": "gate.key", "policy": key}, 2),
    ],
)
def test_without_a_signed_pass_no_attestation_is_left(signed, tmp_path, inputs, code):
    step = run_action(tmp_path, **JUDGED, attestation="pass.json", **inputs(Path("gate.key").read_text()))
    assert (step.code, step.outputs["promotable"], step.outputs["attestation"]) == (code, "false", "")
    assert not Path("pass.json").exists() and not leaks(step, tmp_path)


def test_an_audit_counts_and_its_samples_are_shown_only_on_request(tmp_path):

    Run(30, groups=8).change({"prompt": "2 + 2?", "completion": "the answer is five"}).save(tmp_path / "run.jsonl")
    Path("grader.py").write_text("def grade(prompt, completion, reference):\n    return False\n")
    rl_gate("audit", "run.jsonl", "--grader", "grader.py:grade", "--out", "audit.jsonl")
    for shown in (False, True):
        step = run_action(tmp_path, tape="run.jsonl", audit="audit.jsonl", **{"html-samples": str(shown).lower()})
        assert step.code == 1 and "**audited** (fail)" in step.summary
        assert ("the answer is five" in Path(step.outputs["reports"], "report.html").read_text()) == shown
        assert "the answer is five" not in step.log + step.summary


def test_a_server_is_asked_with_the_baseline(monkeypatch, tmp_path):
    for name, value in {"RUN": "new", "BASELINE": "old", "JUDGE": "true"}.items():
        monkeypatch.setenv(f"INPUT_{name}", value)
    assert action.arguments(tmp_path, "") == ["status", "--json", "--baseline=old", "--judge", "--", "new"]
