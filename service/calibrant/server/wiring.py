"""Building one worker's parts, and running the loops that work beside its requests."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Literal

from calibrant.errors import UnavailableError
from calibrant.server.jobs.processes import Jobs
from calibrant.server.jobs.threads import DatabaseThreads
from calibrant.server.jobs.write_queue import WriteQueue
from calibrant.server.monitor.activation import Gatekeeper
from calibrant.server.monitor.alerts.webhooks import WebhookSender
from calibrant.server.monitor.monitors import Monitors
from calibrant.server.monitor.observations.posts import Posts
from calibrant.server.monitor.repair.refits import Refits
from calibrant.server.registry.cache import Cache
from calibrant.server.registry.sessions import Sessions
from calibrant.server.registry.versions import Registry
from calibrant.server.settings import Settings, Webhook
from calibrant.server.store import Database, alerts
from calibrant.server.usecases import telemetry
from calibrant.server.usecases.backend import Backend

log = logging.getLogger(__name__)


def assemble(settings: Settings, database: Database) -> Backend:
    cache = Cache(database, settings.cache_bytes)
    jobs = Jobs(settings.max_running_jobs, settings.max_queued_jobs, settings.job_timeout_seconds)
    monitors = Monitors(database, cache, settings.every_webhook)
    gatekeeper = Gatekeeper(cache, settings.every_webhook)
    registry = Registry(database, cache, gatekeeper)
    refits = Refits(database, cache, monitors, jobs, gatekeeper)
    threads = DatabaseThreads(lambda: cache.database_is_away)

    def trouble() -> Literal["database_unavailable", "newer_schema"] | None:
        if database.has_newer_schema:
            return "newer_schema"
        return "database_unavailable" if cache.database_is_away or database.refuses_writes else None

    return Backend(
        cache,
        database,
        registry,
        monitors,
        refits,
        jobs,
        threads,
        WriteQueue(threads, monitors.observe),
        Sessions(database),
        Posts(database, monitors),
        trouble,
    )


@contextmanager
def running(settings: Settings, database: Database, backend: Backend) -> Iterator[None]:
    database.migrate()
    with database.write("/outbox") as connection:
        if settings.webhook_url:
            alerts.address_unnamed(connection, Webhook(url=settings.webhook_url).target)
        alerts.drop_abandoned(connection, [webhook.target for webhook in settings.every_webhook])
    backend.cache.sync()
    pauses: dict[Callable[[], bool | None], float] = {
        backend.cache.sync: 0.2,
        backend.cache.warm: 0.2,
        backend.monitors.tick: 0.5,
        backend.refits.run_automatic: 1,
        backend.registry.sweep: 5,
        backend.posts.finish_abandoned: 1,
        database.watch_schema: 0.2,
        database.probe: 1,
        telemetry.keep_files: 1,
    }
    pauses |= {
        WebhookSender(database, webhook).deliver_next: 0.5 for webhook in settings.every_webhook
    }
    stop = threading.Event()
    loops = [threading.Thread(None, _repeat, args=(*p, stop), daemon=True) for p in pauses.items()]
    for loop in loops:
        loop.start()
    yield
    stop.set()
    if not backend.cache.database_is_away:
        with suppress(UnavailableError):
            backend.monitors.flush(1_000)
    for loop in loops:
        loop.join(1)
    for part in (backend.jobs, backend.threads, database):
        part.close()


def _repeat(step: Callable[[], bool | None], pause: float, stop: threading.Event) -> None:
    """Run ``step`` until shutdown. It returns true where it wants to run again soon."""
    again = None
    failing = False
    while not stop.wait(0.02 if again else pause):
        try:
            again = step()
            failing = False
        except Exception as error:
            if not failing:  # log once for each outage, not five times a second
                unexpected = not isinstance(error, UnavailableError)
                cause = error.__cause__ or error
                log.warning("%s failed: %s", step.__name__, cause, exc_info=unexpected)
            again = None
            failing = True
