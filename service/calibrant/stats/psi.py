"""The population stability index (PSI) over a fit's deciles, and a test of its tails."""

from dataclasses import dataclass

import numpy as np

from calibrant.maps.reference import DECILES, Reference, counts_in
from calibrant.numerics.arrays import Integers
from calibrant.rows.container import Rows

MIN_SCORES = 200
CUSTOMARY_PSI = 0.1
TAILS = ("lowest 1%", "lowest 5%", "highest 5%", "highest 1%")
_TAIL_FACTOR = 2.5
_TAIL_Z = 5


@dataclass(frozen=True)
class Shift:
    n: int
    psi: float
    severity: float
    """1 is the line for an alert."""
    tail: tuple[str, float] | None
    """Where the deciles alone would not show it: the tail, and the share of scores now in it."""


def counts_of(rows: Rows, reference: Reference) -> Integers:
    """Count the rows' predictions in each decile and tail of the fit's scores."""
    bins = reference.bins(rows.scores).ravel()
    return counts_in(bins, rows.sizes.repeat(len(bins) // max(len(rows), 1)))


def shift_in(reference: Reference, counts: Integers) -> Shift:
    """Measure how far counts of recent scores have drifted from the fit, by PSI and tails."""
    n = int(counts[:DECILES].sum())
    if not n:
        return Shift(0, 0, 0, None)
    # An empty decile counts as half a row of the smaller side, the same on both.
    least = 0.5 / min(reference.rows, n)
    recent = np.maximum(counts[:DECILES] / n, least)
    fitted = np.maximum(reference.shares, least)
    psi = float(((recent - fitted) * np.log(recent / fitted)).sum())
    chance = 1 / reference.rows + 1 / n
    severity = psi / psi_threshold(reference, n)
    tail = None
    for name, count, usual in zip(TAILS, counts[DECILES:], reference.tail_shares, strict=False):
        share = float(count / n)
        z = 2 * abs(np.sqrt(share) - np.sqrt(usual)) / np.sqrt(chance)
        factor = abs(np.log((share + least) / (usual + least)))
        of_tail = float(min(z / _TAIL_Z, factor / np.log(_TAIL_FACTOR))) ** 2
        if severity < min(of_tail, 1):
            severity = of_tail
            tail = (name, share)
    return Shift(n, psi, severity if n >= MIN_SCORES else 0, tail)


def psi_threshold(reference: Reference, n: int) -> float:
    """Return the PSI at which to alert: the customary 0.1, plus what chance would give."""
    return CUSTOMARY_PSI + (DECILES - 1) * (1 / reference.rows + 1 / n)
