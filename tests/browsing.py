"""Opens a report in a browser, and reads what it shows."""

from contextlib import contextmanager

import pytest

import browser as browsers

_ROWS = """rows => rows.map(row => Object.fromEntries([...row.cells].map((cell, at) => [
  row.closest("table").tHead.rows[0].cells[at].dataset.column,
  cell.dataset.value ? Number(cell.dataset.value)
    : cell.querySelector(":scope > .name")?.title ?? cell.textContent,
])))"""


def started(name):
    if getattr(browsers, name.upper()) is None:
        pytest.skip(f"needs {name} on PATH")
    with getattr(browsers, name)() as browser:
        yield browser


@contextmanager
def watched(browser, file, address="", **options):
    """Fail on any error or warning in the console, and on any request but that for the file."""
    page = browser.new_page(**{"viewport": {"width": 1280, "height": 720}} | options)
    problems = []
    page.on("console", lambda one: one.type in ("error", "warning") and problems.append(one.text))
    page.on("pageerror", lambda one: problems.append(one.message))
    page.on("dialog", lambda one: problems.append(one.message))
    page.on("request", lambda one: one.url.startswith(file.as_uri()) or problems.append(one.url))
    page.goto(file.as_uri() + address)
    yield page
    page.wait_for_selector(browsers.READY)
    page.close()
    assert problems == []


def shown(page, key):
    return page.eval_on_selector_all(f"#{key} tbody tr", _ROWS)


def all_rows(page, key):
    while (more := page.locator(f"#{key} .more")).is_visible():
        more.click()
    return shown(page, key)


def time_range(page):
    return page.eval_on_selector(".range", "one => [+one.dataset.from, +one.dataset.to]")
