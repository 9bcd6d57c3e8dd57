"""Whatever lies beside an engine's dumps or a table can count against the run, and never for it."""

import json
import math

import pytest

import rl_gate
from support import foreign, trackers
from support.logs import as_csv, as_jsonl, as_verl_console, changed, save, steps, with_evals
from support.runs import blocking

STEPS = 30
NAN, FELL, SHORT = {"metrics-finite": "fail"}, {"no-collapse": "fail"}, {"finished": "inconclusive"}
RISING, FALLING = [0.3, 0.42, 0.5, 0.61, 0.7, 0.72, 0.74], [0.3, 0.42, 0.5, 0.61, 0.7, 0.02, 0.01]


def judge(path, **flags):
    return rl_gate.judge(path, skip=["policy-updated"], accept_metrics=True, **flags)


def verl(step):
    rows = foreign.verl_rows(step, 8)
    return f"rollout_data/{step}.jsonl", foreign.jsonl(row | {"output": f"{step} {n}"} for n, row in enumerate(rows))


def table(step):
    rows = [{"step": step, "prompt": f"q{n // 2}", "completion": f"{step} {n}", "reward": n % 2} for n in range(16)]
    return f"samples/{step}.jsonl", foreign.jsonl(rows)


WRITERS = {
    "verl": verl,
    "slime": lambda step: (f"rollout_data/{step - 1}.pt", foreign.torch_file(foreign.slime_dump(step - 1, 8))),
    "tinker": lambda step: (foreign.tinker_file(step - 1), foreign.jsonl(foreign.tinker_rows(step - 1, 8))),
    "nemo-rl": lambda step: (f"train_data_step{step}.jsonl", foreign.jsonl(foreign.nemo_rows(range(8)))),
    "table": table,
}


def write(folder, engine, count=STEPS):
    if engine == "sb3":
        return save(folder, "monitor.csv", foreign.monitor((n % 7 + n // 10, 10, n) for n in range(300)))
    return foreign.write(folder, dict(map(WRITERS[engine], range(1, count + 1))))


@pytest.mark.parametrize("engine", [*WRITERS, "sb3"])
@pytest.mark.parametrize("has_rewards", [True, False])
@pytest.mark.parametrize("every", [1, 100])
def test_a_log_beside_the_samples_can_fail_them(tmp_path, engine, has_rewards, every):
    def verdict(rows, scores, **flags):
        rows = with_evals(rows, scores, "eval/accuracy")
        save(tmp_path, "log.csv", as_csv([{key: row[key] for key in row if key not in left_out} for row in rows]))
        return judge(tmp_path, format="table" if engine == "table" else None, **flags)

    write(tmp_path, engine)
    rows, left_out = steps(STEPS, every=every), () if has_rewards else ("reward",)
    alone = judge(tmp_path)
    assert alone.passed and (healthy := verdict(rows, RISING)).passed
    assert [each.status for each in healthy.checks] == [each.status for each in alone.checks]
    assert blocking(verdict(changed(rows, 25, grad_norm=math.nan), RISING)) == NAN
    assert blocking(verdict(rows, [*RISING[:-1], math.nan])) == {"rewards-numeric": "fail"}
    assert blocking(fallen := verdict(rows, FALLING)) == FELL
    assert "--metric scores=" in fallen.check("no-collapse").findings[0].remedy
    assert verdict(rows, FALLING, metric="scores=").passed


@pytest.mark.parametrize("engine", ["verl", "table", "sb3", "log"])
@pytest.mark.parametrize("file", ["policy.csv", "more/policy.csv"])
@pytest.mark.parametrize("key", ["entropy", "kl"])
def test_a_file_of_the_policys_own_metrics_fails_the_run_if_they_turn_nan(tmp_path, engine, file, key):
    def verdict(lost_from):
        rows = [{"step": step, key: 0.5 if step < lost_from else math.nan} for step in range(1, STEPS + 1)]
        save(tmp_path, file, as_csv(rows))
        return judge(tmp_path)

    save(tmp_path, "log.csv", as_csv(steps(STEPS))) if engine == "log" else write(tmp_path, engine)
    assert verdict(math.inf).passed
    assert blocking(verdict(20)) == NAN


def verl_log(rows):
    names = {"reward": "critic/score/mean", "grad_norm": "actor/grad_norm", "eval": "val-core/sums/acc/mean@1"}
    names |= {"entropy": "actor/entropy"}
    return as_jsonl({"step": row["step"], "data": {names[key]: row[key] for key in row.keys() & names}} for row in rows)


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (with_evals(steps(STEPS), FALLING, "eval"), FELL),
        (changed(steps(STEPS), 25, grad_norm=math.nan), NAN),
        ([*changed(steps(20), 15, grad_norm=math.nan), *steps(STEPS)[10:]], {}),
        (changed(changed(steps(STEPS), entropy=1.0), 20, entropy=math.nan), NAN),
        (changed(steps(STEPS), entropy=math.nan), {}),
        (steps(60), {}),
        (changed(steps(60), 40, reward=0.0), FELL),
    ],
    ids=[
        "eval fell",
        "NaN",
        "resumed before a NaN",
        "NaN entropy",
        "no entropy",
        "log goes on",
        "fell after the dumps",
    ],
)
def test_verls_own_log(tmp_path, rows, expected):
    write(tmp_path, "verl")
    save(tmp_path, "experiment.jsonl", verl_log(rows))
    assert blocking(judge(tmp_path)) == expected


def test_an_earlier_jobs_log_does_not_excuse_one_that_stops_short(tmp_path):
    write(tmp_path, "verl")
    save(tmp_path, "first.log", f"Total training steps: {STEPS}\n" + as_verl_console(steps(STEPS)))
    killed = save(tmp_path, "second.log", f"Total training steps: {STEPS}\n" + as_verl_console(steps(12, seed=1)))
    assert blocking(judge(tmp_path)) == SHORT
    killed.unlink()
    assert judge(tmp_path).passed


@pytest.mark.parametrize(("code", "expected"), [(0, {}), (1, SHORT)])
def test_a_tracker_that_says_the_run_failed(tmp_path, code, expected):
    write(tmp_path, "verl")
    rows = [trackers.history(row["step"], {"critic/score/mean": row["reward"]}) for row in steps(STEPS)]
    save(tmp_path, "wandb/run-a.wandb", trackers.wandb_file(*rows, trackers.exited(code)))
    assert blocking(judge(tmp_path)) == expected


def test_a_log_does_not_excuse_a_step_that_lost_groups(tmp_path):
    write(tmp_path, "verl")
    save(tmp_path, "rollout_data/9.jsonl", foreign.jsonl(foreign.verl_rows(9, 5)))
    alone = blocking(judge(tmp_path))
    save(tmp_path, "experiment.jsonl", verl_log(steps(STEPS)))
    assert alone and blocking(judge(tmp_path)) == alone


def test_evals_that_the_dumps_hold_are_judged_once(tmp_path):
    write(tmp_path, "verl")
    for step, score in ((0, 1.0), (15, 1.0), (30, 0.0)):
        save(tmp_path, f"val/{step}.jsonl", foreign.jsonl(foreign.verl_rows(step, 40, 1, score=score)))
    alone = judge(tmp_path).check("no-collapse")
    save(tmp_path, "experiment.jsonl", verl_log(with_evals(steps(STEPS), [1.0, 1.0, 0.0], "eval")))
    assert alone.blocks and judge(tmp_path).check("no-collapse").findings == alone.findings
    save(tmp_path, "experiment.jsonl", verl_log(with_evals(steps(STEPS), FALLING, "eval")))
    assert "val-core/sums" in str(judge(tmp_path).check("no-collapse").findings)


@pytest.mark.parametrize(
    ("engine", "name", "text"),
    [
        ("verl", ".hydra/config.yaml", "trainer:\n  total_epochs: 15\n  total_training_steps: PLAN"),
        ("slime", "args.json", '{"num_rollout": PLAN, "num_epoch": null}'),
        ("nemo-rl", "grpo.yaml", "grpo:\n  max_num_steps: PLAN\n  max_num_epochs: 1"),
        ("verl", "config.json", json.dumps({"max_steps": "PLAN"})),
    ],
)
def test_dumps_are_held_to_their_config_with_no_log(tmp_path, engine, name, text):
    write(run := tmp_path / "run", engine)
    save(run, name, text.replace("PLAN", str(STEPS)))
    assert judge(run).passed
    save(run, name, text.replace("PLAN", "100"))
    verdict = judge(run)
    assert blocking(verdict) == SHORT and "Not read" not in " ".join(verdict.evidence.notes)
    remedy = verdict.check("finished").findings[0].remedy.partition(" set ")[2].partition(" in ")[0]
    assert judge(run, policy=save(tmp_path, "policy.toml", f"[checks.finished]\n{remedy}")).passed
