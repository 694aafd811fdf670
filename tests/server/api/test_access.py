import asyncio
import hashlib
import json
import socket

import httpx2
import pytest

from calibrant.server.app import create_app
from calibrant.server.settings import Settings
from harness.data import binary
from harness.servers import Server
from tests.support import assert_problem, rows

ADMIN, CLIENT = "admin-secret", "client-secret"
ROWS = rows(*binary(50))


@pytest.fixture(scope="module")
def keyed():
    with Server(
        admin_keys=f"{ADMIN}, second-admin", client_keys=CLIENT, log_level="debug"
    ) as server:
        server.client.fit("m", *binary(50))
        yield server


def send(server, method, path, key=None, **more):
    headers = more.pop("headers", {}) | ({"Authorization": f"Bearer {key}"} if key else {})
    return httpx2.request(method, server.url + path, headers=headers, **more)


@pytest.mark.parametrize(
    "path", ["/docs", "/sign-in", "/static/style.css", "/static/plotly.min.js"]
)
def test_pages_that_hold_no_data_need_no_key(keyed, path):
    assert send(keyed, "GET", path).status_code == 200


def test_the_key_is_checked_before_the_body_is_read(keyed):
    with socket.create_connection(("127.0.0.1", keyed.port), 10) as link:
        link.sendall(b"POST /calibrate HTTP/1.1\r\nHost: x\r\nContent-Length: 1000\r\n\r\n")
        assert link.recv(100).startswith(b"HTTP/1.1 401")


def test_history_and_logs_hold_a_fingerprint_and_a_request_id_but_no_key(keyed):
    response = send(
        keyed, "POST", "/models/m/fit", ADMIN, json=ROWS, headers={"X-Request-ID": "trace-7"}
    )
    fingerprint = hashlib.sha256(ADMIN.encode()).hexdigest()[:12]
    assert response.headers["x-request-id"] == "trace-7"
    assert keyed.client.history("m")[0].actor == fingerprint
    log = keyed.log.read_text()
    (entry,) = (
        entry for entry in map(json.loads, log.splitlines()) if entry.get("request_id") == "trace-7"
    )
    assert (entry["actor"], entry["status"], entry["path"]) == (fingerprint, 201, "/models/m/fit")
    assert "secret" not in log


def test_a_session_opens_pages_only_and_not_for_other_sites(keyed):
    with httpx2.Client(base_url=keyed.url) as browser:
        assert browser.get("/").headers["location"] == "/sign-in"
        cookie = browser.post("/sign-in", data={"key": ADMIN}).headers["set-cookie"]
        assert "HttpOnly" in cookie
        assert ADMIN not in cookie
        assert browser.get("/").status_code == 200
        assert browser.get("/models").status_code == 401
        for headers, status in (
            ({"Origin": "https://other.example"}, 403),
            ({"Sec-Fetch-Site": "same-site"}, 403),
            ({"Origin": keyed.url}, 303),
        ):
            assert (
                browser.post(
                    "/ui/models/m/activate", data={"version": 1}, headers=headers
                ).status_code
                == status
            )
        name, token = next(iter(browser.cookies.items()))
    assert send(keyed, "GET", "/", headers={"Cookie": f"{name}=9{token}"}).status_code == 303


def test_without_keys_a_web_page_cannot_drive_the_server(server):
    assert_problem(send(server, "GET", "/models", headers={"Host": "rebound.example"}), 403, "Host")
    for origin in ("https://other.example", "http://127.0.0.1:1", "null"):
        assert_problem(send(server, "POST", "/report", json=ROWS, headers={"Origin": origin}), 403)
    for headers in ({"Origin": server.url}, {"Host": "localhost:8000"}, {"Host": "[::1]:8000"}):
        assert send(server, "POST", "/report", json=ROWS, headers=headers).is_success


def test_open_access_is_an_explicit_choice(command):
    assert "CALIBRANT_ALLOW_OPEN_ACCESS" in command("serve", "--host", "0.0.0.0", expect=2).stderr
    with Server(allow_open_access=True) as server:
        assert send(server, "GET", "/models", headers={"Host": "calibrant.internal"}).is_success


def test_a_route_that_declares_no_right_does_not_start(tmp_path):
    app = create_app(Settings(database_url=f"sqlite:///{tmp_path / 'unused.db'}"))
    app.add_api_route("/forgotten", lambda: "secret")
    with pytest.raises(RuntimeError, match="/forgotten declares no right"):
        asyncio.run(app.router.lifespan_context(app).__aenter__())


def test_an_unknown_route_asks_for_a_key_first(keyed):
    assert [send(keyed, "GET", "/nowhere", key).status_code for key in (None, CLIENT)] == [401, 404]
