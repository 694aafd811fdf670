"""The dashboard's routes."""

import asyncio
from collections import defaultdict
from urllib.parse import parse_qsl

import fastapi
from fastapi import APIRouter, FastAPI, Response
from fastapi.responses import FileResponse, HTMLResponse, RedirectResponse
from fastapi.staticfiles import StaticFiles

from calibrant import limits
from calibrant.api import keys
from calibrant.api.request import Request
from calibrant.api.rights import MayFit, MayRead, MayScore, Public
from calibrant.api.routes.models import ModelId
from calibrant.errors import CalibrantError, InvalidInputError, UnauthorizedError
from calibrant.formats import forms
from calibrant.formats.bodies import XLSX
from calibrant.formats.query import read_query
from calibrant.jobs import tasks
from calibrant.schemas.base import Name, Options, VersionNumber
from calibrant.schemas.monitoring import DriftOptions, Health, WindowSize
from calibrant.schemas.options import PageOptions, Promotion, TableOptions
from calibrant.selection.choice import METHOD_NAMES
from calibrant.usecases import fit as fitting
from calibrant.usecases import report as reporting
from calibrant.web.rendering import PLOTLY, STATIC, render

_HEADERS = {
    # Plotly styles its figures inline. No script runs unless it comes from this server.
    "Content-Security-Policy": "default-src 'self'; style-src 'self' 'unsafe-inline'; "
    "img-src 'self' data:; frame-ancestors 'none'; form-action 'self'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_PREVIEW_BYTES = 1 << 20
_LISTED = PageOptions(limit=20)


async def _as_page(connection: fastapi.Request) -> None:
    connection.scope["request"].is_page = True


router = APIRouter(include_in_schema=False, dependencies=[fastapi.Depends(_as_page)])


class ModelView(Options):
    version: VersionNumber | None = None
    window: WindowSize | None = None
    cursor: Name | None = None


def install(app: FastAPI) -> None:
    app.include_router(router)
    app.mount("/static", StaticFiles(directory=STATIC))


def error_page(request: Request, error: CalibrantError) -> Response:
    if isinstance(error, UnauthorizedError):
        return RedirectResponse("/sign-in", 303)
    response = _page(request, "error.html", error=error)
    response.status_code = error.status
    response.headers.update({"Retry-After": "1"} if error.status == 503 else {})
    return response


@router.get("/")
async def index(request: MayRead) -> Response:
    page = await request.run(
        request.backend.catalog.models, await request.options(PageOptions), request.key.reach
    )
    found = await request.run(request.backend.monitors.healths, request.key.reach)
    healths = defaultdict(Health, {model_id: health for model_id, _, health in found})
    return _page(request, "index.html", page=page, healths=healths)


@router.get("/ui/models/{model_id}")
async def model_page(model_id: ModelId, request: MayRead) -> Response:
    view = await request.options(ModelView)

    def build() -> Response:
        catalog, monitors = request.backend.catalog, request.backend.monitors
        model = catalog.model(model_id)
        number = view.version or model.active_version or model.latest_version
        return _page(
            request,
            "model.html",
            model=model,
            view=view,
            shown=catalog.version(model_id, number),
            export=request.backend.cache.fetch(model_id, number).export,
            versions=catalog.versions(model_id, _LISTED.model_copy(update={"cursor": view.cursor})),
            drift=monitors.drift(model_id, DriftOptions(window=view.window)),
            alerts=monitors.alerts(model_id, _LISTED),
            history=catalog.history(model_id, _LISTED),
        )

    return await request.run(build)


@router.post("/ui/models/{model_id}/activate")
async def activate(model_id: ModelId, request: MayFit) -> Response:
    form = await request.body(limits.OPTIONS_BYTES)
    promotion = Promotion.read(
        {"reason": "From the dashboard."} | read_query(form.content, Promotion)
    )
    await request.run(
        request.backend.registry.activate, model_id, promotion, await request.caller()
    )
    return RedirectResponse(f"/ui/models/{model_id}", 303)


@router.get("/ui/upload")
async def upload(request: MayRead) -> Response:
    page = await request.run(
        request.backend.catalog.models, PageOptions(limit=limits.PAGE), request.key.reach
    )
    return _page(request, "upload.html", models=page.models, methods=METHOD_NAMES)


@router.post("/ui/columns")
async def columns(request: MayScore) -> Response:
    """The first rows of a file, with a choice of role above each column."""
    try:
        body = await request.body()
        options = TableOptions.read(read_query(body.query, TableOptions))
        if body.media_type == XLSX:
            head = await request.backend.jobs.run(tasks.preview, body, options)
        else:
            body.content = body.content[:_PREVIEW_BYTES]
            head = await asyncio.to_thread(tasks.preview, body, options)
        return _page(request, "columns.html", **head)
    except InvalidInputError as error:
        return _refusal(request, error)


@router.post("/ui/report")
async def report(request: MayScore) -> Response:
    try:
        result = await reporting.report(
            request.backend, await request.upload(forms.REPORT), request.key.reach
        )
    except CalibrantError as error:
        return _refusal(request, error)
    return _page(request, "report.html", report=result)


@router.post("/ui/models/{model_id}/fit")
async def fit(model_id: ModelId, request: MayFit) -> Response:
    try:
        rows = await request.upload(forms.FIT)
        version = await fitting.fit(
            request.backend, model_id, rows, await request.caller(rows.body)
        )
    except CalibrantError as error:
        return _refusal(request, error)
    return Response(
        status_code=201, headers={"Location": f"/ui/models/{model_id}?version={version.version}"}
    )


@router.get("/sign-in")
async def sign_in_page(request: Public, failed: bool = False) -> Response:
    if not request.worker.settings.has_keys:
        return RedirectResponse("/", 303)
    return _page(request, "sign_in.html", failed=failed)


@router.post("/sign-in")
async def sign_in(request: Public) -> Response:
    form = dict(parse_qsl((await request.body(limits.OPTIONS_BYTES)).content.decode("latin-1")))
    key = request.worker.keys.identify(form.get("key", "").strip().encode())
    if key is None:
        return RedirectResponse("/sign-in?failed=true", 303)
    response = RedirectResponse("/", 303)
    response.set_cookie(
        keys.COOKIE,
        keys.new_session(key),
        max_age=keys.SESSION_SECONDS,
        httponly=True,
        samesite="lax",
        secure=request.headers.get(b"origin", b"").startswith(b"https:"),  # also behind a proxy
    )
    return response


@router.post("/sign-out")
async def sign_out(_: Public) -> Response:
    response = RedirectResponse("/sign-in", 303)
    response.delete_cookie(keys.COOKIE)
    return response


@router.get("/static/plotly.min.js")
async def plotly(_: Public) -> Response:
    return FileResponse(PLOTLY, headers={"Cache-Control": "max-age=86400"})


def _page(request: Request, template: str, **values: object) -> Response:
    return HTMLResponse(render(template, key=request.key, **values), headers=_HEADERS)


def _refusal(request: Request, error: CalibrantError) -> Response:
    """A message for the upload form. It has status 200, so the browser logs no error."""
    return _page(request, "refusal.html", error=error)
