"""An error as a page, with a way back."""

import re
from collections.abc import Mapping
from http import HTTPStatus

from fastapi import Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from rl_gate.service.pages.templating import fill, visitor_of
from rl_gate_tape.client import RUN_PATTERN

_FOR_PROGRAMS = re.compile(r"/(v1|metrics|healthz|openapi\.json|(runs/[^/]+|compare)/chart)(/|$)")
_WITH_A_SLASH = re.compile(r"/runs/?|/(compare|sign-out|runs(?:/[\w.-]+)+)/+", re.ASCII)
_PATTERN = re.compile(r"String should match pattern '[^']*'")


def wants_a_page(request: Request) -> bool:
    """On a page's route, and wherever else a browser strays outside the API."""
    if _FOR_PROGRAMS.match(request.scope["path"]):
        return False
    is_near_a_page = "route" in request.scope or _WITH_A_SLASH.fullmatch(request.scope["path"]) is not None
    return is_near_a_page or "text/html" in request.headers.get("accept", "")


def error_page(request: Request, status: int, detail: str, headers: Mapping[str, str] | None) -> Response:
    visitor = visitor_of(request)
    if status == HTTPStatus.NOT_FOUND and (meant := _page_meant(request, visitor.home)):
        return RedirectResponse(meant, HTTPStatus.PERMANENT_REDIRECT)
    run = request.path_params.get("run", "")
    is_on_its_page = request.scope["path"] == f"/runs/{run}" and not request.query_params
    leads_back = re.fullmatch(RUN_PATTERN, run) and not is_on_its_page and not detail.startswith("There is no run ")
    detail = _PATTERN.sub("that is not a value which this page takes", detail)
    if "route" not in request.scope:
        detail = "There is no page at this address."
    back = run if leads_back and status != HTTPStatus.FORBIDDEN else None
    page = fill("error.html", status=HTTPStatus(status), detail=detail, visitor=visitor, run=back)
    return HTMLResponse(page, status, headers)


def _page_meant(request: Request, home: str) -> str | None:
    """For an address that ends in a slash, or was cut back to /runs."""
    if "route" in request.scope or not (found := _WITH_A_SLASH.fullmatch(request.scope["path"])):
        return None
    return home + (found[1] or "") + (f"?{request.url.query}" if request.url.query else "")
