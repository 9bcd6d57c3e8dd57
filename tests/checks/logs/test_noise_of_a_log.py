"""A slow swing is noise or a real turn, by what a log says that its rows are means of."""

import numpy as np
import pytest

import rl_gate
from support.curves import correlated
from support.logs import as_csv, changed, judge_rows, save, steps, with_evals

SWINGS = 3 + correlated(np.random.default_rng(0), 0.9, 200)  # It ends in a low swing.


def status(tmp_path, rows):
    return rl_gate.judge(save(tmp_path, "log.csv", as_csv(rows)), accept_metrics=True).check("no-collapse").status


@pytest.mark.parametrize(("of_groups", "expected"), [({}, "warn"), ({"reward_std": 0.5}, "fail")])
def test_rows_that_have_their_own_groups_share_no_noise(tmp_path, of_groups, expected):
    assert (
        status(tmp_path, [{"step": at, "reward": it} | of_groups for at, it in enumerate(SWINGS.tolist())]) == expected
    )


@pytest.mark.parametrize(("episodes_a_row", "expected"), [(5, "pass"), (100, "fail")])
def test_a_running_mean_shares_noise_only_as_far_as_it_reaches(tmp_path, episodes_a_row, expected):
    rows = [
        {"time/total_timesteps": 10 * episodes_a_row * at, "rollout/ep_rew_mean": it, "rollout/ep_len_mean": 10}
        for at, it in enumerate(SWINGS.tolist(), 1)
    ]
    assert status(tmp_path, rows) == expected


@pytest.mark.parametrize(
    ("rewards", "expected"),
    [
        pytest.param([90] * 5 + [20] * 4 + [-70], "fail", id="two steps down"),
        pytest.param([35, 33, 37, 51, 51, 89, 62, 92, -15, -19], "warn", id="ragged, and lost"),
        pytest.param([35, 33, 37, 51, 51, 89, 62, 92, 70, 85], "pass", id="ragged, and kept"),
    ],
)
def test_a_fall_that_ten_rows_leave_in_doubt_is_a_warning_sign(tmp_path, rewards, expected):
    assert status(tmp_path, [{"step": at, "reward": it} for at, it in enumerate(rewards)]) == expected


@pytest.mark.parametrize(
    ("last", "evals", "expected"),
    [
        pytest.param(0.15, [], ("warn", "fail"), id="lost"),
        pytest.param(0.3, [], ("pass", "pass"), id="within the limit"),
        pytest.param(0.15, [0.1, 0.3, 0.4, 0.39, 0.41, 0.4], ("pass", "pass"), id="evaluated, as the remedy says"),
    ],
)
def test_one_last_row_that_fell_is_a_warning_sign(tmp_path, last, evals, expected):
    rows = changed(steps(start=0.3, end=0.4), -1, reward=last)
    verdicts = (judge_rows(tmp_path, with_evals(rows, evals), profile=each) for each in ("default", "release"))
    assert tuple(each.check("no-collapse").status for each in verdicts) == expected


def test_the_warning_signs_of_reward_and_success_share_one_error_rate(tmp_path):
    rows = changed([row | {"accuracy": row["reward"] / 2} for row in steps()], -1, reward=0.3)
    check = judge_rows(tmp_path, rows, metric=["success=accuracy"]).check("no-collapse")
    assert (check.status, "times 4.16," in check.findings[0].message) == ("warn", True)
