"""Seeded, simulated runs as tapes, read by the judge's own scan."""

import json

import numpy as np

from rl_gate.evidence.candidate import Candidate
from rl_gate.ingest.building import build_evidence
from rl_gate.ingest.sources import GrowingTape


def sigmoid(logit):
    return 1 / (1 + np.exp(-logit))


def line(event, **fields):
    return json.dumps({"event": event, **fields}) + "\n"


def round_lines(number, rewards, tasks, split="train", success_at=1):
    """`rewards` has a row for each group."""
    start = f'{{"event":"rl_sample_outcome","policy_version":{number},' + ('"split":"eval",' if split == "eval" else "")
    samples = [
        f'{start}"group_index":{group},"index":{index},"task_id":"{split}-{task}","reward":{reward},'
        f'"success":{"true" if reward >= success_at else "false"}}}\n'
        for group, (task, row) in enumerate(zip(tasks.tolist(), rewards.tolist(), strict=True))
        for index, reward in enumerate(row)
    ]
    return [*samples, line("rl_round_end", round=number, split=split, samples=rewards.size)]


def evidence_of(lines, versions, **header):
    published = [
        line("rl_publication", policy_version=version, weights_hash=str(version)) for version in range(versions)
    ]
    ending = line("rl_run_end", status="completed")
    tape = GrowingTape("run.jsonl")
    tape.feed("".join([line("rl_run_start", run_id="run", **header), *published, *lines, ending]).encode())
    return Candidate(build_evidence([tape.scanned()]))


def grouped(
    random,
    *,
    rounds=40,
    groups=8,
    size=8,
    skill=(0, 0),
    spread=1.2,
    pool=10_000,
    luck=0,
    noise=0,
    offset=0,
    evals=(),
    saved=(),
    **header,
):
    """Binary rewards on tasks of mixed difficulty, of which `luck` moves whole rounds.

    `skill` is a logit: the first and the last, or one for each round. `saved` are the versions with a checkpoint.
    """
    difficulty, lines = random.normal(0, spread, pool), []
    levels = np.linspace(*skill, rounds) if isinstance(skill, tuple) else skill
    for number, level in enumerate(levels):
        tasks = random.choice(pool, groups, replace=False)
        chances = sigmoid(level + random.normal(0, luck) - difficulty[tasks])
        rewards = (random.random((groups, size)) < chances[:, None]) + noise * random.random((groups, size))
        lines += round_lines(number, rewards.round(3) + offset, tasks, success_at=1 + offset)
    for version, chances in evals:
        rewards = (random.random((len(chances), 4)) < chances[:, None]).astype(float)
        lines += round_lines(version, rewards, np.arange(len(chances)), "eval")
    lines += [line("rl_checkpoint", policy_version=each, files={"model.pt": str(each)}) for each in saved]
    return evidence_of(lines, len(levels) + 1, **header)


def episodes(random, *, count=300, gain=0, memory=0, rare_failure=0, shift=0, evals=0, **header):
    """`memory` is the correlation of one episode's noise with the next one's. `shift` is added to the returns."""
    noise = random.normal(size=count)
    for at in range(1, count):
        noise[at] = memory * noise[at - 1] + (1 - memory**2) ** 0.5 * noise[at]
    returns = (
        shift + gain * np.minimum(np.linspace(0, 2, count), 1) + noise - 10 * (random.random(count) < rare_failure)
    )
    lines = [
        line("rl_sample_outcome", policy_version=0, index=n, reward=value) for n, value in enumerate(returns.tolist())
    ]
    for number in range(evals):
        place = {"policy_version": number, "split": "eval"}
        lines += [line("rl_sample_outcome", **place, index=n, reward=shift + random.normal()) for n in range(5)]
    return evidence_of(lines, max(evals, 2), has_success=False, **header)


def evaluated(random, *chances):
    return grouped(random, rounds=2, groups=2, evals=list(zip((2, 0), chances, strict=False)))


def task_chances(random, tasks=100):
    return sigmoid(random.normal(0, 1.2, tasks))


def evaluated_throughout(random, *, evals, tasks=100, **more):
    """Training is level, and so are the evals."""
    chances, rounds = task_chances(random, tasks), max(40, evals - 1)
    versions = np.linspace(0, rounds, evals).round().astype(int).tolist()
    return grouped(random, rounds=rounds, evals=[(each, chances) for each in versions], **more)


def curriculum(random, *, low, high, **header):
    """Each lesson starts at a skill of `low` and climbs to `high`. The run ends anywhere in a lesson."""
    lesson, rounds = random.integers(10, 25), random.integers(60, 100)
    return grouped(random, skill=low + (high - low) * (np.arange(rounds) % lesson) / lesson, **header)


def crash(random, length):
    """Whether each of `length` steps lies in a crash, which begins in the first third and is over by the last."""
    start = random.integers(max(length // 30, 1), length // 3)
    return (np.arange(length) >= start) & (np.arange(length) < start + random.integers(length // 20, length // 3))


def wiped_out(random, *, before, groups, size, lost=8):
    """Over half of the samples succeed, if only just, and then none does."""
    while True:
        rewards = random.random((before, size)) < sigmoid(random.normal(0.25, 1.2, (before, 1)))
        if rewards.mean() > 0.5:
            break
    rewards = np.concatenate((rewards, np.zeros((lost, size))))
    tasks, starts = np.arange(len(rewards)), range(0, len(rewards), groups)
    lines = [
        each
        for n, at in enumerate(starts)
        for each in round_lines(n, rewards[at : at + groups], tasks[at : at + groups])
    ]
    return evidence_of(lines, len(starts) + 1)
