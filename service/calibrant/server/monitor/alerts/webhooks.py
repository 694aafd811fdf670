"""Delivering alerts as Standard Webhooks specifies: at least once, from the outbox."""

import base64
import html
import logging
import re
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

import httpx2
import orjson
from standardwebhooks.webhooks import Webhook as Signer

from calibrant import clock
from calibrant.addresses import may_use_proxy
from calibrant.schemas.monitoring import Alert
from calibrant.server.settings import Webhook, signing_key
from calibrant.server.store import Database, alerts

_TIMEOUT_SECONDS = 10
_MOST_ATTEMPTS = 84  # twelve doublings, and then hourly for three days
_SHORTEST_KEY = 24
_LEASE = (_TIMEOUT_SECONDS + 5) * clock.SECOND
_LINK_OR_MENTION = re.compile(r"[@#]|:(?=/|[^\W\d])|\.(?=[^\W\d]{2})")

log = logging.getLogger(__name__)


def payload_of(alert: Alert) -> str:
    """Build a webhook's JSON body for an alert, with a line of text for chat services."""
    data = alert.model_dump(mode="json")
    what = alert.kind.replace("_", " ")
    text = f"Calibrant alert for {alert.model_id}, {what}: {alert.summary}"
    if alert.resolved_at:
        text = f"Resolved for {alert.model_id}, {what}: {alert.resolution}"
    event = {
        "type": f"alert.{'resolved' if alert.resolved_at else alert.kind}",
        "timestamp": data["resolved_at"] or data["created_at"],
        "text": _for_chat(text),
        "data": data,
    }
    return orjson.dumps(event).decode()


def _for_chat(text: str) -> str:
    """Escape text so that a chat service finds no mentions or links in it.

    Slack reads <...> as a mention or a link, and finds bare ones unless a zero-width space breaks
    them up.
    """
    return html.escape(_LINK_OR_MENTION.sub("\\g<0>\u200b", " ".join(text.split())), quote=False)


class WebhookSender:
    """Delivers one webhook's messages. Each has a sender, so a slow receiver holds up no other."""

    def __init__(self, database: Database, webhook: Webhook) -> None:
        self._database = database
        self._url = str(webhook.url)
        self._target = webhook.target
        self._gone = False
        key = signing_key(webhook.secret)
        self._signer = Signer(base64.b64encode(key).decode()) if key else None
        if 0 < len(key) < _SHORTEST_KEY:
            log.warning("A webhook secret has %d bytes, but should have at least 24.", len(key))

    def deliver_next(self) -> bool:
        """Try to deliver the message that is longest overdue, and say whether there was one."""
        with self._database.read() as connection:
            if not alerts.next_message(connection, self._target):
                return False
        with self._database.write("/outbox") as connection:
            if not (message := alerts.next_message(connection, self._target)):
                return False
            # Other workers leave it alone meanwhile. If this one dies, the lease runs out.
            alerts.postpone(connection, message, _LEASE)
        failure, asked = ("status 410", 0) if self._gone else self._send(message)
        self._gone = failure == "status 410"
        with self._database.write("/outbox") as connection:
            if failure is None or self._gone or message.attempts >= _MOST_ATTEMPTS:
                alerts.dequeue(connection, message)
                if failure:
                    log.error("Webhook %s failed (%s), and was given up.", message.id, failure)
            else:
                delay = min(clock.SECOND << min(message.attempts, 12), clock.HOUR)
                alerts.postpone(connection, message, max(delay, min(asked, clock.DAY)))
                log.warning("Webhook %s failed (%s), and will be retried.", message.id, failure)
        return True

    def _send(self, message: alerts.OutboxMessage) -> tuple[str | None, int]:
        """Post a message, and return the failure, if any, and the receiver's Retry-After wait."""
        now = datetime.now(UTC)
        headers = {
            "content-type": "application/json",
            "webhook-id": message.id,
            "webhook-timestamp": str(int(now.timestamp())),
        }
        if self._signer:
            headers["webhook-signature"] = self._signer.sign(message.id, now, message.payload)
        direct = None if may_use_proxy(self._url) else httpx2.HTTPTransport()
        try:
            # Streamed, so that the receiver's body is never read.
            with (
                httpx2.Client(transport=direct, timeout=_TIMEOUT_SECONDS) as http,
                http.stream(
                    "POST", self._url, content=message.payload, headers=headers
                ) as response,
            ):
                failure = None if response.is_success else f"status {response.status_code}"
                return failure, _wait_in(response.headers.get("retry-after", ""))
        except (httpx2.HTTPError, ImportError, ValueError) as error:  # last two: unusable proxy
            return type(error).__name__, 0  # the address may hold a secret, so it is not logged


def _wait_in(retry_after: str) -> int:
    """Convert a Retry-After header, in seconds or as a date, to the microseconds to wait."""
    with suppress(ValueError):
        if retry_after.isdecimal():
            return int(retry_after) * clock.SECOND
        return clock.from_datetime(parsedate_to_datetime(retry_after)) - clock.now()
    return 0
