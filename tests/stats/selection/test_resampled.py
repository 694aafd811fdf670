"""Rows with every positive, and a small share of the negatives."""

import numpy as np
import pytest
from scipy.special import softmax

import calibrant
from harness.data import draw_classes
from harness.totals import resampled_campaigns


@pytest.mark.parametrize("given", ["weights", "base_rate"])
def test_segments_do_not_raise_the_total(given):
    ratios = [resampled_campaigns(seed, 0.005, given) for seed in range(8)]
    assert np.mean(ratios) == pytest.approx(1, abs=0.04)


def test_nor_that_of_a_rare_class_among_three():
    def traffic(rng, n):
        logits, shops = rng.normal([4.5, 0, 0], 0.7, (n, 3)), rng.integers(100, size=n)
        return logits, shops, softmax(logits + effects[shops], axis=1)

    ratios = []
    for rng in map(np.random.default_rng, range(4)):
        effects = rng.normal(0, [0, 0.5, 0.5], (100, 3))
        logits, shops, truth = traffic(rng, 100_000)
        labels = draw_classes(truth, rng)
        kept = (labels > 0) | (rng.random(len(labels)) < 0.01)
        fitted = calibrant.fit(
            logits[kept],
            labels[kept],
            segments=shops[kept],
            weights=np.where(labels[kept], 1, 100),
            score_type="logit",
            method="biased_temperature",
        )
        logits, shops, truth = traffic(rng, 50_000)
        ratios.append(fitted.apply(logits, segments=shops)[:, 1:].sum() / truth[:, 1:].sum())
    assert np.mean(ratios) == pytest.approx(1, abs=0.04)
