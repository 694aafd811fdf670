"""Observations, drift, alerts and refit."""

import math

from fastapi import APIRouter

from calibrant import limits
from calibrant.formats import forms
from calibrant.formats.bodies import Form
from calibrant.schemas.base import Options
from calibrant.schemas.models import Version
from calibrant.schemas.monitoring import (
    AlertPage,
    Drift,
    DriftOptions,
    Ingested,
    MonitorPatch,
    MonitorSettings,
    RefitOptions,
)
from calibrant.schemas.options import PageOptions
from calibrant.schemas.records import Erased, Erasure, ObservationPage, RecordOptions
from calibrant.server.api.openapi import documented
from calibrant.server.api.rights import MayAdminister, MayFit, MayRead, MayScore
from calibrant.server.api.routes.models import ModelId
from calibrant.server.store import records
from calibrant.server.usecases import fit as fitting
from calibrant.server.usecases import observe as observing

router = APIRouter(tags=["Monitor"])


@router.post("/models/{model_id}/observations", **documented(forms.OBSERVE, 404, 409, once=True))
async def observe(model_id: ModelId, request: MayScore) -> Ingested:
    """Store `scores` with `labels`; or `ids` with either or both, in any order of arrival."""
    rows = await request.upload(forms.OBSERVE)
    return await observing.observe(request.backend, model_id, rows, await request.caller(rows.body))


@router.get("/models/{model_id}/observations", **documented(RecordOptions, 404))
async def list_observations(model_id: ModelId, request: MayAdminister) -> ObservationPage:
    """The stored observations, oldest first."""
    options = await request.options(RecordOptions)
    return await request.backend.read_model(model_id, records.page, options)


@router.post("/models/{model_id}/observations/erase", **documented(Form(Erasure), 404, once=True))
async def erase_observations(model_id: ModelId, request: MayAdminister) -> Erased:
    """Erase observations by ID or by age. The history keeps their count, and never their IDs."""
    asked, caller = await request.change(Erasure, limits.ERASED_IDS * limits.NAME_LENGTH * 2)
    return await observing.erase(request.backend, model_id, asked, caller)


@router.get("/models/{model_id}/drift", **documented(DriftOptions, 404))
async def get_drift(model_id: ModelId, request: MayRead) -> Drift:
    """Whether calibration holds, whether the scores have moved, and both over time."""
    options = await request.options(DriftOptions)
    backend = request.backend
    async with (backend.wide_reads if options.since else backend.reads).of(model_id):
        return await request.run(backend.monitors.drift, model_id, options)


@router.get("/models/{model_id}/monitor", **documented(Options, 404))
async def get_monitor(model_id: ModelId, request: MayRead) -> MonitorSettings:
    """The monitor's settings."""
    await request.options(Options)
    return await request.run(request.backend.monitors.settings, model_id)


@router.patch("/models/{model_id}/monitor", **documented(Form(MonitorPatch), 404, 409))
async def configure_monitor(model_id: ModelId, request: MayFit) -> MonitorSettings:
    """Change the settings that are sent, and keep the others. The history records each change."""
    patch = await request.options(MonitorPatch)
    caller = await request.caller()
    most_erased = math.inf if request.key.may_erase else 0
    return await request.run(
        request.backend.monitors.configure, model_id, patch, caller, most_erased
    )


@router.get("/models/{model_id}/alerts", **documented(PageOptions, 404))
async def list_alerts(model_id: ModelId, request: MayRead) -> AlertPage:
    """One alert for each episode, newest first."""
    return await request.backend.review(
        request.backend.monitors.alerts, model_id, await request.options(PageOptions)
    )


@router.post(
    "/models/{model_id}/refit",
    status_code=201,
    **documented(Form(RefitOptions), 404, 409, once=True),
)
async def refit(model_id: ModelId, request: MayFit) -> Version:
    """Fit a version on stored observations. It is activated only if it wins on the newest rows."""
    options, caller = await request.change(RefitOptions)
    return await fitting.refit(request.backend, model_id, options, caller)
