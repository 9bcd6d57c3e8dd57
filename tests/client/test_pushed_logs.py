import pytest

import rl_gate
from rl_gate.policy.policy import Policy
from support.logs import as_csv, as_state, as_wandb_export, changed, save, steps, with_evals
from support.server import new_token, open_database, serving

ROWS = with_evals(steps(60), [0.16, 0.45, 0.46, 0.42, 0.42, 0.41, 0.43])
FALLEN = changed(ROWS, 50, reward=0.0)


@pytest.fixture(scope="module")
def accepting(new_address):
    database = open_database(new_address())
    with serving(database, new_token(database), policy=Policy(accept_metrics=True)) as api:
        yield api


def status(server, run):
    return server.command("status", run, "--judge", "--json")


@pytest.mark.parametrize(
    "content", [as_state(ROWS), as_state(FALLEN), as_state(ROWS, 99), as_state(ROWS[:9] + ROWS[10:])], ids=range(4)
)
def test_a_pushed_log_keeps_its_verdict(accepting, run, tmp_path, content):
    path = save(tmp_path, "trainer_state.json", content)
    assert accepting.command("push", path, "--run", run).code == 0
    local, stored = rl_gate.judge(path, accept_metrics=True), status(accepting, run).json()
    assert [(each["status"], each["summary"]) for each in stored["checks"]] == [
        (each.status, each.summary) for each in local.checks
    ]
    assert stored["evidence"]["metrics"] == local.evidence.metrics
    assert stored["series"] == local.series.model_dump(mode="json")


@pytest.mark.parametrize(("name", "text"), [("grpo.yaml", "max_steps: 99"), ("config.json", '{"max_steps": 60,}')])
def test_a_pushed_folder_keeps_what_its_other_files_show(accepting, run, tmp_path, name, text):
    save(tmp_path, "log.csv", as_csv(ROWS))
    save(tmp_path, name, text)
    assert accepting.command("push", tmp_path, "--run", run).code == 0
    assert status(accepting, run).code == 3


def test_only_the_servers_policy_accepts_averages(server, run, tmp_path):
    assert "accept_metrics" in server.command("push", save(tmp_path, "log.csv", as_csv(ROWS)), "--run", run).err
    assert status(server, run).code == 3


def test_a_log_may_grow_and_an_older_copy_cannot_take_its_place(accepting, run, tmp_path):
    def push(rows):
        return accepting.command("push", save(tmp_path, "log.csv", as_csv(rows)), "--run", run).code

    assert push(FALLEN[:45]) == 0
    assert status(accepting, run).code == 0
    assert push(FALLEN) == 0
    assert status(accepting, run).code == 1
    assert push(FALLEN[:44]) == 2
    assert status(accepting, run).json()["verdict"] == "fail"


def test_push_picks_a_run_and_maps_its_keys(accepting, run, tmp_path):
    content = as_wandb_export(**{run: steps(), "other": steps(end=0.0)}).replace("train/reward", "score")
    path = save(tmp_path, "export.csv", content)
    assert accepting.command("push", path, "--run", run, "--metric", "reward=score").code == 0
    assert status(accepting, run).code == 0
