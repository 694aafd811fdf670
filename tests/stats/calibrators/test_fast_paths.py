"""Each shortcut against the plain computation that defines it."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, logit

from calibrant.maps.knots import Grid, KnotMap
from calibrant.rows.container import Rows
from calibrant.rows.space import Space
from calibrant.stats.calibrators import METHODS
from calibrant.stats.calibrators.blend import blend
from harness.data import binary

NUMBERS = st.floats(-1e100, 1e100) | st.floats(0, 1)


@given(st.lists(NUMBERS, min_size=1, max_size=300, unique=True), st.lists(NUMBERS))
def test_the_grid_equals_searchsorted(knots, others):
    knots = np.sort(knots)
    scores = np.concatenate(
        [knots, np.nextafter(knots, -np.inf), np.nextafter(knots, np.inf), others]
    )
    np.testing.assert_array_equal(Grid(knots).find(scores), np.searchsorted(knots, scores, "right"))


@pytest.mark.parametrize("knots", [1, 254, 255, 70_000])
@pytest.mark.parametrize("n", [1, 511, 512, 40_000])
def test_a_knot_map_is_linear_interpolation_at_every_size(knots, n):
    rng = np.random.default_rng(0)
    x, y, scores = (
        np.sort(rng.random(knots) ** 4),
        rng.uniform(0.01, 0.99, knots),
        rng.uniform(-0.1, 1.1, n),
    )
    answers = KnotMap(scores=x, probabilities=y).apply(scores)
    np.testing.assert_allclose(answers, np.interp(scores, x, y), atol=1e-14)


@pytest.mark.parametrize("mean", [-0.5, -6])
@pytest.mark.parametrize("score_type", ["probability", "logit", "raw"])
@pytest.mark.parametrize("smooth_only", [False, True])
def test_a_compiled_blend_is_small_and_well_inside_its_sampling_error(
    score_type, mean, smooth_only
):
    rng = np.random.default_rng(0)
    probabilities, labels = binary(5_000, scale=1.7, mean=mean)
    to_scores = {"probability": expit, "logit": lambda z: z, "raw": lambda z: 600 - 40 * z}[
        score_type
    ]
    space = Space(score_type, (0, 1), rising=score_type != "raw")
    sample = Rows(space, to_scores(logit(probabilities)), labels).as_cells()
    names = (
        ["platt", "beta"]
        if smooth_only
        else [n for n, m in METHODS.items() if m.in_auto and m.suits(space)]
    )
    maps, weights = (
        [METHODS[name].fit(sample) for name in names],
        rng.dirichlet(np.ones(len(names))),
    )

    scores = to_scores(np.concatenate([rng.uniform(-70, 70, 100_000), rng.normal(0, 4, 100_000)]))
    exact = weights @ [part.apply(scores) for part in maps]
    compiled = blend(maps, weights, sample)
    assert isinstance(compiled, KnotMap)
    assert len(compiled.scores) < 400
    # The tilt that keeps the ranking is under 0.005 logits on these scores.
    variance, gaps = exact * (1 - exact), np.abs(compiled.apply(scores) - exact)
    assert (gaps < 0.025 * np.sqrt(variance / 5_000) + 0.005 * variance + 2e-8).all()
    assert (gaps / variance)[variance > 1e-6].max() < 0.03
    assert exact.min() < 1e-5 or not smooth_only
