"""Each test starts from a healthy log, and changes one thing."""

import math
import random

import pytest

from rl_gate.policy.policy import Policy
from rl_gate.reports import render
from support.command import rl_gate
from support.logs import as_jsonl, changed, judge_rows, save, steps, with_evals

ROWS = steps()
LEVEL = steps(120, start=0.8)


@pytest.fixture
def status(tmp_path):
    return lambda check, rows, **flags: judge_rows(tmp_path, rows, **flags).check(check).status


def test_averages_pass_only_when_they_are_accepted(tmp_path):
    verdict = judge_rows(tmp_path, ROWS, accept_metrics=False)
    assert [check.id for check in verdict.checks if check.blocks] == ["has-samples"]
    verdict = judge_rows(tmp_path, ROWS, "accept_metrics = true", accept_metrics=False, profile="release")
    assert verdict.passed
    assert verdict.evidence.completeness == "metrics"
    assert {verdict.check(name).status for name in ("policy-updated", "advantage-nonzero")} == {"not_checked"}


def test_averages_fail_a_run_unasked(tmp_path):
    assert judge_rows(tmp_path, changed(ROWS, 70, reward=0.0), accept_metrics=False).verdict == "fail"


def test_what_the_policy_requires_is_still_required(tmp_path):
    assert not judge_rows(tmp_path, ROWS, require="policy-updated").passed
    assert not judge_rows(tmp_path, ROWS, 'min_completeness = "declared"').passed
    assert not judge_rows(tmp_path, ROWS, rounds=101).passed
    assert not judge_rows(tmp_path, ROWS, checkpoint=save(tmp_path, "model/config.json", "{}").parent).passed


def test_only_a_choice_changes_the_policys_digest():
    assert Policy(accept_metrics=False, metrics={}).digest == Policy().digest
    assert len({Policy().digest, Policy(accept_metrics=True).digest, Policy(metrics={"kl": "a"}).digest}) == 3


def test_uneven_steps_may_be_allowed(tmp_path):
    assert judge_rows(tmp_path, ROWS[:50] + ROWS[51:], "[checks.complete]\nuneven_rounds = true").passed


def test_a_constant_mean_is_no_signal(status):
    assert status("reward-varies", changed(ROWS, reward=0.1, frac_reward_zero_std=1)) == "fail"


@pytest.mark.parametrize("start", [3, 60, -2, -1])
def test_a_fall_of_any_length_is_a_collapse(status, start):
    assert status("no-collapse", changed(LEVEL, start, reward=0.1)) == "fail"


def test_one_failed_prompt_is_no_collapse(status):
    assert status("no-collapse", changed(changed(LEVEL, reward=1.0), -1, reward=0.0)) == "pass"


def test_a_running_mean_that_sinks_is_a_collapse(status):
    rows = [row | {"reward": 20 + 250 * math.exp(-(((row["step"] - 40) / 20) ** 2)) + row["reward"]} for row in LEVEL]
    assert status("no-collapse", rows) == "fail"


def test_a_second_crash_of_a_smooth_curve_is_a_collapse(status):
    means = [
        0.9,
        0.8,
        0.9,
        0.8,
        0.9,
        0.7,
        0.4,
        0.1,
        0.05,
        0.5,
        *[0.88, 0.9, 0.92, 0.9] * 3,
        0.8,
        0.8,
        0.6,
        0.4,
        0.2,
        0.1,
    ]
    rows = [{"step": step, "reward": mean} for step, mean in enumerate([*means, *[0.0, 0.01] * 6])]
    assert status("no-collapse", rows) == "fail"


def test_a_running_mean_of_noise_is_no_gain(status):
    noise, statuses = random.Random(0), []
    for _ in range(20):
        returns = [noise.gauss(100, 50) for _ in range(200)]
        rows = [{"step": end, "reward": sum(returns[:end][-100:]) / min(end, 100)} for end in range(1, 200)]
        statuses.append(status("improved", rows))
    assert statuses.count("pass") <= 1


@pytest.mark.parametrize(
    ("scores", "collapse", "gain"),
    [
        ([0.16, 0.45, 0.46, 0.42, 0.42, 0.41, 0.43], "pass", "pass"),
        ([0.40, 0.42, 0.39, 0.41, 0.38, 0.42, 0.41], "pass", "warn"),
        ([0.16, 0.41, 0.0, 0.0, 0.0, 0.0, 0.0], "fail", "warn"),
        ([50.8, 49.9, 47.0, 45.1, 42.8, 41.0, 38.7, 37.2], "fail", "warn"),
        ([50.8, 56.2, 54.8, 45.8, 32.2, 35, 9.4, 28.4, 29.6, 17.6, 35], "fail", "warn"),
        ([51, 54, 56, 42, 26, 29, 31, 31, 34, 35, 39], "fail", "warn"),
        ([0.3, 0.5, 0.7, 0.7, 0.2, 0.2], "fail", "warn"),
        ([0.1, 0.3, 0.9, 0.9, 0.9, 0.4], "fail", "warn"),
        ([0.2, 0.4, 0.6, 0.8, 0.6, 0.4, 0.2], "fail", "warn"),
        ([0.9, 0.2, 0.9, 0.3, 0.9, 0.2, 0.9, 0.3], "warn", "warn"),
        ([0.9, 0.2, 0.9, 0.3, 0.9, 0.2, 0.3, 0.9], "pass", "warn"),
        ([9, 500, 20, 500, 500, 30], "fail", "warn"),
        ([100, 300, 500, 500, 500, 0], "fail", "warn"),
        ([100, 300, 500, 500, 100, 100], "fail", "warn"),
        ([100, 300, 500, 500, 500, 250], "warn", "warn"),
        ([0.3, 0.8, 0.4], "fail", "pass"),
        ([0.8, 0.8, 0.4], "fail", "warn"),
        ([0.3, 0.75, 0.45], "warn", "pass"),
        ([0.45, 0.0], "fail", "warn"),
        ([0.03, 0.07, 0.0], "pass", "warn"),
        ([0.3, 0.5], "pass", "pass"),
    ],
)
def test_mean_evals_are_weighed_against_their_own_noise(tmp_path, scores, collapse, gain):
    verdict = judge_rows(tmp_path, with_evals(ROWS, scores))
    assert verdict.check("no-collapse").status == collapse
    assert verdict.check("improved").status == gain


def test_one_of_a_few_evals_that_lost_half_is_not_released(status):
    assert status("no-collapse", with_evals(ROWS, [0.3, 0.8, 0.4]), profile="release") == "fail"


def test_a_gain_never_rests_on_an_earlier_versions_eval(status):
    rows = with_evals(LEVEL[:90], [0.16, 0.45, 0.46, 0.42, 0.42, 0.41, 0.43]) + LEVEL[90:]
    assert status("improved", rows) == "warn"


def test_a_last_eval_that_is_not_finite_fails(status):
    assert status("rewards-numeric", with_evals(ROWS, [0.2, math.nan])) == "fail"


def with_part(weight):
    """Correctness falls to nothing halfway, while the reward goes on rising."""
    shares = [random.Random(number).randint(8, 12) / 16 * (number < 50) for number in range(len(ROWS))]
    return [
        row | {"reward": 3 * row["reward"] + weight * share, "rewards/style": row["reward"], "rewards/correct": share}
        for row, share in zip(ROWS, shares, strict=True)
    ]


def test_a_part_that_collapses_fails_unless_it_may(tmp_path):
    assert judge_rows(tmp_path, with_part(0.2)).check("no-collapse").findings[0].part == "correct"
    assert judge_rows(tmp_path, with_part(0.2), '[checks.no-collapse]\nmay_fall = ["correct"]').passed


def test_a_gamed_run_that_logs_its_correctness_is_not_released(status):
    assert status("stable", with_part(0), profile="release") == "fail"


def test_a_penalty_may_fall(tmp_path):
    assert judge_rows(tmp_path, with_part(-0.2), profile="release").passed


@pytest.mark.parametrize(
    ("late", "expected"),
    [
        ({"frac_reward_zero_std": 1, "reward": 0.5}, "fail"),
        ({"frac_reward_zero_std": None, "reward_std": 0, "reward": 0.5}, "fail"),
        ({"frac_reward_zero_std": 1, "reward": 1.0}, "warn"),
        ({"frac_reward_zero_std": 0.99}, "pass"),
    ],
)
def test_flat_groups_show_a_dead_signal(status, late, expected):
    assert status("signal-alive", changed(ROWS, 55, **late)) == expected


def test_a_mean_that_stays_at_its_lowest_is_a_dead_signal(status):
    assert status("signal-alive", [{"step": step, "reward": float(step == 1)} for step in range(1, 60)]) == "fail"


@pytest.mark.parametrize(("every", "expected"), [(1, "fail"), (5, "pass")])
def test_a_gradient_of_0_counts_only_beside_its_own_steps_rewards(status, every, expected):
    rows = [row | {"grad_norm": number % 3 // 2} for number, row in enumerate(steps(every=every))]
    assert status("updates-applied", rows) == expected


@pytest.mark.parametrize("start", [0, 60])
def test_gradients_that_stay_0_fail_however_seldom_they_are_logged(status, start):
    assert status("updates-applied", changed(steps(every=5), start, grad_norm=0)) == "fail"


@pytest.mark.parametrize(("end", "expected"), [(52, "warn"), (None, "fail")])
def test_an_overflow_that_training_outlived_only_warns(status, end, expected):
    assert status("metrics-finite", changed(ROWS, 50, end, grad_norm=math.nan)) == expected


def test_the_report_draws_a_run_with_no_samples(tmp_path):
    page = render(judge_rows(tmp_path, with_evals(changed(with_part(0.2), success_rate=0.5), [0.2, 0.5])), "html")
    for title in ("Reward", "Success", "Evals", "Groups that vary", "Reward parts", "Gradient norm"):
        assert f"<b>{title}</b>".encode() in page
    assert b"standard deviation" not in page


def test_a_key_stays_text(tmp_path):
    rows = changed(ROWS, **{"rewards/<img src=x>\x1b[2J::error": 0.5})
    page = tmp_path / "report.html"
    done = rl_gate("judge", save(tmp_path, "log.jsonl", as_jsonl(rows)), "--html", page)
    assert "<img src=x>" in done.out
    assert "\x1b" not in done.out
    assert "<img src=x>" not in page.read_text()
