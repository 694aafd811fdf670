"""What can go wrong. The library, the service and the client raise the same tree."""

import json
import reprlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import ClassVar


@dataclass(frozen=True)
class Option:
    """An option, perhaps with a value, inside a message. The command shows it as a flag."""

    name: str
    value: object = None

    def __str__(self) -> str:
        if isinstance(self.value, list):
            return f"{self.name} [{', '.join(map(quote, self.value))}]"
        return self.name if self.value is None else f"{self.name} {quote(self.value)}"


@dataclass(frozen=True)
class Hint:
    """Words that the command line or a page has to put differently."""

    text: str
    command: str | None = None
    page: str | None = None

    def __str__(self) -> str:
        return str.__str__(self.text)


class Message(str):
    """A sentence for the API and Python. The command and the dashboard reword its parts."""

    parts: tuple[str | Option | Hint, ...] = ()


def say(*parts: str | Option | Hint) -> Message:
    message = Message("".join(map(str, parts)))
    message.parts = parts
    return message


class CalibrantError(Exception):
    """The root of the tree. ``status`` and ``code`` are those of the HTTP problem."""

    status: ClassVar[int] = 500
    code = "internal_error"

    def __init__(self, detail: str, code: str | None = None) -> None:
        super().__init__(detail)
        self.detail = detail
        if code is not None:
            self.code = code


class InvalidInputError(CalibrantError, ValueError):
    """A value breaks a rule."""

    status: ClassVar[int] = 422
    code = "invalid_input"


class InvalidRowError(InvalidInputError):
    """One row breaks a rule. It keeps its place, so that a file can name the line instead."""

    code = "invalid_row"

    def __init__(self, field: str, index: tuple[int, ...], value: object, rule: str) -> None:
        self.field = field
        self.index = tuple(int(i) for i in index)
        self.value = value
        self.rule = rule
        shown = "empty" if isinstance(value, str) and not value else quote(value)
        self.complaint = say(f"is {shown}, but ", rule)
        super().__init__(say(f"{field}{''.join(f'[{i}]' for i in self.index)} ", self.complaint))

    def __reduce__(self) -> tuple[object, ...]:
        return InvalidInputError, (self.detail, self.code)


class UnreadableError(InvalidInputError):
    """The bytes are not what their type says."""

    status = 400
    code = "unreadable_body"


class UnauthorizedError(CalibrantError):
    """The key is missing or unknown."""

    status = 401
    code = "unauthorized"


class ForbiddenError(CalibrantError):
    """The caller may not do this."""

    status = 403
    code = "forbidden"


class NotFoundError(CalibrantError):
    """There is no such model, version or route."""

    status = 404
    code = "not_found"


class ConflictError(CalibrantError):
    """The request contradicts what is stored."""

    status = 409
    code = "conflict"


class TooLargeError(InvalidInputError):
    """The input is over a documented limit."""

    status = 413
    code = "too_large"


class UnsupportedTypeError(InvalidInputError):
    """The body or file is of a type that is not read here."""

    status = 415
    code = "unsupported_media_type"


class UnavailableError(CalibrantError):
    """The service is overloaded or out of reach, or its database is. Try again."""

    status = 503
    code = "unavailable"


class CalibrantWarning(UserWarning):
    """The answer stands, but may not be the one that was meant."""


def quote(value: object) -> str:
    """Spell a user's value for a message: as JSON would, and never at length."""
    shape = tuple(getattr(value, "shape", ()))
    if len(shape) > 1 or sum(shape) > 100:
        return f"an array of shape {shape}"
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        value = int(value)
    if isinstance(value, str):
        printable = value[:60].encode(errors="replace").decode()
        return json.dumps(printable + "…" * (len(value) > 60), ensure_ascii=False)
    if isinstance(value, int) and value.bit_length() > 128:
        return "a huge integer"
    if value is None or isinstance(value, int | float):
        return json.dumps(value)
    return reprlib.repr(value)[:80]


def listed(items: Iterable[object], most: int = 5) -> str:
    """The first few items, and how many more there are."""
    every = list(map(str, items))
    return ", ".join(every[:most]) + (f" and {len(every) - most:,} more" if every[most:] else "")


@contextmanager
def needing_the_whole_product(name: str, kind: type[Exception] = ImportError) -> Iterator[None]:
    """Around an import of what calibrant-client lacks."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise kind(
            f"{name} needs {error.name}, which is not part of calibrant-client. Install the whole "
            "calibrant for it."
        ) from None
