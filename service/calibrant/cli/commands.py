"""The commands and their flags."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

import calibrant
from calibrant.cli.flags import (
    BaseRate,
    Classes,
    Classifier,
    File,
    Json,
    Model,
    Multilabel,
    OneValueCommand,
    ScoreType,
    Version,
    with_flags,
)

GATE_FAILED = 1

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
command = app.command(cls=OneValueCommand)


def _given(arguments: dict[str, Any], but: tuple[str, ...]) -> dict[str, Any]:
    """A command's arguments that are options of its route."""
    return {name: value for name, value in arguments.items() if name not in (*but, "json", "flags")}


@app.callback(invoke_without_command=True)
def root(version: Annotated[bool, Option("--version", help="Print the release.")] = False) -> None:
    """Fit, serve and monitor probability calibrators."""
    if version:
        print(f"calibrant {calibrant.__version__}")
        raise typer.Exit


@command
def serve(
    host: Annotated[str, Option(help="Beyond loopback, keys must be set.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65_535)] = 8000,
    workers: Annotated[int, Option(min=1, help="Processes; up to one a core.")] = 1,
) -> None:
    """Run the service, with its dashboard at / and its reference at /docs."""
    from calibrant.server.launch import serve

    serve(host, port, workers)


@command
@with_flags("score", "label", "prediction", "weight", "segment", "group", "count", "positives")
def fit(
    model: Model,
    file: File,
    method: Annotated[str | None, Option(help="auto, platt, isotonic, temperature, ...")] = None,
    score_type: ScoreType = None,
    classes: Classes = None,
    base_rate: BaseRate = None,
    multilabel: Multilabel = None,
    bins: Annotated[int | None, Option(help="For the histogram method.")] = None,
    score_range: Annotated[
        list[str] | None, Option(help="LOW,HIGH: refuse scores outside.")
    ] = None,
    description: Annotated[str | None, Option(help="A note to keep with the version.")] = None,
    activate: Annotated[bool | None, Option(help="By default yes, unless it hurts.")] = None,
    classifier: Classifier = None,
    json: Json = False,
    **flags: Any,
) -> None:
    """Fit a new version on a file of labeled scores."""
    options = _given(locals(), but=("model", "file"))
    from calibrant.cli import display, labeled

    display.show(labeled.fit(model, file, options, flags), display.version, json)


@command
@with_flags("score", "id", "segment", "timestamp")
def calibrate(
    model: Model,
    file: File,
    output: Annotated[Path | None, Option("--output", "-o", help="By default, print.")] = None,
    version: Version = None,
    classifier: Classifier = None,
    classes: Classes = None,
    record: Annotated[
        bool, Option("--record", help="Store the rows as observations, by ID.")
    ] = False,
    json: Json = False,
    **flags: Any,
) -> None:
    """Write the file as CSV, with calibrated probabilities added."""
    from calibrant.cli import streaming

    options = {"model_id": model, "version": version, "classes": classes, "classifier": classifier}
    streaming.calibrate(file, output, options, flags, record=record, as_json=json)


@command
@with_flags("score", "label", "prediction", "weight", "segment", "group", "count", "positives")
def report(
    arguments: Annotated[
        list[str], Argument(metavar="[MODEL] FILE", help="Without a model, no service is needed.")
    ],
    version: Version = None,
    classifier: Classifier = None,
    score_type: ScoreType = None,
    classes: Classes = None,
    base_rate: BaseRate = None,
    multilabel: Multilabel = None,
    bins: Annotated[int | None, Option(help="10 by default.")] = None,
    strategy: Annotated[Literal["uniform", "quantile"] | None, Option(help="Of the bins.")] = None,
    detail: Annotated[Literal["full", "summary"] | None, Option(help="full by default.")] = None,
    tolerance: Annotated[float | None, Option(help="The gap, in logits, to let pass.")] = None,
    html: Annotated[
        Path | None, Option(help="Also write a self-contained page with charts.")
    ] = None,
    fail_on: Annotated[
        Literal["miscalibrated", "any-segment"] | None,
        Option(help="Exit with 1 if the whole, or also any segment, is miscalibrated."),
    ] = None,
    json: Json = False,
    **flags: Any,
) -> None:
    """Measure a file of labeled scores, as they are and after a model's calibrator."""
    options = _given(locals(), but=("arguments", "html", "fail_on"))
    from calibrant.cli import display, labeled, writing

    if len(arguments) > 2:
        raise typer.BadParameter("give FILE, or MODEL and FILE")
    options["model_id"] = arguments[0] if len(arguments) == 2 else None
    file = Path(arguments[-1])
    writing.require_writable(html, file)
    result = labeled.report(file, options, flags)
    failed = fail_on and labeled.fails(result, by_segment=fail_on == "any-segment")
    if html:
        from calibrant.web.rendering import standalone_report

        with writing.destination(html) as stream:
            stream.write(standalone_report(result, file.name).encode())
    display.show(result, display.report, json)
    if failed:
        raise typer.Exit(GATE_FAILED)


@command
@with_flags(
    "score", "label", "prediction", "id", "segment", "timestamp", "censored", "count", "positives"
)
def observe(
    model: Model, file: File, classifier: Classifier = None, json: Json = False, **flags: Any
) -> None:
    """Send production scores, labels or both to the monitor. It is safe to run again."""
    from calibrant.cli import display, streaming

    display.show(
        streaming.observe(model, file, {"classifier": classifier}, flags), display.ingested, json
    )


@command
@with_flags()
def models(json: Json = False, **flags: Any) -> None:
    """List the models."""
    from calibrant.cli import display
    from calibrant.schemas.models import ModelPage

    with calibrant.Client(**flags) as client:
        display.show(ModelPage(models=client.models(), next_cursor=None), display.models, json)


@command
@with_flags()
def drift(
    model: Model,
    window: Annotated[
        Literal["hour", "day", "week", "month"] | None, Option(help="Their size.")
    ] = None,
    since: Annotated[str | None, Option(help="An ISO 8601 date or date-time.")] = None,
    until: Annotated[str | None, Option(help="An ISO 8601 date or date-time.")] = None,
    segment: Annotated[str | None, Option(help="Show this segment's windows.")] = None,
    json: Json = False,
    **flags: Any,
) -> None:
    """Show whether a model's calibration holds in production."""
    from calibrant.cli import display

    with calibrant.Client(**flags) as client:
        result = client.drift(model, window=window, since=since, until=until, segment=segment)
    display.show(result, lambda found: display.drift(found, segment), json)


@command
@with_flags()
def activate(
    model: Model,
    version: Annotated[int, Argument(metavar="VERSION", help="The version to serve.")],
    reason: Annotated[str | None, Option(help="Why, for the history.")] = None,
    json: Json = False,
    **flags: Any,
) -> None:
    """Promote a version, or roll back to one."""
    from calibrant.cli import display

    with calibrant.Client(**flags) as client:
        display.show(client.activate(model, version, reason=reason), display.activated, json)


@command
@with_flags()
def export(
    model: Model,
    version: Version = None,
    format: Annotated[
        Literal["json", "joblib"], Option(help="joblib is a scikit-learn transformer.")
    ] = "json",
    output: Annotated[
        Path | None, Option("--output", "-o", help="By default print, or MODEL.joblib.")
    ] = None,
    json: Json = False,
    **flags: Any,
) -> None:
    """Write a version as one self-contained file."""
    from calibrant.cli import writing

    if json and format != "json":
        raise typer.BadParameter("--json prints JSON, so it cannot go with another format")
    writing.export(model, version, format, output, flags)


@command
@with_flags()
def demo(json: Json = False, **flags: Any) -> None:
    """Fill a running service with three generated models: distorted, sound and drifting."""
    from calibrant.cli import display
    from calibrant.cli.demo import populate

    with calibrant.Client(**flags) as client:
        display.show(populate(client), display.demo, json)
