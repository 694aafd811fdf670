"""Fitting, reporting, and the registry."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Path, Response

from calibrant.formats import forms
from calibrant.formats.bodies import Form
from calibrant.formats.portable.formats import MEDIA_TYPES, converted
from calibrant.maps.export import Export
from calibrant.schemas.base import MODEL_ID_PATTERN, Options
from calibrant.schemas.decisions import Thresholds
from calibrant.schemas.models import EventPage, Model, ModelPage, Version, VersionPage
from calibrant.schemas.options import ExportOptions, PageOptions, Promotion
from calibrant.schemas.reports import Report
from calibrant.server.api.examples import MODEL_ID
from calibrant.server.api.openapi import documented
from calibrant.server.api.rights import MayAdminister, MayFit, MayRead, MayScore
from calibrant.server.store import history, models
from calibrant.server.usecases import fit as fitting
from calibrant.server.usecases import report as reporting

ModelId = Annotated[
    str, Path(pattern=MODEL_ID_PATTERN, openapi_examples={MODEL_ID: {"value": MODEL_ID}})
]
Number = Annotated[int, Path(ge=1, le=2**31 - 1, openapi_examples={"first": {"value": 1}})]

router = APIRouter()


@router.post(
    "/models/{model_id}/fit", tags=["Fit"], status_code=201, **documented(forms.FIT, 409, once=True)
)
async def fit(model_id: ModelId, request: MayFit) -> Version:
    """Fit a new version on labeled scores. The first fit creates the model."""
    rows = await request.upload(forms.FIT)
    return await fitting.fit(request.backend, model_id, rows, await request.caller(rows.body))


@router.post("/report", tags=["Report"], **documented(forms.REPORT, 404, 409))
async def report(request: MayScore) -> Report:
    """Measure labeled scores, raw and after a model's calibrator. Nothing is stored."""
    return await reporting.report(
        request.backend, await request.upload(forms.REPORT), request.key.allowed
    )


@router.post("/thresholds", tags=["Report"], **documented(forms.THRESHOLDS, 404, 409))
async def thresholds(request: MayScore) -> Thresholds:
    """Find the cutoff for one goal: least cost, a precision, a recall, or prediction sets."""
    return await reporting.thresholds(
        request.backend, await request.upload(forms.THRESHOLDS), request.key.allowed
    )


@router.get("/models", tags=["Models"], **documented(PageOptions))
async def list_models(request: MayRead) -> ModelPage:
    """The models, in the order of their IDs."""
    return await request.backend.read(
        models.page, await request.options(PageOptions), request.key.allowed
    )


@router.get("/models/{model_id}", tags=["Models"], **documented(Options, 404))
async def get_model(model_id: ModelId, request: MayRead) -> Model:
    """What the model's scores are, and which version is active."""
    await request.options(Options)
    return await request.backend.model(model_id)


@router.get("/models/{model_id}/versions", tags=["Models"], **documented(PageOptions, 404))
async def list_versions(model_id: ModelId, request: MayRead) -> VersionPage:
    """The versions, newest first."""
    options = await request.options(PageOptions)
    return await request.backend.read_model(model_id, models.page_versions, options)


@router.get("/models/{model_id}/versions/{version}", tags=["Models"], **documented(Options, 404))
async def get_version(model_id: ModelId, version: Number, request: MayRead) -> Version:
    """One version, with its evaluation."""
    await request.options(Options)
    return await request.backend.read_model(model_id, models.get_version, version)


@router.put(
    "/models/{model_id}/active", tags=["Models"], **documented(Form(Promotion), 404, once=True)
)
async def activate(model_id: ModelId, request: MayFit) -> Model:
    """Promote a version, or roll back to one. Every worker follows within a second."""
    promotion, caller = await request.change(Promotion)
    return await request.run(request.backend.registry.activate, model_id, promotion, caller)


@router.get("/models/{model_id}/history", tags=["Models"], **documented(PageOptions, 404))
async def get_history(model_id: ModelId, request: MayRead) -> EventPage:
    """Each fit, import, refit, activation, change of settings, erasure and delete, newest first."""
    options = await request.options(PageOptions)
    return await request.backend.read(history.page, model_id, options)


@router.get(
    "/models/{model_id}/versions/{version}/export",
    tags=["Models"],
    response_model=Export,
    **documented(ExportOptions, 404),
)
async def export_version(model_id: ModelId, version: Number, request: MayRead) -> Response:
    """The version as one self-contained document, as SQL, or as an ONNX model."""
    options = await request.options(ExportOptions)
    backend = request.backend
    content: str | bytes
    if options.format == "json":
        content = await request.backend.read_model(model_id, models.get_portable_export, version)
    else:
        served = await backend.served(model_id, version, None)
        content = await asyncio.to_thread(converted, served.export, options)
    return Response(content, media_type=MEDIA_TYPES[options.format])


@router.post(
    "/models/{model_id}/import",
    tags=["Models"],
    status_code=201,
    **documented(forms.IMPORT, 409, once=True),
)
async def import_version(model_id: ModelId, request: MayFit, response: Response) -> Version:
    """Store an export as the model's next version. If the model has it already, answer 200."""
    body = await request.body()
    export, options = await asyncio.to_thread(forms.read_import, body)
    caller = await request.caller(body)
    added = await request.run(
        request.backend.registry.add,
        model_id,
        export,
        "import",
        options.activate,
        caller,
        options.default,
    )
    response.status_code = 200 if added.repeated else 201
    return added


# Last on the page of /docs, so that the examples above it still have their model.
@router.delete(
    "/models/{model_id}", tags=["Delete"], status_code=204, **documented(Options, 404, once=True)
)
async def delete_model(model_id: ModelId, request: MayAdminister) -> None:
    """Delete the model with its versions, observations and alerts. Its history stays."""
    _, caller = await request.change(Options)
    await request.run(request.backend.registry.delete, model_id, caller)
