import numpy as np
import pytest

import calibrant
from harness.data import binary, multiclass
from tests.support import codes

P, Y = binary(2_000, scale=1.5)
LOGITS, CLASSES = multiclass(2_000, 4)


@pytest.mark.parametrize(
    ("rows", "options", "expected"),
    [
        ((P, Y), {}, set()),
        ((LOGITS, CLASSES), {"score_type": "logit"}, set()),
        ((1 - P, Y), {"score_type": "raw"}, set()),
        ((P[:180], Y[:180]), {}, {"few_rows"}),
        ((P, Y), {"weights": np.where(np.arange(2_000) < 50, 1_000, 1)}, {"few_rows"}),
        (binary(2_000, mean=-6), {}, {"few_positives"}),
        ((1 - P, Y), {"method": "platt"}, {"scores_fall_with_label"}),
        ((P, P > 0.5), {"method": "platt"}, {"possible_training_rows"}),
        ((P[:400], Y[:400]), {"method": "isotonic"}, {"ranking_lost"}),
        (([0.2, 0.8], [0, 1]), {}, {"few_rows", "few_positives", "no_evaluation"}),
    ],
)
def test_a_fit_warns_of_what_is_wrong_and_nothing_else(rows, options, expected):
    assert codes(calibrant.fit(*rows, **options)) == expected


def test_two_rows_give_a_modest_map_and_no_evaluation():
    calibrator = calibrant.fit([0.2, 0.8], [0, 1])
    low, high = calibrator.apply([0.2, 0.8])
    assert calibrator.evaluation is None
    assert 0.1 < low < 0.5 < high < 0.9


def test_a_report_on_the_rows_of_the_fit_has_no_verdict_even_shuffled():
    calibrator = calibrant.fit(P, Y)
    same = calibrant.report(P[::-1], Y[::-1], calibrator=calibrator)
    fresh = calibrant.report(*binary(2_000, 1, scale=1.5), calibrator=calibrator)
    assert (codes(same), same.verdict) == ({"same_rows_as_fit"}, None)
    assert (codes(fresh), fresh.verdict) == (set(), "helps")


def test_a_report_warns_of_scores_far_outside_the_fit():
    calibrator = calibrant.fit(P[P < 0.3], Y[P < 0.3])
    assert codes(calibrant.report(P, Y, calibrator=calibrator)) == {"outside_fitted_range"}
