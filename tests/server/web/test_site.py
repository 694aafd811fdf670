import re
import subprocess
from itertools import pairwise

import httpx2
import numpy as np
import pandas as pd
import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

import calibrant
from calibrant.cli.demo import populate
from harness.data import multiclass
from harness.servers import Server, nginx
from tests.support import ROOT, require_tool

MARKUP = '<img src=x onerror="alert(1)"><b>x</b>'


@pytest.fixture(scope="module")
def site():
    """The demo among sixty other models, with keys, behind nginx."""
    require_tool("nginx")
    with (
        Server(admin_keys="admin", client_keys="client", root_path="/ml/calibrant/") as server,
        nginx("/ml/calibrant", f"{server.url}/") as url,
        calibrant.Client(url, "admin") as client,
    ):
        populate(client)
        export = client.export("demo-sound")
        for number in range(60):
            client.import_version(f"a{number:02}", export)
        yield url, server


def sign_in(page, url, key="admin"):
    page.goto(url)
    page.get_by_label("Key").fill(key)
    page.get_by_role("button", name="Sign in").click()
    page.wait_for_load_state()


def test_the_overview_leads_with_trouble_and_searches_filters_sorts_and_pages(page, site):
    sign_in(page, f"{site[0]}/")
    names = page.locator("tbody th")
    expect(page.get_by_text("3 of 66 models need attention")).to_be_visible()
    assert names.all_inner_texts()[:3] == ["demo-conversions", "demo-drifting", "demo-fraud"]
    page.get_by_role("link", name="Next").click()
    expect(names).to_have_count(16)
    page.get_by_role("link", name="Previous").click()
    page.get_by_role("link", name="3 drift").click()
    expect(names).to_have_text(["demo-conversions", "demo-drifting", "demo-fraud"])
    page.goto(f"{site[0]}/?q=DEMO&sort=labeled")
    expect(names).to_have_text(
        [
            "demo-fraud",
            "demo-distorted",
            "demo-drifting",
            "demo-sound",
            "demo-tracked",
            "demo-conversions",
        ]
    )


def test_every_page_fits_and_axe_finds_nothing_serious_in_light_or_dark(page, site):
    def check():
        for scheme, width, paper in (("dark", 360, "rgb(16, "), ("light", 1280, "rgb(245, ")):
            page.emulate_media(color_scheme=scheme)
            page.set_viewport_size({"width": width, "height": 740})
            found = Axe().run(page).response["violations"]
            serious = [v for v in found if v["impact"] in ("serious", "critical")]
            assert [(v["id"], v["nodes"][0]["html"]) for v in serious] == []
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            assert page.evaluate("getComputedStyle(document.body).backgroundColor").startswith(
                paper
            )

    page.goto(f"{site[0]}/sign-in")
    check()
    sign_in(page, f"{site[0]}/")
    page.expected_to_fail.add(f"{site[0]}/nowhere")
    tabs = ("", "/recent", "/explorer", "/refit", "/monitor", "/activate?version=1", "/history")
    pages = [*(f"/ui/models/demo-fraud{tab}" for tab in tabs), "/ui/models/demo-tracked/tracking"]
    for path in ("/", "/nowhere", *pages, "/ui/upload"):
        assert page.goto(site[0] + path).status == (404 if path == "/nowhere" else 200)
        expect(page.get_by_role("heading", level=1)).to_be_visible()
        check()
    page.get_by_label("CSV file").set_input_files(ROOT / "examples" / "scores.csv")
    page.get_by_role("button", name="Show a report").click()
    expect(page.locator(".chart .point").first).to_be_visible()
    check()


def test_tracking_is_drawn_against_the_first_fit(page, site, traces):
    sign_in(page, f"{site[0]}/ui/models/demo-tracked/tracking")
    observed, served, first = (np.array(t["y"]) for t in traces("against the first fit")[0][:3])
    assert 30 <= len(observed) < 40  # the days from the first update on
    assert abs(np.mean((served - observed)[-10:])) < abs(np.mean((first - observed)[-10:])) / 2


def test_a_provisional_alarm_offers_no_refit_on_the_mature_rows(page, site):
    sign_in(page, f"{site[0]}/ui/models/demo-conversions")
    message = page.get_by_role("alert")
    expect(message).to_contain_text("the labels so far point to")
    expect(message.get_by_role("link")).to_have_text(["Dismiss the alarm"])


def test_a_key_sees_only_the_actions_that_it_may_take(page, site):
    sign_in(page, f"{site[0]}/", "client")
    for tab in ("", "/recent", "/tracking"):
        page.goto(f"{site[0]}/ui/models/demo-drifting{tab}")
        targets = page.locator("main a").evaluate_all("links => links.map(link => link.pathname)")
        assert not any(path.endswith(("/refit", "/activate", "/monitor")) for path in targets)


def test_signing_in_returns_to_the_page_and_signing_out_ends_the_session(page, site):
    url, wanted = site[0], f"{site[0]}/ui/models/demo-sound?version=1"
    sign_in(page, wanted, "wrong")
    page.get_by_label("Key").fill("client")
    page.keyboard.press("Enter")
    page.wait_for_url(wanted)
    expect(page.get_by_role("link", name=re.compile("Roll back|Refit"))).to_have_count(0)
    copied = {cookie["name"]: cookie["value"] for cookie in page.context.cookies()}
    assert httpx2.get(wanted, cookies=copied).status_code == 200
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Key")).to_be_visible()
    assert httpx2.get(wanted, cookies=copied).status_code == 303
    for elsewhere in ("//other.example", "/\\other.example", "https://other.example"):
        answer = httpx2.post(f"{url}/sign-in", data={"key": "client", "next": elsewhere})
        assert answer.headers["location"] == "/ml/calibrant/"


def test_the_reference_runs_its_example_whether_or_not_the_proxy_strips_the_prefix(page, site):
    with nginx("/ml/calibrant", site[1].url) as unstripped:
        for url in (site[0], unstripped):
            page.goto(f"{url}/docs")
            page.get_by_text("/healthz").click()
            page.get_by_role("button", name="Try it out").click()
            page.get_by_role("button", name="Execute").click()
            expect(
                page.locator(".live-responses-table .response .response-col_status")
            ).to_have_text("200")
            with calibrant.Client(url, "client") as client:
                assert client.calibrate("a00", [0.5]).shape == (1,)


def test_in_print_the_chart_stays_clear_of_the_figures(page, site, command, tmp_path):
    rows = pd.read_csv(ROOT / "examples" / "scores.csv").assign(segment="a segment's long name")
    rows.to_csv(tmp_path / "s.csv", index=False)
    command(
        "report",
        "demo-sound",
        "s.csv",
        "--html",
        "r.html",
        url=site[0],
        api_key="admin",
    )
    page.goto((tmp_path / "r.html").as_uri())
    for paper in ("Letter", "A4"):
        page.pdf(path=tmp_path / "r.pdf", format=paper)
        text = subprocess.check_output(
            [require_tool("pdftotext"), "-bbox", tmp_path / "r.pdf", "-"], text=True
        )
        words = [
            (sheet, word, *map(float, box))
            for sheet, part in enumerate(text.split("<page "))
            for *box, word in re.findall(
                r'xMin="(.*?)" yMin="(.*?)" xMax="(.*?)" yMax="(.*?)">(.*?)<', part
            )
        ]
        axis = next(b for a, b in pairwise(words) if (a[1], b[1]) == ("Predicted", "probability"))
        figures = next(word for word in words if word[1] == "Figures")
        assert (axis[0], axis[5]) < (figures[0], figures[3])
        assert 250 < axis[2] < 330  # the chart is centered on the paper, and so as wide as it
        assert max(word[4] for word in words) < 565
        assert "SHA-256" in text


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
    expect(page.get_by_role("row", name="Version 1")).to_contain_text(MARKUP)
    expect(page.locator("main img, main b")).to_have_count(0)

    pd.DataFrame({"score": [0.1, 0.9], "label": [0, 1], "segment": MARKUP}).to_csv(
        tmp_path / "s.csv"
    )
    command("report", "s.csv", "--html", "report.html")
    page.goto((tmp_path / "report.html").as_uri())
    expect(page.get_by_role("rowheader", name=MARKUP).first).to_be_visible()
    expect(page.locator(".chart .point").first).to_be_visible()
