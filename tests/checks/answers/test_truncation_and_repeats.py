import random

import pytest

from support.runs import Run, episodes


@pytest.fixture
def run():
    return Run(30, 8, 4)


def status_under(run, check_id, **settings):
    return run.judge(policy={"checks": {check_id: settings}}).check(check_id).status


def test_truncation_looks_at_the_last_window(run):
    assert status_under(run, "truncation") == "not_checked"
    assert status_under(run.change({"truncated": lambda it: it["policy_version"] < 25}), "truncation") == "pass"
    assert status_under(run.change({"truncated": True}, policy_version=range(25, 30)), "truncation") == "warn"


def test_only_long_completions_that_repeat_a_sibling_count(run):
    assert (
        status_under(run.change({"length": 33, "completion_hash": lambda it: str(it["index"])}), "distinct-completions")
        == "pass"
    )
    assert (
        status_under(run.change({"completion_hash": lambda it: str(it["index"] // 2)}), "distinct-completions")
        == "warn"
    )
    assert status_under(run.change({"length": 32}), "distinct-completions") == "not_checked"


FAILS, WARNS, PASSES = ("fail", "fail"), ("warn", "fail"), ("pass", "pass")


def statuses(run, check_id):
    """Under `default`, and under `release`."""
    return tuple(run.judge(profile=each).check(check_id).status for each in ("default", "release"))


def truncated(rounds, share):
    draw = random.Random(0)
    return Run(rounds, 8).change({"truncated": lambda it: draw.random() < share(it["policy_version"])})


@pytest.mark.parametrize(
    ("rounds", "share", "expected"),
    [
        pytest.param(50, lambda n: n / 60, FAILS, id="a steady rise"),
        pytest.param(12, lambda n: 0.95 * (n > 0), FAILS, id="wrecked by the first update"),
        pytest.param(200, lambda n: n >= 194, FAILS, id="the end of a long run"),
        pytest.param(50, lambda n: not 15 < n < 35, FAILS, id="learned, and lost again"),
        pytest.param(50, lambda n: 0.9, WARNS, id="high from the start"),
        pytest.param(50, lambda n: 0.6 + n / 200, WARNS, id="high from the start, and rising"),
        pytest.param(50, lambda n: 0.56, WARNS, id="just over the limit throughout"),
        pytest.param(50, lambda n: n < 15, PASSES, id="it learns to end"),
    ],
)
def test_truncation(rounds, share, expected):
    assert statuses(truncated(rounds, share), "truncation") == expected


LATE = range(25, 30)


def status(run, check_id, **settings):
    return run.judge(**settings).check(check_id).status


def test_a_steep_rise_in_truncation_only_warns_and_a_simulators_time_limit_is_none(run):
    run.change({"truncated": lambda it: it["policy_version"] in LATE and it["index"] == 0})
    assert status(run, "truncation", profile="release") == "warn"
    played = episodes(range(100)).change({"truncated": True})
    assert status(played, "truncation") == "not_checked"
    assert status(played.change({"completion_hash": "a"}), "truncation") == "warn"


def test_a_level_share_of_truncated_groups_is_no_rise():
    def fails(seed):
        draw = random.Random(seed)
        share = draw.uniform(0.2, 0.8)
        cut = [draw.random() < share for _ in range(100)]
        run = Run(50, 2).change({"truncated": lambda it: cut[2 * it["policy_version"] + it["group_index"]]})
        return run.judge().check("truncation").status == "fail"

    assert sum(map(fails, range(100))) <= 1
