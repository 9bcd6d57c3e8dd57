import pytest
from pyarrow import Table, parquet

import rl_gate
from rl_gate import InputError
from support import command, tables
from support.logs import as_csv, as_jsonl, as_state, as_trl_console, as_wandb_export, changed, save, steps
from support.runs import Run

ROWS = steps(60)


def judge(path, **flags):
    return rl_gate.judge(path, accept_metrics=True, **flags)


def test_an_output_folder_is_one_run_whose_fullest_source_is_used(tmp_path):
    for step in (20, 60):
        save(tmp_path, f"checkpoint-{step}/trainer_state.json", as_state(ROWS[:step], 60))
    save(tmp_path, "train.log", as_trl_console(ROWS))
    save(tmp_path, "scores.csv", as_csv(steps(90, seed=1)))
    (tmp_path / "completions").mkdir()
    parquet.write_table(Table.from_pylist(tables.answers()), tmp_path / "completions/completions_00001.parquet")
    verdict = judge(tmp_path)
    assert verdict.passed
    read = ["checkpoint-60/trainer_state.json", "completions/completions_00001.parquet"]
    assert [source.path for source in verdict.evidence.sources] == [str(tmp_path / name) for name in read]
    assert all(name in " ".join(verdict.evidence.notes) for name in ("train.log", "scores.csv"))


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
