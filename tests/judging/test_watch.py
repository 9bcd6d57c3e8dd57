import math
import subprocess
import sys

import pytest

from rl_gate.judging import live_run
from support.command import rl_gate
from support.runs import Run


@pytest.fixture(autouse=True)
def quick_polls(monkeypatch):
    monkeypatch.setattr(live_run, "_POLL_SECONDS", 0.001)


def watch(folder, run, *flags):
    return rl_gate("watch", run.save(folder / "run.jsonl"), "--idle-timeout", 0, *flags)


def unfinished(*size, **options):
    return Run(*size, **options).drop("rl_run_end")


def test_it_follows_a_real_writer_to_the_final_verdict(folder):
    content = Run().to_bytes()
    command = [sys.executable, "-m", "rl_gate", "watch", "run.jsonl", "--idle-timeout", "600", "--out", "verdict.json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as watcher:
        with (folder / "run.jsonl").open("wb", buffering=0) as tape:
            tape.write(content[:3000])  # ends in mid-line
            while "samples" not in watcher.stderr.readline():
                assert watcher.poll() is None
            tape.write(content[3000:].rstrip())
        assert (watcher.wait(), watcher.stdout.read().startswith("PASS")) == (0, True)
    assert '"passed":true' in (folder / "verdict.json").read_text()


def test_only_new_bytes_are_read(folder):
    path, content = folder / "run.jsonl", Run().to_bytes()
    path.write_bytes(content[:1000])
    follower = live_run.Follower(str(path))
    assert follower.read_new()
    with path.open("r+b") as tape:
        tape.write(b"x" * 1000 + content[1000:])
    assert (follower.read_new(), follower.read_new()) == (True, False)
    assert follower.tape.scanned().summary.bad_lines.size == 0


@pytest.mark.parametrize(
    ("run", "check_id"),
    [
        (unfinished().change({"reward": None}, policy_version=1, index=0), "rewards-numeric"),
        (unfinished().change({"grad_norm": math.nan}, "rl_round_end", round=1), "metrics-finite"),
        (unfinished().change({"finite": False}, "rl_publication", policy_version=4), "policy-updated"),
        (unfinished(4, 92, 2, chance=lambda _: 0), "signal-alive"),
    ],
)
def test_it_stops_a_run_that_is_beyond_saving(folder, run, check_id):
    done = watch(folder, run, "--json")
    assert (done.code, "beyond saving" in done.err) == (1, True)
    assert {check["id"]: check["status"] for check in done.json()["checks"]}[check_id] == "fail"


@pytest.mark.parametrize(
    "run",
    [
        unfinished(),
        unfinished(1, 367, 2, chance=lambda _: 0),
        unfinished(4, 100, 2, chance=lambda _: 1),
        unfinished().change({"reward": None}, policy_version=3).then(Run().events[0]),
        Run().bare(),
        Run(islands=2),
    ],
    ids=["healthy", "one group short of dead", "saturated", "restarting", "no end", "an island is late"],
)
def test_an_idle_tape_is_inconclusive(folder, run):
    done = watch(folder, run)
    assert (done.code, "has not grown" in done.err) == (3, True)


def test_the_streak_rule_can_be_turned_off(folder):
    (folder / "p.toml").write_text("[checks.signal-alive]\nmin_varying_share = 0")
    assert watch(folder, unfinished(4, 100, 2, chance=lambda _: 0), "--policy", "p.toml").code == 3


@pytest.mark.parametrize(("groups", "code"), [(range(1), 3), (range(3), 1)])
def test_tolerated_time_outs_stop_a_run_only_when_a_round_is_lost(folder, groups, code):
    (folder / "p.toml").write_text("[checks.rewards-numeric]\nmax_unscored = 0.01")
    run = unfinished().change({"reward": None, "status": "timeout"}, policy_version=0, group_index=groups)
    assert watch(folder, run, "--policy", "p.toml").code == code


def test_a_failed_end_gives_its_verdict(folder):
    assert watch(folder, Run().change({"status": "failed"}, "rl_run_end")).code == 1


def test_a_tape_that_never_appears_is_inconclusive():
    assert rl_gate("watch", "never.jsonl", "--idle-timeout", 0.01).code == 3
