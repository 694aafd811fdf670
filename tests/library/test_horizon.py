import numpy as np
import pytest

import calibrant
from calibrant.errors import InvalidInputError
from harness.data import binary


def followed(n, seed=0):
    """Sound risks of an event by time 1. About half of the rows are censored before it."""
    rng = np.random.default_rng(seed)
    hazards = np.exp(rng.normal(-1.3, 0.8, n))
    events, exits = rng.exponential(1 / hazards), rng.exponential(1.1, n)
    return -np.expm1(-hazards), events <= exits, np.minimum(events, exits)


def test_the_observed_rate_is_the_kaplan_meier_estimate():
    risks, events, durations = followed(2_000)
    order = np.argsort(durations)
    hazards = (events & (durations <= 1))[order] / np.arange(2_000, 0, -1)
    found = calibrant.report(risks, events, durations=durations, horizon=1)
    assert found.raw.observed_rate == pytest.approx(1 - np.prod(1 - hazards))
    assert (found.n, found.raw.status) == (2_000, "consistent")


def test_a_fit_keeps_sound_risks_and_remembers_its_horizon():
    risks, events, durations = followed(20_000)
    fitted = calibrant.load(calibrant.fit(risks, events, durations=durations, horizon=1).export())
    assert fitted.apply(risks).mean() == pytest.approx(risks.mean(), rel=0.03)
    risks, events, durations = followed(5_000, 1)
    found = calibrant.report(risks, events, durations=durations, calibrator=fitted)
    assert found.calibrated.status == "consistent"
    promise = calibrant.thresholds(risks, events, durations=durations, horizon=1, min_recall=0.8)
    assert risks[risks >= promise.threshold].sum() / risks.sum() == pytest.approx(0.82, abs=0.03)


def test_with_nothing_censored_no_answer_changes():
    scores, labels = binary(500)
    timed = calibrant.report(scores, labels, durations=np.where(labels, 3, 10), horizon=10)
    assert timed == calibrant.report(scores, labels)


def test_a_horizon_that_few_rows_reach_is_refused_with_the_longest_that_would_do():
    risks, events, durations = followed(500)
    with pytest.raises(InvalidInputError, match="longest that would do") as refusal:
        calibrant.report(risks, events, durations=durations, horizon=50)
    longest = float(refusal.value.detail.split()[-1].rstrip("."))
    assert calibrant.report(risks, events, durations=durations, horizon=longest).n == 500
    with pytest.raises(InvalidInputError, match="go together"):
        calibrant.report(risks, events, durations=durations)


def sites(follow_up):
    """Sound risks at two sites, of which only the first loses people."""
    rng, site = np.random.default_rng(0), np.arange(20_000) % 2
    hazards = np.exp(rng.normal(-3, 0.8, len(site)))
    events = rng.exponential(1 / hazards)
    exits = np.where(site == 0, follow_up(rng, len(site)), 99)
    rows = {"labels": events <= exits, "durations": np.minimum(events, exits), "segments": site}
    return -np.expm1(-5 * hazards), rows


def test_each_segment_is_weighted_for_its_own_censoring():
    risks, rows = sites(lambda rng, n: rng.exponential(4, n))
    for segment in calibrant.report(risks, **rows, horizon=5).segments.values():
        assert segment.raw.observed_rate == pytest.approx(risks.mean(), abs=0.015)
    fitted = calibrant.fit(risks, **rows, horizon=5, method="platt")
    assert fitted.apply([0.25, 0.25], segments=[0, 1]) == pytest.approx(0.25, abs=0.015)
    with pytest.raises(InvalidInputError, match="gives the risk by 5"):
        calibrant.report(risks, **rows, horizon=2, calibrator=fitted)


def test_a_segment_that_ended_before_the_horizon_is_refused_with_one_that_would_do():
    risks, rows = sites(lambda _, n: np.full(n, 3))
    with pytest.raises(InvalidInputError, match=r'segment "0".*would do for it is 3'):
        calibrant.report(risks, **rows, horizon=5)
    assert calibrant.report(risks, **rows, horizon=3).n == len(risks)
