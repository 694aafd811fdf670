"""Whether the caller of the current request is still there. Work that has not begun needs one."""

from collections.abc import Callable
from contextvars import ContextVar

from calibrant.errors import UnavailableError

has_left: ContextVar[Callable[[], bool]] = ContextVar("has_left", default=lambda: False)
"""The first call starts watching the connection, so make one before a wait."""


class CallerLeftError(UnavailableError):
    code = "caller_left"

    def __init__(self) -> None:
        super().__init__("The caller hung up before the work began, so it was dropped.")


class OverloadedError(UnavailableError):
    code = "overloaded"

    def __init__(self, what: str, retry_after: float = 1) -> None:
        super().__init__(f"Too many {what} are waiting. Try again shortly.")
        self.retry_after = retry_after


def see_it_through() -> None:
    """From here on, this request's work goes on even if its caller leaves."""
    has_left.set(lambda: False)
