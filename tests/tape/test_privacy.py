"""No answer is on a tape without text, nor in a verdict or its reports."""

import json
import math
import pickle
from contextlib import suppress

import pytest

from rl_gate.evidence.audit import Grade
from rl_gate.reports import render
from rl_gate_adapters.grader import grader
from rl_gate_tape import Recorder, Unscored
from rl_gate_tape.privacy import kind_of, task_label, without_text
from support.runs import Run, blocking, judge_bytes, to_bytes

ANSWER = "zebra7731"
# The ways in which an answer gets to `add_sample` as something else.
SLIPS = {
    "a grader's exception": {"reward": grader(float)(ANSWER)},
    "a grader's result": {"reward": grader(str)(ANSWER)},
    "Unscored": {"reward": Unscored(f"{ANSWER}: cannot parse it")},
    "Unscored, of an exception": {"reward": Unscored(KeyError(ANSWER))},
    "error": {"reward": 0.0, "status": "error", "error": ANSWER},
    "reward": {"reward": ANSWER},
    "reward, in a dict": {"reward": {"answer": ANSWER}},
    "success": {"reward": 0.0, "success": ANSWER},
    "success, in a list": {"reward": 0.0, "success": [ANSWER]},
    "part": {"reward": 0.0, "parts": {"exact": ANSWER}},
    "metric": {"reward": 0.0, "metrics": {"guess": ANSWER}},
    "completion_hash": {"reward": 0.0, "completion_hash": ANSWER},
}


def recorded(path, slip, **header):
    with Recorder(path, **header) as tape, tape.round(0) as current:
        for group in range(40):
            current.add_sample(**slip, group_index=group, completion=ANSWER)
    return path.read_bytes()


def reports_of(verdict):
    return b"".join(render(verdict, kind) for kind in ("json", "junit", "markdown")).decode()


@pytest.mark.parametrize("slip", SLIPS.values(), ids=SLIPS)
@pytest.mark.parametrize("share", [0, 0.25, 1])
def test_an_answer_is_only_on_the_lines_that_keep_their_text(tmp_path, slip, share):
    tape = recorded(tmp_path / "run.jsonl", slip, text=share)
    lines = tape.decode().splitlines()
    assert [line for line in lines if ANSWER in line] == [line for line in lines if '"completion":' in line]
    assert (ANSWER.encode() in tape, ANSWER in reports_of(judge_bytes(tape))) == (share > 0, False)


def test_a_message_that_is_not_kept_is_logged_once_a_round_and_the_verdict_has_its_kind(tmp_path, caplog):
    tape = recorded(tmp_path / "run.jsonl", SLIPS["a grader's exception"])
    assert [ANSWER in message for message in caplog.messages] == [True]
    assert judge_bytes(tape).check("rewards-numeric").findings[0].message.endswith("float raised ValueError")


def test_an_exception_is_kept_in_words_so_that_any_can_cross_processes():
    class Local(Exception):
        pass

    assert pickle.loads(pickle.dumps(Unscored(Local(ANSWER)))) == Unscored(f"Local: {ANSWER}", kind="Local")


@pytest.mark.parametrize("success", [0.5, math.nan, "true", {}, object()])
def test_a_success_of_the_wrong_type_stays_wrong(tmp_path, success):
    assert (
        blocking(judge_bytes(recorded(tmp_path / "run.jsonl", {"reward": 1, "success": success})))["readable"] == "fail"
    )


@pytest.mark.parametrize("share", [0, 0.25, 1])
def test_the_exception_that_ends_a_run_keeps_its_message_only_with_all_the_text(tmp_path, share):
    with suppress(ValueError), Recorder(tmp_path / "run.jsonl", text=share):
        float(ANSWER)
    tape = (tmp_path / "run.jsonl").read_bytes()
    said = reports_of(judge_bytes(tape))
    assert (ANSWER.encode() in tape, ANSWER in said, "ValueError" in said) == (share == 1, False, True)


@pytest.mark.parametrize("event", ["rl_sample_outcome", "rl_round_end", "rl_run_end"])
@pytest.mark.parametrize("value", [f"say {ANSWER}", [ANSWER], {"a": ANSWER}], ids=["string", "list", "object"])
def test_no_field_of_a_plain_tape_is_quoted_in_a_verdict(event, value):
    keys = "reward success status error stop_reason split task_id parts metrics advantage length index loss samples"
    for key in keys.split():
        run = Run(2).change({"reward": None, "status": "error"}, index=1).change({"status": "failed"}, "rl_run_end")
        assert ANSWER not in reports_of(run.change({key: value}, event).judge()), key


def test_a_damaged_line_is_not_quoted():
    for line in (ANSWER, json.dumps(ANSWER), f'{{"event": "rl_sample_outcome", "completion": "{ANSWER}'):
        assert ANSWER not in reports_of(judge_bytes(f"{line}\n".encode().join([Run(1).to_bytes()] * 2)))


def test_a_prompt_that_serves_as_a_task_id_is_in_no_finding():
    run = Run(30).with_eval(0, 20, 0.3).with_eval(30, 25, 0.7)
    run.change({"task_id": lambda event: f"Is {ANSWER} {event['group_index']}?"})
    verdict = run.change({"task_id": f"Is it {ANSWER}?"}, index=0, group_index=0).judge(profile="release")
    assert {"eval-held-out", "one-task-per-group"} <= set(blocking(verdict))
    assert verdict.worst_tasks and ANSWER not in reports_of(verdict)


@pytest.mark.parametrize("task_id", ["17", "HumanEval+/12", "django__django-11099", "gsm8k:train:5", "代数-3"])
def test_an_ordinary_task_id_is_shown(task_id):
    assert task_label(task_id) == task_id


@pytest.mark.parametrize(
    ("message", "kind"),
    [
        ("score raised JSONDecodeError: no", "JSONDecodeError"),
        ("torch.OutOfMemoryError: CUDA out of memory", "OutOfMemoryError"),
        ("ReadTimeout('judge')", "ReadTimeout"),
        ('Traceback (most recent call last):\n  File "a.py"\nKeyError: 1', "KeyError"),
        ("cannot run `raise ZebraError: 7`", None),
        (f"{ANSWER}: no number", None),
    ],
)
def test_a_message_gives_only_the_type_of_its_exception(message, kind):
    assert kind_of(message) == kind
    assert Grade(0, "train", 0, 0, 0, "", None, message).error_kind == kind


def test_a_lone_word_may_be_an_answer_unless_it_is_pythons_own():
    assert [kind_of(word) for word in ("ZebraError", "zoo.ZebraTimeout")] == [None, None]
    assert [kind_of(word) for word in ("KeyError", "KeyboardInterrupt")] == ["KeyError", "KeyboardInterrupt"]


@pytest.mark.parametrize("key", ["reward", "success", "advantage", "error", "completion", "parts", "metrics"])
def test_an_import_without_its_text_gets_the_same_verdict(key):
    value = {"exact": ANSWER} if key in ("parts", "metrics") else f"KeyError: {ANSWER}"
    run = Run().change({key: value, "status": "error"}, index=0)
    bare = to_bytes(map(without_text, run.events))
    assert ANSWER.encode() not in bare
    assert judge_bytes(bare).checks == run.judge().checks
