"""Large posts of observations, whose parts wait here until all of them have come."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass

from sqlalchemy import ColumnElement, Connection, delete, insert, select, update

from calibrant.rows.parts import Part
from calibrant.server.store import leases
from calibrant.server.store.tables import models, post_parts, posts

_EVER = -(2**62)
_UNFINISHED = (posts.c.staged == posts.c.parts) & (posts.c.stored < posts.c.parts)


@dataclass
class StoredPost:
    id: str
    model_key: int
    updated_at: int
    parts: int
    staged: int
    stored: int
    progress: str
    erased_until: int | None = None
    """Set if any of the model's rows were erased after storing began. An erasure by age reached
    up to this time."""

    @property
    def accepted(self) -> bool:
        """Whether all parts are staged, so that the post is sure to be stored."""
        return self.staged == self.parts

    @property
    def finished(self) -> bool:
        """Whether all parts have moved on to the observations."""
        return self.stored == self.parts


def find(connection: Connection, post_id: str) -> StoredPost | None:
    return _first(connection, posts.c.id == post_id)


def unfinished(connection: Connection, model_key: int) -> StoredPost | None:
    """Return one of the model's posts that is fully staged, but not yet fully stored."""
    return _first(connection, (posts.c.model_key == model_key) & _UNFINISHED)


def abandoned(connection: Connection) -> str | None:
    """Return the ID of a model with an unfinished post that no request is working on."""
    query = select(models.c.model_id).join(posts).where(_UNFINISHED, ~leases.is_held(posts.c.id))
    model_id: str | None = connection.scalar(query.limit(1))
    return model_id


def expired(connection: Connection, *, staging: int, finished: int) -> list[str]:
    """List the IDs of stale posts, by when they were last worked on.

    The cutoff time is ``staging`` for a half-staged post, and ``finished`` for a stored one.
    """
    never_accepted = (posts.c.staged < posts.c.parts) & (posts.c.updated_at < staging)
    never_collected = (posts.c.stored == posts.c.parts) & (posts.c.updated_at < finished)
    return list(connection.scalars(select(posts.c.id).where(never_accepted | never_collected)))


def being_staged(connection: Connection, model_key: int) -> list[str]:
    """List the IDs of the model's posts that do not have all their parts yet."""
    wanted = (posts.c.model_key == model_key) & (posts.c.staged < posts.c.parts)
    return list(connection.scalars(select(posts.c.id).where(wanted)))


def staged_texts(connection: Connection, post_id: str) -> Iterator[str]:
    yield from connection.scalars(select(post_parts.c.text).where(post_parts.c.post_id == post_id))


def note_erasure(connection: Connection, model_key: int, until: int = _EVER) -> None:
    """Record an erasure in each of the model's posts that has begun to be stored.

    An erasure by ID has no ``until``.
    """
    is_later = posts.c.erased_until.is_(None) | (posts.c.erased_until < until)
    wanted = (posts.c.model_key == model_key) & (posts.c.stored > 0) & is_later
    connection.execute(update(posts).where(wanted), {"erased_until": until})


def add(connection: Connection, post: StoredPost) -> None:
    connection.execute(insert(posts), asdict(post))


def save(connection: Connection, post: StoredPost) -> None:
    connection.execute(update(posts).where(posts.c.id == post.id), asdict(post))


def remove(connection: Connection, post_id: str) -> None:
    connection.execute(delete(posts).where(posts.c.id == post_id))


def add_part(connection: Connection, post_id: str, number: int, part: Part) -> None:
    row = {"post_id": post_id, "number": number, **part._asdict()}
    connection.execute(insert(post_parts), row)


def pop_part(connection: Connection, post_id: str, number: int) -> Part:
    wanted = (post_parts.c.post_id == post_id) & (post_parts.c.number == number)
    popped = delete(post_parts).where(wanted).returning(post_parts.c.text, post_parts.c.arrays)
    return Part(*connection.execute(popped).one())


def _first(connection: Connection, wanted: ColumnElement[bool]) -> StoredPost | None:
    row = connection.execute(select(posts).where(wanted).limit(1)).first()
    return StoredPost(*row) if row else None
