"""A score that is not known to be the run's eval can speak against the run, and never for it."""

import json
import math

import pytest

import rl_gate
from support import tables
from support.logs import as_csv, as_jsonl, judge_rows, save, steps, with_evals
from support.runs import blocking

RISING = [0.2, 0.27, 0.31, 0.39, 0.43, 0.5, 0.57, 0.61, 0.69, 0.73, 0.8]
FALLING = RISING[::-1]
HARDER = [row | {"reward": row["reward"] - 0.45 * (row["step"] > 70)} for row in steps(start=0.7)]
COLLAPSED = {"no-collapse": "fail"}


def judge(path, **flags):
    return rl_gate.judge(path, accept_metrics=True, **flags)


def evals(scores, key="accuracy", last=100):
    return as_jsonl({"step": last * at // (len(scores) - 1), key: score} for at, score in enumerate(scores))


@pytest.mark.parametrize("key", ["gsm8k_acc", "math500/pass@1", "accuracy", "test_acc", "aime24/avg@32", "weighted_f1"])
@pytest.mark.parametrize("scale", [1, 100])
def test_a_falling_score_fails_under_any_name(tmp_path, key, scale):
    assert judge_rows(tmp_path, with_evals(steps(), [scale * it for it in RISING], key)).passed
    fallen = with_evals(steps(), [scale * it for it in FALLING], key)
    verdict = judge_rows(tmp_path, fallen)
    assert blocking(verdict) == COLLAPSED and verdict.check("improved").status != "pass"
    finding = verdict.check("no-collapse").findings[0]
    assert key in finding.message and "--metric scores=" in finding.remedy
    assert judge_rows(tmp_path, fallen, metric="scores=").passed


@pytest.mark.parametrize(("start", "end", "expected"), [(0.2, 0.8, {}), (0.8, 0.7, {}), (0.8, 0.2, COLLAPSED)])
def test_a_score_of_every_step_is_judged_as_training_is(tmp_path, start, end, expected):
    scores = steps(start=start, end=end, seed=1)
    rows = [row | {"accuracy": score["reward"]} for row, score in zip(steps(), scores, strict=True)]
    assert blocking(judge_rows(tmp_path, rows)) == expected


@pytest.mark.parametrize("key", ["eval_reward", "math_acc"])
def test_a_score_that_rises_hides_none_that_falls(tmp_path, key):
    rows = with_evals(with_evals(steps(), RISING, key), FALLING, "gsm8k_acc")
    assert (
        blocking(judge_rows(tmp_path, rows)) == blocking(judge_rows(tmp_path, rows, metric=f"eval={key}")) == COLLAPSED
    )


def test_the_scores_to_watch_can_be_listed(tmp_path):
    rows = with_evals(with_evals(with_evals(steps(), RISING, "math"), FALLING, "gsm8k"), FALLING, "oddness_score")
    assert judge_rows(tmp_path, rows, metric="scores=math").passed
    assert blocking(judge_rows(tmp_path, rows, metric="scores=math,gsm8k")) == COLLAPSED
    with pytest.raises(rl_gate.InputError, match='no values under "gsm"'):
        judge_rows(tmp_path, rows, metric="scores=math,gsm")


@pytest.mark.parametrize(
    "key",
    ["eval_toxicity_score", "attack_success", "objective/non_score_reward", "rewards/rejected", "aime/pass@64", "wer"],
)
def test_what_may_well_fall_is_no_score(tmp_path, key):
    assert judge_rows(tmp_path, with_evals(steps(), FALLING, key)).passed


def test_a_score_that_ends_as_nan_fails(tmp_path):
    assert list(blocking(judge_rows(tmp_path, with_evals(steps(), [*RISING, math.nan], "gsm8k_acc")))) == [
        "rewards-numeric"
    ]


@pytest.mark.parametrize("key", ["accuracy", "reward", "eval_reward"])
def test_an_earlier_jobs_evals_show_no_gain_and_excuse_no_fall(tmp_path, key):
    save(tmp_path, "eval.jsonl", evals(RISING, key))
    named = f"eval={key}" if key.startswith("eval") else f"eval=eval/{key}"
    save(tmp_path, "metrics.jsonl", as_jsonl(steps(start=0.5, end=0.5)))
    assert judge(tmp_path).check("improved").status != "pass"
    assert judge(tmp_path, metric=named).check("improved").status == "pass"
    save(tmp_path, "metrics.jsonl", as_jsonl(HARDER))
    assert blocking(judge(tmp_path)) == COLLAPSED
    assert judge(tmp_path, metric=named).passed


@pytest.mark.parametrize(
    ("name", "key", "last"),
    [
        ("eval/gsm8k.jsonl", "accuracy", 100),
        ("eval/metrics.jsonl", "reward", 100),
        ("results/scores.jsonl", "pass@1", 100),
        ("eval.jsonl", "accuracy", 400),
        ("eval.jsonl", "reward", 100),
    ],
)
@pytest.mark.parametrize("has_its_own", [False, True])
def test_evals_count_against_a_run_wherever_they_are(tmp_path, name, key, last, has_its_own):
    save(
        tmp_path, "logs/metrics.jsonl", as_jsonl(with_evals(steps(), RISING, "eval/reward") if has_its_own else steps())
    )
    save(tmp_path, "eval/math.jsonl", evals(RISING))
    save(tmp_path, name, evals(RISING, key, last))
    assert judge(tmp_path).passed
    save(tmp_path, name, evals(FALLING, key, last))
    assert blocking(judge(tmp_path)) == COLLAPSED
    assert judge(tmp_path, metric="scores=").passed


def test_naming_the_evals_of_a_longer_job_excuses_no_fall(tmp_path):
    save(tmp_path, "metrics.jsonl", as_jsonl(HARDER))
    save(tmp_path, "eval.jsonl", evals(RISING, last=200))
    assert blocking(judge(tmp_path, metric="eval=eval/accuracy")) == COLLAPSED


@pytest.mark.parametrize("key", ["accuracy", "reward"])
@pytest.mark.parametrize(("scores", "expected"), [(RISING, {}), (FALLING, COLLAPSED)])
def test_evals_beside_a_table_count_against_it(tmp_path, key, scores, expected):
    tables.save(tmp_path, "rollouts.jsonl", rows := tables.answers())
    save(tmp_path, "eval.jsonl", evals(scores, key, last=rows[-1]["step"]))
    verdict = judge(tmp_path, skip=["policy-updated"])
    assert (blocking(verdict), verdict.stats.samples) == (expected, len(rows))
    assert judge(tmp_path, skip=["policy-updated"], metric="scores=").passed


@pytest.mark.parametrize("name", ["eval/step_{}.json", "checkpoint-{}/eval_results.json", "eval_{}.json"])
@pytest.mark.parametrize(("scores", "expected"), [(RISING, {}), (RISING[:6], {}), (FALLING, COLLAPSED)])
def test_a_file_for_each_eval_is_a_series(tmp_path, name, scores, expected):
    save(tmp_path, "metrics.jsonl", as_jsonl(steps()))
    save(tmp_path, "eval_aime24.json", '{"accuracy": 0}')
    for at, score in enumerate(scores):
        results = {"gsm8k": {"acc": score, "acc_stderr": 1 / (at + 1)}, "reward": score}
        save(tmp_path, name.format(10 * at), json.dumps(results, indent=1))
    assert blocking(judge(tmp_path)) == expected


@pytest.mark.parametrize("order", ["step", "dataset"])
@pytest.mark.parametrize(("scores", "expected"), [(RISING, {}), (FALLING, COLLAPSED)])
def test_sets_with_a_row_each_are_not_averaged(tmp_path, order, scores, expected):
    save(tmp_path, "metrics.jsonl", as_jsonl(steps()))
    sets = {"maths": RISING, "code": scores}
    rows = [{"step": 10 * at, "dataset": name, "accuracy": sets[name][at]} for at in range(11) for name in sets]
    rows.sort(key=lambda row: row[order])
    save(tmp_path, "eval.jsonl", as_jsonl(rows))
    assert blocking(judge(tmp_path)) == expected


@pytest.mark.parametrize(("name", "write"), [("evals/all.jsonl", as_jsonl), ("evals/all.csv", as_csv)])
@pytest.mark.parametrize(("scores", "expected"), [(RISING[:7], {}), ([*RISING[:5], 0, 0], COLLAPSED)])
def test_a_named_set_that_stops_early_is_no_restart(tmp_path, name, write, scores, expected):
    save(tmp_path, "metrics.jsonl", as_jsonl(steps()))
    sets = {"code": scores, "maths": RISING}
    rows = [{"step": 10 * at, "Dataset": own, "accuracy": it} for own in sets for at, it in enumerate(sets[own])]
    save(tmp_path, name, write(rows))
    assert blocking(judge(tmp_path)) == expected


@pytest.mark.parametrize(("scores", "expected"), [(RISING, {}), (FALLING, COLLAPSED)])
def test_a_table_of_eval_answers_counts_against_a_log(tmp_path, scores, expected):
    save(tmp_path, "metrics.jsonl", as_jsonl(steps()))
    rows = [
        {"step": 10 * at, "prompt": f"task {task}", "completion": f"{at} {task}", "reward": float(task < 100 * score)}
        for at, score in enumerate(scores)
        for task in range(100)
    ]
    save(tmp_path, "eval/answers.jsonl", as_jsonl(rows))
    assert blocking(judge(tmp_path)) == expected


def test_a_score_that_was_never_learned_cannot_be_lost(tmp_path):
    rows = [row | {"reward/hidden": 0.012 * (14 <= row["step"] <= 15) + 0.001 * (row["step"] % 2)} for row in steps(24)]
    assert judge_rows(tmp_path, rows).passed
    assert not judge_rows(tmp_path, rows, metric="scores=reward/hidden").passed


@pytest.mark.parametrize(("name", "expected"), [("eval.jsonl", ["rewards-numeric"]), ("sft/metrics.jsonl", [])])
def test_only_evals_in_the_logs_folder_must_last_as_long_as_it(tmp_path, name, expected):
    save(tmp_path, "metrics.jsonl", as_jsonl(steps()))
    save(tmp_path, name, evals(RISING, "eval_accuracy", last=30))
    save(tmp_path, "sft.jsonl", evals(FALLING, "eval_loss", last=30))
    assert list(blocking(judge(tmp_path))) == expected


@pytest.mark.parametrize(
    ("before", "earlier", "again"),
    [([], evals(FALLING[:6], last=50), 0), ([], evals(RISING[:7] + [0] * 4), 6), (steps(), evals(FALLING), 0)],
    ids=["killed", "rolled back", "run again"],
)
def test_evals_that_a_restart_replaced_are_no_set(tmp_path, before, earlier, again):
    save(tmp_path, "metrics.jsonl", as_jsonl([*before, *steps()]))
    save(tmp_path, "eval.jsonl", earlier + "".join(evals(RISING).splitlines(keepends=True)[again:]))
    assert judge(tmp_path).passed


@pytest.mark.parametrize("name", ["metrics.jsonl", "eval.jsonl"])
@pytest.mark.parametrize(("scores", "expected"), [(RISING, {}), (FALLING, COLLAPSED)])
def test_the_last_of_many_scores_is_watched(tmp_path, name, scores, expected):
    save(tmp_path, "metrics.jsonl", as_jsonl(steps()))
    rows = [{"step": 10 * at, "z_acc": scores[at]} | {f"set{n}_acc": RISING[at] for n in range(80)} for at in range(11)]
    save(tmp_path, name, as_jsonl(sorted(rows + steps() * (name == "metrics.jsonl"), key=lambda row: row["step"])))
    assert blocking(judge(tmp_path)) == expected


def test_a_small_score_that_lasted_can_be_lost(tmp_path):
    rows = [row | {"hard_acc": row["reward"] / 20 * (row["step"] < 60)} for row in steps()]
    assert blocking(judge_rows(tmp_path, rows)) == COLLAPSED


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        *((name, "", {"readable": "inconclusive"}) for name in ("eval.jsonl", "evals/step_100.json")),
        *(("eval_log.csv", f"step,accuracy\n{rows}", {"readable": "inconclusive"}) for rows in ("", "0,0.5\0\n")),
        *(
            (name, "", {})
            for name in ("eval.log", "valid.jsonl", "retrieval.jsonl", "eval_errors.jsonl", "no_eval/a.csv")
        ),
    ],
)
@pytest.mark.parametrize("is_a_table", [False, True])
def test_an_empty_file_of_evals_is_noticed(tmp_path, name, text, expected, is_a_table):
    save(tmp_path, "run.jsonl", as_jsonl(tables.answers() if is_a_table else steps()))
    save(tmp_path, name, text)
    assert blocking(judge(tmp_path, skip=["policy-updated"])) == expected


@pytest.mark.parametrize(("scores", "expected"), [(RISING, {}), (FALLING, COLLAPSED)])
def test_evals_can_count_episodes_beside_a_log_that_counts_their_steps(tmp_path, scores, expected):
    rows = [{"global_step": 150 * row["step"] + row["step"] % 7, "return": row["reward"]} for row in steps()]
    save(tmp_path, "train.jsonl", as_jsonl(rows))
    rows = [{"eval_index": at, "episode": 10 * at, "avg_return": score} for at, score in enumerate(scores)]
    save(tmp_path, "eval_history.jsonl", as_jsonl(rows))
    assert blocking(judge(tmp_path)) == expected


@pytest.mark.parametrize("event", [{}, {"event": "train_step"}])
def test_a_log_with_events_of_its_own_is_no_tape(tmp_path, event):
    save(tmp_path, "log.jsonl", as_jsonl([{"event": "start"}, *(row | event for row in steps())]))
    assert judge(tmp_path).passed
