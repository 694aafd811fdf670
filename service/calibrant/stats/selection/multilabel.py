"""A map for each label: its own, one that borrows from the other labels, or a blend of both."""

from dataclasses import replace

import numpy as np

from calibrant.maps import Map, PerLabel
from calibrant.maps.segments import adjust
from calibrant.numerics.arrays import Floats
from calibrant.numerics.links import expit, inside_unit_interval
from calibrant.rows.cells import Cells
from calibrant.rows.segments import Categories
from calibrant.stats.calibrators.blend import as_knots, blend
from calibrant.stats.calibrators.pooling import Factor, pool
from calibrant.stats.evidence import class_counts, evidence_per_weight
from calibrant.stats.metrics.scoring import log_losses
from calibrant.stats.selection.choice import Choice, choose
from calibrant.stats.selection.folds import FOLDS, assign_folds, can_hold_out
from calibrant.stats.selection.segments import as_sampled

_OWN_MAP_ROWS = 20  # of the rarer outcome


class _Borrowed(Map):
    """The map of all labels together, moved by one label's effects. It is stored as knots."""

    shared: Map
    center: float
    effect: list[float]

    def apply(self, scores: Floats) -> Floats:
        return adjust(self.shared.apply(scores), self.center, *self.effect)

    def accepts(self, n_classes: int) -> bool:
        return n_classes == 2

    def corners(self) -> Floats:
        return self.shared.corners()


def choose_for_labels(cells: Cells, outputs: Categories, method: str, bins: int | None) -> Choice:
    """Fit a map for each label of a multi-label model. Rare labels borrow from the rest.

    ``outputs`` says which label each cell belongs to.
    """
    label = outputs.codes
    k = len(outputs.values)
    shared = choose(cells, method, bins)
    if shared.held_out is None or method == "identity":
        return replace(shared, map=PerLabel(maps=[shared.map] * k))
    # The other methods' probabilities may be too rough to build on.
    base = shared if method == "auto" else choose(cells, "platt")
    base_held_out = np.asarray(base.held_out)
    folds = assign_folds(cells)
    observed = as_sampled(replace(cells, group_codes=None), base_held_out)
    pooled = pool(observed, folds, [Factor(label, k)])
    weights = cells.masses * evidence_per_weight(cells)
    held_out = inside_unit_interval(expit(pooled.held_out))
    maps: list[Map] = []
    for rows, effect in zip(outputs.members(), pooled.effects[0], strict=True):
        borrowed = _Borrowed(shared=base.map, center=pooled.center, effect=effect.tolist())
        label_cells = replace(cells[rows], folds=folds[rows], segments=None)
        enough = _OWN_MAP_ROWS if method == "auto" else 2
        if (
            not len(rows)
            or class_counts(label_cells).min() < enough
            or not can_hold_out(label_cells)
        ):
            maps.append(as_knots(borrowed, cells))
            continue
        alone = choose(label_cells, method, bins)
        alone_held_out = np.asarray(alone.held_out)
        if method != "auto":
            held_out[rows] = alone_held_out
            maps.append(alone.map)
            continue
        gains = weights[rows] * (
            log_losses(held_out[rows], label_cells) - log_losses(alone_held_out, label_cells)
        )
        by_fold = np.bincount(folds[rows], gains, FOLDS)
        # As in auto's blend; and each fold's weight comes from the other folds alone.
        shares = expit((by_fold.sum() - by_fold) / 2)[folds[rows]]
        held_out[rows] += shares * (alone_held_out - held_out[rows])
        share = float(expit(by_fold.sum(keepdims=True) / 2)[0])
        maps.append(blend([alone.map, borrowed], [share, 1 - share], label_cells))
    return Choice(PerLabel(maps=maps), held_out, shared.candidates)
