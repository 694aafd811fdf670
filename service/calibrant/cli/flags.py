"""Arguments and flags that several commands share."""

import inspect
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option
from typer.core import TyperCommand

from calibrant.rows.fields import FILE_FIELDS, Call

RARE = "Less common options"
Model = Annotated[str, Argument(metavar="MODEL", help="The model's ID.")]
File = Annotated[
    Path, Argument(metavar="FILE", help="CSV, JSON, .npz, .xlsx, Parquet, or - for stdin.")
]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Version = Annotated[int | None, Option(help="A version other than the active one.")]
ScoreType = Annotated[
    Literal["probability", "logit", "logprob", "raw"] | None, Option(help="What the scores are.")
]
Classes = Annotated[
    list[str] | None, Option(help="Class names in column order: a,b,c, or repeat it.")
]
Classifier = Annotated[str | None, Option(help="The tag of the classifier that made the scores.")]
Multilabel = Annotated[
    bool | None, Option(help="Each score column is an independent label.", rich_help_panel=RARE)
]
SkipMissing = Annotated[
    bool | None,
    Option(
        "--skip-missing", help="Leave out rows with a blank score or label.", rich_help_panel=RARE
    ),
]
BaseRate = Annotated[
    list[str] | None,
    Option(
        help="The positive rate in production, if the rows were resampled.", rich_help_panel=RARE
    ),
]

Horizon = Annotated[
    float | None,
    Option(
        help="With --duration-column: the scores are for an event by this time.",
        rich_help_panel=RARE,
    ),
]
Default = Annotated[
    bool | None, Option(help="With --no-default, it serves only callers that name its classifier.")
]
FAILED = 1
"""The exit code of a gate that is not met, and of a version that is held back."""


class OneValueCommand(TyperCommand):
    """Refuses a repeated flag that takes one value. By default, all but the last would vanish."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for flag, times in Counter(given).items():
            if times > 1 and not flag.multiple:
                ctx.fail(f"{flag.opts[0]} is given {times} times, but takes one value.")
        return super().parse_args(ctx, args)


def _flag(kind: Any, text: str, panel: str = "Reading the file", *names: str) -> Any:
    """Build the type annotation of an optional flag, with its help text and its help panel."""
    return Annotated[kind | None, Option(*names, help=text, rich_help_panel=panel)]


SPELLING = {
    "sheet": _flag(str, "The sheet to read, where a workbook has several."),
    "header": _flag(
        bool, "Whether there is a header, if in doubt.", "Reading the file", "--header/--no-header"
    ),
    "decimal": _flag(Literal["point", "comma"], "The decimal mark, if in doubt."),
    "date_order": _flag(Literal["dmy", "mdy", "ymd"], "Day, month or year first, if in doubt."),
    "positive_class": _flag(str, "With --prediction-column: give this class's probability."),
    "encoding": _flag(str, "Such as cp1252, if the file is not Unicode."),
}
SERVICE = {
    "url": _flag(
        str, "The service. By default CALIBRANT_URL, or http://127.0.0.1:8000.", "Service"
    ),
    "api_key": _flag(str, "Prefer CALIBRANT_API_KEY: other users can see a flag.", "Service"),
}


def with_flags(call: Call | None = None) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Return a decorator that declares the shared flags behind a command's ``**flags``.

    Every command gets the service's flags. A ``call`` that takes rows also gets those for reading a
    file and choosing its columns.
    """
    flags = {
        field.option: _flag(
            list[str] if field.has_several_columns else str,
            field.column_meaning,
            "Columns, by name or position from 1; '' for none",
        )
        for field in FILE_FIELDS.values()
        if call in field.calls
        or (field.name == "censored" and call in FILE_FIELDS["durations"].calls)
    }
    flags |= (SPELLING if call else {}) | SERVICE

    def extend(command: Callable[..., None]) -> Callable[..., None]:
        signature = inspect.signature(command)
        *declared, _ = signature.parameters.values()
        added = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)
            for name, kind in flags.items()
        ]
        vars(command)["__signature__"] = signature.replace(parameters=[*declared, *added])
        command.__annotations__ |= flags
        return command

    return extend


def printable(text: object) -> str:
    """Replace control characters with spaces, so that users' text cannot steer a terminal."""
    return "".join(character if character.isprintable() else " " for character in str(text))
