"""What a table's rows mean, and that a table and a log are not taken for each other."""

import gzip
import itertools
import json
import math

import pytest
from pyarrow import Table, parquet

from rl_gate import InputError
from support import logs
from support.command import rl_gate
from support.tables import answers, as_sheet, judge, renamed, save, saved, shown

ROWS = answers()
MEAN = sum(row["reward"] for row in ROWS) / len(ROWS)


def figures(verdict):
    return verdict.stats.samples, verdict.stats.rounds, pytest.approx(verdict.stats.reward_mean)


def together(rows, *keys):
    return [list(own) for _, own in itertools.groupby(rows, lambda row: [row[key] for key in keys])]


def column(rows, key):
    return [row[key] for row in rows]


def test_a_row_can_list_a_group_or_a_step(tmp_path):
    groups = [
        {
            "step": own[0]["step"],
            "prompt": own[0]["prompt"],
            "responses": column(own, "completion"),
            "rewards": column(own, "reward"),
        }
        for own in together(ROWS, "step", "prompt")
    ]
    steps = [{key: column(own, key) for key in own[0]} for own in together(ROWS, "step")]
    for rows in (groups, steps):
        assert judge(path := save(tmp_path, "t.jsonl", rows)).stats.groups == 48
        assert shown(path) == saved(ROWS)
    groups[7]["rewards"].pop()
    assert judge(save(tmp_path, "t.jsonl", groups)).check("rewards-numeric").status == "fail"


@pytest.mark.parametrize("total", [{}, {"total_reward": "reward"}])
def test_a_row_that_lists_its_own_steps_is_one_episode(tmp_path, total):
    def turns(row):
        return [{"step": n, "event": "move", "action": "left", "reward": row["reward"] / 2} for n in range(2)]

    rows = [
        {"update": row["step"], "steps": turns(row)} | {name: row[key] for name, key in total.items()} for row in ROWS
    ]
    verdict = judge(path := save(tmp_path, "t.jsonl", rows))
    assert verdict.passed and figures(verdict) == (192, 12, MEAN)
    assert "length 2" in (out := rl_gate("samples", path).out) and "left" in out
    verdict = judge(save(tmp_path, "t.jsonl", renamed(rows, update=None)))
    assert (verdict.verdict, verdict.check("readable").status, verdict.stats.samples) == ("inconclusive", "pass", 192)


def test_a_row_for_each_turn_is_refused(tmp_path):
    rows = [row | {"episode": n // 4, "step": n % 4, "done": n % 4 == 3} for n, row in enumerate(ROWS)]
    with pytest.raises(InputError, match="an episode has several rows"):
        judge(save(tmp_path, "t.jsonl", rows))


def test_a_chat_is_split_at_the_models_first_turn(tmp_path):
    def chat(row):
        return [{"role": "user", "content": row["prompt"]}, {"role": "assistant", "content": row["completion"]}]

    path = save(
        tmp_path, "t.jsonl", [{"step": row["step"], "messages": chat(row), "score": row["reward"]} for row in ROWS]
    )
    assert judge(path).stats.groups == 48
    (group,) = rl_gate("samples", path, "--grep", "{17}", "--json").json()["groups"]
    assert group["prompt"] + group["samples"][0]["completion"] == chat(ROWS[17])


def test_parts_add_up_and_one_that_does_not_apply_adds_nothing(tmp_path):
    rows = [
        row | {"format_reward": 0.25 if n % 2 else None}
        for n, row in enumerate(renamed(ROWS, reward="accuracy_reward"))
    ]
    assert figures(judge(save(tmp_path, "t.csv", as_sheet(rows)))) == (192, 12, MEAN + 0.125)
    rows[9]["format_reward"] = "oops"
    assert judge(save(tmp_path, "t.csv", as_sheet(rows))).check("rewards-numeric").status == "fail"


def test_columns_that_only_later_rows_have_are_read(tmp_path):
    rows = answers(steps=40, groups=50)
    rows += [row | {"step": 40, "split": "val", "data_source": "sums"} for row in ROWS]
    verdict = judge(save(tmp_path, "t.jsonl", rows))
    assert (verdict.stats.samples, verdict.series.evals.versions) == (8000, [40])


@pytest.mark.parametrize(
    ("change", "check"),
    [
        (lambda row: {"reward": len(row["prompt"]) + int(row["prompt"][4]) / 10}, "advantage-nonzero"),
        (lambda row: {"reward": row["step"], "prompt": "What is in the picture?"}, "advantage-nonzero"),
        (lambda row: {"reward": row["reward"] * (row["step"] < 25)}, "no-collapse"),
        (lambda row: {"completion": "", "reward": 2 + row["reward"]} if row["step"] > 20 else {}, "answers-sound"),
        (lambda row: {"status": "timeout", "reward": None} if row["step"] == 9 else {}, "rewards-numeric"),
        (lambda row: {"correct": False}, "any-success"),
    ],
)
def test_a_broken_run_fails(tmp_path, change, check):
    rows = answers(steps=40, groups=8)
    assert judge(save(tmp_path, "t.jsonl", [row | change(row) for row in rows])).check(check).status == "fail"


@pytest.mark.parametrize(
    "rows",
    [ROWS[::4] + ROWS[-4:-3], [row | {"prompt": "What is in the picture?"} for row in ROWS]],
    ids=["picked", "alike"],
)
def test_rows_that_show_no_groups_are_not_given_any(tmp_path, rows):
    verdict = judge(save(tmp_path, "t.jsonl", rows))
    assert verdict.passed and verdict.check("advantage-nonzero").status == "not_checked"


def test_a_resume_supersedes_the_steps_that_it_repeats(tmp_path):
    lost = [row | {"reward": 9.0} for row in ROWS[80:128]]
    verdict = judge(save(tmp_path, "t.jsonl", ROWS[:80] + lost + ROWS[80:]))
    assert figures(verdict) == (192, 12, MEAN) and [each.round for each in verdict.restarts] == [6]


def test_a_resume_supersedes_the_later_evals_too(tmp_path):
    evals = {step: [row | {"step": step, "split": "eval"} for row in ROWS[:16]] for step in (0, 6, 12)}
    rows = evals[0] + ROWS[:96] + evals[6] + ROWS[96:] + evals[12] + ROWS[80:128]
    assert judge(save(tmp_path, "t.jsonl", rows)).series.evals.versions == [0, 6]


def test_steps_that_start_again_in_each_epoch_are_not_pooled(tmp_path):
    rows = [row | {"step": row["step"] % 4} for row in answers(steps=43)[48:]]
    assert judge(save(tmp_path, "t.jsonl", rows)).check("complete").status == "inconclusive"


def test_an_episodes_own_score_comes_before_the_rewards_of_its_steps(tmp_path):
    turns = {"rewards": [0.5, 0.5], "history": [{"reward": 0.5}] * 2}
    rows = [{"step": row["step"], **turns, "score": row["reward"]} for row in ROWS]
    assert figures(judge(save(tmp_path, "t.jsonl", rows))) == (192, 12, MEAN)


def test_a_task_that_names_a_kind_of_task_is_the_domain(tmp_path):
    verdict = judge(save(tmp_path, "t.jsonl", [row | {"task": "ab"[n // 8 % 2]} for n, row in enumerate(ROWS)]))
    assert (verdict.stats.groups, verdict.evidence.metrics["domain"]) == (48, "task")


def test_a_row_that_came_late_is_no_resume(tmp_path):
    assert figures(judge(save(tmp_path, "t.jsonl", [*ROWS[:79], *ROWS[80:96], ROWS[79], *ROWS[96:]]))) == (
        192,
        12,
        MEAN,
    )


def test_two_runs_are_not_pooled(tmp_path):
    again = ROWS + answers(steps=5, seed=1)
    assert judge(path := save(tmp_path / "one", "t.jsonl", again)).check("complete").status == "inconclusive"
    assert judge(save(tmp_path / "one", "t.jsonl", sorted(again, key=lambda row: row["step"]))).passed
    save(tmp_path / "one", "t.jsonl", [row | {"run_id": "ab"[n % 2]} for n, row in enumerate(ROWS)])
    assert "names another run" in judge(path).check("complete").findings[0].message
    for name in ("seed1.jsonl", "seed2.jsonl"):
        save(tmp_path / "two", name, ROWS)
    with pytest.raises(InputError, match="more than one run"):
        judge(tmp_path / "two")


def test_the_files_of_ranks_are_one_run_and_their_numbers_no_steps(tmp_path):
    for rank in range(4):
        save(tmp_path / "with", f"samples_rank{rank}.jsonl", ROWS[rank::4])
        save(tmp_path / "without", f"samples_rank{rank}.jsonl", renamed(ROWS[rank::4], step=None))
    assert judge(tmp_path / "with").passed and judge(tmp_path / "with").stats.groups == 48
    assert judge(tmp_path / "without").check("has-samples").status == "inconclusive"


def test_the_answers_of_checkpoints_are_evals(tmp_path):
    for seed, name in enumerate(("base", "step-200", "step-500")):
        rows = [row | {"prompt": f"Add {n // 4}."} for n, row in enumerate(answers(steps=3, seed=seed))]
        save(tmp_path, f"{name}.jsonl", renamed(rows, step=None))
    verdict = judge(tmp_path)
    assert verdict.evidence.eval_only and verdict.stats.samples == 144
    assert not judge(tmp_path / "base.jsonl").passed
    assert not judge(tmp_path, "split=train").evidence.eval_only


def test_a_table_of_evals_goes_with_that_of_training(tmp_path):
    save(tmp_path, "rollouts.jsonl", ROWS)
    save(tmp_path, "summary.json", [{"final_reward": 0.8}])
    save(tmp_path, "eval.jsonl", [row | {"step": step} for step in (0, 12) for row in ROWS[:16]])
    save(tmp_path, "data/train.jsonl", [{"prompt": f"Add {n}.", "completion": f"It is {n}."} for n in range(9)])
    verdict = judge(tmp_path)
    assert figures(verdict) == (192, 12, MEAN) and verdict.series.evals.versions == [0, 12]


@pytest.mark.parametrize(
    "rows",
    [
        renamed(ROWS, prompt=None, completion=None),
        renamed(ROWS, prompt=None, completion=None, step="epoch", reward="score"),
        renamed(ROWS, step=None, prompt="problem_id", completion=None),
        [row | {"loss": 0.1} for row in renamed(ROWS, prompt="problem_id", completion=None)],
        [{"n": n, "reward": n % 2} for n in range(40)],
    ],
    ids=["several to a step", "several to an epoch", "tasks", "tasks and a loss", "yes or no"],
)
def test_rows_with_no_text_can_be_samples_too(tmp_path, rows):
    assert judge(save(tmp_path, "t.csv", as_sheet(rows))).stats.samples == len(rows)


@pytest.mark.parametrize(
    "rows",
    [
        [{"step": n, "reward": n / 40, "note": f"step {n} is done"} for n in range(40)],
        [{"step": n // 2, "split": ("train", "eval")[n % 2], "reward": n / 40} for n in range(80)],
        [{"step": n // 2, "reward": n / 40, "loss": 1 / (n + 1)} for n in range(80)],
        [{"episode": n, "task_id": n % 5, "reward": n / 40} for n in range(40)],
    ],
    ids=["notes", "evals", "ranks", "episodes"],
)
def test_a_log_stays_a_log(tmp_path, rows):
    assert judge(save(tmp_path, "t.csv", as_sheet(rows))).evidence.sources[0].format == "csv"


def test_rows_of_numbers_with_no_step_are_not_counted_as_steps(tmp_path):
    path = save(tmp_path, "t.csv", as_sheet([{"rm": n / 99 + n % 3 / 50, "advantage": n % 3 - 1} for n in range(60)]))
    with pytest.raises(InputError, match="--column reward=rm"):
        judge(path, metric="reward=rm")
    (finding,) = judge(path, "reward=rm").check("has-samples").findings
    assert "--format csv" in finding.remedy and judge(path, format="csv", metric="reward=rm").passed


def mean_of(rows):
    return sum(column(rows, "reward")) / len(rows)


def as_objects(rows, name, *keys):
    return [
        {key: own[0][key] for key in keys} | {name: renamed(own, **dict.fromkeys(keys))}
        for own in together(rows, *keys)
    ]


@pytest.mark.parametrize(
    "files",
    [
        {"t.jsonl": [row | {"reward": mean_of(row["samples"])} for row in as_objects(ROWS, "samples", "step")]},
        {"t.jsonl": as_objects(renamed(ROWS, completion="text"), "completions", "step", "prompt")},
        {"t.jsonl": as_objects(as_objects(ROWS, "rollouts", "step", "prompt"), "groups", "step")},
        {"t.json": json.dumps({"config": {"betas": [0.9]}, "samples": ROWS, "seeds": [{"n": 1}]}, indent=1)},
        {f"step_{row['step']}.json": json.dumps(row, indent=1) for row in as_objects(ROWS, "results", "step")},
        {f"step_{n}.jsonl": renamed(ROWS[: 16 * n], step=None) for n in range(1, 13)},
        {f"t_{n}.jsonl": ROWS[: 16 * n] for n in (4, 8, 12)},
    ],
    ids=["steps", "groups", "both", "in an object", "an object a step", "a growing list", "one with steps"],
)
def test_samples_are_found_however_they_were_packed(tmp_path, files):
    for name, content in files.items():
        save(tmp_path, name, content)
    verdict = judge(tmp_path)
    assert verdict.passed and (verdict.stats.groups, figures(verdict)) == (48, (192, 12, MEAN))
    assert shown(tmp_path) == saved(ROWS)


def test_a_prompts_list_of_rewards_is_a_group(tmp_path):
    groups = together(ROWS, "step", "prompt")
    rows = [{"step": own[0]["step"], "prompt": own[0]["prompt"], "rewards": column(own, "reward")} for own in groups]
    assert figures(judge(save(tmp_path, "t.jsonl", rows))) == (192, 12, MEAN)


def test_a_prompt_that_is_drawn_twice_in_a_step_is_two_groups(tmp_path):
    rows = [row | {"prompt": "Add 99."} if n % 96 < 8 else row for n, row in enumerate(ROWS)]
    assert judge(save(tmp_path, "t.jsonl", rows)).stats.groups == 48
    flat = [row | {"reward": n // 4 % 3} for n, row in enumerate(rows)]
    assert judge(save(tmp_path, "t.jsonl", flat)).check("advantage-nonzero").status == "fail"


def test_epochs_of_one_prompt_a_step_are_told_from_rows_sorted_by_task(tmp_path):
    rows = [row | {"step": n // 4 % 6} for n, row in enumerate(ROWS)]
    assert judge(save(tmp_path, "t.jsonl", rows)).check("complete").status == "inconclusive"
    by_task = [row | {"prompt": f"Add {n // 24}."} for n, row in enumerate(rows)]
    assert judge(save(tmp_path, "t.jsonl", by_task)).check("complete").status == "pass"


@pytest.mark.parametrize("in_a_log", [False, True])
@pytest.mark.parametrize(
    ("loss", "passes"),
    [
        (lambda step: 0.1, True),
        (lambda step: None if step % 5 else 0.1, True),
        (lambda step: math.nan if step == 3 else 0.1, True),
        (lambda step: math.nan if step == 12 else 0.1, False),
        (lambda step: None if step > 8 else 0.1, False),
    ],
    ids=["sound", "now and then", "skipped", "NaN", "blank"],
)
def test_a_loss_beside_the_rewards_must_last(tmp_path, in_a_log, loss, passes):
    save(tmp_path, "t.jsonl", ROWS if in_a_log else [row | {"loss": loss(row["step"])} for row in ROWS])
    if in_a_log:
        save(tmp_path, "log.csv", as_sheet([{"step": step, "lr": 1, "loss": loss(step)} for step in range(1, 13)]))
    verdict = judge(tmp_path)
    assert (verdict.passed, verdict.check("metrics-finite").blocks) == (passes, not passes)


LONG = answers(steps=40, groups=8)


def beside_a_log(folder, rows, name="samples.jsonl"):
    save(folder, name, rows)
    return save(folder, "trainer_state.json", logs.as_state(logs.steps(40), 40))


@pytest.mark.parametrize("reward", ["reward", "MathORM"])
@pytest.mark.parametrize(
    ("change", "check"),
    [
        (lambda row: {"reward": int(row["prompt"][4]) / 10}, "advantage-nonzero"),
        (lambda row: {"correct": row["step"] < 25 and row["reward"] >= 1}, "no-collapse"),
        (lambda row: {"completion": "", "reward": 2 + row["reward"]} if row["step"] > 20 else {}, "answers-sound"),
        (lambda row: {"reward": None} if row["step"] == 9 else {}, "rewards-numeric"),
    ],
)
def test_a_fault_that_only_the_table_beside_a_log_shows_fails(tmp_path, change, check, reward):
    log = beside_a_log(tmp_path, renamed([row | change(row) for row in LONG], reward=reward))
    result = judge(tmp_path).check(check)
    assert result.status == "fail" and "name only the log's files" in result.findings[0].remedy
    assert judge(log).passed
    assert rl_gate("samples", tmp_path, "--check", check).code == 0


@pytest.mark.parametrize(
    "rows",
    [
        LONG,
        LONG[:64] + LONG[640:],
        [row | {"reward": 1.0} for row in LONG[::32]],
        [row | {"reward": None} for row in LONG[:320]] + LONG,
        [row | {"reward": 1.0} for row in renamed(LONG, step=None)],
        [row | {"reward": int(row["prompt"][4]) / 10, "split": "eval"} for row in LONG[:96]],
    ],
    ids=["all", "some steps", "the best", "after an earlier run", "a data set", "greedy evals"],
)
def test_a_selection_beside_a_log_does_not_block(tmp_path, rows):
    beside_a_log(tmp_path, rows)
    assert judge(tmp_path).passed


@pytest.mark.parametrize(
    ("name", "damage", "status"),
    [
        ("samples.jsonl", lambda data: data[:9000] + b"\0" * 500 + data[9500:], "fail"),
        ("samples.jsonl", lambda data: data[:-20], "inconclusive"),
        ("samples.jsonl", lambda data: b"\0" * 4096 + data[4096:], "fail"),
        ("samples.jsonl", lambda data: data[20:], "fail"),
        ("samples.jsonl.gz", lambda data: gzip.compress(data)[:-500], "inconclusive"),
        ("samples.parquet", lambda data: data[:-20], "fail"),
        ("samples.parquet", lambda data: b"\0" * 4096 + data[4096:], "fail"),
    ],
    ids=["a hole", "cut", "zeros at first", "no start", "compressed", "Parquet", "Parquet of zeros"],
)
def test_a_damaged_table_beside_a_sound_log_blocks(tmp_path, name, damage, status):
    log = beside_a_log(tmp_path, LONG, whole := name.removesuffix(".gz"))
    if name.endswith(".parquet"):
        parquet.write_table(Table.from_pylist(LONG), tmp_path / name)
    assert judge(tmp_path).passed
    data = (tmp_path / whole).read_bytes()
    (tmp_path / whole).unlink()
    (tmp_path / name).write_bytes(damage(data))
    (finding, *_) = (readable := judge(tmp_path).check("readable")).findings
    assert readable.status == status and name in finding.place and "name only" in finding.remedy
    assert judge(log).passed and judge(tmp_path, format="trainer-state").passed


@pytest.mark.parametrize(
    ("rows", "check"),
    [
        ([row | {"reward": math.nan} for row in LONG], "rewards-numeric"),
        ([*LONG[:31], LONG[31] | {"reward": math.nan}], "rewards-numeric"),
        ([row | {"reward": 0.0} for row in LONG[:32]], None),
    ],
    ids=["no number at all", "one step", "one flat step"],
)
def test_a_table_beside_a_log_needs_no_curve_to_show_a_fault(tmp_path, rows, check):
    beside_a_log(tmp_path, rows)
    assert [each.id for each in judge(tmp_path).checks if each.blocks] == [check] * bool(check)


def test_a_table_does_not_hide_the_logs_of_two_runs(tmp_path):
    for seed in (1, 2):
        save(tmp_path, f"log{seed}.csv", logs.as_csv(logs.steps(40, seed=seed)))
    save(tmp_path, "samples.jsonl", LONG)
    with pytest.raises(InputError, match="hold 2 runs"):
        judge(tmp_path)


def test_a_damaged_log_of_losses_blocks_its_table(tmp_path):
    save(tmp_path, "t.jsonl", ROWS)
    save(tmp_path, "log.jsonl", logs.as_jsonl({"step": step, "loss": 0.1} for step in range(1, 12)) + '{"step": 12, "l')
    assert judge(tmp_path).check("readable").status == "inconclusive"


def in_each_step(rows, packing, mean=True):
    """A log's row for each step, with its answers in every second one."""
    log = logs.steps(40) if mean else [{"step": step, "loss": 0.1} for step in range(1, 41)]
    return [
        row | (packing(own) if row["step"] % 2 else {}) for row, own in zip(log, together(rows, "step"), strict=True)
    ]


def as_lists(rows):
    return {f"{key}s": column(rows, key) for key in ("prompt", "completion", "reward")}


@pytest.mark.parametrize("mean", [True, False], ids=["with the mean", "without"])
@pytest.mark.parametrize(
    "packing",
    [
        lambda rows: {"samples": renamed(rows, step=None)},
        lambda rows: {"samples": renamed(rows, step=None, reward="score")},
        as_lists,
    ],
    ids=["objects", "scores", "lists"],
)
def test_samples_in_a_row_with_a_loss_are_checked_and_so_is_the_row(tmp_path, packing, mean):
    def blocked(rows):
        return {each.id for each in judge(save(tmp_path, "log.jsonl", rows)).checks if each.blocks}

    blank = [row | {"completion": "", "reward": 2 + row["reward"]} if row["step"] > 20 else row for row in LONG]
    assert not blocked(healthy := in_each_step(LONG, packing, mean))
    assert len(shown(tmp_path / "log.jsonl")) == len(LONG) // 2
    assert "answers-sound" in blocked(in_each_step(blank, packing, mean))
    assert blocked([*healthy[:-1], healthy[-1] | {"loss": math.nan}]) == {"metrics-finite"}


def test_a_steps_mean_counts_where_its_samples_are_only_some(tmp_path):
    rows = in_each_step(LONG, lambda rows: {"samples": rows})
    rows = renamed(logs.changed(rows, 25, reward=0.0), loss=None, grad_norm=None)
    assert judge(save(tmp_path, "log.jsonl", rows)).check("no-collapse").status == "fail"
    assert judge(save(tmp_path, "log.json", json.dumps(rows))).check("no-collapse").status == "fail"


def test_a_file_for_each_step_keeps_its_loss(tmp_path):
    def write(change):
        for row in as_objects(ROWS, "samples", "step"):
            fields = {"loss": 0.1, "mean_reward": mean_of(row["samples"])} | change(row["step"]) | row
            save(tmp_path, f"step_{row['step']}.json", json.dumps(fields, indent=1))
        return tmp_path

    assert judge(write(lambda step: {})).passed and shown(tmp_path) == saved(ROWS)
    assert judge(write(lambda step: {"loss": math.nan} if step > 9 else {})).check("metrics-finite").status == "fail"
    with pytest.raises(InputError, match="one file of JSON Lines"):
        judge(write(lambda step: {"mean_reward": 9}))
    assert judge(tmp_path, format="table").passed


def test_naming_a_column_does_not_hide_the_log(tmp_path):
    save(tmp_path, "trainer_state.json", logs.as_state(logs.changed(logs.steps(60), 40, reward=0.0)))
    path = save(tmp_path, "samples.jsonl", renamed(ROWS, reward="rm"))
    assert judge(tmp_path).verdict == judge(tmp_path, "reward=rm").verdict == "fail"
    assert judge(path, "reward=rm").passed and shown(tmp_path) == saved(ROWS)


def test_the_table_of_another_run_is_left_out(tmp_path):
    beside_a_log(tmp_path / "sound", LONG)
    save(tmp_path, "flat/samples.jsonl", [row | {"reward": 0.5} for row in LONG])
    save(tmp_path, "flat/trainer_state.json", logs.as_state(logs.steps(40, seed=1), 40))
    assert judge(tmp_path, run="sound/").passed and not judge(tmp_path, run="flat/").passed
