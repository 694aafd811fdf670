"""Calibrant inside scikit-learn."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, TransformerMixin, clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_predict
from sklearn.utils import get_tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

from calibrant import library
from calibrant.errors import InvalidInputError, quote
from calibrant.numerics.arrays import Floats
from calibrant.schemas.base import ScoreType

__all__ = ["CalibratedClassifier", "CalibratorTransformer"]


class CalibratedClassifier(ClassifierMixin, MetaEstimatorMixin, BaseEstimator):  # type: ignore[misc]
    """A classifier whose ``predict_proba`` is calibrated by any Calibrant method.

    A fitted ``estimator`` is left as it is, and ``fit`` must be given rows that it never saw.
    ``clone`` forgets a fit, so inside a search or cross-validation wrap it in ``FrozenEstimator``.
    An unfitted one is trained on all rows, and calibrated on its ``cv`` out-of-fold scores.

    After ``fit``, ``calibrator_`` holds the calibrator with its evaluation and warnings.
    """

    def __init__(
        self,
        estimator: Any,
        *,
        method: str = "auto",
        base_rate: float | list[float] | None = None,
        cv: Any = 5,
    ) -> None:
        self.estimator = estimator
        self.method = method
        self.base_rate = base_rate
        self.cv = cv

    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """``sample_weight`` weighs the calibration, and the training where there is any."""
        y = column_or_1d(y, warn=True)
        try:
            check_is_fitted(self.estimator)
        except NotFittedError:
            weights = {} if sample_weight is None else {"sample_weight": sample_weight}
            self.estimator_ = clone(self.estimator).fit(X, y, **weights)
            scores = cross_val_predict(
                self.estimator, X, y, cv=self.cv, method=self._response, params=weights
            )
        else:
            check_classification_targets(y)
            self.estimator_ = self.estimator
            scores = getattr(self.estimator_, self._response)(X)

        self.classes_ = np.asarray(self.estimator_.classes_)
        matches = np.asarray(y)[:, None] == self.classes_
        if not (known := matches.any(axis=1)).all():
            row = int(known.argmin())
            raise InvalidInputError(
                f"y[{row}] is {quote(np.asarray(y)[row])}, which is not among the "
                "estimator's classes."
            )
        score_type: ScoreType = "probability" if self._response == "predict_proba" else "logit"
        self.calibrator_ = library.fit(
            scores,
            matches.argmax(axis=1),
            method=self.method,
            score_type=score_type,
            weights=sample_weight,
            base_rate=self.base_rate,
        )
        for name in ("n_features_in_", "feature_names_in_"):
            if hasattr(self.estimator_, name):
                setattr(self, name, getattr(self.estimator_, name))
        return self

    def predict_proba(self, X: Any) -> Floats:
        check_is_fitted(self)
        probabilities = self.calibrator_.apply(getattr(self.estimator_, self._response)(X))
        if probabilities.ndim == 1:  # from margins
            return np.column_stack([1 - probabilities, probabilities])
        return probabilities

    def predict(self, X: Any) -> NDArray[Any]:
        likeliest = self.predict_proba(X).argmax(axis=1)
        labels: NDArray[Any] = self.classes_[likeliest]
        return labels

    @property
    def _response(self) -> str:
        # Margins come first, as in scikit-learn: they keep what probabilities round to 0 or 1.
        has_margins = hasattr(self.estimator_, "decision_function")
        return "decision_function" if has_margins else "predict_proba"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags = get_tags(self.estimator).input_tags
        return tags


class CalibratorTransformer(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """An export as a transformer from scores to probabilities, in the shape of the scores.

    It holds the export as plain data, so its pickle opens in every later release.
    """

    def __init__(self, export: Mapping[str, Any]) -> None:
        self.export = export

    def fit(self, X: Any = None, y: Any = None) -> Self:
        """It is fitted already."""
        return self

    def transform(self, X: ArrayLike) -> Floats:
        if getattr(self, "_loaded_from", None) is not self.export:
            self._calibrator, self._loaded_from = library.load(self.export), self.export
        if np.ndim(X) == 2 and np.shape(X)[1] == 1:  # how a pipeline passes one feature
            return self._calibrator.apply(np.asarray(X)[:, 0])[:, None]
        return self._calibrator.apply(X)

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __getstate__(self) -> dict[str, Any]:
        return {"export": self.export}
