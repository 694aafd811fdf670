import subprocess
import uuid
from contextlib import closing

import pytest
from hypothesis import HealthCheck, settings

from calibrant import clock
from calibrant.server.store import Database
from harness.forked import Forked
from harness.servers import Postgres, Server, clean_environment
from tests.support import require_tool
from tests.watched import START, Watched

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
Server.forks = True  # the manual's examples and the released program start the real command


@pytest.fixture(scope="session")
def postgres():
    require_tool("initdb")
    with Postgres() as running:
        yield running


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request, tmp_path):
    """An empty database of each kind."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path / 'test.db'}"
    return request.getfixturevalue("postgres").new_database()


@pytest.fixture(scope="session")
def server():
    """A real process, shared by the tests that leave it running."""
    with Server() as running:
        yield running


@pytest.fixture(scope="session")
def postgres_server(postgres):
    with Server(postgres.new_database()) as running:
        yield running


@pytest.fixture(params=["server", "postgres_server"])
def each_server(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def model_id():
    return f"m-{uuid.uuid4().hex[:12]}"


@pytest.fixture
def command(server, tmp_path, tmp_path_factory):
    """Runs `calibrant` against the shared server, in an empty folder."""

    def run(*arguments, expect=0, **variables):
        environment = clean_environment(**{"url": server.url} | variables) | {"COLUMNS": "120"}
        outputs = [tmp_path_factory.mktemp("printed") / "text" for _ in range(2)]
        code = Forked(list(map(str, arguments)), environment, tmp_path, outputs).wait(120)
        done = subprocess.CompletedProcess(arguments, code, *(path.read_text() for path in outputs))
        assert done.returncode == expect, done.stderr
        return done

    return run


@pytest.fixture
def watched(request, tmp_path, monkeypatch):
    """On SQLite, since statistics do not depend on the database. See `on_both_databases`."""
    url = f"sqlite:///{tmp_path / 'test.db'}"
    if "database_url" in request.fixturenames:
        url = request.getfixturevalue("database_url")
    with closing(Database(url)) as database:
        database.migrate()
        monkeypatch.setattr(clock, "now", lambda: START)
        watched = Watched(database)
        monkeypatch.setattr(clock, "now", lambda: watched.now)
        yield watched


def pytest_addoption(parser):
    parser.addoption("--trino", action="store_true", help="Also run the SQL on trino-server.")


def pytest_collection_modifyitems(items):
    """The slowest files go first, or one worker would still be running them at the end."""
    slowest = ("test_docs", "test_engines", "test_programs", "test_model_pages", "test_site")
    items.sort(key=lambda item: item.path.stem not in slowest)
