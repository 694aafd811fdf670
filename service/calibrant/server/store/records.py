"""Observations one by one, for a list or an export."""

import re
from typing import Any

import numpy as np
import orjson
from sqlalchemy import Connection, select, tuple_, union_all

from calibrant import clock
from calibrant.errors import InvalidInputError, quote
from calibrant.rows.checks.labels import CENSORED
from calibrant.rows.checks.scores import as_sent
from calibrant.rows.fields import FIELDS
from calibrant.schemas.records import Observation, ObservationPage, RecordOptions
from calibrant.server.store.models import StoredModel, lineages_of
from calibrant.server.store.observations import Stage, segments_from
from calibrant.server.store.tables import observations as table

_C = table.c
_PAGE_SCORES = 1_000_000


def page(connection: Connection, model: StoredModel, options: RecordOptions) -> ObservationPage:
    """Return a page of a model's observations, oldest first.

    The cursor is the last row's time and its `turn`, which orders the rows of one time.
    """
    limit = min(options.limit, _PAGE_SCORES // len(model.classes))
    query = select(table).where(_C.model_key == model.key)
    if options.since:
        query = query.where(_C.predicted_at >= clock.from_datetime(options.since))
    if options.until:
        query = query.where(_C.predicted_at < clock.from_datetime(options.until))
    if options.cursor:
        query = query.where(tuple_(_C.predicted_at, _C.turn) > _position(options.cursor))
    query = query.order_by(_C.predicted_at, _C.turn).limit(limit + 1)
    by_stage = (query.where(_C.stage == int(stage)).subquery().select() for stage in Stage)
    result = connection.execute(
        query.where(_C.id == options.id) if options.id else union_all(*by_stage)
    )
    rows = sorted(result, key=lambda row: (row.predicted_at, row.turn))
    cursor = f"{rows[limit - 1].predicted_at}_{rows[limit - 1].turn}" if rows[limit:] else None
    tags = {version.version: version.classifier for version in lineages_of(connection, model)}
    listed = [_observation(row._mapping, model, tags) for row in rows[:limit]]
    return ObservationPage(observations=listed, next_cursor=cursor)


def _position(cursor: str) -> tuple[int, ...]:
    """Parse a page cursor into the time and the `turn` of the last row that was listed."""
    parts = re.fullmatch("(-?[0-9]{1,19})_(-?[0-9]{1,19})", cursor)
    position = tuple(map(int, parts.groups())) if parts else ()
    if not position or not all(-(2**63) <= number < 2**63 for number in position):
        raise InvalidInputError(f"cursor is {quote(cursor)}, which is no page's next_cursor.")
    return position


def _observation(row: Any, model: StoredModel, tags: dict[int, str | None]) -> Observation:
    """Convert a stored row to an observation as the API shows it."""
    stored = {field.column: row[field.column] for field in FIELDS.values() if field.stored}
    stored["positives"] = row["positives"] if row["share"] is None else row["share"]
    score = row["score"] if row["scores"] is None else np.frombuffer(row["scores"], "<f8")
    label: Any = None
    if row["labels"] is not None and row["label"] != CENSORED:
        label = [
            None if cell < 0 else cell for cell in np.frombuffer(row["labels"], np.int8).tolist()
        ]
    elif row["label"] not in (None, CENSORED) and stored["positives"] is None:
        label = model.classes[row["label"]]
    scored = row["stage"] != Stage.UNMATCHED
    version = row["version"] or (model.upgraded_version if scored else None)
    return Observation(
        score=None if score is None else as_sent(np.asarray(score), model.space).tolist(),
        features=row["features"] and orjson.loads(row["features"]),
        label=label,
        timestamp=clock.to_datetime(row["predicted_at"]),
        segments=segments_from(row["segment"], row["segments"]),
        version=version,
        classifier=tags.get(version or 0),
        label_timestamp=row["labeled_at"] and clock.to_datetime(row["labeled_at"]),
        censored=row["label"] == CENSORED,
        **stored,
    )
