"""One model under the service's own use cases, without HTTP or job processes."""

import math
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager
from itertools import repeat
from typing import Any

import calibrant
from calibrant import clock
from calibrant.maps.export import read_export
from calibrant.monitoring.alarms import Assessment
from calibrant.rows.checking import read_observations
from calibrant.rows.parts import Parts, in_parts
from calibrant.schemas.models import Event, Version
from calibrant.schemas.monitoring import (
    Drift,
    DriftOptions,
    Health,
    MonitorPatch,
    MonitorSettings,
    RefitOptions,
)
from calibrant.schemas.options import PageOptions, Promotion
from calibrant.schemas.records import Erasure
from calibrant.server.allowed import AllowedModels
from calibrant.server.monitor.activation import Gatekeeper
from calibrant.server.monitor.monitors import Monitors
from calibrant.server.monitor.observations.arrivals import Arrival
from calibrant.server.monitor.observations.erasure import Erasing, erase_some
from calibrant.server.monitor.observations.posts import Posting, Posts
from calibrant.server.monitor.repair.refits import Refits
from calibrant.server.registry.cache import Cache
from calibrant.server.registry.idempotency import Caller
from calibrant.server.registry.versions import Registry
from calibrant.server.store import Database, history, models, monitors
from calibrant.server.usecases.observe import head_of


class _AtOnce:
    def submit(self, work: Callable[..., Any], *arguments: object) -> Future[Any]:
        future: Future[Any] = Future()
        future.set_result(work(*arguments))
        return future


class Monitored:
    def __init__(self, database: Database) -> None:
        self.database, self.model_id = database, "m"
        self.restart()

    def restart(self) -> None:
        self.cache = Cache(self.database, 1 << 28)
        self.registry = Registry(self.database, self.cache, Gatekeeper(self.cache))
        self.monitors = Monitors(self.database, self.cache)
        self.posts = Posts(self.database, self.monitors)
        self.refits = Refits(
            self.database, self.cache, self.monitors, _AtOnce(), Gatekeeper(self.cache)
        )

    def add(
        self, calibrator: calibrant.Calibrator, activate: bool | None = True, default: bool = True
    ) -> Version:
        export = read_export(calibrator.export())
        self.space = export.space
        return self.registry.add(self.model_id, export, "fit", activate, Caller(), default)

    def activate(self, version: int) -> None:
        self.registry.activate(self.model_id, Promotion(version=version), Caller())

    def observe(
        self, classifier: str | None = None, version: int | None = None, **rows: object
    ) -> dict[str, int]:
        parts = in_parts(read_observations(rows, self.space))
        key = self.cache.fetch_model(self.model_id).key
        arrival = Arrival(head_of(parts), key, clock.exact(), Caller(), version, classifier)
        if isinstance(parts, Parts):
            posting = Posting(self.model_id, arrival, parts)
            counts = next(filter(None, map(self.posts.advance, repeat(posting))))
        else:
            (counts,) = self.monitors.observe(self.model_id, [arrival])
        if isinstance(counts, Exception):
            raise counts
        return {name: count for name, count in counts if count and isinstance(count, int)}

    def configure(self, **settings: Any) -> MonitorSettings:
        return self.monitors.configure(self.model_id, MonitorPatch(**settings), Caller(), math.inf)

    def drift(self, **options: Any) -> Drift:
        return self.monitors.drift(self.model_id, DriftOptions(**options))

    def alerts(self) -> list[tuple[str, bool]]:
        """Each one's kind, and whether it is open."""
        found = self.monitors.alerts(self.model_id, PageOptions()).alerts
        return [(alert.kind, alert.resolved_at is None) for alert in found]

    def read(self, query: Callable[..., Any], *arguments: object) -> Any:
        """One of the store's queries about the model."""
        with self.database.read() as connection:
            return query(connection, models.get(connection, self.model_id), *arguments)

    def history(self) -> list[Event]:
        with self.database.read() as connection:
            return history.page(connection, self.model_id, PageOptions(limit=1_000)).events

    def health(self) -> Health:
        with self.database.read() as connection:
            return monitors.healths(connection, AllowedModels([self.model_id]))[0].health

    def assessment(self) -> Assessment:
        with self.monitors.current(self.model_id) as monitor:
            return monitor.review.worst.assessment

    def erase(self, **which: Any) -> None:
        job = Erasing(self.model_id, Erasure(**which), Caller())
        while erase_some(self.monitors, job) is None:
            pass

    def refit(self, **options: Any) -> Version:
        chosen = RefitOptions(**options)
        attempt = self.refits.start(self.model_id, chosen)
        return self.refits.finish(attempt, chosen.activate, Caller())

    def serving(self) -> calibrant.Calibrator:
        """The active version, once `auto_refit` has had its turn."""
        self.assessment()
        self.refits.run_automatic()
        return calibrant.Calibrator(self.cache.fetch(self.model_id, None).export)


@contextmanager
def monitored(calibrator: calibrant.Calibrator | None = None) -> Iterator[Monitored]:
    """On a SQLite file of its own."""
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(Database(f"sqlite:///{folder}/db")) as database,
    ):
        database.migrate()
        model = Monitored(database)
        if calibrator:
            model.add(calibrator)
        yield model
