"""The FastAPI application."""

import asyncio
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager

from fastapi import FastAPI
from fastapi_offline import FastAPIOffline

from calibrant.server import wiring
from calibrant.server.api import openapi, problems
from calibrant.server.api.middleware import Middleware
from calibrant.server.api.request import Worker
from calibrant.server.api.rights import require_declared_rights
from calibrant.server.api.routes import (
    calibrate,
    following,
    inference,
    models,
    monitoring,
    operations,
)
from calibrant.server.process import tune_process
from calibrant.server.settings import Settings
from calibrant.server.store import Database
from calibrant.server.web import pages
from calibrant.version import __version__

_SECTIONS = (
    "Fit",
    "Calibrate",
    "Report",
    "Models",
    "Monitor",
    "Open Inference Protocol",
    "Operations",
    "Delete",
)


def create_app(settings: Settings | None = None) -> FastAPI:
    settings = settings or Settings.from_environment()
    database = Database(settings.database_url.get_secret_value())
    backend = wiring.assemble(settings, database)

    @asynccontextmanager
    async def lifespan(_app: FastAPI) -> AsyncIterator[None]:
        require_declared_rights(app.routes[reference_routes:])
        with wiring.running(settings, database, backend):
            tune_process()
            # By default there are six threads on two cores, which six slow bodies would fill.
            asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(32))
            yield

    app: FastAPI = FastAPIOffline(
        title="Calibrant",
        version=__version__,
        summary="Fit, serve and monitor probability calibrators.",
        description="Options go in the JSON body or in the query string. "
        "The examples run from the top down, on a model of their own.",
        openapi_tags=[{"name": name} for name in _SECTIONS],
        servers=[{"url": settings.root_path}] if settings.root_path else None,
        static_url="/static/docs",
        redoc_url=None,
        swagger_ui_parameters={"validatorUrl": None, "defaultModelsExpandDepth": 0},
        generate_unique_id_function=lambda route: route.name,
        redirect_slashes=False,
        lifespan=lifespan,
        # The middleware measures and logs. Looking for OpenTelemetry took 6% of a small call.
        telemetry={"tracing": False, "metrics": False, "logs": False},
    )
    reference_routes = len(app.routes)  # /docs and its files, which are public
    for section in (calibrate, following, models, monitoring, inference, operations):
        app.include_router(section.router)
    pages.install(app)
    problems.own_the_framework_errors(app)
    app.add_middleware(Middleware, worker=Worker(settings, backend), error_page=pages.error_page)

    generate = app.openapi
    app.openapi = lambda: openapi.complete(generate())  # type: ignore[method-assign]
    return app
