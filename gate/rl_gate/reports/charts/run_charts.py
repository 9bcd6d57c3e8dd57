"""The report's charts. Titles and legends are left to the page, so no text from a tape is drawn into an image."""

import base64
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import cycle, product
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import PathPatch
from matplotlib.path import Path
from matplotlib.ticker import PercentFormatter

from rl_gate.evidence.table import METRIC, PART
from rl_gate.reports.charts import drawing
from rl_gate.reports.charts.drawing import COLOURS, INK, Floats, floats
from rl_gate.reports.charts.marks import Mark, Marks, Span
from rl_gate.verdict import FLAGGED, Extremes, NamedCurve, Quantity, Series

LIMIT_COLOUR = "#e5484d"

_HEIGHT, _NARROW, _WIDE = 2.2, 4.1, 8.8
_LEFT, _RIGHT, _BOTTOM, _TOP = 0.2, 0.2, 0.42, 0.08
_CHARACTER = 0.075
_MOST_DOTS = _MOST_RESTARTS = 40
_MOST_WITH_EXTREMES = 3  # lines of an image
_SHARES = {"truncated": "Truncated", "flat_groups": "Groups that do not vary", "success": "Success"}
_TITLES = {"reward": "Reward", "loss": "Loss", "lr": "Learning rate", "logprob_gap": "Log-probability gap"} | _SHARES
# What checks count: a title, and what it is a share of.
_COUNTED = {
    "unsound_answers": ("Blank or looping", "rewarded answers read"),
    "commonest_answer": ("The commonest late answer", "all answers"),
    "commonest_two_answers": ("The two commonest late answers", "all answers"),
    "copied_answers": ("Copies within a group", "long answers"),
    "wrong_answers": ("Wrong or ungraded", "audited answers"),
    "regraded_answers": ("Graded differently", "answers that came again"),
    "regraded_eval_answers": ("Graded differently", "answers that came again"),
    "samples_per_round": ("Samples per round", None),
}
_PATH_DATA = re.compile(rb'(?<= d=")[^"]*')
_UNSEEN = re.compile(
    rb'<!DOCTYPE.*?>|<metadata>.*?</metadata>|<!--.*?-->|<g id="[a-z0-9]+_\d+"/>| id="[a-z0-9]+_\d+"', re.DOTALL
)
# A span narrower than this share of the axis would not be seen.
_THINNEST = 0.004
# Above the chart each marked check has a strip of its own, which is this share of the height.
_LANE = 0.025


class Line(NamedTuple):
    values: Floats
    name: str = ""
    colour: str = COLOURS[0]
    style: str = "solid"
    extremes: tuple[Floats, Floats] | None = None  # the lowest and highest round of each point


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str
    lines: list[Line]
    band: tuple[Floats, Floats] | None = None
    is_share: bool = False
    from_zero: bool = False
    limits: tuple[float, ...] = ()
    versions: Floats | None = None  # the axis of a chart of evals, which need not lie on the run's own
    shows: frozenset[Quantity] = frozenset()
    marks: Sequence[Mark] = ()
    image: str = ""
    wide_image: str = ""

    @property
    def domain(self) -> str | None:
        return next(iter(self.shows)).domain if len(self.shows) == 1 else None

    @property
    def in_words(self) -> str:
        known = self.lines[0].values[np.isfinite(self.lines[0].values)]
        if len(self.lines) > 1 or not len(known):
            return self.title
        form = ".0%" if self.is_share else ".4g"
        return f"{self.title}, from {known[0]:{form}} to {known[-1]:{form}}"


def drawn(charts: Sequence[Chart], series: Series, marks: Marks) -> list[Chart]:
    """With their marks and images. The first stays first and is wide, as is an odd last one. Marked ones follow it."""
    charts = [
        replace(chart, marks=own) for chart, own in zip(charts, marks.by_chart or [[]] * len(charts), strict=True)
    ]
    charts[1:] = sorted(charts[1:], key=lambda chart: not chart.marks)
    wide = {0, len(charts) - 1} if len(charts) % 2 == 0 else {0}
    return [
        replace(
            chart,
            image=_draw(chart, series, marks, _NARROW),
            wide_image=_draw(chart, series, marks, _WIDE) if number in wide else "",
        )
        for number, chart in enumerate(charts)
    ]


def charts_of(series: Series, *, of_a_stretch: bool = False) -> Iterator[Chart]:
    """One for each thing that the run recorded. In a stretch of it, that nothing went unscored is news too."""

    def line(key: str) -> list[Line]:
        return [Line(floats(getattr(series, key)), extremes=_edges(series.extremes.get(key)))]

    if any(mean is not None for mean in series.reward_mean):
        band = drawing.reward_band(series) if series.reward_std else None
        caption = "mean, ± 1 standard deviation" if band else "mean"
        yield Chart("Reward", caption, line("reward_mean"), band, shows=_of("reward"))
    if series.success_rate:
        rate = floats(series.success_rate)
        margin = 2 * floats(series.success_error or [None])
        band = np.maximum(rate - margin, 0), np.minimum(rate + margin, 1)
        caption = "rate, ± 2 standard errors" if series.samples else "rate"
        yield Chart("Success", caption, line("success_rate"), band, not (rate > 1).any(), shows=_of("success"))
    if series.evals.scores:
        lines, shows = _named_lines(series.evals.scores), frozenset({Quantity(curve="reward", in_evals=True)})
        yield Chart("Evals", "mean over tasks", lines, versions=floats(series.evals.versions), shows=shows)
    yield from _of_findings(series.named)
    if series.varying_share:
        yield Chart("Groups that vary", "in reward", line("varying_share"), is_share=True, shows=_of("flat_groups"))
    if series.parts:
        has_gaps = any(None in values for values in series.parts.values())
        lines = [
            each._replace(extremes=_edges(series.extremes.get(f"parts:{each.name}")))
            for each in _named_lines(series.parts)
        ]
        caption = "mean; no line where there is no score" if has_gaps else "mean"
        yield Chart("Reward parts", caption, lines, shows=_of(*(PART + name for name in series.parts)))
    if any(series.unscored) or (of_a_stretch and series.unscored):
        yield Chart("Unscored samples", "count", line("unscored"), from_zero=True, shows=_of("unscored"))
    if series.grad_norm:
        caption = "no line where it is missing or not finite" if None in series.grad_norm else ""
        yield Chart("Gradient norm", caption, line("grad_norm"), from_zero=True, shows=_of("grad_norm"))
    for title, key in (("Entropy", "entropy"), ("KL", "kl"), ("Length", "length")):
        if any(value is not None for value in getattr(series, key)):
            yield Chart(title, "mean", line(key), shows=_of(key))
    for name, guard in series.guards.items():
        bounds = {word: limit for word, limit in (("min", guard.min), ("max", guard.max)) if limit is not None}
        caption = "mean; " + ", ".join(f"{word} {limit:g}" for word, limit in bounds.items())
        if guard.values:
            lines = [Line(floats(guard.values), extremes=_edges(series.extremes.get(f"guards:{name}")))]
            shows = _of(METRIC + name, PART + name, name)
            yield Chart(f"Guard: {name}", caption, lines, limits=tuple(bounds.values()), shows=shows)


def _of_findings(named: Sequence[NamedCurve]) -> Iterator[Chart]:
    """Domains share a chart, while there are colours for them."""
    alike = defaultdict(list)
    for each in named:
        alike[each.about.curve, each.about.domain is None, *each.versions].append(each)
    for own in alike.values():
        yield from (_of_alike(own[at : at + len(COLOURS)]) for at in range(0, len(own), len(COLOURS)))


def _of_alike(named: Sequence[NamedCurve]) -> Chart:
    about, domains = named[0].about, [each.about.domain or "" for each in named]
    lines = [
        Line(floats(each.values), domain if named[1:] else "", colour, extremes=_edges(each.extremes))
        for each, domain, colour in zip(named, domains, COLOURS, strict=False)
    ]
    plain = _TITLES.get(about.curve) or about.curve.replace(PART, "Part ", 1).removeprefix(METRIC)
    title, share_of = _COUNTED.get(about.curve, (plain, None))
    if about.curve.startswith(FLAGGED):
        title, share_of = about.curve.replace(FLAGGED, "Flagged by ", 1), "training samples"
    is_share = bool(share_of or about.curve in _SHARES) and not any((line.values > 1).any() for line in lines)
    caption = f"share of {share_of}" if share_of else "share" if is_share else "mean"
    return Chart(
        title + " in evals" * about.in_evals + ("" if about.domain is None else f": {', '.join(domains)}"),
        "mean over tasks" if about.in_evals and not share_of else caption,
        lines,
        is_share=is_share,
        versions=floats(named[0].versions) if about.in_evals else None,
        shows=frozenset(each.about for each in named),
    )


def _of(*curves: str) -> frozenset[Quantity]:
    return frozenset(Quantity(curve=each) for each in curves)


def _edges(extremes: Extremes | None) -> tuple[Floats, Floats] | None:
    return None if extremes is None else (floats(extremes.low), floats(extremes.high))


def _named_lines(by_name: dict[str, list[float | None]]) -> list[Line]:
    looks = cycle(product(("solid", "dashed", "dotted"), COLOURS))
    return [
        Line(floats(values), name, colour, style)
        for (name, values), (style, colour) in zip(by_name.items(), looks, strict=False)
    ]


def _draw(chart: Chart, series: Series, marks: Marks, width: float) -> str:
    """As a data URL, which keeps each image's ids and styles out of the page."""
    unit, x = drawing.axis_of(series) if chart.versions is None else ("version", chart.versions)
    with drawing.canvas(width, _HEIGHT) as (figure, axes):
        if chart.band is not None:
            drawing.draw_band(axes, x, chart.band, COLOURS[0])
        for line in chart.lines:
            drawing.draw_line(axes, x, line.values, line.colour, line.style)
            if line.extremes and len(chart.lines) <= _MOST_WITH_EXTREMES:
                drawing.draw_extremes(axes, x, line.extremes, line.colour)
        if chart.is_share:
            axes.set_ylim(-0.04, 1.04)
            axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        if chart.from_zero:
            highest = (
                float(np.nan_to_num([chart.lines[0].values, *(chart.lines[0].extremes or ())]).max(initial=0)) or 1.0
            )
            axes.set_ylim(-0.04 * highest, 1.08 * highest)
            axes.locator_params("y", integer=highest >= 1 and highest.is_integer())
        for limit in floats(chart.limits):
            axes.axhline(limit, color=LIMIT_COLOUR, linewidth=1, linestyle="dotted")
        if chart.versions is None:
            _mark(axes, chart.marks, marks.extent, marks.restarts)
        else:
            _mark(axes, chart.marks, (x[0] - 0.5, x[-1] + 0.5), [])
        if chart.versions is not None and len(x) <= _MOST_DOTS:
            for line in chart.lines:
                axes.plot(x, line.values, "o", color=line.colour, markersize=3.5, zorder=3)
        axes.set_xlabel(unit, color=INK, fontsize=9, labelpad=2)
        # By hand, as matplotlib's own layout would draw each chart twice.
        ticks = axes.yaxis.get_major_formatter().format_ticks(list(axes.get_yticks()))
        left = _LEFT + _CHARACTER * max(4, *map(len, ticks))
        top = 1 - _TOP / _HEIGHT - _LANE * len(chart.marks)
        figure.subplots_adjust(left / width, _BOTTOM / _HEIGHT, 1 - _RIGHT / width, top)
        image = drawing.to_image(figure, "svg", transparent=True)
    image = re.sub(rb">\s+<", b"><", _UNSEEN.sub(b"", _PATH_DATA.sub(_compact, image)))
    return "data:image/svg+xml;base64," + base64.b64encode(image).decode()


def _compact(path: re.Match[bytes]) -> bytes:
    """matplotlib gives each point a line and six decimals, which is most of a report's size. Marks are upright."""
    data = re.sub(rb"\s*([A-Za-z])\s+", rb"\1", re.sub(rb"(\.\d)\d+", rb"\1", path[0]))
    data = re.sub(rb"M([\d.]+) ([\d.]+)L\1 ([\d.]+)L([\d.]+) \3L\4 \2(?![\d.])", rb"M\1 \2V\3H\4V\2", data)
    data = re.sub(rb"M([\d.]+) ([\d.]+)L\1 ", rb"M\1 \2V", data)
    return re.sub(rb"M([\d.]+) ([\d.]+)L([\d.]+) \2(?![\d.])", rb"M\1 \2H\3", data)


def _mark(axes: Axes, marks: Sequence[Mark], extent: Span, restarts: list[float]) -> None:
    start, end = extent
    axes.set_xlim(start - (end - start) / 100, end + (end - start) / 100)
    full_height = axes.get_xaxis_transform()

    def widened(spans: list[Span]) -> list[Span]:
        return [(first, max(last, first + _THINNEST * (end - start))) for first, last in spans]

    # One path for all of a check's spans, which is a third of the size of one for each.
    for lane, mark in enumerate(each for each in marks if each.spans):
        bars = [Path([(a, 0), (a, 1), (b, 1), (b, 0)]) for a, b in widened(mark.shaded)]
        shade = PathPatch(Path.make_compound_path(*bars), color=mark.colour, alpha=0.19, linewidth=0, zorder=0)
        shade.set(transform=full_height, gid=mark.check.status)
        axes.add_artist(shade)
        x = np.ravel([(a, b, np.nan) for a, b in widened(mark.spans)])
        (strip,) = axes.plot(x, np.full(len(x), 1 + _LANE * (lane + 0.6)), transform=full_height, scaley=False)
        strip.set(color=mark.colour, linewidth=2.2, solid_capstyle="butt", clip_on=False)
    if restarts := list({round((at - start) / (end - start) * _MOST_RESTARTS): at for at in restarts}.values()):
        x, y = np.repeat(restarts, 3), np.tile([0, 1, np.nan], len(restarts))
        axes.plot(x, y, transform=full_height, color=INK, linewidth=1, linestyle="dashed", gid="restart", scaley=False)
