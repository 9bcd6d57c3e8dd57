"""What the Recorder costs per sample, beside a bare orjson.dumps and one write a round. Neither side syncs.

python benchmarks/recorder.py
"""

import random
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path
from unittest import mock

import orjson

from rl_gate_tape import Recorder

ROUNDS, GROUPS, SIZE, TURNS = 200, 64, 8, 21


def bare(path, groups):
    with path.open("ab", buffering=0) as file:
        for step in range(ROUNDS):
            # One growing buffer: a list of orjson's results costs three times as much, in page faults.
            batch = bytearray()
            for group, (task, rewards, successes) in enumerate(groups):
                for index in range(SIZE):
                    event = {
                        "event": "rl_sample_outcome",
                        "policy_version": step,
                        "group_index": group,
                        "index": index,
                        "task_id": task,
                        "reward": rewards[index],
                        "success": successes[index],
                    }
                    batch += orjson.dumps(event, option=orjson.OPT_APPEND_NEWLINE)
            file.write(batch)


def by_group(path, groups):
    with Recorder(path, group_size=SIZE) as tape:
        for step in range(ROUNDS):
            with tape.round(step) as current:
                for task, rewards, successes in groups:
                    current.add_group(rewards, successes=successes, task_id=task)


def by_sample(path, groups):
    with Recorder(path, group_size=SIZE) as tape:
        for step in range(ROUNDS):
            with tape.round(step) as current:
                for group, (task, rewards, successes) in enumerate(groups):
                    for index in range(SIZE):
                        current.add_sample(rewards[index], group_index=group, success=successes[index], task_id=task)


def compare_writers(writers, samples):
    """Each writer takes a path. They take turns, and the first is the one that the others are measured by."""
    seconds = {name: [] for name in writers}
    with tempfile.TemporaryDirectory() as scratch, mock.patch("os.fsync"):
        path = Path(scratch, "run.jsonl")
        for _ in range(TURNS):
            for name, write in writers.items():
                started = time.process_time()
                write(path)
                seconds[name].append(time.process_time() - started)
                path.unlink()
    medians = {name: statistics.median(each) for name, each in seconds.items()}
    print("| Writer | CPU µs a sample | Ratio |\n|---|---|---|")
    for name, median in medians.items():
        print(f"| {name} | {1e6 * median / samples:.2f} | {median / next(iter(medians.values())):.1f} |")


def main():
    draw = random.Random(0)
    scores = [[draw.random() for _ in range(SIZE)] for _ in range(GROUPS)]
    groups = [(f"task-{n}", rewards, [reward > 0.5 for reward in rewards]) for n, rewards in enumerate(scores)]
    writers = {"orjson.dumps and write": bare, "Recorder, add_group": by_group, "Recorder, add_sample": by_sample}
    compare_writers({name: partial(write, groups=groups) for name, write in writers.items()}, ROUNDS * GROUPS * SIZE)


if __name__ == "__main__":
    main()
