"""The parts that use cases work with. `server.wiring` builds them, once for each worker."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from calibrant.errors import ConflictError, quote
from calibrant.schemas.models import Model
from calibrant.schemas.monitoring import Ingested
from calibrant.server.jobs.processes import Jobs
from calibrant.server.jobs.threads import Arguments, DatabaseThreads, Outcome, Turns
from calibrant.server.jobs.write_queue import WriteQueue
from calibrant.server.monitor.monitors import Monitors
from calibrant.server.monitor.observations.arrivals import Arrival
from calibrant.server.monitor.observations.posts import Posts
from calibrant.server.monitor.repair.refits import Refits
from calibrant.server.registry.cache import Cache, Served
from calibrant.server.registry.idempotency import Caller, Reply
from calibrant.server.registry.sessions import Sessions
from calibrant.server.registry.versions import Registry
from calibrant.server.store import Connection, Database, models
from calibrant.server.store.models import StoredModel


@dataclass(frozen=True)
class Backend:
    cache: Cache
    database: Database
    registry: Registry
    monitors: Monitors
    refits: Refits
    jobs: Jobs
    threads: DatabaseThreads
    writes: WriteQueue[Arrival, Ingested]
    sessions: Sessions
    posts: Posts
    trouble: Callable[[], Literal["database_unavailable", "newer_schema"] | None]
    """Why this replica cannot write, if it cannot."""
    reads: Turns = field(default_factory=lambda: Turns(3))
    """Limits the requests that read and measure thousands of stored rows."""
    wide_reads: Turns = field(default_factory=lambda: Turns(1))
    """Limits reads of up to a million rows to one at a time, which bounds their memory."""
    large_posts: Turns = field(default_factory=lambda: Turns(2))

    async def served(self, model_id: str, version: int | None, tag: str | None = None) -> Served:
        """Return the version to apply, from the cache or the database, and check its tag."""
        served = self.cache.peek(model_id, version, tag) or await self.threads.run(
            self.cache.fetch, model_id, version, tag
        )
        if tag and served.export.classifier != tag:
            raise ConflictError(
                f"Version {version} does not calibrate the classifier {quote(tag)}.",
                "classifier_mismatch",
            )
        return served

    async def first_reply(self, caller: Caller, kind: type[Reply]) -> Reply | None:
        """Return the stored reply to a repeated request, which spares a retry the work.

        The write itself checks again, under its lock.
        """
        if caller.idempotency_key is None:
            return None
        return await self.read(caller.first_reply, kind)

    async def read(
        self, query: Callable[[Connection, *Arguments], Outcome], *arguments: *Arguments
    ) -> Outcome:
        """Run one of the store's queries on a database thread."""

        def run() -> Outcome:
            with self.database.read() as connection:
                return query(connection, *arguments)

        return await self.threads.run(run)

    async def read_model(
        self,
        model_id: str,
        query: Callable[[Connection, StoredModel, *Arguments], Outcome],
        *arguments: *Arguments,
    ) -> Outcome:
        """Look up a model, and run one of the store's queries about it on a database thread."""
        return await self.read(
            lambda connection: query(connection, models.get(connection, model_id), *arguments)
        )

    async def model(self, model_id: str) -> Model:
        return (await self.read(models.get, model_id)).public()

    async def review(
        self, work: Callable[[str, *Arguments], Outcome], model_id: str, *arguments: *Arguments
    ) -> Outcome:
        """Wait for the model's turn to read, and then run work that may review its newest rows."""
        async with self.reads.of(model_id):
            return await self.threads.run(work, model_id, *arguments)
