import json
import subprocess
import sys

import pytest

from harness.data import binary
from harness.servers import Server
from tests.support import ROOT, typed

NEEDED_BESIDE_CSV = {"/calibrate": "?model_id=docs-example", "/thresholds": "?min_recall=0.5"}


def test_the_committed_document_is_current(server):
    committed = json.loads((ROOT / "openapi" / "openapi.json").read_text())
    assert committed == server.http.get("/openapi.json").json(), "run `make openapi`"


@pytest.fixture
def unused():
    with Server() as server:
        yield server


@pytest.mark.parametrize("media_type", ["application/json", "text/csv"])
def test_the_examples_run_in_the_order_of_the_page(unused, media_type):
    run_the_examples(unused.http, media_type)


def run_the_examples(http, media_type):
    document = http.get("/openapi.json").json()
    sections = [tag["name"] for tag in document["tags"]]
    every = [
        (path, *pair) for path, methods in document["paths"].items() for pair in methods.items()
    ]
    for template, method, operation in sorted(every, key=lambda o: sections.index(o[2]["tags"][0])):
        in_path = (p for p in operation.get("parameters", ()) if p["in"] == "path")
        path = template.format(
            **{p["name"]: next(iter(p["examples"].values()))["value"] for p in in_path}
        )
        body = {}
        if forms := operation.get("requestBody", {}).get("content"):
            kind = media_type if media_type in forms else "application/json"
            example = forms[kind]["example"]
            body = typed(example if kind == "text/csv" else json.dumps(example), kind)
            if kind == "text/csv" and path in NEEDED_BESIDE_CSV:
                path += NEEDED_BESIDE_CSV[path]
        response = http.request(method, path, **body)
        assert response.is_success, (path, response.text)
    assert "churn" not in json.dumps(document)


def test_schemathesis_finds_no_failure(tmp_path):
    with Server(admin_keys="key") as server:
        server.client.fit("docs-example", *binary(500))
        command = [
            sys.executable,
            "-m",
            "schemathesis.cli",
            "--config-file",
            ROOT / "tests" / "server" / "api" / "schemathesis.toml",
        ]
        command += [
            "run",
            f"{server.url}/openapi.json",
            "--checks",
            "all",
            "-H",
            "Authorization: Bearer key",
        ]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=400)
        assert done.returncode == 0, done.stdout[-6_000:] + done.stderr
        assert "Unexpected error" not in server.log.read_text()
