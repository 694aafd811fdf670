"""The one middleware: who is calling, errors as problems, metrics and the log."""

import logging
from collections.abc import Callable
from time import perf_counter

from fastapi import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from calibrant.errors import CalibrantError
from calibrant.server.api import problems
from calibrant.server.api.keys import Right
from calibrant.server.api.request import Request, Worker
from calibrant.server.api.routes import calibrate, following, inference
from calibrant.server.jobs import threads
from calibrant.server.usecases import telemetry

_QUIET_ROUTES = frozenset(
    {
        "/calibrate",
        "/healthz",
        "/readyz",
        "/metrics",
        "/v2/health/live",
        "/v2/health/ready",
        inference.ACTIVE,
        inference.PINNED,
        following.TRAFFIC,
    }
)
_SERVING_ROUTES = (
    "/calibrate",
    inference.ACTIVE,
    inference.PINNED,
    "/models/{model_id}/observations",
)

log = logging.getLogger("calibrant.requests")


class Middleware:
    def __init__(
        self,
        app: ASGIApp,
        worker: Worker,
        error_page: Callable[[Request, CalibrantError], Response],
    ) -> None:
        self._app = app
        self._worker = worker
        self._error_page = error_page
        telemetry.expect_failures(_SERVING_ROUTES)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        started = perf_counter()
        method = scope["method"]
        if method == "HEAD":  # routed as a GET; the server keeps its own scope, and sends no body
            scope = {**scope, "method": "GET"}
        scope["request"] = request = Request(self._worker, scope, receive, send)
        watching = threads.has_hung_up.set(request.has_hung_up)
        route = None
        try:
            request.key = self._worker.keys.of_header(method, request.headers)
            # These two skip routing: it costs more than calibrating one score.
            if method == "POST" and request.path == "/calibrate":
                route = request.path
                request.authorize(Right.SCORE)
                await calibrate.answer(request)
            elif method == "POST" and (named := inference.PATH.fullmatch(request.path)):
                route = inference.PINNED if named[2] else inference.ACTIVE
                request.authorize(Right.SCORE)
                await inference.answer(request, *named.groups())
            else:
                await self._app(scope, receive, request.send)
        except Exception as failure:
            if request.status:
                raise
            error = problems.as_known(failure, request.request_id.decode())
            wants_html = b"text/html" in request.headers.get(b"accept", b"")
            on_page = request.is_page or (wants_html and error.code == "foreign_host")
            if on_page and (wants_html or method == "GET"):
                response = self._error_page(request, error)
            else:
                response = problems.of(error, request.path)
            await response(scope, receive, request.send)
        finally:
            request.release()
            threads.has_hung_up.reset(watching)
            del scope["request"]  # a cycle would leave every request to the garbage collector
            # The route's template, never the path: a caller must not be able to mint labels.
            route = route or getattr(scope.get("route"), "path", "other")
            seconds = perf_counter() - started
            telemetry.count_request(method, route, request.status, seconds)
            is_poll = (method, route) == ("GET", following.ACTIVE)
            quiet = (route in _QUIET_ROUTES or is_poll) and request.status < 400
            if log.isEnabledFor(level := logging.DEBUG if quiet else logging.INFO):
                _log(level, request, seconds)


def _log(level: int, request: Request, seconds: float) -> None:
    fields = {
        "request_id": request.request_id.decode(),
        "method": request.scope["method"],
        "path": request.scope["path"][:300],
        "status": request.status,
        "milliseconds": round(seconds * 1_000, 2),
        "actor": request.key.name,
    }
    log.log(level, "request", extra={"fields": fields})
