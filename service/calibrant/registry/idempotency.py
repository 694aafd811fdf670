"""Who asks for a write, and whether they have asked before."""

from dataclasses import dataclass
from typing import TypeVar

from calibrant.errors import InvalidInputError
from calibrant.schemas.base import Result
from calibrant.store import Connection, replies

Reply = TypeVar("Reply", bound=Result)


@dataclass(frozen=True)
class Caller:
    actor: str | None = None
    idempotency_key: str | None = None
    request: str = ""
    """A fingerprint of the request that came with the key."""

    def first_reply(self, connection: Connection, kind: type[Reply]) -> Reply | None:
        found = replies.find(connection, self.idempotency_key) if self.idempotency_key else None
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
            replies.add(connection, self.idempotency_key, self.request, reply.model_dump_json())
        return reply
