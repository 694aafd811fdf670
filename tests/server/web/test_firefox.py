"""The upload page and the standalone report in a second browser engine."""

import json
import subprocess
from contextlib import closing

import pytest
from websocket import create_connection

from harness.servers import free_port, is_listening, wait_until
from tests.support import ROOT, require_tool

SCORES = ROOT / "examples" / "scores.csv"


class Tab:
    """Speaks WebDriver BiDi, since Playwright drives only its own build of Firefox."""

    def __init__(self, socket):
        self._socket = socket
        self._send("session.new", capabilities={})
        self._context = self._send("browsingContext.create", type="tab")["context"]

    def _send(self, method, **params):
        self._socket.send(json.dumps({"id": 1, "method": method, "params": params}))
        reply = json.loads(self._socket.recv())
        assert reply["type"] == "success", reply
        return reply["result"]

    def open(self, url):
        self._send("browsingContext.navigate", context=self._context, url=url, wait="complete")

    def run(self, selector, script=""):
        """Wait for an element, and evaluate the script that follows it, such as `.click()`."""

        def evaluate(expression):
            target = {"context": self._context}
            return self._send(
                "script.evaluate", expression=expression, target=target, awaitPromise=False
            )["result"]

        element = f"document.querySelector({selector!r})"
        wait_until(lambda: evaluate(element)["type"] == "node")
        return evaluate(element + script)

    def text(self, selector):
        return self.run(selector, ".innerText")["value"]

    def choose(self, selector, path):
        element = {"sharedId": self.run(selector)["sharedId"]}
        self._send("input.setFiles", context=self._context, element=element, files=[str(path)])


@pytest.fixture(scope="module")
def tab(tmp_path_factory):
    """No host name resolves in it."""
    profile, port = tmp_path_factory.mktemp("profile"), free_port()
    (profile / "user.js").write_text('user_pref("network.dns.disabled", true);\n')
    flags = ["--headless", "--profile", profile, "--remote-debugging-port", str(port)]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([require_tool("firefox-esr"), *flags], **quiet) as process:
        try:
            wait_until(lambda: is_listening(port))
            address = f"ws://127.0.0.1:{port}/session"
            with closing(create_connection(address, 60, suppress_origin=True)) as socket:
                yield Tab(socket)
        finally:
            process.terminate()


def test_a_file_is_uploaded_reported_and_fitted(tab, server, model_id):
    tab.open(f"{server.url}/ui/upload")
    tab.choose("#file", SCORES)
    assert tab.run("select[data-column=score]", ".value")["value"] == "score"
    tab.run(".actions button[value=report]", ".click()")
    tab.run("#result .chart .point")
    assert "miscalibrated" in tab.text("#result")

    tab.run("#model", f".value = {model_id!r}")
    tab.run("button[value=fit]", ".click()")
    assert "It helps" in tab.text(".note.helps")
    assert server.client.model(model_id).active_version == 1


def test_the_standalone_report_draws_its_charts(tab, command, tmp_path):
    command("report", SCORES, "--html", "report.html")
    tab.open((tmp_path / "report.html").as_uri())
    assert tab.run(".chart .point", ".getBoundingClientRect().width")["value"] > 0
    assert "miscalibrated" in tab.text(".note")
