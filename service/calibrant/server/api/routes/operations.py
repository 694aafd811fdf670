"""Probes and metrics."""

import asyncio
from contextlib import suppress
from typing import Literal

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from pydantic import Field

from calibrant.errors import UnavailableError
from calibrant.schemas.base import Result
from calibrant.server.api.openapi import documented
from calibrant.server.api.rights import MayRead, Public
from calibrant.server.store import alerts, monitors
from calibrant.server.usecases import telemetry

router = APIRouter(tags=["Operations"])


class Liveness(Result):
    status: Literal["ok"]


class Readiness(Result):
    status: Literal["ok", "degraded"]
    database: bool
    """Whether this replica can write to its database."""
    reason: Literal["database_unavailable", "newer_schema"] | None = Field(
        None, exclude_if=lambda reason: reason is None
    )
    """Why it is degraded."""


@router.get("/healthz", openapi_extra={"security": []})
async def healthz(_: Public) -> Liveness:
    """The process lives."""
    return Liveness(status="ok")


@router.get("/readyz", openapi_extra={"security": []})
async def readyz(request: Public) -> Readiness:
    """It can serve.

    If its database is away, full, or upgraded by a newer release, it is `degraded`, and still
    serves the models it knows.
    """
    reason = request.backend.trouble()
    return Readiness(status="degraded" if reason else "ok", database=not reason, reason=reason)


@router.get("/metrics", response_class=PlainTextResponse, **documented(None))
async def metrics(request: MayRead) -> Response:
    """Prometheus metrics, summed over this replica's workers."""
    healths = undelivered = None
    with suppress(UnavailableError):
        healths = await request.backend.read(monitors.healths, request.key.allowed)
        undelivered = await request.backend.read(alerts.count_messages)
    text = await asyncio.to_thread(
        telemetry.render, healths, undelivered, not request.backend.trouble(), request.key.allowed
    )
    return Response(text, media_type="text/plain; version=0.0.4; charset=utf-8")
