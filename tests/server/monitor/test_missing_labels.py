"""Declined cases, and other labels that are not missing at random."""

import numpy as np
import pytest
from scipy.special import expit, logit

import calibrant
from calibrant.errors import InvalidInputError
from harness.data import binary
from tests.support import codes

FITTED = calibrant.fit(*binary(30_000, mean=-3.5))


def decline_the_top(watched, drift=0.0, *, marked=False, zeros=False):
    watched.start("fraud", FITTED)
    watched.configure(label_delay_seconds=86_400, missing_label=0, auto_refit=True)
    scores, labels = binary(12_000, 1, mean=-3.5 + drift, shift=-drift)
    declined = scores > np.quantile(scores, 0.87)
    watched.observe(ids=range(12_000), scores=scores)
    reported = np.flatnonzero(labels & ~declined)
    watched.observe(ids=reported, labels=labels[reported])
    if marked or zeros:
        outcome = {"censored": [True] * 1_560} if marked else {"labels": [0] * 1_560}
        watched.observe(ids=np.flatnonzero(declined), **outcome)
    watched.wait(1)
    return np.flatnonzero(declined)


def test_declined_cases_that_are_not_marked_raise_an_alert_and_no_refit(watched):
    declined = decline_the_top(watched, drift=0.8)
    watched.serving()
    assert (watched.drift().version, ("labels_censored", True) in watched.alerts()) == (1, True)
    refit = watched.refit()
    assert (refit.active, codes(refit) >= {"labels_censored", "not_activated"}) == (False, True)
    watched.observe(ids=declined, censored=[True] * len(declined))
    assert ("labels_censored", False) in watched.alerts()
    assert watched.serving().apply([expit(logit(0.6) - 0.8)]) == pytest.approx(0.6, abs=0.1)


def test_marked_cases_raise_nothing(watched):
    decline_the_top(watched, marked=True)
    drift = watched.drift()
    assert (drift.censored, drift.calibration.rows, watched.alerts()) == (1_560, 10_440, [])
    assert drift.calibration.recent.status == "consistent"


@pytest.mark.parametrize("method", ["auto", "isotonic", "sigmoid", "histogram"])
def test_a_refit_follows_the_active_map_beyond_its_labels(watched, method):
    decline_the_top(watched, drift=0.8, marked=True)
    assert watched.refit(method=method).active
    risks = np.array([0.3, 0.6, 0.9])
    answers = watched.serving().apply(expit(logit(risks) - 0.8))
    np.testing.assert_allclose(logit(answers), logit(risks), atol=0.6)
    watched.observe(ids=range(12_000, 22_000), scores=binary(10_000, 2, mean=-3.5)[0])
    assert watched.drift().scores.psi < 0.01


def test_declined_cases_labeled_as_negative_stop_auto_refit(watched):
    decline_the_top(watched, zeros=True)
    watched.serving()
    assert (watched.drift().version, codes(watched.drift())) == (1, {"no_positives_in_range"})


def test_a_real_fall_in_the_rate_is_repaired(watched):
    watched.start("fraud", FITTED)
    watched.configure(label_delay_seconds=86_400, missing_label=0, auto_refit=True)
    scores, labels = binary(12_000, 1, mean=-5, shift=1.5)
    watched.observe(ids=range(12_000), scores=scores, labels=np.where(labels, 1, np.nan))
    watched.wait(1)
    watched.serving()
    assert (watched.drift().version, watched.alerts()) == (2, [("calibration_drift", False)])


@pytest.mark.parametrize(("kept", "version"), [((0.2, 1), 1), ((0.2, 0.2), 2)])
def test_labels_that_favor_positives_stop_auto_refit_and_a_fair_sample_does_not(
    watched, kept, version
):
    watched.configure(auto_refit=True)
    scores, labels = binary(12_000, 1, mean=-1.5, shift=0 if version == 1 else -0.8)
    known = np.random.default_rng(0).random(12_000) < np.array(kept)[labels]
    watched.observe(ids=range(12_000), scores=scores, labels=np.where(known, labels, np.nan))
    assert codes(watched.drift()) == ({"labels_selective"} if version == 1 else set())
    watched.serving()
    assert watched.drift().version == version


def test_the_mark_comes_in_any_order_and_holds_until_it_is_withdrawn(watched):
    def counts():
        drift = watched.drift()
        return drift.labeled, drift.pending, drift.censored

    assert watched.observe(ids=[1], censored=[True]) == {"unmatched": 1}
    assert watched.observe(ids=[1, 2, 3], scores=[0.5] * 3, labels=[None, 0, None]) == {"stored": 3}
    assert watched.observe(ids=[2, 3], censored=[True, False]) == {"corrected": 1, "duplicates": 1}
    assert watched.observe(ids=[1], labels=[0]) == {"conflicts": 1}
    assert watched.observe(scores=[0.5, 0.5], labels=[None, 1], censored=[1, 0]) == {"stored": 2}
    assert counts() == (1, 1, 3)
    assert watched.observe(ids=[1, 2], labels=[1, None], censored=[False] * 2) == {"corrected": 2}
    assert counts() == (2, 2, 1)
    for bad, message in ((["maybe"], "true or false"), ([False], "needs a label")):
        with pytest.raises(InvalidInputError, match=message):
            watched.observe(scores=[0.5], censored=bad)
