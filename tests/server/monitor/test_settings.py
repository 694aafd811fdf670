"""Settings cannot destroy data by a slip, and each change is on record."""

import json

import numpy as np
import pytest

import calibrant
from calibrant import clock
from calibrant.errors import ConflictError
from harness.data import binary
from harness.servers import Server

KEYS = [{"name": role, "key": f"{role}-key", "role": role} for role in ("fitter", "admin")]


def one_a_day(days, now):
    return (now - np.arange(days) * clock.DAY - clock.HOUR).astype("M8[us]")


def test_only_an_admin_who_confirms_can_erase_by_retention(database_url):
    with (
        Server(database_url, keys=json.dumps(KEYS)) as server,
        calibrant.Client(server.url, "fitter-key") as fitter,
        calibrant.Client(server.url, "admin-key") as admin,
    ):
        fitter.fit("m", *binary(300), method="platt")
        fitter.observe("m", *binary(100, 1), timestamps=one_a_day(100, clock.now()))
        fitter.configure_monitor("m", retention_days=200)
        for client, confirmed in ((fitter, False), (fitter, True), (admin, False)):
            with pytest.raises(ConflictError, match="erase 98 stored") as refusal:
                client.configure_monitor(
                    "m", retention_days=2, tolerance=1, confirm_erase=confirmed
                )
            assert refusal.value.code == "would_erase"
        assert (admin.drift("m").labeled, admin.monitor("m").tolerance) == (100, 0.1)

        admin.configure_monitor("m", retention_days=2, tolerance=0.1, confirm_erase=True)
        admin.configure_monitor("m", retention_days=2)
        assert admin.drift("m").labeled == 2
        assert [(e.kind, e.actor, e.reason) for e in admin.history("m")[:3]] == [
            ("erase", "retention", "Erased 98 observations older than the retention of 2 days."),
            ("settings", "admin", "Changed retention_days from 200 to 2."),
            ("settings", "fitter", "Changed retention_days from null to 200."),
        ]


def test_rows_that_expire_are_counted_in_one_event_a_day(watched):
    watched.wait(1 - watched.now % clock.DAY / clock.DAY + 0.1)
    times = watched.now - np.arange(20) * clock.DAY // 10 - clock.HOUR
    watched.observe(scores=[0.5] * 20, labels=[0, 1] * 10, timestamps=times.astype("M8[us]"))
    watched.configure(retention_days=2)
    for days in (0.3, 0.3, 1):
        watched.wait(days)
        watched.drift()
    events = watched.history()
    assert [e.reason.split()[1] for e in events if e.kind == "erase"] == ["10", "6"]
