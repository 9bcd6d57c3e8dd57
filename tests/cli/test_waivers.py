"""A waiver lets one run through one check, for a time, and every report shows it."""

from datetime import timedelta

import numpy as np
import pytest

from rl_gate.waivers import today
from rl_gate_tape import Recorder
from support.command import rl_gate
from support.runs import Run, blocking

WAIVER = """
[[waivers]]
run = "{run}"
check = "{check}"
reason = "The limit is part of the task."
by = "release-team"
expires = {expires}
"""


def policy(folder, *more, run="exp", check="truncation", expires="2999-01-01"):
    (folder / "policy.toml").write_text(WAIVER.format(run=run, check=check, expires=expires) + "".join(more))
    return "--policy", folder / "policy.toml"


@pytest.fixture
def judge(tmp_path):
    tape = Run(30).change({"truncated": True}).save(tmp_path / "run.jsonl")
    return lambda *flags: rl_gate("judge", tape, "--require", "truncation", *flags)


def test_a_waived_check_warns_and_every_report_says_who_and_why(judge, tmp_path, monkeypatch):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    reports = {flag: tmp_path / flag.strip("-") for flag in ("--html", "--junit", "--markdown")}
    done = judge(*policy(tmp_path), *(each for pair in reports.items() for each in pair))
    assert (done.code, "with 1 waiver" in done.out) == (0, True)
    for shown in (done.out, done.err, *(path.read_text() for path in reports.values())):
        assert "release-team" in shown and "The limit is part of the task" in shown and "2999-01-01" in shown
    check = next(each for each in judge(*policy(tmp_path), "--json").json()["checks"] if each["waiver"])
    assert (check["id"], check["status"], check["waiver"]["status"]) == ("truncation", "warn", "fail")


@pytest.mark.parametrize("other", [{"run": "exp-2"}, {"run": "run.jsonl"}, {"check": "stable"}])
def test_it_covers_no_other_run_or_check(judge, tmp_path, other):
    assert judge(*policy(tmp_path, **other)).code == 1


def test_it_counts_through_its_last_day_and_no_longer(judge, tmp_path):
    assert judge(*policy(tmp_path, expires=today())).code == 0
    done = judge(*policy(tmp_path, expires=today() - timedelta(days=1)))
    assert (done.code, "The waiver of truncation expired on" in done.out) == (1, True)


def test_a_verdict_names_no_other_runs_waivers(judge, tmp_path):
    assert "secret-run" not in judge(*policy(tmp_path, run="secret-run"), "--json").out


def test_a_run_with_no_id_is_named_by_its_path(tmp_path):
    (tmp_path / "out").mkdir()
    Run(30, run_id=None).change({"truncated": True}).save(tmp_path / "out" / "a.jsonl")
    assert (
        rl_gate("judge", tmp_path / "out", "--require", "truncation", *policy(tmp_path, run=tmp_path / "out")).code == 0
    )


@pytest.mark.parametrize(
    ("second", "says"),
    [
        (
            WAIVER.format(run="a", check="complete", expires="2999-01-01"),
            ":11: waivers.1.check names complete, an evidence",
        ),
        (WAIVER.format(run="exp*", check="stable", expires="2999-01-01"), "a waiver is for one run"),
        (WAIVER.format(run="a", check="truncaton", expires="2999-01-01"), "did you mean truncation"),
        (WAIVER.format(run="a", check="stable", expires='"2999-01-01"'), "a date with no quotes"),
        ('[[waivers]]\nrun = "a"\ncheck = "stable"\n', "waivers.1 has no reason"),
    ],
)
def test_a_bad_waiver_is_bad_usage(judge, tmp_path, second, says):
    done = judge(*policy(tmp_path, second))
    assert (done.code, says in done.err) == (2, True), done.err


def test_an_inconclusive_check_can_be_waived():
    waiver = {"run": "exp", "check": "improved", "reason": "Distillation.", "by": "me", "expires": today()}
    run = Run(30, chance=lambda at: 0.5)
    assert blocking(run.judge(require=["improved"])) == {"improved": "inconclusive"}
    assert run.judge(require=["improved"], policy={"waivers": [waiver]}).passed


@pytest.mark.parametrize("ending", ["raises", "is killed"])
def test_a_crash_can_be_waived_only_for_a_checkpoint_from_before_it(tmp_path, ending):
    tape, early, late = (tmp_path / name for name in ("run.jsonl", "early.npz", "late.npz"))
    np.savez(early, weight=np.ones(2))
    np.savez(late, weight=np.ones(3))
    recorder = Recorder(tape, run_id="exp", group_size=2)
    for step in range(12):
        recorder.publish(step, f"h{step}")
        if step == 10:
            recorder.checkpoint(early)
        with recorder.round(step) as current:
            current.add_group([0.0, 1.0], successes=[False, True])
    recorder.publish(12, "h12")
    before_the_end = tape.read_bytes()
    recorder.close(MemoryError())
    if ending == "is killed":
        tape.write_bytes(before_the_end)
    with Recorder(tape, run_id="exp") as rescue:
        rescue.checkpoint(late, policy_version=12)
    flags = policy(tmp_path, check="finished")
    assert rl_gate("judge", tape, *flags, "--checkpoint", early).code == 0
    for offered in ((), ("--checkpoint", late)):
        done = rl_gate("judge", tape, *flags, *offered)
        assert (done.code in (1, 3), "counts only with a --checkpoint" in done.out) == (True, True)
    assert rl_gate("checkpoints", tape, *flags, "--json").json()["best"] == 10


def test_an_id_that_nobody_chose_names_no_run(tmp_path):
    tape = (
        Run(30, run_id="run", tape_id="1", default_run_id=True).change({"truncated": True}).save(tmp_path / "run.jsonl")
    )
    done = rl_gate("judge", tape, "--require", "truncation", *policy(tmp_path, run="run"))
    assert (done.code, f'A waiver names this one "{tape}"' in done.out) == (1, True)
    assert rl_gate("judge", tape, "--require", "truncation", *policy(tmp_path, run=tape)).code == 0


@pytest.mark.parametrize(("value", "code"), [(1.0, 0), (np.nan, 1)])
def test_unrecorded_files_can_be_waived_and_broken_ones_cannot(tmp_path, value, code):
    np.savez(tmp_path / "model.npz", weight=np.full(2, value))
    flags = ("--checkpoint", tmp_path / "model.npz", *policy(tmp_path, check="checkpoint-matches"))
    done = rl_gate("judge", Run().save(tmp_path / "run.jsonl"), *flags)
    assert (done.code, "this run trained" in done.out) == (code, False)
