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
