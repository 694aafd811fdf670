"""Observations one by one: finding, storing, revising and removing them."""

from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from enum import IntEnum
from itertools import chain, islice, repeat
from typing import Any, NamedTuple

import numpy as np
import orjson
from numpy.typing import NDArray
from sqlalchemy import ColumnElement, Connection, bindparam, delete, select

from calibrant import clock
from calibrant.numerics.arrays import Floats, Integers
from calibrant.rows.checks.labels import NO_LABEL
from calibrant.rows.checks.metadata import NO_TIME
from calibrant.rows.container import Observed
from calibrant.rows.features import Features
from calibrant.rows.fields import FIELDS
from calibrant.rows.segments import FLAT, Segments
from calibrant.server.store import planner
from calibrant.server.store.models import StoredModel
from calibrant.server.store.tables import observations

_C = observations.c
_REVISABLE = 'label, labels, count, positives, outcome_at, segment, segments, weight, "group"'
_REVISABLE += ", labeled_at, share, features"
_FOUND = "o.id, o.seq, o.stage, o.score, o.scores, o." + _REVISABLE.replace(", ", ", o.")
_FOUND += ", o.probability, o.probabilities, o.predicted_at, o.version, o.episode"
_FOUND += ", o.backfilled"
_BACKFILL = 2 * clock.DAY
_ROWS_A_STATEMENT = 1_000
_FIND = {
    "sqlite": f"SELECT {_FOUND} FROM json_each(?) AS j CROSS JOIN observations AS o"
    " ON o.model_key = ? AND o.id = j.value",
    # LIMIT keeps this one index probe an ID, whatever the planner believes of a young table.
    "postgresql": f"SELECT {_FOUND} FROM json_array_elements_text(%s::json) AS j, LATERAL"
    " (SELECT * FROM observations WHERE model_key = %s AND id = j.value LIMIT 1) AS o",
}
_REVISE = (
    f"UPDATE observations SET (stage, {_REVISABLE})"
    f" = (new.stage, new.{_REVISABLE.replace(', ', ', new.')})"
    " FROM unnest(%s::smallint[], %s::smallint[], %s::bytea[], %s::bigint[], %s::bigint[],"
    " %s::bigint[], %s::text[], %s::text[], %s::float8[], %s::text[], %s::bigint[],"
    " %s::float8[], %s::text[], %s::bigint[])"
    f" AS new (stage, {_REVISABLE}, seq) WHERE observations.seq = new.seq"
)
_MARK_SUMMED = (
    "UPDATE observations SET ({}, episode, version) = (new.served, new.episode, new.version)"
    " FROM unnest(%s::{}[], %s::bigint[], %s::integer[], %s::bigint[])"
    " AS new (served, episode, version, seq) WHERE observations.seq = new.seq"
)
# `stage + 0` keeps the planners off the index by stage, which would scan every unlabeled row.
_IF_WAITING = (
    "stage + 0 = 1 AND count IS NULL AND outcome_at IS NULL AND episode IS NOT NULL RETURNING id,"
    ' label, score, probability, predicted_at, version, episode, weight, "group", segment,'
    " segments, labeled_at, features"
)
# The rows are found first. Given a join, SQLite would walk the whole table for them.
LABEL_WAITING = {
    "sqlite": "UPDATE observations SET stage = 3, label = ?, outcome_at = ?,"
    " labeled_at = CASE WHEN backfilled THEN NULL ELSE ? END WHERE seq IN"
    " (SELECT o.seq FROM json_each(?) AS j CROSS JOIN observations AS o"
    f" ON o.model_key = ? AND o.id = j.value) AND {_IF_WAITING}",
    "postgresql": "UPDATE observations SET stage = 3, label = %s, outcome_at = %s,"
    " labeled_at = CASE WHEN backfilled THEN NULL ELSE %s END WHERE ctid = ANY"
    " (ARRAY(SELECT o.ctid FROM json_array_elements_text(%s::json) AS j, LATERAL (SELECT ctid"
    f" FROM observations WHERE model_key = %s AND id = j.value LIMIT 1) AS o)) AND {_IF_WAITING}",
}


class Stage(IntEnum):
    UNMATCHED = 0
    """A label whose score has not arrived. Its time is that of its arrival."""
    UNLABELED = 1
    LABELED = 3
    CENSORED = 5
    """A row whose outcome will never be known."""


SCORED = (Stage.UNLABELED, Stage.LABELED, Stage.CENSORED)
_STAGES = {stage.value: stage for stage in Stage}


@dataclass(slots=True)
class Known:
    """One observation: all that is known under its ID. Without ``seq``, it is not stored yet."""

    seq: int | None = None
    stage: Stage = Stage.UNMATCHED
    score: float | list[float] | None = None
    label: int = NO_LABEL
    """With ``labels`` or ``positives``, it only shows whether the outcome is known."""
    labels: bytes | None = None
    count: int | None = None
    positives: float | None = None
    """A fraction is a soft label."""
    segments: dict[str, str] | None = None
    outcome_at: int | None = None
    """When the request that last gave its outcome arrived."""
    weight: float | None = None
    group: str | None = None
    labeled_at: int | None = None
    """When its outcome became known. None if that time would not show the true label delay."""
    features: dict[str, float] | None = None
    served: float | list[float] | None = None
    time: int = 0
    version: int | None = None
    episode: int | None = None
    """The last activation when its score arrived. None for a row of database format 1 or 2 that
    is not in the sums yet."""
    backfilled: bool | None = None
    """Whether its score was stored long after it was predicted."""

    @property
    def size(self) -> int:
        return 1 if self.count is None else self.count

    def revisable_values(self) -> tuple[object, ...]:
        """Return the values of the columns that a later request may change."""
        label = None if self.label == NO_LABEL else self.label
        flat, named = _segment_columns(self.segments)
        positives, share = _positives_and_share(self.positives)
        known = label, self.labels, self.count, positives, self.outcome_at, flat, named
        return *known, self.weight, self.group, self.labeled_at, share, _as_json(self.features)


def _positives_and_share(amount: float | None) -> tuple[int | None, float | None]:
    """Split a value into the two columns that store it: whole `positives`, or a soft `share`."""
    if amount is None or amount < 0:
        return None, None
    return (None, amount) if amount % 1 else (int(amount), None)


def _as_json(features: dict[str, float] | None) -> str | None:
    return orjson.dumps(features).decode() if features else None


def features_from(texts: Iterable[str | None]) -> Features | None:
    return Features.of_rows([orjson.loads(text) if text else None for text in texts])


def _segment_columns(segments: dict[str, str] | None) -> tuple[str | None, str | None]:
    """Encode a row's segments as two columns: the unnamed segment, and the named ones as JSON."""
    if not segments:
        return None, None
    named = {name: value for name, value in segments.items() if name != FLAT}
    return segments.get(FLAT), orjson.dumps(named).decode() if named else None


def segments_from(flat: str | None, named: str | None) -> dict[str, str] | None:
    """Decode a row's segments from its two stored columns: the unnamed one, and the JSON one."""
    if flat is None and named is None:
        return None
    return ({FLAT: flat} if flat else {}) | (orjson.loads(named) if named else {})


def find(connection: Connection, key: int, ids: list[str]) -> dict[str, Known]:
    """Return the model's stored observations that have these IDs, by ID."""
    with closing(_cursor(connection)) as cursor:
        rows = cursor.execute(
            _FIND[connection.dialect.name], (orjson.dumps(ids).decode(), key)
        ).fetchall()
    return {row[0]: _known(*row[1:]) for row in rows}


def label_waiting(
    connection: Connection, model: StoredModel, labels: dict[str, int], outcome_at: int
) -> Observed:
    """Give unlabeled single predictions their first binary label, and return the updated rows.

    It is the common case of a late label, in one statement for each class.
    """
    updated = []
    with closing(_cursor(connection)) as cursor:
        for label in set(labels.values()):
            ids_of_class = orjson.dumps(
                [id_ for id_, given_label in labels.items() if given_label == label]
            )
            given = label, outcome_at, outcome_at, ids_of_class.decode(), model.key
            updated += cursor.execute(LABEL_WAITING[connection.dialect.name], given).fetchall()
    if not updated:
        return Observed.none(model.space)
    ids, *numbers, weights, groups, flat, named, labeled_at, features = zip(*updated, strict=True)
    outcomes, scores, served, times, versions, episodes = map(np.array, numbers)
    rows = Observed(
        model.space,
        scores.astype(np.float64),
        outcomes,
        ids=list(ids),
        timestamps=times,
        served=served,
        versions=versions,
        episodes=episodes,
        label_timestamps=np.array([at or NO_TIME for at in labeled_at]),
        features=features_from(features) if any(features) else None,
    )
    if weights.count(None) < len(weights):
        rows.weights = np.nan_to_num(np.array(weights, np.float64), nan=1)
    if any(groups):
        rows.groups = [group or "" for group in groups]
    if any(flat) or any(named):
        rows.segments = Segments.of_rows(list(map(segments_from, flat, named)))
    return rows


def oldest(
    connection: Connection, key: int, stage: Stage, *, before: int, limit: int
) -> list[Known]:
    """List the oldest observations in a stage that were predicted before a time."""
    where = in_stage(key, stage) & (_C.predicted_at < before)
    return _first(connection, where, _C.predicted_at.asc(), limit)


def newest_id(connection: Connection, key: int, stage: Stage) -> str | None:
    query = select(_C.id).where(in_stage(key, stage)).order_by(_C.predicted_at.desc()).limit(1)
    name: str | None = connection.scalar(query)
    return name


def newest_unsummed(connection: Connection, key: int, *, through: int, limit: int) -> list[Known]:
    """List the scored observations up to a time that are not in the sums yet, newest first."""
    where = _C.episode.is_(None) & (_C.predicted_at <= through)
    by_stage = (
        _first(connection, in_stage(key, s) & where, _C.predicted_at.desc(), limit) for s in SCORED
    )
    return sorted(chain(*by_stage), key=lambda row: (row.time, row.seq), reverse=True)[:limit]


def _first(
    connection: Connection, where: ColumnElement[bool], order: Any, limit: int
) -> list[Known]:
    """Read the first ``limit`` observations that match ``where``, in this order."""
    columns = [_C[name.strip('"')] for name in _FOUND.replace("o.", "").split(", ")[1:]]
    rows = connection.execute(select(*columns).where(where).order_by(order).limit(limit))
    return [_known(*row) for row in rows]


def _known(seq: int, stage: int, score: Any, scores: Any, label: Any, *rest: Any) -> Known:
    """Decode the columns of a stored observation."""
    labels, count, positives, outcome_at, flat, named, weight, group, labeled_at, *rest_of_row = (
        rest
    )
    share, features, one, several, *place = rest_of_row
    return Known(
        seq,
        _STAGES[stage],
        score if scores is None else np.frombuffer(scores, "<f8").tolist(),
        NO_LABEL if label is None else label,
        labels,
        count,
        positives if share is None else share,
        segments_from(flat, named),
        outcome_at,
        weight,
        group,
        labeled_at,
        features and orjson.loads(features),
        one if several is None else np.frombuffer(several, "<f8").tolist(),
        *place,
    )


def mark_summed(connection: Connection, seqs: list[int | None], rows: Observed) -> None:
    """Mark observations as being in the sums, by storing their probability, episode and version."""
    column, served = _packed("probability", "probabilities", rows.served)
    columns = served, rows.episodes.tolist(), rows.versions.tolist(), seqs
    if connection.dialect.name == "sqlite":
        statement = (
            f"UPDATE observations SET ({column}, episode, version) = (?, ?, ?) WHERE seq = ?"
        )
        connection.exec_driver_sql(statement, list(zip(*columns, strict=True)))
    else:
        kind = "float8" if rows.served.ndim == 1 else "bytea"
        planner.join_by_index(connection)
        connection.exec_driver_sql(_MARK_SUMMED.format(column, kind), tuple(map(_array, columns)))


class Insertion(NamedTuple):
    """What the store adds to new rows."""

    stages: Integers
    first_turn: int
    outcome_times: Sequence[int | None] | None
    arrived_at: int


def times_or_nulls(times: Integers) -> list[int | None]:
    """Convert times to a list, with None for each missing time."""
    values: list[int | None] = np.where(times == NO_TIME, np.array(None), times).tolist()
    return values


def insert(connection: Connection, key: int, new: Observed, insertion: Insertion) -> None:
    """Insert new observations straight through the database driver.

    Building a SQLAlchemy statement's parameters would cost more than running it.
    """
    if not len(new):
        return
    scored = len(new.scores)
    backfilled = new.timestamps < insertion.arrived_at - _BACKFILL
    given = {
        "model_key": repeat(key),
        "stage": insertion.stages.tolist(),
        "predicted_at": new.timestamps.tolist(),
        "turn": range(insertion.first_turn, insertion.first_turn + len(new)),
        "version": new.versions.tolist() if scored else None,
        "episode": new.episodes.tolist() if scored else None,
        "outcome_at": insertion.outcome_times,
        "labeled_at": None
        if new.label_timestamps is None
        else times_or_nulls(new.label_timestamps),
        "backfilled": backfilled.tolist() if new.ids and backfilled.any() else None,
        **_values(new),
    }
    # A null costs more to send than a number does, so an unused column is left out.
    columns = {name: values for name, values in given.items() if values is not None}
    names = '", "'.join(columns)
    rows = zip(*columns.values(), strict=False)
    into = f'observations ("{names}")'
    with closing(_cursor(connection)) as cursor:
        if connection.dialect.name == "sqlite":
            # Each statement gives up the GIL, and under load waits long to get it back.
            while values := list(chain.from_iterable(islice(rows, _ROWS_A_STATEMENT))):
                places = [f"({','.join('?' * len(columns))})"] * (len(values) // len(columns))
                cursor.execute(f"INSERT INTO {into} VALUES {','.join(places)}", values)
        elif len(new) == 1:  # COPY takes two round trips
            cursor.execute(
                f"INSERT INTO {into} VALUES ({','.join(['%s'] * len(columns))})", next(rows)
            )
        else:
            with cursor.copy(f"COPY {into} FROM STDIN") as copy:
                for row in rows:
                    copy.write_row(row)
    if connection.dialect.name == "postgresql":
        planner.note_inserted(connection, len(new))


def _values(new: Observed) -> dict[str, Any]:
    """Convert new rows' scores, labels and other fields to lists of values, by database column."""
    columns: dict[str, Any] = {
        "label": _or_nulls(new.row_labels),
        "labels": packed_cells(new.labels),
    }
    for field in FIELDS.values():
        if field.stored and (column := getattr(new, field.name)) is not None:
            columns[field.column] = column if isinstance(column, list) else _or_nulls(column)
    if new.positives is not None and new.positives.dtype.kind == "f":
        amounts = map(_positives_and_share, new.positives.tolist())
        columns["positives"], columns["share"] = zip(*amounts, strict=True)
    if new.features:
        columns["features"] = list(map(_as_json, new.features.rows()))
    if len(new.scores):
        columns |= [_packed("score", "scores", new.scores)]
        columns |= [_packed("probability", "probabilities", new.served)]
    if new.segments and new.segments.columns:
        pairs = map(_segment_columns, new.segments.rows())
        columns["segment"], columns["segments"] = zip(*pairs, strict=True)
    return columns


def _packed(one: str, several: str, numbers: Floats) -> tuple[str, list[Any]]:
    """Return the column name and values for numbers: ``one`` as floats, or ``several`` as bytes."""
    if numbers.ndim == 1:
        return one, numbers.tolist()
    return several, list(map(np.ndarray.tobytes, numbers.astype("<f8", copy=False)))


def _or_nulls(numbers: NDArray[Any]) -> list[Any] | None:
    """Convert numbers to a list with None for each blank, or return None if all are blank."""
    blank = numbers == NO_LABEL
    return None if blank.all() else np.where(blank, np.array(None), numbers).tolist()


def packed_cells(labels: Integers) -> list[bytes] | None:
    """Pack each multi-label row's labels, a signed byte for each. None for other kinds of rows."""
    return list(map(np.ndarray.tobytes, labels.astype(np.int8))) if labels.ndim > 1 else None


def revise(connection: Connection, changed: Iterable[Known]) -> None:
    """Write changed observations' stages and outcomes back to their stored rows."""
    rows = [(int(row.stage), *row.revisable_values(), row.seq) for row in changed]
    if rows and connection.dialect.name == "sqlite":
        statement = (
            f"UPDATE observations SET (stage, {_REVISABLE}) = ({','.join('?' * 13)}) WHERE seq = ?"
        )
        connection.exec_driver_sql(statement, rows)
    elif rows:
        # unnest pads a short array with nulls, so an unused column need not be sent.
        columns = (c if c.count(None) < len(c) else () for c in zip(*rows, strict=True))
        planner.join_by_index(connection)
        connection.exec_driver_sql(_REVISE, tuple(map(_array, columns)))


def _array(column: Sequence[object]) -> object:
    """Format a column as a PostgreSQL array parameter.

    Numbers become one array literal, because the driver would format them one by one, in Python.
    """
    if not set(map(type, column)) <= {int, float, type(None)}:
        return list(column)
    return f"{{{orjson.dumps(column).decode()[1:-1]}}}"


def _cursor(connection: Connection) -> Any:
    return connection.connection.cursor()


def remove(connection: Connection, seqs: Sequence[int | None]) -> None:
    if seqs:
        statement = delete(observations).where(_C.seq == bindparam("row"))
        connection.execute(statement, [{"row": seq} for seq in seqs])


def remove_some(connection: Connection, key: int, stage: Stage, *, limit: int) -> int:
    """Delete up to ``limit`` of a model's oldest observations in a stage, and return how many."""
    doomed = select(_C.seq).where(in_stage(key, stage)).order_by(_C.predicted_at).limit(limit)
    return connection.execute(delete(observations).where(_C.seq.in_(doomed))).rowcount


def in_stage(key: int, stage: Stage) -> ColumnElement[bool]:
    """Build the SQL condition for one model's observations in one stage."""
    return (_C.stage == int(stage)) & (_C.model_key == key)
