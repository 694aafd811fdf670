import json
import re
import subprocess
import sys
from datetime import UTC, datetime

import numpy as np
import pytest
from playwright.sync_api import expect
from scipy.special import logit

from harness import slips
from harness.data import at_rate, binary, multiclass
from harness.servers import Server, nginx, wait_until
from tests.server.monitor.test_webhooks import receiver
from tests.support import require_tool


def days_back(n, days):
    now = np.datetime64(datetime.now(UTC).replace(tzinfo=None), "s")
    return now - np.linspace(days * 86_400, 60, n).astype("m8[s]")


def named(data, name):
    return next(trace for trace in data if trace.get("name") == name)


@pytest.fixture
def hooked(postgres):
    """Two workers on PostgreSQL, behind a proxy with a path prefix, and with a webhook."""
    require_tool("nginx")
    with receiver([204] * 20) as (hook, received):
        settings = {"webhooks": json.dumps([{"url": hook}]), "root_path": "/ml/calibrant"}
        with (
            Server(postgres.new_database(), workers=2, **settings) as server,
            nginx("/ml/calibrant", f"{server.url}/") as url,
        ):
            yield server, lambda: [json.loads(body)["type"] for *_, body in received], url


@pytest.fixture
def drifted(page, hooked, model_id):
    """Thirty sound days and ten bad ones, on more rows than /drift reads."""
    server = hooked[0]
    server.client.fit(model_id, *binary(20_000, scale=2))
    shift = np.repeat([0, 1.0], [60_000, 20_000])
    rows = binary(80_000, 1, scale=2, shift=2 * shift, mean=-0.55 - shift)
    server.client.observe(model_id, *rows, timestamps=days_back(80_000, 40))
    page.goto(f"{hooked[2]}/ui/models/{model_id}")


@pytest.mark.usefixtures("drifted")
def test_from_an_alert_to_its_repair_with_a_true_history(page, hooked, model_id, traces):
    server, told, _ = hooked
    expect(page.get_by_role("alert")).to_contain_text("overpredicts")
    expect(page.get_by_text("Use the calibrator")).to_have_count(0)
    before = named(traces("over time")[0], "ECE")["y"]
    assert len(before) >= 40
    assert np.median(before[:28]) < 0.04 < 0.1 < np.median(before[-9:])

    page.get_by_role("link", name="Preview a refit").click()
    expect(page.get_by_text("The refit beats version 1")).to_be_visible()
    assert len(server.client.versions(model_id)) == 1
    page.get_by_label("Reason").fill("Prices changed.")
    page.get_by_role("button", name="Refit and activate").dblclick()
    expect(page.locator("#alerts")).to_contain_text(
        re.compile("Resolved 20.* Version 2 was activated")
    )
    expect(page.locator("#history")).to_contain_text(
        "Promoted from version 1 to version 2. Prices changed."
    )
    assert len(server.client.versions(model_id)) == 2
    wait_until(lambda: "alert.resolved" in told())
    assert "alert.calibration_drift" in told()

    data, layout = traces("over time")
    assert named(data, "ECE")["y"] == before
    assert {shape["label"]["text"] for shape in layout["shapes"]} >= {"alarm", "v2"}
    expect(page.get_by_role("row", name="Version 1")).to_contain_text(
        re.compile("miscalibrated\\s+worse")
    )
    expect(page.get_by_role("row", name="Version 2")).to_contain_text("consistent")
    assert {"Version 1", "Version 2"} < {trace["name"] for trace in traces("maps of these")[0]}
    page.get_by_label("Range").select_option("7")
    page.get_by_role("button", name="Show", exact=True).click()
    page.wait_for_url("**days=7**")
    assert len(named(traces("over time")[0], "ECE")["y"]) in (7, 8)

    page.get_by_role("link", name="Roll back").click()
    expect(page.get_by_role("alert")).to_contain_text("clearly worse")
    page.keyboard.press("Enter")  # without a reason, nothing happens
    page.keyboard.type("To try it.")
    sent = page.locator("main form").evaluate("form => Object.fromEntries(new FormData(form))")
    page.keyboard.press("Enter")
    expect(page.locator("#history")).to_contain_text(
        "Rolled back from version 2 to version 1. To try it."
    )
    assert server.http.post(f"/ui/models/{model_id}/activate", data=sent).status_code == 303
    assert [event.kind for event in server.client.history(model_id)].count("activate") == 3


def test_rare_events_get_full_bins_and_logit_axes_and_no_tiny_bin_draws_a_line(
    page, server, model_id, traces
):
    server.client.fit(model_id, *at_rate(8_000, 0.02, over=1.5))
    page.goto(f"{server.url}/ui/models/{model_id}")
    expect(page.get_by_label("Axes")).to_have_value("logit")
    expect(page.get_by_role("row", name="ECE from noise")).to_contain_text("up to")
    rows = [
        int(re.search(r"([\d,]+) rows", t)[1].replace(",", ""))
        for t in traces("Reliability")[0][-1]["text"]
    ]
    assert 300 < min(rows) <= max(rows) < 2_000
    page.get_by_label("Bins").select_option("width")
    page.get_by_label("Axes").select_option("linear")
    *_, line, _, points = traces("Reliability")[0]
    full = [not re.search(r"<br>[12]?\d rows", text) for text in points["text"]]
    assert not all(full)
    assert line["x"] == np.array(points["x"])[full].tolist()


def test_a_skewed_raw_score_gives_a_map_that_uses_the_width(page, server, model_id, traces):
    scores, labels = binary(3_000)
    server.client.fit(model_id, np.exp(3 * logit(scores)), labels, score_type="raw")
    page.goto(f"{server.url}/ui/models/{model_id}")
    answers = np.array(traces("fitted map")[0][0]["y"])
    assert np.mean((answers > 0.1) & (answers < 0.9)) > 0.5


def test_each_class_has_its_diagram_and_history(page, server, model_id, traces):
    server.client.fit(model_id, *multiclass(2_000, 3), score_type="logit")
    logits, labels = multiclass(1_000, 3, 1)
    server.client.observe(model_id, logits, labels, timestamps=["2024-01-01"] * 1_000)
    page.goto(f"{server.url}/ui/models/{model_id}?only=2")
    assert named(traces("over time")[0], "Observed")["y"] == pytest.approx([np.mean(labels == 2)])
    expect(page.get_by_label("Showing").locator("option")).to_have_text(
        ["The top label", "Class 0", "Class 1", "Class 2"]
    )


def test_the_message_is_current(page, server, model_id, traces):
    client = server.client
    client.fit(model_id, *binary(4_000))
    client.fit(model_id, 1 - binary(4_000)[0], binary(4_000)[1])
    page.goto(f"{server.url}/ui/models/{model_id}?version=2")
    expect(page.get_by_role("alert")).to_contain_text("Version 1 stays active")
    client.activate(model_id, 2)
    page.reload()
    expect(page.get_by_role("alert").filter(has_text="stays active")).to_have_count(0)

    page.get_by_role("link", name="Settings").click()
    page.get_by_label("Label delay").fill("30")
    page.get_by_label("Retention").fill("10")
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_role("alert")).to_contain_text(
        "The retention is 10, but it cannot be below the label delay"
    )
    page.get_by_label("Retention").fill("")
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_text("label delay 30 days")).to_be_visible()
    client.observe(
        model_id, 1 - binary(3_000, 1)[0], binary(3_000, 1)[1], timestamps=days_back(3_000, 5)
    )
    page.reload()
    expect(page.get_by_role("status")).to_contain_text("3,000 predictions are waiting out")
    assert named(traces("over time")[0], "Expected, all rows")["y"]


def test_segments_are_ranked_and_the_snippets_run_whatever_their_names(page, server, model_id):
    column, values = "it's $(x) `y`", np.resize(["a", "b", "c"], 9_000)
    server.client.fit(
        model_id, *binary(9_000, shift=np.resize([1, 0, 0], 9_000)), segments={column: values}
    )
    rows = binary(9_000, 1, shift=np.resize([1, 0.4, 1], 9_000))
    server.client.observe(model_id, *rows, segments={column: values})
    page.goto(f"{server.url}/ui/models/{model_id}")
    require_tool("curl")
    answer = json.loads(subprocess.check_output(page.locator("#curl").inner_text(), shell=True))
    printed = subprocess.check_output([sys.executable, "-c", page.locator("#python").inner_text()])
    assert answer["missing_segments"] == []
    assert json.loads(printed) == pytest.approx(answer["probabilities"])
    page.get_by_role("link", name="See the cause").click()
    expect(page.locator("#segments tbody th")).to_have_text(
        [f"{column}={value}" for value in "cba"]
    )
    expect(page.locator(".diagram.small .chart")).to_have_count(3)
    page.go_back()
    page.get_by_role("button", name="Show the SQL").click()
    expect(page.locator("body")).to_contain_text(f"{model_id}, version 1")


def test_a_new_classifier_is_not_judged_on_the_old_ones_rows(page, server, model_id):
    server.client.fit(model_id, *binary(2_000))
    server.client.observe(model_id, *binary(2_000, 1))
    server.client.fit(model_id, *binary(2_000, 2, shift=-2))
    page.goto(f"{server.url}/ui/models/{model_id}")
    expect(page.get_by_text("Versions are compared here once")).to_be_visible()
    page.get_by_role("link", name="Refit").click()
    expect(page.get_by_role("button", name="Keep as an inactive version")).to_be_visible()


def test_a_version_that_was_held_back_says_why_and_can_be_activated(page, server, model_id):
    for rows in slips.balanced_rows(1):
        server.client.fit(model_id, **rows)
    page.goto(f"{server.url}/ui/models/{model_id}")
    page.get_by_role("link", name="Review it").click()
    expect(page.get_by_role("alert")).to_contain_text("50.0% of its labels are positive")
    page.get_by_role("link", name="Activate it anyway").click()
    page.get_by_label("Reason").fill("They are balanced in production too.")
    page.get_by_role("button", name="Promote version 2").click()
    expect(page.locator("#version")).to_have_text("Version 2 active")
    expect(page.get_by_text("Not activated")).to_have_count(0)


def test_a_shorter_retention_is_confirmed_with_the_count(page, server, model_id):
    server.client.fit(model_id, *binary(300))
    server.client.observe(model_id, *binary(100), timestamps=days_back(100, 99))
    page.goto(f"{server.url}/ui/models/{model_id}/monitor")
    page.get_by_label("Retention").fill("9.5")
    page.get_by_role("button", name="Save", exact=True).click()
    confirm = page.get_by_role("button", name="Erase 90 and save")
    expect(confirm).to_be_visible()
    assert server.client.drift(model_id).labeled == 100
    confirm.click()
    expect(page.locator("#history")).to_contain_text("Erased 90 observations")


def test_a_confirmation_covers_only_the_rows_that_it_counted(page, server, model_id):
    server.client.fit(model_id, *binary(300))
    server.client.observe(model_id, *binary(100), timestamps=days_back(100, 99))
    page.goto(f"{server.url}/ui/models/{model_id}/monitor")
    page.get_by_label("Retention").fill("9.5")
    page.get_by_role("button", name="Save", exact=True).click()
    confirm = page.get_by_role("button", name="Erase 90 and save")
    expect(confirm).to_be_visible()
    server.client.observe(model_id, *binary(100, 1), timestamps=days_back(100, 99))
    confirm.click()
    expect(page.get_by_role("button", name="Erase 180 and save")).to_be_visible()
    assert server.client.drift(model_id).labeled == 200
