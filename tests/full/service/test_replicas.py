import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from support.command import rl_gate
from support.runs import Run
from support.server import Api, essence, new_token, open_database, reserved_port, serve_process


@pytest.fixture(scope="module")
def replicas(new_address):
    """Two processes that start together on an empty database."""
    address = new_address()
    with ExitStack() as running, ThreadPoolExecutor(2) as pool:
        started = list(pool.map(running.enter_context, [serve_process("--database", address) for _ in range(2)]))
        token = new_token(open_database(address))
        yield [Api(url, token) for _, url in started]


def test_two_replicas_serve_one_run(replicas, run, tmp_path):
    tape = Run().save(tmp_path / "run.jsonl")
    for number, line in enumerate(tape.read_bytes().splitlines(keepends=True)):
        replicas[number % 2].add(run, line)
        if number % 15 == 0:
            assert not replicas[1 - number % 2].judge(run)["promotable"]
    for judge, other in (replicas, reversed(replicas)):
        assert essence(judge.judge(run)) == essence(rl_gate("judge", tape, "--json").json())
        assert (other.gate(run), other.tape(run)) == (200, tape.read_bytes())
        other.add(run, b"\n")
        tape.write_bytes(tape.read_bytes() + b"\n")
        assert judge.gate(run) == 412


def test_a_batch_sent_to_both_at_once_is_stored_once_and_readers_miss_nothing(replicas, run):
    def send(number):
        return replicas[number % 2].append(run, b'{"n":%d}' % (number // 2), f"k{number // 2}").json()["appended"]

    followed = b""
    with ThreadPoolExecutor(8) as pool:
        sent = [pool.submit(send, number) for number in range(400)]
        while not all(each.done() for each in sent):
            followed += replicas[0].tape(run, after=len(followed)) or b""
    followed += replicas[1].tape(run, after=len(followed))
    assert sum(each.result() for each in sent) == 200
    assert followed == replicas[0].tape(run)
    assert sorted(json.loads(line)["n"] for line in followed.splitlines()) == list(range(200))


def test_a_database_crash_loses_nothing_and_never_opens_the_gate(replicas, cluster, run):
    first, second = replicas
    first.add(run, Run().to_bytes())
    first.judge(run)
    cluster.crash()
    try:
        assert (first.gate(run), first.append(run, b"{}").status_code, first.get("/healthz").status_code) == (503,) * 3
        assert second.command("status", run).code == 3
    finally:
        cluster.start()
    assert (second.gate(run), first.judge(run)["verdict"], second.tape(run)) == (200, "pass", Run().to_bytes())


def test_an_unreachable_database_is_named_without_its_password():
    with reserved_port() as port:
        done = rl_gate("serve", "--port", 0, "--database", f"postgres://gate:secret@127.0.0.1:{port}/gate")
    assert (done.code, f"127.0.0.1:{port}/gate" in done.err, "secret" in done.err) == (2, True, False)
