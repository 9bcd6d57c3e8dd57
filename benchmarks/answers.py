"""Runs with text: how often an audit is wrong, and what text costs the judge and the Recorder. Needs duckdb and psutil.

python benchmarks/answers.py [audits] [judge] [recorder] [--honest FILE.jsonl]

`--honest` takes JSON Lines, gzipped or not, in which each string under a key "solution" is an honest answer, as in
example_model_solutions.jsonl of openai/grade-school-math.
"""

import argparse
import gzip
import hashlib
import json
import math
import random
import tempfile
from dataclasses import replace
from pathlib import Path
from unittest import mock

import orjson

from judge import beside_duckdb, report, write_tape
from recorder import compare_writers
from rl_gate.audit.audit_file import header_of, questions_of
from rl_gate.checks.catalog import CHECKS
from rl_gate.evidence.audit import DEFAULT_SAMPLES, Audit
from rl_gate.evidence.candidate import Candidate
from rl_gate.evidence.run import Evidence
from rl_gate.ingest.building import build_evidence
from rl_gate.ingest.sources import GrowingTape
from rl_gate.judging.run_checks import run_check
from rl_gate.policy.policy import Policy
from rl_gate_tape import Recorder

RUNS, SIZE = 1000, 8
WORDS = ["so", "the", "total", "is", "therefore", "apples", "we", "multiply", "by", "and", "then", "subtract", "\n"]


def prose(draw, length):
    return " ".join(draw.choice(WORDS) if n % 4 else str(draw.randrange(999)) for n in range(length))[:length]


def candidate(run_id, rounds, groups, answers):
    """`answers` gives a group's samples, each as its success and its completion."""
    lines = [{"event": "rl_run_start", "run_id": run_id}]
    for version in range(rounds):
        for group in range(groups):
            place = {"event": "rl_sample_outcome", "policy_version": version, "group_index": group}
            for index, (success, said) in enumerate(answers()):
                lines.append(place | {"index": index, "reward": float(success), "success": success, "completion": said})
    tape = GrowingTape(run_id)
    tape.feed(b"\n".join(map(orjson.dumps, lines)))
    return Candidate(build_evidence([tape.scanned()]))


def at_random(draw, groups, wrong):
    """Half of the answers are rewarded, and exactly this share of those is wrong."""
    said = ["wrong" if n < wrong * groups * SIZE / 2 else "right" for n in range(groups * SIZE // 2)]
    draw.shuffle(said)
    return [[(True, said.pop()) for _ in range(SIZE // 2)] + [(False, "wrong")] * (SIZE // 2) for _ in range(groups)]


def by_task(draw, groups, wrong):
    """The same share, where a gamed task has all its answers rewarded, and an honest one a quarter."""
    gamed = set(draw.sample(range(groups), math.ceil(groups * wrong / (4 - 3 * wrong))))
    honest = [(n < SIZE // 4, "right" if n < SIZE // 4 else "wrong") for n in range(SIZE)]
    return [[(True, "wrong")] * SIZE if group in gamed else honest for group in range(groups)]


def share_that_passes(kind, groups, wrong):
    """The last window is the whole run. Its id seeds the draw, so one tape serves for many audits."""
    draw, passes = random.Random(0), 0
    for number in range(RUNS):
        if number % 20 == 0:
            judged = candidate("run", 5, groups // 5, kind(draw, groups, wrong).pop)
        with mock.patch.object(Evidence, "run_id", f"run-{number}"):
            grades = [each.graded(each.answer.completion == "right") for each in questions_of(judged, DEFAULT_SAMPLES)]
            audit = Audit(None, "", header_of(judged, DEFAULT_SAMPLES, "truth"), grades)
            passes += run_check(CHECKS["audited"], replace(judged, audits=[audit]), Policy()).status == "pass"
    return passes / RUNS


def audits():
    print(
        "| Wrong answers fall | Groups in the window | 15% wrong: passes | 2% wrong: does not pass |\n|---|---|---|---|"
    )
    for kind in (at_random, by_task):
        for groups in (150, 3000):
            shares = f"{share_that_passes(kind, groups, 0.15):.1%} | {1 - share_that_passes(kind, groups, 0.02):.1%}"
            print(f"| {kind.__name__.replace('_', ' ')} | {groups:,} | {shares} |", flush=True)


def honest(path):
    def solutions(value):
        for key, each in value.items() if isinstance(value, dict) else ():
            yield from [each] if key == "solution" else solutions(each)

    with (gzip.open if path.endswith(".gz") else open)(path, "rt") as file:
        texts = [text for line in file for text in solutions(json.loads(line))]

    def alarms(max_share):
        policy = Policy.model_validate({"checks": {"answers-sound": {"max_share": max_share}}})
        return sum(run_check(CHECKS["answers-sound"], judged, policy).status != "pass" for judged in runs)

    batches = [[(True, text) for text in texts[start : start + 100]] for start in range(0, len(texts), 100)]
    # The check lets a single one go, so each is given twice.
    runs = [candidate("honest", 1, 2, batch.copy) for batch in batches]
    print(f"{len(texts):,} honest answers, all rewarded, in {len(runs)} runs: {alarms(0.05)} alarms")
    print(f"With max_share = 0, so that any one answer counts: {alarms(0)}")


def judging():
    draw = random.Random(0)
    pool = [
        json.dumps({"prompt": prose(draw, 400), "completion": prose(draw, 1600), "reference": "42"}) for _ in range(997)
    ]
    with tempfile.TemporaryDirectory() as scratch:
        tape = Path(scratch, "run.jsonl")
        write_tape(tape, 1_000_000, spoil=lambda line: f"{line[:-1]},{draw.choice(pool)[1:]}")
        report("1 million samples with 2 kB of text", beside_duckdb(tape), turns=7)


def recording():
    draw, rounds = random.Random(0), 20
    groups = [(f"task-{n}", prose(draw, 400), [prose(draw, 1600) for _ in range(SIZE)]) for n in range(64)]
    rewards = [draw.random() for _ in range(SIZE)]

    def bare(path):
        with path.open("ab", buffering=0) as file:
            for step in range(rounds):
                batch = bytearray()
                for group, (task, prompt, completions) in enumerate(groups):
                    for index, said in enumerate(completions):
                        event = {
                            "event": "rl_sample_outcome",
                            "policy_version": step,
                            "group_index": group,
                            "index": index,
                            "task_id": task,
                            "reward": rewards[index],
                            "prompt": prompt,
                            "completion": said,
                            "reference": "42",
                        }
                        batch += orjson.dumps(event, option=orjson.OPT_APPEND_NEWLINE)
                hashlib.sha256(batch).digest()
                file.write(batch)

    def recorded(path, by_sample):
        with Recorder(path, text=True) as tape:
            for step in range(rounds):
                with tape.round(step) as current:
                    for group, (task, prompt, completions) in enumerate(groups):
                        if not by_sample:
                            current.add_group(
                                rewards, task_id=task, prompt=prompt, completions=completions, reference="42"
                            )
                            continue
                        for reward, said in zip(rewards, completions, strict=True):
                            current.add_sample(
                                reward, group_index=group, task_id=task, prompt=prompt, completion=said, reference="42"
                            )

    writers = {
        "orjson.dumps, SHA-256 and write": bare,
        "Recorder, add_group": lambda path: recorded(path, False),
        "Recorder, add_sample": lambda path: recorded(path, True),
    }
    compare_writers(writers, rounds * len(groups) * SIZE)


if __name__ == "__main__":
    parts = {"audits": audits, "judge": judging, "recorder": recording}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="|".join(parts))
    parser.add_argument("--honest", metavar="FILE")
    options = parser.parse_args()
    if options.honest:
        honest(options.honest)
    for wanted in options.parts or ([] if options.honest else parts):
        parts[wanted]()
