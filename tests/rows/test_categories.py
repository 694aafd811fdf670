"""A segment or a label means the same however it is held."""

from datetime import date

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import calibrant
from calibrant.errors import InvalidInputError
from harness.data import binary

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
