"""A program written against release d7fd72f. It must run on every later release.

It changes only by the upgrade steps in CHANGELOG.md. It needs a running service at CALIBRANT_URL,
and an empty working folder.
"""

import asyncio
import io
import json
import os
import subprocess
import sys
from pathlib import Path

import httpx2
import joblib
import numpy as np
from sklearn.naive_bayes import GaussianNB

import calibrant
from calibrant import errors
from calibrant.sklearn import CalibratedClassifier, CalibratorTransformer

SCORES, LABELS = [0.2] * 200 + [0.9] * 200, [0, 0, 0, 0, 1] * 40 + [1, 1, 1, 0] * 50
HERE = Path(__file__).parent


def assert_answers(probabilities):
    """Of the rows at 0.2 and at 0.9, one in five and three in four are positive."""
    np.testing.assert_allclose(probabilities, [0.2, 0.75], atol=1e-9)


def library():
    calibrator = calibrant.fit(
        SCORES, LABELS, method="isotonic", score_type="probability", classes=[0, 1],
        weights=np.ones(400), base_rate=0.475, bins=None, score_range=(0, 1), description="A note",
    )  # fmt: skip
    assert isinstance(calibrator, calibrant.Calibrator)
    assert (calibrator.method, calibrator.score_type) == ("isotonic", "probability")
    assert (calibrator.classes, calibrator.n, calibrator.candidates) == ([0, 1], 400, None)
    assert (calibrator.evaluation.brier_gain > 0, type(calibrator.warnings)) == (True, list)
    calibrator.save("saved.json")
    for source in ("saved.json", Path("saved.json"), calibrator.export()):
        assert_answers(calibrant.load(source).apply(scores=[0.2, 0.9]))
    report = calibrant.report(
        SCORES, LABELS, calibrator=calibrator, score_type="probability", classes=[0, 1],
        weights=np.ones(400), base_rate=0.475, segments=["a", "b"] * 200, bins=5,
        strategy="quantile", detail="full", tolerance=0.1,
    )  # fmt: skip
    assert (round(report.raw.ece, 6), sorted(report.segments)) == (0.075, ["a", "b"])

    features = np.array(SCORES)[:, None] + np.random.default_rng(0).normal(0, 0.1, (400, 1))
    wrapper = CalibratedClassifier(GaussianNB(), method="platt", base_rate=None, cv=3)
    order = np.random.default_rng(0).permutation(400)
    wrapper.fit(features[order], np.array(LABELS)[order], sample_weight=np.ones(400))
    assert (wrapper.predict([[0.2], [0.9]]).tolist(), wrapper.calibrator_.n) == ([0, 1], 400)
    assert_answers(CalibratorTransformer(export=calibrator.export()).transform([0.2, 0.9]))
    assert_answers(joblib.load(HERE / "transformer.joblib").transform([0.2, 0.9]))
    assert_answers(joblib.load(HERE / "calibrator.joblib").apply([0.2, 0.9]))

    for name in ("Unreadable", "TooLarge", "UnsupportedType"):
        assert issubclass(getattr(errors, f"{name}Error"), errors.InvalidInputError)
    for name in ("Unauthorized", "Forbidden", "NotFound", "Conflict", "Unavailable"):
        assert issubclass(getattr(errors, f"{name}Error"), calibrant.CalibrantError)


def client():
    with calibrant.Client(url=None, api_key=None, timeout=60, retries=1) as service:
        version = service.fit(
            "c", SCORES, LABELS, method="isotonic", score_type="probability", classes=[0, 1],
            weights=None, base_rate=None, bins=None, score_range=[0, 1], description="A note",
            activate=True, idempotency_key="first",
        )  # fmt: skip
        assert (version.version, version.active, version.n) == (1, True, 400)
        assert_answers(service.calibrate("c", [0.2, 0.9]))
        assert_answers(
            service.calibrate(
                "c", [0.2, 0.9], version=1, classes=[0, 1], ids=["a", "b"],
                timestamps=["2026-01-05"] * 2, segments=["x", "y"],
            )
        )  # fmt: skip
        assert service.report(SCORES, LABELS, model_id="c", version=1).calibrated.ece < 1e-9
        assert service.import_version("c", service.export("c", 1)).version == 1
        export = calibrant.fit(SCORES, LABELS, method="isotonic").export()
        assert service.import_version("c", export, activate=False).version == 2
        assert service.activate("c", 2, reason="Why").active_version == 2
        assert [v.version for v in service.versions("c")] == [2, 1]
        assert (service.version("c", 2).active, service.model("c").latest_version) == (True, 2)
        assert [e.kind for e in service.history("c")] == ["activate", "import", "activate", "fit"]
        assert service.observe("c", labels=[0, 1], ids=["a", "b"]).stored == 2
        assert service.observe("c", SCORES[::-1] * 2, LABELS * 2, idempotency_key="k").stored == 800
        assert service.configure_monitor("c", tolerance=0.2, auto_refit=False).tolerance == 0.2
        assert service.monitor("c").label_delay_seconds == 0
        drift = service.drift("c", window="month", since="2026-01-01", until=None, segment="x")
        assert (drift.labeled, drift.calibration.status, drift.windows[0].n) == (802, "drift", 1)
        assert "calibration_drift" in [alert.kind for alert in service.alerts("c")]
        refit = service.refit("c", since="2026-01-01", method="platt", activate=False)
        assert (refit.version, refit.active, refit.comparison.active_version) == (3, False, 2)
        assert service.ready()
        assert "calibrant_requests_total" in service.metrics()
        service.delete("c")
        assert "c" not in [model.model_id for model in service.models()]


async def async_client():
    async with calibrant.AsyncClient() as service:
        await service.fit("a", SCORES, LABELS, method="isotonic")
        assert_answers(await service.calibrate("a", [0.2, 0.9]))


def routes():
    with httpx2.Client(base_url=os.environ["CALIBRANT_URL"], timeout=60) as http:

        def call(method, path, status=200, **request):
            answer = http.request(method, path, **request)
            assert answer.status_code == status, (path, answer.text)
            return answer

        rows = {"scores": SCORES, "labels": LABELS}
        call("POST", "/models/r/fit?method=isotonic", 201, json=rows)
        csv = {"content": Path("rows.csv").read_bytes(), "headers": {"Content-Type": "text/csv"}}
        assert call("POST", "/report?score_column=p&label_column=y", **csv).json()["n"] == 400
        answer = call("POST", "/calibrate", json={"model_id": "r", "scores": [0.2, 0.9]}).json()
        assert_answers(answer.pop("probabilities"))
        assert answer == {"model_id": "r", "version": 1, "classes": [0, 1]}
        np.save(array := io.BytesIO(), [0.2, 0.9])
        npy = {"content": array.getvalue(), "headers": {"Content-Type": "application/x-npy"}}
        assert_answers(np.load(io.BytesIO(call("POST", "/calibrate?model_id=r", **npy).content)))
        export = call("GET", "/models/r/versions/1/export").json()
        assert export["format_version"] >= 1
        call("POST", "/models/r/import", 200, json=export)
        call("PUT", "/models/r/active", json={"version": 1, "reason": "Why"})
        call("PATCH", "/models/r/monitor", json={"retention_days": 30})
        for _ in range(2):
            assert call("POST", "/models/r/observations", json=rows).json()["stored"] == 400
        call("POST", "/models/r/refit", 201, json={"activate": False})
        for path in ("", "/versions", "/versions/1", "/history", "/drift", "/monitor", "/alerts"):
            call("GET", f"/models/r{path}")
        for path in ("/models?limit=1", "/healthz", "/readyz", "/metrics", "/", "/ui/models/r"):
            call("GET", path)
        call("DELETE", "/models/r", 204)
        assert call("GET", "/models/r", 404).json()["code"] == "model_not_found"


def commands():
    def run(line, expect=0):
        command = [sys.executable, "-m", "calibrant", *line.split()]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == expect, (line, done.stderr)
        return json.loads(done.stdout) if "--json" in line else done.stdout

    columns = "rows.csv --score-column p --label-column y"
    spelling = "--header --decimal point --date-order dmy --encoding utf-8"
    fitted = run(
        f"fit f {columns} {spelling} --weight-column= --method histogram --bins 4 --classes 0,1 "
        "--score-type probability --base-rate 0.475 --score-range 0,1 --description A "
        f"--activate --url {os.environ['CALIBRANT_URL']} --api-key unused --json"
    )
    assert (fitted["version"], fitted["n"]) == (1, 400)
    answer = run("calibrate f rows.csv --score-column p --version 1 --record --json")
    assert_answers(answer["probabilities"][199:201])
    run("calibrate f rows.csv --score-column p --id-column id --segment-column s -o out.csv")
    assert Path("out.csv").read_text().startswith("id,p,y,s,t,probability")
    run(f"report {columns} --fail-on miscalibrated --html out.html --tolerance 0.1", 1)
    options = "--segment-column s --bins 5 --strategy quantile --detail summary --version 1"
    assert sorted(run(f"report f {columns} {options} --json")["segments"]) == ["0", "1"]
    assert run(f"observe f {columns} --timestamp-column t --json")["stored"] == 400
    window = "--window day --since 2026-01-01 --until 2999-01-01 --segment 0"
    assert run(f"drift f {window} --json")["labeled"] == 400
    assert run("activate f 1 --reason Why --json")["active_version"] == 1
    assert "f" in [model["model_id"] for model in run("models --json")["models"]]
    run("export f --version 1 --format joblib --output f.joblib")
    assert_answers(joblib.load("f.joblib").transform([0.2, 0.9]))
    assert_answers(calibrant.load(run("export f --json")).apply([0.2, 0.9]))
    assert "demo-drifting" in run("demo")
    assert run("--version").startswith("calibrant ")


if __name__ == "__main__":
    lines = (f"{n},{SCORES[n]},{LABELS[n]},{n % 2},2026-01-05\n" for n in range(400))
    Path("rows.csv").write_text("id,p,y,s,t\n" + "".join(lines))
    library()
    client()
    asyncio.run(async_client())
    routes()
    commands()
    print("All of it works.")
