"""Figures at the edges of their definitions."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.isotonic import IsotonicRegression

import calibrant


def test_venn_abers_is_undecided_between_a_negative_and_a_positive():
    fitted = calibrant.fit([0.2, 0.2, 0.8, 0.8], [0, 0, 1, 1], method="venn_abers")
    assert fitted.apply([0.1, 0.2, 0.21, 0.79, 0.8]) == pytest.approx([0.25, 0.25, 0.5, 0.5, 0.75])


@settings(max_examples=15)
@given(st.integers(0, 1_000), st.sampled_from([1, -1]))
def test_venn_abers_is_its_definition_at_between_and_beyond_the_scores(seed, way):
    rng = np.random.default_rng(seed)
    scores = rng.integers(-4, 5, 60).astype(float)
    labels = rng.normal(way * scores, 2) > 0

    def by_definition(score):
        p0, p1 = (
            IsotonicRegression(increasing=way > 0)
            .fit(np.append(scores, score), np.append(labels, label))
            .predict([score])[0]
            for label in (0, 1)
        )
        return p1 / (1 - p0 + p1)

    grid = np.arange(-5, 5.1, 0.5)
    fitted = calibrant.fit(scores, labels, method="venn_abers", score_type="raw")
    assert fitted.apply(grid) == pytest.approx(list(map(by_definition, grid)))


def test_net_benefit_is_undefined_at_a_threshold_of_one():
    curve = calibrant.thresholds([1, 1, 0.5, 0.2], [1, 0, 1, 0], min_recall=0.5).curve
    benefits = {point.threshold: point.net_benefit for point in curve}
    assert benefits == pytest.approx({1: None, 0.5: 0.25, 0.2: 0.375})


def test_the_smooth_curves_band_is_narrow_where_many_rows_have_no_positive():
    rng = np.random.default_rng(0)
    logits = np.concatenate([rng.normal(-9, 2, 45_000), rng.normal(5, 2, 800)])
    report = calibrant.report(logits, np.arange(len(logits)) >= 45_000, score_type="logit")
    points = report.raw.smooth_curve
    assert max(p.observed_interval[1] for p in points if p.predicted < 0.001) < 0.002
    assert min(p.observed_interval[0] for p in points if p.predicted > 0.94) > 0.9
    assert all(p.observed_interval[0] <= p.observed <= p.observed_interval[1] for p in points)
