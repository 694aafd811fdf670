"""A fitted calibrator, as Python callers hold it."""

import json
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any, overload

from numpy.typing import ArrayLike

from calibrant.errors import UnreadableError, needing_the_whole_product
from calibrant.maps.export import Export, read_export
from calibrant.numerics.arrays import Floats
from calibrant.rows.checking import read_rows
from calibrant.rows.checks.features import FeaturesLike
from calibrant.rows.checks.segments import SegmentsLike
from calibrant.rows.space import ScoreType
from calibrant.schemas.base import Notice
from calibrant.schemas.models import Candidate, SegmentEffect
from calibrant.schemas.reports import Evaluation


class Calibrator:
    """Comes from ``calibrant.fit`` or ``calibrant.load``. It never changes."""

    def __init__(self, export: Export) -> None:
        self._export = export
        self._warned: set[tuple[object, ...]] = set()

    def apply(
        self,
        scores: ArrayLike,
        *,
        segments: SegmentsLike | None = None,
        features: FeaturesLike | None = None,
    ) -> Floats:
        """Calibrated probabilities, in the shape of ``scores``.

        Args:
            scores: The positive class's score for each prediction, or a row with one score for each
                class.
            segments: A segment for each row, or named columns of them.
            features: Named columns of numbers that may move a binary probability.

        Returns:
            One probability for each score.

        >>> calibrator.apply([0.9])
        array([0.75])
        """
        given = {"scores": scores, "segments": segments, "features": features}
        rows = read_rows(given, self._export.space, "scores")
        self._export.gaps_in(rows).warn(self._warned)
        return rows.source.shaped(self._export.apply(rows))

    def export(self) -> dict[str, Any]:
        """The JSON document that ``calibrant.load`` and the import route read.

        Returns:
            Plain numbers and text, which every later release reads.

        >>> calibrator.export()["method"]
        'isotonic'
        """
        return dict(json.loads(self._export.to_json()))

    def save(self, path: str | PathLike[str]) -> None:
        """Write the export to a file.

        Args:
            path: The file to write.

        >>> calibrator.save("churn.json")
        >>> calibrant.load("churn.json").method
        'isotonic'
        """
        Path(path).write_bytes(self._export.to_json().encode())

    @overload
    def to_sql(self, score_column: str = "score", *, dialect: str) -> str: ...

    @overload
    def to_sql(self, score_column: list[str] | tuple[str, ...], *, dialect: str) -> list[str]: ...

    def to_sql(
        self, score_column: str | list[str] | tuple[str, ...] = "score", *, dialect: str
    ) -> str | list[str]:
        """A SQL expression or, given a column for each class, one for each.

        Args:
            score_column: The score's column, or a list with one for each class.
            dialect: The engine, such as ``postgres``, ``duckdb`` or ``spark``.

        Returns:
            One expression or, for a list of columns, one for each.

        >>> query = f"SELECT {calibrator.to_sql('p', dialect='duckdb')} FROM predictions"
        """
        with needing_the_whole_product("to_sql"):
            from calibrant.formats.portable.sql import expressions

        if isinstance(score_column, str):
            return expressions(self._export, [score_column], dialect)[0]
        return expressions(self._export, list(score_column), dialect)

    def to_onnx(self) -> bytes:
        """A serialized ONNX model. It needs the ``onnx`` extra.

        Returns:
            The model, with the input ``scores`` and the output ``probabilities``.

        >>> model = calibrator.to_onnx()
        """
        with needing_the_whole_product("to_onnx"):
            from calibrant.formats.portable.onnx import model_bytes

        return model_bytes(self._export)

    @property
    def method(self) -> str:
        return self._export.method

    @property
    def score_type(self) -> ScoreType:
        return self._export.score_type

    @property
    def classes(self) -> list[int | str]:
        return list(self._export.classes)

    @property
    def classifier(self) -> str | None:
        return self._export.classifier

    @property
    def multilabel(self) -> bool:
        return self._export.multilabel

    @property
    def segment_columns(self) -> list[str]:
        return list(self._export.segment_columns)

    @property
    def feature_columns(self) -> list[str]:
        return list(self._export.feature_columns)

    @property
    def segment_effects(self) -> list[SegmentEffect]:
        return self._export.served_effects

    @property
    def n(self) -> int:
        return self._export.n

    @property
    def skipped(self) -> int:
        """How many rows ``skip_missing`` left out."""
        return self._export.skipped

    @property
    def evaluation(self) -> Evaluation | None:
        """Held-out figures and the verdict; None where there were too few rows."""
        return self._export.evaluation

    @property
    def candidates(self) -> list[Candidate] | None:
        """The methods that ``auto`` weighed."""
        return self._export.candidates

    @property
    def warnings(self) -> list[Notice]:
        return self._export.warnings

    def __reduce__(self) -> tuple[object, ...]:
        # As its export, so that a pickle depends on no class that a release may change.
        return load, (self.export(),)

    def __repr__(self) -> str:
        return f"<Calibrator {self.method}: {len(self.classes)} classes, fitted on {self.n:,} rows>"


def load(source: str | PathLike[str] | Mapping[str, Any]) -> Calibrator:
    """Open an export, from its file or from its parsed JSON.

    Args:
        source: The path of an export, or its parsed JSON.

    Returns:
        A calibrator that gives the probabilities that the exported version gave.

    >>> export = calibrant.fit([0.9] * 40, [1, 1, 1, 0] * 10, method="isotonic").export()
    >>> load(export).apply([0.9])
    array([0.75])
    """
    try:
        document = source if isinstance(source, Mapping) else json.loads(Path(source).read_bytes())
    except (ValueError, RecursionError) as error:
        raise UnreadableError(f"The export is not JSON: {error}.") from None
    return Calibrator(read_export(document))
