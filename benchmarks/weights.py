"""Every command that reads a model's weights, beside `openssl sha256` of the same files with one process a core.

The model is bfloat16 in 8 shards, and its files are in the page cache. Needs openssl, xargs and psutil, and 1.5 times
the model's size on disk. It exits 1 if a goal is missed.

python benchmarks/weights.py [--gigabytes 8] [--turns 3]
"""

import argparse
import json
import shutil
import statistics
import struct
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from functools import partial
from pathlib import Path

import numpy as np

from judge import Cost, measure
from rl_gate_tape import Recorder
from rl_gate_tape.progress import cores
from rl_gate_tape.weights.tensor_hashes import round_to

SHARDS, SHAPE, BLOCK = 8, (4096, 2048), 1 << 19
RESULTS = """
import pathlib, sys
pathlib.Path(sys.argv[2], "results.jsonl").write_text('{"benchmark": "b", "task": "t", "score": 1}\\n')
"""


def write_model(folder, layers, dtype):
    """From one small block of random values: a command's peak memory is never below that of this process."""
    values = round_to("bfloat16", np.random.default_rng(0).normal(0, 0.02, BLOCK).astype("f4"))
    stored = {"F32": values, "F16": values.astype("f2"), "BF16": values.view("u2")[1::2].copy()}[dtype]
    blocks = SHAPE[0] * SHAPE[1] // BLOCK
    size = blocks * stored.nbytes
    Path(folder).mkdir()
    for shard, numbers in enumerate(np.array_split(range(layers), SHARDS), 1):
        places = [[at * size, (at + 1) * size] for at in range(len(numbers))]
        listed = {
            f"layers.{number}.weight": {"dtype": dtype, "shape": SHAPE, "data_offsets": place}
            for number, place in zip(numbers, places, strict=True)
        }
        header = json.dumps(listed).encode()
        header += b" " * (-len(header) % 8)
        with Path(folder, f"model-{shard:05}-of-{SHARDS:05}.safetensors").open("wb") as file:
            file.write(struct.pack("<Q", len(header)) + header)
            for number in numbers:
                file.writelines(np.roll(stored, number + block) for block in range(blocks))


def record(folder):
    """Returns the cost of `Recorder.checkpoint` alone, as a trainer has started up long before."""
    Path(f"{folder}.jsonl").unlink(missing_ok=True)
    with Recorder(f"{folder}.jsonl") as tape:
        for step in range(4):
            tape.publish(step, f"h{step}")
            with tape.round(step) as current:
                current.add_group([0.0, 1.0], successes=[False, True])
        tape.publish(4, "h4")
        wall, cpu = time.perf_counter(), time.process_time()
        tape.checkpoint(folder)
        return Cost(time.perf_counter() - wall, time.process_time() - cpu, 0)


def openssl(*folders):
    return measure(["sh", "-c", f"find {' '.join(folders)} -type f | xargs -n 1 -P {cores()} openssl sha256"])


def command(*words):
    return [sys.executable, "-m", "rl_gate", *words]


def evaluate():
    """It hashes the model before the harness and after it, so this is the cost of one of the two."""
    with tempfile.TemporaryDirectory() as out:
        harness = (sys.executable, "-c", RESULTS, "{checkpoint}", "{out}")
        cost = measure(command("evaluate", "model", "--out", out, "--", *harness))
    return Cost(cost.wall / 2, cost.cpu / 2, cost.megabytes)


def export_of(source, export):
    Path("exports.jsonl").unlink(missing_ok=True)
    flags = ("--checkpoint", source, "--export", export, "--to", "exports.jsonl")
    return measure(command("export-of", f"{source}.jsonl", *flags))


def report(peer, rows, turns):
    """`rows` have a way to measure, and the most that its wall time may be of the peer's and its memory in MB."""
    runs = [peer, *(run for run, *_ in rows.values())]
    taken = zip(*([run() for run in runs] for _ in range(turns)), strict=True)
    first, *costs = (Cost(*map(statistics.median, zip(*own, strict=True))) for own in taken)
    missed = []
    for (name, (_, goal, megabytes)), cost in zip(rows.items(), costs, strict=True):
        memory = f"{cost.megabytes:,.0f}" if megabytes else ""
        print(f"| {name} | {cost.wall:.1f} | {cost.wall / first.wall:.2f} | {goal} | {memory} |", flush=True)
        if cost.wall > goal * first.wall or (megabytes and cost.megabytes > megabytes):
            missed.append(name)
    return missed


def main(gigabytes, turns):
    layers = max(round(gigabytes * 1e9 / (2 * SHAPE[0] * SHAPE[1] * SHARDS)), 1) * SHARDS
    size = layers * 2 * SHAPE[0] * SHAPE[1] / 1e9
    write_model("model", layers, "BF16")
    record("model")
    judge = ("judge", "model.jsonl", "--checkpoint", "model")
    for words in (("keygen", "key"), (*judge, "--sign", "key", "--attestation", "pass.json")):
        subprocess.run(command(*words), check=True, stdout=subprocess.DEVNULL)
    verify = ("verify", "model", "--attestation", "pass.json", "--key", "key.pub")
    rows = {
        "`judge --checkpoint`": (lambda: measure(command(*judge)), 1.3, 300),
        "`verify`": (lambda: measure(command(*verify)), 1.3, 300),
        "`evaluate`, each of its two hashings": (evaluate, 1.3, 300),
        "`Recorder.checkpoint`": (lambda: record("model"), 1.1, None),
    }
    print(f"| {size:.1f} GB of bfloat16 | Wall s | Ratio | Goal | Peak MB |\n{'|---' * 5}|")
    missed = report(lambda: openssl("model"), rows, turns)
    shutil.rmtree("model")
    # Half as many layers, so that both folders still fit in the page cache.
    for source, export in (("F32", "BF16"), ("BF16", "F16")):
        for dtype in (source, export):
            write_model(dtype, max(layers // 2, SHARDS), dtype)
        record(source)
        rows = {f"`export-of`, {source} to {export}": (partial(export_of, source, export), 2, 500)}
        missed += report(partial(openssl, source, export), rows, turns)
        for dtype in (source, export):
            shutil.rmtree(dtype)
    return missed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=8)
    parser.add_argument("--turns", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        slow = main(options.gigabytes, options.turns)
    sys.exit(f"Over its goal: {', '.join(slow)}" if slow else 0)
