"""What a version remembers of its fit rows, for the monitor to compare production with."""

from functools import cached_property
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from calibrant.numerics.arrays import Floats, Integers, Parameters, Vector
from calibrant.numerics.links import softmax
from calibrant.rows.tasks import Task, task_for

DECILES = 10
TAIL_LEVELS = (0.01, 0.05, 0.95, 0.99)
ALL, TILT, BOTTOM, TOP = range(4)
DECILE_VIEWS = 4
"""With more than two classes, these views look at the top label, and each class adds a view."""


class LabelFigures(Parameters):
    rate: Annotated[float, Field(ge=0, le=1)]
    rows: Annotated[float, Field(ge=0, le=1e12)]
    """The effective size of those in which the label is known."""
    auc: Annotated[float, Field(ge=0, le=1)]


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
    segment_bands: dict[str, Annotated[float, Field(ge=0, le=1e3)]] = Field(default_factory=dict)
    """How far a segment, or a label, may be off in logits for the fit's uncertainty alone."""
    class_shares: list[Annotated[float, Field(ge=0, le=1)]] | None = None
    """Each class's weighted share of the fit's labels. Formats 1 and 2 lack it."""
    tail_edges: Vector = Field(default_factory=lambda: np.empty(0))
    """The scores at `TAIL_LEVELS`. Formats 1 and 2 lack these, and all that follow."""
    tail_shares: Vector = Field(default_factory=lambda: np.empty(0))
    """The fit's share of rows below each of the first two, and from each of the others on."""
    period_changes: Vector = Field(default_factory=lambda: np.empty(0))
    """Where the fit had timestamps, how the gap moved from each period to the next, in logits."""
    period_variances: Vector = Field(default_factory=lambda: np.empty(0))
    unweighted_shares: list[Annotated[float, Field(ge=0, le=1)]] | None = None
    """The same as `class_shares`, among the rows as they came, before any weights."""
    labels: list[LabelFigures] = Field(default_factory=list)
    """Of a multi-label fit."""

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
            and len(self.tail_edges) == len(self.tail_shares) in (0, len(TAIL_LEVELS))
            and (np.diff(self.tail_edges) >= 0).all()
            and (np.abs(self.tail_shares - 0.5) <= 0.5).all()
            and len(self.period_changes) == len(self.period_variances) <= 1_000
            and (np.abs(self.period_changes) < 1e15).all()
            and (self.period_variances > 1e-30).all()
        )
        if not sound:
            raise ValueError("its deciles and views do not fit together")
        return self

    def accepts(self, n_classes: int) -> bool:
        binary = n_classes == 2
        views = DECILE_VIEWS + (0 if binary else n_classes)
        given = self.class_shares, self.unweighted_shares
        shared = all(len(shares) == n_classes for shares in given if shares is not None)
        return len(self.sizes) == views and self.ranked_by.endswith("score") == binary and shared

    @cached_property
    def task(self) -> Task:
        return task_for(len(self.sizes) - DECILE_VIEWS)

    @cached_property
    def view_weights(self) -> Floats:
        return view_weights(self.tilt, self.shares)

    def ranks(self, scores: Floats) -> Floats:
        """Reduce each row's scores to the one number by which the fit's rows were ranked."""
        return rank_scores(scores, self.ranked_by)

    def deciles(self, scores: Floats) -> Integers:
        return self.edges.searchsorted(self.ranks(scores), "right")

    def bins(self, scores: Floats) -> Integers:
        """Return each score's bin: its decile, plus ten for each tail edge that it reaches."""
        reached = self.tail_edges.searchsorted(self.ranks(scores), "right")
        return self.deciles(scores) + DECILES * (reached if len(self.tail_edges) else 2)

    def count(self, ranks: Floats) -> Integers:
        """Count the ranks in each decile, then in each tail. Comparing beats searching."""
        at_least = [int(np.count_nonzero(ranks >= edge)) for edge in self.edges]
        beyond = [int(np.count_nonzero(ranks < edge)) for edge in self.tail_edges[:2]]
        beyond += [int(np.count_nonzero(ranks >= edge)) for edge in self.tail_edges[2:]]
        deciles = np.subtract([ranks.size, *at_least], [*at_least, 0])
        return np.append(deciles, beyond or [0] * len(TAIL_LEVELS))


def counts_in(bins: Integers, sizes: Floats | Integers) -> Integers:
    """Turn the bins of `Reference.bins` into the counts that `Reference.count` gives."""
    table = np.bincount(bins, sizes, DECILES * (len(TAIL_LEVELS) + 1)).reshape(-1, DECILES)
    reached = table.sum(axis=1)
    tails = reached[0], reached[:2].sum(), reached[3:].sum(), reached[4]
    return np.append(table.sum(axis=0), tails).astype(np.int64)


def rank_scores(scores: Floats, ranked_by: str) -> Floats:
    """One number for each row, from the raw scores alone, that rises with the probability."""
    if ranked_by.endswith("score"):
        return scores if ranked_by == "score" else -scores
    top: Floats = (softmax(scores) if ranked_by == "top_softmax" else scores).max(axis=1)
    return top


def view_weights(tilt: Floats, shares: Floats) -> Floats:
    """Each view's weight for each decile. The ends are the outermost deciles that hold rows."""
    deciles = np.arange(DECILES)
    held = np.flatnonzero(shares)
    return np.array([np.ones(DECILES), tilt, deciles <= held[0], deciles >= held[-1]])
