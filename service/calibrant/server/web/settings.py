"""The monitor's settings. A save changes only the fields that were edited."""

from typing import Any, Self

from fastapi.responses import Response

from calibrant.errors import CalibrantError, ConflictError, InvalidInputError
from calibrant.formats.json_body import parse_plainly
from calibrant.rows.space import Space
from calibrant.schemas.base import Name, Options, Text
from calibrant.schemas.monitoring import FALSE_ALARMS, MonitorPatch, MonitorSettings
from calibrant.server.api.request import Request
from calibrant.server.api.rights import MayFit
from calibrant.server.api.routes.models import ModelId
from calibrant.server.web.responses import page, page_router, redirect, submitted

_DAY = 86_400
_AGED_MEANWHILE = 1.01  # a live stream's rows pass the cutoff while the confirmation is read
_IN_DAYS = {"delay_days": "label_delay_seconds", "stale_days": "stale_after_seconds"}

router = page_router()


class Fields(Options):
    tolerance: float
    false_alarms_per_year: float = FALSE_ALARMS
    delay_days: float
    missing_label: Name | None = None
    stale_days: float
    retention_days: float | None = None
    auto_refit: bool = False

    @classmethod
    def of(cls, settings: MonitorSettings) -> Self:
        given = settings.model_dump()
        for field, setting in _IN_DAYS.items():
            given[field] = given.pop(setting) / _DAY
        label = settings.missing_label
        return cls.read(given | {"missing_label": None if label is None else str(label)})


class SettingsForm(Fields):
    shown: Text
    """The fields as the page showed them, in JSON."""
    erase: int = 0
    """How many rows the confirmation said would go."""

    @property
    def before(self) -> Fields:
        shown = parse_plainly(self.shown.encode())
        return Fields.read(shown if isinstance(shown, dict) else {})

    @property
    def edits(self) -> dict[str, Any]:
        return {name: new for name, old in self.before if (new := getattr(self, name)) != old}

    def patch(self, classes: list[int | str]) -> MonitorPatch:
        edits = self.edits
        for field in _IN_DAYS.keys() & edits:
            edits[_IN_DAYS[field]] = round(edits.pop(field) * _DAY, 3)
        if label := edits.get("missing_label"):
            edits["missing_label"] = {str(name): name for name in classes}.get(label, label)
        return MonitorPatch.read(edits | {"confirm_erase": self.erase > 0})


@router.get("/ui/models/{model_id}/monitor")
async def settings_page(model_id: ModelId, request: MayFit) -> Response:
    return await _page(request, model_id, {}, None)


@router.post("/ui/models/{model_id}/monitor")
async def configure(model_id: ModelId, request: MayFit) -> Response:
    (form, caller) = await submitted(request, SettingsForm)
    monitors = request.backend.monitors
    model = await request.backend.model(model_id)
    now = Fields.of(await request.run(monitors.settings, model_id))
    edits = form.edits
    try:
        if any(
            getattr(now, name) not in (new, getattr(form.before, name))
            for name, new in edits.items()
        ):
            raise ConflictError(
                "Someone else has changed the same setting since this page was opened. To replace "
                "their value with yours, save again."
            )
        patch = form.patch(model.classes)
        most_erased = form.erase * _AGED_MEANWHILE if request.key.may_erase else 0
        await request.run(monitors.configure, model_id, patch, caller, most_erased)
    except (InvalidInputError, ConflictError) as error:
        return await _page(request, model_id, edits, error)
    return redirect(request, f"/ui/models/{model_id}?saved={str(bool(edits)).lower()}")


@router.post("/ui/models/{model_id}/resume")
async def resume(model_id: ModelId, request: MayFit) -> Response:
    _, caller = await submitted(request, Options)
    patch = MonitorPatch(resume=True)
    await request.run(request.backend.monitors.configure, model_id, patch, caller, 0)
    return redirect(request, f"/ui/models/{model_id}/tracking")


class DaysForm(Options):
    days: Text
    are_right: bool


@router.post("/ui/models/{model_id}/days")
async def judge_days(model_id: ModelId, request: MayFit) -> Response:
    form, caller = await submitted(request, DaysForm)
    patch = MonitorPatch.read(
        {"confirm_days" if form.are_right else "discard_days": form.days.split()}
    )
    await request.run(request.backend.monitors.configure, model_id, patch, caller, 0)
    return redirect(request, f"/ui/models/{model_id}/tracking")


async def _page(
    request: Request, model_id: str, edits: dict[str, Any], error: CalibrantError | None
) -> Response:
    model = await request.backend.model(model_id)
    now = Fields.of(await request.run(request.backend.monitors.settings, model_id))
    shown = {"form": now.model_copy(update=edits), "shown": now.model_dump_json(), "error": error}
    return page(request, "settings.html", model=model, outcomes=Space.of(model).outcomes, **shown)
