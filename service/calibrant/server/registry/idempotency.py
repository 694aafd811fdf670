"""Who asks for a write, and whether they have asked before."""

from dataclasses import dataclass
from typing import TypeVar

from calibrant import clock
from calibrant.errors import ConflictError, InvalidInputError
from calibrant.schemas.base import Result
from calibrant.server.store import Connection, Database, replies
from calibrant.server.store.models import StoredModel

Reply = TypeVar("Reply", bound=Result)


@dataclass(frozen=True)
class Caller:
    actor: str | None = None
    idempotency_key: str | None = None
    request: str = ""
    """A fingerprint of the request that came with the key."""
    model_id: str | None = None
    saw_activation: int | None = None
    """The last activation when their page was made, or 0 for none. Only the dashboard says."""

    def require_unchanged(self, model: StoredModel) -> None:
        if self.saw_activation not in (None, model.activation or 0):
            now = f"version {model.active_version}" if model.active_version else "no version"
            raise ConflictError(
                f"A version was activated after this page was opened, and {now} is active now. "
                "Nothing was changed.",
                "active_version_changed",
            )

    def first_reply(self, connection: Connection, kind: type[Reply]) -> Reply | None:
        found = None
        if self.idempotency_key:
            found = replies.find(connection, self.idempotency_key, self.model_id)
        if found is None:
            return None
        request, reply = found
        if request != self.request:
            raise InvalidInputError(
                "Idempotency-Key was used before, for another request. Each needs its own key.",
                "idempotency_key_reused",
            )
        return kind.model_validate_json(reply)

    def remember(self, connection: Connection, reply: Reply) -> Reply:
        """Call this in the transaction of the write, so that both are kept or neither."""
        if self.idempotency_key:
            replies.save(
                connection,
                self.idempotency_key,
                self.model_id,
                self.request,
                reply.model_dump_json(),
            )
        return reply


class Claims:
    """Long work under a key is claimed, so that a duplicate on any replica waits for it."""

    LEASE_SECONDS = 10

    def __init__(self, database: Database) -> None:
        self._database = database

    def take(self, caller: Caller, kind: type[Reply], holder: str) -> Reply | bool:
        """The first reply if there is one; else whether ``holder`` has, or still has, the claim."""
        key = f"/claim/{caller.idempotency_key}"
        with self._database.write(caller.model_id or "") as connection:
            if first := caller.first_reply(connection, kind):
                return first
            other, until = replies.find(connection, key) or (holder, "0")
            if other != holder and int(until) > clock.now():
                return False
            lease = clock.now() + self.LEASE_SECONDS * clock.SECOND
            replies.save(connection, key, None, holder, str(lease))
        return True

    def release(self, caller: Caller) -> None:
        with self._database.write(caller.model_id or "") as connection:
            replies.remove(connection, f"/claim/{caller.idempotency_key}")
