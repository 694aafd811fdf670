"""What a version remembers of its fit rows, for the monitor to compare production with."""

from functools import cached_property
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from calibrant.numerics.arrays import (
    Floats,
    Integers,
    Parameters,
    Vector,
    dot,
    effective_size,
    is_sorted,
    run_starts,
    run_sums,
)
from calibrant.numerics.links import as_probabilities
from calibrant.numerics.sample import Sample
from calibrant.numerics.variance import residual_variances

DECILES = 10
ALL, TILT, BOTTOM, TOP = range(4)
DECILE_VIEWS = 4
"""With more than two classes, these look at the top label, and one view a class follows."""
_NEVER = 1e200  # the edge of a decile that ties left empty at the top


class Reference(Parameters):
    ranked_by: Literal["score", "falling_score", "top_probability", "top_softmax"]
    edges: Vector
    """Where deciles 1 to 9 begin. Ties can leave a decile empty."""
    shares: Vector
    """The fit's share of rows in each decile."""
    rows: Annotated[float, Field(ge=1, le=1e12)]
    """The fit's effective size."""
    tilt: Vector
    """The tilt view's weight for each decile."""
    sizes: Vector
    """For each view, n = Σ w²."""
    residuals: Vector
    """For each view, U = Σ w (y - p)."""
    information: Vector
    """For each view, I = Σ w² (p (1 - p) + 1 / n)."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        views = len(self.sizes)
        sound = (
            len(self.edges) + 1 == len(self.shares) == len(self.tilt) == DECILES
            and len(self.residuals) == len(self.information) == views >= DECILE_VIEWS
            and (np.diff(self.edges) >= 0).all()
            and self.shares.min() >= 0
            and abs(self.shares.sum() - 1) < 1e-6
            and np.abs(self.tilt).max() <= 1
            and min(self.sizes.min(), self.information.min()) >= 1
            and np.abs(self.residuals).max() <= 1e100
        )
        if not sound:
            raise ValueError("its deciles and views do not fit together")
        return self

    def accepts(self, n_classes: int) -> bool:
        binary = n_classes == 2
        views = DECILE_VIEWS + (0 if binary else n_classes)
        return len(self.sizes) == views and self.ranked_by.endswith("score") == binary

    @cached_property
    def view_weights(self) -> Floats:
        return _view_weights(self.tilt, self.shares)

    def ranks(self, scores: Floats) -> Floats:
        return _ranks(scores, self.ranked_by)

    def deciles(self, scores: Floats) -> Integers:
        return self.edges.searchsorted(self.ranks(scores), "right")

    def count(self, ranks: Floats) -> Integers:
        """Rows in each decile. Nine comparisons take a tenth of the time of one search."""
        at_least = [int(np.count_nonzero(ranks >= edge)) for edge in self.edges]
        return np.subtract([len(ranks), *at_least], [*at_least, 0])


def watched(probabilities: Floats, labels: Integers) -> tuple[Floats, Floats]:
    """The p and y of the decile views: the positive class, or the top label."""
    if probabilities.ndim == 1:
        return probabilities, labels.astype(np.float64)
    return probabilities.max(axis=1), (probabilities.argmax(axis=1) == labels).astype(np.float64)


def build_reference(sample: Sample, probabilities: Floats) -> Reference:
    if sample.binary:
        ranked_by = "score" if sample.rising else "falling_score"
    else:
        ranked_by = "top_softmax" if sample.score_type == "logit" else "top_probability"
    ranks, weights = _ranks(sample.scores, ranked_by), sample.weights
    edges = _decile_edges(ranks, weights)
    deciles = edges.searchsorted(ranks, "right")
    predicted, happened = watched(probabilities, sample.labels)
    masses, residuals, information, variances = (
        np.asarray(np.bincount(deciles, terms, DECILES), np.float64)
        for terms in _terms(predicted, happened, weights)
    )

    steps, emphasis = np.arange(DECILES, dtype=np.float64), information / information.sum()
    steps -= dot(steps, emphasis)
    tilt = (steps / (1.5 * max(np.sqrt(dot(steps**2, emphasis)), 1))).clip(-1, 1)
    w = _view_weights(tilt, masses)
    views = list(np.array([w**2 @ masses, w @ residuals, w**2 @ information, w**2 @ variances]).T)
    if not sample.binary:
        views += [
            np.sum(_terms(column, (sample.labels == k).astype(np.float64), weights), axis=1)
            for k, column in enumerate(probabilities.T)
        ]

    sizes, residuals, information, variances = np.array(views).T
    # Weighted rows estimate the gap U / I as well as this many plain ones would; 1 if unweighted.
    worth = np.divide(information, variances, out=np.ones_like(sizes), where=variances > 0)
    return Reference(
        ranked_by=ranked_by,
        edges=edges,
        shares=masses / masses.sum(),
        rows=max(effective_size(weights), 1),
        tilt=tilt,
        sizes=np.maximum(sizes, 1),
        residuals=worth * residuals,
        information=np.maximum(worth * information + np.minimum(sizes, 1), 1),
    )


def _terms(predicted: Floats, happened: Floats, weights: Floats) -> list[Floats]:
    return [
        weights,
        weights * (happened - predicted),
        weights * predicted * (1 - predicted),
        residual_variances(predicted, happened, weights),
    ]


def _ranks(scores: Floats, ranked_by: str) -> Floats:
    """One number a row, from the raw scores alone, that rises with the probability."""
    if scores.ndim == 1:
        return scores if ranked_by == "score" else -scores
    claimed = as_probabilities(scores, "logit" if ranked_by == "top_softmax" else "probability")
    top: Floats = claimed.max(axis=1)
    return top


def _decile_edges(ranks: Floats, weights: Floats) -> Floats:
    """A tie goes whole to the decile that holds its middle."""
    order = slice(None) if is_sorted(ranks) else np.argsort(ranks)
    ranks = ranks[order]
    ties = run_starts(ranks)
    masses = run_sums(weights[order], ties)
    running = np.cumsum(masses)
    firsts = (running - masses / 2).searchsorted(running[-1] * np.arange(1, DECILES) / DECILES)
    edges = np.where(firsts < len(ties), ranks[ties[firsts.clip(max=len(ties) - 1)]], _NEVER)
    return np.where(firsts == 0, -_NEVER, edges)


def _view_weights(tilt: Floats, shares: Floats) -> Floats:
    """Each view's weight for each decile. The ends are the outermost deciles that hold rows."""
    deciles, held = np.arange(DECILES), np.flatnonzero(shares)
    return np.array([np.ones(DECILES), tilt, deciles <= held[0], deciles >= held[-1]])
