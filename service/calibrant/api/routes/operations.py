"""Probes and metrics."""

import asyncio
from contextlib import suppress
from typing import Literal

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse

from calibrant.api import telemetry
from calibrant.api.exchange import Current
from calibrant.api.openapi import documented
from calibrant.errors import UnavailableError
from calibrant.schemas.base import Result

router = APIRouter(tags=["Operations"])


class Liveness(Result):
    status: Literal["ok"]


class Readiness(Result):
    status: Literal["ok", "degraded"]
    database: bool


@router.get("/healthz", openapi_extra={"security": []})
async def healthz() -> Liveness:
    """The process lives."""
    return Liveness(status="ok")


@router.get("/readyz", openapi_extra={"security": []})
async def readyz(exchange: Current) -> Readiness:
    """It can serve. Without its database it is `degraded`, and still serves the models it knows."""
    up = not exchange.services.cache.database_is_away
    return Readiness(status="ok" if up else "degraded", database=up)


@router.get("/metrics", response_class=PlainTextResponse, **documented(None))
async def metrics(exchange: Current) -> Response:
    """Prometheus metrics, summed over this replica's workers."""
    services, healths, undelivered = exchange.services, None, None
    with suppress(UnavailableError):
        healths = await services.call(services.monitors.healths)
        undelivered = await services.call(services.monitors.undelivered)
    text = await asyncio.to_thread(telemetry.render, healths, undelivered)
    return Response(text, media_type="text/plain; version=0.0.4; charset=utf-8")
