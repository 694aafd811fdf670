"""Row weights, and the class weights that a base rate implies."""

import numpy as np

from calibrant import limits
from calibrant.errors import InvalidInputError, Option, quote, say
from calibrant.numerics.arrays import Floats, Integers
from calibrant.rows.checks.column_names import ClassNames
from calibrant.rows.checks.columns import read_numbers, refuse_first

_BASE_RATE = Option("base_rate")
_LIGHTEST = 1e-30  # as a share of the heaviest weight, so that no power of one underflows


def read_weights(field: str, values: object) -> Floats:
    weights = read_numbers(field, values)
    usable = np.isfinite(weights) & (weights >= 0)
    refuse_first(field, weights, ~usable, f"{field} must be finite and not negative.")
    if len(weights) and not weights.any():
        raise InvalidInputError(f"{field} are all 0, but at least one must be positive.")
    return weights


def require_sampling_weights(weights: Floats | None) -> None:
    """Refuse observation weights that are neither 0 nor between 0.001 and 1e9.

    A fit rescales its weights, but sums over many requests cannot.
    """
    if weights is not None:
        rule = "a weight says how many predictions a row stands for: 0, or from 0.001 to 1e9."
        refuse_first("weights", weights, (weights > 1e9) | ((weights > 0) & (weights < 1e-3)), rule)


def masses_of(
    weights: Floats | None,
    labels: Integers,
    classes: ClassNames,
    base_rate: float | list[float] | None,
    counts: Integers | None = None,
) -> Floats:
    """Each cell's total weight, given the weight of one of its predictions.

    A prediction weighs 1 on average, and the classes get their shares of ``base_rate``.
    """
    sizes = np.ones(len(labels)) if counts is None else counts.astype(np.float64)
    if weights is None and base_rate is None:
        return sizes
    weights = np.ones(len(labels)) if weights is None else _bounded(weights)
    if base_rate is not None:
        shares = _shares(base_rate, len(classes))
        totals = np.bincount(labels, weights * sizes, minlength=len(classes))
        if not totals.all():
            raise InvalidInputError(
                say(
                    _BASE_RATE,
                    f" gives class {quote(classes[totals.argmin()])} a share, but no row has that "
                    "label and a positive weight.",
                )
            )
        weights = _bounded(weights * (shares / totals)[labels])
    weights = weights * sizes
    return weights / float(weights.mean() / sizes.mean())


def _bounded(weights: Floats) -> Floats:
    """Scale the weights so that the largest is 1, and raise the tiniest to a floor."""
    return np.maximum(weights / float(weights.max()), _LIGHTEST)


def _shares(base_rate: float | list[float], n_classes: int) -> Floats:
    """Check a base rate, and return it as one share for each class."""
    shares = np.array(base_rate if isinstance(base_rate, list) else [1 - base_rate, base_rate])
    if len(shares) != n_classes:
        raise InvalidInputError(
            say(
                _BASE_RATE,
                f" is {quote(base_rate)}, but {n_classes} classes need {n_classes} shares.",
            )
        )
    if abs(shares.sum() - 1) > 0.05:
        raise InvalidInputError(
            say(_BASE_RATE, f" sums to {shares.sum():.4g}, but shares must sum to 1.")
        )
    return shares


def read_amounts(field: str, values: object) -> Floats:
    amounts = read_numbers(field, values)
    usable = np.isfinite(amounts) & (amounts >= 0)
    refuse_first(field, amounts, ~usable, f"{field} must be finite and not negative.")
    return amounts


def read_counts(field: str, values: object) -> Integers:
    counts = read_numbers(field, values)
    whole = (counts >= 0) & (counts == np.floor(counts)) & np.isfinite(counts)
    refuse_first(field, counts, ~whole, f"{field} must be whole numbers from 0.")
    limits.require(int(counts.clip(max=1e18).sum()), limits.COUNT, f"predictions in {field}")
    return counts.astype(np.int64)
