"""One model: its state, its history, its versions, and its recent rows."""

import asyncio
from datetime import datetime, timedelta
from typing import Annotated, Any, get_args

from fastapi import Response
from fastapi.responses import PlainTextResponse
from pydantic import Field

from calibrant import clock, limits
from calibrant.errors import ConflictError, InvalidInputError, quote
from calibrant.formats.portable.formats import converted
from calibrant.rows.space import Space
from calibrant.schemas.base import Moment, Name, Options, VersionNumber
from calibrant.schemas.models import AUTO_REFIT, Model
from calibrant.schemas.monitoring import DriftOptions, WindowSize
from calibrant.schemas.options import Dialect, ExportOptions, PageOptions
from calibrant.server.api.request import Request
from calibrant.server.api.rights import MayRead
from calibrant.server.api.routes.models import ModelId
from calibrant.server.store import history, models
from calibrant.server.usecases import inspection
from calibrant.server.web.goals import GoalForm
from calibrant.server.web.responses import HEADERS, page, page_router, view_of

_VERSIONS_A_PAGE = 6
_MARKED = PageOptions(limit=200)

router = page_router()


class ModelView(Options):
    version: VersionNumber | None = None
    cursor: Name | None = None
    window: WindowSize | None = None
    days: Annotated[int, Field(ge=1, le=36_500)] | None = None
    since: Moment | None = None
    until: Moment | None = None
    segment: Name | None = None
    only: Name | None = None
    """A class, or a label."""
    saved: bool | None = None
    """After the settings were sent: whether any had changed."""
    fitted: bool = False
    """Whether the version shown has just been uploaded."""

    @property
    def start(self) -> datetime | None:
        recent = self.days and clock.to_datetime(clock.now()) - timedelta(self.days)
        return self.since or recent or None

    def only_class(self, model: Model) -> int | None:
        names = [] if Space.of(model).task.binary else list(map(str, model.classes))
        if self.only and self.only not in names:
            raise InvalidInputError(f"There is no class {quote(self.only)} to show alone.")
        return names.index(self.only) if self.only else None


class RecentView(Options):
    only: Name | None = None
    """The class or label that the diagram opens on."""


class SqlView(Options):
    version: VersionNumber
    dialect: Dialect
    score_column: Name = "score"


@router.get("/ui/models/{model_id}")
async def model_page(model_id: ModelId, request: MayRead) -> Response:
    backend = request.backend

    def build_or_complain() -> Response:
        """A filter that cannot be used leaves the page whole."""
        try:
            return build(view_of(request, ModelView), None)
        except InvalidInputError as error:
            return build(ModelView(), error)

    def build(view: ModelView, complaint: InvalidInputError | None) -> Response:
        monitors = backend.monitors
        with backend.database.snapshot() as connection:
            stored = models.get(connection, model_id)
            number = view.version or stored.active_version or stored.latest_version
            shown = models.get_version(connection, stored, number)
            drawn = models.get_diagrams(connection, stored, number)
            held = stored.held_back_version and models.get_version(
                connection, stored, stored.held_back_version
            )
            events = history.page(connection, model_id, _MARKED).events
            asked = PageOptions(limit=_VERSIONS_A_PAGE, cursor=view.cursor)
            listed = models.page_versions(connection, stored, asked)
            versions = listed.versions
            if stored.active_version and not any(version.active for version in versions):
                versions.append(models.get_version(connection, stored, stored.active_version))
        model = stored.public()
        period = {
            "since": view.start,
            "until": view.until,
            "window": view.window,
            "segment": view.segment,
        }
        return page(
            request,
            "model.html",
            model=model,
            view=view,
            complaint=complaint,
            stored=inspection.stored(backend, model_id),
            shown=shown,
            held_version=held,
            export=backend.cache.fetch(model_id, shown.version).export,
            drawn=drawn,
            versions=versions,
            older=listed.next_cursor,
            compared=inspection.compare_versions(backend, model_id, versions),
            drift=monitors.drift(model_id, DriftOptions.read(period), view.only_class(model)),
            settings=monitors.settings(model_id),
            alerts=monitors.alerts(model_id, _MARKED).alerts,
            events=events,
            url=_public_url(request),
            dialects=get_args(Dialect),
            has_sql=model.multilabel or len(model.classes) <= limits.SQL_CLASSES,
            sql_classes=limits.SQL_CLASSES,
        )

    async with backend.wide_reads.of(model_id):
        return await request.run(build_or_complain)


@router.get("/ui/models/{model_id}/tracking")
async def tracking_page(model_id: ModelId, request: MayRead) -> Response:
    backend = request.backend

    model = await backend.model(model_id)
    events = (await backend.read(history.page, model_id, _MARKED)).events

    def build() -> Response:
        return page(
            request,
            "tracking.html",
            model=model,
            settings=backend.monitors.settings(model_id),
            tracked=inspection.tracked(backend, model_id),
            stored=inspection.stored(backend, model_id),
            state=inspection.tracking(backend, model_id),
            updates=[
                e for e in events if e.actor == AUTO_REFIT and e.kind in ("track", "activate")
            ],
        )

    async with backend.wide_reads.of(model_id):
        return await request.run(build)


@router.get("/ui/models/{model_id}/history")
async def history_page(model_id: ModelId, request: MayRead) -> Response:
    listed = await request.backend.read(history.page, model_id, view_of(request, PageOptions))
    return page(
        request, "log.html", model_id=model_id, events=listed.events, older=listed.next_cursor
    )


@router.get("/ui/models/{model_id}/alerts")
async def alerts_page(model_id: ModelId, request: MayRead) -> Response:
    alerts = await request.backend.review(
        request.backend.monitors.alerts, model_id, view_of(request, PageOptions)
    )
    return page(
        request, "log.html", model_id=model_id, alerts=alerts.alerts, older=alerts.next_cursor
    )


@router.get("/ui/models/{model_id}/recent")
async def recent_page(model_id: ModelId, request: MayRead) -> Response:
    shown: dict[str, Any] = {"error": None, "only": view_of(request, RecentView).only}
    alerts = (
        await request.backend.review(request.backend.monitors.alerts, model_id, _MARKED)
    ).alerts
    shown["alarm"] = next(
        (a for a in alerts if a.kind == "calibration_drift" and not a.resolved_at), None
    )
    shown["model"] = await request.backend.model(model_id)
    try:
        shown["present"], shown["report"], shown["drawn"] = await inspection.recent_report(
            request.backend, model_id
        )
    except ConflictError as error:
        shown["error"] = error
    return page(request, "recent.html", **shown)


@router.get("/ui/models/{model_id}/explorer")
async def explorer_page(model_id: ModelId, request: MayRead) -> Response:
    form = GoalForm()
    shown = dict[str, Any](error=None)
    model = await request.backend.model(model_id)
    try:
        form = view_of(request, GoalForm)
        shown["present"], shown["found"] = await inspection.recent_thresholds(
            request.backend, model_id, form.options()
        )
    except (ConflictError, InvalidInputError) as error:
        shown["error"] = error
    return page(
        request, "explorer.html", model=model, task=Space.of(model).task.name, form=form, **shown
    )


@router.get("/ui/models/{model_id}/sql")
async def sql(model_id: ModelId, request: MayRead) -> Response:
    view = view_of(request, SqlView)
    export = (await request.backend.served(model_id, view.version)).export
    columns = [f"{view.score_column}_{k}" for k in range(len(export.classes))]
    columns = [view.score_column] if export.space.task.binary else columns
    options = ExportOptions.read(
        {"format": "sql", "dialect": view.dialect, "score_column": columns}
    )
    return PlainTextResponse(await asyncio.to_thread(converted, export, options), headers=HEADERS)


def _public_url(request: Request) -> str:
    scheme = "https" if request.headers.get(b"x-forwarded-proto") == b"https" else "http"
    host = request.headers.get(b"host", b"127.0.0.1:8000").decode("latin-1")
    return f"{scheme}://{host}{request.worker.settings.root_path}"
