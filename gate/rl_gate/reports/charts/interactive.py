"""What makes the charts interactive: static/charts.js, and their numbers for it.

The script takes their names from the page, so no text from a tape is here.
"""

import base64
import hashlib
import json
import math
import zlib
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

import numpy as np
from markupsafe import Markup

from rl_gate.reports.charts.drawing import INK, Floats, axis_of, floats
from rl_gate.reports.charts.marks import Marks
from rl_gate.reports.charts.run_charts import LIMIT_COLOUR, Chart, charts_of
from rl_gate.verdict import Series

# uPlot finds no ticks for values outside these bounds. Such a chart stays an image.
_SMALLEST, _LARGEST = 1e-9, 1e13


def as_json(charts: Sequence[Chart], series: Series, marks: Marks) -> Markup:
    unit, x = axis_of(series)
    plots = {
        "ink": INK,
        "limitColour": LIMIT_COLOUR,
        "unit": unit,
        "extent": marks.extent,
        "restarts": marks.restarts,
        "charts": [_plot(chart) if _can_be_plotted(chart, x) else None for chart in charts],
        "whole": _numbers(charts, series),
    }
    return _dumped(plots)


def detail_as_json(series: Series, first: int = 1, charts: Sequence[Chart] | None = None) -> Markup:
    """The numbers that a zoomed chart shows. `first` is the episode at which they begin."""
    return _dumped(_numbers(list(charts_of(series, of_a_stretch=True)) if charts is None else charts, series, first))


def _dumped(value: object) -> Markup:
    return Markup(json.dumps(value, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c"))


def _numbers(charts: Sequence[Chart], series: Series, first: int = 1) -> dict[str, Any]:
    points: dict[str, Any] = {"firsts": series.first_round, "lasts": series.round}
    if series.episodes:
        firsts = [first, *(each + 1 for each in series.episodes[:-1])]
        points = {"firsts": firsts, "lasts": series.episodes, "rounds": [series.first_round, series.round]}
    return points | {
        "charts": {
            _key(chart.title): {
                "versions": None if chart.versions is None else [int(each) for each in chart.versions],
                "band": _edges(chart.band),
                "lines": {_key(it.name): [_short(it.values), *(_edges(it.extremes) or ())] for it in chart.lines},
            }
            for chart in charts
        }
    }


def _key(name: str) -> int:
    """By which the script finds a chart or a line among the numbers of a stretch."""
    return zlib.crc32(ascii(name).encode())


def _can_be_plotted(chart: Chart, x: Floats) -> bool:
    values = np.concatenate([floats(chart.limits), *(chart.band or ()), *(line.values for line in chart.lines)])
    largest = np.abs(values[np.isfinite(values)]).max(initial=0)
    furthest = np.abs(x if chart.versions is None else chart.versions).max(initial=0)
    return bool(furthest < _LARGEST and (largest == 0 or _SMALLEST < largest < _LARGEST))


def _plot(chart: Chart) -> dict[str, Any]:
    return {
        "key": _key(chart.title),
        "lines": [{"key": _key(line.name), "colour": line.colour, "style": line.style} for line in chart.lines],
        "hasBand": chart.band is not None,
        "isShare": chart.is_share,
        "fromZero": chart.from_zero,
        "ofEvals": chart.versions is not None,
        "limits": [limit for limit in chart.limits if math.isfinite(limit)],
        "marks": [{"colour": it.colour, "spans": it.spans, "shaded": it.shaded} for it in chart.marks if it.spans],
    }


def _edges(edges: tuple[Floats, Floats] | None) -> list[list[float | None]] | None:
    return edges and [_short(edge) for edge in edges]


def _short(values: Floats) -> list[float | None]:
    return [float(f"{value:.6g}") if math.isfinite(value) else None for value in values]


class Bundle(NamedTuple):
    script: Markup
    style: Markup
    digest: str  # of the script, as a Content-Security-Policy names it


@cache
def bundle() -> Bundle:
    """It is all inside the page, whose Content-Security-Policy lets nothing else run."""
    # Each report is a copy of uPlot, so it carries uPlot's licence.
    licence, uplot = _read("vendor/uplot/LICENSE"), _read("vendor/uplot/uPlot.iife.min.js")
    script = f"/* uPlot:\n{licence}*/\n{uplot}\n{_read('charts.js')}"
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return Bundle(Markup(script), Markup(_read("vendor/uplot/uPlot.min.css")), f"sha256-{digest}")


def _read(name: str) -> str:
    """As text, which turns a checkout's CRLF into the newlines that a browser hashes."""
    return files("rl_gate.reports").joinpath(f"static/{name}").read_text(encoding="utf-8")
