"""Storing a post that is too large for one transaction: all of it, or nothing.

Its parts are first staged, where nothing reads them. Once the last is there the post is accepted:
its parts move on to the observations one by one, and if the request's worker dies, another finishes
the job. The post is kept until a caller has had its reply, so a repeat of a request that was cut
off gets that reply, and stores nothing. If rows were erased meanwhile, it stores those again.
"""

import uuid
from dataclasses import dataclass, field

import numpy as np
from pydantic import BaseModel

from calibrant import clock
from calibrant.rows.parts import Parts, ids_in, unpack
from calibrant.rows.source import Source
from calibrant.schemas.monitoring import Ingested
from calibrant.server.monitor.model_monitor import ModelMonitor
from calibrant.server.monitor.monitors import Monitors
from calibrant.server.monitor.observations.arrivals import (
    Arrival,
    admit,
    counted,
    first_answer,
    name_segments,
)
from calibrant.server.monitor.observations.ingest import ingest
from calibrant.server.monitor.observations.late_labels import DUPLICATE
from calibrant.server.store import Database, leases, posts, replies
from calibrant.server.store.database import clock_offset
from calibrant.server.store.posts import StoredPost

_STAGING_KEPT_FOR = clock.HOUR
_STAGED_BYTES = 1 << 22  # in one transaction


class _Progress(BaseModel):
    """What a request's next part needs to know of those before it."""

    arrived_at: int
    version: int
    requested_at: int
    answer: Ingested
    kept_from: int | None = None
    """An earlier request stored the same rows, and those without IDs are kept from this time on."""


@dataclass
class Posting:
    """One request's progress in storing a large post."""

    model_id: str
    arrival: Arrival
    """The request, holding only the first of its rows."""
    parts: Parts
    holder: str = field(default_factory=lambda: uuid.uuid4().hex)
    waiting: bool = False
    """Whether another request is storing the same rows, whose caller may or may not be there."""
    accepted: bool = False
    caller_left: bool = False

    @property
    def post_id(self) -> str:
        return f"{self.arrival.model_key}/{self.parts.digest}/{self.arrival.classifier or ''}"


class Posts:
    def __init__(self, database: Database, monitors: Monitors) -> None:
        self._database = database
        self._monitors = monitors

    def advance(self, posting: Posting) -> Ingested | None:
        """Stage or store a post's next parts in one transaction. The last returns the reply."""
        with self._monitors.change(posting.model_id) as monitor:
            connection = monitor.connection
            caller = posting.arrival.caller
            if first := caller and caller.first_reply(connection, Ingested):
                return first
            post = _hold(monitor, posting)
            posting.waiting = post is None
            if post is None:
                return None
            answer = None
            if not post.accepted:
                _stage(monitor, post, posting.parts)
            elif not post.finished:
                _store_part(monitor, post)
            else:
                answer = _Progress.model_validate_json(post.progress).answer
            if answer:
                leases.release(connection, post.id, posting.holder)
            if answer and not posting.caller_left:
                posts.remove(connection, post.id)
                return caller.remember(connection, answer) if caller else answer
            post.updated_at = monitor.now
            posts.save(connection, post)
        posting.accepted = post.accepted
        return answer

    def withdraw(self, posting: Posting) -> None:
        """Drop the request's post, unless it has been accepted."""
        with self._database.write(posting.model_id) as connection:
            post = posts.find(connection, posting.post_id)
            is_ours = leases.holder_of(connection, posting.post_id) == posting.holder
            if post and is_ours and not post.accepted:
                posts.remove(connection, post.id)
            leases.release(connection, posting.post_id, posting.holder)

    def finish_abandoned(self) -> bool:
        """Store a part of a post whose worker has died, and forget the posts of long ago."""
        now = clock.now()
        with self._database.read() as connection:
            model_id = posts.abandoned(connection)
            expired = posts.expired(
                connection, staging=now - _STAGING_KEPT_FOR, finished=now - replies.KEPT_FOR
            )
        for post_id in expired:
            with self._database.write("/posts") as connection:
                posts.remove(connection, post_id)
        if model_id:
            with self._monitors.change(model_id) as monitor:
                store_next_part(monitor)
        return model_id is not None


def store_next_part(monitor: ModelMonitor) -> bool:
    """Store the next part of any of the model's accepted posts, and say whether there was one."""
    if post := posts.unfinished(monitor.connection, monitor.model.key):
        _store_part(monitor, post)
        posts.save(monitor.connection, post)
    return post is not None


def drop_staged(monitor: ModelMonitor, ids: set[str] | None) -> None:
    """Drop the half-staged posts that hold any of these IDs, or all of them.

    A request that is still there stages its rows again.
    """
    connection = monitor.connection
    for post_id in posts.being_staged(connection, monitor.model.key):
        staged = list(map(ids_in, posts.staged_texts(connection, post_id)))
        if ids is None or not all(map(ids.isdisjoint, staged)):
            posts.remove(connection, post_id)


def _hold(monitor: ModelMonitor, posting: Posting) -> StoredPost | None:
    """Take the lease on the request's post and return the post, or None if the request must wait.

    The post is a new one, or an earlier post of the same rows that nobody waits for any longer.
    """
    was_ours = leases.holder_of(monitor.connection, posting.post_id) == posting.holder
    if not leases.take(monitor.connection, posting.post_id, posting.holder):
        return None
    post = posts.find(monitor.connection, posting.post_id)
    if post and (was_ours or (post.accepted and post.erased_until is None)):
        return post
    if post and post.accepted and not post.finished:  # retention has begun on its first parts
        store_next_part(monitor)
        leases.release(monitor.connection, post.id, posting.holder)
        return None
    arrival = posting.arrival
    version = admit(monitor, arrival)
    progress = _Progress(
        version=version,
        arrived_at=monitor.now,
        requested_at=arrival.at + clock_offset(monitor.connection),
        answer=first_answer(arrival.rows, monitor.export_of(version)),
        kept_from=_kept_from(post, arrival) if post and post.accepted else None,
    )
    post = StoredPost(
        id=posting.post_id,
        model_key=monitor.model.key,
        updated_at=monitor.now,
        parts=len(posting.parts.packed),
        staged=0,
        stored=0,
        progress=progress.model_dump_json(),
    )
    posts.remove(monitor.connection, post.id)
    posts.add(monitor.connection, post)
    return post


def _kept_from(earlier: StoredPost, arrival: Arrival) -> int | None:
    """Return the time from which a repeated post's rows survived an erasure, and must be skipped.

    None means that all are stored again. Rows with IDs always can be, because a repeat is
    recognized.
    """
    if arrival.rows.ids or earlier.erased_until is None:
        return None
    if arrival.rows.timestamps is not None:
        return earlier.erased_until
    stored_at = _Progress.model_validate_json(earlier.progress).arrived_at
    return None if stored_at < earlier.erased_until else earlier.erased_until


def _stage(monitor: ModelMonitor, post: StoredPost, parts: Parts) -> None:
    """Copy a post's next parts to the staging table, up to one transaction's worth of bytes."""
    size = 0
    while not post.accepted and size < _STAGED_BYTES:
        part = parts.packed[post.staged]
        posts.add_part(monitor.connection, post.id, post.staged, part)
        size += len(part.text) + len(part.arrays)
        post.staged += 1


def _store_part(monitor: ModelMonitor, post: StoredPost) -> None:
    """Move a post's next staged part to the observations, and add its counts to the reply."""
    progress = _Progress.model_validate_json(post.progress)
    packed = posts.pop_part(monitor.connection, post.id, post.stored)
    rows, places = unpack(packed, monitor.model.space)
    rows.source = Source(columns=progress.answer.columns or {})
    if rows.segments:
        name_segments(monitor, rows, progress.version)
    post.stored += 1
    is_new = np.full(len(rows), progress.kept_from is None)
    if progress.kept_from is not None and rows.timestamps is not None:
        is_new = rows.timestamps < progress.kept_from
    outcomes = np.full(len(rows), DUPLICATE)
    if is_new.any():
        new = rows if is_new.all() else rows[is_new]
        times = np.full(len(new), progress.requested_at)
        outcomes[is_new] = ingest(monitor, new, progress.version, times, progress.arrived_at)
    progress.answer = counted(progress.answer, outcomes.tolist(), places)
    post.progress = progress.model_dump_json()
