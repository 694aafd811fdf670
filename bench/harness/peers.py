"""scikit-learn's calibrators, on scores that are given and not computed."""

from typing import Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator

from harness.data import Array


class _Given(ClassifierMixin, BaseEstimator):
    def fit(self, scores: Array, _labels: Array) -> Self:
        self.classes_ = np.arange(2 if scores.ndim == 1 else scores.shape[1])
        return self

    def predict(self, scores: Array) -> Array:
        raise NotImplementedError("scikit-learn only checks that this exists")


class GivenProbabilities(_Given):
    def predict_proba(self, scores: Array) -> Array:
        return np.column_stack([1 - scores, scores]) if scores.ndim == 1 else scores


class _GivenLogits(_Given):
    def decision_function(self, scores: Array) -> Array:
        return scores


class ScikitLearn:
    """``CalibratedClassifierCV`` on a frozen estimator."""

    def __init__(
        self,
        method: str,
        scores: Array,
        labels: Array,
        score_type: str = "probability",
        weights: Array | None = None,
        cv: object = None,
    ) -> None:
        given = (GivenProbabilities if score_type == "probability" else _GivenLogits)()
        frozen = FrozenEstimator(given.fit(scores, labels))
        self._model = CalibratedClassifierCV(frozen, method=method, cv=cv)
        self._model.fit(scores, labels, sample_weight=weights)

    def apply(self, scores: Array) -> Array:
        probabilities = self._model.predict_proba(scores)
        return probabilities[:, 1] if scores.ndim == 1 else probabilities
