"""What validators ask of probabilities: calibration-in-the-large, the slope, and exact tests."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import betainc

from calibrant.numerics.arrays import Floats, Integers, chunks, run_sums
from calibrant.numerics.links import expit, largest_inlier
from calibrant.schemas.base import Interval
from calibrant.stats.logistic import fit_logistic, fit_shift, standardize
from calibrant.stats.metrics.outcomes import Outcomes
from calibrant.stats.proportions import at_least


class Estimate(NamedTuple):
    value: float | None = None
    interval: Interval | None = None


def calibration_in_the_large(outcomes: Outcomes, logits: Floats) -> Estimate:
    """The intercept of the label on the logit, with the slope fixed at 1."""
    if not 0 < (rate := float(outcomes.positives.sum()) / outcomes.total) < 1 - 1e-12:
        return Estimate()
    if not outcomes.information.any():  # every score is 0 or 1, and no shift moves those
        return Estimate()
    shift = fit_shift(logits, outcomes.masses, rate)
    return _with_interval(shift, outcomes, [], expit(logits + shift))


def calibration_line(outcomes: Outcomes, logits: Floats) -> tuple[Estimate, float | None]:
    """The slope and intercept of the label on the logit: 1 and 0 where all is well.

    They do not exist where a threshold separates the classes. Extreme logits are left out, as
    they are from a fit.
    """
    magnitudes = np.abs(logits)
    if (largest := largest_inlier(magnitudes, outcomes.masses)) < math.inf:
        outcomes = outcomes[magnitudes <= largest]
        logits = logits[magnitudes <= largest]
    yes = outcomes.happened == 1
    first_yes = yes.argmax()
    first_no = yes.argmin()
    last_yes = -1 - yes[::-1].argmax()
    last_no = -1 - yes[::-1].argmin()
    overlap = logits[first_yes] < logits[last_no] and logits[first_no] < logits[last_yes]
    if first_yes == first_no or not overlap:
        return Estimate(), None
    center, scale = standardize(logits, outcomes.masses)
    standard = (logits - center) / scale
    weights = outcomes.masses * (outcomes.n / outcomes.total)
    slope, level = fit_logistic([standard], outcomes.happened, weights).tolist()
    fitted = expit(slope * standard + level)
    estimate = _with_interval(slope / scale, outcomes, [standard], fitted, 1 / scale)
    return estimate, level - slope * center / scale


def _with_interval(
    value: float, outcomes: Outcomes, features: list[Floats], fitted: Floats, unit: float = 1
) -> Estimate:
    """Add a 95% interval to a logistic regression's first coefficient, times ``unit``."""
    design = np.array([*features, np.ones(len(fitted))])
    first = unit * np.eye(len(design))[:1]
    half_width = half_widths(outcomes, design, fitted, first)
    return Estimate(
        value, None if half_width is None else (value - half_width[0], value + half_width[0])
    )


def half_widths(
    outcomes: Outcomes,
    design: Floats,
    fitted: Floats,
    contrasts: Floats,
    starts: Integers | None = None,
) -> Floats | None:
    """Return 95% interval half-widths for ``contrasts`` of logistic coefficients.

    They are Wald's, widened by what weights and groups do to the sandwich estimate. ``design`` has
    one row a feature. With ``starts``, it and ``fitted`` are for runs of rows.
    """
    dependence = outcomes.dependence
    weights = outcomes.masses
    if not dependence.is_measurable:
        return None
    spreads = fitted * (1 - fitted) * (weights if starts is None else run_sums(weights, starts))
    information = sum(
        (design[:, part] * spreads[part]) @ design[:, part].T for part in chunks(len(spreads))
    )
    inverse = np.linalg.inv(
        information + (1e-9 + 1e-12 * np.trace(information)) * np.eye(len(design))
    )

    def along_contrasts(middle: Floats) -> Floats:
        pulls = contrasts @ inverse
        return np.asarray(((pulls @ middle) * pulls).sum(axis=1).clip(1e-200))

    variances = (contrasts @ inverse * contrasts).sum(axis=1)
    if outcomes.is_plain and outcomes.inflation is None:
        variances *= outcomes.total / outcomes.n
    else:
        lengths = 1 if starts is None else np.diff(starts, append=len(weights))
        scores = (
            design.repeat(lengths, axis=1) * weights * (outcomes.happened - fitted.repeat(lengths))
        )
        plain = (scores / weights) @ scores.T
        variances *= along_contrasts(dependence.covariance(scores)) / along_contrasts(plain)
    return np.asarray(dependence.interval_multiplier * np.sqrt(variances.clip(0, 1e200)))


def ratio_interval(outcomes: Outcomes) -> Interval | None:
    """Return the 95% interval of predicted / observed, by the delta method on its log."""
    expected = float(outcomes.expected.sum())
    observed = float(outcomes.positives.sum())
    dependence = outcomes.dependence
    if min(expected, observed) < 1e-100 or not dependence.is_measurable:
        return None
    influence = outcomes.expected / expected - outcomes.positives / observed
    factor = math.exp(
        min(dependence.interval_multiplier * math.sqrt(dependence.observed(influence)[0]), 100)
    )
    return expected / observed / factor, expected / observed * factor


def one_sided_tests(outcomes: Outcomes) -> tuple[float, float] | tuple[None, None]:
    """The binomial and Jeffreys p-values of the events, at the mean probability."""
    if not outcomes.is_plain:
        return None, None
    rate = min(float(outcomes.expected.sum()) / outcomes.total, 1)
    events = np.rint(outcomes.positives.sum() / outcomes.total * outcomes.n)
    others = outcomes.n - events
    return float(at_least(events, others, rate)), float(betainc(events + 0.5, others + 0.5, rate))
