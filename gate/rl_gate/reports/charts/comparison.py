"""The learning curves of two sides of a comparison, in one picture or as the charts of a page."""

from collections.abc import Iterator, Sequence
from itertools import cycle, pairwise
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.font_manager import findfont, get_font
from matplotlib.lines import Line2D
from matplotlib.text import Text

from rl_gate.reports.charts import drawing
from rl_gate.reports.charts.drawing import COLOURS, INK, Floats
from rl_gate.reports.charts.marks import Marks, extent_of
from rl_gate.reports.charts.run_charts import Chart, Line
from rl_gate.reports.html import about_drawn
from rl_gate.reports.wording import clip
from rl_gate.verdict import Series

_MAX_POINTS = 400
_CHARTED = {"reward_mean": "Reward", "success_rate": "Success", "varying_share": "Groups that vary"}
_CHARTED |= {"length": "Length", "entropy": "Entropy", "kl": "KL"}
_SHARES = ("success_rate", "varying_share")
_STYLES = ("solid", "dashed", "dotted")

Sides = Sequence[Sequence[tuple[str, Series]]]  # each run's name and series
_Drawn = list[tuple[Line, Series]]  # a line with no values yet, and its run


def about_sides(sides: Sides) -> dict[str, Any]:
    """What charts.html needs to draw each run of each side."""
    charts, axis = charts_of_sides(sides)
    return about_drawn(charts, axis, Marks(extent_of(axis), [], [])) if axis.round else {"charts": []}


def charts_of_sides(sides: Sides) -> tuple[list[Chart], Series]:
    """With an axis that has the points of them all."""
    runs = [
        (Line(np.zeros(0), name, colour, style), series)
        for side, colour in zip(sides, COLOURS, strict=False)
        for (name, series), style in zip(side, cycle(_STYLES))
    ]
    trained = [(line, series) for line, series in runs if series.round]
    if trained and all(series.episodes for _, series in trained):
        points = sorted({each for _, series in trained for each in series.episodes})
        axis = Series(first_round=points, round=points, episodes=points)
    else:
        begins = dict(sorted(span for _, it in trained for span in zip(it.round, it.first_round, strict=True)))
        # Runs of different lengths pool different rounds, and the points must not overlap.
        firsts = [*list(begins.values())[:1], *(max(begins[last], before + 1) for before, last in pairwise(begins))]
        axis = Series(first_round=firsts, round=list(begins))
    charts = list(_of_training(trained, axis))
    charts[2:2] = _of_evals(runs)
    return charts, axis


def _of_training(runs: _Drawn, axis: Series) -> Iterator[Chart]:
    for key, title in _CHARTED.items():
        lines = [_on(axis, line, it, key) for line, it in runs if any(each is not None for each in getattr(it, key))]
        if lines:
            is_share = key in _SHARES and not any((line.values > 1).any() for line in lines)
            yield Chart(title, "in training", lines, is_share=is_share)


def _on(axis: Series, line: Line, series: Series, key: str) -> Line:
    own = series.episodes if axis.episodes else series.round
    line = line._replace(values=_along(axis.round, own, getattr(series, key)))
    if (extremes := series.extremes.get(key)) is None:
        return line
    low, high = edges = np.full((2, len(axis.round)), np.nan)
    edges[:, np.searchsorted(axis.round, own)] = drawing.floats(extremes.low), drawing.floats(extremes.high)
    return line._replace(extremes=(low, high))


def _of_evals(runs: _Drawn) -> Iterator[Chart]:
    for name in dict.fromkeys(name for _, series in runs for name in series.evals.scores):
        own = [(line, series.evals) for line, series in runs if name in series.evals.scores]
        versions = sorted({version for _, evals in own for version in evals.versions})
        lines = [line._replace(values=_along(versions, evals.versions, evals.scores[name])) for line, evals in own]
        is_aligned = all(evals.versions == versions for _, evals in own)
        caption = "mean over tasks" if is_aligned else "mean over tasks; interpolated between a run's own evals"
        yield Chart(f"Evals: {name}", caption, lines, versions=drawing.floats(versions))


def _along(axis: Sequence[int], x: Sequence[int], y: Sequence[float | None]) -> Floats:
    """No curve is extended past its ends."""
    values: Floats = np.interp(drawing.floats(axis), drawing.floats(x), drawing.floats(y), left=np.nan, right=np.nan)
    return values


def comparison_plot(sides: Sequence[tuple[str, Sequence[Series]]], image_format: str) -> bytes:
    """Each side has a label and a Series for each seed. `image_format` is one of matplotlib's, such as "png"."""
    units: set[str] = set()
    with drawing.canvas(8, 4.5) as (figure, axes):
        keys, labels = [], []
        for (label, seeds), colour in zip(sides, cycle(COLOURS)):
            drawable = [series for series in seeds if any(mean is not None for mean in series.reward_mean)]
            units.update(drawing.axis_of(series)[0] for series in drawable)
            what = _draw_side(axes, drawable, colour)
            lacking = f"; {len(seeds) - len(drawable)} more without rewards" if 0 < len(drawable) < len(seeds) else ""
            keys.append(Line2D([], [], color=colour, linewidth=2))
            labels.append(f"{clip(label, 40)} ({what}{lacking})")
        axes.set_xlabel(" or ".join(sorted(units)), color=INK)
        axes.set_ylabel("training reward", color=INK)
        legend = figure.legend(keys, ["label"] * len(keys), loc="outside upper left", frameon=False, labelcolor="black")
        # Set afterwards, as some versions of matplotlib leave out a label that starts with an underscore.
        for text, label in zip(legend.get_texts(), labels, strict=True):
            text.set_text(_spelt_out(label, text))
        figure.set_layout_engine("constrained")
        return drawing.to_image(figure, image_format)


def _spelt_out(label: str, text: Text) -> str:
    """Characters that the font lacks would all be the same box, and two labels could not be told apart."""
    font = get_font(findfont(text.get_fontproperties()))
    return "".join(char if font.get_char_index(ord(char)) else ascii(char)[1:-1] for char in label)


def _draw_side(axes: Axes, seeds: Sequence[Series], colour: str) -> str:
    """Returns what was drawn, in words."""
    if not seeds:
        return "no rewards"
    curves = [(drawing.axis_of(series)[1], drawing.floats(series.reward_mean)) for series in seeds]
    if len(seeds) == 1:
        drawing.draw_band(axes, curves[0][0], drawing.reward_band(seeds[0]), colour)
        drawing.draw_line(axes, *curves[0], colour)
        return "mean ± 1 standard deviation of its samples"
    for curve in curves:
        axes.plot(*curve, color=colour, linewidth=0.6, alpha=0.35)
    x, mean, std = across_seeds(curves)
    drawing.draw_band(axes, x, (mean - std, mean + std), colour)
    drawing.draw_line(axes, x, mean, colour)
    return f"mean ± 1 standard deviation of {len(seeds)} seeds"


def across_seeds(curves: Sequence[tuple[Floats, Floats]]) -> tuple[Floats, Floats, Floats]:
    """The axis, mean and deviation. No curve is extended past its ends, and one curve alone has no deviation."""
    known = [(x[np.isfinite(y)], y[np.isfinite(y)]) for x, y in curves]
    axis = np.unique(np.concatenate([x for x, _ in known]))
    axis = axis[np.unique(np.linspace(0, len(axis) - 1, _MAX_POINTS).round().astype(int))]
    values = np.ma.masked_invalid([np.interp(axis, x, y, left=np.nan, right=np.nan) for x, y in known])
    return axis, values.mean(axis=0).filled(np.nan), values.std(axis=0, ddof=1).filled(np.nan)
