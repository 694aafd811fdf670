from contextlib import closing

import pytest

import calibrant
from calibrant import clock
from calibrant.maps.export import read_export
from calibrant.monitor.monitors import Monitors
from calibrant.registry.cache import Cache
from calibrant.registry.idempotency import Caller
from calibrant.registry.versions import Registry
from calibrant.schemas.monitoring import DriftOptions, MonitorSettings
from calibrant.schemas.options import PageOptions
from calibrant.store import Database
from calibrant.validation import read_observations
from harness.data import binary

EXPORT = read_export(calibrant.fit(*binary(4_000), method="platt").export())


class Watched:
    """One model under the monitor's use cases, on a real database and a clock that tests move."""

    def __init__(self, database):
        self.database, self.now = database, clock.now()
        self.restart()
        self.add("m")

    def restart(self):
        cache = Cache(self.database, 10**8)
        self.registry, self.monitors = (
            Registry(self.database, cache),
            Monitors(self.database, cache, notify=False),
        )

    def add(self, model_id):
        self.model_id = model_id
        self.registry.add(model_id, EXPORT, "import", True, Caller())

    def observe(self, **rows):
        counts = self.monitors.observe(
            self.model_id, read_observations(rows, EXPORT.space), Caller()
        )
        return {name: count for name, count in counts if count}

    def configure(self, **settings):
        return self.monitors.configure(self.model_id, MonitorSettings(**settings))

    def drift(self, **options):
        return self.monitors.drift(self.model_id, DriftOptions(**options))

    def alerts(self):
        found = self.monitors.alerts(self.model_id, PageOptions()).alerts
        return [(alert.kind, alert.resolved_at is None) for alert in found]

    def detector(self):
        with self.monitors.current(self.model_id) as monitor:
            return monitor.state.episode.detector

    def wait(self, days):
        self.now += int(days * clock.DAY)


@pytest.fixture
def watched(database_url, monkeypatch):
    with closing(Database(database_url)) as database:
        database.migrate()
        watched = Watched(database)
        monkeypatch.setattr(clock, "now", lambda: watched.now)
        yield watched
