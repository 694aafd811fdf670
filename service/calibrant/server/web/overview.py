"""Every model at a glance, with those that need attention first."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

from fastapi import Response
from pydantic import Field

from calibrant import limits
from calibrant.errors import InvalidInputError, quote
from calibrant.schemas.base import Name, Options
from calibrant.schemas.monitoring import Health
from calibrant.server.api.rights import MayRead
from calibrant.server.store import monitors
from calibrant.server.web.responses import page, page_router, view_of
from calibrant.text import guidance

_ORDERS: dict[str, Callable[[Health], Any]] = {
    "attention": guidance.urgency,
    "name": lambda health: 0,
    "ece": lambda health: -(health.recent.ece or 0),
    "labeled": lambda health: -health.labeled,
}

router = page_router()


class OverviewView(Options):
    q: Name = ""
    status: Name | None = None
    sort: Literal["attention", "name", "ece", "labeled"] = "attention"
    page: Annotated[int, Field(ge=1)] = 1
    limit: Annotated[int, Field(ge=1, le=limits.PAGE)] = 50
    cursor: Name = ""
    """Only the IDs after this one, as in the API."""


@router.get("/")
async def index(request: MayRead) -> Response:
    view = view_of(request, OverviewView)
    if view.status and view.status not in guidance.STATUSES:
        raise InvalidInputError(
            f"status is {quote(view.status)}, but it must be one of {', '.join(guidance.STATUSES)}."
        )
    every = await request.backend.read(monitors.healths, request.key.allowed)
    words = view.q.casefold().split()
    order = _ORDERS[view.sort]
    matches = [
        model
        for model in every
        if model.model_id > view.cursor
        and all(word in model.model_id.casefold() for word in words)
        and (not view.status or guidance.STATUSES[view.status](model.health))
    ]
    matches.sort(key=lambda model: (order(model.health), model.model_id))
    pages = max(-(-len(matches) // view.limit), 1)
    number = min(view.page, pages)
    return page(
        request,
        "index.html",
        view=view,
        total=len(every),
        troubled=sum(guidance.urgency(health) < len(guidance.TROUBLES) for *_, health in every),
        counts={
            status: sum(holds(model.health) for model in every)
            for status, holds in guidance.STATUSES.items()
        },
        found=len(matches),
        rows=matches[(number - 1) * view.limit : number * view.limit],
        number=number,
        pages=pages,
    )
