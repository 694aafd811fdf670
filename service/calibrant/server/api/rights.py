"""A route declares the right that it needs by the type of its request: `request: MayRead`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import fastapi
from fastapi.routing import iter_route_contexts
from starlette.routing import BaseRoute
from starlette.staticfiles import StaticFiles

from calibrant.server.api.keys import Right
from calibrant.server.api.request import Request


@dataclass(frozen=True)
class _Needs:
    right: Right

    async def __call__(self, connection: fastapi.Request) -> Request:
        request: Request = connection.scope["request"]
        if request.is_page:
            await request.read_session()
        request.authorize(self.right)
        if model_id := connection.path_params.get("model_id"):
            request.key.allowed.require(model_id)
        return request


Public = Annotated[Request, fastapi.Depends(_Needs(Right.PUBLIC))]
MayRead = Annotated[Request, fastapi.Depends(_Needs(Right.READ))]
MayScore = Annotated[Request, fastapi.Depends(_Needs(Right.SCORE))]
MayFit = Annotated[Request, fastapi.Depends(_Needs(Right.FIT))]
MayAdminister = Annotated[Request, fastapi.Depends(_Needs(Right.ADMIN))]


def require_declared_rights(routes: Sequence[BaseRoute]) -> None:
    for route in iter_route_contexts(routes):
        needs = getattr(getattr(route, "dependant", None), "dependencies", ())
        declared = any(isinstance(need.call, _Needs) for need in needs)
        if not declared and not isinstance(getattr(route, "app", None), StaticFiles):
            raise RuntimeError(f"The route {route.path} declares no right.")
