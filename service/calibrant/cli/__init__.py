"""The command line. Commands import what they need when they run, so that --help is instant."""

import sys
import traceback

from calibrant.cli.commands import app
from calibrant.cli.flags import printable
from calibrant.errors import CalibrantError, InvalidInputError, UnauthorizedError, UnavailableError

BAD_INPUT = 2
REFUSED = 3
UNAVAILABLE = 4
CRASHED = 70
PIPE_CLOSED = 141


def main() -> None:
    """Run the command line, and turn each kind of error into a message and an exit code."""
    try:
        app(prog_name="calibrant")
    except SystemExit as stop:
        # Typer and Rich exit with 1 on a closed pipe, but here 1 means that --fail-on was met.
        sys.exit(PIPE_CLOSED if isinstance(stop.__context__, BrokenPipeError) else stop.code)
    except OSError as error:
        _fail(f"{error.filename or 'The system'}: {error.strerror or error}.", BAD_INPUT)
    except InvalidInputError as error:
        _fail(error.detail, BAD_INPUT)
    except UnauthorizedError:
        _fail("The key is missing or unknown. Set CALIBRANT_API_KEY.", REFUSED)
    except CalibrantError as error:
        _fail(error.detail, UNAVAILABLE if isinstance(error, UnavailableError) else REFUSED)
    except Exception:  # Python's own exit code is 1, which here means that --fail-on was met
        traceback.print_exc()
        sys.exit(CRASHED)


def _fail(detail: str, code: int) -> None:
    from calibrant.text.wording import on_the_command_line

    print(f"Error: {printable(on_the_command_line(detail))}", file=sys.stderr)
    sys.exit(code)
