"""Who may do what. A server with no token is open, but only to programs on its own machine."""

import base64
import ipaddress
import re

from fastapi import Request

from rl_gate.service.problems import Refusal
from rl_gate.service.tokens import Tokens

_HOST = re.compile(r"(?:\[(.*)\]|([^:]*))(?::\d+)?")


class Access:
    def __init__(self, tokens: Tokens, *, on_loopback: bool) -> None:
        self._tokens = tokens
        self._may_be_open = on_loopback

    def check(self, request: Request, scope: str | None, is_page: bool) -> None:
        if self._is_open():
            _check_local(request)
            return
        if scope is None:
            return
        token = _token_of(request)
        scopes = self._tokens.scopes_of(token) if token else None
        if scopes is None:
            cause = "The token is unknown or revoked." if token else f"This needs a token with the scope {scope}."
            challenge = f'{"Basic" if is_page else "Bearer"} realm="rl-gate"'
            how = "Give a token as the password, with any user name." if is_page else "See `rl-gate token create`."
            raise Refusal(401, f"{cause} {how}", {"WWW-Authenticate": challenge})
        if scope not in scopes:
            raise Refusal(403, f"The token lacks the scope {scope}. See `rl-gate token create`.")

    def _is_open(self) -> bool:
        """The first token closes a running server, for good."""
        if self._may_be_open and self._tokens.any_defined():
            self._may_be_open = False
        return self._may_be_open


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _check_local(request: Request) -> None:
    """Any web page can make a browser call a loopback port, but not with these headers."""
    host = request.headers.get("host", "").lower()
    name = _HOST.fullmatch(host)
    is_local = name is not None and is_loopback(name[1] or name[2] or "")
    if not is_local or request.headers.get("origin", f"http://{host}") != f"http://{host}":
        raise Refusal(403, "With no token defined, a foreign Host or Origin is refused. See `rl-gate token create`.")


def _token_of(request: Request) -> str | None:
    scheme, _, value = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return value.strip()
    # A browser repeats Basic credentials on requests that other sites cause, so they can only read.
    if scheme.lower() != "basic" or request.method != "GET":
        return None
    try:
        user, _, password = base64.b64decode(value).decode().partition(":")
    except ValueError:
        return None
    return password or user
