"""Starting the workers."""

import logging.config
import os
import tempfile
from contextlib import ExitStack, closing

import uvicorn

from calibrant.addresses import is_loopback
from calibrant.errors import InvalidInputError, UnavailableError
from calibrant.server import process
from calibrant.server.settings import Settings
from calibrant.server.store import Database


def serve(host: str, port: int, workers: int) -> None:
    settings = Settings.from_environment()
    if not (settings.has_keys or settings.allow_open_access or is_loopback(host)):
        raise InvalidInputError(
            f"Without keys the server listens on loopback only, not on {host}. Set "
            "CALIBRANT_ADMIN_KEYS, or CALIBRANT_ALLOW_OPEN_ACCESS=true to let anyone in."
        )
    logging.config.dictConfig(process.log_configuration(settings.log_level))
    # Workers check too. Checking here first turns a restart loop into one clear error.
    with closing(Database(settings.database_url.get_secret_value())) as database:
        try:
            database.migrate()
        except UnavailableError as error:
            cause = " ".join(str(error.__cause__).split())
            raise UnavailableError(f"The database cannot be opened: {cause}") from None

    with ExitStack() as stack:
        if workers > 1:
            counters = stack.enter_context(
                tempfile.TemporaryDirectory(prefix="calibrant-metrics-", ignore_cleanup_errors=True)
            )
            os.environ["PROMETHEUS_MULTIPROC_DIR"] = counters
        uvicorn.run(
            "calibrant.server.app:create_app",
            factory=True,
            host=host,
            port=port,
            workers=workers,
            ws="none",
            access_log=False,
            server_header=False,
            proxy_headers=False,
            timeout_keep_alive=settings.keep_alive_seconds,
            timeout_worker_healthcheck=30,
            log_config=process.log_configuration(settings.log_level),
        )
