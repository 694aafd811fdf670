"""Builds the image without a Docker engine, and uses it as the README does: make test-image"""

import io
import json
import os
import subprocess
import sys
from pathlib import Path

import httpx2
import pandas as pd
import psutil
import pytest
import yaml

import calibrant
from harness.servers import clean_environment, free_port, is_listening, wait_until
from tests.server.api.test_openapi import run_the_examples
from tests.support import require_tool, typed
from tests.test_docs import ROOT, blocks

CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"


@pytest.fixture(scope="module")
def container(tmp_path_factory):
    folder = tmp_path_factory.mktemp("image")
    buildah = [require_tool("buildah"), "--storage-driver", "vfs", "--root", folder / "storage"]

    def run(*command):
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()

    # It trusts what this machine trusts, so that pip works behind a proxy.
    run(
        *(require_tool("mmdebstrap"), "--quiet", "--variant=essential"),
        *(
            "--include=python3,python3-venv,libstdc++6,passwd,ca-certificates",
            f"--customize-hook=upload {CERTIFICATES} {CERTIFICATES}",
        ),
        *("bookworm", folder / "base.tar"),
    )
    base = run(*buildah, "from", "scratch")
    run(*buildah, "add", base, folder / "base.tar", "/")
    run(*buildah, "config", "--env", "PATH=/usr/sbin:/usr/bin", base)
    run(*buildah, "commit", "--quiet", "--rm", base, "base")
    run(
        *(*buildah, "bud", "--isolation", "chroot", "--format", "docker", "--pull-never"),
        *("--build-arg", "PYTHON_IMAGE=localhost/base", "--tag", "calibrant", ROOT),
    )
    name = run(*buildah, "from", "--pull-never", "localhost/calibrant")
    config = json.loads(run(*buildah, "inspect", name))["Docker"]["config"]
    yield [*buildah, "run", "--isolation", "chroot"], name, config
    run(*buildah, "rm", "--all")
    run(*buildah, "rmi", "--all")


@pytest.fixture(scope="module")
def url(container):
    """The image's own command, on loopback, and so without keys."""
    (run, name, config), port = container, free_port()
    command = [*config["Cmd"][:2], "--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen([*run, name, "--", *command], start_new_session=True) as process:
        try:
            wait_until(lambda: process.poll() is not None or is_listening(port), 120)
            yield f"http://127.0.0.1:{port}"
        finally:
            for child in psutil.Process(process.pid).children(recursive=True):
                child.kill()
            process.kill()


def test_it_runs_as_the_user_of_the_kubernetes_example(container):
    run, name, _ = container
    deployment = next(yaml.safe_load_all((ROOT / "examples/kubernetes.yml").read_text()))
    user = deployment["spec"]["template"]["spec"]["securityContext"]["runAsUser"]
    assert subprocess.check_output([*run, name, "--", "id", "-u"]) == b"%d\n" % user


def test_the_readmes_calls_work(url):
    shell = (
        blocks("README", "sh")
        .replace("http://127.0.0.1:8000", url)
        .replace("curl ", "curl --fail ")
    )
    environment = clean_environment(url=url)
    environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{environment['PATH']}"
    assert b'"probabilities":[0.6' in subprocess.check_output(
        ["sh", "-ec", shell], cwd=ROOT, env=environment
    )


def test_every_route_and_format_works(url):
    rows, parquet = pd.read_csv(ROOT / "examples/scores.csv"), io.BytesIO()
    rows.to_parquet(parquet)
    with httpx2.Client(base_url=url, timeout=120) as http, calibrant.Client(url) as client:
        run_the_examples(http, "application/json")
        body = typed(parquet.getvalue(), "application/vnd.apache.parquet")
        assert http.post("/models/m/fit", **body).status_code == 201
        assert client.export_onnx("m")
        assert client.export_sql("m", dialect="trino")
        assert all(http.get(page).is_success for page in ("/", "/ui/models/m", "/docs"))
