"""The shortcut for equal weights sorts as argsort does, and no figure sees the order of ties."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from calibrant.numerics.arrays import sort_rows
from calibrant.rows.container import Rows
from calibrant.rows.space import YES_OR_NO
from calibrant.schemas.options import ReportRecipe
from calibrant.stats.metrics.measurement import Measurement
from harness.data import binary

SCORES = st.floats(allow_nan=False) | st.sampled_from([0.25, 0.5])


@given(st.lists(st.tuples(SCORES, st.integers(0, 1), st.sampled_from([1, 1, 1, 2])), min_size=1))
def test_sorting_keeps_each_row_whole(rows):
    scores, labels, weights = map(np.array, zip(*rows, strict=True))
    ordered = sort_rows(scores, labels, weights)
    assert ordered[0].tolist() == sorted(scores)
    assert sorted(zip(*ordered, strict=True)) == sorted(rows)


def leaves(value):
    if isinstance(value, dict | list | tuple):
        parts = value.values() if isinstance(value, dict) else value
        return [leaf for part in parts for leaf in leaves(part)]
    return [value]


@pytest.mark.parametrize("grades", [3, 20])
def test_the_order_of_tied_rows_changes_no_figure(grades):
    scores, labels = binary(30_000)
    scores = (np.floor(scores * grades) + 0.5) / grades

    def figures(rows):
        # A report would put tied rows in one canonical order first, so measure them directly.
        measurement = Measurement(Rows(YES_OR_NO, scores[rows], labels[rows]).as_cells())
        return measurement.outcomes.happened, measurement.full(ReportRecipe(), 0.05).model_dump()

    (order, one), (other_order, other) = (
        figures(np.lexsort((ties, scores))) for ties in (labels, -labels)
    )
    assert (order != other_order).any()
    assert leaves(one) == pytest.approx(leaves(other), abs=1e-9)
