"""A fitted calibrator, as Python callers hold it."""

import json
from os import PathLike
from pathlib import Path
from typing import Any, overload

from numpy.typing import ArrayLike

import calibrant
from calibrant.maps.export import Export
from calibrant.numerics.arrays import Floats
from calibrant.rows import read_batch
from calibrant.rows.reading.segments import SegmentsLike
from calibrant.schemas.base import Notice, ScoreType
from calibrant.schemas.models import Candidate, SegmentEffect
from calibrant.schemas.reports import Evaluation


class Calibrator:
    """Comes from ``calibrant.fit`` or ``calibrant.load``. It never changes."""

    def __init__(self, export: Export) -> None:
        self._export = export

    def apply(self, scores: ArrayLike, *, segments: SegmentsLike | None = None) -> Floats:
        """Calibrated probabilities, in the shape of ``scores``."""
        batch = read_batch({"scores": scores, "segments": segments}, self._export.space, "scores")
        self._export.match_segments(batch)
        return batch.shaped(self._export.apply(batch))

    def export(self) -> dict[str, Any]:
        """The JSON document that ``calibrant.load`` and the import route read."""
        return dict(json.loads(self._export.to_json()))

    def save(self, path: str | PathLike[str]) -> None:
        Path(path).write_bytes(self._export.to_json().encode())

    @overload
    def to_sql(self, score_column: str = "score", *, dialect: str) -> str: ...

    @overload
    def to_sql(self, score_column: list[str] | tuple[str, ...], *, dialect: str) -> list[str]: ...

    def to_sql(
        self, score_column: str | list[str] | tuple[str, ...] = "score", *, dialect: str
    ) -> str | list[str]:
        """A SQL expression or, given a column for each class, one for each."""
        from calibrant.formats.portable.sql import expressions

        if isinstance(score_column, str):
            return expressions(self._export, [score_column], dialect)[0]
        return expressions(self._export, list(score_column), dialect)

    def to_onnx(self) -> bytes:
        """A serialized ONNX model. It needs the ``onnx`` extra."""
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
    def segment_effects(self) -> list[SegmentEffect]:
        return self._export.segment_effects

    @property
    def n(self) -> int:
        return self._export.n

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
        return calibrant.load, (self.export(),)

    def __repr__(self) -> str:
        return f"<Calibrator {self.method}: {len(self.classes)} classes, fitted on {self.n:,} rows>"
