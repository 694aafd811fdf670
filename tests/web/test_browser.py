"""The dashboard in a real browser. A console error or an outside request fails any test."""

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright

from harness.data import binary, multiclass
from harness.servers import Server
from tests.support import require_tool

MARKUP = '<img src=x onerror="alert(1)"><b>x</b>'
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
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: faults.append(dialog.message))
    yield page
    page.close()
    assert faults == []


@pytest.fixture
def saved(tmp_path):
    scores, labels = binary(2_000, scale=2)
    table = pd.DataFrame({"Weight": "80 kg", "Churned": labels.astype(bool), "Risk": scores})
    table.to_csv(tmp_path / "saved.csv", sep=";", decimal=",", encoding="utf-16")
    return tmp_path / "saved.csv"


def test_upload_report_fit_and_roll_back(page, server, model_id, saved):
    page.goto(f"{server.url}/ui/upload")
    page.get_by_label("CSV file").set_input_files(saved)
    page.get_by_label("Risk").select_option("score")
    page.get_by_label("Churned").select_option("label")
    page.get_by_role("button", name="Show a report").click()
    expect(page.get_by_role("alert")).to_contain_text('Line 2, column "Weight"')
    page.locator("select[data-position='2']").select_option("")
    page.get_by_role("button", name="Show a report").click()
    expect(page.get_by_text("These scores are miscalibrated")).to_be_visible()
    expect(page.locator(".chart .point").first).to_be_visible()

    server.client.fit(model_id, *binary(100), method="identity")
    page.get_by_label("Model ID").fill(model_id)
    page.get_by_role("button", name="Fit a calibrator").click()
    expect(page.get_by_text("It helps.")).to_be_visible()
    expect(page.locator(".chart .legendtext")).to_contain_text(["Raw", "Calibrated"])
    page.get_by_role("button", name="Roll back").click()
    expect(page.get_by_role("button", name="Promote")).to_be_visible()
    assert server.client.model(model_id).active_version == 1


def test_a_drift_alert_shows_on_a_phone(page, server, model_id):
    server.client.fit(model_id, *binary(4_000))
    times = np.datetime64("2024-01-01") + np.arange(4_000).astype("m8[m]") * 5
    server.client.observe(model_id, *binary(4_000, 1, shift=1, mean=-1.55), timestamps=times)
    page.set_viewport_size({"width": 360, "height": 740})
    page.goto(f"{server.url}/?limit=1000")
    expect(page.get_by_role("row").filter(has_text=model_id)).to_contain_text("drift")
    page.get_by_role("link", name=model_id).click()
    expect(page.get_by_role("alert")).to_contain_text("overpredicts")
    expect(page.locator(".legendtext").filter(has_text="Noise")).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_markup_stays_text(page, server, model_id, command, tmp_path):
    logits, labels = multiclass(300, 3)
    classes = [MARKUP, "<b>x</b>", "</script>'"]
    server.client.fit(
        model_id,
        logits,
        np.array(classes)[labels],
        classes=classes,
        score_type="logit",
        description=MARKUP,
    )
    page.goto(f"{server.url}/ui/models/{model_id}")
    expect(page.locator(".legendtext").filter(has_text="<b>x</b>")).to_have_count(1)
    expect(page.locator("table")).to_contain_text([MARKUP])
    expect(page.locator("main img, main b")).to_have_count(0)

    pd.DataFrame({"score": [0.1, 0.9], "label": [0, 1], "segment": MARKUP}).to_csv(
        tmp_path / "s.csv"
    )
    command("report", "s.csv", "--html", "report.html")
    page.goto((tmp_path / "report.html").as_uri())
    expect(page.get_by_role("rowheader", name=MARKUP)).to_be_visible()
    expect(page.locator(".chart .point").first).to_be_visible()


def test_sign_in_and_out(page):
    with Server(admin_keys="admin", client_keys="reader") as server:
        page.goto(server.url)
        for key, shown in (("wrong", "not known"), ("reader", "No models yet")):
            page.get_by_label("Key").fill(key)
            page.get_by_role("button", name="Sign in").click()
            expect(page.get_by_text(shown)).to_be_visible()
        page.get_by_role("link", name="Upload scores").click()
        expect(page.get_by_role("button", name="Show a report")).to_be_visible()
        expect(page.get_by_role("button", name="Fit a calibrator")).to_have_count(0)
        page.get_by_role("button", name="Sign out").click()
        page.goto(server.url)
        expect(page.get_by_label("Key")).to_be_visible()


def test_the_reference_works_offline_and_runs_its_example(page, server):
    page.goto(f"{server.url}/docs")
    page.get_by_text("/models/{model_id}/fit").click()
    page.get_by_role("button", name="Try it out").click()
    page.get_by_role("button", name="Execute").click()
    expect(page.locator(".live-responses-table .response .response-col_status")).to_have_text("201")
