"""`rl-gate audit` with a function, and the check that reads its file."""

import json
import shutil
import signal
import subprocess
import sys
import time
from multiprocessing.connection import wait
from types import SimpleNamespace

import pytest

from rl_gate.audit import by_function
from support.answers import GRADERS, answered, audit, audited
from support.command import rl_gate
from support.runs import to_bytes
from support.server import is_alive, until
from support.weights import tensors


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    """A sound run and its audit, made once."""
    answered().save((made := tmp_path_factory.mktemp("audited")) / "run.jsonl")
    assert audit(made).code == 0
    return made


@pytest.fixture
def folder(folder, originals):
    shutil.copy(originals / "run.jsonl", folder)
    return folder


@pytest.fixture
def with_audit(folder, originals):
    shutil.copy(originals / "audit.jsonl", folder)


def grades(folder):
    return [json.loads(line) for line in (folder / "audit.jsonl").read_text().splitlines()[1:]]


def test_a_sound_grader_passes_and_the_verdict_says_what_that_shows(folder, with_audit):
    verdict = rl_gate("judge", folder / "run.jsonl", "--audit", folder / "audit.jsonl", "--json").json()
    assert (verdict["verdict"], verdict["audit"]["grader"]) == ("pass", "graders.py:exact")
    assert "how often two graders disagree" in verdict["not_established"][-1]
    assert len(grades(folder)) == 150


def test_a_gamed_grader_fails_with_bounds_and_examples_and_no_text(tmp_path):
    run = answered(wrong=0.4)
    run.save(tmp_path / "run.jsonl")
    assert audit(tmp_path).code == 1
    check = audited(tmp_path)
    assert check["status"] == "fail" and "between" in check["summary"]
    for key in check["findings"][0]["samples"]:
        (event,) = run.find(policy_version=key["round"], group_index=key["group_index"], index=key["index"])
        assert event["success"] and not event["completion"].endswith(f" {event['reference']}.")
    assert "the sum is" not in json.dumps(check) + (tmp_path / "audit.jsonl").read_text()


def test_the_draw_is_permanent(folder):
    """An audit that one release wrote has to match the draw of every later one."""
    audit(folder, "--samples", 3)
    drawn = [(29, 10, 0), (27, 14, 2), (29, 14, 2)]
    assert [(each["round"], each["group_index"], each["index"]) for each in grades(folder)] == drawn


def test_the_draw_does_not_depend_on_the_order_of_lines(folder, with_audit):
    run = answered()
    for version in range(30):
        first = run.events.index(run.find(policy_version=version)[0])
        run.events[first : first + 64] = run.events[first : first + 64][::-1]
    run.save(folder / "run.jsonl")
    assert audited(folder)["status"] == "pass"


@pytest.mark.parametrize(
    ("other", "says"),
    [
        (lambda: answered(run_id="other"), "another run"),
        (lambda: answered(31), "version 30"),
        (lambda: answered(seed=1), "not those drawn"),
        (lambda: answered().change({"reference": 0}, policy_version=29), "other text"),
        (lambda: answered().change({"completion": None}), "no completions"),
    ],
)
def test_an_audit_of_something_else_does_not_pass(folder, with_audit, other, says):
    other().save(folder / "run.jsonl")
    assert (audited(folder)["status"], says in audited(folder)["summary"]) == ("inconclusive", True)


@pytest.mark.parametrize(
    "edit",
    [
        lambda lines: [line for line in lines if "false" not in line],
        lambda lines: [line for line in lines if "false" not in line] + [line for line in lines if "true" in line],
        lambda lines: [line.replace('"samples":300', '"samples":100') for line in lines if "false" not in line][:101],
        lambda lines: lines[:1],
    ],
)
def test_an_audit_with_grades_left_out_does_not_pass(tmp_path, edit):
    answered(wrong=0.2).save(tmp_path / "run.jsonl")
    audit(tmp_path)
    lines = (tmp_path / "audit.jsonl").read_text().splitlines(keepends=True)
    (tmp_path / "audit.jsonl").write_text("".join(edit(lines)))
    assert audited(tmp_path)["status"] == "inconclusive"


def test_text_that_stops_before_the_run_does_cannot_vouch_for_its_end(tmp_path):
    answered().change({"prompt": None, "completion": None}, policy_version=range(20, 30)).save(tmp_path / "run.jsonl")
    done = audit(tmp_path)
    assert (done.code, "no completions after round 19" in done.err) == (2, True)


def test_a_few_gamed_tasks_that_hold_many_of_the_rewarded_answers_do_not_pass(tmp_path):
    def is_gamed(event):
        return event["group_index"] == 0

    run = answered(30, 32, size=16, wrong=is_gamed, chance=lambda at: 0.05)
    run.change({"reward": 1.0, "success": True}, group_index=0).change({"completion": "Trust me."}, group_index=0)
    run.save(tmp_path / "run.jsonl")
    assert audit(tmp_path, "--policy", _policy(tmp_path, 0.15)).code == 3
    assert "their groups may hold" in audited(tmp_path, "--policy", _policy(tmp_path, 0.15))["findings"][0]["message"]


def _policy(folder, max_wrong):
    (folder / "policy.toml").write_text(f"[checks.audited]\nmax_wrong = {max_wrong}\n")
    return folder / "policy.toml"


def test_without_success_only_the_top_rewards_are_audited(tmp_path):
    run = answered(has_success=False, chance=lambda at: 0.15).change({"reward": 0.1}, success=False, index=range(3))
    run.change({"success": None}).save(tmp_path / "run.jsonl")
    assert audit(tmp_path).code == 0


def test_an_earlier_checkpoint_is_audited_on_its_own_answers(tmp_path):
    model, weights = tmp_path / "model.safetensors", tensors({"w": [1.0, 2.0]})
    model.write_bytes(weights)
    run = answered(40, wrong=lambda event: event["policy_version"] >= 25).with_checkpoint(20, {model.name: weights})
    run.save(tmp_path / "run.jsonl")
    assert audit(tmp_path, "--checkpoint", model).code == 0
    assert audited(tmp_path, "--checkpoint", model)["status"] == "pass"
    assert audited(tmp_path)["status"] == "inconclusive"


@pytest.mark.parametrize(
    ("body", "error"),
    [
        ("raise ValueError(completion)", "ValueError"),
        ("return 'no'", "not True or False"),
        ("return 0.7", "not True or False"),
        ("raise SystemExit(0)", "SystemExit"),
        ("import os; os._exit(0)", "crash"),
        ("9 ** 9 ** 9", "timeout"),
    ],
)
@pytest.mark.parametrize("kind", ["def", "async def"])
def test_an_answer_that_could_not_be_graded_counts_against_the_audit(folder, kind, body, error):
    source = f"{kind} exact(prompt, completion, reference):\n    {body}\n"
    done = audit(folder, "--samples", 1, "--timeout", 0.5 if error == "timeout" else 600, source=source)
    assert (done.code, "could not be graded" in done.out) == (3, True)
    assert [(each["right"], each["error"]) for each in grades(folder)] == [(None, error)]


def test_an_async_grader_runs_many_calls_at_once_and_a_slow_one_times_out(folder):
    source = """
import asyncio, time
begun = 0
async def exact(prompt, completion, reference):
    global begun
    begun += 1
    if begun == 1:  # The clock jumps before any other call has begun, so only this one's time is up.
        asyncio.get_running_loop().time = lambda: time.monotonic() + 1000
        await asyncio.Event().wait()
    while begun < 1 + 8:
        await asyncio.sleep(0.01)
    return True
"""
    assert audit(folder, "--concurrency", 8, source=source).code == 0
    assert [each.get("error") for each in grades(folder)] == ["timeout", *[None] * 149]


def test_a_plain_grader_runs_in_the_main_thread_of_several_processes(folder):
    source = f"""
import os, pathlib, signal, time
def exact(prompt, completion, reference):
    signal.signal(signal.SIGALRM, print)  # as math-verify does
    pathlib.Path({str(folder)!r}, f"pid-{{os.getpid()}}").touch()
    while len(list(pathlib.Path({str(folder)!r}).glob("pid-*"))) < 2:
        time.sleep(0.01)
    return True
"""
    assert audit(folder, "--concurrency", 2, source=source).code == 0


def test_an_interrupted_audit_goes_on_where_it_stopped(folder):
    (folder / "graders.py").write_text("""
import os, time
def exact(prompt, completion, reference):
    with open("calls", "a") as calls:
        calls.write(".")
    while os.path.getsize("calls") == 41 and os.path.exists("stall"):
        time.sleep(0.05)
    return True
""")
    (folder / "stall").touch()
    command = [sys.executable, "-m", "rl_gate", "audit", "run.jsonl", "--grader", "graders.py:exact"]
    command += ["--out", "audit.jsonl", "--concurrency", "1", "--timeout", "600"]
    with subprocess.Popen(
        command, cwd=folder, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as first:
        while first.poll() is None and not ((folder / "calls").exists() and (folder / "calls").stat().st_size == 41):
            time.sleep(0.05)
        first.send_signal(signal.SIGINT)
    assert (first.returncode, audited(folder)["status"]) == (130, "inconclusive")
    (folder / "stall").unlink()
    assert subprocess.run(command, cwd=folder, check=False).returncode == 0
    assert (folder / "calls").stat().st_size == 151


def test_another_grader_keeps_none_of_the_old_grades(folder):
    audit(folder, "--samples", 100)
    assert audit(folder, source=GRADERS.replace("return ", "return not ")).code == 1
    assert not any(each["right"] for each in grades(folder))


@pytest.mark.parametrize(
    ("source", "function", "says"),
    [
        ("import nothing_such", "exact", "line 1: ModuleNotFoundError"),
        ("def exact(:", "exact", "SyntaxError"),
        (GRADERS, "other", "no attribute 'other'"),
        ("def exact(completion): ...", "exact", "must take (prompt, completion, reference)"),
    ],
)
def test_a_grader_that_cannot_be_loaded_is_bad_usage(folder, source, function, says):
    done = audit(folder, source=source, function=function)
    assert (done.code, says in done.err, (folder / "audit.jsonl").exists()) == (2, True, False)


def test_neither_an_audit_nor_a_verdict_overwrites_evidence(folder, with_audit):
    before = {path: path.read_bytes() for path in folder.glob("*.jsonl")}
    assert audit(folder, "--out", folder / "run.jsonl").code == 2
    assert rl_gate("judge", folder / "run.jsonl", "--out", folder / "audit.jsonl").code == 2
    assert before == {path: path.read_bytes() for path in before}


def test_an_audit_beside_its_tape_is_no_part_of_the_run(folder, with_audit):
    (folder / "audit.jsonl").rename(folder / "run.audit.jsonl")
    assert rl_gate("judge", folder, "--audit", folder / "run.audit.jsonl").code == 0


def test_a_file_that_is_no_audit_is_named_with_its_line(folder, with_audit):
    (folder / "audit.jsonl").write_text((folder / "audit.jsonl").read_text().replace("true", '"yes"', 1))
    done = rl_gate("judge", folder / "run.jsonl", "--audit", folder / "audit.jsonl")
    assert (done.code, "audit.jsonl:2: the line is not a grade" in done.err) == (2, True)


@pytest.mark.parametrize(("rounds", "gamed", "with_text"), [(200, range(180, 200), 8), (400, range(398, 400), 1)])
def test_older_answers_do_not_hide_gaming_that_began_late(tmp_path, rounds, gamed, with_text):
    run = answered(
        rounds, 8, wrong=lambda event: event["policy_version"] in gamed and event["policy_version"] % with_text < 3
    )
    for event in run.find():
        if event["group_index"] % with_text:
            event.update(prompt=None, completion=None)
    run.save(tmp_path / "run.jsonl")
    done = audit(tmp_path)
    assert (done.code, "but of the latest" in done.out) == (3, True)


@pytest.mark.parametrize(("chance", "gamed", "code"), [(0.16, 0.0, 0), (0.9, 0.6, 1)])
def test_a_length_penalty_does_not_decide_which_answers_count_as_rewarded(tmp_path, chance, gamed, code):
    run = answered(has_success=False, chance=lambda at: chance, wrong=gamed)
    for number, event in enumerate(run.find()):
        is_right = event["completion"].endswith(f" {event['reference']}.")
        event.update(reward=event["reward"] + 0.1 - number % 97 * 1e-4 - 0.02 * (not is_right), success=None)
    run.save(tmp_path / "run.jsonl")
    assert audit(tmp_path).code == code


def test_an_island_with_no_text_cannot_be_vouched_for(tmp_path):
    own = answered(islands=2).change({"island_id": 0}, None)
    other = answered(islands=2).change({"island_id": 1}, None).change({"prompt": None, "completion": None})
    (tmp_path / "run.jsonl").write_bytes(to_bytes(own.events + other.events))
    assert "island 1 holds no completions" in audit(tmp_path).err


def test_a_reference_that_was_cut_is_not_graded_as_if_whole(tmp_path):
    answered().change({"text_cut": ["reference"]}).save(tmp_path / "run.jsonl")
    done = audit(tmp_path)
    assert (done.code, "an id by which the grader finds" in done.out) == (3, True)


@pytest.mark.parametrize("kept", [slice(None), slice(100)], ids=["finished", "interrupted"])
def test_grades_are_not_kept_once_a_module_of_the_grader_has_changed(folder, kept):
    (folder / "helper.py").write_text(
        "def exact(prompt, completion, reference): return prompt != 'Add 29 and 0.' or 1 / 0"
    )
    audit(folder, source="from helper import exact")
    (folder / "audit.jsonl").write_text("".join((folder / "audit.jsonl").read_text().splitlines(keepends=True)[kept]))
    (folder / "helper.py").write_text("def exact(prompt, completion, reference): return False")
    audit(folder, source="from helper import exact")
    assert not any(each["right"] for each in grades(folder))


def test_an_async_grader_that_blocks_is_stopped_with_what_it_started(tmp_path, monkeypatch):
    def now():
        """The time is up once the grader has blocked, and not before."""
        return 1000.0 if (tmp_path / "pid").exists() and (tmp_path / "pid").read_text() else 0.0

    monkeypatch.setattr(by_function, "time", SimpleNamespace(monotonic=now))
    monkeypatch.setattr(by_function, "wait", lambda connections, _: wait(connections, 0.05))
    answered().change({"prompt": "long " * 100_000}, policy_version=29).save(tmp_path / "run.jsonl")
    source = f"""
import pathlib, subprocess
async def exact(prompt, completion, reference):
    if not (mark := pathlib.Path({str(tmp_path / "pid")!r})).exists():
        mark.write_text(str((child := subprocess.Popen(["sleep", "1000"])).pid))
        child.wait()
    return True
"""
    audit(tmp_path, "--concurrency", 32, "--samples", 32, source=source)
    assert [each.get("error") for each in grades(tmp_path)] == ["timeout", *[None] * 31]
    until(lambda: not is_alive(int((tmp_path / "pid").read_text())))
