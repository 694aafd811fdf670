"""The manual's backup and restore, while the service runs."""

import sqlite3
import subprocess
from contextlib import closing

from harness.data import binary
from harness.servers import Server
from tests.support import require_tool


def test_a_restored_backup_serves_and_takes_writes(database_url, request, tmp_path):
    def state(client):
        return client.versions("m"), client.history("m"), client.drift("m"), client.export("m")

    with Server(database_url) as server:
        server.client.fit("m", *binary(500))
        server.client.observe("m", *binary(500, 1), ids=range(500))
        before = state(server.client)
        if database_url.startswith("sqlite"):
            restored = f"sqlite:///{tmp_path / 'backup.db'}"
            with closing(sqlite3.connect(database_url.removeprefix("sqlite:///"))) as live:
                live.execute("VACUUM INTO ?", [str(tmp_path / "backup.db")])
        else:
            restored, dump = (
                request.getfixturevalue("postgres").new_database(),
                tmp_path / "backup.dump",
            )
            subprocess.run(
                [require_tool("pg_dump"), "--format", "custom", "--file", dump, database_url],
                check=True,
            )
            subprocess.run(
                [require_tool("pg_restore"), "--no-owner", "--dbname", restored, dump], check=True
            )
    with Server(restored) as server:
        assert state(server.client) == before
        assert server.client.fit("m", *binary(500, 2)).version == 2
        counts = server.client.observe("m", *binary(500, 1), ids=range(250, 750))
        assert (counts.stored, counts.conflicts) == (250, 250)
