"""The real lm-eval and Inspect AI, on tiny models."""

import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from rl_gate.ingest.benchmarks.reading import read_results
from support.command import rl_gate
from support.harnesses import RUNS, assert_is_read_rightly
from support.weights import recorded

pytestmark = pytest.mark.usefixtures("in_workshop")

INSPECT = ["eval", "tasks.py", "--model", "hf/{checkpoint}", "-M", "do_sample=false", "--log-dir", "{out}"]


def status_of_benchmarks(results, before, tmp_path):
    tape = recorded(tmp_path / "run.jsonl", "out/final")
    flags = ["--checkpoint", "out/final", "--benchmarks", results, "--benchmarks-before", before, "--json"]
    (check,) = [each for each in rl_gate("judge", tape, *flags).json()["checks"] if each["id"] == "benchmarks"]
    return check["status"], check["summary"]


@pytest.mark.parametrize("run", RUNS)
def test_each_run_is_read_rightly(run):
    assert_is_read_rightly(Path("results"), run)


def test_lm_eval_on_a_served_checkpoint_gets_a_receipt_that_judge_accepts(engine_python, tmp_path, capfd):
    script = [engine_python, Path(__file__).with_name("serve.py"), "{checkpoint}", "{out}"]
    done = rl_gate("evaluate", "out/final", "--out", tmp_path / "bench", "--", *script)
    shown = capfd.readouterr()
    assert done.code == 0, shown.err
    assert "exact_match" in shown.out
    assert "16/16" in shown.err
    # The adapter is untrained, so it answers as the base model does.
    status, summary = status_of_benchmarks(tmp_path / "bench", "results/lm_eval/adapter", tmp_path)
    assert status == "pass", summary


def test_a_server_that_answers_with_the_earlier_model_does_not_pass(engine_python, tmp_path):
    script = [engine_python, Path(__file__).with_name("serve.py"), "out/base", "{out}", "{checkpoint}"]
    assert rl_gate("evaluate", "out/final", "--out", tmp_path / "bench", "--", *script).code == 0
    status, summary = status_of_benchmarks(tmp_path / "bench", "results/lm_eval/adapter", tmp_path)
    assert (status, summary) == ("inconclusive", "every task has the same score as in another model's results")


def test_evaluate_keeps_inspect_from_answering_out_of_an_earlier_runs_cache(programs, tmp_path):
    command = [programs / "inspect", "eval", "tasks.py", "--model", "mockllm/{checkpoint}", "-T", "caches=true"]
    for out in (tmp_path / "first", tmp_path / "second"):
        assert rl_gate("evaluate", "out/final", "--out", out, "--", *command, "--log-dir", "{out}").code == 0
    assert read_results(str(out)).benchmarks["copying"].incomplete == []


def test_inspect_gets_a_receipt_that_judge_accepts(programs, tmp_path):
    assert rl_gate("evaluate", "out/final", "--out", tmp_path / "bench", "--", programs / "inspect", *INSPECT).code == 0
    status, summary = status_of_benchmarks(tmp_path / "bench", "results/inspect/base", tmp_path)
    assert status == "pass", summary


@pytest.mark.parametrize(
    ("before", "after", "code"),
    [("lm_eval/final", "lm_eval/base", 1), ("inspect/base", "inspect/json", 0), ("inspect/json", "inspect/base", 1)],
)
def test_the_better_model_wins_a_comparison(before, after, code):
    assert rl_gate("compare", "--a", f"results/{before}", "--b", f"results/{after}").code == code


def test_ctrl_c_lets_inspect_close_its_log_and_leaves_no_receipt(programs, tmp_path):
    evaluate = [sys.executable, "-m", "rl_gate", "evaluate", "out/final", "--out", tmp_path, "--", programs / "inspect"]
    # With no model to load, this is quick.
    flags = ["eval", "tasks.py", "--model", "mockllm/{checkpoint}", "-T", "hangs=true", "--log-dir", "{out}"]
    with subprocess.Popen([*evaluate, *flags], start_new_session=True) as process:
        while not Path("hanging").exists():
            assert process.poll() is None
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        assert process.wait(timeout=600) == 130
    results = read_results(str(tmp_path))
    assert results.receipt is None
    assert results.benchmarks["copying"].incomplete[0].startswith("was cancelled")
