"""Replicas that outlive an upgrade of the database. bench/upgrade.py runs a real older one."""

from contextlib import closing

import pytest
from sqlalchemy import text

from calibrant.errors import UnavailableError
from calibrant.server.store import Database
from harness.data import binary
from harness.servers import Server, wait_until
from tests.support import assert_problem, rows

NEWER_RELEASE = (
    "UPDATE calibrant_version SET version_num = '99'",
    "UPDATE monitors SET state = '{\"episode\": 7}'",
    "UPDATE versions SET export = '{\"format_version\": 99}' WHERE version = 2",
)


def test_a_replica_that_meets_a_newer_schema_refuses_writes_and_says_so(database_url):
    with Server(database_url) as server, closing(Database(database_url)) as database:
        http, labeled = server.http, rows(*binary(200), method="platt")
        for activate in (True, False):
            http.post("/models/m/fit", json=labeled | {"activate": activate})
        with database.write("m") as connection:
            for statement in NEWER_RELEASE:
                connection.execute(text(statement))

        for answer in (
            http.post("/models/m/observations", json=rows([0.5], [1])),
            http.post("/calibrate", json={"model_id": "m", "scores": [0.5], "ids": ["a"]}),
            http.post("/calibrate", json={"model_id": "m", "scores": [0.5], "version": 2}),
            http.post("/models/m/fit", json=labeled),
            http.get("/models/m/drift"),
            http.delete("/models/m"),
        ):
            assert_problem(answer, 503, "newer release")
        wait_until(lambda: http.get("/readyz").json().get("reason") == "newer_schema")
        assert http.get("/readyz").json()["status"] == "degraded"
        assert server.client.calibrate("m", [0.5]).shape == (1,)


@pytest.mark.parametrize(
    "column", ["monitors.health", "versions.activation", "history.previous_version"]
)
def test_every_write_of_format_2_needs_a_column_that_is_gone(database_url, column):
    with closing(Database(database_url)) as database:
        database.migrate()
        with pytest.raises(UnavailableError), database.read() as connection:
            connection.execute(text(f"SELECT {column} FROM {column.partition('.')[0]}"))
