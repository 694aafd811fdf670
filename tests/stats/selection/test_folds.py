import numpy as np
import pytest

from calibrant.library.cells import ordered_cells
from calibrant.rows.container import Rows
from calibrant.rows.space import YES_OR_NO
from calibrant.stats.selection.folds import Splitter
from harness.data import binary


def test_binning_keeps_the_weighted_mean_score_and_rate():
    scores, labels = binary(20_000)
    weights = np.where(scores > 0.5, 5.0, 1.0)
    binned = Splitter(ordered_cells(Rows(YES_OR_NO, scores, labels, weights), None)).whole()
    assert len(binned) < 10_000
    for condensed, given in ((binned.scores, scores), (binned.labels, labels)):
        expected = np.average(given, weights=weights)
        assert np.average(condensed, weights=binned.masses) == pytest.approx(expected, rel=1e-9)
