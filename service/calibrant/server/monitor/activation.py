"""Gathering what production knows, for the check before a fit or an import is activated."""

import numpy as np

from calibrant.library.activation.checks import check_fit
from calibrant.library.activation.rules import Production, Replacement
from calibrant.library.review import usable
from calibrant.maps.export import Export
from calibrant.maps.reference import DECILES
from calibrant.numerics.arrays import Integers
from calibrant.schemas.models import HeldBack
from calibrant.server.monitor.model_monitor import ModelMonitor
from calibrant.server.registry.cache import Cache
from calibrant.server.store import Connection
from calibrant.server.store.observations import SCORED
from calibrant.stats.drift import shift
from calibrant.stats.selection.verdict import doubt_in

_ROWS, _SCORES = 5_000, 200_000  # they are read while the model's writers wait


def check_activation(
    cache: Cache, connection: Connection, model_id: str, candidate: Export
) -> HeldBack | None:
    monitor = ModelMonitor(connection, cache, model_id)
    if (active := monitor.export) is None:
        return None
    rows = monitor.own(monitor.read_newest(min(_ROWS, _SCORES // len(active.classes))))
    found = usable(rows, active, monitor.guess)
    doubted = doubt_in(found.warnings)
    production = Production(None if doubted else found.rows, _latest_scores(monitor))
    has_rival = not candidate.classifier or candidate.classifier in monitor.model.classifiers
    return check_fit(Replacement(candidate, active, production, has_rival))


def _latest_scores(monitor: ModelMonitor) -> Integers:
    """By decile. The stored ones are read here, since the last review may be behind."""
    if monitor.export is None or monitor.state.episode.activation != monitor.model.activation:
        return np.zeros(DECILES, np.int64)
    rows = monitor.read(SCORED, limit=shift.BUCKET, newest=True, mature=False)
    buckets = shift.buckets_of(rows[monitor.scope.holds(rows)], monitor.export.drift_reference)
    latest = shift.latest(buckets + monitor.state.episode.traffic, shift.MIN_SCORES)
    return shift.total(latest)[:DECILES]
