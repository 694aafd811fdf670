import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import select, text, update

import calibrant
from calibrant.errors import UnavailableError
from calibrant.maps.export import read_export
from calibrant.server.registry.cache import Cache
from calibrant.server.registry.idempotency import Caller
from calibrant.server.registry.versions import Registry
from calibrant.server.store import Database, tables
from calibrant.server.store.database import abandoned
from calibrant.server.store.observations import LABEL_WAITING
from harness.data import binary
from tests.support import on_both_databases

NUMBER = select(tables.revision.c.number)


@pytest.fixture
def database(database_url):
    with closing(Database(database_url)) as database:
        database.migrate()
        yield database


def test_the_migrations_build_the_declared_schema(database):
    with database.read() as connection:
        assert (
            compare_metadata(
                MigrationContext.configure(connection, opts={"version_table": "calibrant_version"}),
                tables.metadata,
            )
            == []
        )


def test_writers_with_one_lock_take_turns(database, database_url):
    def add_twenty(_):
        with closing(Database(database_url)) as own:
            for _ in range(20):
                with own.write("counter") as connection:
                    connection.execute(
                        update(tables.revision), {"number": connection.scalar(NUMBER) + 1}
                    )

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(add_twenty, range(4)))
    with database.read() as connection:
        assert connection.scalar(NUMBER) == 80


def test_a_write_whose_caller_gave_up_is_rolled_back(database):
    def write():
        abandoned.set(given_up := threading.Event())
        with database.write("counter") as connection:
            connection.execute(update(tables.revision), {"number": 7})
            given_up.set()

    with ThreadPoolExecutor(1) as thread, pytest.raises(UnavailableError):
        thread.submit(write).result()
    with database.read() as connection:
        assert connection.scalar(NUMBER) == 0


def test_a_database_from_a_newer_release_is_refused(database, database_url, command):
    with database.write("schema") as connection:
        connection.execute(text("UPDATE calibrant_version SET version_num = '99'"))
    assert "from a newer release" in command("serve", expect=3, database_url=database_url).stderr


def test_the_cache_keeps_the_latest_used_within_its_budget(database):
    export = read_export(calibrant.fit(*binary(100), method="platt").export())
    cache = Cache(database, 100_000)
    for name in "abcdefgh":
        Registry(database, cache, lambda *_: None).add(name, export, "import", True, Caller())
        assert cache.peek("a", None)
    assert [name for name in "abcdefgh" if cache.peek(name, None)] in (["a", "h"], ["a", "g", "h"])
    assert cache.fetch("b", None).model_id == "b"


def test_a_deleted_model_gives_its_memory_back(database):
    export = read_export(calibrant.fit(*binary(100), method="platt").export())
    cache = Cache(database, 100_000)
    registry = Registry(database, cache, lambda *_: None)
    registry.add("kept", export, "import", True, Caller())
    for name in "abcdefgh":
        registry.add(name, export, "import", True, Caller())
        registry.delete(name, Caller())
    assert cache.peek("kept", None)


@on_both_databases
def test_late_labels_find_their_rows_without_walking_the_table(watched):
    watched.observe(ids=range(20_000), scores=binary(20_000)[0])
    with watched.database.read() as connection:
        name = connection.dialect.name
        explain = "EXPLAIN QUERY PLAN " if name == "sqlite" else "EXPLAIN "
        steps = connection.exec_driver_sql(explain + LABEL_WAITING[name], (1, 0, 0, '["7"]', 1))
        plan = "\n".join(step[-1] for step in steps)
    assert re.search("SEARCH observations USING INTEGER PRIMARY KEY|Tid Scan on observations", plan)
    assert not re.search(r"SCAN o|Seq Scan", plan)
