"""How often the checks are wrong, on seeded simulations that go through the judge's own reader and checks.

python benchmarks/error_rates.py [--runs N]
"""

import argparse
import json
import zlib
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np

from rl_gate import comparison, watching
from rl_gate.checks.catalog import CHECKS
from rl_gate.evidence.candidate import Baseline, Candidate
from rl_gate.ingest.building import build_evidence
from rl_gate.ingest.sources import GrowingTape
from rl_gate.policy import Policy
from rl_gate.running import run_check
from rl_gate.statistics.streaks import streak_limit
from rl_gate.verdict import decide

DEFAULT = Policy()
MARGIN = 0.05


def sigmoid(logit):
    return 1 / (1 + np.exp(-logit))


def line(event, **fields):
    return json.dumps({"event": event, **fields}) + "\n"


def round_lines(number, rewards, tasks, split="train"):
    """`rewards` has a row for each group."""
    start = f'{{"event":"rl_sample_outcome","policy_version":{number},' + ('"split":"eval",' if split == "eval" else "")
    samples = [
        f'{start}"group_index":{group},"index":{index},"task_id":"{split}-{task}","reward":{reward},'
        f'"success":{"true" if reward >= 1 else "false"}}}\n'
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


def grouped(random, *, rounds=40, groups=8, size=8, skill=(0, 0), spread=1.2, pool=10_000, luck=0, noise=0, evals=()):
    """Binary rewards on tasks of mixed difficulty. `skill` is a logit, first and last; `luck` moves whole rounds."""
    difficulty, lines = random.normal(0, spread, pool), []
    for number, level in enumerate(np.linspace(*skill, rounds)):
        tasks = random.choice(pool, groups, replace=False)
        chances = sigmoid(level + random.normal(0, luck) - difficulty[tasks])
        rewards = (random.random((groups, size)) < chances[:, None]) + noise * random.random((groups, size))
        lines += round_lines(number, rewards.round(3), tasks)
    for version, chances in evals:
        rewards = (random.random((len(chances), 4)) < chances[:, None]).astype(float)
        lines += round_lines(version, rewards, np.arange(len(chances)), "eval")
    return evidence_of(lines, rounds + 1)


def episodes(random, *, count=300, gain=0, memory=0, rare_failure=0):
    """`memory` is the correlation of one episode's noise with the next one's."""
    noise = random.normal(size=count)
    for at in range(1, count):
        noise[at] = memory * noise[at - 1] + (1 - memory**2) ** 0.5 * noise[at]
    returns = gain * np.minimum(np.linspace(0, 2, count), 1) + noise - 10 * (random.random(count) < rare_failure)
    lines = [
        line("rl_sample_outcome", policy_version=0, index=n, reward=value) for n, value in enumerate(returns.tolist())
    ]
    return evidence_of(lines, 2, has_success=False)


def evaluated(random, *chances):
    return grouped(random, rounds=2, groups=2, evals=list(zip((2, 0), chances, strict=False)))


def task_chances(random, tasks=100):
    return sigmoid(random.normal(0, 1.2, tasks))


def improves(make, random):
    return run_check(CHECKS["improved"], make(random), DEFAULT).status == "pass"


def same_evals(random):
    chances = task_chances(random)
    return evaluated(random, chances, chances)


def beats_baseline(random, *, worse_by_margin):
    old = np.full(100, 0.97) if worse_by_margin else task_chances(random)
    # The hard case for "not worse": a few tasks break outright, and a small eval may miss them.
    new = np.where(random.random(100) < MARGIN / 0.97, 0, old) if worse_by_margin else old
    candidate = Candidate(evaluated(random, new).run, baseline=Baseline(evaluated(random, old), []))
    policy = Policy.model_validate({"checks": {"baseline": {"margin": MARGIN if worse_by_margin else None}}})
    return run_check(CHECKS["baseline"], candidate, policy).status == "pass"


def wins_comparison(random, *, seeds):
    chances = task_chances(random)

    def run():
        ends_at = random.normal(0, 0.4)
        return evaluated(random, chances) if seeds == 1 else grouped(random, rounds=2, groups=16, skill=(-1, ends_at))

    a, b = (comparison.Entrant(label, [(str(n), run()) for n in range(seeds)]) for label in "AB")
    return comparison.compare(a, b, DEFAULT).passed


def is_blocked(make, random):
    evidence = make(random)
    return decide(run_check(check, evidence, DEFAULT) for check in CHECKS.values()) != "pass"


def is_stopped(random, *, groups=3000, varying=0.01):
    """Asks the watch at the worst moments: just before each varying group, and at the end."""
    varies = random.random(groups) < varying
    rewards = np.stack([varies, np.zeros(groups)], axis=1)
    ends = [*np.flatnonzero(varies), groups]
    worst = [end for start, end in zip([-1, *ends], ends, strict=False) if end - start > streak_limit(1, varying)]
    so_far = (evidence_of(round_lines(0, rewards[:end], np.arange(end)), 1) for end in worst)
    return any(decide(watching.live_results(evidence, DEFAULT)) == "fail" for evidence in so_far)


def sparse(share):
    """A run that does not improve, in which this share of its 400 groups of 8 varies."""
    chance = 1 - (1 - share) ** (1 / 8)
    return partial(grouped, rounds=50, skill=(np.log(chance / (1 - chance)),) * 2, spread=0)


FALSE_PASSES = {
    "improved: fresh tasks": partial(improves, grouped),
    "improved: 40 repeated tasks": partial(improves, partial(grouped, pool=40)),
    "improved: lucky and unlucky rounds": partial(improves, partial(grouped, luck=0.7)),
    "improved: first and last eval": partial(improves, same_evals),
    "improved: independent episodes": partial(improves, episodes),
    "improved: episodes correlated at 0.9": partial(improves, partial(episodes, memory=0.9)),
    "baseline: the same policy": partial(beats_baseline, worse_by_margin=False),
    "baseline: worse by just the margin": partial(beats_baseline, worse_by_margin=True),
    "compare: two checkpoints": partial(wins_comparison, seeds=1),
    "compare: 3 seeds a side": partial(wins_comparison, seeds=3),
    "compare: 5 seeds a side": partial(wins_comparison, seeds=5),
}
HEALTHY = {
    "learning": partial(grouped, skill=(-1, 1)),
    "level": grouped,
    "short: 10 rounds of 4 groups of 4": partial(grouped, rounds=10, groups=4, size=4, skill=(-0.5, 0.5)),
    "100 rounds of 2 groups": partial(grouped, rounds=100, groups=2, skill=(-1, 1)),
    "shaped rewards": partial(grouped, skill=(-1, 1), noise=0.2),
    "lucky and unlucky rounds": partial(grouped, skill=(-1, 1), luck=0.3),
    "saturating": partial(grouped, skill=(0, 9)),
    "settling on solved and unsolved tasks": partial(grouped, skill=(0, 20), spread=15),
    "sparse, then learning": partial(grouped, skill=(-7, -2)),
    "sparse: 10% of groups vary": sparse(0.10),
    "sparse: 5% of groups vary": sparse(0.05),
    "sparse: 3% of groups vary": sparse(0.03),
    "episodes: learning": partial(episodes, gain=5),
    "episodes: level": episodes,
    "episodes: correlated at 0.5": partial(episodes, gain=5, memory=0.5),
    "episodes: rare failures": partial(episodes, gain=5, rare_failure=0.05),
}
TABLES = {
    "Unchanged runs that pass": FALSE_PASSES,
    "Healthy runs that are blocked": {name: partial(is_blocked, make) for name, make in HEALTHY.items()},
    "Beyond the default policy": {
        "blocked, where 1% of groups vary": partial(is_blocked, sparse(0.01)),
        "stopped by watch, where 1% of 3,000 groups vary": is_stopped,
    },
}


def rate(title, name, runs):
    random = np.random.default_rng(zlib.crc32(name.encode()))
    return sum(bool(TABLES[title][name](random)) for _ in range(runs)) / runs


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    runs = parser.parse_args().runs
    with ProcessPoolExecutor() as pool:
        rates = {
            title: {name: pool.submit(rate, title, name, runs) for name in table} for title, table in TABLES.items()
        }
        for title, table in rates.items():
            print(f"\n| {title} | Of {runs:,} |\n|---|---|")
            for name, found in table.items():
                print(f"| {name} | {found.result():.1%} |", flush=True)


if __name__ == "__main__":
    main()
