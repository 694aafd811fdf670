"""The commands that turn probabilities into decisions."""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from calibrant.cli.commands.base import (
    CALIBRATING,
    WATCHING,
    command,
    given_options,
    model_and_file,
)
from calibrant.cli.flags import (
    BaseRate,
    Classes,
    Classifier,
    File,
    Horizon,
    Json,
    Multilabel,
    ScoreType,
    SkipMissing,
    Version,
    with_flags,
)


@command(CALIBRATING)
@with_flags("thresholds")
def thresholds(
    arguments: Annotated[
        list[str], Argument(metavar="[MODEL] FILE", help="Without a model, no service is needed.")
    ],
    cost_false_positive: Annotated[
        float | None, Option(help="The cost of a false positive.")
    ] = None,
    cost_false_negative: Annotated[
        float | None, Option(help="The cost of a false negative.")
    ] = None,
    min_precision: Annotated[float | None, Option(help="The precision to promise.")] = None,
    min_npv: Annotated[
        float | None, Option(help="Promise that this share of the cleared rows is negative.")
    ] = None,
    min_recall: Annotated[float | None, Option(help="The recall to promise.")] = None,
    set_coverage: Annotated[
        float | None, Option(help="How often the set of classes must hold the true one.")
    ] = None,
    confidence: Annotated[
        float | None, Option(help="How sure the promise must be; 0.9 by default.")
    ] = None,
    per: Annotated[
        Literal["segment", "class"] | None,
        Option(help="Also find a cutoff for each segment or class."),
    ] = None,
    version: Version = None,
    classifier: Classifier = None,
    score_type: ScoreType = None,
    classes: Classes = None,
    base_rate: BaseRate = None,
    multilabel: Multilabel = None,
    skip_missing: SkipMissing = None,
    horizon: Horizon = None,
    json: Json = False,
    **flags: Any,
) -> None:
    """Find the cutoff for one goal, on a file of labeled scores."""
    options = given_options(locals(), but=("arguments",))
    from calibrant.cli import display, labeled

    options["model_id"], file = model_and_file(arguments)
    display.show(labeled.thresholds(file, options, flags), display.thresholds, json)


@command(WATCHING)
@with_flags("backtest")
def backtest(
    file: File,
    fit_until: Annotated[str, Option(help="Fit on the rows before this date; replay the others.")],
    label_delay_seconds: Annotated[
        float | None, Option(help="How long a label can take to arrive.")
    ] = None,
    tolerance: Annotated[
        float | None, Option(help="The calibration error to ignore, in logits.")
    ] = None,
    method: Annotated[str | None, Option(help="auto, platt, isotonic, temperature, ...")] = None,
    score_type: ScoreType = None,
    classes: Classes = None,
    multilabel: Multilabel = None,
    skip_missing: SkipMissing = None,
    html: Annotated[Path | None, Option(help="Also write a page that draws it.")] = None,
    json: Json = False,
    **flags: Any,
) -> None:
    """Show which alarms a dated file would have raised, and whether refits would have paid."""
    options = given_options(locals(), but=("file", "html"))
    from calibrant.cli import display, labeled, writing

    writing.require_writable(html, file)
    result = labeled.backtest(file, options, flags)
    if html:
        from calibrant.text.html import standalone

        with writing.destination(html) as stream:
            stream.write(standalone("backtest.html", file.name, backtest=result))
    display.show(result, display.backtest, json)
