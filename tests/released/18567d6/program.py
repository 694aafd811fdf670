"""A program written against release 18567d6, for what it added. It must run on every later release.

It changes only by the upgrade steps in CHANGELOG.md. It needs a running service at CALIBRANT_URL,
and an empty working folder.
"""

import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import httpx2
import joblib
import numpy as np

import calibrant
from calibrant import results

SCORES, LABELS = [0.2] * 200 + [0.9] * 200, [0, 0, 0, 0, 1] * 40 + [1, 1, 1, 0] * 50
SHOPS, DAYS = ["a", "a", "a", "b", "b"] * 80, ["2026-01-05", "2026-02-05", "2026-02-05"] * 133
HERE = Path(__file__).parent


def assert_answers(probabilities):
    np.testing.assert_allclose(probabilities, [0.2, 0.75], atol=1e-9)


def library():
    counted = {"counts": [200, 200], "positives": [40, 150]}
    calibrator = calibrant.fit([0.2, 0.9], **counted, method="isotonic", classifier="2026-11")
    assert_answers(calibrator.apply([0.2, 0.9], segments=None))
    assert (calibrator.classifier, calibrator.multilabel, calibrator.n) == ("2026-11", False, 400)
    assert calibrator.to_onnx()
    with closing(sqlite3.connect(":memory:")) as database:
        database.executescript("CREATE TABLE t (p, y); INSERT INTO t VALUES (0.2, 0), (0.9, 1)")
        expression = calibrator.to_sql("p", dialect="sqlite")
        assert_answers([p for (p,) in database.execute(f"SELECT {expression} FROM t")])
        query = calibrant.summary_sql("t", score_column="p", label_column="y", dialect="sqlite")
        assert len(database.execute(query).fetchall()) == 2

    segmented = calibrant.fit(SCORES, LABELS, segments={"shop": SHOPS}, groups=range(400))
    assert (segmented.segment_columns, len(segmented.segment_effects)) == (["shop"], 2)
    report = calibrant.report(SCORES, LABELS, segments={"shop": SHOPS}, groups=range(400))
    assert isinstance(report, results.Report)
    assert sorted(report.segments) == ["shop=a", "shop=b"]
    assert abs(report.raw.predicted_over_observed - 0.55 / 0.475) < 1e-9
    both = np.column_stack([SCORES, SCORES]), np.column_stack([LABELS, LABELS])
    assert calibrant.fit(*both, multilabel=True).apply([[0.2, 0.9]]).shape == (1, 2)

    found = calibrant.thresholds(SCORES, LABELS, min_precision=0.6, confidence=0.9)
    assert (found.reachable, found.threshold, found.precision) == (True, 0.9, 0.75)
    replayed = calibrant.backtest(SCORES[1:], LABELS[1:], timestamps=DAYS, fit_until="2026-02-01")
    assert (replayed.n, replayed.alarms, replayed.log_loss.refit_on_alarm > 0) == (266, [], True)

    saved = joblib.load(HERE / "calibrator.joblib").apply([0.2], segments={"shop": ["a"]})
    np.testing.assert_allclose(saved, json.loads((HERE / "answers.json").read_text()))


def client():
    with calibrant.Client() as service:
        service.fit("c", SCORES, LABELS, method="isotonic", classifier="old")
        service.fit("c", np.square(SCORES), LABELS, method="isotonic", classifier="new")
        assert service.model("c").classifiers == {"old": 1, "new": 2}
        assert_answers(service.calibrate("c", [0.2, 0.9], classifier="old"))
        assert service.thresholds(SCORES, LABELS, model_id="c", min_recall=0.5).reachable
        assert service.export_sql("c", 1, dialect="postgres", score_column="p")
        assert service.export_onnx("c")

        service.calibrate("c", [0.04, 0.81], ids=["x", "y"], segments={"shop": ["a", "b"]})
        service.observe("c", ids=["y"], censored=[True])
        service.observe("c", [0.04], counts=[100], positives=[20], classifier="new")
        drift = service.drift("c", version=2)
        assert (drift.labeled, drift.pending, drift.censored) == (100, 1, 1)
        assert (drift.calibration.recent.n, sum(e.n for e in drift.expected)) == (100, 102)
        (row,) = service.observations("c", id="y")
        assert (row.score, row.censored, row.segments, row.version) == (
            0.81,
            True,
            {"shop": "b"},
            2,
        )
        assert len(service.observation_page("c").observations) == 3
        assert service.erase("c", ids=["x"]).erased == 1
        assert service.history("c")[0].kind == "erase"


def inference():
    tensor = {"name": "scores", "datatype": "FP64", "shape": [2], "data": [0.2, 0.9]}
    address = f"{os.environ['CALIBRANT_URL']}/v2/models/c/versions/1/infer"
    assert_answers(httpx2.post(address, json={"inputs": [tensor]}).json()["outputs"][0]["data"])


def commands():
    def run(line):
        command = [sys.executable, "-m", "calibrant", *line.split()]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, (line, done.stderr)
        return json.loads(done.stdout) if "--json" in line else done.stdout

    Path("counts.csv").write_text("score,n,hits\n0.2,200,40\n0.9,200,150\n")
    counted = "counts.csv --count-column n --positives-column hits"
    assert run(f"fit f {counted} --method isotonic --classifier old --json")["n"] == 400
    assert run(f"thresholds f {counted} --min-precision 0.6 --json")["reachable"]
    run(f"observe f {counted}")
    assert len(run("observations f --json")["observations"]) == 2
    assert not run("refit f --no-activate --json")["active"]
    assert run("erase f --until 2999-01-01 --json")["erased"] == 2
    run("export f --output f.json")
    assert_answers(run("calibrate --calibrator f.json counts.csv --json")["probabilities"])


if __name__ == "__main__":
    library()
    client()
    inference()
    commands()
    print("All of it works.")
