"""The manual's examples run, and nothing public is missing from it."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import calibrant
from calibrant import limits, results
from calibrant.cli.commands import app
from calibrant.schemas.monitoring import MonitorSettings
from calibrant.schemas.options import TableOptions
from calibrant.server.settings import Settings
from calibrant.stats.selection.choice import METHOD_NAMES
from harness.servers import Server, clean_environment
from tests.support import ROOT, require_module, require_tool

PAGES = {page.stem: page for page in (ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md")))}
SOURCE = "".join(file.read_text() for file in (ROOT / "service").rglob("*.py"))


def blocks(page, language):
    """`bash` blocks install or deploy, and are not run."""
    return "".join(re.findall(rf"^```{language}\n(.*?)^```", PAGES[page].read_text(), re.M | re.S))


@pytest.fixture(scope="module")
def own_server():
    with Server() as server:
        yield server


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "(?:sh|python)")])
def test_the_examples_run(page, own_server, tmp_path):
    require_tool("curl")
    if page == "training":
        require_module("torch")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    environment = clean_environment(url=own_server.url)
    environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{environment['PATH']}"
    shell = (
        blocks(page, "sh")
        .replace("http://127.0.0.1:8000", own_server.url)
        .replace("curl ", "curl --fail ")
    )
    printed = ""
    for command in (["sh", "-ec", shell], [sys.executable, "-c", blocks(page, "python")]):
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        printed += done.stdout
    outcomes = {
        "README": r'"probabilities":\[0\.6',
        "monitoring": r"underpredicts.*\nThe refit beats.*\nVersion 3 is consistent",
        "judge": r'(?s)features help.*"second_judge".*Escalate the rest',
        "late-outcomes": r"underpredicts.*so far point to.*\nconsistent (0\.9|1\.0)",
        "pipelines": r"\n1\n\Z",
        "training": r"accuracy 9\d",
        "validate": r"(?s)\nmiscalibrated .*\nBBB miscalibrated",
        "sampled-labels": r"\A0\.[12]\d* 0\.0[4-8].*\nFlag .* recall is at least 80%",
    }
    assert re.search(outcomes.get(page, "."), printed), printed


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("operations", [f"`CALIBRANT_{name.upper()}`" for name in Settings.model_fields]),
        ("monitor", [f"`{name}`" for name in MonitorSettings.model_fields]),
        ("files", [f"`{name}`" for name in TableOptions.model_fields]),
        ("methods", [f"`{name}`" for name in METHOD_NAMES]),
        (
            "reports monitor",
            [f"`{code}`" for code in re.findall(r'(?:Notice\(\s*code=|advised\()"(\w+)"', SOURCE)],
        ),
        (
            "command-line",
            [
                f"`calibrant {command.name or command.callback.__name__.replace('_', '-')}"
                for command in app.registered_commands
            ],
        ),
        (
            "python",
            [
                *calibrant.__all__,
                *(f"`{name}`" for name in vars(results) if name[0].isupper()),
                *(f"`{n}`" for n in vars(calibrant.Client) if n[0] != "_" and n != "close"),
            ],
        ),
    ],
)
def test_everything_is_documented(page, names):
    assert names
    text = "".join(PAGES[name].read_text() for name in page.split())
    assert [name for name in names if name not in text] == []


LIMIT_ROWS = {
    "ROWS": "Rows in a request",
    "SCORES": "Scores in a request",
    "JSON_VALUES": "Values in a JSON body",
    "STORED_ROWS": "Rows stored by one request",
    "ATOMIC_ROWS": "Rows stored in one transaction",
    "ERASED_IDS": "IDs in an erasure",
    "READ_SCORES": "Rows behind a refit",
    "CLASSES": "Classes",
    "MATRIX_CLASSES": "Classes",
    "SEGMENT_COLUMNS": "Segment columns",
    "MODEL_SEGMENT_COLUMNS": "Names of segment columns",
    "FEATURE_COLUMNS": "Feature columns",
    "FEATURE_VALUES": "Feature values",
    "EMPTY_CELLS": "Empty cells",
    "SEGMENT_VALUES": "Segment values",
    "SEGMENTED_SCORES": "Scores in a fit with segments",
    "WATCHED_SEGMENTS": "Segments that the monitor",
    "LABELS": "Labels of a multi-label",
    "COUNT": "The sum of `counts`",
    "SQL_CLASSES": "Classes of a SQL export",
    "BINS": "`bins`",
    "SEGMENTS": "Segments in a report",
    "FITTED_PARTS": "Parts of a threshold",
    "SEGMENT_CELLS": "Segments in a report",
    "NAME_LENGTH": "An ID, segment",
    "TEXT_LENGTH": "A description",
    "OPTIONS_BYTES": "A body without rows",
    "PAGE": "`bins`, and a page's",
    "WINDOWS": "Windows in an answer",
}


@pytest.mark.parametrize("name", [n for n, value in vars(limits).items() if type(value) is int])
def test_each_limit_stands_in_its_own_row(name):
    lines = PAGES["limits"].read_text().splitlines()
    row = next(line for line in lines if line.startswith(f"| {LIMIT_ROWS[name]}"))
    assert f"{getattr(limits, name):,}" in re.findall(r"\d+(?:,\d{3})*", row.split("|")[2])


def test_every_route_and_metric_is_documented(server):
    paths = server.http.get("/openapi.json").json()["paths"]
    routes = [f"`{method.upper()} {path}`" for path, methods in paths.items() for method in methods]
    text = PAGES["api"].read_text()
    assert [route for route in routes if route not in text] == []
    metrics = set(re.findall(r"^# TYPE (\w+)", server.client.metrics(), re.M))
    section = PAGES["operations"].read_text().partition("## Metrics")[2]
    assert metrics == set(re.findall(r"`(calibrant_\w+)`", section))
    for example in ("prometheus_rules.yml", "grafana_dashboard.json"):
        used = re.findall(r"calibrant_\w+", (ROOT / "examples" / example).read_text())
        assert used
        assert {name.removesuffix("_bucket") for name in used} <= metrics


def test_the_alert_rules_and_grafanas_queries_pass_promtool(tmp_path):
    panels = json.loads((ROOT / "examples" / "grafana_dashboard.json").read_text())["panels"]
    queries = [
        query["expr"].replace("$__rate_interval", "5m") for p in panels for query in p["targets"]
    ]
    rules = [{"record": f"panel{k}", "expr": query} for k, query in enumerate(queries)]
    (tmp_path / "panels").write_text(json.dumps({"groups": [{"name": "panels", "rules": rules}]}))
    files = ROOT / "examples" / "prometheus_rules.yml", tmp_path / "panels"
    subprocess.run([require_tool("promtool"), "check", "rules", *files], check=True)
    cases = ROOT / "examples" / "prometheus_rules_test.yml"
    subprocess.run([require_tool("promtool"), "test", "rules", cases], check=True)
    (database,) = (panel for panel in panels if panel["title"] == "Database up")
    assert database["fieldConfig"]["defaults"]["thresholds"]["steps"][0]["color"] == "red"


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([^)#:]*)(?:#([\w-]+))?\)", PAGES[page].read_text()):
        target = PAGES[page].parent / file if file else PAGES[page]
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings
            ]
