"""Changing a model from its pages: a refit, an activation, and the monitor's settings."""

from typing import Any

from fastapi import Response

from calibrant.errors import CalibrantError, ConflictError, InvalidInputError
from calibrant.rows.space import Space
from calibrant.schemas.base import Name, Options
from calibrant.schemas.monitoring import FALSE_ALARMS, MonitorPatch, MonitorSettings, RefitOptions
from calibrant.schemas.options import Promotion
from calibrant.server.api.request import Request
from calibrant.server.api.rights import MayFit
from calibrant.server.api.routes.models import ModelId
from calibrant.server.monitor.configuring import WouldEraseError
from calibrant.server.usecases import fit as fitting
from calibrant.server.usecases import inspection
from calibrant.server.web.responses import page, page_router, redirect, submitted, view_of
from calibrant.stats.selection.choice import METHOD_NAMES

_DAY = 86_400

router = page_router()


class SettingsForm(Options):
    tolerance: float
    false_alarms_per_year: float = FALSE_ALARMS
    delay_days: float
    missing_label: Name | None = None
    stale_days: float
    retention_days: float | None = None
    auto_refit: bool = False
    confirm_erase: bool = False

    @classmethod
    def of(cls, settings: MonitorSettings) -> "SettingsForm":
        return cls(
            tolerance=settings.tolerance,
            false_alarms_per_year=settings.false_alarms_per_year,
            delay_days=settings.label_delay_seconds / _DAY,
            missing_label=None if settings.missing_label is None else str(settings.missing_label),
            stale_days=settings.stale_after_seconds / _DAY,
            retention_days=settings.retention_days,
            auto_refit=settings.auto_refit,
        )

    def settings(self, classes: list[int | str]) -> MonitorPatch:
        names = {str(name): name for name in classes}
        return MonitorPatch.read(
            self.model_dump(exclude={"delay_days", "stale_days"})
            | {
                "label_delay_seconds": round(self.delay_days * _DAY, 3),
                "stale_after_seconds": round(self.stale_days * _DAY, 3),
                "missing_label": self.missing_label
                and names.get(self.missing_label, self.missing_label),
            }
        )


@router.get("/ui/models/{model_id}/activate")
async def confirm_activation(model_id: ModelId, request: MayFit) -> Response:
    number, backend = view_of(request, Promotion).version, request.backend

    def build() -> Response:
        model = backend.catalog.model(model_id)
        numbers = dict.fromkeys([number, model.active_version or number])
        versions = [backend.catalog.version(model_id, each) for each in numbers]
        compared = inspection.compare_versions(backend, model_id, versions)
        return page(request, "activate.html", model=model, versions=versions, compared=compared)

    async with backend.reads.of(model_id):
        return await request.run(build)


@router.post("/ui/models/{model_id}/activate")
async def activate(model_id: ModelId, request: MayFit) -> Response:
    form, caller = await submitted(request, Promotion)
    promotion = Promotion(version=form.version, reason=form.reason or "From the dashboard.")
    await request.run(request.backend.registry.activate, model_id, promotion, caller)
    return redirect(request, f"/ui/models/{model_id}")


@router.get("/ui/models/{model_id}/refit")
async def preview_refit(model_id: ModelId, request: MayFit) -> Response:
    options, found = view_of(request, RefitOptions), dict[str, Any](error=None)
    try:
        found["refit"], found["rival_saw_them"] = await inspection.preview_refit(
            request.backend, model_id, options
        )
        found["active"] = (await request.backend.served(model_id, None)).export
    except (ConflictError, InvalidInputError) as error:
        found["error"] = error
    return page(
        request, "refit.html", model_id=model_id, options=options, methods=METHOD_NAMES, **found
    )


@router.post("/ui/models/{model_id}/refit")
async def refit(model_id: ModelId, request: MayFit) -> Response:
    version = await fitting.refit(
        request.backend, model_id, *await submitted(request, RefitOptions)
    )
    return redirect(
        request, f"/ui/models/{model_id}" + f"?version={version.version}" * (not version.active)
    )


@router.get("/ui/models/{model_id}/monitor")
async def settings_page(model_id: ModelId, request: MayFit) -> Response:
    settings = await request.run(request.backend.monitors.settings, model_id)
    return await _settings_page(request, model_id, SettingsForm.of(settings), None)


@router.post("/ui/models/{model_id}/monitor")
async def configure(model_id: ModelId, request: MayFit) -> Response:
    form, caller = await submitted(request, SettingsForm)
    model = await request.run(request.backend.catalog.model, model_id)
    try:
        patch, may_erase = form.settings(model.classes), request.key.may_erase
        await request.run(request.backend.monitors.configure, model_id, patch, caller, may_erase)
    except (InvalidInputError, WouldEraseError) as error:
        return await _settings_page(request, model_id, form, error)
    return redirect(request, f"/ui/models/{model_id}#monitor")


async def _settings_page(
    request: Request, model_id: str, form: SettingsForm, error: CalibrantError | None
) -> Response:
    model = await request.run(request.backend.catalog.model, model_id)
    return page(
        request,
        "settings.html",
        model=model,
        outcomes=Space.of(model).outcomes,
        form=form,
        error=error,
    )
