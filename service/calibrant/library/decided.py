"""The cells that one cutoff is for, and how it carries over to their scores."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from calibrant import limits
from calibrant.maps.base import Map
from calibrant.maps.export import Export
from calibrant.numerics.arrays import Floats, Integers
from calibrant.rows.cells import Cells
from calibrant.rows.checks.scores import ABSENT
from calibrant.stats.decisions.cutoffs import first_reaching


@dataclass(frozen=True)
class CutoffRows:
    cells: Cells
    export: Export | None
    served: Floats | None
    """The export's probabilities for the cells."""
    sign: int
    """-1 where raw scores fall as the probability rises."""
    fitted_on: bool
    """Whether the export saw these rows."""
    only_class: int | None = None
    """The class or label that the cells are narrowed to."""

    def take(self, rows: Integers, only_class: int | None = None) -> Self:
        served = None if self.served is None else self.served[rows]
        return replace(self, cells=self.cells[rows], served=served, only_class=only_class)

    @cached_property
    def values(self) -> Floats:
        """What a threshold applies to: probabilities or, without any, the scores made to rise."""
        return self.claimed(self.cells.scores) if self.served is None else self.served

    @property
    def has_probabilities(self) -> bool:
        return self.export is not None or self.cells.score_type != "raw"

    @cached_property
    def has_one_cutoff(self) -> bool:
        """Whether a cutoff on the probabilities is equivalent to one cutoff on the scores."""
        cells = self.cells
        export = self.export
        if not cells.task.binary or (cells.outputs and self.only_class is None):
            return False
        if export is None:
            return True
        if export.feature_map:
            return False
        segments = export.renamed_segments(cells) if export.segment_columns else None
        segments = segments and segments.only(export.segment_columns)
        columns = segments.columns.values() if segments else ()
        one_map = all(np.ptp(column.codes) == 0 for column in columns)
        return (
            export.method != "histogram"
            and one_map
            and (bool(columns) or not export.segment_columns)
        )

    def claimed(self, scores: Floats) -> Floats:
        """Convert scores to uncalibrated probabilities, or orient raw scores to rise."""
        if self.cells.score_type == "raw":
            return self.sign * scores
        return self.cells.task.claimed(scores, self.cells.score_type)

    def on_scores(self, threshold: float, fitted: Map | None = None) -> float | None:
        """The score at which the export, or the map ``fitted``, reaches this probability."""
        kind = self.cells.score_type
        sign = self.sign
        export = self.export
        if not (fitted or export) and kind != "logit":
            return sign * threshold
        if not self.has_one_cutoff:
            return None

        def rising(x: Floats) -> Floats:
            if fitted:
                return fitted.apply(sign * x)
            return self._probabilities(export, sign * x) if export else self.claimed(x)

        span = (0.0, 1.0) if kind == "probability" else (-limits.MAGNITUDE, limits.MAGNITUDE)
        cutoff = first_reaching(rising, threshold, *span)
        falls = rising(np.array(span[:1]))[0] > rising(np.array(span[1:]))[0]
        return None if cutoff is None or falls else sign * cutoff

    def as_sent(self, cutoff: float | None) -> float | None:
        """Convert a cutoff to a log-probability, if callers send their scores that way."""
        if cutoff is None or not self.cells.space.as_logs:
            return cutoff
        return first_reaching(np.exp, cutoff, ABSENT, 0)

    def _probabilities(self, export: Export, score: Floats) -> Floats:
        """Calibrate a trial score as if it were in the one segment that these rows are all in."""

        def apply(scores: Floats) -> Floats:
            return export.apply(replace(self.cells[:1], space=export.space, scores=scores))

        return export.space.task.answers_alone(apply, score, self.only_class or 0)
