"""Gathering what production knows, for the check before a fit or an import is activated."""

import numpy as np

from calibrant.library.activation import Change, Production, check_fit
from calibrant.library.review import usable
from calibrant.maps.export import Export
from calibrant.maps.reference import DECILES
from calibrant.numerics.arrays import Integers
from calibrant.schemas.models import HeldBack
from calibrant.server.monitor.model_monitor import ModelMonitor
from calibrant.server.registry.cache import Cache
from calibrant.server.store import Connection
from calibrant.stats.drift.shift import MIN_SCORES, Buckets
from calibrant.stats.selection.findings import doubt_in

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
    episode = monitor.state.episode
    buckets = episode.score_counts if episode.activation == monitor.model.activation else []
    production = Production(None if doubted else found.rows, _latest(buckets))
    has_rival = not candidate.classifier or candidate.classifier in monitor.model.classifiers
    return check_fit(Change(candidate, active, production, has_rival))


def _latest(buckets: Buckets) -> Integers:
    counts = np.zeros(DECILES, np.int64)
    for bucket in reversed(buckets):
        if counts.sum() < MIN_SCORES:
            counts += bucket
    return counts
