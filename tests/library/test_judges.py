"""Log-probabilities, soft labels, and accepting, rejecting or escalating."""

import duckdb
import numpy as np
import pytest
from scipy.special import softmax
from sklearn.metrics import log_loss, roc_auc_score

import calibrant
from calibrant.errors import InvalidInputError
from harness.data import binary, multiclass
from tests.support import codes

SCORES, LABELS = binary(3_000, scale=2)
VOTES = np.random.default_rng(0).binomial(5, binary(3_000)[0])


def test_log_probabilities_give_what_their_probabilities_give():
    plain = calibrant.fit(SCORES, LABELS)
    logs = calibrant.load(calibrant.fit(np.log(SCORES), LABELS, score_type="logprob").export())
    assert logs.apply(np.log(SCORES)) == pytest.approx(plain.apply(SCORES), abs=1e-6)
    assert logs.apply([-np.inf, -9999]) == pytest.approx(plain.apply([0, 0]), abs=1e-6)
    found = calibrant.thresholds(np.log(SCORES), LABELS, score_type="logprob", min_precision=0.8)
    assert (np.log(SCORES) >= found.rule.cutoff).sum() == found.counts.flagged
    assert (np.log(SCORES) >= found.raw_threshold).sum() == found.counts.flagged


def test_a_row_of_log_probabilities_need_not_sum_to_one():
    logits, labels = multiclass(500, 3)
    probabilities = softmax(logits, axis=1)
    found = calibrant.report(np.log(0.7 * probabilities), labels, score_type="logprob")
    assert found.raw.log_loss == pytest.approx(log_loss(labels, probabilities))
    with pytest.raises(InvalidInputError, match="top tokens"):
        calibrant.report([[-9999, -np.inf]], [0], score_type="logprob")


def test_log_probabilities_under_another_name_are_pointed_out():
    with pytest.raises(InvalidInputError, match='score_type "logprob"'):
        calibrant.report(np.log(SCORES), LABELS)
    for call in (calibrant.fit, calibrant.report):
        assert "logprobs_as_logits" in codes(call(np.log(SCORES), LABELS, score_type="logit"))
    rare = np.random.default_rng(0).normal(-6, 1, len(LABELS))
    assert "logprobs_as_logits" not in codes(calibrant.report(rare, LABELS, score_type="logit"))


def test_a_soft_label_is_one_prediction_that_came_true_in_part():
    shares = VOTES / 5
    found = calibrant.report(SCORES, positives=shares)
    both = np.repeat([1, 0], len(SCORES)), np.tile(SCORES, 2)
    weights = {"sample_weight": np.append(shares, 1 - shares)}
    assert found.n == 3_000
    assert sum(row.count for row in found.raw.reliability) == 3_000
    assert found.raw.log_loss == pytest.approx(log_loss(*both, **weights))
    assert found.raw.auc == pytest.approx(roc_auc_score(*both, **weights))
    fitted = calibrant.fit(SCORES, positives=shares)
    assert fitted.n == 3_000
    assert np.abs(fitted.apply(SCORES) - binary(3_000)[0]).max() < 0.03
    assert calibrant.report(binary(3_000)[0], positives=shares).raw.status == "consistent"
    assert calibrant.thresholds(SCORES, positives=shares, min_recall=0.8).bound_is_approximate


def test_soft_labels_of_0_and_1_are_labels():
    assert calibrant.report(SCORES, positives=LABELS * 1.0) == calibrant.report(SCORES, LABELS)


def test_a_blank_soft_label_can_be_skipped_and_one_above_1_is_refused():
    assert calibrant.report([0.2, 0.4], positives=[0.5, None], skip_missing=True).skipped == 1
    with pytest.raises(InvalidInputError, match="a share from 0 to 1"):
        calibrant.report([0.2, 0.4], positives=[0.5, 3])


@pytest.mark.parametrize("falling", [False, True])
def test_the_lower_cutoff_is_the_upper_one_of_the_flipped_rows(falling):
    scores = -SCORES if falling else SCORES
    both = calibrant.thresholds(scores, LABELS, score_type="raw", min_precision=0.8, min_npv=0.9)
    flipped = calibrant.thresholds(1 - SCORES, 1 - LABELS, min_precision=0.9)
    lower = both.lower
    assert (lower.counts, lower.bound) == (flipped.counts, flipped.bound)
    cleared = scores >= lower.rule.cutoff if falling else scores <= lower.rule.cutoff
    assert cleared.sum() == lower.counts.flagged
    assert both.escalated == pytest.approx(1 - both.flagged - lower.flagged)
    assert calibrant.thresholds(SCORES, LABELS, min_npv=0.9).counts == lower.counts


def test_no_row_is_both_accepted_and_rejected():
    fitted = calibrant.fit(*binary(3_000, 1, scale=2), method="isotonic")
    found = calibrant.thresholds(SCORES, LABELS, calibrator=fitted, min_precision=0.5, min_npv=0.6)
    assert found.lower.rule.cutoff < found.rule.cutoff
    assert found.counts.flagged + found.lower.counts.flagged == 3_000


def test_an_absent_token_gets_the_same_probability_in_sql():
    scores, labels = binary(500)
    logs = np.append(np.log(scores[50:]), np.full(50, -9999))
    fitted = calibrant.fit(logs, labels, score_type="logprob")
    query = f"SELECT {fitted.to_sql('x', dialect='duckdb')} FROM (VALUES (-9999.0), (-0.5)) t(x)"
    in_sql = np.ravel(duckdb.connect().execute(query).fetchall())
    np.testing.assert_allclose(in_sql, fitted.apply([-9999, -0.5]), rtol=1e-9)
