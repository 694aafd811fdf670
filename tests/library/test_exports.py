import copy
import json
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import calibrant
from calibrant.errors import InvalidInputError
from harness.data import binary, multiclass
from tests.support import ROOT

P, Y = binary(100)
LOGITS, CLASSES = multiclass(100, 3)
EXPORTS = [
    *((P, calibrant.fit(P, Y, method=method).export()) for method in ("isotonic", "vector")),
    *(
        (LOGITS, calibrant.fit(LOGITS, CLASSES, method=m, score_type="logit").export())
        for m in ("auto", "matrix")
    ),
]


def test_a_saved_file_loads(tmp_path):
    calibrator = calibrant.fit(
        P, np.array(["stayed", "left"])[Y], classes=["stayed", "left"], score_range=(0, 1)
    )
    calibrator.save(tmp_path / "churn.json")
    loaded = calibrant.load(tmp_path / "churn.json")
    assert loaded.export() == calibrator.export()
    assert loaded.classes == ["stayed", "left"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 99}, "needs a newer Calibrant: upgrade"),
        ({"format_version": 0}, "format_version is 0, but it should be"),
        ({"classes": [0, 1, 2]}, "for its 3 classes"),
        ({"map": {"kind": "pickle"}}, "map is not valid"),
        ({"map": {"kind": "knots", "scores": [1, 0], "probabilities": [0.1, 0.2]}}, "must rise"),
        (
            {"map": {"kind": "knots", "scores": [0, 1], "probabilities": [0.1, 1.2]}},
            "between 0 and 1",
        ),
        ({"map": {"kind": "unchanged", "score_type": "logit"}}, "for probability scores"),
        ({"n": 10**30}, "n is "),
        ({"surprise": 1}, '"surprise" is not a field'),
    ],
)
def test_a_damaged_export_is_refused(change, message):
    with pytest.raises(InvalidInputError, match=message):
        calibrant.load(EXPORTS[0][1] | change)


def test_a_file_that_is_not_json_is_refused(tmp_path):
    (tmp_path / "cut").write_text(json.dumps(EXPORTS[0][1])[:100])
    with pytest.raises(InvalidInputError, match="not JSON"):
        calibrant.load(tmp_path / "cut")


def test_an_edited_export_is_refused_or_answers_probabilities():
    outcomes = Counter()

    @settings(max_examples=500)
    @given(st.sampled_from(EXPORTS), st.data())
    def edit(example, data):
        scores, export = example[0], copy.deepcopy(example[1])
        holder, key = export, data.draw(st.sampled_from(["map", "drift_reference"]))
        while holder[key] and isinstance(holder[key], dict | list) and data.draw(st.integers(0, 9)):
            holder = holder[key]
            keys = list(holder) if isinstance(holder, dict) else range(len(holder))
            key = data.draw(st.sampled_from(keys))
        holder[key] = data.draw(
            st.floats() | st.sampled_from([None, "x", [], [[]], [0.5], {}, True, 10**400])
        )
        try:
            calibrator = calibrant.load(export)
        except InvalidInputError:
            outcomes["refused"] += 1
            return
        answers = calibrator.apply(scores)
        assert answers.shape == scores.shape
        assert ((answers > 0) & (answers < 1)).all()
        outcomes["answered"] += 1

    edit()
    assert min(outcomes["refused"], outcomes["answered"]) >= 20, outcomes


def test_an_export_of_an_earlier_format_is_written_in_the_current_one():
    stored = (ROOT / "tests/stored/format-1/exports.jsonl").read_text().splitlines()
    old = json.loads(stored[0])["export"]
    new = calibrant.load(old).export()
    assert (old["format_version"], new["format_version"], new["map"]) == (1, 3, old["map"])
