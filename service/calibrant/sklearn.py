"""Calibrant inside scikit-learn."""

import warnings
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn import get_config
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, TransformerMixin, clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import StratifiedGroupKFold, check_cv
from sklearn.utils import _safe_indexing, get_tags, indexable
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing
from sklearn.utils.metaestimators import _safe_split
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    _check_method_params,
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    has_fit_parameter,
)

from calibrant import functions
from calibrant.errors import InvalidInputError, quote
from calibrant.maps.export import read_export
from calibrant.numerics.arrays import Floats
from calibrant.rows.checking import read_rows
from calibrant.rows.checks.columns import frame_columns
from calibrant.rows.checks.weights import read_weights

__all__ = ["CalibratedClassifier", "CalibratorTransformer"]
_UNSEEN_MARGIN = 5


class CalibratedClassifier(ClassifierMixin, MetaEstimatorMixin, BaseEstimator):  # type: ignore[misc]
    """A classifier whose ``predict_proba`` is calibrated by any Calibrant method.

    A fitted ``estimator`` is left as it is, and ``fit`` must be given rows that it never saw.
    ``clone`` forgets a fit, so inside a search or cross-validation wrap it in ``FrozenEstimator``.
    An unfitted one is trained on all rows, and calibrated on its ``cv`` out-of-fold scores.

    ``segments`` names the columns of X, or their positions, that are also segments, and
    ``features`` those that are also numbers by which a binary probability may move.
    After ``fit``, ``calibrator_`` holds the calibrator with its evaluation and warnings.
    """

    __metadata_request__fit: ClassVar[dict[str, bool]] = {"sample_weight": True, "groups": True}

    def __init__(
        self,
        estimator: Any,
        *,
        method: str = "auto",
        base_rate: float | list[float] | None = None,
        cv: Any = 5,
        segments: Sequence[str | int] | None = None,
        features: Sequence[str | int] | None = None,
    ) -> None:
        self.estimator = estimator
        self.method = method
        self.base_rate = base_rate
        self.cv = cv
        self.segments = segments
        self.features = features

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
        **fit_params: Any,
    ) -> Self:
        """``sample_weight`` weighs the calibration, and the training if the estimator takes it.

        ``groups`` stay whole in every fold. ``fit_params`` go to the estimator's ``fit``.
        """
        y = column_or_1d(y, warn=True)
        try:
            check_is_fitted(self.estimator)
        except NotFittedError:
            for_fit, for_split = self._routed(sample_weight, groups, fit_params)
            self._adopt(clone(self.estimator).fit(X, y, **for_fit), X)
            scores, rows = self._out_of_fold(X, y, self._splitter(y, groups), for_split, for_fit)
        else:
            check_classification_targets(y)
            self._adopt(self.estimator, X)
            scores = self._scores(self.estimator_, X)
            rows = np.arange(len(np.asarray(y)))

        matches = np.asarray(y)[:, None] == self.classes_
        if not (known := matches.any(axis=1)).all():
            row = int(known.argmin())
            raise InvalidInputError(
                f"y[{row}] is {quote(np.asarray(y)[row])}, which is not among the "
                "estimator's classes."
            )
        if sample_weight is not None:
            sample_weight = read_weights("sample_weight", sample_weight)
            check_consistent_length(y, sample_weight)
        self.calibrator_ = functions.fit(
            scores,
            matches.argmax(axis=1)[rows],
            method=self.method,
            score_type="probability" if self._response == "predict_proba" else "logit",
            weights=None if sample_weight is None else sample_weight[rows],
            base_rate=self.base_rate,
            segments=self._columns("segments", X, rows),
            features=self._columns("features", X, rows),
            groups=None if groups is None else np.unique(groups, return_inverse=True)[1][rows],
        )
        for name in ("n_features_in_", "feature_names_in_"):
            if hasattr(self.estimator_, name):
                setattr(self, name, getattr(self.estimator_, name))
        return self

    def predict_proba(self, X: Any) -> Floats:
        check_is_fitted(self)
        probabilities = self.calibrator_.apply(
            self._scores(self.estimator_, X),
            segments=self._columns("segments", X),
            features=self._columns("features", X),
        )
        if probabilities.ndim == 1:
            return np.column_stack([1 - probabilities, probabilities])
        return probabilities

    def predict(self, X: Any) -> NDArray[Any]:
        likeliest = self.predict_proba(X).argmax(axis=1)
        labels: NDArray[Any] = self.classes_[likeliest]
        return labels

    def get_metadata_routing(self) -> Any:
        calls = MetadataRouter(owner=self).add_self_request(self)
        calls.add(
            estimator=self.estimator, method_mapping=MethodMapping().add(caller="fit", callee="fit")
        )
        return calls.add(
            splitter=self.cv, method_mapping=MethodMapping().add(caller="fit", callee="split")
        )

    def _routed(
        self, sample_weight: ArrayLike | None, groups: ArrayLike | None, fit_params: dict[str, Any]
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """The parameters of the estimator's ``fit``, and of the splitter's ``split``."""
        metadata = {"sample_weight": sample_weight, "groups": groups}
        if get_config()["enable_metadata_routing"]:
            given = {name: value for name, value in metadata.items() if value is not None}
            routed = process_routing(self, "fit", **given, **fit_params)
            return routed.estimator.fit, {"groups": groups} | routed.splitter.split
        if sample_weight is not None and has_fit_parameter(self.estimator, "sample_weight"):
            fit_params = fit_params | {"sample_weight": sample_weight}
        elif sample_weight is not None:
            message = "The estimator takes no sample_weight, so only the calibration does."
            warnings.warn(message, stacklevel=3)
        return fit_params, {"groups": groups}

    def _splitter(self, y: Any, groups: ArrayLike | None) -> Any:
        if groups is not None and isinstance(self.cv, Integral | None):
            return StratifiedGroupKFold(check_cv(self.cv).get_n_splits())
        return check_cv(self.cv, y, classifier=True)

    def _columns(self, role: str, X: Any, rows: Any = slice(None)) -> dict[str, Any] | None:
        """A position means the column that stood there in ``fit``, wherever a frame has it now."""
        chosen = getattr(self, role, None) or ()  # an older pickle lacks it
        given = frame_columns(X) or []
        columns = {}
        fitted = list(getattr(self.estimator_, "feature_names_in_", ()))
        for key in chosen:
            name = fitted[key] if fitted and not isinstance(key, str) else key
            place = given.index(name) if fitted and name in given else key
            columns[str(key)] = np.asarray(_safe_indexing(X, place, axis=1))
        return {name: column[rows] for name, column in columns.items()} or None

    def _adopt(self, estimator: Any, X: Any) -> None:
        self.estimator_ = estimator
        self.classes_ = np.asarray(estimator.classes_)
        self.pairwise_margins_ = False
        k = len(self.classes_)
        if k > 2 and self._response == "decision_function":
            # Three classes have three pairs, so only the predictions show what the columns are.
            margins = estimator.decision_function(X)
            predicted = estimator.predict(X)
            readings = {False: margins} if margins.shape[1] == k else {}
            if margins.shape[1] == k * (k - 1) // 2:
                readings[True] = _votes(margins, k)
            if not readings:
                raise InvalidInputError(
                    f"decision_function gives {margins.shape[1]} columns for {k} classes."
                )
            agreement = {
                way: (self.classes_[r.argmax(axis=1)] == predicted).sum()
                for way, r in readings.items()
            }
            self.pairwise_margins_ = max(agreement, key=agreement.__getitem__)

    def _scores(self, estimator: Any, X: Any) -> Floats:
        """One column for each of ``classes_``, though the estimator may have seen only some."""
        scores: Floats = np.asarray(getattr(estimator, self._response)(X))
        seen = np.isin(self.classes_, estimator.classes_)
        if getattr(self, "pairwise_margins_", False) and seen.sum() > 2:
            scores = _votes(scores, seen.sum())
        if seen.all():
            return scores
        scores = scores if scores.ndim == 2 else np.column_stack([-scores, scores]) / 2
        whole = np.zeros((len(scores), len(seen)))
        if self._response == "decision_function":
            whole += scores.min(axis=1, keepdims=True) - _UNSEEN_MARGIN
        whole[:, seen] = scores
        return whole

    def _out_of_fold(
        self, X: Any, y: Any, splitter: Any, for_split: dict[str, Any], for_fit: dict[str, Any]
    ) -> tuple[Floats, NDArray[Any]]:
        """The scores, and their rows. A splitter may leave rows out, or test them twice."""
        (X,) = indexable(X)
        splits = list(splitter.split(X, y, **for_split))
        scores = []
        for train, test in splits:
            # These cut precomputed kernels, and parameters that have one value a row.
            X_train, y_train = _safe_split(self.estimator, X, y, train)
            params = _check_method_params(X, for_fit, indices=train)
            fitted = clone(self.estimator).fit(X_train, y_train, **params)
            scores.append(self._scores(fitted, _safe_split(self.estimator, X, y, test, train)[0]))
        rows = np.concatenate([test for _, test in splits])
        # A row whose class its fold never saw says nothing about the final estimator.
        fair = np.concatenate([np.isin(y[test], y[train]) for train, test in splits])
        return np.concatenate(scores)[fair], rows[fair]

    @property
    def _response(self) -> str:
        # Margins come first, as in scikit-learn: they keep what probabilities round to 0 or 1.
        has_margins = hasattr(self.estimator_, "decision_function")
        return "decision_function" if has_margins else "predict_proba"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags = get_tags(self.estimator).input_tags
        return tags


def _votes(margins: Floats, k: int) -> Floats:
    """One-vs-one margins as one score for each class: its wins, with its margins to break ties."""
    signs = np.subtract(*(np.eye(k)[classes] for classes in np.triu_indices(k, 1)))
    totals = margins @ signs
    scores: Floats = np.where(margins < 0, -0.5, 0.5) @ signs + totals / (3 * (np.abs(totals) + 1))
    return scores


class CalibratorTransformer(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """An export as a transformer from scores to probabilities, in the shape of the scores.

    It holds the export as plain data, so its pickle opens in every later release.
    """

    def __init__(self, export: Mapping[str, Any]) -> None:
        self.export = export

    def fit(self, X: Any = None, y: Any = None) -> Self:
        """It is fitted already."""
        return self

    def transform(self, X: Any) -> Floats:
        """A data frame may hold the version's segments and features beside the scores."""
        if getattr(self, "_loaded_from", None) is not self.export:
            self._export = read_export(self.export)
            self._loaded_from = self.export
        columns = frame_columns(X) or []
        names = [name for name in self._export.segment_columns if name in columns]
        numbers = [name for name in self._export.feature_columns if name in columns]
        others = [name for name in columns if name not in names + numbers]
        scores = X if others == columns else X.select(others) if hasattr(X, "select") else X[others]
        rows = {"scores": scores, "segments": {name: X[name] for name in names} or None}
        rows["features"] = {name: X[name] for name in numbers} or None
        batch = read_rows(rows, self._export.space, "scores")
        probabilities = batch.source.shaped(self._export.apply(batch), by_class=True)
        self._width = probabilities.shape[1] if probabilities.ndim == 2 else 1
        return probabilities

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[Any]:
        classes = self.export["classes"]
        width = (
            getattr(self, "_width", 1)
            if input_features is None
            else len(
                set(input_features)
                - set(self.export.get("segment_columns", ()))
                - set(self.export.get("feature_columns", ()))
            )
        )
        flat = len(classes) == 2 and width == 1
        return np.array(["probability"] if flat else [f"probability_{c}" for c in classes], object)

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if k in ("export", "_sklearn_output_config")}
