import base64
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from standardwebhooks import Webhook

from calibrant.server.monitor.alerts.webhooks import WebhookSender
from calibrant.server.settings import Settings
from calibrant.server.store import alerts
from calibrant.server.store.alerts import count_messages
from harness.data import binary
from harness.servers import Server, wait_until

SECRET = "whsec_" + base64.b64encode(b"a secret for the tests' receiver").decode()

DRIFTED = binary(4_000, 1, shift=0.7, mean=-1.25)


@contextmanager
def receiver(statuses):
    """Answers with each status in turn, and keeps what it is sent."""
    received = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append(
                (
                    self.path,
                    dict(self.headers),
                    self.rfile.read(int(self.headers["Content-Length"])),
                )
            )
            self.send_response(statuses[len(received) - 1])
            self.send_header("Location", "/elsewhere")
            self.send_header("Retry-After", "600" if statuses[0] == 429 else "0")
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as listener:
        threading.Thread(target=listener.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{listener.server_port}/hook", received
        finally:
            listener.shutdown()


def test_a_webhook_is_signed_and_retried_across_a_restart_but_never_redirected(database_url):
    with (
        receiver([500, 307, 204]) as (url, received),
        Server(database_url, webhook_url=url, webhook_secret=SECRET) as server,
    ):
        server.client.fit("m", *binary(4_000))
        server.client.observe("m", *DRIFTED)
        wait_until(lambda: "will be retried" in server.log.read_text())
        server.stop()
        server.start()
        wait_until(lambda: "calibrant_webhooks_pending 0" in server.client.metrics())
        (alert,) = server.http.get("/models/m/alerts").json()["alerts"]
    assert len(received) == 3
    for path, headers, body in received:
        assert (path, headers["webhook-id"]) == ("/hook", received[0][1]["webhook-id"])
        assert headers["webhook-id"].startswith(alert["id"])
        assert Webhook(SECRET).verify(body, headers)["data"] == alert
    assert (alert["direction"], alert["region"], alert["class"]) == ("overpredicts", "all", None)


@pytest.mark.parametrize(
    ("status", "tries", "waits"), [(410, 1, None), (429, 1, 600), (500, 85, None)]
)
def test_a_webhook_heeds_its_receiver_and_gives_up_in_the_end(
    watched, status, tries, waits, caplog
):
    with receiver([status] * 100) as (url, received):
        (webhook,) = Settings(webhook_url=url, webhook_secret="c2hvcnQ").every_webhook
        with watched.database.write("m") as connection:
            alerts.enqueue(connection, 1, webhook.target, "{}", "id")
        courier = WebhookSender(watched.database, webhook)
        for _ in range(1 if waits else 90):
            courier.deliver_next()
            watched.wait(0.05 if not waits else 0.9 * waits / 86_400)
        assert not courier.deliver_next()
    with watched.database.read() as connection:
        undelivered = count_messages(connection)
    assert (len(received), undelivered) == (tries, 1 if waits else 0)
    assert "has 5 bytes" in caplog.text


def test_each_webhook_gets_its_models_alerts_and_then_their_resolutions(database_url):
    with receiver([500, 204, 204]) as (ads, for_ads), receiver([204] * 4) as (old, for_old):
        webhooks = json.dumps([{"url": ads, "secret": SECRET, "models": ["ads-*"]}])
        settings = {"webhooks": webhooks, "webhook_url": old, "webhook_secret": SECRET}
        with Server(database_url, **settings) as server:
            for name in ("ads-1", "fraud"):
                server.client.fit(name, *binary(4_000))
                server.client.observe(name, *DRIFTED)
                assert server.client.drift(name).calibration.status == "drift"
                server.client.activate(name, 1)
                (alert,) = server.client.alerts(name)
            wait_until(lambda: "calibrant_webhooks_pending 0" in server.client.metrics())
    events = [Webhook(SECRET).verify(body, headers) for _, headers, body in for_ads]
    assert [event["type"] for event in events] == ["alert.calibration_drift"] * 2 + [
        "alert.resolved"
    ]
    assert {event["data"]["model_id"] for event in events} == {"ads-1"}
    assert len({headers["webhook-id"] for _, headers, _ in for_ads}) == 2
    assert alert.resolution == "Version 1 was activated."
    assert events[-1]["text"].endswith(alert.resolution)
    kinds = sorted(json.loads(body)["type"] for *_, body in for_old)
    assert kinds == ["alert.calibration_drift"] * 2 + ["alert.resolved"] * 2


def test_a_segments_name_cannot_mention_anyone_or_become_a_link():
    name = "<!channel> @here <https://a.example|b> www.example.com mailto:x"
    with receiver([204]) as (url, received), Server(webhooks=json.dumps([{"url": url}])) as server:
        server.client.fit("m", *binary(4_000))
        server.client.observe("m", *binary(8_000, 1), segments=["other"] * 8_000)
        scores, labels = binary(4_000, 2)
        labels[::20] = 1
        server.client.observe("m", scores, labels, segments=[name, *["other"] * 19] * 200)
        ((_, headers, body),) = wait_until(lambda: received)
    text = json.loads(body)["text"]
    assert "&lt;!channel&gt;" in text
    assert not re.search(r"[<>]|@\w|://|\.(com|example)|mailto:x", text)
    assert re.search(r"\d\.\d%", text)
    assert "webhook-signature" not in headers
