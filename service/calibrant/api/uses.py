"""Calls with a body, as the routes and the dashboard both make them."""

import asyncio

from calibrant.api import telemetry, work
from calibrant.api.exchange import Exchange
from calibrant.formats import forms
from calibrant.formats.bodies import CSV, JSON
from calibrant.schemas.models import Version
from calibrant.schemas.reports import Report

_LIGHT_BYTES = 1 << 17


async def fit(exchange: Exchange, model_id: str) -> Version:
    services, body = exchange.services, await exchange.body()
    forms.FIT.require_type(body)
    caller = await exchange.caller(body)
    if first := await services.call(services.catalog.first_reply, caller, Version):
        return first
    known = await services.call(services.catalog.space, model_id)
    export, activate = await asyncio.wrap_future(services.jobs.submit(work.fit, body, known))
    version = await services.call(services.registry.add, model_id, export, "fit", activate, caller)
    telemetry.rows("fit").inc(version.n)
    return version


async def report(exchange: Exchange) -> Report:
    """A small report is made here, so that it never queues behind a fit."""
    services, body = exchange.services, await exchange.body()
    if light := len(body.content) < _LIGHT_BYTES and body.media_type in (JSON, CSV):
        options, payload = await asyncio.to_thread(forms.REPORT.read, body)
        light = "segments" not in payload.rows
    else:
        options, payload = await asyncio.wrap_future(services.jobs.submit(forms.REPORT.read, body))
    export = (
        (await services.served(options.model_id, options.version)).export
        if options.model_id
        else None
    )
    if light:
        result = await asyncio.to_thread(work.report, options, payload, export)
    else:
        result = await asyncio.wrap_future(
            services.jobs.submit(work.report, options, payload, export)
        )
    telemetry.rows("report").inc(result.n)
    return result
