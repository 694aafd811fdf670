"""Leases on long work. A holder renews its lease, and another takes over once it has run out."""

from sqlalchemy import ColumnElement, Connection, delete, exists, insert, select

from calibrant import clock
from calibrant.server.store.tables import leases

SECONDS = 6


def holder_of(connection: Connection, name: str) -> str | None:
    """Return the last holder of a lease, whether or not the lease has run out."""
    holder: str | None = connection.scalar(select(leases.c.holder).where(leases.c.name == name))
    return holder


def take(connection: Connection, name: str, holder: str) -> bool:
    """Take or renew the lease, unless another holds it. The caller must hold the model's lock."""
    if connection.scalar(select(is_held(name, leases.c.holder != holder))):
        return False
    connection.execute(delete(leases).where(leases.c.name == name))
    until = clock.now() + SECONDS * clock.SECOND
    connection.execute(insert(leases), {"name": name, "holder": holder, "held_until": until})
    return True


def release(connection: Connection, name: str, holder: str) -> None:
    connection.execute(delete(leases).where(leases.c.name == name, leases.c.holder == holder))


def is_held(name: str | ColumnElement[str], *also: ColumnElement[bool]) -> ColumnElement[bool]:
    """Build the SQL condition that this lease exists and has not run out."""
    return exists().where(leases.c.name == name, leases.c.held_until > clock.now(), *also)


def forget_expired(connection: Connection) -> None:
    connection.execute(delete(leases).where(leases.c.held_until < clock.now() - clock.HOUR))
