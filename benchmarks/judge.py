"""The whole `rl-gate judge` process: beside its peers, as tapes grow, and on hostile tapes. Needs duckdb and psutil.

python benchmarks/judge.py [start] [peers] [growth] [domains] [script] [hostile]
"""

import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

TURNS = 3
GROUPS, SIZE = 64, 8

# The least that a command on the judge's libraries can do, with the judge's own settings and its quick exit.
LIBRARIES = """
import gc, os
os.environ.update(OPENBLAS_NUM_THREADS="1", PYDANTIC_DISABLE_PLUGINS="__all__")
gc.disable()
import blake3, msgspec, numpy, orjson, pydantic, typer
def command(flag: bool = False):
    pydantic.create_model("Empty")
    {}
    os._exit(0)
typer.run(command)
"""
# The peers only check types, group and average.
SCRIPT = """
import json, sys
events = list(map(json.loads, open(sys.argv[1])))
by_group = {}
for event in events:
    if event["event"] == "rl_sample_outcome":
        if type(event["reward"]) not in (int, float) or type(event["success"]) is not bool:
            sys.exit("a value has the wrong type")
        by_group.setdefault((event["policy_version"], event["group_index"]), []).append(event["reward"])
means = {key: sum(rewards) / len(rewards) for key, rewards in by_group.items()}
print(sum(abs(reward - means[key]) for key, rewards in by_group.items() for reward in rewards))
"""
# Reads, hashes and parses on all cores, with the judge's libraries. It keeps nothing, and checks nothing.
FLOOR = """
import blake3, multiprocessing, os, sys, msgspec, numpy, pydantic
names = "event island_id policy_version group_index index task_id reward success prompt completion reference".split()
decoder = msgspec.json.Decoder(msgspec.defstruct("Line", [(name, object, None) for name in names], gc=False))
file, step = os.open(sys.argv[1], os.O_RDONLY), 1 << 20
def scan(start):
    for at in range(start, start + 16 * step, step):
        data = os.pread(file, step, at)
        blake3.blake3(data).digest()
        decoder.decode_lines(memoryview(data)[data.find(b"\\n") + 1 : data.rfind(b"\\n") + 1])
with multiprocessing.get_context("fork").Pool() as pool:
    pool.map(scan, range(0, os.fstat(file).st_size, 16 * step), 1)
"""
DUCKDB = """
import duckdb, sys
query = '''
select count(*), count(distinct task), sum(wins), min(seen),
  sum(list_sum(list_transform(rewards, lambda r: abs(r - mean))))
from (
  select first(task_id) task, count("index") seen, list(score) rewards, avg(score) mean, count_if(won) wins
  from (
    select *,
      if(json_type(reward) in ('DOUBLE', 'BIGINT', 'UBIGINT'), reward::double, error('reward')) score,
      if(json_type(success) = 'BOOLEAN', success::boolean, error('success')) won
    from read_ndjson($1, columns={event: 'text', policy_version: 'int', group_index: 'int', "index": 'int',
                                  task_id: 'text', reward: 'json', success: 'json'})
    where event = 'rl_sample_outcome')
  group by policy_version, group_index)'''
print(duckdb.connect(config={"autoinstall_known_extensions": False}).execute(query, [sys.argv[1]]).fetchone())
"""


class Cost(NamedTuple):
    wall: float
    cpu: float
    megabytes: float


def write_tape(path, samples, *, extra="", spoil=lambda line: line, checkpoints=0, domains=0):
    """Rounds of 64 groups of 8, a publication each, and a heartbeat for every 20 samples."""
    draw, rounds = random.Random(0), samples // (GROUPS * SIZE)
    with path.open("w") as tape:
        for version in range(rounds + 1):
            lines = [f'{{"event":"rl_publication","policy_version":{version},"weights_hash":"{version:064x}"}}\n']
            for number in range(GROUPS * SIZE if version < rounds else 0):
                group, index = divmod(number, SIZE)
                success = draw.random() < 0.25 + 0.5 * version / rounds
                reward = 1.0 if success else draw.randrange(300) / 1000
                task = (version * GROUPS + group) % 8000
                domain = f'"domain":"set-{task % domains}",' if domains else ""
                line = (
                    f'{{"event":"rl_sample_outcome","island_id":0,"time_unix":{1.8e9 + version + number / 1e3:.3f},'
                    f'"policy_version":{version},"group_index":{group},"index":{index},'
                    f'"task_id":"task-{task}",{domain}{extra}'
                    f'"reward":{reward},"success":{str(success).lower()}}}'
                )
                lines.append(spoil(line) + "\n")
                if number % 20 == 0:
                    lines.append('{"event":"heartbeat","island_id":0,"phase":"sampling","load":[0.5,0.75,null]}\n')
            if checkpoints and version and version % (rounds // checkpoints) == 0:
                lines.append(f'{{"event":"rl_checkpoint","policy_version":{version},"files":{{"a.pt":"{version}"}}}}\n')
            tape.writelines(lines)
    return path


def measure(command, exit_code=0, *, memory=True):
    """Memory is the peak, sampled every 50 ms, of the proportional set sizes of all the command's processes."""
    started, peak, done = time.perf_counter(), 0, threading.Event()
    # An installed package has its bytecode.
    process = psutil.Popen(command, stdout=subprocess.DEVNULL, env=os.environ | {"PYTHONDONTWRITEBYTECODE": ""})

    def sample_memory():
        nonlocal peak
        while memory and not done.wait(0.05):
            with suppress(psutil.Error):
                peak = max(peak, sum(each.memory_full_info().pss for each in [process, *process.children(True)]))

    sampler = threading.Thread(target=sample_memory)
    sampler.start()
    _, status, usage = os.wait4(process.pid, 0)
    wall = time.perf_counter() - started
    done.set()
    sampler.join()
    if os.waitstatus_to_exitcode(status) != exit_code:
        sys.exit(f"{command} exited {os.waitstatus_to_exitcode(status)}, not {exit_code}")
    return Cost(wall, usage.ru_utime + usage.ru_stime, max(peak, usage.ru_maxrss * 1024) / 1e6)


def rl_gate(*words, exit_code=0):
    return [sys.executable, "-m", "rl_gate", *map(str, words)], exit_code


def judge(path, *flags, exit_code=0):
    return rl_gate("judge", "--tape-events", path, "--json", *flags, exit_code=exit_code)


def python(code, *arguments):
    return [sys.executable, "-c", code, *map(str, arguments)], 0


def medians(commands, turns=TURNS):
    """The commands take turns. The first turn samples their memory, which takes time, and so it is not timed."""
    peaks = {name: measure(*command).megabytes for name, command in commands.items()}
    timed = [{name: measure(*command, memory=False) for name, command in commands.items()} for _ in range(turns)]
    costs = {name: Cost(*map(statistics.median, zip(*(turn[name] for turn in timed), strict=True))) for name in peaks}
    return {name: cost._replace(megabytes=peaks[name]) for name, cost in costs.items()}


def report(title, commands, turns=TURNS):
    """Each ratio is to the first command."""
    costs = medians(commands, turns)
    first = next(iter(costs.values()))
    print(f"\n| {title} | Wall s | Ratio | CPU ratio | Peak MB |\n{'|---' * 5}|")
    for name, cost in costs.items():
        ratios = f"{cost.wall / first.wall:.2f} | {cost.cpu / first.cpu:.2f}"
        print(
            f"| {name} | {cost.wall:.{2 if first.wall > 0.2 else 3}f} | {ratios} | {cost.megabytes:,.0f} |", flush=True
        )


def start(folder):
    commands = {
        '`python -c "import numpy, pydantic"`': python("import numpy, pydantic"),
        "An empty command on the judge's libraries": python(LIBRARIES.format("")),
        "The same, importing the judge": python(LIBRARIES.format("import rl_gate.cli.app, rl_gate.api")),
        "`rl-gate judge` on 2,048 samples": judge(write_tape(folder / "tiny.jsonl", 4 * GROUPS * SIZE)),
    }
    report("Start-up", commands, turns=21)


def beside_duckdb(tape):
    return {"DuckDB": python(DUCKDB, tape), "Only parsing and hashing": python(FLOOR, tape), "rl-gate": judge(tape)}


def peers(folder):
    tape = write_tape(folder / "run.jsonl", 2_000_000)
    report("2 million samples", beside_duckdb(tape) | {"With `--jobs 1`": judge(tape, "--jobs", "1")}, turns=7)


def script(folder):
    tape = write_tape(folder / "run.jsonl", 2_000_000)
    report("2 million samples", {"rl-gate": judge(tape), "A plain Python script": python(SCRIPT, tape)})


def growth(folder):
    draw = random.Random(0)

    def with_parts(path, count):
        pool = [json.dumps({f"part-{n}": draw.randrange(100) / 100 for n in range(count)}) for _ in range(997)]
        return judge(write_tape(path, 400_000, spoil=lambda line: f'{line[:-1]},"parts":{draw.choice(pool)}}}'))

    def listing(path, count, rounds, domains=0):
        tape = write_tape(path, rounds * GROUPS * SIZE, checkpoints=count, domains=domains)
        return rl_gate("checkpoints", tape, "--json")

    print(f"\n| Ten times the | From | Wall s | Ten times, s | Ratio | Peak MB |\n{'|---' * 6}|")
    for title, usual, command in (
        ("Samples", 1_000_000, lambda path, count: judge(write_tape(path, count))),
        ("Restarts", 2_000, lambda path, count: judge(write_restarts(path, count))),
        ("Reward parts, in 400,000 samples", 10, with_parts),
        ("Checkpoints, in 1,000 rounds", 100, lambda path, count: listing(path, count, 1000)),
        ("Checkpoints, with 20 domains", 10, lambda path, count: listing(path, count, 400, domains=20)),
        ("Checkpoints and rounds", 40, lambda path, count: listing(path, count, 5 * count)),
    ):
        commands = {times: command(folder / f"{times}.jsonl", times * usual) for times in (1, 10)}
        small, large = medians(commands).values()
        figures = f"{small.wall:.2f} | {large.wall:.2f} | {large.wall / small.wall:.1f} | {large.megabytes:,.0f}"
        print(f"| {title} | {usual:,} | {figures} |", flush=True)


def domains(folder):
    tapes = {count: write_tape(folder / f"{count}.jsonl", 2_000_000, domains=count) for count in (0, 50, 500)}
    report("Domains in 2 million samples", {str(count or "None"): judge(tape) for count, tape in tapes.items()})


def write_restarts(path, restarts):
    """Each attempt trains six rounds of 2 groups of 4 and saves, and the next one redoes its last round."""
    draw = random.Random(0)
    with path.open("w") as tape:
        for first in range(0, 5 * restarts + 1, 5):
            events = [{"event": "rl_run_start", "run_id": "exp", "resumed_from": first}]
            for version in range(first, first + 6):
                events.append({"event": "rl_publication", "policy_version": version, "weights_hash": f"{version:x}"})
                for number in range(8):
                    keys = {"policy_version": version, "group_index": number // 4, "index": number % 4}
                    success = draw.random() < 0.5
                    events.append({"event": "rl_sample_outcome", **keys, "reward": float(success), "success": success})
                events.append({"event": "rl_round_end", "round": version, "samples": 8})
            events.append({"event": "rl_checkpoint", "policy_version": first + 5, "files": {"w.pt": f"{first:064x}"}})
            tape.writelines(json.dumps(event) + "\n" for event in events)
        last = {"event": "rl_publication", "policy_version": first + 6, "weights_hash": "last"}
        tape.write(f'{json.dumps(last)}\n{{"event":"rl_run_end","status":"completed"}}\n')
    return path


def hostile(folder):
    def tape(name, **changes):
        return write_tape(folder / f"{name}.jsonl", 1_000_000, **changes)

    commands = {
        "clean": judge(tape("clean")),
        "a bare NaN in every line": judge(tape("nan", extra='"value":NaN,')),
        "every line garbled": judge(tape("garbled", spoil=lambda line: line[:-3] + "}"), exit_code=1),
        "every reward NaN": judge(tape("reward", spoil=lambda line: line[:-1] + ',"reward":NaN}'), exit_code=1),
        "every success a string": judge(tape("type", spoil=lambda line: line[:-1] + ',"success":"no"}'), exit_code=1),
    }
    report("1 million samples", commands)


if __name__ == "__main__":
    every = (start, peers, growth, domains, script, hostile)
    benchmarks = {each.__name__: each for each in every}
    for wanted in sys.argv[1:] or benchmarks:
        with tempfile.TemporaryDirectory() as scratch:
            benchmarks[wanted](Path(scratch))
