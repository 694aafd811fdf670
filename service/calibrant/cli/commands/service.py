"""The commands that run the service, or manage its models."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

import calibrant
from calibrant.cli.commands.base import (
    MANAGING,
    RUNNING,
    WATCHING,
    command,
    fail_if_held_back,
    given_options,
)
from calibrant.cli.flags import (
    FAILED,
    RARE,
    Classifier,
    Default,
    Json,
    Model,
    Version,
    with_flags,
)


@command(RUNNING)
def serve(
    host: Annotated[
        str, Option(help="The address to listen on. Beyond loopback, set API keys.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65_535)] = 8000,
    workers: Annotated[
        int, Option(min=1, help="The number of processes. Use up to one a core.")
    ] = 1,
) -> None:
    """Run the service, with its dashboard at / and its reference at /docs."""
    from calibrant.server.launch import serve

    serve(host, port, workers)


@command(MANAGING)
@with_flags()
def models(json: Json = False, **flags: Any) -> None:
    """List the models."""
    from calibrant.cli import display
    from calibrant.schemas.models import ModelPage

    with calibrant.Client(**flags) as client:
        display.show(ModelPage(models=client.models(), next_cursor=None), display.models, json)


@command(WATCHING)
@with_flags()
def drift(
    model: Model,
    window: Annotated[
        Literal["hour", "day", "week", "month"] | None,
        Option(help="The length of each time window."),
    ] = None,
    since: Annotated[str | None, Option(help="An ISO 8601 date or date-time.")] = None,
    until: Annotated[str | None, Option(help="An ISO 8601 date or date-time.")] = None,
    segment: Annotated[str | None, Option(help="Show this segment's windows.")] = None,
    version: Annotated[
        int | None, Option(help="Show the windows as if this version had served.")
    ] = None,
    classifier: Classifier = None,
    fail_on: Annotated[
        Literal["drift", "not-ok"] | None,
        Option(help="Exit with 1 on a drift alarm, or on any status that is not ok."),
    ] = None,
    json: Json = False,
    **flags: Any,
) -> None:
    """Show whether a model's calibration holds in production."""
    from calibrant.cli import display

    with calibrant.Client(**flags) as client:
        result = client.drift(
            model,
            window=window,
            since=since,
            until=until,
            segment=segment,
            version=version,
            classifier=classifier,
        )
    display.show(result, lambda state: display.drift(state, segment), json)
    status = result.segment_status or result.calibration.status
    if fail_on and (status == "drift" or (fail_on == "not-ok" and status != "ok")):
        raise typer.Exit(FAILED)


@command(WATCHING)
@with_flags()
def alerts(model: Model, json: Json = False, **flags: Any) -> None:
    """List a model's alerts, newest first."""
    from calibrant.cli import display
    from calibrant.schemas.monitoring import AlertPage

    with calibrant.Client(**flags) as client:
        display.show(AlertPage(alerts=client.alerts(model), next_cursor=None), display.alerts, json)


@command(WATCHING)
@with_flags()
def observations(
    model: Model,
    since: Annotated[str | None, Option(help="An ISO 8601 date or date-time.")] = None,
    until: Annotated[str | None, Option(help="An ISO 8601 date or date-time.")] = None,
    id: Annotated[str | None, Option(help="List only the observation with this ID.")] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="The file to write; by default, print.")
    ] = None,
    json: Json = False,
    **flags: Any,
) -> None:
    """Write a model's stored observations as CSV, oldest first."""
    from calibrant.cli.observations import export

    export(model, {"since": since, "until": until, "id": id}, output, flags, as_json=json)


@command(WATCHING)
@with_flags()
def erase(
    model: Model,
    id: Annotated[list[str] | None, Option(help="An observation's ID. Repeat it.")] = None,
    until: Annotated[str | None, Option(help="Erase all from before this time.")] = None,
    unmatched: Annotated[
        bool, Option("--unmatched", help="Erase the labels that have found no score.")
    ] = False,
    json: Json = False,
    **flags: Any,
) -> None:
    """Erase stored observations, by ID or by age."""
    from calibrant.cli import display

    with calibrant.Client(**flags) as client:
        result = client.erase(model, ids=id, until=until, unmatched=unmatched or None)
    display.show(result, lambda done: print(f"Observations erased: {done.erased:,}."), json)


@command(WATCHING)
@with_flags()
def refit(
    model: Model,
    since: Annotated[
        str | None, Option(help="Use the rows from this time on; by default, the last change.")
    ] = None,
    method: Annotated[
        str | None, Option(help="The method; by default, the active version's.")
    ] = None,
    bins: Annotated[
        int | None,
        Option(help="The number of bins, for the histogram method.", rich_help_panel=RARE),
    ] = None,
    segments: Annotated[bool | None, Option(help="Use all stored segments, or none.")] = None,
    description: Annotated[str | None, Option(help="A note to keep with the version.")] = None,
    activate: Annotated[
        bool | None, Option(help="By default, it is activated if it wins and passes the check.")
    ] = None,
    classifier: Classifier = None,
    json: Json = False,
    **flags: Any,
) -> None:
    """Fit a new version on the stored observations."""
    options = given_options(locals(), but=("model",))
    from calibrant.cli import display

    with calibrant.Client(**flags) as client:
        display.show(fitted := client.refit(model, **options), display.refit, json)
    fail_if_held_back(fitted, activate)


@command(MANAGING)
@with_flags()
def versions(model: Model, json: Json = False, **flags: Any) -> None:
    """List a model's versions, newest first."""
    from calibrant.cli import display
    from calibrant.schemas.models import VersionPage

    with calibrant.Client(**flags) as client:
        page = VersionPage(versions=client.versions(model), next_cursor=None)
    display.show(page, display.versions, json)


@command(MANAGING)
@with_flags()
def activate(
    model: Model,
    version: Annotated[int, Argument(metavar="VERSION", help="The version to serve.")],
    reason: Annotated[str | None, Option(help="Why, for the history.")] = None,
    default: Default = None,
    json: Json = False,
    **flags: Any,
) -> None:
    """Promote a version, or roll back to one."""
    from calibrant.cli import display

    with calibrant.Client(**flags) as client:
        changed = client.activate(model, version, reason=reason, default=default)
    display.show(changed, display.activated, json)


@command(MANAGING)
@with_flags()
def export(
    model: Model,
    version: Version = None,
    format: Annotated[
        Literal["json", "joblib", "sql", "onnx"],
        Option(help="joblib is a scikit-learn transformer."),
    ] = "json",
    dialect: Annotated[str | None, Option(help="For sql: duckdb, postgres, spark, ...")] = None,
    score_column: Annotated[
        list[str] | None, Option(help="For sql. Repeat it for one column a class.")
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="By default print, or MODEL.FORMAT.")
    ] = None,
    json: Json = False,
    **flags: Any,
) -> None:
    """Write a version as one self-contained file."""
    from calibrant.cli import writing

    if json and format != "json":
        raise typer.BadParameter("--json prints JSON, so it cannot go with another format")
    given = {"format": format, "dialect": dialect, "score_column": score_column}
    writing.export(model, version, given, output, flags)


@command(RUNNING)
@with_flags()
def demo(json: Json = False, **flags: Any) -> None:
    """Fill a running service with generated models, for a first look at the dashboard."""
    from calibrant.cli import display
    from calibrant.cli.demo import populate

    with calibrant.Client(**flags) as client:
        display.show(populate(client), display.demo, json)
