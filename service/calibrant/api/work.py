"""Reading and computing that is too heavy for the event loop. Job processes import this."""

from calibrant.batch import Batch, Space, read_batch, read_observations
from calibrant.errors import ConflictError, InvalidInputError
from calibrant.formats import forms
from calibrant.formats.bodies import Body, merge_options
from calibrant.formats.counting import require_few_values
from calibrant.formats.json_body import parse_plainly
from calibrant.formats.payload import Payload
from calibrant.formats.query import read_query
from calibrant.library.exports import Export, read_export
from calibrant.library.fitting import fit_batch
from calibrant.library.reporting import report_batch
from calibrant.schemas.options import ReportOptions
from calibrant.schemas.reports import Report


def fit(body: Body, known: Space | None) -> tuple[Export, bool | None]:
    """The fitted calibrator, and the caller's choice of `activate`."""
    options, payload = forms.FIT.read(body)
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


def read_import(body: Body) -> tuple[Export, bool | None]:
    """The export, and the caller's choice of `activate`."""
    forms.IMPORT.require_type(body)
    require_few_values(body.content)
    document = parse_plainly(body.content)
    options = read_query(body.query, forms.IMPORT.options)
    if isinstance(document, dict) and "activate" in document:
        options = merge_options({"activate": document.pop("activate")}, options)
    return read_export(document), forms.IMPORT.options.read(options).activate


def read_observed(body: Body, known: Space) -> Batch:
    options, payload = forms.OBSERVE.read(body)
    return payload.validate(read_observations, Space.resolve(options, known))
