"""The upload form, and the pieces of page that answer it."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import wraps
from typing import Any, get_args

from fastapi import Response

from calibrant import limits
from calibrant.errors import ConflictError, InvalidInputError, NotFoundError
from calibrant.formats import forms, preview
from calibrant.formats.bodies import XLSX
from calibrant.formats.query import read_query
from calibrant.rows.space import ScoreType, Space
from calibrant.schemas.options import PageOptions, ReportOptions, TableOptions
from calibrant.server.api.request import Request
from calibrant.server.api.rights import MayFit, MayRead, MayScore
from calibrant.server.api.routes.models import ModelId
from calibrant.server.jobs import tasks
from calibrant.server.store import models
from calibrant.server.usecases import fit as fitting
from calibrant.server.usecases import report as reporting
from calibrant.server.web.responses import page, page_router
from calibrant.stats.selection.choice import methods_for

router = page_router()
Route = Callable[..., Awaitable[Response]]


def _or_refusal(route: Route) -> Route:
    """A message for the form. It has status 200, so the browser logs no error."""

    @wraps(route)
    async def answer(request: Request, **path: str) -> Response:
        try:
            return await route(request=request, **path)
        except (InvalidInputError, ConflictError, NotFoundError) as error:
            refusal = page(request, "refusal.html", error=error)
            refusal.headers["Calibrant-Refusal"] = error.code
            return refusal

    return answer


@router.get("/ui/upload")
async def upload(request: MayRead) -> Response:
    every = PageOptions(limit=limits.PAGE)
    listed = await request.backend.read(models.page, every, request.key.allowed)
    limit = request.worker.max_body_bytes
    methods = {
        f"{kind} of {k}": methods_for(
            Space("probability" if kind == "logprob" else kind, tuple(range(k)))
        )
        for kind in get_args(ScoreType)
        for k in (2, 3)
    }
    return page(request, "upload.html", models=listed.models, methods=methods, limit=limit)


@router.post("/ui/columns")
@_or_refusal
async def columns(request: MayScore) -> Response:
    """The first rows of a file, with a choice of role above each column."""
    options = TableOptions.read(read_query(request.scope["query_string"], TableOptions))
    return page(request, "columns.html", head=await _look(request, preview.head, options))


@router.post("/ui/classes")
@_or_refusal
async def classes(request: MayScore) -> Response:
    """Which of the chosen columns is which class."""
    query = read_query(request.scope["query_string"], TableOptions)
    known = None
    if model_id := ReportOptions.read({"model_id": query.pop("model_id", None)}).model_id:
        request.key.allowed.require(model_id)
        known = await request.backend.read(models.find_space, model_id)
    pairing = await _look(request, preview.pairing, TableOptions.read(query), known)
    return page(request, "classes.html", pairing=pairing)


@router.post("/ui/report")
@_or_refusal
async def report(request: MayScore) -> Response:
    rows = await request.upload(forms.REPORT)
    result, drawn = await reporting.drawn_report(request.backend, rows, request.key.allowed)
    return page(request, "report.html", report=result, drawn=drawn)


@router.post("/ui/thresholds")
@_or_refusal
async def thresholds(request: MayScore) -> Response:
    rows = await request.upload(forms.THRESHOLDS)
    result = await reporting.thresholds(request.backend, rows, request.key.allowed)
    return page(request, "thresholds.html", found=result)


@router.post("/ui/models/{model_id}/replaces")
@_or_refusal
async def what_a_fit_replaces(model_id: ModelId, request: MayFit) -> Response:
    """Empty where the ID is new."""
    rows = await request.upload(forms.FIT)
    if (model := await request.backend.read(models.find, model_id)) is None:
        return Response()
    number = model.active_version or model.latest_version
    version = await request.backend.read(models.get_version, model, number)
    export = (await request.backend.served(model_id, version.version)).export
    noticed = await request.backend.jobs.run(tasks.what_callers_notice, rows, model.space, export)
    return page(
        request,
        "replaces.html",
        model=model,
        version=version,
        noticed=noticed,
    )


@router.post("/ui/models/{model_id}/fit")
@_or_refusal
async def fit(model_id: ModelId, request: MayFit) -> Response:
    rows = await request.upload(forms.FIT)
    shown = request.headers.get(b"calibrant-saw-activation", b"")[:18]
    caller = replace(
        await request.caller(rows.body), saw_activation=int(shown) if shown.isdigit() else None
    )
    version = await fitting.fit(request.backend, model_id, rows, caller)
    root = request.worker.settings.root_path
    address = f"{root}/ui/models/{model_id}?version={version.version}&fitted=true"
    return Response(status_code=201, headers={"Location": address})


async def _look(request: Request, read: Callable[..., Any], *arguments: object) -> Any:
    body = await request.body()
    if body.media_type == XLSX:
        return await request.backend.jobs.run(read, body, *arguments)
    return await asyncio.to_thread(read, body, *arguments)
