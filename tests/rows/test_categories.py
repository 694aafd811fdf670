"""A segment or a label means the same however it is held."""

from datetime import date
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import calibrant
from calibrant.errors import InvalidInputError
from harness.data import binary
from tests.support import typed

SIDE = np.arange(600) % 2
LABELS = np.random.default_rng(0).binomial(1, 0.2 + 0.6 * SIDE)


def fitted(high, low):
    segments = {"g": [(low, high)[side] for side in SIDE]}
    return calibrant.fit(np.linspace(0.45, 0.55, 600), LABELS, segments=segments, method="platt")


def answers(calibrator, values):
    return calibrator.apply([0.5] * len(values), segments={"g": values})


def categories(values):
    return pa.chunked_array([pa.array(values).dictionary_encode()])


def test_a_null_among_arrows_categories_stays_null():
    found = answers(fitted("BR", "DE"), categories(["BR", None, "DE"]))
    assert found == pytest.approx([0.8, 0.5, 0.2], abs=0.07)
    labels = categories(["a", "b", None, "a"] * 50)
    report = calibrant.report(
        [0.2, 0.8, 0.5, 0.1] * 50, labels, classes=["a", "b"], skip_missing=True
    )
    assert (report.skipped, report.raw.observed_rate) == (50, pytest.approx(1 / 3))


def test_true_and_one_stay_apart_in_any_order():
    calibrator = fitted(True, False)
    assert answers(calibrator, [True, 1]) == pytest.approx([0.8, 0.5], abs=0.07)
    assert answers(calibrator, [1, True]) == pytest.approx([0.5, 0.8], abs=0.07)


@pytest.mark.parametrize(
    ("value", "in_python", "in_sql"),
    [
        (1, np.float32(1), "1"),
        ("İzmir", "İzmir", "'İzmir'"),
        ("ΣΗΜΕΙΩΣΕΙΣ", "σημειωσεις", "'ΣΗΜΕΙΩΣΕΙΣ'"),
        (date(2026, 1, 1), pd.Timestamp("2026-01-01"), "TIMESTAMP '2026-01-01'"),
        (pd.Timestamp("2026-01-01 05:00"), "2026-01-01T05:00:00", "'2026-01-01T05:00:00'"),
    ],
)
def test_python_and_sql_know_a_value_in_another_form(value, in_python, in_sql):
    calibrator = fitted(value, "other")
    sql = calibrator.to_sql("p", dialect="duckdb")
    with duckdb.connect() as database:
        [(found,)] = database.sql(f"SELECT {sql} FROM (SELECT 0.5 AS p, {in_sql} AS g)").fetchall()
    assert [found, *answers(calibrator, [in_python])] == pytest.approx([0.8, 0.8], abs=0.07)


def test_the_fits_negative_column_is_refused_alone():
    p, labels = binary(300)
    calibrator = calibrant.fit(pd.DataFrame({"stay": 1 - p, "churn": p}), labels, method="platt")
    assert calibrator.apply(pd.DataFrame({"churn": [0.1]})) == calibrator.apply([0.1])
    with pytest.raises(InvalidInputError, match="negative class"):
        calibrator.apply(pd.DataFrame({"stay": [0.1]}))


@pytest.mark.parametrize("known", [2.5, "2.50", Decimal("2.500")])
def test_a_number_is_found_whatever_its_scale(known):
    found = answers(fitted(known, 0), [2.5, Decimal("2.50"), Decimal("0E-9")])
    assert found == pytest.approx([0.8, 0.8, 0.2], abs=0.07)


def test_text_that_looks_like_a_number_keeps_its_zeros():
    assert answers(fitted("3.1", "3.9"), ["3.10"]) == pytest.approx([0.5], abs=0.07)
    assert answers(fitted("3.1", "3.10"), ["3.1", "3.10"]) == pytest.approx([0.8, 0.2], abs=0.07)


@pytest.mark.parametrize("encode", [pa.array, categories])
def test_a_parquet_file_keeps_its_float32_segments_and_decimal_names(
    server, model_id, tmp_path, encode
):
    large = [Decimal(10**30 + row) for row in range(600)]
    table = {
        "score": np.linspace(0.45, 0.55, 600),
        "label": LABELS,
        "rate": encode(pa.array([None, *np.where(SIDE, 0.1, 0.7)[1:]], pa.float32())),
        "id": pa.array(large, pa.decimal128(38, 0)),
    }
    pq.write_table(pa.table(table), tmp_path / "rows")
    body = typed((tmp_path / "rows").read_bytes(), "application/vnd.apache.parquet")
    route = f"/models/{model_id}"
    version = server.http.post(f"{route}/fit?segment_column=rate&group_column=id", **body).json()
    assert {effect["value"] for effect in version["segment_effects"]} == {"0.1", "0.7"}
    assert version["groups"] == 600
    assert server.http.post(f"{route}/observations", **body).json()["stored"] == 600
    assert server.client.observe(model_id, labels=LABELS[:1], ids=[10**30]).duplicates == 1
