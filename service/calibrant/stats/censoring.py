"""Rows that were not followed to the end: Kaplan-Meier, and the weights that come from it."""

import numpy as np

from calibrant.numerics.arrays import Booleans, Floats, Integers


def still_followed(events: Floats, censored: Floats, total: float) -> Floats:
    """The Kaplan-Meier estimate of the chance to be uncensored at each time, and after the last.

    The arguments are weights by time. At one time, events come before censoring.
    """
    at_risk = total - np.cumsum(events + censored) + censored
    hazards = censored / np.maximum(at_risk, 1e-12 * total + 1e-300)
    return np.append(1, np.cumprod((1 - hazards).clip(0)))


def weights_by_stratum(
    strata: list[Integers],
    durations: Floats,
    happened: Booleans,
    censored: Booleans,
    weights: Floats,
) -> Floats:
    """Censoring weights from a Kaplan-Meier curve for each stratum, given as its rows' positions.

    Sites or countries are often followed for different times. One curve for all of them would
    overstate the rate where follow-up is short. A stratum with no row that was followed to the
    end has no curve of its own, and keeps the weights from the curve of all rows.
    """
    factors = censoring_weights(durations, happened, censored, weights)
    for rows in strata:
        if (weights[rows] * ~(happened[rows] | censored[rows])).any():
            factors[rows] = censoring_weights(
                durations[rows], happened[rows], censored[rows], weights[rows]
            )
    return factors


def censoring_weights(
    durations: Floats, happened: Booleans, censored: Booleans, weights: Floats
) -> Floats:
    """Inverse probability of censoring weights (Graf et al. 1999).

    A row with a known outcome also represents similar rows that were censored first, so it
    weighs 1 / P(not yet censored). A censored row weighs 0, and a row that is neither was
    followed to the end.

    >>> durations, marks = np.array([1.0, 2, 3, 9]), np.array([0, 1, 0, 0], bool)
    >>> censoring_weights(durations, np.array([1, 0, 1, 0], bool), marks, np.ones(4))
    array([1. , 0. , 1.5, 1.5])
    """
    ended = happened | censored
    times, places = np.unique(durations[ended], return_inverse=True)
    events, losses = (
        np.bincount(places, (weights * kind)[ended], len(times)).astype(np.float64)
        for kind in (happened, censored)
    )
    chances = still_followed(events, losses, float(weights.sum()))
    followed = np.full(len(durations), chances[-1])
    followed[ended] = chances[places]
    return np.where(censored, 0, 1 / np.maximum(followed, 1e-12))
