"""What a page runs. It is all inside the page, whose Content-Security-Policy lets nothing else run."""

import base64
import hashlib
from functools import cache
from importlib.resources import files
from typing import NamedTuple

from markupsafe import Markup


class Bundle(NamedTuple):
    script: Markup
    style: Markup
    digest: str  # of the script, as a Content-Security-Policy names it


@cache
def for_charts() -> Bundle:
    # Each report is a copy of uPlot, so it carries uPlot's licence.
    licence, uplot = _read("vendor/uplot/LICENSE"), _read("vendor/uplot/uPlot.iife.min.js")
    script = f"/* uPlot:\n{licence}*/\n{uplot}\n{_read('charts.js')}"
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return Bundle(Markup(script), Markup(_read("vendor/uplot/uPlot.min.css")), f"sha256-{digest}")


def _read(name: str) -> str:
    """As text, which turns a checkout's CRLF into the newlines that a browser hashes."""
    return files(__package__).joinpath(f"static/{name}").read_text(encoding="utf-8")
