"""Comparing labeled rows with the scores that a model has recorded."""

from dataclasses import dataclass

import numpy as np

from calibrant.maps.reference import DECILES, Reference
from calibrant.numerics.arrays import Floats, Integers
from calibrant.rows.cells import Cells
from calibrant.stats.evidence import effective_rows

_LEAST_SCORES = 200
_LEAST_ROWS = 20
_VERY_DIFFERENT = 0.25  # the customary PSI


@dataclass(frozen=True)
class Recorded:
    reference: Reference
    counts: Integers
    """As `Reference.count` gives them."""

    def mismatch(self, cells: Cells) -> tuple[float, Floats] | None:
        """Return the PSI and corrective weights if the cells are unlike the recorded scores.

        The weights give the cells the recorded distribution. None where the two are similar.
        """
        if (n := int(self.counts[:DECILES].sum())) < _LEAST_SCORES:
            return None
        reference = self.reference
        rows = effective_rows(cells)
        low, high = np.split(self.counts[DECILES:][: len(reference.tail_edges)], [2])
        below = np.sort(np.concatenate([self.counts[: DECILES - 1].cumsum(), low, n - high]))
        recorded = np.diff(below, prepend=0, append=n) / n
        edges = np.sort(np.append(reference.edges, reference.tail_edges))
        strata = edges.searchsorted(reference.ranks(cells.scores), "right")
        given = np.bincount(strata, cells.masses, len(recorded)) / cells.total_weight

        least = 0.5 / min(n, rows)
        ours = np.maximum(given, least)
        theirs = np.maximum(recorded, least)
        psi = float((ours - theirs) @ np.log(ours / theirs))
        if psi < _VERY_DIFFERENT + 2 * len(edges) * (1 / n + 1 / rows):
            return None
        # Strata with few rows are joined, or one row would get a huge weight.
        sizes = np.bincount(strata, minlength=len(given))
        joined = np.minimum(
            (sizes.cumsum() - sizes) // _LEAST_ROWS, len(cells) // _LEAST_ROWS - 1
        ).clip(0)
        wanted, present = (np.bincount(joined, shares) for shares in (theirs, given))
        masses = cells.masses * (wanted / np.maximum(present, 1e-300))[joined[strata]]
        return psi, masses * (cells.total_weight / masses.sum())
