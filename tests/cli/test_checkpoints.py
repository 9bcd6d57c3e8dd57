import numpy as np
import pytest

import rl_gate as package
from rl_gate.reports import html, markdown
from rl_gate_tape import Recorder
from support.command import rl_gate
from support.runs import Run


@pytest.fixture
def tape(folder):
    """It learns for 44 rounds, and then scores nothing."""
    random = np.random.default_rng(0)
    with Recorder("run.jsonl", group_size=4) as recorder:
        recorder.publish(0, "0")
        for step in range(60):
            with recorder.round(step) as current:
                for task in range(16):
                    solved = random.random(4) < (0.2 + step / 60 if step < 44 else 0)
                    current.add_group(
                        solved.astype(float), successes=solved, task_id=task, metrics=[{"turns": step}] * 4
                    )
                current.log(kl=step / 100, entropy=1.0, metrics={"memory": 3})
            recorder.publish(step + 1, str(step + 1))
            if step % 10 == 9:
                np.savez(f"step-{step + 1}.npz", w=np.full(2, step))
                recorder.checkpoint(f"step-{step + 1}.npz")
    return "run.jsonl"


def test_each_checkpoint_gets_the_verdict_that_judge_gives_it(tape):
    done = rl_gate("checkpoints", tape, "--json")
    listed = done.json()["checkpoints"]
    assert (done.code, done.json()["best"]) == (0, 40)
    assert [each["verdict"] for each in listed] == ["pass"] * 4 + ["fail"] * 2
    for each in listed:
        verdict = package.judge(tape, checkpoint=each["path"])
        assert (verdict.verdict, verdict.checkpoint.digest) == (each["verdict"], each["digest"])


def test_best_prints_only_a_path(tape):
    assert rl_gate("checkpoints", tape, "--best") == (0, "step-40.npz\n", "")
    assert "step-40.npz  best" in rl_gate("checkpoints", tape).out


def test_guards_on_the_recorders_metrics_move_the_best(tape, folder):
    (folder / "p.toml").write_text("[guards]\nturns = { max = 25 }\nmemory = { max = 4 }")
    assert rl_gate("checkpoints", tape, "--best", "--policy", "p.toml").out == "step-20.npz\n"
    (folder / "p.toml").write_text("[guards]\nmemory = { max = 2 }")
    assert rl_gate("checkpoints", tape, "--best", "--policy", "p.toml")[:2] == (1, "")


def test_reports_list_the_checkpoints_and_draw_the_guards(tape, folder):
    (folder / "p.toml").write_text("[guards]\nturns = { max = 25 }")
    verdict = package.judge(tape, policy="p.toml")
    page = html.render(verdict)
    assert all(f"<b>{title}</b>" in page for title in ("KL", "Entropy", "Guard: turns"))
    assert page.count("step-") >= 6
    assert "version 20: pass" in markdown.render(verdict)


def saved(run, *places):
    for version, path in places:
        run.with_checkpoint(version, {"model.pt": bytes([version])}, path=path)
    return run


def test_files_that_were_saved_over_are_never_the_best(folder):
    run = Run(30, 8, chance=lambda at: 0.3 + at if at < 0.7 else 0)
    saved(run, (10, "early"), (20, "last"), (30, "last")).save(folder / "run.jsonl")
    assert rl_gate("checkpoints", "run.jsonl", "--best").out == "early\n"


def test_a_gain_that_is_the_best_of_many_needs_more_proof(folder):
    def statuses(versions):
        run = Run(30, 8).with_eval(0, 100, 0.5).with_eval(30, 100, 0.52, seed=1)
        saved(run, *((version, str(version)) for version in versions)).save(folder / "run.jsonl")
        return rl_gate("checkpoints", "run.jsonl", "--profile", "release", "--json").json()["checkpoints"][-1]

    assert statuses([30])["verdict"] == "pass"
    assert statuses(range(1, 31))["blocked_by"] == ["improved"]


def test_no_checkpoint_no_path_and_no_such_objective(folder):
    Run().save(folder / "none.jsonl")
    assert rl_gate("checkpoints", "none.jsonl")[:2] == (1, "")
    saved(Run(), (4, None)).save(folder / "old.jsonl")
    assert rl_gate("checkpoints", "old.jsonl").code == 0
    assert rl_gate("checkpoints", "old.jsonl", "--best")[:2] == (2, "")
    assert rl_gate("checkpoints", "old.jsonl", "--objective", "nope").code == 2


def test_a_path_from_a_tape_stays_text(folder):
    saved(Run(), (4, "::error::\x1b[2J\nx")).save(folder / "run.jsonl")
    for flags in ([], ["--best"]):
        printed = rl_gate("checkpoints", "run.jsonl", *flags).out
        assert "\x1b" not in printed
        assert not any(line.startswith(("::", "x")) for line in printed.splitlines())


def test_a_tape_that_cannot_be_read_is_not_blamed_on_the_objective(folder):
    (folder / "run.jsonl").write_bytes(Run(12, 4).to_bytes().replace(b"}\n", b",}\n"))
    result = rl_gate("checkpoints", "run.jsonl", "--objective", "success")
    assert result.code == 1
    assert "`rl-gate judge` shows where" in result.err
