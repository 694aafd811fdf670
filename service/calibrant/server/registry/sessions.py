"""The dashboard's sessions that have been signed out, for every replica to refuse."""

import hashlib

from calibrant.server.store import Database, replies


class Sessions:
    """Records signed-out sessions in the table of idempotent replies, whose rows outlast them."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def end(self, token: str) -> None:
        with self._database.write("/sessions") as connection:
            replies.save(connection, _name(token), None, "", "")

    def has_ended(self, token: str) -> bool:
        with self._database.read() as connection:
            return replies.find(connection, _name(token)) is not None


def _name(token: str) -> str:
    """Return the key under which a signed-out session is stored, from a hash of its token."""
    return f"/signed-out/{hashlib.sha256(token.encode()).hexdigest()}"
