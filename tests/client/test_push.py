import gzip
import json
import math
import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rl_gate.client import push_run
from rl_gate_tape import Recorder
from rl_gate_tape.client import Client, ServerError
from support.command import rl_gate
from support.runs import Run, judge_bytes
from support.sealed import record, train
from support.server import essence, new_token, unique


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(push_run, "_BATCH_BYTES", 2000)
    monkeypatch.setattr(push_run, "_TRIES", 2)
    monkeypatch.setattr(push_run, "sleep", lambda _: None)


@pytest.fixture
def push(server, run, tmp_path):
    """With a trainer's token, which cannot read."""
    token = new_token(server.database, "append")

    def push(*contents, to=run):
        paths = [tmp_path / f"part-{number}" for number in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            path.write_bytes(content)
        return server.command("push", *paths, "--run", to, token=token)

    return push


def statuses(verdict):
    return [check["status"] for check in verdict["checks"]], verdict["stats"]


def restarted(path):
    """A sealed tape that passes at the end of each of its attempts, with voided bytes between them."""
    path.write_bytes(record(path, 2).read_bytes() + b'{"event":"rl_run_start","sea')
    return record(path, 1, first=2).read_bytes()


def test_a_plain_tape_arrives_as_it_is_and_only_once(server, run, push):
    tape = b"\xef\xbb\xbf\r\n" + Run().change({"reward": math.nan}, index=0).to_bytes().replace(b"\n", b"\r\n").rstrip()
    assert push(tape).out.startswith(f"Sent {len(tape):,} bytes")
    for copy in (tape, gzip.compress(tape)):
        assert push(copy).out.startswith("Sent 0 bytes")
    assert server.tape(run) == tape


@pytest.mark.parametrize("is_sealed", [False, True])
def test_a_growing_tape_can_be_pushed_at_any_moment(server, run, push, tmp_path, is_sealed):
    tape = record(tmp_path / "sealed").read_bytes() if is_sealed else Run().to_bytes()
    line_end = tape.index(b"\n", 3000)
    for size in sorted([*range(400, len(tape), 700), line_end, line_end + 1, len(tape) - 1, len(tape)]):
        assert push(tape[:size]).code == 0
        assert tape.startswith(server.tape(run))
    assert server.tape(run) == tape


def test_a_push_that_broke_off_is_resumed(server, run, push, monkeypatch):
    tape, append, answers = Run().to_bytes(), Client.append, iter([True, False, True, False, False])

    def lose_answers(*arguments):
        appended = append(*arguments)
        if not next(answers, True):
            raise ServerError("The answer was lost.")
        return appended

    monkeypatch.setattr(Client, "append", lose_answers)
    assert push(tape).code == 3
    assert 0 < len(server.tape(run)) < len(tape)
    assert (push(tape).code, server.tape(run)) == (0, tape)


def test_a_file_that_changed_is_refused(server, run, push):
    push(Run().to_bytes())
    for other in (Run(seed=1), Run().drop("rl_run_end")):
        done = push(other.to_bytes())
        assert (done.code, "another --run" in done.err) == (2, True)
    assert server.tape(run) == Run().to_bytes()


def test_parts_that_begin_alike_are_kept_apart_and_copies_are_not(server, run, push):
    first, second = Run().to_bytes(), Run(first=4).to_bytes()
    push(first)
    assert push(first, first, second).code == 0
    assert server.tape(run) == first + second


@settings(max_examples=40)
@given(data=st.data())
def test_no_cut_or_damage_becomes_a_pass(server, push, tmp_path, data):
    sealed = tmp_path / "sealed"
    tapes = [sealed.read_bytes() if sealed.exists() else restarted(sealed), Run(2, 2, 4).bare().to_bytes()]
    tape = tapes[data.draw(st.integers(0, 1))]
    at = len(tape) - data.draw(st.integers(1, len(tape)))
    line_start = tape.rfind(b"\n", 0, at) + 1
    harmed = [
        tape[:at],
        tape[:at] + b"\x00" + tape[at + 1 :],
        tape[:line_start] + tape[tape.index(b"\n", at) + 1 :],
        gzip.compress(tape)[: -1 - at % 40],
    ][data.draw(st.integers(0, 3))]
    done = push(harmed, to=(run := unique()))
    if (stored := server.tape(run)) is None:
        assert done.code != 0
    else:
        assert judge_bytes(stored).passed == (rl_gate("judge", tmp_path / "part-0").code == 0)


def test_a_cut_after_a_finished_attempt_sends_nothing(server, run, push, tmp_path):
    tape = restarted(tmp_path / "sealed")
    done = push(tape[: tape.index(b"\x18")])
    assert (done.code, server.tape(run)) == (3, None)
    assert "with no checksum" in done.out
    assert (push(tape).code, server.judge(run)["verdict"]) == (0, "pass")


def test_damage_in_voided_bytes_sends_nothing(server, run, push, tmp_path):
    done = push(restarted(tmp_path / "sealed").replace(b'"sea\x18', b'"set\x18'))
    assert (done.code, server.tape(run)) == (1, None)


def test_what_a_killed_trainer_committed_is_sent(server, run, push, tmp_path):
    with Recorder(tmp_path / "sealed") as tape:
        train(tape, range(3))
        committed = (tmp_path / "sealed").read_bytes()
    done = push(committed + b'{"event":"rl_sam')
    assert (done.code, "not sent" in done.err, server.tape(run)) == (0, True, committed)


def test_a_job_log_gives_its_own_verdict(server, run, push, tmp_path):
    echoes = [b"(worker) YETO_RL_EVENT " + line + b"\x1b[0m\n" for line in Run().to_bytes().splitlines()]
    log = b"starting\n" + b"".join(echo + b'{"level":"info"}\n' + echo for echo in echoes)
    assert (push(log[: len(log) // 2]).code, push(log).code) == (0, 0)
    assert server.tape(run) == Run().to_bytes()


def test_a_line_torn_before_a_restart_still_only_warns(server, run, push, tmp_path):
    start = b'{"event":"rl_driver_start"}\n'
    crashed = start + Run(2).bare().to_bytes() + b'{"event":"rl_sample_outc'
    whole = crashed + b"\n" + start + Run(2, first=2).bare().to_bytes() + b'{"event":"rl_learner_finalized"}\n'
    assert (push(crashed).code, push(whole).code) == (0, 0)
    verdict = server.judge(run)
    assert statuses(verdict) == statuses(rl_gate("judge", tmp_path / "part-0", "--json").json())
    assert (verdict["verdict"], verdict["checks"][0]["status"]) == ("pass", "warn")


def test_a_foreign_format_gives_its_own_verdict(server, run, tmp_path):
    for name in ("0", "1"):
        rows = "".join(f"{episode % 7}.5,10,{episode}\n" for episode in range(80))
        (tmp_path / f"{name}.monitor.csv").write_text(f"#{json.dumps({'t_start': 1, 'env_id': 'E'})}\nr,l,t\n{rows}")
    assert "--run" in server.command("push", tmp_path).err
    assert server.command("push", tmp_path, "--run", run).code == 0
    assert server.command("push", tmp_path, "--run", run).out.startswith("Sent 0 bytes")
    assert statuses(server.judge(run)) == statuses(rl_gate("judge", tmp_path, "--json").json())


def test_a_pipe_can_be_pushed(server, run):
    reader, writer = os.pipe()
    os.write(writer, tape := Run(1).to_bytes())
    os.close(writer)
    assert server.command("push", f"/dev/fd/{reader}", "--run", run).code == 0
    os.close(reader)
    assert server.tape(run) == tape


def test_the_run_is_named_by_its_tape(server, run, tmp_path):
    tape = Run(run_id=run).save(tmp_path / "run.jsonl")
    assert server.command("push", tape).code == 0
    assert essence(server.judge(run)) == essence(rl_gate("judge", tape, "--json").json())
    assert server.command("push", Run(run_id="../a").save(tape)).code == 2


def test_sealed_and_plain_tapes_do_not_mix(server, run, push, tmp_path):
    assert (push(record(tmp_path / "sealed").read_bytes(), Run().to_bytes()).code, server.tape(run)) == (2, None)
