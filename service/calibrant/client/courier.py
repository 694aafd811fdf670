"""A follower's side of the wire: one thread keeps its version current, and one sends its rows."""

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Protocol, TypeVar

from pydantic import ValidationError

from calibrant.client import monitoring, registry
from calibrant.client.backlog import Backlog, Batch, Followed
from calibrant.client.encoding import encode_json, given
from calibrant.client.requests import path_of, result_of, with_body
from calibrant.client.retries import Flow, Request
from calibrant.errors import CalibrantError, ConflictError, UnavailableError
from calibrant.maps.export import read_export
from calibrant.numerics.arrays import Integers
from calibrant.schemas.following import Active

Result = TypeVar("Result")

_POLL_SECONDS, _SEND_SECONDS, _RETRY_SECONDS = 0.5, 1.0, 0.2
_MOST_REJECTIONS = 5  # or one batch that a firewall dislikes would hold up all the later ones

log = logging.getLogger("calibrant.follow")


class Line(Protocol):
    """A blocking connection that tries each request once."""

    def _run(self, flow: Flow[Result]) -> Result: ...

    def close(self) -> None: ...


class Courier:
    """It belongs to one process. A forked child gets a new one."""

    def __init__(
        self,
        line: Line,
        model_id: str,
        classifier: str | None,
        capacity: int,
        known: Followed | None,
    ) -> None:
        self._line, self._model_id, self._classifier = line, model_id, classifier
        self.backlog, self._stopped = Backlog(capacity), threading.Event()
        # The sender's rounds. Only it touches the wire, so that a caller's timeout always holds.
        self._rounds, self._begun, self._completed = threading.Condition(), 0, 0
        self._loss: CalibrantError | None = None
        self._losses = self._reported = 0
        self._failure: CalibrantError | None = None
        self.followed = known or line._run(self._current(None))
        jobs = (
            (self._poll, lambda: self._stopped.wait(_POLL_SECONDS)),
            (self._send, lambda: self.backlog.is_due.wait(_SEND_SECONDS)),
        )
        for job in jobs:
            threading.Thread(target=self._repeat, args=job, name=log.name, daemon=True).start()

    def flush(self, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        with self._rounds:
            wanted, reported = self._begun + 1, self._reported
            while self._completed < wanted and not self._stopped.is_set():
                if (left := deadline - time.monotonic()) <= 0:
                    late = UnavailableError("The service has not answered in time.", "unreachable")
                    raise self._failure or late
                self.backlog.is_due.set()
                self._rounds.wait(min(left, _RETRY_SECONDS))
            self._reported = self._losses
            if self._loss and self._reported > reported:
                raise self._loss

    def stop(self, timeout: float) -> None:
        """What cannot be stored in that time is dropped."""
        self.backlog.close()
        try:
            self.flush(timeout)
        except CalibrantError as error:
            for batch in self.backlog.seal():
                self._drop(batch, error)
            dropped = self.backlog.dropped
            log.warning("%s: %d rows were not recorded. %s", self._model_id, dropped, error)
        self._stopped.set()
        self.backlog.is_due.set()
        self._line.close()

    def _repeat(self, work: Callable[[], None], pause: Callable[[], object]) -> None:
        failing = False
        while pause() is not None and not self._stopped.is_set():
            try:
                work()
                failing = False
            except Exception as error:  # the caller goes on being served, whatever happens here
                if not failing and not self._stopped.is_set():
                    log.warning(
                        "%s: still serving version %d. %s",
                        self._model_id,
                        self.followed.active.version,
                        error,
                    )
                failing = True

    def _poll(self) -> None:
        self.followed = self._line._run(self._current(self.followed))

    def _current(self, known: Followed | None) -> Flow[Followed]:
        asked = Request(
            "GET", path_of(self._model_id, "/active"), given(classifier=self._classifier)
        )
        active = yield from result_of(Active, asked)
        if known and known.active == active:
            return known
        export = read_export((yield from registry.export(self._model_id, active.version)))
        checks: dict[str, Any] = {
            name: tuple(getattr(active, name) or ()) or None
            for name in ("score_range", "score_columns", "later_columns")
        }
        return Followed(active, export, replace(export.space, **checks))

    def _send(self) -> None:
        with self._rounds:
            self.backlog.is_due.clear()
            self._begun += 1
        try:
            for batch in self.backlog.seal():
                self._store(batch)
            if self.backlog.has_counts:
                self._send_counts()
        except CalibrantError as error:
            self._failure = error
            raise
        with self._rounds:
            self._completed, self._failure = self._begun, None
            self._rounds.notify_all()

    def _store(self, batch: Batch) -> None:
        """A row's ID makes it safe to send again."""
        model_key = None
        try:
            if (model_key := self._model_key()) != batch.followed.active.model_key:
                raise ConflictError("The model was deleted and fitted anew.", "model_replaced")
            self._line._run(monitoring.observe(self._model_id, **batch.arguments()))
        except CalibrantError as error:
            if model_key and _is_a_proxys(error) and not isinstance(error, UnavailableError):
                batch.rejections += 1
            if _may_pass(error) and batch.rejections < _MOST_REJECTIONS:
                raise
            log.warning("%s: %d rows were refused. %s", self._model_id, len(batch.ids), error)
            self._drop(batch, error)
        else:
            self.backlog.remove(batch, stored=True)

    def _drop(self, batch: Batch, error: CalibrantError) -> None:
        self.backlog.remove(batch, stored=False)
        with self._rounds:
            self._loss, self._losses = error, self._losses + 1

    def _send_counts(self) -> None:
        """Counts have no IDs, so they go at most once, and only to a service that answers."""
        try:
            model_key = self._model_key()
            for followed, counts in self.backlog.take_counts().items():
                if followed.active.model_key == model_key:
                    self._line._run(self._counted(followed, counts))
        except CalibrantError as error:
            if _may_pass(error):
                raise
            log.info("%s: score counts were refused. %s", self._model_id, error)

    def _model_key(self) -> int:
        """Asked anew: after an outage, the poll may not yet have seen that the model is another."""
        return self._line._run(self._current(self.followed)).active.model_key

    def _counted(self, followed: Followed, counts: Integers) -> Flow[None]:
        body = encode_json({"version": followed.active.version, "tally": counts})
        yield with_body("POST", path_of(self._model_id, "/traffic"), body)


def _may_pass(error: CalibrantError) -> bool:
    """During a deployment, a proxy may answer in the service's place, or a key may be missing."""
    return _is_a_proxys(error) or error.status >= 500 or error.status == 401


def _is_a_proxys(error: CalibrantError) -> bool:
    return isinstance(error.__cause__, ValidationError)
