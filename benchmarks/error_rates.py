"""How often the checks are wrong, on seeded simulations that go through the judge's own reader and checks.

python benchmarks/error_rates.py [--runs N] [--only TEXT] [--public FOLDER]

FOLDER is a checkout of DLR-RM/rl-trained-agents, whose runs are then judged as well.
"""

import argparse
import zlib
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

import rl_gate
from rl_gate.checks.catalog import CHECKS
from rl_gate.evidence.candidate import Baseline, Candidate
from rl_gate.judging import comparison, live_run
from rl_gate.judging.ranking import rank_checkpoints
from rl_gate.judging.run_checks import run_check
from rl_gate.policy.policy import Policy
from rl_gate.statistics.streaks import streak_limit
from rl_gate.verdict import decide
from simulated import (
    as_log,
    binary_rows,
    crash,
    crashed_from,
    curriculum,
    episodes,
    evaluated,
    evaluated_throughout,
    evidence_of,
    grouped,
    grpo_rows,
    mixed,
    round_lines,
    running_mean_rows,
    task_chances,
    wiped_out,
)

DEFAULT = Policy(accept_metrics=True)
MARGIN = 0.05


def improves(make, random):
    return run_check(CHECKS["improved"], make(random), DEFAULT).status == "pass"


def best_of_fifty_improves(random, *, by_eval):
    saved = range(1, 51)
    judged = (
        evaluated_throughout(random, evals=51, tasks=30, groups=2, saved=saved)
        if by_eval
        else grouped(random, rounds=50, groups=4, saved=saved)
    )
    return rank_checkpoints(judged, DEFAULT.with_flags(require=["improved"])).best is not None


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


def loses_a_domain(random):
    old, new = (mixed(random, [(0, 0)] * 20, rounds=2, tasks=30) for _ in range(2))
    return bool(run_check(CHECKS["baseline"], Candidate(new.run, baseline=Baseline(old, [])), DEFAULT).by_domain)


def collapses(make, random):
    return run_check(CHECKS["no-collapse"], make(random), DEFAULT).blocks


def wins_comparison(random, *, seeds):
    chances = task_chances(random)

    def run():
        ends_at = random.normal(0, 0.4)
        return evaluated(random, chances) if seeds == 1 else grouped(random, rounds=2, groups=16, skill=(-1, ends_at))

    a, b = (comparison.Entrant(label, [(str(n), run()) for n in range(seeds)]) for label in "AB")
    return comparison.compare(a, b, DEFAULT).passed


def is_blocked(make, random):
    judged, blocking = make(random), (check for check in CHECKS.values() if DEFAULT.level_of(check) != "warn")
    return any(run_check(check, judged, DEFAULT).blocks for check in blocking)


def passes(make, random):
    return not is_blocked(make, random)


def is_called_unstable(make, random):
    return run_check(CHECKS["stable"], make(random), DEFAULT).status == "warn"


def is_stopped(random, *, groups=3000, varying=0.01):
    """Asks the watch at the worst moments: just before each varying group, and at the end."""
    varies = random.random(groups) < varying
    rewards = np.stack([varies, np.zeros(groups)], axis=1)
    ends = [*np.flatnonzero(varies), groups]
    worst = [end for start, end in zip([-1, *ends], ends, strict=False) if end - start > streak_limit(1, varying)]
    so_far = (evidence_of(round_lines(0, rewards[:end], np.arange(end)), 1) for end in worst)
    return any(decide(live_run.live_results(evidence, DEFAULT)) == "fail" for evidence in so_far)


def sparse(share):
    """A run that does not improve, in which this share of its 400 groups of 8 varies."""
    chance = 1 - (1 - share) ** (1 / 8)
    return partial(grouped, rounds=50, skill=(np.log(chance / (1 - chance)),) * 2, spread=0)


LEVEL_LOGS = {
    "150 steps of 8 groups": as_log(grpo_rows),
    "20 steps": as_log(grpo_rows, steps=20),
    "lucky and unlucky steps": as_log(grpo_rows, luck=0.5),
    "one prompt a step": as_log(binary_rows),
    "3 evals": as_log(grpo_rows, evals=3),
    "6 evals": as_log(grpo_rows, evals=6),
    "20 evals": as_log(grpo_rows, evals=20),
    "10 evals of 30 tasks": as_log(grpo_rows, evals=10, tasks=30),
    "a running mean": as_log(running_mean_rows),
    "a running mean, and 10 evals": as_log(running_mean_rows, evals=10),
}
SHORT_RUNNING_MEAN = as_log(running_mean_rows, episodes=1)
FALSE_PASSES = {
    "improved: fresh tasks": partial(improves, grouped),
    "improved: 40 repeated tasks": partial(improves, partial(grouped, pool=40)),
    "improved: lucky and unlucky rounds": partial(improves, partial(grouped, luck=0.7)),
    "improved: first and last eval": partial(improves, same_evals),
    "improved: independent episodes": partial(improves, episodes),
    "improved: episodes correlated at 0.9": partial(improves, partial(episodes, memory=0.9)),
    "improved: evals of 5 episodes": partial(improves, partial(episodes, evals=5)),
    "improved: recovery from a crash": partial(improves, lambda it: grouped(it, skill=1 - 7 * crash(it, 60))),
    "improved: recovery from a crash, episodes": partial(
        improves, lambda it: episodes(it, shift=10 - 9 * crash(it, 300))
    ),
    "improved: the best of 50 checkpoints, by evals": partial(best_of_fifty_improves, by_eval=True),
    "improved: the best of 50 checkpoints, by training": partial(best_of_fifty_improves, by_eval=False),
    "baseline: the same policy": partial(beats_baseline, worse_by_margin=False),
    "baseline: worse by just the margin": partial(beats_baseline, worse_by_margin=True),
    "compare: two checkpoints": partial(wins_comparison, seeds=1),
    "compare: 3 seeds a side": partial(wins_comparison, seeds=3),
    "compare: 5 seeds a side": partial(wins_comparison, seeds=5),
    **{f"improved, log: {name}": partial(improves, make) for name, make in LEVEL_LOGS.items()},
}
HEALTHY = {
    "learning": partial(grouped, skill=(-1, 1)),
    "level": grouped,
    "short: 10 rounds of 4 groups of 4": partial(grouped, rounds=10, groups=4, size=4, skill=(-0.5, 0.5)),
    "100 rounds of 2 groups": partial(grouped, rounds=100, groups=2, skill=(-1, 1)),
    "shaped rewards": partial(grouped, skill=(-1, 1), noise=0.2),
    "lucky and unlucky rounds": partial(grouped, skill=(-1, 1), luck=0.3),
    "one task a step": partial(grouped, rounds=200, groups=1, skill=(-1, 2)),
    "one task a step, level, mostly solved or not": partial(
        grouped, rounds=200, groups=1, size=4, skill=(1, 1), spread=3
    ),
    "2 evals with no change": partial(evaluated_throughout, evals=2),
    "10 evals with no change": partial(evaluated_throughout, evals=10, tasks=30),
    "rewards around 0": partial(grouped, offset=-0.5),
    "a curriculum, with dips of a quarter": partial(curriculum, low=0.3, high=1.5),
    "a curriculum, declared, with dips of over half": partial(curriculum, low=-1, high=2, sampling="adaptive"),
    "saturating": partial(grouped, skill=(0, 9)),
    "settling on solved and unsolved tasks": partial(grouped, skill=(0, 20), spread=15),
    "sparse, then learning": partial(grouped, skill=(-7, -2)),
    "sparse: 10% of groups vary": sparse(0.10),
    "sparse: 5% of groups vary": sparse(0.05),
    "sparse: 3% of groups vary": sparse(0.03),
    "episodes: learning": partial(episodes, gain=5),
    "episodes: level around 0": episodes,
    "episodes: correlated at 0.5": partial(episodes, gain=5, memory=0.5),
    "episodes: correlated at 0.9": partial(episodes, gain=5, memory=0.9),
    "episodes: correlated at 0.9, level around 0": partial(episodes, memory=0.9),
    "episodes: 10 evals of 5 with no change": partial(episodes, shift=2, evals=10),
    "episodes: rare failures": partial(episodes, gain=5, rare_failure=0.05),
    **{f"level log: {name}": make for name, make in LEVEL_LOGS.items()},
    "log: learning, with 10 evals": as_log(grpo_rows, skill=(-1, 1.5), evals=10),
    "log: saturating": as_log(binary_rows, skill=(0, 12), groups=4),
    "log: nearly always solved, one prompt a step": as_log(binary_rows, skill=(5, 7)),
    "log: one prompt a step, logged every 5": as_log(binary_rows, steps=500, every=5),
    "log: one prompt a step, with the reward alone": as_log(binary_rows, shows_flat=False),
    "log: hard tasks, and 10 evals of 30": as_log(grpo_rows, skill=(-3.5, -3), evals=10, tasks=30),
    "log: a running mean around 0": as_log(running_mean_rows, level=(0, 0)),
    "log: a running mean that climbs from below 0": as_log(running_mean_rows, level=(-200, 100), evals=10),
}
BROKEN = {
    f"the last 8 groups of {size} score nothing, after {before:,}, at {groups} a round": partial(
        wiped_out, before=before, groups=groups, size=size
    )
    for before, groups, size in ((40, 1, 4), (40, 4, 8), (40, 8, 4), (200, 1, 8), (400, 16, 4), (2000, 64, 4))
} | {
    "the last 100 groups score nothing, after 40": partial(wiped_out, before=40, groups=4, size=4, lost=100),
    "only the last eval scores nothing": lambda it: grouped(it, evals=[(0, task_chances(it, 30)), (40, np.zeros(30))]),
    "episodes fall from 8 to 1 in the last 3%": partial(episodes, shift=np.repeat([8, 1], [291, 9])),
    "success sinks from 74% to 46%": partial(grouped, rounds=100, groups=16, skill=(1.2, -0.35)),
    "log: a crash after 3 steps": as_log(grpo_rows, skill=(1, 1), groups=64, change=crashed_from(3)),
    "log: a crash halfway": as_log(grpo_rows, skill=(-1, 1.5), change=crashed_from(75)),
    "log: a crash in the last 5 steps": as_log(grpo_rows, skill=(-1, 1.5), change=crashed_from(-5)),
    "log: a crash in the last step, of 64 groups": as_log(grpo_rows, skill=(1, 1), groups=64, change=crashed_from(-1)),
}
RISING, LEVEL, HARD = (-1, 1.5), (0, 0), (-5.2, -5.2)
MIXES = {
    "1 domain, level": partial(mixed, skills=[LEVEL], tasks=50),
    "5 domains, learning or level": partial(mixed, skills=[RISING, LEVEL, RISING, LEVEL, LEVEL], tasks=50),
    "5 domains: one rare and hard, one rare, one that ends solved": partial(
        mixed, skills=[RISING, LEVEL, HARD, LEVEL, (0, 12)], weights=[30, 30, 4, 2, 30], tasks=20
    ),
    "5 domains, of which one is hard and has 120 groups": partial(
        mixed, skills=[RISING, LEVEL, HARD, LEVEL, RISING], weights=[7, 7, 4, 7, 7]
    ),
    "40 domains, half of them level": partial(mixed, skills=[RISING, LEVEL] * 20, groups=40, tasks=20),
    "40 domains, all level": partial(mixed, skills=[LEVEL] * 40, groups=80, tasks=20, answers=1),
    "40 domains: 30 rare, of which 10 are hard": partial(
        mixed, skills=[RISING, LEVEL, HARD, (2, 4)] * 10, weights=[12, 1, 1, 1], groups=60, tasks=10
    ),
    "1 large domain, and 20 level ones of 8 groups": partial(
        mixed, skills=[RISING] + [LEVEL] * 20, weights=[100] + [1] * 20, tasks=4
    ),
    "2 level domains, and the mix gets harder": partial(
        mixed, skills=[(2, 2), (-2, -2)], weights=[15, 1], late_weights=[1, 15]
    ),
}
EASIER_MIX = partial(mixed, skills=[(2, 2), (-2, -2)], weights=[1, 15], late_weights=[15, 1])
# Eval tasks in each of 5 domains, answers to each, and how far one domain falls from 50%.
FALLS = [(50, 4, 0.24), (50, 4, 0.26), (200, 4, 0.11), (200, 4, 0.12), (1000, 4, 0.05), (1000, 4, 0.06)]
FALLS += [(50, 1, 0.42), (200, 1, 0.22), (1000, 1, 0.1)]
TABLES = {
    "Healthy mixes that are blocked": {f"mix: {name}": partial(is_blocked, make) for name, make in MIXES.items()},
    "Unchanged mixes that pass or lose": {
        "mix: improved, where it only got easier": partial(improves, EASIER_MIX),
        "mix: baseline lost in one of 20 unchanged domains": loses_a_domain,
    },
    "A fall in small domains that is found": {
        f"mix: {count} domains of 8 groups sink from 87% to 13%": partial(
            collapses, partial(mixed, skills=[RISING] + [(2.4, -2.4)] * count, weights=[120 - count] + [1] * count)
        )
        for count in (10, 20)
    },
    "A fall in one domain's eval that is found": {
        f"mix: {lost:.0%} on {tasks:,} tasks, {answers} to a task": partial(
            collapses, partial(mixed, skills=[LEVEL] + [RISING] * 4, rounds=10, tasks=tasks, answers=answers, lost=lost)
        )
        for tasks, answers, lost in FALLS
    },
    "Unchanged runs that pass": FALSE_PASSES,
    "Healthy runs that are blocked": {name: partial(is_blocked, make) for name, make in HEALTHY.items()},
    "Broken runs that pass": {name: partial(passes, make) for name, make in BROKEN.items()},
    "Beyond what is promised": {
        "blocked: 100 episodes around 0, correlated at 0.9": partial(
            is_blocked, partial(episodes, count=100, memory=0.9)
        ),
        "blocked: a curriculum, undeclared, with dips of over half": partial(
            is_blocked, partial(curriculum, low=-1, high=2)
        ),
        "blocked: rounds so unequal that one can score half": partial(is_blocked, partial(grouped, luck=0.7)),
        "passed: success climbs from 50% to 83%, and ends at 50% for 10 rounds": partial(
            passes, partial(grouped, skill=np.append(np.linspace(0, 2, 40), np.zeros(10)))
        ),
        "blocked: a level running mean of only 200 episodes": partial(is_blocked, SHORT_RUNNING_MEAN),
        "improved: a level running mean of only 200 episodes": partial(improves, SHORT_RUNNING_MEAN),
        "called unstable: level": partial(is_called_unstable, grouped),
        "called unstable: episodes correlated at 0.9": partial(
            is_called_unstable, partial(episodes, gain=5, memory=0.9)
        ),
        "blocked, where 1% of groups vary": partial(is_blocked, sparse(0.01)),
        "stopped by watch, where 1% of 3,000 groups vary": is_stopped,
    },
}


def rate(title, name, runs):
    random = np.random.default_rng(zlib.crc32(name.encode()))
    return sum(bool(TABLES[title][name](random)) for _ in range(runs)) / runs


def public_statuses(folder):
    verdict = rl_gate.judge([*folder.glob("*monitor.csv"), folder / "evaluations.npz"], jobs=1)
    return [(name, verdict.check(name).status) for name in ("improved", "no-collapse", "stable")]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--only", default="")
    parser.add_argument("--public", type=Path)
    options = parser.parse_args()
    with ProcessPoolExecutor() as pool:
        rates = {
            title: {name: pool.submit(rate, title, name, options.runs) for name in table if options.only in name}
            for title, table in TABLES.items()
        }
        for title, table in rates.items():
            print(f"\n| {title} | Of {options.runs:,} |\n|---|---|")
            for name, found in table.items():
                print(f"| {name} | {found.result():.1%} |", flush=True)
        if options.public:
            folders = sorted(each.parent for each in options.public.rglob("evaluations.npz"))
            counts = Counter(pair for pairs in pool.map(public_statuses, folders) for pair in pairs)
            print(f"\n| Public runs | Of {len(folders)} |\n|---|---|")
            for (name, status), count in sorted(counts.items()):
                print(f"| {name}: {status} | {count} |")


if __name__ == "__main__":
    main()
