"""The one middleware: access before any body is read, errors as problems, metrics and the log."""

import logging
from collections.abc import Callable
from time import perf_counter

from fastapi import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from calibrant.api import problems, telemetry
from calibrant.api.access import is_page
from calibrant.api.exchange import Exchange, Worker
from calibrant.api.routes import calibrate
from calibrant.errors import CalibrantError

_QUIET_ROUTES = frozenset({"/calibrate", "/healthz", "/readyz", "/metrics"})

log = logging.getLogger("calibrant.requests")


class Gate:
    def __init__(
        self,
        app: ASGIApp,
        worker: Worker,
        error_page: Callable[[Exchange, CalibrantError], Response],
    ) -> None:
        self._app, self._worker, self._error_page = app, worker, error_page

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        started = perf_counter()
        method, path = scope["method"], scope["path"]
        scope["exchange"] = exchange = Exchange(self._worker, scope, receive, send)
        is_calibrate = path == "/calibrate" and method == "POST"
        try:
            exchange.key = self._worker.access.admit(method, path, exchange.headers)
            if is_calibrate:
                # Its own route would do just this, after routing that takes longer than one score.
                await calibrate.answer(exchange)
            else:
                await self._app(scope, receive, exchange.send)
        except Exception as failure:
            if exchange.status:
                raise
            error = problems.as_known(failure, exchange.request_id.decode())
            if is_page(path) and (
                method == "GET" or b"text/html" in exchange.headers.get(b"accept", b"")
            ):
                response = self._error_page(exchange, error)
            else:
                response = problems.problem(error.status, error.code, error.detail)
            await response(scope, receive, exchange.send)
        finally:
            exchange.release()
            del scope["exchange"]  # a cycle would leave every request to the garbage collector
            # The route's template, never the path: a caller must not be able to mint labels.
            route = path if is_calibrate else getattr(scope.get("route"), "path", "other")
            seconds = perf_counter() - started
            telemetry.count_request(method, route, exchange.status, seconds)
            level = (
                logging.DEBUG if route in _QUIET_ROUTES and exchange.status < 400 else logging.INFO
            )
            if log.isEnabledFor(level):
                _log(level, exchange, seconds)


def _log(level: int, exchange: Exchange, seconds: float) -> None:
    fields = {
        "request_id": exchange.request_id.decode(),
        "method": exchange.scope["method"],
        "path": exchange.scope["path"][:300],
        "status": exchange.status,
        "milliseconds": round(seconds * 1_000, 2),
        "actor": exchange.key.fingerprint if hasattr(exchange, "key") else None,
    }
    log.log(level, "request", extra={"fields": fields})
