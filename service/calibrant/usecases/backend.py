"""The parts that use cases work with. `server.wiring` builds them, once for each worker."""

from dataclasses import dataclass

from calibrant.errors import ConflictError, quote
from calibrant.jobs.processes import Jobs
from calibrant.jobs.threads import DatabaseThreads
from calibrant.monitor.monitors import Monitors
from calibrant.monitor.refits import Refits
from calibrant.registry.cache import Cache, Served
from calibrant.registry.catalog import Catalog
from calibrant.registry.idempotency import Caller, Reply
from calibrant.registry.versions import Registry


@dataclass(frozen=True)
class Backend:
    cache: Cache
    catalog: Catalog
    registry: Registry
    monitors: Monitors
    refits: Refits
    jobs: Jobs
    threads: DatabaseThreads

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
