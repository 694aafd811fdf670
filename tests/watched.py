"""A model under the service's use cases, on a clock that tests move."""

import calibrant
from calibrant import clock
from harness.data import binary
from harness.monitored import Monitored

SOUND = calibrant.fit(*binary(4_000), method="platt")
START = clock.read("2026-03-04T06:00")


class Watched(Monitored):
    def __init__(self, database):
        super().__init__(database)
        self.now = START
        self.start("m")

    def start(self, model_id, calibrator=SOUND):
        self.model_id = model_id
        self.add(calibrator)

    def wait(self, days):
        self.now += int(days * clock.DAY)
