"""The commands that read a file of scores."""

import sys
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

import calibrant
from calibrant.cli.commands.base import (
    CALIBRATING,
    WATCHING,
    command,
    fail_if_held_back,
    given_options,
    model_and_file,
)
from calibrant.cli.flags import (
    FAILED,
    RARE,
    BaseRate,
    Classes,
    Classifier,
    Default,
    File,
    Horizon,
    Json,
    Model,
    Multilabel,
    ScoreType,
    SkipMissing,
    Version,
    with_flags,
)


@command(CALIBRATING)
@with_flags("fit")
def fit(
    model: Model,
    file: File,
    method: Annotated[str | None, Option(help="auto, platt, isotonic, temperature, ...")] = None,
    score_type: ScoreType = None,
    classes: Classes = None,
    base_rate: BaseRate = None,
    target_rate: Annotated[
        float | None,
        Option(help="Shift the map until its mean on these rows is this.", rich_help_panel=RARE),
    ] = None,
    multilabel: Multilabel = None,
    skip_missing: SkipMissing = None,
    horizon: Horizon = None,
    bins: Annotated[
        int | None,
        Option(help="The number of bins, for the histogram method.", rich_help_panel=RARE),
    ] = None,
    score_range: Annotated[
        list[str] | None, Option(help="LOW,HIGH: refuse scores outside.", rich_help_panel=RARE)
    ] = None,
    description: Annotated[str | None, Option(help="A note to keep with the version.")] = None,
    activate: Annotated[
        bool | None, Option(help="By default, it is activated if it passes the check.")
    ] = None,
    classifier: Classifier = None,
    default: Default = None,
    json: Json = False,
    **flags: Any,
) -> None:
    """Fit a new version on a file of labeled scores. Exits with 1 if it is held back."""
    options = given_options(locals(), but=("model", "file"))
    from calibrant.cli import display, labeled

    display.show(fitted := labeled.fit(model, file, options, flags), display.version, json)
    fail_if_held_back(fitted, activate)


@command(CALIBRATING)
@with_flags("calibrate")
def calibrate(
    arguments: Annotated[
        list[str], Argument(metavar="[MODEL] FILE", help="FILE may be - for standard input.")
    ],
    calibrator: Annotated[
        Path | None, Option(help="An export, in place of MODEL. No service is needed.")
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="CSV or .parquet; by default, print.")
    ] = None,
    version: Version = None,
    classifier: Classifier = None,
    classes: Classes = None,
    record: Annotated[
        bool, Option("--record", help="Store the rows as observations, by ID.")
    ] = False,
    skip_missing: Annotated[
        bool, Option("--skip-missing", help="Give rows without a score a blank probability.")
    ] = False,
    json: Json = False,
    **flags: Any,
) -> None:
    """Write the file with calibrated probabilities added."""
    from calibrant.cli import streaming

    model, file = model_and_file(arguments)
    if (model is None) == (calibrator is None):
        raise typer.BadParameter("give MODEL and FILE, or --calibrator and FILE")
    options: dict[str, Any] = {
        "model_id": model,
        "version": version,
        "classes": classes,
        "classifier": classifier,
    }
    options["calibrator"] = calibrator
    streaming.calibrate(
        file, output, options, flags, record=record, skip_missing=skip_missing, as_json=json
    )


@command(CALIBRATING)
@with_flags("report")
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
    skip_missing: SkipMissing = None,
    horizon: Horizon = None,
    bins: Annotated[int | None, Option(help="10 by default.", rich_help_panel=RARE)] = None,
    strategy: Annotated[
        Literal["uniform", "quantile"] | None,
        Option(help="Bins of equal width, or of equal count.", rich_help_panel=RARE),
    ] = None,
    detail: Annotated[
        Literal["full", "summary"] | None, Option(help="full by default.", rich_help_panel=RARE)
    ] = None,
    tolerance: Annotated[
        float | None, Option(help="The calibration error to ignore, in logits.")
    ] = None,
    html: Annotated[
        Path | None, Option(help="Also write a self-contained page with charts.")
    ] = None,
    fail_on: Annotated[
        Literal["miscalibrated", "any-segment", "inconclusive"] | None,
        Option(
            help="Exit with 1 if the whole is miscalibrated. any-segment: or if a segment is. "
            "inconclusive: or if the rows cannot tell."
        ),
    ] = None,
    min_auc: Annotated[
        float | None, Option(min=0, max=1, help="Exit with 1 if the AUC is below this.")
    ] = None,
    json: Json = False,
    **flags: Any,
) -> None:
    """Measure a file of labeled scores, as they are and after a model's calibrator."""
    options = given_options(locals(), but=("arguments", "html", "fail_on", "min_auc"))
    from calibrant.cli import display, labeled, writing

    options["model_id"], file = model_and_file(arguments)
    writing.require_writable(html, file)
    if html:
        from calibrant.text.html import standalone

        result, facts = labeled.drawn_report(file, options, flags)
        page = "validation.html" if result.model_id else "report.html"
        with writing.destination(html) as stream:
            stream.write(standalone(page, file.name, report=result, **facts))
    else:
        result = labeled.report(file, options, flags)
    failed = fail_on and labeled.fails(result, fail_on)
    display.show(result, display.report, json)
    auc = (result.calibrated or result.raw).auc
    if min_auc is not None and (auc is None or auc < min_auc):
        found = "undefined" if auc is None else f"{auc:.4f}"
        print(f"The AUC is {found}, which does not reach --min-auc {min_auc:g}.", file=sys.stderr)
        failed = True
    if failed:
        raise typer.Exit(FAILED)


@command(WATCHING)
@with_flags("observe")
def observe(
    model: Model,
    file: File,
    classifier: Classifier = None,
    version: Annotated[int | None, Option(help="The version that served the scores.")] = None,
    json: Json = False,
    **flags: Any,
) -> None:
    """Send production scores, labels or both to the monitor. It is safe to run again."""
    from calibrant.cli import display, streaming

    given = {"classifier": classifier, "version": version}
    display.show(streaming.observe(model, file, given, flags), display.ingested, json)


@command(CALIBRATING)
def summary_sql(
    table: Annotated[str, Argument(metavar="TABLE", help="Its name, such as db.events.")],
    dialect: Annotated[str, Option(help="duckdb, postgres, sqlite, spark, bigquery, ...")],
    score_column: Annotated[str, Option(help="The score's column.")] = "score",
    label_column: Annotated[str, Option(help="The label's column.")] = "label",
    segment_column: Annotated[
        list[str] | None, Option(help="A segment's column. Repeat it for several.")
    ] = None,
    score_type: ScoreType = None,
) -> None:
    """Print the query that reduces a table of scores and labels to counts."""
    query = calibrant.summary_sql(
        table,
        dialect=dialect,
        score_column=score_column,
        label_column=label_column,
        segment_columns=segment_column or (),
        score_type=score_type or "probability",
    )
    print(query)
