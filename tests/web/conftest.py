"""The dashboard in a real browser. A console error or an outside request fails any test."""

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support import require_tool

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    path = require_tool("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def page(browser):
    page, faults = browser.new_page(), []

    def only_loopback(route):
        if route.request.url.startswith(("http://127.0.0.1:", "file:")):
            route.continue_()
        else:
            faults.append(route.request.url)
            route.abort()

    page.route("**/*", only_loopback)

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
