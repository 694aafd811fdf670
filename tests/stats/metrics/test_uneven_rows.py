"""The status where a few rows hold most of the events, or most of the weight."""

from collections import Counter

import numpy as np

import calibrant
from harness.data import binary


def test_two_grades_whose_gaps_cancel_are_miscalibrated():
    report = calibrant.report(
        [0.0004, 0.002, 0.01, 0.05, 0.2],
        counts=[9_000, 5_000, 4_000, 3_500, 300],
        positives=[8, 22, 67, 80, 126],  # where 3.6, 10, 40, 175 and 60 are due
    )
    assert report.raw.status == "miscalibrated"


def audited(seed, **distortion):
    scores, labels = binary(15_000, seed, **distortion)
    chances = np.where(scores > 0.3, 0.8, 0.02)
    kept = np.random.default_rng([seed, 1]).random(len(scores)) < chances
    return calibrant.report(scores[kept], labels[kept], weights=1 / chances[kept]).raw.status


def test_an_audit_with_few_heavy_events_does_not_pass_halved_odds():
    statuses = Counter(audited(seed, mean=-4.7, shift=np.log(2)) for seed in range(60))
    assert statuses["consistent"] <= 3
