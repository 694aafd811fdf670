from contextlib import closing

import pytest

import calibrant
from calibrant import clock
from calibrant.store import Database
from harness.data import binary
from harness.monitored import Monitored

SOUND = calibrant.fit(*binary(4_000), method="platt")


class Watched(Monitored):
    """On a clock that tests move."""

    def __init__(self, database):
        super().__init__(database)
        self.now = clock.now()
        self.start("m")

    def start(self, model_id, calibrator=SOUND):
        self.model_id = model_id
        self.add(calibrator)

    def wait(self, days):
        self.now += int(days * clock.DAY)


@pytest.fixture
def watched(database_url, monkeypatch):
    with closing(Database(database_url)) as database:
        database.migrate()
        watched = Watched(database)
        monkeypatch.setattr(clock, "now", lambda: watched.now)
        yield watched
