"""Work on a labeled file. It is checked here first, where a bad row can be named by its line."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from calibrant.cli.sources import Flags, columns_of, connect, options_of, table_of, working
from calibrant.client import Client
from calibrant.errors import InvalidInputError, NotFoundError
from calibrant.formats.bodies import Form
from calibrant.formats.forms import BACKTEST, FIT, REPORT, THRESHOLDS
from calibrant.library.cutoffs import thresholds_of
from calibrant.library.replay import backtest_of
from calibrant.library.reporting import report_batch
from calibrant.schemas.decisions import Backtest, BacktestOptions, Thresholds
from calibrant.schemas.models import Version
from calibrant.schemas.options import FitOptions
from calibrant.schemas.reports import Report
from calibrant.validation import Batch, Space, read_batch


def fit(model_id: str, file: Path, given: Flags, flags: Flags) -> Version:
    with connect(flags) as client, table_of(file, flags, FIT) as table, working("Fitting"):
        options, known = options_of(FitOptions, given, table), None
        payload = table.read_all(FIT.fields, FIT.required)
        with suppress(NotFoundError):
            known = Space.of_model(client.model(model_id))
        batch = _require_rows(payload.validate(read_batch, Space.for_fit(options, known)))
        return client.fit(model_id, **columns_of(batch), **options.model_dump(exclude_unset=True))


def report(file: Path, given: Flags, flags: Flags) -> Report:
    result: Report = _measure(file, given, flags, REPORT, report_batch, Client.report)
    return result


def thresholds(file: Path, given: Flags, flags: Flags) -> Thresholds:
    result: Thresholds = _measure(file, given, flags, THRESHOLDS, thresholds_of, Client.thresholds)
    return result


def _measure(
    file: Path,
    given: Flags,
    flags: Flags,
    form: Form[Any],
    here: Callable[..., Any],
    in_service: Callable[..., Any],
) -> Any:
    with table_of(file, flags, form) as table, working("Measuring"):
        options = options_of(form.options, given, table)
        payload = table.read_all(form.fields, form.required)
        if options.model_id is None:
            batch = _require_rows(payload.validate(read_batch, Space.resolve(options, None)))
            return here(batch, options, None)
        with connect(flags) as client:
            space = Space.resolve(options, Space.of_model(client.model(options.model_id)))
            batch = _require_rows(payload.validate(read_batch, space))
            return in_service(client, **columns_of(batch), **options.model_dump(exclude_unset=True))


def backtest(file: Path, given: Flags, flags: Flags) -> Backtest:
    with table_of(file, flags, BACKTEST) as table, working("Replaying"):
        options = options_of(BacktestOptions, given, table)
        payload = table.read_all(BACKTEST.fields, BACKTEST.required)
        batch = _require_rows(payload.validate(read_batch, Space.for_fit(options, None)))
        return backtest_of(batch, options)


def fails(result: Report, *, by_segment: bool) -> bool:
    """By the status of what would be served. A gate without one must not pass in silence."""
    found: str | None = getattr(result.calibrated or result.raw, "status", None)
    if found is None:
        raise InvalidInputError(
            "--fail-on needs a status: use detail full and, for raw scores, a model."
        )
    if by_segment and result.segments is None:
        raise InvalidInputError("--fail-on any-segment needs segments: give --segment-column.")
    return found == "miscalibrated" or bool(by_segment and result.miscalibrated_segments)


def _require_rows(batch: Batch) -> Batch:
    if not batch.n:
        raise InvalidInputError("The file has a header, but no rows.", "empty_file")
    return batch
