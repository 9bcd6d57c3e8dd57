"""How often the statistics are wrong, on seeded curves with no reader in between, so that many runs are cheap.

PYTHONPATH=tests python benchmarks/curve_rates.py [RUNS]
"""

import sys

import numpy as np

from rl_gate.statistics.estimates import Sides, difference
from rl_gate.statistics.evals import Evals, shows_its_noise
from rl_gate.statistics.falls import Limits, final_fall
from rl_gate.statistics.gains import gain_of
from rl_gate.statistics.thresholds import ALPHA
from support.curves import FALLEN, LEVEL, curve_of, repeats, series_of, smooth, swings


def has_fallen(values):
    return bool(final_fall(series_of(values, 0.0 if values.ndim == 2 else None), Limits()))


def level_evals(random, count):
    evals = Evals.of_means(curve_of(random.binomial(30, 0.5, count) / 30, "eval"))
    has_gained = shows_its_noise(evals.series.curve) and evals.since_the_first(ALPHA * 0.75).low > 0
    return bool(evals.fall(Limits()) or evals.below_the_first(Limits())), has_gained


def beats_itself(random):
    chances = 1 / (1 + np.exp(random.normal(0, 1.2, 100)))
    return difference(Sides(*random.binomial(4, chances, (2, 100)) / 4, paired=True)).low > 0


def row(name, trial, runs):
    random = np.random.default_rng(0)
    rates = np.atleast_1d(np.mean([trial(random) for _ in range(runs)], axis=0))
    print(f"| {name} | {' | '.join(f'{each:.1%}' for each in rates)} |", flush=True)


def main(runs=1000):
    print("| Level runs | Blocked | Show a gain |\n|---|---|---|")
    hard = {
        "a log of 40 rows that swings by 30% for 9 rows at a time": swings,
        "a log that swings by 30% and repeats each of 20 values for 5 rows": repeats,
        "300 rows of a running mean of episodes that swing by 50%, r = 0.9": smooth,
    }
    for name, make in (LEVEL | hard).items():
        row(name, lambda it, make=make: (has_fallen(v := make(it)), gain_of(series_of(v), ALPHA).low > 0), runs)
    for count in (3, 6, 10):
        row(f"a log's {count} evals of 30 tasks", lambda it, count=count: level_evals(it, count), runs)
    print("\n| Fallen runs that do not fail | As a tape | As a log |\n|---|---|---|")
    for name, make in FALLEN.items():
        row(name, lambda it, make=make: (not has_fallen(v := make(it)), not has_fallen(v.mean(axis=1))), runs // 2)
    for count in (10, 11, 12):
        shape = np.interp(np.linspace(-0.125, 1.125, count), [0, 0.5, 1], [0.2, 0.8, 0.3])
        name = f"0.2, 0.8, 0.3 in {count} rows, with a deviation of 0.03 |"
        row(name, lambda it, shape=shape: not has_fallen(it.normal(shape, 0.03)), runs // 2)
    print()
    row(f"baseline: a policy beats itself, of {20 * runs:,}", beats_itself, 20 * runs)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
