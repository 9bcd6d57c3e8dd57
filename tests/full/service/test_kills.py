import json
import multiprocessing
import random
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import httpx
import psutil

from rl_gate import cli
from support.runs import Run
from support.server import Api, reserved_port, serve_process, until

KILLS, CLIENTS = 50, 8


def batch_of(client, number):
    line = json.dumps({"client": client, "batch": number, "text": "x" * 200}).encode() + b"\n"
    return line * (1 + 37 * number % 100)


def test_fifty_kills_lose_and_repeat_no_acknowledged_batch(tmp_path):
    acknowledged, stop, draw = [0] * CLIENTS, threading.Event(), random.Random(0)
    database = tmp_path / "rl-gate.db"
    # Each server is forked with its libraries loaded, as fifty fresh starts would take minutes.
    forks = multiprocessing.get_context("forkserver")
    forks.set_forkserver_preload(["rl_gate.cli.app", "rl_gate.service.app", "alembic.command"])

    def append_and_retry(url, client):
        server = Api(url)
        for number in count():
            while True:
                try:
                    server.append(
                        f"run-{client % 2}", batch_of(client, number), f"{client}-{number}"
                    ).raise_for_status()
                    break
                except httpx.TransportError:
                    if stop.wait(0.2):
                        return
            acknowledged[client] += 1

    with reserved_port() as port, ThreadPoolExecutor(CLIENTS) as pool:
        clients = [pool.submit(append_and_retry, f"http://127.0.0.1:{port}", client) for client in range(CLIENTS)]
        try:
            for _ in range(KILLS):
                before = list(acknowledged)
                server = forks.Process(target=cli.run, args=[["serve", f"--port={port}", f"--database={database}"]])
                server.start()
                try:
                    until(lambda before=before: all(map(int.__gt__, acknowledged, before)))
                    time.sleep(draw.random() / 20)
                finally:
                    server.kill()
                    server.join()
                assert server.exitcode == -signal.SIGKILL
        finally:
            stop.set()
        for client in clients:
            client.result()

    with serve_process("--database", database) as (_, url):
        tapes = [Api(url).tape(f"run-{run}") for run in range(2)]
    for client, batches in enumerate(acknowledged):
        own = b'{"client": %d,' % client
        stored = b"".join(line for line in tapes[client % 2].splitlines(keepends=True) if line.startswith(own))
        expected = b"".join(batch_of(client, number) for number in range(batches))
        # The last kill can come between a batch's commit and its answer.
        assert stored in (expected, expected + batch_of(client, batches))
        assert all(batch_of(client, number) in tapes[client % 2] for number in range(0, batches, 10))


def test_workers_do_not_outlive_a_killed_server(tmp_path):
    with serve_process(folder=tmp_path) as (process, url):
        Api(url).add("exp", Run().to_bytes())
        Api(url).judge("exp")
        workers = psutil.Process(process.pid).children()
    assert workers
    until(lambda: all(map(has_ended, workers)))


def test_appends_and_reads_go_on_while_a_run_is_being_judged(tmp_path):
    with serve_process(folder=tmp_path) as (process, url), ThreadPoolExecutor(1) as pool:
        server = Api(url)
        server.add("exp", Run().to_bytes())
        server.judge("exp")
        # A stopped worker stands for a scan of any length.
        workers = psutil.Process(process.pid).children()
        for worker in workers:
            worker.suspend()
        try:
            judging = pool.submit(Api(url).judge, "exp")
            for _ in range(20):
                server.add("exp", b'{"event":"note"}\n')
                assert server.gate("exp") == 412
            assert not judging.done()
        finally:
            for worker in workers:
                worker.resume()
        assert judging.result()["promotable"]


def test_a_killed_worker_is_replaced(tmp_path):
    with serve_process(folder=tmp_path) as (process, url):
        Api(url).add("exp", Run().to_bytes())
        Api(url).judge("exp")
        (worker,) = (child for child in psutil.Process(process.pid).children() if "spawn_main" in str(child.cmdline()))
        worker.kill()
        assert Api(url).judge("exp")["promotable"]


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
