"""PostgreSQL as it is really run: with other defaults, other tenants, and failovers."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

import calibrant
from calibrant.errors import CalibrantError, InvalidInputError, UnavailableError
from calibrant.server.store import Database
from harness.data import binary
from harness.monitored import Monitored
from harness.servers import PgBouncer, Postgres, Server, wait_until
from tests.support import ROOT, assert_problem, require_tool

FITTED = calibrant.fit(*binary(200), method="platt")


def name_of(url):
    return url.rpartition("/")[2]


@pytest.fixture
def opened():
    databases = []

    def open_and_fit(url):
        databases.append(Database(url))
        databases[-1].migrate()
        model = Monitored(databases[-1])
        model.add(FITTED)
        return model

    yield open_and_fit
    for database in databases:
        database.close()


def test_writes_follow_a_promoted_standby():
    require_tool("initdb")
    with Postgres() as first:
        url = first.new_database()
        with Postgres(standby_of=first) as second:
            first.wait_for_standby()
            both = url.replace("@", f"@127.0.0.1:{second.port},")
            with Server(both) as server:
                server.client.import_version("m", FITTED.export())
                server.client.observe("m", [0.5], [1])
                # Demoted, but still up: its sessions stay open, and turn read-only.
                first.execute(
                    "ALTER SYSTEM SET default_transaction_read_only = on", "SELECT pg_reload_conf()"
                )
                wait_until(lambda: server.http.get("/readyz").json()["status"] == "degraded")
                row = {"scores": [0.5], "labels": [0]}
                assert_problem(server.http.post("/models/m/observations", json=row), 503)
                second.promote()
                wait_until(
                    lambda: server.http.post("/models/m/observations", json=row).is_success, 5
                )
                wait_until(lambda: server.http.get("/readyz").json()["status"] == "ok", 5)
                assert (
                    second.execute("SELECT count(*) FROM observations", database=name_of(url)) == 2
                )
                assert "Unexpected error" not in server.log.read_text()


def test_an_error_in_copy_is_an_outage(postgres, opened):
    model = opened(url := postgres.new_database())
    postgres.execute("ALTER TABLE observations ADD CHECK (score < 0)", database=name_of(url))
    with pytest.raises(UnavailableError):
        model.observe(scores=[0.5], labels=[1])


def test_concurrent_writes_succeed_under_a_stricter_default_isolation(postgres, opened):
    name = name_of(url := postgres.new_database())
    postgres.execute(f"ALTER DATABASE {name} SET default_transaction_isolation = 'repeatable read'")
    model = opened(url)
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda n: model.observe(ids=[n], scores=[0.5]), range(60)))
    assert model.drift().pending == 60


@pytest.mark.parametrize(
    ("options", "statement", "message"),
    [
        ("ENCODING 'SQL_ASCII' LOCALE 'C' TEMPLATE template0", "", "encoding is SQL_ASCII"),
        ("ENCODING 'LATIN1' LOCALE 'C' TEMPLATE template0", "", "ENCODING 'UTF8'"),
        ("", "CREATE ROLE guest LOGIN", "Grant it CREATE"),
        ("", "CREATE TABLE alerts ()", "Another application has tables named alerts"),
    ],
)
def test_start_up_says_what_is_wrong_in_a_line(postgres, opened, options, statement, message):
    url = postgres.new_database(options)
    postgres.execute(statement or "SELECT", database=name_of(url))
    with pytest.raises(CalibrantError, match=message) as refusal:
        opened(url.replace("calibrant@", "guest@") if "guest" in statement else url)
    assert "\n" not in refusal.value.detail


def test_an_old_sqlite_is_refused_at_once(monkeypatch, tmp_path):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    with pytest.raises(InvalidInputError, match=r"needs 3\.35"):
        Database(f"sqlite:///{tmp_path / 'old.db'}")


def test_a_released_latin1_database_opens_and_refuses_only_what_it_cannot_hold(postgres, opened):
    url = postgres.new_database("ENCODING 'LATIN1' LOCALE 'C' TEMPLATE template0")
    with psycopg.connect(url) as connection:
        connection.execute((ROOT / "tests/stored/format-1/postgresql.sql").read_text())
    model = opened(url)
    assert model.observe(ids=["é"], scores=[0.5]) == {"stored": 1}
    with pytest.raises(InvalidInputError, match="encoding lacks"):
        model.observe(ids=["東京"], scores=[0.5])


def test_a_database_is_shared_with_another_alembic_application(postgres, opened):
    name = name_of(url := postgres.new_database())
    theirs = "CREATE TABLE alembic_version AS SELECT 'ae1027a6acf' AS version_num"
    postgres.execute(theirs, "CREATE SCHEMA own", database=name)
    assert (
        opened(url).drift().version
        == opened(f"{url}?options=-csearch_path%3Down").drift().version
        == 1
    )
    assert postgres.execute("SELECT * FROM alembic_version", database=name) == "ae1027a6acf"


def test_a_roles_own_schema_works_through_pgbouncer(postgres, opened):
    require_tool("pgbouncer")
    name = name_of(url := postgres.new_database())
    own = f"ALTER ROLE calibrant IN DATABASE {name} SET search_path = own"
    postgres.execute("CREATE TABLE alerts ()", "CREATE SCHEMA own", own, database=name)
    with PgBouncer(postgres) as pooler:
        assert opened(pooler.route(url)).drift().version == 1
