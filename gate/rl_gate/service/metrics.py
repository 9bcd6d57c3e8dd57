"""Prometheus metrics. No label holds a run's name, so their number is bounded."""

import time

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_EVERY_RESPONSE = [(b"cache-control", b"no-store"), (b"x-content-type-options", b"nosniff")]


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Histogram("rl_gate_request_seconds", "Time to answer.", ["route", "status"], registry=registry)
        self.appended = Counter("rl_gate_appended_bytes", "Tape stored.", registry=registry)
        self.scanned = Counter("rl_gate_scanned_bytes", "Tape scanned for verdicts.", registry=registry)
        self.verdicts = Counter("rl_gate_verdicts", "Verdicts reached.", ["verdict"], registry=registry)


class Responses:
    """Times each response, and keeps caches from replaying a pass that has gone stale."""

    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app, self._metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        began, status = time.perf_counter(), 500

        async def send_marked(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message["headers"], *_EVERY_RESPONSE]
            await send(message)

        try:
            await self._app(scope, receive, send_marked)
        finally:
            route = getattr(scope.get("route"), "name", "unknown")
            self._metrics.requests.labels(route, status).observe(time.perf_counter() - began)
