"""Errors as RFC 9457 problems."""

import logging
import math
from collections.abc import Mapping
from http import HTTPStatus

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.routing import compile_path

from calibrant.errors import (
    CalibrantError,
    InvalidInputError,
    NotFoundError,
    UnavailableError,
    quote,
)
from calibrant.schemas.models import Problem
from calibrant.server.api.keys import Right

MEDIA_TYPE = "application/problem+json"
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}

log = logging.getLogger(__name__)


def as_known(error: Exception, request_id: str) -> CalibrantError:
    """Any failure as one of ours. What the caller is not told goes to the log."""
    if isinstance(error, MemoryError):
        return UnavailableError(
            "The server is out of memory. Try again, or send less.", "overloaded"
        )
    if not isinstance(error, CalibrantError):
        log.error("Unexpected error", exc_info=error, extra={"fields": {"request_id": request_id}})
        return CalibrantError(f"An unexpected error was logged under request ID {request_id}.")
    if isinstance(error, UnavailableError) and error.__cause__:
        log.warning("%s", error.__cause__, extra={"fields": {"request_id": request_id}})
    return error


def of(error: CalibrantError, path: str) -> Response:
    wait = min(math.ceil(getattr(error, "retry_after", 0)), 60)
    headers = {"Retry-After": str(wait)} if wait else None
    return _answer(path, error.status, error.code, error.detail, headers)


def _answer(
    path: str, status: int, code: str, detail: str, headers: Mapping[str, str] | None
) -> Response:
    printable = detail.encode(errors="replace").decode()
    headers = headers or _HEADERS.get(status)
    if f"{path}/".startswith("/v2/"):  # the inference protocol has its own form
        return JSONResponse({"error": printable}, 400 if status == 422 else status, headers)
    title = HTTPStatus(status).phrase
    body = Problem(type="about:blank", title=title, status=status, detail=printable, code=code)
    return Response(body.model_dump_json(), status, headers, MEDIA_TYPE)


def own_the_framework_errors(app: FastAPI) -> None:
    """FastAPI's own answers are not problems, and echo the input."""

    @app.exception_handler(RequestValidationError)
    async def bad_path(_request: Request, error: RequestValidationError) -> Response:
        first = error.errors()[0]
        rule = first["msg"][0].lower() + first["msg"][1:]
        raise InvalidInputError(f"{first['loc'][-1]} is {quote(first['input'])}, but the {rule}.")

    @app.exception_handler(HTTPException)
    async def no_route(connection: Request, error: HTTPException) -> Response:
        request = connection.scope["request"]
        in_browser = b"text/html" in request.headers.get(b"accept", b"")
        if connection.method == "GET" and (in_browser or request.path.startswith("/ui/")):
            request.is_page = True
            await request.read_session()
        request.authorize(Right.READ)  # strangers learn nothing of the routes
        if request.is_page:
            raise NotFoundError(f"There is no page {quote(request.path)}.")
        code = HTTPStatus(error.status_code).name.lower()
        detail = f"There is no route {connection.method} {quote(request.path)}. See /docs."
        allowed = _methods(app, request.path) if error.status_code == 405 else None
        headers = {"Allow": allowed} if allowed else error.headers
        return _answer(request.path, error.status_code, code, detail, headers)


def _methods(app: FastAPI, path: str) -> str:
    """Starlette would list only the methods of the first route that matches."""
    return ", ".join(
        method.upper()
        for template, operations in app.openapi()["paths"].items()
        if compile_path(template)[0].match(path)
        for method in operations
    )
