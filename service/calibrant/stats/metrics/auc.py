"""The area under the ROC curve, with DeLong's interval."""

import numpy as np

from calibrant.numerics.arrays import Booleans, Floats, dot
from calibrant.numerics.links import expit, logit
from calibrant.rows.cells import Cells
from calibrant.schemas.base import Interval
from calibrant.stats.metrics.dependence import Dependence
from calibrant.stats.metrics.outcomes import Outcomes


class Ranking:
    """How often a positive outranks a negative. A tie counts half."""

    def __init__(self, outcomes: Outcomes) -> None:
        self._outcomes = outcomes
        self._positives = outcomes.by_tie(outcomes.positives)
        negatives = outcomes.by_tie(outcomes.masses - outcomes.positives)
        self._n_positive = float(self._positives.sum())
        self._n_negative = float(negatives.sum())
        self.auc: float | None = None
        if self._n_positive and self._n_negative:
            self._outranked = (np.cumsum(negatives) - negatives / 2) / self._n_negative
            self.auc = min(dot(self._positives, self._outranked) / self._n_positive, 1.0)

    def influence(self) -> Floats:
        """Return each row's influence on the AUC. The squares sum to its variance."""
        rows = self._outcomes
        auc = self.auc or 0.0
        outranking = 1 - (np.cumsum(self._positives) - self._positives / 2) / self._n_positive
        as_positive = rows.by_row((self._outranked - auc) / self._n_positive)
        as_negative = rows.by_row((outranking - auc) / self._n_negative)
        return rows.positives * as_positive + (rows.masses - rows.positives) * as_negative


def binary_auc(outcomes: Outcomes, *, interval: bool) -> tuple[float | None, Interval | None]:
    """The AUC, P(a positive outranks a negative), with the interval of DeLong et al. (1988)."""
    ranking = Ranking(outcomes)
    if ranking.auc is None or not interval:
        return ranking.auc, None
    dependence = Dependence.among(outcomes.groups, outcomes.independent_counts, outcomes.masses)
    return ranking.auc, _interval(ranking.auc, ranking.influence(), dependence)


def macro_auc(
    probabilities: Floats, cells: Cells, *, interval: bool
) -> tuple[float | None, Interval | None]:
    """The mean of one-vs-rest AUCs, over the classes that have labels."""
    labels = cells.labels
    weights = cells.masses
    aucs = []
    influence = np.zeros(len(cells))
    present = np.unique(labels)
    if not interval and len(present) > 1 and weights.min() == weights.max():
        return float(
            np.mean([_from_ranks(probabilities[:, k], labels == k) for k in present])
        ), None
    for k in present:
        order = np.argsort(probabilities[:, k])
        happened = (labels[order] == k).astype(np.float64)
        ranking = Ranking(Outcomes(probabilities[order, k], happened, weights[order]))
        if ranking.auc is None:
            return None, None
        aucs.append(ranking.auc)
        if interval:
            influence[order] += ranking.influence()
    auc = float(np.mean(aucs))
    return auc, _interval(auc, influence / len(aucs), Dependence.of(cells)) if interval else None


def _from_ranks(scores: Floats, positive: Booleans) -> float:
    """Compute the AUC of equally weighted rows from the positives' ranks.

    Sorting values takes a tenth of the time of sorting rows.
    """
    ordered = np.sort(scores)
    hits = np.sort(scores[positive])
    ranks = ordered.searchsorted(hits).sum() + ordered.searchsorted(hits, "right").sum()
    return float(ranks - len(hits) ** 2) / (2 * len(hits) * (len(scores) - len(hits)))


def _interval(auc: float, influence: Floats, dependence: Dependence) -> Interval | None:
    """Return the AUC's 95% interval, or None if there are too few groups to estimate it."""
    if not dependence.is_measurable:
        return None
    if not 1e-12 < auc < 1 - 1e-12:
        return auc, auc
    # On the logit scale it stays inside [0, 1], and keeps its coverage near 1.
    half_width = (
        dependence.interval_multiplier
        * np.sqrt(dependence.observed(influence)[0])
        / (auc * (1 - auc))
    )
    low, high = expit(logit(np.array([auc])) + np.array([-half_width, half_width])).tolist()
    return min(low, auc), max(high, auc)
