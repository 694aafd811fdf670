"""PostgreSQL reads few rows for each that it is asked about, whatever its statistics say."""

from contextlib import closing

import numpy as np
import pytest

import calibrant
from calibrant import clock
from calibrant.schemas.records import RecordOptions
from calibrant.server.registry.idempotency import Caller
from calibrant.server.store import Database, records
from harness.data import binary
from harness.monitored import Monitored
from harness.servers import wait_until

CONNECTED = "SELECT count(*) FROM pg_stat_activity WHERE datname = '{}'"
READ = """
SELECT seq_tup_read + (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes WHERE relid = t.relid)
FROM pg_stat_user_tables AS t WHERE relname = 'observations'
"""


# With 20,000 rows a model, the index by time is a level deeper than that by ID, and looks dearer.
@pytest.mark.parametrize(
    ("emptied", "rows"), [(True, 4_000), (False, 20_000)], ids=["emptied", "of another model"]
)
def test_stale_statistics_cause_no_scan_for_each_row(postgres, emptied, rows):
    url = postgres.new_database()
    name, (scores, labels), ids = url.rpartition("/")[2], binary(rows), np.arange(rows)
    with closing(Database(url)) as database:
        database.migrate()
        postgres.execute("ALTER TABLE observations SET (autovacuum_enabled = off)", database=name)
        earlier, model = Monitored(database), Monitored(database)
        earlier.model_id = "earlier"
        for each in (earlier, model):
            each.add(calibrant.fit(*binary(200), method="platt"))
        earlier.observe(ids=ids, scores=scores, labels=labels)
        if emptied:
            earlier.registry.delete("earlier", Caller())
        postgres.execute("VACUUM (ANALYZE, TRUNCATE false)", database=name)

        times = clock.now() / clock.SECOND - 60 * ids
        for part in np.split(ids, 4):
            model.observe(ids=part, scores=scores[part], timestamps=times[part])
        model.observe(ids=ids, labels=labels)
        assert model.observe(ids=ids[:500], labels=1 - labels[:500]) == {"corrected": 500}
        for id_ in ids[:50].tolist():
            model.erase(ids=[id_])
            model.read(records.page, RecordOptions(limit=10))
        assert model.drift().labeled == rows - 50
        model.registry.delete("m", Caller())

    wait_until(lambda: not postgres.execute(CONNECTED.format(name)))  # sessions report as they end
    assert rows < postgres.execute(READ, database=name) < 50 * rows
