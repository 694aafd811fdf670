"""What runs inside a job process. It imports neither the web framework nor the store."""

from dataclasses import replace

from calibrant import clock
from calibrant.errors import ConflictError, InvalidInputError
from calibrant.formats.bodies import Upload
from calibrant.formats.payload import Payload
from calibrant.library.cutoffs import thresholds_of
from calibrant.library.fitting import fit_rows
from calibrant.library.reporting import report_rows, report_with_diagrams
from calibrant.maps.export import Export
from calibrant.rows.checking import read_observations
from calibrant.rows.container import Rows
from calibrant.rows.parts import Parts, in_parts
from calibrant.rows.space import Space
from calibrant.schemas.decisions import ThresholdOptions, Thresholds
from calibrant.schemas.diagrams import Diagrams
from calibrant.schemas.options import FitOptions, ObserveOptions, ReportOptions
from calibrant.schemas.reports import Report
from calibrant.stats.decisions.traffic import Recorded
from calibrant.text import snippets


def fit(
    upload: Upload[FitOptions], known: Space | None, mature_until: int | None
) -> tuple[Export, FitOptions]:
    """Fit a calibrator on an upload's rows, and return it with the upload's options.

    Rows from ``mature_until`` on are younger than the model's label delay, and are left out.
    """
    options, rows = _rows_to_fit(upload, known)
    return fit_rows(_mature(rows, mature_until), options, drawn=True), options


def _mature(rows: Rows, until: int | None) -> Rows:
    """Keep the rows from before ``until``, since a younger row's label may still turn positive."""
    if until is None or rows.timestamps is None or (rows.timestamps < until).all():
        return rows
    kept = rows[rows.timestamps < until]
    if not len(kept):
        raise InvalidInputError(
            "Every row is younger than the model's label delay, so its label is not final. Fit on "
            f"rows from before {clock.to_datetime(until):%Y-%m-%d %H:%M} UTC.",
            "rows_too_young",
        )
    kept.source = replace(
        rows.source, scores=None, skipped=rows.source.skipped + len(rows) - len(kept)
    )
    return kept


def what_callers_notice(upload: Upload[FitOptions], known: Space, active: Export) -> list[str]:
    return snippets.what_callers_notice(_rows_to_fit(upload, known)[1], active)


def _rows_to_fit(upload: Upload[FitOptions], known: Space | None) -> tuple[FitOptions, Rows]:
    """Parse an upload, and check its labeled rows against the model, if the model exists."""
    options, payload = upload.read()
    space = Space.resolve(options, known)
    try:
        return options, payload.labeled(space, options)
    except InvalidInputError as error:
        if known and error.code == "width_mismatch":
            raise ConflictError(
                f"{error} Other classes need a new model ID.", "classes_mismatch"
            ) from None
        raise


def report(
    options: ReportOptions, payload: Payload, export: Export | None, known: Space | None
) -> Report:
    space = Space.resolve(options, known)
    return report_rows(payload.labeled(space, options), options, export)


def drawn_report(
    options: ReportOptions, payload: Payload, export: Export | None, known: Space | None
) -> tuple[Report, Diagrams]:
    """Check labeled rows, and return their report with its reliability diagrams."""
    rows = payload.labeled(Space.resolve(options, known), options)
    return report_with_diagrams(rows, options, export)


def thresholds(
    options: ThresholdOptions,
    payload: Payload,
    export: Export | None,
    known: Space | None,
    recorded: Recorded | None = None,
) -> Thresholds:
    rows = payload.labeled(Space.resolve(options, known), options)
    return thresholds_of(rows, options, export, recorded)


def read_observed(
    upload: Upload[ObserveOptions], known: Space
) -> tuple[Rows | Parts, ObserveOptions]:
    """Parse and check posted observations, and split them into parts if they are many."""
    options, payload = upload.read()
    rows = payload.validate(read_observations, Space.resolve(options, known))
    return in_parts(rows), options
