"""Building calls, retrying them and reading their errors. Nothing here does input or output."""

import random
import uuid
from collections.abc import Generator
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

import httpx2
import orjson
from pydantic import BaseModel, ValidationError

from calibrant import errors, limits
from calibrant.client.encoding import given
from calibrant.schemas.base import FROM_SERVICE
from calibrant.schemas.models import Problem
from calibrant.schemas.options import CalibrateOptions

Result = TypeVar("Result")
_BUSY = (429, 502, 503, 504)
_ERRORS: dict[int, type[errors.CalibrantError]] = {
    400: errors.UnreadableError,
    401: errors.UnauthorizedError,
    403: errors.ForbiddenError,
    404: errors.NotFoundError,
    409: errors.ConflictError,
    413: errors.TooLargeError,
    415: errors.UnsupportedTypeError,
    422: errors.InvalidInputError,
    **dict.fromkeys(_BUSY, errors.UnavailableError),
}
Item = TypeVar("Item", bound=BaseModel)
NOT_IN_THE_BODY = {"model_id": None, "idempotency_key": None}


@dataclass(frozen=True)
class ApiCall:
    method: str
    url: str
    params: dict[str, Any] = field(default_factory=dict)
    content: bytes | None = None
    headers: dict[str, str] = field(default_factory=dict)
    slow: bool = False

    def arguments(self, timeout: float | None) -> dict[str, Any]:
        """Return the keyword arguments for httpx's ``request``, with the timeout to use."""
        seconds = timeout or (900 if self.slow else 30)
        given = {name: value for name, value in vars(self).items() if name != "slow"}
        return given | {"timeout": httpx2.Timeout(seconds, connect=min(seconds, 5))}


Flow = Generator[ApiCall, httpx2.Response, Result]
"""A call: it yields requests, is sent their successful responses, and returns its result."""
Outcome = httpx2.Response | httpx2.TransportError | None


def with_retries(flow: Flow[Result], retries: int) -> Generator[ApiCall | float, Outcome, Result]:
    """Run a call with retries, yielding the requests to send and the seconds to wait.

    A retry repeats the same request, with the same idempotency key.
    """
    try:
        request = next(flow)
        while True:
            for attempt in range(max(retries, 0) + 1):
                outcome = yield request
                error = _error(outcome)
                can_retry = (
                    isinstance(error, errors.UnavailableError) and error.code != "job_timeout"
                )
                if not can_retry or attempt == retries:
                    break
                yield _pause(outcome, attempt)
            if error:
                raise error
            request = flow.send(cast(httpx2.Response, outcome))
    except StopIteration as done:
        return cast(Result, done.value)


def _pause(outcome: Outcome, attempt: int) -> float:
    """Return the seconds to wait before a retry: exponential backoff, or Retry-After if longer."""
    asked = outcome.headers.get("retry-after", "") if isinstance(outcome, httpx2.Response) else ""
    back_off = 0.25 * 2.0 ** min(attempt, 7) * random.uniform(1, 1.5)
    return min(max(back_off, int(asked) if asked.isdecimal() else 0), 30)


def _error(outcome: Outcome) -> errors.CalibrantError | None:
    """Convert a failed response or a transport error to a Calibrant error. A success gives None."""
    if isinstance(outcome, httpx2.TransportError):
        url = outcome.request.url
        detail = (
            f"No answer from {url.scheme}://{url.netloc.decode()}: "
            f"{str(outcome).rstrip('.') or type(outcome).__name__}."
        )
        return errors.UnavailableError(
            f"{detail} Is `calibrant serve` running there?", "unreachable"
        )
    if outcome is None or outcome.is_success:
        return None
    kind = _ERRORS.get(outcome.status_code, errors.CalibrantError)
    try:
        problem = Problem.model_validate_json(outcome.content)
    except ValidationError as cause:  # a proxy's page, or another service
        error = kind(
            f"The answer was {outcome.status_code} {outcome.reason_phrase}, and not from Calibrant."
        )
        error.__cause__ = cause
        return error
    return kind(problem.detail, problem.code)


def path_of(model_id: str, rest: str = "") -> str:
    """Return the URL path of a model's route, after validating the model ID."""
    CalibrateOptions.read({"model_id": model_id})  # an ID such as "a/../b" must not become a path
    return f"/models/{model_id}{rest}"


def with_body(method: str, path: str, body: tuple[bytes, str], *, slow: bool = False) -> ApiCall:
    return ApiCall(method, path, content=body[0], headers={"Content-Type": body[1]}, slow=slow)


def once(path: str, body: tuple[bytes, str], key: str | None, method: str = "POST") -> ApiCall:
    """Build a write request with an idempotency key, so that a retry takes effect only once."""
    request = with_body(method, path, body, slow=True)
    request.headers["Idempotency-Key"] = key or str(uuid.uuid4())
    return request


def result_of(kind: type[Item], request: ApiCall) -> Flow[Item]:
    """Send one request, and parse its JSON response as ``kind``."""
    response = yield request
    return kind.model_validate_json(response.content, extra="ignore", context=FROM_SERVICE)


def all_pages(kind: type[Item], path: str, name: str, **options: object) -> Flow[list[Item]]:
    """Fetch every page of a list, and return the items that the pages hold under ``name``."""
    items = []
    cursor = None
    while True:
        page = orjson.loads(
            (yield ApiCall("GET", path, given(limit=limits.PAGE, cursor=cursor, **options))).content
        )
        items += [kind.model_validate(item, context=FROM_SERVICE) for item in page[name]]
        if (cursor := page["next_cursor"]) is None:
            return items
