"""What a page showed is what happens, also with a second tab; and no page is a dead end."""

import re
import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect
from scipy.special import logit

from harness.data import binary, multiclass
from tests.server.web.test_model_pages import days_back, named


@pytest.fixture
def address(server, model_id):
    return f"{server.url}/ui/models/{model_id}"


@pytest.fixture
def other_tab(context):
    with closing(context.new_page()) as tab:
        yield tab


@pytest.fixture
def off(server, model_id):
    """A model whose production rows are far below what it says."""
    server.client.fit(model_id, *binary(3_000), method="platt")
    server.client.observe(model_id, *binary(3_000, 1, shift=1.5), segments=["a", "b"] * 1_500)


def press(page, name):
    page.get_by_role("button", name=name).click()


def test_a_save_changes_only_its_own_edits(page, other_tab, server, model_id, address):
    server.client.fit(model_id, *binary(300), method="platt")
    server.client.configure_monitor(model_id, retention_days=9, stale_after_seconds=1_000)
    for tab in (page, other_tab):
        tab.goto(f"{address}/monitor")
    other_tab.get_by_label("Retention").fill("")
    other_tab.get_by_label("Label delay").fill("2")
    press(other_tab, "Save")
    expect(other_tab.locator("#saved")).to_contain_text("were saved")
    page.get_by_label("Tolerance").fill("0.2")
    page.get_by_label("Label delay").fill("3")
    press(page, "Save")
    expect(page.get_by_role("alert")).to_contain_text("Someone else has changed")
    press(page, "Save")
    expect(page.locator("#history .entry").first).to_contain_text(
        "Changed tolerance from 0.1 to 0.2, label_delay from 2 days to 3 days."
    )
    assert server.client.monitor(model_id).retention_days is None


@pytest.mark.usefixtures("off")
def test_the_previewed_map_is_the_one_that_is_kept(page, server, model_id, address, traces):
    page.goto(f"{address}/refit")
    scores, shown = np.array(named(traces("maps of the refit")[0], "Refit")["customdata"]).T
    methods = page.get_by_label("Method").locator("option").all_inner_texts()
    assert ("platt" in methods, "biased_matrix" in methods) == (True, False)
    server.client.observe(model_id, *binary(3_000, 2, shift=-1.5))

    page.get_by_label("Method").select_option("isotonic")
    expect(page.get_by_text("changed the options since")).to_be_visible()
    expect(page.get_by_role("button", name="Refit and activate")).to_be_disabled()
    page.get_by_label("Method").select_option("")
    page.get_by_label("Reason").fill("As previewed.")
    press(page, "Refit and activate")
    expect(page.locator("#version")).to_have_text("Version 2 active")
    np.testing.assert_array_equal(server.client.calibrate(model_id, scores), shown)
    expect(page.get_by_label("Segment")).to_be_visible()


@pytest.mark.usefixtures("off")
def test_a_stale_page_overrides_no_colleague(page, other_tab, server, model_id, address):
    for seed in (1, 2):
        server.client.fit(model_id, *binary(300, seed), method="platt", activate=False)
    other_tab.goto(f"{address}/refit")
    page.goto(f"{address}/activate?version=2")
    server.client.activate(model_id, 3)
    for tab, button in ((page, "Promote version 2"), (other_tab, "Refit and activate")):
        tab.get_by_label("Reason").fill("Too late.")
        press(tab, button)
        expect(tab.get_by_role("alert").first).to_contain_text(re.compile("Nothing was"))
    model = server.client.model(model_id)
    assert (model.active_version, model.latest_version) == (3, 3)
    press(page, "Promote version 2")
    expect(page.locator("#version")).to_have_text("Version 2 active")


def test_a_reason_of_spaces_is_no_reason(page, server, model_id, address):
    for seed in (1, 2):
        server.client.fit(model_id, *binary(300, seed), method="platt", activate=True)
    page.goto(f"{address}/activate?version=1")
    page.get_by_label("Reason").fill("  ")
    assert not page.locator("main form").evaluate("form => form.checkValidity()")
    assert (
        "Give a reason"
        in server.http.post(f"{address}/activate", data={"version": 1, "reason": " "}).text
    )
    assert server.client.model(model_id).active_version == 2


def test_the_rule_for_a_credit_score_flags_the_rows_that_it_counts(page, server, model_id, address):
    (p, labels), classes = binary(6_000), np.array(["repaid", "default"])
    score = np.round(600 - 40 * logit(p))
    server.client.fit(
        model_id, score[:3_000], classes[labels[:3_000]], score_type="raw", classes=classes
    )
    score, labels = score[3_000:], labels[3_000:]
    server.client.observe(model_id, score, classes[labels], segments=["a", "b"] * 1_500)
    page.goto(f"{address}/explorer?goal=min_recall&value=0.8&per=segment")
    names = {"score": score}
    exec(page.locator("#rule-python").inner_text(), names)
    flagged = names["flagged"]
    assert flagged[labels == 1].mean() >= 0.8
    expect(page.locator("#rule")).to_contain_text(
        f"flags {flagged.sum():,} of these 3,000 predictions as class “default”"
    )
    with closing(sqlite3.connect(":memory:")) as database:
        pd.DataFrame({"score": score}).to_sql("t", database)
        query = f"SELECT COUNT(*) FROM t {page.locator('#rule-sql').inner_text()}"
        assert database.execute(query).fetchone() == (flagged.sum(),)
    expect(page.locator("output")).to_contain_text(
        re.compile(f"Recommended, score <= .*: {100 * flagged.mean():.3g}% flagged")
    )
    expect(page.locator("#parts tbody th")).to_have_text(["a", "b"])


def test_the_chart_invents_nothing(page, server, model_id, address, traces):
    server.client.fit(model_id, *binary(300), method="platt")
    times = np.append(days_back(3_000, 3) - np.timedelta64(55, "D"), days_back(3_000, 3))
    server.client.observe(model_id, *binary(6_000, 1), timestamps=times)
    for version in (1, 1, 1):
        server.client.activate(model_id, version)
    page.goto(f"{address}?window=day")
    data, layout = traces("over time")
    line, noise = named(data, "ECE"), named(data, "Noise")
    assert line["y"].count(None) == 1
    assert sum(noise["width"]) < 9 * 86_400_000
    assert line["x"][-1] <= str(times[-1]) < datetime.now(UTC).isoformat()
    assert [shape["label"]["text"] for shape in layout["shapes"]].count("v1") <= 1


def test_sampled_labels_get_their_estimate_and_unmatched_ones_their_count(
    page, server, model_id, address, traces
):
    (scores, labels), ids = binary(6_000, mean=-2), np.arange(6_000)
    server.client.fit(model_id, *binary(2_000, 1, mean=-2), method="platt")
    server.client.calibrate(model_id, scores, ids=ids, timestamps=["2026-01-05"] * 6_000)
    kept = (scores > 0.4) | (ids % 20 == 0)
    server.client.observe(model_id, ids=[*ids[kept], -1], labels=[*labels[kept], 0])
    page.goto(address)
    data = traces("over time")[0]
    (low,), (height,) = (named(data, "Its 95% interval")[part] for part in ("base", "y"))
    assert low < labels.mean() < low + height < named(data, "Observed")["y"][0]
    expect(page.get_by_text("1 unmatched label waits")).to_be_visible()
    assert traces("smooth calibration")[0]
    assert named(traces("decision curve")[0], "Act on all")


@pytest.mark.usefixtures("off")
def test_filters_say_what_they_do_and_a_long_history_goes_on(page, server, model_id, address):
    for days in range(1, 25):
        server.client.configure_monitor(model_id, stale_after_seconds=days * 86_400)
    page.goto(f"{address}?days=7&since=2020-01-01")
    expect(page.get_by_label("Range")).to_have_value("")
    page.get_by_label("Range").select_option("7")
    expect(page.get_by_label("From")).to_have_value("")
    for bad, cause in (
        ("since=2021-01-01&until=2020-01-01", "“From” is after “Before”"),
        ("since=x", "ISO 8601"),
    ):
        assert page.goto(f"{address}?{bad}").ok
        expect(page.get_by_role("alert").first).to_contain_text(cause)
    page.get_by_role("link", name="the whole history").click()
    expect(page.locator(".entry")).to_have_count(26)
    page.goto(f"{address}/history?limit=20")
    page.get_by_role("link", name="Older ones").click()
    expect(page.locator(".entry")).to_have_count(6)


def test_the_cause_opens_on_its_class_and_the_alarm_can_be_dismissed(
    page, server, model_id, address
):
    server.client.fit(model_id, *multiclass(3_000, 3), score_type="logit", method="temperature")
    logits, labels = multiclass(4_000, 3, 1)
    server.client.observe(model_id, logits + np.array([0, 0, 1.5]), labels)
    page.goto(address)
    page.get_by_role("link", name="See the cause").click()
    expect(page.get_by_label("Showing").locator("option:checked")).to_have_text("Class 2")
    page.go_back()
    page.get_by_role("link", name="Dismiss the alarm").click()
    page.get_by_label("Reason").fill("A known sale.")
    press(page, "Dismiss the alarm")
    expect(page.locator("#alerts .entry").last).to_contain_text("resolved")


def test_settings_that_are_reached_with_back_are_current(page, server, model_id, address):
    server.client.fit(model_id, *binary(300), method="platt")
    page.goto(f"{address}/monitor")
    page.get_by_label("Tolerance").fill("0.2")
    press(page, "Save")
    expect(page.locator("#saved")).to_be_visible()
    server.client.configure_monitor(model_id, tolerance=0.3)
    page.go_back()
    expect(page.get_by_label("Tolerance")).to_have_value("0.3")


def test_a_hold_shows_until_it_is_answered_and_is_never_called_a_rollback(
    page, server, model_id, address
):
    client = server.client
    client.fit(model_id, *binary(2_000, 4))
    held = client.fit(model_id, *binary(2_000, mean=-3)).version
    client.fit(model_id, *binary(2_000, 5), activate=False)
    page.goto(f"{server.url}/?q={model_id}")
    expect(page.get_by_role("row", name=model_id)).to_contain_text("held back")
    page.goto(address)
    expect(page.get_by_text(f"Version {held} was not activated")).to_be_visible()
    expect(page.locator("#history")).to_contain_text("It was held back.")
    client.activate(model_id, held + 1)
    page.goto(f"{address}/activate?version={held}")
    page.get_by_label("Reason").fill("The rate did move")
    press(page, f"Promote version {held}")
    expect(page.locator("#history")).to_contain_text(f"Promoted from version {held + 1}")
    expect(page.get_by_text("after the check had held it back")).to_be_visible()
    expect(page.get_by_text("It helps")).to_have_count(0)


def test_unmatched_labels_show_an_id_from_each_side_and_can_be_cleared(
    page, server, model_id, address, command
):
    scores, labels = binary(300)
    server.client.fit(model_id, scores, labels, method="platt")
    server.client.observe(model_id, scores, ids=[f"order-{k}" for k in range(300)])
    server.client.observe(model_id, labels=labels, ids=[f"<b>{k}" for k in range(300)])
    page.goto(address)
    message = page.get_by_role("alert")
    expect(message).to_contain_text(re.compile(r"the ID <b>\d+.*the ID order-\d+", re.S))
    offered = message.locator("code").last.inner_text().split()
    assert offered[-1] == server.url
    command(*offered[1:])
    assert server.client.drift(model_id).unmatched == 0
