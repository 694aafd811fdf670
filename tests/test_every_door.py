"""The same rows, in each spelling and through every door, get the same probabilities."""

import csv
import io
import json
import pickle
import sqlite3
from contextlib import closing
from datetime import date

import duckdb
import joblib
import numpy as np
import onnxruntime
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import calibrant
from calibrant.sklearn import CalibratorTransformer
from tests.support import npz, typed

PARQUET = "application/vnd.apache.parquet"
XLSX = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"
LABELS = [1, 1, 1, 1, 0] * 200 + [1, 0, 0, 0, 0] * 200
RATES = [0.8, 0.2]

# Each line holds spellings of two values. A fit is made on the first, and all must find them.
VALUES = {
    "booleans": [(True, False), ("True", "False"), ("TRUE", "FALSE"), ("true", "false")],
    "numbers": [(1, 2), (1.0, 2.0), ("1.0", "2.0"), ("1", "2")],
    "letters": [("BR", "DE"), ("br", "De"), ("BR ", "DE\u00a0")],
    "accents": [("Zürich", "Évry"), ("Zu\u0308rich", "E\u0301vry"), ("ZÜRICH", "évry")],
}


def frame_of(values, n=1):
    return pd.DataFrame({"score": 0.5, "shop": [values[0]] * n + [values[1]] * n})


def saved(frame, how):
    stream = io.BytesIO()
    getattr(frame, how)(stream, index=False)
    return stream.getvalue()


class Doors:
    def __init__(self, server, model_id, command, folder):
        self.server, self.model_id, self.command, self.folder = server, model_id, command, folder

    @property
    def calibrator(self):
        return calibrant.load(self.server.client.export(self.model_id))

    def posted(self, query="", **request):
        answer = self.server.http.post(f"/calibrate?model_id={self.model_id}{query}", **request)
        assert "unseen_segments" not in answer.json()
        return answer.json()["probabilities"]

    def by_command(self, name, content):
        (self.folder / name).write_bytes(content)
        done = self.command("calibrate", self.model_id, name, "--segment-column", "shop", "--json")
        return json.loads(done.stdout)["probabilities"]

    def lists(self, frame):
        return self.calibrator.apply([0.5, 0.5], segments=frame.shop.tolist())

    def pandas(self, frame):
        return pickle.loads(pickle.dumps(self.calibrator)).apply(
            frame.score, segments=frame[["shop"]]
        )

    def arrow(self, frame):
        return self.calibrator.apply(frame.score, segments=pa.table({"shop": frame.shop}))

    def polars(self, frame):
        table = pl.DataFrame({"score": [0.5, 0.5], "shop": frame.shop.tolist()})
        return CalibratorTransformer(self.calibrator.export()).transform(table).ravel()

    def client(self, frame):
        return self.server.client.calibrate(self.model_id, frame.score, segments=frame[["shop"]])

    def json(self, frame):
        return self.posted(json={"scores": [0.5, 0.5], "segments": {"shop": frame.shop.tolist()}})

    def npz(self, frame):
        arrays = {"scores": [0.5, 0.5], "segments.shop": np.array(frame.shop.tolist())}
        return self.posted(**typed(npz(**arrays), "application/x-npz"))

    def csv(self, frame):
        return self.posted("&segment_column=shop", **typed(saved(frame, "to_csv"), "text/csv"))

    def parquet(self, frame):
        return self.posted("&segment_column=shop", **typed(saved(frame, "to_parquet"), PARQUET))

    def workbook(self, frame):
        query = f"/report?model_id={self.model_id}&segment_column=shop&detail=summary"
        content = saved(frame.assign(label=[1, 0]), "to_excel")
        parts = self.server.http.post(query, **typed(content, XLSX)).json()["segments"].values()
        ordered = sorted(parts, key=lambda part: -part["raw"]["observed_rate"])
        return [part["calibrated"]["mean_predicted"] for part in ordered]

    def json_lines(self, frame):
        return self.by_command("rows.jsonl", frame.to_json(orient="records", lines=True).encode())

    def infer(self, frame):
        kinds = {"b": "BOOL", "i": "INT64", "f": "FP64"}
        inputs = [
            {"name": name, "datatype": kinds.get(cells.dtype.kind, "BYTES"), "shape": [2]}
            | {"data": cells.tolist()}
            for name, cells in (("scores", frame.score), ("shop", frame.shop))
        ]
        answer = self.server.http.post(f"/v2/models/{self.model_id}/infer", json={"inputs": inputs})
        return answer.json()["outputs"][0]["data"]

    def duckdb(self, frame):
        query = f"SELECT {self.calibrator.to_sql(dialect='duckdb')} FROM frame"
        with duckdb.connect() as database:
            return np.ravel(database.sql(query).fetchall())

    def sqlite(self, frame):
        with closing(sqlite3.connect(":memory:")) as connection:
            frame.to_sql("t", connection)
            query = f"SELECT {self.calibrator.to_sql(dialect='sqlite')} FROM t"
            return np.ravel(connection.execute(query).fetchall())

    def onnx(self, frame):
        inputs = {"scores": np.array([0.5, 0.5]), "shop": np.array(list(map(str, frame.shop)))}
        return onnxruntime.InferenceSession(self.calibrator.to_onnx()).run(None, inputs)[0]

    ALL = (lists, pandas, arrow, polars, client, json, npz, csv, parquet, workbook, json_lines)
    ALL += (infer, duckdb, sqlite, onnx)


@pytest.mark.parametrize("kind", VALUES)
@pytest.mark.parametrize("fitted_on", [0, 1])
def test_a_segment_is_one_value_however_it_is_spelled(
    server, model_id, command, tmp_path, kind, fitted_on
):
    frame = frame_of(VALUES[kind][fitted_on], 1_000).assign(label=LABELS)
    if fitted_on:
        path = f"/models/{model_id}/fit?segment_column=shop&method=platt"
        server.http.post(path, **typed(saved(frame, "to_csv"), "text/csv")).raise_for_status()
    else:
        fitted = calibrant.fit(frame.score, frame.label, segments=frame[["shop"]], method="platt")
        before_saving = fitted.apply([0.5, 0.5], segments=list(VALUES[kind][-1]))
        np.testing.assert_allclose(before_saving, RATES, atol=0.01)
        server.client.import_version(model_id, fitted.export())
    doors = Doors(server, model_id, command, tmp_path)
    expected = doors.lists(frame_of(VALUES[kind][0]))
    np.testing.assert_allclose(expected, RATES, atol=0.01)
    for spelling in VALUES[kind]:
        for door in Doors.ALL:
            if door is not Doors.json_lines or spelling == VALUES[kind][1 - fitted_on]:
                answers = door(doors, frame_of(spelling))
                np.testing.assert_allclose(answers, expected, 1e-9, err_msg=f"{door} {spelling}")


def test_spellings_in_one_fit_are_one_segment():
    shops = ["BR", "br", "BR ", "BR"] * 250 + ["DE"] * 1_000
    fitted = calibrant.fit([0.5] * 2_000, LABELS, segments=shops)
    assert {(e.value, e.n) for e in fitted.segment_effects} == {("BR", 1_000), ("DE", 1_000)}
    assert sorted(calibrant.report([0.5] * 2_000, LABELS, segments=shops).segments) == ["BR", "DE"]


def test_a_stored_version_that_knows_two_spellings_keeps_them_apart():
    export = calibrant.fit([0.5] * 2_000, LABELS, segments={"shop": frame_of("ab", 1_000).shop})
    old = calibrant.load(json.loads(json.dumps(export.export()).replace('"b"', '"A"')))
    doors = Doors(None, None, None, None)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Doors, "calibrator", old)
        for door in (Doors.lists, Doors.duckdb, Doors.onnx):
            np.testing.assert_allclose(door(doors, frame_of("aA")), RATES, atol=0.01)


@pytest.mark.parametrize(
    "values",
    [
        pd.cut([5] * 1_000 + [15] * 1_000, [0, 10, 20]),
        pd.to_datetime(["2026-01-05"] * 1_000 + ["2026-01-06"] * 1_000),
        [date(2026, 1, 5)] * 1_000 + [date(2026, 1, 6)] * 1_000,
    ],
)
def test_intervals_and_dates_are_segments_as_a_file_spells_them(values):
    frame = pd.DataFrame({"part": values})
    fitted = calibrant.fit([0.5] * 2_000, LABELS, segments=frame)
    _, *cells = csv.reader(frame.to_csv(index=False).splitlines())
    answers = fitted.apply([0.5, 0.5], segments=[cells[0][0], cells[-1][0]])
    np.testing.assert_allclose(answers, RATES, atol=0.01)


def test_a_renamed_value_shows_in_the_answer_and_in_a_metric(server, model_id):
    server.client.fit(
        model_id, [0.5] * 2_000, LABELS, segments=frame_of(("BR", "DE"), 1_000)[["shop"]]
    )
    call = {"model_id": model_id, "scores": [0.5] * 4, "segments": ["Brazil", "Brazil", "de", None]}
    assert server.http.post("/calibrate", json=call).json()["unseen_segments"] == {"shop": 2}
    metric = f'calibrant_unseen_segment_rows_total{{column="shop",model_id="{model_id}"}} 2'
    assert metric in server.client.metrics()


FRAMES = [pd.DataFrame, pa.table, pl.DataFrame]


@pytest.mark.parametrize("fitted_from", FRAMES)
@pytest.mark.parametrize("names", [("stay", "churn"), ("0.0", "1.0")])
def test_score_columns_are_matched_by_name_before_and_after_saving(
    server, model_id, tmp_path, fitted_from, names
):
    p = np.repeat([0.9, 0.1], 1_000)
    fitted = calibrant.fit(fitted_from({names[0]: 1 - p, names[1]: p}), LABELS, method="isotonic")
    fitted.save(tmp_path / "saved.json")
    joblib.dump(fitted, tmp_path / "saved.joblib")
    server.client.import_version(model_id, fitted.export())
    for frame in FRAMES:
        reversed_columns = frame({names[1]: [0.9], names[0]: [0.1]})
        for apply in (
            fitted.apply,
            calibrant.load(tmp_path / "saved.json").apply,
            joblib.load(tmp_path / "saved.joblib").apply,
            lambda scores: server.client.calibrate(model_id, scores),
        ):
            np.testing.assert_allclose(apply(reversed_columns), [[0.8, 0.2]])


def test_columns_that_are_named_with_floats_are_the_classes_of_those_numbers():
    frame = pd.DataFrame({1.0: [0.9, 0.2], 0.0: [0.1, 0.8]})
    assert calibrant.report(frame, [1, 0]).raw.brier == pytest.approx(0.025)


@pytest.mark.parametrize("prefix", ["", "p_"])
def test_labels_that_name_the_columns_give_the_classes_in_their_order(
    server, model_id, command, tmp_path, prefix
):
    names = ["oak", "None", "elm", "ash"]  # ash has a column, but no rows
    frame = pd.DataFrame(np.eye(4)[[0, 1, 2] * 40] * 0.6 + 0.1, columns=[prefix + n for n in names])
    labels = ["Oak", "None", "elm"] + ["oak", "None", "elm"] * 39
    assert calibrant.fit(frame, labels, method="temperature").classes == names
    assert server.client.fit(model_id, frame, labels, method="temperature").classes == names
    frame.assign(label=labels).to_csv(tmp_path / "trees.csv", index=False)
    flags = [f"--score-column={name}" for name in frame.columns]
    done = command("fit", f"{model_id}.file", "trees.csv", *flags, "--json")
    assert json.loads(done.stdout)["classes"] == names
