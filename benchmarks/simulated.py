"""Seeded, simulated runs as tapes and logs, read by the judge's own readers."""

import json
import tempfile
from pathlib import Path

import numpy as np

from rl_gate.evidence.candidate import Candidate
from rl_gate.ingest.building import build_evidence
from rl_gate.ingest.sources import GrowingTape
from rl_gate.ingest.workers import Workers
from rl_gate.judging.inputs import Reader
from rl_gate.policy.policy import Policy


def sigmoid(logit):
    return 1 / (1 + np.exp(-logit))


def line(event, **fields):
    return json.dumps({"event": event, **fields}) + "\n"


def round_lines(number, rewards, tasks, split="train", success_at=1, domains=None):
    """`rewards` has a row for each group."""
    start = f'{{"event":"rl_sample_outcome","policy_version":{number},' + ('"split":"eval",' if split == "eval" else "")
    named = [""] * len(tasks) if domains is None else [f'"domain":"set-{each}",' for each in domains]
    samples = [
        f'{start}"group_index":{group},"index":{index},"task_id":"{split}-{task}",{named[group]}"reward":{reward},'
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


def mixed(random, skills, *, weights=1, late_weights=None, rounds=60, groups=16, tasks=0, answers=4, lost=0, **header):
    """`skills` has the first and last logit of each domain, and `weights` how often each is drawn.

    The first and last version are evaluated on `tasks` of each. The first domain's eval falls by `lost`.
    """
    (first, last), count = np.array(skills, float).T, len(skills)
    early, late = (np.resize(each, count) for each in (weights, weights if late_weights is None else late_weights))
    lines = []
    for number, progress in enumerate(np.linspace(0, 1, rounds)):
        mix = early + progress * (late - early)
        domains = random.choice(count, groups, p=mix / mix.sum())
        chances = sigmoid((first + progress * (last - first))[domains] + random.normal(0, 1.2, groups))
        rewards = (random.random((groups, 4)) < chances[:, None]).astype(float)
        lines += round_lines(number, rewards, number * groups + np.arange(groups), domains=domains)
    domains, ease = np.repeat(np.arange(count), tasks), random.normal(0, 1.2, count * tasks)
    before, after = sigmoid(first[domains] + ease), sigmoid(last[domains] + ease)
    if lost:
        after[:tasks] = before[:tasks] * (1 - lost / before[:tasks].mean())
    for version, chances in ((0, before), (rounds, after)) if tasks else ():
        rewards = (random.random((len(chances), answers)) < chances[:, None]).astype(float)
        lines += round_lines(version, rewards, np.arange(len(chances)), "eval", domains=domains)
    return evidence_of(lines, rounds + 1, **header)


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


def as_log(rows_of, **options):
    """A family of logs, from one of the functions below."""

    def make(random):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "log.jsonl")
            path.write_text("".join(json.dumps(row) + "\n" for row in rows_of(random, **options)))
            return Candidate(Reader(Policy(), Workers(1)).evidence([str(path)]))

    return make


def grpo_rows(random, *, steps=150, groups=8, skill=(0, 0), every=1, luck=0.0, evals=0, tasks=200, change=None):
    """As TRL logs it: a row's rewards are of all its steps, and its gradient is of the last."""
    skills = np.linspace(*skill, steps) + random.normal(0, luck, steps)
    skills = skills if change is None else change(skills)
    chances = sigmoid(skills[:, None] + random.normal(0, 1.5, (steps, groups)))
    correct, formatted = random.binomial(8, chances) / 8, random.binomial(8, 0.9, (steps, groups)) / 8
    flat = (correct % 1 == 0) & (formatted % 1 == 0)
    rows = [
        {
            "step": end,
            "reward": (correct + 0.2 * formatted)[end - every : end].mean(),
            "rewards/correct/mean": correct[end - every : end].mean(),
            "rewards/format/mean": formatted[end - every : end].mean(),
            "frac_reward_zero_std": flat[end - every : end].mean(),
            "grad_norm": 0.0 if flat[end - 1].all() else random.lognormal(),
            "learning_rate": 1e-6 * (1 - end / steps),
        }
        for end in range(every, steps + 1, every)
    ]
    hardness = random.normal(0, 1.5, tasks)
    for step in np.linspace(0, steps, evals).astype(int).tolist():
        solved = random.random(tasks) < sigmoid(skills[max(step - 1, 0)] + hardness + random.normal(0, 0.05))
        rows.append({"step": step, "eval_reward": solved.mean()})
    return sorted(rows, key=lambda row: row["step"])


def binary_rows(random, *, steps=200, groups=1, skill=(0, 0), every=1, shows_flat=True):
    chances = sigmoid(np.linspace(*skill, steps)[:, None] + random.normal(0, 2.5, (steps, groups)))
    correct = random.binomial(4, chances) / 4
    return [
        {"step": end, "reward": correct[end - every : end].mean(), "grad_norm": float((correct[end - 1] % 1).any())}
        | ({"frac_reward_zero_std": (correct[end - every : end] % 1 == 0).mean()} if shows_flat else {})
        for end in range(every, steps + 1, every)
    ]


def running_mean_rows(random, *, level=(100, 100), deviation=50, rows=200, episodes=5, evals=0):
    """As Stable-Baselines3 logs it: the mean of the last 100 episodes."""
    returns = np.linspace(*level, rows * episodes) + random.normal(0, deviation, rows * episodes)
    logged = [
        {"step": 2048 * row, "rollout/ep_rew_mean": returns[max(row * episodes - 100, 0) : row * episodes].mean()}
        for row in range(1, rows + 1)
    ]
    for row in logged[:: -(rows // evals)] if evals else ():
        row["eval/mean_reward"] = np.interp(row["step"], (0, 2048 * rows), level) + random.normal(0, deviation / 2)
    return logged


def crashed_from(start):
    return lambda skills: np.where(np.arange(len(skills)) < start % len(skills), skills, -6)
