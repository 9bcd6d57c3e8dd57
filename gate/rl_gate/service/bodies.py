"""Read a request's body within the size limit, and check that it is JSON Lines."""

import asyncio
import gzip
import io
import re
import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import msgspec
from fastapi import Request
from pydantic import BaseModel, ValidationError
from starlette.concurrency import run_in_threadpool

from rl_gate.service.problems import Refusal, invalid
from rl_gate_tape import framing
from rl_gate_tape.decoding import BadLine, parse_object
from rl_gate_tape.streams import MAX_LINE_BYTES

MAX_BATCH_BYTES = MAX_LINE_BYTES
MAX_JSON_BYTES = 1 << 16

# The decoder holds the interpreter while it runs, so a large body is checked in pieces.
_BLOCK_BYTES = 1 << 18
_SMALL_BYTES, _SMALL_AT_ONCE = 4 << 20, 8

_TEXT_SHARE = re.compile(rb'"text_share"\s*:\s*[0-9.]*[1-9]')
_SEALED_TEXT = re.compile(rb',"(?:prompt|completion)":["\[]')

Result = TypeVar("Result")
Model = TypeVar("Model", bound=BaseModel)


class _Overflow(Exception):
    """Gzip data holds more than was to be unpacked."""


class _AnyObject(msgspec.Struct, gc=False):
    pass


_decoder = msgspec.json.Decoder(_AnyObject)


class Unpacker:
    """Bounds the memory of gzip bodies, which grow a thousandfold: a few small ones at a time, and one large one."""

    def __init__(self) -> None:
        self._small, self._large = asyncio.Semaphore(_SMALL_AT_ONCE), asyncio.Lock()

    async def use(self, request: Request, limit: int, work: Callable[[bytes], Result]) -> Result:
        """Runs `work` on the body, in a thread. A turn begins once all has arrived, so a slow client holds none."""
        sent, is_gzip = await _receive(request, limit)
        if not is_gzip:
            return await run_in_threadpool(work, sent)
        async with self._small:
            with suppress(_Overflow):
                return await run_in_threadpool(lambda: work(_gunzip(sent, min(limit, _SMALL_BYTES))))
        async with self._large:
            try:
                return await run_in_threadpool(lambda: work(_gunzip(sent, limit)))
            except _Overflow:
                raise _too_large(limit) from None


async def read_json(request: Request, model: type[Model], limit: int = MAX_JSON_BYTES) -> Model:
    """Not left to FastAPI, so that the limit holds and `curl -d` needs no Content-Type. No body is an empty object."""
    sent, is_gzip = await _receive(request, limit)
    try:
        body = await run_in_threadpool(_gunzip, sent, limit) if is_gzip else sent
        return model.model_validate_json(body or b"{}")
    except _Overflow:
        raise _too_large(limit) from None
    except ValidationError as error:
        raise invalid(error.errors()) from None


def takes(model: type[BaseModel]) -> dict[str, Any]:
    """Such a body, for the OpenAPI document."""
    schema = model.model_json_schema(ref_template="#/components/schemas/{model}")
    schema.pop("$defs", None)
    return {"required": bool(schema.get("required")), "content": {"application/json": {"schema": schema}}}


def announces_text(body: bytes) -> bool:
    """Release 0.1 wrote neither of these, so its tapes stay open to every reader, whatever keys they have."""
    if b'"text_share"' in body and any(
        b'"rl_run_start"' in line and _TEXT_SHARE.search(line) for line in body.split(b"\n")
    ):
        return True
    # A sealed batch may come before its run's start does.
    return b'{"event":"rl_commit",' in body[-1024:] and _SEALED_TEXT.search(body) is not None


async def _receive(request: Request, limit: int) -> tuple[bytes, bool]:
    encoding = request.headers.get("content-encoding", "identity").lower()
    if encoding not in ("identity", "gzip"):
        raise Refusal(415, "The only Content-Encoding accepted is gzip.")
    if int(request.headers.get("content-length", 0)) > limit:
        raise _too_large(limit)
    chunks, size = [], 0
    async for chunk in request.stream():
        chunks.append(chunk)
        size += len(chunk)
        if size > limit:
            raise _too_large(limit)
    return b"".join(chunks), encoding == "gzip"


def check_json_lines(body: bytes) -> None:
    """Each line must be blank or a JSON object, as the judge reads JSON. What the objects hold is for the judge."""
    if not body:
        raise Refusal(422, "The body is empty. Send one JSON object to a line.")
    start = 0
    while start < len(body):
        end = body.find(b"\n", start + _BLOCK_BYTES) + 1 or len(body)
        block = body[start:end]
        for number, line in () if _is_ordinary(block) else framing.filled_lines(block):
            try:
                if not _is_ordinary(line):
                    parse_object(line)
            except BadLine as error:
                number += body.count(b"\n", 0, start)
                raise Refusal(422, f"Line {number}: {error.args[0]}. Nothing was stored.", line=number) from None
        start = end


def _is_ordinary(block: bytes) -> bool:
    """The decoder takes any space between and inside objects, but no JSON value holds "}", a newline and "{"."""
    try:
        objects = len(_decoder.decode_lines(block if block.isascii() else block.decode()))
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return False
    return block.count(b"}\n{") == objects - 1 == block.count(b"\n", 0, -1)


def _gunzip(body: bytes, limit: int) -> bytes:
    try:
        content = gzip.GzipFile(fileobj=io.BytesIO(body)).read(limit + 1)
    except (OSError, EOFError, zlib.error):
        raise Refusal(400, "The body is not whole gzip data, and nothing was stored.") from None
    if len(content) > limit:
        del content  # The traceback would keep it alive.
        raise _Overflow
    return content


def _too_large(limit: int) -> Refusal:
    return Refusal(413, f"The body is over the limit of {limit:,} bytes, which also holds after gzip. Send less.")
