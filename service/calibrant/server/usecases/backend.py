"""The parts that use cases work with. `server.wiring` builds them, once for each worker."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from calibrant.errors import ConflictError, quote
from calibrant.schemas.monitoring import Ingested
from calibrant.server.jobs.processes import Jobs
from calibrant.server.jobs.threads import DatabaseThreads
from calibrant.server.jobs.turns import Turns
from calibrant.server.jobs.write_queue import WriteQueue
from calibrant.server.monitor.monitors import Monitors
from calibrant.server.monitor.observations.arrivals import Arrival
from calibrant.server.monitor.observations.posts import Posts
from calibrant.server.monitor.observations.records import Records
from calibrant.server.monitor.repair.refits import Refits
from calibrant.server.registry.cache import Cache, Served
from calibrant.server.registry.catalog import Catalog
from calibrant.server.registry.idempotency import Caller, Claims, Reply
from calibrant.server.registry.sessions import Sessions
from calibrant.server.registry.versions import Registry


@dataclass(frozen=True)
class Backend:
    cache: Cache
    catalog: Catalog
    registry: Registry
    monitors: Monitors
    refits: Refits
    jobs: Jobs
    threads: DatabaseThreads
    writes: WriteQueue[Arrival, Ingested]
    claims: Claims
    sessions: Sessions
    records: Records
    posts: Posts
    trouble: Callable[[], Literal["database_unavailable", "newer_schema"] | None]
    """Why this replica cannot write, if it cannot."""
    reads: Turns = field(default_factory=lambda: Turns(3))
    """For reading and measuring thousands of stored rows."""
    wide_reads: Turns = field(default_factory=lambda: Turns(1))
    """For up to a million. One at a time, which bounds their memory."""
    large_posts: Turns = field(default_factory=lambda: Turns(2))

    async def served(self, model_id: str, version: int | None, tag: str | None = None) -> Served:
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
        """Spares a retry the work. The write itself checks again, under its lock."""
        if caller.idempotency_key is None:
            return None
        return await self.threads.run(self.catalog.first_reply, caller, kind)
