"""Answer in time when the database does not. A frozen one keeps its connections open, so no driver times out."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import Request, Response

from rl_gate.service.problems import Refusal

_SECONDS = 3

Handler = Callable[[Request], Coroutine[Any, Any, Response]]


def with_deadline(handle: Handler) -> Handler:
    """Only for a route that writes nothing: its thread goes on waiting, until the database or its pool gives up."""

    async def in_time(request: Request) -> Response:
        answer = asyncio.create_task(handle(request))
        try:
            if not (await asyncio.wait([answer], timeout=_SECONDS))[0]:
                raise Refusal(503, f"The database did not answer within {_SECONDS} seconds.")
            return answer.result()
        finally:
            answer.cancel()

    return in_time
