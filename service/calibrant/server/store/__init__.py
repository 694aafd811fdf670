"""All SQL. Each function works inside the transaction of the connection that it is given."""

from sqlalchemy import Connection

from calibrant.server.store.database import Database

__all__ = ["Connection", "Database"]
