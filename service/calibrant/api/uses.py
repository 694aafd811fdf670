"""Calls with a body, as the routes and the dashboard both make them."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from calibrant.api import telemetry, work
from calibrant.api.exchange import Exchange
from calibrant.formats import forms
from calibrant.schemas.models import Version
from calibrant.schemas.reports import Report

_LIGHT_BYTES = 1 << 17


async def fit(exchange: Exchange, model_id: str) -> Version:
    services, body = exchange.services, await exchange.body()
    forms.FIT.require_type(body)
    caller = await exchange.caller(body)
    if first := await services.first_reply(caller, Version):
        return first
    known = await services.call(services.catalog.space, model_id)
    export, activate = await asyncio.wrap_future(services.jobs.submit(work.fit, body, known))
    version = await services.call(services.registry.add, model_id, export, "fit", activate, caller)
    telemetry.rows("fit").inc(version.n)
    return version


async def report(exchange: Exchange) -> Report:
    """A small report is made here, so that it never queues behind a fit."""
    services, body = exchange.services, await exchange.body()

    def run(light: bool, step: Callable[..., Any], *arguments: object) -> Awaitable[Any]:
        if light:
            return asyncio.to_thread(step, *arguments)
        return asyncio.wrap_future(services.jobs.submit(step, *arguments))

    light = len(body.content) < _LIGHT_BYTES and body.unpacked_size() < _LIGHT_BYTES
    options, payload = await run(light, forms.REPORT.read, body)
    export = known = None
    if options.model_id:
        served = await services.served(options.model_id, options.version)
        export, known = served.export, services.cache.space(served)
    light = light and "segments" not in payload.rows
    result: Report = await run(light, work.report, options, payload, export, known)
    telemetry.rows("report").inc(result.n)
    return result
