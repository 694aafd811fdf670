"""Files as other tools write them, and exit codes that a scheduler can act on."""

import csv
import gzip
import io
import json
import zlib

import httpx2
import numpy as np
import openpyxl
import pandas as pd
import pytest
from typer.testing import CliRunner

import calibrant
from calibrant.cli.commands import app
from calibrant.errors import CalibrantWarning, InvalidInputError
from harness.data import binary

SCORES, LABELS = binary(400, mean=0.6)
SCORES = SCORES.round(4)
CLEAN = calibrant.report(SCORES, LABELS).raw
PAIRS = list(zip(SCORES.tolist(), LABELS.tolist(), strict=True))
NAMES = "no", "yes"


@pytest.fixture
def run(server, tmp_path, monkeypatch):
    """The command in this process, which is many times quicker than a new one."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CALIBRANT_URL", server.url)
    monkeypatch.setenv("CALIBRANT_API_KEY", server.key or "")

    def invoke(*arguments, expect=0):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == expect, result.output
        return json.loads(result.stdout) if "--json" in arguments else result.output

    return invoke


def as_csv(path, header, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])


def as_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))


def by_score(p):
    return sorted(zip((round(1 - p, 4), p), NAMES, strict=True), reverse=True)


def pycaret(path):
    rows = ([y, int(p > 0.5), max(p, round(1 - p, 4))] for p, y in PAIRS)
    as_csv(path, ["label", "prediction_label", "prediction_score"], rows)
    fix = "--prediction-column", "prediction_label", "--positive-class", "1"
    return ["--score-column", "prediction_score"], fix


def zero_shot(path):
    rows = ((list(zip(*by_score(p), strict=True)), y) for p, y in PAIRS)
    as_lines(path, ({"labels": c, "scores": s, "label": NAMES[y]} for (s, c), y in rows))
    return [], ("--class-column", "labels")


def label_and_score(path):
    rows = (([{"label": c, "score": s} for s, c in by_score(p)], y) for p, y in PAIRS)
    as_lines(path, ({"preds": items, "label": NAMES[y]} for items, y in rows))
    return ["--score-column", "preds.score"], ("--class-column", "preds.label")


def h2o(path):
    as_csv(path, ["p1", "p-1", "label"], ([p, round(1 - p, 4), 2 * y - 1] for p, y in PAIRS))
    return ["--score-column", "p1", "--score-column", "p-1"], ()


def openai_batch(path):
    def answer(p):
        token = {"token": "yes", "logprob": float(np.log(p))}
        return {"body": {"choices": [{"logprobs": {"content": [token]}}]}}

    as_lines(path, ({"response": answer(p), "label": y} for p, y in PAIRS))
    return ["--score-column", "response.body.choices.0.logprobs.content.0.logprob"], ()


def sagemaker(path):
    path.write_text(json.dumps({"predictions": [{"score": p, "label": y} for p, y in PAIRS]}))
    return ["--score-column", "predictions.score", "--label-column", "predictions.label"], ()


def spark_csv(path):
    path.mkdir()
    (path / "_SUCCESS").touch()
    for k in range(2):
        as_csv(path / f"part-0000{k}-c000.csv", ["score", "label"], PAIRS[k::2])
    packed = path / "part-00001-c000.csv"
    packed.write_bytes(gzip.compress(packed.read_bytes()))
    return [], ()


def spark_parquet(path):
    path.mkdir()
    for k in range(2):
        pd.DataFrame(PAIRS[k::2], columns=["score", "label"]).to_parquet(path / f"part-{k}.parquet")
    return [], ()


def workbook_with_notes(path):
    book = openpyxl.Workbook()
    for line in ("Scores of the churn model", "Exported by the nightly job", "Do not edit"):
        book.active.append([line])
    data = book.create_sheet("Data")
    for row in [("score", "label"), *PAIRS]:
        data.append(row)
    book.save(path)
    return [], ()


@pytest.mark.parametrize(
    "write",
    [
        pycaret,
        zero_shot,
        label_and_score,
        h2o,
        openai_batch,
        sagemaker,
        spark_csv,
        spark_parquet,
        workbook_with_notes,
    ],
)
def test_another_tools_file_gives_the_clean_files_figures(run, tmp_path, model_id, write):
    columns, fix = write(path := tmp_path / "scores")
    kind = ["--score-type", "logprob"] * (write is openai_batch)
    if fix:
        with pytest.raises(InvalidInputError, match=fix[0][2:].replace("-", "_")) as refusal:
            run("report", path, *columns)
        assert refusal.value.code == "ambiguous_column"
    given = path, *columns, *fix, "--json"
    fitted = run("fit", model_id, *given, *kind)
    assert run("observe", model_id, *given)["stored"] == 400
    for figures in (run("report", *given, *kind)["raw"], fitted["evaluation"]["raw"]):
        assert (figures["auc"], figures["brier"]) == pytest.approx(
            (CLEAN.auc, CLEAN.brier), abs=1e-4
        )
    (window,) = run("drift", model_id, "--window", "month", "--json")["windows"]
    assert window["observed_rate"] == pytest.approx(CLEAN.observed_rate)
    assert window["auc"] == pytest.approx(CLEAN.auc, abs=0.01)


def test_a_date_that_could_begin_with_its_year_needs_its_order(run, tmp_path, model_id, server):
    server.client.fit(model_id, SCORES, LABELS)
    as_csv(path := tmp_path / "a.csv", ["score", "label", "timestamp"], [[0.5, 1, "25/01/24"]])
    with pytest.raises(InvalidInputError, match='date_order to "dmy" or "ymd"'):
        run("observe", model_id, path)
    run("observe", model_id, path, "--date-order", "ymd")
    assert f"{server.client.observations(model_id)[0].timestamp:%F}" == "2025-01-24"


def test_a_file_that_marks_censored_rows_needs_a_horizon_or_a_decision(run, tmp_path):
    rows = ([p, y, 5 + k % 9, k % 4 == 0 and not y] for k, (p, y) in enumerate(PAIRS))
    as_csv(path := tmp_path / "a.csv", ["score", "label", "days", "censored"], rows)
    with pytest.raises(InvalidInputError, match="duration_column and horizon"):
        run("report", path)
    assert run("report", path, "--censored-column", "", "--json")["raw"]["auc"] == CLEAN.auc
    assert run("report", path, "--duration-column", "days", "--horizon", 10, "--json")["n"] == 400


def test_a_hold_exits_with_1_and_stays_visible_until_it_is_answered(
    run, tmp_path, model_id, server
):
    client = server.client
    client.fit(model_id, SCORES, LABELS)
    as_csv(
        path := tmp_path / "a.csv",
        ["score", "label"],
        zip(*binary(400, mean=-1.5), strict=True),
    )
    assert "new prompt" in run("fit", model_id, path, expect=1)
    (alert,) = client.alerts(model_id)
    assert (alert.kind, alert.version, alert.resolved_at) == ("version_held_back", 2, None)
    assert client.model(model_id).held_back_version == 2
    assert f'calibrant_version_held_back{{model_id="{model_id}"}} 1.0' in client.metrics()
    run("activate", model_id, 1)
    assert client.alerts(model_id)[0].resolved_at
    assert client.model(model_id).held_back_version is None


def test_the_gates(run, tmp_path, model_id, server):
    as_csv(path := tmp_path / "a.csv", ["score", "label"], ([LABELS.mean(), y] for y in LABELS))
    run("report", path, "--fail-on", "miscalibrated")
    assert "--min-auc 0.6" in run("report", path, "--min-auc", 0.6, expect=1)
    server.client.fit(model_id, *binary(4_000))
    run("drift", model_id, "--fail-on", "drift")
    run("drift", model_id, "--fail-on", "not-ok", expect=1)
    server.client.observe(model_id, *binary(4_000, 1, shift=1.5))
    run("drift", model_id, "--fail-on", "drift", expect=1)


def test_a_blank_score_is_skipped_where_the_caller_asks(run, tmp_path, model_id, server):
    client = server.client
    client.fit(model_id, SCORES, LABELS)
    answer = client.calibrate(model_id, [0.2, None], ids=["a", "b"], skip_missing=True)
    assert (answer[0], np.isnan(answer[1])) == (client.calibrate(model_id, [0.2])[0], True)
    assert [row.id for row in client.observations(model_id)] == ["a"]
    both = client.calibrate(model_id, [None, [0.8, 0.2]], skip_missing=True)
    assert np.isnan(both).tolist() == [[True, True], [False, False]]
    as_csv(path := tmp_path / "a.csv", ["name", "score"], [["a", ""], ["b", 0.2]])
    run("calibrate", model_id, path, "--skip-missing", "-o", "b.csv")
    assert pd.read_csv("b.csv").probability.isna().tolist() == [True, False]


def test_json_lines_and_deflate_are_read_as_a_body(server):
    body = "".join(json.dumps({"score": p, "label": y}) + "\n" for p, y in PAIRS)
    headers = {"Content-Type": "application/x-ndjson", "Content-Encoding": "deflate"}
    headers |= {"Authorization": f"Bearer {server.key}"} if server.key else {}
    answer = httpx2.post(
        f"{server.url}/report", content=zlib.compress(body.encode()), headers=headers
    )
    assert answer.json()["raw"]["auc"] == CLEAN.auc


def test_features_and_soft_labels_reach_every_door_and_come_back(run, model_id, server):
    client, rng = server.client, np.random.default_rng(0)
    second = {"second": LABELS + rng.normal(0, 1, 400)}
    client.fit(model_id, SCORES, LABELS, features=second)
    expected = calibrant.load(client.export(model_id)).apply([0.5], features={"second": [2]})
    assert client.calibrate(model_id, [0.5], features={"second": [2]}, ids=["a"]) == expected
    with client.follow(model_id) as follower:
        assert follower.apply([0.5], features={"second": [2]}, ids=["b"]) == expected
    inputs = [
        {"name": n, "datatype": "FP64", "shape": [1], "data": [x]}
        for n, x in (("scores", 0.5), ("second", 2))
    ]
    asked = {"inputs": inputs, "outputs": [{"name": "probabilities"}, {"name": "predict_proba"}]}
    outputs = client._http.post(f"/v2/models/{model_id}/infer", json=asked).json()["outputs"]
    assert [output["data"] for output in outputs] == [expected.tolist()] * 2
    with pytest.warns(CalibrantWarning, match="second"):
        client.calibrate(model_id, [0.5])

    client.observe(model_id, positives=[0.6, 1], ids=["a", "b"])
    exported = run("observations", model_id)
    table = pd.read_csv(io.StringIO(exported))
    assert (table["features.second"].tolist(), table.positives.tolist()) == ([2, 2], [0.6, 1])
    assert client.drift(model_id).windows[0].observed_rate == pytest.approx(0.8)
    run("observations", model_id, "-o", "all.csv")
    assert run("observe", model_id, "all.csv", "--json")["duplicates"] == 2


def test_a_folders_part_that_was_cut_off_is_refused_by_its_cause(command, tmp_path):
    spark_csv(tmp_path / "parts")
    packed = tmp_path / "parts/part-00001-c000.csv"
    packed.write_bytes(packed.read_bytes()[:-20])
    assert "not a whole compressed file" in command("report", "parts", expect=2).stderr
