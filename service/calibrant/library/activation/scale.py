"""The rule on the scale of the scores, which callers go on sending."""

import numpy as np

from calibrant.library.activation.change import Change
from calibrant.maps.export import Export
from calibrant.numerics.arrays import Integers
from calibrant.schemas.base import Interval
from calibrant.stats.drift import shift


def _middle(export: Export) -> Interval:
    """Where the middle 80% of the fit's rows rank."""
    reference = export.drift_reference
    edges = reference.edges[[0, -1]]
    edges = -edges[::-1] if reference.ranked_by == "falling_score" else edges
    low, high = edges.clip(*(export.fitted_range if reference.task.binary else (0, 1)))
    return low, high


def _range(export: Export) -> Interval:
    """Of the fit's scores, without far outliers such as a 999 for "missing"."""
    (least, most), (low, high) = export.fitted_range, _middle(export)
    if export.score_type == "probability" or not export.drift_reference.task.binary or low == high:
        return least, most
    return max(least, low - 3 * (high - low)), min(most, high + 3 * (high - low))


def _overlap(one: Interval, other: Interval) -> float:
    """As a share of the wider interval."""
    wider = max(one[1] - one[0], other[1] - other[0])
    shared = min(one[1], other[1]) - max(one[0], other[0])
    return shared / wider if wider else float(shared == 0)


def scale_changed(change: Change) -> str | None:
    new, old, counts = change.candidate, change.active, change.production.score_counts
    # Probabilities have one scale, though a classifier of rare events uses little of it.
    least = 0.02 if new.score_type == "probability" else 0.2
    overlaps = _overlap(_range(new), _range(old)), _overlap(_middle(new), _middle(old))
    if max(overlaps) >= least or _traffic_moved_to(new, old, counts):
        return None
    if new.classifier not in (None, old.classifier) and not counts.any():
        return None  # a declared new classifier, and no caller is known to send the old scale
    return (
        "Its scores run mostly from {:.4g} to {:.4g}, and the active version's from {:.4g} to "
        "{:.4g}. Callers who still send those would all get about the same answer."
    ).format(*_range(new), *_range(old))


def _traffic_moved_to(new: Export, old: Export, counts: Integers) -> bool:
    reference = old.drift_reference
    if counts.sum() < shift.MIN_SCORES or not reference.task.binary:
        return False
    first, last = np.sort(reference.deciles(np.array(_range(new))))
    inside = slice(first, last + 1)
    return bool(counts[inside].sum() > 0.75 * counts.sum() and reference.shares[inside].sum() < 0.5)
