"""The FastAPI application."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from fastapi import FastAPI
from fastapi_offline import FastAPIOffline

from calibrant import __version__
from calibrant.api import openapi, problems
from calibrant.api.exchange import Worker
from calibrant.api.gate import Gate
from calibrant.api.routes import calibrate, models, monitoring, operations
from calibrant.api.services import Services
from calibrant.server.tuning import tune_process
from calibrant.settings import Settings
from calibrant.web import pages


def create_app(settings: Settings | None = None) -> FastAPI:
    services = Services(settings or Settings.from_environment())

    @asynccontextmanager
    async def lifespan(_app: FastAPI) -> AsyncIterator[None]:
        services.start()
        tune_process()
        yield
        services.stop()

    app: FastAPI = FastAPIOffline(
        title="Calibrant",
        version=__version__,
        summary="Fit, serve and monitor probability calibrators.",
        description="Options go in the JSON body or in the query string. "
        "Run the fit first: the other examples use its model.",
        openapi_tags=[
            {"name": name}
            for name in ("Fit", "Calibrate", "Report", "Models", "Monitor", "Operations")
        ],
        static_url="/static/docs",
        redoc_url=None,
        swagger_ui_parameters={"validatorUrl": None, "defaultModelsExpandDepth": 0},
        generate_unique_id_function=lambda route: route.name,
        redirect_slashes=False,
        lifespan=lifespan,
        # The gate measures and logs. Looking for OpenTelemetry took 6% of a small call.
        telemetry={"tracing": False, "metrics": False, "logs": False},
    )
    for section in (calibrate, models, monitoring, operations):
        app.include_router(section.router)
    pages.install(app)
    problems.own_the_framework_errors(app)
    app.add_middleware(Gate, worker=Worker(services), error_page=pages.error_page)

    generate = app.openapi

    def document() -> dict[str, Any]:
        return openapi.complete(generate())

    app.openapi = document  # type: ignore[method-assign]
    return app
