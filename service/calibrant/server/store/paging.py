"""Pages of a list. A cursor is the last key seen, so writes never shift a page."""

import re
from collections.abc import Sequence
from typing import Any

from sqlalchemy import BigInteger, Column, Connection, Row, Select, literal

from calibrant.errors import InvalidInputError, quote
from calibrant.schemas.options import PageOptions


def read_page(
    connection: Connection, query: Select[*tuple[Any, ...]], key: Column[Any], page: PageOptions
) -> tuple[Sequence[Row[*tuple[Any, ...]]], str | None]:
    """Return one page of a query's rows, and the cursor of the next page.

    A text key is sorted in ascending order, and a numeric key from the newest.
    """
    by_name = key.type.python_type is str
    if page.cursor is not None and by_name:
        query = query.where(key > page.cursor)
    elif page.cursor is not None:
        if not re.fullmatch("[0-9]{1,18}", page.cursor):
            raise InvalidInputError(
                f"cursor is {quote(page.cursor)}, which is no page's next_cursor."
            )
        query = query.where(key < literal(int(page.cursor), BigInteger))
    query = query.order_by(key if by_name else key.desc()).limit(page.limit + 1)
    rows = connection.execute(query).all()
    more = len(rows) > page.limit
    return rows[: page.limit], str(getattr(rows[page.limit - 1], key.name)) if more else None
