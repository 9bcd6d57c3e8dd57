"""Each engine's log is read whole: break one quantity under its own key, and the check for it fails."""

import json
import random

import pytest

import rl_gate
from support.logs import judge_rows, save
from support.runs import blocking

PRIME = "train/agg/all/agent"
# By engine: its keys for the reward, the eval, the spread in groups, truncation, the gradient norm, the loss and lr.
ENGINES = {
    "verl": "critic/score/mean val-core/a/reward/mean@4 critic/advantages/max response_length/clip_ratio "
    "actor/grad_norm actor/pg_loss actor/lr",
    "TRL, async": "reward eval_reward 1-frac_zero_std_groups completions/clipped_ratio grad_norm loss learning_rate",
    "prime-rl": f"{PRIME}/reward/mean eval/a/all/agent/avg@4 - {PRIME}/is_truncated/mean "
    "optim/grad_norm loss/mean optim/lr",
    "SkyRL": "reward/avg_raw_reward eval/all/avg_score loss/avg_raw_advantages_abs - policy/grad_norm "
    "policy/final_loss policy/policy_lr",
    "NeMo-RL": "train/reward validation/accuracy train/advantages/max train/truncation_rate "
    "train/grad_norm train/loss train/lr",
    "OpenRLHF": "train/reward eval/eval_a_pass1 train/group_reward_std train/rollout/truncated_rate "
    "train/actor_grad_norm train/policy_loss train/actor_lr",
    "ROLL": "critic/score/mean val_correct/all/mean group/mixed_groups_ratio - "
    "actor_train/grad_norm actor/total_loss actor/lr",
    "ROLL, agentic": "critic/score/mean val/score/mean - - - - -",
    "ART": "train/reward val/reward train/reward_std_dev - loss/grad_norm loss/train loss/learning_rate",
    "EasyR1": "critic/score/mean val/reward_score critic/advantages/max - actor/grad_norm actor/pg_loss actor/lr",
    "AReaL": "ppo_actor/task_reward/avg eval-rollout/reward ppo_actor/advantages/max - ppo_actor/update/grad_norm "
    "ppo_actor/update/actor_loss/avg ppo_actor/update/lr",
    "open-instruct": "scores eval/scores val/advantages_max 1-val/stop_rate optim/grad_norm loss/total_avg lr",
    "torchforge": "reward/evaluate_response/avg_total_reward - - - - rl_trainer/avg_loss rl_trainer/learning_rate",
    "rsl_rl 6": "Training/mean_reward - - - - Loss/surrogate Optimizer/learning_rate",
    "rsl_rl 5": "Train/mean_reward - - - - Loss/surrogate Loss/learning_rate",
    "ML-Agents": "Environment/Cumulative+Reward - - - - Losses/Policy+Loss Policy/Learning+Rate",
}
# In that order: a healthy value, a broken one, and the check that it fails.
QUANTITIES = [
    (None, 0.02, "no-collapse"),
    (None, 0.02, "no-collapse"),
    (0.5, 0.0, "signal-alive"),
    (0.02, 0.9, "truncation"),
    (0.5, float("nan"), "metrics-finite"),
    (0.1, float("nan"), "metrics-finite"),
    (1e-6, 0.0, "updates-applied"),
]


def rising(step, noise):
    return 0.3 + step / 200 + noise.gauss(0, 0.01)


def log_of(keys, broken=None):
    noise, rows = random.Random(0), []
    for step in range(1, 101):
        rows.append({"step": step})
        for place, (key, (healthy, bad, _)) in enumerate(zip(keys.split(), QUANTITIES, strict=True)):
            is_broken = place == broken and step > (0 if place == 2 else 55)
            value = bad if is_broken else healthy or rising(step, noise)
            value += noise.gauss(0, 0.005) if place < 2 else 0
            if key != "-" and (place != 1 or step % 5 == 0):
                rows[-1][key.removeprefix("1-").replace("+", " ")] = 1 - value if key.startswith("1-") else value
    return rows


@pytest.mark.parametrize("engine", ENGINES)
def test_an_engine_is_read_whole(tmp_path, engine):
    assert blocking(judge_rows(tmp_path, log_of(ENGINES[engine]))) == {}
    for place, key in enumerate(ENGINES[engine].split()):
        if key != "-":
            verdict = judge_rows(tmp_path, log_of(ENGINES[engine], place), metric="eval=" if not place else ())
            assert blocking(verdict).get(QUANTITIES[place][2]) == "fail", key


def rows_with(reward, values, count=80):
    noise = random.Random(0)
    return [{"step": step, reward: rising(step, noise)} | values(step, noise) for step in range(1, count + 1)]


@pytest.mark.parametrize(("none", "status"), [(0.25, "pass"), (0.5, "fail")])
def test_prime_rls_flat_groups_are_those_that_all_or_none_solved(tmp_path, none, status):
    rows = rows_with(f"{PRIME}/reward/mean", lambda *_: {f"{PRIME}/solved_all": 0.5, f"{PRIME}/solved_none": none})
    assert judge_rows(tmp_path, rows).check("signal-alive").status == status


@pytest.mark.parametrize(("mixed", "status"), [(4, "not_checked"), (0, "fail")])
def test_slimes_counts_of_flat_groups_need_no_settings_to_show_that_all_are(tmp_path, mixed, status):
    def counts(step, noise):
        solved = noise.randint(1, 5)
        flat = {"rollout/zero_std/count_1.0": solved, "rollout/zero_std/count_0.0": 16 - mixed - solved}
        return flat | {"rollout/raw_reward": (solved + mixed * noise.uniform(0.6, 0.9)) / 16}

    assert judge_rows(tmp_path, rows_with("rollout/raw_reward", counts)).check("signal-alive").status == status


def test_rolls_truncated_answers_are_a_count(tmp_path):
    def counts(step, _):
        return {"a/actor/samples_total": 60, "b/actor/samples_total": 40, "token/total_response_length/clip": step}

    verdict = judge_rows(tmp_path, rows_with("critic/score/mean", counts))
    assert blocking(verdict) == {"truncation": "fail"}


def test_a_spread_in_the_batch_does_not_show_that_groups_vary(tmp_path):
    rows = rows_with("critic/score/mean", lambda *_: {"critic/advantages/max": 1.5})
    assert judge_rows(tmp_path, rows).check("signal-alive").status == "not_checked"


@pytest.mark.parametrize(
    ("longest", "expected"), [(3, {}), (512, {"truncation": "fail"}), (30, {"truncation": "fail"})]
)
def test_verls_clip_ratio_counts_only_answers_at_the_limit(tmp_path, longest, expected):
    def lengths(step, _):
        share, most = (0.01, 30) if step < 40 else (0.9, longest)
        return {"response_length/clip_ratio": share, "response_length/max": most}

    assert blocking(judge_rows(tmp_path, rows_with("critic/score/mean", lengths))) == expected


@pytest.mark.parametrize(
    "other",
    [
        {"eval/duration_seconds": 1},
        {"eval/wallclock": 1, "eval/gpu_mem_gb": 1, "eval/tps": 1},
        {"eval/export_time_seconds": 1, "eval/lag_steps": 1},
        {"eval/num_samples": 1, "eval/response_len": 1, "eval/skipped_busy": 1},
        {"eval/queue_depth": 1, "eval/sums/response_len/mean": 1},
    ],
)
def test_a_time_a_count_or_a_length_is_no_eval(tmp_path, other):
    def evals(step, noise):
        return {} if step % 5 else {"eval/sums": noise.gauss(0.3, 0.01)} | dict.fromkeys(other, 100 + step)

    verdict = judge_rows(tmp_path, rows_with("rollout/raw_reward", evals), profile="release")
    assert verdict.evidence.metrics["eval"] == "eval/sums"
    assert "improved" in blocking(verdict)


@pytest.mark.parametrize(
    ("reward", "key"), [("rollout/raw_reward", "eval/gpu_util"), ("critic/score/mean", "val-core/sums/busy/mean@1")]
)
def test_a_key_that_is_not_known_to_be_a_score_shows_no_gain_and_excuses_no_fall(tmp_path, reward, key):
    def judge(level, more=lambda step: {}, **flags):
        def row(step, noise):
            evals = {key: noise.gauss(0.2 + step / 200, 0.01)} | more(step)
            return {reward: noise.gauss(level(step), 0.02)} | ({} if step % 5 else evals)

        return judge_rows(tmp_path, rows_with(reward, row), profile="release", **flags)

    level, rising, fallen = lambda step: 0.4, lambda step: 0.2 + step / 200, lambda step: 0.7 if step < 40 else 0.2
    improved = judge(level).check("improved")
    assert improved.blocks and "--metric eval=KEY" in improved.findings[0].remedy
    assert judge(level, metric=f"eval={key}").check("improved").status == "pass"
    assert judge(rising).check("improved").summary.startswith("training reward changed by +")
    assert judge(fallen).check("no-collapse").status == "fail"
    assert judge(fallen, metric=f"eval={key}").check("no-collapse").status != "fail"
    assert (
        judge(rising, lambda step: {key.replace("gpu_util", "sums").replace("sums/busy", "maths/f1"): 0.3})
        .check("improved")
        .blocks
    )


@pytest.mark.parametrize(
    ("key", "steps", "expected"),
    [
        ("eval/sums", [5], "rewards-numeric"),
        ("eval/sums", [1, 4, 9], "rewards-numeric"),
        ("train/grad_norm", [1], "metrics-finite"),
        ("eval/sums", [1], None),
        ("eval/sums", [1, 20, 45], None),
        ("train/grad_norm", [40], None),
        ("train/lr-pg_0", [1], None),
    ],
)
def test_a_series_that_stops_after_its_first_values_is_a_hole(tmp_path, key, steps, expected):
    rows = [
        {"step": n, "rollout/raw_reward": n / 99 + n % 3 / 50} | ({key: 0.5} if n in steps else {})
        for n in range(1, 61)
    ]
    assert next(iter(blocking(judge_rows(tmp_path, rows))), None) == expected


def test_an_eval_set_may_be_named_like_a_count(tmp_path):
    rows = [{"step": 1, "rollout/raw_reward": 1, "eval/count_letters": 1, "eval/count_letters-truncated_ratio": 0}]
    assert judge_rows(tmp_path, rows).evidence.metrics["eval"] == "eval/count_letters"


@pytest.mark.parametrize(
    ("reward", "right", "tidy"),
    [
        ("critic/score/mean", "reward/accuracy", "reward/format"),
        ("reward", "rewards/accuracy_reward", "rewards/format"),
    ],
)
def test_a_format_does_not_hide_the_loss_of_a_large_batchs_accuracy(tmp_path, reward, right, tidy):
    def parts(step, noise):
        own = {right: max(0.5 - step / 100, 0.05) + noise.gauss(0, 0.01), tidy: min(step / 60, 1) - noise.random() / 50}
        return own | {reward: sum(own.values()) / 2}

    assert blocking(judge_rows(tmp_path, rows_with(reward, parts))) == {"no-collapse": "fail"}


@pytest.mark.parametrize(("late", "expected"), [(0.6, {}), (0.02, {"no-collapse": "fail"})])
def test_openrlhfs_console_has_its_evals(tmp_path, late, expected):
    lines = []
    for row in rows_with("reward", lambda *_: {}):
        lines.append(f"Global step {row['step']}: {{'reward': {row['reward']}}}")
        if row["step"] % 5 == 0:
            scores = {"eval_sums_pass1": row["reward"] if row["step"] < 50 else late}
            lines.append(f"Evaluation completed in 0:01:10, global_step {row['step']}, eval_metrics: {scores}")
    assert blocking(rl_gate.judge(save(tmp_path, "a.log", "\n".join(lines) + "\n"), accept_metrics=True)) == expected


def test_keys_that_look_like_a_score_and_were_not_used_are_named(tmp_path):
    others = dict.fromkeys(["gold_acc", "val/win_rate", "reward_max", "time/reward", "lr_scale"], 0.5)
    verdict = judge_rows(tmp_path, rows_with("reward", lambda *_: others))
    assert json.dumps('can show no gain: "val/win_rate", "gold_acc". ')[1:-1] in verdict.to_json().decode()
    assert "can show no gain" not in judge_rows(tmp_path, rows_with("reward", lambda *_: {})).to_json().decode()
