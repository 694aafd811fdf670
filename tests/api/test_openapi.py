import json
import subprocess
import sys

import pytest

from harness.data import binary
from harness.servers import Server
from tests.support import ROOT, typed


def test_the_committed_document_is_current(server):
    committed = json.loads((ROOT / "openapi" / "openapi.json").read_text())
    assert committed == server.http.get("/openapi.json").json(), "run `make openapi`"


@pytest.mark.parametrize("media_type", ["application/json", "text/csv"])
def test_every_body_has_an_example_that_runs(server, media_type):
    ran = 0
    for template, operations in server.http.get("/openapi.json").json()["paths"].items():
        for method, operation in operations.items():
            if body := operation.get("requestBody", {}).get("content", {}).get(media_type):
                example, path = body["example"], template.format(model_id="churn")
                if (
                    path == "/calibrate"
                ):  # the one route that is listed before the fit that it needs
                    server.client.fit("churn", *binary(50))
                    path += "?model_id=churn"
                content = example if isinstance(example, str) else json.dumps(example)
                response = server.http.request(method, path, **typed(content, media_type))
                assert response.is_success, (path, response.text)
                ran += 1
    assert ran == {"application/json": 8, "text/csv": 4}[media_type]


def test_schemathesis_finds_no_failure(tmp_path):
    with Server(admin_keys="key") as server:
        server.client.fit("churn", *binary(500))
        command = [
            sys.executable,
            "-m",
            "schemathesis.cli",
            "--config-file",
            ROOT / "tests" / "api" / "schemathesis.toml",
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
