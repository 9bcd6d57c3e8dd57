"""A slow swing is noise or a real turn, by what a log says that its rows are means of."""

import numpy as np
import pytest

import rl_gate
from support.curves import correlated
from support.logs import as_csv, save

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
