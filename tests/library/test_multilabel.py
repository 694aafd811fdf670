import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import brier_score_loss

import calibrant
from calibrant.errors import InvalidInputError
from harness.data import binary

NAMES = ["a", "b", "c", "rare"]
RNG = np.random.default_rng(0)
LOGITS = RNG.normal([-1, -1, -2, -7], 1.2, (3_000, 4))
SCORES, LABELS = expit(2 * LOGITS), RNG.binomial(1, expit(LOGITS)).astype(float)
LABELS[::5, 1] = np.nan


def test_each_label_is_calibrated_and_a_rare_one_borrows():
    fitted = calibrant.load(calibrant.fit(SCORES, LABELS, multilabel=True, classes=NAMES).export())
    assert LABELS[:, 3].sum() < 10
    ratios = fitted.apply(SCORES) / expit(LOGITS)
    assert (np.abs(np.log(ratios)).mean(axis=0) < [0.15, 0.15, 0.15, 0.7]).all()


def test_a_report_leaves_unknown_labels_out():
    report = calibrant.report(SCORES, LABELS, multilabel=True, classes=NAMES)
    known = ~np.isnan(LABELS)
    assert report.raw.brier == pytest.approx(brier_score_loss(LABELS[known], SCORES[known]))
    assert [label.n for label in report.labels.values()] == [3_000, 2_400, 3_000, 3_000]
    alone = calibrant.report(SCORES[known[:, 1], 1], LABELS[known[:, 1], 1])
    assert report.labels["b"].raw.ece == pytest.approx(alone.raw.ece)


def test_two_labels_are_not_two_classes():
    fitted = calibrant.fit(SCORES[:, :2], LABELS[:, :2], multilabel=True)
    assert (fitted.apply([[0.99, 0.99]]) > 0.8).all()
    with pytest.raises(InvalidInputError):
        fitted.apply([0.5, 0.5])


@pytest.mark.parametrize("labels", [LABELS[:, 0], LABELS[:, :3], LABELS * 2])
def test_labels_of_another_shape_or_value_are_refused(labels):
    with pytest.raises(InvalidInputError, match="labels"):
        calibrant.fit(SCORES, labels, multilabel=True)


def test_label_columns_go_with_the_score_columns_of_their_names(
    server, model_id, command, tmp_path
):
    scores = pd.DataFrame(SCORES, columns=NAMES).add_prefix("p_")
    labels = pd.DataFrame(LABELS, columns=NAMES).add_suffix("_true").iloc[:, [2, 0, 3, 1]]
    right = pytest.approx(calibrant.report(SCORES, LABELS, multilabel=True).raw.brier)
    assert calibrant.report(scores, labels, multilabel=True).raw.brier == right
    assert (
        server.client.fit(model_id, scores, labels, multilabel=True).evaluation.raw.brier == right
    )
    assert server.client.report(scores.iloc[:, ::-1], labels, model_id=model_id).raw.brier == right
    scores.join(labels).to_csv(tmp_path / "rows.csv")
    flags = [f"--score-column={c}" for c in scores] + [f"--label-column={c}" for c in labels]
    assert (
        json.loads(command("report", model_id, "rows.csv", *flags, "--json").stdout)["raw"]["brier"]
        == right
    )


def test_labels_that_repeat_each_other_are_no_more_evidence_than_one():
    scores, labels = binary(1_000)
    alone = calibrant.report(scores, labels).raw.intervals.brier
    copies = (np.tile(column[:, None], 4) for column in (scores, labels))
    together = calibrant.report(*copies, multilabel=True).raw.intervals.brier
    assert together == pytest.approx(alone, rel=0.01)
