import numpy as np
import pytest
from scipy.special import expit, logit

from calibrant.monitoring.timeline import since_last_change
from calibrant.rows.container import Observed, Rows
from harness.data import binary
from harness.replays import evenly, exported


@pytest.mark.parametrize("weight", [0.001, 1, 1_000])
@pytest.mark.parametrize(("shift", "kept"), [(0, 8_000), (1, 3_000)])
def test_the_last_change_is_found_whatever_the_scale_of_the_weights(weight, shift, kept):
    rng = np.random.default_rng(0)
    scores = rng.uniform(0.1, 0.9, 8_000)
    labels = rng.binomial(1, expit(logit(scores) + shift * (np.arange(8_000) >= 5_000)))
    export = exported(*binary(400), method="identity")
    rows = Rows(export.space, scores, labels, np.full(8_000, weight), timestamps=evenly(8_000))
    found = since_last_change(Observed.of(rows, scores), export, None, 0.1)
    assert len(found) == pytest.approx(kept, abs=100)
