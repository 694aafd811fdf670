"""The application that the commands register with."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

import calibrant
from calibrant.cli.flags import (
    OneValueCommand,
)

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
command = app.command(cls=OneValueCommand)


def given_options(arguments: dict[str, Any], but: tuple[str, ...]) -> dict[str, Any]:
    """A command's arguments that are options of its route."""
    return {name: value for name, value in arguments.items() if name not in (*but, "json", "flags")}


@app.callback(invoke_without_command=True)
def root(version: Annotated[bool, Option("--version", help="Print the release.")] = False) -> None:
    """Fit, serve and monitor probability calibrators."""
    if version:
        print(f"calibrant {calibrant.__version__}")
        raise typer.Exit


def model_and_file(arguments: list[str]) -> tuple[str | None, Path]:
    if len(arguments) > 2:
        raise typer.BadParameter("give FILE, or MODEL and FILE")
    return arguments[0] if len(arguments) == 2 else None, Path(arguments[-1])
