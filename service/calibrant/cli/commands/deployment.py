"""The commands that set a model up in a deployment."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import calibrant
from calibrant.cli.commands.base import (
    MANAGING,
    WATCHING,
    command,
    fail_if_held_back,
    given_options,
)
from calibrant.cli.flags import (
    Classifier,
    Default,
    Json,
    Model,
    with_flags,
)


@command(MANAGING, "import")
@with_flags()
def import_version(
    model: Model,
    export: Annotated[Path, Argument(metavar="EXPORT", help="Its JSON file, or - for stdin.")],
    activate: Annotated[
        bool | None, Option(help="By default, it is activated if it passes the check.")
    ] = None,
    classifier: Classifier = None,
    default: Default = None,
    json: Json = False,
    **flags: Any,
) -> None:
    """Store an export as the model's next version. It is safe to run again."""
    from calibrant.cli import display
    from calibrant.cli.sources import on_disk

    with on_disk(export) as path, calibrant.Client(**flags) as client:
        document = calibrant.load(path).export()
        stored = client.import_version(
            model, document, activate=activate, classifier=classifier, default=default
        )
    display.show(stored, display.version, json)
    fail_if_held_back(stored, activate)


@command(WATCHING)
@with_flags()
def monitor(
    model: Model,
    tolerance: Annotated[
        float | None, Option(help="The calibration error to ignore, in logits.")
    ] = None,
    false_alarms_per_year: Annotated[
        float | None, Option(help="How many alarms to allow a year while nothing drifts.")
    ] = None,
    label_delay_seconds: Annotated[
        float | None, Option(help="How long a label can take to arrive.")
    ] = None,
    missing_label: Annotated[
        str | None, Option(help="The class of a mature row without a label; '' for none.")
    ] = None,
    stale_after_seconds: Annotated[
        float | None, Option(help="Alert if no label arrives for this long.")
    ] = None,
    auto_refit: Annotated[
        bool | None, Option(help="Update the calibrator automatically from new labels.")
    ] = None,
    retention_days: Annotated[
        str | None, Option(metavar="FLOAT", help="How long rows are kept; '' keeps all.")
    ] = None,
    confirm_erase: Annotated[
        bool | None, Option("--confirm-erase", help="Let a shorter retention erase rows.")
    ] = None,
    resume: Annotated[
        bool | None, Option("--resume", help="End the pause that follows a rollback.")
    ] = None,
    confirm_days: Annotated[
        list[str] | None,
        Option("--confirm-day", help="Let tracking follow this unusual day's labels."),
    ] = None,
    discard_days: Annotated[
        list[str] | None,
        Option("--discard-day", help="Leave out this day, because its labels are wrong."),
    ] = None,
    json: Json = False,
    **flags: Any,
) -> None:
    """Show the monitor's settings, and change those that are given."""
    given = given_options(locals(), but=("model",))
    from calibrant.cli import display
    from calibrant.formats.query import read_option

    changes = {name: value for name, value in given.items() if value is not None}
    with calibrant.Client(**flags) as client:
        if retention_days:
            changes["retention_days"] = read_option("retention_days", [retention_days], {"number"})
        if missing_label:
            classes = {str(name): name for name in (0, 1, *client.model(model).classes)}
            changes["missing_label"] = classes.get(missing_label, missing_label)
        changes = {name: None if value == "" else value for name, value in changes.items()}
        settings = client.configure_monitor(model, **changes) if changes else client.monitor(model)
    display.show(settings, display.settings, json)
