import json
import math
from itertools import groupby
from operator import itemgetter
from statistics import fmean

import pytest
from pyarrow import Table, parquet

import rl_gate
from rl_gate import InputError
from support import command, tables
from support.logs import as_jsonl, as_state, as_trl_console, as_wandb_export, changed, save, steps
from support.runs import Run, blocking

ROWS = steps(60)


def judge(path, **flags):
    return rl_gate.judge(path, accept_metrics=True, **flags)


def test_an_output_folder_is_one_run_whose_fullest_source_is_used(tmp_path):
    for step in (20, 60):
        save(tmp_path, f"checkpoint-{step}/trainer_state.json", as_state(ROWS[:step], 60))
    save(tmp_path, "train.log", as_trl_console(ROWS))
    save(tmp_path, "summary.json", json.dumps({"step": 60, "reward": 0.5}))
    (tmp_path / "completions").mkdir()
    parquet.write_table(Table.from_pylist(tables.answers()), tmp_path / "completions/completions_00001.parquet")
    verdict = judge(tmp_path)
    assert verdict.passed
    read = ["checkpoint-60/trainer_state.json", "completions/completions_00001.parquet"]
    assert [source.path for source in verdict.evidence.sources] == [str(tmp_path / name) for name in read]
    assert all(name in " ".join(verdict.evidence.notes) for name in ("train.log", "summary.json"))


def test_a_fuller_source_is_held_to_the_plan_of_another(tmp_path):
    save(tmp_path, "checkpoint-40/trainer_state.json", as_state(ROWS[:40], 60))
    save(tmp_path, "logging.jsonl", as_jsonl(ROWS[:50]))
    assert judge(tmp_path).check("finished").summary == "the log stops at step 50 of the 60 planned"


def test_a_run_that_goes_on_in_a_new_file_is_joined(tmp_path):
    save(tmp_path, "first.jsonl", as_jsonl(ROWS[:35]))
    save(tmp_path, "resumed.jsonl", as_jsonl(changed(ROWS, 30, reward=0.0)[30:]))
    verdict = judge(tmp_path)
    assert verdict.stats.rounds == 60
    assert verdict.check("no-collapse").status == "fail"


@pytest.mark.parametrize("is_an_export", [False, True])
def test_several_runs_are_listed_until_one_is_picked(tmp_path, is_an_export):
    runs = {"sound": ROWS, "fallen": changed(ROWS, 40, reward=0.0)}
    files = {f"{name}/trainer_state.json": as_state(rows) for name, rows in runs.items()}
    for name, content in ({"export.csv": as_wandb_export(**runs)} if is_an_export else files).items():
        save(tmp_path, name, content)
    with pytest.raises(InputError, match=r"2 runs: .*fallen.*sound.*--run NAME"):
        judge(tmp_path)
    with pytest.raises(InputError, match='no run "other"'):
        judge(tmp_path, run="other")
    assert judge(tmp_path, run="sound").passed
    assert judge(tmp_path, run="fallen").verdict == "fail"


@pytest.mark.parametrize("seed", [0, 1], ids=["the same start", "another start"])
def test_an_earlier_jobs_console_does_not_stand_in_for_the_log(tmp_path, seed):
    save(tmp_path, "slurm-1.out", as_trl_console(steps(60, seed=seed)))
    save(tmp_path, "metrics.jsonl", as_jsonl(changed(ROWS, 40, reward=0.0)[:55]))
    with pytest.raises(InputError, match="2 runs"):
        judge(tmp_path)
    assert judge(tmp_path, run="metrics").verdict == "fail"


def test_an_earlier_jobs_log_does_not_stand_in_for_an_empty_one(tmp_path):
    save(tmp_path, "first/metrics.jsonl", as_jsonl(ROWS))
    save(tmp_path, "first/errors.jsonl", "")
    save(tmp_path, "sft/metrics.jsonl", only(ROWS, "loss"))
    assert judge(tmp_path).passed
    save(tmp_path, "second/metrics.jsonl", "")
    assert blocking(judge(tmp_path)) == {"readable": "inconclusive"}
    assert judge(tmp_path / "first").passed and judge(tmp_path, run="first/").passed


def only(rows, *keys):
    return "".join(json.dumps({key: row[key] for key in ("step", *keys)}) + "\n" for row in rows)


@pytest.mark.parametrize(
    ("name", "write", "count"),
    [
        ("train.log", as_trl_console, 60),
        ("losses.jsonl", lambda rows: only(rows, "loss"), 60),
        ("losses.jsonl", lambda rows: only(rows, "loss"), 240),
    ],
    ids=["a console", "a file of losses", "one that counts updates"],
)
def test_a_loss_that_only_another_file_has_is_judged(tmp_path, name, write, count):
    save(tmp_path, "rewards.jsonl", only(ROWS, "reward"))
    save(tmp_path, name, write(steps(count)))
    assert judge(tmp_path).passed
    save(tmp_path, name, write(changed(steps(count), count - 10, loss=math.nan)))
    assert "metrics-finite" in blocking(judge(tmp_path))


@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("eval.jsonl", "accuracy"),
        ("val_log.jsonl", "reward"),
        ("scores.jsonl", "eval_acc"),
        ("scores.jsonl", "test_acc"),
    ],
)
@pytest.mark.parametrize(("start", "end", "expected"), [(0.2, 0.8, {}), (0.8, 0.1, {"no-collapse": "fail"})])
def test_evals_in_a_file_of_their_own_are_judged(tmp_path, name, key, start, end, expected):
    save(tmp_path, "metrics.jsonl", only(ROWS, "reward"))
    evals = [{"step": step, key: start + (end - start) * step / 60} for step in range(0, 61, 6)]
    save(tmp_path, name, only(evals, key))
    assert blocking(judge(tmp_path)) == expected


def test_the_evals_of_a_longer_job_excuse_no_fall(tmp_path):
    save(tmp_path, "metrics.jsonl", only(changed(ROWS, 40, reward=0.2), "reward"))
    save(tmp_path, "eval.jsonl", only([{"step": step, "acc": step / 200} for step in range(0, 121, 6)], "acc"))
    assert "eval" not in (verdict := judge(tmp_path)).evidence.metrics and not verdict.passed


def test_the_logs_format_leaves_out_a_table_of_the_same_format(tmp_path):
    save(tmp_path, "metrics.jsonl", as_jsonl(ROWS))
    tables.save(tmp_path, "failures.jsonl", [row | {"reward": 0.0} for row in tables.answers()])
    assert "--format" in judge(tmp_path).check("reward-varies").findings[0].remedy
    assert judge(tmp_path, format="jsonl").passed


@pytest.mark.parametrize("name", ["sft.jsonl", "data/train-00000-of-00001.parquet"])
@pytest.mark.parametrize("is_a_log", [True, False], ids=["a log", "a table"])
def test_a_data_set_with_scores_is_no_part_of_the_run(tmp_path, name, is_a_log):
    rows = [{"prompt": f"question {number}", "response": "", "score": 1} for number in range(50)]
    (path := tmp_path / name).parent.mkdir(exist_ok=True)
    if path.suffix == ".parquet":
        parquet.write_table(Table.from_pylist(rows), path)
    else:
        path.write_text("\n".join([*map(json.dumps, rows), '{"prompt": "cut']))
    if is_a_log:
        save(tmp_path, "metrics.jsonl", as_jsonl(ROWS))
    else:
        tables.save(tmp_path, "rollouts.jsonl", tables.answers())
    assert judge(tmp_path, skip=["policy-updated"]).passed


def test_a_tape_is_judged_in_the_place_of_the_logs_beside_it(tmp_path):
    save(tmp_path, "trainer_state.json", as_state(ROWS))
    save(tmp_path, "run.jsonl", Run().to_bytes())
    assert judge(tmp_path).stats.samples
    assert judge(tmp_path, format="trainer-state").evidence.completeness == "metrics"
    with pytest.raises(InputError, match="--run picks"):
        judge(tmp_path, run="a")


def test_accepting_metrics_does_not_let_a_tape_with_no_samples_pass(tmp_path):
    tape = [line for line in Run().to_bytes().splitlines(keepends=True) if b"rl_sample_outcome" not in line]
    assert judge(save(tmp_path, "run.jsonl", b"".join(tape))).check("has-samples").status == "inconclusive"


def test_seeds_are_compared_from_one_export(tmp_path):
    runs = {f"{side}{seed}": steps(end=end, seed=seed) for side, end in (("a", 0.5), ("b", 0.8)) for seed in range(3)}
    path = save(tmp_path, "export.csv", as_wandb_export(**runs))
    words = ["compare", "--a", *[path] * 3, "--b", *[path] * 3, *(f"--run={name}" for name in runs)]
    assert command.rl_gate(*words).code == 3
    assert command.rl_gate(*words, "--accept-metrics").code == 0
    assert "once for each PATH" in command.rl_gate(*words[:-1]).err


@pytest.mark.parametrize("format_name", ["jsonl", "table"])
def test_naming_the_format_hides_no_crash(tmp_path, format_name):
    save(tmp_path, "metrics.jsonl", as_jsonl(ROWS))
    tables.save(tmp_path, "rollouts.jsonl", tables.answers())
    for console in ("", as_trl_console(ROWS, bars=False)):
        save(tmp_path, "train.log", console + "Loaded\n")
        assert judge(tmp_path, format=format_name, skip=["policy-updated"]).passed
        save(tmp_path, "train.log", console + "Killed\n")
        assert blocking(judge(tmp_path, format=format_name, skip=["policy-updated"])) == {"finished": "inconclusive"}


def test_a_file_for_each_step_whose_mean_is_not_its_samples_is_refused(tmp_path):
    def write(mean):
        for step, rows in groupby(tables.answers(), itemgetter("step")):
            samples = [{key: value for key, value in row.items() if key != "step"} for row in rows]
            row = {"step": step, "mean_reward": mean(step, [each["reward"] for each in samples]), "samples": samples}
            save(tmp_path, f"step_{step}.json", json.dumps(row))

    write(lambda step, rewards: fmean(rewards))
    assert judge(tmp_path, skip=["policy-updated"]).passed
    write(lambda step, rewards: fmean(rewards) - (step > 5))
    with pytest.raises(InputError, match="figures for each step that its samples do not show"):
        judge(tmp_path)


def test_a_console_that_rounds_to_two_decimals_is_of_the_same_run(tmp_path):
    save(tmp_path, "metrics.jsonl", as_jsonl(ROWS))
    save(tmp_path, "train.log", "".join("step={step} reward={reward:.2f}\n".format(**row) for row in ROWS))
    assert judge(tmp_path).passed


def test_a_loss_in_another_file_can_be_named(tmp_path):
    save(tmp_path, "rewards.jsonl", only(ROWS, "reward"))
    rows = [{"step": row["step"], "cost": 1 / row["step"]} for row in ROWS]
    save(tmp_path, "losses.jsonl", as_jsonl(rows))
    assert judge(tmp_path, metric="loss=cost").passed
    save(tmp_path, "losses.jsonl", as_jsonl(changed(rows, 50, cost=math.nan)))
    assert "metrics-finite" in blocking(judge(tmp_path, metric="loss=cost"))
