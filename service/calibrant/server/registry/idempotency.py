"""Who asks for a write, and whether they have asked before."""

from dataclasses import dataclass
from typing import TypeVar

from calibrant.errors import ConflictError, InvalidInputError
from calibrant.schemas.base import Result
from calibrant.server.store import Connection, replies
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
    """The last activation when the caller's page was made, or 0 for none. Dashboard only."""

    def require_unchanged(self, model: StoredModel) -> None:
        """Refuse the write if a version was activated after the caller's page was opened."""
        if self.saw_activation not in (None, model.activation or 0):
            now = f"version {model.active_version}" if model.active_version else "no version"
            raise ConflictError(
                f"A version was activated after this page was opened, and {now} is active now. "
                "Nothing was changed.",
                "active_version_changed",
            )

    def first_reply(self, connection: Connection, kind: type[Reply]) -> Reply | None:
        """Return the stored reply if this request is a repeat, going by its idempotency key."""
        stored = None
        if self.idempotency_key:
            stored = replies.find(connection, self.idempotency_key, self.model_id)
        if stored is None:
            return None
        request, reply = stored
        if request != self.request:
            raise InvalidInputError(
                "Idempotency-Key was used before, for another request. Each needs its own key.",
                "idempotency_key_reused",
            )
        return kind.model_validate_json(reply)

    def remember(self, connection: Connection, reply: Reply) -> Reply:
        """Store the reply under the request's idempotency key, if it has one, and return it.

        Call this in the transaction of the write, so that both are kept or neither.
        """
        if self.idempotency_key:
            replies.save(
                connection,
                self.idempotency_key,
                self.model_id,
                self.request,
                reply.model_dump_json(),
            )
        return reply
