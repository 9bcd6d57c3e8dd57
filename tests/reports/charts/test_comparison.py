import re

import numpy as np
import pytest

from rl_gate.reports.charts.comparison import across_seeds, charts_of_sides, comparison_plot
from rl_gate.verdict import Extremes, Series
from support import verdicts
from support.runs import episodes

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")


def labels(*sides):
    """matplotlib puts each text of an SVG in a comment before its outlines."""
    return re.findall(r"<!-- (.*?) -->", comparison_plot(sides, "svg").decode())


def test_seeds_are_averaged_only_where_they_ran():
    short, long = np.array([[0.0, 2], [1, 3]]), np.array([[0.0, 1, 2, 3], [3, 4, np.nan, 8]])
    axis, mean, std = across_seeds([short, long])
    assert (axis.tolist(), mean.tolist()) == ([0, 1, 2, 3], [2, 3, 4.5, 8])
    np.testing.assert_allclose(std, [2**0.5, 2**0.5, 4.5**0.5, np.nan])


def test_runs_that_pool_other_rounds_share_an_axis_and_keep_their_extremes():
    extremes = {"reward_mean": Extremes(low=[0, 1], high=[4, 5])}
    long = Series(first_round=[0, 10], round=[9, 19], reward_mean=[2, 3], extremes=extremes)
    short = Series(first_round=[9, 17], round=[9, 17], reward_mean=[1, 1])
    (chart,), axis = charts_of_sides([[("a", long)], [("b", short)]])
    assert (axis.first_round, axis.round) == ([9, 17, 18], [9, 17, 19])
    np.testing.assert_equal(chart.lines[0].extremes, ([0, np.nan, 1], [4, np.nan, 5]))


def test_the_legend_says_what_the_spread_is_and_counts_empty_seeds():
    one, other = verdicts.passing().series, verdicts.collapsed().series
    assert labels(("a", [one, other, Series()]), ("b", [one]), ("c", [Series()]))[-3:] == [
        "a (mean ± 1 standard deviation of 2 seeds; 1 more without rewards)",
        "b (mean ± 1 standard deviation of its samples)",
        "c (no rewards)",
    ]


def test_sides_with_different_axes_say_so():
    assert "episode or round" in labels(("a", [verdicts.passing().series]), ("b", [episodes([1, 2]).judge().series]))


def test_labels_stay_text():
    drawn = labels((r"_$\frac{1$", []), ("\x1b[1m\n日", []))
    assert drawn[-2:] == [r"_$\frac{1$ (no rewards)", r"\x1b[1m\n\u65e5 (no rewards)"]


@pytest.mark.parametrize(("image_format", "start"), [("png", b"\x89PNG"), ("pdf", b"%PDF")])
def test_the_format_is_the_one_asked_for(image_format, start):
    assert comparison_plot([("a", [verdicts.passing().series])], image_format).startswith(start)
