"""A console that ends with a crash, where nothing else says how the run ended."""

import pytest

import rl_gate
from support.logs import as_csv, as_state, as_verl_console, save, steps
from support.runs import blocking
from support.tables import answers
from support.tables import save as save_table

ROWS = steps(40)
TRACEBACK = 'Traceback (most recent call last):\n  File "train.py", line 9\nValueError\n'
SUMMARY = "wandb: Run summary:\nwandb: global_step 40\nwandb: train/step 160\n"
AT_EXIT = "Exception ignored in atexit callback: <function close at 0x7f>\n" + TRACEBACK
UNFINISHED = {"finished": "inconclusive"}


def judge(path, **flags):
    return rl_gate.judge(path, accept_metrics=True, skip=["policy-updated"], **flags)


def counting(first, last):
    """As Stable-Baselines3 prints, which no reader takes for steps."""
    return "".join(f"|    total_timesteps | {step} |\n" for step in range(first, last))


@pytest.mark.parametrize(
    "crash",
    [
        TRACEBACK + SUMMARY,
        TRACEBACK + AT_EXIT,
        "Killed\n",
        "run.sh: line 7: 4121 Killed                  python train.py\n",
        "[1]+  Terminated              python train.py\n",
        "Segmentation fault (core dumped)\n",
        "terminate called after throwing an instance of 'c10::DistBackendError'\n",
        "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-03-01T12:00:00 DUE TO TIME LIMIT ***\n",
        "srun: error: n1: task 0: Exited with exit code 1\n",
        "W0301 api.py:897] Sending process 12 closing signal SIGTERM\n",
        "trainer-1 exited with code 137\n",
    ],
)
def test_a_crash_after_the_last_step_is_no_end(tmp_path, crash):
    path = save(tmp_path, "train.log", as_verl_console(ROWS) + crash)
    verdict = judge(path)
    assert blocking(verdict) == UNFINISHED
    assert verdict.check("finished").findings[0].line == as_verl_console(ROWS).count("\n") + 1


@pytest.mark.parametrize(
    "console",
    [
        as_verl_console(ROWS[:30]) + TRACEBACK + as_verl_console(ROWS[30:]),
        as_verl_console(ROWS) + "Killed by a falling rock, he never saw it.\nThe job exited with code 0\n",
        "Total training steps: 40\n" + as_verl_console(ROWS) + TRACEBACK,
        as_verl_console(ROWS) + "Final validation metrics: None\n" + TRACEBACK,
        as_verl_console(ROWS) + AT_EXIT + "--- Logging error ---\n" + TRACEBACK,
    ],
    ids=["caught", "an answer", "after the plan", "after the end", "ignored by Python"],
)
def test_an_error_that_did_not_stop_training_is_no_crash(tmp_path, console):
    assert judge(save(tmp_path, "train.log", console)).passed


def test_a_crash_in_the_last_planned_step_is_no_end(tmp_path):
    console = "Total training steps: 41\n" + as_verl_console(ROWS) + TRACEBACK
    assert blocking(judge(save(tmp_path, "train.log", console))) == UNFINISHED


def as_dump(folder):
    for step in range(1, 13):
        own = [row for row in answers() if row["step"] == step]
        rows = [{"input": it["prompt"], "output": it["completion"], "score": it["reward"], "step": step} for it in own]
        save_table(folder, f"rollouts/{step}.jsonl", rows)


@pytest.mark.parametrize(
    ("write", "last"),
    [
        (lambda folder: save(folder, "log.csv", as_csv(ROWS)), 40),
        (lambda folder: save_table(folder, "samples.jsonl", answers()), 12),
        (as_dump, 12),
    ],
    ids=["a log", "a table", "an engine's dumps"],
)
def test_a_console_beside_the_run_shows_its_crash(tmp_path, write, last):
    write(run := tmp_path / "run")
    save(run, "job.out", counting(1, 20) + TRACEBACK + counting(20, 40))
    assert judge(run).passed
    save(run, "job.out", counting(1, 40) + TRACEBACK + SUMMARY)
    (finding,) = (verdict := judge(run)).check("finished").findings
    assert blocking(verdict) == UNFINISHED and finding.place == f"{run / 'job.out'}:40"
    assert f"stopped_at = {last} " in finding.remedy
    assert judge(run, policy=save(tmp_path, "policy.toml", f"[checks.finished]\nstopped_at = {last}")).passed


@pytest.mark.parametrize(("printed", "expected"), [(39, UNFINISHED), (20, {})], ids=["at the end", "then resumed"])
def test_a_console_of_the_same_run_counts_if_it_got_as_far(tmp_path, printed, expected):
    save(tmp_path, "log.csv", as_csv(ROWS))
    save(tmp_path, "train.log", as_verl_console(ROWS[:printed]) + TRACEBACK)
    assert blocking(judge(tmp_path)) == expected


def test_a_log_that_marks_its_end_outweighs_a_console(tmp_path):
    save(tmp_path, "trainer_state.json", as_state(ROWS, 40))
    save(tmp_path, "slurm-1.err", TRACEBACK)
    assert judge(tmp_path).passed


@pytest.mark.parametrize(("name", "expected"), [("logs/debug-internal.log", {}), ("files/output.log", UNFINISHED)])
def test_only_the_console_counts_among_the_logs_of_wandb(tmp_path, name, expected):
    save(tmp_path, "log.csv", as_csv(ROWS))
    save(tmp_path, f"wandb/run-20260301_120000-abc/{name}", TRACEBACK)
    assert blocking(judge(tmp_path)) == expected


def test_the_console_of_another_run_is_left_out(tmp_path):
    for seed, name in enumerate(("sound", "crashed")):
        save(tmp_path, f"{name}/log.csv", as_csv(steps(40, seed=seed)))
    save(tmp_path, "crashed/job.err", TRACEBACK)
    assert judge(tmp_path, run="sound/").passed and blocking(judge(tmp_path, run="crashed/")) == UNFINISHED


@pytest.mark.parametrize(("planned", "expected"), [(12, {}), (40, UNFINISHED)])
def test_a_log_beside_an_engines_dumps_gives_their_plan(tmp_path, planned, expected):
    as_dump(tmp_path)
    save(tmp_path, "train.log", f"Total training steps: {planned}\n" + as_verl_console(ROWS[:12]))
    assert blocking(judge(tmp_path)) == expected
    assert judge(tmp_path, policy=save(tmp_path, "policy.toml", "[checks.finished]\nstopped_at = 12")).passed
