"""Work on a labeled file. It is checked here first, where a bad row can be named by its line."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from calibrant.cli.sources import Flags, columns_of, connect, options_of, table_of, working
from calibrant.client import Client
from calibrant.errors import InvalidInputError, NotFoundError
from calibrant.formats.bodies import Form
from calibrant.formats.forms import BACKTEST, FIT, REPORT, THRESHOLDS
from calibrant.library.cutoffs import thresholds_of
from calibrant.library.reporting import (
    diagrams_for,
    measure_sides,
    report_rows,
    report_with_diagrams,
)
from calibrant.maps.export import read_export
from calibrant.monitoring.backtest import backtest_of
from calibrant.rows.container import Rows
from calibrant.rows.space import Space
from calibrant.schemas.base import Options
from calibrant.schemas.decisions import Backtest, BacktestOptions, Thresholds
from calibrant.schemas.models import Version
from calibrant.schemas.options import FitOptions
from calibrant.schemas.reports import Report


def fit(model_id: str, file: Path, given: Flags, flags: Flags) -> Version:
    """Read and check a labeled file, and fit a new version on it in the service."""
    with connect(flags) as client, table_of(file, flags, FIT) as table, working("Fitting"):
        options = options_of(FitOptions, given, table)
        known = None
        payload = table.read_all(FIT.fields, FIT.required)
        with suppress(NotFoundError):
            known = Space.of(client.model(model_id))
        rows = _require_rows(payload.labeled(Space.resolve(options, known), options))
        version: Version = _sent(partial(Client.fit, model_id=model_id))(client, rows, options)
        return version


def report(file: Path, given: Flags, flags: Flags) -> Report:
    result: Report = _measure(file, given, flags, REPORT, report_rows, _sent(Client.report))
    return result


def drawn_report(file: Path, given: Flags, flags: Flags) -> tuple[Report, dict[str, Any]]:
    """Return a file's report, and the other values that its HTML page needs.

    These are the diagrams and, with a model, its version and history.
    """

    def here(*arguments: Any) -> tuple[Report, dict[str, Any]]:
        result, drawn = report_with_diagrams(*arguments)
        return result, {"drawn": drawn}

    def in_service(client: Client, rows: Rows, options: Any) -> tuple[Report, dict[str, Any]]:
        result = _sent(Client.report)(client, rows, options)
        named = result.model_id, result.version
        sides = measure_sides(rows, options, read_export(client.export(*named)))
        return result, {
            "drawn": diagrams_for(result, sides, rows.space),
            "version": client.version(*named),
            "history": client.history(result.model_id),
        }

    measured: tuple[Report, dict[str, Any]] = _measure(file, given, flags, REPORT, here, in_service)
    return measured


def thresholds(file: Path, given: Flags, flags: Flags) -> Thresholds:
    result: Thresholds = _measure(
        file, given, flags, THRESHOLDS, thresholds_of, _sent(Client.thresholds)
    )
    return result


def _measure(
    file: Path,
    given: Flags,
    flags: Flags,
    form: Form[Any],
    here: Callable[..., Any],
    in_service: Callable[..., Any],
) -> Any:
    """Read a labeled file, and measure it locally or, if a model is named, in the service."""
    with table_of(file, flags, form) as table, working("Measuring"):
        options = options_of(form.options, given, table)
        payload = table.read_all(form.fields, form.required)
        if options.model_id is None:
            rows = _require_rows(payload.labeled(Space.of(options), options))
            return here(rows, options, None)
        with connect(flags) as client:
            space = Space.resolve(options, Space.of(client.model(options.model_id)))
            rows = _require_rows(payload.labeled(space, options))
            return in_service(client, rows, options)


def _sent(call: Callable[..., Any]) -> Callable[[Client, Rows, Options], Any]:
    """Wrap a client method so that it takes checked rows, and keeps their count of skipped rows."""

    def send(client: Client, rows: Rows, options: Options) -> Any:
        result = call(client, **_arguments(rows, options))
        return result.model_copy(update={"skipped": rows.source.skipped})

    return send


def _arguments(rows: Rows, options: Options) -> dict[str, Any]:
    """Turn rows and options into a client call's keyword arguments.

    The classes are included, since the file may have named them.
    """
    chosen = options.model_dump(exclude_unset=True)
    return columns_of(rows) | chosen | {"classes": rows.space.classes}


def backtest(file: Path, given: Flags, flags: Flags) -> Backtest:
    with table_of(file, flags, BACKTEST) as table, working("Replaying"):
        options = options_of(BacktestOptions, given, table)
        payload = table.read_all(BACKTEST.fields, BACKTEST.required)
        rows = _require_rows(payload.labeled(Space.of(options), options))
        return backtest_of(rows, options)


def fails(result: Report, gate: str) -> bool:
    """Say whether a report meets the --fail-on condition, judging the scores that would be served.

    A report without a status raises an error, so that it cannot pass in silence.
    """
    status: str | None = getattr(result.calibrated or result.raw, "status", None)
    if status is None:
        raise InvalidInputError(
            "--fail-on needs a status: use detail full and, for raw scores, a model."
        )
    if (by_segment := gate == "any-segment") and result.segments is None:
        raise InvalidInputError("--fail-on any-segment needs segments: give --segment-column.")
    return status in ("miscalibrated", gate) or bool(by_segment and result.miscalibrated_segments)


def _require_rows(rows: Rows) -> Rows:
    if not len(rows):
        raise InvalidInputError("The file has a header, but no rows.", "empty_file")
    return rows
