"""Fitting, reporting, and the registry."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Path, Response

from calibrant.api import uses, work
from calibrant.api.exchange import Current
from calibrant.api.openapi import documented
from calibrant.formats import forms
from calibrant.formats.bodies import Form
from calibrant.library.exports import Export
from calibrant.schemas.base import MODEL_ID_PATTERN, Options
from calibrant.schemas.models import EventPage, Model, ModelPage, Version, VersionPage
from calibrant.schemas.options import PageOptions, Promotion
from calibrant.schemas.reports import Report

ModelId = Annotated[
    str, Path(pattern=MODEL_ID_PATTERN, openapi_examples={"churn": {"value": "churn"}})
]
Number = Annotated[int, Path(ge=1, le=2**31 - 1, openapi_examples={"first": {"value": 1}})]

router = APIRouter()


@router.post(
    "/models/{model_id}/fit", tags=["Fit"], status_code=201, **documented(forms.FIT, 409, once=True)
)
async def fit(model_id: ModelId, exchange: Current) -> Version:
    """Fit a new version on labeled scores. The first fit creates the model."""
    return await uses.fit(exchange, model_id)


@router.post("/report", tags=["Report"], **documented(forms.REPORT, 404, 409))
async def report(exchange: Current) -> Report:
    """Measure labeled scores, raw and after a model's calibrator. Nothing is stored."""
    return await uses.report(exchange)


@router.get("/models", tags=["Models"], **documented(PageOptions))
async def list_models(exchange: Current) -> ModelPage:
    """The models, in the order of their IDs."""
    services = exchange.services
    return await services.call(services.catalog.models, await exchange.options(PageOptions))


@router.get("/models/{model_id}", tags=["Models"], **documented(Options, 404))
async def get_model(model_id: ModelId, exchange: Current) -> Model:
    """What the model's scores are, and which version is active."""
    await exchange.options(Options)
    return await exchange.services.call(exchange.services.catalog.model, model_id)


@router.delete("/models/{model_id}", tags=["Models"], status_code=204, **documented(Options, 404))
async def delete_model(model_id: ModelId, exchange: Current) -> None:
    """Delete the model with its versions, observations and alerts. Its history stays."""
    await exchange.options(Options)
    await exchange.services.call(
        exchange.services.registry.delete, model_id, await exchange.caller()
    )


@router.get("/models/{model_id}/versions", tags=["Models"], **documented(PageOptions, 404))
async def list_versions(model_id: ModelId, exchange: Current) -> VersionPage:
    """The versions, newest first."""
    services = exchange.services
    return await services.call(
        services.catalog.versions, model_id, await exchange.options(PageOptions)
    )


@router.get("/models/{model_id}/versions/{version}", tags=["Models"], **documented(Options, 404))
async def get_version(model_id: ModelId, version: Number, exchange: Current) -> Version:
    """One version, with its evaluation."""
    await exchange.options(Options)
    return await exchange.services.call(exchange.services.catalog.version, model_id, version)


@router.put("/models/{model_id}/active", tags=["Models"], **documented(Form(Promotion), 404))
async def activate(model_id: ModelId, exchange: Current) -> Model:
    """Promote a version, or roll back to one. Every worker follows within a second."""
    services, promotion = exchange.services, await exchange.options(Promotion)
    return await services.call(
        services.registry.activate, model_id, promotion, await exchange.caller()
    )


@router.get("/models/{model_id}/history", tags=["Models"], **documented(PageOptions, 404))
async def get_history(model_id: ModelId, exchange: Current) -> EventPage:
    """Each fit, import, refit, activation and delete, newest first."""
    services = exchange.services
    return await services.call(
        services.catalog.history, model_id, await exchange.options(PageOptions)
    )


@router.get(
    "/models/{model_id}/versions/{version}/export",
    tags=["Models"],
    response_model=Export,
    **documented(Options, 404),
)
async def export_version(model_id: ModelId, version: Number, exchange: Current) -> Response:
    """The version as one self-contained document, for `calibrant.load` or an import."""
    await exchange.options(Options)
    document = await exchange.services.call(exchange.services.catalog.export, model_id, version)
    return Response(document, media_type="application/json")


@router.post(
    "/models/{model_id}/import",
    tags=["Models"],
    status_code=201,
    **documented(forms.IMPORT, 409, once=True),
)
async def import_version(model_id: ModelId, exchange: Current) -> Version:
    """Store an export as the model's next version."""
    services, body = exchange.services, await exchange.body()
    export, activate = await asyncio.to_thread(work.read_import, body)
    caller = await exchange.caller(body)
    return await services.call(services.registry.add, model_id, export, "import", activate, caller)
