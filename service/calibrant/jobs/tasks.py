"""What runs inside a job process. It imports neither the web framework nor the store."""

from calibrant.errors import ConflictError, InvalidInputError
from calibrant.formats import forms
from calibrant.formats.bodies import Upload
from calibrant.formats.payload import Payload
from calibrant.library.fitting import fit_batch
from calibrant.library.reporting import report_batch
from calibrant.maps.export import Export
from calibrant.schemas.options import FitOptions, ReportOptions
from calibrant.schemas.reports import Report
from calibrant.validation import Space, read_batch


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
