"""Signing in to the dashboard, and out of it."""

import re
from urllib.parse import parse_qsl, urlencode

from fastapi import Response

from calibrant import limits
from calibrant.server.api import keys
from calibrant.server.api.rights import Public
from calibrant.server.web.responses import page, page_router, redirect

_OWN_PAGE = re.compile(r"/(?![/\\])[!-~]*")  # a browser reads // and /\ as another host

router = page_router()


@router.get("/sign-in")
async def sign_in_page(request: Public, failed: bool = False, next: str = "/") -> Response:
    if not request.worker.settings.has_keys:
        return redirect(request, "/")
    return page(request, "sign_in.html", failed=failed, next=next)


@router.post("/sign-in")
async def sign_in(request: Public) -> Response:
    form = dict(parse_qsl((await request.body(limits.OPTIONS_BYTES)).content.decode("latin-1")))
    wanted = form["next"] if _OWN_PAGE.fullmatch(form.get("next", "")) else "/"
    key = request.worker.keys.identify(form.get("key", "").strip().encode())
    if key is None:
        return redirect(request, f"/sign-in?{urlencode({'failed': 'true', 'next': wanted})}")
    response = redirect(request, wanted)
    response.set_cookie(
        keys.COOKIE,
        keys.new_session(key),
        max_age=keys.SESSION_SECONDS,
        path=request.worker.settings.root_path or "/",
        httponly=True,
        samesite="lax",
        secure=request.headers.get(b"origin", b"").startswith(b"https:"),  # also behind a proxy
    )
    return response


@router.post("/sign-out")
async def sign_out(request: Public) -> Response:
    if request.key.name and (token := keys.session_in(request.headers)):
        await request.run(request.backend.sessions.end, token)
    response = redirect(request, "/sign-in")
    response.delete_cookie(keys.COOKIE, path=request.worker.settings.root_path or "/")
    return response
