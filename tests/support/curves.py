"""Curves made straight from numbers, for the statistics on their own."""

from dataclasses import replace

import numpy as np

from rl_gate.evidence.series import Curve
from rl_gate.statistics.series import Series


def curve_of(values, unit="round"):
    """With two dimensions, a row for each round and a column for each group."""
    values = np.asarray(values, float)
    places = np.arange(values.size)
    if values.ndim == 1:
        return Curve.of(values, unit, places, places)
    return Curve.of(values.ravel(), "group", places // values.shape[1], places)


def series_of(values, bottom=None, noise=None):
    series = Series.of(curve_of(values), bottom)
    return replace(series, known_noise=noise) if noise else series


def noisy(levels, lengths, deviation, seed=0):
    steps = np.repeat(np.array(levels, float), lengths)
    return steps + np.random.default_rng(seed).normal(0, deviation, len(steps))


def groups(random, skill, *, rounds=40, count=8, size=8, spread=1.2, luck=0.0):
    """Each group's share of successes. `skill` is a logit, the first and the last."""
    logits = np.linspace(*skill, rounds)[:, None] + random.normal(0, luck, (rounds, 1))
    return random.binomial(size, 1 / (1 + np.exp(random.normal(0, spread, (rounds, count)) - logits))) / size


def correlated(random, correlation, count=300):
    """Of variance 1."""
    weights = correlation ** np.arange(100) * (1 - correlation**2) ** 0.5
    return np.convolve(random.normal(size=count + 99), weights, "valid")


def running_mean(random, level, *, rows=200, episodes=5):
    """Of the last 100 episodes, which have a deviation of 50."""
    sums = np.append(0, np.cumsum(random.normal(level, 50, rows * episodes)))
    ends = np.arange(1, rows + 1) * episodes
    return (sums[ends] - sums[np.maximum(ends - 100, 0)]) / np.minimum(ends, 100)


def swings(random):
    """Slower than a tenth of the run, and so not told from a real rise and fall."""
    return 1 + 0.3 * correlated(random, 0.8, 40)


def repeats(random):
    """As a log that is written more often than its mean changes."""
    return np.repeat(random.normal(1, 0.3, 20), 5)


def smooth(random):
    """A running mean of 6,000 episodes that correlate at 0.9, and so is smoother than noise is taken to be."""
    return np.convolve(1 + 0.5 * correlated(random, 0.9, 6099), np.full(100, 0.01), "valid")[::20]


def phases(random, *skills_and_rounds, **options):
    return np.vstack([groups(random, skill, rounds=rounds, **options) for skill, rounds in skills_and_rounds])


LEVEL = {
    "40 rounds of 8 groups of 8": lambda it: groups(it, (0, 0)),
    "6 rounds": lambda it: groups(it, (0, 0), rounds=6),
    "lucky and unlucky rounds": lambda it: groups(it, (0, 0), luck=0.7),
    "one task a step": lambda it: groups(it, (1, 1), rounds=200, count=1, size=4, spread=3),
    "5% of groups vary": lambda it: groups(it, (-5, -5), spread=0),
    "a log of 20 rows": lambda it: groups(it, (0, 0), rounds=20).mean(axis=1),
    "a log of 10 rows": lambda it: groups(it, (0, 0), rounds=10).mean(axis=1),
    "300 episodes around 0": lambda it: it.normal(size=300),
    "300 episodes with rare failures": lambda it: it.normal(5, 1, 300) - 10 * (it.random(300) < 0.05),
    "300 episodes, r = 0.9": lambda it: 5 + correlated(it, 0.9),
    "300 episodes, r = 0.9, around 0": lambda it: correlated(it, 0.9),
    "a running mean of 1,000 episodes": lambda it: running_mean(it, 100),
    "a running mean of 200 episodes": lambda it: running_mean(it, 100, episodes=1),
}
FALLEN = {
    "74% to 46%, in 100 rounds of 16 groups": lambda it: groups(it, (1.2, -0.35), rounds=100, count=16),
    "50%, 83%, then 50% for 10 rounds": lambda it: phases(it, ((0, 2), 40), ((0, 0), 10)),
    "a steep climb and fall in 40 rounds": lambda it: phases(
        it, ((-3, 2), 10), ((2, 2), 20), ((2, -1), 5), ((-1, -1), 5)
    ),
    "a second crash": lambda it: phases(it, ((1, 1), 20), ((-6, -6), 10), ((1, 1), 30), ((-1, -1), 10)),
}
