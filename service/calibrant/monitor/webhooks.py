"""Delivering alerts after Standard Webhooks: at least once, from the outbox."""

import logging
from datetime import UTC, datetime

import httpx2
import orjson
from standardwebhooks.webhooks import Webhook

from calibrant import clock
from calibrant.schemas.monitoring import Alert
from calibrant.store import Database, alerts

_TIMEOUT_SECONDS = 10
_LEASE = (_TIMEOUT_SECONDS + 5) * clock.SECOND

log = logging.getLogger(__name__)


def payload_of(alert: Alert) -> str:
    data = alert.model_dump(mode="json")
    event = {"type": f"alert.{alert.kind}", "timestamp": data["created_at"], "data": data}
    return orjson.dumps(event).decode()


class Courier:
    def __init__(self, database: Database, url: str, secret: str) -> None:
        self._database, self._url, self._signer = database, url, Webhook(secret)

    def deliver_next(self) -> bool:
        """Try the message that has been due longest, and say whether there was one."""
        with self._database.read() as connection:
            if not alerts.next_message(connection):
                return False
        with self._database.write("/outbox") as connection:
            if not (message := alerts.next_message(connection)):
                return False
            # Other workers leave it alone meanwhile. If this one dies, the lease runs out.
            alerts.postpone(connection, message, _LEASE)
        failure = self._send(message)
        with self._database.write("/outbox") as connection:
            if failure is None:
                alerts.dequeue(connection, message)
            else:
                delay = min(clock.SECOND << min(message.attempts, 12), clock.HOUR)
                alerts.postpone(connection, message, delay)
                log.warning("Webhook %s failed (%s), and will be retried.", message.id, failure)
        return True

    def _send(self, message: alerts.Message) -> str | None:
        now = datetime.now(UTC)
        headers = {
            "content-type": "application/json",
            "webhook-id": message.id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": self._signer.sign(message.id, now, message.payload),
        }
        try:
            # Streamed, so that the receiver's body is never read.
            with httpx2.stream(
                "POST",
                self._url,
                content=message.payload,
                headers=headers,
                timeout=_TIMEOUT_SECONDS,
                follow_redirects=False,
            ) as response:
                return None if response.is_success else f"status {response.status_code}"
        except httpx2.HTTPError as error:
            return type(error).__name__  # the address may hold a secret, so it is not logged
