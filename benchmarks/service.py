"""The service beside a bare FastAPI endpoint, and while it judges a large run.

    python benchmarks/service.py

Both servers are single processes on loopback, with the same uvicorn settings, SQLAlchemy Core and synced SQLite.
The bare one does one insert, in a thread, or one read, in place, as rl-gate does. rl-gate also checks a token, and
validates, keys and orders each batch.
The two take turns, so that noise falls on both alike, and each figure is the median of the turns.
Memory is the server's peak resident size, which is read from Linux's /proc.
"""

import asyncio
import gzip
import json
import random
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from statistics import median, quantiles

from fastapi import FastAPI, Request, Response
from sqlalchemy import Column, Integer, LargeBinary, MetaData, Table, Text, bindparam, insert, select
from starlette.concurrency import run_in_threadpool

import rl_gate
from rl_gate.service import app
from rl_gate.service.routes import bodies
from rl_gate.service.store.database import Database
from rl_gate.service.store.tokens import SCOPES, Tokens

CONNECTIONS, TURNS = 8, 11
EVENTS, APPENDS_A_TURN, READS_A_TURN = 1000, 80, 400
LARGE_ROUNDS = 1000
GZIP_APPENDS = 10

keys = count()


def serve_bare(path: str) -> None:
    database, bare = Database(path), FastAPI()
    columns = Column("id", Integer, primary_key=True), Column("run", Text, index=True), Column("data", LargeBinary)
    rows = Table("rows", MetaData(), *columns)
    rows.create(database.engine)
    inserting, reading = insert(rows), select(rows.c.data).where(rows.c.run == bindparam("run"))

    def store(run: str, data: bytes) -> None:
        with database.writing() as connection:
            connection.execute(inserting, {"run": run, "data": data})

    @bare.post("/v1/runs/{run}/events")
    async def append(run: str, request: Request) -> Response:
        await run_in_threadpool(store, run, await request.body())
        return Response(b"{}", media_type="application/json")

    @bare.get("/v1/runs/{run}/verdict")
    async def read(run: str) -> Response:
        return Response(database.rows(reading, run=run)[0].data, media_type="application/json")

    listener = app.listen("127.0.0.1", 0)
    print(f"serving :{listener.getsockname()[1]}", file=sys.stderr, flush=True)
    app.run(bare, listener)


class Server:
    """A minimal HTTP client, because a full one would cost more than the servers do."""

    def __init__(self, port: int, token: str, pid: int) -> None:
        self.port, self.token, self._pid = port, token, pid

    async def connect(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        return await asyncio.open_connection("127.0.0.1", self.port)

    async def ask(self, connection: tuple, path: str, body: bytes | None = None) -> bytes:
        reader, writer = connection
        head = f"{'GET' if body is None else 'POST'} {path} HTTP/1.1\r\nHost: localhost\r\n"
        head += f"Authorization: Bearer {self.token}\r\n"
        if body is not None:
            head += "Content-Encoding: gzip\r\n" * body.startswith(b"\x1f\x8b")
            head += f"Idempotency-Key: {next(keys)}\r\nContent-Length: {len(body)}\r\n"
        writer.write(head.encode() + b"\r\n" + (body or b""))
        answer = await reader.readuntil(b"\r\n\r\n")
        content = await reader.readexactly(int(answer.partition(b"content-length: ")[2].partition(b"\r")[0]))
        if not answer.startswith(b"HTTP/1.1 20"):
            raise SystemExit(f"{path}: {content!r}")
        return content

    async def once(self, path: str, body: bytes | None = None) -> bytes:
        connection = await self.connect()
        try:
            return await self.ask(connection, path, body)
        finally:
            connection[1].close()

    async def rate(self, requests: int, path: str, body: bytes | None) -> float:
        async def client(number: int) -> None:
            connection = await self.connect()
            for _ in range(requests // CONNECTIONS):
                await self.ask(connection, path.format(number), body)
            connection[1].close()

        began = time.perf_counter()
        await asyncio.gather(*map(client, range(CONNECTIONS)))
        return requests / (time.perf_counter() - began)

    async def latencies(self, batch: bytes, goes_on: Callable[[], bool]) -> tuple[float, float]:
        """The 95th percentiles of an append and of a read, in milliseconds."""
        connection, appends, reads = await self.connect(), [], []
        while goes_on() or len(reads) < 2:
            for times, path, body in ((appends, "live/events", batch), (reads, "small/verdict", None)):
                began = time.perf_counter()
                await self.ask(connection, f"/v1/runs/{path}", body)
                times.append(1000 * (time.perf_counter() - began))
            await asyncio.sleep(0.005)
        connection[1].close()
        return quantiles(appends, n=20, method="inclusive")[-1], quantiles(reads, n=20, method="inclusive")[-1]

    async def judge(self, run: str) -> tuple[float, int]:
        """The seconds that it took, and the bytes that it scanned."""
        before, began = await self._scanned(), time.perf_counter()
        await self.once(f"/v1/runs/{run}/verdicts", b"")
        return time.perf_counter() - began, await self._scanned() - before

    def peak_megabytes(self) -> float:
        return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{self._pid}/status").read_text())[1]) / 1000

    async def _scanned(self) -> int:
        metrics = await self.once("/metrics")
        return round(float(metrics.partition(b"\nrl_gate_scanned_bytes_total ")[2].partition(b"\n")[0]))


@contextmanager
def started(*arguments: str, token: str) -> Iterator[Server]:
    with subprocess.Popen([sys.executable, *arguments], stderr=subprocess.PIPE, text=True) as process:
        try:
            yield Server(int(process.stderr.readline().rpartition(":")[2]), token, process.pid)
        finally:
            process.terminate()


def first_round() -> bytes:
    draw = random.Random(0)
    samples = (
        {"event": "rl_sample_outcome", "policy_version": 0, "group_index": number // 8, "index": number % 8}
        | {"task_id": f"task-{number // 8}", "reward": (reward := draw.random()), "success": reward > 0.5}
        for number in range(EVENTS)
    )
    return "".join(json.dumps(sample, separators=(",", ":")) + "\n" for sample in samples).encode()


def show(label: str, one: float, other: float, digits: int = 0) -> None:
    print(f"| {label} | {one:,.{digits}f} | {other:,.{digits}f} | {one / other:.2f} |", flush=True)


def heading(one: str, other: str) -> None:
    print(f"\n| | {one} | {other} | Ratio |\n{'|---' * 4}|")


async def measure(gate: Server, bare: Server) -> None:
    batch = first_round()

    async def append_rounds(run: str, versions: range) -> None:
        for version in versions:
            await gate.once(f"/v1/runs/{run}/events", batch.replace(b'version":0', b'version":%d' % version))

    await append_rounds("small", range(20))
    await gate.judge("small")
    await bare.once("/v1/runs/small/events", await gate.once("/v1/runs/small/verdict"))
    heading("rl-gate", "Bare")
    for label, scale, requests, path, body in (
        (f"Events a second, in batches of {EVENTS:,}", EVENTS, APPENDS_A_TURN, "/v1/runs/run-{}/events", batch),
        ("Verdicts read a second", 1, READS_A_TURN, "/v1/runs/small/verdict", None),
    ):
        turns = [[await server.rate(requests, path, body) for server in (gate, bare)] for _ in range(TURNS)]
        show(label, *(scale * median(rates) for rates in zip(*turns, strict=True)))

    await append_rounds("large", range(1))
    await gate.judge("large")  # Starts the worker, which is not what is measured.
    await append_rounds("large", range(1, LARGE_ROUNDS))
    judging = asyncio.create_task(gate.judge("large"))
    busy = await gate.latencies(batch, lambda: not judging.done())
    first_seconds, first_bytes = await judging
    idle_until = time.monotonic() + first_seconds
    idle = await gate.latencies(batch, lambda: time.monotonic() < idle_until)
    heading("judging", "idle")
    show("append, 95th percentile, ms", busy[0], idle[0], 1)
    show("read, 95th percentile, ms", busy[1], idle[1], 1)

    await append_rounds("large", range(LARGE_ROUNDS, LARGE_ROUNDS + 1))
    next_seconds, next_bytes = await gate.judge("large")
    heading("next verdict", "first")
    show(f"{LARGE_ROUNDS * EVENTS:,} samples, seconds", next_seconds, first_seconds, 2)
    show("bytes scanned", next_bytes, first_bytes)


async def measure_gzip(gate: Server, folder: Path) -> None:
    """Bodies at the size limit, which gzip makes hundreds of times smaller."""
    batch = first_round()
    line = batch[: batch.index(b"\n") + 1]
    packed, before = gzip.compress(line * (bodies.MAX_BATCH_BYTES // len(line))), gate.peak_megabytes()
    await gate.once("/v1/runs/packed/events", packed)
    one = gate.peak_megabytes() - before
    await asyncio.gather(*(gate.once("/v1/runs/packed/events", packed) for _ in range(GZIP_APPENDS)))
    heading(f"{GZIP_APPENDS} at once", "one")
    show("gzip appends, MB of added memory", gate.peak_megabytes() - before, one)

    rounds = range(bodies.MAX_BATCH_BYTES // len(batch) * 49 // 50)
    samples = b"".join(batch.replace(b'version":0', b'version":%d' % version) for version in rounds)
    appends, verdicts = [], []
    for content in (batch.ljust(len(samples), b"\n"), samples):
        (tape := folder / "run.jsonl.gz").write_bytes(packed := gzip.compress(content, 1))
        began = time.perf_counter()
        await gate.once("/v1/runs/packed/events", packed)
        appends.append(time.perf_counter() - began)
        began = time.process_time()
        rl_gate.judge(tape, jobs=1)
        verdicts.append(time.process_time() - began)
    heading("blank lines", "samples")
    show(f"append {len(samples) >> 20} MiB as gzip, seconds", *appends, 2)
    show("judge them, CPU seconds", *verdicts, 2)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        database = Database(str(Path(folder, "gate.db")))
        database.migrate()
        token = Tokens(database).create("benchmark", SCOPES)
        serve = ("-m", "rl_gate", "serve", "--port", "0", "--database", database.name)
        with (
            started(*serve, token=token) as gate,
            started(__file__, "--bare", str(Path(folder, "bare.db")), token=token) as bare,
        ):
            asyncio.run(measure(gate, bare))
        with started(*serve, token=token) as fresh:
            asyncio.run(measure_gzip(fresh, Path(folder)))


if __name__ == "__main__":
    serve_bare(sys.argv[2]) if sys.argv[1:2] == ["--bare"] else main()
