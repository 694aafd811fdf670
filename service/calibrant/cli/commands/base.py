"""The application that the commands register with."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option
from typer.core import TyperGroup

import calibrant
from calibrant.cli.flags import (
    FAILED,
    OneValueCommand,
)

if TYPE_CHECKING:
    from calibrant.schemas.models import Version

_ORDER = [
    "report",
    "fit",
    "calibrate",
    "thresholds",
    "summary-sql",
    "observe",
    "drift",
    "alerts",
    "refit",
    "monitor",
    "backtest",
    "observations",
    "erase",
    "models",
    "versions",
    "activate",
    "export",
    "import",
    "serve",
    "demo",
]


class _InOrder(TyperGroup):
    """Lists the commands in the order in which people come to need them."""

    def list_commands(self, ctx: Any) -> list[str]:
        return sorted(self.commands, key=_ORDER.index)


app = typer.Typer(
    cls=_InOrder, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
)
CALIBRATING = "Fit and measure"
WATCHING = "Watch production"
MANAGING = "Manage models"
RUNNING = "Run the service"


def command(
    job: str, name: str | None = None
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Return a decorator that registers a command, listed in `--help` under the heading ``job``."""
    return app.command(name, cls=OneValueCommand, rich_help_panel=job)


def given_options(arguments: dict[str, Any], but: tuple[str, ...]) -> dict[str, Any]:
    """Pick the command's arguments that are options of its API route, leaving out ``but``."""
    return {name: value for name, value in arguments.items() if name not in (*but, "json", "flags")}


@app.callback(invoke_without_command=True)
def root(version: Annotated[bool, Option("--version", help="Print the release.")] = False) -> None:
    """Fit, serve and monitor probability calibrators."""
    if version:
        print(f"calibrant {calibrant.__version__}")
        raise typer.Exit


def model_and_file(arguments: list[str]) -> tuple[str | None, Path]:
    """Split the arguments `[MODEL] FILE` into the model ID, if given, and the path."""
    if len(arguments) > 2:
        raise typer.BadParameter("give FILE, or MODEL and FILE")
    return arguments[0] if len(arguments) == 2 else None, Path(arguments[-1])


def fail_if_held_back(version: "Version", activate: bool | None) -> None:
    """Exit with 1 if the activation check held the version back.

    A refit that merely did not win is no failure, and nor is a version sent with --no-activate.
    """
    held = version.held_back
    if held and held.reason != "no_win" and not version.active and activate is not False:
        raise typer.Exit(FAILED)
