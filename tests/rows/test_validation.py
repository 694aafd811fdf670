import re
from datetime import UTC, date, datetime

import numpy as np
import pandas as pd
import pytest

from calibrant import clock
from calibrant.errors import InvalidInputError
from calibrant.rows.checking import read_rows
from calibrant.rows.checks.columns import TableText
from calibrant.rows.checks.labels import NO_LABEL
from calibrant.rows.space import Space

BINARY = Space(classes=(0, 1))


@pytest.mark.parametrize(
    ("labels", "classes", "expected"),
    [
        ([0, 1.0], (0, 1), [0, 1]),
        ([True, False], (0, 1), [1, 0]),
        (np.array([-1, 1]), (0, 1), [0, 1]),
        (pd.Series([1, 0], index=[7, 3], dtype="Int64"), (0, 1), [1, 0]),
        (pd.Series(["b", "a"], dtype="category"), ("a", "b"), [1, 0]),
        ([0, 1], (1, 0), [1, 0]),
        (np.array([20.0, 10.0]), (10, 20, 30), [1, 0]),
    ],
)
def test_labels_become_class_indices(labels, classes, expected):
    assert read_rows({"labels": labels}, Space(classes=classes)).labels.tolist() == expected


@pytest.mark.parametrize("labels", [[1, True], np.array([True]), TableText(["yes"])])
def test_true_is_not_the_class_named_one(labels):
    with pytest.raises(InvalidInputError, match="among the classes"):
        read_rows({"labels": labels}, Space(classes=(1, 2)))


def test_a_label_may_be_missing_only_beside_an_id_and_a_score():
    rows = {"scores": [0.1, 0.2], "labels": [None, 1]}
    assert read_rows(rows | {"ids": [1, 2]}, BINARY).labels.tolist() == [NO_LABEL, 1]
    with pytest.raises(InvalidInputError, match=r"labels\[0\] is null"):
        read_rows(rows, BINARY)


def test_rows_near_one_are_renormalized_and_two_logits_are_their_difference():
    assert read_rows({"scores": [[0.2, 0.3, 0.54]]}, Space()).scores[0] == pytest.approx(
        np.array([0.2, 0.3, 0.54]) / 1.04
    )
    assert read_rows({"scores": [[1, 3.5]]}, Space("logit")).scores.tolist() == [2.5]


@pytest.mark.parametrize(
    "spelling",
    [
        "2026-01-05",
        "2026-01-05T00:00:00Z",
        "2026-01-05 01:00+01:00",
        date(2026, 1, 5),
        pd.Timestamp("2026-01-05", tz="UTC"),
    ],
)
def test_timestamps_are_utc_unless_they_say_otherwise(spelling):
    (moment,) = read_rows({"timestamps": [spelling]}, BINARY).timestamps
    assert clock.to_datetime(moment) == datetime(2026, 1, 5, tzinfo=UTC)


def test_an_integer_id_is_its_text():
    assert read_rows({"ids": [7, "7", np.int8(8)]}, BINARY).ids == ["7", "7", "8"]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (
            {"scores": [0.1, 3.2]},
            "scores[1] is 3.2, but probabilities lie in [0, 1]. For logits or margins, fit "
            'with score_type "logit" or "raw".',
        ),
        (
            {"scores": np.array([0.1, np.inf, np.nan])},
            "scores[1] is Infinity, but scores must be finite",
        ),
        ({"scores": [0.1, 10**400]}, "scores[1] is a huge integer"),
        ({"scores": np.array([True])}, "scores[0] is true"),
        ({"scores": np.ma.masked_array([0.1, 0.2], [0, 1])}, "scores[1] is null"),
        ({"scores": [[0.5, 0.5], [0.5, "x"]]}, 'scores[1][1] is "x"'),
        (
            {"scores": [[0.5, 0.5], [0.5, 0.3]]},
            "scores[1] is [0.5, 0.3], but a row of probabilities must sum",
        ),
        ({"scores": [[]]}, "at least 2 classes"),
        ({"scores": [[0.2, 0.3, 0.5]]}, "shape of 3 classes, but there are 2"),
        ({"scores": np.zeros((1, 1, 2))}, "scores[0][0] is [0.0, 0.0]"),
        ({"scores": "0.5"}, "must be a list"),
        ({"labels": [1, 0, -1]}, "labels[2] is -1, but other labels are 0"),
        ({"labels": [1, "1"]}, 'labels[1] is "1"'),
        ({"labels": [1, [0]]}, "labels[1] is [0]"),
        ({"labels": np.eye(2)}, "labels[0] is [1.0, 0.0]"),
        ({"labels": np.array([1, 0.5])}, "labels[1] is 0.5"),
        ({"weights": [1, np.nan]}, "weights[1] is NaN"),
        ({"ids": ["a", 1.5]}, "ids[1] is 1.5"),
        ({"ids": ["a", True]}, "ids[1] is true"),
        ({"ids": ["a", ""]}, "ids[1] is empty"),
        ({"ids": ["a\0"]}, "without NUL"),
        ({"segments": ["\ud800"]}, "segments[0]"),
        ({"timestamps": ["yesterday"]}, "ISO 8601"),
        ({"timestamps": ["202601050930"]}, "ISO 8601"),
        ({"timestamps": [46_023]}, "ISO 8601"),
        ({"timestamps": np.array([2**62], "M8[D]")}, "a day ahead"),
        ({"timestamps": [pd.NaT]}, "timestamps[0]"),
        ({"timestamps": ["2026-01-05", "9000-01-01"]}, "timestamps[1]"),
        ({"scores": [0.1, 0.2], "labels": [1]}, "labels has length 1 and scores has length 2"),
    ],
)
def test_a_bad_row_is_named_with_its_value_and_the_rule(rows, message):
    with pytest.raises(InvalidInputError, match=re.escape(message)):
        read_rows(rows, BINARY)


def test_a_score_outside_the_range_is_refused():
    with pytest.raises(
        InvalidInputError, match=re.escape("scores[1] is 9999, but score_range is [300, 850]")
    ):
        read_rows({"scores": [850, 9_999]}, Space("raw", (0, 1), (300, 850)))
