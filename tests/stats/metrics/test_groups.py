"""Rows that repeat an entity are worth what the entities are."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import calibrant
from calibrant.library.cells import ordered_cells
from calibrant.rows.checking import read_rows
from calibrant.rows.space import Space
from calibrant.stats.selection.folds import Splitter
from harness.data import binary, multiclass
from tests.support import codes, typed


def repeated(scores, labels, times=20):
    groups = np.arange(len(labels)).repeat(times)
    return {"scores": scores[groups], "labels": labels[groups], "groups": groups}


@pytest.mark.parametrize("rows", [binary(300, scale=1.2), multiclass(300, 3)], ids=["two", "three"])
def test_exact_repeats_give_the_intervals_of_the_entities(rows):
    options = {"score_type": "probability" if rows[0].ndim == 1 else "logit"}
    once, often = (
        calibrant.report(**r, **options).raw for r in (repeated(*rows, 1), repeated(*rows))
    )
    plain = calibrant.report(*rows, **options).raw
    for figures in (once, often):
        assert figures.status == plain.status
        for (_, found), (_, expected) in zip(figures.intervals, plain.intervals, strict=True):
            assert found == pytest.approx(expected)
        np.testing.assert_allclose(
            [row.observed_interval for row in figures.reliability],
            [row.observed_interval for row in plain.reliability],
        )
        assert figures.ece_noise_floor.mean == pytest.approx(plain.ece_noise_floor.mean, rel=0.05)


def test_sound_entities_are_not_called_miscalibrated_and_real_errors_still_are():
    def flagged(seed, **options):
        rows = repeated(*binary(300, seed, shift=options.pop("shift", 0)))
        return calibrant.report(**rows | options).raw.status == "miscalibrated"

    assert sum(flagged(seed) for seed in range(30)) <= 2
    assert sum(flagged(seed, groups=None) for seed in range(30)) <= 2
    assert sum(flagged(seed, shift=0.8) for seed in range(30)) >= 28


def test_a_fit_on_sound_entities_claims_no_gain():
    fits = [calibrant.fit(**repeated(*binary(300, seed))) for seed in range(6)]
    assert {fit.evaluation.verdict for fit in fits} == {"no_clear_gain"}
    assert codes(fits[0]) == set()


@settings(max_examples=40)
@given(st.lists(st.tuples(st.floats(0, 1), st.integers(0, 1), st.integers(0, 30)), min_size=5))
def test_folds_keep_a_group_together(rows):
    columns = dict(zip(("scores", "labels", "groups"), zip(*rows, strict=True), strict=True))
    sample = ordered_cells(read_rows(columns, Space()), None)
    folds = list(Splitter(sample))
    assert all(not set(fold.train.group_codes) & set(fold.test.group_codes) for fold in folds)
    assert sum(len(fold.rows) for fold in folds) == len(rows)


def test_the_order_of_grouped_rows_does_not_matter():
    scores, labels = binary(600)
    rows = {"scores": scores.round(1), "labels": labels, "groups": np.arange(600) % 70}
    one, other = (calibrant.fit(**{k: v[::way] for k, v in rows.items()}) for way in (1, -1))
    assert one.evaluation == other.evaluation


def test_forgotten_groups_get_a_warning_and_mere_ties_do_not():
    rows, (scores, labels) = repeated(*binary(300)) | {"groups": None}, binary(6_000)
    assert "repeated_rows" in codes(calibrant.report(**rows)) & codes(calibrant.fit(**rows))
    for digits in (1, 2, 3):
        assert codes(calibrant.report(scores.round(digits), labels)) == set()


def test_a_file_gives_groups_only_where_the_column_is_named(server):
    table = "score,label,group\n" + "0.2,0,a\n0.2,1,b\n0.7,1,c\n0.7,0,d\n" * 100
    plain, grouped = (
        {w["code"] for w in server.http.post(path, **typed(table, "text/csv")).json()["warnings"]}
        for path in ("/report", "/report?group_column=group")
    )
    assert ("few_rows" in plain, "few_rows" in grouped) == (False, True)
