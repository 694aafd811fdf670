"""Changing a model's version from its pages. A form acts only on the state that it showed."""

from dataclasses import replace
from typing import Any

from fastapi.responses import Response

from calibrant.errors import CalibrantError, ConflictError, InvalidInputError
from calibrant.rows.space import Space
from calibrant.schemas.base import Name, Options, Text, VersionNumber
from calibrant.schemas.monitoring import RefitOptions
from calibrant.schemas.options import Promotion
from calibrant.server.api.request import Request
from calibrant.server.api.rights import MayFit
from calibrant.server.api.routes.models import ModelId
from calibrant.server.store import models
from calibrant.server.usecases import inspection
from calibrant.server.web.responses import page, page_router, redirect, submitted, view_of
from calibrant.stats.selection.choice import methods_for

router = page_router()


class ActivationForm(Options):
    version: VersionNumber
    saw_activation: int | None = None
    reason: Text = "From the dashboard."
    keep: bool = False
    """Whether it goes on serving the callers that it has, and only their alarm is dismissed."""
    as_challenger: bool = False
    """Whether it is to serve only the callers that name its tag."""


class KeepForm(Options):
    preview: Name
    description: Text = ""
    activate: bool | None = None


def _reason(text: str) -> str:
    if not text.strip():
        raise InvalidInputError("Give a reason, for the history. Nothing was changed.")
    return text.strip()


@router.get("/ui/models/{model_id}/activate")
async def confirm_activation(model_id: ModelId, request: MayFit) -> Response:
    return await _activation_page(request, model_id, view_of(request, ActivationForm))


@router.post("/ui/models/{model_id}/activate")
async def activate(model_id: ModelId, request: MayFit) -> Response:
    form, caller = await submitted(request, ActivationForm)
    try:
        is_challenger = form.as_challenger or (
            form.keep and form.version != (await request.backend.model(model_id)).active_version
        )
        promotion = Promotion(
            version=form.version, reason=_reason(form.reason), default=not is_challenger
        )
        caller = replace(caller, saw_activation=form.saw_activation)
        await request.run(request.backend.registry.activate, model_id, promotion, caller)
    except (ConflictError, InvalidInputError) as error:
        return await _activation_page(request, model_id, form, error)
    return redirect(request, f"/ui/models/{model_id}")


async def _activation_page(
    request: Request, model_id: str, form: ActivationForm, error: CalibrantError | None = None
) -> Response:
    backend = request.backend

    def build() -> Response:
        with backend.database.snapshot() as connection:
            model = models.get(connection, model_id)
            numbers = dict.fromkeys([form.version, model.active_version or form.version])
            versions = [models.get_version(connection, model, number) for number in numbers]
        held_back = versions[0].held_back
        if not held_back and not versions[0].comparison:
            held_back = backend.registry.check(model_id, form.version)
        return page(
            request,
            "activate.html",
            model=model,
            versions=versions,
            held_back=held_back,
            stored=inspection.stored(backend, model_id),
            compared=inspection.compare_versions(backend, model_id, versions),
            reason=form.reason.strip() if error else "",
            keep=form.keep and form.version in {model.active_version, *model.classifiers.values()},
            error=error,
        )

    async with backend.reads.of(model_id):
        return await request.run(build)


@router.get("/ui/models/{model_id}/refit")
async def preview_refit(model_id: ModelId, request: MayFit) -> Response:
    return await _refit_page(request, model_id)


@router.post("/ui/models/{model_id}/refit")
async def keep_refit(model_id: ModelId, request: MayFit) -> Response:
    form, caller = await submitted(request, KeepForm)
    try:
        kept = model_id, form.preview, _reason(form.description), form.activate, caller
        version = await request.run(request.backend.refits.keep, *kept)
    except (ConflictError, InvalidInputError) as error:
        return await _refit_page(request, model_id, error)
    shown = "" if version.active else f"?version={version.version}"
    return redirect(request, f"/ui/models/{model_id}{shown}")


async def _refit_page(
    request: Request, model_id: str, refusal: CalibrantError | None = None
) -> Response:
    backend = request.backend
    options = RefitOptions()
    shown = dict[str, Any](error=None)
    model = await request.backend.model(model_id)
    try:
        options = view_of(request, RefitOptions)
        shown["refit"], shown["preview"], shown["rival_saw_them"] = await inspection.preview_refit(
            backend, model_id, options
        )
        compared_with = shown["refit"].comparison.active_version
        shown["active"] = (await backend.served(model_id, compared_with)).export
    except (ConflictError, InvalidInputError) as error:
        shown["error"] = error
    methods = methods_for(Space.of(model))
    return page(
        request,
        "refit.html",
        model=model,
        options=options,
        methods=methods,
        refusal=refusal,
        **shown,
    )
