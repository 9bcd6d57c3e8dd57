"""The whole `rl-gate judge` process on a TensorBoard file: beside TensorBoard's loader, and at ten times the size.

Needs tensorboard and psutil. It exits 1 if the judge is slower than the loader, or grows faster than the file.

python benchmarks/logs.py
"""

import random
import struct
import sys
import tempfile
from pathlib import Path

import google_crc32c
from tensorboard.compat.proto.event_pb2 import Event

from judge import measure

STEPS, KEYS, GROWTH = 20_000, 50, 10
NOISE = 1.25  # A ratio of two timings can be this far off on a shared machine.

# The fastest of TensorBoard's loaders. It only goes through the events.
LOADER = """
import sys
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
if sum(1 for _ in LegacyEventFileLoader(sys.argv[1]).Load()) != int(sys.argv[2]):
    sys.exit("the loader stopped early")
"""
# The judge knows these keys of TRL's. The rest are timings, which it verifies and passes over.
LEVELS = {
    "train/reward": 0.3,
    "train/rewards/correct/mean": 0.3,
    "train/rewards/format/mean": 0.8,
    "train/frac_reward_zero_std": 0.2,
    "train/completions/mean_length": 300,
    "train/completions/clipped_ratio": 0.02,
    "train/entropy": 0.8,
    "train/kl": 0.01,
    "train/grad_norm": 0.5,
    "train/learning_rate": 1e-6,
    "train/loss": 0.05,
}


def framed(event):
    """TensorBoard's own writer computes checksums in Python, and would take most of the benchmark's time."""
    data = event.SerializeToString()
    length = struct.pack("<Q", len(data))
    checksums = map(google_crc32c.value, (length, data))
    first, second = (struct.pack("<I", ((each >> 15 | each << 17) + 0xA282EAD8) % 2**32) for each in checksums)
    return length + first + data + second


def write_events(folder, steps):
    """One event for each value, as SummaryWriter writes them."""
    levels = LEVELS | {f"timing/part_{number}": 1.0 for number in range(KEYS - len(LEVELS))}
    path, draw = folder / f"events.out.tfevents.1700000000.host.{steps}", random.Random(0)
    with path.open("wb") as file:
        file.write(framed(Event(wall_time=1.7e9, file_version="brain.Event:2")))
        for step in range(1, steps + 1):
            event = Event(step=step, wall_time=1.7e9 + step)
            value = event.summary.value.add()
            for value.tag, level in levels.items():
                gain = 0.4 * step / steps if level == 0.3 else 0
                value.simple_value = level * draw.uniform(0.9, 1.1) + gain
                file.write(framed(event))
    return str(path)


def judge(path):
    return measure([sys.executable, "-m", "rl_gate", "judge", path, "--accept-metrics", "--json"])


def main(folder):
    small, large = write_events(folder, STEPS), write_events(folder, STEPS * GROWTH)
    loader = measure([sys.executable, "-c", LOADER, small, str(STEPS * KEYS + 1)])
    judged, grown = judge(small), judge(large)
    print(f"| {KEYS} keys | Steps | Wall s | Ratio | CPU s | Ratio | Peak MB | Ratio |\n{'|---' * 8}|")
    for name, steps, cost in (
        ("rl-gate judge", STEPS, judged),
        ("TensorBoard's loader", STEPS, loader),
        ("rl-gate judge", STEPS * GROWTH, grown),
    ):
        figures = " | ".join(f"{own:,.1f} | {own / first:.2f}" for own, first in zip(cost, judged, strict=True))
        print(f"| {name} | {steps:,} | {figures} |")
    if judged.wall >= loader.wall:
        sys.exit("The judge is slower than TensorBoard's loader.")
    if max(grown.cpu / judged.cpu, grown.megabytes / judged.megabytes) > GROWTH * NOISE:
        sys.exit("The judge's time or memory grows faster than the file.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
