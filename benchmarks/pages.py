"""Samples, a zoomed chart and a comparison beside judging a run, and searching many runs beside listing a few.

    python benchmarks/pages.py [--samples 1000000] [--runs 10000]

The servers are `rl-gate serve` on loopback, with SQLite. Judging is the run's first verdict, by a worker that has
already started. Each page is asked for once before it is timed, and each figure for a page is the median of its turns.
The many runs and the few are on two servers, which take turns. Every run there has a verdict.
"""

import argparse
import asyncio
import random
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import orjson
from sqlalchemy import insert, select

from rl_gate.service.store import tables
from rl_gate.service.store.database import Database
from rl_gate.service.store.tokens import SCOPES, Tokens
from service import Server, heading, show, started

GROUPS, SIZE, TASKS, FEW_RUNS = 125, 8, 5000, 100
SAMPLE_TURNS, LIST_TURNS = 5, 41
WORDS = ["so", "the", "total", "is", "therefore", "apples", "we", "multiply", "by", "and", "then", "subtract"]


def rounds_of(count: int, seed: int = 0) -> Iterator[bytes]:
    """Answers of about 500 characters. The reward collapses in the last fifth, so that a finding has samples."""
    draw = random.Random(seed)
    prose = [" ".join(draw.choices(WORDS, k=90)) for _ in range(1000)]
    for version in range(count):
        chance, lines = 0.7 if version < 0.8 * count else 0.1, []
        for number in range(GROUPS * SIZE):
            task, success = (version * GROUPS + number // SIZE) % TASKS, draw.random() < chance
            sample = {"event": "rl_sample_outcome", "policy_version": version, "group_index": number // SIZE}
            sample |= {"index": number % SIZE, "task_id": f"task-{task}", "reward": float(success), "success": success}
            sample |= {"prompt": f"Solve problem {task}.", "completion": f"{draw.choice(prose)} {draw.random()}"}
            lines.append(orjson.dumps(sample, option=orjson.OPT_APPEND_NEWLINE))
        yield b"".join(lines)


@contextmanager
def serving(path: Path) -> Iterator[tuple[Server, Database]]:
    database = Database(str(path))
    database.migrate()
    token = Tokens(database).create("benchmark", SCOPES)
    with started("-m", "rl_gate", "serve", "--port", "0", "--database", database.name, token=token) as server:
        yield server, database


async def milliseconds(server: Server, path: str, expected: str) -> float:
    began = time.perf_counter()
    page = await server.once(path)
    elapsed = 1000 * (time.perf_counter() - began)
    if expected.encode() not in page:
        raise SystemExit(f"{path} does not show {expected}")
    return elapsed


async def measure_samples(server: Server, samples: int) -> None:
    count = samples // (GROUPS * SIZE)
    for version, batch in enumerate(rounds_of(count)):
        await server.once("/v1/runs/large/events", batch)
        if version == 0:
            await server.judge("large")  # Starts the worker, which is not what is measured.
    judging = 1000 * (await server.judge("large"))[0]
    print(f"{count * GROUPS * SIZE:,} samples with text. The target is a ratio of at most 0.1.")
    heading("page, ms", "judging, ms")
    for label, rounds in (("a chart zoomed to half", count // 2), ("a chart zoomed to 10 rounds", 10)):
        # Each turn asks for another stretch.
        paths = [f"/runs/large/chart?verdict_id=2&first={n}&last={n + rounds - 1}" for n in range(1 + SAMPLE_TURNS)]
        turns = [await milliseconds(server, path, f'"firsts":[{n},') for n, path in enumerate(paths)]
        show(label, median(turns[1:]), judging)
    for label, query, expected in (
        ("the latest groups", "", "Solve problem"),
        ("a page half-way through", f"?cursor={count * GROUPS // 2}", "Solve problem"),
        ("one round", f"?round={count // 2}", "Solve problem"),
        ("one task, early and late", "?task=task-7", "Solve problem 7."),
        ("behind a finding", "?check=no-collapse&verdict_id=2", "Solve problem"),
        ("a search for a common word", "?grep=apples", "<mark>"),
        ("a search that finds nothing", "?grep=pears", "No sample matches"),
    ):
        turns = [await milliseconds(server, f"/runs/large/samples{query}", expected) for _ in range(1 + SAMPLE_TURNS)]
        show(label, median(turns[1:]), judging)
    for batch in rounds_of(count, seed=1):
        await server.once("/v1/runs/rival/events", batch)
    turns = [await milliseconds(server, "/compare?a=rival&b=large", "Worse in B") for _ in range(1 + SAMPLE_TURNS)]
    show("a comparison of two such runs", median(turns[1:]), judging)
    show("its first view (no target)", turns[0], judging)
    paths = [f"/compare/chart?a=rival&b=large&first={n}&last={n + count // 2}" for n in range(1 + SAMPLE_TURNS)]
    turns = [await milliseconds(server, path, f'"firsts":[{n},') for n, path in enumerate(paths)]
    show("its charts zoomed to half", median(turns[1:]), judging)


async def add_runs(server: Server, database: Database, count: int) -> None:
    """One is judged, and the others are copies of its rows: a list reads no tape that a verdict covers."""
    await server.once("/v1/runs/exp-00000/events", next(rounds_of(1)))
    await server.judge("exp-00000")
    names = [f"exp-{number:05}" for number in range(1, count)]
    for table, column in ((tables.runs, "name"), (tables.verdicts, "run")):
        row = {key: value for key, value in database.rows(select(table))[0]._asdict().items() if key != "id"}
        with database.writing() as connection:
            connection.execute(insert(table), [row | {column: name} for name in names])


async def measure_search(many: Server, few: Server, runs: int) -> None:
    print(f"\nSearching {runs:,} runs, and listing {FEW_RUNS}. The target is a ratio of at most 3.")
    heading("search, ms", "list, ms")
    for route in ("/", "/v1/runs"):
        for label, query, expected in (
            ("one match", "q=00042", "exp-00042"),
            ("the oldest 100 match", "q=exp-000", "exp-00042"),
            ("all match", "q=exp", f"exp-{runs - 1:05}"),
            ("all, and promotable", "q=exp&promotable=false", f"exp-{runs - 1:05}"),
        ):
            turns = [
                (await milliseconds(many, f"{route}?{query}", expected), await milliseconds(few, route, "exp-00042"))
                for _ in range(1 + LIST_TURNS)
            ]
            show(f"{route:10}{label}", *map(median, zip(*turns[1:], strict=True)), 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--samples", type=int, default=1_000_000, help="at least 20,000")
    parser.add_argument("--runs", type=int, default=10_000, help=f"at least {FEW_RUNS}")
    sizes = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        with serving(Path(folder, "samples.db")) as (server, _):
            asyncio.run(measure_samples(server, sizes.samples))
        with serving(Path(folder, "many.db")) as many, serving(Path(folder, "few.db")) as few:
            asyncio.run(add_runs(*many, sizes.runs))
            asyncio.run(add_runs(*few, FEW_RUNS))
            asyncio.run(measure_search(many[0], few[0], sizes.runs))


if __name__ == "__main__":
    main()
