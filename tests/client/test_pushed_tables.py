import math

import pytest

from rl_gate.policy.policy import Policy
from support import foreign, logs
from support.server import new_token, open_database, serving
from support.tables import answers, in_groups, judge, renamed, save, saved, shown

ROWS = answers(steps=20)
DETAILED = [
    row
    | {
        "task_id": row["prompt"],
        "domain": "ab"[n // 4 % 2],
        "correct": row["reward"] >= 1,
        "length": n % 9,
        "format_reward": 0.5,
    }
    for n, row in enumerate(ROWS)
]


@pytest.fixture(scope="module")
def accepting(new_address):
    database = open_database(new_address())
    policy = Policy(accept_metrics=True).with_flags(skip=["policy-updated"])
    with serving(database, new_token(database), policy=policy) as api:
        yield api


def stored(server, run, **query):
    return in_groups(server.http.get(f"/v1/runs/{run}/samples", params={"limit": 100, **query}).json()["groups"])


@pytest.mark.parametrize(
    "rows",
    [
        DETAILED,
        ROWS[:64] + ROWS[80:],
        [*ROWS[:9], ROWS[9] | {"reward": None}, *ROWS[10:]],
        renamed(ROWS, step=None),
        ROWS[:99] + ROWS[48:],
        [row | {"loss": 0.1 if row["step"] < 9 else None} for row in ROWS],
    ],
    ids=["healthy", "gap", "null", "no step", "resumed", "lost loss"],
)
def test_a_pushed_table_keeps_its_verdict(accepting, run, tmp_path, rows):
    path = save(tmp_path, "t.jsonl", renamed(rows, reward="rm"))
    assert accepting.command("push", path, "--run", run, "--text", "--column", "reward=rm").code == 0
    local, remote = judge(path, "reward=rm"), accepting.judge(run)
    assert [(each["status"], each["summary"]) for each in remote["checks"]] == [
        (each.status, each.summary) for each in local.checks
    ]
    assert (remote["stats"], remote["evidence"]["notes"]) == (local.stats.model_dump(mode="json"), local.evidence.notes)


def test_a_log_is_pushed_with_the_evals_in_the_file_beside_it(accepting, run, tmp_path):
    save(tmp_path, "metrics.jsonl", [{"step": row["step"], "reward": row["reward"]} for row in logs.steps(60)])
    save(tmp_path, "eval.jsonl", [{"step": step, "accuracy": 0.8 - step / 100} for step in range(0, 61, 6)])
    assert accepting.command("push", tmp_path, "--run", run).code == 0
    assert [each["id"] for each in accepting.judge(run)["checks"] if each["status"] == "fail"] == ["no-collapse"]


def test_a_table_is_pushed_with_the_evals_and_the_plan_beside_it(accepting, run, tmp_path):
    save(tmp_path, "t.jsonl", ROWS)
    save(tmp_path, "eval.jsonl", [{"step": step, "accuracy": 0.8 - step / 100} for step in range(0, 61, 6)])
    (tmp_path / "config.yaml").write_text("max_steps: 500")
    assert accepting.command("push", tmp_path, "--run", run).code == 0
    statuses = {each["id"]: each["status"] for each in accepting.judge(run)["checks"]}
    assert (statuses["no-collapse"], statuses["finished"]) == ("fail", "inconclusive")


def test_answers_leave_the_machine_only_with_text(accepting, run, tmp_path):
    path = save(
        tmp_path, "t.jsonl", [row | {"ground_truth": "Add them", "status": "Add failed"} for row in DETAILED[:160]]
    )
    assert accepting.command("push", path, "--run", run).code == 0
    assert b"Add" not in accepting.tape(run) and b"So, " not in accepting.tape(run)
    assert accepting.command("push", save(tmp_path, "t.jsonl", DETAILED), "--run", run, "--text").code == 0
    assert stored(accepting, run) == saved(ROWS)
    assert accepting.judge(run)["passed"] and f'href="{run}/samples"' in accepting.http.get(f"/runs/{run}").text


@pytest.mark.parametrize(
    "change",
    [
        {"correct": False},
        {"reward": 0.5},
    ],
)
def test_a_fault_in_the_table_beside_a_log_fails_on_the_server_too(accepting, run, tmp_path, change):
    log = save(tmp_path, "trainer_state.json", logs.as_state(logs.steps(60), 60))
    save(tmp_path, "samples.jsonl", [row | change for row in ROWS])
    for path in (log, tmp_path, log):
        assert accepting.command("push", path, "--run", run).code == 0
    local, remote = judge(tmp_path), accepting.judge(run)
    assert remote["verdict"] == "fail" and b"So, " not in accepting.tape(run)
    assert [each["summary"] for each in remote["checks"]] == [each.summary for each in local.checks]
    assert "and a table of samples" in accepting.command("status", run).out


def dumps(count):
    return {f"rollouts/{step}.jsonl": foreign.jsonl(foreign.verl_rows(step, 8)) for step in range(1, count + 1)}


def test_dumps_that_grew_take_the_place_of_those_pushed_before(accepting, run, tmp_path):
    for count in (10, 30):  # The log is ahead, so its values move to other rounds.
        foreign.write(tmp_path, dumps(count) | {"log.csv": logs.as_csv(logs.steps(count + 5))})
        assert accepting.command("push", tmp_path, "--run", run, "--text").code == 0
    assert [each["summary"] for each in accepting.judge(run)["checks"]] == [it.summary for it in judge(tmp_path).checks]


@pytest.mark.parametrize(
    ("files", "check"),
    [
        ({"samples.jsonl": ROWS, "job.err": "Killed\n"}, "finished"),
        ({"log.csv": logs.as_csv(logs.steps(60)), "job.err": "Killed\n"}, "finished"),
        (
            {
                "log.csv": logs.as_csv(logs.steps(60)),
                "samples.jsonl": [row | {"loss": 0.1 if row["step"] < 12 else math.nan} for row in ROWS],
            },
            "metrics-finite",
        ),
        (dumps(30) | {"log.csv": logs.as_csv(logs.changed(logs.steps(30), 25, grad_norm=math.nan))}, "metrics-finite"),
        (dumps(30) | {"log.csv": logs.as_csv(logs.with_evals(logs.steps(30), [0.5, 0.6, 0.7, 0.0]))}, "no-collapse"),
        (dumps(30) | {"config.yaml": "max_steps: 100"}, "finished"),
    ],
    ids=["a table's crash", "a log's crash", "a loss in the table", "dumps' NaN", "dumps' eval", "dumps' plan"],
)
def test_what_the_files_beside_a_run_show_blocks_on_the_server_too(accepting, run, tmp_path, files, check):
    for name, content in files.items():
        save(tmp_path, name, content)
    assert accepting.command("push", tmp_path, "--run", run, "--text").code == 0
    remote = {each["id"]: each["status"] for each in accepting.judge(run)["checks"]}
    assert remote == {each.id: each.status for each in judge(tmp_path).checks} and judge(tmp_path).check(check).blocks


def test_a_damaged_table_beside_a_log_is_not_pushed(accepting, run, tmp_path):
    save(tmp_path, "trainer_state.json", logs.as_state(logs.steps(60), 60))
    table = save(tmp_path, "samples.jsonl", ROWS)
    table.write_bytes(table.read_bytes()[:-20])
    assert accepting.command("push", tmp_path, "--run", run).code != 0


def test_the_answers_beside_a_log_are_sent_only_with_text(accepting, run, tmp_path):
    def write(steps):
        save(tmp_path, "trainer_state.json", logs.as_state(logs.steps(60)[:steps], 60))
        own = [renamed(ROWS[at : at + 16], reward="MathORM") for at in range(0, 4 * steps, 16)]
        save(tmp_path, "completions.jsonl", [{key: [row[key] for row in rows] for key in rows[0]} for rows in own])

    write(40)
    assert accepting.command("push", tmp_path, "--run", run).code == 0
    assert b"So, " not in accepting.tape(run) and not any(text for _, _, text, _ in stored(accepting, run))
    for steps in (40, 60):
        write(steps)
        assert accepting.command("push", tmp_path, "--run", run, "--text").code == 0
        assert stored(accepting, run) == shown(tmp_path) and len(shown(tmp_path)) == 4 * steps
    assert len(stored(accepting, run, grep="{17}")) == 1
    verdict = accepting.judge(run)
    assert verdict["passed"] and not verdict["stats"]["samples"]
    assert f'href="{run}/samples"' in accepting.http.get(f"/runs/{run}").text
