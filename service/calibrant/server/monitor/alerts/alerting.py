"""Raising and resolving one model's alerts, with their webhooks in the same transaction."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from calibrant import clock
from calibrant.schemas.monitoring import Alert, AlertKind
from calibrant.server.monitor.alerts.webhooks import payload_of
from calibrant.server.settings import Webhook
from calibrant.server.store import Connection, alerts
from calibrant.server.store.models import StoredModel


@dataclass(frozen=True)
class Alerting:
    connection: Connection
    model: StoredModel
    now: int
    open: set[AlertKind]
    webhooks: Sequence[Webhook]

    def begin(self, kind: AlertKind, summary: str, **details: Any) -> None:
        """Raise an alert and queue its webhooks, unless an alert of this kind is already open."""
        if kind in self.open:
            return
        self.open.add(kind)
        alert = Alert(
            id=str(uuid.uuid4()),
            kind=kind,
            model_id=self.model.model_id,
            created_at=clock.to_datetime(self.now),
            resolved_at=None,
            summary=summary,
            **{"version": self.model.active_version} | details,
        )
        alerts.add(self.connection, self.model.key, alert)
        self._announce(alert)

    def resolve(self, kind: AlertKind, resolution: str, at: int | None = None) -> None:
        if kind in self.open:
            self.open.remove(kind)
            for alert in alerts.resolve(
                self.connection, self.model.key, kind, at or self.now, resolution
            ):
                self._announce(alert)

    def _announce(self, alert: Alert) -> None:
        """Queue a message about a raised or resolved alert for each of the model's webhooks."""
        for target in (w.target for w in self.webhooks if w.allowed.covers(alert.model_id)):
            first = f"{alert.id}-{target}"
            row = self.connection, self.model.key, target, payload_of(alert)
            if not alert.resolved_at:
                alerts.enqueue(*row, first)
            else:
                alerts.enqueue(*row, f"{first}-resolved", follows=first)
