"""What holds for reports and thresholds in every combination of features."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import calibrant
from harness.combinations import differences, expanded, figures, taken
from tests.laws import restatements as restate
from tests.laws.restatements import combinations
from tests.laws.test_fits import with_a_wild_row

ROWS = 1_600
ESTIMATES = (
    *("ece", "brier", "log_loss", "mce", "auc", "mean_predicted", "observed_rate"),
    *("slope", "intercept", "calibration_in_the_large", "smooth_ece", "mmce", "classwise_ece"),
)


def report(case, rows, **options):
    return figures(calibrant.report(**rows, **case.options | options).model_dump())


def estimates(answer):
    """The figures that say nothing of the amount of evidence."""
    return {path: value for path, value in answer.items() if path.split("/")[-1] in ESTIMATES}


def without(answer, *words):
    return {path: value for path, value in answer.items() if not any(w in path for w in words)}


def goals(case):
    yield {"min_precision": 0.5}
    if case.task != "multiclass":
        yield {"min_recall": 0.8}
    if case.task != "multilabel" and case.score_type != "raw":
        yield {"set_coverage": 0.9}


def cutoffs(case, rows, **options):
    answers = [
        calibrant.thresholds(**rows, **case.options | options, **goal) for goal in goals(case)
    ]
    return figures([answer.model_dump() for answer in answers])


@combinations()
@pytest.mark.parametrize("measure", [report, cutoffs])
def test_restated_rows_give_the_same_answer(case, measure):
    rows = case.rows(ROWS)
    first = measure(case, rows)
    for restatement in (restate.shuffled, restate.with_scaled_weights):
        assert measure(case, restatement(case, rows).rows) == pytest.approx(first, abs=1e-9)
    padded = measure(case, restate.with_weightless_rows(case, rows).rows)
    first, padded = ({k: v for k, v in a.items() if not k.endswith("/n")} for a in (first, padded))
    assert without(padded, "advice") == pytest.approx(without(first, "advice"), abs=1e-9)


@combinations(lambda case: case.counts)
@pytest.mark.parametrize("measure", [report, cutoffs])
def test_counts_are_their_expanded_rows(case, measure):
    rows = case.rows(ROWS)
    counted, repeated = (
        without(measure(case, stated), "noise_floor") for stated in (rows, expanded(rows))
    )
    assert differences(counted, repeated, 1e-6) == {}


@combinations()
def test_a_weight_of_two_is_a_repeated_row(case):
    doubled, repeated = restate.doubled_and_repeated(case.rows(ROWS))
    assert estimates(report(case, doubled)) == pytest.approx(
        estimates(report(case, repeated)), abs=1e-6
    )


@combinations(lambda case: case.score_type == "logit" and not case.coarse)  # rounding parts ties
def test_logits_are_their_probabilities(case):
    rows = case.rows(ROWS)
    other = restate.as_probabilities(case, rows)
    assert report(case, other.rows, **other.options) == pytest.approx(report(case, rows), abs=1e-6)


@combinations()
def test_swapped_classes_have_the_same_losses(case):
    rows = case.rows(ROWS)
    first, swapped = report(case, rows), report(case, restate.with_swapped_classes(case, rows).rows)
    for path in ("/raw/brier", "/raw/log_loss", "/raw/auc", "/raw/slope"):
        assert swapped[path] == pytest.approx(first[path], abs=1e-4)


@combinations(lambda case: case.task == "binary")
def test_the_figures_are_those_of_the_weighted_predictions(case):
    rows = case.rows(ROWS)
    each = expanded(rows)
    labels = each["labels"]
    weights = each.get("weights", np.ones(len(labels)))
    if rate := rows.get("base_rate"):
        weights = np.where(labels, rate / labels.sum(), (1 - rate) / (1 - labels).sum())
    answer = report(case, rows)
    parts = {"": np.ones(len(labels), bool)}
    if case.segments:
        parts["/segments/shop=a"] = each["segments"]["shop"] == "a"
    for path, inside in parts.items():
        auc = roc_auc_score(labels[inside], each["scores"][inside], sample_weight=weights[inside])
        assert (answer[f"{path}/n"], answer[f"{path}/raw/auc"]) == pytest.approx(
            (inside.sum(), auc)
        )
        if case.score_type != "raw":
            observed = np.average(labels[inside], weights=weights[inside])
            assert answer[f"{path}/raw/observed_rate"] == pytest.approx(observed)


def test_sound_scores_are_seldom_called_miscalibrated_and_distorted_ones_nearly_always():
    cases = [case for case in restate.COMBINATIONS if case.score_type != "raw"]
    sound, distorted = (
        np.mean([report(c, c.rows(ROWS, sound=s))["/raw/status"] == "miscalibrated" for c in cases])
        for s in (True, False)
    )
    assert sound < 0.1
    assert distorted > 0.9


@combinations(lambda case: case.task != "multiclass" and case.score_type != "raw")
def test_one_row_has_bounded_influence(case):
    rows = case.rows(ROWS, sound=True)
    first, second = report(case, rows), report(case, with_a_wild_row(case, rows).rows)
    for path in ("/raw/slope", "/raw/intercept", "/raw/calibration_in_the_large", "/raw/ici"):
        assert second[path] == pytest.approx(first[path], abs=0.015)


@combinations(lambda case: case.task != "multilabel" and not (case.groups or case.counts))
def test_copies_within_a_group_add_no_evidence(case):
    rows = case.rows(ROWS)
    n = restate.size(rows)
    copied = taken(rows | {"groups": np.arange(n)}, np.arange(n).repeat(4))
    once, four_times = report(case, rows), report(case, copied)
    for path in once:
        if path.startswith("/raw/intervals") and once[path] is not None:
            assert four_times[path] == pytest.approx(once[path], abs=0.02), path


def test_promises_are_kept_on_fresh_traffic():
    kept = []
    for case in (case for case in restate.COMBINATIONS if case.task == "binary"):
        traffic, rows = case.traffic(20_000), case.rows(ROWS)
        for goal, target in (("min_precision", 0.5), ("min_recall", 0.8)):
            answer = calibrant.thresholds(**rows, **case.options, **{goal: target})
            if answer.reachable:
                sign = 1 if answer.rule.direction == "at_or_above" else -1
                flagged = sign * traffic.scores >= sign * answer.rule.cutoff
                total = flagged.sum() if goal == "min_precision" else traffic.truth.sum()
                kept.append(traffic.truth[flagged].sum() / total - target)
    assert len(kept) > 40
    assert np.mean(np.array(kept) >= 0) >= 0.85
    assert np.median(kept) < 0.1
