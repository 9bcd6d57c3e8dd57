import contextlib
import math

import pytest

import rl_gate
from rl_gate_tape import Recorder
from support.runs import Run, blocking, publication


def job(*events):
    return Run(0).drop("rl_publication").before_end(*events)


@pytest.mark.parametrize(
    ("loaded", "later", "expected"),
    [
        ([0], lambda: job().with_eval(4, 5, 0.7), {"finished": "inconclusive"}),
        ([0], lambda: Run(0, first=4, resumed_from=4), {}),
        ([2], lambda: job(publication(2)).with_eval(2, 5, 0.7), {}),
        ([], lambda: job().with_eval(4, 5, 0.7), {}),
    ],
)
def test_an_eval_job_does_not_hide_a_relaunch_that_crashed(loaded, later, expected):
    crashed = job(*map(publication, loaded)).change({"status": "failed"}, "rl_run_end")
    assert blocking(Run().then(crashed, later()).judge()) == expected


def evaluation(chance, *, tasks=20, **changes):
    return job().with_eval(4, tasks, chance).change(changes, split="eval")


TIMED_OUT = {"reward": None, "success": None, "status": "timeout"}


UNSCORED = {"rewards-numeric": "fail", "scorer-health": "fail"}


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (lambda: evaluation(0.7, **TIMED_OUT), lambda: evaluation(0.7), {}),
        (lambda: job().with_eval(4, 0, 0.7), lambda: evaluation(0.7), {}),
        (lambda: evaluation(0.6, tasks=4), lambda: evaluation(0.7), {}),
        (lambda: evaluation(0.6, tasks=4), lambda: evaluation(0.0), {"no-collapse": "fail"}),
        (lambda: evaluation(0.6), lambda: evaluation(0.7), {}),
        (lambda: evaluation(0.7), lambda: evaluation(0.7, **TIMED_OUT), UNSCORED),
        (lambda: evaluation(0.0), lambda: evaluation(0.7), {"no-collapse": "fail"}),
        (lambda: evaluation(0.7), lambda: evaluation(0.0), {"no-collapse": "fail"}),
    ],
)
def test_an_eval_job_can_be_run_again_but_hides_no_low_score(first, second, expected):
    assert blocking(Run().with_eval(0, 20, 0.5).then(first(), second()).judge()) == expected


def test_an_eval_of_other_tasks_does_not_mend_one_that_timed_out():
    other = evaluation(0.7, round=5, task_id=lambda it: f"other-{it['group_index']}")
    other.change({"round": 5}, "rl_round_end")
    assert blocking(Run().then(evaluation(0.7, **TIMED_OUT), other).judge()) == UNSCORED


@pytest.mark.parametrize(("reward", "expected"), [(1.0, "pass"), (math.nan, "fail")])
def test_a_round_that_was_cut_short_can_be_tried_again(tmp_path, reward, expected):
    with Recorder(tmp_path / "run.jsonl") as tape:
        tape.publish(0, "h0")
        with contextlib.suppress(TimeoutError), tape.round(0) as current:
            current.add_group([reward, 0.0], successes=[True, False])
            raise TimeoutError
        with tape.round(0) as current:
            current.add_group([0.0, 1.0], successes=[False, True])
        tape.publish(1, "h1")
    assert rl_gate.judge(tmp_path / "run.jsonl").verdict == expected
