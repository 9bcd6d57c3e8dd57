"""Headless Chromium, from PATH or from the CHROMIUM setting."""

import os
import shutil
import threading
from contextlib import contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from playwright.sync_api import sync_playwright

WIDE, NARROW = {"width": 1200, "height": 900}, {"width": 360, "height": 740}

_OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]


@contextmanager
def chromium():
    """A playwright Browser. Only one can be open in a thread, so a fixture that holds it has module scope."""
    path = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
    assert path, "Chromium is not on PATH. Install it (apt-get install chromium), or set CHROMIUM to its path."
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=path, args=_OFFLINE) as browser:
        yield browser


@contextmanager
def visit(browser, url, viewport=WIDE, *, refusals=(), **settings):
    """The loaded page, which must raise no dialog and log no error.

    `refusals` are the statuses that the test expects, and `settings` are those of a playwright context.
    """
    troubles = []
    with browser.new_context(viewport=viewport, **settings) as context:
        context.set_default_timeout(120_000)
        page = context.new_page()
        page.on("dialog", lambda dialog: (troubles.append(dialog.message), dialog.dismiss()))
        page.on("pageerror", lambda error: troubles.append(str(error)))
        page.on("console", lambda message: message.type == "error" and troubles.append(message.text))
        page.goto(url)
        yield page
    assert not [each for each in troubles if not any(f"a status of {status}" in each for status in refusals)]


def answer_logins(page, tokens):
    """Each time that the browser would ask its user, give the next token, or cancel. Returns the realms asked for."""
    session, realms = page.context.new_cdp_session(page), []

    def answer(event):
        realms.append(event["authChallenge"]["realm"])
        given = {"response": "CancelAuth"}
        if tokens:
            given = {"response": "ProvideCredentials", "username": "anyone", "password": tokens.pop(0)}
        session.send("Fetch.continueWithAuth", {"requestId": event["requestId"], "authChallengeResponse": given})

    session.on("Fetch.authRequired", answer)
    session.on(
        "Fetch.requestPaused", lambda event: session.send("Fetch.continueRequest", {"requestId": event["requestId"]})
    )
    session.send("Fetch.enable", {"handleAuthRequests": True})
    return realms


@contextmanager
def behind_a_proxy(url, prefix):
    """The address of a loopback proxy that strips the prefix, and has nothing outside it."""

    class Proxy(BaseHTTPRequestHandler):
        def do_GET(self):
            if not self.path.startswith(f"{prefix}/"):
                self.send_error(502, "Outside the prefix")
                return
            server = HTTPConnection(url.removeprefix("http://"))
            server.request("GET", self.path.removeprefix(prefix), headers=dict(self.headers))
            answer = server.getresponse()
            self.send_response_only(answer.status)
            for name, value in answer.getheaders():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(answer.read())
            server.close()

    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{proxy.server_port}{prefix}"
        finally:
            proxy.shutdown()


def scrolls_sideways(page):
    return page.evaluate("document.documentElement.scrollWidth > document.documentElement.clientWidth")
