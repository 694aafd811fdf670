"""Observations, drift, alerts and refit."""

import asyncio

from fastapi import APIRouter

from calibrant import limits
from calibrant.api import telemetry, work
from calibrant.api.exchange import Current
from calibrant.api.openapi import documented
from calibrant.api.routes.models import ModelId
from calibrant.batch import Space
from calibrant.formats import forms
from calibrant.formats.bodies import Form
from calibrant.schemas.base import Options
from calibrant.schemas.models import Version
from calibrant.schemas.monitoring import (
    AlertPage,
    Drift,
    DriftOptions,
    Ingested,
    MonitorSettings,
    RefitOptions,
)
from calibrant.schemas.options import PageOptions

router = APIRouter(tags=["Monitor"])


@router.post("/models/{model_id}/observations", **documented(forms.OBSERVE, 404, 409, once=True))
async def observe(model_id: ModelId, exchange: Current) -> Ingested:
    """Store `scores` with `labels`; or `ids` with either or both, in any order of arrival."""
    services, body = exchange.services, await exchange.body()
    caller = await exchange.caller(body)
    if first := await services.first_reply(caller, Ingested):
        return first
    model = await services.call(services.catalog.model, model_id)
    batch = await asyncio.to_thread(work.read_observed, body, Space.of_model(model))
    counts = await services.call(services.monitors.observe, model_id, batch, caller)
    telemetry.rows("observe").inc(batch.n)
    return counts


@router.get("/models/{model_id}/drift", **documented(DriftOptions, 404))
async def get_drift(model_id: ModelId, exchange: Current) -> Drift:
    """Whether calibration holds, whether the scores have moved, and both over time."""
    services = exchange.services
    return await services.call(
        services.monitors.drift, model_id, await exchange.options(DriftOptions)
    )


@router.get("/models/{model_id}/monitor", **documented(Options, 404))
async def get_monitor(model_id: ModelId, exchange: Current) -> MonitorSettings:
    """The monitor's settings."""
    await exchange.options(Options)
    return await exchange.services.call(exchange.services.monitors.settings, model_id)


@router.patch("/models/{model_id}/monitor", **documented(Form(MonitorSettings), 404))
async def configure_monitor(model_id: ModelId, exchange: Current) -> MonitorSettings:
    """Change the settings that are sent, and keep the others."""
    services, patch = exchange.services, await exchange.options(MonitorSettings)
    return await services.call(services.monitors.configure, model_id, patch)


@router.get("/models/{model_id}/alerts", **documented(PageOptions, 404))
async def list_alerts(model_id: ModelId, exchange: Current) -> AlertPage:
    """One alert for each episode, newest first."""
    services = exchange.services
    return await services.call(
        services.monitors.alerts, model_id, await exchange.options(PageOptions)
    )


@router.post(
    "/models/{model_id}/refit",
    status_code=201,
    **documented(Form(RefitOptions), 404, 409, once=True),
)
async def refit(model_id: ModelId, exchange: Current) -> Version:
    """Fit a version on stored observations. It is activated only if it wins on the newest rows."""
    services, body = exchange.services, await exchange.body(limits.OPTIONS_BYTES)
    options, caller = Form(RefitOptions).read(body)[0], await exchange.caller(body)
    if first := await services.first_reply(caller, Version):
        return first
    attempt = await services.call(services.refits.start, model_id, options)
    await asyncio.wrap_future(attempt.job)
    return await services.call(services.refits.finish, attempt, options.activate, caller)
