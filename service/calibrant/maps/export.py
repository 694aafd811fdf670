"""The export: a fitted calibrator as one self-contained JSON document."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Literal, Self, TypeVar

from pydantic import Field, ValidationError, model_validator
from pydantic.json_schema import SkipJsonSchema

from calibrant.errors import InvalidInputError, listed, quote
from calibrant.maps import StoredMap
from calibrant.maps.base import Map
from calibrant.maps.correction import Correction
from calibrant.maps.features import FeatureMap
from calibrant.maps.gaps import NO_GAPS, Gaps
from calibrant.maps.reference import ALL, Reference
from calibrant.maps.segments import SegmentMap
from calibrant.numerics.arrays import Floats
from calibrant.rows.identity import Vocabulary
from calibrant.rows.scored import Scored
from calibrant.rows.segments import FLAT, Segments
from calibrant.rows.space import Space
from calibrant.schemas.base import Columns, ModelId, Name, Notice, VersionNumber, explain
from calibrant.schemas.diagrams import Diagrams
from calibrant.schemas.models import Fit, SegmentEffect

FORMAT_VERSION = 4
AnyRows = TypeVar("AnyRows", bound=Scored)

_IDENTITY = {"created_at", "data_sha256", "classifier", "score_range"}
_IDENTITY |= {"map", "feature_map", "segment_map", "correction"}
_BIASED_FIT = Notice(
    code="biased_fit_on_counts",
    detail="This version was fitted on counts by a release that weighted them wrongly, so its "
    "probabilities and its evaluation may be far off. Fit it again on the same rows.",
)


class Export(Fit):
    """A version with all that is needed to serve and monitor it."""

    format_version: Literal[1, 2, 3, 4]
    model_id: ModelId | None = None
    version: VersionNumber | None = None
    map: StoredMap
    feature_map: FeatureMap | None = Field(None, exclude_if=lambda value: value is None)
    feature_edges: dict[Name, list[float]] = Field(default_factory=dict, exclude_if=lambda v: not v)
    """Where each feature is cut into the ranges that reports and alarms see."""
    segment_map: SegmentMap | None = None
    correction: Correction | None = None
    """Set where `auto_refit` has tracked the stream. It comes after the maps."""
    drift_reference: Reference
    columns: SkipJsonSchema[Columns] = Field(None, exclude=True)
    """For the version that a fit becomes. They describe its file, and are not exported."""
    diagrams: SkipJsonSchema[Diagrams | None] = Field(None, exclude=True)
    """Of the held-out rows, for the version's page."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        k = len(self.classes)
        if self.segment_map and not self.segment_map.accepts(self.space.task, self.segment_columns):
            raise ValueError("its segment_map must be for its classes and segment_columns")
        task = self.space.task
        if self.correction and not self.correction.accepts(task, self.segment_columns):
            raise ValueError("its correction must be for its classes and segment_columns")
        fits = self.map.accepts(k) and self.drift_reference.accepts(task.cell_task.n_classes)
        if not fits or (self.map.kind == "per_label") != self.multilabel:
            raise ValueError(f"its map and drift_reference must be for its {k} classes")
        used = {*self.feature_edges, *(self.feature_map.terms if self.feature_map else ())}
        if not used <= set(self.feature_columns) or (used and not task.binary):
            raise ValueError("its feature_map must be for two classes, and its feature_columns")
        if not self.map.takes(self.space.score_type):
            raise ValueError(f"its map must be for {self.score_type} scores")
        return self

    @model_validator(mode="after")
    def _warn_of_a_biased_fit(self) -> Self:
        """Add a warning to a format 3 export whose fit weighted its counts unevenly.

        Such a fit gave a counted prediction from one to five times its weight.
        """
        reference = self.drift_reference
        is_uneven = 1 + 1e-6 < reference.sizes[ALL] / self.n < 5 - 1e-6 and not self.multilabel
        if is_uneven and reference.class_shares and _BIASED_FIT not in self.warnings:
            self.warnings.append(_BIASED_FIT)
        return self

    @cached_property
    def space(self) -> Space:
        return Space.of(self)

    @cached_property
    def served_effects(self) -> list[SegmentEffect]:
        """The fit's `segment_effects`, with tracking's correction added."""
        effects = self.segment_effects
        return self.correction.corrected_effects(effects) if self.correction else effects

    def apply(self, rows: Scored) -> Floats:
        """Calibrated probabilities. Everything that applies a version does so through here."""
        if self.segment_columns and rows.segments:
            rows = replace(rows, segments=self.renamed_segments(rows))
        fitted = apply_maps(self.map, self.feature_map, self.segment_map, rows)
        if self.correction is None:
            return fitted
        return self.correction.apply(fitted, rows.segments, self.space.task)

    def apply_overall(self, scores: Floats) -> Floats:
        """Calibrate scores without the effects of features and segments."""
        return self.apply(Scored(self.space, scores))

    @cached_property
    def fitted_columns(self) -> list[str]:
        """The segment columns that the fit used, without those that tracking added."""
        added = self.correction.added_columns if self.correction else []
        return [name for name in self.segment_columns if name not in added]

    def column_names(self, rows: Scored) -> dict[str, str]:
        """Map the rows' segment columns to this version's names for them."""
        given = [] if rows.segments is None else list(rows.segments.columns)
        return self.names_for(given, *rows.source.columns.get("segments", [])[:1])

    def names_for(self, given: list[str], in_file: str = FLAT) -> dict[str, str]:
        """Map each ``given`` segment column that this version knows to its name here.

        A flat column is the version's only one, or the one that has its name ``in_file``.
        """
        vocabulary = self._column_vocabulary
        main = self.fitted_columns or self.segment_columns
        names = {name: vocabulary.spelled(name) for name in given}
        if FLAT in given and names[FLAT] is None:
            names[FLAT] = main[0] if len(main) == 1 else vocabulary.spelled(in_file)
        elif main == [FLAT] and len(given) == 1:  # format 2 renamed a file's column so
            names[given[0]] = names[given[0]] or FLAT
        return {name: spelled for name, spelled in names.items() if spelled}

    @cached_property
    def _column_vocabulary(self) -> Vocabulary:
        return Vocabulary(self.segment_columns)

    def renamed_segments(self, rows: Scored) -> Segments | None:
        """Return the rows' segments under this version's column names."""
        return rows.segments and rows.segments.renamed(self.column_names(rows))

    def missing_segments(self, rows: Scored) -> list[str]:
        """List the version's segment columns that the rows lack, or refuse a misnamed one."""
        if not self.segment_columns or rows.segments is None:
            return self.segment_columns
        names = self.column_names(rows)
        missing = [name for name in self.segment_columns if name not in names.values()]
        needs_them = set(missing) & set(self.fitted_columns)
        if needs_them and (
            unknown := [name for name in rows.segments.columns if name not in names]
        ):
            raise InvalidInputError(
                f"The version knows no segment column {quote(unknown[0])}, and needs "
                f"{listed(map(quote, missing))}. Is one misspelled?",
                "unknown_segment_column",
            )
        return missing

    def missing_features(self, rows: Scored) -> list[str]:
        """List the version's features that the rows lack, or refuse a misnamed one."""
        given = rows.features
        if not self.feature_columns or given is None:
            return self.feature_columns
        missing = [name for name in self.feature_columns if given.get(name) is None]
        known = Vocabulary(self.feature_columns)
        if missing and (unknown := [name for name in given.columns if not known.spelled(name)]):
            raise InvalidInputError(
                f"The version knows no feature {quote(unknown[0])}, and needs "
                f"{listed(map(quote, missing))}. Is one misspelled?",
                "unknown_feature_column",
            )
        return missing

    def gaps_in(self, rows: Scored) -> Gaps:
        """Find the columns that the rows lack, and segment values that the fit never saw."""
        if not (self.segment_columns or self.feature_columns):
            return NO_GAPS
        return Gaps(
            self.missing_segments(rows), self.unseen_segments(rows), self.missing_features(rows)
        )

    def absent_columns(self, rows: Scored) -> Gaps:
        """Find the columns that observations lack. They may bring others, so none is refused."""
        given = self.column_names(rows).values() if self.segment_columns else ()
        features = rows.features
        return Gaps(
            [name for name in self.segment_columns if name not in given],
            {},
            [name for name in self.feature_columns if not features or features.get(name) is None],
        )

    def unseen_segments(self, rows: Scored) -> dict[str, int]:
        """Count, by column, the rows whose segment value the fit never saw."""
        segments = self.segment_map and self.renamed_segments(rows)
        return self.segment_map.unseen(segments) if self.segment_map and segments else {}

    def with_fitted_spellings(self, rows: AnyRows) -> AnyRows:
        """Give each segment value one spelling: this version's, where it knows the value."""
        if rows.segments is None:
            return rows
        vocabularies = self.segment_map.vocabularies if self.segment_map else {}
        known = {
            n: vocabularies[fitted_name]
            for n, fitted_name in self.column_names(rows).items()
            if fitted_name in vocabularies
        }
        return replace(rows, segments=rows.segments.unified(known))

    def to_json(self) -> str:
        """Serialize in format 3 if that can hold it, so the last release's clients read it."""
        needs_4 = self.feature_columns or self.horizon or self.space.as_logs
        return self.model_copy(update={"format_version": 4 if needs_4 else 3}).model_dump_json()

    def is_same_fit(self, other: Self) -> bool:
        """Whether both are exports of one fit, whatever model, version or format they came from."""
        return self.model_dump_json(include=_IDENTITY) == other.model_dump_json(include=_IDENTITY)


def apply_maps(
    overall: Map, by_feature: FeatureMap | None, by_segment: SegmentMap | None, rows: Scored
) -> Floats:
    probabilities = overall.apply(rows.scores)
    if by_feature and rows.features:
        probabilities = by_feature.apply(probabilities, rows.features)
    if by_segment is None or rows.segments is None:
        return probabilities
    return by_segment.apply(probabilities, rows.segments, rows.task)


def read_export(document: object) -> Export:
    """Check a parsed export. Each format only adds optional fields, so one model reads them all."""
    if not isinstance(document, Mapping) or "format_version" not in document:
        raise InvalidInputError("format_version is missing, so this is not a Calibrant export.")
    if type(number := document["format_version"]) is int and number > FORMAT_VERSION:
        raise InvalidInputError(
            f"format_version is {quote(number)}, but this release reads formats up to "
            f"{FORMAT_VERSION}. A newer export needs a newer Calibrant: upgrade it.",
            "unknown_format",
        )
    try:
        return Export.model_validate(document, extra="forbid")
    except ValidationError as error:
        raise explain(error, list(Export.model_fields)) from None
