"""What a release stored opens in every later one. Add to these files; never regenerate them."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import psycopg
import pytest

import calibrant
from calibrant.server.store import Database
from harness.servers import Server
from tests.support import ROOT, codes

FORMATS = sorted(Path(__file__).parent.glob("format-*"))


FROM_BINS = {"auc", "mean", "p95"}
"""Windows estimate these from their sums, where formats 1 and 2 read the rows."""
OF_THE_ALARM = ("n", "mean_predicted", "rows_at_alarm")
"""Their detectors stopped counting at an alarm. The alerts keep those figures."""


def assert_holds(now, then):
    """All that was answered then is answered now. New fields may have come."""
    if isinstance(then, dict):
        for name, value in then.items():
            if name in FROM_BINS and value is not None:
                assert now[name] == pytest.approx(value, rel=0.005)
            elif name == "segment_effects" and now.get("tracked_from"):
                # Format 3 repeated the fit's effects here, without tracking's correction.
                assert [(e["value"], e["n"]) for e in now[name]] == [
                    (e["value"], e["n"]) for e in value
                ]
            elif value == "consistent" and then["n"] < 200:  # too few rows to earn it now
                assert now[name] == "inconclusive"
            elif not (name in OF_THE_ALARM and then.get("status") == "drift"):
                assert_holds(now[name], value)
    elif isinstance(then, list):
        for pair in zip(now, then, strict=True):
            assert_holds(*pair)
    else:
        assert now == (pytest.approx(then) if isinstance(then, float) else then)


@pytest.mark.parametrize("folder", FORMATS, ids=lambda folder: folder.name)
def test_an_export_gives_the_answers_that_it_gave(folder):
    cases = list(map(json.loads, (folder / "exports.jsonl").read_text().splitlines()))
    assert cases
    for case in cases:
        answers = calibrant.load(case["export"]).apply(
            case["scores"], segments=case.get("segments"), features=case.get("features")
        )
        np.testing.assert_allclose(answers, case["probabilities"], rtol=1e-12)


@pytest.mark.parametrize("folder", FORMATS, ids=lambda folder: folder.name)
def test_a_database_opens_whole_and_carries_on(folder, database_url):
    kind = database_url.partition(":")[0]
    dump = (folder / f"{kind}.sql").read_text()
    if kind == "sqlite":
        with closing(sqlite3.connect(database_url.removeprefix("sqlite:///"))) as connection:
            connection.executescript(dump)
    else:
        with psycopg.connect(database_url) as connection:
            connection.execute(dump)

    with Server(database_url) as server:
        for path, answer in json.loads((folder / f"{kind}.json").read_text()).items():
            assert_holds(server.http.get(path).json(), answer)
        counts = server.client.observe("b", [[1, 2, 3]] * 2, ids=["p", "w"])
        assert (counts.conflicts, counts.stored, server.client.drift("b").labeled) == (1, 1, 2)
        assert server.client.fit("a", [0.1, 0.9], [0, 1]).version == 3


def test_the_migration_takes_ids_out_of_stored_replies(tmp_path):
    warning = {"code": "conflicting_ids", "detail": 'The ID "secret" came with two scores.'}
    reply = {"stored": 1, "warnings": [warning]}
    with closing(sqlite3.connect(tmp_path / "db", isolation_level=None)) as connection:
        connection.executescript((FORMATS[1] / "sqlite.sql").read_text())
        for key, document in (("whole", reply), ("/parts/1/x", {"so_far": reply})):
            row = key, json.dumps(document)
            connection.execute("INSERT INTO replies VALUES (?, '', ?, 0, 'a')", row)
        with closing(Database(f"sqlite:///{tmp_path}/db")) as database:
            database.migrate()
        stored = str(connection.execute("SELECT reply FROM replies").fetchall())
    assert (stored.count("conflicting_ids"), "secret" in stored) == (2, False)


def test_a_version_that_format_3_fitted_on_counts_says_so(tmp_path):
    """The stored versions' counts are so large that they were all weighed alike."""
    biased = json.loads((ROOT / "tests/released/d3545aa/fit_on_counts.json").read_text())
    assert codes(calibrant.load(biased)) >= {"biased_fit_on_counts"}

    with closing(sqlite3.connect(tmp_path / "db", isolation_level=None)) as connection:
        connection.executescript((FORMATS[2] / "sqlite.sql").read_text())
        first = "model_key = (SELECT key FROM models WHERE model_id = 'a') AND version = 1"
        document = json.dumps(biased | {"model_id": "a", "version": 1})
        connection.execute(f"UPDATE versions SET export = ? WHERE {first}", [document])
    with Server(f"sqlite:///{tmp_path}/db") as server:
        answers = server.client.versions("a")
        assert [v.version for v in answers if "biased_fit_on_counts" in codes(v)] == [1]
        assert "Fit it again on the same rows" in server.http.get("/ui/models/a?version=1").text


def test_a_tracked_version_of_format_3_gets_its_fits_evaluation_back(tmp_path):
    with closing(sqlite3.connect(tmp_path / "db")) as connection:
        connection.executescript((FORMATS[2] / "sqlite.sql").read_text())
        query = "SELECT export FROM versions WHERE correction IS NOT NULL"
        stored = json.loads(connection.execute(query).fetchone()[0])
    with Server(f"sqlite:///{tmp_path}/db") as server:
        fit, tracked = (server.client.export("a", version) for version in (1, 2))
        restored = {name: fit[name] for name in ("evaluation", "warnings")}
        assert tracked == calibrant.load(stored).export() | restored
        assert (server.client.version("a", 2).tracked_from, fit["evaluation"] is None) == (1, False)
