"""Headless Chromium, from PATH or from the CHROMIUM setting."""

import os
import shutil
from contextlib import contextmanager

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
def visit(browser, url, viewport=WIDE, **settings):
    """The loaded page, which must raise no dialog and log no error. `settings` are those of a playwright context."""
    troubles = []
    with browser.new_context(viewport=viewport, **settings) as context:
        page = context.new_page()
        page.on("dialog", lambda dialog: (troubles.append(dialog.message), dialog.dismiss()))
        page.on("pageerror", lambda error: troubles.append(str(error)))
        page.on("console", lambda message: message.type == "error" and troubles.append(message.text))
        page.goto(url)
        yield page
    assert not troubles


def scrolls_sideways(page):
    return page.evaluate("document.documentElement.scrollWidth > document.documentElement.clientWidth")
