"""What runs inside a job process. It imports neither the web framework nor the store."""

from contextlib import suppress
from typing import Any

from calibrant import limits
from calibrant.errors import ConflictError, InvalidInputError
from calibrant.formats import forms
from calibrant.formats.bodies import Body, Upload
from calibrant.formats.payload import Payload
from calibrant.formats.tables.columns import select
from calibrant.library.cutoffs import thresholds_of
from calibrant.library.fitting import fit_batch
from calibrant.library.reporting import report_batch
from calibrant.maps.export import Export
from calibrant.schemas.decisions import ThresholdOptions, Thresholds
from calibrant.schemas.options import FitOptions, ObserveOptions, ReportOptions, TableOptions
from calibrant.schemas.reports import Report
from calibrant.validation import Batch, Space, read_batch, read_observations
from calibrant.validation.parts import Part, in_parts


def fit(upload: Upload[FitOptions], known: Space | None) -> tuple[Export, bool | None]:
    """The fitted calibrator, and the caller's choice of `activate`."""
    options, payload = upload.read()
    space = Space.for_fit(options, known)
    try:
        batch = payload.validate(read_batch, space, *forms.FIT.required)
    except InvalidInputError as error:
        if known and error.code == "width_mismatch":
            raise ConflictError(
                f"{error} Other classes need a new model ID.", "classes_mismatch"
            ) from None
        raise
    return fit_batch(batch, options), options.activate


def report(
    options: ReportOptions, payload: Payload, export: Export | None, known: Space | None
) -> Report:
    space = Space.resolve(options, known)
    return report_batch(
        payload.validate(read_batch, space, *forms.REPORT.required), options, export
    )


def thresholds(
    options: ThresholdOptions, payload: Payload, export: Export | None, known: Space | None
) -> Thresholds:
    batch = payload.validate(read_batch, Space.resolve(options, known), *forms.THRESHOLDS.required)
    return thresholds_of(batch, options, export)


def read_observed(
    upload: Upload[ObserveOptions], known: Space
) -> tuple[Batch | list[Part], str | None]:
    """The rows, and the tag of their classifier."""
    options, payload = upload.read()
    batch = payload.validate(read_observations, Space.resolve(options, known))
    return in_parts(batch), options.classifier


def preview(body: Body, options: TableOptions) -> dict[str, Any]:
    """The header and first rows of a table, and the role that each column has by default."""
    table = body.table(options)
    table.find_layout(forms.REPORT.fields)
    limits.require(len(table.header), 2 * limits.CLASSES, "columns")
    roles: dict[int, str] = {}
    for field in forms.REPORT.fields:
        with suppress(InvalidInputError):  # no default column, so the user chooses
            roles |= dict.fromkeys(
                select(table.header, TableOptions(), [field], ())[field], field[:-1]
            )
    scores = [index for index, role in roles.items() if role == "score"]
    order = {index: rank for rank, index in enumerate(scores)}
    return {"header": table.header, "rows": table.head(4), "roles": roles, "order": order}
