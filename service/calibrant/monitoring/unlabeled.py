"""How large a gap the rows without a label could explain.

If a positive gets its label with another chance than a negative, then the share of labeled rows
rises or falls along the probabilities. That slope bounds the selection, with no use of the labels.
"""

import numpy as np

from calibrant.monitoring import views
from calibrant.monitoring.views import ratio
from calibrant.numerics.arrays import Booleans, Floats

_ERRORS = 2
_MARGIN = 1.1
_CHANCE = 4


def selection_odds(totals: Floats, design_effect: float) -> Floats:
    """Bound the factor by which selective labeling may have multiplied the odds."""
    share, mean, slope, error = _labeled_share(totals, design_effect)
    slopes = np.array([slope - _ERRORS * error, slope + _ERRORS * error])
    odds = (share + slopes * (1 - mean)).clip(1e-9, 1) / (share - slopes * mean).clip(1e-9, 1)
    return np.array([np.minimum(odds[0], 1), np.maximum(odds[1], 1)])


def weights_cover_unlabeled_rows(totals: Floats) -> Booleans:
    """Whether the labeled rows' weights add up to all the rows, as those of an audit do.

    The unlabeled ones then explain nothing, however uneven the sample is.
    """
    rows, weight, others = (totals[..., c] for c in (views.ROWS, views.WEIGHT, views.OTHER_ROWS))
    by_chance = np.minimum(_CHANCE * ratio(weight, np.sqrt(rows.clip(0))), others / 2)
    are_plain = np.isclose(totals[..., views.OTHER_WEIGHT], others)
    return np.asarray(are_plain & (weight - rows > others - by_chance))


def is_selective(totals: Floats, design_effect: float) -> bool:
    """Whether labels clearly depend on the probability, and so perhaps on the outcome."""
    share, _, slope, error = _labeled_share(totals, design_effect)
    return bool(((share < 0.99) & (np.abs(slope) > _CHANCE * error)).any())


def _labeled_share(totals: Floats, design_effect: float) -> tuple[Floats, Floats, Floats, Floats]:
    """Regress whether a row is labeled on its probability.

    Returns the labeled share, the mean probability, the slope, and its standard error.
    """
    weight = totals[..., views.WEIGHT] + totals[..., views.OTHER_WEIGHT]
    rows = totals[..., views.ROWS] + totals[..., views.OTHER_ROWS]
    share = ratio(totals[..., views.WEIGHT], weight, 1)
    mean = ratio(totals[..., views.PREDICTED] + totals[..., views.OTHER_PREDICTED], weight)
    variance = np.maximum(ratio(totals[..., views.ALL_SQUARES], weight) - mean**2, 1e-12)
    slope = (ratio(totals[..., views.PREDICTED], weight) - share * mean) / variance
    error = np.sqrt(
        design_effect * (share * (1 - share)).clip(0) / (np.maximum(rows, 1) * variance)
    )
    return share, mean, slope, error


def explained_gaps(totals: Floats, odds: Floats) -> Floats:
    """The largest gaps, downward and upward in logits, that unlabeled rows could explain.

    They are never more than if all those rows had one outcome.
    """
    information = totals[..., views.INFORMATION]
    predicted = totals[..., views.PREDICTED]
    room = ratio(information, np.array([predicted, totals[..., views.WEIGHT] - predicted])).clip(
        1e-9, 1
    )
    excess = np.array([1 / odds[0], odds[1]]) - 1
    due = totals[..., views.OTHER_PREDICTED]
    extremes = np.array([totals[..., views.OTHER_WEIGHT] - due, due]).clip(0)
    most = ratio(extremes + _CHANCE * np.sqrt(extremes.min(axis=0)), information)
    return np.asarray(np.minimum(_MARGIN * excess / (1 + room * excess), most))
