"""The check before a fit or an import is activated, with what production knows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from calibrant.library.activation.checks import check_fit
from calibrant.library.activation.rules import Production, Replacement
from calibrant.maps.export import Export
from calibrant.maps.reference import DECILES
from calibrant.monitoring import score_shift
from calibrant.numerics.arrays import Integers
from calibrant.schemas.models import HeldBack, Version
from calibrant.server.monitor import reading
from calibrant.server.monitor.model_monitor import ModelMonitor
from calibrant.server.monitor.repair.recent import usable_rows
from calibrant.server.monitor.schedule import changing
from calibrant.server.registry.cache import Cache
from calibrant.server.settings import Webhook
from calibrant.server.store import Connection, models
from calibrant.server.store.observations import SCORED
from calibrant.stats.psi import MIN_SCORES
from calibrant.stats.selection.verdict import doubt_in

# They are read while the model's writers wait.
_ROWS = 5_000
_SCORES = 200_000


@dataclass(frozen=True)
class Gatekeeper:
    cache: Cache
    webhooks: Sequence[Webhook] = ()

    def check(
        self, connection: Connection, model_id: str, candidate: Export, *, default: bool = True
    ) -> HeldBack | None:
        """Say why a new version must not be activated, if there is a reason.

        A challenger is compared with the version that it replaces, or else with the active one.
        """
        monitor = ModelMonitor(connection, self.cache, model_id)
        has_rival = not candidate.classifier or candidate.classifier in monitor.model.classifiers
        active = (
            monitor.in_force(candidate.classifier) if has_rival and not default else monitor.export
        )
        if active is None:
            return None
        usable = usable_rows(monitor, active, min(_ROWS, _SCORES // len(active.classes)))
        is_doubted = doubt_in(usable.warnings + monitor.review.of(active.classifier).warnings)
        counts = _latest_scores(monitor) * default
        production = Production(None if is_doubted else usable.rows, counts)
        return check_fit(Replacement(candidate, active, production, has_rival))

    def announce(self, connection: Connection, version: Version) -> None:
        """Raise the alert for a version that was held back."""
        assert version.held_back
        held = version.held_back
        summary = (
            f"Version {version.version} was held back, so version {held.active_version} stays "
            f"active. {held.detail}"
        )
        with changing(connection, self.cache, version.model_id, self.webhooks) as monitor:
            models.set_held_back(connection, monitor.model, version.version)
            monitor.alerts.resolve(
                "version_held_back", f"Version {version.version} has replaced it."
            )
            monitor.alerts.begin(
                "version_held_back", summary, version=version.version, classifier=version.classifier
            )


def _latest_scores(monitor: ModelMonitor) -> Integers:
    """Count the newest production scores by decile. The last review may be out of date."""
    active = monitor.export
    if active is None or monitor.state.activation != monitor.model.activation:
        return np.zeros(DECILES, np.int64)
    scope = replace(monitor.scope(active.classifier, monitor.memory.scores_from), skipped_days=[])
    rows = reading.read(monitor, SCORED, score_shift.BUCKET)
    buckets = score_shift.buckets_of(rows[scope.holds(rows)], active.drift_reference)
    latest = score_shift.latest(buckets + monitor.memory.traffic.recent, MIN_SCORES)
    return score_shift.total(latest)[:DECILES]
