"""What holds for a fit in every combination of features."""

from dataclasses import fields
from functools import cache
from itertools import combinations as pairs

import numpy as np
import pytest

import calibrant
from calibrant.rows.fields import fields_of
from harness.combinations import Combination, taken
from tests.laws import restatements as restate
from tests.laws import test_optional_fields as optional_fields
from tests.laws.restatements import COMBINATIONS, combinations, distance

ROWS = 2_400
RANK_BASED = ("isotonic", "centered_isotonic", "histogram", "venn_abers")


def fit(case, rows, **options):
    return calibrant.fit(**rows, **case.options | options, method=case.method)


@cache
def first_fit(case):
    rows = case.rows(ROWS)
    return rows, fit(case, rows)


def answers(case, restatement):
    """Of the first fit and of that on the restated rows, at the scores that both have seen."""
    rows, first = first_fit(case)
    other = restatement(case, rows)
    scores, segments = rows["scores"], rows.get("segments")
    second = fit(case, other.rows, **other.options)
    return first.apply(scores, segments=segments), other.from_answers(
        second.apply(other.to_scores(scores), segments=segments)
    )


def depends_on_folds(case):
    return case.method == "auto" or case.segments or case.task == "multilabel"


def test_the_draw_covers_every_field_and_every_pair_of_features():
    drawn = {name for case in COMBINATIONS for name in case.rows(100)}
    drawn |= set(optional_fields.FIELDS)
    assert drawn | {"timestamps"} == {*fields_of("fit"), *fields_of("backtest"), "base_rate"}
    switches = [field.name for field in fields(Combination)][4:]
    for pair in pairs(switches, 2):
        met = {tuple(bool(getattr(case, name)) for name in pair) for case in COMBINATIONS}
        assert len(met) == 4, pair


@combinations()
def test_the_order_of_the_rows_leaves_no_trace(case):
    np.testing.assert_array_equal(*answers(case, restate.shuffled))


@combinations(most=0.6)
def test_only_the_ratios_of_weights_matter(case):
    np.testing.assert_allclose(*answers(case, restate.with_scaled_weights), atol=1e-6)


@combinations(most=0.6)
def test_rows_without_weight_change_nothing(case):
    np.testing.assert_allclose(*answers(case, restate.with_weightless_rows), atol=1e-6)


@combinations(lambda case: case.counts)
def test_counts_are_their_expanded_rows(case):
    counted, expanded = answers(case, restate.one_row_a_prediction)
    assert distance(counted, expanded) < (0.015 if depends_on_folds(case) else 1e-3)
    assert counted.mean(axis=0) == pytest.approx(expanded.mean(axis=0), abs=0.004)


@combinations(most=0.6)
def test_a_weight_of_two_is_a_repeated_row(case):
    rows = first_fit(case)[0]
    doubled, repeated = (
        fit(case, stated).apply(rows["scores"], segments=rows.get("segments"))
        for stated in restate.doubled_and_repeated(rows)
    )
    # A repeat also adds evidence, so priors count for a little less.
    assert distance(doubled, repeated) < (0.025 if depends_on_folds(case) else 0.005)


@combinations(lambda case: case.score_type == "logit" and case.method != "sigmoid")
def test_logits_are_their_probabilities(case):
    assert distance(*answers(case, restate.as_probabilities)) < 0.012


@combinations(lambda case: case.method != "histogram", most=0.6)  # its bins close on one side
def test_swapped_classes_swap_the_answers(case):
    limit = 0.015 if depends_on_folds(case) else 1e-3
    assert distance(*answers(case, restate.with_swapped_classes)) < limit


@combinations()
def test_the_total_is_right(case):
    (rows, fitted), traffic = first_fit(case), case.traffic(20_000)
    served = fitted.apply(traffic.scores, segments=traffic.segments)
    has_a_level = case.method != "temperature"
    assert served.mean(axis=0) == pytest.approx(
        traffic.truth.mean(axis=0), abs=0.04 if has_a_level else 0.07
    )
    if has_a_level and case.task != "multiclass":  # on its own rows, chance plays no part
        own = calibrant.report(**rows, calibrator=fitted, detail="summary").calibrated
        assert own.mean_predicted == pytest.approx(own.observed_rate, abs=0.006)
    if case.segments:
        for value in "ad":
            inside = traffic.segments["shop"] == value
            truth = traffic.truth[inside].mean(axis=0)
            assert served[inside].mean(axis=0) == pytest.approx(truth, abs=0.06)


@combinations(lambda case: case.score_type != "raw")
def test_a_sound_model_stays_sound(case):
    fitted, traffic = fit(case, case.rows(ROWS, sound=True)), case.traffic(5_000, sound=True)
    served = fitted.apply(traffic.scores, segments=traffic.segments)
    assert distance(served, traffic.truth) < (0.06 if case.method in RANK_BASED else 0.035)
    assert fitted.evaluation.verdict != "helps"


def with_a_wild_row(case, rows):
    """One more prediction, which is as sure as can be, and wrong."""
    more = taken(rows, np.r_[0 : restate.size(rows), 0])
    lowest = {"probability": 1e-300, "logit": -9999, "raw": 1e7}[case.score_type]
    if case.task == "binary":
        more["scores"][-1] = lowest
    else:
        more["scores"][-1] = [0.5, 0.5, lowest]
    if "counts" in more:
        more["counts"][-1] = 1
    if "weights" in more:
        more["weights"][-1] = more["weights"].min()
    outcome = {"binary": 1, "multiclass": 2, "multilabel": [0, 1, 1]}[case.task]
    more["positives" if "positives" in more else "labels"][-1] = outcome
    return restate.Restated(more)


@combinations()
def test_one_row_has_bounded_influence(case):
    limit = 0.015 if depends_on_folds(case) or case.method in RANK_BASED else 0.003
    assert distance(*answers(case, with_a_wild_row)) < limit


@combinations()
def test_a_fit_describes_the_rows_as_a_report_does(case):
    rows, fitted = first_fit(case)
    report = calibrant.report(**rows, **case.options, detail="summary")
    figures = {"auc", "brier", "log_loss", "ece", "mean_predicted", "observed_rate"}
    assert fitted.n == report.n
    assert fitted.evaluation.raw.model_dump(include=figures) == pytest.approx(
        report.raw.model_dump(include=figures)
    )
    assert "biased_fit_on_counts" not in {warning.code for warning in fitted.warnings}
