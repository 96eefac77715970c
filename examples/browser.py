"""Starts a browser that is installed, for the tests, the benchmark and the README's picture."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from playwright.sync_api import Browser, sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
FIREFOX = shutil.which("firefox-esr") or shutil.which("firefox")
READY = "body[data-ready]"  # the report sets it when its last chart is drawn


@contextmanager
def chromium() -> Iterator[Browser]:
    """Without one on PATH, take the one that `playwright install chromium` brings."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu"])
        yield browser
        browser.close()


@contextmanager
def firefox() -> Iterator[Browser]:
    """The channel makes Playwright drive Mozilla's own build, where it would want a patched one."""
    with sync_playwright() as playwright:
        browser = playwright.firefox.launch(executable_path=FIREFOX, channel="moz-firefox")
        yield browser
        browser.close()
