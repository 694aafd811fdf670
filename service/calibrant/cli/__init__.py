"""The command line. Commands import what they need when they run, so that --help is instant."""

import os
import sys

from calibrant.cli.commands import app
from calibrant.cli.flags import printable
from calibrant.errors import CalibrantError, InvalidInputError, UnavailableError

BAD_INPUT, REFUSED, UNAVAILABLE = 2, 3, 4


def main() -> None:
    try:
        app(prog_name="calibrant")
    except BrokenPipeError:  # `| head` has all that it wants
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        _fail(f"{error.filename or 'The system'}: {error.strerror or error}.", BAD_INPUT)
    except InvalidInputError as error:
        _fail(error.detail, BAD_INPUT)
    except CalibrantError as error:
        _fail(error.detail, UNAVAILABLE if isinstance(error, UnavailableError) else REFUSED)


def _fail(detail: str, code: int) -> None:
    print(f"Error: {printable(detail)}", file=sys.stderr)
    sys.exit(code)
