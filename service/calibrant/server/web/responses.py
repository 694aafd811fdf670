"""What every page's route needs: reading a form, and answering with a page."""

import secrets
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import fastapi
from fastapi import APIRouter, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from calibrant import limits
from calibrant.formats.bodies import Chosen
from calibrant.formats.query import read_query
from calibrant.server.api.request import Request
from calibrant.server.registry.idempotency import Caller
from calibrant.text import html

_templates = html.environment(Path(__file__).with_name("templates"))

HEADERS = {
    # Plotly styles its figures inline. No script runs unless it comes from this server.
    "Content-Security-Policy": "default-src 'self'; style-src 'self' 'unsafe-inline'; "
    "img-src 'self' data:; frame-ancestors 'none'; form-action 'self'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


async def _as_page(connection: fastapi.Request) -> None:
    connection.scope["request"].is_page = True


def page_router() -> APIRouter:
    return APIRouter(include_in_schema=False, dependencies=[fastapi.Depends(_as_page)])


def page(request: Request, template: str, **values: object) -> Response:
    def here(**changes: object) -> str:
        """This page's address, with some of its options changed."""
        options = read_query(request.scope["query_string"]) | changes
        return "?" + urlencode({name: value for name, value in options.items() if value})

    frame = {"root": request.worker.settings.root_path, "key": request.key, "here": here}
    content = _templates.get_template(template).render(
        once=secrets.token_hex(16), **frame, **values
    )
    return HTMLResponse(content, headers=HEADERS)


def redirect(request: Request, path: str) -> Response:
    return RedirectResponse(request.worker.settings.root_path + path, 303)


def _filled(form: bytes, kind: type[Chosen]) -> dict[str, Any]:
    return {name: value for name, value in read_query(form, kind).items() if value != ""}


def view_of(request: Request, kind: type[Chosen]) -> Chosen:
    """A form sends its empty fields too."""
    return kind.read(_filled(request.scope["query_string"], kind))


async def submitted(request: Request, kind: type[Chosen]) -> tuple[Chosen, Caller]:
    """The field `once` is new on each page, so a form that is sent twice acts once."""
    body = await request.body(limits.OPTIONS_BYTES)
    fields = _filled(body.content, kind)
    if once := fields.pop("once", None):
        request.headers[b"idempotency-key"] = once.encode()
    return kind.read(fields), await request.caller(body)
