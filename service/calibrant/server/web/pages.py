"""The dashboard's routes, put together."""

from pathlib import Path
from urllib.parse import quote

from fastapi import FastAPI, Response
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles

from calibrant.errors import CalibrantError, UnauthorizedError
from calibrant.server.api.request import Request
from calibrant.server.api.rights import Public
from calibrant.server.web import model, overview, repair, settings, sign_in, upload
from calibrant.server.web.responses import page, page_router, redirect
from calibrant.text.html import PLOTLY

_STATIC = Path(__file__).with_name("static")
router = page_router()


def install(app: FastAPI) -> None:
    for section in (overview, model, repair, settings, upload, sign_in):
        app.include_router(section.router)
    app.include_router(router)
    app.mount(
        "/static", StaticFiles(directory=_STATIC, packages=[("calibrant.text.html", "static")])
    )


def error_page(request: Request, error: CalibrantError) -> Response:
    if isinstance(error, UnauthorizedError):
        query = request.scope["query_string"].decode("latin-1")
        wanted = quote(request.path) + f"?{query}" * bool(query)
        back = request.scope["method"] == "GET" and wanted != "/"
        return redirect(request, "/sign-in" + f"?next={quote(wanted, safe='')}" * back)
    response = page(request, "error.html", error=error)
    response.status_code = error.status
    response.headers.update({"Retry-After": "1"} if error.status == 503 else {})
    return response


@router.get("/favicon.ico")
async def icon(_: Public) -> Response:
    """For the answers that are plain text, and so cannot name one."""
    return FileResponse(_STATIC / "icon.svg")


@router.get("/static/plotly.min.js")
async def plotly(_: Public) -> Response:
    return FileResponse(PLOTLY, headers={"Cache-Control": "max-age=86400"})
