"""The dashboard in a real browser. A console error or an outside request fails any test."""

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support import require_tool

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def context():
    """Shared, so that Plotly is fetched and compiled once. No host name resolves in it."""
    path = require_tool("chromium-headless-shell")
    offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    flags = [
        offline,
        "--disable-gpu",
        "--renderer-process-limit=1",
        "--disable-site-isolation-trials",
    ]
    with sync_playwright() as playwright:
        context = playwright.chromium.launch(executable_path=path, args=flags).new_context()
        context.new_page()  # keeps the one renderer alive between tests
        yield context


@pytest.fixture
def page(context):
    context.clear_cookies()
    page, faults = context.new_page(), []
    local = ("http://127.0.0.1:", "file:", "blob:", "data:")
    page.on("request", lambda sent: sent.url.startswith(local) or faults.append(sent.url))

    def note(message):
        if message.type == "error" and message.location["url"] not in page.expected_to_fail:
            faults.append(message.text)

    page.expected_to_fail = set()
    page.on("console", note)
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: faults.append(dialog.message))
    yield page
    page.close()
    assert faults == []


@pytest.fixture
def traces(page):
    """The traces of the chart with this label, and its layout."""

    def read(label):
        chart = page.get_by_role("img", name=label).first
        expect(chart.locator(".main-svg").first).to_be_visible()
        figure = chart.evaluate("chart => chart.figure")
        return figure["data"], figure["layout"]

    return read
