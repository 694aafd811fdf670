"""Time as it is stored and compared: whole microseconds since 1970, in UTC."""

import time
from datetime import UTC, date, datetime, timedelta

SECOND = 1_000_000
HOUR = 3_600 * SECOND
DAY = 24 * HOUR

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


def exact() -> int:
    """For the order in which requests arrived. Unlike ``now``, simulations leave it running."""
    return time.time_ns() // 1_000


def now() -> int:
    return exact()


def to_datetime(microseconds: int) -> datetime:
    return _EPOCH + timedelta(microseconds=int(microseconds))


def from_datetime(moment: datetime) -> int:
    """A moment without a zone is in UTC."""
    return ((moment if moment.tzinfo else moment.replace(tzinfo=UTC)) - _EPOCH) // _MICROSECOND


def read(value: object) -> int:
    """ISO 8601 text, a date or a date-time. Anything else is a ValueError."""
    # fromisoformat would read some Unix times as dates in the 1700s.
    if isinstance(value, str) and not (len(value) > 8 and value[:9].isdigit()):
        value = datetime.fromisoformat(value)
    if not isinstance(value, date) or value != value:  # pandas' NaT is a date unequal to itself
        raise ValueError("not a date")
    return from_datetime(
        value if isinstance(value, datetime) else datetime(*value.timetuple()[:3], tzinfo=UTC)
    )
