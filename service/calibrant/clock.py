"""Time as it is stored and compared: whole microseconds since 1970, in UTC."""

import time
from datetime import UTC, datetime, timedelta

SECOND = 1_000_000
HOUR = 3_600 * SECOND
DAY = 24 * HOUR

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


def now() -> int:
    return time.time_ns() // 1_000


def to_datetime(microseconds: int) -> datetime:
    return _EPOCH + timedelta(microseconds=int(microseconds))


def from_datetime(moment: datetime) -> int:
    """A moment without a zone is in UTC."""
    return ((moment if moment.tzinfo else moment.replace(tzinfo=UTC)) - _EPOCH) // _MICROSECOND
