"""Signs that labels are not missing at random."""

import math
from dataclasses import dataclass

import numpy as np

from calibrant.numerics.arrays import Booleans, Floats, Integers, run_starts
from calibrant.rows.container import Rows
from calibrant.rows.timeline import newest

_COST_OF_A_LABEL = math.log(100)  # the test is for a hundredth of the labels that were due
# Log likelihood ratios. Few ranges reach the highest score, and many lie below it.
_LIKELY_AT_THE_TOP = 4.0
_SURE_AT_THE_TOP = 15.0
_SURE_BELOW = 35.0


@dataclass(frozen=True)
class Silence:
    """A range of ranks in which far fewer events were reported than were due."""

    low: float
    high: float
    due: float
    reported: int
    sure: bool


def silent_range(rows: Rows, ranks: Floats, due: Floats, reported: Booleans) -> Silence | None:
    """Rows come oldest first. A policy may be new, so the newest rows are also tested alone."""
    # Rows of one time stay together, since they may have come sorted.
    since = [newest(rows, rows.n // share).timestamps[:1] for share in (1, 4, 16)]
    found = [
        silence
        for n in set((len(rows) - rows.timestamps.searchsorted(np.concatenate(since))).tolist())
        if (silence := _silence(ranks[-n:], due[-n:], reported[-n:], rows.sizes[-n:]))
    ]
    return max(found, key=lambda silence: (silence.sure, silence.due), default=None)


def _silence(ranks: Floats, due: Floats, reported: Booleans, sizes: Integers) -> Silence | None:
    order = np.argsort(ranks)
    ties = run_starts(ranks[order])
    rows = np.append(ties, len(ranks))
    dues, reports, seen = (
        np.append(0, np.cumsum((c * sizes)[order]))[rows] for c in (due, reported, 1)
    )

    def ratio(expected: float, found: float) -> float:
        """A drift that thins out all events alike is no silence."""
        return min((found + 1) / (expected + 1), 1)

    walk = ratio(dues[-1], reports[-1]) * dues - _COST_OF_A_LABEL * reports
    for end in (int((walk - np.minimum.accumulate(walk)).argmax()), len(ties)):
        start = int(walk[: end + 1].argmin())
        inside = dues[end] - dues[start]
        heard = reports[end] - reports[start]
        evidence = ratio(dues[-1] - inside, reports[-1] - heard) * inside - _COST_OF_A_LABEL * heard
        at_the_top = end == len(ties)
        if evidence < (_LIKELY_AT_THE_TOP if at_the_top else _SURE_BELOW):
            continue
        # However wrong the map is, events do not become rarer as the score rises.
        width = seen[end] - seen[start]
        lower = int(seen.searchsorted(seen[start] - width))
        below = (reports[start] - reports[lower]) / max(seen[start] - seen[lower], 1)
        if not heard or heard / width < below / 2:
            high = math.inf if at_the_top else ranks[order[rows[end] - 1]]
            sure = evidence >= _SURE_AT_THE_TOP
            return Silence(ranks[order[rows[start]]], high, inside, int(heard), sure)
    return None


def favors_positives(labeled_due: float, unlabeled_due: float, positives: int) -> bool:
    """Whether the labeled rows hold too many positives, yet about those due on all the rows.

    Then positives get their labels and negatives do not, or not yet.
    """
    all_due = labeled_due + unlabeled_due
    too_many = positives > 1.3 * labeled_due + 3 * math.sqrt(labeled_due)
    return too_many and 0.5 * all_due < positives < 1.3 * all_due


def favors_negatives(
    labeled_due: float, unlabeled_due: float, positives: int, unlabeled: int
) -> bool:
    """Whether the labeled rows hold too few positives, and the others are about those missing."""
    missing = labeled_due + unlabeled_due - positives
    too_few = positives < labeled_due / 1.3 - 3 * math.sqrt(labeled_due)
    return too_few and 0.7 * missing < unlabeled < 1.3 * missing
